"""A pass's part in the books: each machine is charged today's price from now on."""

from collections.abc import Iterable
from functools import cache

from nodetide.model.money import Price
from nodetide.model.node import Node, NodeState
from nodetide.model.template import TemplateSet
from nodetide.rules.money import metering, old_bills
from nodetide.workflows import books, pricing
from nodetide.workflows.context import Context
from nodetide.workflows.nodes import NodeWriter

MOST_A_PASS = 2000  # So that a new price for a large fleet leaves time for the rest of the pass.


def bring_up(ctx: Context, templates: TemplateSet, nodes: Iterable[Node]) -> list[Node]:
    """Returns the nodes that changed."""
    ended = NodeState.TERMINATED
    if not (live := [node for node in nodes if node.state is not ended]):
        return []
    prices = pricing.read(ctx.store, templates, {node.template for node in live})
    if any(not hold.template for hold in templates.holds):
        prices = prices._replace(sheets={})  # The discount and the currency are in the unreadable catalog.
    old = cache(lambda: books.old_prices(ctx.store, None))

    def price_of(node: Node) -> Price | None:
        template, charges = templates.last_known(node.template), node.bill.charges
        return prices.of_node(node, template, charges[-1].price if charges else None) if template else None

    known: dict[object, bool] = {}

    def is_due(node: Node) -> bool:
        if not (charges := node.bill.charges):
            return True
        facts, last = node.machine, charges[-1].price
        key = (node.template, node.purpose.revision, facts.type, facts.zone, facts.market, last)
        if (due := known.get(key)) is None:
            price = price_of(node)
            due = known[key] = price is not None and metering.is_news(last, price, facts.market)
        return due

    def rule(node: Node, now: float) -> Node:
        if node.state is ended:
            return node
        node = node if node.bill.charges else old_bills.carried_on(node, old(), now)
        return metering.priced(node, price_of(node), now)

    return NodeWriter(ctx, templates).update([*filter(is_due, live)][:MOST_A_PASS], rule)
