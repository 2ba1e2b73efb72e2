"""Reading the prices in force. No price service is called here."""

import contextlib
from collections.abc import Collection, Iterable

from nodetide.model.errors import Conflict, Unavailable
from nodetide.model.price_sheet import PriceSheet
from nodetide.model.record import changed
from nodetide.model.template import TemplateSet
from nodetide.ports import Store
from nodetide.rules.money.prices import Prices
from nodetide.workflows.writing import drop


def read(store: Store, templates: TemplateSet, names: Iterable[str] | None = None) -> Prices:
    """Of the templates that are named, or of all. A sheet that is unreadable is as none."""
    if names is None:
        found = {sheet.id: sheet for sheet in store.list(PriceSheet, skip=lambda _: None)}
    else:
        found = store.get_many(PriceSheet, sorted(names), skip=lambda _: None)
    return Prices(templates.cluster.finance, found)


def after_push(store: Store, fetched: Iterable[PriceSheet], kept: Collection[str]) -> None:
    """Store what was fetched for a push, and drop the sheets of other templates. A pass mends a failure."""
    with contextlib.suppress(Conflict, Unavailable):
        stored = {sheet.id: sheet for sheet in store.list(PriceSheet, skip=lambda _: None)}
        for sheet in fetched:
            with contextlib.suppress(Conflict):
                store.write([changed(sheet, version=stored.get(sheet.id, sheet).version)])
        drop(store, [sheet for name, sheet in stored.items() if name not in kept])
