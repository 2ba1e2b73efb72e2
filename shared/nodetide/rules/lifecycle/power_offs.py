"""Telling a machine that its watchdog powered off from one that somebody else stopped."""

from nodetide import plugins
from nodetide.model.agent import Agent
from nodetide.model.machine import Machine, Shutdown
from nodetide.model.node import Node
from nodetide.model.node_parts import Activity


def is_by_watchdog(node: Node, machine: Machine, agent: Agent | None, since: float) -> bool:
    """For a machine that has been off `since` then. `agent` is None unless its reports are fresh."""
    if machine.shutdown is None or node.ready_at is None or not plugins.traits(node.owner).has_agent:
        return False
    if agent is None or agent.unbroken_since > since:
        return True
    # The scheduler was up, but perhaps the machine could not reach it. If it never joined, it has failed.
    has_joined = node.host.binding is not None and node.host.binding.joined
    return machine.shutdown is Shutdown.WITHIN and has_joined and node.host.activity is not Activity.BUSY
