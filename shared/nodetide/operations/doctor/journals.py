"""How far each scheduler's jobs are recorded. Pure."""

from collections.abc import Iterable, Iterator

from nodetide.model.template import MINUTE
from nodetide.model.words import about
from nodetide.operations.doctor.findings import Finding, State
from nodetide.rules.jobs.journal import Journal


def of_jobs(journals: Iterable[Journal], now: float) -> Iterator[Finding]:
    for journal in journals:
        check, progress = f"job records of {journal.scheduler}", journal.progress
        if progress.problem:
            fix = (
                "until that is fixed, their cost goes to other jobs; the agent tries again while machines run"
            )
            yield Finding(check, State.WARNING, f"some jobs may be missing: {progress.problem}", fix)
        elif progress.through:
            found = f"they are complete up to {about(max(0.0, now - progress.through))} ago"
            yield Finding(check, State.OK, found)
        if abs(progress.skew) >= MINUTE:
            found = f"its clock is {about(abs(progress.skew))} {'behind' if progress.skew > 0 else 'ahead'}"
            yield Finding(check, State.WARNING, found, "set it right; meanwhile jobs' times are estimates")
