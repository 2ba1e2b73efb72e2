"""The deadlines of a node whose scheduler has an agent. Those that rest on reports wait for reports."""

from itertools import pairwise

from nodetide import plugins
from nodetide.model.agent import Agent
from nodetide.model.ending import EndReason, Intent
from nodetide.model.machine import MachineState
from nodetide.model.node import IN_USE, Node, NodeState, Way
from nodetide.model.template import Policy
from nodetide.model.words import span
from nodetide.rules.demand.agents import joins
from nodetide.rules.ending.reasons import intent
from nodetide.rules.lifecycle import boots


def overdue(node: Node, agent: Agent, policy: Policy) -> tuple[Intent, ...]:
    """For a node in service."""
    if not is_given_up(node, agent, policy):
        return ()
    waited = f"rejoinTimeout ({span(policy.rejoin_timeout)})"
    if node.state not in IN_USE:
        reason = EndReason.UNCLAIMED
        detail = f"it did not join within claimTimeout ({span(policy.claim_timeout)})"
    elif node.host.rejected:
        reason, detail = EndReason.NEVER_JOINED, "it was rejected"
    elif joins.has_yet_to_join(node):
        reason, detail = EndReason.NEVER_JOINED, f"its host was not able to take a job within {waited}"
    else:
        reason, detail = EndReason.HOST_LOST, f"its host was missing or dead for {waited}"
    return (intent(reason, detail + joins.quoted(node)),)


def is_given_up(node: Node, agent: Agent, policy: Policy) -> bool:
    """Whether a report has come since the time by which a machine that is ready should have a live host."""
    deadline = join_by(node, agent, policy)
    return deadline is not None and agent.seen_at > deadline and node.ready_at is not None


def join_by(node: Node, agent: Agent, policy: Policy) -> float | None:
    """When a machine that cannot take jobs is given up on. After a gap in reports it gets time again."""
    usual = _usual_join_by(node, agent, policy)
    if usual is None or not (node.purpose.acceptance and node.expires_at and joins.has_yet_to_join(node)):
        return usual
    return min(
        usual, max(node.expires_at, max(agent.unbroken_since, _known_since(node)) + policy.settle_time)
    )


def _usual_join_by(node: Node, agent: Agent, policy: Policy) -> float | None:
    boot, watched_since = node.boot, max(agent.unbroken_since, _known_since(node))
    if boot.claimed_at is not None:
        if node.host.lost_since is None:
            return None
        if node.host.rejected:
            return node.host.lost_since
        waited_for = max(node.host.lost_since, watched_since) + policy.rejoin_timeout
        return max(waited_for, boots.deadline(node, policy)) if boot.restarted_at else waited_for
    if boot.claim_by is not None:
        return max(boot.claim_by, watched_since + min(policy.claim_timeout, policy.rejoin_timeout))
    is_up = node.machine.state is MachineState.RUNNING and node.address and not node.machine.condition.fault
    if boot.up_at is None and is_up:
        return None  # It has only now been seen to run, so its time to join has yet to begin.
    return max(boots.deadline(node, policy), max(boot.up_at or 0, watched_since) + policy.settle_time)


def _known_since(node: Node) -> float:
    """An agent reports no host of a machine that has no node, or is believed gone, so that proves nothing."""
    returns = (back.at for gone, back in pairwise(node.transitions) if gone.state is NodeState.TERMINATED)
    return max(returns, default=node.transitions[0].at)


def after_set_aside(node: Node, policy: Policy, now: float) -> Node:
    """No report told of its host while its record was unreadable, so that time shows no absence."""
    node = node.with_host(lost_since=None, idle_since=None, stalled_since=None)
    if node.boot.claim_by is None or node.claimed_at is not None:
        return node
    return node.with_boot(claim_by=max(node.boot.claim_by, now + policy.claim_timeout))


def idle_left(node: Node, agent: Agent, policy: Policy, now: float) -> float | None:
    """Seconds until it has been idle for idleTimeout. None unless it is idle, and ours to scale in."""
    if node.state is not NodeState.CLAIMED or node.idle_since is None or node.keep_alive:
        return None
    if plugins.traits(node.owner).way is not Way.WATCHES:
        return None
    return max(0.0, max(node.idle_since, agent.unbroken_since) + policy.at(now).idle_timeout - now)
