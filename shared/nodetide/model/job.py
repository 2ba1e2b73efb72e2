"""A scheduler's job, as its own commands show it. None is ever stored."""

from enum import StrEnum
from typing import NamedTuple

from nodetide.model.agent import Demand, HostState


class JobState(StrEnum):
    WAITING = "waiting"
    STARTING = "starting"  # It has been given hosts, which are being powered up.
    RUNNING = "running"
    ENDED = "ended"


class Job(NamedTuple):
    id: str  # As the scheduler's commands take it.
    state: JobState
    tasks: int = 1  # The waiting tasks of an array are one job to Slurm.
    queue: str = ""  # Where a scheduler has several, each with ids of its own.
    record: str = ""  # What it has in common with the other tasks, where that is not its id.
    reason: str = ""  # The scheduler's words for why it waits, or for how it ended.
    need: Demand | None = None  # Of each of its machines. None if no machine of ours could help it now.
    machines: int = 1
    is_blocked: bool = False  # It waits for something other than machines.
    is_refused: bool = False  # The scheduler finds that none of the templates in `need` could ever run it.
    hosts: tuple[str, ...] = ()  # Where it runs or ran, or those that it insists on.
    started_at: float | None = None
    ended_at: float | None = None
    note: str | None = None  # The cause that we have written on it. None if we must not write there.

    @property
    def key(self) -> tuple[str, str]:
        return self.queue, self.record or self.id

    @property
    def waits(self) -> bool:
        return self.state in (JobState.WAITING, JobState.STARTING)


class NamedHost(NamedTuple):
    """A name that a scheduler powers up and down."""

    name: str
    template: str
    state: HostState
    reason: str  # Why it is out of service, if it is.
