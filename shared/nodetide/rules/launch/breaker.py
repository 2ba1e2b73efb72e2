"""Stopping the launches of a template whose machines do not boot, or under an agent, do not join."""

from nodetide import plugins
from nodetide.model.ending import EndReason
from nodetide.model.node import IN_SERVICE, MARKED, Node, NodeState
from nodetide.model.pool import Breaker
from nodetide.model.record import changed
from nodetide.model.template import HOUR, Policy, Template
from nodetide.rules.demand.agents import joins

THRESHOLD = 3
BURST = 10  # Failures.
LONGEST_COOLDOWN = 6 * HOUR
# A reclaim says nothing about the template.
BOOT_FAILURES = (
    EndReason.BOOT_TIMEOUT,
    EndReason.BOOT_FAILED,
    EndReason.NEVER_BOOTED,
    EndReason.UNHEALTHY,
    EndReason.IMPAIRED,
    EndReason.TERMINATED_OUTSIDE,
    EndReason.STOPPED_OUTSIDE,
)


def current(breaker: Breaker, template: Template) -> Breaker:
    """Pushing a changed template is the usual repair, so it starts afresh.

    Where a whole burst has failed to join, its jobs still wait, so the repair is probed first, and at once.
    """
    if breaker.revision == template.revision:
        return breaker
    if breaker.scheduler and breaker.failures >= BURST:
        return changed(breaker, revision=template.revision, probe_at=0.0, probes=0)
    return closed(breaker)


def is_open(breaker: Breaker, template: Template) -> bool:
    return current(breaker, template).probe_at is not None


def next_probe(breaker: Breaker, template: Template) -> float:
    """When an open breaker lets one machine through."""
    return current(breaker, template).probe_at or 0.0


def describe(breaker: Breaker, template: Template) -> str:
    since = "" if breaker.revision == template.revision else "; it has changed since, and is tried with one"
    return (
        f'the breaker of template "{template.name}" is open: '
        f"{breaker.failures} machines in a row did not {failed_to(breaker)} ({cause(breaker)}){since}"
    )


def cause(breaker: Breaker) -> str:
    return breaker.reason if breaker.finding in breaker.reason else f"{breaker.reason}; {breaker.finding}"


def has_news(before: Node | None, after: Node) -> bool:
    """Whether a console that was read after its machine was marked has shown where the boot failed."""
    is_new = before is not None and after.boot_finding not in ("", before.boot_finding)
    return is_new and after.state in MARKED


def is_blamed_late(before: Node | None, after: Node) -> bool:
    """Whether a report that came after a machine was marked has shown that its host was rejected."""
    was_blameless = before is not None and before.state in MARKED and not before.boot.failed_to_join
    return was_blameless and after.boot.failed_to_join and after.ready_at is not None


def failed_to(breaker: Breaker) -> str:
    return f"join {breaker.scheduler}" if breaker.scheduler else "boot"


def before_boot(breaker: Breaker) -> Breaker:
    return changed(breaker, proven=False, joined=False)


def proves(before: Node | None, after: Node) -> bool:
    """Whether this change shows the machine usable: under an agent when its host is, and else when ready."""
    if plugins.traits(after.owner).has_agent:
        return before is not None and joins.has_joined(after) and joins.has_yet_to_join(before)
    was_booting = before is None or (before.state is NodeState.BOOTING and after.state is not before.state)
    return was_booting and after.ready_at is not None


def after_boot(breaker: Breaker, before: Node | None, after: Node, template: Template, now: float) -> Breaker:
    if after.purpose.revision != template.revision:
        return breaker
    if proves(before, after):
        return _proven(breaker, after, now)
    if is_blamed_late(before, after) and not after.purpose.acceptance:
        return _failed(breaker, after, template, now)
    if has_news(before, after) and breaker.failures and not after.purpose.acceptance:
        return changed(breaker, finding=after.boot_finding)
    if (before and before.state not in IN_SERVICE) or after.state not in MARKED:
        return breaker
    if _is_to_blame(breaker, before, after) and not after.purpose.acceptance:  # Somebody is watching that.
        return _failed(breaker, after, template, now)
    is_untried = after.ready_at is None or joins.has_yet_to_join(after)
    if after.purpose.probe and is_untried and is_open(breaker, template):  # Its end proves nothing.
        return changed(breaker, probe_at=min(breaker.probe_at or 0, now + cooldown(breaker, template.policy)))
    return breaker


def _proven(breaker: Breaker, node: Node, now: float) -> Breaker:
    """Only a burst's first machine changes it, or they would all wait for each other to write the pool."""
    if plugins.traits(node.owner).has_agent:
        is_known = breaker.joined and not breaker.failures
        return breaker if is_known else changed(closed(breaker), joined_at=now, joined=True)
    if not breaker.scheduler or node.purpose.probe:  # That a machine boots does not show that one would join.
        breaker = changed(closed(breaker), proven=False) if breaker.failures else breaker
    return breaker if breaker.proven else changed(breaker, booted_at=now, proven=True)


def _is_to_blame(breaker: Breaker, before: Node | None, after: Node) -> bool:
    """The few stragglers of a launch whose other machines were usable are bad luck, not a bad template."""
    began = max((step.at for step in after.transitions if step.state is NodeState.BOOTING), default=0)
    if after.boot.failed_to_join:
        return after.host.rejected or breaker.joined_at <= began  # A rejection is no matter of luck.
    has_failed = after.ready_at is None and after.reason in BOOT_FAILURES
    return has_failed and max(breaker.booted_at, breaker.joined_at) <= (before or after).since


def _failed(breaker: Breaker, node: Node, template: Template, now: float) -> Breaker:
    breaker = current(breaker, template)
    probe_at = now + cooldown(breaker, template.policy)
    if not node.purpose.probe:  # A probe may be on its way.
        probe_at = max(probe_at, breaker.probe_at or 0)
    has_run = node.boot.failed_to_join and node.ready_at is not None
    return changed(
        breaker,
        revision=template.revision,
        failures=breaker.failures + 1,
        reason=f"{node.reason}: {node.detail}",
        scheduler=plugins.traits(node.owner).title if has_run else "",
        way_out=joins.way_out(node) if has_run else "",
        finding=node.boot_finding or ("" if node.purpose.probe else breaker.finding),
        probe_at=probe_at if breaker.failures + 1 >= THRESHOLD else None,
    )


def closed(breaker: Breaker) -> Breaker:
    """With no failure, and with what it knows of the machines that were usable."""
    return Breaker(
        booted_at=breaker.booted_at, proven=breaker.proven, joined_at=breaker.joined_at, joined=breaker.joined
    )


def cooldown(breaker: Breaker, policy: Policy) -> float:
    """It doubles with each probe."""
    doubled = policy.breaker_cooldown * (1 << min(breaker.probes, 20))
    return max(policy.breaker_cooldown, min(doubled, LONGEST_COOLDOWN))


def probing(breaker: Breaker, template: Template, now: float) -> Breaker:
    """Hold back the next probe until this one must have become usable or failed."""
    breaker, policy = current(breaker, template), template.policy
    breaker = changed(breaker, probes=breaker.probes + 1)
    trial = policy.boot_timeout + max(policy.claim_timeout, policy.rejoin_timeout)
    return changed(breaker, probe_at=now + trial + cooldown(breaker, policy))


def probe_missed(breaker: Breaker, now: float) -> Breaker:
    """The probe got no machine, so it proved nothing."""
    if breaker.probe_at is None:
        return breaker
    return changed(breaker, probe_at=now, probes=max(0, breaker.probes - 1))
