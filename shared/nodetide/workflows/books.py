"""Reading what a node has been charged, whichever release stored it, and keeping what that needs."""

import contextlib
import gzip
import zlib
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from urllib.parse import quote

import msgspec

from nodetide.model import history, record
from nodetide.model.errors import Conflict
from nodetide.model.node import Node
from nodetide.model.old_prices import OldPrices
from nodetide.model.pool import Pool
from nodetide.model.record import changed
from nodetide.model.template import TemplateSet
from nodetide.ports import Archive, Store
from nodetide.rules.money import old_bills, old_parts
from nodetide.rules.money.old_parts import OldPart
from nodetide.workflows import catalog
from nodetide.workflows.archive.archive_index import Damaged
from nodetide.workflows.context import Context
from nodetide.workflows.nodes import commit
from nodetide.workflows.writing import read, update

OLD_PRICES = "books/old-prices.json.gz"
PARTS = "books/nodes/"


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
        if archive is None or not (node.bill.moved_until > since or (boots and node.bill.parts)):
            return node
        return old_parts.joined(node, [_part(archive, key) for key in archive.keys(_folder(node))])

    return whole


def _folder(node: Node) -> str:
    return f"{PARTS}{quote(node.id, safe='')}/{history.began(node):.0f}/"


def _part(archive: Archive, key: str) -> OldPart:
    with _undamaged(key):
        return msgspec.json.decode(gzip.decompress(archive.get(key)), type=OldPart)


@contextlib.contextmanager
def _undamaged(key: str) -> Iterator[None]:
    try:
        yield
    except (OSError, EOFError, zlib.error, msgspec.DecodeError) as error:
        raise Damaged(f"cannot read {key} in the archive ({error}); restore it, or move it away") from error


def move_old_parts(ctx: Context, nodes: Iterable[Node]) -> None:
    """A node that changes meanwhile keeps its part until the next run."""
    for node in nodes:
        if found := old_parts.split(node, ctx.now()):
            ctx.check_time()
            key = f"{_folder(node)}{ctx.now():.0f}-{ctx.token()[:12]}.json.gz"
            ctx.archive.put(key, gzip.compress(msgspec.json.encode(found[1]), mtime=0))
            with contextlib.suppress(Conflict):
                commit(
                    ctx.store, [(node, found[0])], read(ctx.store, Pool(id=node.template)), None, ctx.now()
                )


def old_prices(store: Store, archive: Archive | None) -> OldPrices:
    """The archive's are the oldest, if the table has been lost since."""
    stored = read(store, OldPrices())
    if archive is not None and not stored.is_archived and OLD_PRICES in archive.keys(OLD_PRICES):
        with _undamaged(OLD_PRICES):
            data = gzip.decompress(archive.get(OLD_PRICES))
        return changed(record.decode(OldPrices, data), is_archived=True)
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
    """Copy them to the archive, unless that has older ones, which then replace the table's."""
    if (own := old_prices(store, None)).is_archived or not own.templates:
        return
    if not (prices := old_prices(store, archive)).is_archived:
        archive.put(OLD_PRICES, gzip.compress(msgspec.json.encode(prices), mtime=0))
    update(store, OldPrices(), lambda old: changed(prices, version=old.version, is_archived=True))


def currency(store: Store) -> str:
    """Empty until the first push after an upgrade from format 1, whose prices named none."""
    current = catalog.read(store)
    return current.cluster.finance.currency if current.prices_frozen else ""
