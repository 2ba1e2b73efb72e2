"""Placing waiting jobs on templates, and counting capacity while machines drain."""

import pytest

from nodetide.model.agent import Agent, Demand, HostReport, HostState
from nodetide.model.ending import EndReason
from nodetide.model.node import NodeState, Owner
from nodetide.model.node_parts import Binding
from nodetide.model.record import changed
from nodetide.model.template import Policy, Template
from nodetide.rules.demand.watches import scaling
from nodetide.rules.demand.watches.sheet import Fleet, Wanted, capacity
from nodetide.rules.ending.reasons import intent
from tests.unit.rules.records import claimed

NOW = 10_000.0


def template(name="t", ncpus=4, nram=8192, ngpus=0, weights=None, **policy):
    sizes = {"ncpus": ncpus, "nram": nram, "ngpus": ngpus}
    attributes = {key: ("Numeric", str(value)) for key, value in sizes.items()}
    return Template(name=name, attributes=attributes, weights=weights or {}, policy=Policy(**policy))


def joined(number, busy, *, retiring=False, idle_since=None):
    """A node and its four-core host."""
    state = NodeState.DRAINING if retiring else NodeState.CLAIMED
    node = claimed(
        str(number),
        template="t",
        owner=Owner.HTCONDOR,
        state=state,
        launched_at=number,
        binding=Binding(host=str(number), name="", since=0, joined=True),
        intent=intent(EndReason.MAX_LIFETIME) if retiring else None,
        idle_since=idle_since,
    )
    host_state = HostState.CORDONED if retiring else HostState.UP
    return node, HostReport(id=str(number), name="", state=host_state, cores=4, busy_cores=busy)


def plan(one, pairs=(), demand=(), **fleet):
    nodes, hosts = [node for node, _ in pairs], {node.id: host for node, host in pairs}
    agent = Agent(id="htcondor", interval=20)
    return scaling.plan([Fleet(one, nodes, **fleet)], demand, hosts, agent, NOW)[0]["t"]


@pytest.mark.parametrize(("drained", "count"), [(0, 5), (1, 4), (8, 3), (9, 2), (20, 0)])
def test_drained_cores_are_taken_off_in_whole_machines_rounded_up(drained, count):
    assert capacity(5, drained, 4) == count
    assert capacity(5, drained, 4, discount=False) == 5


@pytest.mark.parametrize(("discount", "launch"), [(True, 3), (False, 0)])
def test_five_machines_with_nine_cores_drained_count_as_two(discount, launch):
    pairs = [joined(0, 4), joined(1, 4), *(joined(n, 1, retiring=True) for n in (2, 3, 4))]
    assert plan(template(min_units=5, discount_drained=discount), pairs).launch == launch


@pytest.mark.parametrize("discount", [True, False])
@pytest.mark.parametrize(("jobs", "available"), [(17, 1), (1, None)])
def test_a_closed_machine_stands_in_for_none_that_jobs_need(discount, jobs, available):
    """Seed 2023, and 459 of the cloud with names. The one that was available was an open breaker's probe."""
    one, closed = template(discount_drained=discount), [joined(0, 0, retiring=True)]
    assert plan(one, closed, [Demand(count=jobs)], available=available).launch == 1


@pytest.mark.parametrize(
    ("job", "machines"),
    [
        (Demand(count=9, cores=1), 3),
        (Demand(count=3, cores=3), 3),
        (Demand(count=4, cores=1, memory_mb=5000), 4),
        (Demand(count=2, cores=1, whole_machine=True), 2),
        (Demand(count=1, cores=5), 0),
        (Demand(count=1, memory_mb=8193), 0),
        (Demand(count=1, gpus=1), 0),
        (Demand(count=1, templates=("other",)), 0),
    ],
)
def test_jobs_are_packed_by_cores_memory_gpus_and_requirements(job, machines):
    assert plan(template(), demand=[job]).launch == machines


def test_free_cores_and_what_is_on_its_way_are_used_first():
    assert plan(template(), [joined(0, 1)], [Demand(count=11)], pending=[Wanted(1)]).launch == 1


def test_a_launch_is_in_units_and_within_what_is_available():
    weighted = template(ncpus=1, weights={"small": 4, "large": 8})
    assert plan(weighted, demand=[Demand(count=5)]).launch == 8
    assert plan(weighted, demand=[Demand(count=50)], available=11).launch == 8


def test_a_gpu_machine_is_launched_only_for_what_no_other_can_run():
    fleets = [Fleet(template("gpu", ngpus=1), []), Fleet(template("cpu"), [])]
    demand = [Demand(count=2, cores=4), Demand(count=1, cores=4, gpus=1)]
    plans, unfit = scaling.plan(fleets, demand, {}, Agent(id="htcondor"), NOW)
    assert (plans["gpu"].launch, plans["cpu"].launch, unfit) == (1, 2, [])


@pytest.mark.parametrize(("idle_for", "launch"), [(0, 0), (60, 1)])
def test_net_demand_is_served_only_by_a_host_that_the_scheduler_may_not_have_counted(idle_for, launch):
    pairs = [joined(0, 0, idle_since=NOW - idle_for)]
    assert plan(template(), pairs, [Demand(count=1, net=True)]).launch == launch


def test_machines_that_are_draining_count_towards_a_scale_in():
    idle = [joined(n, 0, idle_since=1) for n in range(3)]
    assert len(plan(template(min_units=2), [*idle, joined(3, 4, retiring=True)]).retire) == 1


@pytest.mark.parametrize(("busy", "idle_since", "spare"), [(0, 1, 1), (16, None, 0)])
def test_drain_busy_keeps_no_idle_machine_for_being_smaller_than_a_spare_or_a_full_one(
    busy, idle_since, spare
):
    large, host = joined(0, busy, idle_since=idle_since)
    pairs = [(large, changed(host, cores=16)), joined(1, 0, idle_since=2)]
    assert plan(template(drain_busy=True, spare=spare), pairs).retire == [pairs[1][0]]
