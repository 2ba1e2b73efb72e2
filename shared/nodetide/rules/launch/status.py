"""A request's status as clients see it."""

from collections.abc import Iterable, Mapping, Sequence

from nodetide import plugins
from nodetide.model import ids
from nodetide.model.node import IN_SERVICE, Node, Way
from nodetide.model.record import changed
from nodetide.model.request import Attempt, Rejected, Request, RequestState, Return
from nodetide.model.status import Counts, RequestStatus
from nodetide.model.words import plural
from nodetide.rules.applications import lifecycle
from nodetide.rules.ending.returns import is_handed_back, is_left_running
from nodetide.rules.launch import requests


def of_launch(
    request: Request, attempts: Sequence[Attempt], nodes: Mapping[str, Node], position: int | None = None
) -> RequestStatus:
    own = requests.own_nodes(attempts, nodes)
    short = requests.shortfall(request, attempts) if requests.is_launching(request, attempts) else 0
    if application := lifecycle.status(request, attempts, own, position):
        short = 0 if request.halted else sum(member.state not in IN_SERVICE for member in application.members)
    outcome = in_hindsight(request, own)
    return RequestStatus(
        id=request.id,
        state=outcome.state,
        message=outcome.message,
        template=", ".join(dict.fromkeys(group.template for group in request.groups)),
        total=sum(group.total for group in request.groups),
        created_at=request.created_at,
        ended_at=request.ended_at,
        cancelled=request.cancelled,
        counts=requests.counts(own, short),
        nodes=tuple(own),
        application=application,
    )


def can_turn_out_wasted(request: Request) -> bool:
    """The machines of the CLI are claimed from the start, and an agent's may be idle by design."""
    return request.ended_at is not None and plugins.traits(request.owner).way is Way.ASKS


def was_wasted(node: Node) -> bool:
    return bool(node.ready_at and node.reason and not (node.claimed_at or node.claim.returned))


def in_hindsight(request: Request, own: Sequence[Node]) -> Request:
    """An ended request has failed after all, if ready machines ended before anybody had them."""
    wasted = list(filter(was_wasted, own))
    if not (can_turn_out_wasted(request) and (causes := requests.why_lost(wasted))):
        return request
    message = "; ".join(filter(None, (request.message, *causes)))
    return changed(request, state=RequestState.COMPLETE_WITH_ERROR, message=message)


def why_not_ended(nodes: Iterable[Node]) -> str:
    """With one machine's error. A refusal says more than an outage does."""
    if not (stuck := [node for node in nodes if node.call_error]):
        return ""
    first = min(stuck, key=lambda node: not node.exit.call_error)
    return f"the cloud has not ended {plural(len(stuck), 'machine')} ({first.machine_id}: {first.call_error})"


def of_return(parts: Sequence[Return], nodes: Mapping[str, Node]) -> RequestStatus:
    asked = (nodes[ref.id] for part in parts for ref in part.nodes if ref.id in nodes)
    foreign = {n.id: Rejected(n.name, n.machine_id, n.call_error) for n in asked if is_left_running(n)}
    refs = [ref for part in parts for ref in part.nodes if ref.id not in foreign]
    rejected = (*(item for part in parts for item in part.rejected), *foreign.values())
    pending = tuple(ref.id for ref in refs if not is_handed_back(nodes.get(ref.id), ref, parts[0]))
    notes = []
    if rejected:
        shown = "; ".join(f"{item.machine_id or item.name}: {item.why}" for item in rejected[:5])
        notes.append(f"{plural(len(rejected), 'machine')} left alone ({shown})")
    if why := why_not_ended(nodes[id] for id in pending):
        notes.append(why)
    if pending or len(parts) < parts[0].parts:
        state = RequestState.RUNNING
    else:
        state = RequestState.COMPLETE_WITH_ERROR if rejected else RequestState.COMPLETE
    return RequestStatus(
        id=parts[0].request,
        state=state,
        message="; ".join(notes),
        total=len(refs) + len(rejected),
        created_at=min(part.created_at for part in parts),
        ended_at=max(p.ended_at or 0 for p in parts) if all(p.ended_at for p in parts) else None,
        counts=Counts(active=len(pending), ended=len(refs) - len(pending), failed=len(rejected)),
        nodes=tuple(nodes[ref.id] for ref in refs if ref.id in nodes),
        rejected=rejected,
        pending=pending,
        archived=tuple(ref.id.partition("/")[2] for ref in refs if ref.id not in nodes),
    )


def of_missing(request_id: str, sent_at: float | None, closed_before: float) -> RequestStatus:
    """An id with no record is in the queue for as long as its launch could still be accepted."""
    created_at = sent_at or ids.created_at(request_id)
    if created_at is not None and created_at >= closed_before:
        state, message = RequestState.RUNNING, "in the queue"
    elif ids.is_keyed(request_id):
        state, message = RequestState.COMPLETE_WITH_ERROR, "no such request: not yet arrived, or archived"
    elif ids.is_possible(request_id):
        state, message = RequestState.COMPLETE_WITH_ERROR, "no such request: it never arrived, or is archived"
    else:
        state, message = RequestState.COMPLETE_WITH_ERROR, "no such request: nodetide never gave this id"
    return RequestStatus(id=request_id, state=state, message=message, found=False, created_at=created_at)
