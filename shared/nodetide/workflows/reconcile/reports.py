"""What the scheduler says it holds, and the wait for what it may have said of a pending termination."""

import contextlib
import logging
from collections.abc import Iterable, Iterator, Sequence

from nodetide.model import messages
from nodetide.model.errors import BadInput, NewerFormat, NodetideError, Unavailable, Unreadable
from nodetide.model.host_list import HostListState
from nodetide.model.messages import CallIn, Claim, Listed, Message, QueueBarrier, Report
from nodetide.model.node import Node, Owner, Tombstone, node_id
from nodetide.model.pool import Watch
from nodetide.model.record import changed
from nodetide.model.template import TemplateSet
from nodetide.rules.demand.asks import claims, host_lists
from nodetide.rules.ending import barriers
from nodetide.workflows import lookups
from nodetide.workflows.context import Context
from nodetide.workflows.nodes import NodeWriter
from nodetide.workflows.reconcile import call_in
from nodetide.workflows.writing import drop, update

log = logging.getLogger(__name__)


def take_claim(ctx: Context, templates: TemplateSet, claim: Claim) -> None:
    if claims.is_outdated(claim, note_scheduler(ctx, Owner.HOSTFACTORY)):
        return
    generations = dict(claim.nodes)
    unread: list[Unreadable] = []
    nodes = ctx.store.get_many(Node, generations, skip=unread.append).values()
    NodeWriter(ctx, templates).update(
        nodes, lambda node, now: claims.claimed(node, generations[node.id], now, untold=claim.untold)
    )
    if unread:  # So the claim is kept, as a dead letter in the end, for when its node can be read.
        raise unread[0]


def note_scheduler(ctx: Context, owner: Owner, known: Watch | None = None) -> Watch:
    """One write in a tick is precise enough for schedulerLostTimeout, however often the scheduler calls."""

    def heard(watch: Watch) -> Watch:
        is_due = (now := ctx.now()) > watch.heard_at.get(owner, 0)
        return changed(watch, heard_at=watch.heard_at | {owner.value: now + ctx.tick}) if is_due else watch

    return known if known and heard(known) is known else update(ctx.store, Watch(), heard)


def take_list(ctx: Context, templates: TemplateSet, listed: Listed) -> None:
    now = ctx.now()
    listed = changed(listed, after=min(listed.after, now))
    last = ctx.store.get(HostListState, "current") or HostListState()
    if host_lists.compared(last, listed) == last:  # Lists pile up in a slow queue, and each reads every node.
        return
    absent = host_lists.left_out(listed, lookups.all_known(ctx.store, node_id(listed.provider, "")))
    decisions = [
        (node, claims.left_out(node, templates.policy_of(node.template), listed.after, now))
        for node in absent
        if isinstance(node, Node)
    ]
    for node in NodeWriter(ctx, templates).store(decisions):
        if node.stray:
            extra = {"request_id": node.request, "machine_id": node.machine_id}
            log.warning("%s is a stray: the scheduler no longer lists it", node.machine_id, extra=extra)
    drop(ctx.store, [item for item in absent if isinstance(item, Tombstone)])
    update(ctx.store, HostListState(), lambda call: host_lists.compared(call, listed))


def take_barrier(ctx: Context, barrier: QueueBarrier) -> None:
    sent_at = min(barrier.sent_at, ctx.now())
    update(ctx.store, Watch(), lambda watch: barriers.came_back(watch, sent_at, ctx.now()))


def note_failure(ctx: Context) -> None:
    """A claim or a call-in goes back to the queue, where it hides. So every wait for one begins again."""
    with contextlib.suppress(NodetideError):  # Then no barrier can be stored either.
        update(ctx.store, Watch(), lambda watch: changed(watch, queue_moving_since=ctx.now()))


def confirm_silence(ctx: Context, templates: TemplateSet, nodes: Sequence[Node], watch: Watch) -> list[Node]:
    """Those of these nodes, read before this call, that no message can be about to save."""
    at_risk = [node for node in nodes if barriers.rests_on_the_queue(node)]
    sure = [node for node in nodes if not barriers.rests_on_the_queue(node)]
    if at_risk:
        try:
            if ctx.queues["events"].backlog():
                watch = update(ctx.store, Watch(), lambda old: changed(old, queue_busy_at=ctx.now()))
            # In each pass of the wait, since a redrive may have them back in the queue at the last.
            unread = _take_dead_letters(ctx, templates)
            sure += [node for node in at_risk if node.purpose.attempt not in unread]
        except (Unavailable, NewerFormat) as error:
            log.warning("cannot tell whether a claim or a call-in is waiting: %s", error)
    return [node for node in sure if barriers.has_waited(node, watch, ctx.now())]


def _take_dead_letters(ctx: Context, templates: TemplateSet) -> set[str]:
    """Returns the ids of the records that kept one from being applied."""
    unread = set()
    for message in list(_readable(dict.fromkeys(ctx.queues["events"].dead_letters()))):
        try:
            if isinstance(message, Claim):
                take_claim(ctx, templates, message)
            elif isinstance(message, Report):
                note_scheduler(ctx, message.scheduler)
            elif isinstance(message, CallIn):
                call_in.take_calls(ctx, templates, [message])
        except Unreadable as error:
            unread.add(error.id)
    return unread


def _readable(letters: Iterable[str]) -> Iterator[Message]:
    for letter in letters:
        with contextlib.suppress(BadInput):
            yield messages.decode(letter)
