"""Idle machines that the scheduler's power saving leaves up, as a site's partition can make it do."""

from collections.abc import Mapping, Sequence

from nodetide.model.agent import Agent, HostReport, HostState
from nodetide.model.node import Node, NodeState
from nodetide.model.template import Policy
from nodetide.rules.demand.agents import spare_nodes
from nodetide.rules.demand.powers.gate import SHORTEST_SUSPEND_TIME

HEAD_START = 30.0  # Power saving looks every ten seconds, and a power-down costs fewer writes than a drain.


def left_up(
    nodes: Sequence[Node], hosts: Mapping[str, HostReport], agent: Agent, policy: Policy, now: float
) -> list[Node]:
    """Of one template's nodes, those to drain: the longest idle first, down to minNumber."""
    claimed = (node for node in nodes if node.state is NodeState.CLAIMED and not node.exit.intent)
    usable = [node for node in claimed if node.id in hosts and hosts[node.id].state is HostState.UP]

    timeout = max(policy.idle_timeout, SHORTEST_SUSPEND_TIME if policy.spare else 0)

    def is_overdue(node: Node) -> bool:
        if spare_nodes.is_spare(node, agent):
            return False
        if node.idle_since is None or node.keep_alive or hosts[node.id].exempt or hosts[node.id].busy_cores:
            return False
        return now - max(node.idle_since, agent.unbroken_since) > timeout + HEAD_START

    overdue = sorted(filter(is_overdue, usable), key=lambda node: node.idle_since or 0)
    return overdue[: max(0, len(usable) - policy.min_units)]
