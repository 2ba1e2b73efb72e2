"""An application's next step in create_request: its admission, or the launch of one member."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial

from nodetide.model.application import ApplicationState, Execution, Group
from nodetide.model.machine import Order, Refused, refused
from nodetide.model.node import Node
from nodetide.model.record import changed
from nodetide.model.request import Attempt, Request
from nodetide.model.sequences import grouped
from nodetide.model.template import TemplateSet
from nodetide.rules.applications import environment, lifecycle, members, queue, starting
from nodetide.rules.applications.members import Member
from nodetide.rules.launch import cooldowns, requests
from nodetide.rules.launch.launches import Call, Halt, LaunchInputs, Offering, Wait, no_later_than, one_call
from nodetide.rules.launch.preemption import Preempt
from nodetide.workflows.context import Context
from nodetide.workflows.launch import admission, progress

log = logging.getLogger(__name__)

ELASTIC_RETRY = 60.0


def act(
    ctx: Context, templates: TemplateSet, request: Request, attempts: Sequence[Attempt]
) -> Wait | Halt | None:
    """For an application whose attempts are all settled. None means that something was stored."""
    execution = request.execution or Execution()
    if execution.state is ApplicationState.QUEUED:
        if ctx.now() < execution.not_before:
            return Wait(execution.not_before, execution.requeued)
        return _admit(ctx, templates, request, attempts)
    nodes = progress.read_nodes(ctx.store, attempts)
    # One member of each group: the others could only meet the same trouble.
    by_group = grouped(lifecycle.startable(request, attempts, nodes), lambda member: member.group.name)
    waits = []
    for member, *_ in by_group.values():
        try:
            outcome = _start(ctx, templates, request, execution, member, attempts, nodes)
        except Refused as error:
            why = f"{member.name}: {error}"
            if member.essential:
                raise Refused(changed(error.refusal, message=why)) from error
            outcome = Wait(ctx.now() + ELASTIC_RETRY, why)
        if member.essential or not isinstance(outcome, Wait):
            return outcome
        waits.append(outcome)
    # A member of another group may be lost meanwhile, and must not wait out this one's backoff.
    return no_later_than(ctx.now() + ELASTIC_RETRY, min(waits), ctx.now()) if waits else None


def _source(ctx: Context, templates: TemplateSet, group: Group) -> Offering:
    if (template := templates.templates.get(group.template)) is None:
        raise refused(requests.unknown_template(group.template, list(templates.templates)))
    source = admission.source(ctx, template, group.placement)
    if source.missing and not source.choices:
        raise refused(source.missing[0])
    return source


@contextmanager
def _blaming(group: Group) -> Iterator[None]:
    try:
        yield
    except Refused as error:
        raise Refused(changed(error.refusal, message=f'group "{group.name}": {error}')) from error


def _prepare_dry_run(ctx: Context, request: Request, member: Member, source: Offering) -> None:
    """Have the provider prepare a launch that is never made, to hear now of user data that it refuses."""
    order = Order(
        token="dry-run",
        units=1,
        choices=one_call([choice for choice in source.choices if choice.market is source.choices[0].market]),
        account=request.account,
        environment=_environment(ctx, request, member, lambda other: other),
        placement=member.group.placement,
    )
    ctx.provider(source.template.provider).prepare(source.template, order)


def _admit(
    ctx: Context, templates: TemplateSet, request: Request, attempts: Sequence[Attempt]
) -> Wait | Halt | None:
    sources = {}
    for group in request.groups:
        with _blaming(group):
            sources[group.name] = _source(ctx, templates, group)
    inputs = admission.read_inputs(ctx, templates, sources, request.account)
    inputs = inputs._replace(own_cooldowns=cooldowns.of_late_refusals(attempts))
    execution = queue.measured(request, templates, inputs)
    if isinstance(execution, Halt):
        return execution
    if execution != request.execution:  # Others must see its size before it waits in line.
        for member in members.members(request.groups):
            if member.number == member.group.total - 1:
                with _blaming(member.group):
                    _prepare_dry_run(ctx, request, member, sources[member.group.name])
        ctx.store.write([changed(request, execution=execution)])
        return None
    step = queue.admission(
        request, attempts, ctx.store.list(Request), ctx.store.list(Node), templates, inputs
    )
    cluster = queue.noting_age(request, templates, inputs)
    if isinstance(step, Wait | Preempt) and cluster != inputs.cluster:
        ctx.store.write([cluster])
    match step:
        case queue.Admit():
            started = changed(
                requests.end_rate_limit_wait(request, inputs.now), execution=step.execution, message=""
            )
            pools = progress.pools_holding(request, started, inputs.caps.pool)
            ctx.store.write([started, *pools, queue.noting_age(started, templates, inputs)])
            log.info("%s is admitted", request.id, extra={"request_id": request.id})
        case Preempt():
            return admission.preempt(ctx, templates, request, step.victims)._replace(rate_limited=True)
        case _:
            return step
    return None


def _start(
    ctx: Context,
    templates: TemplateSet,
    request: Request,
    execution: Execution,
    member: Member,
    attempts: Sequence[Attempt],
    nodes: Sequence[Node],
) -> Wait | Halt | None:
    sources = {member.group.name: _source(ctx, templates, member.group)}
    inputs = admission.read_inputs(ctx, templates, sources, request.account)
    placed = members.placed(execution, attempts, nodes)
    step: Call | Preempt | Wait | Halt | starting.RollBack
    if member.essential:
        step = starting.essential_step(request, execution, member, attempts, inputs)
    else:
        lost = placed.get(member.name)
        step = starting.elastic_step(
            request, member, lost, attempts, _after_the_queue(ctx, templates, inputs)
        )
    if isinstance(step, Preempt):
        return admission.preempt(ctx, templates, request, step.victims)
    if isinstance(step, starting.RollBack):
        if step.sold_out:
            progress.note_shortage(ctx, templates, request, attempts)
        progress.store(
            ctx, request, lifecycle.cleaning_up(request, ApplicationState.QUEUED, step.why, inputs.now)
        )
        log.info("%s is rolled back: %s", request.id, step.why, extra={"request_id": request.id})
        return None
    if not isinstance(step, Call):
        return step
    prepaid = starting.prepaid(member, execution, attempts)
    role = admission.Role(
        member=member.name,
        round=execution.round,
        second_try=member.essential and member.name in placed,
        dns_name=members.dns_name(member.name, request.id, ctx.dns.domain) if ctx.dns else "",
        environment=_environment(ctx, request, member, partial(_host_name, placed)),
        placement=member.group.placement,
        prepaid=prepaid,
    )
    request = starting.holding(request, member.group.template, prepaid * -1)
    admission.launch(ctx, templates, request, step, inputs, role)
    return None


def _after_the_queue(ctx: Context, templates: TemplateSet, inputs: LaunchInputs) -> LaunchInputs:
    """Elastic members take only the room that no waiting application needs."""
    waiting = queue.in_order(ctx.store.list(Request), templates.cluster, inputs.now)
    return inputs._replace(caps=queue.with_claims_of(waiting, inputs.caps, inputs.now))


def _host_name(placed: dict[str, Node], member: str) -> str:
    if member not in placed:
        raise refused(f"the name of {member} is not known, now that the stack has no private DNS zone")
    return placed[member].name


def _environment(
    ctx: Context, request: Request, member: Member, host_name: Callable[[str], str]
) -> dict[str, str]:
    def name_of(other: str) -> str:
        return members.dns_name(other, request.id, ctx.dns.domain) if ctx.dns else host_name(other)

    plain = {
        "execution_id": request.id,
        "execution_name": request.application.name if request.application else "",
        "user_name": request.application.user if request.application else "",
        "deployment_name": ctx.stack,
    }
    return {"NODETIDE_MEMBER": member.name, **environment.resolved(member, plain, name_of)}
