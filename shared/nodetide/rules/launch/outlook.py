"""How many more machines a template can get now, and what keeps it from getting more."""

from typing import NamedTuple

from nodetide.model.pool import Defect, Pool
from nodetide.model.record import changed
from nodetide.model.template import Template, TemplateSet
from nodetide.model.usage import UNLIMITED
from nodetide.rules.launch import all_or_nothing, breaker, cooldowns, defects, requests
from nodetide.rules.launch.caps import Caps, Limit, available, typical

# A pause or a cap is no shortage to fall back from.
_FALLS_BACK = (Limit.BREAKER, Limit.DEFECT)


class Outlook(NamedTuple):
    machines: int | None  # None for no limit.
    limit: Limit | None = None  # What keeps it to that many.
    why: str = ""  # The same in words. They change only when the cause does.
    until: float | None = None  # When that limit ends by itself, if it does.

    def allows(self, machines: int) -> bool:
        return self.machines is None or machines <= self.machines


def of_all(templates: TemplateSet, caps: Caps, now: float) -> dict[str, Outlook]:
    """Each as if it alone were asked: they share the cluster's caps."""
    return {name: of(name, templates, caps, now) for name in templates.templates}


def of(name: str, templates: TemplateSet, caps: Caps, now: float) -> Outlook:
    """For any name, also one that is no template's. Machines that are ending still count against the caps."""
    if (template := templates.templates.get(name)) is None:
        hold = next((one for one in templates.holds if one.template in ("", name)), None)
        return Outlook(0, Limit.GONE, str(hold or requests.unknown_template(name, list(templates.templates))))
    own = _alone(template, caps, now)
    if own.limit not in _FALLS_BACK:
        return _unless_exhausted(own, template, caps, now)
    others = filter(None, map(templates.templates.get, template.policy.fallback.templates))
    found = (_alone(other, caps._replace(first=template), now) for other in others)
    best = max((own, *found), key=lambda one: UNLIMITED if one.machines is None else one.machines)
    return _unless_exhausted(best, template, caps, now)


def _alone(template: Template, caps: Caps, now: float) -> Outlook:
    units, limit, why, until = available(template, caps, now)
    pool = caps.pool(template.name)
    if limit is Limit.BREAKER and not units:
        until = breaker.next_probe(pool.breaker, template)
    machines = None if units is None else units // typical(template, pool).weight
    return Outlook(machines, limit, why, until)


def _unless_exhausted(otherwise: Outlook, template: Template, caps: Caps, now: float) -> Outlook:
    mark = _exhausted(caps.pool(template.name), template, now)
    if mark is None or otherwise.machines == 0:
        return _unless_short(otherwise, template, caps, now)
    return Outlook(0, Limit.SOLD_OUT, mark.message, mark.at + cooldowns.rest(template))


def _unless_short(otherwise: Outlook, template: Template, caps: Caps, now: float) -> Outlook:
    """Offer fewer machines than a job has just failed to get. Only `Pool.exhausted` brings that to none."""
    shortages = all_or_nothing.in_force(caps.pool(template.name), template, now)
    if mildest := max(shortages, key=lambda one: one.machines, default=None):
        most = max(1, mildest.machines - 1)
        if otherwise.allows(most + 1):
            return Outlook(most, Limit.SOLD_OUT, mildest.message, mildest.until)
    return otherwise


def _exhausted(pool: Pool, template: Template, now: float) -> Defect | None:
    mark = pool.exhausted
    return (
        mark
        if mark and mark.revision == template.revision and now < mark.at + cooldowns.rest(template)
        else None
    )


def after_exhaustion(pool: Pool, template: Template, why: str, now: float) -> Pool:
    """A request has found no choice left, here or in a fallback. `why` is the cloud's last word."""
    if _exhausted(pool, template, now):
        return pool
    message = f'the cloud has no machine for template "{template.name}": {why}'[: defects.LONGEST_MESSAGE]
    return changed(pool, exhausted=Defect(revision=template.revision, at=now, message=message))
