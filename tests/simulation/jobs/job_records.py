"""The stored runs are those that the scheduler had: none is lost, counted twice or put on another machine."""

from collections import defaultdict

from nodetide.model.agent import Agent
from nodetide.model.money import NO_ACCOUNT
from nodetide.model.node import Node
from nodetide.model.pool import Watch
from nodetide.rules.jobs.looks import LAG
from nodetide.rules.lifecycle.directory import same_name
from nodetide.schedulers import job_reports
from nodetide.workflows import job_records
from tests.simulation.kernel import NEVER
from tests.simulation.oracle import require


def recorded(store, archive):
    """Each run once."""
    runs = sorted(job_records.stream(store, archive), key=lambda run: run.until or 0)
    return list({run.key: run for run in runs}.values())


def look_once_more(world, batch):
    """Its agents were stopped before their machines had ended, whose nodes wait for this."""
    if batch.runs:
        for job in batch.running:
            batch.job_log.end(job)
        nodes = [node for node in world.store.list(Node) if node.owner is batch.owner]
        agent, watch = Agent(id=batch.owner), world.store.get(Watch, "current")
        unreadable = {id for kind, id in watch.unreadable if kind == Node.kind}
        job_reports.send(world.admin, batch.runs, agent, watch, nodes, {}, unreadable)


def check(world, batch):
    """Returns how many runs it has compared."""
    if not batch.runs:
        return 0
    checked = 0
    nodes = {item.id: item for item in world.final_history() if isinstance(item, Node)}
    log, stored, true = batch.job_log, defaultdict(list), defaultdict(list)
    for run in recorded(world.store, world.archive):
        if run.scheduler is batch.owner:
            stored[run.job, run.node].append(run)
    for stay in log.stays:
        if stay.machine.ours:
            true[log.id_of(stay.job), stay.machine.node_id].append(stay)
    hidden = {(log.id_of(stay.job), stay.machine.address) for stay in log.stays if stay.machine.late}
    for job, node in stored.keys() - true.keys():
        # The next machine with the address of one that the cloud hid may be taken for it.
        is_heir = (job, world.cloud.machines[node.partition("/")[2]].address) in hidden
        require(is_heir, "P6", f"job {job} is recorded on {node}, where it never ran")
    for (job, node), stays in true.items():
        if all(can_be_found(stay, nodes.get(node)) for stay in stays):
            _compare(f"job {job} on {node}", stays, stored[job, node])
            checked += len(stays)
    if hasattr(world, "oracle"):
        world.oracle.tally["job runs checked"] += checked
    return checked


def can_be_found(stay, node):
    """Not if the site has given its host a name of its own, and no report ever showed that host.

    Nor if the cloud hid its machine for good before it was over, or until looks no longer went back to it.
    """
    if node is None or (stay.machine.late and node.ended_at and (stay.until or NEVER) > node.ended_at):
        return False
    bindings = filter(None, (node.host.binding, *node.host.old_bindings))
    if stay.machine.late:
        bindings = (binding for binding in bindings if binding.since <= (stay.until or NEVER) + LAG)
    names = [node.power.name or node.name, *(binding.known_as for binding in bindings)]
    return any(same_name(name, stay.host) for name in names)


def _compare(what, stays, runs):
    require(all(run.until is not None for run in runs), "P6", f"{what} has ended, and is recorded as running")
    ran, counted = (sum(one.until - one.since for one in some) for some in (stays, runs))
    require(abs(ran - counted) <= 3 * len(stays), "P6", f"{what} ran for {ran:.0f}s, not {counted:.0f}s")
    for run in runs:
        require(run.account == (stays[0].job.account or NO_ACCOUNT), "P6", f"{what} has another's account")
