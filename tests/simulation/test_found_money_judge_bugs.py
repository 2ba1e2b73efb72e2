"""Right behaviour under a budget that the judge once called a violation."""

import pytest

from nodetide.model.application import Group
from nodetide.model.budget import WhenSpent
from nodetide.model.machine import MachineState
from nodetide.model.node import Owner
from nodetide.model.record import changed
from nodetide.model.request import Request
from nodetide.model.template import MINUTE, FailedNodes, Policy
from nodetide.operations import pausing
from tests.scenarios.money.support import budget, finance, priced
from tests.simulation import scenario
from tests.simulation.jobs.schedulers import Job, SelfJoining
from tests.simulation.kernel import Violation
from tests.simulation.oracle import Ask
from tests.simulation.test_found_judge_bugs import run_until

WITH_AGENT, WITH_NONE = 7, 2


@pytest.fixture(autouse=True)
def with_money(monkeypatch):
    monkeypatch.setattr(scenario, "FEATURES", {})
    monkeypatch.setattr(scenario, "KINDS", (SelfJoining,))
    monkeypatch.setattr(scenario, "has_money", lambda seed: True)


def open_site(world, limit, when_spent=WhenSpent.TERMINATE, **policy):
    """A machine costs 1 a minute."""
    world.busy, templates = False, world.templates.templates
    like = changed(priced(price=60.0), attributes=templates["plain"].attributes, policy=Policy(**policy))
    money = finance(budget(limit, reserve=MINUTE, when_spent=when_spent))
    world.site_templates.refinance(money, [changed(like, name=name) for name in templates])
    world.kernel.spawn("auditor", world.money.live)


def ask_for_one(world):
    world.person.pending = ask = Ask((Group(template="plain", total=1),), world.kernel.time)
    world.admin.request("plain", 1)
    return ask


def working_machine(world):
    ask = ask_for_one(world)
    [machine] = run_until(world, world.cloud.machines.values)
    run_until(world, lambda: (node := world.node_of(machine)) and node.state == "claimed")
    world.oracle.handed(ask, world.node_of(machine).ref)
    return machine


@pytest.mark.parametrize("ends", [True, False])
def test_a_machine_of_a_spent_budget_has_its_time_to_end_from_when_its_keep_alive_is_lifted(ends):
    """Seed 8600."""
    with scenario.Scenario(WITH_NONE, rates={}) as world:
        open_site(world, 3)
        machine = working_machine(world)
        pausing.keep_alive(world.admin, [machine.id])
        world.kernel.run(8 * MINUTE)
        pausing.keep_alive(world.admin, [machine.id], on=False)
        world.money.overshoot.watch()
        assert machine.alive
        if ends:
            run_until(world, lambda: not machine.alive)
            return
        world.provider.terminate = lambda ids: None
        with pytest.raises(Violation, match="still paid for"):
            world.kernel.run(4 * MINUTE)


def test_a_job_may_start_under_a_spent_budget_only_while_the_cloud_hides_its_machine():
    """Seed 14383."""
    with scenario.Scenario(WITH_AGENT, rates={}) as world:
        [cluster], overshoot = world.clusters.values(), world.money.overshoot
        open_site(world, 3, WhenSpent.DRAIN)
        batch, job = cluster.batch, Job(100, MINUTE)
        batch.waiting += [Job(1, 60 * MINUTE), job]
        world.kernel.spawn("cluster", cluster.live)
        [host] = run_until(world, batch.table.values)
        world.kernel.run(8 * MINUTE)
        with pytest.raises(Violation, match="starts, though"):
            overshoot.job_starts(batch, job, [host])
        host.machine.shown_at = world.kernel.time - 1
        overshoot.job_starts(batch, job, [host])
        world.kernel.run(3 * MINUTE)
        with pytest.raises(Violation, match="starts, though"):
            overshoot.job_starts(batch, job, [host])


def test_a_request_may_time_out_for_want_of_a_count_only_until_just_after_the_count():
    """Seed 1357."""
    with scenario.Scenario(WITH_NONE, rates={}) as world:
        open_site(world, 1000)
        request = world.peek(Request, world.node_of(working_machine(world)).request)
        open_site(world, 2000)
        why = 'requestTimeout ran out: what has been spent of budget "site" is yet to be counted'
        world.kernel.run(MINUTE + 10)
        world.money.admissions.refused(changed(request, message=why), world.kernel.time)
        world.kernel.run(2 * MINUTE)
        with pytest.raises(Violation, match="could be paid for"):
            world.money.admissions.refused(changed(request, message=why), world.kernel.time)


def test_a_kept_machine_that_runs_again_may_end_early_only_once_a_budget_that_ends_jobs_is_spent():
    """Seeds 5655, 12065, 13996 and 14100 had such a machine."""
    with scenario.Scenario(WITH_NONE, rates={}) as world:
        open_site(world, 15, failed_nodes=FailedNodes.KEEP, keep_failed_for=60 * MINUTE)
        machine = working_machine(world)
        world.cloud.harm(machine, MachineState.STOPPED)
        run_until(world, lambda: world.node_of(machine).keep_until)
        world.cloud.enter(machine, MachineState.RUNNING)
        world.kernel.run(MINUTE)
        with pytest.raises(Violation, match="was working"):
            world.cloud.on_end(machine, "terminated")
        run_until(world, lambda: not machine.alive)
        assert world.node_of(machine).reason == "stopped_outside"


def refuse(world, total, together=False):
    request = Request(
        id="req-1",
        groups=(Group(template="plain", total=total),),
        owner=Owner.SLURM,
        sent_at=world.kernel.time,
        created_at=world.kernel.time,
        deadline=world.kernel.time + MINUTE,
        together=together,
        message='reached budget "site"',
    )
    world.money.admissions.refused(request, world.kernel.time)


def test_a_budget_may_refuse_all_or_none_only_if_it_cannot_pay_for_all():
    """Seed 23431."""
    with scenario.Scenario(WITH_NONE, rates={}) as world:
        open_site(world, 4.5)
        run_until(world, lambda: world.money.admissions.counted_at)
        refuse(world, 5, together=True)
        for total, together in ((4, True), (5, False)):
            with pytest.raises(Violation, match="could be paid for"):
                refuse(world, total, together)


def test_a_budget_may_refuse_a_machine_that_it_cannot_pay_for_as_long_as_its_count_is_old():
    """Seed 23128."""
    with scenario.Scenario(WITH_NONE, rates={}) as world:
        open_site(world, 1.5)
        run_until(world, lambda: world.money.admissions.counted_at)
        with pytest.raises(Violation, match="could be paid for"):
            refuse(world, 1)
        world.host.ticking = set()
        world.kernel.run(100)
        refuse(world, 1)
