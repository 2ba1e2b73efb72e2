"""Where and when each job has run: the truth, and what a scheduler's records show of it."""

import math
from dataclasses import dataclass

from nodetide.model.job_run import HostRun, Runs


@dataclass(eq=False)
class Stay:
    """One job on one machine, by the world's clock. `until` is when the scheduler let go of it."""

    job: object
    host: str
    machine: object
    since: float
    share: float
    until: float | None = None


class JobLog:
    def __init__(self, kernel):
        self.kernel, self.stays, self._open, self._ids = kernel, [], {}, {}
        self.skew = 0.0  # Of the scheduler's clock.
        self.lag = 0.0  # After which an end shows.
        self.keeps = math.inf  # For how long it then shows.
        self.problem = ""  # While it is set, no end shows.

    def id_of(self, job):
        return job.id or self._ids.setdefault(job, str(len(self._ids) + 1))

    def begin(self, job):
        self.id_of(job)
        now = self.kernel.time
        self._open[job] = [Stay(job, h.name, h.machine, now, min(1, job.cores / h.cores)) for h in job.hosts]
        self.stays += self._open[job]

    def end(self, job):
        for stay in self._open.pop(job, ()):
            stay.until = self.kernel.time

    def runs(self, since):
        now = self.kernel.time
        first, last = max(since - self.skew, now - self.keeps), -math.inf if self.problem else now - self.lag
        shown = (stay for stay in self.stays if stay.until is None or first <= stay.until <= last)
        return Runs([self._run(stay) for stay in shown], now + self.skew, self.problem)

    def _run(self, stay):
        job, until = stay.job, stay.until and stay.until + self.skew
        return HostRun(
            self.id_of(job), job.user, job.account, stay.host, stay.since + self.skew, until, stay.share
        )
