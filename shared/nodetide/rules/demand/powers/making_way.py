"""Keeping one template's jobs from holding the cluster's cap for ever against those of another.

The scheduler sees no contest between partitions, and gives each host its next job before it is ever idle.
"""

from collections.abc import Iterator, Sequence

from nodetide.model.agent import HostState
from nodetide.model.ending import Keeper
from nodetide.model.names import Name, Needs, WaitingJob
from nodetide.model.node import IN_SERVICE
from nodetide.model.pause import Paused
from nodetide.model.sequences import grouped
from nodetide.rules.demand.powers.headroom import SharedHeadroom
from nodetide.rules.ending import pauses

WHY = "making way for a job of another template"


def can_ever_run(needs: Needs, template: str, names: Sequence[Name], headroom: SharedHeadroom) -> bool:
    """Whether the caps would leave it enough if the scheduler's other machines were idle."""
    others = [name for name in _movable(names, headroom) if name.template != template]
    return _fits(needs, template, names, _without(others, _once_drained(names, headroom)))


def victims(jobs: Sequence[WaitingJob], names: Sequence[Name], headroom: SharedHeadroom) -> list[Name]:
    """The hosts to drain for the first job that has waited for `ageing`. It outranks their own jobs."""
    ageing, soon = headroom.templates.cluster.ageing, _once_drained(names, headroom)
    movable = sorted(_movable(names, headroom), key=lambda name: name.host.busy_cores)
    ahead: set[str] = set()
    for needs, alike in grouped(jobs, lambda job: job.needs).items():
        templates = list(dict.fromkeys(name.template for name in names if needs.admit(name)))
        ahead.update(templates)
        if not (movable := [name for name in movable if name.template not in ahead]):
            break
        if headroom.now - alike[0].since < ageing or any(_fits(needs, t, names, soon) for t in templates):
            continue
        for template in templates:
            if _fits(needs, template, names, _without(movable, soon)):
                return list(_fewest(movable, template, _short(needs, template, names), soon.copy()))
    return []


def _fewest(movable: Sequence[Name], template: str, short: int, headroom: SharedHeadroom) -> Iterator[Name]:
    for name in movable:
        if headroom.room(template, short) >= short:
            return
        headroom.take(name.template, -1)
        yield name


def _movable(names: Sequence[Name], headroom: SharedHeadroom) -> Iterator[Name]:
    """Hosts that are up, beyond minNumber, and that nobody keeps."""
    kept = _kept(headroom)
    up = (name for name in names if name.host.state is HostState.UP and name.id not in kept)
    for template, alike in grouped(up, lambda name: name.template).items():
        if not pauses.in_force(headroom.caps.pauses, Paused.TERMINATIONS, template):
            yield from alike[headroom.templates.policy_of(template).at(headroom.now).min_units :]


def _kept(headroom: SharedHeadroom) -> set[str]:
    """The names whose machines would outlast a power-down."""
    nodes = (node for node in headroom.nodes if node.state in IN_SERVICE)
    return {node.power.name for node in nodes if {Keeper.OPERATOR, Keeper.CLOUD} & set(node.kept_by)}


def _once_drained(names: Sequence[Name], headroom: SharedHeadroom) -> SharedHeadroom:
    serving = {node.power.name for node in headroom.nodes if node.state in IN_SERVICE} - _kept(headroom)
    leaving = (n for n in names if n.host.state in (HostState.CORDONED, HostState.OFF) and n.id in serving)
    return _without(list(leaving), headroom.with_endings_over())


def _without(names: Sequence[Name], headroom: SharedHeadroom) -> SharedHeadroom:
    after = headroom.copy()
    for name in names:
        after.take(name.template, -1)
    return after


def _short(needs: Needs, template: str, names: Sequence[Name]) -> int:
    own = (name for name in names if name.template == template and needs.admit(name))
    return needs.machines - sum(name.is_coming or name.host.state is HostState.UP for name in own)


def _fits(needs: Needs, template: str, names: Sequence[Name], headroom: SharedHeadroom) -> bool:
    short = _short(needs, template, names)
    vacant = sum(name.template == template and name.is_vacant and needs.admit(name) for name in names)
    return short <= min(vacant, headroom.room(template, max(1, short)))
