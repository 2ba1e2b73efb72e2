"""Accepting a launch, measuring how far it has come, and ending it with a reason."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from nodetide import plugins
from nodetide.model import ids
from nodetide.model.action import Action, Verb
from nodetide.model.ending import EndReason, Keeper
from nodetide.model.machine import MachineState, Market
from nodetide.model.messages import Cancel, LaunchCommand
from nodetide.model.money import NO_ACCOUNT
from nodetide.model.node import IN_SERVICE, IN_USE, Node, NodeState, Owner, Way
from nodetide.model.pause import Paused
from nodetide.model.pool import Cluster
from nodetide.model.record import changed
from nodetide.model.request import MAX_COUNT, Attempt, Request, RequestState
from nodetide.model.status import Counts
from nodetide.model.template import TemplateSet
from nodetide.model.words import plural, span
from nodetide.rules.ending import pauses
from nodetide.rules.ending.reasons import is_failure


def unknown_template(name: str, known: Sequence[str]) -> str:
    if not known:
        return f'template "{name}" does not exist: none has been pushed; run "nodetide templates push FILE"'
    listed = ", ".join(sorted(known)[:20]) + (", ..." if len(known) > 20 else "")
    return f'template "{name}" does not exist; the templates are {listed}'


def accepted(launch: LaunchCommand, templates: TemplateSet, now: float, approved: bool = False) -> Request:
    """The record for a launch command. One that cannot be served is stored too, as ended, with the cause."""
    timeout = max(templates.policy_of(group.template).request_timeout for group in launch.groups)
    request = Request(
        id=launch.request,
        groups=launch.groups,
        owner=launch.owner,
        sent_at=launch.sent_at,
        created_at=now,
        deadline=now + timeout,
        account=launch.account or NO_ACCOUNT,
        site_names={str(key): name for key, name in launch.site_names.items()},
        by=sender(launch.by, approved) if launch.owner is Owner.API else launch.by,
        by_administrator=approved,
        application=launch.application,
        slurm_nodes=launch.slurm_nodes,
        together=launch.together,
        # A test's deadline is also held by its scheduler, so time in the queue must not move it.
        expires_at=(min(now, launch.sent_at) if launch.acceptance else now) + launch.ttl
        if launch.ttl
        else None,
        acceptance=launch.acceptance,
        no_fallback=launch.acceptance,
    )
    for group in launch.groups:
        is_set_aside = pauses.in_force(templates.holds, Paused.LAUNCHES, group.template)  # So it waits.
        if group.template not in templates.templates and not is_set_aside:
            return refused(request, unknown_template(group.template, list(templates.templates)), now)
        if not 1 <= group.total <= MAX_COUNT:
            return refused(request, f"the count is {group.total}; expected 1 to {MAX_COUNT}", now)
    if len(launch.groups) > 1 and launch.application is None:
        return refused(request, "only an application can have several groups", now)
    if launch.acceptance and not (launch.ttl and sum(group.total for group in launch.groups) == 1):
        return refused(request, "an acceptance test has one machine and a deadline", now)
    if not launch.account and templates.cluster.finance.limits_accounts:
        return refused(request, "its job's account could not be read, and some accounts have limits", now)
    if now - launch.sent_at > timeout:
        why = f"it was sent {now - launch.sent_at:.0f}s ago, longer than requestTimeout ({span(timeout)})"
        return refused(request, f"{why}; if it was not delayed, check the sender's clock", now)
    return request


def refused(request: Request, why: str, now: float) -> Request:
    return changed(request, halted=True, state=RequestState.COMPLETE_WITH_ERROR, ended_at=now, message=why)


def is_blocked_by(earlier: Request, owner: Owner, sent_at: float, approved: bool) -> bool:
    """Whether a launch does nothing, because its id names a request or a cancel that overtook it."""
    if earlier.groups:
        return True
    may_cancel = earlier.by_administrator or (owner is Owner.API and not approved)
    return may_cancel and not (ids.is_keyed(earlier.id) and sent_at > earlier.sent_at)


def cancelled(request: Request | None, cancel: Cancel, approved: bool, now: float) -> Request:
    why = f"cancelled: {cancel.reason}" if cancel.reason else "cancelled"
    if request is None or not request.groups:  # The cancel overtook its launch, which will find this record.
        sent_at = max(cancel.sent_at, ids.created_at(cancel.request) or 0)
        if request and (request.by_administrator, request.sent_at) >= (approved, sent_at):
            return request
        blank = request or Request(
            id=cancel.request, groups=(), owner=Owner.API, sent_at=sent_at, created_at=now, deadline=now
        )
        return changed(refused(blank, why, now), cancelled=True, sent_at=sent_at, by_administrator=approved)
    if request.cancelled:
        return request
    if request.ended_at is not None or request.halted:
        return changed(request, cancelled=True, message="; ".join(filter(None, (request.message, why))))
    return changed(request, cancelled=True, halted=True, message=why)


def is_for_a_namesake(cancel: Cancel, request: Request | None, templates: TemplateSet, now: float) -> bool:
    """A key can be used again, and a cancel applies only to launches that were sent before it."""
    since = sent_by(request) if request and request.groups else now - templates.launch_horizon
    return ids.is_keyed(cancel.request) and cancel.sent_at < since


def sent_by(request: Request) -> float:
    """When its launch was sent, as far as its sender's clock can be believed."""
    return min(request.sent_at, request.created_at)


def was_emptied(request: Request, templates: Iterable[str], cluster: Cluster) -> bool:
    """Whether `return --all` was given for the stack, or one of these templates, after it was sent."""
    return any(sent_by(request) <= cluster.emptied.get(name, -1) for name in ("", *templates))


def outlives_cancel(node: Node) -> bool:
    """A scheduler keeps what it has. A node rebuilt from tags may have served another request since."""
    traits = plugins.traits(node.owner)
    is_taken = traits.has_agent or (traits.way is Way.ASKS and node.state in IN_USE)
    is_kept = node.ended_at is None and bool({Keeper.OPERATOR, Keeper.CLOUD} & set(node.kept_by))
    return is_kept or (node.state in IN_SERVICE and (is_taken or not node.purpose.attempt))


def cancel_action(cancel: Cancel, approved: bool, token: str, now: float) -> Action:
    id, by = ids.timed_id("act", now, token), sender(cancel.by, approved)
    return Action(
        id=id, verb=Verb.CANCEL, by=by, created_at=now, detail=cancel.reason, request=cancel.request
    )


def sender(claimed: str, approved: bool) -> str:
    """A message's `by`, as the history shows it."""
    return claimed if approved or not claimed else f"{claimed} (unverified)"


def shortfall(request: Request, attempts: Sequence[Attempt]) -> int:
    """Units that have no machine yet. Those of an open attempt are among them."""
    wanted = sum(group.total for group in request.groups) + sum(request.replacements.values())
    return max(0, wanted - sum(attempt.launched for attempt in attempts))


def is_launching(request: Request, attempts: Sequence[Attempt]) -> bool:
    return not request.halted and request.ended_at is None and shortfall(request, attempts) > 0


def has_step(request: Request, attempts: Sequence[Attempt]) -> bool:
    """A restart's machines count as launched from the start, so it can be open with no shortfall."""
    return is_launching(request, attempts) or (not request.halted and any(a.open for a in attempts))


def last_trouble(attempts: Sequence[Attempt]) -> str:
    """The cloud's last word on why it gave no more."""
    for attempt in reversed(attempts):
        if attempt.all_refusals:
            return attempt.all_refusals[0].message
        if attempt.error:
            return attempt.error
    return "the cloud gave no machines, and no reason"


def is_overdue(request: Request, now: float) -> bool:
    if request.expires_at is not None and now >= request.expires_at:
        return True
    return request.rate_limited_since is None and now > request.deadline


def end_rate_limit_wait(request: Request, now: float) -> Request:
    """Time spent keeping to the cloud's rate does not count against requestTimeout."""
    if request.rate_limited_since is None:
        return request
    lost = now - request.rate_limited_since
    return changed(
        request,
        deadline=request.deadline + lost,
        rate_limited_for=request.rate_limited_for + lost,
        rate_limited_since=None,
    )


def own_nodes(attempts: Sequence[Attempt], nodes: Mapping[str, Node]) -> list[Node]:
    """A request's nodes, less those that were archived, or restarted for another request."""
    return [
        node
        for attempt in attempts
        for id in attempt.nodes
        if (node := nodes.get(id)) and node.purpose.attempt == attempt.id
    ]


def is_affected_by(request: Request, moved: Sequence[Node]) -> bool:
    """Whether these nodes matter to a request even while it launches, or has others that boot."""
    is_lost = any(node.exit.replaced or node.machine.refusal for node in moved)
    return request.application is not None or request.together or is_lost


def reviewed(request: Request, attempts: Sequence[Attempt], nodes: Sequence[Node], now: float) -> Request:
    """A plain request, brought up to date with its nodes, and ended if nothing more can happen."""
    if request.ended_at is not None:
        return request
    replacements: Counter[Market] = Counter()
    for node in (replaced := [node for node in nodes if node.exit.replaced]):
        replacements[node.market] += node.usage.units
    vacated = tuple(node.power.name for node in replaced if node.power.name)
    request = changed(request, replacements=dict(replacements), vacated=vacated)
    if is_launching(request, attempts) and is_overdue(request, now):
        limit = "its time to live" if now <= request.deadline else "requestTimeout"
        cause = request.message or (last_trouble(attempts) if attempts else "")
        request = changed(request, halted=True, message=f"{limit} ran out" + (f": {cause}" if cause else ""))
    is_unsettled = any(attempt.open for attempt in attempts)
    is_booting = any(node.state is NodeState.BOOTING for node in nodes)
    if is_launching(request, attempts) or is_unsettled or is_booting:
        return request
    never_ready = [node for node in nodes if node.ready_at is None]
    total = request.groups[0].total
    got = sum(attempt.launched for attempt in attempts) - sum(node.usage.units for node in never_ready)
    if got >= total and not request.cancelled:
        return changed(request, state=RequestState.COMPLETE, ended_at=now, message="")
    causes = ([request.message] if request.halted else []) + why_lost(never_ready)
    message = f"got {min(got, total)} of {total}: {'; '.join(causes)}"
    return changed(request, state=RequestState.COMPLETE_WITH_ERROR, ended_at=now, message=message)


def why_lost(nodes: Sequence[Node]) -> list[str]:
    """A phrase for each reason for which these nodes ended."""
    by_reason: dict[EndReason | None, list[Node]] = {}
    for node in nodes:
        if node.reason is not EndReason.CANCELLED:
            by_reason.setdefault(node.reason, []).append(node)
    return [
        f"{plural(len(alike), 'machine')} ended as {reason} ({alike[0].detail})"
        for reason, alike in by_reason.items()
    ]


def counts(nodes: Sequence[Node], requested: int) -> Counts:
    return Counts(requested=requested, **Counter(map(_category, nodes)))


def _category(node: Node) -> str:
    if node.state not in IN_SERVICE:
        return "failed" if is_failure(node.reason) or node.reason is EndReason.UNCLAIMED else "ended"
    if node.machine_state is MachineState.UNKNOWN:
        return "unknown"
    if node.state is NodeState.BOOTING:  # One that the cloud does not show is not visible yet.
        return "building"
    if node.machine.down_since is not None:
        return "failed"
    return "active" if node.machine.missing_since is None else "unknown"
