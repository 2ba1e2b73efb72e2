"""Bugs that a seed once showed, in which a machine was paid for with no work."""

import pytest

from nodetide.model.machine import MachineState
from nodetide.model.record import changed
from nodetide.model.template import MINUTE, Fallback
from nodetide.operations.overview import overview
from tests.scenarios.agents.site import Site
from tests.scenarios.capacity import site as capacity
from tests.scenarios.money.support import priced
from tests.simulation.jobs.schedulers import Approving, SelfJoining


@pytest.mark.parametrize("lingers", [True, False])
def test_a_job_that_hangs_under_its_machines_earlier_name_rings_the_alarm(lingers):
    """Seed 4719."""
    with Site(SelfJoining) as site:
        site.define(rejoin_timeout=2 * MINUTE)
        [machine] = site.working(1, minutes=2 if lingers else 30)
        site.batch.running[0].lingers = lingers
        machine.alias = "other.sim.test"
        site.cloud.enter(machine, MachineState.RUNNING)
        site.wait(5)
        assert machine.alive and site.node(machine).host.binding is None
        assert len(overview(site.admin).troubles.held) == lingers


def test_an_idle_machine_that_is_kept_alive_is_the_spare_though_another_was_idle_first():
    """Seed 4247."""
    with Site(Approving) as site:
        site.define(spare=1, idle_timeout=MINUTE)
        site.working(1, minutes=4)
        [kept] = site.batch.running[0].hosts
        kept.keep_alive = True
        site.wait_until(lambda: site.batch.finished)
        assert len(site.alive()) == 2
        site.wait(4)
        assert site.alive() == [kept.machine] and len(site.cloud.machines) == 2
        assert not overview(site.admin).troubles.held


def test_a_machine_is_billed_from_its_launch_though_the_cloud_at_first_gave_no_time():
    """Seeds 5031 and 5399."""
    with capacity.Site() as site:
        site.offer(priced())

        def late_and_with_no_time(parameters):
            site.kernel.sleep(15)
            answer = launch(parameters)
            return changed(answer, machines=tuple(changed(m, launched_at=None) for m in answer.machines))

        launch, site.cloud.launch = site.cloud.launch, late_and_with_no_time
        site.get("t", 1)
        [machine] = site.launched()
        assert site.node_of(machine).bill.charges[0].at == round(machine.launched_at)


@pytest.mark.parametrize("lingers", [True, False])
def test_a_job_that_hangs_on_a_machine_that_never_became_ready_rings_the_alarm(lingers):
    """Seed 4995."""
    with Site(SelfJoining) as site:
        site.set_traits(inspects=True)
        site.faults.rates["event lost"] = 1  # So the pass is the first to see it run, and sees its check.
        site.define(rejoin_timeout=2 * MINUTE)
        site.submit(1, minutes=1 if lingers else 30)
        site.batch.waiting[0].lingers = lingers
        site.wait_until(site.alive)
        [machine] = site.alive()
        machine.fault = "it fails a check"
        site.wait_until(lambda: site.batch.running)
        site.wait(5)
        assert machine.alive and site.node(machine).ready_at is None
        assert len(overview(site.admin).troubles.held) == lingers


def test_an_outdated_machine_is_not_opened_again_and_again_for_a_job_that_never_starts():
    """Seed 13367."""
    with Site(Approving) as site:
        site.define(cap=1, idle_timeout=0)
        [machine] = site.working(1, minutes=3)
        site.submit(1, minutes=1)
        site.batch.waiting[0].flaw = "refused"
        newer = changed(site.templates.templates["small"], revision="2")
        site.push(changed(site.templates, templates={newer.name: newer}))
        site.wait(10)
        assert not machine.alive and not site.killed


@pytest.mark.parametrize("kind", [SelfJoining, Approving])
def test_a_minimum_that_is_sold_out_does_not_buy_the_fallbacks_machines_without_end(kind):
    """Seed 24663."""
    with Site(kind) as site:
        site.define(settle_time=MINUTE, idle_timeout=MINUTE, request_timeout=2 * MINUTE)
        plain = site.templates.templates["small"]
        policy = changed(plain.policy, min_units=1, fallback=Fallback(templates=("other",)))
        small, other = changed(plain, policy=policy, spec={"types": ["large"]}), changed(plain, name="other")
        site.cloud.sell_out("large")
        site.push(changed(site.templates, templates={"small": small, "other": other}))
        site.wait(5)
        assert not site.cloud.machines

        site.submit(1, minutes=1)
        site.wait_until(lambda: site.batch.finished)
        assert [machine.template for machine in site.cloud.machines.values()] == ["other"]

        site.cloud.restock()
        site.wait_until(lambda: [machine.template for machine in site.alive()] == ["small"])
