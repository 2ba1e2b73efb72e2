"""What the permit's answer does to a node. Nothing else marks a node, or begins or lifts a drain."""

from collections.abc import Callable

from nodetide import plugins
from nodetide.model.ending import Drain, EndClass, EndReason, Exit, Intent
from nodetide.model.machine import MachineState, RefusalKind
from nodetide.model.node import IN_SERVICE, MARKED, Node, NodeState, Proposal, Way
from nodetide.model.node_parts import ClaimFacts, PowerUp
from nodetide.model.record import changed
from nodetide.model.template import FailedNodes, Policy
from nodetide.rules.demand.agents import cordons
from nodetide.rules.ending import reasons
from nodetide.rules.ending.permit import Answer, Decision, Guard, Guards, permit, uses_budget

WORTH_KEEPING = (
    EndReason.BOOT_TIMEOUT,
    EndReason.BOOT_FAILED,
    EndReason.UNHEALTHY,
    EndReason.IMPAIRED,
    EndReason.STOPPED_OUTSIDE,
    EndReason.HOST_LOST,
    EndReason.NEVER_JOINED,
)
FOUND_ABSENT = (EndReason.VANISHED, EndReason.SPOT_RECLAIMED)

Notice = Callable[[Node, Intent, Decision], None]


def decided(proposal: Proposal, guards: Guards, notice: Notice = lambda *_: None) -> Node:
    """The node after the permit has answered each intent in turn, until one of them marks it."""
    node = proposal.node
    for intent in proposal.intents:
        if node.state in MARKED and intent.end_class is EndClass.ASKED:
            node = _asked_too(node, intent)
        is_second = intent != node.exit.intent and intent.end_class is not EndClass.GONE
        if node.state is NodeState.TERMINATED or (node.state is NodeState.TERMINATING and is_second):
            return node
        notice(node, intent, decision := permit(node, intent, guards))
        state, node = node.state, _applied(node, intent, decision, guards)
        if node.state is not state and node.state not in IN_SERVICE:
            break
    return node


def _applied(node: Node, intent: Intent, decision: Decision, guards: Guards) -> Node:
    now = guards.now
    match decision.answer:
        case Answer.RECORD if intent.reason is EndReason.DISOWNED:
            return let_go(node, intent.detail, now)
        case Answer.RECORD:
            node = _marked(node, intent, guards.policy, now)
            if node.machine.missing_since is not None or intent.reason is EndReason.VANISHED:
                return node.moved(NodeState.TERMINATED, now, intent.detail)
            is_over = node.machine.state is MachineState.TERMINATED
            return node.moved(NodeState.TERMINATED, now).with_exit(call_error="") if is_over else node
        case Answer.DRAIN:
            return _draining(node, intent, now)
        case Answer.STOP if node.state is not NodeState.STOPPED:
            node = changed(_given(node, intent), purpose=changed(node.purpose, dns_name=""))
            return node.moved(NodeState.STOPPED, now, intent.reason.value)
        case _ if decision.answer is Answer.TERMINATE or decision.marks:
            # A stop that only waits is still a stop.
            waits_to_stop = node.state is NodeState.STOPPED and intent.may_stop
            return node if waits_to_stop else _marked(node, intent, guards.policy, now)
    is_called_off = decision.guard is Guard.KEEP_ALIVE and intent.end_class is EndClass.PLANNED
    return undrained(node, "it is to be kept alive", now) if is_called_off and node.drain == intent else node


def _given(node: Node, intent: Intent) -> Node:
    return node.with_exit(intent=intent, pending=None, budgeted=False)


def _marked(node: Node, intent: Intent, policy: Policy, now: float) -> Node:
    """The first reason stands."""
    if node.state in MARKED:
        return node
    keep = policy.failed_nodes is FailedNodes.KEEP and intent.reason in WORTH_KEEPING
    keep = keep and intent.end_class is not EndClass.GONE and not node.purpose.acceptance
    marked = _given(node, intent).moved(NodeState.TERMINATING, now, intent.reason.value)
    is_returned = node.drain is not None and node.drain.end_class is EndClass.ASKED
    return marked.with_exit(
        return_drain=node.drain if is_returned and intent.reason is EndReason.BUDGET_SPENT else None,
        call_error="",
        replaced=node.exit.replaced or _is_replaced(node, intent, policy),
        keep_until=now + policy.keep_failed_for if keep else None,
    )


def _is_replaced(node: Node, intent: Intent, policy: Policy) -> bool:
    if node.state is not NodeState.BOOTING:
        return False
    if refusal := node.machine.refusal:  # It was never a machine, and another choice or a later try may work.
        names_a_choice = refusal.machine_type or refusal.zone or refusal.subnet
        return refusal.kind is not RefusalKind.PERMANENT or bool(names_a_choice)
    # A scheduler that powers hosts up is told of any other failure at once, and asks again itself.
    if plugins.traits(node.owner).way is Way.POWERS or node.purpose.acceptance:
        return False
    return reasons.is_failure(intent.reason) and policy.failed_nodes is FailedNodes.REPLACE


def _asked_too(node: Node, asked: Intent) -> Node:
    """A marked node that somebody now returns keeps its reason, and no pause holds it any more."""
    if (first := node.exit.intent) is None:
        return node
    drain = Drain.NO if Drain.NO in (first.drain, asked.drain) else first.drain
    return node.with_exit(intent=changed(first, end_class=EndClass.ASKED, drain=drain))


def _rank(intent: Intent) -> tuple[bool, ...]:
    """Which of two intents a drain goes on for."""
    return intent.end_class is EndClass.ASKED, intent.end_class is not EndClass.PLANNED, not intent.revocable


def _draining(node: Node, intent: Intent, now: float) -> Node:
    """One that has not joined yet is cordoned as soon as it does."""
    if node.drain is not None:  # No later intent restarts the clock of drainTimeout.
        return node.with_exit(intent=intent) if _rank(intent) > _rank(node.drain) else node
    budgeted = uses_budget(node, intent)
    # One that was marked as dead, and has come back, may have jobs that get the whole of drainTimeout.
    node = cordons.asked_for(_given(node, intent)).with_exit(since=now, budgeted=budgeted, keep_until=None)
    if node.claimed_at is not None:
        return node.moved(NodeState.DRAINING, now, intent.reason.value)
    if node.state in IN_SERVICE:
        return node
    state = NodeState.BOOTING if node.ready_at is None else NodeState.READY
    return node.moved(state, now, "it may be working, so it is drained first")


def undrained(node: Node, why: str, now: float) -> Node:
    node = cordons.lifted(node).with_exit(intent=None, since=0.0, budgeted=False, drained_for=None)
    is_back = node.state in (NodeState.DRAINING, NodeState.TERMINATED)
    return node.moved(NodeState.CLAIMED, now, why) if is_back else node


def unmarked(node: Node, why: str, now: float) -> Node:
    """For a claimed machine that a budget has marked, and that no call has ended."""
    returned = node.exit.return_drain
    node = node.with_exit(return_drain=None, stop_lease=None, call_error="", cloud_error="")
    if returned:
        return _draining(node, returned, now)
    return undrained(node.moved(NodeState.DRAINING, now, EndReason.BUDGET_SPENT.value), why, now)


def called_back(node: Node, why: str, now: float) -> Node:
    """A job needs it after all."""
    return undrained(node, why, now) if node.drain and node.drain.revocable else node


def reappeared(node: Node, now: float) -> Node:
    """A machine that was believed gone goes back to its user, if it still has one."""
    why, intent = "the cloud shows it again", node.exit.intent or reasons.intent(EndReason.VANISHED)
    node = node.with_host(dropped=False)
    if intent.reason in FOUND_ABSENT and plugins.traits(node.owner).has_agent:
        # A return while it was thought gone had nothing to drain.
        node = node.with_exit(intent=changed(intent, drain=Drain.FIRST))
    if node.member:  # Its application has failed without it, or has put another in its place.
        return _asked_too(node, reasons.intent(EndReason.ROLLED_BACK)).moved(NodeState.TERMINATING, now, why)
    if intent.end_class is not EndClass.GONE:
        return node.moved(NodeState.TERMINATING, now, why)
    if node.claimed_at is None:
        return revived(node).moved(NodeState.TERMINATING, now, why)
    return undrained(node, why, now)


def revived(node: Node) -> Node:
    """A marked machine that was thought gone, and is not, needs a call and all of its safeguards."""
    if (intent := node.exit.intent) is None or intent.end_class is not EndClass.GONE:
        return node
    return node.with_exit(intent=changed(intent, end_class=EndClass.FAILURE, drain=Drain.FIRST))


def standing(node: Node) -> Intent:
    """The intent of a node that is marked, or in the warm pool."""
    # One whose restart was refused has none. If it runs after all, it could join a watched scheduler.
    reason = EndReason.SCALED_IN if plugins.traits(node.owner).way is Way.WATCHES else EndReason.RETURNED
    return revived(node).exit.intent or reasons.intent(reason, may_stop=True)


def not_stopped(node: Node, error: str) -> Proposal:
    """A machine that cannot be stopped is terminated, for the same reason and under the same safeguards."""
    intent = changed(standing(node), may_stop=False, detail=f"it cannot be stopped: {error}")
    return Proposal(node.with_exit(intent=intent, call_error=error), (intent,))


def let_go(node: Node, why: str, now: float) -> Node:
    """It has no host any more, or its scheduler would be told that the host is lost."""
    node = node if node.state in MARKED else node.moved(NodeState.TERMINATING, now, why)
    host = changed(node.host, binding=None, old_bindings=(), dropped=True)
    node = changed(node, host=host, claim=ClaimFacts(returned=True), power=PowerUp(), kept_by=())
    return node.moved(NodeState.TERMINATED, now, exit=Exit(intent=reasons.intent(EndReason.DISOWNED, why)))
