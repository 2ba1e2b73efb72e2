"""When an agent's report counts, and when an agent is silent.

A stack that is slow over its reports takes one at a time, and passes over those that come meanwhile.
Otherwise each would be overtaken before it was applied, and they would keep every worker from other events.
"""

from nodetide.model.agent import Agent
from nodetide.model.messages import Report
from nodetide.model.record import changed

SHORTEST_GAP = 10.0
SLOW = 5.0  # Seconds for one report.
LONGEST_TURN = 120.0  # A report's function may have died, and on AWS it lives no longer.


def longest_gap(interval: float, tick: float) -> float:
    """A longer time between reports than this is a gap, which no clock runs across."""
    return max(3 * interval, 3 * tick, SHORTEST_GAP)


def counts(report: Report, agent: Agent, tick: float, now: float) -> bool:
    """Whether a report is the leader's, fresh, and newer than the last, which has had its turn."""
    if now < agent.taken_at + min(2 * agent.took, LONGEST_TURN) and agent.took:
        return False
    fresh = now - report.after <= tick + longest_gap(report.interval, tick)
    return agent.lead.is_with(report.sender) and fresh and (report.after, report.sent_at) > agent.newest


def heard(agent: Agent, report: Report, tick: float, now: float) -> Agent:
    unbroken = now - agent.heard_at <= longest_gap(report.interval, tick)
    return changed(
        agent,
        taken_at=0.0,
        took=now - agent.taken_at if agent.taken_at and now - agent.taken_at >= SLOW else 0.0,
        heard_at=now,
        seen_at=report.after,
        unbroken_since=agent.unbroken_since if unbroken else now,
        interval=report.interval,
        misconfigured=report.misconfigured,
    )


def after_turn(agent: Agent, taken_up: Agent, took: float) -> Agent:
    """After a report that took so long, and may have been overtaken, have failed or have run out of time."""
    if agent.newest == taken_up.newest:
        agent = changed(agent, taken_at=0.0)
    return changed(agent, took=took) if took >= SLOW and took > 2 * agent.took else agent


def is_silent(agent: Agent, tick: float, now: float) -> bool:
    return now - agent.heard_at > longest_gap(agent.interval, tick)
