"""Which machines are the spares: idle ones that are kept alive anyway, then the longest idle.

So another ends only once there have been too many for all of idleTimeout. No node is written for being a
spare. The agent's record says how far the spares reach, and a node notes its time as one with the write that
ends it.
"""

import heapq
from collections.abc import Iterable, Mapping

from nodetide.model.agent import Agent
from nodetide.model.node import Node, NodeState
from nodetide.model.node_parts import Activity
from nodetide.model.record import changed
from nodetide.model.sequences import grouped
from nodetide.model.spares import Spares
from nodetide.rules.demand.agents import busy_intervals

MOST_INTERVALS = 4


def _is_ready(node: Node) -> bool:
    is_open = node.state is NodeState.CLAIMED and node.host.activity is Activity.OPEN
    return is_open and node.idle_since is not None and not node.purpose.acceptance


def _rank(node: Node) -> tuple[float, str]:
    return 0.0 if node.keep_alive else node.idle_since or 0.0, node.id


def _kept_for(node: Node) -> str:
    """Where hosts have names ahead of their machines, a stand-in has one of the template that was asked."""
    return (node.power.name and node.purpose.stands_in_for) or node.template


def longest_idle(nodes: Iterable[Node], count: int) -> list[Node]:
    return heapq.nsmallest(count, (node for node in nodes if node.idle_since is not None), key=_rank)


def chosen(
    counts: Mapping[str, Spares], nodes: Iterable[Node], before: Agent, now: float
) -> dict[str, Spares]:
    """The agent's `spares`, from each template's plan and all of that agent's nodes."""
    found = {name: spares for name, spares in counts.items() if spares != Spares()}
    ready = grouped(filter(_is_ready, nodes), _kept_for) if found else {}
    for name, spares in found.items():
        if spares.allowed:
            own, since = (
                longest_idle(ready.get(name, ()), spares.allowed),
                before.spares.get(name, spares).since,
            )
            found[name] = changed(
                spares, ready=len(own), last=_rank(own[-1]) if own else None, since=since or now
            )
    return found


def is_spare(node: Node, agent: Agent) -> bool:
    """`agent` is its scheduler's."""
    spares = agent.spares.get(_kept_for(node)) if agent.spares else None
    return spares is not None and spares.last is not None and _is_ready(node) and _rank(node) <= spares.last


def noted(node: Node, agent: Agent, now: float) -> Node:
    """With its time as a spare so far, if it is one."""
    if not is_spare(node, agent):
        return node
    earlier = node.host.spare_intervals
    since = max(
        node.idle_since or 0, agent.spares[_kept_for(node)].since, earlier[-1].until if earlier else 0
    )
    return node.with_host(spare_intervals=busy_intervals.extended(earlier, since, now, MOST_INTERVALS))


def followed(before: Node, after: Node, agent: Agent, now: float) -> Node:
    """`after`, with that time if this change ends it."""
    if not is_spare(before, agent) or _is_ready(after):
        return after
    return after.with_host(spare_intervals=noted(before, agent, now).host.spare_intervals)
