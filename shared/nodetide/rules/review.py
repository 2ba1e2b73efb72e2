"""What a pass concludes of one node: its new facts, and every intent that the rules have for it."""

from collections.abc import Mapping, Sequence, Set
from typing import NamedTuple

from nodetide.model.agent import Agent
from nodetide.model.ending import Intent
from nodetide.model.machine import Machine
from nodetide.model.node import IN_SERVICE, Node, NodeState, Proposal
from nodetide.model.pool import Pool
from nodetide.model.template import MINUTE, Policy, TemplateSet
from nodetide.rules.demand.agents import deadlines
from nodetide.rules.demand.agents.reports import is_silent
from nodetide.rules.ending import budgets, conditions, limits, pending, retirements
from nodetide.rules.lifecycle import observations
from nodetide.rules.lifecycle.observations import Listing
from nodetide.rules.money.allowances import Purse


class PassInputs(NamedTuple):
    """What a pass has read, besides the nodes."""

    templates: TemplateSet
    agents: Mapping[str, Agent]
    heard_at: Mapping[str, float]  # By scheduler.
    listings: Mapping[str, Listing] = {}  # By provider.
    machines: Mapping[str, Machine] = {}  # By node id.
    cancelled: Set[str] = frozenset()  # Requests.
    confirmed: Set[str] = frozenset()  # Pending terminations, for which no message can be on its way.
    tick: float = MINUTE
    pool: Pool = Pool(id="")  # The node's.
    purses: Sequence[Purse] = ()


def reviewed(node: Node, inputs: PassInputs, policy: Policy, now: float) -> Proposal:
    intents: tuple[Intent, ...] = ()
    template = inputs.templates.templates.get(node.template)
    if listing := inputs.listings.get(node.provider):
        if machine := inputs.machines.get(node.id):
            agent = inputs.agents.get(node.owner) if machine.shutdown else None
            live = None if agent and is_silent(agent, inputs.tick, now) else agent
            node, intents = observations.seen(node, machine, listing, policy, now, live)
        else:
            node, intents = observations.absent(node, listing, policy, now)
    if node.state not in IN_SERVICE:
        if node.purpose.request in inputs.cancelled and node.has_recovered:
            intents += pending.cancelled(node, now).intents
        elif node.state is NodeState.STOPPED:
            intents += limits.of_warm_machine(node, template, inputs.pool, now)
        return Proposal(node, intents)
    if node.exit.intent:
        node = budgets.lifted(node, inputs.purses, now)
    if node.exit.intent or node.machine.condition.retires_at:
        node, by_cloud = conditions.reviewed(node, policy, now)
        intents += by_cloud
    node, replacements = retirements.reviewed(node, template, inputs.pool, now)
    intents += limits.reached(node, policy, now) + replacements
    # An adopted node has its request from a tag, and may have been restarted for another since.
    if node.purpose.request in inputs.cancelled and node.purpose.attempt:
        node, cancels = pending.cancelled(node, now)
        intents += cancels
    if agent := inputs.agents.get(node.owner):
        intents += deadlines.overdue(node, agent, policy)
    node, notices = limits.notice(node, policy, now)
    intents += notices
    waiting, node = (
        node.exit.pending,
        pending.reviewed(node, policy, agent, inputs.heard_at.get(node.owner, 0), now),
    )
    if node.id in inputs.confirmed and node.exit.pending == waiting:
        intents += pending.confirmed(node, policy)
    return Proposal(node, (*intents, node.exit.intent) if node.exit.intent else intents)
