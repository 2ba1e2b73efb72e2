"""P4 under a window's cap: the hosts beyond it are cordoned, by the clock and under faults."""

from nodetide.model.node import IN_USE
from nodetide.model.node_parts import Activity
from tests.simulation.jobs.spares import TO_CORDON, open_hosts
from tests.simulation.kernel import NEVER
from tests.simulation.oracle import require
from tests.simulation.windows import in_force


class CapOracle:
    def __init__(self, world, batch, share):
        self.world, self.batch, self._share = world, batch, share
        self.sound_rounds = []  # When each began and ended that the leader did, and that met no fault.
        self._over_since = {}  # By template and cap.
        self._open_since = {}  # By template, cap and host.
        self._faults = 0
        self._joined = set()

    def watch(self):
        world, over = self.world, {}
        for template in filter(None, map(world.templates.templates.get, self._share.values())):
            cap = in_force(template, "max_units", world.kernel.time) if template.has_scheduled_cap else None
            if cap is None:
                continue
            own = (host for host in open_hosts(self.batch) if host.machine.template == template.name)
            nodes = ((host, world.node_of(host.machine)) for host in own if self.batch.can_work(host))
            hosts = {host: node for host, node in nodes if node and not (node.kept_by or node.stray)}
            if sum(node.usage.units for node in hosts.values()) > cap:
                over[template.name, cap] = hosts
        self._check_by_the_clock(over)
        self._check_by_sound_work(over)

    def _check_by_the_clock(self, over):
        """A fault may delay a cordon, and so starts the clocks again."""
        world, now, faults = self.world, self.world.kernel.time, self.world.faults.struck.total()
        health = world.host.health
        is_troubled = health.silent_agents or health.failures or health.unreadable_records
        may_last = world.busy and faults  # Such as an outage, which strikes only once.
        if faults != self._faults or is_troubled or may_last or world.oracle.table_lost:
            self._faults, self._over_since = faults, {}
        for key, hosts in over.items():
            # The drain of a name that powers up can begin only when it has joined.
            if boots := {(h.machine, h.boot) for h, node in hosts.items() if node.power.name} - self._joined:
                self._joined |= boots
                self._over_since.pop(key, None)
        self._over_since = {key: self._over_since.get(key, now) for key in over}
        for (name, cap), since in self._over_since.items():
            require(now - since <= TO_CORDON, "P4", f"{name} has open hosts beyond its window's cap of {cap}")

    def _check_by_sound_work(self, over):
        """Whatever faults come between them, sound passes and then a sound round do the work."""
        world, now = self.world, self.world.kernel.time
        before, self._open_since = self._open_since, {}
        if world.set_aside or world.oracle.table_lost:
            return
        for (name, cap), hosts in over.items():
            late = 0
            for host, node in hosts.items():
                if node.template == name and _is_known_open(host, node):
                    key = name, cap, host, node.id
                    self._open_since[key] = since = before.get(key, now)
                    late += node.usage.units * (now > self._cordoned_by(since))
            world.oracle.tally["looks beyond a window's cap after a fault"] += bool(self._faults)
            require(late <= cap, "P4", f"{name} has open hosts beyond its cap of {cap}, after a sound round")

    def _cordoned_by(self, since):
        """A pass drains nothing if a push overtakes it, so it has two tries."""
        drained = self.world.host.next_sound_pass(self.world.host.next_sound_pass(since))
        return next((ended for began, ended in self.sound_rounds if began > drained), NEVER)


def _is_known_open(host, node):
    """A report has shown the host, and the machine is neither newly adopted nor on trial."""
    is_shown = node.host.binding and node.host.binding.host == host.id
    is_serving = node.state in IN_USE and node.host.activity in (Activity.OPEN, Activity.BUSY)
    return is_shown and is_serving and not (node.boot.awaits_scheduler or node.purpose.acceptance)
