"""What to change on one waiting job, so that it avoids some of our nodes or is again as it was submitted."""

from collections import defaultdict
from collections.abc import Iterable
from enum import IntEnum
from functools import cache
from typing import NamedTuple

from nodetide.model.ids import digest
from nodetide.schedulers.slurm import marks
from nodetide.schedulers.slurm.conffile import compressed
from nodetide.schedulers.slurm.jobs import Terms, Wishes, without_note
from nodetide.schedulers.slurm.marks import POSTPONED, JobMark
from nodetide.schedulers.slurm.nodes import SlurmNode, names_in, templates_in

SOON = 300  # A job's own time to begin is left on it until it is this near.


class Urgency(IntEnum):
    OPEN_TO_IT = 0  # It could start on a node that it must not have.
    OTHER = 1
    NOT_YET = 2  # It is held, or waits for something else.


class JobUpdate(NamedTuple):
    """One update, which Slurm applies whole."""

    excluded: str
    comment: str
    begin: int | None  # None leaves it as it is, and 0 is now.
    urgency: Urgency


class Exclusions:
    """For one look at the nodes and the queue. Jobs that are alike share the work."""

    def __init__(self, nodes: Iterable[SlurmNode], now: float) -> None:
        self._now, self._ours = now, set()
        self._partitions: defaultdict[str, list[SlurmNode]] = defaultdict(list)
        for node in nodes:
            if node.template:
                self._ours.add(node.name)
            for partition in node.partitions:
                self._partitions[partition].append(node)
        self.own, self._plan, self._names = cache(self._own), cache(self._find_plan), cache(_as_set)

    def mark_of(self, terms: Terms, excluded: str, remembered: JobMark | None) -> JobMark | None:
        """The job's, or what it must have been if somebody has replaced the comment."""
        if terms.mark:
            return terms.mark
        if remembered and self._names(remembered.names) <= self._names(excluded):
            return remembered
        ours = self._ours & self._names(excluded) if terms.is_postponed else ()
        return JobMark(compressed(sorted(ours))) if ours else None

    def _own(self, excluded: str, added: str) -> frozenset[str]:
        """The user's. A list that lacks any name of ours is one that the user has written since."""
        listed, ours = self._names(excluded), self._names(added)
        return listed - ours if ours <= listed else listed

    def change(
        self, terms: Terms, excluded: str, mark: JobMark | None, withheld: frozenset[str], *, is_due: bool
    ) -> JobUpdate | None:
        """None if the job is as it should be. It `is_due` unless it waits for something other than nodes."""
        plan = self._plan(terms.wishes, excluded, mark.names if mark else "", withheld)
        begin = terms._replace(mark=mark).own_begin if mark is not terms.mark else terms.own_begin
        begin = begin if begin > self._now else 0
        is_unfit = mark is not None and (mark.unfit == plan.digest or (terms.fits_no_node and plan.is_set))
        postpone = bool(plan.added) and (is_unfit or not plan.has_others) and begin < self._now + SOON
        wanted = JobMark(plan.added, begin * postpone, plan.digest * is_unfit) if plan.added else None
        written = terms.mark and terms.mark._replace(begin=terms.mark.begin * (terms.mark.begin > self._now))
        if plan.is_set and written == wanted and postpone == terms.is_postponed:
            return None
        return JobUpdate(
            plan.excluded,
            marks.join(terms.comment, wanted) if wanted else without_note(terms.comment),
            POSTPONED if postpone else begin if terms.is_postponed else None,
            Urgency.NOT_YET if not is_due else Urgency.OPEN_TO_IT if plan.narrows else Urgency.OTHER,
        )

    def _find_plan(self, wishes: Wishes, excluded: str, added: str, withheld: frozenset[str]) -> "_Exclusion":
        own, listed = self.own(excluded, added), self._names(excluded)
        partitions = [self._partitions[name] for name in wishes.partitions.split(",")]
        ours = {node.name for nodes in partitions for node in nodes if node.name in withheld} - own
        others = [
            [node for node in nodes if node.name not in own and node.name not in ours] for nodes in partitions
        ]
        smallest = min((node.cores for nodes in partitions for node in nodes if node.name in ours), default=0)
        required = self._names(wishes.required)
        needs_ours = len(required) <= wishes.machines and not required.isdisjoint(ours)
        return _Exclusion(
            excluded=compressed(sorted(own | ours)),
            added=compressed(sorted(ours)),
            is_set=listed == own | ours,
            narrows=not ours <= listed,
            has_others=not needs_ours and any(_may_do(wishes, required, nodes, smallest) for nodes in others),
            digest=digest(repr((wishes, [node.name for nodes in others for node in nodes])), 8),
        )


class _Exclusion(NamedTuple):
    excluded: str
    added: str
    is_set: bool  # The job has that list now.
    narrows: bool
    has_others: bool
    digest: str


def _as_set(hostlist: str) -> frozenset[str]:
    return frozenset(names_in(hostlist))


def _may_do(wishes: Wishes, required: frozenset[str], nodes: list[SlurmNode], smallest: int) -> bool:
    """False only where these nodes surely cannot run the job. Slurm itself finds the other cases."""
    if "|" not in wishes.constraint and len(named := templates_in(wishes.constraint)) == 1 == wishes.machines:
        nodes = [node for node in nodes if node.template in named]
    if len(required) > wishes.machines:  # Newer releases then choose among them.
        nodes = [node for node in nodes if node.name in required]
    if wishes.gpus:
        nodes = [node for node in nodes if "gpu" in node.gres]
    # A job that states only its tasks shows the number of our nodes that it would need.
    are_enough = len(nodes) >= wishes.machines or any(node.cores > smallest for node in nodes)
    return are_enough and sum(node.cores for node in nodes) >= wishes.cores
