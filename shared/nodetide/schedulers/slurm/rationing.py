"""Keeping our nodes from the jobs of accounts that are short, a bounded number of jobs in each round."""

import logging
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache
from typing import NamedTuple

from nodetide.model.errors import BadInput, Unavailable
from nodetide.model.job import JobState
from nodetide.model.names import Claims, Needs, QueuedJob, Ration, Readiness
from nodetide.model.sequences import grouped
from nodetide.model.words import some
from nodetide.schedulers.slurm import jobs, marks, placement
from nodetide.schedulers.slurm.controller import Controller
from nodetide.schedulers.slurm.exclusions import Exclusions, JobUpdate
from nodetide.schedulers.slurm.jobs import ListedJob, Terms, Wishes
from nodetide.schedulers.slurm.marks import JobMark
from nodetide.schedulers.slurm.nodes import SlurmNode, names_in, templates_in
from nodetide.schedulers.slurm.queue import SlurmQueue

log = logging.getLogger(__name__)

JOBS_A_ROUND = 3000  # Each is a call of its own to slurmctld, of about a millisecond.
COMMANDS_A_ROUND = 50
SECONDS_A_ROUND = 10.0  # No command is begun after this.
MOST_TRIES = 2

_NO_RATION = Ration(frozenset())


class _Queued(NamedTuple):
    listed: ListedJob
    excluded: str
    reservation: str
    mark: JobMark | None
    readiness: Readiness


class _Look(NamedTuple):
    exclusions: Exclusions
    jobs: Sequence[_Queued]


class Rationing:
    """It goes by the queue's last listing. With nothing to set or lift, it runs no command."""

    def __init__(
        self, controller: Controller, queue: SlurmQueue, nodes: Callable[[], Mapping[str, SlurmNode]]
    ) -> None:
        self._slurm, self._queue, self._nodes = controller, queue, nodes
        self._last: tuple[Sequence[ListedJob], _Look] | None = None
        self._marks: dict[str, JobMark] = {}  # By record. Needed only if somebody replaces a job's comment.
        self._failed: dict[str, str] = {}  # By record: what scontrol said when it last had that job.
        self._tried: set[str] = set()  # The records that the last round tried to change.

    def claims(self) -> Claims:
        ours = {
            partition for node in self._nodes().values() if node.template for partition in node.partitions
        }
        wanted: Counter[str] = Counter()
        placed: dict[str, str] = {}
        for job, terms in self._queue.listed:
            if job.state is JobState.STARTING:
                placed |= {host: terms.account for host in job.hosts if host not in placed}
            elif job.state is JobState.WAITING and not ours.isdisjoint(terms.wishes.partitions.split(",")):
                wanted[terms.account] += job.tasks * terms.wishes.most_machines
        return Claims(wanted, placed)

    def queued_jobs(self) -> Sequence[QueuedJob]:
        look, reserved = self._look(), placement.reserved_for(self._slurm.reservations())

        @cache
        def needs(wishes: Wishes, excluded: str, added: str, reservation: str) -> Needs:
            within, others = reserved(reservation)
            return Needs(
                machines=wishes.machines,
                partitions=tuple(wishes.partitions.split(",")),
                templates=templates_in(wishes.constraint),
                required=frozenset(names_in(wishes.required)),
                excluded=look.exclusions.own(excluded, added),
                within=within,
                reserved=others,
            )

        return [
            QueuedJob(
                job.record,
                terms.account,
                needs(terms.wishes, excluded, mark.names if mark else "", reservation),
                readiness,
                job.tasks,
                terms.wishes.size,
            )
            for (job, terms), excluded, reservation, mark, readiness in look.jobs
        ]

    def withhold(self, rations: Mapping[str, Ration]) -> Sequence[str]:
        is_marked = any(terms.mark or terms.is_postponed for _, terms in self._queue.listed)
        self._tried = set()
        if not (rations or is_marked or self._marks):
            self._queue.list_by_task(False)
            return ()
        look, self._last = self._look(), None
        self._marks = {one.listed.job.record: one.mark for one in look.jobs if one.mark}
        due = list(_changes(look, rations))
        refused = {job.record: self._failed[job.record] for (job, _), _ in due if job.record in self._failed}
        self._failed = dict(refused)
        self._apply(due)
        # One failure says nothing: the job may have started, or have shared its command with one that has.
        if not (again := [record for record in refused if record in self._failed]):
            return ()
        return [
            f"Slurm does not let the agent make job {some(again, 3)} follow its "
            "account's budget and caps; run the agent as SlurmUser or root, and have any job_submit plug-in "
            f"pass its changes (a job of scrontab cannot be changed): {self._failed[again[0]]}"
        ]

    def release(self) -> tuple[int, Sequence[str]]:
        """Lift every mark. Returns from how many jobs, and what is wrong."""
        tries: Counter[str] = Counter()
        while True:
            self._queue.read(())
            problems = self.withhold({})
            tries.update(self._tried)
            if all(tries[record] > MOST_TRIES for record in self._tried):
                again = ["some jobs are changed again and again; stop the agent first"] * bool(self._tried)
                return len(tries.keys() - self._tried), tuple(problems or again)

    def _look(self) -> _Look:
        self._queue.list_by_task(True)
        if self._last is None or self._last[0] is not self._queue.listed:
            self._last = self._queue.listed, self._read(self._queue.listed)
        return self._last[1]

    def _read(self, listed: Sequence[ListedJob]) -> _Look:
        now, found = time.time(), []
        exclusions = Exclusions(self._nodes().values(), now)
        waiting = [one for one in listed if one.job.state is JobState.WAITING and _may_change(one.terms)]
        asked = self._slurm.exclusions(by_task=self._queue.is_by_task) if waiting else {}
        for one in waiting:
            if one.job.record in asked:  # Or it has started since.
                reservation, excluded = asked[one.job.record]
                try:
                    mark = exclusions.mark_of(one.terms, excluded, self._marks.get(one.job.record))
                    exclusions.own(excluded, mark.names if mark else "")
                except BadInput as error:
                    log.warning("cannot understand which nodes job %s excludes: %s", one.job.record, error)
                else:
                    found.append(_Queued(one, excluded, reservation, mark, _readiness(one.terms, now)))
        return _Look(exclusions, found)

    def _apply(self, due: Sequence[tuple[ListedJob, JobUpdate]]) -> None:
        """Each account and kind of change has its share of the round, so no flood holds up other jobs."""
        batches = grouped(
            due, lambda pair: (pair[0].job.record in self._failed, pair[1], pair[0].terms.account)
        )
        first = sorted(batches.items(), key=lambda item: (item[0][0], item[0][1].urgency))[:COMMANDS_A_ROUND]
        first.sort(key=lambda item: len(item[1]))
        until = time.monotonic() + SECONDS_A_ROUND
        tried: list[str] = []
        for number, ((_, change, _), pairs) in enumerate(first):
            if time.monotonic() > until:
                break
            share = (JOBS_A_ROUND - len(tried)) // (len(first) - number)
            ids = jobs.ids_of([job for (job, _), _ in pairs[:share]])
            records = [job.record for (job, _), _ in pairs[: len(ids)]]
            tried += records
            self._update(ids, records, change)
        self._tried = set(tried)
        self._queue.forget_notes(self._tried)

    def _update(self, ids: Sequence[str], records: Sequence[str], change: JobUpdate) -> None:
        try:
            self._slurm.exclude(ids, change.excluded, change.comment, change.begin)
        except Unavailable as error:
            self._failed |= dict.fromkeys(records, str(error))
            return
        _, mark = marks.split(change.comment)
        log.info("job %s %s", some(records, 5), f"avoids {mark.names[:200]}" if mark else "may use our nodes")
        for record in records:
            self._failed.pop(record, None)
            if mark:
                self._marks[record] = mark
            else:
                self._marks.pop(record, None)


def _changes(look: _Look, rations: Mapping[str, Ration]) -> Iterator[tuple[ListedJob, JobUpdate]]:
    """The next to run first."""
    front = {account: ration.withheld - ration.allowed for account, ration in rations.items()}
    for (job, terms), excluded, _, mark, readiness in look.jobs:
        ration = rations.get(terms.account, _NO_RATION)
        withheld = front[terms.account] if job.record in ration.front else ration.withheld
        if (withheld or mark or terms.is_postponed) and not ration.is_undecided:
            is_due = readiness is not Readiness.LATER
            if change := look.exclusions.change(terms, excluded, mark, withheld, is_due=is_due):
                yield ListedJob(job, terms), change


def _may_change(terms: Terms) -> bool:
    """An update would lift a hold of Slurm's own, or make it an administrator's. Such a job cannot start."""
    is_slurms_hold = terms.is_held and not terms.reason.startswith("JobHeld")
    return not is_slurms_hold or terms.mark is not None or terms.is_postponed


def _readiness(terms: Terms, now: float) -> Readiness:
    if terms.is_held and not terms.fits_no_node:
        return Readiness.LATER
    if terms.waits_for_us(now):
        return Readiness.READY
    if terms.reason.startswith("Dependency") or terms.own_begin > now:
        return Readiness.LATER
    if terms.reason == "Resources":
        return Readiness.FIRST
    return Readiness.READY if placement.FOR_NODES.match(terms.reason) else Readiness.LIMITED
