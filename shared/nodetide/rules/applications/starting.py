"""The call that launches one member. Each has a call of its own, since each has its own user data."""

from collections.abc import Sequence
from typing import NamedTuple

from nodetide.model.application import ApplicationState, Execution
from nodetide.model.machine import Choice, Market
from nodetide.model.node import Node
from nodetide.model.record import changed
from nodetide.model.request import Attempt, Request
from nodetide.model.template import MINUTE, Template
from nodetide.model.usage import NOTHING, Usage
from nodetide.rules.applications.members import Member, members, of_group, of_round, was_refused
from nodetide.rules.launch import breaker, cooldowns, launches, rate_limits, requests, sizing
from nodetide.rules.launch.choices import fabric_in_use, last_final_refusal, not_ruled_out, on_fabric
from nodetide.rules.launch.launches import Call, Halt, LaunchInputs, Wait
from nodetide.rules.launch.preemption import Preempt

LONGEST_ELASTIC_BACKOFF = 10 * MINUTE


class RollBack(NamedTuple):
    why: str
    sold_out: bool = False


def prepaid(member: Member, execution: Execution, attempts: Sequence[Attempt]) -> Usage:
    """The room that admission keeps for a member. An attempt takes that over, and returns it if it fails."""
    own = (attempt for attempt in of_round(execution, attempts) if attempt.member == member.name)
    tried = any(attempt.open or attempt.nodes for attempt in own)
    return execution.each[member.group.name] if member.essential and not tried else NOTHING


def refund(request: Request, attempt: Attempt) -> Usage:
    """The room that goes back to a starting application when an attempt is settled with no machine."""
    execution = request.execution
    if execution is None or execution.state is not ApplicationState.STARTING:
        return NOTHING
    if attempt.open or attempt.nodes or attempt.second_try or attempt.round != execution.round:
        return NOTHING
    return next(execution.each[m.group.name] for m in members(request.groups) if m.name == attempt.member)


def holding(request: Request, template: str, more: Usage) -> Request:
    """The application, keeping that much more room for its members, or less."""
    if request.execution is None or more == NOTHING:
        return request
    held = request.execution.held
    return changed(
        request, execution=changed(request.execution, held={**held, template: held[template] + more})
    )


def _nearby(
    execution: Execution, member: Member, offered: Sequence[Choice], attempts: Sequence[Attempt]
) -> list[Choice]:
    """The choices in this round's zone and fabric. Groups with no fabric in common each keep to their own."""
    offered = [choice for choice in offered if execution.zone in ("", choice.zone)]
    current = of_round(execution, attempts)
    if not execution.fabrics:
        return on_fabric(offered, fabric_in_use(of_group(member.group, current)))
    fabrics = [used] if (used := fabric_in_use(current)) else execution.fabrics
    return [choice for fabric in ("", *fabrics) for choice in offered if choice.fabric == fabric]


def _by_market(
    member: Member, template: Template, usable: Sequence[Choice], has_waited: bool
) -> list[list[Choice]]:
    """What the member could run on: its reservations, then each market that it may use, the better first."""
    markets = [Market.ON_DEMAND]
    if member.number >= launches.on_demand_part(member.group.total, template):
        is_due = has_waited or not any(choice.market is Market.SPOT for choice in usable)
        falls_back = is_due and template.policy.fallback.on_demand_after is not None
        markets = [Market.SPOT, Market.ON_DEMAND] if falls_back else [Market.SPOT]
    reserved = [choice for choice in usable if choice.reservation]
    by_market = ([c for c in usable if c.market is market and not c.reservation] for market in markets)
    return [found for found in (reserved, *by_market) if found]


def _not_out_since(
    options: Sequence[Sequence[Choice]], since: float, template: Template, inputs: LaunchInputs
) -> list[Choice]:
    for choices in options:
        marks = [inputs.cooling(template, choice) for choice in choices]
        if left := [c for c, mark in zip(choices, marks, strict=True) if mark is None or mark.since < since]:
            return left
    return []


def _call(
    member: Member, choices: Sequence[Choice], attempts: Sequence[Attempt], inputs: LaunchInputs
) -> Call | Wait:
    source, offered = inputs.sources[member.group.name], launches.one_call(choices)
    probe = breaker.is_open(inputs.caps.pool(source.template.name).breaker, source.template)
    return launches.rate_limited(
        Call(source, offered, 1, sizing.worst_case(1, offered), probe), attempts, inputs
    )


def essential_step(
    request: Request, execution: Execution, member: Member, attempts: Sequence[Attempt], inputs: LaunchInputs
) -> Call | Wait | Halt | RollBack:
    own = [attempt for attempt in of_round(execution, attempts) if attempt.member == member.name]
    if setback := launches.after_setback(own, inputs.now):
        return setback._replace(why=f"{member.name}: {setback.why}")
    source, of_its_group = inputs.sources[member.group.name], of_group(member.group, attempts)
    template, final = source.template, last_final_refusal(of_its_group)
    has_waited = inputs.now >= launches.fallback_at(request, template, inputs.now)
    left = not_ruled_out(source.choices, template, of_its_group)
    if final and not _by_market(member, template, left, has_waited):
        return Halt(f"{member.name}: {final}")
    if wait := launches.pause_wait(template, inputs):
        return wait
    headroom = inputs.caps.headroom(template, prepaid=prepaid(member, execution, attempts))
    usable = [c for c in _nearby(execution, member, left, attempts) if c.usage.within(headroom)]
    if not (options := _by_market(member, template, usable, has_waited)):
        why = requests.last_trouble(own) if own else final or "the caps no longer leave room for it"
        return RollBack(f"{member.name}: {why}")
    inputs = inputs._replace(own_cooldowns=cooldowns.of_late_refusals(attempts))
    # Whatever ran out before this round is worth one more try. Whatever ran out during it is not.
    for since in (0.0, execution.admitted_at):
        if choices := _not_out_since(options, since, template, inputs):
            return _call(member, inputs.stalest_first(template, choices), attempts, inputs)
    mark = inputs.cooling(template, options[0][0])
    return RollBack(f"{member.name}: {mark.message if mark else requests.last_trouble(own)}", sold_out=True)


def elastic_step(
    request: Request, member: Member, lost: Node | None, attempts: Sequence[Attempt], inputs: LaunchInputs
) -> Call | Preempt | Wait:
    """No trouble of an elastic member ends its application: it is only tried less and less often.

    `lost` is the member's last machine, if it has had one.
    """
    source, now = inputs.sources[member.group.name], inputs.now
    template = source.template
    own = of_group(member.group, attempts, member.group.essential)
    if wait := launches.barred(template, inputs):
        return wait
    # An application may run for weeks, so each loss starts the wait for spot anew.
    began = max((a.created_at for a in own if a.gave and a.member == member.name), default=0.0)
    recent = [a for a in own if a.created_at >= (lost.since if lost and not was_refused(lost) else began)]
    refused_at = next((attempt.created_at for attempt in recent if not attempt.gave), now)
    fallback_at = refused_at + (template.policy.fallback.on_demand_after or 0)
    inputs = inputs._replace(own_cooldowns=cooldowns.of_late_refusals(recent))
    nearby = _nearby(request.execution or Execution(), member, source.choices, attempts)
    reach = inputs.caps.reach(template)
    usable = [choice for choice in nearby if choice.usage.within(reach)]
    hopeful = _by_market(member, template, not_ruled_out(usable, template, recent), now >= fallback_at)
    if not (options := hopeful or _by_market(member, template, usable, now >= fallback_at)):
        short = (inputs.caps.allowance_short_of(template, one.usage) for one in nearby if one not in usable)
        cap = next((allowance.what for allowance in short if allowance), "the caps")
        why = f"{member.name} waits for room under {cap}"
        return Wait(rate_limits.look_again(request.created_at, now), why)
    until = launches.backed_off(own, LONGEST_ELASTIC_BACKOFF)
    if own and not own[-1].gave and now < until:
        # A shortage moves on at once, but not back to a choice whose cool-down has ended since.
        then = inputs._replace(now=own[-1].ended_at or now)
        if not (launches.blames_a_choice(own[-1]) and _not_out_since(hopeful, 0.0, template, then)):
            wait = Wait(until, f"{member.name}: {requests.last_trouble(own)}")
            return launches.no_later_than(fallback_at, wait, now)
    choices = _not_out_since(options, 0.0, template, inputs)
    choices = choices or inputs.stalest_first(template, options[len(own) % len(options)])
    mark = inputs.cooling(template, choices[0])
    if mark and now < (until := launches.fabric_settled_at(own)):
        return launches.no_later_than(fallback_at, Wait(until, f"{member.name}: {mark.message}"), now)
    step = launches.order(source, 1, choices, inputs)
    return launches.rate_limited(step, attempts, inputs) if isinstance(step, Call) else step
