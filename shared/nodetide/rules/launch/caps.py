"""How much headroom the caps and the budgets leave."""

from collections.abc import Callable, Iterator, Mapping
from enum import StrEnum
from typing import NamedTuple

from nodetide.model import amounts, sizes
from nodetide.model.machine import Choice
from nodetide.model.money import NO_ACCOUNT, Price
from nodetide.model.node import Node
from nodetide.model.pause import Pause, Paused
from nodetide.model.pool import Breaker, Pool
from nodetide.model.record import changed
from nodetide.model.status import TemplateStatus
from nodetide.model.template import ClusterPolicy, Template
from nodetide.model.usage import ANY_AMOUNT, NOTHING, UNLIMITED, Usage
from nodetide.rules.ending import pauses
from nodetide.rules.launch import all_or_nothing, breaker, defects
from nodetide.rules.launch.pools import holding, is_warm, warm_part
from nodetide.rules.money import allowances
from nodetide.rules.money.allowances import Allowance, Purse
from nodetide.rules.money.prices import Prices


class Limit(StrEnum):
    """What keeps a template from getting more machines."""

    MAX_NUMBER = "max_number"
    MAX_MACHINES = "max_machines"
    MAX_VCPUS = "max_vcpus"
    ACCOUNT_CAP = "account_cap"
    BUDGET = "budget"
    UNPRICED = "unpriced"  # A budget counts its machines, and their price is not known.
    PAUSE = "pause"
    SOLD_OUT = "sold_out"  # Or over a quota, or refused in every choice.
    BREAKER = "breaker"
    DEFECT = "defect"
    GONE = "gone"


class Caps(NamedTuple):
    """The caps, and what is used of them."""

    cluster: ClusterPolicy
    pools: Mapping[str, Pool]
    pauses: tuple[Pause, ...] = ()
    kept: Mapping[str, Usage] = {}  # By template: headroom that is kept for applications that wait.
    first: Template | None = None  # The template that was asked for, whose cap binds its fallbacks too.
    account: str = ""  # That asks. If it is empty, only the budgets of all accounts bind.
    purses: tuple[Purse, ...] = ()
    prices: Prices | None = None  # Needed only with purses.
    quoted: Mapping[str, Price | None] = {}  # By template: the lowest price of the choices at hand.
    now: float | None = None  # For the templates' schedules. With none, each has its largest cap.

    def pool(self, name: str) -> Pool:
        return self.pools.get(name) or Pool(id=name)

    def without_breaker(self, name: str) -> "Caps":
        return self._replace(pools={**self.pools, name: changed(self.pool(name), breaker=Breaker())})

    def limit(self, template: Template) -> Usage:
        units = template.cap_at(self.now)
        return Usage(
            units=UNLIMITED if units is None else units,
            machines=UNLIMITED if self.cluster.max_machines is None else self.cluster.max_machines,
            vcpus=UNLIMITED if self.cluster.max_vcpus is None else self.cluster.max_vcpus,
            rate=ANY_AMOUNT.rate,
        )

    def price(self, template: Template) -> Price | None:
        """Of the machine that its next launch is likely to give."""
        if template.name in self.quoted or self.prices is None:
            return self.quoted.get(template.name)
        return self.prices.likely(template, self.pool(template.name).sample)

    def needs_price(self, template: Template) -> bool:
        return any(p.budget.refuses and p.budget.covers(template.name, self.account) for p in self.purses)

    def allowances(self, template: Template) -> list[Allowance]:
        """What binds this account, and the budgets."""
        finance = self.cluster.finance
        if not (self.purses or finance.accounts):
            return []
        found = list(allowances.of(template.name, self.account, finance, self.purses, self.pools.values()))
        if self.needs_price(template) and self.price(template) is None:
            why = (self.prices or Prices(finance)).why_unknown(template)
            purse = min((one.purse for one in found if one.purse), key=lambda one: bool(one.budget.account))
            name = purse.budget.name
            what = f'budget "{name}", which cannot count template "{template.name}" without its price: {why}'
            found.insert(0, Allowance(changed(ANY_AMOUNT, machines=0), what, purse, is_unpriced=True))
        return found

    def allowance_short_of(self, template: Template, need: Usage) -> Allowance | None:
        return next((one for one in self.allowances(template) if not need.within(one.room)), None)

    def _allowed(self, template: Template, left: Usage, prepaid: Usage = NOTHING) -> Usage:
        for allowance in self.allowances(template):
            left = left.at_most(allowance.room if allowance.is_unpriced else allowance.room + prepaid)
        return left

    def headroom(self, template: Template, prepaid: Usage = NOTHING) -> Usage:
        """`prepaid` is counted as used, but is kept for whoever asks."""
        left = self._allowed(template, self._left(template, prepaid), prepaid)
        return self._within_first(template, left, self.headroom)

    def reach(self, template: Template) -> Usage:
        """The headroom once every stopped machine has been restarted or has given way."""
        everything = sum((pool.warm for pool in self.pools.values()), NOTHING)
        left = self._left(template, changed(everything, units=self.pool(template.name).warm.units))
        return self._within_first(template, self._allowed(template, left), self.reach)

    def _left(self, template: Template, prepaid: Usage) -> Usage:
        everything = sum((*(pool.used for pool in self.pools.values()), *self.kept.values()), NOTHING)
        own = self.pool(template.name).used + self.kept.get(template.name, NOTHING)
        stand_ins = sum(pool.standing_in.get(template.name, 0) for pool in self.pools.values())
        return self.limit(template).without(changed(everything, units=own.units + stand_ins) - prepaid)

    def _within_first(self, template: Template, left: Usage, measure: Callable[[Template], Usage]) -> Usage:
        if self.first is None or self.first.name == template.name:
            return left
        return changed(left, units=min(left.units, measure(self.first).units))

    def shifted(self, by: Mapping[str, Usage], sign: int) -> "Caps":
        """As if each of these templates used that much more for this account, or less."""
        moved = {name: holding(self.pool(name), by[name] * sign, self.account) for name in by}
        return self._replace(pools={**self.pools, **moved})

    def freed_of(self, node: Node, sign: int) -> "Caps":
        """As if it had ended, or with -1 as if it had not. Nothing gives way for money."""
        pool = self.pool(node.template)
        pool = holding(pool, node.usage * -sign, NO_ACCOUNT if is_warm(node) else node.payer)
        pool = changed(pool, warm=pool.warm - warm_part(node) * sign)
        return self._replace(pools={**self.pools, node.template: pool})

    def name_cap(self, template: Template, need: Usage, headroom: Usage) -> str:
        """The cap that keeps `need` out of `room`."""
        if need.units > headroom.units:
            return self.cap_in_words(template, Limit.MAX_NUMBER)
        if allowance := self.allowance_short_of(template, need):
            return allowance.what
        is_full = need.machines > headroom.machines
        return self.cap_in_words(template, Limit.MAX_MACHINES if is_full else Limit.MAX_VCPUS)

    def cap_in_words(self, template: Template, cap: Limit) -> str:
        if cap is Limit.MAX_NUMBER:
            units, by = template.cap_at(self.now), ", by its schedule" * template.has_scheduled_cap
            return f'maxNumber ({units}) of template "{template.name}"{by}'
        if cap is Limit.MAX_MACHINES:
            return f"the cluster's maxMachines ({self.cluster.max_machines})"
        return f"the cluster's maxVcpus ({self.cluster.max_vcpus})"


class Available(NamedTuple):
    units: int | None  # None for no limit.
    limit: Limit | None = None
    why: str = ""
    until: float | None = None  # When that limit ends by itself, if it does.


def available(template: Template, caps: Caps, now: float) -> Available:
    """What a request could be admitted for now, with no fallback."""
    pool = caps.pool(template.name)
    if pause := pauses.in_force(caps.pauses, Paused.LAUNCHES, template.name):
        return Available(0, Limit.PAUSE, str(pause))
    if unusable := defects.why_unusable(pool, template):
        return Available(0, Limit.DEFECT, f'template "{template.name}" is unusable: {unusable}')
    if sizes.is_unknown(template):
        return Available(0, Limit.DEFECT, f'the size of template "{template.name}" is yet to be looked up')
    sample = typical(template, pool)
    capped = under_caps(template, sample, caps)
    if capped.units == 0 or not breaker.is_open(pool.breaker, template):
        return capped
    # A scheduler that is offered nothing asks for nothing, and the probe would never be launched.
    probe = (
        min(sample.weight, capped.units or UNLIMITED)
        if now >= breaker.next_probe(pool.breaker, template)
        else 0
    )
    return Available(probe, Limit.BREAKER, breaker.describe(pool.breaker, template))


def under_caps(template: Template, sample: Choice, caps: Caps) -> Available:
    found = [_under_stack_caps(template, sample, caps._replace(account="", purses=()))]
    for one, units in units_allowed(template, caps):
        limit = Limit.UNPRICED if one.is_unpriced else Limit.BUDGET if one.purse else Limit.ACCOUNT_CAP
        until = (
            one.purse.standing.until if limit is Limit.BUDGET and one.purse and one.purse.standing else None
        )
        found.append(Available(units, limit, f"limited by {one.what}", until))
    return min(found, key=lambda one: UNLIMITED if one.units is None else one.units)


def units_allowed(template: Template, caps: Caps) -> Iterator[tuple[Allowance, int]]:
    """Each allowance that limits the template, with the units that it has room for."""
    sample = typical(template, caps.pool(template.name))
    need = changed(sample, price=caps.price(template)).usage if caps.purses else sample.usage
    for one in caps.allowances(template):
        amounts = ((one.room.machines, 1), (one.room.vcpus, need.vcpus), (one.room.rate, need.rate))
        machines = max(0, min(room // each for room, each in amounts if each))
        if machines <= UNLIMITED // 10**6:
            yield one, machines * sample.weight


def _under_stack_caps(template: Template, sample: Choice, caps: Caps) -> Available:
    reach = caps.reach(template)
    left = {
        Limit.MAX_NUMBER: reach.units,
        Limit.MAX_MACHINES: reach.machines * sample.weight,
        Limit.MAX_VCPUS: reach.vcpus // max(sample.vcpus, 1) * sample.weight,
    }
    limit = min(left, key=left.__getitem__)
    if left[limit] > UNLIMITED // 10**6:
        return Available(None)
    is_firsts = caps.first is not None and caps.reach(caps.first).units == reach.units
    cap = caps.cap_in_words(caps.first if caps.first and is_firsts else template, limit)
    return Available(left[limit], limit, f"limited by {cap}")


def typical(template: Template, pool: Pool) -> Choice:
    """The machine that its next launch is likely to give."""
    return pool.sample or next(iter(template.sizes or ()), None) or _guess(template)


def template_status(template: Template, caps: Caps, now: float) -> TemplateStatus:
    pool = caps.pool(template.name)
    tripped = breaker.is_open(pool.breaker, template)
    units, limit, why, _ = available(template, caps, now)
    return TemplateStatus(
        template=template.at(now),
        used=pool.used,
        available=units,
        over_budget=why if units == 0 and limit in (Limit.BUDGET, Limit.UNPRICED) else "",
        breaker=breaker.describe(pool.breaker, template) if tripped else "",
        unusable=defects.why_unusable(pool, template),
        bad_choices=defects.bad_choices(pool, template, now),
        shortages=tuple(one.message for one in all_or_nothing.in_force(pool, template, now)),
        brake_latched=pool.brake.latched_at is not None and not pool.brake.released,
        pauses=tuple(pause for pause in caps.pauses if pause.template in ("", template.name)),
    )


def _guess(template: Template) -> Choice:
    """One machine's size by the template's attributes, until a launch has asked the cloud."""

    def number(name: str) -> int:
        return amounts.size(template.attributes, name) or 1

    weight = min(template.weights.values(), default=1)
    return Choice(machine_type="", weight=weight, vcpus=weight * number("ncpus") * number("ncores"))
