"""Prices, and what one machine has been charged. Money is in whole millionths of the stack's currency."""

from enum import IntEnum

import msgspec

from nodetide.model.record import Value

MILLION = 1_000_000
NO_ACCOUNT = "default"


def millionths(amount: float) -> int:
    return round(amount * MILLION)


def in_words(amount: float, currency: str) -> str:
    """From millionths, to the cent."""
    return f"{amount / MILLION:,.2f} {currency}"


class PriceSource(IntEnum):
    TEMPLATE = 0
    PRICE_INFO = 1
    FETCHED = 2


SOURCES = {
    PriceSource.TEMPLATE: "the template's price",
    PriceSource.PRICE_INFO: "the template's priceInfo",
    PriceSource.FETCHED: "the cloud's prices",
}


class Price(msgspec.Struct, frozen=True, array_like=True, omit_defaults=True, gc=False):
    """Of one machine with its volumes, for an hour."""

    running: int
    stopped: int | None = 0  # None if the price of its volumes is not known.
    source: PriceSource = PriceSource.TEMPLATE


class Billed(IntEnum):
    NOT = 0  # It is gone, or waits in another site's queue.
    RUNNING = 1
    STOPPED = 2


class Charge(msgspec.Struct, frozen=True, array_like=True, omit_defaults=True, gc=False):
    """What a machine costs from one moment until the next charge."""

    at: int | float  # In whole seconds, which are shorter, except for the hours of format 1.
    billed: Billed
    price: Price | None = None  # None if it is not known, which is never taken for free.

    @property
    def rate(self) -> int | None:
        if self.billed is Billed.NOT:
            return 0
        if self.price is None:
            return None
        return self.price.running if self.billed is Billed.RUNNING else self.price.stopped


class Bill(Value, frozen=True, kw_only=True):
    """A node's part that rules/money/metering.py owns. A restart keeps its charges."""

    charges: tuple[Charge, ...] = ()  # In order of time.
    parts: int = 0  # How often the node's oldest charges or transitions have been moved to the archive.
    moved_until: int | float = 0  # The charges from before then are there,
    moved_cost: int = 0  # and this is their sum.
    payer: str = ""  # The account whose caps it counts against, if that is no longer its request's.
    payer_since: int = 0
    # For each time that it came back: when its node had ended, and up to when it had been charged.
    comebacks: tuple[tuple[float, int | float], ...] = ()

    @property
    def rate(self) -> int:
        """What is known to be charged for an hour now."""
        return (self.charges[-1].rate or 0) if self.charges else 0

    @property
    def last_billed(self) -> Billed:
        """How it was last billed at all. A job that has only waited is going to run."""
        return next((one.billed for one in reversed(self.charges) if one.billed), Billed.RUNNING)
