"""A scheduler may put one job on any of a template's machines. So those that need a fabric all share one."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from nodetide.model.machine import Choice
from nodetide.model.node import IN_SERVICE, Node, Owner
from nodetide.model.request import Attempt, Request
from nodetide.rules.launch.caps import Caps
from nodetide.rules.launch.choices import fabric_of


class Home(NamedTuple):
    """Where the machines are that a request's scheduler has of its template."""

    fabric: str = ""
    undecided: bool = False  # It has none, and a call that is under way may be making the first.


def may_have_home(request: Request, offered: Sequence[Choice], caps: Caps) -> bool:
    """The command line's machines share no job with those of another request."""
    name = request.groups[0].template
    in_use = caps.pool(name).used.machines or any(name in pool.standing_in for pool in caps.pools.values())
    needs_one = not offered or any(choice.fabric for choice in offered)
    return request.owner is not Owner.API and needs_one and bool(in_use)


def home(
    request: Request, offered: Sequence[Choice], attempts: Iterable[Attempt], nodes: Iterable[Node]
) -> Home:
    """If the machines are on several fabrics, as after `adopt`, it is the one that has the most."""
    name = request.groups[0].template
    close = {a.id: a for a in attempts if a.fabric and (a.stands_in_for or a.template) == name}
    counts = Counter(
        close[node.purpose.attempt].fabric if node.purpose.attempt in close else fabric_of(node, offered)
        for node in nodes
        if node.owner is request.owner and (node.purpose.stands_in_for or node.template) == name
        if node.state in IN_SERVICE and not node.machine.refusal
    )
    if fabric := max(filter(None, sorted(counts)), key=counts.__getitem__, default=""):
        return Home(fabric)
    return Home(undecided=any(attempt.open for attempt in close.values()))
