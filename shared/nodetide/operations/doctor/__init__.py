"""Checking a stack from end to end. `probes` asks, and `findings` says what the answers mean."""

from collections.abc import Callable, Iterator
from functools import partial

from nodetide.client import Client
from nodetide.model.errors import Forbidden, Unavailable
from nodetide.model.messages import QueueName
from nodetide.model.pool import Watch
from nodetide.operations.doctor import (
    budgets,
    findings,
    fleet,
    journals,
    prices,
    probes,
    rollouts,
    size,
    spares,
)
from nodetide.operations.doctor.findings import Finding, State
from nodetide.operations.overview import overview
from nodetide.workflows import catalog, job_records, pricing, set_aside
from nodetide.workflows.writing import read

__all__ = ["Finding", "State", "examine"]


def examine(client: Client, timeout: float, sleep: Callable[[float], None]) -> Iterator[Finding]:
    """The functions get `timeout` seconds to answer."""
    try:
        read(client.store, Watch())
    except Unavailable as error:
        yield findings.no_table(error)
        return
    yield Finding("credentials", State.OK, "the cloud accepts them")
    yield Finding("table", State.OK, "it can be read")
    yield from map(findings.of_record, unreadable := set_aside.survey(client.store))
    yield _guarded("archive", partial(_archive, client))
    for queue in client.backend.queues:
        yield _guarded(f"{queue} queue", partial(_queue, client, queue))

    current, templates = catalog.load(client.store)
    if templates.holds and not unreadable:
        yield Finding("record", State.FAILED, templates.holds[0].reason, findings.PUSH)
    providers = current.watched(client.now()) if current.catalog_version else ()
    replies = probes.ask(client, list(templates.templates), providers, timeout, sleep)
    yield from findings.of_functions(replies, timeout)
    yield from findings.of_alarms(replies)
    seen = overview(client)
    watch = read(client.store, Watch())
    yield findings.of_pass(watch, seen.at - replies.ahead)
    yield from size.of_stack(len(seen.live), seen.nodes)
    for name in providers:
        yield findings.of_provider(name, replies.trials("events").get(name), watch, current.pushed_at)
    yield from fleet.of_templates(seen, replies.trials("requests"))
    yield from prices.of_templates(templates, pricing.read(client.store, templates), seen.at)
    yield from budgets.of_stack(seen)
    yield from rollouts.of_stack(seen)
    yield from spares.of_stack(seen)
    yield from fleet.of_stack(seen)
    yield from journals.of_jobs(job_records.journals(client.store).values(), seen.at)


def _archive(client: Client) -> Finding:
    next(client.backend.archive.keys(), None)
    return Finding("archive", State.OK, "it can be listed")


def _queue(client: Client, name: QueueName) -> Finding:
    queue = client.backend.queues[name]
    return findings.of_queue(name, queue.backlog(), queue.given_up())


def _guarded(what: str, look: Callable[[], Finding]) -> Finding:
    try:
        return look()
    except Forbidden:
        return Finding(what, State.SKIPPED, "only an administrator has the right to look")
    except Unavailable as error:
        return Finding(what, State.FAILED, str(error), findings.REACH)
