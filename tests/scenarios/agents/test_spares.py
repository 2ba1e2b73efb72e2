"""Spares and schedules, under a watched queue and under power saving."""

import pytest

from nodetide.model.agent import Agent
from nodetide.model.ending import EndReason
from nodetide.model.record import changed
from nodetide.model.template import HOUR, MINUTE, ClusterPolicy
from nodetide.operations import pausing
from nodetide.operations.doctor import spares as doctor
from nodetide.operations.explain import explain
from nodetide.operations.overview import overview
from nodetide.reporting import gather, metrics
from nodetide.reporting.figures import Window, total
from nodetide.reporting.lives import WASTE, Use
from nodetide.reporting.prices import PriceList
from nodetide.schedulers.hostfactory import answers
from tests.scenarios.agents.site import Site
from tests.simulation.jobs.schedulers import SelfJoining
from tests.simulation.jobs.slurm import PowerSaving
from tests.simulation.kernel import EPOCH
from tests.simulation.windows import window


@pytest.fixture(params=[SelfJoining, PowerSaving])
def site(request):
    with Site(request.param) as made:
        yield made


def idle(site):
    hosts = ((machine, site.host_of(machine)) for machine in site.alive())
    return [m for m, host in hosts if host and not site.batch.jobs_on(m) and site.node(m).idle_since]


def test_a_spare_that_takes_a_job_is_replaced_once(site):
    site.define(spare=2, idle_timeout=MINUTE)
    site.wait(8)
    assert len(idle(site)) == len(site.cloud.machines) == 2
    site.submit(1, minutes=8)
    site.batch.step()
    assert not site.batch.waiting
    site.wait(6)
    assert (len(idle(site)), len(site.alive())) == (2, 3)
    site.wait(10)
    assert (len(idle(site)), len(site.alive()), len(site.cloud.machines)) == (2, 2, 3)
    assert not overview(site.admin).troubles.held


@pytest.mark.slow
def test_short_jobs_launch_nothing_again_and_again(site):
    site.define(spare=1, idle_timeout=3 * MINUTE)
    site.wait(5)
    for _ in range(5):
        site.submit(1, minutes=0.5)
        site.wait(2)
    assert (site.batch.finished, len(site.cloud.machines)) == (5, 2)


@pytest.mark.slow
def test_a_spare_rings_no_alarm_and_shows_as_one_everywhere(site):
    site.define(cap=1, spare=2, idle_timeout=MINUTE, settle_time=MINUTE)
    site.wait(12)
    [machine], seen = site.alive(), overview(site.admin)
    assert not seen.troubles.held
    assert "it is a spare" in str(explain(site.admin, machine.id))
    [finding] = doctor.of_stack(seen)
    assert "1 of 2 spares" in finding.found and "maxNumber (1)" in finding.found
    gauges = {one.name: one.samples for one in metrics.of(seen, PriceList())}
    assert [one.value for one in gauges["nodetide_spare_machines"]] == [1]

    def minutes(*uses):
        return total(gather(site.admin, Window(EPOCH, site.kernel.time), PriceList()).rows, uses).hours * 60

    idle_for = (site.kernel.time - site.node(machine).idle_since) / MINUTE
    assert (minutes(Use.SPARE), minutes(*WASTE)) == pytest.approx((idle_for, 0), abs=1)
    site.define(idle_timeout=MINUTE)
    site.wait_until(lambda: not site.alive())
    assert (minutes(Use.SPARE), minutes(*WASTE)) == pytest.approx((idle_for, 0), abs=1.5)
    assert minutes(*Use) == pytest.approx((machine.story[-1][0] - machine.story[0][0]) / MINUTE, abs=1)


@pytest.mark.slow
def test_a_pause_launches_no_spare_and_ends_none(site):
    site.define(spare=1, idle_timeout=MINUTE)
    site.wait(5)
    pausing.pause(site.admin)
    site.define(spare=2, idle_timeout=MINUTE)
    site.wait(5)
    assert len(site.alive()) == len(site.cloud.machines) == 1


@pytest.mark.slow
@pytest.mark.parametrize("kind", [SelfJoining, PowerSaving])
def test_only_as_many_spares_make_way_as_another_template_s_job_needs(kind):
    with Site(kind) as site:
        site.define(spare=3, idle_timeout=MINUTE)
        small = site.templates.templates["small"]
        other = changed(small, name="other", policy=changed(small.policy, spare=0))
        both = {"small": small, "other": other}
        site.push(changed(site.templates, templates=both, cluster=ClusterPolicy(max_machines=3)))
        site.batch = batch = kind(site)
        site.wait(6)
        demand, takes = batch.demand, batch.takes
        batch.demand = lambda given: [changed(one, templates=("other",)) for one in demand(given)]
        batch.takes = lambda host, job: takes(host, job) and host.machine.template == "other"
        site.submit(1, minutes=6)
        if kind is PowerSaving:
            batch.terms(batch.waiting[0]).partitions = ("other",)
        site.wait(6)
        assert not batch.waiting
        assert sorted(machine.template for machine in site.alive()) == ["other", "small", "small"]
        site.wait(14)
        assert [machine.template for machine in site.alive()] == ["small"] * 3
        assert len(site.cloud.machines) == 5


@pytest.mark.slow
def test_auto_learns_from_repeated_rises_and_falls_to_none(site):
    site.define(spare="auto", idle_timeout=MINUTE)
    for _ in range(5):
        site.submit(3, minutes=1)
        site.wait(6)
    spares = site.store.get(Agent, site.batch.owner).spares["small"]
    assert spares.wanted == spares.ready > 0 and 0 < spares.boot < 3 * MINUTE
    site.kernel.run(2 * HOUR)
    site.wait(5)
    assert not site.alive()


@pytest.mark.parametrize(("spare", "minutes_away", "most"), [(1, 0, 1), ("auto", 10, 0)])
def test_an_old_count_of_spares_powers_nothing_up(spare, minutes_away, most):
    with Site(PowerSaving) as site:
        site.define(spare=3)
        site.wait_until(lambda: (agent := site.store.get(Agent, site.batch.owner)) and agent.spares)
        assert not site.cloud.machines
        site.define(spare=spare)
        site.kernel.run(minutes_away * MINUTE)
        site.wait(2)
        assert len(site.cloud.machines) == most


def test_a_window_s_end_drains_the_idle_first_and_lets_jobs_finish(site):
    site.define(cap=1, idle_timeout=HOUR, schedule=(window(site.kernel.time, 8, max_units=3, min_units=3),))
    assert answers.template(site.admin.templates()[0])["maxNumber"] == 3
    site.working(2, minutes=12)
    site.wait_until(lambda: len(site.alive()) == 3)
    site.wait_until(lambda: len(site.alive()) == 2)
    assert answers.template(site.admin.templates()[0])["maxNumber"] == 1
    assert sorted(site.node(machine).state for machine in site.alive()) == ["claimed", "draining"]
    site.wait_until(lambda: site.batch.finished == 2 and len(site.alive()) < 2)
    assert not site.killed
    assert [site.node(m).reason for m in site.cloud.machines.values()].count(EndReason.OVER_CAP) == 2


def test_a_window_that_opens_while_machines_boot_leaves_the_long_job_alone(site):
    [machine] = site.working(1, minutes=20)
    then = site.cloud._then
    site.cloud._then = lambda *change: site.kernel.after(3 * MINUTE, lambda: then(*change))
    site.submit(2, minutes=20)
    site.wait_until(lambda: len(site.alive()) == 3)
    site.cloud._then = then
    site.define(drain_timeout=MINUTE, schedule=(window(site.kernel.time, 30, max_units=1),))
    site.wait(9)
    assert site.alive() == [machine] and machine.id not in site.killed


def test_drain_timeout_ends_no_job_once_the_window_is_removed(site):
    [machine] = site.working(1, minutes=20)
    site.define(schedule=(window(site.kernel.time, 30, max_units=0),))
    site.wait(3)
    assert site.node(machine).drain.reason is EndReason.OVER_CAP
    site.define(drain_timeout=MINUTE)
    site.wait(3)
    assert not site.killed and site.node(machine).state == "claimed"


def test_a_window_s_cap_holds_for_machines_that_cannot_be_drained_and_ends_none():
    with Site(SelfJoining) as site:
        site.define(cap=1, spare=1, schedule=(window(site.kernel.time, 5, max_units=2),))
        site.admin.request("small", 3)
        site.kernel.run(15 * MINUTE)
        assert len(site.alive()) == len(site.cloud.machines) == 2
        [finding] = doctor.of_stack(overview(site.admin))
        assert "do nothing" in finding.found
