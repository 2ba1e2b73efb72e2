"""How much boot time and idle time a node has left, for showing."""

from nodetide.model.agent import Agent
from nodetide.model.node import IN_USE, Node, NodeState
from nodetide.model.status import Clocks
from nodetide.model.template import Policy
from nodetide.rules.demand.agents import spare_nodes
from nodetide.rules.demand.agents.deadlines import idle_left, join_by
from nodetide.rules.lifecycle import boots


def clocks(node: Node, agent: Agent, policy: Policy, now: float) -> Clocks:
    deadline = None
    if node.state is NodeState.BOOTING:
        deadline = boots.deadline(node, policy)
    elif node.state in (NodeState.READY, *IN_USE):
        deadline = join_by(node, agent, policy)
    return Clocks(
        boot_left=None if deadline is None else max(0.0, deadline - now),
        idle_left=None if spare_nodes.is_spare(node, agent) else idle_left(node, agent, policy, now),
    )
