"""Slurm's jobs: listing them, finding one, and writing the cause of a wait in its AdminComment."""

import contextlib
from collections.abc import Callable, Collection, Mapping, Sequence

from nodetide.model.errors import Unavailable
from nodetide.model.job import Job, NamedHost
from nodetide.model.node import Owner
from nodetide.model.sequences import grouped
from nodetide.model.template import Template
from nodetide.schedulers.slurm import jobs, marks
from nodetide.schedulers.slurm.controller import Controller
from nodetide.schedulers.slurm.nodes import SlurmNode

LIVE = "--states=PENDING,CONFIGURING,RUNNING,SUSPENDED"  # One that has begun may still have our comment.
MOST_TASKS = 250_000  # That are listed one by one.
MARKS_A_NOTE = 4


class SlurmQueue:
    owner = Owner.SLURM
    notes_a_round = 1000  # Each is a call of its own to slurmctld, under its write lock.

    def __init__(
        self, controller: Controller | None = None, nodes: Callable[[], Mapping[str, SlurmNode]] | None = None
    ) -> None:
        self._slurm = controller or Controller()
        self._nodes = nodes or self._slurm.nodes
        self.listed: Sequence[jobs.ListedJob] = ()
        self.is_by_task = False
        self._layout = jobs.Layout()

    def read(self, templates: Sequence[Template]) -> None:
        self._layout = jobs.Layout(self._nodes().values(), {template.name for template in templates})
        self._list()

    def _list(self) -> None:
        is_by_task, self.is_by_task = self.is_by_task, False  # If that is too slow, the next listing is not.
        self.listed = jobs.listed(self._slurm.jobs(LIVE, *["--array"] * is_by_task), self._layout)
        self.is_by_task = is_by_task

    def list_by_task(self, is_wanted: bool) -> None:
        """Otherwise a task that was requeued or edited is shown as a part of its array, with its terms."""
        tasks = sum(one.job.tasks for one in self.listed if "[" in one.job.id) if is_wanted else 0
        was, self.is_by_task = self.is_by_task, is_wanted and tasks <= MOST_TASKS
        if tasks and self.is_by_task and not was:
            self._list()

    def forget_notes(self, records: Collection[str]) -> None:
        """These jobs' comments have changed since they were listed, so they get no note in this round."""
        self.listed = [
            one._replace(job=one.job._replace(note=None)) if one.job.record in records else one
            for one in self.listed
        ]

    def jobs(self) -> Sequence[Job]:
        return [one.job for one in self.listed]

    def find(self, id: str) -> Sequence[Job]:
        if not jobs.ID.fullmatch(id):
            return ()
        # Given one id, squeue fails if it is unknown, just as if the controller were down.
        found = jobs.parse(self._slurm.jobs("--states=all", f"--jobs={id},{id}"), jobs.Layout())
        shown = {(name, job.ended_at) for job in found for name in (job.id, job.record)}
        return [*(run for run in self._past(id) if (run.id, run.ended_at) not in shown), *found]

    def _past(self, id: str) -> list[Job]:
        """From the accounting database, or else the log of completed jobs. A site may have neither."""
        for source in ([], ["--completion"]):
            with contextlib.suppress(Unavailable):
                return list(jobs.past(self._slurm.accounting(id, *source)))
        return []

    def named_hosts(self) -> Sequence[NamedHost]:
        return [
            NamedHost(node.name, node.template, node.state, node.reason if node.is_barred else "")
            for node in self._nodes().values()
        ]

    def write_note(self, batch: Sequence[Job], text: str) -> None:
        """Jobs with different marks take a command each, and those that are left wait for the next round."""
        marked = {one.job.record: one.terms.mark for one in self.listed if one.terms.mark}
        for mark, alike in list(grouped(batch, lambda job: marked.get(job.record)).items())[:MARKS_A_NOTE]:
            self._write(alike, text, marks.join(jobs.comment(text), mark))

    def _write(self, batch: Sequence[Job], text: str, comment: str) -> None:
        ids = jobs.ids_of(batch)
        fitting = batch[: len(ids)]
        try:
            self._slurm.set_admin_comment(ids, comment)
        except Unavailable:
            # It fails too for a job that has just ended, and after changing one that fits no node.
            now = {job.record: job for job in jobs.parse(self._slurm.jobs(LIVE), jobs.Layout())}
            if all(job.record in now and now[job.record].note != text for job in fitting):
                raise
