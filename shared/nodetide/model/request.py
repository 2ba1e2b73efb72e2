"""Launch requests, their attempts, and returns."""

from enum import StrEnum
from typing import Any, ClassVar, NamedTuple

from nodetide.model.application import Application, Execution, Group
from nodetide.model.machine import Choice, Market, Refusal
from nodetide.model.node import NodeRef, Owner
from nodetide.model.record import Record, Value
from nodetide.model.usage import NOTHING, Usage

MAX_COUNT = 100_000


class RequestState(StrEnum):
    RUNNING = "running"
    COMPLETE = "complete"
    COMPLETE_WITH_ERROR = "complete_with_error"


class Request(Record, frozen=True, kw_only=True):
    kind: ClassVar[str] = "request"

    groups: tuple[Group, ...]  # Empty if a cancel overtook the launch.
    owner: Owner
    sent_at: float
    created_at: float
    deadline: float
    account: str = "default"
    site_names: dict[str, str] = {}  # providerName and clustername, as the scheduler that asked has them.
    by: str = ""  # Who sent it: user@host.
    by_administrator: bool = False  # Its launch was approved, or the cancel that overtook its launch was.
    expires_at: float | None = None
    application: Application | None = None
    execution: Execution | None = None
    slurm_nodes: tuple[str, ...] = ()  # Slurm node names, one for each machine.
    together: bool = False
    no_fallback: bool = False  # It is for jobs that the fallback templates cannot run.
    acceptance: bool = False  # It is for `doctor --boot`: one new machine, which ends by `expires_at`.

    state: RequestState = RequestState.RUNNING
    ended_at: float | None = None
    message: str = ""  # What it waits for, or why it ended.
    halted: bool = False  # It launches no more, and `message` says why.
    cancelled: bool = False
    withdrawn: bool = False  # An agent halted it, since no job needs the rest.
    halted_by_account: bool = False  # By a budget or a cap of its account's own.
    attempts: int = 0
    passed_over: tuple[str, ...] = ()  # What its templates name that the cloud did not have.
    replacements: dict[Market, int] = {}  # Units that failed, and may be launched again.
    vacated: tuple[str, ...] = ()  # The Slurm node name of each of those machines.
    retry_at: float = 0.0
    left_to_pass: bool = False  # No follow-up was sent for `retry_at`.
    rate_limited_since: float | None = None
    rate_limited_for: float = 0.0  # Before `paced_since`, in all.


def attempt_id(request_id: str, number: int) -> str:
    return f"{request_id}/{number:06d}"


class LateRefusals(Value, frozen=True, kw_only=True):
    """Of an attempt's machines, those that the cloud accepted and then could not make."""

    units: int = 0
    refusals: tuple[Refusal, ...] = ()
    at: float = 0.0  # When the last was learned of.


class Attempt(Record, frozen=True, kw_only=True):
    """One frozen call to a provider, stored before it is made. Its id is `<request>/<number>`."""

    kind: ClassVar[str] = "attempt"

    template: str
    provider: str
    token: str
    units: int  # Asked for.
    created_at: float
    called_at: float
    lease_until: float  # When its last caller must have ended.
    parameters: dict[str, Any] = {}  # Without long texts, such as user data, once it is settled.
    choices: tuple[Choice, ...] = ()
    market: Market = Market.ON_DEMAND
    fabric: str = ""
    revision: str = ""
    account: str = "default"  # Its request's.
    tags: dict[str, str] | None = None  # As rules/lifecycle/tags.py keeps them. None if they were not kept.
    restart: bool = False  # It starts the stopped machines in `nodes`.
    probe: bool = False  # It tests an open breaker.
    whole: bool = False  # It asks for all its units or none.
    gathered: int | None = None  # In a request for all or none: the units that earlier attempts gave.
    stands_in_for: str = ""  # The template that was asked for, if this one is its fallback.
    member: str = ""
    dns_name: str = ""
    round: int = 0
    second_try: bool = False  # Its member's machine was refused late, and took the room that was kept for it.
    slurm_nodes: tuple[str, ...] = ()  # For its machines, in order.
    call_in_until: int | None = None  # When its secret expires, if its machines are to call in.

    held: Usage = NOTHING  # Reserved for machines that are not recorded yet.
    calls: int = 1
    quiet_since: float | None = None  # The first complete listing after the lease.
    nodes: tuple[str, ...] = ()
    surplus: tuple[str, ...] = ()  # The nodes of machines that came too late, or were too many.
    early_calls: tuple[str, ...] = ()  # Machines that called in before they had a node.
    launched: int = 0  # The units of `nodes`.
    refusals: tuple[Refusal, ...] = ()
    late: LateRefusals = LateRefusals()
    error: str = ""  # Why the outcome is, or was, unknown.
    complete: bool = False  # It is settled, and made no machine but those in `nodes`.
    ended_at: float | None = None  # When it was settled.

    @property
    def request(self) -> str:
        return self.id.rpartition("/")[0]

    @property
    def open(self) -> bool:
        return self.ended_at is None

    @property
    def gave(self) -> int:
        """The units that it launched, and that were not refused after all."""
        return self.launched - self.late.units

    @property
    def lacked(self) -> int:
        """How many units at once the cloud is known to lack, beyond those that it gave, if it refused."""
        return self.units if self.whole and not self.launched else 1

    @property
    def all_refusals(self) -> tuple[Refusal, ...]:
        return (*self.late.refusals, *self.refusals)


class Rejected(NamedTuple):
    """A machine that was asked to be returned, and was left alone."""

    name: str
    machine_id: str
    why: str


class Return(Record, frozen=True, kw_only=True):
    """One part of a return. Its id is `<request>/<part>`."""

    kind: ClassVar[str] = "return"

    created_at: float
    owner: Owner
    by: str = ""
    nodes: tuple[NodeRef, ...] = ()
    rejected: tuple[Rejected, ...] = ()
    parts: int = 1
    for_good: bool = False  # No machine of it stays in a warm pool.
    force: bool = False
    by_administrator: bool = False  # By an approval in the table, and not by the sender's word.
    ended_at: float | None = None

    @property
    def request(self) -> str:
        return self.id.rpartition("/")[0]
