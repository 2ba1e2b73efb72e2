"""Cases whose hours are worked out from their times."""

from itertools import pairwise

import pytest

from nodetide.model.ending import EndReason
from nodetide.model.machine import MachineState, Refusal, RefusalKind
from nodetide.model.node import NodeState, Owner
from nodetide.model.node_parts import Binding, BusyInterval
from nodetide.model.record import changed
from nodetide.model.template import HOUR
from nodetide.reporting.data import as_json
from nodetide.reporting.figures import total
from nodetide.reporting.lives import WASTE
from tests.scenarios.report.support import at, hours, node, priced, report
from tests.unit.rules.records import altered, attempt

SERVED = "0 booting, 1 ready, 2 claimed, 10 draining, 11 terminating, 12 terminated"
WARM = "0 booting, 1 ready, 1 claimed, 5 stopped, 20 booting, 21 ready, 21 claimed, 25 stopped"
HF = {"owner": Owner.HOSTFACTORY}
SOLD_OUT = Refusal(kind=RefusalKind.CAPACITY, message="InsufficientInstanceCapacity: none in a")

CASES = {
    "two jobs": (node(SERVED, [(3, 5), (6, 9)]), {"busy": 5, "idle": 4, "overhead": 3}),
    "ended under a job": (node(SERVED, busy_since=at(4)), {"busy": 7, "idle": 2, "overhead": 3}),
    "no job": (node(SERVED), {"never_used": 12}),
    "no agent": (node(SERVED, **HF), {"handed_over": 9, "overhead": 3}),
    "unclaimed": (node("0 booting, 1 ready, 3 terminating, 4 terminated", **HF), {"never_used": 4}),
    "cancelled": (
        node("0 booting, 1 terminating, 2 terminated", reason=EndReason.CANCELLED),
        {"never_used": 2},
    ),
    "failed, and kept": (
        node("90 booting, 91 terminating", reason=EndReason.BOOT_TIMEOUT),
        {"failed_boot": 10},
    ),
    "never joined": (node(SERVED, reason=EndReason.HOST_LOST), {"failed_boot": 12}),
    "joined, and lost": (
        node(
            SERVED, reason=EndReason.HOST_LOST, binding=Binding(host="h", name="h", since=at(2), joined=True)
        ),
        {"never_used": 12},
    ),
    "booting now": (node("99 booting"), {"booting": 1}),
    "ready, and not yet claimed": (node("98 booting, 99 ready"), {"overhead": 2}),
    "restarting now": (
        node("0 booting, 1 ready, 1 claimed, 5 stopped, 98 booting", **HF),
        {"overhead": 1, "handed_over": 4, "stopped": 93, "booting": 2},
    ),
    "may yet get a job": (node("90 booting, 91 ready, 92 claimed"), {"overhead": 2, "idle": 8}),
    "seen late": (node("3 booting, 4 terminating, 5 terminated", launched_at=at(1)), {"never_used": 4}),
    "adopted": (
        node("50 claimed, 60 terminating, 61 terminated", launched_at=at(0)),
        {"idle": 10, "overhead": 1},
    ),
    "vanished": (
        node("0 booting, 1 ready, 1 claimed, 9 terminating, 9 terminated", missing_since=at(8), **HF),
        {"overhead": 1, "handed_over": 7},
    ),
    "vanished, and back": (
        node("0 booting, 1 ready, 1 claimed, 9 terminating, 9 terminated, 12 claimed", **HF),
        {"overhead": 1, "handed_over": 99},
    ),
    "warm, used once": (
        node(WARM + ", 30 terminating, 31 terminated", [(2, 4)]),
        {"overhead": 1, "busy": 2, "idle": 2, "never_used": 5, "stopped": 21},
    ),
    "warm, with spells merged across the stop": (
        node(WARM, busy_intervals=(BusyInterval(int(at(3)), int(at(23)), int(3 * HOUR)),)),
        {"overhead": 2, "busy": 3, "idle": 5, "stopped": 90},
    ),
    "restart refused": (
        node("0 booting, 1 ready, 1 claimed, 5 stopped, 7 booting, 8 stopped", **HF),
        {"overhead": 1, "handed_over": 4, "stopped": 95},
    ),
    "will not stop": (
        node("0 booting, 1 ready, 1 claimed, 5 stopped, 6 terminating", **HF),
        {"overhead": 96, "handed_over": 4},
    ),
    "stopped from outside": (
        node(SERVED, stopped_at=at(8), reason=EndReason.STOPPED_OUTSIDE, **HF),
        {"overhead": 2, "handed_over": 6, "stopped": 4},
    ),
    "stopped and started from outside": (
        node(SERVED, stopped_at=at(4), restarted_at=at(6), **HF),
        {"overhead": 3, "handed_over": 7, "stopped": 2},
    ),
    "waited in a site's queue": (node(SERVED, dequeued_at=at(1), **HF), {"overhead": 2, "handed_over": 9}),
    "still in a site's queue": (node("0 booting", queued=True), {}),
    "refused late": (node("0 booting, 1 terminating, 2 terminated", reason=EndReason.REFUSED), {}),
}


@pytest.mark.parametrize(("record", "expected"), CASES.values(), ids=CASES)
def test_each_hour_goes_to_one_use_and_the_chart_agrees(record, expected):
    found = report(record)
    assert hours(found.rows) == expected
    lengths = [(end - start) / HOUR for start, end in pairwise(found.fleet.edges)]
    for use, levels in found.fleet.machines.items():
        assert sum(map(float.__mul__, lengths, levels)) == pytest.approx(expected.get(use, 0), abs=1e-4)


def test_hours_are_clipped_to_the_window():
    record = node(SERVED, [(3, 5), (6, 9)])
    assert hours(report(record, since=4.5, until=6.25).rows) == {"busy": 0.75, "idle": 1}
    assert hours(report(record, since=9, until=10).rows) == {"idle": 1}  # Its jobs were earlier.
    assert report(record, since=12, until=20).machines == 0


@pytest.mark.parametrize("record", [record for record, _ in CASES.values()], ids=CASES)
def test_windows_that_meet_add_up_to_the_whole(record):
    parts = [report(record, since=a, until=b).rows for a, b in pairwise((0, 1, 3.5, 5, 20.5, 22, 100))]
    assert hours([row for rows in parts for row in rows]) == hours(report(record).rows)


def test_the_chart_closes_in_on_a_short_run():
    fleet = report(node("50 claimed, 50.1 terminating, 50.1 terminated", **HF)).fleet
    assert (fleet.edges[0], fleet.edges[-1], fleet.step) == (at(50), at(50.1), 5)
    assert set(fleet.machines["handed_over"]) == {1}


def test_a_failure_costs_the_run_that_it_ended_within_the_window():
    restarted = "0 booting, 1 ready, 1 claimed, 5 stopped, 20 booting, 22 terminating, 23 terminated"
    found = report(
        node(restarted, reason=EndReason.BOOT_TIMEOUT),
        node(SERVED, reason=EndReason.TERMINATED_OUTSIDE),
        node(SERVED, reason=EndReason.VANISHED, template="other"),
        templates=[priced(0.5)],
        since=2,
    )
    assert [(one["reason"], one["hours"], one["cost"]) for one in as_json(found)["failed_machines"]] == [
        ("boot_timeout", 3, 1.5),
        ("terminated_outside", 10, 5),
        ("vanished", 10, None),
    ]


def test_boots_that_the_record_has_dropped_are_left_out_and_owned_up_to():
    record = node("0 booting, 0 ready, 0 claimed, 1 stopped", **HF)
    for boot in range(1, 110):
        for state in (NodeState.BOOTING, NodeState.READY, NodeState.CLAIMED):
            record = record.moved(state, at(2 * boot))
        record = altered(record.moved(NodeState.STOPPED, at(2 * boot + 1)), earlier_requests=("r",) * boot)
    found, recent = report(record, until=220), report(record, since=200, until=220)
    assert (hours(found.rows)["handed_over"], found.cut) == (100, 1)
    assert (hours(recent.rows)["handed_over"], recent.cut) == (10, 0)


def test_cost_counts_running_hours_that_have_a_price():
    found = report(
        node(WARM, [(2, 4)]),
        node("90 booting, 91 ready, 92 claimed"),
        node("95 claimed", template="other", **HF),
        templates=[priced(0.5)],
    )
    assert total(found.rows) == (25, 5, 10)
    assert total(found.rows, WASTE) == (15, 0, 7.5)
    assert as_json(found)["now"] == {
        "spare": 0,
        "running": 2,
        "booting": 0,
        "idle": 1,
        "stopped": 1,
        "unpriced": 1,
        "cost_per_hour": 0.5,
    }
    assert [(row["template"], row["cost"]) for row in as_json(found)["rows"]] == [
        ("other", None),
        ("small", 10),
    ]
    assert found.fleet.peak == 2


def test_time_to_ready_tells_launches_from_restarts():
    slow = [node(f"0 booting, {n} ready") for n in range(2, 11)]
    launches, restarts = report(node(WARM), node("5 claimed"), *slow).boots
    assert [launches.percentile(n) / HOUR for n in (50, 90, 100)] == [5, 9, 10]
    assert (restarts.is_restart, restarts.seconds) == (True, [HOUR])


def test_failures_count_when_they_happened_and_a_refused_call_counts_once():
    reclaimed = node(SERVED, reason=EndReason.SPOT_RECLAIMED)
    found = report(
        reclaimed,
        node("0 booting, 1 terminating, 7 terminated", reason=EndReason.BOOT_TIMEOUT),
        node(SERVED, reason=EndReason.RETURNED),
        node("6 booting, 7 terminating", reason=EndReason.REFUSED, refusal=SOLD_OUT),
        attempt(refusals=(SOLD_OUT, changed(SOLD_OUT, zone="b")), ended_at=at(6)),
        attempt(refusals=(SOLD_OUT,), ended_at=at(1)),
        attempt(error="timed out", ended_at=at(6)),
        since=5,
    )
    assert [(one.reason, one.count) for one in found.failed] == [("spot_reclaimed", 1)]
    assert [(one.reason, one.code, one.count) for one in found.refused] == [
        ("capacity", "InsufficientInstanceCapacity", 2),
        ("unanswered", "", 1),
    ]


def test_a_machine_that_is_stopped_from_outside_costs_nothing_now():
    record = node("0 claimed", stopped_at=at(99), machine_state=MachineState.STOPPED)
    assert hours(report(record).present) == {"stopped": 1}
