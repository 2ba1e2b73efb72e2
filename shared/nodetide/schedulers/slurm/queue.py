"""Slurm's jobs: listing them, finding one, and writing the cause of a wait in its AdminComment."""

import contextlib
from bisect import bisect
from collections.abc import Callable, Mapping, Sequence
from itertools import accumulate

from nodetide.model.errors import Unavailable
from nodetide.model.job import Job, NamedHost
from nodetide.model.node import Owner
from nodetide.model.template import Template
from nodetide.schedulers.slurm import jobs
from nodetide.schedulers.slurm.controller import Controller
from nodetide.schedulers.slurm.nodes import SlurmNode

LIVE = "--states=PENDING,CONFIGURING,RUNNING,SUSPENDED"  # One that has begun may still have our comment.


class SlurmQueue:
    owner = Owner.SLURM
    notes_a_round = 1000  # Each is a call of its own to slurmctld, under its write lock.

    def __init__(
        self, controller: Controller | None = None, nodes: Callable[[], Mapping[str, SlurmNode]] | None = None
    ) -> None:
        self._slurm = controller or Controller()
        self._nodes = nodes or self._slurm.nodes
        self._listed: Sequence[Job] = ()

    def read(self, templates: Sequence[Template]) -> None:
        layout = jobs.Layout(self._nodes().values(), {template.name for template in templates})
        self._listed = jobs.parse(self._slurm.jobs(LIVE), layout)

    def jobs(self) -> Sequence[Job]:
        return self._listed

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
        ids = [jobs.without_steps(job.id) for job in batch]
        fitting = batch[: bisect(list(accumulate(len(id) + 1 for id in ids)), jobs.LONGEST_IDS)]
        try:
            self._slurm.set_admin_comment(ids[: len(fitting)], jobs.comment(text))
        except Unavailable:
            # It fails too for a job that has just ended, and after changing one that fits no node.
            now = {job.record: job for job in jobs.parse(self._slurm.jobs(LIVE), jobs.Layout())}
            if all(job.record in now and now[job.record].note != text for job in fitting):
                raise
