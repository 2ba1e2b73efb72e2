"""The history in order, in flat memory: it is sorted in a temporary file, and then read from there."""

import contextlib
import sqlite3
from collections.abc import Iterator
from typing import cast

import msgspec

from nodetide.model import history, record
from nodetide.model.errors import NodetideError
from nodetide.model.history import Historic
from nodetide.model.node import Node
from nodetide.model.request import Attempt, Request
from nodetide.ports import Archive, Store
from nodetide.rules.launch import status
from nodetide.workflows.archive.history import Query, copies, nodes_of_requests

# `items` is the answer. `nodes` has its nodes too, and any others on which its requests' states depend.
# `request` is set for the rows that a request must find: its attempts, and its wasted nodes.
_TABLES = ("items", "nodes")


def read(store: Store, archive: Archive, query: Query) -> Iterator[Historic]:
    """Each matching record once, as it was last stored, oldest first, and with no secrets.

    A request has the state and message of its status, which its machines can change.
    The table and the archive have been read to their ends before the first record comes.
    """
    try:
        # With no name it is a temporary file, of which only a small cache is in memory.
        with contextlib.closing(sqlite3.connect("", check_same_thread=False)) as db:
            _gather(db, store, archive, query)
            for kind, body in db.execute("SELECT kind, body FROM items ORDER BY began, id, rowid"):
                item = record.decode(history.KINDS[kind], body)
                yield _judged(db, item) if isinstance(item, Request) else item
    except sqlite3.OperationalError as error:
        raise NodetideError(
            f"cannot sort the history in a temporary file ({error}); set TMPDIR to a folder with room"
        ) from error


def _gather(db: sqlite3.Connection, store: Store, archive: Archive, query: Query) -> None:
    for table in _TABLES:
        db.execute(
            f"CREATE TABLE {table} (kind, id, began, version, request, body, UNIQUE (began, id, kind))"
        )
        db.execute(f"CREATE INDEX {table}_of ON {table} (request) WHERE request NOTNULL")
    for item in map(history.without_secrets, copies(store, archive, query)):
        _put(db, "items", item, item.request if isinstance(item, Attempt) else None)
        if isinstance(item, Node):
            _put_node(db, item)
    ids, since, until = set[str](), float("inf"), 0.0
    for (body,) in db.execute("SELECT body FROM items WHERE kind = ?", [Request.kind]):
        if _is_cut_off(db, request := record.decode(Request, body), query):
            ids.add(request.id)
            since, until = min(since, request.created_at), max(until, request.ended_at or 0)
    for node in nodes_of_requests(store, archive, Query(since, until), ids) if ids else ():
        _put_node(db, cast(Node, node))


def _put_node(db: sqlite3.Connection, node: Node) -> None:
    _put(db, "nodes", node, node.request if status.was_wasted(node) else None)


def _put(db: sqlite3.Connection, table: str, item: Historic, request: str | None) -> None:
    """Of two copies, the one with the higher version stays."""
    body = msgspec.json.encode(item) if table == "items" or request is not None else None
    db.execute(
        f"INSERT INTO {table} VALUES (?1, ?2, ?3, ?4, ?5, ?6) ON CONFLICT (began, id, kind) "
        "DO UPDATE SET version = ?4, request = ?5, body = ?6 WHERE version < ?4",
        (*history.identity(item), item.version, request, body),
    )


def _is_cut_off(db: sqlite3.Connection, request: Request, query: Query) -> bool:
    """Whether its state depends on nodes that the query may have left out."""
    [[attempts]] = db.execute("SELECT count(*) FROM items WHERE request = ?", [request.id])
    return status.can_turn_out_wasted(request) and (
        (query.since is not None and request.created_at < query.since)
        or (query.until is not None and (request.ended_at or 0) > query.until)
        or attempts < request.attempts  # Those of a fallback have another template.
    )


def _judged(db: sqlite3.Connection, request: Request) -> Request:
    # A key can be used again, once all that belonged to its last request has ended.
    rows = db.execute(
        "SELECT body FROM nodes WHERE request = ? AND began <= ? ORDER BY began, id",
        [request.id, request.ended_at or 0],
    )
    nodes = (record.decode(Node, body) for (body,) in rows)
    return status.in_hindsight(request, [node for node in nodes if request.created_at <= node.since])
