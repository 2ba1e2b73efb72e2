"""The windows of `policy.schedule`, which go by the clock on the wall of their time zone.

A push has a library parse each cron expression, and stores what it matches. So every reader can tell which
windows are open from the template and the time alone, and a scheduler's scripts need no such library.
"""

from datetime import date, datetime, time, timedelta
from functools import lru_cache

from nodetide.model.record import Value

NO_CAP = -1


class Starts(Value, frozen=True, kw_only=True, array_like=True):
    """What a cron expression matches, with a bit for each value. Sunday is 0."""

    minutes: int
    hours: int
    days: int
    months: int
    weekdays: int
    either_day: bool  # As in cron, when both are given: the day of the month or that of the week will do.

    def has(self, day: date) -> bool:
        matches = (self.days >> day.day & 1, self.weekdays >> day.isoweekday() % 7 & 1)
        return bool(self.months >> day.month & 1) and (any(matches) if self.either_day else all(matches))


class CronWindow(Value, frozen=True, kw_only=True):
    start: str  # As written.
    starts: Starts
    duration: float
    zone: str  # Its own, or else the stack's.
    has_own_zone: bool = False
    # What it overrides.
    min_units: int | None = None
    max_units: int | None = None  # As written, so it may be NO_CAP.
    spare: int | str | None = None

    def is_open(self, now: float) -> bool:
        return _is_open(self, int(now // 60))


@lru_cache(maxsize=4096)
def _is_open(window: CronWindow, minute: int) -> bool:
    clock, starts = _wall_clock(minute, window.zone), window.starts
    earliest = clock - timedelta(seconds=window.duration)
    for back in range((clock.date() - earliest.date()).days + 1):
        if not starts.has(day := clock.date() - timedelta(back)):
            continue
        for hour in (hour for hour in reversed(range(24)) if starts.hours >> hour & 1):
            for past in (past for past in reversed(range(60)) if starts.minutes >> past & 1):
                if (start := datetime.combine(day, time(hour, past))) <= clock:
                    return start > earliest
    return False


def _wall_clock(minute: int, zone: str) -> datetime:
    """It stands still while an hour is repeated, so that no window opens or closes twice."""
    from zoneinfo import ZoneInfo

    while (clock := datetime.fromtimestamp(minute * 60, ZoneInfo(zone))).fold:
        minute -= 1
    return clock.replace(tzinfo=None)
