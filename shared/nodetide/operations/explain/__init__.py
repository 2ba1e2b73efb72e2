"""The story of a request, a machine or a job. `records` finds what is known; the rest put it into words."""

from collections.abc import Sequence

from nodetide.client import Client
from nodetide.model import hostlist, ids
from nodetide.model.errors import BadInput
from nodetide.model.node import Node
from nodetide.operations.explain import hosts, jobs, machines, records, requests
from nodetide.operations.explain.story import Pointer, Story
from nodetide.ports import JobQueue
from nodetide.rules.lifecycle.directory import holds_power_name
from nodetide.templates.values import shown
from nodetide.workflows import lookups
from nodetide.workflows.archive.history import naming

__all__ = ["Story", "explain"]

JOB = "job:"
MOST_NAMES = 1000


def explain(client: Client, subject: str, queues: Sequence[JobQueue] = ()) -> Story:
    """`subject` is the id of a request, a return or a machine, a host name or list, an address, or job:ID.

    `queues` are the schedulers that may be asked about their jobs and node names.
    """
    if not subject.removeprefix(JOB):
        raise BadInput("the id is blank")
    reader = records.Reader(client)
    if subject.startswith(JOB):
        story: Story | None = jobs.of_job(reader, subject.removeprefix(JOB), queues)
    elif len(names := hostlist.spelt_out(subject)) > 1:
        story = _of_list(reader, subject, names, queues)
    else:
        story = _of_request(reader, subject) if ids.is_possible(subject) else None
        story = story or _of_machine(reader, names[0], queues)
    if story is None:
        raise BadInput(*reader.warnings, *reader.remarks, _why_unknown(subject, reader))
    return story._replace(warnings=(*reader.warnings, *reader.remarks, *story.warnings))


def _of_request(reader: records.Reader, id: str) -> Story | None:
    found = reader.of_request(id)
    if found.requests:
        return requests.of_launch(found, reader.place_in_queue(id), reader.present)
    if found.returns:
        return requests.of_return(found, reader.present)
    status = reader.client.status(id)
    return None if status.done else requests.of_queued(id, reader.present)


def _by_claim(name: str, nodes: Sequence[Node]) -> list[Node]:
    """A name or an address passes from one machine to the next. Whoever asks most likely means the last."""
    if served := [node for node in nodes if node.power.name.lower() == name.lower()]:
        served.sort(key=lambda node: (holds_power_name(node), node.power.at))
        return [*(node for node in nodes if node.power.name.lower() != name.lower()), *served]
    return sorted(nodes, key=lambda node: (node.ended_at is None, node.since))


def _has_let_go(node: Node, name: str) -> bool:
    """Whether this is a powered name that the machine once had."""
    if not node.power.name or name == node.machine_id:
        return False
    if node.power.name.lower() == name.lower():
        return not holds_power_name(node)
    return any(old.known_as.lower() == name.lower() for old in node.host.old_bindings)


def _of_machine(reader: records.Reader, subject: str, queues: Sequence[JobQueue]) -> Story | None:
    named = reader.of_machine(subject)
    if not named.nodes:
        return hosts.of_name(reader, subject, hosts.listed(reader, queues).get(subject.lower()), None)
    *others, node = _by_claim(subject, named.nodes)
    story = machines.of_machine(reader.whole(node), named, reader.launches_of(node), reader.present)
    story = story._replace(see_also=(*story.see_also, *machines.namesakes(subject, others)))
    if _has_let_go(node, subject):
        name = hosts.of_name(reader, subject, hosts.listed(reader, queues).get(subject.lower()), node)
        if name:
            return name._replace(events=story.events, see_also=(*name.see_also, *story.see_also))
    return story


def _of_list(reader: records.Reader, subject: str, names: Sequence[str], queues: Sequence[JobQueue]) -> Story:
    if len(names) > MOST_NAMES:
        raise BadInput(f'{shown(subject)} has over {MOST_NAMES} names; "nodetide nodes" lists any number')
    nodes, listed, lines = reader.of_hosts(set(names)), hosts.listed(reader, queues), []
    for name in names:
        found = _by_claim(name, list(filter(naming([name]), nodes)))
        if found and not _has_let_go(found[-1], name):
            lines.append(Pointer(name, f"which is {machines.in_brief(found[-1], reader.present.now)}"))
        else:
            story = hosts.of_name(reader, name, listed.get(name.lower()), found[-1] if found else None)
            lines.append(
                Pointer(
                    name, f"which{story.summary.removeprefix(story.id)}" if story else "which has no record"
                )
            )
    pointers = [Pointer(name, why.removesuffix(".")) for name, why in lines]
    return Story("hosts", subject, "", f"{subject} has {len(names)} names.", see_also=pointers)


def _why_unknown(subject: str, reader: records.Reader) -> str:
    if subject in reader.present.templates.templates:
        return f'{shown(subject)} is a template; "nodetide top" shows its requests and what they wait for'
    if subject.startswith(("req-", "ret-")) and not ids.is_possible(subject):
        return f"nodetide never gave the id {shown(subject)}; check that it is whole"
    places = "the table" if reader.warnings else "the table or the archive"
    hint = lookups.hint_for_unknown_names(reader.client.store)
    hint = f"; for a job, give {JOB}{subject}" if subject[0].isdecimal() and subject.count(".") < 2 else hint
    return f"no request, machine, host name or address in {places} is {shown(subject)}{hint}"
