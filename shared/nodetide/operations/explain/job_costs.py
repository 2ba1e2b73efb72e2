"""What a job has cost. Only the records of its machines' time are read, and at most a day around the job."""

from collections.abc import Sequence

from nodetide.model.errors import NodetideError
from nodetide.model.money import in_words
from nodetide.model.node import Owner
from nodetide.model.sequences import grouped
from nodetide.model.template import DAY, MINUTE
from nodetide.operations.explain.records import Reader
from nodetide.operations.explain.story import JobCost, JobFacts
from nodetide.rules.money import shares
from nodetide.workflows import books, job_records


def of(reader: Reader, scheduler: Owner, told: Sequence[JobFacts]) -> JobCost | None:
    """None if no run of it on our machines is on record."""
    ran = [one for one in told if one.job.started_at and not one.job.waits]
    nodes = {node.id: node for one in ran for _, node in one.machines if node}
    if not nodes:
        return None
    store, now = reader.client.store, reader.present.now
    started = min(one.job.started_at or now for one in ran)
    since = max(started - DAY, min(node.launched_at for node in nodes.values()) - MINUTE)
    until = min(now, max(one.job.ended_at or now for one in ran) + DAY)
    until = min(until, max(node.ended_at or now for node in nodes.values()) + MINUTE)
    ids = {id for one in ran for id in (one.job.id, f"{one.job.queue}#{one.job.id}")}
    try:
        # A scheduler's host cannot read the archive, and a recent job does not need it.
        is_recent = job_records.journal(store, scheduler).progress.floor < since
        archive = reader.client.backend.archive
        found = job_records.stream(store, None if is_recent else archive, since, until)
        runs = grouped((run for run in found if run.node in nodes), lambda run: run.node)
        whole = books.reader(store, archive, since)
        paid = [share for id in runs for share in shares.divide(whole(nodes[id]), runs[id], since, until)]
    except NodetideError as error:
        reader.remarks.append(f"what it has cost is left out: {error}")
        return None
    if not (own := [share for share in paid if share.run and share.run.job in ids]):
        return None
    unpriced = sum(share.unpriced_hours for share in own)
    cost = sum(share.cost for share in own)
    return JobCost(
        cost=None if unpriced and not cost else cost,
        overhead_cost=None if unpriced and not cost else sum(share.overhead_cost for share in own),
        unpriced_hours=unpriced,
        currency=books.currency(store),
    )


def sentence(found: JobCost | None) -> str:
    if found is None:
        return ""
    if found.cost is None:
        return " Its machines had no price."
    cost, overhead = (
        in_words(one or 0, found.currency).rstrip() for one in (found.cost, found.overhead_cost)
    )
    lacking = ", besides hours that had no price" if found.unpriced_hours else ""
    return f" It has cost {cost}, of which {overhead} is overhead{lacking}."
