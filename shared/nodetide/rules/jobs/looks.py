"""When an agent looks at its scheduler's jobs, what it sends of them, and the batch that this becomes."""

import math
from collections.abc import Container, Iterable, Iterator
from functools import partial

from nodetide import plugins
from nodetide.model.agent import Agent
from nodetide.model.job_run import HostRun, JobBatch, JournalProgress
from nodetide.model.messages import JobNews
from nodetide.model.node import Node
from nodetide.model.record import changed
from nodetide.model.template import DAY, HOUR, MINUTE
from nodetide.rules.demand.agents.reports import is_silent
from nodetide.rules.jobs.journal import Journal, in_batches
from nodetide.rules.jobs.stays import SLACK, Look, Stays
from nodetide.rules.jobs.whereabouts import Whereabouts, last_ran_at, own_names

LAG = 10 * MINUTE  # By which a scheduler's records may follow a job's end, so each look goes back this far.
HEARTBEAT = 5 * MINUTE  # With no news, an agent still says this often that it has looked.
QUIET_AFTER = HOUR / 2  # When no machine has run for this long, there is nothing more to learn.
LONGEST_WAIT = 7 * DAY  # For an agent that is down.
GIVEN_UP_AFTER = DAY  # For so long, ends that may be missing are asked for again.
MOST_PARTS = 30  # What is left goes with the next look.


def is_due(agent: Agent, nodes: Iterable[Node], after: float, tick: float, now: float) -> bool:
    """In the first round after each pass, which was `after`, and in every round if passes have stopped."""
    if agent.seen_at >= after and now - after <= 2 * tick:
        return False
    was_away = is_silent(agent, tick, after) or after - agent.unbroken_since < QUIET_AFTER
    return any(was_away or last_ran_at(node) > after - QUIET_AFTER for node in nodes)


def wanted_since(journal: Journal) -> float:
    return max(journal.through - LAG, journal.progress.floor)


def asked_since(journal: Journal, now: float) -> float:
    """A machine may be months older than the journal, and a round must not read months of accounting."""
    return max(wanted_since(journal), now - (LONGEST_WAIT if journal.through else GIVEN_UP_AFTER))


def is_awaited(node: Node, journal: Journal | None, now: float) -> bool:
    """Whether its agent has yet to look at its last jobs, for which the node must stay in the table."""
    if not plugins.traits(node.owner).shows_jobs or (node.ready_at is None and not own_names(node)):
        return False
    journal = journal or Journal(node.owner, ())
    return max(wanted_since(journal), now - LONGEST_WAIT) <= max(
        last_ran_at(node), journal.last_ends.get(node.id, 0)
    )


def last_seen(progress: JournalProgress, agent: Agent, tick: float) -> float:
    """When the jobs were last looked at. A look that finds no news leaves no batch, but a report."""
    has_kept_looking = agent.unbroken_since <= progress.seen_at + tick and not progress.problem
    by_reports = min(agent.heard_at - tick, progress.seen_at + HEARTBEAT) if has_kept_looking else 0.0
    return max(progress.seen_at, by_reports)


def skew(known: int, at: float, after: float, now: float) -> int:
    """What to add to a scheduler's times. Its look, `at` by its clock, came between `after` and `now`."""
    least, most = after - at, now - at
    fitting = (guess for guess in (known, 0) if least - SLACK <= guess <= most + SLACK)
    return next(fitting, round(max(least, min(known, most))))


def news(
    blank: JobNews, runs: Iterable[HostRun], journal: Journal, places: Whereabouts, unreadable: Container[str]
) -> list[JobNews]:
    """The messages for a look that has shown these runs. `unreadable` are nodes."""
    at, progress = blank.at or 0.0, journal.progress
    look = _look(blank, progress, skew(progress.skew, at, blank.after, math.inf))
    stays = Stays(journal, look)
    shown = list(_on_nodes(runs, stays, places, look))
    fresh = [(run, False) for run in shown if stays.take(run)]
    still = {(run.job, run.host) for run in shown if run.until is None}
    fresh += [
        (HostRun(run.job, run.user, run.account, run.node, 0, None, 0), True)
        for run in journal.running
        if (run.job, run.node) not in still and run.node not in unreadable and stays.close(run.job, run.node)
    ]
    is_recent = abs(at - progress.newest[1]) < HEARTBEAT
    if not fresh and is_recent and blank.problem == progress.problem:
        return []
    parts = list(in_batches(fresh))
    return [
        changed(
            blank,
            runs=tuple(run for run, is_gone in part if not is_gone),
            gone=tuple((run.job, run.host) for run, is_gone in part if is_gone),
            part=number,
            parts=len(parts),
        )
        for number, part in enumerate(parts[:MOST_PARTS])
    ]


def _look(message: JobNews, progress: JournalProgress, skew: int) -> Look:
    at = message.at or 0.0
    is_newest = (message.after, at) >= progress.newest
    return Look(at, min(at, message.seen_at - skew), skew, is_newest)


def _on_nodes(runs: Iterable[HostRun], stays: Stays, places: Whereabouts, look: Look) -> Iterator[HostRun]:
    """Those on our machines, the oldest first, and fit to be sent."""
    for run in sorted(runs, key=lambda run: run.since):
        job = _text(run.job)
        has_run = partial(_is_recorded, stays, job, run.since)
        if 0 < run.since < 1e11 and (nodes := places.nodes(run.host, run.since + look.skew, has_run)):
            yield HostRun(
                job=job,
                user=_text(run.user),
                account=_text(run.account),
                host=nodes[0],
                since=run.since,
                until=None if run.until is None else min(max(run.since, run.until), 1e11),
                share=round(min(run.share, 1.0), 6) if run.share > 0 else 0.0,
                paused=min(max(0.0, run.paused), 1e11),
                submitted=min(max(0.0, run.submitted), 1e11),
            )


def _is_recorded(stays: Stays, job: str, since: float, node: str) -> bool:
    return any(abs(stay.since - stay.skew - since) <= SLACK for stay in stays.of(job, node))


def _text(text: str) -> str:
    return text[:255].encode(errors="replace").decode()


def batch(journal: Journal, message: JobNews, now: float) -> JobBatch | None:
    """What a message adds, if anything."""
    had = {one.part for one in journal.batches if one.look == message.look}
    if message.part in had:
        return None
    message = changed(message, after=min(message.after, now))
    progress = journal.progress
    if message.at is None:
        is_news = message.after >= progress.newest[0] and message.problem != progress.problem
        return journal.next_batch((), changed(progress, problem=message.problem), now) if is_news else None
    look = _look(message, progress, skew(progress.skew, message.at, message.after, now))
    stays = Stays(journal, look)
    for run in message.runs:
        stays.take(run)
    for job, node in message.gone:
        stays.close(job, node)
    at = min(now, look.at + look.skew)
    if look.is_newest:
        newest = (message.after, look.at)
        progress = changed(progress, newest=newest, seen_at=at, skew=look.skew, problem=message.problem)
    if len(had) + 1 == message.parts:
        through = at - GIVEN_UP_AFTER if message.problem else at
        progress = changed(progress, through=max(progress.through, through))
    if message.parts == 1 and not stays.added and progress == journal.progress:
        return None
    return changed(journal.next_batch(stays.added, progress, now), look=message.look, part=message.part)
