"""Giving records to machines: those that a call returned, and those found later by their tags."""

import contextlib
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from nodetide.model.errors import Unreadable
from nodetide.model.machine import Machine, MachineState, Tag
from nodetide.model.node import Node, Proposal, node_id
from nodetide.model.pool import Cluster, Pool, Watch
from nodetide.model.record import Record, changed
from nodetide.model.request import Attempt, Request
from nodetide.model.sequences import chunks, grouped
from nodetide.model.template import TemplateSet
from nodetide.model.usage import NOTHING
from nodetide.rules.applications import starting
from nodetide.rules.ending import pauses
from nodetide.rules.launch import attempts, breaker, cooldowns, defects, pools, rate_limits
from nodetide.rules.lifecycle import observations, tags
from nodetide.rules.lifecycle.observations import Listing
from nodetide.workflows.context import Context
from nodetide.workflows.nodes import NODES_A_WRITE, Change, NodeWriter, commit
from nodetide.workflows.set_aside import STAND_IN
from nodetide.workflows.writing import read, retrying

Close = Callable[[Attempt, float], Attempt]


class Registered(NamedTuple):
    nodes: list[Node]
    copies: list[str]  # What would be the node ids of machines that only have a copy of our tags.


def if_all_seen(attempt: Attempt, now: float) -> Attempt:
    """Enough units are no proof: where weights differ, a lighter machine may still be unseen."""
    return attempt if attempt.held.machines else attempts.settled(attempt, now, complete=True)


def register(
    ctx: Context, templates: TemplateSet, attempt: Attempt, machines: Sequence[Machine], close: Close
) -> list[Node]:
    """Record an attempt's machines, and then its outcome. Returns the new nodes."""
    *early, last = list(chunks(machines, NODES_A_WRITE)) or [()]
    nodes: list[Node] = []
    for chunk in early:
        nodes += retrying(partial(_register_chunk, ctx, templates, attempt, chunk, lambda same, _: same))
    nodes += retrying(partial(_register_chunk, ctx, templates, attempt, last, close))
    NodeWriter(ctx, templates).send_marked(nodes)
    return nodes


def _register_chunk(
    ctx: Context, templates: TemplateSet, known: Attempt, machines: Sequence[Machine], close: Close
) -> list[Node]:
    before = ctx.store.get(Attempt, known.id)
    if before is None or before.token != known.token:
        return []  # The table was lost. The next listing adopts the machines.
    request = ctx.store.get(Request, before.request) if machines or before.member else None
    recorded = ctx.store.existing(Node, [node_id(before.provider, machine.id) for machine in machines])
    pool, policy = read(ctx.store, Pool(id=before.template)), templates.policy_of(before.template)
    writer, attempt, now = NodeWriter(ctx, templates), before, ctx.now()
    changes: list[Change] = []
    for machine in machines:
        is_over = machine.state is MachineState.TERMINATED and not attempt.open
        if (
            (is_over and not attempts.has_missed(before, machine))
            or node_id(before.provider, machine.id) in recorded
            or attempts.is_copy(machine, before, policy)
        ):
            continue
        attempt, (new, surplus) = attempts.registered(attempt, request, machine, now)
        # Marked before it is observed, a surplus machine never becomes anybody's.
        new = writer.decided(Proposal(new, surplus), pool, now)
        seen = observations.seen(new, machine, Listing(new.launched_at), policy, now)
        changes.append((None, writer.decided(seen, pool, now)))
    attempt = close(attempt, now)
    records: list[Record] = [attempt] if changes or attempt != before else []
    refund = starting.refund(request, attempt) if request and before.open else NOTHING
    if request and refund != NOTHING:
        records.append(starting.holding(request, attempt.template, refund))
    if before.open and not attempt.open:
        records += _update_cluster(ctx, before, attempt, now)

    def with_hold(pool: Pool) -> Pool:
        pool = pools.holding(pool, attempt.held - before.held, attempt.account, attempt.stands_in_for)
        pool = pools.holding(pool, refund, request.account) if request else pool
        pool = defects.after_attempt(pool, attempt, now) if before.open and not attempt.open else pool
        missed = before.open and not attempt.open and attempt.probe and not attempt.nodes
        return changed(pool, breaker=breaker.probe_missed(pool.breaker, now)) if missed else pool

    commit(
        ctx.store, changes, pool, templates.templates.get(before.template), now, *records, adjust=with_hold
    )
    return [node for _, node in changes]


def _update_cluster(ctx: Context, before: Attempt, attempt: Attempt, now: float) -> list[Record]:
    """What a settled attempt tells other requests: what ran out, and the launch tokens that it left."""
    unused = before.held.machines - (len(attempt.nodes) - len(before.nodes))
    if not unused and not attempt.refusals:
        return []
    stored = read(ctx.store, Cluster())
    cluster = rate_limits.refunded(
        cooldowns.learned(stored, attempt, now), rate_limits.launches(attempt.provider), unused
    )
    return [cluster] if cluster != stored else []


def register_found(
    ctx: Context, templates: TemplateSet, provider: str, machines: Sequence[Machine]
) -> Registered:
    """Record machines that a read of the cloud showed, and that had no node when the table was last read."""
    ours = [machine for machine in machines if machine.ours]
    stored = ctx.store.get_many(Attempt, filter(None, (machine.tags.get(Tag.ATTEMPT) for machine in ours)))
    by_token = {attempt.token: attempt for attempt in stored.values()}
    if any(Tag.TOKEN in machine.tags and Tag.ATTEMPT not in machine.tags for machine in ours):
        # Where a machine's name is its only tag, there is room for the token alone.
        by_token = {attempt.token: attempt for attempt in ctx.store.list(Attempt)}
    found = Registered([], [])
    for token, alike in grouped(ours, lambda machine: machine.tags.get(Tag.TOKEN, "")).items():
        unread = {id for kind, id in ctx.store.met if kind == Attempt.kind}
        if token not in by_token and unread and alike[0].tags.get(Tag.ATTEMPT) in (*unread, None):
            continue  # Its attempt may be one that is set aside.
        # An attempt's id can come round again, after archival or a lost table. Its token cannot.
        attempt = by_token.get(token)
        live = {node_id(provider, one.id): one for one in alike if one.state is not MachineState.TERMINATED}
        if attempt:
            policy = templates.policy_of(attempt.template)
            copies = {id for id, machine in live.items() if attempts.is_copy(machine, attempt, policy)}
        else:
            watch = read(ctx.store, Watch()) if live else Watch()
            known = live if watch.version == STAND_IN else watch.copies
            copies = {id for id, machine in live.items() if tags.is_copy(machine, id in known)}
        found.copies.extend(sorted(copies))
        genuine = [machine for id, machine in live.items() if id not in copies]
        if attempt and (genuine or attempt.open or any(attempts.has_missed(attempt, one) for one in alike)):
            ctx.check_time()
            # One that the attempt names has had a node, and perhaps a user. Its record was deleted.
            named = {live[id].id for id in attempt.nodes if id in live}
            if named and attempt.member and _is_over(ctx, attempt.request):
                named = set()  # It was believed gone, and its application has ended without it.
            genuine = [machine for machine in genuine if machine.id in named]
            with contextlib.suppress(Unreadable):  # Only its request says whose they are.
                new = [machine for machine in alike if machine.id not in named]
                found.nodes.extend(register(ctx, templates, attempt, new, if_all_seen))
        for same in grouped(genuine, lambda machine: machine.tags.get(Tag.TEMPLATE, "")).values():
            for chunk in chunks(same, NODES_A_WRITE):
                ctx.check_time()
                found.nodes.extend(retrying(partial(_adopt, ctx, templates, provider, chunk, attempt)))
    return found


def _is_over(ctx: Context, request_id: str) -> bool:
    found = ctx.store.get_many(Request, [request_id]).values()
    return any(request.ended_at is not None for request in found)


def _adopt(
    ctx: Context, templates: TemplateSet, provider: str, machines: Sequence[Machine], attempt: Attempt | None
) -> list[Node]:
    recorded, now = ctx.store.existing(Node, [node_id(provider, one.id) for one in machines]), ctx.now()
    if not (new := [one for one in machines if node_id(provider, one.id) not in recorded]):
        return []
    cluster = read(ctx.store, Cluster())
    # No launch precedes a provider's first listing, and no `adopt` precedes the first push.
    is_lost = provider not in cluster.adopted and (Tag.TOKEN in machines[0].tags or not templates.templates)
    paused = [pauses.after_loss(cluster, now)] if is_lost and cluster.lost_at is None else []
    nodes = [tags.adopted(provider, one, now, is_lost=is_lost) for one in new]
    policy = templates.policy_of(name := nodes[0].template)
    nodes = [observations.noted(node, one, policy, now) for node, one in zip(nodes, new, strict=True)]
    if (
        attempt and attempt.member
    ):  # A member is never restarted for another, so it is still its application's.
        nodes = [changed(node, purpose=changed(node.purpose, attempt=attempt.id)) for node in nodes]
    commit(ctx.store, [(None, node) for node in nodes], read(ctx.store, Pool(id=name)), None, now, *paused)
    return nodes
