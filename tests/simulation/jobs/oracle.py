"""The promises, for a scheduler with jobs. No running job is killed by us."""

from nodetide.model.agent import HostState
from nodetide.model.application import Group
from nodetide.model.machine import MachineState, Tag
from nodetide.model.node import Node
from nodetide.model.request import Request
from tests.simulation.cloud import LONGEST_LAG
from tests.simulation.host import TIMEOUTS
from tests.simulation.jobs.schedulers import CORES_A_UNIT
from tests.simulation.oracle import Ask, Oracle, require

# A boot is cancelled on a read that shows it pending. The read can lag, and the call can stall.
CANCEL_WINDOW = LONGEST_LAG + TIMEOUTS["terminations"]


class JobOracle(Oracle):
    def __init__(self, world, batch):
        super().__init__(world)
        self.batch = batch
        batch.before_change = self._changed

    def _launched(self, machines):
        id = machines[0].tags[Tag.REQUEST]
        if id not in self.asks and (request := self.world.store.get(Request, id)):
            groups = (Group(template=request.groups[0].template, total=request.groups[0].total),)
            self.asks[id] = Ask(groups, id=id, finished=True)
        super()._launched(machines)

    def _ended(self, machine, verb):
        super()._ended(machine, verb)
        for job in self.batch.jobs_on(machine):
            job.kills += 1
            if job.kills > 3:  # Its owner learns that it does not fit in the limits that they set.
                job.seconds = 20
        if not self.batch.jobs_on(machine) or self._may_kill(machine):
            return
        node = self.world.store.get(Node, f"ec2/{machine.id}")
        closed = [h for h in self.batch.drained if h.machine is machine and h.state is not HostState.UP]
        if node and node.drain and not all(host.jobs for host in closed):
            # It was rightly reported closed and empty. Then its daemon started afresh, and forgot the drain.
            self.tally["jobs requeued by a forgotten drain"] += 1
            return
        ran_for = self.world.kernel.time - machine.story[-1][0]
        cancelled = node is not None and node.ready_at is None and ran_for <= CANCEL_WINDOW
        require(cancelled and node.reason == "scaled_in", "P3", f"{machine.id} had a job, and was {verb}")
        self.tally["jobs requeued by a cancelled boot"] += 1

    def _changed(self, host, verb):
        machine = host.machine
        foreign = self.batch.is_working(host) and not machine.ours and not host.inherited
        require(not foreign, "P3", f"{host.id} is a stranger's, and was {verb}")
        if verb == "removed" and host.jobs and self.batch.is_working(host):
            require(self._may_kill(machine), "P3", f"{host.id} had a job, and was removed")

    def _may_kill(self, machine):
        if machine.harmed or machine.late or machine.id in self.excused:
            return True
        limit = self._policy(machine).drain_timeout
        node = self.world.store.get(Node, f"ec2/{machine.id}")
        drained_at = node and node.drain and node.drain.since
        return bool(limit and drained_at and self.world.kernel.time - drained_at > limit)

    def unsettled(self):
        if (why := super().unsettled()) or self.table_lost:
            return why
        if jobs := [job for job in (*self.batch.waiting, *self.batch.running) if job.cores <= CORES_A_UNIT]:
            return f"P5: {len(jobs)} jobs have not run"
        for host in self.batch.table.values():
            ours = host.machine is not None and host.machine.ours and not host.machine.late
            if ours and not self.batch.is_working(host):
                return f"P5: {host.id} has no machine, and is still listed"
        return None

    def _why_unwanted(self, machine, node):
        policy = self._policy(machine)
        if machine.state is MachineState.STOPPED and policy.warm_pool.max_count:
            return ""
        hosts = [h for h in self.batch.table.values() if h.machine is machine and self.batch.is_working(h)]
        if not hosts:
            return "it is none of the scheduler's hosts"
        if hosts[0].keep_alive:
            return ""
        alike = [
            host
            for host in self.batch.table.values()
            if self.batch.is_working(host)
            and host.machine.ours
            and host.machine.tags[Tag.TEMPLATE] == machine.tags[Tag.TEMPLATE]
            and not host.keep_alive
        ]
        needed = hosts[0].state is HostState.UP and len(alike) <= policy.min_units
        return "" if needed else "no job needs it"

    def check_everything_was_served(self):
        require(not self.tally["jobs requeued by a cancelled boot"], "service", "a job was lost")
