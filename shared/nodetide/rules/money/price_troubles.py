"""What a push and `doctor` say of a template whose prices are unknown or old."""

from collections.abc import Iterator
from typing import NamedTuple

from nodetide.model.price_sheet import PricePart
from nodetide.model.sequences import grouped
from nodetide.model.template import Template, TemplateSet
from nodetide.model.words import about, some
from nodetide.rules.money.prices import GIVE_A_PRICE, Prices, budgets_of, markets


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
    if template.max_units == 0 or not (budgets or template.name in prices.sheets):
        return
    kinds = [(name, market) for market in markets(template) for name in prices.types(template)]
    found = {kind: prices.of(template, kind[0], "", kind[1]) for kind in kinds}
    tables = [prices.table(template, part) for part in PricePart]
    why = "; ".join(table.problem for table in tables if table.problem)
    fix = f"fix that, or {GIVE_A_PRICE}" if why else GIVE_A_PRICE
    refusing = next((one.name for one in budgets if one.refuses), "")
    because = f": {why}" if why else ""
    if not any(found.values()):
        then = f'budget "{refusing}" lets it launch nothing' if refusing else "its hours have no cost"
        yield PriceTrouble(f"its price is not known, so {then}{because}", fix, bool(budgets))
    elif why or (template.sizes and not all(found.values())):
        lacking = some(f"{name} ({market})" for (name, market), price in found.items() if not price)
        then = f'budget "{refusing}" lets no such machine launch' if refusing else "such hours have no cost"
        if lacking:
            yield PriceTrouble(f"no price is known for {lacking}, so {then}{because}", fix)
        elif failing := [t for t in tables[:2] if t.problem] or [
            t for t in tables[2:] if t.problem and any(t.amounts.values())
        ]:
            since = about(max(0.0, now - min(table.failing_since or now for table in failing)))
            yield PriceTrouble(f"it goes by the last good prices, and has for {since}{because}", fix)
    if template.policy.warm_pool.max_count and any(p and p.stopped is None for p in found.values()):
        then = "its machines are ended rather than stopped" if refusing else "stopped hours have no cost"
        fix = 'give the template a "stoppedPrice"'
        yield PriceTrouble(f"the price of its volumes is not known, so {then}{because}", fix)
