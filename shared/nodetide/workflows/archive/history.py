"""Reading the table and the archive as one history."""

import contextlib
from collections.abc import Callable, Collection, Iterable, Iterator, Set
from typing import NamedTuple

from nodetide.model import history, hostlist
from nodetide.model.history import Historic
from nodetide.model.node import Node
from nodetide.model.request import Request
from nodetide.model.sequences import grouped
from nodetide.ports import Archive, Store
from nodetide.rules.lifecycle.directory import same_name, short_name, without_slot
from nodetide.workflows.archive import archive_index


class Query(NamedTuple):
    """Every field that is given must match."""

    since: float | None = None  # Records that had not ended by then.
    until: float | None = None  # Records that had begun by then.
    template: str | None = None
    request: str | None = None
    machine: str | tuple[str, ...] | None = None  # Ids, host names, host lists or addresses.


def read(store: Store, archive: Archive | None, query: Query) -> list[Historic]:
    """Each matching record once, as it was last stored, oldest first. With no archive, the table's."""
    return latest(copies(store, archive, query))


def latest(items: Iterable[Historic]) -> list[Historic]:
    """The last copy of each record, oldest record first."""
    newest: dict[tuple[str, str, float], Historic] = {}
    for item in items:
        known = newest.get(history.identity(item))
        if known is None or item.version > known.version:
            newest[history.identity(item)] = item
    return sorted(newest.values(), key=lambda item: (history.began(item), item.id))


def stream(store: Store, archive: Archive, query: Query) -> Iterator[Historic]:
    """Each matching record once, in no set order, in flat memory: the table's copy, or the last archived."""
    import sqlite3

    # With no name it is a temporary file, of which only a small cache is in memory.
    with contextlib.closing(sqlite3.connect("", check_same_thread=False)) as seen:
        seen.execute("CREATE TABLE seen (kind, id, began, PRIMARY KEY (began, id, kind)) WITHOUT ROWID")
        for item in map(history.without_secrets, copies(store, archive, query)):
            if seen.execute("INSERT OR IGNORE INTO seen VALUES (?, ?, ?)", history.identity(item)).rowcount:
                yield item


def copies(store: Store, archive: Archive | None, query: Query) -> Iterator[Historic]:
    """Every copy of every matching record, the later copies first."""
    if (machine := query.machine) is None:
        yield from _search(store, archive, query, (), lambda _: True)
        return
    ids: set[str] = set()
    names = set(map(without_slot, hostlist.spelt_out(machine)))
    for item in _search(store, archive, query, names, naming(names)):
        if isinstance(item, Node) and item.machine_id not in names:
            ids.add(item.machine_id)
        yield item
    if ids:  # Only a node knows a machine's names. The other records have its id.
        yield from of_machines(store, archive, query, ids)


def of_machines(store: Store, archive: Archive | None, query: Query, ids: Set[str]) -> Iterator[Historic]:
    """Every copy of each matching record that is about one of these machines."""
    return _search(store, archive, query, ids, lambda item: not ids.isdisjoint(history.machines_of(item)))


def of_requests(store: Store, archive: Archive, query: Query, ids: Set[str]) -> Iterator[Historic]:
    """Every copy of each of these requests that matches."""
    return _search(store, archive, query, ids, lambda item: isinstance(item, Request) and item.id in ids)


def nodes_of_requests(store: Store, archive: Archive, query: Query, ids: Set[str]) -> Iterator[Historic]:
    """Every copy of each matching node of these requests."""
    return _search(store, archive, query, ids, lambda item: isinstance(item, Node) and item.request in ids)


def _search(
    store: Store,
    archive: Archive | None,
    query: Query,
    words: Collection[str],
    fits: Callable[[Historic], bool],
) -> Iterator[Historic]:
    # The table first: a record that leaves it meanwhile is in the archive by the time that is listed.
    for kind in history.KINDS.values():
        yield from (item for item in store.scan(kind) if _matches(item, query) and fits(item))
    if archive is not None:
        yield from filter(fits, archived(archive, query, words))


def archived(archive: Archive, query: Query, words: Collection[str] = ()) -> Iterator[Historic]:
    """What matches in the archive, later copies first. `query.machine` is not looked at.

    Given kinds, ids, names or addresses as `words`, it skips objects that are known to hold none of them.
    """
    start = history.partition(max(0, query.since)) if query.since is not None else ""
    listed = archive_index.objects(archive, start_after=start)
    keys = [key for key in listed if _overlaps(*history.span(key), query)]
    wanted = [any_of for any_of in (words, *([w] for w in (query.request, query.template) if w)) if any_of]
    for key, data in archive_index.fetched(archive, reversed(archive_index.narrowed(archive, keys, wanted))):
        yield from (item for item in archive_index.records(key, data) if _matches(item, query))


def _overlaps(began: float, ended: float | None, query: Query) -> bool:
    return (query.since is None or ended is None or ended >= query.since) and (
        query.until is None or began <= query.until
    )


def _matches(item: Historic, query: Query) -> bool:
    return (
        _overlaps(history.reaches_back_to(item), item.ended_at, query)
        and (query.template is None or query.template in history.templates_of(item))
        and (query.request is None or query.request in history.requests_of(item))
    )


def naming(machines: Iterable[str]) -> Callable[[Historic], bool]:
    """Whether a record is about any of these machines, of which there may be thousands."""
    by_stem = grouped(map(without_slot, hostlist.spelt_out(machines)), short_name)

    def fits(item: Historic) -> bool:
        own = (*history.machines_of(item), *(history.names_of(item) if isinstance(item, Node) else ()))
        return any(is_of_machine(item, name) for word in own for name in by_stem.get(short_name(word), ()))

    return fits


def is_of_machine(item: Historic, machine: str) -> bool:
    """Names match short or full, and in any letter case."""
    if machine in history.machines_of(item):
        return True
    if not isinstance(item, Node):
        return False
    name, names = machine.lower().rstrip("."), history.names_of(item)
    if name[:1].isdigit() and name.replace(".", "").isdigit():  # An address has no short form.
        return name in names
    # Where the node's domain is known, a full name in another domain is somebody else's.
    full = {known.partition(".")[0] for known in names if "." in known}
    return any(same_name(name, known) for known in names - full)
