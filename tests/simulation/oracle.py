"""The promises, judged by what is really in the cloud and by what users were really told."""

import re
from collections import Counter, defaultdict
from contextlib import contextmanager
from dataclasses import dataclass, field

from nodetide.model import history
from nodetide.model.machine import MachineState, Tag
from nodetide.model.node import Node, NodeState, Owner
from nodetide.model.pool import Pool
from nodetide.model.request import Attempt, Request, Return
from nodetide.model.template import FailedNodes
from nodetide.model.usage import NOTHING
from nodetide.rules.launch.defects import why_unusable
from tests.simulation.cloud import LONGEST_LAG, ZONES
from tests.simulation.host import TIMEOUTS
from tests.simulation.kernel import NEVER, Violation

SITE_RECORDS = {"login.lab.hpc.test": "127.2.0.1"}
DOWN = (MachineState.STOPPING, MachineState.STOPPED, MachineState.FAILED)
STALL = TIMEOUTS["events"]  # The longest that a function can hold on to templates that it has read.


@dataclass(eq=False)
class Ask:
    """A request as its user knows it."""

    groups: tuple
    made_at: float
    by_scheduler: bool = False
    by_agent: bool = False
    is_application: bool = False
    same_zone: bool = False
    expires_at: float = NEVER
    account: str = "default"
    id: str = ""
    cancelled: bool = False
    abandoned: bool = False
    finished: bool = False
    failed: bool = False  # It is an application, and its user was told that it is over.
    got: dict = field(default_factory=dict)  # By boot, the machines that its user was told are ready.

    @property
    def total(self):
        return sum(group.total for group in self.groups)


@dataclass
class Returned:
    by: Owner
    force: bool
    first: int  # The generations that the machine had while the command ran.
    last: float


def require(holds, promise, what):
    if not holds:
        raise Violation(f"{promise}: {what}")


class Oracle:
    def __init__(self, world):
        self.world, self.kernel = world, world.kernel
        self.asks = {}  # By request id. One is here from the moment that its command is queued.
        self.working = {}  # By machine id, the ask of each machine that somebody relies on.
        self.refs = {}  # By machine id, the boot that was last handed out.
        self.handed_out = set()
        self.returned = set()
        self.tested = set()  # Boots that `doctor --boot` has returned, as their owner.
        self.must_end = set()  # Boots that an administrator was told are being returned.
        self.past_a_limit = set()  # Boots that strayNodes or schedulerLostTimeout allows to end.
        self.table_lost = self.clearing_out = False
        self.withdrawn = set()  # Each type, with a zone that has at some time lacked it.
        self._together = defaultdict(list)  # By request id: the machines that must share a zone.
        self.tally = Counter()
        self._returns = defaultdict(list)  # By machine id: who returned it, by force or not, and which boots.
        self._archived, self._unpacked = set(), set()
        world.cloud.on_launch = self._launched
        world.cloud.on_restart = self._restarted
        world.cloud.on_end = self._ended
        world.store.before_delete = self._deleted

    # What users do and learn.

    def handed(self, ask, ref):
        machine_id = ref.id.partition("/")[2]
        machine = self.world.cloud.machines[machine_id]
        require(machine.ours, "P3", f"{machine_id} is a stranger's, and was handed out")
        if ref in ask.got or (self.table_lost and machine in ask.got.values()):
            return
        self.handed_out.add(ref)
        is_free = machine_id not in self.working or self._returners(machine, self.refs[machine_id])
        require(is_free or self.table_lost, "P2", f"{machine_id} is handed to two users at once")
        ask.got[ref] = machine
        self.working[machine_id], self.refs[machine_id] = ask, ref
        self.returned.discard(machine_id)
        if not ask.is_application and not self.table_lost:
            self._within(ask, ask.got.values(), "handed out")

    def let_go(self, machine_id):
        self.working.pop(machine_id, None)

    @contextmanager
    def returning(self, machine_ids, by, force=False):
        """A return means each machine as it is while the command runs."""
        machines = [self.world.cloud.machines[id] for id in machine_ids]
        orders = [Returned(by, force, self._generation(machine), NEVER) for machine in machines]
        for machine, order in zip(machines, orders, strict=True):
            self._returns[machine.id].append(order)
        yield
        for machine, order in zip(machines, orders, strict=True):
            order.last = self._generation(machine)

    def _generation(self, machine):
        node = self.world.node_of(machine)
        return node.generation if node else 0

    def _returners(self, machine, ref=None):
        generation = ref.generation if ref else self._generation(machine)
        orders = self._returns.get(machine.id, ())
        return [order for order in orders if self.table_lost or order.first <= generation <= order.last]

    def returners(self, machine):
        """Those who have returned this boot, and had the right to."""
        return {order.by for order in self._returners(machine)}

    def is_test_over(self, machine):
        """`doctor --boot` has returned it, or its deadline has come, which is a return made in advance."""
        if (node := self.world.node_of(machine)) is None:
            return False
        return node.ref in self.tested or (node.purpose.acceptance and self.kernel.time >= node.expires_at)

    def is_forced(self, machine):
        return self.clearing_out or any(order.force for order in self._returners(machine))

    def called_lost(self, machine_id):
        """HostFactory may kill the jobs of a host that it is told to give back."""
        machine, now = self.world.cloud.machines[machine_id], self.kernel.time
        if machine.state is not MachineState.RUNNING or machine_id not in self.working:
            return
        policy = self._policy(machine)
        is_doomed = machine.warned or now >= (machine.ends_at or NEVER) - policy.drain_ahead
        allowed = (
            is_doomed
            or self._is_about_to_retire(machine)
            or self._is_too_old(machine)
            or self.world.rollouts.may_be_retired(machine)
            or self._may_end(machine)
            or self._was_last_read_down(machine)
        )
        require(
            allowed or self._is_given_up(machine), "P3", f"{machine_id} is working, and was reported lost"
        )

    def _is_about_to_retire(self, machine):
        """Or it was, and no pass that began after that changed has been able to show it."""
        unread = [
            at for at, until in machine.notices if self.world.host.sound_pass_began < until + LONGEST_LAG
        ]
        soonest = min([machine.retires_at or NEVER, *unread])
        return self.kernel.time >= soonest - self._policy(machine).retire_grace

    def _is_given_up(self, machine):
        """It was down for settleTime and has recovered. It is kept for debugging, or retired with a grace."""
        node, settle_time = self.world.node_of(machine), self._policy(machine).settle_time
        up = [at for at, shown in machine.story if shown.state is MachineState.RUNNING]
        down = [at for at, shown in machine.story if shown.state in DOWN and up and at < up[-1]]
        was_down = bool(down) and up[-1] - down[0] + LONGEST_LAG >= settle_time
        return was_down and node is not None and bool(node.keep_until or node.state is NodeState.DRAINING)

    def _was_last_read_down(self, machine):
        """It was down, and no pass that began after it came back has been able to show that."""
        was_down = any(shown.state in DOWN for _, shown in machine.story) or machine.harmed
        return was_down and self.world.host.sound_pass_began < machine.running_since + LONGEST_LAG

    # Safety: checked at the only steps that can break it, so it holds after every step.

    def _launched(self, machines):
        tags = machines[0].tags
        if tags[Tag.REQUEST] not in self.asks and (request := self.world.peek(Request, tags[Tag.REQUEST])):
            self.asks[request.id] = Ask(
                request.groups, request.created_at, by_agent=True, id=request.id, finished=True
            )
        ask, member = self.asks.get(tags[Tag.REQUEST]), tags.get(Tag.MEMBER)
        self._check_caps(machines[0].template, since=ask.made_at - STALL if ask else 0)
        if self.table_lost:
            return
        self._check_zone(ask, machines)
        made = [m for m in self._of(ask) if not (m.late or m.refused) and m.tags.get(Tag.MEMBER) == member]
        made = [m for m in made if not self.looks_refused(m)]
        if ask.is_application:
            # An earlier machine of the member's may be failing, or giving way, before the cloud is told.
            sound = [m for m in made if m.alive and not self._may_have_failed(m) and not self._yields(ask, m)]
            sound = [m for m in sound if not self.returners(m)]
            require(len(sound) <= 1, "P2", f"{member} of {ask.id} has {len(sound)} machines")
            return
        replaces = FailedNodes.REPLACE
        made = [m for m in made if self._policy(m).failed_nodes is not replaces or not self._is_lost(ask, m)]
        self._within(ask, made, "launched")

    def _is_lost(self, ask, machine):
        """It may have failed, or the cloud gave notice of its retirement before its scheduler had it."""
        has_notice = machine.retires_at or machine.notices
        is_unused = (ask.by_scheduler or ask.by_agent) and machine not in ask.got.values()
        return self._may_have_failed(machine) or bool(has_notice and is_unused)

    def looks_refused(self, machine):
        """It died before anybody had it, on a cloud that says only when each choice last ran out."""
        node = self.world.node_of(machine)
        is_unused = not machine.alive and node and node.ready_at is None
        return is_unused and self.world.cloud.ran_out_at.get(machine.choice, 0) >= machine.story[0][0]

    def _restarted(self, machine):
        node = self.world.node_of(machine)
        if not self.table_lost and (request := self.world.peek(Request, node.request)):
            self._check_zone(Ask(request.groups, request.created_at, id=request.id), [machine])

    def _check_zone(self, ask, machines):
        is_close = not ask.is_application and self._spec(ask.groups[0].template).get("one_zone")
        together = self._together[ask.id]
        together += [m for m in machines if is_close or self._spec(m.template).get("one_zone")]
        # An application's groups may be in two regions, which have no zone in common.
        region = self._is_remote(machines[0].template)
        near = [m for m in together if not ask.is_application or self._is_remote(m.template) == region]
        zones = {
            m.choice.zone
            for m in near
            # An application that starts again has ended its earlier machines, or keeps a failed one.
            if not (m.late or m.refused or self.looks_refused(m))
            and (not ask.is_application or (m.alive and not self._may_have_failed(m)))
        }
        require(len(zones) <= 1, "one zone", f"{ask.id} has machines in {sorted(zones)}")

    def _is_remote(self, template):
        provider = self.world.site_templates.versions[template][-1][1].provider
        return provider in self.world.other_providers and "two regions" in self.world.features

    def _spec(self, template):
        return self.world.site_templates.versions[template][-1][1].spec

    def _within(self, ask, machines, verb):
        total = ask.total
        weights = [machine.choice.weight for machine in machines]
        over = sum(weights) - total
        require(over < max(weights, default=1), "P2", f"{sum(weights)} units {verb} for {ask.id}, of {total}")

    def _check_caps(self, name, since):
        templates = self.world.templates
        live = [m for m in self.world.cloud.machines.values() if m.ours and m.alive and not m.late]
        used = {
            "units": sum(m.choice.weight for m in live if m.template == name),
            "machines": len(live),
            "vCPUs": sum(m.choice.vcpus for m in live),
        }
        caps = (
            self.world.site_templates.highest_cap(name, since),
            templates.cluster.max_machines,
            templates.cluster.max_vcpus,
        )
        for (what, count), cap in zip(used.items(), caps, strict=True):
            require(
                cap is None or count <= cap,
                "P4",
                f"the cap is {cap} {what}, and {name} made it {count}",
            )

    def _ended(self, machine, verb):
        require(machine.ours, "P3", f"{machine.id} is a stranger's, and was {verb}")
        self._check_call_in(machine)
        if cluster := self.world.clusters.get(machine.tags[Tag.OWNER]):
            cluster.oracle.ended(machine, verb)
        elif machine.id in self.working and not self.clearing_out:
            is_down = machine.harmed and machine.state is not MachineState.RUNNING
            allowed = is_down or self._may_end(machine) or self._was_kept_for_debugging(machine)
            allowed = allowed or self.came_back_unseen(machine, DOWN)
            require(allowed, "P3", f"{machine.id} was working, and was {verb}")

    def _was_kept_for_debugging(self, machine):
        """Its user was told that it had failed, and may have started it to look into that."""
        node, policy = self.world.node_of(machine), self._policy(machine)
        was_kept = policy.failed_nodes is FailedNodes.KEEP and machine.harmed and node and node.keep_until
        if not was_kept:
            return False
        money, now = self.world.money, self.kernel.time
        return now - node.since >= policy.keep_failed_for or bool(
            money and money.overshoot.may_have_ended_jobs_at(machine, min(now, node.keep_until))
        )

    def _check_call_in(self, machine):
        node = self.world.node_of(machine)
        is_blamed = node and node.reason == "boot_timeout" and "did not call in" in node.detail
        if machine.called_in_at and is_blamed and not self.table_lost:
            in_time = machine.called_in_at < machine.launched_at + self._policy(machine).boot_timeout
            require(not in_time, "P3", f"{machine.id} called in, and was ended for not doing so")

    def came_back_unseen(self, machine, down):
        """The one assumption: a machine that the caller has just read as down does not work by the call."""
        if (shown := self.world.cloud.last_look(machine)) is None:
            return False
        is_overdue = self.kernel.time - machine.launched_at > self._policy(machine).boot_timeout
        is_stuck = shown.state is MachineState.PENDING and (shown.queued or is_overdue)
        if unseen := is_stuck or shown.state in down:
            self.tally["came back after the last look"] += 1
        return unseen

    def _may_end(self, machine):
        """Whether its user has asked for that, or set a limit that it has passed."""
        ask = self.working[machine.id]
        self.world.scheduler.time_the_silence()
        if (
            self._returners(machine)
            or self.refs[machine.id] in self.past_a_limit
            or self._is_over(ask, machine)
            or self._has_no_money(machine)
        ):
            return True
        return ask.is_application and (self.has_failed(ask) or self._yields(ask, machine))

    def _has_no_money(self, machine):
        return bool(self.world.money) and self.world.money.overshoot.may_end_jobs(machine)

    def _is_over(self, ask, machine):
        if ask.by_scheduler:
            return False
        return ask.cancelled or self.kernel.time >= ask.expires_at or self._is_too_old(machine)

    def _is_too_old(self, machine):
        return self.kernel.time - machine.launched_at > (self._policy(machine).max_lifetime or NEVER)

    def has_failed(self, ask):
        """An application fails with any of its essential members."""
        latest = {m.tags[Tag.MEMBER]: m for m in self._of(ask) if not m.late}
        handed = list(ask.got.values())
        return any(
            m.harmed
            or self._is_too_old(m)
            or self._has_no_money(m)
            or m.id in self._returns
            or (m in handed and m.id not in self.working)
            for m in (*handed, *latest.values())
            if self._member(ask, m)[1]
        )

    def _member(self, ask, machine):
        name = machine.tags[Tag.MEMBER]
        group = next(group for group in ask.groups if name.startswith(group.name))
        return group, int(name.removeprefix(group.name)) < group.essential

    def _yields(self, ask, machine):
        group, essential = self._member(ask, machine)
        return group.preemptible and not essential and sum(a.is_application for a in self.asks.values()) > 1

    def _may_have_failed(self, machine):
        """It is broken, or it was never handed out and has had its time to boot."""
        waited = self.world.kernel.time - machine.launched_at > self._policy(machine).boot_timeout
        if self._has_no_money(machine):
            return True
        return machine.harmed or (waited and machine not in self.asks[machine.tags[Tag.REQUEST]].got.values())

    def _of(self, ask):
        return [m for m in self.world.cloud.machines.values() if m.ours and m.tags[Tag.REQUEST] == ask.id]

    def _policy(self, machine):
        return self.world.site_templates.policy_of(machine)

    def _deleted(self, record):
        if isinstance(record, Request | Attempt | Node | Return) and not self.table_lost:
            for key, data in self.world.archive.objects.items():
                if key.startswith(history.PREFIX) and key not in self._unpacked:
                    self._unpacked.add(key)
                    self._archived |= {(item.kind, item.id, item.version) for item in history.unpack(data)}
            safe = (record.kind, record.id, record.version) in self._archived
            require(safe, "P6", f"{record.kind} {record.id} left the table, and is not in the archive")

    # Liveness: what must become true once faults stop and deadlines pass.

    def unsettled(self):
        """The first thing that is not yet as it must end up, or None."""
        world = self.world
        for machine in world.cloud.machines.values():
            if not machine.ours or machine.state is MachineState.TERMINATED:
                continue
            node = world.node_of(machine)
            if node is None or node.state is NodeState.TERMINATED:
                return f"P1: {machine.id} is {machine.state}, and is not in the table"
            if not self.table_lost and (why := self._why_unwanted(machine, node)):
                return f"P1: {machine.id} is {machine.state}, though {why}"
        if self.table_lost:
            return None
        for name, template in world.templates.templates.items():
            if (pool := world.peek(Pool, name)) and why_unusable(pool, template):
                return f"P5: {name} works again, and is not offered"
        for ask in self.asks.values():
            if not (ask.finished or ask.abandoned):
                return f"P5: {ask.id} has not ended"
        if not world.host.health.strays and any(m.copied and m.alive for m in world.cloud.machines.values()):
            return "P5: a copy of our tags is not reported"
        judges = (
            *(one for c in world.clusters.values() for one in (c.oracle, c.spare_oracle)),
            world.rollouts,
        )
        return next(filter(None, (judge.unsettled() for judge in judges)), None)

    def _why_unwanted(self, machine, node):
        if machine.state is MachineState.STOPPED and node.state is NodeState.STOPPED:
            return "" if self._policy(machine).warm_pool.max_count else "it has no warm pool"
        if cluster := self.world.clusters.get(machine.tags[Tag.OWNER]):
            is_returned = node.ref in self.must_end and not node.keep_alive
            return "it was returned" if is_returned else cluster.oracle.why_unwanted(machine)
        if node.ref in self.must_end:
            return "it was returned"
        if machine.state is not MachineState.RUNNING:
            return "it is of no use"
        if (ask := self.working.get(machine.id)) and self.refs[machine.id] == node.ref:
            if machine.id in self.world.scheduler.strays_to_end():
                return "the scheduler's lists leave it out"
            if ask.by_scheduler and self._is_too_old(machine) and machine.id in self.world.scheduler.held():
                return "it is past maxLifetime"
            return "its request is over" if ask.failed or self._is_over(ask, machine) else ""
        if self._is_known_only_to_us(node):
            return ""
        return "it was returned" if machine.id in self.returned else "nobody has claimed it"

    def _is_known_only_to_us(self, node):
        """Whether a machine is rightly claimed, though its user died, or lost the answer, before it knew."""
        ask = self.asks[node.request]
        if node.has_recovered and node.claimed_at and not (ask.by_scheduler or ask.cancelled or ask.failed):
            # The stack cannot know that its user had yet to look, so it holds the machine, with an alarm.
            return bool(self.world.host.health.stuck_terminations) and node.ref not in self.handed_out
        is_claimed = node.ref in self.world.scheduler.claimed if ask.by_scheduler else ask.abandoned
        return is_claimed and node.ref not in self.handed_out

    def held_up(self):
        """What an unreadable record holds up, though it is the record of something else."""
        world = self.world
        for machine in world.cloud.machines.values():
            node = world.store.tables[Node].get(machine.node_id)
            if node is None or not machine.runs or machine.tags[Tag.OWNER] in world.clusters:
                continue
            ask = self.working.get(machine.id)
            has_expired = ask and self.refs[machine.id] == node.ref and self.kernel.time > ask.expires_at
            if has_expired or (machine.id in self.returned and self.refs[machine.id] == node.ref):
                return f"P1: {machine.id} is {machine.state}, held up by another's unreadable record"
        if any(kind is Node for kind, _ in world.set_aside) and not world.host.health.unreadable_records:
            return "P5: an unreadable record rings no alarm"
        return None

    def has_limits(self, ask):
        """Of money, or of its account."""
        return bool(self.world.money) and self.world.money.admissions.may_bind(ask)

    def check_everything_was_served(self):
        for ask in (ask for ask in self.asks.values() if not (ask.by_agent or self.has_limits(ask))):
            if ask.same_zone and len({self._is_remote(group.template) for group in ask.groups}) > 1:
                require(not self._of(ask), "one zone", f"{ask.id} has sameZone, and started in two regions")
                continue
            got = len(ask.got) if ask.is_application else sum(m.choice.weight for m in ask.got.values())
            require(got >= ask.total, "service", f"{ask.id} got {got} of {ask.total}, with no fault")

    def leftover(self):
        """What is still there after everything has been returned."""
        for machine in self.world.cloud.machines.values():
            if machine.ours and machine.state is not MachineState.TERMINATED:
                return f"P1: {machine.id} is {machine.state} after everything was returned"
        for record in (*self.world.store.list(Request), *self.world.store.list(Return)):
            if record.ended_at is None:
                return f"P5: {record.id} has not ended"
        for pool in self.world.store.list(Pool):
            if (pool.used, pool.warm) != (NOTHING, NOTHING):
                return f"P4: the cloud is empty, and pool {pool.id} still counts {pool.used}"
            if pool.accounts:
                return f"P4: the cloud is empty, and pool {pool.id} still counts {pool.accounts}"
            if pool.ending:
                return f"P1: every node has ended, and pool {pool.id} counts {pool.ending} as ending"
        if (dns := self.world.dns) and (dns.zone, dns.marks) != (SITE_RECORDS, {}):
            require(SITE_RECORDS.items() <= dns.zone.items(), "P3", "a DNS record of the site's has gone")
            return f"P1: DNS records outlive their machines: {dns.records()}"
        if dns and dns.wildcards - {f"*.{dns.domain}"}:
            return f"P1: wildcards outlive their applications: {sorted(dns.wildcards)}"
        return None

    def check_history(self, entries):
        times = defaultdict(Counter)
        for entry in entries:
            times[entry.kind][entry.id] += 1
        for machine in self.world.cloud.machines.values():
            # One that was shown late may have come and gone unseen, or have been recorded twice.
            if machine.ours and not machine.late:
                count = times["node"][machine.node_id]
                require(count == 1, "P6", f"the history has {machine.id} {count} times")
        for id in self.asks:
            require(times["request"][id] >= 1, "P6", f"the history lacks {id}")
        for entry in entries:
            if isinstance(entry, Request) and entry.state != "complete":
                require(entry.message, "P5", f"{entry.id} ended in error, and does not say why")
                self._check_cause(entry)

    def _check_cause(self, request):
        """Neither a shortage nor one bad choice is a reason to give up."""
        if request.application:
            require("ended as refused" not in request.message, "choices", f"{request.id}: {request.message}")
        elif re.match(r"got \d+ of \d+: Unsupported", request.message):
            spec = self._spec(request.groups[0].template)
            lost = [
                all((name, zone) in self.withdrawn for name in spec.get("types", ["small"]))
                for zone in spec.get("zones", ZONES[:1])
            ]
            had_none = any(lost) if spec.get("one_zone") else all(lost)
            require(had_none, "choices", f"{request.id} ended while a choice was left: {request.message}")
