"""When a seed with money begins, and the judge's own idea of a budget's period."""

import bisect
from datetime import datetime
from functools import lru_cache
from zoneinfo import ZoneInfo

from nodetide.model.budget import Period
from nodetide.model.template import DAY
from tests.simulation.kernel import NEVER

# Moments at which a day begins there.
TURNS = (
    ("UTC", "2027-02-01T00:00+00:00"),  # A week and a month begin too, as in the next two.
    ("Asia/Kathmandu", "2027-03-01T00:00+05:45"),
    ("Europe/Zurich", "2027-11-01T00:00+01:00"),  # After a day of 25 hours.
    ("America/Los_Angeles", "2027-03-15T00:00-07:00"),  # Only a week, after a day of 23 hours.
    ("Pacific/Auckland", "2028-01-01T00:00+13:00"),  # Only a month.
    ("America/Santiago", "2027-09-05T01:00-03:00"),  # The clocks skip midnight.
    ("America/Havana", "2027-11-07T00:00-04:00"),  # Midnight comes twice.
)
_NAMES = {Period.DAY: "%Y %j", Period.WEEK: "%G %V", Period.MONTH: "%Y %m"}
_QUARTER = 900  # Of an hour. No zone's day begins between two.


def draw_start(rng):
    """A time zone, and a time some minutes or some hours before a day begins there."""
    zone, turn = rng.choice(TURNS)
    before = rng.uniform(100, 1000) if rng.random() < 0.5 else rng.uniform(4, 20) * 3600
    return zone, datetime.fromisoformat(turn).timestamp() - before


def period(budget, zone, moment):
    """From when, and until just before when."""
    if budget.period is Period.TOTAL:
        return budget.since or 0.0, budget.until or NEVER
    return _around(budget.period, zone, int(moment // _QUARTER))


@lru_cache(maxsize=1000)
def _around(kind, zone, quarter):
    """Found by looking at the calendar on the wall, and with no arithmetic on dates."""

    def name(number):
        return datetime.fromtimestamp(number * _QUARTER, ZoneInfo(zone)).strftime(_NAMES[kind])

    reach = int(32 * DAY / _QUARTER)
    near = range(quarter - reach, quarter + reach)
    ends = (find(near, name(quarter), key=name) for find in (bisect.bisect_left, bisect.bisect_right))
    return tuple(near[index] * _QUARTER for index in ends)
