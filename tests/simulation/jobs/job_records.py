"""The stored runs are those that the scheduler had: none is lost, counted twice or put on another machine."""

from collections import defaultdict

from nodetide.model.money import NO_ACCOUNT
from nodetide.workflows import job_records
from tests.simulation.host import TICK
from tests.simulation.oracle import require

REPORTED_WITHIN = 3 * TICK


def recorded(store, archive):
    """Each run once."""
    runs = sorted(job_records.stream(store, archive), key=lambda run: run.until or 0)
    return list({run.key: run for run in runs}.values())


def check(world, batch, retired_at):
    """`retired_at` is when the last agent stopped, in a calm."""
    log, stored, true = batch.job_log, defaultdict(list), defaultdict(list)
    for run in recorded(world.store, world.archive):
        if run.scheduler is batch.owner:
            stored[run.job, run.node].append(run)
    for stay in log.stays:
        if stay.machine.ours:
            true[log.id_of(stay.job), stay.machine.node_id].append(stay)
    for job, node in stored.keys() - true.keys():
        require(False, "P6", f"job {job} is recorded on {node}, where it never ran")
    for (job, node), stays in true.items():
        if all(stay.until is not None and stay.until < retired_at - REPORTED_WITHIN for stay in stays):
            _compare(f"job {job} on {node}", stays, stored[job, node])
            world.oracle.tally["job runs checked"] += len(stays)


def _compare(what, stays, runs):
    require(all(run.until is not None for run in runs), "P6", f"{what} has ended, and is recorded as running")
    ran, counted = (sum(one.until - one.since for one in some) for some in (stays, runs))
    require(abs(ran - counted) <= 3 * len(stays), "P6", f"{what} ran for {ran:.0f}s, not {counted:.0f}s")
    for run in runs:
        require(run.account == (stays[0].job.account or NO_ACCOUNT), "P6", f"{what} has another's account")
