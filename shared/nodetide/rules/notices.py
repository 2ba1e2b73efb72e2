"""Which changes need a notice, and which copies a reader may still trust. See workflows/copies.py."""

from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any

from nodetide.model.agent import PowerState
from nodetide.model.change_notice import ChangeNotice
from nodetide.model.node import Node, NodeState
from nodetide.model.pool import Pool, Watch
from nodetide.model.record import Record
from nodetide.model.request import Request

FRESH_FOR = 30.0  # Seconds for which a writer goes by its notice, or by the watch that it has read.
LONGEST_WRITE = 150.0  # From the call until it takes effect, with the SDK's retries.
LONGEST_GAP = 240.0  # Between two looks of a reader at the notices.
KEPT_FOR = FRESH_FOR + LONGEST_WRITE + LONGEST_GAP
# The write that turns notices on, and then the last write that went without one.
WARM_UP = LONGEST_WRITE + FRESH_FOR + LONGEST_WRITE

_PASSING = frozenset({NodeState.BOOTING, NodeState.READY, NodeState.TERMINATING})
# The kinds that are copied, and which of their records are about to change anyway. Writers and readers
# must agree on this, so a release that calls more records moving needs a new `Watch.notices_since`.
IS_MOVING: Mapping[type[Record], Callable[[Any], bool]] = {
    Node: lambda node: node.state in _PASSING,
    Request: lambda request: request.ended_at is None,
    Pool: lambda pool: pool.used.machines > 0,
    PowerState: lambda _: False,
}


def digits(record: Record | None) -> int:
    """Two versions that share them only cost a needless read."""
    return record.version % 100 if record else 0


def are_complete(watch: Watch) -> bool:
    """Whether every change from now on that needs a notice has one."""
    return watch.notices_since is not None and (watch.last_pass or 0.0) >= watch.notices_since + WARM_UP


def in_doubt(
    kind: type[Record], copies: Mapping[str, Record], notices: Iterable[ChangeNotice], seen: Collection[str]
) -> set[str]:
    """The ids to read again. `seen` are the notices that were there before the copies were last checked.

    A write is conditional on the version in its notice. Once a copy has another, that write has been made
    or never will be.
    """
    return {
        id
        for notice in notices
        for id, version in notice.versions.get(kind.kind, {}).items()
        if notice.id not in seen or digits(copies.get(id)) == version
    }


def is_spent(notice: ChangeNotice, now: float) -> bool:
    return notice.at is not None and now - notice.at > KEPT_FOR
