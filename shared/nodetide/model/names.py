"""What an agent sees of a scheduler that powers named hosts up and down. None of it is stored."""

from collections.abc import Mapping
from enum import StrEnum
from typing import NamedTuple

from nodetide.model.agent import HostReport, HostState


class Name(NamedTuple):
    """One of our host names, with a machine or without."""

    host: HostReport
    template: str
    partitions: tuple[str, ...] = ()
    closed: bool = False  # It has a mark that keeps jobs off it.
    held: bool = False  # An administrator set that mark.
    why: str = ""  # The words of the mark, if it is ours.
    resting: bool = False  # It has just been powered down, and cannot be powered up yet.
    chosen: bool = False  # It is still off, and is about to be powered up.
    idle_since: float = 0.0  # From this the scheduler counts the time after which it powers it down.
    touched_at: float = 0.0  # When this process last opened it or powered it up.

    @property
    def id(self) -> str:
        return self.host.id

    @property
    def is_coming(self) -> bool:
        return self.chosen or self.host.state is HostState.STARTING

    @property
    def is_vacant(self) -> bool:
        """Whether it is off, and is ours to open or close."""
        return self.host.state is HostState.OFF and not (self.chosen or self.held)


class Needs(NamedTuple):
    """Which names a waiting job could have."""

    machines: int = 1
    partitions: tuple[str, ...] = ()
    templates: tuple[str, ...] = ()  # Empty for any.
    required: frozenset[str] = frozenset()
    excluded: frozenset[str] = frozenset()
    within: frozenset[str] = frozenset()  # The names of its reservation. Empty if it has none.
    reserved: frozenset[str] = frozenset()  # Those that are reserved for other jobs.

    def admit(self, name: Name) -> bool:
        if name.id in self.excluded or (len(self.required) >= self.machines and name.id not in self.required):
            return False
        if name.id in self.reserved or (self.within and name.id not in self.within):
            return False
        is_asked_for = not self.templates or name.template in self.templates
        return is_asked_for and any(partition in self.partitions for partition in name.partitions)


class WaitingJob(NamedTuple):
    needs: Needs
    since: float


class PlacedJob(NamedTuple):
    """A job that has been given its names."""

    id: str
    names: tuple[str, ...]
    since: float
    is_batch: bool  # No terminal waits for it.
    is_launched: bool = False  # The scheduler has told its hosts to begin.
    reruns: bool = True  # The scheduler itself would queue it again if one of its hosts failed.

    @property
    def can_go_back(self) -> bool:
        """To the queue, with nothing lost."""
        return self.is_batch and not self.is_launched


class Readiness(StrEnum):
    FIRST = "first"  # It waits for busy hosts, and the scheduler starts no job behind it in its partition.
    READY = "ready"  # It waits only for hosts.
    LIMITED = "limited"  # By a limit of the scheduler's own.
    LATER = "later"  # It is held, or waits for another job or for a time.


class QueuedJob(NamedTuple):
    """A job that has no hosts, as its user submitted it."""

    id: str
    account: str
    needs: Needs
    readiness: Readiness = Readiness.READY
    tasks: int = 1
    size: str = ""  # Shared by jobs that ask for the same of a host.


class Claims(NamedTuple):
    """What the accounts' jobs want of our names."""

    wanted: Mapping[str, int]  # By account: the most machines that its waiting jobs could take.
    placed: Mapping[str, str]  # By name: the account of the first job that waits there for a machine.


class Ration(NamedTuple):
    """The names that one account's jobs must not be given."""

    withheld: frozenset[str]
    front: frozenset[str] = frozenset()  # Its jobs that are next to run.
    allowed: frozenset[str] = frozenset()  # Those of `withheld` that they may have after all.
    is_undecided: bool = False  # Its jobs stay as they are.

    def withheld_from(self, job: str) -> frozenset[str]:
        return self.withheld - self.allowed if job in self.front else self.withheld
