"""The agent's tasks for names that the scheduler powers up: give each its machine, or say why it has none."""

from collections.abc import Iterator, Mapping, Sequence

from nodetide.model.agent import HostReport, HostState, PowerState
from nodetide.model.ending import Drain
from nodetide.model.node import IN_SERVICE, Node, NodeState
from nodetide.model.request import Request, RequestState
from nodetide.rules.demand.agents.matching import Matches, can_have_host
from nodetide.rules.demand.agents.orders import Step, Task
from nodetide.rules.ending import budgets


def for_names(
    hosts: Sequence[HostReport],
    states: Mapping[str, PowerState],
    requests: Mapping[str, Request],
    nodes: Sequence[Node],
    matches: Matches,
) -> Iterator[Task]:
    # A name whose machine is to be replaced waits for its request, as one that has had none does.
    named = (node for node in nodes if node.power.name in states and not node.exit.replaced)
    serving = {node.power.name: node for node in named if node.power.at >= states[node.power.name].at}
    holders = {host.id: id for id, host in matches.current.items()}
    for host in hosts:
        state, node = states.get(host.id), serving.get(host.id)
        if host.state is HostState.OFF:
            if state is None or not state.request:
                yield Task(Step.RESTORE, host)
        elif node and node.state not in IN_SERVICE:
            if not _may_work_on(host, node, holders.get(host.id, node.id)):
                yield Task(Step.REMOVE, host, f"{node.reason or node.state}: {node.detail}", node)
        elif host.state is HostState.STARTING and state and (request := requests.get(state.request)):
            yield from _while_starting(host, request, node)


def _may_work_on(host: HostReport, ended: Node, holder: str) -> bool:
    """Removing a host requeues its jobs, which may be on an earlier machine, or on one that has come back."""
    if host.state is HostState.UNKNOWN:
        return True
    drains = ended.exit.intent is not None and ended.exit.intent.drain is not Drain.NO
    waits = can_have_host(ended) and (drains or budgets.may_be_spared(ended))
    return (holder != ended.id or waits) and (host.shows_life or host.runs_job)


def _while_starting(host: HostReport, request: Request, node: Node | None) -> Iterator[Task]:
    failed = request.halted or request.state is RequestState.COMPLETE_WITH_ERROR
    if failed and (request.together or (node is None and request.ended_at is not None)):
        yield Task(Step.REMOVE, host, request.message, node)
    elif node and node.state is NodeState.READY and host.address != node.address:  # noqa: SIM102
        if not waits_for_others(request, node):
            yield Task(Step.JOIN, host, node=node)


def waits_for_others(request: Request | None, node: Node) -> bool:
    """The rest of a probe's request is launched only once the probe has joined."""
    is_partial = request is not None and request.together and request.state is not RequestState.COMPLETE
    return is_partial and not node.purpose.probe
