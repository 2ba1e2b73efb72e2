"""The prices that have been fetched for one template."""

from enum import StrEnum
from typing import ClassVar

from nodetide.model.record import Record, Value

# Millionths for an hour, by machine type and then by zone. The zone is "" where it makes no difference.
Amounts = dict[str, dict[str, int]]
HOURS_A_MONTH = 730  # For what a cloud prices by the month.


class PricePart(StrEnum):
    """The first two are spelt as the markets are, and are of a machine without its volumes."""

    ON_DEMAND = "ondemand"
    SPOT = "spot"
    VOLUMES = "volumes"


class Quote(Value, frozen=True, kw_only=True):
    """A provider's answer."""

    amounts: Amounts = {}
    why_not: str = ""  # Why some types are left out, if it knows more than that they are not listed.
    unlisted: tuple[str, ...] = ()  # Types that no list's price is right for, as the template now has them.


class PriceTable(Value, frozen=True, kw_only=True):
    """The last good prices of one part."""

    amounts: Amounts = {}  # Types are in lower case. One that was asked for in vain has no zone.
    tried_at: float = 0.0
    problem: str = ""  # Of that try.
    failing_since: float | None = None


class PriceSheet(Record, frozen=True, kw_only=True):
    """Its id is the template's name. It has list prices, with no discount."""

    kind: ClassVar[str] = "prices"

    basis: str = ""  # A digest of what decides which prices the template needs.
    currency: str = ""
    tables: dict[PricePart, PriceTable] = {}
