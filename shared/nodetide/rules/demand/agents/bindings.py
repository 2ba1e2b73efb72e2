"""What a report that counts means for one node."""

from collections.abc import Sequence

from nodetide.model.agent import HostReport, HostState
from nodetide.model.ending import Keeper
from nodetide.model.machine import GONE
from nodetide.model.messages import Report
from nodetide.model.node import IN_SERVICE, IN_USE, MARKED, Node, NodeState
from nodetide.model.node_parts import Activity, Binding
from nodetide.model.record import changed
from nodetide.rules.demand.agents import busy_intervals, joins
from nodetide.rules.demand.agents.matching import can_have_host, is_renamed
from nodetide.rules.demand.powers import names
from nodetide.rules.ending import marks
from nodetide.rules.lifecycle import boots
from nodetide.rules.lifecycle.tags import ADOPTED_GENERATION

MOST_OLD_BINDINGS = 20


def reported(
    node: Node,
    host: HostReport | None,
    leftovers: Sequence[HostReport],
    alike: Sequence[HostReport],
    report: Report,
    now: float,
) -> Node:
    """`host` is the one that it is now, `leftovers` are its earlier ones, and those `alike` may be it."""
    before, binding = node, node.host.binding
    host = names.own_host(node, host, report.after_power_ups)
    # An agent that had not read of the end may not have reported the host.
    is_dropped = node.state is not NodeState.TERMINATING and not leftovers and node.since < report.after
    if node.machine.state in GONE and not (leftovers or is_dropped or node.host.old_bindings):
        return node  # A later report ends its binding and drops it, in one write.
    if binding and (host is None or host.id != binding.host or is_renamed(node)):
        node = unbound(node, now)
    if node.host.old_bindings:
        listed = {one.id for one in leftovers}
        node = node.with_host(
            old_bindings=tuple(changed(b, listed=b.host in listed) for b in node.host.old_bindings)
        )
    if not can_have_host(node):
        return node.with_host(dropped=True) if is_dropped else node
    node = node.with_host(activity=_activity(node, host, [*leftovers, *alike]))
    if node.ready_at is None:  # It may have joined by itself, and a job that hangs then holds it.
        return node.with_host(
            stalled_since=_stalled_since(node, [host, *leftovers] if host else leftovers, now)
        )
    node = (
        _observed(_bound(node, host, report.sent_at, now), host, now)
        if host
        else _missed(node, leftovers, now)
    )
    # Busy time rides on writes that are made anyway: a job's start or end moves the idle clock too.
    if node == before or node.state not in IN_USE:
        return node
    is_busy = node.host.lost_since is None and node.host.activity is Activity.BUSY
    return busy_intervals.begun(node, now) if is_busy else busy_intervals.ended(node, now)


def unbound(node: Node, now: float) -> Node:
    over = () if node.host.binding is None else (changed(node.host.binding, until=now),)
    return node.with_host(binding=None, old_bindings=(*node.host.old_bindings, *over)[-MOST_OLD_BINDINGS:])


def _activity(node: Node, host: HostReport | None, others: Sequence[HostReport]) -> Activity:
    hosts = [host, *others] if host else others
    # We do not know an adopted machine's earlier names, under one of which it may be running a job.
    is_unfound = host is None and node.generation == ADOPTED_GENERATION and not node.host.old_bindings
    if any(one.runs_job and one.state is not HostState.UNKNOWN for one in hosts):
        return Activity.BUSY
    if (is_unfound and not node.power.name) or any(one.state is HostState.UNKNOWN for one in hosts):
        return Activity.UNKNOWN
    if any(one.state is HostState.UP for one in hosts):
        return Activity.OPEN
    # A cordon outlives its daemon, so a drained host stays drained when it dies or is dropped.
    is_opening = host is not None and host.state is HostState.STARTING
    return Activity.DRAINED if node.host.activity is Activity.DRAINED and not is_opening else Activity.NONE


def _missed(node: Node, leftovers: Sequence[HostReport], now: float) -> Node:
    # Under an earlier name, the machine may still be running a job.
    is_unsure = node.host.activity is Activity.UNKNOWN or any(host.busy_cores for host in leftovers)
    is_lost = node.claimed_at is not None and not is_unsure
    lost_since = node.host.lost_since or now if is_lost else None
    return node.with_host(
        lost_since=lost_since, idle_since=None, stalled_since=_stalled_since(node, leftovers, now)
    )


def _stalled_since(node: Node, hosts: Sequence[HostReport], now: float) -> float | None:
    busy = [host for host in hosts if host.busy_cores]
    return node.host.stalled_since or now if busy and all(host.stalled for host in busy) else None


def _bound(node: Node, host: HostReport, sent_at: float, now: float) -> Node:
    if node.host.binding is None:
        binding = Binding(host=host.id, name=node.name, known_as=host.name, since=now)
        node = names.found_by_address(node.with_host(binding=binding), host, sent_at)
    if node.state is NodeState.READY:
        if host.busy_cores:  # The job that it was launched for had stopped waiting because it runs here.
            node = marks.called_back(node, "", now)
        node = boots.claimed(node, f"the scheduler knows it as {host.name}", now)
    return node


def _observed(node: Node, host: HostReport, now: float) -> Node:
    facts, is_up = node.host, host.state is HostState.UP
    if facts.binding is None or host.state is HostState.UNKNOWN:
        return node.with_host(lost_since=None, idle_since=None, stalled_since=None, reason=host.reason)
    joined = facts.binding.joined or is_up or (host.runs_job and not host.rejected)
    sound = joined and host.state in (HostState.UP, HostState.CORDONED)
    node = node.with_host(
        binding=changed(facts.binding, joined=joined, opened=facts.binding.opened or is_up),
        # Only a report by an agent that knew of every cordon so far can show that none is in force.
        reopen=facts.reopen and not (is_up and host.cordon == facts.cordons),
        lost_since=None if sound else facts.lost_since or now,
        idle_since=(facts.idle_since or now) if sound and (host.spinning or not host.busy_cores) else None,
        stalled_since=(facts.stalled_since or now) if host.stalled else None,
        # Our own mark, with which the agent takes a failed host away, replaces the scheduler's words.
        reason=host.reason or ("" if sound else facts.reason),
        rejected=host.rejected and joins.has_yet_to_join(node),
    )
    if node.host.rejected and node.state in MARKED:  # Its scheduler's power-down has overtaken this report.
        node = node.with_boot(failed_to_join=True)
    if joined and node.boot.log:  # It was only slow, and each later write would pay for the text.
        node = node.with_boot(log=None)
    if joined and node.boot.awaits_scheduler:  # A dead host of its name may be another machine's.
        node = node.with_boot(awaits_scheduler=False)
    if host.state is HostState.DOWN:  # A dead daemon lifts no mark.
        return node.with_keeper(Keeper.SCHEDULER, True) if host.keep_alive else node
    node = node.with_keeper(Keeper.SCHEDULER, host.keep_alive)
    may_be_inherited = not (facts.binding.opened or host.site_cordon)
    is_our_cordon = node.exit.intent is not None or facts.reopen or may_be_inherited
    if host.state is HostState.CORDONED and not is_our_cordon and node.state in IN_SERVICE:
        return node.with_keeper(Keeper.SITE, True)
    return node.with_keeper(Keeper.SITE, False) if is_up else node
