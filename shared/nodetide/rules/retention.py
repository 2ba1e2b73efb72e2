"""Which records have been over for long enough to move to the archive."""

from collections.abc import Sequence

from nodetide.model.history import Historic
from nodetide.model.node import Node, Tombstone
from nodetide.model.request import Attempt, Request, Return
from nodetide.model.template import DAY, TemplateSet
from nodetide.rules.agents.matching import listed_hosts, may_have_joined_unseen
from nodetide.rules.applications.members import spent_attempts
from nodetide.rules.claims import is_held

TOMBSTONE_LIFE = 7 * DAY


def stale(
    requests: Sequence[Request],
    attempts: Sequence[Attempt],
    nodes: Sequence[Node],
    returns: Sequence[Return],
    templates: TemplateSet,
    now: float,
) -> list[Historic]:
    """In the order in which they must leave the table: a request goes after all that belongs to it."""

    def is_old(ended_at: float | None, template: str) -> bool:
        return ended_at is not None and now - ended_at >= templates.policy_of(template).history_retention

    unfinished = {request.id for request in requests if request.ended_at is None}
    unfinished |= {attempt.request for attempt in attempts if attempt.open}
    old_nodes = [n for n in nodes if is_old(n.ended_at, n.template) and n.request not in unfinished]
    leaving = {node.id for node in old_nodes}
    # A request stays while it has machines, so that it can still be looked at and cancelled.
    staying = unfinished | {node.request for node in nodes if node.id not in leaving}
    horizon = templates.launch_horizon
    for request in requests:
        old = is_old(request.ended_at, request.groups[0].template if request.groups else "")
        # Until its launch would be refused as too old, this record is what stops a redelivery.
        if not old or now - request.sent_at <= horizon:
            staying.add(request.id)
    for part in returns:
        if not is_old(part.ended_at, ""):
            staying.add(part.request)
    return [
        *old_nodes,
        *(attempt for attempt in attempts if attempt.request not in staying),
        *(a for a in spent_attempts(attempts) if a.request in staying and is_old(a.ended_at, a.template)),
        *(request for request in requests if request.id not in staying),
        *(part for part in returns if part.request not in staying),
    ]


def tombstone(item: Historic, now: float) -> Tombstone | None:
    """What must stay behind, so that a scheduler that still lists a lost host can be told."""
    if not isinstance(item, Node):
        return None
    hosts = listed_hosts(item)
    if not (hosts or may_have_joined_unseen(item) or (is_held(item) and item.unlisted_since is None)):
        return None
    return Tombstone(
        id=item.id,
        name=item.name,
        address=item.address,
        generation=item.generation,
        expires_at=None if hosts else now + TOMBSTONE_LIFE,
        owner=item.owner,
        hosts=hosts,
        former_names=item.former_names,
    )
