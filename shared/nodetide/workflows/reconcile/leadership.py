"""Taking the word of an agent that stands by, or stops."""

import logging

from nodetide import plugins
from nodetide.model.agent import Agent
from nodetide.model.errors import BadInput
from nodetide.model.messages import Bid
from nodetide.rules.demand.agents import leadership
from nodetide.workflows.context import Context
from nodetide.workflows.writing import update

log = logging.getLogger(__name__)


def take_bid(ctx: Context, bid: Bid) -> None:
    if not plugins.traits(bid.scheduler).has_agent or not bid.sender.id:
        raise BadInput(
            f"a bid needs a scheduler with an agent, and that agent's id; it names {bid.scheduler}"
        )
    term = ctx.token()[:16]
    agent = update(
        ctx.store,
        Agent(id=bid.scheduler),
        lambda old: leadership.after_bid(old, bid, term, ctx.tick, ctx.now()),
    )
    if agent.lead.leader.term == term:
        log.warning("%s takes over as the agent for %s", bid.sender, bid.scheduler)
