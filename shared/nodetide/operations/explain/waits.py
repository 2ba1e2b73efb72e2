"""What a machine or a request waits for, and until when. The deadlines are the rules' own. Pure."""

import math
from collections.abc import Iterator, Sequence

from nodetide import plugins
from nodetide.model.agent import Agent
from nodetide.model.application import ApplicationState
from nodetide.model.ending import Intent
from nodetide.model.machine import MachineState
from nodetide.model.node import IN_SERVICE, Node, NodeState, Way
from nodetide.model.pause import Paused
from nodetide.model.pool import Pool
from nodetide.model.request import Attempt, Request
from nodetide.model.sequences import grouped
from nodetide.model.status import RequestStatus
from nodetide.model.template import Policy, StrayNodes
from nodetide.model.words import about, plural, span
from nodetide.operations.explain import words
from nodetide.operations.explain.story import Awaited, Present
from nodetide.rules import isolation
from nodetide.rules.demand.agents import deadlines, joins, spare_nodes
from nodetide.rules.demand.agents.reports import is_silent
from nodetide.rules.demand.asks import claims
from nodetide.rules.demand.watches import stalls
from nodetide.rules.ending import budgets, conditions, limits, marks, pauses
from nodetide.rules.ending.calls import is_due
from nodetide.rules.ending.permit import KEEPERS, Answer, Decision, Guard, permit
from nodetide.rules.ending.reasons import meaning
from nodetide.rules.launch import requests
from nodetide.rules.lifecycle import boots, observations
from nodetide.rules.lifecycle.observations import Listing
from nodetide.rules.review import PassInputs, reviewed
from nodetide.workflows.nodes import guards_of

_RELEASES = {
    Guard.PAUSE: "terminations to be resumed",
    Guard.KEEP_ALIVE: "an operator to return it, or its keep-alive mark to be lifted",
    Guard.ADOPTION: "its scheduler to report it, or an operator to return it",
    Guard.BRAKE: "the brake to be released",
    Guard.BUDGET: "other machines to finish draining",
    Guard.ROLLOUT: "a new machine of its template to be launched, and to join",
    Guard.JOB: "its job to finish, or an operator to return it",
    Guard.AGENT: "a report from the agent",
    Guard.DEBUGGING: "you to look at it",
    Guard.OWNERSHIP: "the cloud to show it with this stack's tag",
}


def of_node(node: Node, present: Present) -> Iterator[Awaited]:
    policy, traits = present.templates.policy_of(node.template), plugins.traits(node.owner)
    agent = present.agents.get(node.owner) or Agent(id=node.owner)
    for intent, decision in answers(node, present):
        if decision.answer is Answer.HOLD and decision.guard:
            until = node.keep_until if decision.guard is Guard.DEBUGGING else None
            cause = (
                f"it is to end because {meaning(intent.reason).wording}, and is held because {decision.why}"
            )
            yield Awaited(f"{_RELEASES[decision.guard]} ({cause})", until, "it is ended" if until else "")
            break
    else:
        if node.state is NodeState.TERMINATING:
            yield _ending(node)
    match node.state:
        case NodeState.BOOTING:
            yield _boot(node, policy)
        case NodeState.READY if node.exit.pending is None:
            until = deadlines.join_by(node, agent, policy) if traits.has_agent else node.boot.claim_by
            yield Awaited(f"{traits.title} to take it", until, _ends("claimTimeout", policy.claim_timeout))
        case NodeState.CLAIMED | NodeState.DRAINING:
            yield _in_use(node, agent, policy, present.now)
        case NodeState.STOPPED:
            age = policy.warm_pool.max_age
            yield Awaited("a request to restart it", node.since + age, _ends("the warm pool's maxAge", age))
        case NodeState.TERMINATED if claims.is_held(node):
            yield Awaited(f"{traits.title} to give its host back; getReturnRequests tells it to")
    if node.state in IN_SERVICE:
        yield from _troubles(node, policy)
        yield from _limits(node, policy)


def answers(node: Node, present: Present) -> list[tuple[Intent, Decision]]:
    """What the permit says now of each intent that the rules have for the machine as it was last seen."""
    templates, watch, now = present.templates, present.watch, present.now
    policy, agent = templates.policy_of(node.template), present.agents.get(node.owner)
    pool = present.pools.get(node.template) or Pool(id=node.template)
    if is_due(node, math.inf):
        intents: Sequence[Intent] = (marks.standing(node),)
    else:
        listing = Listing(watch.last_pass or 0, watch.complete_since.get(node.provider))
        shown = {} if node.machine.missing_since else {node.id: observations.last_seen(node)}
        inputs = PassInputs(
            templates, present.agents, watch.heard_at, {node.provider: listing}, shown, tick=watch.tick
        )
        intents = reviewed(node, inputs._replace(pool=pool, purses=present.purses), policy, now).intents
        intents = (*budgets.reached(node, budgets.spent(present.purses)), *intents)
    live = agent if agent and not is_silent(agent, watch.tick, now) else None
    guards = guards_of(node, templates, pool, (*present.pauses, *templates.holds), live, now)
    return [(intent, permit(node, intent, guards)) for intent in intents]


def _ends(key: str, seconds: float) -> str:
    return f"it is ended, by {key} ({span(seconds)})"


def _boot(node: Node, policy: Policy) -> Awaited:
    until = boots.deadline(node, policy)
    if node.machine.queued:
        then = _ends("siteQueueTimeout", until - boots.began(node))
        return Awaited("its turn in the other site's queue", until, then)
    if boots.lacks_only_call(node):
        what = "its user data to finish and call in"
    else:
        what = f"the cloud to show it running, with an address (it shows {node.machine_state})"
    return Awaited(what, until, _ends("bootTimeout", policy.boot_timeout))


def _in_use(node: Node, agent: Agent, policy: Policy, now: float) -> Awaited:
    traits = plugins.traits(node.owner)
    if node.boot.awaits_scheduler:
        return Awaited(
            f"{traits.title} to report it, which ends its adoption; until then only a return ends it"
        )
    if (until := deadlines.join_by(node, agent, policy)) is not None:
        if node.host.rejected:
            return Awaited(f"the next pass and report, which end it, since {traits.title} has rejected it")
        verb = "join" if joins.has_yet_to_join(node) else "come back to"
        then = _ends("rejoinTimeout", policy.rejoin_timeout)
        return Awaited(f"its host to {verb} {traits.title}", until, then)
    if node.drain:
        what = "its jobs to finish" if traits.has_agent else f"{traits.title} to return it"
        what += ", and the agent that led before to answer or be given up" if agent.lead.deposed else ""
        what += f" (it drains because {meaning(node.drain.reason).wording})"
        if (limit := policy.drain_timeout) is None or node.keep_alive:
            return Awaited(what)
        return Awaited(what, limits.end_of_drain(node, limit), _ends("drainTimeout", limit))
    if spare_nodes.is_spare(node, agent):
        return Awaited(f"a job (it is a spare, kept ready by policy.spare: {policy.at(now).spare})")
    if (left := deadlines.idle_left(node, agent, policy, now)) is not None:
        then = f"it may be drained, by idleTimeout ({span(policy.at(now).idle_timeout)})"
        return Awaited("a job", now + left, then)
    if node.stray:
        is_ended = node.claim.stray and policy.stray_nodes is StrayNodes.TERMINATE
        fate = "is then ended" if is_ended else "runs on until it is returned"
        return Awaited(f"{traits.title} to list it again; it is a stray, and {fate}")
    if node.kept_by:
        return Awaited(f"{_RELEASES[Guard.KEEP_ALIVE]} ({KEEPERS[node.kept_by[0]]})")
    return Awaited(
        {
            Way.DIRECT: "somebody to return it",
            Way.ASKS: f"{traits.title} to return it",
            Way.POWERS: f"{traits.title} to power {node.power.name} down",
            Way.WATCHES: "its jobs to finish",
        }[traits.way]
    )


def _troubles(node: Node, policy: Policy) -> Iterator[Awaited]:
    settle = policy.settle_time
    if node.exit.pending:
        why = meaning(node.exit.pending.reason).wording
        yield Awaited(f"the events queue to deliver any message for it; it is then ended, because {why}")
    if node.machine.missing_since is not None:
        then = f"it counts as vanished, by settleTime ({span(settle)})"
        yield Awaited("the cloud to show it", node.machine.missing_since + settle, then)
    fault = node.machine.condition.fault
    if node.machine.down_since is not None:
        what = f"the cloud to show it running again ({fault or f'it shows {node.machine_state}'})"
        yield Awaited(what, node.machine.down_since + settle, _ends("settleTime", settle))
    elif (since := node.machine.impaired_since) is not None:
        what = f"it to pass the cloud's checks again ({fault})"
        if node.drain:
            yield Awaited(what)
        elif conditions.can_drain_for_fault(node):
            yield Awaited(what, since + settle, f"it is drained and ended, by settleTime ({span(settle)})")
        else:
            yield Awaited(f"{what}; it may be working, so it runs on until it is returned")


def _limits(node: Node, policy: Policy) -> Iterator[Awaited]:
    if node.machine.ends_at is not None:
        yield Awaited("the end of its wall time", node.machine.ends_at, "its cloud or site ends it")
    elif node.reclaim_at is not None:
        yield Awaited("the end of its spot warning", node.reclaim_at, "the cloud takes it back")
    if (retires_at := node.machine.condition.retires_at) is not None:
        what = "its scheduled retirement"
        if (traits := plugins.traits(node.owner)).way is Way.ASKS:
            what += f" ({traits.title} is told retireGrace, {span(policy.retire_grace)}, before it)"
        yield Awaited(what, retires_at, "the cloud stops or ends it")
    if node.expires_at is not None and not node.keep_alive:
        yield Awaited("the end of its time to live", node.expires_at, "it is ended")
    if (until := limits.end_of_life(node, policy)) is not None and not (node.keep_alive or node.drain):
        then = "it is ended" if plugins.traits(node.owner).way is Way.DIRECT else "it is drained"
        yield Awaited(f"the end of maxLifetime ({span(policy.max_lifetime or 0)})", until, then)


def _ending(node: Node) -> Awaited:
    if node.machine_state is MachineState.SHUTTING_DOWN:
        return Awaited("the cloud to finish shutting it down")
    if node.call_error:
        return Awaited(
            f"its termination, which is tried at each tick; the last try failed: {node.call_error}"
        )
    return Awaited("the cloud to end it")


def of_nodes(nodes: Sequence[Node], present: Present) -> Iterator[Awaited]:
    """The first wait of each, with those that are alike told once, and by the earliest deadline."""
    firsts = [wait for node in nodes if (wait := next(of_node(node, present), None))]
    for what, alike in grouped(firsts, lambda wait: wait.what).items():
        soonest = min(alike, key=lambda wait: wait.until or 0)
        yield soonest._replace(
            what=f"{plural(len(alike), 'machine')}, {'each of ' * (len(alike) > 1)}which waits for {what}"
        )


def of_request(
    request: Request, attempts: Sequence[Attempt], seen: RequestStatus, present: Present
) -> Iterator[Awaited]:
    if seen.application and seen.application.state is ApplicationState.QUEUED and request.ended_at is None:
        place = f"its turn (it is number {seen.application.queue_position} in the queue)"
        limits = {"queueTimeout": request.created_at + present.templates.cluster.queue_timeout}
        limits |= {"requestTimeout": request.deadline} if request.rate_limited_since is None else {}
        key = min(limits, key=limits.__getitem__)
        yield Awaited(place, limits[key], f"it fails, by {key}")
    elif seen.counts.requested:
        yield _launching(request, seen, present.now)
    for attempt in attempts:
        if attempt.open and attempt.error:
            yield Awaited(f"the machines of attempt {words.number(attempt)} to show, or to be ruled out")
    unfinished = (NodeState.BOOTING, NodeState.READY, NodeState.TERMINATING)
    yield from of_nodes([node for node in seen.nodes if node.state in unfinished], present)


def _launching(request: Request, seen: RequestStatus, now: float) -> Awaited:
    what = plural(seen.counts.requested, "more member" if request.application else "more unit")
    what += f" (the next try is in {about(request.retry_at - now)})" if request.retry_at > now else ""
    deadline = requests.end_rate_limit_wait(request, now).deadline
    if request.expires_at is not None and request.expires_at < deadline:
        return Awaited(what, request.expires_at, "its time to live runs out")
    outcome = "it is rolled back" if request.application else "it ends with what it has"
    return Awaited(what, deadline, f"{outcome}, by requestTimeout")


def _stalls(node: Node, present: Present) -> Iterator[str]:
    """The waiting jobs that did not start on a machine, or are keeping it."""
    agent = present.agents.get(node.owner)
    patience = present.templates.policy_of(node.template).rejoin_timeout
    own = [stall for stall in agent.stalls if stall.template == node.template] if agent else []
    if blocked := [one for one in stalls.blocked(own) if node.launched_at <= one.struck_at]:
        yield stalls.describe(blocked[0], present.now)
    if node.idle_since and (late := [one for one in own if stalls.is_unanswered(one, patience, present.now)]):
        yield stalls.describe_unanswered(late[0], present.now)


def hindrances(nodes: Sequence[Node], present: Present, launch: Request | None = None) -> Iterator[str]:
    """Why a deadline may pass with no effect."""
    live = [node for node in nodes if node.state is not NodeState.TERMINATED]
    watch, now = present.watch, present.now
    is_open = launch is not None and launch.ended_at is None
    wanted = (
        (present.templates.templates.get(one.template) for one in launch.groups) if launch and is_open else ()
    )
    providers = [*(node.provider for node in live), *(one.provider for one in wanted if one)]
    yield from isolation.outages(watch, providers, now)
    if (live or is_open) and now - (watch.last_pass or 0) > observations.longest_gap(watch.tick):
        yield 'passes have stopped, so no deadline is enforced; run "nodetide doctor"'
    for template in dict.fromkeys(node.template for node in live):
        if pause := pauses.in_force(present.pauses, Paused.TERMINATIONS, template):
            yield f"no deadline ends a machine while {pause}"
        if template in present.pools and present.pools[template].brake.latched_at:
            yield f'the brake of template "{template}" is latched, so none that is in use is ended as dead'
    spent = budgets.spent(present.purses)
    for name in dict.fromkeys(budget.name for node in live for budget in budgets.counting(node, spent)):
        yield f'budget "{name}" is spent, so what it is still charged is overshoot; see "nodetide budgets"'
    yield from dict.fromkeys(note for node in nodes for note in _stalls(node, present))
    for owner in dict.fromkeys(node.owner for node in live if plugins.traits(node.owner).has_agent):
        if is_silent(present.agents.get(owner) or Agent(id=owner), watch.tick, now):
            title = plugins.traits(owner).title
            yield f"the {title} agent is silent, so clocks that need its reports stand still"
