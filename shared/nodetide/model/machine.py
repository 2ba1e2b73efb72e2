"""What passes between nodetide and a provider: machines, orders for them, and refusals."""

from collections.abc import Iterable, Mapping
from enum import StrEnum

from nodetide.model.errors import NodetideError, Unavailable
from nodetide.model.money import Price
from nodetide.model.record import Value
from nodetide.model.usage import Usage


class Tag(StrEnum):
    """Tags on a machine. They are enough to rebuild its node if the table is lost."""

    STACK = "nodetide:stack"
    TEMPLATE = "nodetide:template"
    UNITS = "nodetide:units"
    VCPUS = "nodetide:vcpus"
    REQUEST = "nodetide:request"
    ATTEMPT = "nodetide:attempt"
    TOKEN = "nodetide:token"
    OWNER = "nodetide:owner"
    EXPIRES = "nodetide:expires"
    STANDS_IN_FOR = "nodetide:stands-in-for"
    MEMBER = "nodetide:member"
    DNS_NAME = "nodetide:dns-name"
    LAUNCHED_BY = "nodetide:launched-by"  # Set by `adopt`: a time, after which a machine can only be a copy.
    HOST = "nodetide:host"  # The scheduler's name for it, for people.
    SUBNET = "nodetide:subnet"  # Where the cloud would not say which subnet a late refusal is about.
    ACCOUNT = "RC_ACCOUNT"


class Market(StrEnum):
    ON_DEMAND = "ondemand"
    SPOT = "spot"


class MachineState(StrEnum):
    PENDING = "pending"
    RUNNING = "running"
    STOPPING = "stopping"
    STOPPED = "stopped"
    SHUTTING_DOWN = "shutting-down"
    TERMINATED = "terminated"
    FAILED = "failed"  # It exists, and the provider says that it is broken.
    UNKNOWN = "unknown"  # The provider gave no state, or one that we have never heard of.


GONE = (MachineState.SHUTTING_DOWN, MachineState.TERMINATED)
HALTED = (MachineState.STOPPING, MachineState.STOPPED)


class Shutdown(StrEnum):
    """How a machine that is off came to be so."""

    WITHIN = "within"  # The cloud says that its own operating system shut it down.
    UNTOLD = "untold"  # The cloud shows that just as it shows a stop through its API.


class RefusalKind(StrEnum):
    CAPACITY = "capacity"  # Another type or zone may work.
    QUOTA = "quota"  # The account's limit: another zone will not help.
    TRANSIENT = "transient"  # Throttled or unreachable: the same call may work soon.
    PERMANENT = "permanent"  # Of a launch: the choices that it blames will not work, though others may.


class Refusal(Value, frozen=True, kw_only=True):
    """Why a provider did not launch. An empty type or zone means all those of the order."""

    kind: RefusalKind
    message: str  # The cloud's code and words.
    machine_type: str = ""
    zone: str = ""
    subnet: str = ""  # Only where the subnet itself is to blame.
    may_be_old: bool = False  # A stopped machine shows it, and it may be of an earlier start.


class Refused(NodetideError):
    """A provider certainly did not do what it was asked."""

    def __init__(self, refusal: Refusal) -> None:
        super().__init__(refusal.message)
        self.refusal = refusal


def refused(message: str, kind: RefusalKind = RefusalKind.PERMANENT) -> Refused:
    return Refused(Refusal(kind=kind, message=message))


class Condition(Value, frozen=True, kw_only=True):
    """What the cloud says of the health of a machine that runs. With no field set, nothing is wrong."""

    fault: str = ""  # The cloud's words for a check that it fails. It may be working all the same.
    unreachable: bool = False  # The fault is the host's, and has cut it off. It then counts as failed.
    retires_at: float | None = None  # The cloud will stop or end it then. That may be moved, or called off.


SOUND = Condition()


class Machine(Value, frozen=True, kw_only=True):
    """One observation of a machine. An empty field is one that the provider did not give."""

    id: str
    state: MachineState = MachineState.UNKNOWN
    ours: bool = False  # It carries this stack's tag.
    # Anybody can copy tags. This says whether the call that they name really made it, by something that
    # cannot be copied, such as the cloud's own record of the client token. None if the cloud cannot tell.
    original: bool | None = None
    tags: dict[str, str] = {}
    name: str = ""
    default_name: str = ""  # What it calls itself, if the cloud never gives a name.
    address: str = ""
    other_addresses: tuple[str, ...] = ()  # Of its other network interfaces, and of IPv6.
    public_name: str = ""
    public_address: str = ""
    machine_type: str = ""
    image: str = ""  # Spelt as in a Choice.
    zone: str = ""
    market: Market | None = None
    vcpus: int = 0
    cores: int = 0
    launched_at: float | None = None
    started_at: float | None = None  # When it last began to run, if `launched_at` is not that.
    halted_at: float | None = None  # When it was stopped or ended, if it is, and the cloud says when.
    reclaimed: bool = False  # The cloud took it back.
    shutdown: Shutdown | None = None  # None unless it is off, and may have powered itself off.
    reclaim_at: float | None = None  # The cloud has given notice that it takes it back then.
    condition: Condition | None = None  # None if this read cannot tell. Then the last one stands.
    detail: str = ""  # The cloud's own words for why it is in this state.
    refusal: Refusal | None = None  # Its launch was accepted, and then refused after all.
    keep_alive: bool = False  # Somebody has marked it, in the cloud, as not to be ended.
    leaves_parts: bool = False  # A disk or a network interface of it is set to outlive it.
    ends_at: float | None = None  # When its wall time, or its reserved capacity, runs out. It may be put off.
    # For a machine that is a job on somebody else's cluster:
    queued: bool = False  # It is pending in their queue.
    needs_address: bool = True
    exit_code: int | None = None


class PartialRead(Unavailable):
    """A read failed part of the way. `machines` are as the cloud showed them, and others may be missing.

    With `lacks_none` they are all there, and only some of their facts could not be read.
    """

    def __init__(self, message: str, machines: Iterable[Machine], *, lacks_none: bool = False) -> None:
        super().__init__(message)
        self.machines, self.lacks_none = tuple(machines), lacks_none


class Choice(Value, frozen=True, kw_only=True):
    """One way to get a machine for a template."""

    machine_type: str
    zone: str = ""
    market: Market = Market.ON_DEMAND
    subnet: str = ""
    image: str = ""  # The one that a launch would get now: never a name that can move, such as "latest".
    reservation: str = ""  # A capacity reservation. It is ordered alone, and cools down alone.
    # Set where a request's machines must be close together, as in one zone. It then uses only one fabric.
    fabric: str = ""
    missing: str = ""  # It is no choice, but says what the template names that the cloud does not have.
    weight: int = 1
    vcpus: int = 0
    memory_mb: int = 0
    cores: int = 0  # Physical ones, if the cloud tells them from threads.
    gpus: int | None = None  # None if the cloud does not tell.
    gpu_model: str = ""  # Such as A100, if the cloud tells.
    platform: str = ""  # Its host type, in HostFactory's words, unless that is X86_64.
    wall_time: int = 0  # In seconds, if each of its machines is ended after so long.
    is_allocation: bool = False  # It is a part of a running host, so all its memory is there for jobs.
    price: Price | None = None  # Admission adds it. A provider leaves it out.

    @property
    def usage(self) -> Usage:
        rate = self.price.running if self.price else 0
        return Usage(units=self.weight, machines=1, vcpus=self.vcpus, rate=rate)


class Placement(Value, frozen=True, kw_only=True):
    """Where a group of an application must run. It overrides the template."""

    subnet: str = ""
    placement_group: str = ""
    host: str = ""


PROVIDER_NAME = "nodetide"  # The usual one, among a scheduler's providers.
UNSTATED_NAMES = (
    "",
    PROVIDER_NAME,
    "aws",
)  # The defaults, which give way to the names of a scheduler's call.


class Order(Value, frozen=True, kw_only=True):
    """What one launch call asks for: `units`, by the weights of `choices`, all of one market and fabric."""

    token: str
    units: int
    choices: tuple[Choice, ...]
    whole: bool = False  # Fewer are of no use. A provider that can ask for all or nothing does so.
    tags: dict[str, str] = {}  # The provider adds the stack's tag and the template's own.
    account: str = "default"
    environment: dict[str, str] = {}  # Reaches the machine through its user data, as text.
    placement: Placement = Placement()
    site_names: dict[str, str] = {}  # As its request's.

    def exports(self, stored: Mapping[str, str]) -> dict[str, str]:
        """A template's variables, with the account, and the names that its push left to the scheduler."""
        names = {key: name for key, name in self.site_names.items() if stored.get(key, "") in UNSTATED_NAMES}
        return {**stored, **names, "rc_account": self.account}


class Launched(Value, frozen=True, kw_only=True):
    """The definite answer to a launch: these machines and no others, perhaps none, and why no more."""

    machines: tuple[Machine, ...] = ()
    refusals: tuple[Refusal, ...] = ()


class Rate(Value, frozen=True, kw_only=True):
    """A provider's token bucket, in machines, and the most that one call should name."""

    batch: int
    burst: int
    per_second: float


class Traits(Value, frozen=True, kw_only=True):
    """How a provider differs from one that has client tokens and goes on showing what it has ended."""

    # An ended machine disappears, and a read by id is never behind. So one that we ended is gone at once.
    forgets_ended: bool = False
    # A repeated launch would make a deleted machine again. So none is made once any machine was recorded,
    # nor while an earlier call may be under way.
    replay_recreates: bool = False
    # It deletes a spot machine that it takes back, so one that a whole read lacks has been reclaimed.
    deletes_reclaimed: bool = False
    # It deletes a machine for which there turns out to be no capacity. It is a `ShortageReporter` too.
    deletes_refused: bool = False
    # The market may be set outside the template. Where it offers only spot machines, those are meant.
    sets_market: bool = False
    # It is another region or account. A fallback to it, or from it, also stands in during an outage.
    is_remote: bool = False
    inspects: bool = False  # It is an `Inspector` too.
    reads_consoles: bool = False  # It is a `ConsoleReader` too.
    labels: bool = False  # `label` does something.
    dry_runs: bool = False  # It is a `DryRunner` too.
    retags: bool = False  # It is a `Retagger` too.
    keeps_lookups: bool = False  # It is a `LookupKeeper` too.
    quotes: bool = False  # It is a `PriceReader` too.
