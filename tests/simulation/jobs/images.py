"""Images whose machines run and can never be used, and P7: what those, or any host without work, may cost."""

import math
from dataclasses import dataclass, field

from nodetide.model.action import Action, Verb
from nodetide.model.ending import Keeper
from nodetide.model.machine import MachineState
from nodetide.model.node import MARKED
from nodetide.model.pool import Pool
from nodetide.model.request import Attempt
from tests.simulation.host import TICK
from tests.simulation.jobs.spares import is_spare
from tests.simulation.oracle import require
from tests.simulation.windows import in_force

MUTE, REJECTED, FAILING = "image never joins", "image is rejected", "image fails a boot step"
WORDS = "Low RealMemory"
A_FEW = 3
GIVEN_UP = ("unclaimed", "never_joined", "host_lost")
TO_ACT = 5 * TICK  # For a report, a pass, a drain and a call.
ALARMS = (
    *("held_machines", "strays", "silent_agents", "stuck_terminations", "latched_brakes", "blocked_claims"),
    *("paused_terminations", "impaired_machines", "unreadable_records", "lost_table", "failures"),
)


class Images:
    """A machine is as its template's image was at its launch. Call `step` before each of the scheduler's."""

    def __init__(self, world, batch):
        self.world, self.batch = world, batch
        self.bad = {}  # By template: the flaw, from when, and until when.
        self.flawed = set()  # Machines.
        self._failing = []  # Those whose script will fail once they run.

    def spoil(self, template, flaw, seconds=math.inf):
        self.bad[template] = (flaw, self.world.kernel.time, self.world.kernel.time + seconds)

    def note_joins(self):
        for host in self.batch.table.values():
            if host.machine:
                host.machine.has_joined = True

    def step(self):
        cloud = self.world.cloud
        for machine in cloud.machines.values() if cloud.mute_images else ():
            if machine.choice.image in cloud.mute_images and not machine.has_joined:
                self.batch.dead_daemons.add(machine.id)
        for machine in self.world.cloud.machines.values() if self.bad else ():
            flaw, since, until = self.bad.get(machine.ours and machine.template, ("", 0, 0))
            if since <= machine.story[0][0] < until and machine not in self.flawed:
                self.flawed.add(machine)
                if flaw == REJECTED:
                    self.batch.rejections[machine.id] = WORDS
                else:
                    self.batch.dead_daemons.add(machine.id)
                if flaw == FAILING:
                    self._failing.append(machine)
        for machine in [one for one in self._failing if one.state is not MachineState.PENDING]:
            self._failing.remove(machine)
            self.world.cloud.fail_boot(machine)


@dataclass
class _Run:
    """One revision of a template, since anything last gave it a fresh start."""

    since: float
    failed_at: dict = field(default_factory=dict)  # By machine.


class SpendOracle:
    def __init__(self, world, images, machines):
        self.world, self.kernel, self.images, self.batch = world, world.kernel, images, images.batch
        self._machines = machines
        self._runs = {}  # By template and revision.
        self._joined = set()  # Hosts, of which a warm machine has one for each boot.
        self._workless_since = {}  # By machine.
        self._faults = 0

    def watch(self):
        if not (self.world.oracle.table_lost or self.world.oracle.clearing_out):
            for name in self.images.bad:
                if template := self.world.templates.templates.get(name):
                    self._check_launches(template)
            self._check_bills()

    def _run_of(self, template, nodes):
        """A host that joins, a release and the loss of the pool's record each begin a new one."""
        world, key = self.world, (template.name, template.revision)
        run = self._runs.setdefault(key, _Run(0.0))
        joined = {
            (node.id, one.since)
            for node in nodes
            for one in (node.host.binding, *node.host.old_bindings)
            if one and one.joined
        }
        is_released = any(
            action.verb is Verb.RELEASE and action.created_at >= run.since
            for action in world.store.tables[Action].values()
        )
        if joined - self._joined or is_released or (Pool, template.name) in world.set_aside:
            run = self._runs[key] = _Run(self.kernel.time + 1)
        self._joined |= joined
        return run

    def _check_launches(self, template):
        world = self.world
        own = (m for m in world.cloud.machines.values() if m.ours and m.template == template.name)
        nodes = {m: node for m in own if (node := world.node_of(m))}
        run = self._run_of(template, nodes.values())
        flawed = {
            machine: node
            for machine, node in nodes.items()
            if machine in self.images.flawed and not (machine.late or machine.refused)
            if machine.story[0][0] > run.since and node.purpose.revision == template.revision
            if node.purpose.attempt and not node.purpose.acceptance  # A person has asked for each of those.
        }
        for machine, node in flawed.items():
            was_rejected = node.reason == "returned" and node.host.rejected
            # Neither one that goes off while the agent is down counts, nor that of an acceptance test.
            gave_up = (
                node.reason == "boot_failed" and node.boot.failed_to_join and not node.purpose.acceptance
            )
            if node.state in MARKED and (node.reason in GIVEN_UP or was_rejected or gave_up):
                run.failed_at.setdefault(machine, self.kernel.time)
        if len(run.failed_at) < A_FEW:
            return
        world.oracle.tally["looks at a template with a bad image"] += 1
        stopped_at = sorted(run.failed_at.values())[A_FEW - 1]
        attempts = (world.peek(Attempt, node.purpose.attempt) for node in flawed.values())
        since = sum(attempt is not None and attempt.created_at > stopped_at for attempt in attempts)
        # One machine after each cool-down, which doubles. The first may have been due already.
        allowed = 1 + math.log2(1 + (self.kernel.time - stopped_at) / template.policy.breaker_cooldown)
        require(since <= allowed, "P7", f"{since} more machines of {template.name} after a few had failed")
        breaker = world.peek(Pool, template.name).breaker
        require(breaker.probe_at and breaker.reason, "P7", f"nothing says why {template.name} fails")

    def _check_bills(self):
        """A fault may delay an end, and so starts every clock again, as an alarm does."""
        world, now, faults = self.world, self.kernel.time, self.world.faults.struck.total()
        if faults != self._faults or any(getattr(world.host.health, name) for name in ALARMS):
            self._faults, self._workless_since = faults, {}
        running = [machine for machine in self._machines() if machine.state is MachineState.RUNNING]
        self._workless_since = {
            machine: self._workless_since.get(machine, now)
            for machine in running
            if not (self.batch.jobs_on(machine) or self._is_excused(machine, running))
        }
        for machine, since in self._workless_since.items():
            policy = world.site_templates.policy_of(machine)
            to_join = policy.boot_timeout * policy.call_in + max(policy.claim_timeout, policy.rejoin_timeout)
            longest = to_join + policy.idle_timeout + policy.settle_time + TO_ACT
            require(now - since <= longest, "P7", f"{machine.id} bills with no work, and no alarm rings")

    def _is_excused(self, machine, running):
        """Somebody wants it as it is, or it waits for a message under a deadline of its own."""
        node, template = self.world.node_of(machine), self.world.templates.templates.get(machine.template)
        if node is None or node.exit.pending or node.keep_until or set(node.kept_by) - {Keeper.SITE}:
            return True
        if machine.shown_at > self.kernel.time:  # The cloud hides it, so nothing can end it.
            return True
        if is_spare(self.world, self.batch, machine, with_auto=True):
            return True
        if not (template and (kept := in_force(template, "min_units", self.kernel.time))):
            return False
        hosts = [host for host in self.batch.table.values() if self.batch.can_work(host) and not host.jobs]
        usable = [host.machine for host in hosts if host.machine in running and host.state == "up"]
        return machine in [other for other in usable if other.template == machine.template][:kept]
