"""Keeping the ledger: reading it, bringing it up to date from the table and the archive, and storing it."""

import math
import time
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from nodetide import plugins
from nodetide.model import history
from nodetide.model.budget import LedgerPart, Spend
from nodetide.model.errors import Unreadable
from nodetide.model.job_run import JobRun
from nodetide.model.ledger import JobStretch, Ledger, Settled, Uses, pack, unpack
from nodetide.model.node import IN_SERVICE, Node, Owner
from nodetide.model.record import R, changed
from nodetide.model.sequences import chunks
from nodetide.model.template import DAY, HOUR, MINUTE, TemplateSet
from nodetide.ports import Archive, Store
from nodetide.rules.jobs import looks
from nodetide.rules.jobs.journal import Journal
from nodetide.rules.money import ledgers, uses
from nodetide.rules.money.ledgers import BudgetScope
from nodetide.workflows import books, job_records
from nodetide.workflows.archive import archive_index
from nodetide.workflows.archive.history import Query, archived
from nodetide.workflows.set_aside import TolerantStore
from nodetide.workflows.writing import drop

PART_BYTES, PARTS_A_WRITE = 250_000, 10  # As text, they fit an item of 400 KB and a write of 4 MB.
LATEST_RUN = 15 * MINUTE  # The runs that ended so long before an agent's last whole look are all in.
LONGEST_LAG = 6 * HOUR  # Of an accounting. Each pass reads the runs of that time again.
DAYS_A_READ = 7  # Of nodes. Each read goes through every object that has a node which lived in that time.
# Of the objects that begin in that time. A read that is cut off is lost, so the first is short.
OBJECTS_AT_FIRST, MOST_OBJECTS = 4, 32
LONGEST_LOOK_BACK = 35 * DAY


class Sources(NamedTuple):
    store: TolerantStore
    archive: Archive
    now: Callable[[], float] = time.time
    check_time: Callable[[], None] = lambda: None


class Table(NamedTuple):
    nodes: Sequence[Node]
    unread: tuple[str, ...]  # The ids of the others.


class StoredLedger(NamedTuple):
    ledger: Ledger | None  # None if there is none, or none that can be read.
    parts: Sequence[LedgerPart]


def replaceable(store: TolerantStore, blank: R) -> R:
    """A record that can be worked out again. An unreadable one is blank, and a write replaces it."""
    try:
        return store.strict.get(type(blank), blank.id) or blank
    except Unreadable as error:
        if not error.version:
            store.met[error.kind, error.id] = error
            raise
        return changed(blank, version=error.version)


def read(store: TolerantStore) -> StoredLedger:
    for _ in range(2):  # A listing may have met a write halfway.
        unread: list[Unreadable] = []
        parts = [*store.strict.scan(LedgerPart, skip=unread.append)]
        parts += [replaceable(store, LedgerPart(id=error.id)) for error in unread]
        if (
            ledger := unpack(b"".join(part.data for part in sorted(parts, key=lambda part: part.id)))
        ) or not parts:
            break
    return StoredLedger(ledger, parts)


def write(store: TolerantStore, before: StoredLedger, ledger: Ledger) -> None:
    """Raises Conflict if it has changed since it was read."""
    data, old = pack(ledger), {part.id: part for part in before.parts}
    parts = []
    for number, start in enumerate(range(0, len(data), PART_BYTES)):
        part = old.pop(f"{number:04d}", LedgerPart(id=f"{number:04d}"))
        parts.append(changed(part, data=data[start : start + PART_BYTES]))
    for chunk in chunks(parts, PARTS_A_WRITE):
        store.write(chunk, [*old.values()])
        old = {}


def forget(store: TolerantStore) -> None:
    drop(store, [one for one in (*read(store).parts, replaceable(store, Spend())) if one.version])


def table_nodes(store: Store) -> Table:
    unread: list[Unreadable] = []
    return Table(store.list(Node, skip=unread.append), tuple(sorted(error.id for error in unread)))


def runs_between(sources: Sources, since: float, until: float) -> dict[str, list[JobRun]]:
    """By node id."""
    found: dict[str, list[JobRun]] = {}
    for run in job_records.stream(sources.store, sources.archive, since, until):
        sources.check_time()
        found.setdefault(run.node, []).append(run)
    return found


def steps(
    sources: Sources, templates: TemplateSet, wanted: Sequence[BudgetScope], old: Ledger | None
) -> Iterator[Ledger]:
    """The ledger after each step, of a day at most. Any may be stored, and the last is up to date."""
    now = sources.now()
    # The table first: a node that leaves it meanwhile is in the archive by the time that is listed.
    table, shared = table_nodes(sources.store), ledgers.of_accounts(wanted)
    runs_known = _runs_known_until(sources.store, table.nodes, now) if shared else math.inf
    due = min(ledgers.due(templates, now), runs_known)
    ledger = _opened(sources.archive, old, wanted, table, due, now)
    ledger = _with_uses(sources, ledger, shared, table)
    ledger = _with_summaries(sources, ledger, ledgers.edges(wanted), table.nodes)
    throughs = [ledger.settled[scope.basis].through for scope in wanted]
    due = max(due, ledger.floor, *throughs)
    last = max(due, min(runs_known, now - LATEST_RUN)) if shared else due
    reached = min((*throughs, ledger.uses.through if ledger.uses else due))
    whole = books.reader(sources.store, sources.archive, ledgers.edges(wanted)[0])
    starts, objects = sorted(began for began, _ in _spans(sources.archive, reached)), OBJECTS_AT_FIRST
    while True:
        sources.check_time()
        read_until = min(
            last, reached + DAYS_A_READ * DAY, *starts[bisect_right(starts, reached) :][objects:]
        )
        objects = min(2 * objects, MOST_OBJECTS)
        gone = _archived_nodes(sources, reached, read_until, table)
        # A live node's oldest charges are of use only to a count that begins again.
        nodes = [
            node if node.ended_at is None and 0 < node.bill.moved_until <= reached else whole(node)
            for node in (*table.nodes, *gone)
        ]
        while True:
            reached = min(read_until, reached + DAY)
            if (used := ledger.uses) and used.through < reached:
                runs = runs_between(sources, used.through, reached) if any(map(_is_shared, nodes)) else {}
                ledger = changed(ledger, uses=uses.extended(used, nodes, runs, reached))
            ledger = ledgers.settled(ledger, wanted, nodes, table.unread, min(reached, due))
            yield changed(ledger, whole_at=now) if reached >= last else ledger
            if reached >= read_until:
                break
        if reached >= last:
            return


def _is_shared(node: Node) -> bool:
    return plugins.traits(node.owner).has_agent


def _spans(archive: Archive, since: float) -> list[tuple[float, float]]:
    """Of each object that may hold a record which ended after this time."""
    keys = archive_index.objects(archive, start_after=history.partition(max(0, since)))
    return [span for span in map(history.span, keys) if span[1] >= since]


def _opened(
    archive: Archive, old: Ledger | None, wanted: Sequence[BudgetScope], table: Table, due: float, now: float
) -> Ledger:
    """With an entry for each budget's period."""
    ledger = old or Ledger()
    entries = {scope.basis: one for scope in wanted if (one := ledgers.entry(ledger, scope))}
    if new := [scope for scope in wanted if scope.basis not in entries]:
        spans = _spans(archive, since := min(due, ledgers.edges(new)[0]))
        if old is None:  # Records may have left the table sooner than they would now.
            floor = max((end + 1 for _, end in spans if end < math.inf), default=since)
            ledger = Ledger(floor=min(floor, now))
        first = min((due, *(began for began, _ in spans), *map(history.began, table.nodes)))
        for basis, _, (since, _) in new:
            skipped = dict.fromkeys(table.unread, since)
            entries[basis] = Settled(since=since, through=min(max(since, first), due), skipped=skipped)
    return changed(ledger, settled=ledger.settled | entries)


def _with_uses(sources: Sources, ledger: Ledger, wanted: Sequence[BudgetScope], table: Table) -> Ledger:
    """They are begun again if a new budget needs what they have left out."""
    if not wanted:
        return changed(ledger, uses=None)
    edges = ledgers.edges(wanted)
    if ledger.uses and ledgers.has_uses(ledger, wanted):
        return changed(ledger, uses=changed(ledger.uses, edges=edges))
    through = min(ledger.settled[scope.basis].through for scope in wanted)
    births = [began for began, _ in _spans(sources.archive, through)]
    births += map(history.began, filter(_is_shared, table.nodes))
    since = min(through, max(edges[0], min(births, default=through)))
    older = (*table.nodes, *_archived_nodes(sources, since, since, table))
    last_jobs = _last_jobs(sources, [*filter(_is_shared, older)], since)
    return changed(ledger, uses=Uses(through=since, edges=edges, kept_from=through, nodes=last_jobs))


def _last_jobs(sources: Sources, nodes: Sequence[Node], moment: float) -> dict[str, tuple[JobStretch, ...]]:
    """The account of each node's last job before this moment, which pays for a period that has none."""
    found: dict[str, tuple[JobStretch, ...]] = {}
    until, sought = moment, [node for node in nodes if (node.ended_at or math.inf) > moment]
    while sought := [node for node in sought if node.id not in found and history.began(node) < until]:
        runs = runs_between(sources, until - DAY, until)
        for node in sought:
            if own := [run for run in runs.get(node.id, ()) if run.since < until]:
                last = max(own, key=lambda run: (run.until or math.inf, run.since, run.job))
                found[node.id] = (JobStretch(until - DAY, last.account, {}),)
        if (until := until - DAY) <= moment - LONGEST_LOOK_BACK:
            break
    return found


def _with_summaries(
    sources: Sources, ledger: Ledger, edges: Sequence[float], table: Sequence[Node]
) -> Ledger:
    whole, found = books.reader(sources.store, sources.archive, edges[0]), {}
    for node in table:
        if node.bill.moved_until > edges[0]:
            sources.check_time()
            known = ledgers.summary_for(node, ledger.summaries, edges)
            found[node.id] = known or ledgers.summary(whole(node), node.bill.moved_until, edges)
    return changed(ledger, summaries=found)


def _runs_known_until(store: Store, table: Sequence[Node], now: float) -> float:
    """While an agent is away, or its scheduler's accounting is, some runs are yet to come."""
    until, journals = math.inf, job_records.journals(store)
    for owner in (owner for owner in Owner if plugins.traits(owner).shows_jobs):
        journal = journals.get(owner) or Journal(owner, ())
        own = (node for node in table if node.owner is owner)
        if any(node.state in IN_SERVICE or looks.is_awaited(node, journal, now) for node in own):
            until = min(until, max(journal.through, journal.progress.seen_at - LONGEST_LAG))
    return max(until - LATEST_RUN, now - looks.LONGEST_WAIT)


def _archived_nodes(sources: Sources, since: float, until: float, table: Table) -> list[Node]:
    """The last copy of each that lived between the two times, unless the table has it too."""
    seen, found = set(map(history.identity, table.nodes)), []
    for item in archived(sources.archive, Query(since=since, until=until)):
        sources.check_time()
        if isinstance(item, Node) and item.id not in table.unread and history.identity(item) not in seen:
            seen.add(history.identity(item))
            found.append(item)
    return found
