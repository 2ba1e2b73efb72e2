"""A machine's boots, as its node's transitions tell them."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from nodetide.model.ending import EndReason
from nodetide.model.machine import MachineState
from nodetide.model.node import IN_USE, Node, NodeState, Transition


class Life(NamedTuple):
    """One run of a machine: from its launch, restart or adoption, until it is stopped or gone."""

    since: float
    until: float
    use: tuple[float, float] | None  # When its owner had it.
    ready_at: float | None
    asked_at: float | None  # When the cloud was asked for it. None if that is not on record.
    is_restart: bool
    is_over: bool  # It will get no more work.


def is_cut(node: Node) -> bool:
    """Whether its earliest boots have dropped out of its transitions."""
    steps = pairwise(step.state for step in node.transitions)
    return len(node.purpose.earlier_requests) > sum(
        pair == (NodeState.STOPPED, NodeState.BOOTING) for pair in steps
    )


def lives_of(node: Node) -> list[Life]:
    if node.reason is EndReason.REFUSED and not node.purpose.earlier_requests:
        return []  # It was never a machine.
    found: list[Life] = []
    story: list[Transition] = []
    for step in node.transitions[1:] if is_cut(node) else node.transitions:
        if step.state is NodeState.STOPPED:
            if story and story[-1].state is not NodeState.BOOTING:  # Or the cloud refused to restart it.
                found.append(_life(node, [*story, step], step.at))
            story = []
        elif story or step.state not in (NodeState.TERMINATING, NodeState.TERMINATED):
            story.append(step)
    if story:
        found.append(_life(node, story, gone_at(node)))
    elif found and node.ended_at is None and node.machine_state is MachineState.RUNNING:
        found[-1] = found[-1]._replace(until=math.inf)  # It was to be stopped, and has not been.
    return found


def gone_at(node: Node) -> float:
    """One that vanished was gone when it was first missed, not when that was believed."""
    return math.inf if node.ended_at is None else node.machine.missing_since or node.ended_at


def _life(node: Node, story: Sequence[Transition], until: float) -> Life:
    first = story[0]
    asked_at = first.at if first.state is NodeState.BOOTING else None
    is_launch = asked_at is not None and first is node.transitions[0]
    if is_launch:
        asked_at = min(first.at, node.launched_at)
    # A job in another site's queue is not running yet.
    since = math.inf if node.machine.queued else max(asked_at or first.at, node.machine.dequeued_at or 0)
    use = None
    if held := [n for n, step in enumerate(story) if step.state in IN_USE]:
        began = story[held[0]].at
        if node.claimed_at and since <= node.claimed_at < began:
            began = node.claimed_at  # Many drains have pushed the claim out of its transitions.
        use = (began, min(until, story[held[-1] + 1].at) if held[-1] + 1 < len(story) else until)
    return Life(
        since=min(since, until),
        until=until,
        use=use,
        ready_at=next((step.at for step in story if step.state is NodeState.READY), None),
        asked_at=asked_at,
        is_restart=not is_launch,
        is_over=story[-1].state in (NodeState.STOPPED, NodeState.TERMINATING, NodeState.TERMINATED),
    )
