"""The events queue. A cloud event only makes things happen sooner: it prompts a read of the provider."""

from collections.abc import Callable, Sequence
from functools import partial

from nodetide.model.errors import BadInput
from nodetide.model.messages import CallIn, Claim, MachineEvent, Marker, Message, Report, Unlisted
from nodetide.model.node import Node, NodeState, node_id
from nodetide.model.pool import Pool
from nodetide.model.template import TemplateSet
from nodetide.rules import brake, sightings
from nodetide.rules.sightings import Reading
from nodetide.workflows import catalog, enrol, ledger, progress
from nodetide.workflows.context import Context
from nodetide.workflows.reconcile import agents, call_in, names, observe, reports
from nodetide.workflows.writing import grouped


def handle_events(ctx: Context, batch: Sequence[Message]) -> list[Exception | None]:
    """One result for each message, so that a failure holds back no other."""
    _, templates = catalog.load(ctx.store)
    results = [
        None
        if isinstance(message, MachineEvent | CallIn)
        else _caught(partial(_take, ctx, templates, message))
        for message in batch
    ]
    calls = [message for message in batch if isinstance(message, CallIn)]
    untaken = {
        token: _caught(partial(call_in.take_calls, ctx, templates, alike))
        for token, alike in grouped(calls, lambda call: call.token).items()
    }
    events = [message for message in batch if isinstance(message, MachineEvent)]
    failures = {
        provider: _caught(partial(_refresh, ctx, templates, provider, alike))
        for provider, alike in grouped(events, lambda event: event.provider).items()
    }
    for place, message in enumerate(batch):
        if isinstance(message, CallIn):
            results[place] = untaken[message.token]
        elif isinstance(message, MachineEvent):
            results[place] = failures[message.provider]
    return results


def _caught(step: Callable[[], None]) -> Exception | None:
    try:
        step()
    except Exception as error:
        return error
    return None


def _take(ctx: Context, templates: TemplateSet, message: Message) -> None:
    match message:
        case Claim():
            reports.take_claim(ctx, templates, message)
        case Unlisted():
            reports.take_unlisted(ctx, templates, message)
        case Report():
            agents.take_report(ctx, templates, message)
        case Marker():
            reports.take_marker(ctx, message)
        case _:
            raise BadInput(f"a {type(message).__name__} message does not belong on the events queue")


def _refresh(ctx: Context, templates: TemplateSet, provider: str, events: Sequence[MachineEvent]) -> None:
    ids = {node_id(provider, event.machine): event.machine for event in events}
    warnings = {node_id(provider, event.machine): event.reclaim_at for event in events if event.reclaim_at}
    nodes = ctx.store.get_many(Node, ids)

    def warn(node: Node, _: Pool, __: float) -> Node:
        return sightings.warned(node, warnings[node.id]) if node.id in warnings else node

    # Only the event holds a warning, so it is stored even if the cloud cannot be read.
    warned = ledger.update_nodes(ctx, templates, [nodes[id] for id in warnings if id in nodes], warn)
    nodes |= {node.id: node for node in warned}
    reading = Reading(ctx.now())
    machines = observe.describe(ctx, provider, list(ids.values()), nodes.values())
    now = ctx.now()
    verdicts = [
        (node, sightings.seen(node, machines[node.id], reading, templates.policy_of(node.template), now))
        for node in nodes.values()
        if node.id in machines
    ]
    # Failures wait for the pass, which sees the whole pool and can tell whether the brake should hold.
    sure = [(old, new) for old, new in verdicts if not brake.is_judgement(old, new)]
    stored = ledger.store_verdicts(ctx, templates, sure)
    ledger.send_marked(ctx, stored)
    found = [machine for id, machine in machines.items() if id not in nodes]
    new = enrol.enrol_found(ctx, templates, provider, found)
    moved = [node for node in stored if node.state is not nodes[node.id].state]
    if any(node.dns_name and node.state is not NodeState.BOOTING for node in moved):
        names.publish(ctx)
    for request_id in dict.fromkeys(node.request for node in (*moved, *new) if node.request):
        progress.nudge(ctx, templates, request_id)
