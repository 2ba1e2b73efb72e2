"""What an observation of a machine, or its absence, means for its node."""

from collections.abc import Iterable
from typing import NamedTuple

from nodetide import plugins
from nodetide.model.agent import Agent
from nodetide.model.ending import Drain, EndClass, EndReason, Intent, Keeper
from nodetide.model.machine import (
    GONE,
    HALTED,
    SOUND,
    Condition,
    Machine,
    MachineState,
    Market,
    Shutdown,
    Tag,
)
from nodetide.model.node import IN_SERVICE, IN_USE, Node, NodeState, Proposal, Way
from nodetide.model.pool import Watch
from nodetide.model.record import changed
from nodetide.model.template import Policy
from nodetide.model.words import span
from nodetide.rules.demand.agents import cordons
from nodetide.rules.ending import conditions, marks
from nodetide.rules.ending.reasons import intent
from nodetide.rules.lifecycle import boots, failed_boots, power_offs
from nodetide.rules.money import metering

DOWN = (*HALTED, MachineState.FAILED)
MOST_NAMES = 5
CLOCK_SLACK = 5.0  # Between the cloud's clock and ours.
# A pass comes through here for every node, and looking a member up in its enum is slow.
_PENDING, _RUNNING, _UNKNOWN = MachineState.PENDING, MachineState.RUNNING, MachineState.UNKNOWN
_BOOTING, _TERMINATED, _CLOUD = NodeState.BOOTING, NodeState.TERMINATED, Keeper.CLOUD

REPLAYS_END_WITHIN = 180.0  # Of a machine's being recorded: a function's timeout, and the lag of a read.


class Listing(NamedTuple):
    """One read of a provider. It is judged by when it began, since the reader may have stalled after it."""

    at: float
    complete_since: float | None = None  # None unless this read, and all since then, were complete.
    lacks_reclaimed: bool = False  # A spot machine that it lacks has been taken back.
    is_empty: bool = False


def is_believable(missing: Iterable[Node], is_empty: bool) -> bool:
    """A read that shows nothing, not even on-demand machines, looks more like a fault than like a reclaim."""
    return not is_empty or not any(n.market is Market.ON_DEMAND and n.state in IN_USE for n in missing)


def longest_gap(tick: float) -> float:
    """Between passes. Where the tick is very short, one pass may outlast several."""
    return max(3 * tick, 30.0)


def run_began(watch: Watch, provider: str, at: float, longest_gap: float) -> float:
    """The start of the run of complete listings that one at `at` continues. Time with no pass breaks it."""
    unbroken = watch.last_pass is not None and at - watch.last_pass <= longest_gap
    return watch.complete_since.get(provider, at) if unbroken else at


def lasted(since: float, listing: Listing, policy: Policy) -> bool:
    """Whether an absence first noted at `since` has held through settleTime of complete listings."""
    if listing.complete_since is None:
        return False
    return listing.at - max(since, listing.complete_since) >= policy.settle_time


def seen(
    node: Node, machine: Machine, listing: Listing, policy: Policy, now: float, agent: Agent | None = None
) -> Proposal:
    """`agent` is that of the node's scheduler, unless it is silent."""
    if machine.state in HALTED and _may_predate_restart(node, machine, listing, policy):
        return Proposal(node)
    if node.machine.state in GONE and _is_back(node, machine, listing, policy):
        node = _revived(node.with_machine(state=machine.state))
    if node.state is _TERMINATED:
        is_over = node.machine.state in GONE or machine.state in GONE or node.reason is EndReason.DISOWNED
        return Proposal(node if is_over else marks.reappeared(noted(node, machine, policy, now), now))
    node = noted(node, machine, policy, now)
    if machine.refusal and node.state is _BOOTING and not _may_be_old(node, machine, listing, policy):
        refusal = intent(EndReason.REFUSED, machine.refusal.message, drain=Drain.NO)
        if node.machine.state in GONE:
            refusal = changed(refusal, end_class=EndClass.GONE)
        return Proposal(metering.refused(node.with_machine(refusal=machine.refusal), now), (refusal,))
    if node.machine.state in GONE:
        return Proposal(
            node, (intent(*_why_gone(node, machine, policy, agent, now), end_class=EndClass.GONE),)
        )
    if not machine.ours and Tag.STACK in machine.tags and is_untagged(node, policy, listing.at):
        detail = f'found to have the tag of the stack "{machine.tags[Tag.STACK]}"; the machine runs on'
        return Proposal(node, (intent(EndReason.DISOWNED, detail),))
    if node.state not in IN_SERVICE:
        return Proposal(node)
    late: tuple[Intent, ...] = ()
    if node.state is _BOOTING or machine.queued:  # An adopted job is claimed while it waits.
        shown = _as_failed(machine, node.machine.condition) if node.machine.condition.fault else machine
        node, late = boots.advanced(node, shown, listing.at, policy, now)
    return Proposal(node, late + _failures(node, machine, listing, policy, agent))


def absent(node: Node, listing: Listing, policy: Policy, now: float) -> Proposal:
    if node.state is _TERMINATED or listing.complete_since is None:
        return Proposal(node)
    if _was_reclaimed(node, listing, policy):
        gone = intent(EndReason.SPOT_RECLAIMED, "the cloud has deleted it", end_class=EndClass.GONE)
        return Proposal(node.with_machine(missing_since=node.machine.missing_since or now), (gone,))
    if node.machine.missing_since is None:
        return Proposal(node.with_machine(missing_since=now))
    if not lasted(node.machine.missing_since, listing, policy):
        return Proposal(node)
    detail = f"the cloud has not shown it for settleTime ({span(policy.settle_time)})"
    return Proposal(node, (intent(EndReason.VANISHED, detail),))


def _was_reclaimed(node: Node, listing: Listing, policy: Policy) -> bool:
    """For a node that is absent. One with an address has been shown before."""
    if not (listing.lacks_reclaimed and node.market is Market.SPOT and node.address):
        return False
    # A server that has just restarted may show nothing, and a scheduler may kill the jobs of a lost host.
    since = node.machine.missing_since
    has_lasted = since is not None and lasted(since, listing, policy)
    return not listing.is_empty or node.reclaim_at is not None or has_lasted


def last_seen(node: Node) -> Machine:
    """For a reader who cannot ask the cloud."""
    facts, is_pinned = node.machine, Keeper.CLOUD in node.kept_by
    state = MachineState.PENDING if facts.pending_since else facts.state
    ours = facts.untagged_since is None
    shown = Machine(id=node.machine_id, state=state, ours=ours, keep_alive=is_pinned, queued=facts.queued)
    return changed(shown, condition=facts.condition, shutdown=facts.shutdown)


def is_untagged(node: Node, policy: Policy, at: float) -> bool:
    """One read that lacks the tags proves nothing."""
    since = node.machine.untagged_since
    return since is not None and at - since >= policy.settle_time


def noted(node: Node, machine: Machine, policy: Policy, now: float) -> Node:
    """The node with the observation's facts. A field that the cloud left out changes nothing."""
    before, condition = node, _condition(node, machine)
    if condition.unreachable:
        machine = _as_failed(machine, condition)
    if _was_restarted(node, machine, now):
        node = cordons.after_restart(boots.restarted_outside(node, policy, now))
    old, state, is_known = node.machine, machine.state, machine.state is not _UNKNOWN
    went_back = old.state in GONE and state is not MachineState.TERMINATED
    if went_back or (state is _PENDING and old.state is _RUNNING):
        state = old.state  # A stale read.
    # A scheduler knows a host by the name and address that it was given. An agent can tell it of a change.
    given = node.boot.ready_at is not None
    address = (given and old.address) or machine.address or old.address
    name, former_names = machine.name or old.name, old.former_names
    if old.name and name != old.name:
        if plugins.traits(node.owner).has_agent:
            former_names = (*former_names, old.name)[-MOST_NAMES:]
        elif given:
            name = old.name
    is_starting = given and machine.state is _PENDING and not machine.queued
    # A job that its site requeues has been dequeued before, and maxLifetime counts from then.
    is_dequeued = old.queued and is_known and not machine.queued and not (given and old.dequeued_at)
    is_put_off = old.reclaim_at == old.ends_at and (machine.ends_at or 0) > (old.ends_at or 0)
    facts = changed(
        old,
        state=state,
        name=name or ((machine.default_name or boots.name_from(address)) if given else ""),
        former_names=former_names,
        address=address,
        other_addresses=machine.other_addresses if machine.address else old.other_addresses,
        public_name=machine.public_name or old.public_name,
        public_address=machine.public_address or old.public_address,
        type=old.type or machine.machine_type,
        image=machine.image or old.image,
        zone=old.zone or machine.zone,
        ends_at=machine.ends_at or old.ends_at,
        reclaim_at=machine.reclaim_at if is_put_off else old.reclaim_at or machine.reclaim_at,
        condition=condition,
        impaired_since=(old.impaired_since or now) if condition.fault else None,
        queued=machine.queued if is_known else old.queued,
        dequeued_at=now if is_dequeued else old.dequeued_at,
        missing_since=None,
        from_backup=False,
        untagged_since=None if machine.ours or state in GONE else old.untagged_since or now,
        down_since=(old.down_since or now) if state in DOWN else None,
        shutdown=machine.shutdown,
        pending_since=(old.pending_since or now) if is_starting else None,
        stopped_at=now if state in HALTED and old.state not in HALTED else old.stopped_at,
    )
    if facts != old or machine.halted_at:
        node = metering.observed(before, node if facts == old else changed(node, machine=facts), machine, now)
    return node.with_keeper(_CLOUD, machine.keep_alive) if is_known or machine.keep_alive else node


def _condition(node: Node, machine: Machine) -> Condition:
    """A cloud checks only a machine that runs. What it last said of a retirement outlasts a stop."""
    found = node.machine.condition
    if machine.state is _RUNNING:
        found = machine.condition or found
    elif machine.state in (_PENDING, *HALTED):
        found = Condition(retires_at=found.retires_at)
    return SOUND if found == SOUND else found  # Only the default itself is left out of the stored record.


def _as_failed(machine: Machine, condition: Condition) -> Machine:
    is_running = machine.state is _RUNNING
    return changed(machine, state=MachineState.FAILED, detail=condition.fault) if is_running else machine


def _is_retired(node: Node, now: float) -> bool:
    return (retires_at := node.machine.condition.retires_at) is not None and now >= retires_at


def _was_restarted(node: Node, machine: Machine, now: float) -> bool:
    """By somebody else. Between two reads, only the cloud's time of the last start gives it away."""
    if machine.state is not _RUNNING and machine.state is not _PENDING:
        return False
    boot, facts = node.boot, node.machine
    # Our own restart of a warm machine is no news, and neither is a read from before our own stop.
    if facts.state in HALTED and (facts.stopped_at or 0) > (boot.restarted_at or 0):
        return node.state is not NodeState.STOPPED or facts.state is MachineState.STOPPED
    if facts.state is MachineState.FAILED and boot.ready_at is not None:
        return True  # Its repair may have been a reboot, after which its daemon needs time to join.
    return (machine.launched_at or 0) > max(boot.ready_at or now, boot.restarted_at or 0) + CLOCK_SLACK


def _why_gone(
    node: Node, machine: Machine, policy: Policy, agent: Agent | None, now: float
) -> tuple[EndReason, str]:
    facts = node.machine
    if facts.ends_at is not None and now >= facts.ends_at and node.ready_at is not None:
        return EndReason.WALL_TIME, machine.detail
    if machine.exit_code is not None:
        finish = EndReason.DIED if machine.exit_code else EndReason.EXITED
        detail = "; ".join(filter(None, (f"exit code {machine.exit_code}", machine.detail)))
        return EndReason.NEVER_BOOTED if node.ready_at is None else finish, detail
    if machine.reclaimed or (facts.reclaim_at is not None and facts.ends_at is None):
        return EndReason.SPOT_RECLAIMED, machine.detail
    if _is_retired(node, now):
        return EndReason.RETIRED_BY_CLOUD, machine.detail
    if _has_failed_to_boot(node, machine, policy, agent, now):
        return EndReason.BOOT_FAILED, _how_it_went_off(machine)
    if power_offs.is_by_watchdog(node, machine, agent, now):
        return EndReason.POWERED_OFF, ""
    if node.drain and node.state is _BOOTING:
        # One function may put it back to drain while another ends it. That is no failure, to be made up for.
        return node.drain.reason, node.drain.detail
    return EndReason.TERMINATED_OUTSIDE, machine.detail or "it was terminated, and not by nodetide"


def _failures(
    node: Node, machine: Machine, listing: Listing, policy: Policy, agent: Agent | None
) -> tuple[Intent, ...]:
    if machine.reclaimed and machine.state in HALTED:  # It will not come back.
        return (intent(EndReason.SPOT_RECLAIMED, machine.detail, end_class=EndClass.FAILURE, drain=Drain.NO),)
    if machine.state is _RUNNING and machine.condition is None:
        return ()  # Only a read that shows a fault can tell that it has lasted.
    if _has_failed_to_boot(node, machine, policy, agent, listing.at):
        return (intent(EndReason.BOOT_FAILED, _how_it_went_off(machine)),)
    if (since := node.machine.down_since) is not None and listing.at - since >= policy.settle_time:
        if power_offs.is_by_watchdog(node, machine, agent, since):
            return (intent(EndReason.POWERED_OFF),)
        if node.machine.state is MachineState.FAILED:
            detail = node.machine.condition.fault or machine.detail or "the cloud says it is broken"
            return (intent(EndReason.UNHEALTHY, detail),)
        by_whom = "as the cloud had scheduled" if _is_retired(node, listing.at) else "and not by nodetide"
        return (intent(EndReason.STOPPED_OUTSIDE, machine.detail or f"it was stopped, {by_whom}"),)
    if node.machine.impaired_since is not None and node.machine.state is _RUNNING:
        return conditions.impaired(node, policy, listing.at)
    if boots.is_stuck_restarting(node, policy, listing.at):
        return (intent(EndReason.UNHEALTHY, "it was started again, and did not come to run"),)
    return ()


def _has_failed_to_boot(node: Node, machine: Machine, policy: Policy, agent: Agent | None, at: float) -> bool:
    """While its agent was silent it may have joined unseen, and then only its console can tell."""
    if not failed_boots.has_given_up(node, policy, at):
        return False
    is_by_watchdog = power_offs.is_by_watchdog(node, machine, agent, node.machine.down_since or at)
    return failed_boots.says_it_failed(node) or not is_by_watchdog


def _how_it_went_off(machine: Machine) -> str:
    return "it powered itself off" if machine.shutdown is Shutdown.WITHIN else "it was powered off"


def _may_predate_restart(node: Node, machine: Machine, listing: Listing, policy: Policy) -> bool:
    """Just after a restart, a read that lags still shows the machine stopped."""
    if node.state not in IN_SERVICE or node.ready_at is None or node.restarted_at is None:
        return False
    return listing.at - max(node.ready_at, node.restarted_at) < policy.settle_time and not machine.reclaimed


def _may_be_old(node: Node, machine: Machine, listing: Listing, policy: Policy) -> bool:
    """A read that lags may show why an earlier start was refused, while this one works."""
    if not (machine.refusal and machine.refusal.may_be_old and node.restarted_at):
        return False
    is_of_this_start = (machine.launched_at or 0) >= int(node.restarted_at)
    return not is_of_this_start and listing.at - (node.machine.down_since or listing.at) < policy.settle_time


def _revived(node: Node) -> Node:
    """One that went this early was made again by a replay that was under way, and has no user."""
    node = marks.revived(node)
    is_made_again = node.since - node.transitions[0].at < REPLAYS_END_WITHIN
    if is_made_again and node.exit.intent and plugins.traits(node.owner).way is Way.DIRECT:
        return node.with_exit(intent=changed(node.exit.intent, drain=Drain.NO))
    return node  # A scheduler's machine can be drained.


def _is_back(node: Node, machine: Machine, listing: Listing, policy: Policy) -> bool:
    """A machine that shows life this long after it was seen to go is no stale read, and is ended again."""
    return machine.state not in (*GONE, _UNKNOWN) and listing.at - node.since >= policy.settle_time
