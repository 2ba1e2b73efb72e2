"""The promises about spares."""

from nodetide.model.agent import Agent, HostState
from nodetide.model.spares import AUTO
from tests.simulation.host import TICK
from tests.simulation.jobs.schedulers import CORES_A_UNIT
from tests.simulation.oracle import require
from tests.simulation.windows import in_force

TO_CORDON = 3 * TICK  # For a pass, a round and its report.
TO_FORGET = 2 * 3600  # The quiet after which the manual says that `auto` keeps none.


def _asked_for(batch, host):
    """A Slurm node is of its partition's template, whichever stands in for that."""
    names = getattr(batch, "templates", None)
    return names[host.id.rpartition("-")[0]] if names else host.machine.template


def open_hosts(batch):
    hosts = (host for host in batch.table.values() if batch.is_working(host) and not host.cut_off)
    return [host for host in hosts if host.machine.ours and host.state is HostState.UP]


def is_spare(world, batch, machine, *, with_auto):
    """Whether it has no job that ever starts, and its template has no more idle hosts than it may keep."""
    idle = {
        host.machine: _asked_for(batch, host) for host in open_hosts(batch) if all(j.flaw for j in host.jobs)
    }
    if (template := world.templates.templates.get(idle.get(machine))) is None:
        return False
    count = in_force(template, "spare", world.kernel.time)
    if count == AUTO:
        agent = world.peek(Agent, batch.owner)
        count = agent.spares[template.name].wanted if agent and template.name in agent.spares else 0
        count *= with_auto
    return machine in [one for one, name in idle.items() if name == template.name][:count]


class SpareOracle:
    def __init__(self, world, batch, share):
        self.world, self.batch, self._share = world, batch, share
        self._jobs = set()
        self._quiet_since = 0.0

    def _templates(self):
        return list(filter(None, map(self.world.templates.templates.get, self._share.values())))

    def watch(self):
        world, agent = self.world, self.world.peek(Agent, self.batch.owner)
        self._jobs |= {*self.batch.waiting, *self.batch.running}
        if any(
            not job.flaw and job.cores <= CORES_A_UNIT for job in (*self.batch.waiting, *self.batch.running)
        ):
            self._quiet_since = world.kernel.time
        for template in self._templates():
            spares = agent.spares.get(template.name) if agent else None
            if spares and spares.ready:
                world.oracle.tally["looks at a template with a spare"] += 1
            if spares and template.policy.spare == AUTO and not template.policy.schedule:
                most = 2 * sum(job.machines for job in self._jobs)
                require(
                    spares.wanted <= most, "P7", f"{template.name} wants more spares than jobs have shown"
                )

    def time_to_forget(self):
        """How much longer the spares that `auto` has now may take to be gone, with their hosts."""
        now, kept = self.world.kernel.time, {_asked_for(self.batch, host) for host in open_hosts(self.batch)}
        ends = (
            self._quiet_since + TO_FORGET + one.policy.idle_timeout + 2 * TO_CORDON
            for one in self._templates()
            if one.name in kept and in_force(one, "spare", now) == AUTO
        )
        return max(ends, default=now) - now

    def unsettled(self):
        """With no fault and no limit, every template has its spares."""
        world = self.world
        for template in self._templates() if world.calm and not world.money else ():
            count = in_force(template, "spare", world.kernel.time)
            ready = sum(_asked_for(self.batch, host) == template.name for host in open_hosts(self.batch))
            if count != AUTO and ready < count:
                return f"P5: {template.name} has {ready} of its {count} spares"
        return None
