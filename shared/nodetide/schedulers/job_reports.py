"""The agent's look at which jobs have run on our machines, and its messages about them."""

import logging
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager

from nodetide.client import Client
from nodetide.model.agent import Agent, HostReport, one_line
from nodetide.model.errors import NodetideError
from nodetide.model.messages import JobNews
from nodetide.model.node import Node, Owner
from nodetide.model.pool import Watch
from nodetide.model.record import changed
from nodetide.ports import JobLog
from nodetide.rules.jobs import looks
from nodetide.rules.jobs.whereabouts import Whereabouts
from nodetide.workflows import job_records

log = logging.getLogger(__name__)

# What a record that an adapter does not expect can raise is no reason to stop the agent either.
_FAILURES = (NodetideError, ValueError, LookupError, ArithmeticError)


def is_due(client: Client, agent: Agent, watch: Watch, nodes: Collection[Node]) -> bool:
    return watch.takes_jobs and looks.is_due(agent, nodes, watch.last_pass or 0.0, watch.tick, client.now())


@contextmanager
def _only_warning() -> Iterator[None]:
    try:
        yield
    except NodetideError as error:
        log.warning("could not report the jobs: %s", error)


@_only_warning()
def send(
    client: Client,
    job_log: JobLog,
    agent: Agent,
    watch: Watch,
    nodes: Collection[Node],
    current: Mapping[str, HostReport],
    unreadable: Collection[str],
) -> None:
    """`agent` and `watch` are from before this round's report. A later round makes up for a failure."""
    journal = job_records.from_copies(client.store, Owner(agent.id))
    since = looks.asked_since(journal, watch.last_pass or 0.0)
    places = Whereabouts(nodes, current, since, is_whole=not unreadable)
    if not places.names and all(end < since for end in journal.last_ends.values()):
        return
    blank = JobNews(
        sent_at=client.now(),
        scheduler=journal.scheduler,
        look=client.token()[:12],
        after=watch.last_pass or 0.0,
        seen_at=looks.last_seen(journal.progress, agent, watch.tick),
    )
    try:
        found = job_log(places.names, max(since, places.began) - journal.progress.skew)
    except _FAILURES as error:
        log.warning("could not read the jobs: %s", error)
        blank = changed(blank, problem=one_line(str(error)) or type(error).__name__)
        if blank.problem != journal.progress.problem:
            client.send(blank)
        return
    problem = one_line(found.problem) or ("the record of a node is unreadable" if unreadable else "")
    if problem and problem != journal.progress.problem:
        log.warning("some jobs may be missing from the costs: %s", problem)
    blank = changed(blank, at=found.now or client.now(), problem=problem)
    if news := looks.news(blank, found.runs, journal, places, unreadable):
        client.send(*news)
