"""The bills of format 1, whose nodes have no charges. Their hours keep the prices that were stored then."""

import math
from collections.abc import Iterator

from nodetide.model.ending import EndReason
from nodetide.model.machine import HALTED
from nodetide.model.money import Billed, Charge, Price, PriceSource, millionths
from nodetide.model.node import Node
from nodetide.model.old_prices import OldPrices
from nodetide.model.record import changed
from nodetide.model.template import Template, TemplateSet
from nodetide.rules.money import lives, metering, price_info

_HALTS = (EndReason.STOPPED_OUTSIDE, EndReason.POWERED_OFF, EndReason.BOOT_FAILED, EndReason.SPOT_RECLAIMED)


def frozen(templates: TemplateSet) -> OldPrices:
    """Only what a price is read from is kept, so that a thousand templates fit one record."""
    known = {name: _priced_part(one) for name, one in (templates.former | templates.templates).items()}
    return OldPrices(templates={name: one for name, one in known.items() if one != Template(name="")})


def _priced_part(template: Template) -> Template:
    info = template.attributes.get("priceInfo") or template.extras.get("priceInfo")
    extras, weights = ({"priceInfo": info}, template.weights) if info else ({}, {})
    return Template(name="", prices=template.prices, extras=extras, weights=weights)


def opened(node: Node, old: OldPrices) -> Node:
    """The node with charges for all of its time so far."""
    price = _price(node, template) if (template := old.templates.get(node.template)) else None
    steps = [(at, billed) for at, billed in _steps(node) if at < math.inf]
    never = [(node.transitions[0].at, Billed.NOT)]
    return metering.with_charges(node, (Charge(at, billed, price) for at, billed in steps or never))


def carried_on(node: Node, old: OldPrices, now: float) -> Node:
    """For a machine that is still there, whose volumes count from now on."""
    last = (node := opened(node, old)).bill.charges[-1]
    price = last.price and changed(last.price, stopped=None)
    return metering.with_charges(node, (*node.bill.charges, Charge(round(now), last.billed, price)))


def _price(node: Node, template: Template) -> Price | None:
    """A stopped machine cost nothing then."""
    if (amount := template.price(node.machine_type, node.market)) is not None:
        return Price(millionths(amount))
    if (amount := price_info.of_unit(template)) is None:
        return None
    return Price(millionths(amount * template.weights.get(node.machine_type, 1)), 0, PriceSource.PRICE_INFO)


def _steps(node: Node) -> Iterator[tuple[float, Billed]]:
    runs = lives.lives_of(node)
    for life in runs:
        yield life.since, Billed.RUNNING
        # Only the last time that somebody else, or the cloud, stopped it is on record.
        if (stop := node.stopped_at) is not None and life is runs[-1] and life.since < stop < life.until:
            if stop < (restart := node.restarted_at or 0):
                yield from ((stop, Billed.STOPPED), (min(restart, life.until), Billed.RUNNING))
            elif node.machine_state in HALTED or node.reason in _HALTS:
                yield stop, Billed.STOPPED
        yield life.until, Billed.STOPPED
    if runs:
        yield lives.gone_at(node), Billed.NOT
