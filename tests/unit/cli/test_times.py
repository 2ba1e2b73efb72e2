from datetime import UTC, date, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from nodetide.cli.times import moment
from nodetide.model import periods
from nodetide.model.errors import BadInput
from nodetide.model.words import iso

NOW = datetime(2026, 3, 10, 12, tzinfo=UTC).timestamp()
MEANINGS = {
    "2026-03-10T12:00:00Z": [
        "now",
        " NOW ",
        "0s",
        "12:00",
        "12:00 pm",
        "noon",
        "12pm",
        "1773144000",
        "@1773144000",
        "1773144000000",
    ],
    "2026-03-10T10:00:00Z": ["2h", "2 hours ago", "-2h", "now-2h", "7200", "1h60m", "today 10:00"],
    "2026-03-10T11:00:00Z": ["an hour ago", "last hour", "PT1H", "now-1hours", "11 am", "today at 11am"],
    "2026-03-03T00:00:00Z": ["tuesday", "last Tue", "3rd of March", "Mar 3", "March 3rd, 2026 midnight"],
    "2026-03-03T12:00:00Z": ["last week", "a week ago"],
    "2025-09-30T00:00:00Z": ["30 Sept", "Sep 30"],
    "2026-03-09T00:00:00Z": [
        "yesterday",
        "2026-03-09",
        "2026/3/9",
        "20260309",
        "9 Mar 2026",
        "March 9, 2026",
    ],
    "2026-01-31T00:00:00Z": ["31/01/2026", "1/31/2026", "31.01.2026", "31-Jan-2026", "2026-01-31 12:00 AM"],
    "2026-01-31T13:00:00Z": [
        "2026-01-31T13:00:00Z",
        "2026-01-31t13:00:00.000z",
        "2026-01-31 13:00",
        "2026-01-31 13:00:00 UTC",
        "2026-01-31T14:00+01:00",
        "2026-01-31 08:00:00 -0500",
        "2026-01-31 15:00 UTC+02",
        "20260131T130000Z",
        "Sat, 31 Jan 2026 13:00:00 GMT",
        "1/31/2026 1:00 PM",
        "Sat Jan 31 13:00:00 UTC 2026",
        "Sat Jan 31 01:00:00 PM UTC 2026",
        "Sat Jan 31 14:00:00 +0100 2026",
        "Jan 31 13:00:00",
        "2026/01/31/13:00",
    ],
}


@pytest.mark.parametrize(("text", "meant"), [(t, m) for m, texts in MEANINGS.items() for t in texts])
def test_the_usual_spellings_are_read(text, meant):
    assert iso(moment(text, "--since", NOW)) == meant


@pytest.mark.parametrize("text", ["1 month ago", "3mo", "last year", "1y"])
def test_an_age_of_no_fixed_length_is_refused(text):
    with pytest.raises(BadInput, match='no fixed length; expected days, such as "30d"'):
        moment(text, "--since", NOW)


@pytest.mark.parametrize("day", ["2026-01-31", "20260131", "31 Jan 2026", "1/31/2026"])
@pytest.mark.parametrize(
    ("zone", "start", "end"),
    [(zone, "01-31T05:00:00", "02-01T04:59:59") for zone in ("-05:00", " -05:00", " -0500", " UTC-5")]
    + [(zone, "01-30T18:30:00", "01-31T18:29:59") for zone in ("+05:30", "+0530", " GMT+5:30")]
    + [(zone, "01-31T00:00:00", "01-31T23:59:59") for zone in ("Z", " UTC", "+00:00")],
)
def test_a_day_with_an_offset_is_that_whole_day_in_that_zone(day, zone, start, end):
    assert iso(moment(day + zone, "--since", NOW)) == f"2026-{start}Z"
    assert iso(moment(day + zone, "--until", NOW, end_of_day=True)) == f"2026-{end}Z"


def test_today_with_an_offset_is_the_day_that_it_is_there():
    assert iso(moment("today +13:00", "--since", NOW)) == "2026-03-10T11:00:00Z"


@pytest.mark.parametrize("end", ["-05", "-0500", "-14:00", "-05:00:00", "+25:00", " EST", " -05:75"])
def test_what_may_be_an_offset_or_a_time_of_day_is_refused(end):
    with pytest.raises(BadInput, match="expected a date"):
        moment("2026-01-31" + end, "--until", NOW)


def test_a_small_bare_age_needs_its_unit():
    with pytest.raises(BadInput, match='ambiguous; expected its unit, as in "7d"'):
        moment("7", "--since", NOW)


def test_only_a_day_with_no_time_runs_to_its_end():
    assert iso(moment("2026-01-31", "--until", NOW, end_of_day=True)) == "2026-01-31T23:59:59Z"
    assert iso(moment("2026-01-31 00:00", "--until", NOW, end_of_day=True)) == "2026-01-31T00:00:00Z"


@pytest.mark.parametrize("text", ["01/02/2026", "1.2.2026 10:00", "2026"])
def test_what_could_mean_two_moments_is_refused_with_both(text):
    with pytest.raises(BadInput, match=r'ambiguous; expected "2026.*" or "2026'):
        moment(text, "--since", NOW)


@pytest.mark.parametrize(
    "text",
    [
        "",
        "soon",
        "2026-02-30",
        "20261340",
        "25:00",
        "25:00:00",
        "Sat Jan 31 13:00:00 CET 2026",
        "2026-01-31 13:00 EST",
        "nan",
    ],
)
def test_anything_else_is_refused_with_examples(text):
    with pytest.raises(BadInput, match=r"--since is .*2026-01-31"):
        moment(text, "--since", NOW)


@pytest.mark.parametrize(
    ("text", "meant"),
    [
        ("2026-01-31", "2026-01-30T11:00:00Z"),
        ("2026-07-31 12:00", "2026-07-31T00:00:00Z"),
        ("20260731T120000", "2026-07-31T00:00:00Z"),
        ("today", "2026-03-10T11:00:00Z"),
        ("2026-01-31 UTC", "2026-01-31T00:00:00Z"),
        ("2026-01-31T13:00:00Z", "2026-01-31T13:00:00Z"),
        ("Sat Jan 31 13:00:00 UTC 2026", "2026-01-31T13:00:00Z"),
        ("10:00 UTC", "2026-03-10T10:00:00Z"),
        ("2h", "2026-03-10T10:00:00Z"),
    ],
)
def test_a_zone_applies_only_to_what_names_none(text, meant):
    assert iso(moment(text, "--since", NOW, zone=ZoneInfo("Pacific/Auckland"))) == meant


@pytest.mark.parametrize(
    ("zone", "day"),
    [
        ("America/Santiago", "2026-04-04"),
        ("America/Santiago", "2026-09-05"),
        ("America/Havana", "2026-10-31"),
    ],
)
def test_a_day_ends_where_a_budgets_does_when_the_clocks_change_at_midnight(zone, day):
    end = moment(day, "--until", NOW, end_of_day=True, zone=ZoneInfo(zone))
    assert end == pytest.approx(periods.start_of(date.fromisoformat(day) + timedelta(1), zone), abs=1e-3)
