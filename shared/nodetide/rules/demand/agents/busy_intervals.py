"""When a node had jobs, kept in a record of bounded size."""

from collections.abc import Sequence
from itertools import pairwise

from nodetide.model.node import Node
from nodetide.model.node_parts import BusyInterval

MOST_INTERVALS = 16


def begun(node: Node, now: float) -> Node:
    return node.with_host(busy_since=now) if node.host.busy_since is None else node


def ended(node: Node, now: float) -> Node:
    if node.host.busy_since is None:
        return node
    intervals = extended(node.host.busy_intervals, node.host.busy_since, now, MOST_INTERVALS)
    return node.with_host(busy_since=None, busy_intervals=intervals)


def extended(
    earlier: Sequence[BusyInterval], began: float, now: float, most: int
) -> tuple[BusyInterval, ...]:
    since = round(began)
    until = max(round(now), since + 1)
    intervals = [*earlier, BusyInterval(since, until, until - since)]
    if len(intervals) > most:
        # The sum stays exact. What is lost is when the pauses were, so merge where they are shortest.
        merged = [BusyInterval(one.since, two.until, one.busy + two.busy) for one, two in pairwise(intervals)]
        at = min(range(len(merged)), key=lambda n: merged[n].until - merged[n].since - merged[n].busy)
        intervals[at : at + 2] = [merged[at]]
    return tuple(intervals)
