"""A cloud event only makes things happen sooner: it prompts a read of the provider."""

from collections.abc import Sequence
from typing import NamedTuple

from nodetide.model.errors import Unavailable
from nodetide.model.messages import MachineEvent
from nodetide.model.node import Node, Proposal, node_id
from nodetide.model.pool import Watch
from nodetide.model.sequences import grouped
from nodetide.model.template import TemplateSet
from nodetide.rules import isolation
from nodetide.rules.ending import brake, limits
from nodetide.rules.lifecycle import observations
from nodetide.rules.lifecycle.observations import Listing
from nodetide.workflows.context import Context
from nodetide.workflows.launch import progress, registration
from nodetide.workflows.nodes import NodeWriter
from nodetide.workflows.reconcile import observe

BURST = 50  # A smaller request's machines come too far apart for a short wait to gather their events.


class Moved(NamedTuple):
    nodes: Sequence[Node] = ()  # They are new, have begun to run, or have another state.
    in_burst: bool = False  # The events of more of our machines are about to come.


def take_events(
    ctx: Context, templates: TemplateSet, watch: Watch, provider: str, events: Sequence[MachineEvent]
) -> Moved:
    ids = {node_id(provider, event.machine): event.machine for event in events}
    warnings = {node_id(provider, event.machine): event.reclaim_at for event in events if event.reclaim_at}
    nodes, writer = ctx.store.get_many(Node, ids), NodeWriter(ctx, templates)
    # Only the event holds a warning, so it is stored even if the cloud cannot be read.
    warned = writer.update(
        [nodes[id] for id in warnings if id in nodes],
        lambda node, now: limits.warned(node, warnings[node.id], templates.policy_of(node.template), now),
    )
    nodes |= {node.id: node for node in warned}
    if isolation.is_hung(watch, provider):  # Claims and reports would wait behind it.
        return Moved()
    listing = Listing(ctx.now())
    machines, unread = observe.describe(ctx, provider, ids.values(), [*nodes.values()])
    if unread and not machines:  # Else the pass reads the rest, and they hold up no other event.
        raise Unavailable(unread)

    def observed(node: Node) -> Proposal:
        policy, machine = templates.policy_of(node.template), machines[node.id]
        agent = writer.live_agents.get(node.owner) if machine.shutdown else None
        node, intents = observations.seen(node, machine, listing, policy, ctx.now(), agent)
        # Failures wait for the pass, which sees the whole pool and can tell whether the brake should hold.
        return Proposal(node, tuple(one for one in intents if not brake.covers(node, one, needs_drain=False)))

    stored = writer.store(((n, observed(n)) for n in nodes.values() if n.id in machines), singly=True)
    found = [machine for id, machine in machines.items() if id not in nodes]
    new = registration.register_found(ctx, templates, provider, found).nodes
    moved = [node for node in stored if node.state is not nodes[node.id].state]
    by_request = grouped((*moved, *new), lambda node: node.request)
    under_way = [progress.follow(ctx, templates, id, own) for id, own in by_request.items() if id]
    up = [node for node in stored if node.boot.up_at != nodes[node.id].boot.up_at]
    all_moved = list({node.id: node for node in (*moved, *new, *up)}.values())
    return Moved(all_moved, in_burst=len(all_moved) > 1 or sum(under_way) >= BURST)
