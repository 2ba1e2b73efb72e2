"""Which of our machines a scheduler's host was when a job started there. Names pass from one to the next."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import NamedTuple

from nodetide.model.agent import HostReport
from nodetide.model.node import IN_SERVICE, Node, NodeState
from nodetide.model.sequences import grouped
from nodetide.model.template import MINUTE
from nodetide.rules.lifecycle.boots import name_from
from nodetide.rules.lifecycle.directory import same_name, short_name

TOLERANCE = MINUTE  # For the difference between the scheduler's clock and ours that is not known.


class Uptime(NamedTuple):
    """One boot of a machine."""

    since: float
    ready_at: float = math.inf
    marked_at: float = math.inf
    until: float = math.inf

    def is_between_machines(self, at: float) -> bool:
        """Whether its name may have been another machine's then: the one before it, or the one after."""
        return at < min(self.since + TOLERANCE, self.ready_at) or at > self.marked_at


class Tenure(NamedTuple):
    """A time in which a machine may have answered to a name."""

    name: str
    node: str
    up: Uptime
    is_sure: bool  # An agent has seen it do so.

    def doubt(self, at: float) -> tuple[float, bool, bool, float]:
        """That a job started on it then. The first is how many seconds that is outside it."""
        up = self.up
        is_in_service = up.ready_at - TOLERANCE <= at <= up.marked_at
        return max(0.0, up.since - at, at - up.until), not is_in_service, not self.is_sure, -up.since


def last_ran_at(node: Node) -> float:
    return _uptimes(node)[-1].until


def own_names(node: Node) -> list[str]:
    """Under which it may have run jobs. A scheduler does not wait until we find a machine ready."""
    names = [node.power.name] if node.power.name else [node.name, name_from(node.address)]
    return [name for name in names if name]


class Whereabouts:
    def __init__(
        self, nodes: Iterable[Node], current: Mapping[str, HostReport], since: float, is_whole: bool = True
    ) -> None:
        """`current` is the host that each machine is now, by node. `is_whole` is that no node is missing."""
        self._is_whole = is_whole
        tenures = [tenure for node in nodes for tenure in _tenures(node, current.get(node.id))]
        self._by_stem = grouped(tenures, lambda tenure: short_name(tenure.name))
        recent = [tenure for tenure in tenures if tenure.up.until >= since]
        self.names = {tenure.name for tenure in recent}  # Of the machines that have run since then.
        self.began = min((one.up.since - TOLERANCE for one in recent), default=since)  # Their first job.

    def nodes(self, host: str, at: float, has_run: Callable[[str], bool] = lambda node: False) -> list[str]:
        """Those that it may have been then, the likeliest first. A run stays on a node that has it."""
        named = (one for one in self._by_stem.get(short_name(host), ()) if same_name(one.name, host))
        found = sorted((one.doubt(at), one.node, one.up) for one in named)
        near = [node for doubt, node, _ in found if doubt[0] <= TOLERANCE]
        if recorded := next(filter(has_run, near), None):
            return [recorded]
        if near and not self._is_whole and found[0][2].is_between_machines(at):
            return []  # It may have been a missing one. A later look will tell.
        return near


def _uptimes(node: Node) -> list[Uptime]:
    found, was = [Uptime(min(node.launched_at, node.transitions[0].at))], node.transitions[0].state
    for step in node.transitions:
        up = found[-1]
        if step.state is NodeState.BOOTING:
            found[-1:] = [up, Uptime(step.at)] if was is NodeState.STOPPED else [Uptime(up.since)]
        elif step.state in IN_SERVICE:
            found[-1] = Uptime(up.since, min(up.ready_at, step.at))
        elif was is NodeState.TERMINATED:  # The cloud had only hidden it.
            found[-1] = up._replace(until=math.inf)
        else:
            until = up.until if step.state is NodeState.TERMINATING else min(up.until, step.at)
            found[-1] = up._replace(marked_at=min(up.marked_at, step.at), until=until)
        was = step.state
    return found


def _tenures(node: Node, host: HostReport | None) -> Iterator[Tenure]:
    uptimes = _uptimes(node)
    bindings = [binding for binding in (*node.host.old_bindings, node.host.binding) if binding]
    for binding in bindings:
        up = max((one for one in uptimes if one.since <= binding.since), default=uptimes[0])
        up = up._replace(until=min(up.until, binding.until or math.inf))
        yield from (Tenure(name, node.id, up, True) for name in {binding.host, binding.known_as})
    last = uptimes[-1]
    if host:
        yield from (Tenure(name, node.id, last, True) for name in {host.id, host.name})
    # Once its host has left it may be dead, and its names another's, long before the cloud says so.
    left_at = max((one.until or math.inf for one in bindings if one.since >= last.since), default=math.inf)
    last = last._replace(marked_at=min(last.marked_at, left_at))
    # While no agent looks, a machine can come, run jobs and go.
    yield from (Tenure(name, node.id, last, False) for name in own_names(node))
