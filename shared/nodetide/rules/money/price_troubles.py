"""What a push and `doctor` say of a template whose prices are unknown or old."""

from collections.abc import Iterator
from typing import NamedTuple

from nodetide.model.machine import Market
from nodetide.model.price_sheet import PricePart
from nodetide.model.sequences import grouped
from nodetide.model.template import Template, TemplateSet
from nodetide.model.words import about, some
from nodetide.rules.money.prices import GIVE_A_PRICE, IF_IT_LASTS, Prices, budgets_of, markets


class PriceTrouble(NamedTuple):
    found: str
    fix: str
    is_failure: bool = False  # A budget cannot count it.


def of_push(templates: TemplateSet, prices: Prices, now: float) -> Iterator[str]:
    """Templates with the same trouble share a line."""
    found = [
        (name, one) for name, template in templates.templates.items() for one in of(template, prices, now)
    ]
    for trouble, alike in grouped(found, lambda pair: pair[1]).items():
        more = f" and {len(alike) - 1} more" if alike[1:] else ""
        yield f'template "{alike[0][0]}"{more}: {trouble.found}; {trouble.fix}'


def of(template: Template, prices: Prices, now: float) -> Iterator[PriceTrouble]:
    """With no budget, it is no trouble that a provider has no price list."""
    budgets = budgets_of(template, prices.finance, now)
    if template.largest_cap == 0 or not (budgets or template.name in prices.sheets):
        return
    tables, why = [prices.table(template, part) for part in PricePart], prices.problem(template)
    because, fix = (f": {why}", IF_IT_LASTS) if why else ("", GIVE_A_PRICE)
    refusing = next((one.name for one in budgets if one.refuses), "")
    # Where only volumes have failed, and never had a price, the template's own prices may be all it needs.
    failing = [t.failing_since for t in tables if t.failing_since and any(t.amounts.values())]
    if (likely := prices.likely(template)) is None:
        then = f'budget "{refusing}" lets it launch nothing' if refusing else "its hours have no cost"
        yield PriceTrouble(f"its price is not known, so {then}{because}", fix, bool(budgets))
    elif lacking := some(_unpriced(template, prices)):
        then = f', and budget "{refusing}" lets none launch' if refusing else ""
        yield PriceTrouble(f"no price is known for {lacking}, so such hours have no cost{then}{because}", fix)
    elif failing:
        since = about(max(0.0, now - min(failing)))
        yield PriceTrouble(f"it goes by the last good prices, and has for {since}{because}", fix)
    if template.policy.warm_pool.max_count and likely and likely.stopped is None:
        then = "its machines are ended rather than stopped" if refusing else "stopped hours have no cost"
        fix = 'give the template a "stoppedPrice"'
        yield PriceTrouble(f"the price of its volumes is not known, so {then}{because}", fix)


def _unpriced(template: Template, prices: Prices) -> Iterator[str]:
    """A sheet tells which types each market has, those of live machines too."""
    for market in Market:
        names = [*prices.table(template, PricePart(market)).amounts]
        if template.name not in prices.sheets and template.sizes and market in markets(template):
            names = prices.types(template)
        yield from (f"{name} ({market})" for name in names if not prices.of(template, name, "", market))
