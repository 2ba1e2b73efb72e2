"""Remembering that the cloud had too few machines for a job that needs all of its own at once.

A shortage has a size, so smaller jobs still get the machines that exist. Each time that machines are bought
and rolled back, jobs of that size wait twice as long.
"""

from collections.abc import Sequence
from typing import NamedTuple

from nodetide.model.machine import Choice, RefusalKind
from nodetide.model.pool import Pool, Shortage
from nodetide.model.record import changed
from nodetide.model.request import Attempt, Request
from nodetide.model.template import HOUR, Template
from nodetide.rules.launch import cooldowns, defects

MOST_DOUBLINGS = 3
REMEMBERED_FOR = HOUR  # After its wait. A shortage that comes again within this time is the same one.
EVERYWHERE = ""


class Miss(NamedTuple):
    """How one try at all of a job's machines fell short."""

    template: str
    place: str
    machines: int
    rolled_back: bool
    called_at: float
    cause: str


def miss_of(request: Request, attempts: Sequence[Attempt]) -> Miss | None:
    """Of a request that gives up. None unless it met a shortage that a cool-down does not cover."""
    execution = request.execution
    if execution:
        attempts = [attempt for attempt in attempts if attempt.round == execution.round]
    met = [(a, one) for a in attempts for one in a.all_refusals if one.kind in cooldowns.SHORTAGES]
    if not met:
        return None
    last, refusal = max(met, key=lambda pair: max(pair[0].created_at, pair[0].late.at))
    groups = [group for group in request.groups if not execution or group.template == last.template]
    got = sum(attempt.gave for attempt in attempts if not execution or attempt.template == last.template)
    if not groups or got >= sum(group.essential if execution else group.total for group in groups):
        return None
    machines, rolled_back = got + last.lacked, any(attempt.gave for attempt in attempts)
    if machines == 1 and not rolled_back:
        return None
    place = (execution.zone if execution else "") or last.fabric
    place = EVERYWHERE if refusal.kind is RefusalKind.QUOTA else place
    return Miss(groups[0].template, place, machines, rolled_back, last.created_at, refusal.message)


def after_miss(pool: Pool, template: Template, miss: Miss, now: float) -> Pool:
    known = _known(pool, template, now)
    old = known.get(miss.place)
    if old and old.at >= miss.called_at and old.machines <= miss.machines:
        return pool  # It has been counted, or another job met the same shortage at the same time.
    rollbacks = (old.rollbacks if old else 0) + miss.rolled_back
    doublings = min(rollbacks - 1, MOST_DOUBLINGS) if miss.rolled_back else 0
    until = now + cooldowns.rest(template) * 2**doublings
    where = f" in {miss.place}" if miss.place else ""
    why = f'the cloud lacked {miss.machines} at once of template "{template.name}"{where}: {miss.cause}'
    shortage = Shortage(
        revision=template.revision,
        machines=miss.machines,
        at=now,
        until=max(until, old.until) if old else until,
        rollbacks=rollbacks,
        message=why[: defects.LONGEST_MESSAGE],
    )
    return changed(pool, shortages=known | {miss.place: shortage})


def _known(pool: Pool, template: Template, now: float) -> dict[str, Shortage]:
    """A changed template may have more types or zones, so it starts afresh."""
    return {
        place: one
        for place, one in pool.shortages.items()
        if one.revision == template.revision and now < one.until + REMEMBERED_FOR
    }


def in_force(pool: Pool, template: Template, now: float) -> list[Shortage]:
    return [one for one in _known(pool, template, now).values() if now < one.until]


def _met_by(machines: int, choice: Choice, pool: Pool, template: Template, now: float) -> list[Shortage]:
    known = _known(pool, template, now).items()
    places = (EVERYWHERE, choice.fabric, choice.zone)
    return [one for place, one in known if place in places and one.machines <= machines]


def short_until(machines: int, choice: Choice, pool: Pool, template: Template, now: float) -> float:
    """For ordering choices, so that a job that waits out a shortage in one zone tries another next."""
    return max((one.until for one in _met_by(machines, choice, pool, template, now)), default=0.0)


def barring(machines: int, choice: Choice, pool: Pool, template: Template, now: float) -> Shortage | None:
    """Where the cloud has only ever refused the whole call, asking again costs nothing."""
    met = _met_by(machines, choice, pool, template, now)
    return next((one for one in met if one.rollbacks and now < one.until), None)
