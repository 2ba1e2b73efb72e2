"""Values that both a template and an EC2 Fleet configuration hold."""

import re
from decimal import Decimal

from nodetide.templates.values import as_number, folded, whole_number, wrong

MAX_WEIGHT = 10_000  # One fleet asks for no more units than this.

# From the spelling of templates files to EC2 Fleet's.
SPOT_STRATEGIES = {
    "capacityOptimized": "capacity-optimized",
    "capacityOptimizedPrioritized": "capacity-optimized-prioritized",
    "priceCapacityOptimized": "price-capacity-optimized",
    "diversified": "diversified",
    "lowestPrice": "lowest-price",
}
ON_DEMAND_STRATEGIES = {"lowestPrice": "lowest-price", "prioritized": "prioritized"}


def weight(value: object, what: str) -> int:
    return whole_number(value, what, least=1, most=MAX_WEIGHT)


def price(value: object, what: str) -> float:
    found = as_number(value)
    if found is None or not 0 <= found <= 100_000:
        raise wrong(value, what, "dollars an hour, such as 0.25")
    return float(found)


def price_text(dollars: float | None) -> str:
    """As EC2 takes it. Files write zero for no price."""
    return f"{Decimal(str(dollars)).normalize():f}" if dollars else ""


def version(value: object, what: str) -> str:
    """The version of a launch template."""
    if isinstance(value, str) and (named := re.fullmatch(r"\$?(latest|default)", folded(value))):
        return f"${named[1].title()}"
    return str(whole_number(value, what, least=1, most=2**31, expected="a number, $Latest or $Default"))
