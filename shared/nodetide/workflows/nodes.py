"""The node writer. No other module writes a node, and this one takes every intent to the permit.

A node and its pool's counts always change in one atomic write.
"""

import logging
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property

from nodetide import plugins
from nodetide.model.agent import Agent
from nodetide.model.errors import Conflict
from nodetide.model.messages import MAX_REFS, Terminate
from nodetide.model.node import Node, NodeState, Proposal
from nodetide.model.pause import Pause
from nodetide.model.pool import Cluster, Pool
from nodetide.model.record import Record
from nodetide.model.sequences import chunks, grouped
from nodetide.model.template import Template, TemplateSet
from nodetide.ports import Store
from nodetide.rules.demand.agents import joins, spare_nodes
from nodetide.rules.demand.agents.reports import is_silent
from nodetide.rules.ending import calls, marks
from nodetide.rules.ending.permit import Guards
from nodetide.rules.launch import breaker, pools
from nodetide.rules.money import metering, prices
from nodetide.workflows.context import Context
from nodetide.workflows.set_aside import holds_of
from nodetide.workflows.writing import MOST_TRIES, as_stored, read

log = logging.getLogger(__name__)

NODES_A_WRITE = 95  # Leaves room for the pool, attempt, request and cluster that change with them.
MOST_SINGLY = 200  # Writes of one node each, which take a second or two together.

Rule = Callable[[Node, float], Node | Proposal]  # From a node and the time.
Change = tuple[Node | None, Node]  # Before and after. A new node has no before.


def guards_of(
    node: Node, templates: TemplateSet, pool: Pool, pauses: Sequence[Pause], agent: Agent | None, now: float
) -> Guards:
    """What the permit looks at for this node. `agent` is its scheduler's, unless that is silent."""
    agent = None if agent and node.id in agent.unseen else agent
    holds = [*holds_of([pool])]
    # Without the pool's counts, nobody knows whether its warm pool has a place.
    template = None if holds else templates.templates.get(node.template)
    template = template and prices.as_budgets_allow(template, node, templates.cluster.finance, now)
    return Guards(templates.policy_of(node.template), template, pool, (*pauses, *holds), agent, now)


class NodeWriter:
    """It reads the pauses and the agents once, when an intent first needs them, so make one for each step."""

    def __init__(self, ctx: Context, templates: TemplateSet, *, hurry: bool = True) -> None:
        """With `hurry`, terminate_nodes is told of what gets marked, which its timer would find later."""
        self._ctx, self._templates, self._hurry = ctx, templates, hurry

    @cached_property
    def pauses(self) -> Sequence[Pause]:
        return (*read(self._ctx.store, Cluster()).pauses, *self._templates.holds)

    @cached_property
    def live_agents(self) -> Mapping[str, Agent]:
        agents = self._ctx.store.list(Agent)
        return {one.id: one for one in agents if not is_silent(one, self._ctx.tick, self._ctx.now())}

    def guards(self, node: Node, pool: Pool, now: float) -> Guards:
        agent = self.live_agents.get(node.owner) if plugins.traits(node.owner).has_agent else None
        return guards_of(node, self._templates, pool, self.pauses, agent, now)

    def decided(self, answer: Node | Proposal, pool: Pool, now: float) -> Node:
        return metering.followed(self._permitted(answer, pool, now), now)

    def _permitted(self, answer: Node | Proposal, pool: Pool, now: float) -> Node:
        if isinstance(answer, Node):
            return answer
        if not answer.intents:
            return answer.node
        guards = self.guards(answer.node, pool, now)
        after = joins.judged(answer.node, marks.decided(answer, guards, self._ctx.notice), guards.agent)
        return spare_nodes.followed(answer.node, after, guards.agent, now) if guards.agent else after

    def update(self, nodes: Iterable[Node], rule: Rule) -> list[Node]:
        """Apply a rule to each node, and again to any that changes meanwhile. Returns those it changed."""
        done: list[Node] = []
        for template, alike in grouped(nodes, lambda node: node.template).items():
            for chunk in chunks(alike, NODES_A_WRITE):
                self._ctx.check_time()
                done += self._update_chunk(template, chunk, rule)
        self.send_marked(done)
        return done

    def note(self, nodes: Iterable[Node], rule: Rule) -> list[Node]:
        """As `update`, for where most changes are none that a pool counts, and so need no transaction,
        which would cost double. A pool only ever sways the permit between changes that it does count.
        """
        ctx, any_pool, now = self._ctx, Pool(id=""), self._ctx.now()
        changing = [node for node in nodes if self.decided(rule(node, now), any_pool, now) != node]
        done, rest, stale = [], changing[MOST_SINGLY:], []
        proven: set[tuple[str, str]] = set()
        ctx.store.announce(changing[:MOST_SINGLY])
        for before in changing[:MOST_SINGLY]:
            ctx.check_time()
            after = self.decided(rule(before, now := ctx.now()), any_pool, now)
            if pools.is_counted(before, after) or self._is_first_proof(before, after, proven):
                rest.append(before)
                continue
            try:
                commit(ctx.store, [(before, after)], any_pool, None, now)
                done.append(as_stored(after))
            except Conflict:
                stale.append(before.id)
        if stale:  # As they were, they would fail a whole transaction, which is billed all the same.
            rest += ctx.store.get_many(Node, stale).values()
        return done + self.update(rest, rule)

    def _is_first_proof(self, before: Node, after: Node, proven: set[tuple[str, str]]) -> bool:
        """Whether the breaker has yet to learn what this change proves. `proven` are the revisions so far."""
        if not breaker.proves(before, after) or (key := (after.template, after.purpose.revision)) in proven:
            return False
        proven.add(key)
        pool, template = (
            read(self._ctx.store, Pool(id=after.template)),
            self._templates.templates.get(after.template),
        )
        return pools.accounted(pool, before, after, template, self._ctx.now()) != pool

    def store(self, answers: Iterable[tuple[Node, Node | Proposal]], *, singly: bool = False) -> list[Node]:
        """Store what was concluded of nodes as they were. One that has changed since is left alone."""
        news = {old.id: (old, new) for old, new in answers if new != old and new != Proposal(old)}

        def rule(node: Node, _: float) -> Node | Proposal:
            before, answer = news[node.id]
            return answer if node.version == before.version else node

        return (self.note if singly else self.update)((before for before, _ in news.values()), rule)

    def _update_chunk(self, name: str, nodes: Sequence[Node], rule: Rule) -> list[Node]:
        ctx, template = self._ctx, self._templates.templates.get(name)
        for _ in range(MOST_TRIES):
            pool = stored = read(ctx.store, Pool(id=name))
            now, changes = ctx.now(), []
            for before in nodes:
                if (after := self.decided(rule(before, now), pool, now)) != before:
                    pool = pools.accounted(pool, before, after, template, now)
                    changes.append((before, after))
            try:
                commit(ctx.store, changes, stored, template, now)
                return [as_stored(after) for _, after in changes]
            except Conflict:
                nodes = list(ctx.store.get_many(Node, [node.id for node in nodes]).values())
        raise Conflict(f'the nodes of template "{name}" kept changing')

    def send_marked(self, nodes: Iterable[Node], delay: float = 0.0) -> None:
        now = self._ctx.now()
        marked = [
            n.id for n in nodes if self._hurry and calls.is_due(n, now) and n.since >= now - self._ctx.tick
        ]
        for chunk in chunks(marked, MAX_REFS):
            self._ctx.send(Terminate(sent_at=now, nodes=tuple(chunk)), delay)


def commit(
    store: Store,
    changes: Sequence[Change],
    pool: Pool,
    template: Template | None,
    now: float,
    *also: Record,
    adjust: Callable[[Pool], Pool] = lambda same: same,
) -> None:
    """One write: nodes of one template, their pool as it was read, and whatever must change with them."""
    counted = pool
    for before, after in changes:
        counted = pools.accounted(counted, before, after, template, now)
    counted = adjust(counted)
    if records := [*(after for _, after in changes), *also, *([counted] if counted != pool else ())]:
        store.write(records)
    for before, node in changes:
        if before is None or before.state is not node.state:
            why = f": {node.reason} ({node.detail})" if node.state is NodeState.TERMINATING else ""
            extra = {"request_id": node.request, "machine_id": node.machine_id, "template": node.template}
            log.info("%s is %s%s", node.machine_id, node.state, why, extra=extra)
