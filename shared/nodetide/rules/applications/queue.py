"""Admitting waiting applications.

One write reserves the room of all essential members, so two applications never hold half a cap each.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from nodetide.model.application import ApplicationState, Execution, Group
from nodetide.model.machine import Choice
from nodetide.model.node import IN_SERVICE, Node
from nodetide.model.pool import Cluster
from nodetide.model.record import changed
from nodetide.model.request import Attempt, Request
from nodetide.model.template import Admission, ClusterPolicy, TemplateSet
from nodetide.model.usage import NOTHING
from nodetide.rules.applications import checks
from nodetide.rules.applications.members import members, of_group
from nodetide.rules.launch import all_or_nothing, launches, rate_limits, sizing, together
from nodetide.rules.launch.caps import Caps
from nodetide.rules.launch.choices import on_fabric, ruled_out, unpriced
from nodetide.rules.launch.launches import Halt, LaunchInputs, Wait
from nodetide.rules.launch.preemption import Preempt, look_again, victims
from nodetide.rules.launch.requests import was_emptied

MOST_AGED = 100


class Admit(NamedTuple):
    execution: Execution


def in_order(requests: Sequence[Request], policy: ClusterPolicy, now: float) -> list[Request]:
    """The queue, first in line first."""

    def place(request: Request) -> tuple[float, float, str]:
        by_size = policy.admission is Admission.SMALLEST and now - request.created_at < policy.ageing
        return (1 + _execution(request).size if by_size else 0, request.created_at, request.id)

    return sorted(filter(is_queued, requests), key=place)


def is_queued(request: Request) -> bool:
    state = request.execution.state if request.execution else None
    return state is ApplicationState.QUEUED and not request.halted


def _execution(request: Request) -> Execution:
    return request.execution or Execution()


def measured(request: Request, templates: TemplateSet, inputs: LaunchInputs) -> Execution | Halt:
    """The execution, with what the providers say of its members' sizes. The scene's sources are by group."""
    choices = {group.name: inputs.sources[group.name].choices for group in request.groups}
    if empty := [name for name, offered in choices.items() if not offered]:
        return Halt(f'group "{empty[0]}": its template has no machine type for this placement')
    same_zone = request.application is not None and request.application.same_zone
    if same_zone and len({inputs.sources[group.name].remote for group in request.groups}) > 1:
        return Halt("sameZone is set, but the groups' templates are in different regions or accounts")
    if same_zone and not _common(request.groups, _zone, (), inputs):
        return Halt("sameZone is set, but there is no zone in which every group's template has a subnet")
    # Room for the largest type leaves the cloud its choice. If that can never be had, the smallest will do.
    each = {name: sizing.worst_case(1, offered) for name, offered in choices.items()}
    if checks.never_fits(request.groups, each, templates):
        each = {
            name: min(c, key=lambda choice: (choice.weight, choice.vcpus)).usage
            for name, c in choices.items()
        }
    if why := checks.never_fits(request.groups, each, templates):
        return Halt(why)
    cores = sum(group.essential * choices[group.name][0].vcpus for group in request.groups)
    memory = sum(group.essential * choices[group.name][0].memory_mb for group in request.groups)
    return changed(_execution(request), each=each, size=float(cores * memory))


def _zone(choice: Choice) -> str:
    return choice.zone


def _essential(groups: Sequence[Group], template: str) -> int:
    return sum(group.essential for group in groups if group.template == template)


def _shortage_wait(request: Request, placed: Execution, inputs: LaunchInputs) -> Wait | None:
    """If the best place for its next round has just had too few machines for one of its size."""
    for group in request.groups:
        source = inputs.sources[group.name]
        there = on_fabric(
            [c for c in source.choices if placed.zone in ("", c.zone)], next(iter(placed.fabrics), "")
        )
        if wait := together.shortage_wait(
            _essential(request.groups, group.template), source._replace(choices=there), inputs
        ):
            return wait
    return None


def _common(
    groups: Sequence[Group], place: Callable[[Choice], str], attempts: Sequence[Attempt], inputs: LaunchInputs
) -> list[str]:
    """The zones or fabrics of every group: those that have not run out, then the one that did longest ago."""
    sources = [inputs.sources[group.name] for group in groups]
    places = [dict.fromkeys(map(place, source.choices)) for source in sources]
    common = [one for first in places[:1] for one in first if one and all(one in each for each in places)]
    hopeless = set()
    for group, source in zip(groups, sources, strict=True):
        bad = ruled_out(source.template, of_group(group, attempts))
        left = {(place(choice), choice.market) for choice in source.choices if unpriced(choice) not in bad}
        hopeless |= {place(choice) for choice in bad if (place(choice), choice.market) not in left}

    def ran_out(where: str) -> float:
        marks = (inputs.cooling(s.template, c) for s in sources for c in s.choices if place(c) == where)
        short_until = (
            all_or_nothing.short_until(
                _essential(groups, s.template.name),
                c,
                inputs.caps.pool(s.template.name),
                s.template,
                inputs.now,
            )
            for s in sources
            for c in s.choices
            if place(c) == where
        )
        return max((*(mark.since for mark in marks if mark), *short_until), default=0.0)

    return sorted(common, key=lambda where: (where in hopeless, ran_out(where)))


def _placed(request: Request, attempts: Sequence[Attempt], inputs: LaunchInputs) -> Execution:
    """The execution, with where its next round runs."""
    same_zone = request.application is not None and request.application.same_zone
    zone = _common(request.groups, _zone, attempts, inputs)[0] if same_zone else ""
    close = [group for group in request.groups if any(c.fabric for c in inputs.sources[group.name].choices)]
    fabrics = _common(close, lambda c: c.fabric if zone in ("", c.zone) else "", attempts, inputs)
    return changed(_execution(request), zone=zone, fabrics=tuple(fabrics))


def with_claims_of(waiting: Sequence[Request], caps: Caps, now: float) -> Caps:
    """The caps, less the headroom that these wait for. One that is backing off holds nobody up."""
    kept = dict(caps.kept)
    for request in waiting:
        execution = _execution(request)
        if execution.each and now >= execution.not_before:
            for name, need in checks.needs(request.groups, execution.each).items():
                kept[name] = kept.get(name, NOTHING) + need
    return caps._replace(kept=kept)


def is_aged(request: Request, policy: ClusterPolicy, now: float) -> bool:
    return is_queued(request) and now - request.created_at >= policy.ageing


def noting_age(request: Request, templates: TemplateSet, inputs: LaunchInputs) -> Cluster:
    """The cluster, naming this application only if it has waited for `ageing`, and lacks only headroom."""
    names = {group.template for group in request.groups if group.essential}
    is_barred = any(launches.barred(templates.templates[name], inputs) for name in names)
    listed = set(inputs.cluster.aged) - {request.id}
    if is_aged(request, templates.cluster, inputs.now) and not is_barred and len(listed) < MOST_AGED:
        listed.add(request.id)
    return changed(inputs.cluster, aged=tuple(sorted(listed)))


def admission(
    request: Request,
    attempts: Sequence[Attempt],
    others: Sequence[Request],
    nodes: Sequence[Node],
    templates: TemplateSet,
    inputs: LaunchInputs,
) -> Admit | Preempt | Wait | Halt:
    execution, now = _execution(request), inputs.now
    wanted = checks.needs(request.groups, execution.each)
    if was_emptied(request, wanted, inputs.cluster):
        return launches.EMPTIED
    if why := checks.unaffordable(wanted, templates, inputs.caps):
        return Halt(why)  # In the queue, it would hold up other accounts.
    for name in wanted:
        if wait := launches.barred(templates.templates[name], inputs):
            return wait
    placed = _placed(request, attempts, inputs)
    if wait := _shortage_wait(request, placed, inputs):
        return wait
    line = in_order([request, *(other for other in others if other.id != request.id)], templates.cluster, now)
    ahead = line[: line.index(request)]
    caps = with_claims_of(ahead, inputs.caps, now)
    if cap := checks.in_the_way(wanted, templates, caps):
        yielding = _preemptible(others, nodes)

        def giving_way(under: Caps) -> list[Node] | None:
            return victims(
                lambda left: not checks.in_the_way(wanted, templates, left), under, nodes, yielding
            )

        if found := giving_way(caps):
            return Preempt(found)
        if found is not None:
            return Wait(look_again(nodes, now), f"waiting for room under {cap}", rate_limited=True)
        behind = "" if giving_way(inputs.caps) is None else ", behind earlier applications"
        why = f"waiting for room under {cap}{behind}"
        return Wait(rate_limits.look_again(request.created_at, now), why, rate_limited=True)
    started = changed(
        placed,
        state=ApplicationState.STARTING,
        round=execution.round + 1,
        admitted_at=now,
        held=wanted,
    )
    return Admit(started)


def _preemptible(others: Sequence[Request], nodes: Sequence[Node]) -> list[Node]:
    yielding = {
        (other.id, member.name)
        for other in others
        if other.execution and other.ended_at is None
        for member in members(other.groups)
        if member.group.preemptible and not member.essential
    }
    return [node for node in nodes if node.state in IN_SERVICE and (node.request, node.member) in yielding]
