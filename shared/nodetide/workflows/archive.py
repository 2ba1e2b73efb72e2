"""The archive_history function: move records that have long been over to the archive."""

import logging
import math
from collections.abc import Sequence

from nodetide.model import history
from nodetide.model.errors import Conflict, NodetideError
from nodetide.model.history import Historic
from nodetide.model.node import Node, Tombstone
from nodetide.model.record import FORMAT
from nodetide.model.request import Attempt, Request, Return
from nodetide.model.template import HOUR
from nodetide.ports import MAX_WRITE
from nodetide.rules import retention
from nodetide.workflows import catalog
from nodetide.workflows.context import Context, OutOfTime
from nodetide.workflows.writing import chunks, grouped

log = logging.getLogger(__name__)

RECORDS_A_ROUND = 2000
DELETES_A_WRITE = 25  # Each node may leave a tombstone, and a write holds 4 MB of records.


def run(ctx: Context) -> int:
    """Returns how many records left the table."""
    current, templates = catalog.load(ctx.store)
    store = ctx.store
    requests, attempts, nodes = store.list(Request), store.list(Attempt), store.list(Node)
    stale = retention.stale(requests, attempts, nodes, store.list(Return), templates, ctx.now())
    # Writing a newer release's record to the archive would drop the fields that we do not know.
    blocked = {_request_of(item) for item in stale if item.format > FORMAT}
    moved = 0
    try:
        for batch in chunks([item for item in stale if _request_of(item) not in blocked], RECORDS_A_ROUND):
            ctx.check_time()
            _put(ctx, batch)
            # Only now are these records safe. If we die here they are archived twice, and read once.
            for chunk in chunks(batch, DELETES_A_WRITE):
                ctx.check_time()
                moved += _delete(ctx, chunk, blocked)
        _drop_tombstones(ctx)
        # Only an open attempt can be replayed. What a recent one used will probably be used again.
        recent = [a for a in attempts if a.open or ctx.now() - a.created_at < HOUR]
        _tidy(ctx, catalog.providers(current, ctx), recent)
    except OutOfTime:
        log.info("out of time; the next run goes on from here")
    if moved:
        log.info("archived %d records", moved)
    return moved


def _request_of(item: Historic) -> str:
    return item.id if isinstance(item, Request) else item.request or item.id


def _put(ctx: Context, items: Sequence[Historic]) -> None:
    for partition, alike in grouped(items, lambda item: history.partition(item.ended_at or 0)).items():
        ctx.archive.put(f"{partition}{ctx.now():.0f}-{ctx.token()[:12]}.jsonl.gz", history.pack(alike))


def _delete(ctx: Context, items: Sequence[Historic], blocked: set[str]) -> int:
    """A record that has changed since it was read stays, and keeps its request, for the next run."""
    items = [item for item in items if _request_of(item) not in blocked]
    if not items:
        return 0
    tombstones = [stone for item in items if (stone := retention.tombstone(item, ctx.now()))]
    try:
        ctx.store.write(tombstones, items)
    except Conflict:
        if len(items) > 1:
            return sum(_delete(ctx, [item], blocked) for item in items)
        blocked.add(_request_of(items[0]))
        return 0
    return len(items)


def _drop_tombstones(ctx: Context) -> None:
    expired = [stone for stone in ctx.store.list(Tombstone) if ctx.now() >= (stone.expires_at or math.inf)]
    for chunk in chunks(expired, MAX_WRITE):
        try:
            ctx.store.write(delete=chunk)
        except Conflict:
            return


def _tidy(ctx: Context, providers: Sequence[str], attempts: Sequence[Attempt]) -> None:
    for name in providers:
        ctx.check_time()
        try:
            ctx.provider(name).tidy(attempt.parameters for attempt in attempts if attempt.provider == name)
        except NodetideError as error:
            log.warning("could not tidy up after %s: %s", name, error)
