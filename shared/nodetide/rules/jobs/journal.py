"""A scheduler's batches of job runs, read as one journal. A run has an entry for its start and its end."""

from collections.abc import Iterable, Sequence
from functools import cached_property

from nodetide.model.job_run import JobBatch, JobRun, Progress
from nodetide.model.node import Owner
from nodetide.model.sequences import grouped


def batch_id(scheduler: Owner, number: int) -> str:
    return f"{scheduler}/{number:012d}"


def number_of(id: str) -> int:
    digits = id.partition("/")[2]
    return int(digits) if digits.isdecimal() else 0


class Journal:
    """Whoever adds to it writes the next number, which only one can. Batches leave from the other end."""

    def __init__(self, scheduler: Owner, batches: Sequence[JobBatch], unreadable: Iterable[str] = ()) -> None:
        self.scheduler, self.batches = scheduler, batches
        self.progress = batches[-1].progress if batches else Progress()
        numbers = [*map(number_of, unreadable), *(number_of(batch.id) for batch in batches)]
        self.first, self.last = min(numbers, default=0), max(numbers, default=0)
        self.has_gap = len(numbers) < self.last - self.first + 1 and bool(numbers)

    @cached_property
    def runs(self) -> list[JobRun]:
        """Each once."""
        entries = [run for batch in self.batches for run in batch.runs]
        ended = {run.key: run for run in entries if run.until is not None}
        return list(({run.key: run for run in entries if run.until is None} | ended).values())

    @cached_property
    def stays(self) -> dict[tuple[str, str], list[JobRun]]:
        """By job and node."""
        return grouped(self.runs, lambda run: (run.job, run.node))

    @property
    def running(self) -> list[JobRun]:
        return [run for run in self.runs if run.until is None]
