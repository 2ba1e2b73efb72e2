"""A scheduler that powers named nodes up and down itself, as Slurm does."""

import math
from functools import partial

from nodetide.model.agent import HostState, Review
from nodetide.model.machine import MachineState
from nodetide.model.node import Owner
from nodetide.schedulers.slurm import power
from tests.simulation.jobs.schedulers import Batch, Host
from tests.simulation.users import User

NAMES_A_TEMPLATE = 4
RESUME_TIMEOUT = 420
SUSPEND_TIME = 90
SUSPEND_TIMEOUT = 20


class PowerSaving(Batch):
    owner = Owner.SLURM

    def __init__(self, world, templates=None):
        """`templates` gives the name that each of its partitions' templates has now."""
        super().__init__(world)
        # The programs and the agent share one clock. One that lags by requestTimeout gets no machine.
        self.user = User(world, Owner.SLURM, most_skew=200)
        self.templates = templates or {name: name for name in world.templates.templates}
        names = [f"{name}-{n}" for name in self.templates for n in range(NAMES_A_TEMPLATE)]
        self.table = {name: Host(name, name, HostState.OFF) for name in names}
        self.marked = set()
        self.suspend_time = math.inf if world.has_own_partition else SUSPEND_TIME
        self.excluded = frozenset()  # SuspendExcNodes.
        self._meant = {}  # By name: the machine whose address it was given.

    def admit(self):
        now = self.kernel.time
        for host in self.table.values():
            if host.state is HostState.STARTING:
                self._register(host)
            is_due = now - host.since > self.suspend_time and host.id not in self.excluded
            idle = not host.jobs and (host.state is HostState.CORDONED or is_due)
            if host.state is HostState.STARTING and now - host.since > RESUME_TIMEOUT:
                self.lose(host, timed_out=True)
            elif idle and host.state in (HostState.UP, HostState.CORDONED):
                self._power_down(host)
        usable = [
            h for h in self.table.values() if h.state in (HostState.UP, HostState.STARTING) and not h.jobs
        ]
        jobs = [job for job in self.waiting if job.cores <= Host.cores]
        if jobs and (short := sum(job.machines for job in jobs) - len(usable)) > 0:
            together = jobs[0].machines > 1  # Then the names are those of that one job.
            self._power_up(min(short, jobs[0].machines if together else 3), together)

    def _register(self, host):
        machine = self._meant.get(host.id)
        if machine and machine.state is MachineState.RUNNING and machine.id not in self.dead_daemons:
            host.state, host.machine, host.boot = HostState.UP, machine, machine.boots
            host.since, host.dead_since = self.kernel.time, None
            self.kernel.note(f"{machine.id} is {host.id}")

    def _power_up(self, count, together):
        template = self.rng.choice(list(self.templates))
        off = [
            host
            for host in self.table.values()
            if host.id.startswith(template)
            and host.state is HostState.OFF
            and host.id not in self.marked
            and self.kernel.time - host.since > SUSPEND_TIMEOUT
        ][:count]
        for host in off:
            host.state, host.since, host.address = HostState.STARTING, self.kernel.time, ""
            self._meant.pop(host.id, None)
        if off:
            self.kernel.spawn("resume", partial(self._resume, template, [h.id for h in off], together))

    def _resume(self, template, names, together):
        client = self.user.client
        self.user.run(
            lambda: power.resume(client, self.templates[template], names, client.now(), together=together)
        )

    def _power_down(self, host, timed_out=False):
        self.kernel.note(f"{host.id} is powered down")
        host.state, host.machine, host.since = HostState.OFF, None, self.kernel.time
        if not self.world.faults.strikes("suspend never runs"):
            self.kernel.spawn("suspend", partial(self._suspend, host, timed_out))

    def _suspend(self, host, timed_out):
        if self.world.faults.strikes("suspend late"):
            self.kernel.sleep(self.rng.uniform(0, 400))
        at = self.user.client.now()
        if host.state is HostState.OFF:
            self.user.run(lambda: power.suspend(self.user.client, [host.id], at, timed_out=timed_out))

    def lose(self, host, timed_out=False):
        self.requeue(host)
        self.marked.add(host.id)
        self._power_down(host, timed_out)

    def review(self, templates):
        return Review(exempt=self.excluded)

    def join(self, report, node, template):
        host = self._find(report, "joined")
        host.address, self._meant[host.id] = node.address, self.world.cloud.machines[node.machine_id]

    def remove(self, report, why):
        if (host := self._find(report, "removed")).state is not HostState.OFF:
            self.lose(host)

    def restore(self, report):
        if (host := self.table[report.id]).state is HostState.OFF:
            host.address = ""
            self.marked.discard(host.id)
