"""Which machine a named host is, where the scheduler always lists the name and powers it up and down."""

from collections.abc import Sequence

from nodetide import plugins
from nodetide.model.agent import HostReport, HostState
from nodetide.model.node import Node, Way
from nodetide.model.node_parts import PowerUp
from nodetide.model.record import changed

_ANSWERED = (HostState.UP, HostState.CORDONED)


def is_powered(node: Node) -> bool:
    return plugins.traits(node.owner).way is Way.POWERS


def holder_of(host: HostReport, nodes: Sequence[Node]) -> Node:
    """Of the machines that were launched for a name, the one with its address, else the one that answers."""

    def claim(node: Node) -> tuple[bool, bool, bool, float]:
        has_address = bool(host.address) and host.address == node.address
        answers = node.host.binding is not None and host.state in _ANSWERED
        return not node.exit.replaced, has_address, answers, node.power.at

    return max(nodes, key=claim)


def own_host(node: Node, host: HostReport | None, sent_at: float) -> HostReport | None:
    """The name is this machine's once it has the address, and until it is powered down."""
    if host is None or not node.power.name:
        return host
    if host.address == node.address:
        return None if host.state is HostState.OFF else host
    # Newer releases of Slurm replace the address with the one that slurmd calls from, which may be another.
    is_still_bound = node.host.binding and host.state in (HostState.UNKNOWN, HostState.DOWN)
    answers = host.state in _ANSWERED or host.rejected or is_still_bound
    return host if answers and sent_at > node.power.at else None


def found_by_address(node: Node, host: HostReport, sent_at: float) -> Node:
    """An adopted machine learns its name from the first report that shows its address."""
    is_nameless = is_powered(node) and not node.power.name
    return changed(node, power=PowerUp(name=host.id, at=sent_at)) if is_nameless else node
