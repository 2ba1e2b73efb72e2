"""Shared state: for one template, for admission, and for the passes that watch the cloud."""

from typing import ClassVar

from nodetide.model.budget import Alert, Budget
from nodetide.model.machine import Choice, RefusalKind
from nodetide.model.pause import Pause
from nodetide.model.record import Record, Value
from nodetide.model.rollout import Images, Rollout
from nodetide.model.usage import NOTHING, Usage


class Breaker(Value, frozen=True, kw_only=True):
    """Stops launches of a template whose machines do not become usable."""

    revision: str = ""  # The failures were of this revision of the template.
    failures: int = 0
    booted_at: float = 0.0  # When a machine that has no agent was last noted to become ready.
    proven: bool = False  # No machine has begun to boot since then, so another that boots says nothing new.
    joined_at: float = 0.0  # The same two, for an agent's machine whose host became able to take jobs.
    joined: bool = False
    probe_at: float | None = None  # Set while it is open: when one machine may be tried.
    probes: int = 0  # Machines that have been tried since it opened.
    reason: str = ""
    scheduler: str = ""  # If the last failure was a machine that ran: the title of what it did not join.
    way_out: str = ""
    finding: str = ""  # What the console of one of those machines showed. Few of a burst are read.


class Brake(Value, frozen=True, kw_only=True):
    """Limits how many working machines we end on our own judgement."""

    endings: tuple[tuple[float, int], ...] = ()  # When, and how many.
    latched_at: float | None = None
    released: bool = False  # By an operator. The next pass turns this into a waiver.
    waived_until: float = 0.0


class Defect(Value, frozen=True, kw_only=True):
    """Something that the cloud has refused, of one revision of a template."""

    revision: str
    at: float
    message: str


class Shortage(Value, frozen=True, kw_only=True):
    """The cloud had too few machines for a job that needs all of its own at once."""

    revision: str
    machines: int  # The fewest that it is known to have lacked.
    at: float
    until: float
    rollbacks: int = 0  # How often machines have been bought in vain.
    message: str


class Pool(Record, frozen=True, kw_only=True):
    """Its id is the template's name. The counts change in the same write as the records that they count."""

    kind: ClassVar[str] = "pool"

    used: Usage = NOTHING
    warm: Usage = NOTHING  # The part of `used` that is stopped, or that was and is now being ended.
    # By account, but for the default one: its part of `used`, with no units, and less what is `warm`.
    accounts: dict[str, Usage] = {}
    standing_in: dict[str, int] = {}  # By the template that they stand in for: units of `used`.
    ending: int = 0  # Nodes whose machines may yet need a call to end or stop them.
    disrupted: int = 0  # Nodes whose drains count against the disruption budget.
    sample: Choice | None = None  # The best choice at the last launch, for clients that cannot ask the cloud.
    unusable: Defect | None = None  # Why it has no way to get a machine, as when its image has gone.
    exhausted: Defect | None = None  # When a request last found no choice left, here or in a fallback.
    bad_choices: tuple[Defect, ...] = ()  # The last few, for `doctor`.
    shortages: dict[str, Shortage] = {}  # By zone or fabric, or "" for all of them.
    breaker: Breaker = Breaker()
    brake: Brake = Brake()
    images: Images = Images()
    rollout: Rollout = Rollout()


class Cooldown(Value, frozen=True, kw_only=True):
    since: float
    kind: RefusalKind
    message: str
    late: bool = False  # The shortage showed only after a launch was accepted.
    units: int = 1  # It says nothing to a request that can do with fewer.


class Bucket(Value, frozen=True, kw_only=True):
    tokens: float
    at: float


class Cluster(Record, frozen=True, kw_only=True):
    """Every admission writes this record, so no two can spend the same room under the cluster's caps."""

    kind: ClassVar[str] = "cluster"

    id: str = "current"
    adopted: tuple[str, ...] = ()  # Providers of which a complete listing has been adopted.
    cooldowns: dict[str, Cooldown] = {}
    buckets: dict[str, Bucket] = {}
    pauses: tuple[Pause, ...] = ()
    emptied: dict[str, float] = {}  # By template, or "" for the stack: when `return --all` was last given.
    aged: tuple[str, ...] = ()  # Applications for which freed headroom is kept, while they are still queued.
    uncounted: tuple[str, ...] = ()  # Pools that were unreadable, until they have been counted again.
    lost_at: float | None = None  # When this table was found to follow a lost one.


class Lag(Value, frozen=True, kw_only=True):
    """What was wrong with a pass's read of a provider."""

    since: float  # When it began to be slow, or to fail.
    slow: bool = False
    error: str = ""  # Why the read was not whole.
    in_part: bool = False  # It answered some calls.


class Seat(Value, frozen=True, kw_only=True):
    """One of a queue's workers is calling this provider."""

    id: str
    queue: str
    provider: str
    since: float
    until: float  # When that worker must have ended.


class Watch(Record, frozen=True, kw_only=True):
    """What passes remember from one to the next."""

    kind: ClassVar[str] = "watch"

    id: str = "current"
    last_pass: float | None = None
    tick: float = 60.0  # The period of the timers, for clients.
    complete_since: dict[str, float] = {}  # By provider: the start of its unbroken run of complete listings.
    uninspected: tuple[str, ...] = ()  # Providers whose machines' health the last pass failed to read.
    lags: dict[str, Lag] = {}  # By provider.
    seats: tuple[Seat, ...] = ()  # Only on a stack with several providers.
    barrier_back: float = 0.0  # When the newest queue barrier that has come back was sent.
    queue_moving_since: float = 0.0  # Since then barriers have come back in time, and no claim has failed.
    queue_busy_at: float = 0.0  # When a pass last counted a message in the events queue.
    heard_at: dict[str, float] = {}  # By scheduler: when it last sent anything, rounded up by a tick.
    copies: dict[str, float] = {}  # When each machine that only has a copy of our tags was last seen.
    unreadable: tuple[tuple[str, str], ...] = ()  # By kind and id, so that every pass looks at them again.
    alerts: dict[str, Alert] = {}  # By budget.
    bars: tuple[Budget, ...] = ()  # The budgets that were spent, for agents while one is counted anew.
    has_dns: bool | None = None  # Whether the stack has a private DNS zone; None before the first pass.
    has_call_in: bool = False  # Whether it had the call-in endpoint at the last pass.
    notices_since: float | None = None  # Since when writers announce changes. See workflows/copies.py.
    takes_jobs: bool = False  # Hosts are upgraded first, and older functions cannot read news of jobs.
    takes_packed: bool = False  # Nor can they read packed reports.

    def unreadable_of(self, kind: type[Record]) -> set[str]:
        return {id for name, id in self.unreadable if name == kind.kind}
