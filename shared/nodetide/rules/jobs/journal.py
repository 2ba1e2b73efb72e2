"""A scheduler's batches of job runs, read as one journal. A run has an entry for its start and its end.

After each pass, an agent sends the runs that the journal lacks. reconcile_status compares them again and
writes the next numbered batch, so a message may be lost, late or doubled. After two hours, ended runs move to
the archive.
"""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import TypeVar

import msgspec

from nodetide.model.job_run import MOST_RUNS, JobBatch, JobRun, JournalProgress
from nodetide.model.node import Owner
from nodetide.model.sequences import grouped

BYTES_A_BATCH = 120_000
T = TypeVar("T")


def batch_id(scheduler: Owner, number: int) -> str:
    return f"{scheduler}/{number:012d}"


def number_of(id: str) -> int:
    digits = id.partition("/")[2]
    return int(digits) if digits.isdecimal() else 0


def in_batches(runs: Iterable[T]) -> Iterator[tuple[T, ...]]:
    """Each fits in a message, and in a record. There is always one."""
    batch: list[T] = []
    size = 0
    for run in runs:
        size += (own := len(msgspec.json.encode(run)))
        if size > BYTES_A_BATCH or len(batch) == MOST_RUNS:
            yield tuple(batch)
            batch, size = [], own
        batch.append(run)
    yield tuple(batch)


class Journal:
    """Whoever adds to it writes the next number, which only one can. Batches leave from the other end."""

    def __init__(self, scheduler: Owner, batches: Sequence[JobBatch], unreadable: Sequence[str] = ()) -> None:
        self.scheduler, self.batches, self.unreadable = scheduler, batches, unreadable
        self.progress = batches[-1].progress if batches else JournalProgress()
        self._numbers = sorted(map(number_of, (*unreadable, *(batch.id for batch in batches))))
        self.last = self._numbers[-1] if self._numbers else 0

    @property
    def has_gap(self) -> bool:
        return bool(self._numbers) and len(self._numbers) <= self.last - self._numbers[0]

    @property
    def through(self) -> float:
        """As `JournalProgress.through`, but before any batch that is unreadable or has been deleted."""
        through = 0.0
        for place, batch in enumerate(self.batches):
            if number_of(batch.id) != self._numbers[0] + place:
                break
            through = batch.progress.through
        return through

    @cached_property
    def runs(self) -> list[JobRun]:
        """Each once, with the first end that was recorded."""
        found: dict[object, JobRun] = {}
        for batch in self.batches:
            for run in batch.runs:
                if found.setdefault(key := run.key, run).until is None:
                    found[key] = run
        return list(found.values())

    @cached_property
    def stays(self) -> dict[tuple[str, str], list[JobRun]]:
        """By job and node."""
        return grouped(self.runs, lambda run: (run.job, run.node))

    @cached_property
    def last_ends(self) -> dict[str, float]:
        """By node. A scheduler may take a while to notice that a job's machine has gone."""
        ends = sorted((run.until or self.progress.seen_at, run.node) for run in self.runs)
        return {node: until for until, node in ends}

    @property
    def running(self) -> list[JobRun]:
        return [run for run in self.runs if run.until is None]

    def next_batch(
        self, runs: Sequence[JobRun], progress: JournalProgress, now: float, later: int = 0
    ) -> JobBatch:
        id = batch_id(self.scheduler, self.last + 1 + later)
        return JobBatch(id=id, stored_at=now, runs=tuple(runs), progress=progress)
