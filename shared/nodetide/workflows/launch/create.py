"""The create_request function: accept a launch, admit it under the caps, and call the provider."""

import contextlib
import logging
from functools import partial

from nodetide.model.errors import BadInput, Conflict, Unavailable, Unreadable
from nodetide.model.machine import RefusalKind, Refused
from nodetide.model.messages import Cancel, Check, Continue, LaunchCommand, Message
from nodetide.model.node import Owner
from nodetide.model.pause import Pause, Paused
from nodetide.model.record import changed
from nodetide.model.request import Attempt, Request
from nodetide.model.template import Catalog, TemplateSet
from nodetide.rules.applications import checks, queue
from nodetide.rules.demand.powers.named_requests import fail_fast, for_slurm_nodes
from nodetide.rules.ending import pauses, pending
from nodetide.rules.launch import launches, rate_limits, requests, together
from nodetide.rules.launch.launches import Call, Halt, Restart, Wait
from nodetide.rules.launch.preemption import Preempt
from nodetide.workflows import approvals, catalog, checkups, power_states, seats
from nodetide.workflows.context import Context, OutOfTime
from nodetide.workflows.launch import admission, applications, calls, progress
from nodetide.workflows.launch.progress import Progress
from nodetide.workflows.launch.sources import look_up
from nodetide.workflows.nodes import NodeWriter
from nodetide.workflows.writing import retrying

log = logging.getLogger(__name__)


def handle(ctx: Context, message: Message) -> None:
    if isinstance(message, Check):
        checkups.answer(ctx, message)
        return
    if not isinstance(message, LaunchCommand | Continue | Cancel):
        raise BadInput(f"a {type(message).__name__} message does not belong on the requests queue")
    pushed, templates = catalog.load(ctx.store)
    if isinstance(message, Cancel):
        _cancel(ctx, templates, message)
        return
    if isinstance(message, LaunchCommand):
        _accept(ctx, templates, message)
    hops = message.hops if isinstance(message, Continue) else 0
    try:
        again_at = _advance(ctx, pushed, templates, message.request, hops)
    except Unreadable as error:
        log.warning("%s is left to the pass: %s", message.request, error)
        return
    except (OutOfTime, Conflict):
        again_at = None if rate_limits.left_to_pass(0, hops, ctx.tick) else ctx.now()
    if again_at is not None:
        progress.come_back(ctx, message.request, again_at, hops + 1)


def _accept(ctx: Context, templates: TemplateSet, launch: LaunchCommand) -> None:
    approved = launch.owner is Owner.API and approvals.is_approved(ctx.store, launch)

    def once() -> None:
        earlier = ctx.store.get(Request, launch.request)
        if earlier and requests.is_blocked_by(earlier, launch.owner, launch.sent_at, approved):
            return
        request = requests.accepted(launch, templates, ctx.now(), approved)
        request = changed(request, version=earlier.version) if earlier else request
        if launch.slurm_nodes:
            request = for_slurm_nodes(
                request, power_states.record(ctx, launch.slurm_nodes, launch.sent_at, launch.request)
            )
        if request.application and not request.halted:
            if hold := _hold(templates, request):  # It cannot be checked without its templates.
                request = requests.refused(request, str(hold), ctx.now())
            else:
                request = checks.checked(request, templates, ctx.dns is not None)
        ctx.store.write([request])
        wanted = ", ".join(f"{group.total} of {group.template}" for group in request.groups)
        decision = f"refused: {request.message}" if request.halted else "accepted"
        log.info("%s, for %s, is %s", request.id, wanted, decision, extra={"request_id": request.id})

    retrying(once)


def _cancel(ctx: Context, templates: TemplateSet, cancel: Cancel) -> None:
    approved, extra = approvals.is_approved(ctx.store, cancel), {"request_id": cancel.request}

    def once() -> bool:
        before, now = ctx.store.get(Request, cancel.request), ctx.now()
        if requests.is_for_a_namesake(cancel, before, templates, now):
            log.info("a cancel of %s was meant for an earlier request with that key", cancel.request)
            return False
        if not approved and approvals.is_protected(ctx.store, cancel.request, now - templates.launch_horizon):
            log.warning("a cancel of %s is ignored: no administrator sent it", cancel.request, extra=extra)
            return False
        if (after := requests.cancelled(before, cancel, approved, now)) != before:
            ctx.store.write([after, requests.cancel_action(cancel, approved, ctx.token(), now)])
            log.info("%s is cancelled", after.id, extra=extra)
        return True

    if not retrying(once):
        return
    nodes = progress.read_nodes(ctx.store, ctx.store.list(Attempt, f"{cancel.request}/"))
    NodeWriter(ctx, templates).update(
        nodes, lambda node, now: pending.cancelled(node, now) if node.request == cancel.request else node
    )
    with contextlib.suppress(Unreadable):
        progress.review(ctx, templates, cancel.request)


def _advance(
    ctx: Context, pushed: Catalog, templates: TemplateSet, request_id: str, hops: int
) -> float | None:
    """Take every step that is due. Returns when to come back, if it falls to this call to see to that."""
    while True:
        ctx.check_time()
        outcome = retrying(partial(_step, ctx, pushed, templates, request_id, hops), ctx.back_off)
        if isinstance(outcome, Wait):
            return outcome.until
        if not outcome:
            return None


def _step(ctx: Context, pushed: Catalog, templates: TemplateSet, request_id: str, hops: int) -> Wait | bool:
    """One step. Returns a wait that needs a follow-up, or whether there may be more to do."""
    state = _due(ctx, templates, request_id)
    if state is None:
        return False
    request = state.request
    outcome: Wait | Halt | None
    try:
        outcome = _act_if_seated(ctx, pushed, templates, state)
    except (Refused, Unavailable) as error:
        permanent = isinstance(error, Refused) and error.refusal.kind is RefusalKind.PERMANENT
        outcome = (
            Halt(str(error))
            if permanent
            else Wait(rate_limits.look_again(request.created_at, ctx.now()), str(error))
        )
    if isinstance(outcome, Halt):
        request = changed(request, halted_by_account=outcome.by_account)
        ctx.store.write([changed(request, halted=True, cancelled=outcome.cancelled, message=outcome.why)])
    elif isinstance(outcome, Wait):
        now = ctx.now()
        request = requests.end_rate_limit_wait(request, now)
        rate_limited_since = now if outcome.rate_limited else None
        goes_on = rate_limits.keeps_pace(state.attempts, templates.cluster.launch_rates, now, ctx.tick)
        hops = 0 if goes_on and outcome.rate_limited else hops
        left = rate_limits.left_to_pass(outcome.until - now, hops, ctx.tick)
        request = changed(
            request, retry_at=outcome.until, left_to_pass=left, rate_limited_since=rate_limited_since
        )
        ctx.store.write([changed(request, message=outcome.why)])
        log.info("%s waits: %s", request.id, outcome.why, extra={"request_id": request.id})
        return False if left else outcome
    return True


def _due(ctx: Context, templates: TemplateSet, request_id: str) -> Progress | None:
    state = progress.read(ctx.store, request_id)
    if state is None:
        return None
    request, now = state.request, ctx.now()
    # A plain request that is still short needs none of its nodes read.
    if request.application or not requests.has_step(*state) or requests.is_overdue(request, now):
        state = progress.review(ctx, templates, request_id)
    # If it is not due yet, whoever stored that time has seen to the follow-up.
    if state is None or ctx.now() >= state.request.retry_at:
        return state
    # A second worker may have stored it, to wait for the very call that has now been answered.
    goes_on = rate_limits.keeps_pace(state.attempts, templates.cluster.launch_rates, now, ctx.tick)
    return state if goes_on and state.request.rate_limited_since is None else None


def _hold(templates: TemplateSet, request: Request) -> Pause | None:
    holds = (pauses.in_force(templates.holds, Paused.LAUNCHES, group.template) for group in request.groups)
    return next(filter(None, holds), None)


def _act_if_seated(
    ctx: Context, pushed: Catalog, templates: TemplateSet, state: Progress
) -> Wait | Halt | None:
    request, attempts = state
    known = filter(None, (templates.templates.get(group.template) for group in request.groups))
    providers = [*(one.provider for one in attempts if one.open), *(one.provider for one in known)]
    if not providers:
        return _act(ctx, templates, state)
    with seats.taken(ctx, pushed, "requests", providers[0]) as is_seated:
        if is_seated:
            return _act(ctx, templates, state)
    why = f'waiting for provider "{providers[0]}" to answer earlier calls'
    return Wait(rate_limits.after_a_full_house(request.created_at, ctx.now()), why)


def _act(ctx: Context, templates: TemplateSet, state: Progress, whole: bool = False) -> Wait | Halt | None:
    request, attempts = state
    if hold := _hold(templates, request):
        raise Unavailable(str(hold))
    if not request.application and len(attempts) < request.attempts:
        return Halt("the record of one of its attempts is lost, so what it has launched is not known")
    # No new attempt until the last is settled: its machines may yet appear.
    if unsettled := next((attempt for attempt in attempts if attempt.open), None):
        return calls.recover(ctx, templates, request, unsettled)
    if request.application:
        return applications.act(ctx, templates, request, attempts)
    name = request.groups[0].template
    if (template := templates.templates.get(name)) is None:
        return Halt(requests.unknown_template(name, list(templates.templates)))
    sources, unanswered, has_more = look_up(ctx, templates, state, template, whole)
    if request.slurm_nodes:
        sources = {name: item for name, item in sources.items() if set(item.template.weights.values()) <= {1}}
        if name not in sources:
            return Halt(f'template "{name}" has weights, and each Slurm node name needs one machine')
    inputs = admission.read_inputs(ctx, templates, sources, request.account)
    aged = catalog.aged_applications(ctx.store, templates, inputs.cluster, inputs.now)
    inputs = inputs._replace(
        unanswered=unanswered,
        home=admission.read_home(ctx, request, inputs),
        caps=queue.with_claims_of(aged, inputs.caps, inputs.now),
        cluster=changed(inputs.cluster, aged=tuple(sorted(other.id for other in aged))),
    )
    step = together.next_step(request, attempts, inputs)
    if has_more and not launches.needs_no_fallback(step, inputs):
        return _act(ctx, templates, state, whole=True)
    if isinstance(step, Wait | Halt) and step.exhausted and not request.no_fallback:
        admission.note_exhaustion(ctx, template, step.why)
    is_urgent = request.slurm_nodes or request.acceptance
    match step := fail_fast(step, request, attempts, inputs) if is_urgent else step:
        case Call():
            admission.launch(ctx, templates, request, step, inputs)
        case Restart():
            calls.call(ctx, templates, admission.reserve_restart(ctx, request, step, inputs))
        case Preempt():
            return admission.preempt(ctx, templates, request, step.victims)
        case _:
            return step
    return None
