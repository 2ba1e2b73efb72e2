"""What clients are told: views that are worked out from records, and never stored."""

from enum import StrEnum

import msgspec

from nodetide.model.application import ApplicationState
from nodetide.model.budget import Budget, Standing
from nodetide.model.node import Node, NodeState
from nodetide.model.pause import Pause
from nodetide.model.request import Rejected, RequestState
from nodetide.model.template import Template
from nodetide.model.usage import Usage


class Counts(msgspec.Struct, frozen=True, kw_only=True):
    """A request's machines. `requested` is what is still to be launched, in units."""

    active: int = 0
    building: int = 0
    requested: int = 0
    failed: int = 0
    unknown: int = 0
    ended: int = 0  # Returned, cancelled or expired.

    def __str__(self) -> str:
        return ", ".join(f"{count} {name}" for name, count in msgspec.structs.asdict(self).items())


class Clocks(msgspec.Struct, frozen=True, kw_only=True):
    """Seconds that a node has left. None for a clock that is not running."""

    boot_left: float | None = None  # To come to run, to join, or to come back.
    idle_left: float | None = None


class MemberStatus(msgspec.Struct, frozen=True, kw_only=True):
    name: str
    group: str
    essential: bool
    state: NodeState | None = None  # None until it has a machine.
    machine_id: str = ""
    address: str = ""
    dns_name: str = ""
    endpoints: tuple[str, ...] = ()


class ApplicationStatus(msgspec.Struct, frozen=True, kw_only=True):
    name: str
    state: ApplicationState
    queue_position: int | None = None  # 1 is next.
    requeued: str = ""  # Why it was last queued again.
    members: tuple[MemberStatus, ...] = ()


class RequestStatus(msgspec.Struct, frozen=True, kw_only=True):
    id: str
    state: RequestState
    found: bool = True  # False while it is in the queue, and for an id that is not known.
    message: str = ""
    template: str = ""
    total: int = 0
    created_at: float | None = None
    ended_at: float | None = None
    cancelled: bool = False
    counts: Counts = Counts()
    nodes: tuple[Node, ...] = ()
    rejected: tuple[Rejected, ...] = ()  # Of a return: machines that were left alone.
    pending: tuple[str, ...] = ()  # Of a return: the nodes that are not yet seen gone.
    archived: tuple[str, ...] = ()  # Of a return: the ids of machines whose nodes have left the table.
    application: ApplicationStatus | None = None

    @property
    def done(self) -> bool:
        """Whether there is nothing more to wait for. An application runs on after that."""
        started = self.application is not None and self.application.state is ApplicationState.RUNNING
        return started or self.state is not RequestState.RUNNING


class TemplateStatus(msgspec.Struct, frozen=True, kw_only=True):
    template: Template
    used: Usage
    available: int | None  # Units that a request could get now; None for no limit.
    over_budget: str = ""  # Why a budget of all accounts lets it launch nothing, if one does.
    breaker: str = ""  # Why launches are stopped, if they are.
    unusable: str = ""  # Why it has no way to get a machine, if it has none.
    bad_choices: tuple[str, ...] = ()  # Why the cloud has lately refused some of its choices for good.
    shortages: tuple[str, ...] = ()  # Why jobs that need several machines at once are waiting.
    brake_latched: bool = False
    pauses: tuple[Pause, ...] = ()  # Its own, and the stack's.


class BudgetState(StrEnum):
    OK = "ok"
    ALERT = "alert"  # It has reached a threshold of its alertAt.
    FULL = "full"  # What is left cannot pay for one more machine through its reserve.
    SPENT = "spent"
    UNCOUNTED = "uncounted"
    NOT_BEGUN = "not_begun"  # These two are for a total, which limits nothing outside its dates.
    OVER = "over"


class BudgetStatus(msgspec.Struct, frozen=True, kw_only=True):
    """Amounts are in millionths of the currency."""

    budget: Budget
    currency: str
    state: BudgetState
    standing: Standing | None  # None while it is yet to be counted.
    rate: int  # What its machines are charged for an hour, with those that are being launched.
    reserved: int
    forecast: int | None
