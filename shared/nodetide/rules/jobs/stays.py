"""What a look at a scheduler adds to its journal. The agent and the functions use this one rule.

A job's stays on a node never overlap, and a run adds only the time that they lack. So it does not matter how
often a run is shown, in what order, or by which of a scheduler's records.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from nodetide.model.job_run import HostRun, JobRun
from nodetide.model.money import NO_ACCOUNT
from nodetide.model.record import changed
from nodetide.model.template import MINUTE
from nodetide.rules.jobs.journal import Journal

SLACK = 3.0  # By which two records of one moment may differ.
LINGERS = 5 * MINUTE  # For which a job that has ended may still be shown running.


class Look(NamedTuple):
    """Times are by the scheduler's clock."""

    at: float
    before: float  # The look before it, at which the runs with no end were last seen.
    skew: int
    is_newest: bool = True


class Stays:
    """A journal's runs, with what one look has added so far."""

    def __init__(self, journal: Journal, look: Look) -> None:
        self._journal, self._look = journal, look
        self._changed: dict[tuple[str, str], list[JobRun]] = {}
        self._added: dict[object, JobRun] = {}

    @property
    def added(self) -> list[JobRun]:
        return list(self._added.values())

    def of(self, job: str, node: str) -> Sequence[JobRun]:
        return self._changed.get((job, node)) or self._journal.stays.get((job, node), ())

    def take(self, shown: HostRun) -> bool:
        """Its `host` is a node's id. Returns whether it was news."""
        if shown.since > self._look.at + MINUTE:
            return False
        known = self.of(shown.job, shown.host)
        # All that is known of a job is moved by the same amount, however the estimate has changed since.
        skew, look = known[0].skew if known else self._look.skew, self._look
        until = None if shown.until is None else max(shown.since, min(shown.until, look.at + MINUTE)) + skew
        run = JobRun(
            scheduler=self._journal.scheduler,
            job=shown.job,
            user=shown.user,
            account=shown.account or NO_ACCOUNT,
            node=shown.host,
            since=shown.since + skew,
            until=until,
            share=shown.share,
            skew=skew,
            submitted=shown.submitted,
            paused=shown.paused,
        )
        moved = look._replace(at=look.at + skew, before=look.before + skew)
        return self._add(_news(known, run, moved, self._journal.progress.floor))

    def close(self, job: str, node: str) -> bool:
        """It no longer runs, and no record shows its end."""
        running = [stay for stay in self.of(job, node) if stay.until is None and self._look.is_newest]
        return self._add(ended(stay, self._look.before + stay.skew) for stay in running)

    def _add(self, entries: Iterable[JobRun]) -> bool:
        is_news = False
        for entry in entries:
            others = (stay for stay in self.of(entry.job, entry.node) if stay.key != entry.key)
            self._changed[entry.job, entry.node] = [*others, entry]
            self._added[entry.key], is_news = entry, True
        return is_news


def ended(stay: JobRun, at: float) -> JobRun:
    return changed(stay, until=max(stay.since, at))


def _news(known: Sequence[JobRun], run: JobRun, look: Look, floor: float) -> list[JobRun]:
    """The entries that a run adds to the stays of its job on its node."""
    if run.paused and any(stay.since >= run.since and stay.paused > run.paused for stay in known):
        return []  # It is known to have been resumed since.
    parts = [stay for stay in known if _is_part(stay, run)]
    if run.until is None and not look.is_newest:  # A later look has said what runs.
        return [] if parts else _first_stay(ended(run, look.at), look, floor)
    if not parts:
        replaced = (stay for stay in known if stay.until is None and stay.since < run.since)
        return [
            *(ended(one, min(look.before, run.since)) for one in replaced),
            *_first_stay(run, look, floor),
        ]
    last = max(parts, key=lambda stay: stay.since)
    pause = max(0.0, run.paused - last.paused)
    if last.until is None and run.until is not None:
        return [ended(last, run.until - pause)]
    if last.until is None:
        stopped_at = max(last.since, min(look.before, look.at - pause))
        return [ended(last, stopped_at), changed(run, since=stopped_at + pause)] if pause > SLACK else []
    since = max(last.until + pause, last.since + 0.01)  # No two stays may have one key.
    if run.until is None:
        return [changed(run, since=since)] if pause > SLACK or look.at - since > LINGERS else []
    return [changed(run, since=since)] if run.until > max(since + SLACK, floor) else []


def _is_part(stay: JobRun, run: JobRun) -> bool:
    if run.until is not None and run.until <= stay.since and run.since < stay.since:
        return False
    if stay.since < run.since - SLACK:
        return stay.until is not None and stay.until > run.since + SLACK
    return True


def _first_stay(run: JobRun, look: Look, floor: float) -> list[JobRun]:
    """Of a run that has no stay in the table."""
    has_archived_stay = run.paused > SLACK and run.since <= floor
    if run.until is None:
        since = run.since + run.paused if run.paused > SLACK else run.since
        return [changed(run, since=max(since, look.before) if has_archived_stay else since)]
    if run.until <= floor or has_archived_stay:
        return []
    return [changed(ended(run, run.until - run.paused), paused=0.0)]
