"""The story of one machine. Pure."""

from collections.abc import Iterable, Iterator, Sequence

from nodetide import plugins
from nodetide.model.ending import EndReason
from nodetide.model.node import IN_SERVICE, Node, NodeState, Owner, Transition
from nodetide.model.request import Request
from nodetide.model.words import about
from nodetide.operations.explain import waits, words
from nodetide.operations.explain.story import Event, Pointer, Present, Records, Story
from nodetide.rules.demand.agents import joins
from nodetide.rules.ending import outdated
from nodetide.rules.ending.reasons import meaning
from nodetide.rules.launch import breaker
from nodetide.rules.lifecycle import adoption, restoring, tags

MOST_NAMESAKES = 10
_FOUND_GONE = (EndReason.TERMINATED_OUTSIDE, EndReason.VANISHED)


def of_machine(node: Node, records: Records, launches: Sequence[Request], present: Present) -> Story:
    """`records` may also have those of other machines of the same name."""
    events = [*_causes(node, records, launches), *_transitions(node), *_hosts(node)]
    requests = (node.request, *reversed(node.purpose.earlier_requests))
    return Story(
        kind="machine",
        id=node.machine_id,
        state=node.state,
        summary=in_brief(node, present.now),
        events=sorted(events, key=lambda event: event.at),
        waits=list(waits.of_node(node, present)),
        warnings=[*waits.hindrances([node], present), *_advice(node, present)],
        see_also=[Pointer(id, "its request") for id in requests if id],
        console=most_telling([node]),
        machine=node,
    )


def most_telling(nodes: Iterable[Node]) -> Node | None:
    """Of these machines, the one whose console says most about why it is not usable."""
    logs = (
        (node.boot.log, node)
        for node in nodes
        if node.boot.log and (node.boot.log.tail or node.boot.log.error)
    )
    ranked = (((log.failed, bool(log.step), bool(log.tail), log.read_at), node) for log, node in logs)
    return max(ranked, key=lambda pair: pair[0], default=((), None))[1]


def namesakes(name: str, others: Sequence[Node]) -> Iterator[Pointer]:
    for node in reversed(others[-MOST_NAMESAKES:]):
        yield Pointer(node.machine_id, f"another machine that {'had' if node.ended_at else 'has'} {name}")


def _advice(node: Node, present: Present) -> Iterator[str]:
    if (node.boot.failed_to_join or node.host.rejected) and not node.purpose.acceptance:
        yield f"it counts against its template; {joins.way_out(node)}"
    pool, template = present.pools.get(node.template), present.templates.templates.get(node.template)
    if pool and node.ended_at is None and (why := outdated.why(node, template, pool)):
        yield f"it is outdated, because {why}"
    if pool and template and breaker.is_open(pool.breaker, template):
        yield breaker.describe(pool.breaker, template)


def in_brief(node: Node, now: float) -> str:
    brief = f"{_identity(node)}. {words.sentence(_situation(node, now))}"
    if node.state in IN_SERVICE and (log := node.boot.log) and (log.finding or log.done):
        shown = log.finding or "its boot script had finished"
        return f"{brief} {words.sentence(f'{about(max(0.0, now - log.read_at))} ago, {shown}')}"
    return brief


def _identity(node: Node) -> str:
    names = ", ".join(dict.fromkeys(filter(None, (node.host_name, node.name, node.address))))
    kind = f"{words.MARKETS[node.market]} {node.machine_type or 'machine'}"
    kind += f", image {node.machine.image}" if node.machine.image else ""
    title = f"{node.machine_id} ({names})" if names else node.machine_id
    return f'{title}, {kind}, template "{node.template}"' + (f", in {node.zone}" if node.zone else "")


def _situation(node: Node, now: float) -> str:
    owner, age = plugins.traits(node.owner).title, about(max(0.0, now - node.since))
    if node.reason is EndReason.DISOWNED:
        return f"This stack let go of it {age} ago, and left it running"
    if node.state is NodeState.TERMINATED:
        life = about(max(0.0, node.since - node.launched_at))
        return f"It ended {age} ago, {life} after its launch, because {words.cause(node)}"
    if node.state is NodeState.CLAIMED and (trouble := joins.trouble(node)):
        return f"It runs, and {trouble}"
    return {
        NodeState.BOOTING: f"It has been booting for {age}",
        NodeState.READY: f"It has been ready for {age}, and {owner} has not taken it yet",
        NodeState.CLAIMED: f"It has been in use for {age}, by {owner}",
        NodeState.DRAINING: f"It has been draining for {age}",
        NodeState.STOPPED: f"It has been in the warm pool for {age}",
        NodeState.TERMINATING: f"It is ending, because {words.cause(node)}",
    }[node.state]


def _causes(node: Node, records: Records, launches: Sequence[Request]) -> Iterator[Event]:
    """What people, schedulers and attempts did about it."""
    yield from (Event(request.created_at, f"{words.asked(request)}.") for request in launches)
    for attempt in records.attempts:
        if node.id in attempt.nodes:
            yield Event(attempt.created_at, f"Attempt {words.number(attempt)} {words.tried(attempt)}")
    for part in records.returns:
        if any(ref.id == node.id for ref in part.nodes):
            yield Event(part.created_at, f"{words.sender(part)} returned it, in {part.request}.")
    for action in records.actions:
        if node.id in action.nodes and (deed := words.deed(action)):
            yield Event(action.created_at, deed)


def _transitions(node: Node) -> Iterator[Event]:
    marks = [step for step in node.transitions if step.state is NodeState.TERMINATING]
    for before, step in zip((None, *node.transitions), node.transitions, strict=False):
        # A node keeps the cloud's words for its last mark only.
        is_last_mark = bool(marks) and step is marks[-1] and node.reason is not None
        text = _marked(node) if is_last_mark else _moved(node, before, step)
        if text:
            yield Event(step.at, words.sentence(text))


def _marked(node: Node) -> str:
    if node.reason is EndReason.DISOWNED:
        return f"It was {node.detail}"
    lead = "It was lost" if node.reason in _FOUND_GONE else "It was marked to end"
    return f"{lead}, because {words.cause(node)}"


def _moved(node: Node, before: Transition | None, step: Transition) -> str:
    cause = meaning(EndReason(step.why)).wording if step.why in list(EndReason) else step.why
    because = f", because {cause}" if cause else ""
    match step.state:
        case NodeState.BOOTING | NodeState.READY if before and before.state is NodeState.TERMINATING:
            return f"Its mark was taken off: {step.why}"
        case NodeState.BOOTING:
            return f"It was {step.why}"
        case NodeState.READY:
            return f"It was ready, {about(max(0.0, step.at - before.at))} later" if before else "It was ready"
        case NodeState.CLAIMED if before and before.state is NodeState.READY:
            return "" if node.owner is Owner.API else f"{plugins.traits(node.owner).title} took it"
        case NodeState.CLAIMED if step.why == tags.FOUND:
            return "It was found with this stack's tag and no record, and taken to be in use"
        case NodeState.CLAIMED if step.why.startswith((adoption.ADOPTED_BY, restoring.WHY)):
            return f"It was {step.why}"
        case NodeState.CLAIMED:
            return f"It went back into use{because}"
        case NodeState.DRAINING:
            return f"Its drain began{because}"
        case NodeState.STOPPED:
            return f"It went to the warm pool{because}"
        case NodeState.TERMINATING:
            return f"It was marked to end{because}"
        case NodeState.TERMINATED:
            seen_gone = not step.why and node.reason is not EndReason.DISOWNED
            return "The cloud showed it gone" if seen_gone else "Its record was closed"


def _hosts(node: Node) -> Iterator[Event]:
    for binding in filter(None, (*node.host.old_bindings, node.host.binding)):
        name = binding.known_as or binding.name or binding.host
        yield Event(binding.since, f"{plugins.traits(node.owner).title} knew it as the host {name}.")
