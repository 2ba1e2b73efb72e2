"""Why a node ends, and how far it has come on its way out."""

from enum import StrEnum

from nodetide.model.record import Value


class EndReason(StrEnum):
    """rules/ending/reasons.py says when each of these applies."""

    RETURNED = "returned"
    CANCELLED = "cancelled"
    EXPIRED = "expired"
    SURPLUS = "surplus"
    UNCLAIMED = "unclaimed"
    STRAY = "stray"
    SCHEDULER_LOST = "scheduler_lost"
    BOOT_TIMEOUT = "boot_timeout"
    BOOT_FAILED = "boot_failed"
    UNHEALTHY = "unhealthy"
    IMPAIRED = "impaired"
    VANISHED = "vanished"
    TERMINATED_OUTSIDE = "terminated_outside"
    STOPPED_OUTSIDE = "stopped_outside"
    POWERED_OFF = "powered_off"
    SPOT_RECLAIMED = "spot_reclaimed"
    RETIRED_BY_CLOUD = "retired_by_cloud"
    WARM_EXPIRED = "warm_expired"
    TEMPLATE_CHANGED = "template_changed"
    ROLLED_BACK = "rolled_back"
    PREEMPTED = "preempted"
    SCALED_IN = "scaled_in"
    MAX_LIFETIME = "max_lifetime"
    OUTDATED = "outdated"
    RETIRED = "retired"
    DRAIN_TIMEOUT = "drain_timeout"
    HOST_LOST = "host_lost"
    NEVER_JOINED = "never_joined"
    REFUSED = "refused"
    QUEUE_TIMEOUT = "queue_timeout"
    NEVER_BOOTED = "never_booted"
    DIED = "died"
    EXITED = "exited"
    WALL_TIME = "wall_time"
    BUDGET_SPENT = "budget_spent"
    OVER_CAP = "over_cap"
    DISOWNED = "disowned"


class EndClass(StrEnum):
    """It decides which of the permit's safeguards apply."""

    GONE = "gone"  # There is nothing left for us to end.
    ASKED = "asked"  # By the machine's owner, or an administrator.
    LIMIT = "limit"  # The user set it for this node.
    FAILURE = "failure"
    PLANNED = "planned"
    DEADLINE = "deadline"  # Somebody else is about to take the machine.


class Drain(StrEnum):
    """What an intent does about the jobs of a machine that may be working."""

    FIRST = "first"
    IF_BUSY = "if_busy"  # It waits only for a job that a report has shown.
    NO = "no"


class Intent(Value, frozen=True, kw_only=True):
    """A rule's wish to end a node. Only the permit can grant it."""

    reason: EndReason
    end_class: EndClass
    drain: Drain
    detail: str = ""
    may_stop: bool = False  # The machine is sound, so a warm pool may keep it.
    revocable: bool = False  # Demand may call it off.
    accounts: tuple[str, ...] = ()  # Whose jobs it ends, where their own budgets end a shared machine.


class PendingTermination(Value, frozen=True, kw_only=True):
    """The node ends for `reason`, unless a message that would save it turns out to be in the queue."""

    reason: EndReason
    since: float


class Exit(Value, frozen=True, kw_only=True):
    """A node's way out. Only rules/ending changes it."""

    pending: PendingTermination | None = None
    intent: Intent | None = None  # The one for which it drains, is stopped, or is marked to end.
    since: float = 0.0  # When its drain began.
    drained_for: EndReason | None = None  # From format 1, whose transitions do not always tell.
    retire_as: EndReason | None = None  # An administrator's mark: `retired`, or `outdated` while it is so.
    budgeted: bool = False  # Its drain counts against the disruption budget.
    replaced: bool = False  # Its request may launch another in its place.
    keep_until: float | None = None  # Marked, but left running until then for debugging.
    overruled_at: float = 0.0  # When an administrator's return last lifted its keep-alive mark.
    # A stop, or a budget's terminate call, may be in flight until then, so it cannot go back into service.
    stop_lease: float | None = None
    return_drain: Intent | None = None  # The return for which it was draining when a budget marked it.
    call_error: str = ""  # Why the last terminate or stop call failed, where this machine was to blame.
    cloud_error: str = ""  # Why one failed or could not be made, where it was not: throttling, or an outage.


class Keeper(StrEnum):
    """Who wants a machine kept alive."""

    OPERATOR = "operator"
    CLOUD = "cloud"
    SCHEDULER = "scheduler"
    SITE = "site"  # Somebody other than our agent has cordoned its host, as for a repair.
