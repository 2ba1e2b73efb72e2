"""The next call for a request that is short: which template, market and types, how much, and when."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from nodetide.model.machine import Choice, Market, Rate, RefusalKind
from nodetide.model.node import Node
from nodetide.model.pool import Cluster, Cooldown
from nodetide.model.record import changed
from nodetide.model.request import Attempt, Request
from nodetide.model.template import Template
from nodetide.model.usage import Usage
from nodetide.rules import breaker, cooldowns, pacing, requests, sizing, warm
from nodetide.rules.pools import Caps

QUOTA_BACKOFF = 30.0  # A quota frees up only when machines end, and asking does not hurry it.


class Source(NamedTuple):
    """A template, with what its provider says of it."""

    template: Template
    choices: Sequence[Choice]
    rate: Rate


class Call(NamedTuple):
    source: Source
    choices: tuple[Choice, ...]
    units: int
    held: Usage
    probe: bool = False


class Restart(NamedTuple):
    template: Template
    nodes: Sequence[Node]


class Wait(NamedTuple):
    until: float
    why: str
    paced: bool = False


class Halt(NamedTuple):
    why: str


class Scene(NamedTuple):
    """What a launch is decided on."""

    sources: Mapping[str, Source]
    caps: Caps
    cluster: Cluster
    now: float
    stopped: Sequence[Node] = ()


class _Option(NamedTuple):
    source: Source
    market: Market
    units: int


def templates_to_try(request: Request, template: Template, now: float) -> tuple[str, ...]:
    fallback = template.policy.fallback
    due = now >= request.created_at + (fallback.on_demand_after or 0)
    return (template.name, *fallback.templates) if due else (template.name,)


def next_step(request: Request, attempts: Sequence[Attempt], scene: Scene) -> Call | Restart | Wait | Halt:
    """For a plain request that is short, and whose attempts are all settled."""
    if setback := after_setback(attempts, scene.now):
        return setback
    source = scene.sources[request.groups[0].template]
    options = list(_options(request, attempts, source, scene))
    room = scene.caps.room(source.template)
    wanted = [choice for option in options if option.source is source for choice in _choices(option)]
    if not wanted:
        return Halt(f'template "{source.template.name}" has no machine type for its market')
    full = not any(choice.usage.within(room) for choice in wanted)
    if restart := _restart(request, attempts, options[0], full, scene):
        return restart
    if full:
        smallest = min(wanted, key=lambda choice: (choice.weight, choice.vcpus))
        return Halt(f"reached {scene.caps.name_cap(source.template, smallest.usage, room)}")
    step = _first_usable(options, attempts, scene)
    if isinstance(step, Wait) and (after := source.template.policy.fallback.on_demand_after):
        due = request.created_at + after
        return step._replace(until=min(step.until, due)) if due > scene.now else step
    return paced(step, attempts, scene) if isinstance(step, Call) else step


def after_setback(attempts: Sequence[Attempt], now: float) -> Wait | Halt | None:
    """What the last attempt rules out, whatever there is to choose from."""
    if not attempts or attempts[-1].restart:
        return None
    last = attempts[-1]
    for refusal in last.refusals:
        if refusal.kind is RefusalKind.PERMANENT:
            return Halt(refusal.message)
    if last.launched or any(refusal.kind in cooldowns.SHORTAGES for refusal in last.refusals):
        return None
    until = backed_off(attempts)
    return Wait(until, requests.last_trouble(attempts)) if now < until else None


def backed_off(attempts: Sequence[Attempt], longest: float = pacing.LONGEST_BACKOFF) -> float:
    fruitless = next((n for n, attempt in enumerate(reversed(attempts)) if attempt.launched), len(attempts))
    return (attempts[-1].ended_at or 0) + pacing.backoff(fruitless, longest) if attempts else 0.0


def _options(request: Request, attempts: Sequence[Attempt], own: Source, scene: Scene) -> Iterator[_Option]:
    """Where the shortfall could come from, best first."""
    template, short = own.template, requests.shortfall(request, attempts)
    got = request.groups[0].total - short
    # A request that a cap cuts short keeps its mix.
    total = got + min(short, scene.caps.room(template).units + scene.caps.pool(template.name).warm.units)
    on_demand_got = sum(attempt.launched for attempt in attempts if attempt.market is Market.ON_DEMAND)
    on_demand_got -= request.replacements.get(Market.ON_DEMAND, 0)
    on_demand = min(short, max(0, on_demand_part(total, template) - on_demand_got))
    yield from _split(own, short if template.on_demand_share >= 1 else on_demand, short)

    after = template.policy.fallback.on_demand_after
    if after is not None and scene.now >= request.created_at + after and template.on_demand_share < 1:
        yield _Option(own, Market.ON_DEMAND, short)
    for name in templates_to_try(request, template, scene.now)[1:]:
        if other := scene.sources.get(name):
            yield from _split(other, on_demand_part(short, other.template), short)


def on_demand_part(units: int, template: Template) -> int:
    return math.ceil(round(units * template.on_demand_share, 6))


def _split(source: Source, on_demand: int, units: int) -> Iterator[_Option]:
    if on_demand:
        yield _Option(source, Market.ON_DEMAND, on_demand)
    if units > on_demand:
        yield _Option(source, Market.SPOT, units - on_demand)


def _choices(option: _Option) -> list[Choice]:
    return [choice for choice in option.source.choices if choice.market is option.market]


def _restart(
    request: Request, attempts: Sequence[Attempt], option: _Option, full: bool, scene: Scene
) -> Restart | Wait | None:
    template, now = option.source.template, scene.now
    spare = [node for node in scene.stopped if warm.is_spare(node, template, request.account)]
    if not spare or option.market is not Market.ON_DEMAND:
        return None
    if breaker.is_open(scene.caps.pool(template.name).breaker, template) and not full:
        return None
    if any(attempt.restart and not attempt.launched for attempt in attempts):
        if not full:
            return None
        if now < (until := backed_off(attempts)):
            return Wait(until, requests.last_trouble(attempts))
    if nodes := warm.restartable(spare, template, request.account, option.units, now):
        return Restart(template, nodes)
    return Wait(now + pacing.FIRST_BACKOFF, "waiting for returned machines to stop") if full else None


def _first_usable(options: Sequence[_Option], attempts: Sequence[Attempt], scene: Scene) -> Call | Wait:
    """The best option that has not just run out. If all have, back off and try the stalest again."""
    waits: list[Wait] = []
    cold: list[tuple[Cooldown, _Option, list[Choice]]] = []
    for option in options:
        template = option.source.template
        room = scene.caps.room(template)
        choices = [choice for choice in _choices(option) if choice.usage.within(room)]
        if not choices:
            continue
        if wait := breaker_wait(template, scene):
            waits.append(wait)
            continue
        marks = [cooldowns.cooling(scene.cluster, template.provider, choice, scene.now) for choice in choices]
        if fresh := [choice for choice, mark in zip(choices, marks, strict=True) if mark is None]:
            return _call(option, fresh, scene)
        stalest_first = sorted(zip(filter(None, marks), choices, strict=True), key=lambda pair: pair[0].since)
        cold.append((stalest_first[0][0], option, [choice for _, choice in stalest_first]))
    if cold:
        mark, option, choices = min(cold, key=lambda entry: entry[0].since)
        pause = QUOTA_BACKOFF if mark.kind is RefusalKind.QUOTA else pacing.FIRST_BACKOFF
        until = max(backed_off(attempts), mark.since + pause)
        if scene.now >= until:
            return _call(option, choices, scene)
        waits.append(Wait(until, mark.message))
    return min(waits)


def breaker_wait(template: Template, scene: Scene) -> Wait | None:
    state = scene.caps.pool(template.name).breaker
    if not breaker.is_open(state, template) or scene.now >= (state.probe_at or 0):
        return None
    # Somebody else's probe may close it sooner.
    until = min(
        state.probe_at or 0, scene.now + min(pacing.LONGEST_BACKOFF, template.policy.breaker_cooldown)
    )
    return Wait(until, breaker.describe(state, template))


def one_call(choices: Sequence[Choice]) -> tuple[Choice, ...]:
    """As many of these choices as one call can offer: a reservation alone, or one subnet for each zone."""
    if choices[0].reservation:
        return (choices[0],)
    subnets: dict[str, str] = {}
    return tuple(
        choice
        for choice in choices
        if not choice.reservation and subnets.setdefault(choice.zone, choice.subnet) == choice.subnet
    )


def _call(option: _Option, choices: Sequence[Choice], scene: Scene) -> Call:
    source = option.source
    offered = one_call(choices)
    probe = breaker.is_open(scene.caps.pool(source.template.name).breaker, source.template)
    room = scene.caps.room(source.template)
    room = changed(room, machines=min(room.machines, 1 if probe else source.rate.batch))
    units = sizing.largest_order(option.units, offered, room)
    return Call(source, offered, units, sizing.worst_case(units, offered), probe)


def paced(call: Call, attempts: Sequence[Attempt], scene: Scene) -> Call | Wait:
    rate, bucket = call.source.rate, pacing.launches(call.source.template.provider)
    level = pacing.tokens(scene.cluster, bucket, rate, scene.now)
    served = sum(len(attempt.nodes) for attempt in attempts)
    delay = pacing.launch_delay(level, rate, call.held.machines, served)
    if delay < 1:  # The cloud's bucket refills while the call is stored and sent.
        return call
    return Wait(scene.now + delay, "keeping to the cloud's launch rate", paced=True)
