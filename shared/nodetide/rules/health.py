"""Which nodes need a person. The alarms count these, and `doctor` names them."""

from collections.abc import Iterable, Mapping, Sequence
from operator import attrgetter
from typing import NamedTuple

from nodetide import plugins
from nodetide.model.agent import Agent
from nodetide.model.budget import Budget
from nodetide.model.health import Health
from nodetide.model.machine import GONE
from nodetide.model.node import IN_SERVICE, Node, NodeState, Owner, SchedulerTraits, Way
from nodetide.model.pause import Pause, Paused
from nodetide.model.pool import Pool, Watch
from nodetide.model.sequences import grouped
from nodetide.model.template import DAY, Policy, TemplateSet
from nodetide.rules.demand.agents import waste
from nodetide.rules.demand.agents.reports import is_silent
from nodetide.rules.ending import barriers, budgets, conditions, limits, pauses
from nodetide.rules.ending.calls import is_stuck
from nodetide.rules.launch import breaker, defects
from nodetide.rules.lifecycle.observations import is_untagged

FORGOTTEN_AFTER = DAY
MOST_COPIES = 2000  # That are remembered, in a record of bounded size.


class Troubles(NamedTuple):
    stuck: list[Node]
    blocked: list[Node]  # Their terminations have been pending for long.
    strays: list[Node]
    untagged: list[Node]
    held: list[Node]
    unattended: list[Node]
    over_budget: list[Node]  # Their budget is spent, and they are not drained.
    impaired: list[Node]
    retiring: list[Node]
    adopted: list[Node]  # Their scheduler has yet to report them.
    copies: list[str]
    silent_agents: set[Owner]  # An agent is expected for as long as its scheduler has machines.


def troubles(
    nodes: Iterable[Node],
    templates: TemplateSet,
    agents: Mapping[str, Agent],
    watch: Watch,
    spent: Sequence[Budget],
    now: float,
) -> Troubles:
    copies = [id for id, seen_at in watch.copies.items() if seen_at >= (watch.last_pass or 0)]
    found, tick = Troubles([], [], [], [], [], [], [], [], [], [], copies, set()), watch.tick
    live = (node for node in nodes if node.state is not NodeState.TERMINATED)
    for name, alike in grouped(live, attrgetter("template")).items():
        policy, serving = templates.policy_of(name), [node for node in alike if node.state in IN_SERVICE]
        for node in (n for n in alike if n.state not in IN_SERVICE and is_stuck(n, policy, tick, now)):
            is_kept = node.kept_by and not node.exit.call_error and node.machine.state not in GONE
            (found.held if is_kept else found.stuck).append(node)
        found.blocked.extend(node for node in serving if _is_blocked(node, watch, now))
        found.over_budget.extend(node for node in serving if spent and budgets.runs_on(node, spent))
        found.strays.extend(node for node in serving if node.stray)
        found.impaired.extend(node for node in serving if conditions.is_impaired(node, policy, now))
        found.retiring.extend(node for node in serving if node.machine.condition.retires_at)
        found.adopted.extend(node for node in serving if node.boot.awaits_scheduler)
        found.untagged.extend(node for node in serving if is_untagged(node, policy, now))
        for owner, own in grouped(serving, attrgetter("owner")).items():
            traits, agent = plugins.traits(own[0].owner), agents.get(owner) or Agent(id=owner)
            wasted = {node.id for node in waste.wasted(own, agent, policy)} if traits.has_agent else ()
            found.held.extend(n for n in own if n.id in wasted or _is_held(n, traits, policy, now))
            if not traits.has_agent:
                heard_at = watch.heard_at.get(owner, 0)
                found.unattended.extend(n for n in own if _is_unattended(n, traits, policy, heard_at, now))
            elif is_silent(agent, tick, now):
                found.silent_agents.add(own[0].owner)
    return found


def counted(
    found: Troubles, pools: Sequence[Pool], paused: Sequence[Pause], templates: TemplateSet
) -> Health:
    latched, known = {pool.id for pool in pools if pool.brake.latched_at is not None}, templates.templates

    def has_other_cause(node: Node) -> bool:
        pause = pauses.in_force(paused, Paused.TERMINATIONS, node.template)
        return node.keep_alive or node.template in latched or pause is not None

    # One that is cut off and held by the brake has the brake's alarm.
    impaired = (n for n in found.impaired if not (n.machine.condition.unreachable and n.template in latched))
    return Health(
        stuck_terminations=len(found.stuck),
        latched_brakes=len(latched),
        open_breakers=sum(
            breaker.is_open(pool.breaker, known[pool.id]) or bool(defects.why_unusable(pool, known[pool.id]))
            for pool in pools
            if pool.id in known
        ),
        blocked_claims=sum(not has_other_cause(node) for node in found.blocked),
        strays=len(found.strays) + len(found.untagged) + len(found.copies),
        silent_agents=len(found.silent_agents),
        held_machines=len(found.held),
        impaired_machines=len({node.id for node in (*impaired, *found.retiring)}),
        unattended_machines=len({node.id for node in (*found.unattended, *found.over_budget)}),
        lost_table=sum(pause.lost_table for pause in paused),
        paused_terminations=sum(pause.what is Paused.TERMINATIONS for pause in paused),
    )


def copies_after(known: Mapping[str, float], seen: Sequence[str], now: float) -> dict[str, float]:
    """They are remembered for longer than the attempt that shows them to be copies stays in the table."""
    recent = {id: at for id, at in known.items() if now - at < DAY} | dict.fromkeys(seen, now)
    return dict(sorted(recent.items(), key=lambda item: -item[1])[:MOST_COPIES])


def _is_blocked(node: Node, watch: Watch, now: float) -> bool:
    usual = barriers.longest_wait(node, watch.tick) if barriers.is_moving(watch, now) else 0
    return node.exit.pending is not None and now - node.exit.pending.since > usual + 5 * watch.tick


def _is_held(node: Node, traits: SchedulerTraits, policy: Policy, now: float) -> bool:
    """Whether it bills, takes no work, and is kept from ending by something that has no deadline."""
    if node.boot.awaits_scheduler and not node.kept_by:
        return now - node.since > FORGOTTEN_AFTER
    if node.kept_by and node.machine.down_since is not None:
        return now - node.machine.down_since > policy.rejoin_timeout
    is_unreturned = node.drain is not None and not traits.has_agent
    return is_unreturned and now - node.exit.since > policy.retire_grace + policy.claim_timeout


def _is_unattended(node: Node, traits: SchedulerTraits, policy: Policy, heard_at: float, now: float) -> bool:
    """We cannot see its jobs, so we do not end it. `heard_at` is when its scheduler last sent anything."""
    if (claimed_at := node.boot.claimed_at) is None or node.kept_by:
        return False
    if traits.way is Way.ASKS:
        return now - max(heard_at, claimed_at) > policy.claim_timeout
    return now - claimed_at > FORGOTTEN_AFTER and not (node.expires_at or limits.end_of_life(node, policy))
