"""Reading the runs of jobs, from the table, the archive and a backup."""

import math
import zlib
from collections.abc import Container, Iterable, Iterator, Sequence
from functools import partial

from nodetide.model import history, job_archive
from nodetide.model.errors import Unreadable
from nodetide.model.job_run import JobBatch, JobRun
from nodetide.model.node import Owner
from nodetide.model.record import changed
from nodetide.model.sequences import grouped
from nodetide.ports import Archive, Store
from nodetide.rules.jobs.journal import Journal, in_batches
from nodetide.rules.jobs.stays import ended
from nodetide.workflows.archive import archive_index
from nodetide.workflows.set_aside import TolerantStore
from nodetide.workflows.writing import retrying

MOST_READS = 3


def journals(store: Store, only: Owner | None = None) -> dict[Owner, Journal]:
    """Of each scheduler that has had a job on our machines. Each holds at least the last two hours."""
    for _ in range(MOST_READS):
        unread: list[Unreadable] = []
        if only:
            batches = store.list(JobBatch, f"{only}/", skip=unread.append)
        else:
            batches = sorted(store.scan(JobBatch, skip=unread.append), key=lambda batch: batch.id)
        own = grouped(batches, lambda batch: batch.id.partition("/")[0])
        bad = grouped((error.id for error in unread), lambda id: id.partition("/")[0])
        found = {
            owner: Journal(owner, own.get(owner, ()), bad.get(owner, ()))
            for owner in Owner
            if owner in own or owner in bad
        }
        # A listing that the archive overtook may have the start of a run, and lack its end.
        if not any(journal.has_gap for journal in found.values()):
            break
    return found


def journal(store: Store, scheduler: Owner) -> Journal:
    return journals(store, scheduler).get(scheduler) or Journal(scheduler, ())


def from_copies(store: TolerantStore, scheduler: Owner, jobs: Container[str] | None = None) -> Journal:
    """It may have runs that have just been archived. It need have only the runs of these `jobs`."""
    batches = store.copies.journals.batches(store, scheduler) if store.copies else None
    if batches is None:
        return journal(store, scheduler)
    if jobs is not None:
        batches = (changed(one, runs=tuple(run for run in one.runs if run.job in jobs)) for one in batches)
    return Journal(scheduler, list(batches))


def stream(
    store: Store, archive: Archive | None, since: float | None = None, until: float | None = None
) -> Iterator[JobRun]:
    """Every run that overlaps the window, running ones too, in any order, and a few more than once.

    It holds a few objects at a time. With no archive, it gives those that the table has.
    """
    start, end = since or 0.0, math.inf if until is None else until

    def within(runs: Iterable[JobRun]) -> Iterator[JobRun]:
        return (run for run in runs if run.since <= end and (run.until is None or run.until >= start))

    # The table first: a run that leaves it meanwhile is in the archive by the time that is listed.
    for found in journals(store).values():
        yield from within(found.runs)
    if archive is not None:
        listed = archive_index.objects(archive, job_archive.PREFIX, job_archive.partition(max(0, start)))
        keys = (key for key in listed if (span := history.span(key))[0] <= end and span[1] >= start)
        for key, data in archive_index.fetched(archive, keys):
            yield from within(_unpacked(key, data))


def restore(store: Store, archive: Archive, backup: Store, now: float) -> None:
    """Add the runs that only a backup has. One that was running ends there, and an agent can add the rest."""
    for saved in journals(backup).values():
        missing = {run.key: ended(run, run.until or saved.progress.seen_at) for run in saved.runs}
        for run in stream(store, archive, min((run.until or 0 for run in missing.values()), default=now)):
            missing.pop(run.key, None)
        for chunk in filter(None, in_batches(missing.values())):
            retrying(partial(_add, store, saved, chunk, now))


def _add(store: Store, saved: Journal, runs: Sequence[JobRun], now: float) -> None:
    """The agent then asks again for all since the backup, whose nodes it may have lacked until now."""
    current = journal(store, saved.scheduler)
    progress = changed((current if current.batches else saved).progress, through=saved.progress.through)
    store.write([current.next_batch(runs, progress, now)])


def _unpacked(key: str, data: bytes) -> list[JobRun]:
    try:
        return job_archive.unpack(data)
    except (OSError, EOFError, ValueError, zlib.error) as error:
        raise archive_index.damaged(key, error) from error
