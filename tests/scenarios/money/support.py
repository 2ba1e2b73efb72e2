"""Templates with prices, and budgets, for the site of the capacity scenarios."""

from nodetide.model.budget import AccountCaps, Budget, Finance, Period
from nodetide.model.machine import Market
from nodetide.model.money import millionths
from nodetide.model.record import changed
from tests.scenarios.capacity.site import template


def priced(name="t", price=1.0, **options):
    """`price` is of an hour, or a dict of those by type."""
    prices = price if isinstance(price, dict) else {"": price}
    by_type = {kind: dict.fromkeys(Market, amount) for kind, amount in prices.items()}
    return changed(template(name, **options), prices=by_type)


def budget(limit, name="site", period=Period.MONTH, **fields):
    return Budget(name=name, limit=millionths(limit), period=period, **fields)


def finance(*budgets, accounts=None, **fields):
    caps = {name: AccountCaps(**one) for name, one in (accounts or {}).items()}
    return Finance(budgets={one.name: one for one in budgets}, accounts=caps, **fields)
