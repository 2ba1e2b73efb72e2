"""Bids in any order, late and repeated."""

import random

import pytest

from nodetide.model.agent import Agent
from nodetide.model.lead import Lead, Sender
from nodetide.model.messages import Bid, Report
from nodetide.model.node import Owner
from nodetide.model.record import changed
from nodetide.rules.demand.agents import leadership, reports

TICK = 60.0
AGENTS = [Sender(id=id, host=id[0], first=id != "b2") for id in ("a1", "a2", "b1", "b2")]


@pytest.mark.parametrize("seed", range(20))
def test_a_report_shows_a_drain_only_after_each_deposed_agent_has_answered_or_had_its_time(seed):
    rng, now, sent = random.Random(seed), 1000.0, []
    agent = Agent(id="slurm", heard_at=now, lead=Lead(leader=AGENTS[0]))
    unanswered, terms = {}, [""]  # By id: when it was deposed, and the number of the term that followed.
    for step in range(200):
        now += rng.expovariate(1 / 40)
        before, sender = agent.lead.leader, changed(rng.choice(AGENTS), term=agent.lead.leader.term)
        common = {"sent_at": now, "scheduler": Owner.SLURM, "sender": sender, "after": now, "interval": 20}
        sent.append(Bid(**common, leaving=rng.random() < 0.1))
        bid = rng.choice(sent[-5:])
        agent = leadership.after_bid(agent, bid, f"t{step}", TICK, now)
        if terms.index(bid.sender.term) >= unanswered.get(bid.sender.id, (0, 0))[1]:
            unanswered.pop(bid.sender.id, None)
        if agent.lead.leader != before:
            unanswered[before.id] = (now, len(terms))
            terms.append(agent.lead.leader.term)
        report = Report(**common, report="r")
        if rng.random() < 0.5 and reports.counts(report, agent, TICK, now):
            assert (sender.id, sender.term) == (agent.lead.leader.id, terms[-1])
            agent = changed(agent, lead=leadership.after_report(agent, report, TICK, now), heard_at=now)
            if leadership.is_sole(report, agent.lead):
                assert all(now - at > 6 * TICK for at, _ in unanswered.values())
    assert len(terms) > 3
