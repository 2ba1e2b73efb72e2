"""idleTimeout holds where a site's partition keeps Slurm from powering idle nodes down."""

import math

from nodetide.operations.pausing import keep_alive


def three_idle(slurm, **policy):
    slurm.batch.suspend_time = math.inf
    slurm.define(idle_timeout=120, **policy)
    slurm.submit(1, minutes=1, machines=3)
    slurm.wait(3)
    assert len(slurm.alive()) == 3
    return slurm.alive()


def test_idle_machines_are_drained_down_to_the_minimum(slurm):
    machines = three_idle(slurm, min_units=1)
    slurm.wait(6)
    assert (len(slurm.alive()), slurm.batch.finished, slurm.killed) == (1, 1, [])
    assert [slurm.node(machine).reason for machine in machines if not machine.alive] == ["scaled_in"] * 2


def test_excluded_and_kept_machines_stay_and_an_excluded_one_rings_the_alarm(slurm):
    excluded, kept, _ = three_idle(slurm)
    slurm.batch.excluded = frozenset([slurm.host_of(excluded).id])
    keep_alive(slurm.admin, [kept.id])
    slurm.wait(10)
    assert (slurm.alive(), slurm.host.health.held_machines) == ([excluded, kept], 1)
