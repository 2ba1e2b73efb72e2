"""What the machines did over a window of time, and what that cost."""

from collections.abc import Iterator

from nodetide.client import Client
from nodetide.model.errors import BadInput
from nodetide.model.history import Historic
from nodetide.model.node import Node
from nodetide.model.template import DAY, TemplateSet
from nodetide.reporting import payers
from nodetide.reporting.figures import Figures, Window
from nodetide.reporting.prices import PriceList
from nodetide.reporting.tally import tally
from nodetide.reporting.unmatched import unmatched_prices
from nodetide.rules.demand.agents import spare_nodes
from nodetide.rules.launch.requests import unknown_template
from nodetide.workflows import books, catalog
from nodetide.workflows.archive import history


def gather(client: Client, window: Window, prices: PriceList, template: str | None = None) -> Figures:
    """The window must not reach into the future, where running machines would go on counting."""
    _, templates = catalog.load(client.store)
    finance = templates.cluster.finance
    whole = books.reader(client.store, client.backend.archive, client.now())
    agents, now = {agent.id: agent for agent in client.agents() if agent.spares}, client.now()

    def so_far(node: Node) -> Node:
        """A spare notes its time only when that ends."""
        return spare_nodes.noted(node, agents[node.owner], now + 1) if node.owner in agents else node

    live = map(so_far, map(whole, client.nodes(template=template)))
    currency = books.currency(client.store)
    with payers.read(client, window) as paying:
        records = (so_far(r) if isinstance(r, Node) else r for r in records_of(client, window, template))
        report = tally(records, live, window, client.now(), currency, prices, paying.of, template)
    if not (report.rows or report.present or report.refused):
        check_template(template, templates)
    rows = [*report.rows, *report.present]
    budgets = client.budgets() if finance.budgets else []
    return report._replace(
        zone=finance.time_zone,
        budgets=[one for one in budgets if template is None or one.budget.has_template(template)],
        unmatched_prices=unmatched_prices(prices, rows, templates.templates.values()),
    )


def records_of(client: Client, window: Window, template: str | None) -> Iterator[Historic]:
    """Each once, and every node with its whole bill."""
    # A record begins when its machine was first seen, which after a lost reply is later than its launch.
    query = history.Query(since=window.since, until=window.until + DAY, template=template)
    whole = books.reader(client.store, client.backend.archive, window.since, boots=True)
    stream = history.stream(client.store, client.backend.archive, query)
    return (whole(item) if isinstance(item, Node) else item for item in stream)


def check_template(template: str | None, templates: TemplateSet) -> None:
    """Only where nothing was found, since a template that has been removed still has a history."""
    if template is not None and template not in templates.templates:
        raise BadInput(unknown_template(template, list(templates.templates)))
