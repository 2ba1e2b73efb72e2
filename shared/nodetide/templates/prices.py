"""A template's `price`: what one machine costs for an hour."""

from collections.abc import Collection, Mapping
from functools import partial

from nodetide.model.machine import Market
from nodetide.templates import keys
from nodetide.templates.section import Section
from nodetide.templates.values import folded, number, shown, word

ANY_TYPE = "*"
MAX_PRICE = 1e9  # Some currencies have very small units.

_EXPECTED = "the price of one machine for an hour, such as 0.25, with no currency sign"
_amount = partial(number, least=0, most=MAX_PRICE, expected=_EXPECTED)
_AMOUNT = keys.number(0, MAX_PRICE).by(_amount)
MARKETS = {
    "onDemand": keys.Key(_AMOUNT, "The price on demand.", Market.ON_DEMAND),
    "spot": keys.Key(_AMOUNT, "The price of spot.", Market.SPOT),
}
_ONE_PRICE = {**keys.schema_of(MARKETS), **_AMOUNT.schema, "type": ["string", "number", "null", "object"]}
KEY = keys.Key(
    keys.Form({**_ONE_PRICE, "additionalProperties": _ONE_PRICE}),
    'Of one running machine with its volumes, for an hour: a number, {"onDemand": x, "spot": y}, or either '
    'by machine type, where "*" is any other. It wins over a fetched price.',
)
STOPPED_KEY = keys.Key(_AMOUNT, "Of one machine's volumes for an hour, which is what it costs when stopped.")


def read(template: Section, types: Collection[str]) -> dict[str, dict[Market, float]]:
    """By machine type in lower case, and under "" for any other type."""
    written = template.raw("price")
    if not isinstance(written, Mapping) or all(map(_is_market, written)):
        found = _by_market(template, "price")
        return {"": found} if found else {}
    table = template.section("price")
    prices = {}
    for key, _ in table.items():
        if _is_market(key):
            table.problem(
                f"price has both machine types and {shown(key)}; "
                f'put that under a type, or under "{ANY_TYPE}" for any other'
            )
        elif (name := table.attempt(partial(word, key, "a type in price"))) and (
            found := _by_market(table, key)
        ):
            prices["" if name == ANY_TYPE else name.lower()] = found
    for name in sorted(prices.keys() - {"", *map(str.lower, types)}):
        stranger = f"price names {shown(name)}, which is not one of the template's types"
        if hint := table.hint(name, [*(one for one in types if one.lower() not in prices), *MARKETS]):
            template.problem(stranger + hint)
        elif types:  # Templates may share one table.
            template.warn(stranger)
    return prices


def _is_market(key: str) -> bool:
    return folded(key) in map(folded, MARKETS)


def _by_market(section: Section, key: str) -> dict[Market, float]:
    """A bare number is the price in both markets."""
    if not isinstance(section.raw(key), Mapping):
        amount = section.get(key, _amount)
        return {} if amount is None else dict.fromkeys(Market, amount)
    return {Market(market): amount for market, amount in keys.read_all(section.section(key), MARKETS).items()}
