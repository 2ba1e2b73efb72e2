"""Reading how far a request has come, and storing what follows from that."""

import logging
from collections.abc import Sequence
from typing import NamedTuple

from nodetide.model.messages import Continue
from nodetide.model.node import Node
from nodetide.model.request import Attempt, Request
from nodetide.ports import Store
from nodetide.rules import requests
from nodetide.workflows.context import Context
from nodetide.workflows.writing import retrying

log = logging.getLogger(__name__)


class Progress(NamedTuple):
    request: Request
    attempts: Sequence[Attempt]


def read(store: Store, request_id: str) -> Progress | None:
    """The request is read first. Every new attempt writes it, so writing it proves that none was missed."""
    request = store.get(Request, request_id)
    if request is None:
        return None
    return Progress(request, store.list(Attempt, f"{request_id}/") if request.attempts else ())


def read_nodes(store: Store, attempts: Sequence[Attempt]) -> list[Node]:
    found = store.get_many(Node, [id for attempt in attempts for id in attempt.nodes])
    return requests.own_nodes(attempts, found)


def review(ctx: Context, request_id: str) -> bool:
    """Bring a request up to date, and end it if it is over. Returns whether a launch step is due."""

    def once() -> bool:
        progress = read(ctx.store, request_id)
        if progress is None or progress.request.ended_at is not None:
            return False
        before, attempts = progress
        nodes = read_nodes(ctx.store, attempts)
        now = ctx.now()
        request = requests.reviewed(before, attempts, nodes, now)
        launching = requests.is_launching(request, attempts)
        if request != before:
            ctx.store.write([request])
            counts = requests.counts(nodes, requests.shortfall(request, attempts) if launching else 0)
            extra = {"request_id": request.id, "counts": counts}
            log.info("%s is %s (%s) %s", request.id, request.state, counts, request.message, extra=extra)
        return launching and now >= request.retry_at

    return retrying(once)


def nudge(ctx: Context, request_id: str) -> None:
    if review(ctx, request_id):
        ctx.send(Continue(sent_at=ctx.now(), request=request_id))
