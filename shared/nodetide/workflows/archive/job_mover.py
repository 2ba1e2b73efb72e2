"""Moving the runs of jobs that have ended from the journals to the archive."""

import itertools
from collections.abc import Sequence
from functools import partial

from nodetide.model import job_archive
from nodetide.model.errors import Unreadable
from nodetide.model.job_run import JobBatch, JobRun
from nodetide.model.node import Node, Owner
from nodetide.model.record import changed
from nodetide.model.sequences import chunks
from nodetide.model.template import HOUR
from nodetide.rules.jobs import stays
from nodetide.rules.jobs.journal import Journal, in_batches, number_of
from nodetide.rules.jobs.looks import GIVEN_UP_AFTER
from nodetide.workflows import job_records
from nodetide.workflows.context import Context
from nodetide.workflows.writing import drop, retrying

KEPT = 2 * HOUR  # For which a batch stays, so that a run that is shown again is known.
RUNS_AN_OBJECT = 50_000


def run(ctx: Context) -> None:
    for journal in job_records.journals(ctx.store).values():
        if old := _old(journal, ctx.now()):
            _move(ctx, journal, old)


def _old(journal: Journal, now: float) -> list[JobBatch]:
    """Nothing passes an unreadable batch: if that were repaired, its runs would have lost their ends."""
    blocked = min(map(number_of, journal.unreadable), default=journal.last + 1)
    # While ends may be missing, the agent keeps asking for all since the last look that was whole.
    waited_for = max(journal.progress.through, now - GIVEN_UP_AFTER) if journal.progress.problem else now

    def is_old(batch: JobBatch) -> bool:
        return batch.stored_at <= min(now - KEPT, waited_for) and number_of(batch.id) < blocked

    return list(itertools.takewhile(is_old, journal.batches))


def _move(ctx: Context, journal: Journal, old: Sequence[JobBatch]) -> None:
    ended = [run for run in Journal(journal.scheduler, old).runs if run.until is not None]
    for chunk in chunks(sorted(ended, key=lambda run: run.until or 0), RUNS_AN_OBJECT):
        ctx.check_time()
        ctx.archive.put(job_archive.object_key(chunk, ctx.now(), ctx.token()), job_archive.pack(chunk))
    floor = max((run.until or 0 for run in ended), default=0.0)
    last = retrying(partial(_carry_on, ctx, journal.scheduler, old[-1].id, floor), ctx.back_off)
    # Oldest first, so that no start outlives its end. If we die here, some are archived twice.
    for batch in old:
        ctx.check_time()
        if number_of(batch.id) < last:  # The newest has the progress.
            drop(ctx.store, [batch])


def _carry_on(ctx: Context, scheduler: Owner, last_old: str, floor: float) -> int:
    """Enter anew the runs that go on, and that only old batches have. Returns the newest batch's number."""
    journal = job_records.journal(ctx.store, scheduler)
    newer = {run.key for batch in journal.batches if batch.id > last_old for run in batch.runs}
    runs = [run for run in journal.running if run.key not in newer]
    progress = changed(journal.progress, floor=max(journal.progress.floor, floor))
    is_newest_leaving = bool(journal.batches) and journal.batches[-1].id == last_old
    if not runs and progress == journal.progress and not (is_newest_leaving and journal.batches[-1].runs):
        return journal.last
    if ctx.now() - progress.seen_at >= KEPT:
        runs = _closed_with_their_machines(ctx, runs, progress.seen_at)
    for later, chunk in enumerate(in_batches(runs)):
        ctx.check_time()
        ctx.store.write([batch := journal.next_batch(chunk, progress, ctx.now(), later)])
    return number_of(batch.id)


def _closed_with_their_machines(ctx: Context, runs: Sequence[JobRun], seen_at: float) -> list[JobRun]:
    """No agent may ever say that they have ended."""
    unread: list[Unreadable] = []
    nodes = ctx.store.get_many(Node, (run.node for run in runs), skip=unread.append)
    alive = {id for id, node in nodes.items() if node.ended_at is None} | {error.id for error in unread}
    return [run if run.node in alive else stays.ended(run, seen_at) for run in runs]
