"""Making room under the caps, by ending machines that may give way."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from nodetide.model.ending import EndReason
from nodetide.model.node import Node, NodeState, Proposal
from nodetide.rules.ending import limits
from nodetide.rules.ending.reasons import intent
from nodetide.rules.launch import rate_limits
from nodetide.rules.launch.caps import Caps


class Preempt(NamedTuple):
    victims: Sequence[Node]


def victims(
    fits: Callable[[Caps], bool], caps: Caps, nodes: Sequence[Node], preemptible: Sequence[Node] = ()
) -> list[Node] | None:
    """The fewest stopped machines and preemptible members that would make the room.

    Empty if those that are ending already will make it, and None if all together would not.
    """
    nodes, preemptible = ([node for node in some if not node.keep_alive] for some in (nodes, preemptible))
    leaving = [node for node in nodes if node.state is NodeState.TERMINATING and node.keep_until is None]
    stopped = [node for node in nodes if node.state is NodeState.STOPPED]
    # Dearest to lose first: a member that has worked longest. Last, a machine that has been stopped longest.
    candidates = sorted(preemptible, key=lambda node: node.launched_at)
    candidates += sorted(stopped, key=lambda node: -node.since)
    for node in (*leaving, *candidates):
        caps = caps.freed_of(node, 1)
    if not fits(caps):
        return None
    found = []
    for node in candidates:
        if fits(spared := caps.freed_of(node, -1)):
            caps = spared
        else:
            found.append(node)
    return found


def look_again(nodes: Sequence[Node], now: float) -> float:
    """When to look for the room of machines that are ending: soon, or another launch may take it."""
    marked = (node.since for node in nodes if node.state is NodeState.TERMINATING)
    return rate_limits.look_again(max(marked, default=now), now)


def giving_way(node: Node, to: str) -> Proposal:
    why = f"it gave way to {to}"
    if node.state is NodeState.STOPPED:
        return Proposal(node, (limits.eviction(node, EndReason.PREEMPTED, why),))
    return Proposal(node, (intent(EndReason.PREEMPTED, why),))
