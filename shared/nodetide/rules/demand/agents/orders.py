"""What the table asks of a scheduler. The agent works this out afresh each time, and so keeps no state."""

from collections.abc import Iterator, Mapping
from enum import StrEnum
from typing import NamedTuple

from nodetide import plugins
from nodetide.model.agent import HostReport, HostState
from nodetide.model.machine import HALTED
from nodetide.model.node import Node, NodeState
from nodetide.rules.demand.agents.matching import Matches, can_have_host, listed_hosts
from nodetide.rules.demand.powers.names import is_powered
from nodetide.rules.lifecycle.directory import Known


class Step(StrEnum):
    JOIN = "join"
    DRAIN = "drain"
    UNDRAIN = "undrain"
    REMOVE = "remove"
    RESTORE = "restore"
    # Of a scheduler that powers named hosts up.
    SHIELD = "shield the jobs of"
    CLOSE = "close"
    OPEN = "open"
    SEND_BACK = "give up"
    POWER_UP = "power up"
    KEEP_UP = "keep up"


class Task(NamedTuple):
    verb: Step
    host: HostReport
    why: str = ""
    node: Node | None = None


def for_machines(matches: Matches, nodes: Mapping[str, Node]) -> Iterator[Task]:
    for id, host in matches.current.items():
        if task := _for_current(nodes[id], host):
            yield task
    for host, known in matches.leftover:
        if not can_have_host(known):
            if _is_dead(host, known):
                yield Task(Step.REMOVE, host, "its machine has ended")
        elif host.state is HostState.UP:
            yield Task(Step.DRAIN, host, "its machine has a new name")
        elif host.state is not HostState.UNKNOWN and not host.busy_cores:
            yield Task(Step.REMOVE, host, "its machine has a new name")


def _for_current(node: Node, host: HostReport) -> Task | None:
    binding, intent = node.host.binding, node.exit.intent
    if is_powered(node) and host.address != node.address and not binding:
        return None  # The name has not been given this machine.
    if intent:
        return Task(Step.DRAIN, host, intent.reason.value, node) if host.state is HostState.UP else None
    if node.state is NodeState.BOOTING or host.state in (HostState.UP, HostState.UNKNOWN, HostState.OFF):
        return None
    if node.host.reopen and host.state is HostState.CORDONED:
        return Task(Step.UNDRAIN, host, node=node)
    if is_powered(node) and host.state is HostState.DOWN:  # Its machine may have rebooted.
        return Task(Step.RESTORE, host, node=node)
    has_joined = is_powered(node) or (binding is not None and binding.joined)
    return None if has_joined or node.kept_by else Task(Step.JOIN, host, node=node)


def _is_dead(host: HostReport, known: Known) -> bool:
    """Whether the host of a machine that is gone cannot be another machine that has taken its name."""
    if host.state in (HostState.DOWN, HostState.UNKNOWN):
        return host.state is HostState.DOWN
    could_be_heir = plugins.traits(known.owner).reuses_host_ids and (host.busy_cores or host.shows_life)
    return host.id in listed_hosts(known) and not (could_be_heir or _may_run_again(host, known))


def _may_run_again(host: HostReport, known: Known) -> bool:
    """A marked machine that was last seen stopped may have been started since, unseen."""
    if not isinstance(known, Node) or known.state is not NodeState.TERMINATING:
        return False
    return host.shows_life and known.machine.state in HALTED
