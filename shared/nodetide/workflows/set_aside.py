"""Going on without the records that are garbled, or of a newer format."""

import math
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, cast

from nodetide.model import history, scale
from nodetide.model.agent import Agent, PowerState, ReportPart
from nodetide.model.approval import Approval
from nodetide.model.budget import LedgerPart, Spend
from nodetide.model.change_notice import ChangeNotice
from nodetide.model.checkup import Checkup
from nodetide.model.errors import Conflict, Unreadable
from nodetide.model.host_list import HostListState
from nodetide.model.job_run import JobBatch
from nodetide.model.node import Tombstone
from nodetide.model.old_prices import OldPrices
from nodetide.model.pause import Pause
from nodetide.model.pool import Cluster, Pool, Watch
from nodetide.model.price_sheet import PriceSheet
from nodetide.model.push import LastPush
from nodetide.model.record import R, Record, changed
from nodetide.model.template import Catalog, StoredTemplate
from nodetide.model.upkeep import RefusedDeletion, Replay
from nodetide.ports import Skip, Store
from nodetide.rules import notices
from nodetide.rules.ending import pauses
from nodetide.workflows.announcing import Announcer

if TYPE_CHECKING:
    from nodetide.workflows.copies import Copies
    from nodetide.workflows.kept_templates import KeptTemplates

STAND_IN = -1  # The version of what stands in for an unreadable record.
MOST_REMEMBERED = 200
MOST_BY_ID = 25  # A read by id is billed as 4 KB, for which a listing gives several records.
_STAND_INS: dict[type[Record], Callable[[str], Record]] = {
    Cluster: lambda id: Cluster(pauses=pauses.for_record(Cluster.kind, id)),
    Pool: lambda id: Pool(id=id, ending=1),  # Some of its machines may need a call.
    Watch: lambda id: Watch(),
    OldPrices: lambda id: OldPrices(),
    Spend: lambda id: Spend(),
    Agent: lambda id: Agent(id=id),
    HostListState: lambda id: HostListState(),
    Replay: lambda id: Replay(id=id),
    Approval: lambda id: Approval(id=id, sent_at=0),  # Its id alone is the proof.
}
_OTHERS = (Catalog, StoredTemplate, LastPush, Tombstone, PowerState, ReportPart, Checkup, RefusedDeletion)
_ALL: list[type[Record]] = [*history.KINDS.values(), *_STAND_INS, *_OTHERS]
_ALL += [LedgerPart, JobBatch, PriceSheet, ChangeNotice]
KINDS = {kind.kind: kind for kind in _ALL}


class TolerantStore:
    """The Store of every function and client. It notes each unreadable record in `met`, and goes on.

    A read of many records leaves it out, so a caller that concludes anything from absence must give `skip`,
    or read `strict`. `get` raises, unless the kind has a cautious stand-in, whose writes are left out.

    All writes go through it, since it announces them to the processes that keep `copies`.
    """

    def __init__(
        self,
        store: Store,
        kept: "KeptTemplates | None" = None,
        copies: "Copies | None" = None,
        now: Callable[[], float] = time.time,
    ) -> None:
        """Only a function is made with `copies`. A client that lives long gets them afterwards."""
        self.kept, self.copies = kept, copies  # The first is for `catalog.load`.
        self.strict: Store = store.strict if isinstance(store, TolerantStore) else store
        self.met: dict[tuple[str, str], Unreadable] = {}  # By kind and id.
        self._now, self._announcer = now, Announcer(self.strict, now, is_function=copies is not None)
        self._watch, self._watch_read_at = Watch(), -math.inf
        self._held: dict[type[Record], Sequence[Any]] = {}  # The long listings that a pass keeps to its end.

    def _noting(self, skip: Skip) -> Callable[[Unreadable], None]:
        def note(error: Unreadable) -> None:
            self.met[error.kind, error.id] = error
            if skip:
                skip(error)

        return note

    def get(self, kind: type[R], id: str) -> R | None:
        began = self._now()
        try:
            record: Record | None = self.strict.get(kind, id)
        except Unreadable as error:
            self.met[error.kind, error.id] = error
            if kind not in _STAND_INS:
                raise
            record = changed(_STAND_INS[kind](id), version=STAND_IN)
        if (
            record is None
            and kind is Cluster
            and (kind.kind, id) in (self.get(Watch, id) or Watch()).unreadable
        ):
            record = Cluster(pauses=pauses.for_record(kind.kind, id, "was deleted, with its pauses"))
        if kind is Watch:
            self._watch, self._watch_read_at = cast(Watch, record or Watch()), began
        elif record:
            self._announcer.note(kind, [record])
        return cast("R | None", record)

    def get_many(self, kind: type[R], ids: Iterable[str], *, skip: Skip = None) -> dict[str, R]:
        found = self.strict.get_many(kind, ids, skip=self._noting(skip))
        self._announcer.note(kind, found.values())
        return found

    def get_among(self, kind: type[R], ids: Collection[str], prefix: str = "") -> dict[str, R]:
        """These records, and perhaps others. The ids may be a large part of those that have `prefix`."""
        if len(ids) > MOST_BY_ID:
            return {record.id: record for record in self.list(kind, prefix)}
        return self.get_many(kind, ids) if ids else {}

    def list(self, kind: type[R], prefix: str = "", *, skip: Skip = None, whole: bool = False) -> Sequence[R]:
        """With `whole`, it goes by no copy, and so meets every record that has been damaged."""
        bad: Any = []
        noting = self._noting(bad.append if kind is Pool else skip)
        if self.copies and kind in notices.IS_MOVING:
            if notices.are_complete(self._watch):
                self.copies.expect_many(kind)
            watch, held = self._recent_watch, self._held.get(kind, ())
            found = self.copies.list(self.strict, kind, prefix, watch, noting, whole=whole, held=held)
            if whole and len(found) > scale.CROWDED:
                self._held[kind] = found
        else:
            found = self.strict.list(kind, prefix, skip=noting)
        self._announcer.note(kind, found)
        # Left out, a pool would seem to be empty.
        return [*found, *filter(None, (self.get(kind, error.id) for error in bad))] if bad else found

    def scan(self, kind: type[R], *, skip: Skip = None) -> Iterator[R]:
        return self.strict.scan(kind, skip=self._noting(skip))

    def write(self, put: Sequence[Record] = (), delete: Sequence[Record] = ()) -> None:
        if (put := [record for record in put if record.version != STAND_IN]) or delete:
            self.announce(records := [*put, *delete])
            began = self._now()
            try:
                self.strict.write(put, delete)
            except Conflict:
                if self.copies:
                    self.copies.doubt(records)
                raise
            finally:
                if self._now() - began > notices.LONGEST_WRITE:  # It may have outlasted its notice.
                    self.announce(records)

    def announce(self, records: Iterable[Record]) -> None:
        """Call it with records that are about to be written one by one, so that they share a notice."""
        if (due := self._announcer.unannounced(records)) and self._may_have_readers():
            self._announcer.announce(due)

    def _may_have_readers(self) -> bool:
        if self._watch.notices_since is not None:
            return True
        watch = self._recent_watch()
        return watch.notices_since is not None or watch.version == STAND_IN or not self._has_recent_watch()

    def _recent_watch(self) -> Watch:
        if not self._has_recent_watch():
            self.get(Watch, "current")
        return self._watch

    def _has_recent_watch(self) -> bool:
        return 0 <= self._now() - self._watch_read_at <= notices.FRESH_FOR

    def existing(self, kind: type[Record], ids: Iterable[str]) -> set[str]:
        """Those of these ids that have a record, readable or not."""
        bad: set[str] = set()
        return {*self.get_many(kind, ids, skip=lambda error: bad.add(error.id)), *bad}

    def has_met(self, *kinds: type[Record]) -> bool:
        return any(KINDS[name] in kinds for name, _ in self.met)

    def look_again(self, keys: Iterable[tuple[str, str]]) -> None:
        for name, id in keys:
            self.get_many(KINDS[name], [id])


def holds_of(pools: Iterable[Pool]) -> Iterator[Pause]:
    for pool in pools:
        if pool.version == STAND_IN:
            yield from pauses.for_record(pool.kind, pool.id, template=pool.id)


def survey(store: Store) -> Sequence[Unreadable]:
    """Every unreadable record. This reads the whole table."""
    found: list[Unreadable] = []
    for kind in KINDS.values():
        for _ in store.scan(kind, skip=found.append):
            pass
    return found
