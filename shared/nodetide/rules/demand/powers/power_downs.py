"""A machine whose name has been powered down, or up again, since it was asked for.

Such a message names only a host. If it comes late, the name may have been given this very machine, and a job,
in the meantime. So a late one waits for a report that shows the machine without its name.
"""

from collections.abc import Iterable

from nodetide.model.agent import Agent, HostReport, PowerState
from nodetide.model.ending import Drain, EndReason
from nodetide.model.messages import Report
from nodetide.model.node import IN_SERVICE, Node, Proposal
from nodetide.model.node_parts import Activity
from nodetide.model.record import changed
from nodetide.rules.demand.agents import joins
from nodetide.rules.demand.agents.bindings import unbound
from nodetide.rules.demand.powers.names import own_host
from nodetide.rules.ending.reasons import intent
from nodetide.rules.lifecycle import boots

PROMPT = 15.0  # Seconds. No name is powered up again, joined and given a job as fast as this.


def powered(state: PowerState, at: float, request: str, now: float, timed_out: bool = False) -> PowerState:
    """The latest wins, in whatever order they arrive. With no `request` it is a power-down."""
    if at <= state.at:
        return state
    return changed(
        state, at=at, request=request, prompt=not request and abs(now - at) <= PROMPT, timed_out=timed_out
    )


def newest(states: Iterable[PowerState], nodes: Iterable[Node]) -> float:
    return max((*(state.at for state in states), *(node.power.at for node in nodes)), default=0.0)


def seen_off_at(report: Report) -> float:
    """One name's power-up with a time far ahead must not hold up the next power-ups of the others."""
    return min(report.sent_at, report.after_power_ups)


def is_superseded(node: Node, state: PowerState | None) -> bool:
    return node.state in IN_SERVICE and state is not None and state.at > node.power.at


def superseded(node: Node, state: PowerState | None, agent: Agent | None, now: float) -> Proposal:
    """`agent` is None if it is silent."""
    if state is None or not is_superseded(node, state):
        return Proposal(node)
    if state.timed_out and _had_its_time(node, state, agent, now):
        node = node.with_host(reason="ResumeTimeout reached")
    # A live agent that has not read of this may be giving the name to a machine that is ready.
    is_in_doubt = agent is not None and (node.host.activity is Activity.BUSY or node.host.binding is None)
    if state.prompt and not is_in_doubt:
        # The name has let go of it, which would otherwise take two more reports, and a write for each.
        node, drain = unbound(node, now).with_host(dropped=True), Drain.IF_BUSY
    else:
        since = node.power.superseded_at or now
        node, drain = changed(node, power=changed(node.power, superseded_at=since)), Drain.FIRST
    has_failed = bool(node.host.reason) and joins.has_yet_to_join(node)
    detail = f"Slurm powered down {node.power.name}"
    return Proposal(node, (intent(EndReason.RETURNED, detail, drain=drain, may_stop=not has_failed),))


def _had_its_time(node: Node, state: PowerState, agent: Agent | None, now: float) -> bool:
    """A power-up that mostly waited for a launch, or for the agent, says nothing of the machine."""
    if agent is None or node.machine.queued:
        return False
    return now - max(boots.began(node), agent.unbroken_since) >= (state.at - node.power.at) / 2


def detached(node: Node, host: HostReport | None, report: Report) -> Node:
    """It is drained if an agent that knew of the power-down, and so joins it no more, saw it with no name."""
    knew = node.power.superseded_at is not None and report.after > node.power.superseded_at
    if knew and node.host.activity is Activity.NONE and own_host(node, host, report.after_power_ups) is None:
        return node.with_host(activity=Activity.DRAINED, lost_since=None)
    return node
