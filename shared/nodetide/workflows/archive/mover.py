"""The archive_history function: move records that have long been over to the archive.

It holds a round of records at a time, and the ids of the requests that stay, however large the backlog is.
A table that is still crowded after that is swept again with a short retention, since a pass holds every node.
"""

import dataclasses
import itertools
import logging
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeVar

from nodetide.model import history, ids, scale
from nodetide.model.action import Action
from nodetide.model.agent import PowerState
from nodetide.model.approval import Approval
from nodetide.model.errors import Conflict, NodetideError
from nodetide.model.history import Historic
from nodetide.model.node import Node, Tombstone
from nodetide.model.pool import Watch
from nodetide.model.record import Record, changed
from nodetide.model.request import Attempt, Request, Return
from nodetide.model.sequences import chunks, grouped
from nodetide.model.template import DAY, HOUR, TemplateSet
from nodetide.ports import MAX_WRITE
from nodetide.rules.jobs import looks
from nodetide.rules.lifecycle import retention
from nodetide.workflows import books, catalog, counting, job_records
from nodetide.workflows.archive import archive_index, job_mover
from nodetide.workflows.context import Context, OutOfTime
from nodetide.workflows.nodes import MOST_SINGLY
from nodetide.workflows.set_aside import MOST_REMEMBERED
from nodetide.workflows.writing import drop, update

log = logging.getLogger(__name__)

RECORDS_A_ROUND = 2000
DELETES_A_WRITE = 25  # Each node may leave a tombstone, and a write holds 4 MB of records.
MOVING_SHARE = 0.85  # Of a run's time. The rest is kept for indexing what was moved.

T = TypeVar("T", bound=Record)


def run(ctx: Context) -> int:
    """Returns how many records left the table."""
    current, templates = catalog.load(ctx.store)
    now = ctx.now()
    mover = _Mover(dataclasses.replace(ctx, deadline=now + (ctx.deadline - now) * MOVING_SHARE))
    store = mover.ctx.store
    try:
        recent = _sweep(mover, templates, now)
        if mover.nodes_staying > scale.CROWDED:
            # A key must stop a repeated launch for as long as the site has set.
            keyed = {request.id for request in store.scan(Request) if ids.is_keyed(request.id)}
            _sweep(mover, retention.when_crowded(templates), now, keyed)
        if not templates.holds:  # Or some of the prices would be missing for good.
            books.keep_old_prices(store, ctx.archive)
        _drop(mover.ctx, (s for s in store.scan(Tombstone) if now >= (s.expires_at or math.inf)))
        _drop(mover.ctx, (a for a in store.scan(Approval) if now - a.sent_at > retention.APPROVAL_LIFE))
        job_mover.run(mover.ctx)
        if not store.has_met(Node, Request, Attempt):  # Such a record may need what these would remove.
            _drop_power_states(mover.ctx, templates, now)
            _tidy(mover.ctx, catalog.providers(current, ctx), recent)
    except OutOfTime:
        log.info("out of time; the next run goes on from here")
    if store.met:  # No pass reads the old ones by itself.
        met = {*store.met}
        update(
            store,
            Watch(),
            lambda w: changed(w, unreadable=tuple(sorted({*w.unreadable, *met})[:MOST_REMEMBERED])),
        )
    if mover.moved:
        log.info("archived %d records", mover.moved)
    _index(ctx, mover.months, check_all=now % DAY < HOUR)
    return mover.moved


class _Mover:
    """Gathers records into rounds, and moves them in the order given."""

    def __init__(self, ctx: Context) -> None:
        self.ctx = ctx
        self.moved = self.nodes_staying = 0
        self.months: set[str] = set()
        self._waiting: dict[tuple[str, str], Historic] = {}
        self._blocked: set[str] = set()

    def add(self, items: Sequence[Historic]) -> None:
        for item in items:
            if _request_of(item) not in self._blocked:
                self._waiting[item.kind, item.id] = item
            if len(self._waiting) >= RECORDS_A_ROUND:
                self.flush()

    def flush(self) -> None:
        # All of a request stays while any of it is set aside.
        self._blocked |= {id.partition("/")[0] for _, id in self.ctx.store.met}
        batch = [item for item in self._waiting.values() if _request_of(item) not in self._blocked]
        self._waiting = {}
        self.ctx.check_time()
        self.months |= {history.month(history.partition(item.ended_at or 0)) for item in batch}
        _put(self.ctx, batch)
        # Only now are these records safe. If we die here they are archived twice, and read once.
        self.ctx.store.announce(batch[:MOST_SINGLY])
        # A transaction costs double, so only a backlog is worth it.
        for chunk in chunks(batch, DELETES_A_WRITE if len(batch) > MOST_SINGLY else 1):
            self.ctx.check_time()
            self.moved += _delete(self.ctx, chunk, self._blocked)


def _sweep(mover: _Mover, templates: TemplateSet, now: float, kept: Iterable[str] = ()) -> list[Attempt]:
    """A request goes after all that belongs to it. Returns the attempts whose parameters are still of use."""
    ctx, store = mover.ctx, mover.ctx.store
    held = set(kept)  # Requests of which something stays.
    recent: list[Attempt] = []
    journals, is_settled = job_records.journals(store), counting.ahead_of_archive(ctx, templates)
    for nodes in _batches(ctx, store.scan(Node)):
        old = [node for node in nodes if retention.is_old(node, templates, now) and is_settled(node)]
        old = [node for node in old if not looks.is_awaited(node, journals.get(node.owner), now)]
        requests = store.get_many(Request, (node.request for node in old if node.request))
        own = store.get_many(Attempt, (node.purpose.attempt for node in old if node.purpose.attempt))
        leaving = retention.settled_nodes(old, requests.values(), own.values())
        held |= _requests_left(nodes, leaving)
        mover.nodes_staying += len(nodes) - len(leaving)
        mover.add(leaving)
        books.move_old_parts(ctx, nodes)
    for attempts in _batches(ctx, store.scan(Attempt), together=lambda attempt: attempt.request):
        # Only an open attempt can be replayed. What a recent one used will probably be used again.
        recent += [a for a in attempts if a.open or now - a.created_at < HOUR]
        free = [attempt for attempt in attempts if attempt.request not in held]
        requests = store.get_many(Request, (attempt.request for attempt in free))
        # A machine may have joined an attempt since the nodes were read.
        named = store.get_many(Node, (id for attempt in free for id in attempt.nodes)).values()
        held |= {node.request for node in named if not retention.is_old(node, templates, now)}
        held |= {a.request for a in free if any((Node.kind, id) in store.met for id in a.nodes)}
        stale = retention.stale_launches(list(requests.values()), attempts, held, templates, now)
        held |= _requests_left(attempts, stale)
        mover.add(stale)
    for launches in _batches(ctx, store.scan(Request)):  # Those with no attempts are left to do.
        mover.add(retention.stale_launches(launches, (), held, templates, now))
    for parts in _batches(ctx, store.scan(Return), together=lambda part: part.request):
        mover.add(retention.stale_returns(parts, templates, now))
    for actions in _batches(ctx, store.scan(Action)):
        mover.add([action for action in actions if retention.is_old(action, templates, now)])
    mover.flush()
    return recent


def _batches(
    ctx: Context,
    records: Iterable[T],
    together: Callable[[T], str] = lambda record: record.id,
    size: int = 500,
) -> Iterator[list[T]]:
    batch: list[T] = []
    for _, alike in itertools.groupby(records, together):
        batch += alike
        if len(batch) >= size:
            ctx.check_time()
            yield batch
            batch = []
    if batch:
        ctx.check_time()
        yield batch


def _requests_left(items: Sequence[Node | Attempt], leaving: Sequence[Historic]) -> set[str]:
    gone = {item.id for item in leaving}
    return {item.request for item in items if item.id not in gone}


def _request_of(item: Historic) -> str:
    return item.id if isinstance(item, Request | Action) else item.request or item.id


def _put(ctx: Context, items: Sequence[Historic]) -> None:
    """A full round is split by length of life, or a few long lives would be in every object of a large
    fleet, and a reader who wants one moment would have to read days.
    """

    def kind(item: Historic) -> tuple[str, int]:
        ended = item.ended_at or 0
        hours = (ended - history.reaches_back_to(item)) / HOUR if len(items) > RECORDS_A_ROUND / 2 else 0
        return history.partition(ended), int(math.log(max(1, hours), 4))

    for alike in grouped(items, kind).values():
        data = history.pack(map(history.without_secrets, alike))
        ctx.archive.put(history.object_key(alike, ctx.now(), ctx.token()), data)


def _index(ctx: Context, months: set[str], check_all: bool) -> None:
    """Once a day every month is checked, for what a run that died left out. Until then it is only slower."""
    try:
        others = set(map(history.month, archive_index.objects(ctx.archive))) - months if check_all else ()
        for month in (*sorted(months), *sorted(others, reverse=True)):
            archive_index.catch_up(ctx, month)
    except NodetideError as error:
        log.warning("the archive's index is behind, and a later run will fix it: %s", error)


def _delete(ctx: Context, items: Sequence[Historic], blocked: set[str]) -> int:
    """A record that has changed since it was read stays, and keeps its request, for the next run."""
    items = [item for item in items if _request_of(item) not in blocked]
    if not items:
        return 0
    tombstones = [stone for item in items if (stone := retention.tombstone(item, ctx.now()))]
    # A machine that was believed gone, and came back, has left one before.
    earlier = ctx.store.get_many(Tombstone, (stone.id for stone in tombstones))
    tombstones = [changed(stone, version=earlier.get(stone.id, stone).version) for stone in tombstones]
    try:
        ctx.store.write(tombstones, items)
    except Conflict:
        if len(items) > 1:
            return sum(_delete(ctx, [item], blocked) for item in items)
        blocked.add(_request_of(items[0]))
        return 0
    return len(items)


def _drop(ctx: Context, records: Iterable[Record]) -> None:
    for batch in _batches(ctx, records, size=MAX_WRITE):
        drop(ctx.store, batch)


def _drop_power_states(ctx: Context, templates: TemplateSet, now: float) -> None:
    """Slurm's agent reads every slot in every round, so those of names long out of use must not stay."""
    spent = [
        slurm_node
        for slurm_node in ctx.store.scan(PowerState)
        if retention.is_spent(slurm_node, templates, now)
    ]
    if not spent:
        return
    # A slot is what ends its name's machine, and a request may yet get one.
    named = {name for request in ctx.store.scan(Request) for name in request.slurm_nodes}
    named |= {node.power.name for node in ctx.store.scan(Node)}
    _drop(ctx, (slurm_node for slurm_node in spent if slurm_node.id not in named))


def _tidy(ctx: Context, providers: Sequence[str], attempts: Sequence[Attempt]) -> None:
    for name in providers:
        ctx.check_time()
        try:
            ctx.provider(name).tidy(attempt.parameters for attempt in attempts if attempt.provider == name)
        except NodetideError as error:
            log.warning("could not tidy up after %s: %s", name, error)
