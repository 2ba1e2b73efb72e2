"""The stack at a glance."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from nodetide.client import Client
from nodetide.model.agent import Agent
from nodetide.model.ending import EndReason
from nodetide.model.node import Node, NodeState
from nodetide.model.pause import Pause
from nodetide.model.pool import Breaker, Cluster, Pool, Watch
from nodetide.model.request import Attempt, Request, RequestState
from nodetide.model.spares import Spares
from nodetide.model.status import BudgetStatus, RequestStatus, TemplateStatus
from nodetide.model.template import HOUR, MINUTE, ClusterPolicy, Policy, TemplateSet
from nodetide.model.usage import NOTHING, Usage
from nodetide.rules.demand.agents import joins
from nodetide.rules.demand.agents.reports import is_silent
from nodetide.rules.ending.budgets import spent
from nodetide.rules.ending.reasons import is_failure
from nodetide.rules.health import Troubles, troubles
from nodetide.rules.launch import cooldowns, outlook, status
from nodetide.rules.launch.caps import Caps, template_status
from nodetide.rules.lifecycle import observations, replacement
from nodetide.rules.money import statuses
from nodetide.workflows import catalog, spending
from nodetide.workflows.writing import read

RECENT = HOUR
USUAL_BOOT = 5 * MINUTE
LOSSES = (
    *filter(is_failure, EndReason),
    EndReason.UNCLAIMED,
    EndReason.STRAY,
    EndReason.SCHEDULER_LOST,
    EndReason.POWERED_OFF,
)


class Cooling(NamedTuple):
    what: str  # provider/market/type/place
    until: float
    message: str


class Overview(NamedTuple):
    at: float
    last_pass: float | None
    pass_is_late: bool
    caps: ClusterPolicy
    used: Usage
    templates: Sequence[TemplateStatus]
    breakers: Mapping[str, Breaker]  # By template.
    states: Mapping[str, Counter[NodeState]]  # By template, and also for one that has been removed.
    open_requests: Sequence[RequestStatus]
    failed_requests: Sequence[RequestStatus]  # Those of the last hour, newest first, as are the nodes.
    lost_nodes: Sequence[Node]
    slow_boots: Sequence[Node]  # Oldest first.
    slow_joins: Sequence[Node]  # They run, and their hosts have never been usable.
    troubles: Troubles
    kept: int
    cooling: Sequence[Cooling]
    pauses: Sequence[Pause]
    agents: Sequence[Agent]
    silent_agents: Sequence[str]
    pushed: TemplateSet
    live: Sequence[Node]
    nodes: int  # Ended ones too.
    usage: Mapping[str, Usage]  # By template.
    outlooks: Mapping[str, outlook.Outlook]
    providers: Sequence[str]
    watch: Watch
    rollouts: Mapping[str, replacement.Replacement]  # By template, if any of its machines is to be replaced.
    budgets: Sequence[BudgetStatus]
    budget_trouble: str  # Why a budget is uncounted or estimated.
    unreadable: int  # Records, of which the rest takes no account.

    def spares(self) -> list[tuple[str, str, Spares]]:
        """By template and scheduler, where any are wanted. What a silent agent had may be days old."""
        fresh = (agent for agent in self.agents if agent.id not in self.silent_agents)
        return [(name, agent.id, one) for agent in fresh for name, one in agent.spares.items() if one.wanted]


def overview(client: Client) -> Overview:
    store, now = client.store, client.now()
    current, templates = catalog.load(store)
    watch, cluster = read(store, Watch()), read(store, Cluster())
    caps = Caps(templates.cluster, {pool.id: pool for pool in store.list(Pool)}, cluster.pauses, now=now)
    spend = spending.stored(store, templates)
    caps = catalog.with_money(caps, store, templates, now, spend)
    requests = sorted(store.list(Request), key=lambda request: request.created_at)
    unfinished = [request for request in requests if request.ended_at is None]
    attempts = {request.id: store.list(Attempt, f"{request.id}/") for request in unfinished}
    nodes = {node.id: node for node in store.list(Node)}
    live = [node for node in nodes.values() if node.state is not NodeState.TERMINATED]
    states: dict[str, Counter[NodeState]] = defaultdict(Counter)
    for node in live:
        states[node.template][node.state] += 1
    agents = client.agents()
    lost = [node for node in nodes.values() if _was_lost(node) and now - node.since < RECENT]
    return Overview(
        at=now,
        last_pass=watch.last_pass,
        pass_is_late=now - (watch.last_pass or 0) > observations.longest_gap(watch.tick),
        caps=templates.cluster,
        used=sum((pool.used for pool in caps.pools.values()), NOTHING),
        templates=[template_status(item, caps, now) for item in templates.templates.values()],
        breakers={pool.id: pool.breaker for pool in caps.pools.values()},
        states=states,
        open_requests=[status.of_launch(request, attempts[request.id], nodes) for request in unfinished],
        failed_requests=[status.of_launch(r, (), {}) for r in reversed(requests) if _has_just_failed(r, now)],
        lost_nodes=sorted(lost, key=lambda node: -node.since),
        slow_boots=sorted(
            (node for node in live if _boots_slowly(node, templates.policy_of(node.template), now)),
            key=lambda node: node.since,
        ),
        slow_joins=[n for n in live if _joins_slowly(n, templates.policy_of(n.template), now)],
        troubles=troubles(
            live, templates, {agent.id: agent for agent in agents}, watch, spent(caps.purses), now
        ),
        kept=sum(node.keep_alive for node in live),
        cooling=[
            Cooling(what, cooldowns.ends_at(cooldown), cooldown.message)
            for what, cooldown in sorted(cluster.cooldowns.items())
            if now < cooldowns.ends_at(cooldown)
        ],
        pauses=cluster.pauses,
        agents=agents,
        silent_agents=[agent.id for agent in agents if is_silent(agent, watch.tick, now)],
        pushed=templates,
        live=live,
        nodes=len(nodes),
        usage={pool.id: pool.used for pool in caps.pools.values()},
        outlooks=outlook.of_all(templates, caps, now),
        providers=sorted({*current.watched(now), *watch.lags, *(node.provider for node in live)}),
        watch=watch,
        rollouts=replacement.of_all(live, templates, caps.pools, cluster.pauses, now),
        budgets=statuses.of_all(templates, caps, spend, now),
        budget_trouble=spend.trouble,
        unreadable=len({*store.met, *watch.unreadable}),
    )


def _was_lost(node: Node) -> bool:
    return node.reason in LOSSES or (node.reason is not None and node.boot.failed_to_join)


def _boots_slowly(node: Node, policy: Policy, now: float) -> bool:
    usual = min(USUAL_BOOT, policy.boot_timeout / 2)
    return node.state is NodeState.BOOTING and not node.machine.queued and now - node.since > usual


def _joins_slowly(node: Node, policy: Policy, now: float) -> bool:
    is_slow = now - (node.ready_at or now) > min(USUAL_BOOT, policy.rejoin_timeout / 2)
    return (is_slow or node.host.rejected) and joins.is_joining(node)


def _has_just_failed(request: Request, now: float) -> bool:
    failed = request.state is RequestState.COMPLETE_WITH_ERROR and not request.cancelled
    return failed and now - (request.ended_at or 0) < RECENT and not request.withdrawn
