"""What has been worked out for the budgets from records that a pass does not read. It is only a cache."""

import zlib

import msgspec

from nodetide.model.money import Charge
from nodetide.model.record import Value


class Settled(Value, frozen=True, kw_only=True):
    """What one budget's period has paid for the nodes that ended before `through`."""

    since: float  # The period's start.
    through: float
    spent: float = 0.0
    unpriced_hours: float = 0.0
    skipped: dict[str, float] = {}  # By the id of a node that was unreadable or came back: its own `through`.


class DirectUse(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """Of one machine by one account's jobs, with no overhead."""

    hours: float = 0.0
    cost: float = 0.0
    runs: int = 0

    def __add__(self, other: "DirectUse") -> "DirectUse":
        return DirectUse(self.hours + other.hours, self.cost + other.cost, self.runs + other.runs)


class JobStretch(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """A time in a machine's life in which it had jobs, and no period began or ended."""

    since: float
    last: str  # The account of the job that ended last.
    accounts: dict[str, DirectUse]


class Uses(Value, frozen=True, kw_only=True):
    """How accounts have used the machines, up to `through`."""

    through: float
    edges: tuple[float, ...]  # Where periods begin and end, in order.
    kept_from: float  # Nodes that ended before this have been left out.
    nodes: dict[str, tuple[JobStretch, ...]] = {}


class Summary(Value, frozen=True, kw_only=True):
    """A few charges in place of those that a live node has given to the archive."""

    until: float
    edges: tuple[float, ...]  # Between any two of these they add up to the same.
    charges: tuple[Charge, ...]


class Ledger(Value, frozen=True, kw_only=True):
    floor: float = 0.0  # Only a node that ended before this may leave the table.
    whole_at: float = 0.0  # When it was last brought up to date.
    settled: dict[str, Settled] = {}  # By the budgets' basis.
    uses: Uses | None = None  # Only while an account has a budget.
    summaries: dict[str, Summary] = {}  # By node id.


def pack(ledger: Ledger) -> bytes:
    return zlib.compress(msgspec.msgpack.encode(ledger))


def unpack(data: bytes) -> Ledger | None:
    """None if it is torn or damaged, which zlib's check sum shows."""
    try:
        return msgspec.msgpack.decode(zlib.decompress(data), type=Ledger)
    except (zlib.error, msgspec.DecodeError):
        return None
