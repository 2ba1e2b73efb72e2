"""Job runs, stored as the product stores them, for tests that have no agent."""

from collections.abc import Iterable

from nodetide.model import job_archive
from nodetide.model.job_run import JobBatch, JobRun
from nodetide.model.record import changed
from nodetide.model.sequences import chunks, grouped
from nodetide.ports import Archive, Store
from nodetide.rules.jobs.journal import batch_id
from nodetide.workflows import job_records


def stage(store: Store, runs: Iterable[JobRun], now: float) -> None:
    """In the table, as if an agent had looked just now. A later copy that has ended closes a running one."""
    for scheduler, own in grouped(runs, lambda run: run.scheduler).items():
        journal = job_records.journal(store, scheduler)
        progress = changed(journal.progress, seen_at=now, through=now)
        for number, chunk in enumerate(chunks(own, 1000), journal.last + 1):
            id = batch_id(scheduler, number)
            store.write([JobBatch(id=id, stored_at=now, runs=tuple(chunk), progress=progress)])


def put_in_archive(archive: Archive, runs: Iterable[JobRun]) -> None:
    """Runs that have ended, in one object for each hour."""
    for hour, own in grouped(runs, lambda run: int(run.until // 3600)).items():
        token = f"{hash(own[0].key) % 16**12:012x}"
        archive.put(job_archive.object_key(own, (hour + 2) * 3600, token), job_archive.pack(own))
