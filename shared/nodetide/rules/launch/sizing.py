"""How much one call may ask for, when the cloud picks among types of different weights."""

import bisect
import math
from collections.abc import Sequence

from nodetide.model.machine import Choice
from nodetide.model.usage import Usage


def worst_case(units: int, choices: Sequence[Choice]) -> Usage:
    """The most that an order can take. The cloud adds machines until it has `units`, so it may overshoot."""
    weights = [choice.weight for choice in choices]
    step = math.gcd(*weights)
    machines = math.ceil(units / min(weights))
    most = min(math.ceil(units / step) * step + max(weights) - step, machines * max(weights))

    def most_of(amounts: Sequence[int]) -> int:
        by_units = max(-(-most * amount // weight) for amount, weight in zip(amounts, weights, strict=True))
        return min(by_units, machines * max(amounts))

    vcpus, rates = [choice.vcpus for choice in choices], [choice.usage.rate for choice in choices]
    return Usage(units=most, machines=machines, vcpus=most_of(vcpus), rate=most_of(rates))


def largest_order(wanted: int, choices: Sequence[Choice], headroom: Usage) -> int:
    """The most units, up to `wanted`, whose worst case fits. At least 1, if each choice fits by itself."""
    sizes = range(1, wanted + 1)
    return bisect.bisect_left(sizes, True, key=lambda units: not worst_case(units, choices).within(headroom))
