"""What travels on the three queues. Any message may arrive late, twice or out of order."""

import math
from typing import Annotated, Any, ClassVar, Literal, get_args

import msgspec

from nodetide.model.agent import Demand, HostReport, Name, Waiting
from nodetide.model.application import Application, Group
from nodetide.model.errors import BadInput, NewerFormat
from nodetide.model.job_run import MOST_RUNS, HostRun
from nodetide.model.lead import Sender
from nodetide.model.machine import Market
from nodetide.model.node import NodeRef, Owner
from nodetide.model.record import Value
from nodetide.model.request import Rejected

QueueName = Literal["requests", "events", "terminations"]
FORMAT = 1  # Messages have a number of their own: hosts are upgraded before the functions that read them.
MAX_REFS = 1000  # Nodes named in one message.
MAX_SLURM_NODES = 5000
MOST_PACKED = 150_000  # Bytes of a report's part. As base64, they leave 60 KB of a message for the rest.
MAX_TYPES = 100  # Of one template's machines in one market.
LONGEST_TYPE = 64

RequestId = Annotated[str, msgspec.Meta(pattern=r"\A[A-Za-z0-9][A-Za-z0-9._-]{0,99}\Z")]
TypeName = Annotated[str, msgspec.Meta(max_length=LONGEST_TYPE)]
Time = Annotated[float, msgspec.Meta(ge=0, le=1e11)]


SiteNames = dict[Literal["providerName", "clustername"], Name]  # As the scheduler that asks has them.


class Envelope(Value, frozen=True, kw_only=True, tag_field="type", tag=str.lower):
    queue: ClassVar[QueueName]

    sent_at: Time  # By the sender's clock.


class LaunchCommand(Envelope, frozen=True, kw_only=True, tag="launch"):
    queue: ClassVar[QueueName] = "requests"

    request: RequestId
    groups: Annotated[tuple[Group, ...], msgspec.Meta(min_length=1, max_length=100)]
    owner: Owner
    by: Name = ""  # Who sent it: user@host.
    account: Annotated[str, msgspec.Meta(max_length=256)] = "default"
    site_names: SiteNames = {}
    ttl: Annotated[float, msgspec.Meta(gt=0, le=1e9)] | None = None
    application: Application | None = None
    slurm_nodes: Annotated[tuple[Name, ...], msgspec.Meta(max_length=MAX_SLURM_NODES)] = msgspec.field(
        default=(), name="slots"
    )
    together: bool = False  # All of them or none.
    acceptance: bool = False  # It is for `doctor --boot`, and `ttl` is that test's deadline.


class Continue(Envelope, frozen=True, kw_only=True):
    """Take a request's next step, if one is due."""

    queue: ClassVar[QueueName] = "requests"

    request: RequestId
    hops: int = 0


class Cancel(Envelope, frozen=True, kw_only=True):
    queue: ClassVar[QueueName] = "requests"

    request: RequestId
    reason: Annotated[str, msgspec.Meta(max_length=1000)] = ""
    by: Name = ""


class GiveBack(Envelope, frozen=True, kw_only=True):
    """One part of a return."""

    queue: ClassVar[QueueName] = "terminations"

    request: RequestId
    owner: Owner = Owner.API  # Who returns them.
    by: Name = ""
    for_good: bool = False
    force: bool = False  # An agent's machines are not drained first.
    nodes: tuple[NodeRef, ...] = ()
    rejected: tuple[Rejected, ...] = ()
    part: int = 0
    parts: int = 1


class Suspend(Envelope, frozen=True, kw_only=True):
    """Slurm wants no machine for these node names, as of `sent_at`."""

    queue: ClassVar[QueueName] = "terminations"

    slurm_nodes: tuple[Name, ...] = msgspec.field(name="slots")
    timed_out: bool = False  # They have missed ResumeTimeout.


class Terminate(Envelope, frozen=True, kw_only=True):
    """Make the calls for nodes that are already marked. It can mark none."""

    queue: ClassVar[QueueName] = "terminations"

    nodes: tuple[str, ...]


class Claim(Envelope, frozen=True, kw_only=True):
    """The scheduler is alive, and knows these nodes."""

    queue: ClassVar[QueueName] = "events"

    nodes: tuple[NodeRef, ...] = ()
    untold: bool = False  # It is told of them only once this claim is stored.
    after: Time = 0.0  # For those: the last pass, as the script read it.


class Listed(Envelope, frozen=True, kw_only=True):
    """Of one provider's machines with ids from `start` and below `end`, the scheduler lists only these."""

    queue: ClassVar[QueueName] = "events"

    after: Time  # The last pass, as the script read it. This needs no trust in the script's clock.
    provider: str
    machines: tuple[str, ...]
    start: str = ""
    end: str | None = None


class Report(Envelope, frozen=True, kw_only=True):
    """One part of what an agent saw. `sent_at` is from just before it looked."""

    queue: ClassVar[QueueName] = "events"

    scheduler: Owner
    report: RequestId
    after: Time  # The last pass, as the agent read it before it looked. This needs no trust in its clock.
    interval: Annotated[float, msgspec.Meta(gt=0, le=3600)]
    sender: Sender = Sender()
    # The newest power-up that it had read of before it looked, by the clock of the scheduler's programs.
    powered_at: Time | None = None
    templates: tuple[Name, ...] = ()  # Those to scale.
    hosts: tuple[HostReport, ...] = ()
    demand: tuple[Demand, ...] = ()
    waiting: Annotated[tuple[Waiting, ...], msgspec.Meta(max_length=20)] = ()  # The same in every part.
    misconfigured: Annotated[
        tuple[Annotated[str, msgspec.Meta(max_length=500)], ...], msgspec.Meta(max_length=10)
    ] = ()
    part: Annotated[int, msgspec.Meta(ge=0)] = 0
    parts: Annotated[int, msgspec.Meta(ge=1, le=10_000)] = 1

    @property
    def after_power_ups(self) -> float:
        """Later than each power-up that its agent had read of, and earlier than any since its look."""
        return self.sent_at if self.powered_at is None else math.nextafter(self.powered_at, math.inf)


class PackedReport(Report, frozen=True, kw_only=True, tag="packed-report"):
    """Its hosts and demand are compressed. Under the type of a report, older functions would see no host."""

    packed: Annotated[bytes, msgspec.Meta(min_length=1, max_length=MOST_PACKED)]


class JobNews(Envelope, frozen=True, kw_only=True, tag="jobs"):
    """One part of what a look at a scheduler's jobs showed, and its journal lacked."""

    queue: ClassVar[QueueName] = "events"

    scheduler: Owner
    look: RequestId
    after: Time  # The last pass, as the agent read it before it looked.
    at: Time | None = None  # By the scheduler's clock. None if the look failed.
    seen_at: Time = 0.0  # The look before, by the functions' clock.
    runs: Annotated[tuple[HostRun, ...], msgspec.Meta(max_length=MOST_RUNS)] = ()
    # The job and node of each run that has stopped, with no record of its end.
    gone: Annotated[tuple[tuple[Name, Name], ...], msgspec.Meta(max_length=MOST_RUNS)] = ()
    problem: Name = ""
    part: Annotated[int, msgspec.Meta(ge=0)] = 0
    parts: Annotated[int, msgspec.Meta(ge=1)] = 1


class Bid(Envelope, frozen=True, kw_only=True):
    """An agent has no round under way, and would lead if its leader is silent."""

    queue: ClassVar[QueueName] = "events"

    scheduler: Owner
    sender: Sender
    after: Time  # The last pass, as it read it.
    interval: Annotated[float, msgspec.Meta(gt=0, le=3600)]
    stays: bool = True  # It goes on standing by.
    leaving: bool = False  # It is stopping, and so would not lead.


class QueueBarrier(Envelope, frozen=True, kw_only=True, tag="marker"):
    """Sent by a pass to itself, to learn that the events queue is moving."""

    queue: ClassVar[QueueName] = "events"


class MachineEvent(Envelope, frozen=True, kw_only=True):
    """The cloud says that something happened to a machine, which may be anybody's."""

    queue: ClassVar[QueueName] = "events"

    provider: str
    machine: Annotated[str, msgspec.Meta(min_length=1, max_length=255)]
    reclaim_at: Time | None = None  # Set by a spot warning.


class CallIn(Envelope, frozen=True, kw_only=True):
    """A caller had this attempt's secret, and says that this machine has booted."""

    queue: ClassVar[QueueName] = "events"

    attempt: Name
    token: Name
    machine: Annotated[str, msgspec.Meta(min_length=1, max_length=255)]


class Check(Envelope, frozen=True, kw_only=True):
    """`doctor` asks any queue's function for an answer, and for a try at these templates or providers."""

    queue: ClassVar[QueueName] = "requests"

    check: Name
    templates: tuple[Name, ...] = ()
    providers: tuple[Name, ...] = ()
    alarms: bool = False  # Count who would hear of an alarm.
    drafts: Name = ""  # From a push: the id of the checkup that holds the templates to try.
    console: Name = ""  # The id of a node whose console is to be read.
    # The templates whose prices are to be fetched if they are due, with the types of their live machines.
    prices: dict[Name, dict[Market, Annotated[tuple[TypeName, ...], msgspec.Meta(max_length=MAX_TYPES)]]] = {}


Message = (
    LaunchCommand
    | Continue
    | Cancel
    | GiveBack
    | Suspend
    | Terminate
    | Claim
    | Listed
    | Report
    | PackedReport
    | JobNews
    | Bid
    | QueueBarrier
    | MachineEvent
    | CallIn
    | Check
)
TYPES = frozenset(kind.__struct_config__.tag for kind in get_args(Message))


class _Body(msgspec.Struct):
    format: int
    message: msgspec.Raw


_BODY = msgspec.json.Decoder(_Body)
_MESSAGE: msgspec.json.Decoder[Any] = msgspec.json.Decoder(Message)


def encode(message: Message) -> str:
    text = msgspec.json.encode({"format": FORMAT, "message": message}).decode()
    # SQS refuses a message with either, and a user can put them in a job's account.
    return text.replace("\ufffe", r"\ufffe").replace("\uffff", r"\uffff")


def decode(text: str) -> Message:
    try:
        body = _BODY.decode(text)
        if body.format > FORMAT:
            raise NewerFormat(
                f"the message has format {body.format}, and this release reads {FORMAT}; upgrade"
            )
        message: Message = _MESSAGE.decode(body.message)
    except (ValueError, RecursionError) as error:
        raise BadInput(f"not a nodetide message: {error}") from error
    return message
