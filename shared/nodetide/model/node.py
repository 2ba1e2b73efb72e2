"""A node: our record of one machine, and the states that it may pass through."""

from enum import StrEnum
from operator import attrgetter
from typing import Any, ClassVar, NamedTuple

import msgspec

from nodetide.model.ending import EndReason, Exit, Intent, Keeper
from nodetide.model.machine import MachineState, Market
from nodetide.model.money import Bill, Billed
from nodetide.model.node_parts import Activity, Boot, ClaimFacts, HostFacts, MachineFacts, PowerUp, Purpose
from nodetide.model.record import Record, Value, changed
from nodetide.model.usage import NOTHING, Usage

MAX_TRANSITIONS = 400  # The archive function takes the oldest away long before.
_RUNNING = Billed.RUNNING  # A pass asks every node's rate, and looking a member up in its enum is slow.


class Owner(StrEnum):
    HOSTFACTORY = "hostfactory"
    API = "api"  # The CLI or the Python API: its machines are claimed from the start.
    SLURM = "slurm"
    HTCONDOR = "htcondor"
    HPCPACK = "hpcpack"


class Way(StrEnum):
    """How an owner gets its machines."""

    DIRECT = "direct"  # A person or a program asks, and nobody can drain them.
    ASKS = "asks"
    POWERS = "powers"
    WATCHES = "watches"


class SchedulerTraits(Value, frozen=True, kw_only=True):
    """All that the shared rules may know of a scheduler. Each scheduler's package has its own."""

    title: str  # Its name, for people.
    way: Way
    reuses_host_ids: bool = False  # A host's id passes to whichever machine answers to its name.
    opens_new_hosts: bool = False  # A new machine takes jobs with no step by the agent.
    shows_jobs: bool = False  # Its agent reports the jobs that have run on each machine.

    @property
    def has_agent(self) -> bool:
        return self.way in ("powers", "watches")


class NodeState(StrEnum):
    BOOTING = "booting"
    READY = "ready"
    CLAIMED = "claimed"
    DRAINING = "draining"
    STOPPED = "stopped"
    TERMINATING = "terminating"
    TERMINATED = "terminated"


LEGAL: dict[NodeState, frozenset[NodeState]] = {
    # To stopped: the cloud refused a restart.
    NodeState.BOOTING: frozenset({NodeState.READY, NodeState.STOPPED, NodeState.TERMINATING}),
    NodeState.READY: frozenset({NodeState.CLAIMED, NodeState.STOPPED, NodeState.TERMINATING}),
    NodeState.CLAIMED: frozenset({NodeState.DRAINING, NodeState.STOPPED, NodeState.TERMINATING}),
    NodeState.DRAINING: frozenset({NodeState.CLAIMED, NodeState.STOPPED, NodeState.TERMINATING}),
    # Back into service, to be drained: before the call, the machine turned out to be able to work.
    NodeState.STOPPED: frozenset({NodeState.BOOTING, NodeState.DRAINING, NodeState.TERMINATING}),
    NodeState.TERMINATING: frozenset(
        {NodeState.BOOTING, NodeState.READY, NodeState.DRAINING, NodeState.TERMINATED}
    ),
    # Only for a machine that was believed gone from its absence, and is seen again.
    NodeState.TERMINATED: frozenset({NodeState.CLAIMED, NodeState.TERMINATING}),
}
IN_USE = frozenset({NodeState.CLAIMED, NodeState.DRAINING})
IN_SERVICE = frozenset({NodeState.BOOTING, NodeState.READY, *IN_USE})
MARKED = frozenset({NodeState.TERMINATING, NodeState.TERMINATED})


class NodeRef(NamedTuple):
    """One boot of one machine, so that a late message cannot reach its next user."""

    id: str
    generation: int


class Transition(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """Not a NamedTuple, which the garbage collector would track: a table holds several for each node."""

    at: float
    state: NodeState
    why: str


def _from(path: str) -> Any:
    return property(attrgetter(path))


class Node(Record, frozen=True, kw_only=True):
    """Its id is `<provider>/<machine id>`. Names and addresses get reused, so they are never keys."""

    kind: ClassVar[str] = "node"
    template: str
    owner: Owner
    state: NodeState
    transitions: tuple[Transition, ...]
    usage: Usage  # Without a rate, which its bill has.
    generation: int = 0  # Raised by each restart.
    purpose: Purpose = Purpose()
    machine: MachineFacts
    boot: Boot = Boot()
    claim: ClaimFacts = ClaimFacts()
    host: HostFacts = HostFacts()
    power: PowerUp = PowerUp()
    exit: Exit = Exit()
    kept_by: tuple[Keeper, ...] = ()
    bill: Bill = Bill()

    # What the manual lists for a node can be read without knowing its part.
    request: ClassVar[str] = _from("purpose.request")
    account: ClassVar[str] = _from("purpose.account")
    member: ClassVar[str] = _from("purpose.member")
    dns_name: ClassVar[str] = _from("purpose.dns_name")
    expires_at: ClassVar[float | None] = _from("purpose.expires_at")
    launched_at: ClassVar[float] = _from("machine.launched_at")
    machine_state: ClassVar[MachineState] = _from("machine.state")
    name: ClassVar[str] = _from("machine.name")
    address: ClassVar[str] = _from("machine.address")
    public_name: ClassVar[str] = _from("machine.public_name")
    public_address: ClassVar[str] = _from("machine.public_address")
    machine_type: ClassVar[str] = _from("machine.type")
    zone: ClassVar[str] = _from("machine.zone")
    market: ClassVar[Market] = _from("machine.market")
    stopped_at: ClassVar[float | None] = _from("machine.stopped_at")
    reclaim_at: ClassVar[float | None] = _from("machine.reclaim_at")
    ready_at: ClassVar[float | None] = _from("boot.ready_at")
    claimed_at: ClassVar[float | None] = _from("boot.claimed_at")
    restarted_at: ClassVar[float | None] = _from("boot.restarted_at")
    idle_since: ClassVar[float | None] = _from("host.idle_since")
    keep_until: ClassVar[float | None] = _from("exit.keep_until")

    @property
    def call_error(self) -> str:
        """Why the cloud has not ended or stopped it."""
        return self.exit.call_error or (self.exit.cloud_error if self.state is NodeState.TERMINATING else "")

    @property
    def provider(self) -> str:
        return self.id.partition("/")[0]

    @property
    def machine_id(self) -> str:
        return self.id.partition("/")[2]

    @property
    def host_name(self) -> str:
        """What its scheduler calls it, or last called it."""
        binding = self.host.binding or next(reversed(self.host.old_bindings), None)
        return self.power.name or (binding.known_as if binding else "")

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
    def reason(self) -> EndReason | None:
        """Why it is marked to end, or has ended."""
        return self.exit.intent.reason if self.exit.intent and self.state in MARKED else None

    @property
    def detail(self) -> str:
        detail = self.exit.intent.detail if self.exit.intent and self.state in MARKED else ""
        said = self.host.reason if detail and self.boot.failed_to_join else ""
        detail = detail if said in detail else f"{detail} ({said})"
        return f"{detail}; {self.boot_finding}" if detail and self.boot_finding else detail

    @property
    def boot_finding(self) -> str:
        """The step at which its console shows that its boot failed or stands, if it shows one."""
        return self.boot.log.finding if self.boot.log else ""

    @property
    def drain(self) -> Intent | None:
        """The intent that waits for its host to be empty."""
        return self.exit.intent if self.state in IN_SERVICE else None

    @property
    def has_recovered(self) -> bool:
        """It was marked because its machine was down, and that machine runs again."""
        reasons = (
            EndReason.UNHEALTHY,
            EndReason.STOPPED_OUTSIDE,
            EndReason.POWERED_OFF,
            EndReason.BOOT_FAILED,
        )
        was_down = self.reason in reasons and self.keep_until is None
        return was_down and self.state is NodeState.TERMINATING and self.machine.state is MachineState.RUNNING

    @property
    def keep_alive(self) -> bool:
        return bool(self.kept_by)

    @property
    def stray(self) -> bool:
        """It is in service, and its scheduler does not list it, or shows a host that we cannot understand."""
        return (self.claim.stray or self.host.activity is Activity.UNKNOWN) and self.state in IN_SERVICE

    @property
    def can_be_reused(self) -> bool:
        """An expiry in a tag or a backup would outlive a restart, and so would a member's user data."""
        return self.market is Market.ON_DEMAND and self.expires_at is None and not self.member

    @property
    def counted(self) -> Usage:
        """What this node takes of the caps. Only a machine that is gone takes nothing."""
        if self.state is NodeState.TERMINATED:
            return NOTHING
        return changed(self.usage, rate=rate) if (rate := self.rate) else self.usage

    @property
    def rate(self) -> int:
        """What budgets keep for it, for an hour: also before it starts, and until it is seen gone."""
        if not (charges := self.bill.charges) or (price := charges[-1].price) is None:
            return 0
        if charges[-1].billed is _RUNNING or self.state is NodeState.BOOTING:
            return price.running
        return price.running if self.bill.last_billed is _RUNNING else price.stopped or 0

    @property
    def payer(self) -> str:
        """The account whose caps and reserve it counts against."""
        return self.bill.payer or self.purpose.account

    def moved(self, state: NodeState, now: float, why: str = "", **fields: object) -> "Node":
        if state not in LEGAL[self.state]:
            raise ValueError(f"node {self.id} cannot go from {self.state} to {state}")
        story = (*self.transitions, Transition(now, state, why))
        if len(story) > MAX_TRANSITIONS:
            story = (story[0], *story[2:])
        return changed(self, state=state, transitions=story, **fields)

    def with_machine(self, **fields: object) -> "Node":
        return changed(self, machine=changed(self.machine, **fields))

    def with_boot(self, **fields: object) -> "Node":
        return changed(self, boot=changed(self.boot, **fields))

    def with_claim(self, **fields: object) -> "Node":
        return changed(self, claim=changed(self.claim, **fields))

    def with_host(self, **fields: object) -> "Node":
        return changed(self, host=changed(self.host, **fields))

    def with_exit(self, **fields: object) -> "Node":
        return changed(self, exit=changed(self.exit, **fields))

    def with_keeper(self, keeper: Keeper, keeps: bool) -> "Node":
        if keeps == (keeper in self.kept_by):
            return self
        return changed(self, kept_by=tuple(sorted({keeper} ^ set(self.kept_by))))


class Proposal(NamedTuple):
    """A rule's answer: the node with its new facts, and any intents to end it, the best first."""

    node: Node
    intents: tuple[Intent, ...] = ()


class Tombstone(Record, frozen=True, kw_only=True):
    """What stays of an archived node whose loss the scheduler has not yet acknowledged."""

    kind: ClassVar[str] = "tombstone"

    name: str
    address: str
    generation: int
    expires_at: float | None  # None where an agent will say when the scheduler has let go.
    owner: Owner = Owner.HOSTFACTORY
    hosts: tuple[str, ...] = ()  # The scheduler's ids for it.
    former_names: tuple[str, ...] = ()

    @property
    def machine_id(self) -> str:
        return self.id.partition("/")[2]

    @property
    def ref(self) -> NodeRef:
        return NodeRef(self.id, self.generation)


def node_id(provider: str, machine_id: str) -> str:
    return f"{provider}/{machine_id}"
