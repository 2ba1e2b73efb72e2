"""The pass. With no event and no follow-up message, it alone must bring everything to the right end."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from nodetide.model.agent import Agent
from nodetide.model.health import Health
from nodetide.model.messages import Marker
from nodetide.model.node import IN_SERVICE, Node, Owner
from nodetide.model.pool import Pool, Watch
from nodetide.model.record import changed
from nodetide.model.request import Attempt, Request
from nodetide.rules import brake, breaker, claims, endings, sightings
from nodetide.rules.agents import deadlines
from nodetide.rules.agents.reports import is_silent
from nodetide.workflows import catalog, enrol, ledger, progress, slots
from nodetide.workflows.context import Context, OutOfTime
from nodetide.workflows.reconcile import agents, attempts, labels, names, reports
from nodetide.workflows.reconcile.observe import Observation, observe
from nodetide.workflows.writing import grouped, update

log = logging.getLogger(__name__)


def run_pass(ctx: Context) -> Health:
    work = _Pass(ctx)
    try:
        work.observe()
        work.record_new_machines()
        work.advance_nodes()
        work.advance_requests()
        labels.write(ctx, work.templates, work.nodes.values())
    except OutOfTime:
        work.failures += 1  # The alarm rings only if no pass gets to the end.
        log.info("out of time; the next pass goes on from here")
    return work.finish()


class _Pass:
    def __init__(self, ctx: Context) -> None:
        self.ctx = ctx
        self.catalog, self.templates = catalog.load(ctx.store)
        self.watch = ctx.store.get(Watch, "current") or Watch()
        # Before the nodes: an agent's record moves on only once its report has been applied to them.
        self.agents = {agent.id: agent for agent in ctx.store.list(Agent)}
        self.requests = {request.id: request for request in ctx.store.list(Request)}
        self.nodes = {node.id: node for node in ctx.store.list(Node)}
        self.pools = {pool.id: pool for pool in ctx.store.list(Pool)}
        self.observations: dict[str, Observation] = {}
        self.failures = 0

    @contextmanager
    def guarded(self, what: str) -> Iterator[None]:
        """One provider's, template's or request's failure holds up no other."""
        self.ctx.check_time()
        try:
            yield
        except OutOfTime:
            raise
        except Exception:
            self.failures += 1
            log.exception("could not %s", what)

    def observe(self) -> None:
        by_provider = grouped(self.nodes.values(), lambda node: node.provider)
        for name in sorted({*catalog.providers(self.catalog, self.ctx), *by_provider}):
            with self.guarded(f"read {name}"):
                self.observations[name] = observe(self.ctx, name, by_provider.get(name, []), self.watch)
                self.failures += not self.observations[name].complete

    def record_new_machines(self) -> None:
        unfinished = [request.id for request in self.requests.values() if request.ended_at is None]
        open_attempts = [a for a in self.ctx.store.list(Attempt) if a.open] if unfinished else []
        for name, observation in self.observations.items():
            with self.guarded(f"record the machines of {name}"):
                found = [machine for id, machine in observation.machines.items() if id not in self.nodes]
                enrol.enrol_found(self.ctx, self.templates, name, found)
                for attempt in open_attempts:
                    if attempt.provider == name:
                        with self.guarded(f"settle {attempt.id}"):
                            attempts.settle(self.ctx, self.templates, attempt, observation.reading)

    def advance_nodes(self) -> None:
        in_doubt = [node for node in self.nodes.values() if node.doubt]
        silent: set[str] = set()
        with self.guarded("check for waiting claims"):
            silent = {n.id for n in reports.confirm_silence(self.ctx, self.templates, in_doubt, self.watch)}
        for template, nodes in grouped(self.nodes.values(), lambda node: node.template).items():
            with self.guarded(f'advance the nodes of template "{template}"'):
                self._advance_pool(template, nodes, silent)
        if any(node.doubt and node.doubt.since > self.watch.marker_back for node in self.nodes.values()):
            with self.guarded("send a marker"):
                self.ctx.send(Marker(sent_at=self.ctx.now()))
        with self.guarded("end the machines of names that Slurm has powered down"):
            ledger.send_marked(
                self.ctx, slots.end_superseded(self.ctx, self.templates, list(self.nodes.values()))
            )
        if self.watch.scheduler_seen:
            with self.guarded("drop the parts of broken reports"):
                agents.drop_old_parts(self.ctx)
        with self.guarded("update the DNS zone"):
            names.publish(self.ctx)

    def _advance_pool(self, template: str, nodes: Sequence[Node], silent: set[str]) -> None:
        now = self.ctx.now()
        verdicts = [(node, self._judged(node, node.id in silent, now)) for node in nodes]
        suspects = sum(brake.is_judgement(before, after) for before, after in verdicts)
        pool = self.pools.get(template) or Pool(id=template)
        # A pass that could not look, or could not check the queue, has not seen the signal clear.
        blind = any(node.doubt and node.id not in silent for node in nodes) or not all(
            (seen := self.observations.get(node.provider)) and seen.complete for node in nodes
        )
        if (suspects or not blind) and brake.reviewed(pool, suspects, now) != pool:
            pool = update(self.ctx.store, Pool(id=template), lambda old: brake.reviewed(old, suspects, now))
            self.pools[template] = pool
        if pool.brake.latched_at is not None:
            log.warning('the brake of template "%s" is latched: %d machines look wrong', template, suspects)
        stored = ledger.store_verdicts(self.ctx, self.templates, verdicts)
        self.nodes |= {node.id: node for node in stored}
        ledger.send_marked(self.ctx, stored)

    def _judged(self, node: Node, silent: bool, now: float) -> Node:
        policy = self.templates.policy_of(node.template)
        if observation := self.observations.get(node.provider):
            if machine := observation.machines.get(node.id):
                node = sightings.seen(node, machine, observation.reading, policy, now)
            else:
                node = sightings.absent(node, observation.reading, policy, now)
        node = endings.lapsed(node, self.templates, now)
        # An adopted node has its request from a tag, and may have been restarted for another since.
        if node.attempt and (request := self.requests.get(node.request)) and request.cancelled:
            node = claims.cancelled(node, policy, now)
        if node.owner.has_agent:
            node = deadlines.overdue(node, self._agent(node.owner), policy, now)
        if silent:
            return claims.given_up(node, policy, now)
        return claims.doubted(node, policy, self.watch.scheduler_seen, now)

    def _agent(self, owner: Owner) -> Agent:
        return self.agents.get(owner) or Agent(id=owner)

    def advance_requests(self) -> None:
        # Those that have waited longest go first, so that large requests take turns.
        for request in sorted(self.requests.values(), key=lambda request: request.retry_at):
            if request.ended_at is None:
                with self.guarded(f"advance {request.id}"):
                    progress.nudge(self.ctx, self.templates, request.id)

    def finish(self) -> Health:
        ctx, templates, now = self.ctx, self.templates, self.ctx.now()

        def remembered(watch: Watch) -> Watch:
            runs = {
                name: max(watch.complete_since.get(name, seen.reading.at), seen.reading.complete_since)
                for name, seen in self.observations.items()
                if seen.reading.complete_since is not None
            }
            watch = changed(watch, has_call_in=ctx.call_in_key is not None)
            return changed(watch, last_pass=now, complete_since=runs, has_dns=ctx.dns is not None)

        update(ctx.store, Watch(), remembered)
        nodes, pools = self.nodes.values(), ctx.store.list(Pool) if self.nodes else self.pools.values()
        latched = {pool.id for pool in pools if pool.brake.latched_at is not None}
        return Health(
            stuck_terminations=sum(
                endings.is_stuck(node, templates.policy_of(node.template), ctx.tick, now) for node in nodes
            ),
            latched_brakes=len(latched),
            open_breakers=sum(
                breaker.is_open(pool.breaker, templates.templates[pool.id])
                for pool in pools
                if pool.id in templates.templates
            ),
            blocked_claims=sum(
                node.doubt is not None and now - node.doubt.since > 5 * ctx.tick
                for node in nodes
                if node.template not in latched
            ),
            strays=sum(node.stray for node in nodes),
            # An agent is expected for as long as its scheduler has machines.
            silent_agents=sum(
                is_silent(self._agent(owner), ctx.tick, now)
                for owner in {
                    node.owner for node in nodes if node.state in IN_SERVICE and node.owner.has_agent
                }
            ),
            failures=self.failures,
        )
