"""`policy.spare` and `policy.schedule`: reading them, when a window is open, and writing them again."""

from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from cronsim import CronSim
from hypothesis import given, settings
from hypothesis import strategies as st

from nodetide.model.record import as_data, decode, encode
from nodetide.model.schedule import CronWindow
from nodetide.model.spares import AUTO_IDLE_TIMEOUT
from nodetide.model.template import MINUTE, Policy, StoredTemplate
from nodetide.templates import writing
from nodetide.templates.reader import load_templates
from nodetide.templates.schedule import WINDOW_KEYS
from tests.unit.templates.support import SEEDED

ZURICH = {"timeZone": "Europe/Zurich"}
USUAL = Policy().idle_timeout


def at(text):
    return datetime.fromisoformat(text).timestamp()


def window(start="0 8 * * 1-5", duration="10h", **keys):
    return {"start": start, "duration": duration, **(keys or {"minNumber": 4})}


def test_windows_override_key_by_key_and_the_last_wins(folder):
    windows = [window(minNumber=4, maxNumber=-1, spare=2), window("0 12 * * *", "1h", maxNumber=0, spare=0)]
    template = folder.template(ZURICH, policy={"spare": 1, "schedule": windows})
    assert (
        decode(StoredTemplate, encode(StoredTemplate(id="a", template=template))).template.policy
        == template.policy
    )
    shown = (template.at(at(f"2027-01-04T{time}+01:00")) for time in ("07:59:59", "08:00", "12:00", "18:00"))
    assert [(one.max_units, one.policy.min_units, one.policy.spare) for one in shown] == [
        (10, 0, 1),
        (None, 4, 2),
        (0, 4, 0),
        (10, 0, 1),
    ]
    assert template.largest_cap is None


@pytest.mark.parametrize(
    ("start", "duration", "opens", "closes"),
    [
        ("0 18 * * 5", "62h", "2027-03-26T18:00+01:00", "2027-03-29T08:00+02:00"),
        ("0 18 * * 5", "62h", "2027-10-29T18:00+02:00", "2027-11-01T08:00+01:00"),
        ("30 2 * * *", "2h", "2027-03-28T03:00+02:00", "2027-03-28T04:30+02:00"),
        ("10 2 * * *", "20m", "2027-10-31T02:10+02:00", "2027-10-31T02:30+02:00"),
        ("30 2 * * *", "1h", "2027-10-31T02:30+02:00", "2027-10-31T03:30+01:00"),
    ],
)
def test_a_window_opens_once_and_keeps_to_the_wall_clock_when_that_changes(
    folder, start, duration, opens, closes
):
    [one] = folder.template(policy={"schedule": [window(start, duration, spare=1, **ZURICH)]}).policy.schedule
    moments = range(int(at(opens)) - 7200, int(at(closes)) + 7200, 600)
    assert [t for t in moments if one.is_open(t)] == [t for t in moments if at(opens) <= t < at(closes)]


@settings(SEEDED, max_examples=60)
@given(
    st.tuples(
        *map(
            st.sampled_from,
            (
                ["0", "*/20", "5,59"],
                ["*", "8", "22-23"],
                ["*", "1", "*/9"],
                ["*", "2-6"],
                ["*", "7", "MON-FRI"],
            ),
        )
    ).map(" ".join),
    st.integers(1, 5000),
    st.integers(1_800_000_000, 1_900_000_000),
)
def test_a_window_is_open_when_the_library_finds_a_start_within_its_duration(cron, minutes, now):
    start, starts = WINDOW_KEYS["start"].form.read(cron, "start")
    one = CronWindow(start=start, starts=starts, duration=minutes * MINUTE, zone="Asia/Kolkata")
    clock = datetime.fromtimestamp(now, ZoneInfo(one.zone))
    assert one.is_open(now) == (next(CronSim(cron, clock - timedelta(minutes=minutes))) <= clock)


@pytest.mark.parametrize(
    ("policy", "words"),
    [
        ({"spare": "some"}, 'expected a number of machines, or "auto"'),
        ({"schedule": [window("0 0 8 * * 1")]}, "five fields"),
        ({"schedule": [window("0 25 * * *")]}, "bad hour"),
        ({"schedule": [window("0 8 L * *")]}, "no L, W or #"),
        ({"schedule": [window(duration="30s")]}, "from 1m to 366d"),
        ({"schedule": [window(timeZone="UTC")]}, "changes nothing"),
        ({"schedule": [window(spare=1, timeZone="Zurich")]}, "Europe/Zurich"),
    ],
)
def test_a_bad_value_is_named(folder, policy, words):
    assert words in folder.problem(policy=policy)


@pytest.mark.parametrize(
    ("top", "own", "inside", "outside"),
    [
        ({}, {"spare": "auto"}, AUTO_IDLE_TIMEOUT, AUTO_IDLE_TIMEOUT),
        ({"spare": "auto"}, {"spare": 2}, USUAL, USUAL),
        ({"spare": "auto"}, {"idleTimeout": "15m"}, USUAL, USUAL),
        ({"idleTimeout": "15m"}, {"spare": "Auto"}, USUAL, USUAL),
        ({"schedule": [window(spare="auto", **ZURICH)]}, {}, AUTO_IDLE_TIMEOUT, USUAL),
        ({"schedule": [window(spare="auto")]}, {"schedule": []}, USUAL, USUAL),
    ],
)
def test_auto_shortens_only_a_timeout_that_was_not_given_and_an_export_keeps_that(
    folder, top, own, inside, outside
):
    stored = folder.load({"policy": top}, policy=own).templates
    policy = stored.templates["a"].policy
    timeouts = [policy.at(at(f"2027-01-0{day}T12:00Z")).idle_timeout for day in (4, 3)]
    assert timeouts == [inside, outside]
    again = load_templates(folder.write("again.json", as_data(writing.document(stored, {}, None)))).templates
    assert (again.policy, again.templates["a"].policy) == (stored.policy, policy)
