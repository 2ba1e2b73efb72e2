"""Which agents stand by, and what a take-over holds up. Pure."""

from collections.abc import Iterator

from nodetide.model.agent import Agent
from nodetide.model.words import about
from nodetide.operations.doctor.findings import Finding, State
from nodetide.rules.demand.agents import leadership


def of_agent(agent: Agent, now: float) -> Iterator[Finding]:
    check = f"standby {agent.id}"
    for standby in agent.lead.standbys.values():
        found = (
            f"{standby.sender} stands by, and was last heard {about(max(0.0, now - standby.heard_at))} ago"
        )
        if leadership.is_missing(standby, agent.interval, now):
            yield Finding(
                check, State.WARNING, found, "start it again; otherwise it is forgotten after a day"
            )
        else:
            yield Finding(check, State.OK, found)
    if (left := leadership.in_doubt_until(agent.lead) - now) > 0:
        found = f"{agent.lead.leader} has taken over, and no drain finishes for {about(left)}"
        yield Finding(check, State.WARNING, found, "that ends sooner if the agent that led before answers")
