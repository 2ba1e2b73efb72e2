"""The power-ups and power-downs of Slurm's node names, and what they mean for the machines."""

import os
from collections.abc import Sequence
from functools import partial

from nodetide.model.agent import PowerState
from nodetide.model.node import Node
from nodetide.model.sequences import chunks
from nodetide.ports import MAX_WRITE
from nodetide.rules.demand.powers import power_downs
from nodetide.workflows.context import Context
from nodetide.workflows.nodes import MOST_SINGLY, NodeWriter
from nodetide.workflows.writing import retrying


def record(
    ctx: Context, names: Sequence[str], at: float, request: str = "", *, timed_out: bool = False
) -> list[str]:
    """Store a power-up for `request`, or else a power-down. Returns the names that have no later one."""

    def store(chunk: Sequence[str]) -> list[str]:
        unread: set[str] = set()  # With no order of their own, these names are left as they are.
        stored = ctx.store.get_many(PowerState, chunk, skip=lambda error: unread.add(error.id))
        old = [stored.get(name) or PowerState(id=name) for name in chunk if name not in unread]
        new = [power_downs.powered(state, at, request, ctx.now(), timed_out) for state in old]
        news = [after for before, after in zip(old, new, strict=True) if after != before]
        ctx.store.announce(news)
        # Nobody waits for a power-down, and a transaction costs double.
        for some in chunks(news, MAX_WRITE if request or len(unique) > MOST_SINGLY else 1):
            ctx.store.write(some)
        return [state.id for state in new if (state.at, state.request) == (at, request)]

    unique = list(dict.fromkeys(filter(None, names)))
    return [name for chunk in chunks(unique, MAX_WRITE) for name in retrying(partial(store, chunk))]


def end_superseded(ctx: Context, writer: NodeWriter, nodes: Sequence[Node]) -> list[Node]:
    """Take the machines whose names have been powered down since to the exit. Returns those that changed."""
    named = [node for node in nodes if node.power.name]
    names = sorted({node.power.name for node in named})
    states = ctx.store.get_among(PowerState, names, os.path.commonprefix(names))  # noqa: RUF071 (No paths.)
    return writer.update(
        [node for node in named if power_downs.is_superseded(node, states.get(node.power.name))],
        lambda n, now: power_downs.superseded(
            n, states.get(n.power.name), writer.live_agents.get(n.owner), now
        ),
    )
