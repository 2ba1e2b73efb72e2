"""The call that launches one member. Each has a call of its own, since each has its own user data."""

from collections.abc import Sequence
from typing import NamedTuple

from nodetide.model.application import Execution
from nodetide.model.machine import Choice, Market
from nodetide.model.record import changed
from nodetide.model.request import Attempt, Request
from nodetide.model.template import MINUTE
from nodetide.model.usage import NOTHING, Usage
from nodetide.rules import breaker, cooldowns, launches, pacing, requests, sizing
from nodetide.rules.applications.members import Member, of_round
from nodetide.rules.launches import Call, Halt, Scene, Wait

LONGEST_ELASTIC_BACKOFF = 10 * MINUTE


class RollBack(NamedTuple):
    why: str


def prepaid(member: Member, execution: Execution, attempts: Sequence[Attempt]) -> Usage:
    """The room that admission keeps for a member. Its first attempt takes that over."""
    tried = any(attempt.member == member.name for attempt in of_round(execution, attempts))
    return execution.each[member.group.name] if member.essential and not tried else NOTHING


def spent(execution: Execution, template: str, usage: Usage) -> Execution:
    if usage == NOTHING:
        return execution
    return changed(execution, held={**execution.held, template: execution.held[template] - usage})


def _by_market(request: Request, member: Member, room: Usage, scene: Scene) -> list[list[Choice]]:
    """What the member could run on: a list for each market that it may use, the better first."""
    source, zone = scene.sources[member.group.name], request.execution.zone if request.execution else ""
    markets = [Market.ON_DEMAND]
    if member.number >= launches.on_demand_part(member.group.total, source.template):
        after = source.template.policy.fallback.on_demand_after
        falls_back = after is not None and scene.now >= request.created_at + after
        markets = [Market.SPOT, Market.ON_DEMAND] if falls_back else [Market.SPOT]
    usable = [choice for choice in source.choices if zone in ("", choice.zone) and choice.usage.within(room)]
    return [found for market in markets if (found := [c for c in usable if c.market is market])]


def _not_out_since(
    options: Sequence[Sequence[Choice]], since: float, provider: str, scene: Scene
) -> list[Choice]:
    for choices in options:
        marks = [cooldowns.cooling(scene.cluster, provider, choice, scene.now) for choice in choices]
        if left := [c for c, mark in zip(choices, marks, strict=True) if mark is None or mark.since < since]:
            return left
    return []


def _call(
    member: Member, choices: Sequence[Choice], attempts: Sequence[Attempt], scene: Scene
) -> Call | Wait:
    source, offered = scene.sources[member.group.name], launches.one_call(choices)
    probe = breaker.is_open(scene.caps.pool(source.template.name).breaker, source.template)
    return launches.paced(Call(source, offered, 1, sizing.worst_case(1, offered), probe), attempts, scene)


def essential_step(
    request: Request, execution: Execution, member: Member, attempts: Sequence[Attempt], scene: Scene
) -> Call | Wait | Halt | RollBack:
    own = [attempt for attempt in of_round(execution, attempts) if attempt.member == member.name]
    if setback := launches.after_setback(own, scene.now):
        return setback._replace(why=f"{member.name}: {setback.why}")
    template = scene.sources[member.group.name].template
    room = scene.caps.room(template, spare=prepaid(member, execution, attempts))
    options = _by_market(request, member, room, scene)
    if not options:
        return RollBack(f"{member.name}: the caps no longer leave room for it")
    # Whatever ran out before this round is worth one more try. Whatever ran out during it is not.
    for since in (0.0, execution.admitted_at):
        if choices := _not_out_since(options, since, template.provider, scene):
            return _call(member, choices, attempts, scene)
    mark = cooldowns.cooling(scene.cluster, template.provider, options[0][0], scene.now)
    return RollBack(f"{member.name}: {mark.message if mark else requests.last_trouble(own)}")


def elastic_step(request: Request, member: Member, attempts: Sequence[Attempt], scene: Scene) -> Call | Wait:
    """No trouble of an elastic member ends its application: it is only tried less and less often."""
    template, now = scene.sources[member.group.name].template, scene.now
    names = {f"{member.group.name}{n}" for n in range(member.group.essential, member.group.total)}
    own = [attempt for attempt in attempts if attempt.member in names]
    if wait := launches.breaker_wait(template, scene):
        return wait
    options = _by_market(request, member, scene.caps.room(template), scene)
    if not options:
        return Wait(
            pacing.look_again(request.created_at, now), f"{member.name} waits for room under the caps"
        )
    fresh = _not_out_since(options, 0.0, template.provider, scene)
    until = launches.backed_off(own, LONGEST_ELASTIC_BACKOFF)
    moves_on = fresh and own and any(refusal.kind in cooldowns.SHORTAGES for refusal in own[-1].refusals)
    if own and not own[-1].launched and not moves_on and now < until:
        return Wait(until, f"{member.name}: {requests.last_trouble(own)}")
    return _call(member, fresh or options[len(own) % len(options)], attempts, scene)
