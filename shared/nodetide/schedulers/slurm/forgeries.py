"""Telling the completion log's own lines from those that a job's text has put there.

Slurm writes a job's name and folder into the log as they are, newlines too, so a forged line can be exactly
like a true one. But slurmctld keeps a job for MinJobAge after its line is written, and can vouch for it until
then. A line that the agent first meets later than that has to be believed.
"""

import logging
import math
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

from nodetide.model.sequences import grouped
from nodetide.model.template import MINUTE
from nodetide.rules.jobs.looks import LONGEST_WAIT
from nodetide.schedulers.slurm import completion_log
from nodetide.schedulers.slurm.allocations import Allocation
from nodetide.schedulers.slurm.controller import Controller

log = logging.getLogger(__name__)

Filter = Callable[[Iterable[Allocation]], list[Allocation]]


class CheckedLog:
    def __init__(self, controller: Controller) -> None:
        self._slurm = controller
        self._path, self._end, self._kept_for = Path(), 0, 0.0
        self._checked_to, self._checked_at = 0, -math.inf
        self._forged: set[Allocation] = set()

    def begin(self, settings: Mapping[str, str]) -> None:
        """Before slurmctld is asked for its jobs, so that it has those of all the lines that are read."""
        self._path = Path(settings.get("JobCompLoc", ""))
        self._end = completion_log.length(self._path)
        age = settings.get("MinJobAge", "").partition(" ")[0]
        # With 0 it forgets no job until it restarts. A look's own commands may take a minute.
        self._kept_for = (int(age) or 5 * MINUTE) - MINUTE if age.isdecimal() else 0.0

    def ended_since(
        self, since: float, known: Iterable[Allocation], ours: Filter, now: float
    ) -> list[Allocation]:
        """`known` are slurmctld's runs. Like them, `ours` leaves out what is older or on other hosts."""
        found = ours(completion_log.ended_since(self._path, since, 0, self._end))
        fresh = {one for one in found if self._kept_for > 0 and (one.until or 0) > now - self._kept_for}
        if 0 <= now - self._checked_at < self._kept_for:  # Whatever times the new lines give.
            start = self._checked_to if self._checked_to <= self._end else 0  # It has been rotated.
            fresh.update(ours(completion_log.ended_since(self._path, since, start, self._end)))
        runs = grouped(known, lambda one: one.job)
        fresh -= self._forged
        if doubted := [one for one in fresh if not any(_is_same(one, run) for run in runs.get(one.job, ()))]:
            requeued = self._slurm.requeued_jobs()
            forged = [one for one in doubted if (one.job, one.user, one.account) not in requeued]
            for one in forged:
                log.warning(
                    "ignoring a line of %s about job %s: slurmctld has no such run", self._path, one.job
                )
            self._forged = {one for one in (*self._forged, *forged) if (one.until or 0) > now - LONGEST_WAIT}
        self._checked_to, self._checked_at = self._end, now
        return [one for one in found if one not in self._forged]


def _is_same(line: Allocation, run: Allocation) -> bool:
    """A line has what its job asked for, which may be less than it got. CR_Core gives it no memory."""
    fields = ("user", "account", "hosts", "since", "until")
    most = run.total._replace(memory_mb=run.total.memory_mb or math.inf)
    is_no_larger = all(asked <= given for asked, given in zip(line.total, most, strict=True))
    return is_no_larger and all(getattr(line, name) == getattr(run, name) for name in fields)
