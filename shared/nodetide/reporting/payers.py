"""Who pays for each machine over a window. The runs of jobs wait in a temporary file, so memory is flat."""

import contextlib
import math
import sqlite3
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import pairwise

import msgspec

from nodetide import plugins
from nodetide.client import Client
from nodetide.model.job_run import JobRun
from nodetide.model.node import Node, NodeState
from nodetide.model.template import HOUR
from nodetide.reporting.figures import Window
from nodetide.rules.money import shares
from nodetide.rules.money.lives import lives_of
from nodetide.rules.money.shares import Share
from nodetide.workflows import job_records

SITE = "(site)"
FIRST_LOOK_BACK = 6 * HOUR

RunsBetween = Callable[[float, float], Iterable[JobRun]]

_ENCODE = msgspec.msgpack.Encoder().encode
_DECODE = msgspec.msgpack.Decoder(JobRun).decode
_TABLE = """CREATE TABLE runs (node, job, began, since, until, run,
    PRIMARY KEY (node, began, job)) WITHOUT ROWID"""
_ADD = """INSERT INTO runs VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT (node, began, job)
    DO UPDATE SET since = excluded.since, until = excluded.until, run = excluded.run
    WHERE excluded.until > coalesce(until, -1)"""


@contextlib.contextmanager
def scratch() -> Iterator[sqlite3.Connection]:
    """A temporary file, of which only a small cache is in memory."""
    try:
        with contextlib.closing(sqlite3.connect("")) as db:
            yield db
    except sqlite3.OperationalError as error:
        way_out = "make room there, or name another directory in SQLITE_TMPDIR"
        raise OSError(f"cannot use a temporary file in /var/tmp or TMPDIR ({error}); {way_out}") from error


@contextlib.contextmanager
def read(client: Client, window: Window) -> Iterator["Payers"]:
    with scratch() as db:
        yield Payers(db, partial(job_records.stream, client.store, client.backend.archive), window)


class Payers:
    def __init__(self, db: sqlite3.Connection, runs_between: RunsBetween, window: Window) -> None:
        self._db, self._runs_between, self._window = db, runs_between, window
        self._read_from = window.until
        db.execute(_TABLE)

    def of(self, node: Node) -> Iterator[Share]:
        """Where no agent sees jobs, each request that has had the machine stands for a job, with no user."""
        if not node.bill.charges:
            return iter(())
        if not plugins.traits(node.owner).has_agent:
            return self._of_requests(node)
        if self._read_from > self._window.since:
            self._read_back_to(self._window.since)
        return self._of_jobs(node)

    def _of_jobs(self, node: Node) -> Iterator[Share]:
        runs = _StoredRuns(self._db, node.id)
        for share in shares.divide_sorted(node, runs, *self._window):
            if share.run is None and self._look_back(node):
                yield from shares.divide_sorted(node, runs, *self._window)
            else:
                yield share

    def _look_back(self, node: Node) -> bool:
        """For the last job of a machine that ran none in the window. Returns whether it read anything."""
        before, launched_at = self._read_from, min(node.launched_at, node.bill.charges[0].at)
        earlier = "SELECT 1 FROM runs WHERE node = ? AND since < ? LIMIT 1", (node.id, self._window.since)
        while self._read_from > launched_at and not self._db.execute(*earlier).fetchone():
            step = max(FIRST_LOOK_BACK, self._window.since - self._read_from)
            self._read_back_to(self._read_from - step)
        return self._read_from < before

    def _read_back_to(self, since: float) -> None:
        runs = self._runs_between(since, self._read_from)
        # sqlite3 binds a bytearray much faster than bytes.
        rows = ((r.node, *r.key[2:], r.since, r.until, bytearray(_ENCODE(r))) for r in runs)
        self._db.executemany(_ADD, rows)
        self._read_from = since

    def _of_requests(self, node: Node) -> Iterator[Share]:
        uses = [life.use for life in lives_of(node) if life.use]
        for request, since, until in _tenures(node):
            since, until = max(since, self._window.since), min(until, self._window.until)
            if since < until:
                spans = [use for use in uses if use[0] < until and use[1] > since] or [(since, since)]
                runs = [JobRun(node.owner, request, "", node.account, node.id, *one, 1.0) for one in spans]
                yield from shares.divide(node, runs, since, until)


def _tenures(node: Node) -> Iterator[tuple[str, float, float]]:
    """Each request has the machine until the restart for the next."""
    restart = (NodeState.STOPPED, NodeState.BOOTING)
    restarts = [two.at for one, two in pairwise(node.transitions) if (one.state, two.state) == restart]
    until = math.inf
    for request in (node.request, *reversed(node.purpose.earlier_requests[1:]))[: len(restarts)]:
        since = restarts.pop()
        yield request, since, until
        until = since
    yield first_request(node), node.bill.charges[0].at, until


def first_request(node: Node) -> str:
    return (*node.purpose.earlier_requests, node.request)[0]


class _StoredRuns:
    def __init__(self, db: sqlite3.Connection, node: str) -> None:
        self._db, self._node = db, node

    def __iter__(self) -> Iterator[JobRun]:
        found = self._db.execute("SELECT run FROM runs WHERE node = ? ORDER BY since", (self._node,))
        return (_DECODE(run) for (run,) in found)
