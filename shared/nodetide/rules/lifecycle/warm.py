"""Restarting the stopped machines of a warm pool."""

from collections.abc import Iterable, Mapping

from nodetide import plugins
from nodetide.model.ending import Exit, Keeper
from nodetide.model.machine import MachineState
from nodetide.model.money import Price
from nodetide.model.node import Node, NodeState
from nodetide.model.node_parts import Boot, ClaimFacts
from nodetide.model.pool import Pool
from nodetide.model.record import changed
from nodetide.model.request import Attempt, Request
from nodetide.model.template import Template
from nodetide.model.usage import Usage
from nodetide.rules.demand.agents import bindings, busy_intervals
from nodetide.rules.ending import outdated
from nodetide.rules.launch import attempts
from nodetide.rules.money import metering

MOST_REQUESTS = 200
MOST_RESTARTED = 90  # They go in one atomic write with their attempt.


def need_of(node: Node, prices: Mapping[str, Price | None]) -> Usage:
    """What its restart takes of the headroom, which has its own place in it. `prices` are by type."""
    price = prices.get(node.machine_type)
    return changed(node.usage, rate=max(0, price.running - node.rate) if price else 0)


def restartable(
    stopped: Iterable[Node], units: int, reach: Usage, prices: Mapping[str, Price | None], now: float
) -> list[Node]:
    """The machines to restart for up to `units`, oldest first. A cap may have been lowered since they ran."""
    picked: list[Node] = []
    for node in sorted(stopped, key=lambda node: node.since):
        if (
            units > 0
            and need_of(node, prices).within(reach)
            and node.machine_state is MachineState.STOPPED
            and now >= (node.exit.stop_lease or 0)
        ):
            picked.append(node)
            units, reach = units - node.usage.units, reach - need_of(node, prices)
    return picked[:MOST_RESTARTED]


def can_serve(node: Node, template: Template, request: Request, *pools: Pool) -> bool:
    """Its owner and account are in its tags, which are believed if the table is lost. See `tags.account`."""
    return (
        node.state is NodeState.STOPPED
        and node.template == template.name
        and all(outdated.can_pass_for_new(node, template, pool) for pool in pools)
        and node.owner is request.owner
        and (node.account == request.account or plugins.traits(request.owner).has_agent)
        and not (node.call_error or request.acceptance)
    )


def restarted(node: Node, attempt: Attempt, request: Request, price: Price | None, now: float) -> Node:
    """A new boot: every clock, and all that its last user knew, starts again."""
    earlier = (*node.purpose.earlier_requests, node.request)[-MOST_REQUESTS:]
    ignores = node.purpose.ignores_max_lifetime and not plugins.traits(request.owner).has_agent
    first = node.purpose.launched_for or node.account
    # No report may have come since it stopped, and its last jobs are found by the name that it had.
    node = bindings.unbound(metering.priced(node, price, now), now)
    return node.moved(
        NodeState.BOOTING,
        now,
        f"restarted for {request.id}",
        generation=node.generation + 1,
        owner=request.owner,
        purpose=changed(
            attempts.purpose(attempt, request),
            earlier_requests=earlier,
            launched_for="" if first == request.account else first,
            ignores_max_lifetime=ignores,
            predates_accounts=node.purpose.predates_accounts,
        ),
        machine=node.machine.restarted(),
        boot=Boot(restarted_at=now),
        claim=ClaimFacts(),
        host=busy_intervals.ended(node, node.since).host.restarted(),
        power=attempts.power_up(attempt, request, attempt.nodes.index(node.id)),
        exit=Exit(),
        bill=changed(node.bill, payer=""),
        kept_by=tuple(keeper for keeper in node.kept_by if keeper is Keeper.CLOUD),
    )


def not_restarted(node: Node, now: float) -> Node:
    return node.moved(NodeState.STOPPED, now, "the cloud refused to start it").with_exit(intent=None)
