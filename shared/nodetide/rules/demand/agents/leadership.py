"""One of a scheduler's agents leads. Only it changes the scheduler, and only its reports count.

A take-over is safe at any moment, so the timing here decides only how soon one comes. An agent begins a
command only just after it has read that it leads, so a deposed one has at most one command under way. That
may reopen a host. No report shows a host drained until that agent has answered, or has had ample time.

An agent cannot write to the table, so one that does not lead sends a bid, and reconcile_status decides by its
own clock. A take-over begins a new term, and a report counts only if it names the leader and its term. A
deposed agent answers by bidding in the new term. A report is ordered among Slurm's power-ups by the newest
one that its agent had read, since the programs may run on another host.
"""

from nodetide import commands
from nodetide.model.agent import Agent
from nodetide.model.lead import Lead, Sender, Standby
from nodetide.model.messages import Bid, Report
from nodetide.model.pool import Watch
from nodetide.model.record import changed
from nodetide.model.template import DAY, MINUTE
from nodetide.rules.demand.agents.reports import longest_gap

FRESH_FOR = 5.0  # Seconds, from the start of an agent's read of the lead, in which it may begin a command.
CHECK_IN = 10 * MINUTE  # Between a standby's messages.
MOST_STANDBYS = 10


def in_doubt_until(lead: Lead) -> float:
    return max(lead.deposed.values(), default=0.0)


def is_sole(report: Report, lead: Lead) -> bool:
    """Whether no other agent could open a host after this report's look."""
    return not lead.deposed or report.after > in_doubt_until(lead)


def after_report(agent: Agent, report: Report, tick: float, now: float) -> Lead:
    """For a report that counts."""
    if agent.lead.leader.id or not report.sender.id:
        deposed = {} if is_sole(report, agent.lead) else agent.lead.deposed
        standbys = {id: one for id, one in agent.lead.standbys.items() if now - one.heard_at < DAY}
        return changed(agent.lead, deposed=deposed, standbys=standbys)
    return _led_by(report.sender, agent, tick, now)


def _led_by(sender: Sender, agent: Agent, tick: float, now: float) -> Lead:
    lead = agent.lead
    until = now + FRESH_FOR + commands.TIMEOUT + 2 * longest_gap(0, tick)
    deposed = lead.deposed | {lead.leader.id: until} if lead.leader.id or agent.heard_at else lead.deposed
    return Lead(
        leader=sender,
        since=now,
        standbys={id: one for id, one in lead.standbys.items() if id != sender.id},
        deposed={id: at for id, at in deposed.items() if id != sender.id and at > now - longest_gap(0, tick)},
    )


def may_take_over(sender: Sender, agent: Agent, interval: float, tick: float, now: float) -> bool:
    lead, heard_at = agent.lead, max(agent.heard_at, agent.lead.since)
    has_left = lead.left_at > agent.newest[1]
    is_silent = bool(heard_at) and now - heard_at > longest_gap(agent.interval or interval, tick)
    # As after a reboot. One that is known already is another container, which has the same host name.
    is_new = sender.id not in lead.standbys and sender.id not in lead.deposed
    return has_left or is_silent or (sender.first and is_new and sender.host == lead.leader.host)


def has_news(sender: Sender, agent: Agent, interval: float, watch: Watch) -> bool:
    """Whether an agent that does not lead should send a bid. It tells the time by the last pass."""
    known, by_now = agent.lead.standbys.get(sender.id), (watch.last_pass or 0.0) + watch.tick
    is_due = (
        known is None or known.sender.term != sender.term or by_now - watch.tick - known.heard_at > CHECK_IN
    )
    return is_due or may_take_over(sender, agent, interval, watch.tick, by_now)


def after_bid(agent: Agent, bid: Bid, term: str, tick: float, now: float) -> Agent:
    """`term` is a new one, for a take-over."""
    lead, sender = agent.lead, bid.sender
    if sender.term != lead.leader.term:
        return agent
    if sender.id == lead.leader.id:
        return (
            changed(agent, lead=changed(lead, left_at=max(lead.left_at, bid.sent_at)))
            if bid.leaving
            else agent
        )
    is_fresh = now - bid.after <= tick + longest_gap(bid.interval, tick)
    if is_fresh and not bid.leaving and may_take_over(sender, agent, bid.interval, tick, now):
        # Reports are ordered by their sender's clock, so the order begins anew.
        return changed(agent, lead=_led_by(changed(sender, term=term), agent, tick, now), newest=(0.0, 0.0))
    if sender.id in lead.deposed:  # It has read of this term, so its last round is over.
        lead = changed(lead, deposed=lead.deposed | {sender.id: min(now, lead.deposed[sender.id])})
    return changed(agent, lead=changed(lead, standbys=_standbys(lead, bid, now)))


def _standbys(lead: Lead, bid: Bid, now: float) -> dict[str, Standby]:
    known = lead.standbys.get(bid.sender.id)
    others = [one for one in lead.standbys.values() if one is not known]
    if bid.stays:
        is_noted = known and known.sender == bid.sender and now - known.heard_at < CHECK_IN
        others.append(known if known and is_noted else Standby(sender=bid.sender, heard_at=now))
    return {one.sender.id: one for one in sorted(others, key=lambda one: one.heard_at)[-MOST_STANDBYS:]}


def is_missing(standby: Standby, interval: float, now: float) -> bool:
    return now - standby.heard_at > 3 * max(CHECK_IN, interval)
