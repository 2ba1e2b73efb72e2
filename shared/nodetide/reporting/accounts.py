"""The report's accounts: each machine's hours and costs, divided as `nodetide cost` divides them."""

from collections.abc import Iterable

from nodetide.model.machine import Market
from nodetide.model.money import Price, millionths
from nodetide.model.node import Node
from nodetide.model.record import changed
from nodetide.reporting.figures import Row
from nodetide.reporting.payers import SITE
from nodetide.reporting.prices import ListedPrice
from nodetide.rules.money.shares import Share


def at_price(node: Node, listed: ListedPrice) -> Node:
    """As if its running hours had been charged that."""

    def price(own: Price | None) -> Price:
        return Price(millionths(listed.amount), own.stopped if own else None)

    charges = tuple(changed(one, price=price(one.price)) for one in node.bill.charges)
    return changed(node, bill=changed(node.bill, charges=charges))


def add(accounts: dict[str, Row], machine: Row, shares: Iterable[Share]) -> None:
    """An account gets the same part of each of the machine's uses. The machine counts for each of them."""
    parts: dict[str, list[float]] = {}
    for share in shares:
        part = parts.setdefault(share.account or SITE, [0.0, 0.0, 0.0])
        part[0] += share.hours
        part[1] += share.cost
        part[2] += share.unpriced_hours
    sums = [sum(part[n] for part in parts.values()) for n in range(3)]
    for name, part in parts.items():
        hours = part[0] / sums[0] if sums[0] else 1 / len(parts)
        cost, unpriced = (part[n] / sums[n] if sums[n] else hours for n in (1, 2))
        row = accounts.get(name) or accounts.setdefault(name, Row("", name, "", Market.ON_DEMAND))
        row.machines += 1
        for use, amount in machine.hours.items():
            if amount:
                row.hours[use] += amount * hours
                row.costs[use] += machine.costs[use] * cost
                row.unpriced[use] += machine.unpriced[use] * unpriced
