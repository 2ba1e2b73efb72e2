"""Writing the cause of a wait on each job, where its user can see it without any rights in the cloud."""

import logging
from collections.abc import Callable, Iterable
from weakref import WeakKeyDictionary

from nodetide.model.errors import NodetideError
from nodetide.model.job import Job
from nodetide.model.sequences import grouped
from nodetide.ports import JobQueue
from nodetide.rules.demand.causes import Cause

log = logging.getLogger(__name__)

COMMANDS_A_ROUND = 8
SECONDS_A_ROUND = 10.0  # No command is begun after this.
REST = 600.0  # Before a job whose note was refused is tried again.
LONGEST_NOTE = 300


class _Refusals:
    """The notes that were refused. Knowing them only saves commands and warnings, so they are not stored."""

    def __init__(self) -> None:
        self.queues: set[str] = set()  # Those that refused the last note. They get one job a round.
        self.warned: set[str] = set()
        self.jobs: dict[tuple[str, str], float] = {}  # Until when each rests.


_refusals: WeakKeyDictionary[JobQueue, _Refusals] = WeakKeyDictionary()


def text_of(cause: Cause) -> str:
    """Plain characters only, whatever a template is called."""
    plain = (c if c.isascii() and (c.isalnum() or c in " .,:;_-") else "?" for c in cause.note)
    return "".join(plain)[:LONGEST_NOTE].strip()


def update(scheduler: JobQueue, causes: Iterable[tuple[Job, Cause]], now: Callable[[], float]) -> None:
    """Write the notes that differ, as far as one round's share goes. It raises nothing."""
    refused, began = _refusals.setdefault(scheduler, _Refusals()), now()
    refused.jobs = {key: until for key, until in refused.jobs.items() if until > began}
    last = {job.key: cause for job, cause in causes}
    texts = {cause: text_of(cause) for cause in set(last.values())}
    wanted = ((job, texts[last[job.key]] if job.key in last else "") for job in scheduler.jobs())
    due = [
        (job, text) for job, text in wanted if job.note not in (None, text) and job.key not in refused.jobs
    ]
    batches = grouped(due, lambda pair: (pair[0].queue, pair[1]))
    # The small ones first, so that no flood of jobs keeps the others from their notes.
    chosen = sorted(batches.items(), key=lambda item: (item[0][0] in refused.queues, len(item[1])))
    left, failed = scheduler.notes_a_round, set[str]()
    for (queue, text), pairs in chosen[:COMMANDS_A_ROUND]:
        if not left or now() > began + SECONDS_A_ROUND:
            break
        if queue in failed:
            continue
        jobs = [job for job, _ in pairs[: 1 if queue in refused.queues else left]]
        left -= len(jobs)
        try:
            scheduler.write_note(jobs, text)
            refused.queues.discard(queue)
        except NodetideError as error:
            if queue not in refused.warned:
                log.warning("users will not see why their jobs wait, and nothing else is affected: %s", error)
            refused.jobs |= {job.key: began + REST for job in jobs}
            for queues in (failed, refused.queues, refused.warned):
                queues.add(queue)
