"""Machines that their watchdog powers off while the scheduler's host is down."""

import pytest

from nodetide.model.ending import EndReason
from nodetide.model.machine import MachineState, Shutdown
from nodetide.model.pool import Pool
from nodetide.model.template import HOUR, WarmPool
from nodetide.operations.doctor import fleet
from nodetide.operations.overview import overview
from nodetide.operations.pausing import keep_alive, pause, resume

# How each kind of cloud shows it.
EC2, EC2_SPOT = (MachineState.STOPPING, Shutdown.WITHIN), (MachineState.SHUTTING_DOWN, Shutdown.WITHIN)
AZURE, OPENSTACK = (MachineState.FAILED, Shutdown.UNTOLD), (MachineState.STOPPING, Shutdown.UNTOLD)


def outage(site, count, **policy):
    site.define(idle_timeout=HOUR, **policy)
    machines = site.working(count, minutes=2)
    site.agent_runs = False
    site.kernel.run(300)
    return machines


def power_off(site, machines, how=EC2):
    for machine in machines:
        site.cloud.power_off(machine, *how)
    site.kernel.run(480)


def is_braked(site):
    return site.store.get(Pool, "small").brake.latched_at is not None


@pytest.mark.parametrize(
    ("how", "count"),
    [pytest.param(EC2, 100, marks=pytest.mark.slow), (EC2, 7), (EC2_SPOT, 2), (AZURE, 7), (OPENSTACK, 2)],
)
def test_they_all_end_with_no_agent_and_no_brake(site, how, count):
    machines = outage(site, count, warm_pool=WarmPool(max_count=2))
    power_off(site, machines, how)
    assert site.alive() == []
    assert [site.node(machine).reason for machine in machines] == [EndReason.POWERED_OFF] * count
    assert not is_braked(site) and not site.store.get(Pool, "small").breaker.failures
    found = [finding.found for finding in fleet.of_templates(overview(site.admin), {})]
    assert any(f"{count} machines lost in the last hour as powered_off" in text for text in found)


def test_twenty_that_are_stopped_from_outside_meet_the_brake(site):
    power_off(site, outage(site, 20), (MachineState.STOPPING, None))
    assert (len(site.alive()), is_braked(site)) == (20, True)


@pytest.mark.parametrize(("how", "minutes"), [(AZURE, 1), (EC2, 60)])
def test_so_do_those_that_no_watchdog_can_have_stopped_while_the_agent_reports(site, how, minutes):
    site.define(idle_timeout=HOUR)
    machines = site.working(8, minutes=minutes)
    site.batch.step = lambda: None  # The scheduler goes on showing them as they were.
    for machine in machines:
        site.cloud.power_off(machine, *how)
    site.wait(8)
    assert is_braked(site) and EndReason.POWERED_OFF not in {site.node(one).reason for one in machines}


def test_a_pause_and_keep_alive_hold_them(site):
    kept, other = outage(site, 2)
    keep_alive(site.admin, [kept.id])
    pause(site.admin, terminations=True)
    power_off(site, [kept, other])
    assert site.alive() == [kept, other]
    resume(site.admin, terminations=True)
    site.kernel.run(180)
    assert site.alive() == [kept]


def test_their_names_work_again_when_the_head_node_returns(slurm):
    power_off(slurm, outage(slurm, 4))
    assert slurm.alive() == []
    slurm.agent_runs = True
    slurm.wait(3)
    assert len(slurm.working(4, minutes=5)) == 4
