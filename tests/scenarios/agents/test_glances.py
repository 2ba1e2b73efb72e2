"""Between its rounds, the agent looks out for new jobs and machines, within bounds."""

import math

import pytest

from nodetide import commands
from nodetide.model.agent import Agent, HostState
from nodetide.model.errors import Unavailable
from nodetide.model.machine import MachineState
from nodetide.model.messages import Report
from nodetide.model.node import Node
from nodetide.model.record import changed
from nodetide.model.request import Request
from nodetide.model.template import MINUTE
from nodetide.rules.demand.agents import glances
from nodetide.schedulers import lookout
from tests.simulation.jobs.schedulers import Approving, SelfJoining
from tests.simulation.jobs.slurm import PowerSaving
from tests.simulation.waits import INTERVAL, AgentSite, waits


def rounds_in(site, seconds, each_second=lambda: None):
    before = len(site.sent(Report))
    for _ in range(int(seconds)):
        each_second()
        site.kernel.run(1)
    return len(site.sent(Report)) - before


@pytest.mark.parametrize("kind", [SelfJoining, Approving, PowerSaving])
def test_neither_a_job_nor_a_machine_waits_for_a_round(kind):
    found = waits(kind, (1, 4, 1))
    assert max(*found.to_launch, *found.to_usable) < 5


@pytest.mark.parametrize("kind", [SelfJoining, PowerSaving])
def test_an_idle_agent_reads_no_more_than_one_that_does_not_glance(kind):
    def calls(on):
        with AgentSite(kind, glances=on) as site:
            site.kernel.run(2 * MINUTE + 10)
            return site.table.calls, len(site.sent(Report))

    assert calls(True) == calls(False)


def test_a_job_that_cannot_be_helped_begins_one_round_early():
    with AgentSite(SelfJoining) as site:
        site.submit(cores=100)
        assert rounds_in(site, 10 * INTERVAL) <= 11


def test_a_stream_of_single_jobs_has_few_rounds_and_a_machine_for_each():
    with AgentSite(SelfJoining) as site:
        rounds = rounds_in(site, 6 * INTERVAL, lambda: int(site.kernel.time) % 4 or site.submit())
        site.kernel.run(2 * MINUTE)
        assert 6 < rounds <= 6 * (1 + glances.MOST_EXTRA) + glances.SAVED_ROUNDS + 1
        assert len(site.store.list(Request)) <= rounds + 1
        assert len(site.cloud.machines) == 6 * INTERVAL / 4


def test_a_queue_that_keeps_changing_adds_almost_no_rounds_to_a_stack_with_no_machines():
    with AgentSite(SelfJoining) as site:
        rounds_in(site, 2 * INTERVAL, lambda: site.submit(cores=100))  # This spends what was saved.
        assert rounds_in(site, 10 * INTERVAL, lambda: site.submit(cores=100)) <= 11


@pytest.mark.parametrize(("seconds_a_query", "machines"), [(0.1, 1), (1.5, 2)])
def test_a_job_that_starts_during_a_round_gets_no_second_machine_unless_looks_are_slow(
    seconds_a_query, machines
):
    with AgentSite(SelfJoining, glances=False) as site:
        site.batch.negotiator_back_at = math.inf
        site.submit()
        while not site.batch.table:
            site.kernel.run(1)
        demand, site.scheduler.seconds = site.batch.demand, seconds_a_query

        def then_start(templates):
            found, site.batch.negotiator_back_at = demand(templates), 0
            site.batch.step()
            return found

        site.batch.demand = then_start
        site.kernel.run(2 * INTERVAL)
        assert (len(site.batch.running), len(site.cloud.machines)) == (1, machines)


def test_a_slow_scheduler_gets_no_early_round_and_few_glances():
    with AgentSite(SelfJoining) as site:
        site.scheduler.seconds = 3
        site.kernel.run(2 * INTERVAL)
        site.scheduler.calls.clear()
        assert rounds_in(site, 6 * INTERVAL, lambda: site.submit(cores=100)) <= 6
        assert site.scheduler.calls["glance"] <= 7


def test_the_early_rounds_of_a_large_stack_read_little_more_than_those_of_a_small_one():
    assert glances.extra_share(5000, has_machines=True) * 5000 == pytest.approx(glances.EXTRA_NODES)


def test_a_standby_does_not_glance():
    with AgentSite(SelfJoining) as site:
        standby, _ = site.start_agent("second")
        rounds_in(site, 2 * INTERVAL, lambda: site.submit(cores=100))
        assert not standby.calls


def test_an_agent_that_is_deposed_between_rounds_joins_nothing(monkeypatch):
    with AgentSite(PowerSaving) as site:
        joins = []
        monkeypatch.setattr(site.batch, "join", lambda *_: (commands.pass_fence(), joins.append(1)))
        monkeypatch.setattr(site.cloud, "_then", lambda *_: None)
        site.submit()
        site.kernel.run(INTERVAL + 2)
        agent = site.store.get(Agent, "slurm")
        leader = changed(agent.lead.leader, id="other", host="other", term="next")
        site.store.write([changed(agent, lead=changed(agent.lead, leader=leader))])
        site.kernel.run(5)
        site.cloud.enter(*site.cloud.machines.values(), MachineState.RUNNING)
        site.kernel.run(10)
        assert site.store.list(Node)[0].ready_at
        assert not joins


def test_a_large_burst_is_read_a_few_nodes_at_a_time_and_joined_with_no_further_round(monkeypatch):
    monkeypatch.setattr(lookout, "MOST_READ", 5)
    with AgentSite(PowerSaving) as site:
        sizes, read = [], site.table.get_many

        def get_many(kind, ids, **options):
            if kind is Node:
                sizes.append(len(ids))
            return read(kind, ids, **options)

        site.table.get_many = get_many
        site.submit(20)
        assert rounds_in(site, 4 * INTERVAL) == 4
        assert (max(sizes), len(site.usable_after)) == (5, 20)


def test_a_job_of_several_machines_is_given_none_until_it_has_them_all():
    with AgentSite(PowerSaving) as site:
        site.submit(machines=4)
        while not any(host.state is HostState.UP for host in site.batch.table.values()):
            site.kernel.run(1)
        assert all(node.ready_at for node in site.store.list(Node))
        site.kernel.run(2)
        assert min(site.usable_after.values()) < 5


def test_glances_that_fail_leave_the_work_to_the_rounds(monkeypatch):
    def fail():
        raise Unavailable("no such command")

    with AgentSite(Approving) as site:
        monkeypatch.setattr(site.batch, "glance", fail)
        site.submit()
        assert rounds_in(site, 6 * INTERVAL) == 6
        assert len(site.usable_after) == 1
