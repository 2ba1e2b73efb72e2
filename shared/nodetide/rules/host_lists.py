"""Comparing the hosts that a scheduler believes it holds with our nodes."""

from collections.abc import Sequence
from typing import NamedTuple

from nodetide.model.machine import MachineState
from nodetide.model.node import Node, NodeRef, NodeState, Tombstone
from nodetide.rules.claims import is_held
from nodetide.rules.hosts import Directory, Host, Known, is_live


class Findings(NamedTuple):
    lost: list[tuple[Known, str]]  # What the scheduler should give back, with its name for each.
    to_claim: list[NodeRef]
    left_out: dict[str, int]  # With the version that was read.


def compare(hosts: Sequence[Host], known: Sequence[Known]) -> Findings:
    known = [item for item in known if not item.owner.has_agent]
    directory = Directory(known)
    if not hosts:  # An empty list proves nothing, so go by what we know the scheduler to hold.
        held = [item for item in known if isinstance(item, Node) and is_held(item)]
        return Findings(
            [
                (node, node.name)
                for node in held
                if _is_lost(node)
                and node.unlisted_since is None
                and _is_alone(node, Host(node.name), directory)
            ],
            [],
            {},
        )
    listed: dict[str, Known] = {}
    lost: dict[str, tuple[Known, str]] = {}
    for host in hosts:
        for item in directory.matches(host):
            listed[item.id] = item
            if _is_lost(item) and _is_alone(item, host, directory):
                lost[item.id] = (item, host.name or item.name)
    return Findings(
        list(lost.values()),
        [item.ref for item in listed.values() if isinstance(item, Node) and _needs_claim(item)],
        {item.id: item.version for item in known if item.id not in listed and _is_news(item)},
    )


def _is_lost(item: Known) -> bool:
    if isinstance(item, Tombstone):
        return True
    if item.state is NodeState.CLAIMED:
        # One that only looks broken may be working. The scheduler would return it, past the brake.
        stopped = item.down_since is not None and item.machine_state is not MachineState.FAILED
        return stopped or item.reclaim_at is not None
    return not is_live(item) and item.ready_at is not None and not item.released


def _is_alone(item: Known, host: Host, directory: Directory) -> bool:
    """Whether the scheduler can be told this name. It would close a working host that now bears it."""
    return not any(
        isinstance(other, Node)
        and other.id != item.id
        and other.state in (NodeState.READY, NodeState.CLAIMED)
        for other in directory.matches(host)
    )


def _needs_claim(node: Node) -> bool:
    return node.state is NodeState.READY or node.unlisted_since is not None or node.doubt is not None


def _is_news(item: Known) -> bool:
    """Whether being left out could change this record."""
    if isinstance(item, Tombstone):
        return True
    waiting = item.state is NodeState.CLAIMED and not item.stray
    return is_held(item) and (item.unlisted_since is None or waiting)
