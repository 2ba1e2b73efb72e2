"""Which powered-down names the scheduler may choose: as many as can get machines.

Templates share the cluster's caps, so headroom goes first to the waiting jobs, in the scheduler's order. What
none of them wants is open to every template, and a power-up that loses the race for it is sent back.
"""

from collections import Counter, defaultdict, deque
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from functools import cache, partial
from itertools import compress, count
from typing import NamedTuple

from nodetide.model.agent import HostState
from nodetide.model.names import Name, Needs, WaitingJob
from nodetide.model.sequences import grouped
from nodetide.rules.demand.powers import making_way
from nodetide.rules.demand.powers.headroom import SharedHeadroom
from nodetide.rules.launch.caps import Limit

PATIENCE = 60.0  # Slurm looks at every waiting job within this. A name that it leaves does not suit the job.
MOST_KINDS = 200  # Of waiting jobs, in one round. Each costs a look at every name.
SHORTEST_SUSPEND_TIME = 120.0  # With a minNumber or spares, whose hosts the agent must have time to keep up.


class Gate(NamedTuple):
    close: Mapping[str, Sequence[Name]]  # By the cause.
    open: Sequence[Name]
    power_up: Sequence[Name]  # For minNumber and spares.
    drain: Sequence[Name]  # To make way for a job that has waited for `ageing`.


class _Shares:
    """The names that are to be open, as they are handed out."""

    def __init__(self, names: Sequence[Name], headroom: SharedHeadroom, unsettled: set[str]) -> None:
        self.names, self.left, self.at_first = names, headroom.copy(), headroom
        # A mark cannot be lifted from a name that rests, nor before the table knows of its power-down.
        usable = (n for n in names if n.is_vacant and not (n.closed and (n.resting or n.id in unsettled)))
        self.vacant = {
            template: sorted(alike, key=lambda name: (name.resting, name.closed))
            for template, alike in grouped(usable, lambda name: name.template).items()
        }
        self.given: defaultdict[str, dict[str, Name]] = defaultdict(dict)
        self.taken: Counter[str] = Counter()  # Of those, the ones that count against the caps.
        self._suitable: dict[Needs, dict[str, deque[Name]]] = {}
        # It looks at every name, and so must not be asked anew for every job.
        self._can_ever_run = cache(partial(making_way.can_ever_run, names=names, headroom=headroom))

    def is_contested(self) -> bool:
        """Whether the names could not all be filled."""
        left = self.left.copy()
        for template, vacant in self.vacant.items():
            if left.room(template) < len(vacant):
                return True
            left.take(template, len(vacant))
        return False

    def has_room(self) -> bool:
        return any(self.left.room(template) for template in self.vacant)

    def give(self, names: Sequence[Name], *, counts: bool = True) -> None:
        for name in names:
            self.given[name.template][name.id] = name
        if names and counts:
            self.taken[names[0].template] += len(names)
            self.left.take(names[0].template, len(names))

    def serve(self, needs: Needs) -> bool:
        """Open names for one job. False if it gets none, as every later job like it would."""
        is_served = False
        for template in self._suitable_for(needs):
            wanted = self._next(needs, template)
            if not wanted:
                continue
            if self._were_passed_over(wanted):
                self.give(wanted, counts=False)
            elif (room := self.left.room(template, needs.machines)) >= len(wanted):
                self.give(wanted)
                if not needs.required:
                    return True
            elif room and self._can_ever_run(needs, template):
                self.give(wanted[:room])  # Or smaller jobs would take each machine as it came free.
            else:
                continue
            is_served = True
        return is_served

    def _suitable_for(self, needs: Needs) -> dict[str, deque[Name]]:
        if needs not in self._suitable:
            self._suitable[needs] = {
                template: deque(sorted(filter(needs.admit, vacant), key=lambda n: n.id not in needs.required))
                for template, vacant in self.vacant.items()
            }
        return self._suitable[needs]

    def _next(self, needs: Needs, template: str) -> list[Name]:
        line = self._suitable[needs][template]
        found: list[Name] = []
        while line and len(found) < needs.machines:
            if (name := line.popleft()).id not in self.given[template]:
                found.append(name)
        line.extendleft(reversed(found))
        return found

    def _were_passed_over(self, names: Sequence[Name]) -> bool:
        """Whether the scheduler has had time to take these names, and has not.

        They then stay open, but hold no headroom that another job could use.
        """
        template, now = names[0].template, self.left.now
        is_left = all(not (n.closed or n.resting) and now - n.touched_at > PATIENCE for n in names)
        return is_left and len(self.given[template]) + len(names) <= self.at_first.room(template)

    def put_after_idle(self, template: str) -> None:
        """Slurm 22.05 gives a job the first name that is not off, even one that boots beside a ready one."""
        own = [name for name in self.names if name.template == template]
        is_idle = [name.host.state is HostState.UP and not name.host.busy_cores for name in own]
        ahead = {name.id for name in own[: max(compress(count(), is_idle), default=0)]}
        self.vacant.get(template, []).sort(key=lambda name: (name.resting, name.id in ahead))

    def not_given(self, template: str, most: int) -> list[Name]:
        return [n for n in self.vacant.get(template, ()) if n.id not in self.given[template]][: max(0, most)]


def decide(
    names: Sequence[Name],
    headroom: SharedHeadroom,
    unsettled: set[str],
    minimums: Mapping[str, int],
    queue: Callable[[], Iterable[WaitingJob]],
    with_spares: Collection[str] = (),
) -> Gate:
    """`headroom` is what the power-ups under way leave. `queue` is read only if not all names fit in it.

    `unsettled` are the names that the table still takes for powered up.
    """
    shares, drain = _Shares(names, headroom, unsettled), []
    if shares.is_contested() and (shares.has_room() or _is_cluster_full(shares)):
        jobs, unserved = list(_first_kinds(queue())), set()
        for job in jobs:
            if job.needs not in unserved and not shares.serve(job.needs):
                unserved.add(job.needs)
        drain = making_way.victims(jobs, names, headroom)
    power_up = []
    have = Counter(name.template for name in names if name.is_coming or name.host.state is HostState.UP)
    for template, least in minimums.items():
        short = min(least - have[template] - shares.taken[template], shares.left.room(template))
        if short > 0 and template in with_spares:
            shares.put_after_idle(template)
        shares.give(wanted := [name for name in shares.not_given(template, short) if not name.resting])
        power_up += wanted
    for template in shares.vacant:
        passed_over = len(shares.given[template]) - shares.taken[template]
        shares.give(shares.not_given(template, shares.left.room(template) - passed_over), counts=False)
    opened = {id for given in shares.given.values() for id in given}
    causes = {template: shares.left.why(template) for template in {name.template for name in names}}
    shut = (n for n in names if n.is_vacant and n.id not in opened and _needs_mark(n, causes[n.template]))
    close = grouped(shut, lambda name: causes[name.template])
    return Gate(close, [name for name in names if name.id in opened and name.closed], power_up, drain)


def _first_kinds(jobs: Iterable[WaitingJob]) -> Iterator[WaitingJob]:
    kinds = set()
    for job in jobs:
        kinds.add(job.needs)
        if len(kinds) > MOST_KINDS:
            return
        yield job


def _is_cluster_full(shares: _Shares) -> bool:
    return any(shares.left.limit(t) in (Limit.MAX_MACHINES, Limit.MAX_VCPUS) for t in shares.vacant)


def _needs_mark(name: Name, why: str) -> bool:
    """One that rests keeps the mark that says what became of its machine."""
    return bool(why) and (not name.closed or (not name.resting and name.why != why))


def least_up(names: Sequence[Name], template: str, minimum: int, spare: int) -> int:
    """How many names must be up or coming, so that `spare` of them have no job."""
    own = (n for n in names if n.template == template and (n.is_coming or n.host.state is HostState.UP))
    return max(minimum, spare and spare + sum(name.host.busy_cores > 0 for name in own))


def to_keep_up(
    names: Sequence[Name], template: str, least: int, after: float, now: float, spare: int = 0
) -> list[Name]:
    """The idle hosts that make up minNumber or are spares, once they have been idle for `after`."""
    up = [name for name in names if name.template == template and name.host.state is HostState.UP]
    least = least_up(up, template, least, spare)
    kept = sorted(up, key=lambda name: not name.host.busy_cores)[:least]
    return [name for name in kept if not name.host.busy_cores and now - name.idle_since >= after]
