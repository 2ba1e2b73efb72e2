"""What a machine costs now. A spot bid is a ceiling, so it is never a price."""

from collections.abc import Mapping
from typing import NamedTuple

from nodetide.model.budget import Budget, Finance
from nodetide.model.machine import Choice, Market
from nodetide.model.money import Price, PriceSource, millionths
from nodetide.model.node import Node
from nodetide.model.price_sheet import PricePart, PriceSheet, PriceTable
from nodetide.model.record import changed
from nodetide.model.template import Template, WarmPool
from nodetide.rules.money import price_info

GIVE_A_PRICE = 'give the template a "price"'
IF_IT_LASTS = f"if that lasts, {GIVE_A_PRICE}"


def written(template: Template, machine_type: str, market: Market) -> tuple[int, PriceSource] | None:
    """What the template itself says that a running machine costs, with its volumes."""
    if (amount := template.price(machine_type, market)) is not None:
        return millionths(amount), PriceSource.TEMPLATE
    if (amount := price_info.of_unit(template)) is not None:
        return millionths(amount * template.weights.get(machine_type, 1)), PriceSource.PRICE_INFO
    return None


def markets(template: Template) -> tuple[Market, ...]:
    """Those in which it launches, the likelier first."""
    if template.on_demand_share >= 1:
        return (Market.ON_DEMAND,)
    if template.on_demand_share > 0:
        return Market.ON_DEMAND, Market.SPOT
    waits = template.policy.fallback.on_demand_after
    return (Market.SPOT,) if waits is None else (Market.SPOT, Market.ON_DEMAND)


def as_budgets_allow(template: Template, node: Node, finance: Finance, now: float) -> Template:
    """It has no warm pool for a machine that a budget could not count while it was stopped."""
    if not (finance.budgets and template.policy.warm_pool.max_count):
        return template
    price = node.bill.charges[-1].price if node.bill.charges else None
    is_counted = any(budget.refuses for budget in budgets_of(template, finance, now))
    if not is_counted or (price and price.stopped is not None):
        return template
    return changed(template, policy=changed(template.policy, warm_pool=WarmPool()))


def budgets_of(template: Template, finance: Finance, now: float) -> list[Budget]:
    """Those that count it for any account, now or later."""
    found = (one for one in finance.budgets.values() if one.has_template(template.name))
    return [one for one in found if one.until is None or now < one.until]


class Prices(NamedTuple):
    finance: Finance
    sheets: Mapping[str, PriceSheet] = {}  # By template.

    def of(self, template: Template, machine_type: str, zone: str, market: Market) -> Price | None:
        if template.stopped_price is None:
            volumes = self._fetched(template, PricePart.VOLUMES, machine_type, "")
        else:
            volumes = millionths(template.stopped_price)
        if own := written(template, machine_type, market):
            return Price(own[0], volumes, own[1])
        machine = self._fetched(template, PricePart(market), machine_type, zone)
        if machine is None or volumes is None:
            return None
        return Price(machine + volumes, volumes, PriceSource.FETCHED)

    def of_node(self, node: Node, template: Template, last: Price | None) -> Price | None:
        """Of a live machine that has been charged `last`. No push changes the volumes that it has."""
        price = self.of(template, node.machine_type, node.zone, node.market)
        if price is None or last is None or last.stopped is None:
            return price
        if price.stopped is not None and node.purpose.revision == template.revision:
            return price
        more = last.stopped - (price.stopped or 0) if price.source is PriceSource.FETCHED else 0
        return Price(price.running + more, last.stopped, price.source)

    def on(self, choice: Choice, template: Template) -> Choice:
        price = self.of(template, choice.machine_type, choice.zone, choice.market)
        return choice if price == choice.price else changed(choice, price=price)

    def likely(self, template: Template, sample: Choice | None = None) -> Price | None:
        """Of its next machine. `sample` is the best choice at its last launch."""
        types = self.types(template)
        kinds = [(name, "", market) for market in markets(template) for name in types]
        if sample and (not template.sizes or sample.machine_type in types):
            # Its own market comes last, since only a provider that sets the market launches in another.
            kinds.insert(0, (sample.machine_type, sample.zone, markets(template)[0]))
            kinds += [(sample.machine_type, sample.zone, Market.SPOT)] * (sample.market is Market.SPOT)
        return next(filter(None, (self.of(template, *kind) for kind in kinds)), None)

    def types(self, template: Template) -> list[str]:
        """Best first. Until a push has looked them up, they are those that prices name, or "" for any."""
        if template.sizes:
            return list(dict.fromkeys(size.machine_type for size in template.sizes))
        fetched = (name for part in PricePart for name in self.table(template, part).amounts)
        return list(dict.fromkeys((*template.weights, *template.prices, *fetched))) or [""]

    def why_unknown(self, template: Template) -> str:
        """For a template whose machines have no price, with the way out."""
        problem = self.problem(template)
        return f"{problem}; {IF_IT_LASTS}" if problem else f"none is fetched; {GIVE_A_PRICE}"

    def problem(self, template: Template) -> str:
        """Of the last try to fetch its prices. One cause usually fails all parts, so this is the first's."""
        parts = (*map(PricePart, markets(template)), *PricePart)
        return next(filter(None, (self.table(template, part).problem for part in parts)), "")

    def table(self, template: Template, part: PricePart) -> PriceTable:
        """It is empty unless it is in the stack's currency."""
        sheet = self.sheets.get(template.name)
        return sheet.tables.get(part, _NONE) if sheet and sheet.currency == self.finance.currency else _NONE

    def _fetched(self, template: Template, part: PricePart, machine_type: str, zone: str) -> int | None:
        """A zone that is not known, or not listed, has the price of the dearest."""
        if not (by_zone := self.table(template, part).amounts.get(machine_type.lower())):
            return None
        return round(by_zone.get(zone, max(by_zone.values())) * (1 - self.finance.discount / 100))


_NONE = PriceTable()
