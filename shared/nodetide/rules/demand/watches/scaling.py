"""From a scheduler's waiting jobs and hosts to the machines to launch, bring back, cancel and drain."""

import math
from bisect import bisect_left
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from nodetide.model.agent import Agent, Demand, Gauges, HostReport, HostState, Stall
from nodetide.model.ending import EndReason
from nodetide.model.node import IN_SERVICE, IN_USE, Node, NodeState, Proposal
from nodetide.model.record import changed
from nodetide.model.sequences import grouped
from nodetide.model.template import Template
from nodetide.rules.demand.agents import deadlines
from nodetide.rules.demand.agents.joins import is_coming
from nodetide.rules.demand.watches import packing, stalls
from nodetide.rules.demand.watches.packing import Headroom, Shape
from nodetide.rules.demand.watches.stalls import OpenHost
from nodetide.rules.ending.reasons import intent

MOST_AT_ONCE = 10_000


class Fleet(NamedTuple):
    """What a scheduler has of one template."""

    template: Template
    nodes: Sequence[Node]
    pending: int = 0  # Units that are requested, and have no machine yet.
    available: int | None = None  # Units that can be launched beyond those; None for no limit.
    pending_own: int = 0  # The part of `pending` that is requested with no fallback.


class Plan(NamedTuple):
    gauges: Gauges
    launch: int = 0  # Units.
    undrain: Sequence[Node] = ()
    retire: Sequence[Node] = ()
    withdraw: bool = False  # No job needs what is pending.
    launch_own: int = 0  # The part of `launch` that is for jobs which a fallback cannot run.


def capacity(machines: int, drained_cores: int, cores_each: int, *, discount: bool = True) -> int:
    """In whole machines. Cores that are closed and idle do not count; closed ones that still work do."""
    return machines - math.ceil(drained_cores / cores_each) if discount else machines


def plan(
    fleets: Sequence[Fleet],
    demand: Sequence[Demand],
    hosts: Mapping[str, HostReport],
    agent: Agent,
    now: float,
) -> tuple[dict[str, Plan], list[Demand]]:
    """A plan for each template, and the jobs that none can run. `hosts` are by node id."""
    sheets = [_Sheet(fleet, hosts, agent, now) for fleet in fleets]
    unfit = []
    for job in sorted(
        demand, key=lambda job: (job.whole_machine, job.gpus, job.cores, job.memory_mb), reverse=True
    ):
        # Cheapest first: a GPU machine is not launched for a job that another can run.
        able = sorted(
            (sheet for sheet in sheets if sheet.can_run(job)), key=lambda sheet: sheet.shape.gpus > job.gpus
        )
        left, quotas = job.count, {sheet.template.name: sheet.allowed(job) for sheet in able}
        usable = [name for name, quota in quotas.items() if quota]
        for tier in ("open", "coming", "closed", "new"):
            for sheet in able:
                offered = min(left, quotas[sheet.template.name])
                placed = offered - sheet.take(tier, job, offered)
                quotas[sheet.template.name] -= placed
                left -= placed
            for sheet in sheets if tier == "coming" else ():
                left = left if sheet.template.name in usable else sheet.await_stand_ins(usable, job, left)
        if able:
            able[0].waiting += left
        elif job.count:
            unfit.append(job)
    return {sheet.template.name: sheet.plan(agent, now) for sheet in sheets}, _by_size(unfit)


def _by_size(jobs: Sequence[Demand]) -> list[Demand]:
    """For people. It leaves out what changes with each report."""
    needs = ("cores", "memory_mb", "gpus", "whole_machine", "templates", "net", "seconds")
    alike = grouped(jobs, lambda job: Demand(count=0, **{name: getattr(job, name) for name in needs}))
    return [
        changed(size, count=sum(job.count for job in same), label=same[0].label)
        for size, same in alike.items()
    ]


def review_stalls(
    fleets: Sequence[Fleet],
    demand: Sequence[Demand],
    hosts: Mapping[str, HostReport],
    agent: Agent,
    now: float,
) -> tuple[Stall, ...]:
    """The agent's stalls after this report."""
    kinds = grouped((job for job in demand if job.kind and job.count), lambda job: job.kind)
    sheets = [_Sheet(fleet, hosts, agent, now) for fleet in fleets] if kinds else []
    reviews = [stall for jobs in kinds.values() for stall in _reviews(sheets, jobs, agent, now)]
    keep_for = max((fleet.template.policy.settle_time for fleet in fleets), default=0)
    return tuple(stalls.to_store(reviews, agent.stalls, keep_for, now))


def _reviews(sheets: Sequence["_Sheet"], jobs: Sequence[Demand], agent: Agent, now: float) -> Iterator[Stall]:
    """Of one kind of job."""
    for sheet in sheets:
        if not (able := [job for job in jobs if sheet.can_run(job)]):
            continue
        template, hosts = sheet.template, sheet.open_hosts
        for job, above in stalls.parts(able, sheet.stalls, template, hosts):
            stand_ins = [
                host
                for other in sheets
                if template.name in other.stand_ins and not other.serves(changed(job, kind=able[0].kind))
                for host in other.stand_ins[template.name]
            ]
            stall = stalls.reviewed(sheet.stalls.get(job.kind), job, template, hosts, stand_ins, agent, now)
            yield changed(stall, above=above)


class _Sheet:
    """One template's machines, as jobs are placed on them."""

    def __init__(self, fleet: Fleet, hosts: Mapping[str, HostReport], agent: Agent, now: float) -> None:
        self.now, self.lately = now, now - agent.interval / 2
        self.stalls = {stall.kind: stall for stall in agent.stalls if stall.template == fleet.template.name}
        self.template, self.shape = fleet.template, Shape.of(fleet.template)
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
            is_own: [Headroom.new(self.shape, math.ceil(units / self.shape.units))]
            for is_own, units in ((False, fleet.pending - fleet.pending_own), (True, fleet.pending_own))
        }
        self.most_new = MOST_AT_ONCE if fleet.available is None else fleet.available // self.shape.units
        self.new = [Headroom.new(self.shape, min(MOST_AT_ONCE, self.most_new))]
        self.waiting = self.new_own = 0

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

    def can_run(self, job: Demand) -> bool:
        allowed = job.templates is None or self.template.name in job.templates
        return allowed and Headroom.new(self.shape).holds(job) > 0

    def allowed(self, job: Demand) -> int:
        return stalls.allowed(stalls.of(job, self.stalls), job, self.now)

    def serves(self, job: Demand) -> bool:
        return self.can_run(job) and self.allowed(job) > 0

    def _is_room(self, node: Node, tier: str, job: Demand, stall: Stall | None) -> bool:
        if node.host.reopen or tier == "coming" or (job.net and tier == "closed"):
            return True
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
            before = packing.used(self.new)
            self.new, left = packing.fill(self.new, job, left)
            self.new_own += packing.used(self.new) - before if is_own else 0
        self.waiting += count - left
        return left

    def _is_needed(self, node: Node) -> bool:
        return node.id in self.headrooms and self.headrooms[node.id].taken > 0

    def _drained_cores(self, nodes: Sequence[Node]) -> int:
        usable = {node.id for node in (*self.tiers["open"], *self.tiers["coming"])}
        closed = (self.hosts.get(node.id) for node in nodes if node.id not in usable)
        return sum(
            self.shape.cores - min(self.shape.cores, host.busy_cores if host else 0) for host in closed
        )

    def plan(self, agent: Agent, now: float) -> Plan:
        requested = [*self.pending[False], *self.pending[True]]
        policy, pending = self.template.policy, sum(headroom.machines for headroom in requested)
        undrain = [node for node in self.tiers["closed"] if self._is_needed(node)]
        least = math.ceil(policy.min_units / self.shape.units)

        def counted(discount: bool, also: Sequence[Node] = ()) -> int:
            back = {node.id for node in (*undrain, *also)}
            drained = self._drained_cores([node for node in self.nodes if node.id not in back])
            machines = sum(max(1, node.usage.units // self.shape.units) for node in self.nodes) + pending
            return capacity(machines, drained, self.shape.cores, discount=discount)

        spare = [node for node in self.tiers["closed"] if not self._is_needed(node)]
        # As few of them as make up the minimum.
        enough = bisect_left(
            range(len(spare)), least, key=lambda n: counted(policy.discount_drained, spare[:n])
        )
        undrain += spare[:enough]
        have, for_jobs = counted(policy.discount_drained), packing.used(self.new)
        wanted = max(least, counted(True) + for_jobs) if for_jobs else least
        launch = min(self.most_new, max(0, wanted - have))
        gauges = Gauges(
            requested=len(self.tiers["coming"]) + pending + launch,
            working=sum(node.state is NodeState.CLAIMED and not is_coming(node) for node in self.nodes),
            draining=sum(node.state is NodeState.DRAINING for node in self.nodes),
            waiting_demand=self.waiting,
        )
        if launch or undrain:
            units = self.shape.units
            return Plan(gauges, launch * units, undrain, launch_own=min(launch, self.new_own) * units)
        # Machines that are draining have gone already, as far as this count goes.
        staying = len(self.tiers["open"]) + len(self.tiers["coming"]) + pending
        withdraw = pending > 0 and not packing.used(requested) and staying - pending >= least
        surplus = staying - (pending if withdraw else 0) - least
        return Plan(gauges, retire=self._retiring(max(0, surplus), agent, now), withdraw=withdraw)

    def _retiring(self, most: int, agent: Agent, now: float) -> list[Node]:
        """Those still booting, newest first; then working ones, least loaded first."""
        policy = self.template.policy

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
            working = working[: free // max((host.cores for host in hosts if host.cores), default=1)]
        chosen = [node for node in working if is_idle(node) or (policy.drain_busy and self._load(node))]
        # A host that has never been open serves nobody, so the minimum does not keep it.
        shut = [node for node in self.nodes if node.id not in self.headrooms and is_idle(node)]
        return [*[*booting, *chosen][:most], *shut]


def scaled_in(node: Node, host: HostReport | None) -> Proposal:
    # A host that was cordoned when it came is not ours to open.
    ours_to_open = host is None or host.state is not HostState.CORDONED or node.host.reopen
    return Proposal(node, (intent(EndReason.SCALED_IN, may_stop=True, revocable=ours_to_open),))


def _sized(host: HostReport, shape: Shape) -> HostReport:
    """Where the scheduler does not count cores, a host has its template's, and any job fills it."""
    if host.spinning:
        host = changed(host, busy_cores=0, free_memory_mb=None, free_gpus=None)
    if host.cores:
        return host
    return changed(host, cores=shape.cores, busy_cores=shape.cores if host.busy_cores else 0)
