"""What a request must know of others before its next step: where their machines are, and what they lacked."""

from collections.abc import Sequence

from nodetide.model.machine import Choice
from nodetide.model.pool import Shortage
from nodetide.model.request import Attempt, Request
from nodetide.model.template import Template
from nodetide.rules.launch import all_or_nothing, choices, launches, rate_limits, requests
from nodetide.rules.launch.launches import LaunchInputs, Offering, Step, Wait


def next_step(request: Request, attempts: Sequence[Attempt], inputs: LaunchInputs) -> Step:
    """For a plain request that is short, and whose attempts are all settled."""
    name, total = request.groups[0].template, request.groups[0].total
    if requests.was_emptied(request, [name], inputs.cluster):
        return launches.EMPTIED
    first = inputs.sources[name]
    if wait := _home_wait(request, first, inputs):
        return wait
    if request.together and not any(attempt.gave for attempt in attempts):
        at_home = first._replace(choices=choices.on_fabric(first.choices, inputs.home.fabric))
        if wait := shortage_wait(total, at_home, inputs):
            return wait
        inputs = inputs._replace(sources={**inputs.sources, name: _least_short_first(total, at_home, inputs)})
    return launches.next_step(request, attempts, inputs)


def _home_wait(request: Request, first: Offering, inputs: LaunchInputs) -> Wait | None:
    name, fabric = first.template.name, inputs.home.fabric
    until = rate_limits.look_again(request.created_at, inputs.now)
    if inputs.home.undecided:
        why = f'waiting to learn where another launch puts the first machines of template "{name}"'
        return Wait(until, why, rate_limited=True)
    if not first.choices or choices.on_fabric(first.choices, fabric):
        return None
    if any(_offers(source, fabric) for source in inputs.sources.values() if source is not first):
        return None  # A fallback can add to the machines that are there.
    why = f'template "{name}" no longer offers {fabric}, and launches elsewhere once its machines there end'
    fallback_at = launches.fallback_at(request, first.template, inputs.now)
    return launches.no_later_than(fallback_at, Wait(until, why, exhausted=True), inputs.now)


def _offers(source: Offering, fabric: str) -> bool:
    return bool(choices.on_fabric(source.kept_together(), fabric))


def _shortage(machines: int, choice: Choice, template: Template, inputs: LaunchInputs) -> Shortage | None:
    return all_or_nothing.barring(machines, choice, inputs.caps.pool(template.name), template, inputs.now)


def shortage_wait(machines: int, source: Offering, inputs: LaunchInputs) -> Wait | None:
    """For a job that needs that many at once, if every choice has just had too few."""
    found = [_shortage(machines, choice, source.template, inputs) for choice in source.choices]
    if not found or not all(found):
        return None
    soonest = min(filter(None, found), key=lambda one: one.until)
    # An administrator may end the wait sooner.
    return Wait(min(soonest.until, inputs.now + rate_limits.LONGEST_BACKOFF), soonest.message)


def _least_short_first(machines: int, source: Offering, inputs: LaunchInputs) -> Offering:
    template, pool = source.template, inputs.caps.pool(source.template.name)
    left = [choice for choice in source.choices if not _shortage(machines, choice, template, inputs)]
    left.sort(key=lambda choice: all_or_nothing.short_until(machines, choice, pool, template, inputs.now))
    return source._replace(choices=left)
