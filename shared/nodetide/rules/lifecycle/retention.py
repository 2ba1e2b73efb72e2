"""Which records have been over for long enough to move to the archive."""

from collections.abc import Container, Iterable, Sequence

from nodetide.model.agent import PowerState
from nodetide.model.ending import EndReason
from nodetide.model.history import Historic, templates_of
from nodetide.model.node import Node, Tombstone
from nodetide.model.record import changed
from nodetide.model.request import Attempt, Request, Return
from nodetide.model.template import DAY, HOUR, Policy, Template, TemplateSet
from nodetide.rules.applications.members import spent_attempts
from nodetide.rules.demand.agents.matching import listed_hosts, may_have_joined_unseen
from nodetide.rules.demand.asks.claims import is_owed
from nodetide.rules.lifecycle.tags import VANISHED_LIFE

CROWDED_RETENTION = 2 * HOUR
TOMBSTONE_LIFE = 7 * DAY
APPROVAL_LIFE = 29 * DAY  # A message can wait for 14 days in its queue, and 14 among the dead letters.


def is_old(item: Historic, templates: TemplateSet, now: float) -> bool:
    policy = templates.policy_of(next(iter(templates_of(item)), ""))
    # A machine that the cloud was only hiding needs its node when it shows again, to say whose it is.
    least = VANISHED_LIFE if isinstance(item, Node) and item.reason is EndReason.VANISHED else 0
    return item.ended_at is not None and now - item.ended_at >= max(policy.history_retention, least)


def when_crowded(templates: TemplateSet) -> TemplateSet:
    """With the retention of a crowded table. None becomes shorter than a templates file could make it."""
    longest = max(CROWDED_RETENTION, templates.launch_horizon)

    def shortened(policy: Policy) -> Policy:
        return changed(policy, history_retention=min(policy.history_retention, longest))

    def each(known: dict[str, Template]) -> dict[str, Template]:
        return {name: changed(one, policy=shortened(one.policy)) for name, one in known.items()}

    policy, current, former = shortened(templates.policy), each(templates.templates), each(templates.former)
    return changed(templates, policy=policy, templates=current, former=former)


def settled_nodes(
    old: Sequence[Node], requests: Iterable[Request], attempts: Iterable[Attempt]
) -> list[Node]:
    """Those that may leave: a request still counts its own, and an open attempt would find them anew."""
    unfinished = {request.id for request in requests if request.ended_at is None}
    unfinished |= {attempt.request for attempt in attempts if attempt.open}
    return [node for node in old if node.request not in unfinished]


def stale_launches(
    requests: Sequence[Request],
    attempts: Sequence[Attempt],
    held: Container[str],
    templates: TemplateSet,
    now: float,
) -> list[Historic]:
    """Given all the attempts of these requests. They come first, as they must leave the table first.

    A request is `held` while it has machines, so that it can still be looked at and cancelled.
    """
    staying = {attempt.request for attempt in attempts if attempt.open or attempt.request in held}
    for request in requests:
        # Until its launch would be refused as too old, this record is what stops a redelivery.
        recent = now - request.sent_at <= templates.launch_horizon
        if recent or request.id in held or not is_old(request, templates, now):
            staying.add(request.id)
    return [
        *(attempt for attempt in attempts if attempt.request not in staying),
        *(a for a in spent_attempts(attempts) if a.request in staying and is_old(a, templates, now)),
        *(request for request in requests if request.id not in staying),
    ]


def stale_returns(parts: Sequence[Return], templates: TemplateSet, now: float) -> list[Return]:
    """The parts of a return leave together."""
    staying = {part.request for part in parts if not is_old(part, templates, now)}
    return [part for part in parts if part.request not in staying]


def is_spent(state: PowerState, templates: TemplateSet, now: float) -> bool:
    """Whether a name has been powered down for so long that no launch from before then can be accepted."""
    wait = max(templates.policy.history_retention, templates.launch_horizon)
    return not state.request and now - state.at > wait


def tombstone(item: Historic, now: float) -> Tombstone | None:
    """What must stay behind, so that a scheduler that still lists a lost host can be told."""
    if not isinstance(item, Node):
        return None
    hosts = listed_hosts(item)
    if not (hosts or may_have_joined_unseen(item) or is_owed(item)):
        return None
    return Tombstone(
        id=item.id,
        name=item.name,
        address=item.address,
        generation=item.generation,
        expires_at=None if hosts else now + TOMBSTONE_LIFE,
        owner=item.owner,
        hosts=hosts,
        former_names=item.machine.former_names,
    )
