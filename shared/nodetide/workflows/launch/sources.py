"""Asking providers what a plain request's template and its fallbacks offer.

Where a fallback crosses regions or accounts, neither side's outage may hold up the other. So the fallbacks
are asked only once the first choice has not simply worked, and a first choice that is out is not asked.
"""

import contextlib
from typing import NamedTuple

from nodetide import plugins
from nodetide.model.errors import Unavailable, Unreadable
from nodetide.model.machine import Refused
from nodetide.model.pool import Watch
from nodetide.model.template import Template, TemplateSet
from nodetide.rules import isolation
from nodetide.rules.launch import launches, vetting
from nodetide.rules.launch.launches import Offering
from nodetide.workflows import seats
from nodetide.workflows.context import Context
from nodetide.workflows.launch import admission
from nodetide.workflows.launch.progress import Progress
from nodetide.workflows.writing import read


class Offered(NamedTuple):
    sources: dict[str, Offering]
    unanswered: str = ""  # Why one could not be looked up, which must not stop the others.
    has_more: bool = False  # The fallbacks were put off.


def look_up(ctx: Context, templates: TemplateSet, state: Progress, first: Template, whole: bool) -> Offered:
    def source(template: Template) -> Offering:
        found = admission.source(ctx, template)
        return vetting.large_enough(found, first) if plugins.traits(state.request.owner).has_agent else found

    others = list(filter(None, map(templates.templates.get, first.policy.fallback.templates)))
    names = sorted({first.provider, *(one.provider for one in others)})
    crosses = len(names) > 1 and not state.request.no_fallback and any(_is_remote(ctx, one) for one in names)
    if unanswered := _outage(ctx, first.provider) if crosses else "":
        own = Offering(first, (), ctx.provider(first.provider).launch_rate, (unanswered,), is_out=True)
        others = [one for one in others if one.provider != first.provider]
    else:
        own = source(first)
    sources = {first.name: own}
    if not launches.may_fall_back(*state, own, ctx.now()):
        return Offered(sources)
    if crosses and not (whole or own.missing or any(one.all_refusals for one in state.attempts)):
        return Offered(sources, has_more=True)
    for other in others:
        try:
            if other.provider != first.provider:
                seats.refuse_if_hung(ctx, other.provider)
            sources[other.name] = source(other)
        except (Refused, Unavailable, Unreadable) as error:
            unanswered = f'fallback "{other.name}": {error}'
    return Offered(sources, unanswered)


def _is_remote(ctx: Context, provider: str) -> bool:
    with contextlib.suppress(Unavailable):
        return ctx.provider(provider).traits.is_remote
    return False


def _outage(ctx: Context, provider: str) -> str:
    watch, now = read(ctx.store, Watch()), ctx.now()
    return next(isolation.outages(watch, [provider], now)) if isolation.is_out(watch, provider, now) else ""
