"""The prices of `--prices`, which ask what the hours would have cost."""

from collections.abc import Mapping
from typing import NamedTuple

from nodetide.model.machine import Market


class ListedPrice(NamedTuple):
    amount: float
    source: str


class Scope(NamedTuple):
    """The machines that a price is for, in lower case. What is empty matches all."""

    template: str = ""
    machine_type: str = ""
    market: str = ""


class PriceList(NamedTuple):
    prices: Mapping[Scope, ListedPrice] = {}
    currency: str = ""
    names_all: bool = False  # The user says that the stack's own prices are in that currency too.

    def is_foreign_to(self, currency: str) -> bool:
        """Then the two cannot be added up. A bare sign, such as $, may stand for either."""
        return self.currency.isalpha() and currency not in ("", self.currency.upper()) and not self.names_all


def price_of(name: str, machine_type: str, market: Market, listed: PriceList) -> ListedPrice | None:
    """The entry that names the most wins: the template first, then type, then market."""
    scopes = (
        Scope(one, two, three)
        for one in (name.lower(), "")
        for two in (machine_type.lower(), "")
        for three in (market, "")
    )
    return next(filter(None, map(listed.prices.get, scopes)), None)
