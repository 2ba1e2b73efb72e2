"""The batches of job runs that a long-lived process keeps, so that it reads only the new ones.

A batch never changes, and a new one takes the next number. So the copies are good for as long as the last of
them is in the table, at the same version. Those that have left for the archive do no harm: a journal is like
that just before they are deleted. The copies are dropped after KEPT_FOR, so that damage is found.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from nodetide.model.errors import Unreadable
from nodetide.model.job_run import JobBatch
from nodetide.model.node import Owner
from nodetide.model.record import decode, encode
from nodetide.model.template import MINUTE
from nodetide.ports import Store
from nodetide.rules.jobs.journal import batch_id, number_of

KEPT_FOR = 15 * MINUTE
AHEAD = 3  # Batches that one read asks for. Each of a stack's instances gets only some of the news.


class _Batches(NamedTuple):
    bodies: dict[int, bytes]  # By number. Decoded, a large site's would take a third of a function's memory.
    listed_at: float


class KeptJournals:
    """Of one stack. Threads may share it, since its copies are replaced whole and never changed."""

    def __init__(self, now: Callable[[], float]) -> None:
        self._now = now
        self._kept: dict[Owner, _Batches] = {}

    def batches(self, store: Store, scheduler: Owner) -> Iterator[JobBatch] | None:
        """In order. None if one is unreadable or missing."""
        kept, now = self._kept.pop(scheduler, None), self._now()
        if not (
            kept and 0 <= now - kept.listed_at < KEPT_FOR and (kept := _extended(store, scheduler, kept))
        ):
            kept = _listed(store, scheduler, now)
        if kept is None or (kept.bodies and len(kept.bodies) <= max(kept.bodies) - min(kept.bodies)):
            return None
        if bodies := kept.bodies:
            self._kept[scheduler] = kept
        return (decode(JobBatch, bodies[number]) for number in sorted(bodies))


def _listed(store: Store, scheduler: Owner, now: float) -> _Batches | None:
    unread: list[Unreadable] = []
    own = (one for one in store.scan(JobBatch, skip=unread.append) if one.id.startswith(f"{scheduler}/"))
    bodies = {number_of(one.id): encode(one) for one in own}
    return None if unread else _Batches(bodies, now)


def _extended(store: Store, scheduler: Owner, kept: _Batches) -> _Batches | None:
    bodies, unread = dict(kept.bodies), list[Unreadable]()
    while True:
        last = max(bodies)
        ids = [batch_id(scheduler, last + later) for later in range(AHEAD + 1)]
        found = store.get_many(JobBatch, ids, skip=unread.append)
        if unread or found.get(ids[0]) != decode(JobBatch, bodies[last]):
            return None
        bodies |= {number_of(id): encode(found[id]) for id in ids[1:] if id in found}
        if ids[-1] not in found:
            return kept._replace(bodies=bodies)
