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


@pytest.mark.parametrize(("how", "count"), [(EC2, 100), (EC2_SPOT, 8), (AZURE, 8), (OPENSTACK, 8)])
def test_they_all_end_with_no_agent_and_no_brake(condor, how, count):
    machines = outage(condor, count, warm_pool=WarmPool(max_count=2))
    power_off(condor, machines, how)
    assert condor.alive() == []
    assert [condor.node(machine).reason for machine in machines] == [EndReason.POWERED_OFF] * count
    assert not is_braked(condor) and not condor.store.get(Pool, "small").breaker.failures
    found = [finding.found for finding in fleet.of_templates(overview(condor.admin), {})]
    assert any(f"{count} machines lost in the last hour as powered_off" in text for text in found)


def test_twenty_that_are_stopped_from_outside_meet_the_brake(condor):
    power_off(condor, outage(condor, 20), (MachineState.STOPPING, None))
    assert (len(condor.alive()), is_braked(condor)) == (20, True)


@pytest.mark.parametrize(("how", "minutes"), [(AZURE, 1), (EC2, 60)])
def test_so_do_those_that_no_watchdog_can_have_stopped_while_the_agent_reports(condor, how, minutes):
    condor.define(idle_timeout=HOUR)
    machines = condor.working(8, minutes=minutes)
    condor.batch.step = lambda: None  # The scheduler goes on showing them as they were.
    for machine in machines:
        condor.cloud.power_off(machine, *how)
    condor.wait(8)
    assert (len(condor.alive()), is_braked(condor)) == (8, True)


def test_a_pause_and_keep_alive_hold_them(condor):
    kept, other = outage(condor, 2)
    keep_alive(condor.admin, [kept.id])
    pause(condor.admin, terminations=True)
    power_off(condor, [kept, other])
    assert condor.alive() == [kept, other]
    resume(condor.admin, terminations=True)
    condor.kernel.run(180)
    assert condor.alive() == [kept]


def test_their_names_work_again_when_the_head_node_returns(slurm):
    power_off(slurm, outage(slurm, 4))
    assert slurm.alive() == []
    slurm.agent_runs = True
    slurm.wait(3)
    assert len(slurm.working(4, minutes=5)) == 4
