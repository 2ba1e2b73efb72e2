"""The cloud's own times, which the simulated cloud does not give, and what no order of events may break."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nodetide.model.machine import Machine, MachineState, Refusal, RefusalKind, Tag
from nodetide.model.money import Bill, Billed, Charge, Price
from nodetide.model.node import Transition
from nodetide.model.record import changed
from nodetide.model.template import DAY, Policy, Template
from nodetide.providers.batch_site import slurm
from nodetide.providers.ec2 import replies
from nodetide.rules.lifecycle import adoption, observations, restoring, tags
from nodetide.rules.money import metering, old_parts
from tests.unit.rules.records import booting
from tests.unit.templates.support import SEEDED

ON, OFF, GONE = Billed.RUNNING, Billed.STOPPED, Billed.NOT
PRICE = Price(100, 10)
T = 1_800_000_000


def shown(state, launched=0, started=None, halted=None, **fields):
    times = {"launched_at": launched, "started_at": started, "halted_at": halted}
    moments = {name: T + at for name, at in times.items() if at is not None}
    return Machine(id="i-1", state=MachineState(state), ours=True, **moments, **fields)


def new(machine):
    node = changed(booting(), bill=metering.opened(PRICE, T, machine))
    return observations.noted(node, machine, Policy(), T)


def charges(node):
    return [(one.at - T, one.billed) for one in node.bill.charges]


RUNS, WAITS = shown("running"), shown("pending", queued=True)
CASES = {
    "a stop that is seen late": (RUNS, [(900, shown("stopped", halted=100))], [(0, ON), (100, OFF)]),
    "a start that is seen late": (
        RUNS,
        [(100, shown("stopped")), (900, shown("running", launched=300))],
        [(0, ON), (100, OFF), (300, ON)],
    ),
    "a whole run between two reads": (
        RUNS,
        [(100, shown("stopped", halted=90)), (900, shown("stopped", launched=300, halted=500))],
        [(0, ON), (90, OFF), (300, ON), (500, OFF)],
    ),
    "an end that shows the time of the stop": (
        RUNS,
        [(100, shown("stopped", halted=90)), (900, shown("terminated", halted=90))],
        [(0, ON), (90, OFF), (900, GONE)],
    ),
    "a clock that is ahead": (RUNS, [(100, shown("terminated", halted=130))], [(0, ON), (100, GONE)]),
    "Azure's shutdown from within": (RUNS, [(100, shown("stopping")), (160, shown("failed"))], [(0, ON)]),
    "a stopped machine with no state": (
        RUNS,
        [(100, shown("stopped")), (160, shown("unknown"))],
        [(0, ON), (100, OFF)],
    ),
    "a job that starts": (WAITS, [(900, shown("running", started=850))], [(0, GONE), (850, ON)]),
    "a job that is cancelled in the queue": (WAITS, [(900, shown("terminated", halted=850))], [(0, GONE)]),
    "a job that is queued again": (
        WAITS,
        [(100, RUNS), (200, WAITS), (300, RUNS)],
        [(0, GONE), (100, ON), (200, GONE), (300, ON)],
    ),
}


@pytest.mark.parametrize(("first", "reads", "expected"), CASES.values(), ids=CASES)
def test_the_clouds_own_times_count_where_it_gives_them(first, reads, expected):
    node = new(first)
    for at, machine in reads:
        node = observations.noted(node, machine, Policy(), T + at)
    assert charges(node) == expected


@pytest.mark.parametrize(
    ("reason", "at"),
    [
        ("User initiated (2027-01-15 08:00:09 GMT)", T + 9),
        ("User initiated", None),
        ("", None),
        ("(x)", None),
    ],
)
def test_ec2_says_when_a_machine_was_stopped(reason, at):
    instance = {"InstanceId": "i-1", "State": {"Name": "stopped"}, "StateTransitionReason": reason}
    assert replies.machine("hpc", instance).halted_at == at


def test_a_launch_that_is_refused_late_was_never_a_machine():
    refused = shown("terminated", refusal=Refusal(kind=RefusalKind.CAPACITY, message="none"))
    node = observations.seen(
        new(shown("pending")), refused, observations.Listing(T + 50), Policy(), T + 50
    ).node
    assert charges(node) == [(0, GONE)]


def test_a_machine_costs_nothing_before_its_adoption_or_while_it_is_disowned():
    template, machine = Template(name="t"), shown("running", tags={Tag.LAUNCHED_BY: str(T)})
    node = metering.priced(adoption.taken_over(machine, template, None, "ops", T + 100), PRICE, T + 150)
    node = adoption.taken_over(machine, template, adoption.disowned(node, "ops", T + 200), "ops", T + 300)
    assert charges(node) == [(100, ON), (200, GONE), (300, ON)]
    assert [one.price for one in metering.priced(node, Price(7, 1), T + 350).bill.charges] == [
        *(PRICE, PRICE, Price(7, 1))
    ]


@pytest.mark.parametrize(
    ("age", "is_lost", "since"), [(2 * DAY, True, 0), (60, False, 0), (2 * DAY, False, 2 * DAY)]
)
def test_a_machine_with_no_record_is_paid_from_its_start_unless_the_archive_may_have_that(
    age, is_lost, since
):
    assert charges(tags.adopted("ec2", RUNS, T + age, is_lost=is_lost)) == [(since, ON)]


TIMES = st.none() | st.integers(0, 2000)
READS = st.builds(shown, st.sampled_from(MachineState), TIMES, TIMES, TIMES, queued=st.booleans())
STEPS = st.lists(READS | st.builds(Price, st.integers(1, 3), st.integers(0, 1)), max_size=12)


@settings(SEEDED, max_examples=40)
@given(STEPS)
def test_whatever_is_read_the_charges_stay_in_order_and_each_moment_keeps_its_price(steps):
    node, prices = new(RUNS), {}
    for now, step in zip(range(T + 100, T + 2000, 100), steps, strict=False):
        prices[now - 50] = node.bill.charges[-1].price
        is_price = isinstance(step, Price)
        node = metering.priced(node, step, now) if is_price else observations.noted(node, step, Policy(), now)
        times = [one.at for one in node.bill.charges]
        assert times == sorted(set(times)) and times[0] == T and times[-1] <= now
        assert {at: next(metering.spans(node.bill, at, at + 1))[2].price for at in prices} == prices


def test_a_part_that_is_stored_twice_counts_once():
    hours = range(T, T + 60 * 86400, 3600)
    bill = Bill(charges=tuple(Charge(at, ON, Price(n + 1)) for n, at in enumerate(hours)))
    story = tuple(Transition(at, booting().state, "") for at in hours[:150])
    node, now = changed(booting(), bill=bill, transitions=story), hours[-1]
    _, unused = old_parts.split(node, now - 86400)
    rest, part = old_parts.split(node, now)
    assert rest.bill.charges[0].at == now - old_parts.CHARGES_STAY and old_parts.split(rest, now) is None
    assert metering.so_far(rest.bill, now) == metering.so_far(bill, now)
    assert old_parts.joined(rest, [unused, part]) == node


@pytest.mark.parametrize(
    ("state", "times"), [("PENDING", (None, None)), ("RUNNING", (T - 3600, None)), ("COMPLETED", (None, T))]
)
def test_a_slurm_site_says_when_a_job_started_or_ended(state, times):
    rows = ("JOBID|", f"7|{state}|0|2|1:00:00|{T - 9000}|{T}|None|job")
    [job] = slurm.parse("".join(f"{row}{slurm._END}\n" for row in rows))
    assert (job.started_at, job.ended_at) == times


def test_a_machine_that_was_stopped_at_the_backup_is_not_charged_as_running_until_its_end():
    saved = observations.noted(new(RUNS), shown("stopped", halted=100), Policy(), T + 100)
    node = restoring.restored_node(saved, None, Policy(), T + 200, T + 9000)
    node = observations.noted(node, shown("terminated", halted=8000), Policy(), T + 9000)
    assert charges(node) == [(0, ON), (100, OFF), (200, GONE)]
