"""Machines that bill past their timeouts with no work, in whatever state their scheduler shows them.

No rule may end these: each has a job of some kind, is wanted by somebody, or cannot be cordoned.
"""

from collections.abc import Sequence

from nodetide.model.agent import Agent
from nodetide.model.ending import Keeper
from nodetide.model.node import IN_USE, Node
from nodetide.model.node_parts import Activity
from nodetide.model.template import Policy
from nodetide.rules.demand.agents import deadlines, spare_nodes


def wasted(nodes: Sequence[Node], agent: Agent, policy: Policy) -> list[Node]:
    """Of one template's nodes that are in service under this agent."""
    policy = policy.at(agent.heard_at)
    # An adopted machine that no scheduler has reported gets a day, by another rule.
    nodes = [node for node in nodes if node.kept_by or not node.boot.awaits_scheduler]
    found = {node.id: node for node in nodes if _is_unusable(node, agent, policy)}
    usable = [node for node in nodes if node.state in IN_USE and not node.drain and node.id not in found]
    beyond_minimum = sum(node.usage.units for node in usable) - policy.min_units
    for node in (node for node in usable if not spare_nodes.is_spare(node, agent)):
        if node.usage.units <= beyond_minimum and _is_left_idle(node, agent, policy):
            found[node.id] = node
            beyond_minimum -= node.usage.units
    return list(found.values())


def _is_unusable(node: Node, agent: Agent, policy: Policy) -> bool:
    """Whether its host has been unable to take a job, or to finish with one, for rejoinTimeout."""
    since = node.host.stalled_since
    if node.idle_since is not None and (Keeper.SITE in node.kept_by or node.host.reason):
        since = node.idle_since
    elif node.idle_since is not None and node.drain:
        since = node.idle_since if node.kept_by else max(node.idle_since, node.exit.since)
    is_overdue = since is not None and agent.heard_at - since > policy.rejoin_timeout
    return is_overdue or deadlines.is_given_up(node, agent, policy)


def _is_left_idle(node: Node, agent: Agent, policy: Policy) -> bool:
    """Whether it should have gone for want of a job. A host that comes and goes restarts the other clocks."""
    if node.kept_by or node.host.activity in (Activity.BUSY, Activity.UNKNOWN):
        return False
    last_job = node.host.busy_intervals[-1].until if node.host.busy_intervals else 0
    due = max(node.claimed_at or 0, node.restarted_at or 0, last_job) + policy.rejoin_timeout
    since = max(min(due, node.idle_since or due), agent.unbroken_since)
    return agent.heard_at - since > policy.idle_timeout + policy.settle_time
