"""Reading how far a request has come, and storing what follows from that."""

import contextlib
import logging
import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from nodetide.model.ending import EndReason
from nodetide.model.errors import Unreadable
from nodetide.model.messages import Continue
from nodetide.model.node import Node, NodeState, Proposal
from nodetide.model.pool import Cluster, Pool
from nodetide.model.record import changed
from nodetide.model.request import Attempt, Request
from nodetide.model.sequences import grouped
from nodetide.model.template import TemplateSet
from nodetide.model.usage import NOTHING
from nodetide.ports import Store
from nodetide.rules.applications import lifecycle
from nodetide.rules.demand.powers import named_requests
from nodetide.rules.ending.reasons import intent
from nodetide.rules.launch import all_or_nothing, breaker, cooldowns, defects, pools, requests, status
from nodetide.rules.launch.attempts import refused_late
from nodetide.workflows.context import Context
from nodetide.workflows.nodes import NodeWriter
from nodetide.workflows.set_aside import TolerantStore
from nodetide.workflows.writing import as_stored, retrying, update

log = logging.getLogger(__name__)

LONGEST_DELAY = 900


class Progress(NamedTuple):
    request: Request
    attempts: Sequence[Attempt]


def read(store: TolerantStore, request_id: str) -> Progress | None:
    """The request is read first. Every new attempt writes it, so writing it proves that none was missed."""
    request = store.get(Request, request_id)
    if request is None:
        return None
    return Progress(request, store.strict.list(Attempt, f"{request_id}/") if request.attempts else ())


def read_nodes(store: Store, attempts: Sequence[Attempt]) -> list[Node]:
    found = store.get_many(Node, [id for attempt in attempts for id in attempt.nodes])
    return requests.own_nodes(attempts, found)


def pools_holding(before: Request, after: Request, pool: Callable[[str], Pool]) -> list[Pool]:
    """The pools that must be written with this change to the room that an application holds."""
    old, new = (request.execution.held if request.execution else {} for request in (before, after))
    shifts = {name: new.get(name, NOTHING) - old.get(name, NOTHING) for name in (*old, *new)}
    moved = [(pool(name), shift) for name, shift in shifts.items() if shift != NOTHING]
    return [pools.holding(item, shift, after.account) for item, shift in moved]


def store(ctx: Context, before: Request, after: Request) -> None:
    ctx.store.write(
        [after, *pools_holding(before, after, lambda name: ctx.store.get(Pool, name) or Pool(id=name))]
    )


def review(ctx: Context, templates: TemplateSet, request_id: str) -> Progress | None:
    """Bring a request up to date, and end it if it is over. Returns it if it has a launch step ahead."""
    return retrying(partial(_review, ctx, templates, request_id))


def _review(ctx: Context, templates: TemplateSet, request_id: str) -> Progress | None:
    progress = read(ctx.store, request_id)
    if progress is None or progress.request.ended_at is not None:
        return None
    before, attempts = progress
    nodes, now = read_nodes(ctx.store.strict, attempts), ctx.now()  # One left out would seem to be over.
    # Before the request, which may launch again as soon as it knows of the loss.
    refused = grouped((node for node in nodes if node.machine.refusal), lambda node: node.purpose.attempt)
    attempts = [_learn(ctx, one, refused[one.id]) if one.id in refused else one for one in attempts]
    if before.application:
        request = lifecycle.reviewed(before, attempts, nodes, templates.cluster, now)
        has_step = lifecycle.has_step(request, attempts, nodes)
    else:
        request = requests.reviewed(before, attempts, nodes, now)
        request = named_requests.reviewed(request, nodes) if request.together else request
        has_step = requests.has_step(request, attempts)
    if request.together and request.halted and not request.cancelled:
        note_shortage(ctx, templates, request, attempts)  # First: no review follows the one that ends it.
    if request != before:
        store(ctx, before, request)
        request = as_stored(request)
        view = status.of_launch(request, attempts, {node.id: node for node in nodes})
        state = view.application.state if view.application else view.state
        extra = {"request_id": request.id, "counts": str(view.counts)}
        log.info("%s is %s (%s) %s", request.id, state, view.counts, request.message, extra=extra)
    if leftovers := [
        *lifecycle.leftovers(request, attempts, nodes),
        *named_requests.leftovers(request, nodes),
    ]:
        wish = intent(EndReason.CANCELLED if request.cancelled else EndReason.ROLLED_BACK, request.message)
        boots = {node.ref for node in leftovers}
        NodeWriter(ctx, templates).update(
            leftovers, lambda n, _: Proposal(n, (wish,) if n.ref in boots else ())
        )

    def given_time(node: Node, now: float) -> Node:
        return named_requests.waiting_for_the_rest(node, request, templates.policy_of(node.template), now)

    if request.together and (due := [node for node in nodes if given_time(node, now) is not node]):
        NodeWriter(ctx, templates).update(due, given_time)
    return Progress(request, attempts) if has_step else None


def note_shortage(
    ctx: Context, templates: TemplateSet, request: Request, attempts: Sequence[Attempt]
) -> None:
    miss = all_or_nothing.miss_of(request, attempts)
    if miss and (template := templates.templates.get(miss.template)):
        update(
            ctx.store,
            Pool(id=template.name),
            lambda old: all_or_nothing.after_miss(old, template, miss, ctx.now()),
        )


def _learn(ctx: Context, before: Attempt, refused: Sequence[Node]) -> Attempt:
    """A refusal that shows only after the launch call teaches the same as one in its reply."""
    now = ctx.now()
    if (attempt := refused_late(before, refused, now)) == before:
        return before

    def taught(pool: Pool) -> Pool:
        state = breaker.probe_missed(pool.breaker, now) if attempt.probe else pool.breaker
        return changed(defects.after_attempt(pool, attempt, now), breaker=state)

    with contextlib.suppress(Unreadable):  # They are only hints for others.
        update(ctx.store, Cluster(), lambda old: cooldowns.learned(old, attempt, now, late=True))
        update(ctx.store, Pool(id=attempt.template), taught)
    ctx.store.write([attempt])
    return as_stored(attempt)


def nudge(ctx: Context, templates: TemplateSet, request_id: str, ahead: float = 0.0) -> None:
    """Review a request, and send for its next step if that is due. The pass looks a tick `ahead`."""
    with contextlib.suppress(Unreadable):  # The pass raises the alarm.
        if state := review(ctx, templates, request_id):
            request = state.request
            if request.retry_at <= ctx.now() + (ahead if request.left_to_pass else 0):
                come_back(ctx, request_id, request.retry_at)


def come_back(ctx: Context, request_id: str, at: float, hops: int = 0) -> None:
    delay = min(LONGEST_DELAY, math.ceil(max(0.0, at - ctx.now())))
    ctx.send(Continue(sent_at=ctx.now(), request=request_id, hops=hops), delay)


def follow(ctx: Context, templates: TemplateSet, request_id: str, moved: Sequence[Node]) -> int:
    """Nudge a request if these nodes of it can have changed its course. A nudge reads all its nodes.

    Returns the units that it asks for, if it goes on as it was, and otherwise 0.
    """
    request = ctx.store.get_many(Request, [request_id]).get(request_id)
    if request is None or request.ended_at is not None:
        return 0
    if requests.is_affected_by(request, moved) or not _goes_on(ctx, request):
        nudge(ctx, templates, request_id)
        return 0
    return sum(group.total for group in request.groups)


def _goes_on(ctx: Context, request: Request) -> bool:
    """Whether it has a step ahead that somebody will come back for, or else a machine that still boots."""
    if not request.halted and ctx.now() < request.retry_at and request.rate_limited_since is not None:
        return True
    attempts = ctx.store.list(Attempt, f"{request.id}/")
    if requests.has_step(request, attempts):
        return ctx.now() < request.retry_at or any(attempt.open for attempt in attempts)
    newest_first = (node for attempt in reversed(attempts) for node in read_nodes(ctx.store, [attempt]))
    return any(node.state is NodeState.BOOTING for node in newest_first)
