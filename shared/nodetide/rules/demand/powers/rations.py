"""Which names to keep from the jobs of an account whose own budget or cap is short.

The scheduler chooses names for every account alike, so such an account's jobs are each told which to avoid.
Those that are next to run may have the names that are up, and as many others as the account can launch. The
rest may have none, which stays true while machines come and go, so a long queue is changed only once.
"""

from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence

from nodetide.model.agent import HostState
from nodetide.model.money import NO_ACCOUNT
from nodetide.model.names import Claims, Name, Needs, QueuedJob, Ration, Readiness
from nodetide.model.sequences import grouped
from nodetide.rules.demand.powers.gate import MOST_KINDS
from nodetide.rules.demand.powers.headroom import SharedHeadroom
from nodetide.rules.money import bars

FRONT_OF_A_KIND = 500
FRONT_OF_AN_ACCOUNT = 2000

_WAITS_FOR_HOSTS = (Readiness.FIRST, Readiness.READY)


def decide(
    names: Sequence[Name],
    headroom: SharedHeadroom,
    claims: Claims,
    counted: Collection[str],
    failed: Collection[str],
    queue: Callable[[], Sequence[QueuedJob]],
) -> dict[str, Ration]:
    """By account. `queue` is in the scheduler's order, and is read only if some account is short.

    `counted` are the names whose machines the caps count, and `failed` the power-ups that get none.
    """
    left, down = headroom.copy(), (HostState.OFF, HostState.STARTING)
    taken = (n for n in names if n.id in claims.placed and n.host.state in down and n.id not in counted)
    for (account, template), count in Counter((claims.placed[n.id], n.template) for n in taken).items():
        left.charge(account, template, count)
    stock = _Stock(names, left, claims.placed, failed)
    # A budget that has just been pushed may be spent or not, until a pass has counted it.
    uncounted = [
        p.budget for p in left.caps.purses if p.budget.account and p.budget.refuses and not p.standing
    ]
    unsure = {one for one in claims.wanted if any(b.has_account(one or NO_ACCOUNT) for b in uncounted)}
    wanted = {account: most for account, most in claims.wanted.items() if account not in unsure}
    short = {account: found for account, most in wanted.items() if (found := stock.short(account, most))}
    jobs = queue() if short else ()
    own = grouped((job for job in jobs if job.account in short), lambda job: job.account)
    rations = {account: stock.ration(account, short[account], own[account]) for account in own}
    for account in _in_the_way(jobs, rations, stock.vacant):
        rations[account] = Ration(rations[account].withheld)
    return rations | dict.fromkeys(unsure, Ration(frozenset(), is_undecided=True))


class _Stock:
    """Our names, and the accounts' allowances as they are handed out."""

    def __init__(
        self, names: Sequence[Name], left: SharedHeadroom, placed: Collection[str], failed: Collection[str]
    ) -> None:
        self._names, self._left = grouped(names, lambda name: name.template), left
        self._spent = [budget for budget in bars.in_force(left.caps.purses) if budget.account]
        has_machine = (n for n in names if n.host.state is HostState.UP or n.is_coming or n.id in placed)
        self._running = [name for name in has_machine if name.id not in failed]
        # The last names first: other accounts' jobs take the first, and every change is written to jobs.
        vacant = (name for name in reversed(names) if name.is_vacant and name.id not in placed)
        self.vacant = sorted(vacant, key=lambda name: (name.resting, name.closed))

    def short(self, account: str, wanted: int) -> set[str]:
        """The templates of which its jobs could take more than it may launch, or on which none may start."""
        most = min(wanted, len(self.vacant))
        return {
            t for t in self._names if self._is_barred(account, t) or self._left.own_room(account, t) < most
        }

    def _is_barred(self, account: str, template: str) -> bool:
        return bars.against(self._spent, template, account) is not None

    def ration(self, account: str, short: set[str], jobs: Sequence[QueuedJob]) -> Ration:
        withheld = frozenset(name.id for template in short for name in self._names[template])
        if not (usable := {template for template in short if not self._is_barred(account, template)}):
            return Ration(withheld)
        running = [name for name in self._running if name.template in usable]
        affordable = {template for template in usable if self._left.own_room(account, template)}
        vacant = [name for name in self.vacant if name.template in affordable]
        partitions = {partition for name in (*running, *vacant) for partition in name.partitions}
        front = _front([job for job in jobs if not partitions.isdisjoint(job.needs.partitions)])
        granted: dict[str, Name] = {}
        kinds = list(grouped(front, lambda job: job.needs).items())[:MOST_KINDS]
        # A job that cannot get all its machines from us takes only what the others leave.
        kinds.sort(key=lambda kind: not self._can_be_whole(account, kind[0], running, usable))
        for needs, alike in kinds:
            wanted = needs.machines * sum(job.tasks for job in alike)
            granted |= {name.id: name for name in self._grant(account, needs, wanted, vacant, granted)}
        allowed = frozenset((*granted, *(name.id for name in running)))
        return Ration(withheld, frozenset(job.id for job in front), allowed)

    def _can_be_whole(self, account: str, needs: Needs, running: Sequence[Name], usable: set[str]) -> bool:
        room = max(self._left.own_room(account, template) for template in usable)
        return needs.machines <= room or needs.machines <= room + sum(map(needs.admit, running))

    def _grant(
        self, account: str, needs: Needs, wanted: int, vacant: Sequence[Name], granted: Mapping[str, Name]
    ) -> list[Name]:
        """Names of every template that these jobs admit, since only the scheduler knows which will do."""
        rooms = {t: self._left.own_room(account, t) for t in {name.template for name in vacant}}
        suitable = (n for n in vacant if rooms[n.template] and n.id not in granted and needs.admit(n))
        found = {
            template: sorted(alike, key=lambda n: n.id not in needs.required)[: min(wanted, rooms[template])]
            for template, alike in grouped(suitable, lambda name: name.template).items()
        }
        # Names that the cloud or the cluster's caps cannot fill use up none of the allowance.
        filled = {template: min(len(alike), self._left.room(template)) for template, alike in found.items()}
        if filled:
            template = max(filled, key=filled.__getitem__)
            self._left.charge(account, template, filled[template])
        return [name for alike in found.values() for name in alike]


def _front(jobs: Sequence[QueuedJob]) -> list[QueuedJob]:
    """One that the scheduler limits takes no place: kept off every name, it would no longer show why."""
    seen: Counter[tuple[Needs, str]] = Counter()
    front = []
    for job in jobs:
        if job.readiness in _WAITS_FOR_HOSTS and seen[job.needs, job.size] < FRONT_OF_A_KIND:
            seen[job.needs, job.size] += 1
            front.append(job)
    return [*front[:FRONT_OF_AN_ACCOUNT], *(job for job in jobs if job.readiness is Readiness.LIMITED)]


def _in_the_way(jobs: Sequence[QueuedJob], rations: Mapping[str, Ration], vacant: Sequence[Name]) -> set[str]:
    """The accounts whose first job keeps another's from a name that it may not have itself.

    Their jobs are kept off every name for a round, in which the scheduler places those behind them.
    """
    unused = [name for name in vacant if not (name.closed or name.resting)]
    blocked: dict[tuple[str, tuple[str, ...]], list[Name]] = {}  # By account and partitions.
    seen: set[tuple[str, Needs]] = set()
    found = set()
    for job in jobs:
        ration = rations.get(job.account)
        if job.readiness not in _WAITS_FOR_HOSTS or (ration and job.id not in ration.front):
            continue
        if blocked and (job.account, job.needs) not in seen and len(seen) < MOST_KINDS:
            seen.add((job.account, job.needs))
            kept = ration.withheld_from(job.id) if ration else frozenset()
            for (account, _), names in blocked.items():
                if account != job.account and any(n.id not in kept and job.needs.admit(n) for n in names):
                    found.add(account)
        if ration and job.readiness is Readiness.FIRST and (job.account, job.needs.partitions) not in blocked:
            kept, partitions = ration.withheld_from(job.id), set(job.needs.partitions)
            behind = [name for name in unused if name.id in kept and partitions.intersection(name.partitions)]
            blocked[job.account, job.needs.partitions] = behind
    return found
