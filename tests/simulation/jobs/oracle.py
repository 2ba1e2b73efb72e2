"""The promises, for a scheduler with jobs. No running job is killed by us."""

from nodetide.model.agent import Agent, HostState
from nodetide.model.ending import Keeper
from nodetide.model.machine import HALTED, MachineState, Tag
from nodetide.model.node import IN_SERVICE, NodeState
from tests.simulation.host import TICK, TIMEOUTS
from tests.simulation.jobs.schedulers import CORES_A_UNIT
from tests.simulation.jobs.spares import is_spare
from tests.simulation.oracle import require
from tests.simulation.windows import in_force

STALL = TIMEOUTS["terminations"]  # The longest time between a function's reading of the table and its call.
FRESH_FOR = 4 * TICK  # The age at which a report no longer counts.
SAMPLING = 30  # This judge looks once in a cycle of the scheduler.
SURELY_UNDERSTOOD = 4  # Of so many reports, one has shown a host as it is.


class JobOracle:
    def __init__(self, world, batch):
        self.world, self.batch, self.kernel = world, batch, world.kernel
        self.drained = set()  # Hosts that the agent has cordoned.
        self._reports = [(0.0, 0.0)]  # When the table had a report, and a time before that report's look.
        self._out_since = {}  # By machine: since when it has had no job, and no host that answers.
        self._came_back = {}  # By machine: for how long it was last out, and until when.
        self._hosts = {}  # By machine: its latest.
        self._flagged_at = {}  # By host: how many reports there had been when somebody asked to keep it.
        self._held_since = {}  # By host.
        batch.before_change = self._changed

    def watch(self):
        now, batch = self.kernel.time, self.batch
        if "one zone" in self.world.features:
            self._check_zones()
        agent = self.world.peek(Agent, batch.owner)
        if agent and agent.seen_at > self._reports[-1][1]:
            self._reports.append((now, agent.seen_at))
        working = {h.machine: h for h in batch.table.values() if batch.is_working(h)}
        for machine in self.machines():
            host = working.get(machine)
            if host and (host.jobs or not host.cut_off):
                if machine in self._out_since:
                    self._came_back[machine] = (
                        now - max(self._out_since.pop(machine), machine.running_since),
                        now,
                    )
                self._hosts[machine] = host
                self._note_hold(host)
            else:
                self._out_since.setdefault(machine, now)

    def machines(self):
        owner = self.batch.owner
        return [
            m for m in self.world.cloud.machines.values() if m.ours and m.alive and m.tags[Tag.OWNER] == owner
        ]

    def _note_hold(self, host):
        """The scheduler's keep-alive and the site's cordon hold from when a report has brought them."""
        is_cordoned = (
            self.batch.cordons.get(host.machine.id) == "the site's" and host.state is HostState.CORDONED
        )
        if not (host.keep_alive or is_cordoned) or host.cut_off:
            self._flagged_at.pop(host, None)
            self._held_since.pop(host, None)
            return
        reports = len(self._reports) - self._flagged_at.setdefault(host, len(self._reports))
        node = self.world.node_of(host.machine)
        is_noted = node and {Keeper.SCHEDULER, Keeper.SITE} & set(node.kept_by)  # Not an operator's mark.
        is_known = node and reports > (1 if is_noted else SURELY_UNDERSTOOD) and not self.world.set_aside
        if is_known and node.state is NodeState.CLAIMED and (host.keep_alive or host not in self.drained):
            self._held_since.setdefault(host, self.kernel.time)

    def _last_look(self):
        """A time before the look of the newest report that a function, calling now, must have read."""
        return next(look for at, look in reversed(self._reports) if at <= self.kernel.time - STALL)

    def ended(self, machine, verb):
        oracle, now = self.world.oracle, self.kernel.time
        is_held = now - self._held_since.get(self._hosts.get(machine), now) > STALL
        if is_held and not (oracle.table_lost or oracle.clearing_out):
            is_asked = oracle.returners(machine) or oracle.is_test_over(machine)
            require(is_asked, "keep-alive", f"the site held {machine.id}, which was {verb}")
        if jobs := self.batch.jobs_on(machine):
            allowed = oracle.is_forced(machine) or self._is_past_a_limit(machine, jobs)
            require(
                allowed or self._came_back_unseen(machine), "P3", f"{machine.id} had a job, and was {verb}"
            )

    def _is_past_a_limit(self, machine, jobs):
        policy, node, now = (
            self.world.site_templates.policy_of(machine),
            self.world.node_of(machine),
            self.kernel.time,
        )
        money = self.world.money
        if money and money.overshoot.may_end_jobs(machine, {job.account for job in jobs}):
            return True
        if policy.drain_timeout and node and node.reason == "drain_timeout":
            drains = [step.at for step in node.transitions if step.state is NodeState.DRAINING]
            # A drain that began before the machine joined leaves no transition of its own.
            began = drains[0] if drains and drains[0] > (node.claimed_at or now) else machine.launched_at
            return now - began > policy.drain_timeout
        look, limit = self._last_look(), policy.scheduler_lost_timeout
        return bool(limit) and now - look > limit and all(job.started_at > look for job in jobs)

    def _came_back_unseen(self, machine):
        """The one assumption: what was shown dead does not come back between that look and the call."""
        out_for, back_at = self._came_back.get(machine, (0, 0))
        # A machine that the cloud calls broken may run jobs, unless the last report showed no host for it.
        down = (*HALTED, MachineState.FAILED) if self._last_look() < back_at else HALTED
        if self.world.oracle.came_back_unseen(machine, down):
            return True
        was_given_up = out_for + SAMPLING >= self.world.site_templates.policy_of(machine).rejoin_timeout
        if was_given_up and self._last_look() < back_at and self.kernel.time - back_at < FRESH_FOR + STALL:
            self.world.oracle.tally["came back after the last look"] += 1
            return True
        return False

    def _check_zones(self):
        """A job of several nodes could start on any of a template's hosts that are open."""
        world, zones = self.world, {}
        if world.oracle.table_lost or world.faults.struck["record unreadable"]:
            return
        for host in self.batch.table.values():
            machine = host.machine
            if not (host.state is HostState.UP and self.batch.is_working(host) and machine.ours):
                continue
            node, name = world.node_of(machine), machine.tags.get(Tag.STANDS_IN_FOR) or machine.template
            # One that was once given up, or stopped for another's use, may have been passed over.
            is_plain = (
                node and not node.generation and all(one.state in IN_SERVICE for one in node.transitions)
            )
            if is_plain and world.site_templates.versions[name][-1][1].spec.get("one_zone"):
                zones.setdefault(name, set()).add(machine.choice.zone)
        for name, found in zones.items():
            require(len(found) == 1, "one zone", f"a job could have machines of {name} in {sorted(found)}")

    def _changed(self, host, verb):
        machine, is_working = host.machine, self.batch.is_working(host)
        foreign = is_working and not machine.ours and not host.inherited
        require(not foreign, "P3", f"{host.id} is a stranger's, and was {verb}")
        if verb == "drained":
            self.drained.add(host)
        elif verb == "undrained":
            self.drained.discard(host)
        if (
            verb == "removed"
            and is_working
            and machine.ours
            and (jobs := self.batch.jobs_on(machine))
            and host.jobs
        ):
            allowed = self.world.oracle.is_forced(machine) or self._is_past_a_limit(machine, jobs)
            require(allowed, "P3", f"{host.id} had a job, and was removed")

    def unsettled(self):
        sound = [job for job in (*self.batch.waiting, *self.batch.running) if not job.flaw]
        if jobs := [job for job in sound if job.cores <= CORES_A_UNIT]:
            return f"P5: {len(jobs)} jobs have not run"
        for host in self.batch.table.values():
            machine = host.machine
            is_ours = machine is not None and machine.ours and not machine.late
            if is_ours and not self.batch.is_working(host) and not self._is_kept(machine):
                return f"P5: {host.id} has no machine, and is still listed"
        return None

    def _is_kept(self, machine):
        """Its scheduler or its site last asked to keep it. If it takes no work, an alarm must ring."""
        host, node = self._hosts.get(machine), self.world.node_of(machine)
        if not (machine.alive and node and node.keep_alive and host):
            return False
        return bool(self.world.host.health.held_machines) or (host.keep_alive and self.batch.is_working(host))

    def why_unwanted(self, machine):
        batch = self.batch
        if self._is_kept(machine):
            return ""
        working = [host for host in batch.table.values() if batch.is_working(host) and not host.cut_off]
        host = next((host for host in working if host.machine is machine), None)
        if host is None or machine.state is not MachineState.RUNNING:
            return "it is none of the scheduler's hosts"
        open_hosts = [h for h in working if h.machine.ours and h.state is HostState.UP and not h.keep_alive]
        alike = [h for h in open_hosts if h.machine.template == machine.template]
        template = self.world.templates.templates.get(machine.template)
        least = in_force(template, "min_units", self.kernel.time) if template else 0
        needed = host.state is HostState.UP and template and len(alike) <= least
        needed = needed or is_spare(self.world, batch, machine, with_auto=False)  # That must fall to none.
        return "" if needed else "no job needs it"
