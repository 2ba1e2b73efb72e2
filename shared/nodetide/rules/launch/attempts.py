"""The life of an attempt: when it is replayed, which machines join it, and when it is settled."""

from collections.abc import Sequence

from nodetide.model.ending import EndReason
from nodetide.model.machine import Choice, Launched, Machine, MachineState, Refusal
from nodetide.model.node import Node, NodeState, Owner, Proposal, Transition, node_id
from nodetide.model.node_parts import Boot, MachineFacts, PowerUp, Purpose
from nodetide.model.record import changed
from nodetide.model.request import Attempt, LateRefusals, Request
from nodetide.model.template import Policy
from nodetide.model.usage import NOTHING
from nodetide.rules.ending.reasons import intent
from nodetide.rules.launch import cooldowns, rate_limits
from nodetide.rules.launch.call_secrets import each_text
from nodetide.rules.lifecycle import call_in
from nodetide.rules.lifecycle.observations import Listing, lasted
from nodetide.rules.money import metering

MOST_CALLS = 3
LONGEST_KEPT = 1000  # Characters of one text in a settled attempt's parameters.
USUAL_CALL = 20.0  # A call with no outcome after this long has probably lost its caller.


def look_up_at(attempt: Attempt, tick: float) -> float:
    """When an open attempt is worth a look."""
    if attempt.error:
        return attempt.called_at + rate_limits.backoff(attempt.calls)
    return attempt.called_at + min(USUAL_CALL, 3 * tick)


def replayed(attempt: Attempt, lease_until: float, now: float) -> Attempt:
    lease = max(attempt.lease_until, lease_until)
    return changed(
        attempt, calls=attempt.calls + 1, called_at=now, lease_until=lease, quiet_since=None, error=""
    )


def settled(attempt: Attempt, now: float, *, complete: bool = False) -> Attempt:
    """Close an attempt, and let go of the room that it did not use."""
    if not attempt.open:
        return attempt
    parameters = each_text(attempt.parameters, _abridged)
    return changed(
        attempt, parameters=parameters, held=NOTHING, early_calls=(), complete=complete, ended_at=now
    )


def _abridged(text: str) -> str:
    """Only a replay needs the user data, and every step and status reads all of a request's attempts."""
    return text if len(text) <= LONGEST_KEPT else f"[{len(text)} characters]"


def unanswered(attempt: Attempt, call: int, error: str, others_until: float, now: float) -> Attempt:
    """The attempt after its call number `call` ended with no proof either way."""
    if not attempt.open or attempt.calls != call:
        return attempt
    return changed(attempt, error=error, lease_until=max(others_until, now))


def answered(attempt: Attempt, call: int, answer: Launched, others_until: float, now: float) -> Attempt:
    """The attempt after a definite answer, whose machines are already recorded."""
    if not attempt.open:
        return attempt
    if not answer.machines and attempt.calls > 1:
        # This call was refused, but another call with the same token may have worked.
        why = answer.refusals[0].message if answer.refusals else "no machines"
        return unanswered(attempt, call, f"a repeat of the call got: {why}", others_until, now)
    return settled(changed(attempt, refusals=answer.refusals), now, complete=True)


def unseen(attempt: Attempt, listing: Listing, policy: Policy, now: float) -> Attempt:
    """An open attempt after a listing that showed no more of its machines."""
    if not attempt.open or listing.complete_since is None or listing.at <= attempt.lease_until:
        return attempt
    if attempt.quiet_since is None:
        return changed(attempt, quiet_since=listing.at)
    if not lasted(attempt.quiet_since, listing, policy):
        return attempt
    return settled(changed(attempt, error=attempt.error or "the call's outcome was never learned"), now)


def refused_late(attempt: Attempt, nodes: Sequence[Node], now: float) -> Attempt:
    """The attempt, with what has become known of these nodes of it since its call was answered."""
    found = [(node, node.machine.refusal) for node in nodes if node.machine.refusal]
    if (units := sum(node.usage.units for node, _ in found)) <= attempt.late.units:
        return attempt
    # The cloud's words may name each machine.
    by_cause = {changed(one, message=""): one for one in (_narrowed(*pair) for pair in found)}
    return changed(attempt, late=LateRefusals(units=units, refusals=tuple(by_cause.values()), at=now))


def _narrowed(node: Node, refusal: Refusal) -> Refusal:
    """A shortage of one machine says nothing of the other choices that its call offered."""
    if refusal.kind not in cooldowns.SHORTAGES:
        return refusal
    machine_type, zone = refusal.machine_type or node.machine_type, refusal.zone or node.zone
    return changed(refusal, machine_type=machine_type, zone=zone)


def choice_of(machine: Machine, attempt: Attempt) -> Choice:
    """A machine whose type the cloud left out counts as the largest and dearest that it could be."""
    fitting = [choice for choice in attempt.choices if choice.machine_type == machine.machine_type]
    fitting = [choice for choice in fitting if choice.zone == machine.zone] or fitting
    return max(
        fitting or attempt.choices, key=lambda choice: (choice.weight, choice.vcpus, choice.usage.rate)
    )


def _image_of(machine: Machine, attempt: Attempt) -> str:
    """Empty if the call offered it several."""
    offered = {one.image for one in attempt.choices if machine.machine_type in ("", one.machine_type)}
    return offered.pop() if len(offered) == 1 else ""


def is_copy(machine: Machine, attempt: Attempt, policy: Policy) -> bool:
    """Whether somebody else may have launched it, with a copy of this attempt's tags."""
    if machine.original is not None:
        return not machine.original
    if not machine.ours:
        return True  # This read lacks its tags, and so cannot tell. A later one will.
    if node_id(attempt.provider, machine.id) in attempt.nodes:
        return False
    # A job at another site starts whenever its turn comes.
    is_job = machine.queued or machine.ends_at is not None
    is_too_new = not is_job and (machine.launched_at or 0) > attempt.lease_until + policy.settle_time
    return attempt.complete or is_too_new


def has_missed(attempt: Attempt, machine: Machine) -> bool:
    """Whether it may be a machine of this attempt that never had a node, and so is not in the history."""
    return (
        not attempt.complete and node_id(attempt.provider, machine.id) not in attempt.nodes + attempt.surplus
    )


def purpose(attempt: Attempt, request: Request | None) -> Purpose:
    return Purpose(
        request=attempt.request,
        attempt=attempt.id,
        revision=attempt.revision,
        account=request.account if request else "default",
        stands_in_for=attempt.stands_in_for,
        member=attempt.member,
        dns_name=attempt.dns_name,
        expires_at=request.expires_at if request else None,
        probe=attempt.probe,
        acceptance=request is not None and request.acceptance,
        by_administrator=request is None or request.by_administrator,
    )


def power_up(attempt: Attempt, request: Request, place: int) -> PowerUp:
    """For the attempt's machine at this place, if the scheduler has named its hosts."""
    names = attempt.slurm_nodes
    return PowerUp(name=names[place], at=request.sent_at) if place < len(names) else PowerUp()


def registered(
    attempt: Attempt, request: Request | None, machine: Machine, now: float
) -> tuple[Attempt, Proposal]:
    """The node for a new machine of a known attempt. One that comes too late, or too many, is surplus."""
    choice = choice_of(machine, attempt)
    usage, launched_at = choice.usage, machine.launched_at or attempt.created_at
    node = Node(
        id=node_id(attempt.provider, machine.id),
        template=attempt.template,
        owner=request.owner if request else Owner.API,
        state=NodeState.BOOTING,
        transitions=(Transition(now, NodeState.BOOTING, "launched"),),
        usage=changed(usage, rate=0),
        purpose=purpose(attempt, request),
        machine=MachineFacts(
            launched_at=launched_at,
            market=machine.market or attempt.market,
            image=machine.image or _image_of(machine, attempt),
            cores=choice.cores,
            queued=machine.queued,
            state=MachineState.RUNNING if machine.state is MachineState.RUNNING else MachineState.PENDING,
        ),
        boot=Boot(awaits_call=call_in.is_awaited(attempt, machine.id)),
        bill=metering.opened(choice.price, min(now, metering.first_start(machine) or launched_at), machine),
    )
    if request is None or not attempt.open or not attempt.held.machines:
        node = node.with_boot(awaits_call=False)  # A settled attempt has kept no note of its call.
        too_late = intent(EndReason.SURPLUS, "it appeared after its attempt was settled")
        return changed(attempt, surplus=(*attempt.surplus, node.id)), Proposal(node, (too_late,))
    joined = changed(
        attempt,
        nodes=(*attempt.nodes, node.id),
        launched=attempt.launched + usage.units,
        held=attempt.held.without(usage),
    )
    return joined, Proposal(changed(node, power=power_up(attempt, request, len(attempt.nodes))))
