"""The next call for a request that is short: which template, market and types, how much, and when."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from nodetide.model.machine import Choice, Market, Rate, RefusalKind
from nodetide.model.money import Price
from nodetide.model.node import Node
from nodetide.model.pause import Paused
from nodetide.model.pool import Cluster, Cooldown
from nodetide.model.record import changed
from nodetide.model.request import MAX_COUNT, Attempt, Request
from nodetide.model.template import Template
from nodetide.model.usage import Usage
from nodetide.rules.ending import pauses
from nodetide.rules.launch import breaker, choices, cooldowns, rate_limits, requests, sizing
from nodetide.rules.launch.caps import Caps
from nodetide.rules.launch.fabrics import Home
from nodetide.rules.launch.preemption import Preempt, look_again, victims
from nodetide.rules.lifecycle import images, warm

QUOTA_BACKOFF = 30.0  # A quota frees up only when machines end, and asking does not hurry it.
LATE_BACKOFF = 120.0
RATE_LIMITED = "keeping to the cloud's launch rate"
GIVING_WAY = "waiting for machines that give way to end"


class Offering(NamedTuple):
    """A template, with what its provider says of it."""

    template: Template
    choices: Sequence[Choice]
    rate: Rate
    missing: Sequence[str] = ()  # What it names that the cloud does not have. That may leave no choice.
    too_small: Collection[str] = ()  # Types whose stopped machines this request must not get either.
    is_out: bool = False  # Its provider is unreachable, and was not asked.
    remote: str = ""  # Its provider, if that is another region or account.

    def kept_together(self) -> list[Choice]:
        return choices.kept_together(self.choices, self.template, self.remote)


class Call(NamedTuple):
    source: Offering
    choices: tuple[Choice, ...]
    units: int
    held: Usage
    probe: bool = False
    whole: bool = False


class Restart(NamedTuple):
    template: Template
    nodes: Sequence[Node]
    fabric: str = ""
    prices: Mapping[str, Price | None] = {}  # By type.


class Wait(NamedTuple):
    until: float
    why: str
    rate_limited: bool = False
    exhausted: bool = False  # The cloud has just refused every choice that a new request would have.


class Halt(NamedTuple):
    why: str
    cancelled: bool = False
    exhausted: bool = False  # As in Wait.
    by_account: bool = False  # Another account's request might have gone on.


EMPTIED = Halt('cancelled: it was sent before "return --all"', cancelled=True)

Step = Call | Restart | Preempt | Wait | Halt


class LaunchInputs(NamedTuple):
    """What a launch is decided on."""

    sources: Mapping[str, Offering]
    caps: Caps
    cluster: Cluster
    now: float
    stopped: Sequence[Node] = ()  # With those of them that are being ended.
    own_cooldowns: Mapping[str, Cooldown] = {}
    unanswered: str = ""  # Why a fallback is not among the sources, if it may be at the next try.
    home: Home = Home()
    at_once: int = MAX_COUNT  # Fewer units than this are of no use to the request.

    def cooling(self, template: Template, choice: Choice) -> Cooldown | None:
        return cooldowns.cooling(
            self.cluster, self.own_cooldowns, template.provider, choice, self.now, self.at_once
        )

    def stalest_first(self, template: Template, offered: Sequence[Choice]) -> list[Choice]:
        return sorted(offered, key=lambda c: mark.since if (mark := self.cooling(template, c)) else 0.0)


class _Option(NamedTuple):
    source: Offering
    market: Market
    units: int
    reserved: bool = False  # Only what is in capacity reservations.


def fallback_at(request: Request, template: Template, now: float) -> float:
    """When the wait before falling back is over. Rate limits, queues and boots are no part of it."""
    began = request.created_at + requests.end_rate_limit_wait(request, now).rate_limited_for
    after = template.policy.fallback.on_demand_after
    return began + after if after else request.created_at


def may_fall_back(request: Request, attempts: Sequence[Attempt], own: Offering, now: float) -> bool:
    """Whether the next step could need the fallback templates."""
    is_flawed = own.missing or choices.last_final_refusal(attempts)
    return not request.no_fallback and (bool(is_flawed) or now >= fallback_at(request, own.template, now))


def needs_no_fallback(step: Step, inputs: LaunchInputs) -> bool:
    """Whether this step, decided without the fallback templates, comes before any that they could offer."""
    if isinstance(step, Call):
        return inputs.cooling(step.source.template, step.choices[0]) is None
    return isinstance(step, Restart) or (isinstance(step, Wait) and step.rate_limited)


def next_step(request: Request, attempts: Sequence[Attempt], inputs: LaunchInputs) -> Step:
    """For a plain request that `together.next_step` lets go on."""
    first = inputs.sources[request.groups[0].template]
    # An acceptance test is how somebody finds out why a breaker is open, and it is no probe.
    caps = inputs.caps.without_breaker(first.template.name) if request.acceptance else inputs.caps
    inputs = inputs._replace(
        sources=_still_open(first, attempts, inputs),
        at_once=request.groups[0].total if request.together else 1,
        caps=caps._replace(first=first.template),
        own_cooldowns=cooldowns.of_late_refusals(attempts),
    )
    source = inputs.sources[first.template.name]
    if setback := after_setback(attempts, inputs.now):
        return setback
    options = list(_options(request, attempts, source, inputs))
    reach = inputs.caps.reach(source.template)
    wanted = [choice for option in options if option.source is source for choice in _choices(option)]
    if wanted and not any(choice.usage.within(reach) for choice in wanted):
        return _at_cap(source.template, wanted, inputs.caps)
    if wait := pause_wait(source.template, inputs):  # A pause is no shortage to fall back from.
        return wait
    step = _first_usable(request, options, attempts, inputs) or _dead_end(
        request, attempts, first, options, inputs
    )
    if isinstance(step, Wait):
        return no_later_than(fallback_at(request, source.template, inputs.now), step, inputs.now)
    if not isinstance(step, Call):
        return step
    if request.together and inputs.now >= fallback_at(request, source.template, inputs.now):
        step = step._replace(whole=not _can_be_topped_up(step, options, inputs))
    return rate_limited(step, attempts, inputs)


def _at_cap(template: Template, wanted: Sequence[Choice], caps: Caps) -> Halt:
    """None of `wanted` is within reach."""
    need = min(wanted, key=lambda choice: (choice.weight, choice.vcpus, choice.usage.rate)).usage
    is_kept = need.within(caps._replace(kept={}).reach(template))
    kept = ", whose headroom is kept for an application that has waited for ageing" if is_kept else ""
    short = caps.allowance_short_of(template, need)
    first = caps.first or template  # Its maxNumber holds for its stand-ins too.
    capped = first if need.units > caps.reach(first).units else template
    why = f"reached {caps.name_cap(capped, need, caps.reach(template))}{kept}"
    return Halt(why, by_account=short is not None and short.is_own)


def _can_be_topped_up(call: Call, options: Sequence[_Option], inputs: LaunchInputs) -> bool:
    """Whether another call could give what this one does not. Then a part is worth having."""
    return any(
        choice not in call.choices and not inputs.cooling(option.source.template, choice)
        for option in options
        for choice in choices.on_fabric(_choices(option), call.choices[0].fabric)
    )


def _still_open(first: Offering, attempts: Sequence[Attempt], inputs: LaunchInputs) -> dict[str, Offering]:
    """The sources, with only the choices that this request may still use."""
    fabric = choices.fabric_in_use(attempts)
    own = [attempt for attempt in attempts if attempt.template == first.template.name]
    fabrics = [one.fabric for one in first.choices] + [attempt.fabric for attempt in own]
    is_close = any(fabrics) or not fabrics  # With no choice to go by, it may well need one zone.

    def left(source: Offering) -> list[Choice]:
        offered = source.kept_together() if is_close else source.choices
        offered = choices.on_fabric(choices.on_fabric(offered, fabric), inputs.home.fabric)
        return choices.not_ruled_out(offered, source.template, attempts)

    return {name: source._replace(choices=left(source)) for name, source in inputs.sources.items()}


def _dead_end(
    request: Request,
    attempts: Sequence[Attempt],
    first: Offering,
    options: Sequence[_Option],
    inputs: LaunchInputs,
) -> Step:
    name = first.template.name
    if inputs.unanswered:
        return Wait(rate_limits.look_again(request.created_at, inputs.now), inputs.unanswered)
    # A fallback's machines have bound it to their fabric, so its own choices' refusals are not the cause.
    if choices.fabric_in_use(attempts) and (option := next(filter(_choices, options), None)):
        return _at_cap(option.source.template, _choices(option), inputs.caps)
    own = [attempt for attempt in attempts if attempt.template == name]
    why = choices.last_final_refusal(own) if first.choices else ""
    why = why or "; ".join(first.missing) or f'template "{name}" has no machine type for its market'
    return Halt(staying(why, attempts, inputs), exhausted=not choices.fabric_in_use(attempts))


def staying(why: str, attempts: Sequence[Attempt], inputs: LaunchInputs) -> str:
    fabric = inputs.home.fabric or choices.fabric_in_use(attempts)
    return f"{why} (its machines must stay together, in {fabric})" if fabric else why


def no_later_than(due: float, wait: Wait, now: float) -> Wait:
    return wait._replace(until=min(wait.until, due), exhausted=False) if due > now else wait


def after_setback(attempts: Sequence[Attempt], now: float) -> Wait | None:
    """The backoff after an attempt that gave nothing, and that no other choice would have helped."""
    if not attempts or attempts[-1].restart or attempts[-1].gave or blames_a_choice(attempts[-1]):
        return None
    until = backed_off(attempts)
    return Wait(until, requests.last_trouble(attempts)) if now < until else None


def blames_a_choice(attempt: Attempt) -> bool:
    return any(refusal.kind is not RefusalKind.TRANSIENT for refusal in attempt.all_refusals)


def backed_off(attempts: Sequence[Attempt], longest: float = rate_limits.LONGEST_BACKOFF) -> float:
    fruitless = next((n for n, attempt in enumerate(reversed(attempts)) if attempt.gave), len(attempts))
    ended_at = max(attempts[-1].ended_at or 0, attempts[-1].late.at) if attempts else None
    return 0.0 if ended_at is None else ended_at + rate_limits.backoff(fruitless, longest)


def fabric_settled_at(attempts: Sequence[Attempt]) -> float:
    """After a late refusal, the other machines on that fabric get time to be refused too.

    If each were replaced at once, one would always be booting, and would hold its request there.
    """
    fabric = choices.fabric_in_use(attempts)
    refused_at = (a.late.at for a in attempts if fabric and a.fabric == fabric and a.late.units)
    return max(refused_at, default=-math.inf) + LATE_BACKOFF


def _options(
    request: Request, attempts: Sequence[Attempt], own: Offering, inputs: LaunchInputs
) -> Iterator[_Option]:
    """Where the shortfall could come from, best first."""
    template, short = own.template, requests.shortfall(request, attempts)
    got = request.groups[0].total - short
    # A request that a cap cuts short keeps its mix.
    total = got + min(short, inputs.caps.reach(template).units)
    on_demand_got = sum(attempt.launched for attempt in attempts if attempt.market is Market.ON_DEMAND)
    on_demand_got -= request.replacements.get(Market.ON_DEMAND, 0)
    on_demand = min(short, max(0, on_demand_part(total, template) - on_demand_got))
    usual = list(_split(own, short if template.on_demand_share >= 1 else on_demand, short))
    yield from usual

    # The wait is for a shortage to pass. With no choice left, there is nothing to wait for.
    if inputs.now < fallback_at(request, template, inputs.now) and any(map(_choices, usual)):
        return
    if template.policy.fallback.on_demand_after is not None and template.on_demand_share < 1:
        yield _Option(own, Market.ON_DEMAND, short)
    for name in template.policy.fallback.templates:
        if (other := inputs.sources.get(name)) and not requests.was_emptied(request, [name], inputs.cluster):
            yield from _split(other, on_demand_part(short, other.template), short)


def on_demand_part(units: int, template: Template) -> int:
    return math.ceil(round(units * template.on_demand_share, 6))


def _split(source: Offering, on_demand: int, units: int) -> Iterator[_Option]:
    if on_demand:
        yield _Option(source, Market.ON_DEMAND, on_demand)
    if units > on_demand:
        # A reservation is paid for whether it is used or not, so it comes before spot too.
        yield _Option(source, Market.ON_DEMAND, units - on_demand, reserved=True)
        yield _Option(source, Market.SPOT, units - on_demand)


def _choices(option: _Option) -> list[Choice]:
    offered = (choice for choice in option.source.choices if choice.market is option.market)
    return [choice for choice in offered if choice.reservation or not option.reserved]


def _restart(
    request: Request, attempts: Sequence[Attempt], option: _Option, inputs: LaunchInputs
) -> Restart | Wait | None:
    template, now = option.source.template, inputs.now
    pool = inputs.caps.pool(template.name)
    # The image may have moved since the last look-up that was stored.
    seen = images.after_lookup(pool, template, option.source.choices, is_whole=not option.source.missing)
    stopped = [node for node in inputs.stopped if warm.can_serve(node, template, request, pool, seen)]
    stopped = [node for node in stopped if node.machine_type not in option.source.too_small]
    prices = {choice.machine_type: choice.price for choice in _choices(option)}
    if inputs.caps.needs_price(template):
        stopped = [node for node in stopped if prices.get(node.machine_type)]
    fabric, usable = choices.on_one_fabric(stopped, option.source.choices)
    if not usable or option.reserved or option.market is not Market.ON_DEMAND:
        return None
    if breaker.is_open(pool.breaker, template):
        return None
    headroom, reach = inputs.caps.headroom(template), inputs.caps.reach(template)
    full = not any(choice.usage.within(headroom) for choice in _choices(option))
    if refusals := [r for a in attempts if a.restart and a.template == template.name for r in a.all_refusals]:
        # New machines make up for these. At the cap that costs the stopped ones, so a hiccup is sat out.
        if not full or refusals[-1].kind is not RefusalKind.TRANSIENT:
            return None
        if now < (until := backed_off(attempts)):
            return Wait(until, refusals[-1].message)
    if nodes := warm.restartable(usable, option.units, reach, prices, now):
        return Restart(template, nodes, fabric, prices)
    if full and any(warm.need_of(node, prices).within(reach) for node in usable):
        return Wait(now + rate_limits.FIRST_BACKOFF, "waiting for returned machines to stop")
    return None


def _first_usable(
    request: Request, options: Sequence[_Option], attempts: Sequence[Attempt], inputs: LaunchInputs
) -> Step | None:
    """The best option that has not just run out. If all have, back off and try the stalest again."""
    waits: list[Wait] = []
    cold: list[tuple[Cooldown, _Option, list[Choice]]] = []
    for option in options:
        template = option.source.template
        reach = inputs.caps.reach(template)
        offered = [choice for choice in _choices(option) if choice.usage.within(reach)]
        if not offered:
            continue
        if wait := barred(template, inputs):
            waits.append(wait)
            continue
        if restart := _restart(request, attempts, option, inputs):
            return restart
        offered = inputs.stalest_first(template, offered)
        if (mark := inputs.cooling(template, offered[0])) is None:
            fresh = [choice for choice in offered if not inputs.cooling(template, choice)]
            return order(option.source, option.units, fresh, inputs)
        cold.append((mark, option, offered))
    if cold:
        mark, option, offered = min(cold, key=lambda entry: entry[0].since)
        pause = QUOTA_BACKOFF if mark.kind is RefusalKind.QUOTA else rate_limits.FIRST_BACKOFF
        until = max(backed_off(attempts), mark.since + pause, fabric_settled_at(attempts))
        if inputs.now >= until:
            return order(option.source, option.units, offered, inputs)
        for_one = inputs._replace(at_once=1, own_cooldowns={}) if request.together else inputs
        has_none = all(for_one.cooling(one.source.template, c) for _, one, left in cold for c in left)
        is_everywhere = choices.fabric_in_use(attempts) in ("", inputs.home.fabric)
        waits.append(
            Wait(until, staying(mark.message, attempts, inputs), exhausted=has_none and is_everywhere)
        )
    return min(waits, default=None)


def pause_wait(template: Template, inputs: LaunchInputs) -> Wait | None:
    pause = pauses.in_force(inputs.cluster.pauses, Paused.LAUNCHES, template.name)
    return Wait(rate_limits.look_again(pause.since, inputs.now), str(pause)) if pause else None


def barred(template: Template, inputs: LaunchInputs) -> Wait | None:
    """The wait that a pause, or an open breaker, puts before a launch of this template."""
    if wait := pause_wait(template, inputs):
        return wait
    state = inputs.caps.pool(template.name).breaker
    if not breaker.is_open(state, template) or inputs.now >= (due := breaker.next_probe(state, template)):
        return None
    # Somebody else's probe may close it sooner.
    until = min(due, inputs.now + min(rate_limits.LONGEST_BACKOFF, template.policy.breaker_cooldown))
    return Wait(until, breaker.describe(state, template))


def one_call(usable: Sequence[Choice]) -> tuple[Choice, ...]:
    """As many as one call can offer: a reservation alone, or one fabric, with one subnet for each zone."""
    if usable[0].reservation:
        return (usable[0],)
    subnets: dict[str, str] = {}
    return tuple(
        choice
        for choice in usable
        if not choice.reservation and choice.fabric == usable[0].fabric
        if subnets.setdefault(choice.zone, choice.subnet) == choice.subnet
    )


def order(
    source: Offering, units: int, usable: Sequence[Choice], inputs: LaunchInputs
) -> Call | Preempt | Wait:
    """A call for up to `units`, from choices within reach. If none fits yet, stopped machines give way."""
    template = source.template
    probe = breaker.is_open(inputs.caps.pool(template.name).breaker, template)

    def largest(offered: Sequence[Choice], headroom: Usage) -> int:
        most = min(headroom.machines, 1 if probe else source.rate.batch)
        return sizing.largest_order(units, offered, changed(headroom, machines=most))

    headroom = inputs.caps.headroom(template)
    if fitting := [choice for choice in usable if choice.usage.within(headroom)]:
        offered = one_call(fitting)
        size = largest(offered, headroom)
        return Call(source, offered, size, sizing.worst_case(size, offered), probe)
    need = sizing.worst_case(largest(usable[:1], inputs.caps.reach(template)), usable[:1])
    if found := victims(lambda caps: need.within(caps.headroom(template)), inputs.caps, inputs.stopped):
        return Preempt(found)
    return Wait(look_again(inputs.stopped, inputs.now), GIVING_WAY)


def rate_limited(call: Call, attempts: Sequence[Attempt], inputs: LaunchInputs) -> Call | Wait:
    rate, provider = call.source.rate, call.source.template.provider
    level = rate_limits.tokens(inputs.cluster, rate_limits.launches(provider), rate, inputs.now)
    served = sum(len(attempt.nodes) for attempt in attempts)
    delay = rate_limits.launch_delay(level, rate, call.held.machines, served)
    if delay >= 1:  # The cloud's bucket refills while the call is stored and sent.
        return Wait(inputs.now + delay, RATE_LIMITED, rate_limited=True)
    if rate_limits.call_delay(inputs.cluster, provider, rate, inputs.now) > rate_limits.LONGEST_TURN:
        return Wait(rate_limits.after_the_crowd(inputs.now), RATE_LIMITED, rate_limited=True)
    return call
