"""The scheduler's host goes down, with its agent, and each machine's watchdog does its work."""

from nodetide.model.machine import MachineState, Market, Shutdown
from nodetide.model.node import Owner
from tests.simulation.oracle import require

WATCHDOG_TIMEOUT = 150
# As EC2, Azure and OpenStack show a machine that has powered itself off.
SHOWN = (
    (MachineState.STOPPING, Shutdown.WITHIN),
    (MachineState.FAILED, Shutdown.UNTOLD),
    (MachineState.STOPPING, Shutdown.UNTOLD),
)


class HeadNode:
    def __init__(self, world, batch, oracle):
        self.world, self.batch, self.oracle = world, batch, oracle
        self.is_down = False

    def may_go_down(self):
        """It returns when the outage is over. HPC Pack has no watchdog."""
        world, kernel = self.world, self.world.kernel
        if self.batch.owner is Owner.HPCPACK or not world.faults.strikes("head node goes down"):
            return
        self.is_down, until = True, kernel.time + world.rng.uniform(200, 900)
        shown, free_since, off = world.rng.choice(SHOWN), {}, []
        while kernel.time < until:
            for machine in self.oracle.machines():
                if self._is_needed(machine):
                    free_since.pop(machine, None)
                elif kernel.time - free_since.setdefault(machine, kernel.time) > WATCHDOG_TIMEOUT:
                    ends = machine.choice.market is Market.SPOT and shown[1] is Shutdown.WITHIN
                    world.cloud.power_off(
                        machine, *((MachineState.SHUTTING_DOWN, shown[1]) if ends else shown)
                    )
                    if not self._had_failed(machine):
                        off.append(machine)
            self.oracle.watch()
            kernel.sleep(20)
        for node in filter(None, map(world.node_of, off)):
            is_blamed = node.reason == "powered_off" and node.boot.failed_to_join
            require(not is_blamed, "P7", f"{node.id} powered itself off, and counts against its template")
        self.is_down = False

    def _had_failed(self, machine):
        """Its template is to blame for what came before the outage, however the machine ends."""
        node = self.world.node_of(machine)
        is_rejected = self.batch.owner is Owner.SLURM and machine.id in self.batch.rejections
        return is_rejected or (node is not None and node.boot.failed_to_join)

    def _is_needed(self, machine):
        hosts = [host for host in self.batch.table.values() if host.machine is machine]
        # A Slurm job is not over until the controller knows.
        has_job = self.batch.jobs_on(machine) or (
            self.batch.owner is Owner.SLURM and any(h.jobs for h in hosts)
        )
        is_marked = (
            any(host.keep_alive for host in hosts) or self.batch.cordons.get(machine.id) == "the site's"
        )
        return has_job or is_marked or machine.wall_time or machine.state is not MachineState.RUNNING
