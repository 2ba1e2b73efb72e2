"""Moments as people write them, and as we print them. One with no zone is in the zone given, or UTC."""

import contextlib
import re
from datetime import UTC, date, datetime, time, timedelta, timezone, tzinfo

from nodetide.model.errors import BadInput
from nodetide.templates import values

_EXPECTED = 'a date such as "2026-01-31", a time such as "2026-01-31T14:00+01:00", or an age such as "2h"'
_DAYS = ("%Y %m %d", "%d %m %Y", "%m %d %Y", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%Y %b %d")
_CLOCK = re.compile(
    r"(?:^|[\s,t/_]+)(?:at )?(?P<hour>\d{1,2})(?:(?P<rest>:\d\d(?::\d\d(?:[.,]\d+)?)?)|(?= ?[ap]m))"
    r"\s*(?P<half>[ap]m)?\s*(?P<utc>z|utc|gmt)?\s*(?P<offset>[+-]\d\d(?::?\d\d)?)?$"
)
# After a day. A dash that is joined to the day starts an offset only in its full form, as in XML's dates.
_ZONE = re.compile(
    r"(?:(?: ?(?:utc|gmt) ?| |(?=\+|-\d\d:\d\d$))(?P<sign>[+-])(?P<hours>\d\d?)(?::?(?P<minutes>[0-5]\d))?"
    r"|(?<=\d)z| ?(?:utc|gmt)| z)$"
)
_WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_WEEKDAY = re.compile(r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*,?\s+")
# Other ways to write what the rest of this module reads.
_REWORDINGS = (
    (r"^(.*) (\d\d?:\d\d\S*(?: [ap]m)?(?: \S+)?) (\d{4})$", r"\1 \3 \2"),  # As `date` prints it.
    (r"(?<=\d)(st|nd|rd|th)\b( of)?", ""),
    (r"\bsept\b", "sep"),
    (r"\bnoon$", "12:00"),
    (r"\bmidnight$", "00:00"),
    (r"^(an?|one|last) (?=second|minute|hour|day|week)", "1 "),
    (r"^last ", ""),
)


def moment(text: str, what: str, now: float, *, end_of_day: bool = False, zone: tzinfo = UTC) -> float:
    """Seconds since 1970. A day with no time means its start, or with `end_of_day` its end."""
    written = " ".join(text.lower().split())
    if written == "now":
        return now
    if epoch := re.fullmatch(r"@?([0-9]{9,10}(?:\.[0-9]+)?)|([0-9]{13})", written):
        return float(epoch[1]) if epoch[1] else int(epoch[2]) / 1000
    if re.fullmatch(r"(19|20)[0-9]{2}", written):
        raise values.wrong(text, what, f'"{written}-01-01" or "{written}s"', "ambiguous")
    for pattern, plain in _REWORDINGS:
        written = re.sub(pattern, plain, written)
    meanings = _calendar(written, datetime.fromtimestamp(now, zone), end_of_day)
    if len(meanings) > 1:
        either = " or ".join(f'"{meaning.date()}"' for meaning in sorted(meanings))
        raise values.wrong(text, what, either, "ambiguous")
    if meanings:
        return meanings.pop().timestamp()
    if re.search(r"(?<![a-z])(mo|months?|y|yrs?|years?)\b", written):
        raise values.wrong(text, what, 'days, such as "30d", or a date', "of no fixed length")
    if 0 < (bare := values.as_number(written.lstrip("-")) or 0) < values.LEAST_BARE_SECONDS:
        raise values.wrong(
            text, what, f'its unit, as in "{bare:g}d", "{bare:g}h" or "{bare:g}m"', "ambiguous"
        )
    if not re.fullmatch(r"[0-9]{8}|.*:.*", written):  # Those were meant as a date, or a time of day.
        with contextlib.suppress(BadInput):
            return now - values.wait(re.sub(r"^(now ?)?- ?| ?ago$", "", written), what)
    raise values.wrong(text, what, _EXPECTED)


def _calendar(written: str, now: datetime, end_of_day: bool) -> set[datetime]:
    """Every moment that this could mean. `now` has the zone for one that names none."""
    edge = time.max.replace(fold=1) if end_of_day else time.min  # A day's last hour may come twice.
    clock = _CLOCK.search(written)
    try:
        if days := _days(written, now.date()):
            found = {datetime.combine(day, edge) for day in days}
        elif (named := _ZONE.search(written)) and _days(written[: named.start()], now.date()):
            zone = _zone(named)
            days = _days(written[: named.start()], now.astimezone(zone).date())
            found = {datetime.combine(day, edge, zone) for day in days}
        elif clock and (day := written[: clock.start()] or "today") and _days(day, now.date()):
            of_day = _time(clock)
            today = now.astimezone(UTC if of_day.tzinfo else now.tzinfo).date()
            found = {datetime.combine(one, of_day) for one in _days(day, today)}
        else:  # Python takes any character for the T, an offset's sign too.
            found = {datetime.fromisoformat(written.upper())} if re.search(r"\d[t _]\d", written) else set()
    except ValueError:
        return set()
    return {one if one.tzinfo else one.replace(tzinfo=now.tzinfo) for one in found if 1970 <= one.year < 9999}


def _zone(named: re.Match[str]) -> timezone:
    offset = timedelta(hours=int(named["hours"] or 0), minutes=int(named["minutes"] or 0))
    if offset > timedelta(hours=12 if named["sign"] == "-" else 14):
        raise ValueError("no zone is that far from UTC")
    return timezone(-offset if named["sign"] == "-" else offset)


def _days(written: str, today: date) -> set[date]:
    if written in ("today", "yesterday"):
        return {today - timedelta(days=written == "yesterday")}
    for number, name in enumerate(_WEEKDAYS):
        if written in (name, name[:3]):
            return {today - timedelta(days=(today.weekday() - number - 1) % 7 + 1)}
    with contextlib.suppress(ValueError):
        return {date.fromisoformat(written)}
    words = re.sub(r"[\s,./-]+", " ", _WEEKDAY.sub("", written)).strip()
    if re.fullmatch(r"[a-z]+ \d\d?|\d\d? [a-z]+", words):  # With no year, as logs have it: the latest.
        years = (_dates(f"{words} {year}") for year in (today.year, today.year - 1))
        return next((days for days in years if days and max(days) <= today), set())
    return _dates(words)


def _dates(words: str) -> set[date]:
    found = set()
    for form in _DAYS:
        with contextlib.suppress(ValueError):
            found.add(datetime.strptime(words, form).date())
    return found


def _time(clock: re.Match[str]) -> time:
    hour = int(clock["hour"])
    if clock["half"] and hour <= 12:
        hour = hour % 12 + (12 if clock["half"] == "pm" else 0)
    offset = clock["offset"] or ("Z" if clock["utc"] else "")
    return time.fromisoformat(f"{hour:02d}{clock['rest'] or ':00'}{offset}")
