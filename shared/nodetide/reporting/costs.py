"""What each job, user, account, template or tag has cost. The rows are grouped in a temporary file."""

import contextlib
import math
import sqlite3
from collections.abc import Callable, Iterable, Iterator
from enum import StrEnum
from typing import Any, NamedTuple

from nodetide import plugins
from nodetide.client import Client
from nodetide.model import history as stored
from nodetide.model.budget import is_within
from nodetide.model.history import Historic
from nodetide.model.money import MILLION, Billed
from nodetide.model.node import Node
from nodetide.model.request import Attempt, Request
from nodetide.model.template import DAY, HOUR, MINUTE
from nodetide.reporting import payers, records_of
from nodetide.reporting.figures import Window
from nodetide.reporting.launch_tags import TagReader
from nodetide.reporting.payers import SITE, Payers, scratch
from nodetide.rules.money import metering
from nodetide.rules.money.rounding import Rounding
from nodetide.workflows import books
from nodetide.workflows.archive import history

NO_JOB = "(no job)"
NO_USER = "(no user)"
CLOCKS_DIFFER = MINUTE


class By(StrEnum):
    JOB = "job"
    USER = "user"
    ACCOUNT = "account"
    TEMPLATE = "template"
    TAG = "tag"


class CostQuery(NamedTuple):
    window: Window
    by: By
    tag: TagReader | None = None  # For By.TAG.
    template: str | None = None
    account: str | None = None  # With its subgroups, as a budget counts it.
    user: str | None = None

    @property
    def title(self) -> str:
        return f"tag:{self.tag.key}" if self.tag else self.by.value


class CostRow(NamedTuple):
    """Hours are those of a whole running machine. The last five are known only by job."""

    name: str
    hours: float
    cost: float | None  # None if none of its hours has a price.
    overhead_cost: float | None
    overhead_hours: float
    unpriced_hours: float
    user: str | None
    account: str | None
    scheduler: str | None
    started_at: float | None
    ended_at: float | None  # Infinite while it runs.

    @property
    def lacks_prices(self) -> bool:
        return round(self.unpriced_hours, 6) > 0


_AMOUNTS = "hours, cost, overhead_cost, overhead_hours, unpriced_hours"
_SUMS = ", ".join(f"total({name})" for name in _AMOUNTS.split(", "))
_TABLES = f"""
    CREATE TABLE paid (job, user, account, template, tag, scheduler, machine, launched_at,
        submitted, is_requeued, since, until, {_AMOUNTS});
    CREATE TABLE senders (id, at, name, PRIMARY KEY (id, at)) WITHOUT ROWID;
    CREATE TABLE tags (id, at, name, PRIMARY KEY (id, at)) WITHOUT ROWID;
    CREATE TABLE rows (name, {_AMOUNTS}, user, account, scheduler, since, until);
"""
# An id can be used again, so the record that counts is the last that was made before the machine's use.
_LAST_BEFORE = f"+ {CLOCKS_DIFFER} ORDER BY at DESC LIMIT 1"
_SENDER = f"SELECT name, at, 0 FROM senders WHERE id = job AND at <= since {_LAST_BEFORE}"
_TAG = f"SELECT name FROM tags WHERE id = machine AND at <= launched_at {_LAST_BEFORE}"
_DEAREST_FIRST = "ORDER BY CAST(cost + 0.5 AS INT) DESC, CAST(hours * 1e6 + 0.5 AS INT) DESC, since, name"


class Costs:
    def __init__(self, db: sqlite3.Connection, currency: str, unpriced_stopped_hours: float) -> None:
        self._db, self.currency = db, currency
        self.unpriced_stopped_hours = unpriced_stopped_hours  # Of all the machines, whoever pays for them.

    def __len__(self) -> int:
        return int(self._db.execute("SELECT count(*) FROM rows").fetchone()[0])

    @property
    def unpriced_hours(self) -> float:
        return float(self._db.execute("SELECT round(total(unpriced_hours), 6) FROM rows").fetchone()[0])

    def merge_beyond(self, most: int) -> None:
        """Keep that many rows, and make the rest one, which comes last."""
        if (others := len(self) - most) > 1:
            rest = f"FROM rows WHERE rowid NOT IN (SELECT rowid FROM rows {_DEAREST_FIRST} LIMIT {most:d})"
            sums = self._db.execute(f"SELECT {_SUMS} {rest}").fetchone()
            self._db.execute(f"DELETE {rest}")
            name = f"({others:,} others)"
            self._db.execute(
                f"INSERT INTO rows (rowid, name, {_AMOUNTS}) VALUES (0, ?, ?, ?, ?, ?, ?)", (name, *sums)
            )

    def rounded(self, places: int) -> tuple[CostRow, Iterator[CostRow]]:
        """The total, and the rows, dearest first. Their costs, in currency units, add up to it exactly."""
        rounding = Rounding((cost for (cost,) in self._db.execute("SELECT cost FROM rows")), places)

        def row(cost: float, name: str, hours: float, exact: float, overhead: float, *rest: Any) -> CostRow:
            overhead_hours, unpriced, *of_job = rest
            if unpriced and not exact and unpriced > hours * (1 - 1e-9):
                return CostRow(name, hours, None, None, overhead_hours, unpriced, *of_job)
            overhead = cost if overhead >= exact else min(cost, round(overhead / MILLION, places))
            return CostRow(name, hours, cost, overhead, overhead_hours, unpriced, *of_job)

        whole = self._db.execute(
            f"SELECT 'total', {_SUMS}, NULL, NULL, NULL, NULL, NULL FROM rows"
        ).fetchone()
        found = self._db.execute(f"SELECT * FROM rows {_DEAREST_FIRST.replace('BY', 'BY rowid = 0,')}")
        return row(rounding.total, *whole), (row(rounding(one[2]), *one) for one in found)


@contextlib.contextmanager
def gather(client: Client, query: CostQuery) -> Iterator[Costs]:
    """The window must not reach into the future."""
    with scratch() as db:
        db.executescript(_TABLES)
        unpriced = 0.0
        with payers.read(client, query.window) as paying:
            for item in records_of(client, query.window, query.template):
                if isinstance(item, Node):
                    db.executemany(_insert("paid", 17), _paid(item, paying, query))
                    unpriced += _unpriced_while_stopped(item, query.window)
                else:
                    _note(db, item, query)
        _name(db, client, query)
        db.executemany(_insert("rows", 11), _grouped(db, query))
        yield Costs(db, books.currency(client.store), unpriced)


def _insert(table: str, columns: int) -> str:
    return f"INSERT INTO {table} VALUES ({', '.join('?' * columns)})"


def _unpriced_while_stopped(node: Node, window: Window) -> float:
    spans = metering.spans(node.bill, *window)
    return (
        sum(end - start for start, end, one in spans if one.billed is Billed.STOPPED and one.rate is None)
        / HOUR
    )


def _paid(node: Node, paying: Payers, query: CostQuery) -> Iterator[tuple[object, ...]]:
    """The user is None where its request must name one. `machine` is set where an attempt launched it."""
    tag = query.tag.of_node(node) if query.tag else ""
    machine = node.machine_id if query.tag and node.purpose.attempt else ""
    no_user = None if node.request and not plugins.traits(node.owner).has_agent else NO_USER
    of_node = node.template, tag, node.owner.value, machine, stored.began(node)
    for run, account, hours, cost, overhead_hours, overhead_cost, unpriced in paying.of(node):
        name = account or SITE
        if query.account is None or is_within(name, query.account):
            amounts = hours, cost, overhead_cost, overhead_hours, unpriced
            if run is None and not (hours or cost):
                continue  # It was stopped, and its volumes were free or had no price.
            if run is None:
                nobody = NO_JOB if account else SITE
                yield nobody, nobody, name, *of_node, 0, 0, None, None, *amounts
            else:
                job = run.submitted or run.since, int(not run.submitted), run.since, run.until or math.inf
                yield run.job or NO_JOB, run.user or no_user, name, *of_node, *job, *amounts


def _needs_senders(query: CostQuery) -> bool:
    return query.by in (By.JOB, By.USER) or query.user is not None


def _note(db: sqlite3.Connection, item: Historic, query: CostQuery) -> None:
    if isinstance(item, Request) and _needs_senders(query):
        user = item.by.rpartition("@")[0] or item.by or NO_USER
        db.execute("INSERT OR IGNORE INTO senders VALUES (?, ?, ?)", (item.id, item.created_at, user))
    elif isinstance(item, Attempt) and query.tag and query.tag.needs_attempts and not item.restart:
        value = query.tag.of_attempt(item)
        rows = ((id.partition("/")[2], item.created_at, value) for id in (*item.nodes, *item.surplus))
        db.executemany("INSERT OR IGNORE INTO tags VALUES (?, ?, ?)", rows)


def _name(db: sqlite3.Connection, client: Client, query: CostQuery) -> None:
    """A machine outlives its request and its attempt, so those may have ended before the window began."""

    def look_up(lacking: str, search: Callable[..., Iterable[Historic]]) -> None:
        if launches := dict(db.execute(lacking)):
            around = history.Query(since=min(launches.values()) - DAY, until=query.window.until)
            for item in search(client.store, client.backend.archive, around, launches.keys()):
                _note(db, item, query)

    if _needs_senders(query):
        lacking = f"user IS NULL AND NOT EXISTS ({_SENDER})"
        look_up(f"SELECT job, min(launched_at) FROM paid WHERE {lacking} GROUP BY job", history.of_requests)
        found = f"SET (user, submitted, is_requeued) = ({_SENDER})"
        db.execute(f"UPDATE paid {found} WHERE user IS NULL AND EXISTS ({_SENDER})")
        db.execute("UPDATE paid SET user = ? WHERE user IS NULL", (NO_USER,))
    if query.tag and query.tag.needs_attempts:
        lacking = f"machine != '' AND NOT EXISTS ({_TAG})"
        look_up(f"SELECT machine, min(launched_at) FROM paid WHERE {lacking} GROUP BY 1", history.of_machines)
        db.execute(f"UPDATE paid SET tag = coalesce(nullif(({_TAG}), ''), tag)")


def _grouped(db: sqlite3.Connection, query: CostQuery) -> Iterable[Any]:
    own, user = "FROM paid WHERE ?1 IS NULL OR user = ?1", (query.user,)
    if query.by is not By.JOB:
        nothing = "NULL, NULL, NULL, NULL, NULL"
        return db.execute(f"SELECT {query.by}, {_SUMS}, {nothing} {own} GROUP BY {query.by}", user)
    job = "job, user, account, scheduler, submitted"
    columns = f"job, {_SUMS}, user, account, scheduler, min(since), max(until), min(is_requeued)"
    return _with_requeues(db.execute(f"SELECT {columns} {own} GROUP BY {job} ORDER BY {job}", user))


def _with_requeues(parts: Iterable[Any]) -> Iterator[list[Any]]:
    """A run with no time of submission goes on with the last job of its id. Any other begins a new one."""
    row: list[Any] = []
    for *part, is_requeued in parts:
        if is_requeued and row and (row[0], row[6:9]) == (part[0], part[6:9]):
            row[1:6] = map(float.__add__, row[1:6], part[1:6])
            row[10] = max(row[10], part[10])
        else:
            yield from [row] if row else ()
            row = part
    yield from [row] if row else ()
