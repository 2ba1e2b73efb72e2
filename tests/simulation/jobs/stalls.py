"""P7 for a scheduler whose queue we watch: jobs that never start get few machines, and keep none."""

from nodetide.model.agent import Agent
from nodetide.model.machine import MachineState
from nodetide.rules.demand.watches.stalls import OVERSIZED
from tests.simulation.jobs.schedulers import CORES_A_UNIT
from tests.simulation.jobs.spares import is_spare
from tests.simulation.oracle import require
from tests.simulation.windows import in_force

GRACE = 300  # For what was decided while other jobs waited.
LONGEST_IDLE = 1200  # Far longer than a seed's settleTime and idleTimeout, with a drain.
FEW = 5  # Beyond one for each job: a second chance, and every try in the time that a seed may take.


class StallOracle:
    def __init__(self, world, batch, machines):
        self.world, self.batch, self.machines = world, batch, machines
        self._alone_since = None  # Since when, in the calm, the only jobs have been those that never start.
        self._launched = set()

    def watch(self):
        world, batch, now = self.world, self.batch, self.world.kernel.time
        agent = world.peek(Agent, batch.owner)
        for stall in agent.stalls if agent else ():
            is_wrong = stall.retry_at and stall.kind.removesuffix(OVERSIZED).endswith("/sound/0")
            require(not is_wrong, "P7", f"{stall.template} is blocked for jobs that it could run")
        jobs = [job for job in (*batch.waiting, *batch.running) if job.cores <= CORES_A_UNIT]
        if (
            world.busy
            or world.oracle.table_lost
            or world.set_aside
            or not jobs
            or not all(j.flaw for j in jobs)
        ):
            self._alone_since = None
            return
        self._alone_since = self._alone_since or now
        for machine in filter(self._is_only_for_jobs, self.machines()):
            age = now - max(machine.running_since, self._alone_since)
            require(age < LONGEST_IDLE, "P7", f"{machine.id} is kept for jobs that never start")
            if machine.launched_at > self._alone_since + GRACE:
                self._launched.add(machine)
        most = len({machine.template for machine in self._launched}) * len(jobs) * (1 + FEW)
        require(len(self._launched) <= most, "P7", "machines keep coming for jobs that never start")

    def _is_only_for_jobs(self, machine):
        node = self.world.node_of(machine)
        is_claimed = node and node.state == "claimed" and not (node.kept_by or node.stray)
        template, now = self.world.site_templates.versions[machine.template][-1][1], self.world.kernel.time
        keeps = in_force(template, "min_units", now) or is_spare(
            self.world, self.batch, machine, with_auto=True
        )
        return is_claimed and machine.state is MachineState.RUNNING and not keeps
