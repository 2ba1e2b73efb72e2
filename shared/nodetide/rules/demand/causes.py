"""Why each job waits. `explain`, `top` and the notes that users see on their jobs all come from here."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from enum import StrEnum
from functools import cache
from typing import NamedTuple, assert_never

from nodetide import plugins
from nodetide.model.agent import Agent, Demand, Stall, Waiting
from nodetide.model.budget import Budget
from nodetide.model.job import Job, JobState
from nodetide.model.money import NO_ACCOUNT
from nodetide.model.node import IN_SERVICE, Node, NodeState, Owner, SchedulerTraits, Way
from nodetide.model.sequences import grouped
from nodetide.model.template import Template, TemplateSet
from nodetide.model.words import about, plural, some
from nodetide.rules.demand.agents.joins import is_coming
from nodetide.rules.demand.watches import packing, stalls
from nodetide.rules.demand.watches.packing import PLENTY, Headroom, Shape
from nodetide.rules.launch import outlook
from nodetide.rules.launch.caps import Caps, Limit
from nodetide.rules.launch.outlook import Outlook
from nodetide.rules.lifecycle.directory import holds_power_name
from nodetide.rules.money import bars

MOST_COUNTED = 8
MOST_HEADROOMS = 20  # The scraps on other machines are forgotten, or many kinds of job would take long.
_WHOLE_MACHINE = Demand(count=1, whole_machine=True)


class WaitKind(StrEnum):
    """The causes that are not a template's `Limit`."""

    SCHEDULER = "scheduler"  # It is held, or waits for another job, or for the scheduler's own limits.
    TURN = "turn"  # Nothing of ours is in its way.
    BOOT = "boot"
    UNFIT = "unfit"
    STALLED = "stalled"  # Jobs like it did not start on machines that had room.


class Cause(NamedTuple):
    kind: WaitKind | Limit
    why: str  # For administrators. It may have a cloud's words, and an operator's.
    note: str = ""  # For the job's user: only our own words and templates' names. Empty if it is not ours.
    until: float | None = None  # When it ends by itself, if it does.


class CauseInputs(NamedTuple):
    traits: SchedulerTraits
    templates: Sequence[Template]  # Those that the agent scales.
    outlooks: Mapping[str, Outlook]  # The site's, which all accounts share.
    nodes: Sequence[Node]  # This scheduler's.
    stalls: Sequence[Stall] = ()
    now: float = 0.0
    launching: Mapping[str, int] = {}  # By template: machines that the caps count, and that have no node yet.
    # From a template's name and an account. None if no account has a budget or a cap of its own.
    own_outlook: Callable[[str, str], Outlook] | None = None
    spent: Sequence[Budget] = ()  # Those that keep jobs off our machines.

    def outlook(self, template: str, need: Demand) -> Outlook:
        """For the account of these jobs."""
        if self.own_outlook is None:
            return self.outlooks[template]
        return self.own_outlook(template, need.account or NO_ACCOUNT)


def inputs_for(
    agent: Agent,
    templates: TemplateSet,
    scaled: Sequence[Template],
    caps: Caps,
    nodes: Sequence[Node],
    now: float,
) -> CauseInputs:
    """`nodes` are everybody's, and were read before `caps`."""
    owner = Owner(agent.id)
    known = Counter(node.template for node in nodes if node.state is not NodeState.TERMINATED)

    @cache
    def own_outlook(template: str, account: str) -> Outlook:
        return outlook.of(template, templates, caps._replace(account=account), now)

    has_accounts = templates.cluster.finance.accounts or any(purse.budget.account for purse in caps.purses)
    return CauseInputs(
        plugins.traits(owner),
        scaled,
        outlook.of_all(templates, caps, now),
        [node for node in nodes if node.owner is owner],
        agent.stalls,
        now,
        {name: max(0, pool.used.machines - known[name]) for name, pool in caps.pools.items()},
        own_outlook if has_accounts else None,
        bars.in_force(caps.purses),
    )


_BOOTING = Cause(WaitKind.BOOT, "machines are starting for it", "waiting for a machine to start")


def of_jobs(jobs: Iterable[Job], inputs: CauseInputs) -> Iterator[tuple[Job, Cause]]:
    """Each job that waits, with its cause. One that stands for several may come in parts, the hindered last.

    Jobs are placed on paper, in the order given, on what is idle and on what can be launched. A limit is the
    cause only for those that are left over.
    """
    supply = _Supply(inputs)
    held = {node.power.name for node in inputs.nodes if holds_power_name(node)}
    placing = []
    for job in (job for job in jobs if job.waits):
        missing = job.machines - sum(host in held for host in job.hosts)
        if job.need and job.state is JobState.WAITING and (barred := supply.bar(job.need)):
            yield job, barred
        elif job.need is None or job.is_blocked:
            yield job, Cause(WaitKind.SCHEDULER, f"{inputs.traits.title} says: {job.reason}")
        elif job.state is JobState.STARTING:
            yield job, supply.hindrance(job.need, missing) or _BOOTING
        else:
            placing.append((job.need, missing, job))
    for (need, missing, *_), alike in grouped(placing, lambda p: (p[0], p[1], p[2].is_refused)).items():
        same = [job for *_, job in alike]
        yield from _shared_out(same, supply.take(same[0], need, missing, sum(job.tasks for job in same)))


def _shared_out(jobs: Sequence[Job], shares: Iterator[tuple[int, Cause]]) -> Iterator[tuple[Job, Cause]]:
    share, cause = next(shares)
    for job in jobs:
        left = job.tasks
        while left:
            while not share:
                share, cause = next(shares)
            part = min(left, share)
            yield job if part == job.tasks else job._replace(tasks=part), cause
            left, share = left - part, share - part


class _Supply:
    """The machines that waiting jobs could get, by template."""

    def __init__(self, inputs: CauseInputs) -> None:
        self._inputs, self._is_powered = inputs, inputs.traits.way is Way.POWERS
        self._templates = {template.name: template for template in inputs.templates}
        self._shapes = {name: Shape.of(template) for name, template in self._templates.items()}
        usable = [node for node in inputs.nodes if node.state in IN_SERVICE and not node.drain]
        idle = Counter(node.template for node in usable if node.idle_since is not None)
        # Where hosts are powered up by name, a machine that boots has been given its jobs.
        coming = Counter(node.template for node in usable if is_coming(node)) + Counter(inputs.launching)
        coming = Counter() if self._is_powered else coming
        self._idle, self._coming, self._left = {}, {}, {}
        self._launched: Counter[tuple[str, str]] = Counter()  # On paper, by template and account.
        for name, shape in self._shapes.items():
            more = inputs.outlooks[name].machines
            self._idle[name] = [Headroom.new(shape, idle[name])]
            self._coming[name] = [Headroom.new(shape, coming[name])]
            self._left[name] = PLENTY if more is None else more

    def allowed(self, need: Demand) -> list[str]:
        return [name for name in self._shapes if need.templates is None or name in need.templates]

    def bar(self, need: Demand) -> Cause | None:
        """If spent budgets keep these jobs off every template that they could use."""
        return self._barred(self.allowed(need), need) if self._inputs.spent else None

    def _barred(self, names: Sequence[str], need: Demand) -> Cause | None:
        found = [bars.against(self._inputs.spent, name, need.account) for name in names]
        if not (found and all(found)):
            return None
        spent = list(dict.fromkeys(budget.name for budget in found if budget))
        why = some((f'budget "{name}" is spent' for name in spent), between="; ")
        note = some((f"the budget {name} is spent" for name in spent), between="; ")
        until = min(filter(None, (self._inputs.outlook(name, need).until for name in names)), default=None)
        return Cause(Limit.BUDGET, f"{why}, so it may not start on our machines", note, until)

    def take(self, job: Job, need: Demand, missing: int, count: int) -> Iterator[tuple[int, Cause]]:
        """Place jobs that are like this one. Gives how many of them have each cause."""
        turn = Cause(WaitKind.TURN, f"{self._inputs.traits.title} has yet to start it")
        names = self.allowed(need)
        fitting = [name for name in names if Headroom.new(self._shapes[name]).holds(need)]
        able = names if self._is_powered else fitting  # Such a scheduler knows its hosts' sizes itself.
        if job.is_refused or not able:
            yield count, self._unfit(job, need, names or list(self._shapes))
            return
        if barred := self._barred(able, need):
            yield count, barred
            return
        able = [name for name in able if not bars.against(self._inputs.spent, name, need.account)]
        own = (
            stalls.of(need, {s.kind: s for s in self._inputs.stalls if s.template == name}) for name in able
        )
        blocks = stalls.blocked(filter(None, own))
        able = [name for name in able if all(stall.template != name for stall in blocks)]
        if not able:
            note = f"jobs like it did not start on machines of {some(stall.template for stall in blocks)}"
            yield count, Cause(WaitKind.STALLED, stalls.describe(blocks[0], self._inputs.now), note)
            return
        sizes = {name: need if missing == 1 and name in fitting else _WHOLE_MACHINE for name in able}
        placed = _place(self._idle, sizes, missing, count) if missing > 0 else count
        yield placed, turn
        launched = self._launch(need, sizes, missing, count - placed) if placed < count else 0
        yield launched, turn if self._is_powered else _BOOTING
        yield count - placed - launched, self._limit(able, need) or turn

    def _launch(self, need: Demand, sizes: Mapping[str, Demand], each: int, count: int) -> int:
        """Place jobs on machines that are coming for anybody, and on those that their account may launch."""
        offered = {}
        for name in sizes:
            own = self._inputs.outlook(name, need).machines
            own = PLENTY if own is None else own - self._launched[name, need.account]
            offered[name] = max(0, min(own, self._left[name]))
        # `taken` tells the machines that are offered from those that were there.
        tier = {
            name: [
                *(replace(one, taken=1) for one in self._coming[name]),
                Headroom.new(self._shapes[name], n),
            ]
            for name, n in offered.items()
        }
        placed = _place(tier, sizes, each, count)
        for name, machines in offered.items():
            used = machines - sum(one.machines for one in tier[name] if not one.taken)
            self._coming[name] = [one for one in tier[name] if one.taken]
            self._launched[name, need.account] += used
            self._left[name] -= used
        return placed

    def hindrance(self, need: Demand, machines: int) -> Cause | None:
        names = self.allowed(need)
        machines -= sum(self._inputs.launching.get(name, 0) for name in names)
        has_room = any(self._inputs.outlook(name, need).allows(machines) for name in names)
        return None if has_room else self._limit(names, need)

    def _limit(self, names: Sequence[str], need: Demand) -> Cause | None:
        outlooks = {name: self._inputs.outlook(name, need) for name in names}
        found = [(one.limit, name, one.why) for name, one in outlooks.items() if one.limit]
        if not found:
            return None
        notes = (_in_public(limit, name) for limit, name, _ in found)
        until = min(filter(None, (one.until for one in outlooks.values())), default=None)
        whys = (why for *_, why in found)
        return Cause(found[0][0], some(whys, between="; "), some(notes, between="; "), until)

    def _unfit(self, job: Job, need: Demand, names: Sequence[str]) -> Cause:
        lacks = [_lack(self._templates[name], need, job.machines) for name in names]
        if not (lacks and all(lacks)):
            if self._is_powered:
                return Cause(WaitKind.SCHEDULER, f"{self._inputs.traits.title} says: {job.reason}")
            lacks = [
                text or f"{name} does not meet its requirements"
                for name, text in zip(names, lacks, strict=True)
            ]
        why = f"no template fits it: {some(lacks, between='; ') or 'there is none'}"
        return Cause(WaitKind.UNFIT, why, why)


def _place(tier: dict[str, list[Headroom]], sizes: Mapping[str, Demand], each: int, count: int) -> int:
    """How many of `count` jobs, which need `each` machines, these templates have room for."""
    seats = sum(one.machines * one.holds(size) for name, size in sizes.items() for one in tier[name])
    placed = min(count, seats // each)
    left = placed * each
    for name, size in sizes.items():
        after, left = packing.fill(tier[name], size, left)
        tier[name] = [one for one in after if one.cores][-MOST_HEADROOMS:]
    return placed


def _lack(template: Template, need: Demand, machines: int) -> str:
    shape = Shape.of(template)
    amounts = (
        (need.cores, shape.cores, "core"),
        (need.memory_mb, shape.memory_mb, ""),
        (need.gpus, shape.gpus, "GPU"),
        (
            machines,
            PLENTY if template.largest_cap is None else template.largest_cap // shape.units,
            "machine",
        ),
    )
    for wanted, has, noun in amounts:
        if wanted > has:
            return f"{template.name} has {plural(has, noun) if noun else f'{has} MB'}, and it needs {wanted}"
    if need.seconds > shape.seconds:
        return (
            f"{template.name} has time for {about(shape.seconds)}, and it may run for {about(need.seconds)}"
        )
    return ""


def _in_public(limit: Limit, template: str) -> str:
    match limit:
        case Limit.MAX_NUMBER:
            return f"{template} is at its cap on machines"
        case Limit.MAX_MACHINES:
            return "the cluster is at its cap on machines"
        case Limit.MAX_VCPUS:
            return "the cluster is at its cap on vCPUs"
        case Limit.ACCOUNT_CAP:
            return "its account is at its cap in the cloud"
        case Limit.BUDGET:
            return f"the budget cannot pay for another machine of {template}"
        case Limit.PAUSE:
            return f"launches of {template} are paused"
        case Limit.SOLD_OUT:
            return f"the cloud has no machine for {template} just now"
        case Limit.BREAKER:
            return f"launches of {template} are stopped, since its machines fail to start"
        case Limit.DEFECT | Limit.GONE | Limit.UNPRICED:
            return f"{template} cannot be launched as it is set up"
        case _:
            assert_never(limit)


def in_groups(demand: Iterable[Demand]) -> list[Job]:
    """For a scheduler that does not show its jobs one by one."""
    return [Job(need.label, JobState.WAITING, need.count, need=need) for need in demand]


def counted(found: Iterable[tuple[Job, Cause]]) -> tuple[Waiting, ...]:
    """The commonest causes of the jobs that are demand."""
    counts: Counter[tuple[str, str]] = Counter()
    examples: dict[tuple[str, str], str] = {}
    for job, cause in found:
        if job.need is not None:
            counts[key := (cause.kind.value, cause.why[:255])] += job.tasks
            examples.setdefault(key, job.id[:60])
    return tuple(
        Waiting(cause=kind, why=why, count=min(count, 10**9), label=examples[kind, why])
        for (kind, why), count in counts.most_common(MOST_COUNTED)
    )
