"""What the books know of a scheduler's job."""

from collections.abc import Sequence
from typing import Annotated, ClassVar, NamedTuple

import msgspec

from nodetide.model.node import Owner
from nodetide.model.record import Record, Value

MOST_RUNS = 1000  # In one message.

Word = Annotated[str, msgspec.Meta(max_length=255)]
Moment = Annotated[float, msgspec.Meta(ge=0, le=1e11)]


class HostRun(msgspec.Struct, frozen=True, array_like=True, omit_defaults=True, gc=False):
    """One stay of a job on one host, as its scheduler shows it, and by that scheduler's clock."""

    job: Word  # As the scheduler's commands take it. It must not change while the job runs.
    user: Word
    account: Word  # Empty if it has none.
    host: Word  # The id or the name that `HostReport` has. In a message, the node's id.
    since: Moment  # When it last started, or if `paused` is not known, when it was last resumed.
    until: Moment | None  # None while it runs. One that is suspended counts as ended for now.
    share: Annotated[float, msgspec.Meta(ge=0, le=1)]  # The largest of its shares of cores, memory and GPUs.
    paused: Moment = 0.0  # For how long it has been suspended between those times.
    submitted: Moment = 0.0  # It tells two jobs of one id apart. 0 if a requeue has changed it.


class Runs(NamedTuple):
    """One look at a scheduler's jobs."""

    runs: Sequence[HostRun]
    now: float | None = None  # By the clock of their times, if that may not be the agent's own.
    problem: str = ""  # Why some that have ended may be missing. They are asked for again.


class JobRun(msgspec.Struct, frozen=True, array_like=True, omit_defaults=True, gc=False):
    """One stay of a job on one of our machines. A job has one for each machine, and each time it starts."""

    scheduler: Owner
    job: str  # As the scheduler's commands take it.
    user: str
    account: str  # NO_ACCOUNT if it has none.
    node: str  # The node's id.
    since: float
    until: float | None  # None while it runs.
    share: float  # The largest of its shares of the machine's cores, memory and GPUs, from 0 to 1.
    skew: int = 0  # What has been added to the scheduler's times, to give those of the functions' clock.
    submitted: float = 0.0  # As HostRun.submitted.
    paused: float = 0.0  # For how long the job had been suspended before this stay.

    @property
    def key(self) -> tuple[str, str, str, float]:
        """The same for every copy. Of two copies one that has ended counts, and of two such the longer."""
        return self.node, self.scheduler, self.job, self.since - self.skew


class JournalProgress(Value, frozen=True, kw_only=True):
    """How far a scheduler's jobs are recorded. Times are by the functions' clock."""

    newest: tuple[float, float] = (0.0, 0.0)  # Orders looks: the last pass before one, and its own time.
    seen_at: float = 0.0  # The newest look, at which the runs with no end were running.
    through: float = 0.0  # The newest look that was whole. While there is a problem, a day before.
    floor: float = 0.0  # The last end among the runs that have left for the archive.
    skew: int = 0  # As JobRun.skew.
    problem: str = ""


class JobBatch(Record, frozen=True, kw_only=True):
    """The starts and ends that one message added. It is never changed. Its id is `<scheduler>/<number>`."""

    kind: ClassVar[str] = "job-batch"

    stored_at: float
    runs: tuple[JobRun, ...] = ()
    progress: JournalProgress = JournalProgress()  # The newest batch's holds.
    look: str = ""  # Shared by the parts of one look.
    part: int = 0
