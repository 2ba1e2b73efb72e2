"""From a scheduler's waiting jobs and hosts to the machines to launch, bring back, cancel and drain."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence

from nodetide.model.agent import Agent, Demand, HostReport, HostState, Stall
from nodetide.model.ending import EndReason
from nodetide.model.money import NO_ACCOUNT
from nodetide.model.node import IN_SERVICE, Node, Proposal
from nodetide.model.record import changed
from nodetide.model.sequences import grouped
from nodetide.model.spares import Spares
from nodetide.rules.demand import spares
from nodetide.rules.demand.watches import stalls
from nodetide.rules.demand.watches.means import Means
from nodetide.rules.demand.watches.packing import Headroom
from nodetide.rules.demand.watches.sheet import Fleet, Plan, Sheet
from nodetide.rules.ending.reasons import intent


def plan(
    fleets: Sequence[Fleet],
    demand: Sequence[Demand],
    hosts: Mapping[str, HostReport],
    agent: Agent,
    now: float,
    means: Means | None = None,
) -> tuple[dict[str, Plan], list[Demand]]:
    """A plan for each template, and the jobs that none can run. `hosts` are by node id."""
    means = means or Means()

    def placed(first: Collection[str], last: Collection[str]) -> tuple[list[Sheet], list[_Placement]]:
        left = means.after(
            (fleet.template, one.account, one.units) for fleet in fleets for one in fleet.pending
        )
        sheets = [Sheet(fleet, hosts, agent, now, left) for fleet in fleets]
        return sheets, _place(demand, sheets, first, last, has_limits=means.binds)

    sheets, groups = placed((), ())
    if means.binds and any(group.left for group in groups):
        # An account that will launch all that it may should not also take the room that others count on.
        short = {one.account for one in groups if one.left and any(s.limits(one.job) for s in one.able)}
        sheets, groups = placed(_starved(groups, fleets), short)
    unfit = []
    for group in groups:
        if fitting := group.able or [sheet for sheet in sheets if sheet.fits(group.job)]:
            fitting[0].waiting += group.left
        elif group.left:
            unfit.append(group.job)
        group.note_unplaced()
    kept = _spares(sheets, agent, means, now)
    plans = {sheet.template.name: sheet.plan(agent, now, kept[sheet.template.name]) for sheet in sheets}
    return plans, _by_size(unfit)


def _spares(sheets: Sequence[Sheet], agent: Agent, means: Means, now: float) -> dict[str, Spares]:
    found = {sheet.template.name: sheet.spares_wanted(agent) for sheet in sheets}
    if any(one.wanted for one in found.values()):
        stocks = [sheet.stock(found[sheet.template.name].wanted) for sheet in sheets]
        limits = spares.allowed(stocks, means.caps, now)
        for name, one in found.items():
            count, why = limits.get(name, (0, "its budget is spent" if one.wanted else ""))
            found[name] = changed(one, allowed=count, why=why)
    return found


class _Placement:
    """Jobs that are alike, as they are placed."""

    def __init__(self, job: Demand, sheets: Sequence[Sheet]) -> None:
        self.job, self.left, self._sheets = job, job.count, sheets
        self.account = job.account or NO_ACCOUNT
        # Cheapest first: a GPU machine is not launched for a job that another can run.
        self.able = sorted((s for s in sheets if s.can_run(job)), key=lambda s: s.shape.gpus > job.gpus)
        self._quotas = {sheet: sheet.allowed(job) for sheet in self.able}
        self._usable = [sheet.template.name for sheet, quota in self._quotas.items() if quota]

    def place(self, most: int) -> None:
        """No more than their account could provide for alone.

        The rest would take, on paper, the machines that are coming for other accounts, which would then ask
        for more in every round.
        """
        later = max(0, self.left - most)
        self.left -= later
        own = {sheet: sheet.provided_for(self.job) for sheet in self.able}
        for tier in ("open", "coming", "closed", "new"):
            for sheet in self.able:
                own[sheet] -= self._take(sheet, tier, own[sheet])
            for sheet in self._sheets if tier == "coming" else ():
                if sheet.template.name not in self._usable:
                    self.left = sheet.await_stand_ins(self._usable, self.job, self.left)
        self.left += later

    def place_rest(self) -> None:
        """They may use the room that others leave, but keep no machine coming and call no drain off."""
        for tier in ("open", "new"):
            for sheet in self.able:
                self._take(sheet, tier, self.left)

    def note_unplaced(self) -> None:
        """With each template that could run them: any one of those may be the one that a cap holds back."""
        for sheet in self.able if self.left else ():
            if jobs := min(self.left, self._quotas[sheet]):
                sheet.unplaced[self.account] += math.ceil(jobs / Headroom.new(sheet.shape).holds(self.job))

    def _take(self, sheet: Sheet, tier: str, most: int) -> int:
        offered = min(most, self.left, self._quotas[sheet])
        placed = offered and offered - sheet.take(tier, self.job, offered)
        self._quotas[sheet] -= placed
        self.left -= placed
        return placed


def _place(
    demand: Sequence[Demand],
    sheets: Sequence[Sheet],
    first: Collection[str],
    last: Collection[str],
    *,
    has_limits: bool,
) -> list[_Placement]:
    """The largest jobs first, after one job of each account in `first`. Those in `last` wait their turn."""
    jobs = sorted(
        demand, key=lambda job: (job.whole_machine, job.gpus, job.cores, job.memory_mb), reverse=True
    )
    groups = [_Placement(job, sheets) for job in jobs]
    for group in {one.account: one for one in groups if one.account in first and one.able}.values():
        group.place(1)
    for group in sorted(groups, key=lambda one: one.account in last):
        group.place(group.left)
    for group in groups if has_limits else ():
        group.place_rest()
    return groups


def _starved(groups: Sequence[_Placement], fleets: Sequence[Fleet]) -> set[str]:
    """The accounts that have no machine and got no room, as when larger jobs took all of a shared budget."""
    served = {node.payer for fleet in fleets for node in fleet.nodes if node.state in IN_SERVICE}
    served |= {one.account for fleet in fleets for one in fleet.pending}
    served |= {one.account for one in groups if one.left < one.job.count}
    return {one.account for one in groups if one.able} - served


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
    means: Means | None = None,
) -> tuple[Stall, ...]:
    """The agent's stalls after this report."""
    kinds = grouped((job for job in demand if job.kind and job.count), lambda job: job.kind)
    sheets = [Sheet(fleet, hosts, agent, now, means or Means()) for fleet in fleets] if kinds else []
    reviews = [stall for jobs in kinds.values() for stall in _reviews(sheets, jobs, agent, now)]
    keep_for = max((fleet.template.policy.settle_time for fleet in fleets), default=0)
    return tuple(stalls.to_store(reviews, agent.stalls, keep_for, now))


def _reviews(sheets: Sequence[Sheet], jobs: Sequence[Demand], agent: Agent, now: float) -> Iterator[Stall]:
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


def scaled_in(node: Node, host: HostReport | None) -> Proposal:
    # A host that was cordoned when it came is not ours to open.
    ours_to_open = host is None or host.state is not HostState.CORDONED or node.host.reopen
    return Proposal(node, (intent(EndReason.SCALED_IN, may_stop=True, revocable=ours_to_open),))
