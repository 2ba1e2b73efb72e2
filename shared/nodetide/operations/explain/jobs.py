"""The story of a scheduler's job: why it waits, or where it ran. The scheduler itself is asked."""

import math
from collections.abc import Iterator, Sequence

from nodetide import plugins
from nodetide.commands import CannotRun
from nodetide.model import history
from nodetide.model.agent import Agent
from nodetide.model.errors import BadInput, Unavailable
from nodetide.model.job import Job, JobState
from nodetide.model.node import IN_SERVICE, Node, NodeState
from nodetide.model.sequences import grouped
from nodetide.model.template import HOUR
from nodetide.model.words import about, plural, some
from nodetide.operations.explain import hosts, job_costs, machines, waits, words
from nodetide.operations.explain.records import Reader
from nodetide.operations.explain.story import Awaited, Event, JobFacts, Pointer, Story
from nodetide.ports import JobQueue
from nodetide.rules.demand import causes
from nodetide.rules.demand.agents import joins
from nodetide.rules.demand.agents.reports import is_silent
from nodetide.rules.demand.causes import Cause, WaitKind
from nodetide.rules.lifecycle.directory import same_name, short_name
from nodetide.templates.values import shown
from nodetide.workflows import catalog

MOST_TOLD = 20  # Of a job's tasks, and of its machines. The JSON's `jobs` has them all.
_CANNOT_ASK = (
    "HostFactory and HPC Pack do not show their jobs to nodetide: look up the job's host there, and run "
    '"nodetide explain HOST"; "nodetide top" shows what waits'
)


def of_job(reader: Reader, id: str, queues: Sequence[JobQueue]) -> Story:
    queue, found = _find(reader, id, queues)
    present, title = reader.present, plugins.traits(queue.owner).title
    recorded = reader.client.nodes(ended=True)
    everybodys = [node for node in recorded if node.ended_at is None]
    why = _causes(reader, queue, found, everybodys)
    live = [node for node in everybodys if node.owner is queue.owner]
    placed = [job for job in found if job.state is not JobState.WAITING and job.hosts]
    known = reader.of_hosts({host for job in placed for host in job.hosts}, _earliest(placed))
    by_stem = grouped(
        ((stem, node) for node in known if node.owner is queue.owner for stem in _stems(node)), lambda p: p[0]
    )

    def facts(job: Job) -> JobFacts:
        names = job.hosts if job.state is not JobState.WAITING else ()
        had = [(name, _had(name, [n for _, n in by_stem.get(short_name(name), ())], job)) for name in names]
        listed, cause = why[job.key] if job.waits else (job, None)
        return JobFacts(job._replace(need=listed.need), cause, had)

    told = [facts(job) for job in found]
    current = sorted(told, key=lambda one: (not one.job.waits, one.job.state is JobState.ENDED))
    nodes = list({node.id: node for one in current for _, node in one.machines if node}.values())
    warnings = list(waits.hindrances(nodes, present))
    agent = present.agents.get(queue.owner)
    if current[0].cause and not nodes and (not agent or is_silent(agent, present.watch.tick, present.now)):
        warnings.append(f"the {title} agent is silent, and no job gets a new machine without it")
    console = machines.most_telling(nodes)
    if failed := _failed_for(current[0], recorded, queue, present.now):
        warnings.append(
            f"a machine for such jobs did not become usable: {machines.in_brief(failed, present.now)}"
        )
    cost = job_costs.of(reader, queue.owner, told)
    return Story(
        kind="job",
        id=id,
        state=current[0].job.state,
        summary=_summary(f"{title} job {id}", current, present.now) + job_costs.sentence(cost),
        events=sorted(
            (e for one in current[:MOST_TOLD] for e in _events(one, present.now)), key=lambda e: e.at
        ),
        waits=list(dict.fromkeys(w for one in current[:MOST_TOLD] for w in _waits(reader, one, live))),
        warnings=warnings,
        see_also=[
            Pointer(node.machine_id, f"its machine as {node.host_name or node.name}")
            for node in nodes[:MOST_TOLD]
        ],
        jobs=told,
        console=console or failed,
        cost=cost,
    )


def _failed_for(one: JobFacts, nodes: Sequence[Node], queue: JobQueue, now: float) -> Node | None:
    """A job that goes back to the queue no longer names the machine that failed it."""
    if one.job.state not in (JobState.WAITING, JobState.STARTING):
        return None
    templates = {node.template for _, node in one.machines if node}
    templates.update((one.job.need and one.job.need.templates) or ())
    alike = [node for node in nodes if node.owner is queue.owner and node.template in templates]
    since = max((node.launched_at for node in alike if joins.has_joined(node)), default=0.0)
    failed = (node for node in alike if node.reason and node.launched_at >= since and now - node.since < HOUR)
    return machines.most_telling(node for node in failed if node.boot_finding)


def _find(reader: Reader, id: str, queues: Sequence[JobQueue]) -> tuple[JobQueue, Sequence[Job]]:
    """Only schedulers whose agents have reported are asked, unless none has."""
    reporting = [queue for queue in queues if queue.owner in reader.present.agents]
    asked, missing, answers = [], [], []
    for queue in reporting or queues:
        title = plugins.traits(queue.owner).title
        try:
            answers += [(queue, found)] if (found := queue.find(id)) else []
            asked.append(title)
        except CannotRun as error:
            missing.append(f"{title} cannot be asked from here ({error}); run this where its commands work")
    if len(answers) > 1:
        raise BadInput(f"{' and '.join(asked)} both have a job {id}; choose one with --scheduler")
    if answers:
        return answers[0]
    others = [] if reporting and len(reporting) == len(reader.present.agents) else [_CANNOT_ASK]
    if missing and reporting:
        raise Unavailable("; ".join([*missing, *others]))
    unknown = f"{' or '.join(asked)} knows no job {shown(id)}, or has forgotten it; "
    unknown += '"nodetide history --machine HOST" tells which machines have had a name'
    raise BadInput(
        *([unknown] if asked and (reporting or not reader.present.agents) else []), *others, *missing
    )


def _causes(
    reader: Reader, queue: JobQueue, found: Sequence[Job], nodes: Sequence[Node]
) -> dict[tuple[str, str], tuple[Job, Cause]]:
    """The whole queue is read, since the jobs ahead of this one may take all the machines that there are."""
    if not any(job.waits for job in found):
        return {}
    present = reader.present
    agent, everyone = present.agents.get(queue.owner), present.templates.templates
    scaled = [one for name, one in everyone.items() if not agent or not agent.gauges or name in agent.gauges]
    queue.read(scaled)
    listed = queue.jobs()
    keys = {job.key for job in listed if job.waits}
    jobs = [*listed, *(job for job in found if job.key not in keys)]
    caps = catalog.caps(reader.client.store, present.templates, present.now)
    given = causes.inputs_for(
        agent or Agent(id=queue.owner), present.templates, scaled, caps, nodes, present.now
    )
    return {job.key: (job, cause) for job, cause in causes.of_jobs(jobs, given)}


def _earliest(jobs: Sequence[Job]) -> float:
    return min((job.started_at or 0.0 for job in jobs), default=0.0)


def _stems(node: Node) -> set[str]:
    return set(map(short_name, history.names_of(node)))


def _had(name: str, nodes: Sequence[Node], job: Job) -> Node | None:
    """The machine that had this name while the job had it. Of several, the last to get it before the end."""
    start, end = job.started_at or job.ended_at or 0.0, job.ended_at or math.inf
    spans = (
        (since, node)
        for node in nodes
        for since, until in _tenures(node, name)
        if since <= end and until >= start
    )
    return max(spans, key=lambda span: span[0], default=(0.0, None))[1]


def _tenures(node: Node, name: str) -> Iterator[tuple[float, float]]:
    """Each begins with a boot, since a short job can be over before a report shows its host."""
    boots = [node.launched_at, *(step.at for step in node.transitions[1:] if step.state is NodeState.BOOTING)]
    over = node.ended_at or (node.since if node.state is NodeState.STOPPED else math.inf)
    bindings = [one for one in (*node.host.old_bindings, node.host.binding) if one]
    for one in bindings:
        if same_name(one.known_as, name):
            yield max((at for at in boots if at <= one.since), default=boots[0]), one.until or over
    if all(one.since < boots[-1] for one in bindings) and same_name(node.power.name or node.name, name):
        yield boots[-1], over


def _summary(title: str, told: Sequence[JobFacts], now: float) -> str:
    queues = {one.job.queue for one in told}
    if len({(one.job.queue, one.job.id) for one in told}) == 1:
        last = max(told, key=lambda one: one.job.ended_at or math.inf)
        return words.sentence(f"{title} {_situation(last, now)}")

    def ids(same: Sequence[JobFacts]) -> str:
        return some(f"{one.job.queue}#" * (len(queues) > 1) + one.job.id for one in same)

    alike = grouped(told, lambda one: one.cause.why if one.cause else one.job.state)
    parts = (
        f"{plural(sum(one.job.tasks for one in same), 'task')} ({ids(same)}): "
        + (f"waiting; {key}" if same[0].cause else key)
        for key, same in alike.items()
    )
    return f"{title}. " + " ".join(map(words.sentence, parts))


def _situation(one: JobFacts, now: float) -> str:
    job = one.job
    if one.cause:
        return f"waits. {one.cause.why[:1].upper()}{one.cause.why[1:]}"
    where = f" on {some(job.hosts)}" if job.hosts else ""
    if job.state is JobState.ENDED:
        ago = f" {about(max(0.0, now - job.ended_at))} ago" if job.ended_at else ""
        return f"ended{ago} as {job.reason}{where or ', and was never given a host'}"
    return f"has been running{where}" + (
        f" for {about(max(0.0, now - job.started_at))}" if job.started_at else ""
    )


def _events(one: JobFacts, now: float) -> Iterator[Event]:
    job = one.job
    for name, node in one.machines[:MOST_TOLD]:
        machine = machines.in_brief(node, now) if node else "no machine that this stack has a record of."
        if node or not job.waits:
            yield Event(job.started_at or job.ended_at or now, f"Job {job.id} got {name}: {machine}")
    if job.ended_at:
        yield Event(job.ended_at, f"Job {job.id} ended as {job.reason}.")


def _waits(reader: Reader, one: JobFacts, live: Sequence[Node]) -> Iterator[Awaited]:
    present = reader.present
    if one.job.state is JobState.STARTING:
        lacking = [name for name, node in one.machines if node is None or node.state not in IN_SERVICE]
        yield from hosts.awaited(reader, lacking[:MOST_TOLD])
        coming = [node for _, node in one.machines if node and node.state in IN_SERVICE]
    elif one.cause and one.cause.kind is WaitKind.BOOT and one.job.need:
        coming = [n for n in live if n.state in IN_SERVICE and n.template in (one.job.need.templates or ())]
    else:
        coming = []
        if one.cause and one.cause.until:
            yield Awaited("the end of a cool-down", one.cause.until, "a launch is tried again")
    for node in [node for node in coming if joins.is_coming(node)][:MOST_TOLD]:
        age = about(max(0.0, present.now - (node.restarted_at or node.launched_at)))
        wait = next(waits.of_node(node, present), Awaited("its host to join"))
        name = f"{node.power.name} ({node.machine_id})" if node.power.name else node.machine_id
        yield wait._replace(what=f"{name}, which has been starting for {age}, and waits for {wait.what}")
