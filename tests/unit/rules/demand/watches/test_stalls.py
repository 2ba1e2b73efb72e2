"""When jobs count as unable to start on a template's machines."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nodetide.model.agent import Agent, Demand
from nodetide.model.machine import Choice
from nodetide.model.record import changed
from nodetide.model.template import HOUR, MINUTE
from nodetide.rules.demand.watches import scaling, stalls
from nodetide.rules.demand.watches.sheet import Fleet
from tests.unit.rules.demand.watches.test_scaling import NOW, joined, plan, template

JOB = Demand(count=8, kind="k", label="1.0", oldest=1, newest=1, why_waiting="refused")
TEN_MINUTES = range(10)


def idle(count, **host):
    pairs = (joined(number, 0, idle_since=NOW) for number in range(count))
    return [(node.with_boot(claimed_at=NOW), changed(report, **host)) for node, report in pairs]


def ending(pairs, after):
    return [(node.with_machine(ends_at=NOW + after), host) for node, host in pairs]


def after(reports):
    """Each is a job and the hosts, a minute after the last. Returns the stalls, and the last plan."""
    agent = Agent(id="htcondor", interval=20)
    for minute, (job, pairs) in enumerate(reports):
        nodes, hosts = [node for node, _ in pairs], {node.id: host for node, host in pairs}
        fleets, now = (
            [Fleet(changed(template(), revision=nodes[0].purpose.revision), nodes)],
            NOW + minute * MINUTE,
        )
        agent = changed(agent, stalls=scaling.review_stalls(fleets, [job], hosts, agent, now))
    return stalls.blocked(agent.stalls), scaling.plan(fleets, [job], hosts, agent, now)[0]["t"]


def test_two_empty_machines_that_a_working_scheduler_leaves_empty_block_the_template():
    (stall,), last = after((changed(JOB, looked_at=n), idle(2)) for n in TEN_MINUTES)
    assert (stall.held, stall.why, last.launch) == (8, "refused", 0)


@pytest.mark.parametrize(("rivals", "refused", "launch"), [(10, False, 0), (9, False, 1), (9, True, 0)])
def test_one_machine_is_tried_early_when_a_shared_limit_has_had_room_for_a_while(rivals, refused, launch):
    job = changed(JOB, refused=refused)
    held_back = [(changed(job, looked_at=n, rivals=10), idle(2)) for n in TEN_MINUTES]
    _, last = after([*held_back, *[(changed(job, rivals=rivals), idle(2))] * 6])
    assert last.launch == launch


def test_one_odd_machine_is_only_replaced():
    blocked, last = after((changed(JOB, count=1, looked_at=n), idle(1)) for n in TEN_MINUTES)
    assert (blocked, last.launch) == ([], 1)


def test_busy_machines_whose_free_cores_the_jobs_cannot_use_do_not_keep_them_from_new_ones():
    busy = [(node.with_host(idle_since=None), host) for node, host in idle(2, busy_cores=1)]
    blocked, last = after((changed(JOB, looked_at=n), busy) for n in TEN_MINUTES)
    assert (blocked, last.launch) == ([], 2)


def test_a_stream_of_jobs_that_each_start_in_their_turn_blocks_nothing():
    assert after((changed(JOB, oldest=n, newest=n, looked_at=n), idle(5)) for n in TEN_MINUTES)[0] == []


def test_a_scheduler_that_fills_the_machines_slowly_blocks_nothing():
    assert after((changed(JOB, looked_at=n), idle(20 - n // 3)) for n in TEN_MINUTES)[0] == []


@settings(max_examples=25, derandomize=True, deadline=None)
@given(st.lists(st.integers(0, stalls.LOOKS - 1), min_size=1, max_size=30))
def test_no_wait_blocks_anything_while_the_scheduler_has_hardly_looked(times):
    assert after((changed(JOB, looked_at=time), idle(3)) for time in times)[0] == []


def test_machines_with_less_memory_than_promised_block_the_template_at_once():
    (stall,), last = after([(changed(JOB, memory_mb=8000), idle(2, free_memory_mb=7000))])
    assert (stall.why, last.launch) == ("they need 8000 MB of memory, and its machines have 7000", 0)


def test_so_do_machines_that_never_had_time_for_the_job():
    (stall,), _ = after([(changed(JOB, seconds=7200), ending(idle(2), HOUR))])
    assert "its machines join with" in stall.why


def test_a_job_is_not_placed_on_a_machine_that_ends_before_its_limit():
    pairs = ending(idle(1), HOUR)
    launches = [plan(template(), pairs, [Demand(count=1, seconds=limit)]).launch for limit in (0, 3000, 4000)]
    assert launches == [0, 0, 1]


def test_a_job_longer_than_the_wall_time_fits_no_template():
    site = Fleet(changed(template(), sizes=(Choice(machine_type="t", wall_time=3600),)), [])
    short, long = Demand(count=1, seconds=3300), Demand(count=9, seconds=3301)
    plans, unfit = scaling.plan([site], [short, long], {}, Agent(id="htcondor"), NOW)
    assert (plans["t"].launch, unfit) == (1, [long])


def test_a_job_that_has_outgrown_the_machines_is_blocked_and_the_smaller_ones_of_its_kind_are_not():
    pairs = idle(2, free_memory_mb=7000)
    nodes, hosts = [node for node, _ in pairs], {node.id: host for node, host in pairs}
    fleets = [Fleet(changed(template(), revision=nodes[0].purpose.revision), nodes)]
    large, small = changed(JOB, count=1, memory_mb=8000), changed(JOB, memory_mb=100, oldest=2, newest=2)
    agent, gone = Agent(id="htcondor"), [fleets[0]._replace(nodes=[])]

    def launch(*jobs):
        return scaling.plan(gone, jobs, {}, agent, NOW)[0]["t"].launch

    for_small = launch(small)
    assert launch(large, small) > for_small > 0
    for now_there, jobs in ((fleets, [large, small]), (gone, [large, small]), (gone, [large])):
        agent = changed(agent, stalls=scaling.review_stalls(now_there, jobs, hosts, agent, NOW))
        assert [stall.held for stall in stalls.blocked(agent.stalls)] == [1]
        assert (launch(large), launch(large, small)) == (0, for_small)


def test_a_stated_memory_stands_though_it_is_more_than_we_would_expect_of_the_type():
    stated = changed(template(nram=15700), sizes=(Choice(machine_type="t", vcpus=4, memory_mb=16384),))
    assert plan(stated, demand=[Demand(count=1, memory_mb=15360)]).launch == 1
