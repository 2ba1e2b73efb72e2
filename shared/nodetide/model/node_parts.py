"""The parts of a node. One group of rules owns each, and each says what a restart leaves of it."""

from enum import StrEnum
from typing import NamedTuple

from nodetide.model.machine import SOUND, Condition, MachineState, Market, Refusal, Shutdown
from nodetide.model.record import Value, changed


class Purpose(Value, frozen=True, kw_only=True):
    """What it was launched for. rules/launch sets it, and a restart replaces it."""

    request: str = ""
    earlier_requests: tuple[str, ...] = ()  # Those that it served before its restarts.
    attempt: str = ""
    revision: str = ""  # Of its template, at launch.
    account: str = "default"
    launched_for: str = ""  # The account of its launch, if it has been restarted for another.
    stands_in_for: str = ""  # The template that was asked for, whose cap it counts against too.
    member: str = ""
    dns_name: str = ""
    expires_at: float | None = None
    probe: bool = False  # It tests an open breaker.
    acceptance: bool = False  # It is for `doctor --boot`, and ends by `expires_at`.
    by_administrator: bool = False  # So no message from a scheduler's host can return it.
    ignores_max_lifetime: bool = False  # It was launched when only an agent enforced that limit.
    predates_accounts: bool = False  # An agent launched it when none knew which account a job had.


class MachineFacts(Value, frozen=True, kw_only=True):
    """What the cloud has shown. rules/lifecycle/observations.py owns it."""

    launched_at: float
    state: MachineState = MachineState.PENDING
    name: str = ""
    address: str = ""
    other_addresses: tuple[str, ...] = ()  # Its host may show any of them.
    former_names: tuple[str, ...] = ()  # A scheduler may still know it by one of these.
    public_name: str = ""
    public_address: str = ""
    type: str = ""
    image: str = ""  # As its launch asked for, until the cloud shows it.
    cores: int = 0  # Physical ones, if the cloud tells them from threads.
    zone: str = ""
    market: Market = Market.ON_DEMAND
    missing_since: float | None = None
    from_backup: bool = False  # And the cloud has not shown it since.
    down_since: float | None = None  # Since when it has been seen stopped or broken.
    shutdown: Shutdown | None = None  # Set while it is off, if it may have powered itself off.
    pending_since: float | None = None  # Since when it has been seen starting, though it was ready before.
    untagged_since: float | None = None  # Since when it has been seen without this stack's tag.
    condition: Condition = SOUND  # As last read.
    impaired_since: float | None = None  # Since when that has had a fault.
    stopped_at: float | None = None
    reclaim_at: float | None = None
    ends_at: float | None = None  # When its wall time runs out.
    queued: bool = False
    dequeued_at: float | None = None
    refusal: Refusal | None = None
    label: str = ""  # What has been written to its tags as the scheduler's name for it.

    def restarted(self) -> "MachineFacts":
        return changed(
            self, public_name="", public_address="", down_since=None, condition=SOUND, impaired_since=None
        )


class BootLog(Value, frozen=True, kw_only=True):
    """What its console showed, with no secret and nothing that could steer a terminal."""

    read_at: float = 0.0
    step: str = ""  # The step of its boot script that failed, or that had begun and not ended.
    failed: bool = False
    cause: str = ""  # In the script's words.
    done: bool = False  # The script came to its end.
    tail: tuple[str, ...] = ()  # The last lines that tell something, up to any failure.
    error: str = ""  # Why the last read failed.

    @property
    def finding(self) -> str:
        if self.failed:
            return f'boot step "{self.step}" failed' + (f": {self.cause}" if self.cause else "")
        return f'boot step "{self.step}" had not finished' if self.step else ""


class Boot(Value, frozen=True, kw_only=True):
    """How far this boot has come. rules/lifecycle/boots.py owns it, and a restart begins a new one."""

    restarted_at: float | None = None
    awaits_call: bool = False  # It is not ready until it has called in.
    up_at: float | None = None  # Since when it has run, and lacked only that call.
    ready_at: float | None = None
    claim_by: float | None = None
    claimed_at: float | None = None
    failed_to_join: bool = False  # It is marked, and counts against its template for never having joined.
    log: BootLog | None = None  # Only while it is slow to become usable, or if it never does.
    awaits_scheduler: bool = (
        False  # `adopt` took it over, and its scheduler has yet to show us that it has it.
    )


class ClaimFacts(Value, frozen=True, kw_only=True):
    """What a scheduler that asks has said of it. rules/demand/asks owns it, and a restart clears it."""

    unlisted_since: float | None = None  # Since when the scheduler's lists have left it out.
    stray: bool = False
    returned: bool = False
    maybe_told: bool = False  # From format 1, whose scripts printed `succeed` before the claim was stored.


class Activity(StrEnum):
    """What the last report showed of all the hosts that could be this machine."""

    NONE = "none"  # None has a job, or is open to one.
    OPEN = "open"
    BUSY = "busy"
    DRAINED = "drained"  # It was empty behind our cordon, and no host has been open since.
    UNKNOWN = "unknown"


class BusyInterval(NamedTuple):
    """A time with jobs, in whole seconds. Where several were merged, `busy` is less than its length."""

    since: int
    until: int
    busy: int


class Binding(Value, frozen=True, kw_only=True):
    """The scheduler's host that a machine is, or was."""

    host: str  # The scheduler's id for it.
    name: str  # The machine's host name at the time.
    since: float
    known_as: str = ""  # The scheduler's name for it.
    joined: bool = False  # It has been able to take jobs.
    opened: bool = False  # It has been seen open, so a cordon since then is not one that it inherited.
    until: float | None = None
    listed: bool = False  # It is over, and the scheduler has yet to drop the host.


class HostFacts(Value, frozen=True, kw_only=True):
    """What an agent has reported of it. rules/demand/agents owns it."""

    binding: Binding | None = None
    old_bindings: tuple[Binding, ...] = ()
    activity: Activity = Activity.NONE
    lost_since: float | None = None  # Since when its host has been missing, dead or unable to join.
    idle_since: float | None = None
    stalled_since: float | None = None  # Since when its host has been busy with no job that computes.
    reason: str = ""  # Why its host takes no job, as the scheduler last said.
    rejected: bool = False  # The scheduler has refused it, before it ever joined.
    busy_since: float | None = None  # Since when an agent has seen jobs on it. Its end leaves this set.
    busy_intervals: tuple[BusyInterval, ...] = ()  # When it was busy before that, in any of its boots.
    spare_intervals: tuple[BusyInterval, ...] = ()  # Likewise, when it was idle as a spare.
    cordons: int = 0  # Numbers them, so that a report of an earlier cordon cannot end a later drain.
    reopen: bool = False  # We cordoned its host, and want it open again.
    dropped: bool = False  # Its machine has ended, and the scheduler has no host for it any more.

    def restarted(self) -> "HostFacts":
        return HostFacts(
            old_bindings=self.old_bindings,
            busy_intervals=self.busy_intervals,
            spare_intervals=self.spare_intervals,
            cordons=self.cordons,
        )


class PowerUp(Value, frozen=True, kw_only=True):
    """The named host that it serves. rules/demand/powers owns it, and a restart replaces it."""

    name: str = ""
    at: float = 0.0  # By the scheduler's clock.
    superseded_at: float | None = None  # When we learned that the name had been powered down since.
