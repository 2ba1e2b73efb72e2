"""A node: our record of one machine, and the states that it may pass through."""

from enum import StrEnum
from typing import ClassVar, NamedTuple

from nodetide.model.machine import MachineState, Market
from nodetide.model.record import Record, Value, changed
from nodetide.model.usage import NOTHING, Usage

MAX_TRANSITIONS = 200


class Owner(StrEnum):
    HOSTFACTORY = "hostfactory"
    API = "api"  # The CLI or the Python API: its machines are claimed from the start.


class NodeState(StrEnum):
    BOOTING = "booting"
    READY = "ready"
    CLAIMED = "claimed"
    STOPPED = "stopped"
    TERMINATING = "terminating"
    TERMINATED = "terminated"


LEGAL: dict[NodeState, frozenset[NodeState]] = {
    # To stopped: the cloud refused a restart.
    NodeState.BOOTING: frozenset({NodeState.READY, NodeState.STOPPED, NodeState.TERMINATING}),
    NodeState.READY: frozenset({NodeState.CLAIMED, NodeState.STOPPED, NodeState.TERMINATING}),
    NodeState.CLAIMED: frozenset({NodeState.STOPPED, NodeState.TERMINATING}),
    NodeState.STOPPED: frozenset({NodeState.BOOTING, NodeState.TERMINATING}),
    NodeState.TERMINATING: frozenset({NodeState.TERMINATED}),
    # Only for a machine that was believed gone from its absence, and is seen again.
    NodeState.TERMINATED: frozenset({NodeState.CLAIMED, NodeState.TERMINATING}),
}
IN_SERVICE = frozenset({NodeState.BOOTING, NodeState.READY, NodeState.CLAIMED})


class EndReason(StrEnum):
    RETURNED = "returned"
    CANCELLED = "cancelled"
    EXPIRED = "expired"
    SURPLUS = "surplus"
    UNCLAIMED = "unclaimed"
    STRAY = "stray"
    SCHEDULER_LOST = "scheduler_lost"
    BOOT_TIMEOUT = "boot_timeout"
    UNHEALTHY = "unhealthy"
    VANISHED = "vanished"
    TERMINATED_OUTSIDE = "terminated_outside"
    STOPPED_OUTSIDE = "stopped_outside"
    SPOT_RECLAIMED = "spot_reclaimed"
    WARM_EXPIRED = "warm_expired"
    TEMPLATE_CHANGED = "template_changed"
    ROLLED_BACK = "rolled_back"
    PREEMPTED = "preempted"


# The machine let us down, as opposed to our having no more use for it.
FAILURES = frozenset(
    {
        EndReason.BOOT_TIMEOUT,
        EndReason.UNHEALTHY,
        EndReason.VANISHED,
        EndReason.TERMINATED_OUTSIDE,
        EndReason.STOPPED_OUTSIDE,
        EndReason.SPOT_RECLAIMED,
    }
)


class NodeRef(NamedTuple):
    """One boot of one machine, so that a late message cannot reach its next user."""

    id: str
    generation: int


class Transition(NamedTuple):
    at: float
    state: NodeState
    why: str


class Doubt(Value, frozen=True, kw_only=True):
    """The node ends for `reason`, unless a claim turns out to be waiting in the queue."""

    reason: EndReason
    since: float


class Node(Record, frozen=True, kw_only=True):
    """Its id is `<provider>/<machine id>`. Names and addresses get reused, so they are never keys."""

    kind: ClassVar[str] = "node"

    template: str
    owner: Owner
    state: NodeState
    transitions: tuple[Transition, ...]
    launched_at: float
    usage: Usage
    generation: int = 0  # Raised by each restart.
    request: str = ""
    earlier_requests: tuple[str, ...] = ()  # Those that it served before its restarts.
    attempt: str = ""
    revision: str = ""  # Of its template, at launch.
    account: str = "default"
    member: str = ""
    dns_name: str = ""
    expires_at: float | None = None

    machine_state: MachineState = MachineState.PENDING
    name: str = ""
    address: str = ""
    public_name: str = ""
    public_address: str = ""
    machine_type: str = ""
    zone: str = ""
    market: Market = Market.ON_DEMAND
    missing_since: float | None = None
    down_since: float | None = None  # Since when it has been seen stopped or broken.
    reclaim_at: float | None = None

    ready_at: float | None = None
    claim_by: float | None = None
    claimed_at: float | None = None
    unlisted_since: float | None = None  # Since when the scheduler's lists have left it out.
    stray: bool = False
    doubt: Doubt | None = None
    released: bool = False  # Its owner has returned it.

    reason: EndReason | None = None
    detail: str = ""
    replaced: bool = False  # Its request may launch another in its place.
    keep_until: float | None = None  # Marked, but left running until then for debugging.
    stop_lease: float | None = None  # A stop call may be in flight until then, so it cannot be restarted.
    call_error: str = ""  # Why the last terminate or stop call failed.

    @property
    def provider(self) -> str:
        return self.id.partition("/")[0]

    @property
    def machine_id(self) -> str:
        return self.id.partition("/")[2]

    @property
    def ref(self) -> NodeRef:
        return NodeRef(self.id, self.generation)

    @property
    def since(self) -> float:
        return self.transitions[-1].at

    @property
    def ended_at(self) -> float | None:
        return self.since if self.state is NodeState.TERMINATED else None

    @property
    def counted(self) -> Usage:
        """What this node takes of the caps. Only a machine that is gone takes nothing."""
        return NOTHING if self.state is NodeState.TERMINATED else self.usage

    def moved(self, state: NodeState, now: float, why: str = "", **fields: object) -> "Node":
        if state not in LEGAL[self.state]:
            raise ValueError(f"node {self.id} cannot go from {self.state} to {state}")
        story = (*self.transitions, Transition(now, state, why))
        if len(story) > MAX_TRANSITIONS:
            story = (story[0], *story[2:])
        return changed(self, state=state, transitions=story, **fields)


class Tombstone(Record, frozen=True, kw_only=True):
    """What stays of an archived node whose loss the scheduler has not yet acknowledged."""

    kind: ClassVar[str] = "tombstone"

    name: str
    address: str
    generation: int
    expires_at: float

    @property
    def machine_id(self) -> str:
        return self.id.partition("/")[2]

    @property
    def ref(self) -> NodeRef:
        return NodeRef(self.id, self.generation)


def node_id(provider: str, machine_id: str) -> str:
    return f"{provider}/{machine_id}"
