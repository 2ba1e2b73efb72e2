"""Reading what a node has been charged, whichever release stored it, and keeping what that needs."""

import contextlib
import gzip
from collections.abc import Callable
from functools import cache

from nodetide.model import record
from nodetide.model.errors import Conflict
from nodetide.model.node import Node
from nodetide.model.old_prices import OldPrices
from nodetide.model.record import changed
from nodetide.model.template import TemplateSet
from nodetide.ports import Archive, Store
from nodetide.rules.money import old_bills
from nodetide.workflows import catalog
from nodetide.workflows.writing import read, update

OLD_PRICES = "books/old-prices.json.gz"


def reader(
    store: Store, archive: Archive | None, since: float = 0.0, *, boots: bool = False
) -> Callable[[Node], Node]:
    """Gives a node with all its charges from `since` on, and with `boots` all its transitions too.

    For most nodes it reads nothing. With no archive, what has been moved there stays away.
    """
    old = cache(lambda: old_prices(store, archive))

    def whole(node: Node) -> Node:
        if not node.bill.charges:
            return old_bills.opened(node, old())
        return node

    return whole


def old_prices(store: Store, archive: Archive | None) -> OldPrices:
    """The archive's are the oldest, if the table has been lost since."""
    stored = read(store, OldPrices())
    if archive is not None and not stored.is_archived and OLD_PRICES in archive.keys(OLD_PRICES):
        return changed(record.decode(OldPrices, gzip.decompress(archive.get(OLD_PRICES))), is_archived=True)
    if stored.version > 0 or catalog.read(store).prices_frozen:
        return stored
    current, templates = catalog.load(store)
    return read(store, OldPrices()) if current.prices_frozen else old_bills.frozen(templates)


def freeze(store: Store, templates: TemplateSet) -> None:
    """Before a push replaces the prices of format 1's nodes. The first to be stored stand."""
    if (prices := old_bills.frozen(templates)).templates:
        with contextlib.suppress(Conflict):
            store.write([prices])


def restore(store: Store, backup: Store) -> None:
    """A backup's are older than those of a push to the new table."""
    saved = old_prices(backup, None).templates
    update(store, OldPrices(), lambda old: old if old.is_archived else changed(old, templates=saved))


def keep_old_prices(store: Store, archive: Archive) -> None:
    """Copy them to the archive, or from there to a table that has lost them."""
    if (prices := old_prices(store, archive)).templates:
        if not prices.is_archived:
            archive.put(OLD_PRICES, gzip.compress(record.unpacked(record.encode(prices)), mtime=0))
        update(store, OldPrices(), lambda old: changed(prices, version=old.version, is_archived=True))
