"""One template's machines, as waiting jobs are placed on them on paper."""

import math
from bisect import bisect_left
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from nodetide.model.agent import Agent, Demand, Gauges, HostReport, HostState, Stall
from nodetide.model.money import NO_ACCOUNT
from nodetide.model.node import IN_SERVICE, IN_USE, Node, NodeState
from nodetide.model.record import changed
from nodetide.model.sequences import grouped
from nodetide.model.spares import Spares
from nodetide.model.template import Template
from nodetide.rules.demand import spares
from nodetide.rules.demand.agents import deadlines, spare_nodes
from nodetide.rules.demand.agents.joins import is_coming
from nodetide.rules.demand.watches import packing, stalls
from nodetide.rules.demand.watches.means import Means
from nodetide.rules.demand.watches.packing import Headroom, Shape
from nodetide.rules.demand.watches.stalls import OpenHost

MOST_AT_ONCE = 10_000


class Wanted(NamedTuple):
    """One request's worth."""

    units: int
    account: str = NO_ACCOUNT
    no_fallback: bool = False  # It is for jobs that a fallback cannot run.


class Fleet(NamedTuple):
    """What a scheduler has of one template."""

    template: Template
    nodes: Sequence[Node]
    pending: Sequence[Wanted] = ()  # Requested, and with no machine yet.
    available: int | None = None  # Units that can be launched beyond those; None for no limit.
    resting: Collection[str] = ()  # The accounts whose own limits have just refused a request.
    full: int = 0  # Open machines with no free core that are not among `nodes`. A replay saves time so.


class Plan(NamedTuple):
    gauges: Gauges
    launches: Sequence[Wanted] = ()
    undrain: Sequence[Node] = ()
    retire: Sequence[Node] = ()
    withdraw: bool = False  # No job needs what is pending.
    spares: Spares = spares.NONE  # For the agent's record.
    give_way: Sequence[Node] = ()  # To their own accounts' jobs.

    @property
    def launch(self) -> int:
        return sum(one.units for one in self.launches)


def capacity(machines: int, drained_cores: int, cores_each: int, *, discount: bool = True) -> int:
    """In whole machines. Cores that are closed and idle do not count; closed ones that still work do."""
    return machines - math.ceil(drained_cores / cores_each) if discount else machines


class Sheet:
    """Accounts share all machines. A new one is asked for by the account of the first job placed on it."""

    def __init__(
        self, fleet: Fleet, hosts: Mapping[str, HostReport], agent: Agent, now: float, means: Means
    ) -> None:
        self._fleet, self._means = fleet, means
        self.now, self.lately = now, now - agent.interval / 2
        self.stalls = {stall.kind: stall for stall in agent.stalls if stall.template == fleet.template.name}
        self.template, self.shape = fleet.template, Shape.of(fleet.template)
        self.policy = fleet.template.policy.at(now)
        self.hosts = hosts = {n.id: _sized(hosts[n.id], self.shape) for n in fleet.nodes if n.id in hosts}
        self.nodes = [node for node in fleet.nodes if node.state in IN_SERVICE]
        self.tiers: dict[str, list[Node]] = {"open": [], "coming": [], "closed": []}
        self.headrooms: dict[str, Headroom] = {}
        # Jobs go to the fullest hosts and the oldest boots, which leaves the others free to go.
        for node in sorted(self.nodes, key=lambda node: (-self._load(node), node.launched_at, node.id)):
            if tier := self._tier(node):
                self.tiers[tier].append(node)
                host = hosts.get(node.id) if self._load(node) or not is_coming(node) else None
                self.headrooms[node.id] = Headroom.on(host, self.shape) if host else Headroom.new(self.shape)
                if (ends_at := node.machine.ends_at) is not None:
                    self.headrooms[node.id] = replace(self.headrooms[node.id], seconds=ends_at - now)
        self.open_hosts = [OpenHost(node, self.headrooms[node.id]) for node in self.tiers["open"]]
        self.stand_ins = grouped(self.open_hosts, lambda host: host.node.purpose.stands_in_for)
        self.coming_for = grouped(self.tiers["coming"], lambda node: node.purpose.stands_in_for)
        # By whether they are requested with no fallback.
        self.pending = {
            is_own: [self._on_order(one.units for one in fleet.pending if one.no_fallback == is_own)]
            for is_own in (False, True)
        }
        self.most_new = MOST_AT_ONCE if fleet.available is None else fleet.available // self.shape.units
        self.new: list[Headroom] = []
        self.asked: Counter[tuple[str, bool]] = Counter()  # Machines, by account and `no_fallback`.
        self.waiting = 0
        self.unplaced: Counter[str] = Counter()  # By account: machines that jobs need, and cannot ask for.
        self._untouched = dict(self.headrooms)
        self._own: dict[str, list[Headroom]] = {}

    def _on_order(self, units: Iterable[int]) -> Headroom:
        return Headroom.new(self.shape, math.ceil(sum(units) / self.shape.units))

    def _load(self, node: Node) -> float:
        host = self.hosts.get(node.id)
        return host.busy_cores / max(1, host.cores) if host else 0.0

    def _tier(self, node: Node) -> str:
        """Where a node can help a waiting job, if it can."""
        host = self.hosts.get(node.id)
        sound = host is not None and host.state in (HostState.UP, HostState.CORDONED)
        if node.drain:
            return "closed" if node.drain.revocable and (sound or node.state not in IN_USE) else ""
        if is_coming(node):  # The agent does not open the host of a machine that is kept.
            return "" if node.kept_by and host and host.state is not HostState.UP else "coming"
        if host and node.host.reopen and host.state is HostState.STARTING:
            return "open"  # HPC Pack takes a moment to open a host again.
        return "open" if host and sound and (host.state is HostState.UP or node.host.reopen) else ""

    def fits(self, job: Demand) -> bool:
        allowed = job.templates is None or self.template.name in job.templates
        return allowed and Headroom.new(self.shape).holds(job) > 0

    def can_run(self, job: Demand) -> bool:
        return self.fits(job) and not self._means.bars(self.template, job.account)

    def _affordable(self, account: str, *, only_own: bool = False) -> int | None:
        if self._means.binds and (account or NO_ACCOUNT) in self._fleet.resting:
            return 0
        units = self._means.units(self.template, account, only_own=only_own)
        return None if units is None else units // self.shape.units

    def _most_for(self, account: str) -> int:
        """How many more machines it can ask for."""
        left, own = min(MOST_AT_ONCE, self.most_new) - self.asked.total(), self._affordable(account)
        return max(0, left if own is None else min(left, own))

    def limits(self, job: Demand) -> bool:
        """Whether its account has a limit of its own here. `provided_for` comes first."""
        return job.account in self._own

    def provided_for(self, job: Demand) -> int:
        """How many of these jobs fit on what their account has, has asked for, and can still ask for."""
        if job.account not in self._own:
            if (more := self._affordable(job.account, only_own=True)) is None:
                return job.count
            name = job.account or NO_ACCOUNT
            own = [self._untouched[n.id] for n in self.nodes if n.id in self._untouched and n.payer == name]
            asked = self._on_order(one.units for one in self._fleet.pending if one.account == name)
            self._own[job.account] = [*own, asked, Headroom.new(self.shape, more)]
        return sum(one.machines * one.holds(job) for one in self._own[job.account])

    def allowed(self, job: Demand) -> int:
        return stalls.allowed(stalls.of(job, self.stalls), job, self.now)

    def serves(self, job: Demand) -> bool:
        return self.can_run(job) and self.allowed(job) > 0

    def _is_room(self, node: Node, tier: str, job: Demand, stall: Stall | None) -> bool:
        if node.host.reopen or tier == "coming":
            return True
        if job.net and tier == "closed":
            # An outdated machine earns no strike, so it would be opened again and again for jobs that stall.
            return not (stall and stall.is_proven) or node.purpose.revision == self.template.revision
        if job.net:  # The scheduler has counted its open hosts, but maybe not one that has come free since.
            return (node.idle_since or 0) > (stall.passed_over_at if stall else self.lately)
        return not (stall and stalls.has_passed_over(stall, node))

    def await_stand_ins(self, templates: Collection[str], job: Demand, count: int) -> int:
        """A fallback's machines are of no use to these jobs, but asking again would only get more of them."""
        for node in (node for name in templates for node in self.coming_for.get(name, ())):
            (self.headrooms[node.id], *_), count = self.headrooms[node.id].place(job, count)
        return count

    def take(self, tier: str, job: Demand, count: int) -> int:
        """Place what fits of `count` jobs, and return how many are left."""
        left, stall = count, stalls.of(job, self.stalls)
        is_own = stall is not None and stall.no_fallback
        for node in self.tiers.get(tier, ()):
            if not left:
                break
            if self._is_room(node, tier, job, stall):
                (self.headrooms[node.id], *_), left = self.headrooms[node.id].place(job, left)
        if tier == "coming":
            self.pending[is_own], left = packing.fill(self.pending[is_own], job, left)
        elif tier == "new":
            self.new, left = packing.fill(self.new, job, left)
            left = left and self._ask(job, left, no_fallback=is_own)
        if job.account in self._own:
            self._own[job.account], _ = packing.fill(self._own[job.account], job, count - left)
        self.waiting += count - left
        return left

    def _ask(self, job: Demand, count: int, *, no_fallback: bool) -> int:
        after, left = Headroom.new(self.shape, self._most_for(job.account)).place(job, count)
        if machines := packing.used(after):
            self.new += [one for one in after if one.taken]
            self.asked[job.account or NO_ACCOUNT, no_fallback] += machines
            self._means.take(self.template, job.account, machines * self.shape.units)
        return left

    def _requests(self, machines: int, spare: int) -> list[Wanted]:
        """For up to that many machines. Those that no job asks for make up the minimum, and are spares."""
        given: Counter[tuple[str, bool]] = Counter()
        for key, asked in sorted(self.asked.items(), key=lambda item: not item[0][1]):
            given[key] = min(asked, machines - given.total())
        # A fallback's machine would count neither towards this template's minimum nor as its spare, so the
        # template would ask again and again.
        if rest := min(machines - given.total(), self._most_for(NO_ACCOUNT)):
            given[NO_ACCOUNT, bool(self.policy.fallback.templates)] += rest
            self._means.take(self.template, NO_ACCOUNT, rest * self.shape.units)
        if (
            spare > rest
            and (more := min(spare - rest, self._most_for(NO_ACCOUNT), self.most_new - given.total())) > 0
        ):
            given[NO_ACCOUNT, True] += more
            self._means.take(self.template, NO_ACCOUNT, more * self.shape.units)
        return [Wanted(count * self.shape.units, *key) for key, count in given.items() if count]

    def _is_needed(self, node: Node) -> bool:
        return node.id in self.headrooms and self.headrooms[node.id].taken > 0

    def _drained_cores(self, nodes: Sequence[Node]) -> int:
        usable = {node.id for node in (*self.tiers["open"], *self.tiers["coming"])}
        closed = (self.hosts.get(node.id) for node in nodes if node.id not in usable)
        return sum(
            self.shape.cores - min(self.shape.cores, host.busy_cores if host else 0) for host in closed
        )

    def _free(self, tier: str) -> list[Node]:
        return [node for node in self.tiers[tier] if not (self._is_needed(node) or self._load(node))]

    def _free_requested(self) -> int:
        return sum(one.machines for kind in self.pending.values() for one in kind if not one.taken)

    def spares_wanted(self, agent: Agent) -> Spares:
        if not (self.policy.spare or self.policy.uses_auto):
            return spares.NONE
        before = agent.spares.get(self.template.name, spares.NONE)
        if self.policy.uses_auto:
            before = spares.with_boot_timed(before, self.nodes, agent, self.now)
        level = sum(bool(self._load(node) or self._is_needed(node)) for node in self.nodes)
        level += self._fleet.full + packing.used([*self.pending[False], *self.pending[True], *self.new])
        return spares.wanted(before, self.policy, level, self.now)

    def stock(self, wanted: int) -> spares.Stock:
        lacking = self.unplaced.copy()
        for (account, _), machines in self.asked.items():
            lacking[account] += machines
        wanted = 0 if self._means.is_spent(self.template) else wanted
        free = wanted and len(self._free("open")) + len(self._free("coming")) + self._free_requested()
        requested = sum(one.machines for kind in self.pending.values() for one in kind)
        return spares.Stock(self.template, self._fleet.nodes, wanted, free, +lacking, requested)

    def plan(self, agent: Agent, now: float, own: Spares = spares.NONE) -> Plan:
        ready = self._free("open") if own.allowed else []
        coming = self._free("coming") if own.allowed else []
        found = self._plan(agent, now, own.allowed, ready, coming)
        return found._replace(spares=own)

    def _plan(self, agent: Agent, now: float, spare: int, ready: list[Node], coming: list[Node]) -> Plan:
        requested = [*self.pending[False], *self.pending[True]]
        policy, pending = self.policy, sum(headroom.machines for headroom in requested)
        undrain = [node for node in self.tiers["closed"] if self._is_needed(node)]
        least = 0 if self._means.is_spent(self.template) else math.ceil(policy.min_units / self.shape.units)

        def counted(discount: bool, also: Sequence[Node] = ()) -> int:
            back = {node.id for node in (*undrain, *also)}
            drained = self._drained_cores([node for node in self.nodes if node.id not in back])
            machines = sum(max(1, node.usage.units // self.shape.units) for node in self.nodes) + pending
            return capacity(machines + self._fleet.full, drained, self.shape.cores, discount=discount)

        unneeded = [node for node in self.tiers["closed"] if not self._is_needed(node)]
        # As few of them as make up the minimum.
        enough = bisect_left(
            range(len(unneeded)), least, key=lambda n: counted(policy.discount_drained, unneeded[:n])
        )
        undrain += unneeded[:enough]
        short = spare - len(ready) - len(coming) - self._free_requested()
        short -= sum(not self._load(node) for node in unneeded[:enough])
        reopened = [node for node in unneeded[enough:] if not self._load(node)][: max(0, short)]
        undrain += reopened
        # A closed machine may count towards the minimum, but it is of no use to a job that waits.
        lacking = max(least - counted(policy.discount_drained), packing.used(self.new))
        launches = self._requests(lacking, short - len(reopened))
        launch = sum(one.units for one in launches) // self.shape.units
        gauges = Gauges(
            requested=len(self.tiers["coming"]) + pending + launch,
            working=sum(node.state is NodeState.CLAIMED and not is_coming(node) for node in self.nodes),
            draining=sum(node.state is NodeState.DRAINING for node in self.nodes),
            waiting_demand=self.waiting,
        )
        if launch or undrain:
            return Plan(gauges, launches, undrain)
        # Machines that are draining have gone already, as far as this count goes.
        staying = self._fleet.full + len(self.tiers["open"]) + len(self.tiers["coming"]) + pending
        withdraw = pending > 0 and not packing.used(requested) and staying - pending >= least
        withdraw = withdraw and (pending > spare or len(ready) + len(coming) >= spare)
        # A spare that boots is not traded for one that is ready, nor ended because a short job has.
        kept = {node.id for node in (*spare_nodes.longest_idle(ready, spare), *coming[:spare])}
        surplus = staying - (pending if withdraw else 0) - least
        return Plan(gauges, retire=self._retiring(max(0, surplus), kept, agent, now), withdraw=withdraw)

    def _retiring(self, most: int, kept: Collection[str], agent: Agent, now: float) -> list[Node]:
        """Those still booting, newest first; then working ones, least loaded first."""
        policy = self.policy

        def is_idle(node: Node) -> bool:
            return deadlines.idle_left(node, agent, policy, now) == 0

        booting = [n for n in reversed(self.tiers["coming"]) if not (self._is_needed(n) or self._load(n))]
        working = [
            node for node in reversed(self.tiers["open"]) if not (self._is_needed(node) or node.keep_alive)
        ]
        if policy.drain_busy:
            # Keep as many machines as the running jobs would fill.
            hosts = [self.hosts[node.id] for node in self.tiers["open"]]
            free = sum(self.headrooms[node.id].cores for node in self.tiers["open"])
            free -= sum(self.headrooms[node.id].cores for node in self.tiers["open"] if node.id in kept)
            working = [node for node in working if node.id not in kept]
            fit = free // max((host.cores for host in hosts if host.cores), default=1)
            # An empty one has no jobs to find room for, however much smaller it is than the largest.
            working = [node for place, node in enumerate(working) if place < fit or not self._load(node)]
        chosen = [node for node in working if is_idle(node) or (policy.drain_busy and self._load(node))]
        # A host that has never been open serves nobody, so the minimum does not keep it.
        shut = [node for node in self.nodes if node.id not in self.headrooms and is_idle(node)]
        return [*[node for node in (*booting, *chosen) if node.id not in kept][:most], *shut]


def _sized(host: HostReport, shape: Shape) -> HostReport:
    """Where the scheduler does not count cores, a host has its template's, and any job fills it."""
    if host.spinning:
        host = changed(host, busy_cores=0, free_memory_mb=None, free_gpus=None)
    if host.cores:
        return host
    return changed(host, cores=shape.cores, busy_cores=shape.cores if host.busy_cores else 0)
