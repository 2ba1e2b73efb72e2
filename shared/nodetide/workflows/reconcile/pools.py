"""A pass over one template's nodes: review each, set the brake by what was found, and store. And counting."""

import contextlib
import logging
from collections.abc import Iterable, Mapping, Sequence, Set

from nodetide.model import scale
from nodetide.model.ending import EndReason
from nodetide.model.errors import Conflict, Unreadable
from nodetide.model.node import Node, Proposal
from nodetide.model.node_parts import Activity
from nodetide.model.pool import Cluster, Pool
from nodetide.model.record import changed
from nodetide.model.request import Attempt, Request
from nodetide.model.template import Template
from nodetide.ports import Store
from nodetide.rules.ending import brake, rollouts
from nodetide.rules.ending.permit import is_braked
from nodetide.rules.launch.pools import Held, held_by, miscounted, recounted
from nodetide.rules.lifecycle import images
from nodetide.rules.review import PassInputs, reviewed
from nodetide.workflows.context import Context
from nodetide.workflows.nodes import NodeWriter
from nodetide.workflows.set_aside import STAND_IN
from nodetide.workflows.writing import read, update

log = logging.getLogger(__name__)

TICKS_A_CROWDED_COUNT = 15


def advance(
    ctx: Context, pool: Pool, nodes: Sequence[Node], inputs: PassInputs, outages: Set[str]
) -> list[Node]:
    """`outages` are the schedulers that have lost most of their hosts. Returns the nodes that changed."""
    now, policy, writer = ctx.now(), inputs.templates.policy_of(pool.id), NodeWriter(ctx, inputs.templates)
    pool = _with_rollout(ctx, pool, nodes, inputs.templates.templates.get(pool.id))
    inputs = inputs._replace(pool=pool)
    answers: list[tuple[Node, Proposal]] = []
    for node in nodes:
        if (answer := reviewed(node, inputs, policy, now)).node is not node or answer.intents:
            answers.append((node, answer))
    suspects = {
        node.id: intent.reason is EndReason.HOST_LOST and node.owner in outages
        for _, (node, intents) in answers
        for intent in intents
        if is_braked(node, intent, writer.guards(node, pool, now))
    }

    def set_brake(old: Pool) -> Pool:
        return changed(old, brake=brake.reviewed(old, len(suspects), now, is_outage=any(suspects.values())))

    if set_brake(pool) != pool and (suspects or not _is_blind(nodes, inputs)):
        pool = update(ctx.store, Pool(id=pool.id), set_brake)
    if pool.brake.latched_at is not None:
        log.warning('the brake of template "%s" is latched: %d machines look wrong', pool.id, len(suspects))
    # The oldest first, so that they are the ones that the disruption budget lets through. Idle ones use none
    # of that, and they make room at once for the machine that a rollout waits for.
    answers.sort(key=lambda pair: (pair[0].host.activity is Activity.BUSY, pair[0].launched_at))
    return writer.store(answers)


def _with_rollout(ctx: Context, pool: Pool, nodes: Sequence[Node], template: Template | None) -> Pool:
    """It is written when a rollout begins, is proven and ends, and not for each machine."""

    def brought_up(old: Pool) -> Pool:
        in_use = {node.machine.image for node in nodes if node.ended_at is None} if old.images.former else ()
        rollout = rollouts.reviewed(old, template, nodes, ctx.now()) if template else old.rollout
        return changed(old, images=images.pruned(old.images, in_use), rollout=rollout)

    return pool if brought_up(pool) == pool else update(ctx.store, Pool(id=pool.id), brought_up)


def open_attempts(store: Store, requests: Iterable[Request]) -> list[Attempt]:
    """A request does not end while it has one."""
    unfinished = [request.id for request in requests if request.ended_at is None and request.attempts]
    return [attempt for id in unfinished for attempt in store.list(Attempt, f"{id}/") if attempt.open]


def fix_counts(ctx: Context, stored: Mapping[str, Pool], nodes: Sequence[Node], held: Iterable[Held]) -> None:
    """Counts go wrong when a record is set aside or deleted. What the pass has read is only a hint."""
    due = was_due = set(read(ctx.store, Cluster()).uncounted)
    unread = {name for name, pool in stored.items() if pool.version == STAND_IN}
    # A crowded table changes while it is read, so every pass would find a hint, and read it again.
    is_time = len(nodes) <= scale.CROWDED or ctx.now() // ctx.tick % TICKS_A_CROWDED_COUNT == 0
    if (due | (miscounted(stored.values(), nodes, held) if is_time else set())) - unread:
        with contextlib.suppress(Conflict, Unreadable):
            _recount(ctx)
            due = set()
    if due | unread != was_due:
        update(ctx.store, Cluster(), lambda old: changed(old, uncounted=tuple(sorted(due | unread))))


def _recount(ctx: Context) -> None:
    """The pools are read first, so any change to a count since then makes the write fail."""
    stored, store = {pool.id: pool for pool in ctx.store.list(Pool)}, ctx.store.strict
    attempts = open_attempts(store, requests := store.list(Request))
    counted = recounted(stored.values(), store.scan(Node), attempts, requests)
    # What passes from a request to an attempt, and on to a node, changes no count.
    if held_by(attempts, requests) != held_by(open_attempts(store, again := store.list(Request)), again):
        raise Conflict("a launch moved on while the pools were being counted")
    for pool in counted.values():
        if pool != stored.get(pool.id) and pool.version != STAND_IN:
            ctx.store.write([pool])
            log.warning('template "%s" is counted again: %s', pool.id, pool.used)


def _is_blind(nodes: Sequence[Node], inputs: PassInputs) -> bool:
    """A pass that could not look, or could not check the queue, has not seen a brake's signal clear."""
    read = {name for name, listing in inputs.listings.items() if listing.complete_since is not None}
    return any(n.provider not in read or (n.exit.pending and n.id not in inputs.confirmed) for n in nodes)
