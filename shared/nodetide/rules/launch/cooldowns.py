"""Remembering, for all requests, which types, zones and markets have just run out."""

from collections.abc import Iterable, Mapping

from nodetide.model.machine import Choice, RefusalKind
from nodetide.model.pool import Cluster, Cooldown
from nodetide.model.record import changed
from nodetide.model.request import Attempt
from nodetide.model.template import MINUTE, Template
from nodetide.rules.launch.choices import blamed

COOLDOWN = 3 * MINUTE
# A late shortage takes minutes to show. The first choices must not be back before the last have had a try.
LATE_COOLDOWN = 15 * MINUTE
MOST_KEPT = 500  # So that the cluster's record stays far below the table's limit.
SHORTAGES = (RefusalKind.CAPACITY, RefusalKind.QUOTA)


def _key(provider: str, choice: Choice, place: str) -> str:
    return f"{provider}/{choice.market}/{choice.machine_type}/{choice.reservation or place}"


def rest(template: Template) -> float:
    """How long a template that has run out is not offered."""
    return min(COOLDOWN, template.policy.settle_time)


def ends_at(cooldown: Cooldown) -> float:
    return cooldown.since + (LATE_COOLDOWN if cooldown.late else COOLDOWN)


def cooling(
    cluster: Cluster, own: Mapping[str, Cooldown], provider: str, choice: Choice, now: float, units: int
) -> Cooldown | None:
    """`own` are the request's, from `of_late_refusals`. It needs `units` at once."""
    if not cluster.cooldowns and not own:
        return None
    keys = [_key(provider, choice, at) for at in (choice.zone, choice.subnet, "*")]
    current = [one for one in map(cluster.cooldowns.get, keys) if one and now < ends_at(one)]
    current = [one for one in current if one.units <= units]
    return max((*current, *filter(None, map(own.get, keys))), key=lambda one: one.since, default=None)


def _of(attempt: Attempt, now: float, late: bool) -> dict[str, Cooldown]:
    new = {}
    # A request for all or none gives back what it got, so a smaller one can have that.
    units = 1 if attempt.gathered is None else attempt.gathered + attempt.gave + attempt.lacked
    for refusal in attempt.late.refusals if late else attempt.refusals:
        if refusal.kind in SHORTAGES:
            cooldown = Cooldown(
                since=now, kind=refusal.kind, message=refusal.message[:200], late=late, units=units
            )
            for choice in blamed(refusal, attempt.choices):
                place = "*" if refusal.kind is RefusalKind.QUOTA else refusal.subnet or choice.zone
                new[_key(attempt.provider, choice, place)] = cooldown
    return new


def of_late_refusals(attempts: Iterable[Attempt]) -> dict[str, Cooldown]:
    """For a request itself these do not end, so that it comes to its last choice, however slow the cloud."""
    found: dict[str, Cooldown] = {}
    for attempt in sorted((a for a in attempts if a.late.units), key=lambda a: a.late.at):
        found |= _of(attempt, attempt.late.at, late=True)
    return found


def learned(cluster: Cluster, attempt: Attempt, now: float, *, late: bool = False) -> Cluster:
    """The cluster, with the shortages that this attempt ran into at its call, or after it."""
    if not (new := _of(attempt, now, late)):
        return cluster
    old = [item for item in cluster.cooldowns.items() if now < ends_at(item[1])]
    newest = sorted(old, key=lambda item: item[1].since)[-MOST_KEPT:]
    return changed(cluster, cooldowns=dict(newest) | new)
