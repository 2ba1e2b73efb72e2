"""When an agent's report counts, and when an agent is silent."""

from nodetide.model.agent import Agent
from nodetide.model.messages import Report
from nodetide.model.record import changed

SHORTEST_GAP = 10.0


def longest_gap(interval: float, tick: float) -> float:
    """A longer time between reports than this is a gap, which no clock runs across."""
    return max(3 * interval, 3 * tick, SHORTEST_GAP)


def counts(report: Report, agent: Agent, tick: float, now: float) -> bool:
    """Whether a report is the leader's, fresh, and newer than the last."""
    fresh = now - report.after <= tick + longest_gap(report.interval, tick)
    return agent.lead.is_with(report.sender) and fresh and (report.after, report.sent_at) > agent.newest


def heard(agent: Agent, report: Report, tick: float, now: float) -> Agent:
    unbroken = now - agent.heard_at <= longest_gap(report.interval, tick)
    return changed(
        agent,
        heard_at=now,
        seen_at=report.after,
        unbroken_since=agent.unbroken_since if unbroken else now,
        interval=report.interval,
        misconfigured=report.misconfigured,
    )


def is_silent(agent: Agent, tick: float, now: float) -> bool:
    return now - agent.heard_at > longest_gap(agent.interval, tick)
