"""Bugs that a seed once showed in telling which host is which machine."""

import pytest

from nodetide.model.agent import HostState
from nodetide.model.machine import MachineState
from nodetide.operations.restoring import restore
from tests.scenarios.agents.site import Site
from tests.simulation.jobs.schedulers import NAMINGS, Approving


def heir_beside_a_dead_host(site, is_ready):
    """A new machine has the address of one whose host still looks alive, and bears a keep-alive mark."""
    site.batch.naming = NAMINGS["by a scheme of its own"]
    [dead] = site.working(1, minutes=1)
    ghost = site.host_of(dead)
    ghost.keep_alive = True
    site.cloud.harm(dead, MachineState.TERMINATED)
    site.faults.rates["address reused"] = 1
    site.cloud.bad_images.add(None)  # It runs when the test says so.
    site.submit(2, minutes=1)
    while not (heirs := [machine for machine in site.alive() if machine.address == dead.address]):
        site.round()
    site.batch.dead_daemons.add(heirs[0].id)
    if is_ready:
        site.cloud.enter(heirs[0], MachineState.RUNNING)
    for _ in range(6 if is_ready else 2):
        site.round()
    site.batch.lose(ghost)
    return heirs[0], ghost


def test_a_machine_that_is_booting_does_not_take_the_dead_host_at_its_address():
    """Seed 995 of the cloud with names."""
    with Site(Approving) as site:
        heir, ghost = heir_beside_a_dead_host(site, is_ready=False)
        site.cloud.enter(heir, MachineState.RUNNING)
        site.wait(2)
        assert ghost.id not in site.batch.table and not site.node(heir).kept_by


def test_a_machine_that_was_bound_to_the_dead_host_at_its_address_moves_to_its_own():
    """Seed 995 of the cloud with names, had the machine booted sooner."""
    with Site(Approving) as site:
        heir, ghost = heir_beside_a_dead_host(site, is_ready=True)
        site.round()
        assert site.node(heir).host.binding.host == ghost.id
        site.batch.dead_daemons.clear()
        site.wait(3)
        assert ghost.id not in site.batch.table and not site.node(heir).kept_by
        assert site.host_of(heir).state is HostState.UP


@pytest.mark.parametrize("has_ended", [True, False])
def test_a_restored_node_has_no_host_until_the_cloud_has_shown_its_machine(has_ended):
    """Seed 1719 of the cloud with names."""
    with Site(Approving) as site:
        site.submit(1, minutes=1)
        site.round()
        site.batch.waiting.clear()
        [machine], backup = site.alive(), site.store.copy()
        site.agent_runs = False
        if has_ended:
            site.cloud.harm(machine, MachineState.TERMINATED)
            site.faults.rates["address reused"] = 1
            machine = site.cloud.add_stranger()
        site.wait_until(lambda: site.host_of(machine))
        site.store.clear()
        restore(site.admin, backup)
        site.agent_runs = True
        site.round()
        site.wait(3)
        assert site.host_of(machine).state is (HostState.STARTING if has_ended else HostState.UP)
