"""`policy.spare`, and the windows of `policy.schedule`."""

from collections.abc import Callable, Iterable
from datetime import datetime
from typing import Any

from nodetide.model.schedule import NO_CAP, CronWindow, Starts
from nodetide.model.spares import AUTO
from nodetide.model.template import DAY, MINUTE
from nodetide.model.words import span
from nodetide.templates import finance, keys
from nodetide.templates.keys import CAP, DURATION, TEXT, Form, Key, whole
from nodetide.templates.section import Section
from nodetide.templates.values import cap, duration, whole_number, wrong

MOST_WINDOWS = 50
MOST_MACHINES = 100_000
LONGEST = 366 * DAY
_CRON = 'a cron expression of five fields (minute, hour, day, month, weekday), such as "0 8 * * 1-5"'


def _spare(value: object, what: str) -> int | str:
    if isinstance(value, str) and value.strip().lower() == AUTO:
        return AUTO
    return whole_number(value, what, least=0, most=MOST_MACHINES, expected='a number of machines, or "auto"')


def _start(value: object, what: str) -> tuple[str, Starts]:
    from cronsim import CronSim, CronSimError

    if not isinstance(value, str) or len(value) > 500 or len(value.split()) != 5:
        raise wrong(value, what, _CRON)
    try:
        cron = CronSim(value, datetime(2000, 1, 1))
    except CronSimError as error:
        raise wrong(value, what, f"{_CRON}: {str(error).lower()}") from None

    def bits(values: Iterable[object], period: int = 60) -> int:
        plain = [one for one in values if isinstance(one, int) and one >= 0]
        if len(plain) < len(list(values)):
            raise wrong(value, what, f"{_CRON}, with no L, W or #")
        return sum({1 << one % period for one in plain})

    starts = Starts(
        minutes=bits(cron.minutes),
        hours=bits(cron.hours),
        days=bits(cron.days),
        months=bits(cron.months),
        weekdays=bits(cron.weekdays, 7),
        either_day=not cron.day_and,
    )
    return " ".join(value.split()), starts


def _duration(value: object, what: str) -> float:
    if not MINUTE <= (seconds := duration(value, what)) <= LONGEST:
        raise wrong(value, what, "a duration from 1m to 366d, such as 10h")
    return seconds


def _cap(value: object, what: str) -> int:
    return NO_CAP if (found := cap(value, what)) is None else found


SPARE = Form({**whole(0, MOST_MACHINES).schema, "pattern": r"^\s*([0-9]+|auto)?\s*$"}, _spare)
_OVERRIDES = {
    "minNumber": Key(whole(0, MOST_MACHINES), "Replaces policy.minNumber while it is open.", "min_units"),
    "maxNumber": Key(CAP.by(_cap), "Replaces the template's maxNumber while it is open.", "max_units"),
    "spare": Key(SPARE, "Replaces policy.spare while it is open."),
}
WINDOW_KEYS = {
    "start": Key(TEXT.by(_start), 'When it opens, as a cron expression: "0 8 * * 1-5".', required=True),
    "duration": Key(DURATION.by(_duration), "How long it is open, by the clock on the wall.", required=True),
    "timeZone": Key(finance.KEYS["timeZone"].form, "By default, that at the top of the file.", "zone"),
    **_OVERRIDES,
}


def _windows(outer: Section, name: str) -> tuple[CronWindow, ...] | None:
    """None if the key is absent, since an empty list overrides the top's."""
    found = []
    for section in outer.sections(name, MOST_WINDOWS):
        given = keys.read_all(section, WINDOW_KEYS)
        if section.readable and not any(map(section.has, _OVERRIDES)):
            section.problem(f"{section.what('start')}: the window changes nothing; give {_NAMES}")
        if {"start", "duration"} <= given.keys():
            (start, starts), zone = given["start"], given.get("zone", "")
            found.append(
                keys.fill(CronWindow, given, start=start, starts=starts, zone=zone, has_own_zone=bool(zone))
            )
    return tuple(found) if found or outer.raw(name) == [] else None


_NAMES = "minNumber, maxNumber or spare"
SCHEDULE = Form(
    {"type": ["array", "null"], "items": keys.schema_of(WINDOW_KEYS), "maxItems": MOST_WINDOWS},
    read_in=_windows,
)


def written(windows: Iterable[CronWindow], duration: Callable[[float], str] = span) -> list[dict[str, Any]]:
    return [
        {
            "start": window.start,
            "duration": duration(window.duration),
            **({"timeZone": window.zone} if window.has_own_zone else {}),
            **{
                name: value
                for name, key in _OVERRIDES.items()
                if (value := getattr(window, key.field or name)) is not None
            },
        }
        for window in windows
    ]
