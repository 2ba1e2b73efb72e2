"""Periods follow the clocks of the stack's time zone."""

from datetime import datetime
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nodetide.model import periods
from nodetide.model.budget import Budget, Period

# Clocks that change at 02:00, at midnight both ways, by half an hour, by a quarter, and by a whole day.
CHANGES = {
    "Europe/Zurich": ["2027-03-28", "2027-10-31"],
    "America/Santiago": ["2024-04-07", "2024-09-08"],
    "America/Havana": ["2024-03-10", "2024-11-03", "2020-11-01"],
    "Australia/Lord_Howe": ["2027-04-04", "2027-10-03"],
    "Asia/Kathmandu": ["1986-01-01", "2027-01-01"],
    "Pacific/Apia": ["2011-12-30", "2010-09-26"],
}
NEAR_A_CHANGE = [(zone, day) for zone, days in CHANGES.items() for day in days]
NAMES = {Period.DAY: "%F", Period.WEEK: "%G-%V", Period.MONTH: "%Y-%m"}


def around(period, zone, moment):
    return periods.around(Budget(name="", limit=0, period=period), zone, moment)


@settings(max_examples=300, derandomize=True, deadline=None)
@given(
    st.sampled_from(NEAR_A_CHANGE), st.sampled_from(list(NAMES)), st.integers(-200, 200), st.integers(-1, 1)
)
def test_periods_meet_where_the_calendar_turns(change, period, quarters, seconds):
    zone, day = change
    moment = datetime.fromisoformat(f"{day}T00:00Z").timestamp() + quarters * 900 + seconds
    since, until = span = around(period, zone, moment)

    def name(at):
        return datetime.fromtimestamp(at, ZoneInfo(zone)).strftime(NAMES[period])

    assert name(since - 1) < name(since) == name(moment) == name(until - 1) < name(until)
    assert span.holds(moment) and around(period, zone, since) == span == around(period, zone, until - 1)
    assert around(period, zone, until).since == until and around(period, zone, since - 1).until == since


@pytest.mark.parametrize(
    ("zone", "day", "hours"),
    [
        ("Europe/Zurich", "2027-03-28", 23),
        ("America/Santiago", "2024-04-06", 25),
        ("America/Santiago", "2024-09-08", 23),
        ("America/Havana", "2024-11-03", 25),
        ("Australia/Lord_Howe", "2027-10-03", 23.5),
        ("Asia/Kathmandu", "1986-01-01", 23.75),
        ("Pacific/Apia", "2011-12-29", 24),
    ],
)
def test_a_day_is_as_long_as_its_clocks_make_it(zone, day, hours):
    noon = datetime.fromisoformat(f"{day}T12:00").replace(tzinfo=ZoneInfo(zone)).timestamp()
    since, until = around(Period.DAY, zone, noon)
    assert until - since == hours * 3600
