"""The period of a budget that a moment falls in, by the clocks of the stack's time zone."""

from datetime import date, datetime, time, timedelta
from typing import NamedTuple

from nodetide.model.budget import Budget, Period


class Span(NamedTuple):
    since: float
    until: float | None  # It ends just before this. None for never.

    def holds(self, moment: float) -> bool:
        return self.since <= moment and (self.until is None or moment < self.until)


def day_of(moment: float, zone: str) -> date:
    from zoneinfo import ZoneInfo

    return datetime.fromtimestamp(moment, ZoneInfo(zone)).date()


def start_of(day: date, zone: str) -> float:
    """Where the clocks skip midnight, the day begins as they change. Where it comes twice, with the first."""
    from zoneinfo import ZoneInfo

    return datetime.combine(day, time(), ZoneInfo(zone)).timestamp()


def around(budget: Budget, zone: str, now: float) -> Span:
    """A total has only one period, which need not hold `now`."""
    if budget.period is Period.TOTAL:
        return Span(budget.since or 0.0, budget.until)
    first, after = _days(budget.period, day_of(now, zone))
    if now >= start_of(after, zone):  # The clocks have been put back over midnight.
        first, after = _days(budget.period, after)
    return Span(start_of(first, zone), start_of(after, zone))


def _days(period: Period, day: date) -> tuple[date, date]:
    if period is Period.MONTH:
        return day.replace(day=1), (day.replace(day=28) + timedelta(4)).replace(day=1)
    first = day - timedelta(day.weekday()) if period is Period.WEEK else day
    return first, first + timedelta(7 if period is Period.WEEK else 1)
