"""The terminate_nodes function: take returns, and call the providers until marked machines are gone."""

import contextlib
from collections.abc import Sequence

from nodetide.model.errors import BadInput
from nodetide.model.messages import MAX_REFS, Check, GiveBack, Message, Suspend, Terminate
from nodetide.model.node import Node
from nodetide.model.pool import Pool
from nodetide.model.request import Return
from nodetide.model.sequences import chunks, grouped
from nodetide.model.template import Catalog, TemplateSet
from nodetide.rules.ending.calls import is_due, is_ending
from nodetide.workflows import catalog, checkups, power_states, seats
from nodetide.workflows.context import Context, OutOfTime
from nodetide.workflows.nodes import NodeWriter
from nodetide.workflows.terminate import dead_letters, returns
from nodetide.workflows.terminate.batches import end_machines


def handle(ctx: Context, message: Message) -> None:
    if isinstance(message, Check):
        checkups.answer(ctx, message)
        return
    if not isinstance(message, GiveBack | Suspend | Terminate):
        raise BadInput(f"a {type(message).__name__} message does not belong on the terminations queue")
    pushed, templates = catalog.load(ctx.store)
    # Once the return or the power-down is stored, a timer finishes whatever is left.
    with contextlib.suppress(OutOfTime):
        if isinstance(message, GiveBack):
            marked = returns.mark(ctx, templates, returns.accept(ctx, message))
        elif isinstance(message, Suspend):
            power_states.record(ctx, message.slurm_nodes, message.sent_at, timed_out=message.timed_out)
            # Only its own, or suspends that run side by side would all try to mark each other's.
            names = set(message.slurm_nodes)
            named = [node for node in ctx.store.list(Node) if node.power.name in names]
            marked = power_states.end_superseded(ctx, NodeWriter(ctx, templates, hurry=False), named)
        else:
            marked = list(ctx.store.get_many(Node, message.nodes).values())
        _end_or_pass_on(ctx, pushed, templates, marked)


def _end_or_pass_on(ctx: Context, pushed: Catalog, templates: TemplateSet, marked: Sequence[Node]) -> None:
    """A message calls one provider, and only with a seat, so that one that hangs holds up no other."""
    due = grouped((node for node in marked if is_due(node, ctx.now())), lambda node: node.provider)
    if len(due) > 1:
        for alike in due.values():
            for chunk in chunks(alike, MAX_REFS):
                ctx.send(Terminate(sent_at=ctx.now(), nodes=tuple(node.id for node in chunk)))
        return
    for provider, nodes in due.items():
        with seats.taken(ctx, pushed, "terminations", provider) as is_seated:
            if is_seated:
                end_machines(ctx, templates, nodes)
            else:  # Once they have been marked for a tick, they are the timer's.
                NodeWriter(ctx, templates).send_marked(nodes, delay=ctx.tick / 10)


def sweep(ctx: Context) -> None:
    """The timer: finish returns that were cut short, and repeat the calls that have stalled."""
    dead_letters.replay(ctx, handle)
    unfinished = [part for part in ctx.store.list(Return) if part.ended_at is None]
    # The nodes are many, and the pools say whether any of them is worth reading.
    any_ending = any(pool.ending for pool in ctx.store.list(Pool))
    if not unfinished and not any_ending:
        return
    _, templates = catalog.load(ctx.store)
    with contextlib.suppress(OutOfTime):
        for part in unfinished:
            end_machines(ctx, templates, returns.mark(ctx, templates, part), patience=0)
        now, nodes = ctx.now(), ctx.store.list(Node) if any_ending else ()
        stalled = [node for node in nodes if is_ending(node) and now - node.since >= ctx.tick]
        stalled.sort(key=lambda node: node.since)
        end_machines(ctx, templates, stalled, patience=ctx.tick)
