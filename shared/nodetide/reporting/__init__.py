"""What the machines did over a window of time, and what that cost."""

from nodetide.client import Client
from nodetide.model.errors import BadInput
from nodetide.model.node import Node
from nodetide.model.template import DAY
from nodetide.reporting.figures import Figures, Window
from nodetide.reporting.prices import PriceList
from nodetide.reporting.tally import tally
from nodetide.reporting.unmatched import unmatched_prices
from nodetide.rules.launch.requests import unknown_template
from nodetide.workflows import books, catalog
from nodetide.workflows.archive import history


def gather(client: Client, window: Window, prices: PriceList, template: str | None = None) -> Figures:
    """The window must not reach into the future, where running machines would go on counting."""
    current, templates = catalog.load(client.store)
    # A record begins when its machine was first seen, which after a lost reply is later than its launch.
    query = history.Query(since=window.since, until=window.until + DAY, template=template)
    archive = client.backend.archive
    whole = books.reader(client.store, archive, window.since, boots=True)
    stream = history.stream(client.store, archive, query)
    records = (whole(item) if isinstance(item, Node) else item for item in stream)
    live = map(books.reader(client.store, archive, client.now()), client.nodes(template=template))
    currency = templates.cluster.finance.currency if current.prices_frozen else ""  # Format 1 named none.
    report = tally(records, live, window, client.now(), currency, prices, template)
    # A template that has been removed still has a history.
    is_empty = not (report.rows or report.present or report.refused)
    if template is not None and template not in templates.templates and is_empty:
        raise BadInput(unknown_template(template, list(templates.templates)))
    rows = [*report.rows, *report.present]
    return report._replace(unmatched_prices=unmatched_prices(prices, rows, templates.templates.values()))
