"""Which of our machines a scheduler's host was when a job started there. Names pass from one to the next."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from nodetide.model.agent import HostReport
from nodetide.model.node import IN_SERVICE, Node, NodeState
from nodetide.model.template import MINUTE
from nodetide.rules.lifecycle.boots import name_from
from nodetide.rules.lifecycle.directory import same_name, short_name

TOLERANCE = MINUTE  # For the difference between the scheduler's clock and ours that is not known.


class Tenure(NamedTuple):
    """A time in which a machine may have answered to a name."""

    name: str
    node: str
    since: float
    until: float
    is_sure: bool  # An agent has seen it do so.

    def distance(self, at: float) -> float:
        return max(0.0, self.since - at, at - self.until)


def last_ran_at(node: Node) -> float:
    return _boots(node)[-1][1]


class Whereabouts:
    def __init__(self, nodes: Iterable[Node], current: Mapping[str, HostReport], since: float) -> None:
        """Of the machines that have run since then. `current` is the host that each is now, by node."""
        self._by_stem: dict[str, list[Tenure]] = defaultdict(list)
        self.names: set[str] = set()
        self.began = math.inf  # No job on them is older.
        for node in nodes:
            for tenure in _tenures(node, current.get(node.id), since):
                self._by_stem[short_name(tenure.name)].append(tenure)
                self.names.add(tenure.name)
                self.began = min(self.began, tenure.since - TOLERANCE)

    def nodes(self, host: str, at: float) -> list[str]:
        """Those that it may have been then, the likeliest first."""
        near = [
            tenure
            for tenure in self._by_stem.get(short_name(host), ())
            if tenure.distance(at) <= TOLERANCE and same_name(tenure.name, host)
        ]
        near.sort(key=lambda tenure: (tenure.distance(at), not tenure.is_sure, -tenure.since))
        return [tenure.node for tenure in near]


def _boots(node: Node) -> list[tuple[float, float]]:
    boots, was = [(min(node.launched_at, node.transitions[0].at), math.inf)], node.transitions[0].state
    for step in node.transitions:
        since, until = boots[-1]
        if step.state is NodeState.BOOTING and was is NodeState.STOPPED:
            boots.append((step.at, math.inf))
        elif step.state in (NodeState.STOPPED, NodeState.TERMINATED):
            boots[-1] = (since, min(until, step.at))
        elif step.state in IN_SERVICE:
            boots[-1] = (since, math.inf)
        was = step.state
    return boots


def _tenures(node: Node, host: HostReport | None, since: float) -> Iterator[Tenure]:
    boots = _boots(node)
    if boots[-1][1] < since:
        return
    for binding in filter(None, (*node.host.old_bindings, node.host.binding)):
        began, ended = max((boot for boot in boots if boot[0] <= binding.since), default=boots[0])
        if ended >= since:
            until = min(ended, binding.until or math.inf)
            yield from (
                Tenure(name, node.id, began, until, True) for name in {binding.host, binding.known_as}
            )
    if host:
        yield from (Tenure(name, node.id, *boots[-1], True) for name in {host.id, host.name})
    # While no agent looks, a machine can come, run jobs and go.
    own = [node.power.name] if node.power.name else [node.name, name_from(node.address)]
    if node.ready_at is not None or boots[-1][1] == math.inf:
        yield from (Tenure(name, node.id, *boots[-1], False) for name in filter(None, own))
