"""The copies of nodes, requests, power states and pools that let a long-lived process read only what changed.

A listing from copies is as good as a real one: it has every write that was made before it began. A copy that
is *moving*, such as that of a booting node, is read again each time. Whoever creates a record, or changes or
deletes one that is not moving, first stores a notice that names it (`announcing.py`). So the first change to
any copy is either expected or announced. A reader lists the notices, and then reads those records by id.

A pass drops a notice LONGEST_GAP after its write can no longer be made. A reader that has not looked for that
long lists everything again. It also does so each hour, in case a record was edited by hand.

A small stack does without all this. The first pass that finds many records turns notices on, for good.
"""

from collections.abc import Callable, Collection, Mapping, MutableSequence, Sequence, Set
from typing import Any, NamedTuple

from nodetide.model.change_notice import ChangeNotice
from nodetide.model.errors import Unreadable
from nodetide.model.pool import Watch
from nodetide.model.record import R, Record
from nodetide.model.template import HOUR
from nodetide.ports import Store
from nodetide.rules import notices
from nodetide.workflows.kept_journals import KeptJournals


class _Listing(NamedTuple):
    records: Mapping[str, Any]  # In order of id.
    unsure: Set[str]  # The ids of those that are moving, or unreadable.
    seen: Collection[str]  # The notices.
    since: float | None  # Watch.notices_since, which tells this table from an earlier one.
    checked_at: float
    listed_at: float

    def is_good(self, watch: Watch, now: float) -> bool:
        is_recent = 0 <= now - self.checked_at < notices.LONGEST_GAP and now - self.listed_at < HOUR
        return is_recent and self.since == watch.notices_since


class Copies:
    """Of one stack. Threads may share it, since a listing is replaced whole and never changed."""

    fewest = 25  # Records of one kind. Fewer cost less to list than the notices do.
    most_by_id = 0.25  # The share of them beyond which a listing is cheaper than reads by id.
    most_named = 40  # Ids in all the notices, for each record. Beyond it, a listing is cheaper.

    def __init__(self, now: Callable[[], float]) -> None:
        self._now, self.journals = now, KeptJournals(now)
        self._listings: dict[type[Record], _Listing] = {}
        self._are_many: dict[type[Record], bool] = {}
        self._crowded_until: dict[type[Record], float] = {}

    def list(
        self,
        store: Store,
        kind: type[R],
        prefix: str,
        watch: Callable[[], Watch],
        skip: Callable[[Unreadable], None],
        *,
        whole: bool,
        held: Sequence[R] = (),
    ) -> Sequence[R]:
        """With `whole`, every record is read, and the copies are only renewed. The caller keeps `held`."""
        is_worthwhile = self._are_many.get(kind) and self._now() >= self._crowded_until.get(kind, 0.0)
        if not (is_worthwhile and notices.are_complete(current := watch())):
            self._listings.pop(kind, None)
            found = store.list(kind, prefix, skip=skip) if prefix else _all(store, kind, skip, held)
            if not prefix or len(found) >= self.fewest:
                self._are_many[kind] = len(found) >= self.fewest
            return found
        bad: MutableSequence[Unreadable] = []
        records = self._renewed(store, kind, current, bad, whole, held)
        self._are_many[kind] = len(records) >= self.fewest
        for error in bad:
            if error.id.startswith(prefix):
                skip(error)
        return [one for one in records if one.id.startswith(prefix)] if prefix else [*records]

    def expect_many(self, kind: type[Record]) -> None:
        """In a stack that has notices, so that a new process keeps its very first listing."""
        self._are_many.setdefault(kind, True)

    def doubt(self, records: Sequence[Record]) -> None:
        """Their write has met a conflict, which a copy of an item that was edited by hand would repeat."""
        for kind, last in [*self._listings.items()]:
            ids = {record.id for record in records if type(record) is kind}
            self._listings[kind] = last._replace(unsure=last.unsure | ids)

    def _renewed(
        self,
        store: Store,
        kind: type[R],
        watch: Watch,
        bad: MutableSequence[Unreadable],
        whole: bool,
        held: Sequence[R],
    ) -> Collection[R]:
        last, began = self._listings.get(kind), self._now()
        unread: MutableSequence[Unreadable] = []
        found = store.list(ChangeNotice, skip=unread.append)
        due = watch.unreadable_of(kind)
        if last and not (whole or unread) and last.is_good(watch, self._now()):
            due |= notices.in_doubt(kind, last.records, found, last.seen) | last.unsure
            last = last if len(due) <= self.most_by_id * len(last.records) else None
        else:
            last = None
        if last:
            fresh = store.get_many(kind, sorted(due), skip=bad.append) if due else {}
            records = _merged(last.records, due, fresh)
        else:
            self._listings.pop(kind, None)  # So that the process never holds two listings.
            records = fresh = {one.id: one for one in _all(store, kind, bad.append, held)}
        named = sum(len(ids) for notice in found for ids in notice.versions.values())
        if named > self.most_named * len(records):
            self._crowded_until[kind] = began + notices.LONGEST_GAP
        unsure = {one.id for one in filter(notices.IS_MOVING[kind], fresh.values())} | {one.id for one in bad}
        seen, listed_at = {notice.id for notice in found}, last.listed_at if last else began
        self._listings[kind] = _Listing(records, unsure, seen, watch.notices_since, began, listed_at)
        return records.values()


def _all(store: Store, kind: type[R], skip: Callable[[Unreadable], None], held: Sequence[R]) -> Sequence[R]:
    """Each is read, but an unchanged one is taken from `held`, since two long listings would not fit."""
    if not held:
        return store.list(kind, skip=skip)
    old = {one.id: one for one in held}
    return [old[one.id] if old.get(one.id) == one else one for one in store.scan(kind, skip=skip)]


def _merged(old: Mapping[str, R], due: Set[str], fresh: Mapping[str, R]) -> dict[str, R]:
    records = {**old, **fresh}
    for id in due - fresh.keys():
        records.pop(id, None)
    return {id: records[id] for id in sorted(records)} if fresh.keys() - old.keys() else records
