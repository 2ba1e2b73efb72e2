"""What an agent looks out for between its rounds, and how often it may begin a round early."""

from collections.abc import Mapping

from nodetide import plugins
from nodetide.model.node import Node, NodeState
from nodetide.rules.demand.agents import joins
from nodetide.rules.demand.powers.names import is_powered

STEPS_A_ROUND = 20
SHORTEST_STEP = 1.0
STEPS_APART = 2  # Of the glances at the queue, while no host is about to open.
SHORTEST_REST = 2.0  # Seconds between a round's end and an early one.
SAVED_ROUNDS = 4  # So many can come early, one after another.
MOST_EXTRA = 0.5  # In the long run, for each round that was due anyway.
EXTRA_NODES = 50  # Or fewer, so that they read only this many nodes for each such round.
IDLE_EXTRA = 0.01  # While the scheduler has no machine of ours, since rounds are then most of the bill.


def step(interval: float) -> float:
    return max(SHORTEST_STEP, interval / STEPS_A_ROUND)


def has_risen(before: Mapping[str, int], now: Mapping[str, int]) -> bool:
    """Jobs that go on waiting are no news, and nor are those that leave."""
    return any(count > before.get(key, 0) for key, count in now.items())


def is_awaited(node: Node) -> bool:
    """Whether its machine is on its way, and will take no job until the agent has joined its host."""
    if node.exit.intent or node.kept_by or node.machine.queued:
        return False
    if is_powered(node):
        return node.state in (NodeState.BOOTING, NodeState.READY)
    if plugins.traits(node.owner).opens_new_hosts and not node.generation:
        return False
    return node.state is NodeState.BOOTING or joins.is_joining(node)


def extra_share(nodes: int, *, has_machines: bool) -> float:
    """The rounds that may be added for each that is due, with so many nodes for a round to read."""
    return min(MOST_EXTRA if has_machines else IDLE_EXTRA, EXTRA_NODES / max(1, nodes))


def saved(credit: float, seconds: float, share: float, interval: float) -> float:
    """The credit after so many more seconds.

    An early round puts the next one off, so it spends only the seconds by which it is early.
    """
    return min(SAVED_ROUNDS * interval, credit + seconds * share)


def may_begin_early(credit: float, took: float, rested: float, interval: float) -> bool:
    """The last round `took` so long, and ended `rested` seconds ago. A slow scheduler is never hurried."""
    is_rested = took <= interval / 4 and rested >= max(SHORTEST_REST, took)
    return is_rested and credit >= interval - took - rested
