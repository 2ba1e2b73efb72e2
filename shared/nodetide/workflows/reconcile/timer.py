"""The pass. With no event and no follow-up message, it alone must bring everything to the right end."""

import dataclasses
import logging
from collections.abc import Iterable, Iterator, Sequence, Set
from contextlib import contextmanager, suppress
from operator import attrgetter

from nodetide import plugins
from nodetide.model.agent import Agent
from nodetide.model.budget import Spend
from nodetide.model.checkup import RECHECK
from nodetide.model.errors import NodetideError, Unreadable
from nodetide.model.health import Health
from nodetide.model.machine import GONE, Machine
from nodetide.model.messages import Check, QueueBarrier
from nodetide.model.node import IN_SERVICE, Node, Owner
from nodetide.model.pool import Cluster, Pool, Watch
from nodetide.model.record import changed
from nodetide.model.request import Attempt, Request
from nodetide.model.sequences import grouped
from nodetide.rules import health, isolation
from nodetide.rules.demand.agents import deadlines
from nodetide.rules.ending import brake, rollouts
from nodetide.rules.ending.budgets import spent as spent_budgets
from nodetide.rules.launch import defects
from nodetide.rules.launch.pools import held_by
from nodetide.rules.lifecycle import images, replacement, turns
from nodetide.rules.lifecycle.observations import longest_gap
from nodetide.rules.money import allowances, bars, statuses
from nodetide.rules.review import PassInputs
from nodetide.workflows import catalog, counting, power_states, price_fetching, reading, spending
from nodetide.workflows.context import Context, NoTimeToCall, OutOfTime
from nodetide.workflows.launch import progress, registration
from nodetide.workflows.nodes import NodeWriter
from nodetide.workflows.reconcile import (
    assembly,
    attempts,
    budgets,
    charges,
    consoles,
    labels,
    names,
    notices,
    pools,
    reports,
    schedules,
    shortages,
)
from nodetide.workflows.reconcile.observe import Observation, observe
from nodetide.workflows.set_aside import MOST_REMEMBERED
from nodetide.workflows.writing import read, update

log = logging.getLogger(__name__)


def run_pass(ctx: Context) -> Health:
    work = _Pass(ctx)
    try:
        work.drop_notices()  # Even if every pass runs out of time, since they would slow each listing.
        work.count_first()
        work.follow_schedules(may_drain=False)  # So that drainTimeout ends no job for a cap that has risen.
        for providers, nodes, requests in work.rounds():
            work.observe(providers)
            work.record_new_machines(providers)
            work.advance_nodes(nodes)
            work.advance_requests(requests)
        work.check_counts()
        work.follow_prices()
        work.count_spending()
        work.follow_schedules(may_drain=True)
        work.recheck_templates()
        work.read_consoles()
        labels.write(ctx, work.templates, work.nodes.values())
    except OutOfTime:
        work.failures += 1  # The alarm rings only if no pass gets to the end.
        log.info("out of time; the next pass goes on from here")
        work.count_in_haste()
    return work.finish()


class _Pass:
    def __init__(self, ctx: Context) -> None:
        self.ctx = ctx = dataclasses.replace(ctx)  # With a store that has met nothing yet.
        self.watch = ctx.store.get(Watch, "current") or Watch()
        self.follows_a_pass = ctx.now() - (self.watch.last_pass or 0.0) <= longest_gap(ctx.tick)
        self.catalog, self.templates = catalog.load(ctx.store, watch=self.watch, audit=True)
        self.has_agents = any(plugins.traits(Owner(name)).has_agent for name in self.watch.heard_at)
        # Before the nodes: an agent's record moves on only once its report has been applied to them.
        self.agents = {a.id: a for a in ctx.store.list(Agent)} if self.has_agents else {}
        self.requests = {request.id: request for request in ctx.store.list(Request, whole=True)}
        self.nodes = {node.id: node for node in ctx.store.list(Node, whole=True)}
        self.counted_nodes = list(self.nodes.values())
        self.pools = {pool.id: pool for pool in ctx.store.list(Pool)}
        self.purses = spending.purses(ctx.store, self.templates, ctx.now())
        self.observations: dict[str, Observation] = {}
        self.registered: list[Node] = []
        self.copies: list[str] = []
        self.open_attempts: list[Attempt] = []
        self.uninspected: tuple[str, ...] = ()
        self.providers = {*catalog.providers(self.catalog, ctx), *(n.provider for n in self.counted_nodes)}
        self.lags = {name: lag for name, lag in self.watch.lags.items() if name in self.providers}
        self.failures = 0

    def rounds(self) -> Iterator[tuple[set[str], list[Node], list[Request]]]:
        """The providers that were slow in the last pass, and their templates, come after all the rest."""
        slow = {name for name in self.providers if isolation.is_slow(self.watch, name)}
        if slow == self.providers:
            slow = set()
        late = {name for name, template in self.templates.templates.items() if template.provider in slow}
        late |= {node.template for node in self.counted_nodes if node.provider in slow}
        for providers, is_late in ((self.providers - slow, False), (slow, True))[: 2 if slow else 1]:
            nodes = [node for node in self.counted_nodes if (node.template in late) == is_late]
            requests = [
                r for r in self.requests.values() if any(g.template in late for g in r.groups) == is_late
            ]
            yield providers, nodes, requests

    @contextmanager
    def guarded(self, what: str) -> Iterator[None]:
        """One provider's, template's or request's failure holds up no other."""
        self.ctx.check_time()
        try:
            yield
        except NoTimeToCall as error:
            self.failures += 1
            log.warning("could not %s: %s", what, error)
        except OutOfTime:
            raise
        except Unreadable as error:  # It has an alarm of its own.
            log.warning("could not %s: %s", what, error)
        except Exception:
            self.failures += 1
            log.exception("could not %s", what)

    def observe(self, providers: Set[str]) -> None:
        ctx, sound = self.ctx, self.watch.complete_since
        by_provider = grouped(self.nodes.values(), attrgetter("provider"))
        allowed, wasted = ctx.deadline - ctx.now(), 0.0
        for name in turns.listing_order(providers, sound, ctx.tick, ctx.now()):
            if turns.patience(name in sound, wasted, allowed) < 0:
                self.failures += 1
                log.warning("did not read %s, since other providers took %.0fs to fail", name, wasted)
                continue
            # A lone provider's failures take time from no other.
            began, patience = ctx.now(), turns.patience(len(by_provider) == 1, wasted, allowed)
            with self.guarded(f"read {name}"):
                self.observations[name] = observe(ctx, name, by_provider.get(name, []), self.watch, patience)
                self.failures += bool(self.observations[name].error)
                self._note_lag(name, ctx.now() - began)
            if not self._has_read(name):
                wasted += ctx.now() - began
        for name in turns.in_turn(self.observations.keys() & providers, ctx.tick, ctx.now()):
            began, seen = ctx.now(), self.observations[name]
            if turns.patience(False, wasted, allowed) < 0:
                break
            with self.guarded(f"read the shortages of {name}"):
                self.observations[name] = seen = shortages.with_refusals(ctx, seen, by_provider.get(name, []))
            with self.guarded(f"read the health of the machines of {name}"):
                if not reading.must_inspect(ctx, name, seen.machines.values()):
                    continue
                if machines := reading.inspected(ctx, name, seen.machines):
                    self.observations[name] = seen._replace(machines=machines)
                else:
                    self.failures += 1
                    self.uninspected += (name,)
                    wasted += ctx.now() - began

    def _note_lag(self, name: str, seconds: float) -> None:
        before, seen = self.lags.pop(name, None), self.observations[name]
        error = "" if seen.complete else seen.error
        if lag := isolation.lag_after(before, seconds, error, seen.in_part, self.ctx.now()):
            self.lags[name] = lag

    def _has_read(self, provider: str) -> bool:
        return provider in self.observations and not self.observations[provider].error

    def _machines(self) -> dict[str, Machine]:
        return {id: one for seen in self.observations.values() for id, one in seen.machines.items()}

    def record_new_machines(self, providers: Set[str]) -> None:
        self.open_attempts = pools.open_attempts(self.ctx.store, self.requests.values())
        for name, observation in self.observations.items():
            if name not in providers:
                continue
            with self.guarded(f"record the machines of {name}"):
                found = registration.register_found(self.ctx, self.templates, name, observation.unrecorded)
                self.registered += found.nodes
                self.copies += found.copies
                for attempt in self.open_attempts:
                    if attempt.provider == name:
                        with self.guarded(f"settle {attempt.id}"):
                            attempts.settle(self.ctx, self.templates, attempt, observation.listing)

    def advance_nodes(self, due: Sequence[Node]) -> None:
        ctx, confirmed, watch = self.ctx, set[str](), self.watch
        unreadable = watch.unreadable_of(Node)
        if back := [node for node in due if node.id in unreadable]:
            policy = self.templates.policy_of
            writer = NodeWriter(ctx, self.templates)
            fresh = writer.update(back, lambda n, now: deadlines.after_set_aside(n, policy(n.template), now))
            self.nodes |= {node.id: node for node in fresh}
            due = [self.nodes[node.id] for node in due]
        if pending := [node for node in due if node.exit.pending]:
            with self.guarded("check for waiting claims"):
                confirmed = {node.id for node in reports.confirm_silence(ctx, self.templates, pending, watch)}
                watch = (
                    read(ctx.store, Watch()) if confirmed else watch
                )  # A scheduler may have been heard since.
        inputs = PassInputs(
            templates=self.templates,
            agents=self.agents,
            heard_at=watch.heard_at,
            listings={name: seen.listing for name, seen in self.observations.items()},
            machines=self._machines(),
            # With no launch on record, as after a lost table, anybody could have sent the cancel.
            cancelled={
                r.id for r in self.requests.values() if r.cancelled and (r.groups or r.by_administrator)
            },
            confirmed=confirmed,
            tick=ctx.tick,
            purses=self.purses,
        )
        outages = brake.outages(self.nodes.values()) if self.agents else set()
        for name, nodes in grouped(due, attrgetter("template")).items():
            with self.guarded(f'advance the nodes of template "{name}"'):
                stored = pools.advance(ctx, self.pools.get(name) or Pool(id=name), nodes, inputs, outages)
                self.nodes |= {node.id: node for node in stored}
        due = [self.nodes[node.id] for node in due]
        if any(node.exit.pending and node.state in IN_SERVICE for node in due):
            with self.guarded("send a queue barrier"):
                ctx.send(QueueBarrier(sent_at=ctx.now()))
        with self.guarded("end the machines of names that have been powered down"):
            power_states.end_superseded(ctx, NodeWriter(ctx, self.templates), due)
        if self.has_agents:
            with self.guarded("drop the parts of broken reports"):
                assembly.drop_old_parts(ctx, self.watch.last_pass or 0.0)
        with self.guarded("update the DNS zone"):
            names.check(self.ctx, [*self.nodes.values(), *self.registered])

    def advance_requests(self, due: Sequence[Request]) -> None:
        # Those that have waited longest go first, so that large requests take turns.
        for request in sorted(due, key=lambda request: request.retry_at):
            if request.ended_at is None:
                with self.guarded(f"advance {request.id}"):
                    progress.nudge(self.ctx, self.templates, request.id, ahead=self.ctx.tick)

    def check_counts(self) -> None:
        with self.guarded("check the pools' counts"):
            held = held_by(self.open_attempts, self.requests.values())
            pools.fix_counts(self.ctx, self.pools, self.counted_nodes, held)

    def drop_notices(self) -> None:
        if self.watch.notices_since is not None:
            with self.guarded("drop the old notices of changes"):
                notices.drop_spent(self.ctx)

    def follow_prices(self) -> None:
        nodes = [*self.nodes.values(), *self.registered]
        with self.guarded("charge the machines today's prices"):
            stored = {node.id: node for node in charges.bring_up(self.ctx, self.templates, nodes)}
            self.registered = [stored.pop(node.id, node) for node in self.registered]
            self.nodes |= stored
        with self.guarded("ask for the prices that are due"):
            price_fetching.ask(self.ctx, self.catalog, self.templates, nodes, self.watch.last_pass or 0.0)

    def count_spending(self) -> None:
        """After the machines have been observed, so that no job ends for a machine that is long gone."""
        ctx, templates = self.ctx, self.templates
        with self.guarded("count what has been spent of the budgets"):
            spent = budgets.surely_spent(ctx, templates, self._count())
            self.nodes |= {n.id: n for n in budgets.enforce(ctx, templates, spent, self.nodes.values())}

    def follow_schedules(self, *, may_drain: bool) -> None:
        with self.guarded("keep to the caps of the schedules"):
            version, nodes = self.catalog.catalog_version, self.nodes.values()
            found = schedules.enforce(self.ctx, version, self.templates, nodes, may_drain=may_drain)
            self.nodes |= {node.id: node for node in found}

    def count_first(self) -> None:
        """A budget that is yet to be counted admits nothing, so it does not wait for the clouds."""
        if any(purse.standing is None for purse in self.purses):
            with self.guarded("count a new budget"):
                self._count()

    def count_in_haste(self) -> None:
        """A stack whose passes all run out of time must still keep to its budgets."""
        ctx, templates = self.ctx, self.templates
        if not templates.cluster.finance.budgets:
            return
        with suppress(NodetideError):
            spend = self._count(budgets.as_seen(self.nodes.values(), self._machines(), templates, ctx.now()))
            # After a time with no passes, an unread cloud's machines may be long gone.
            if self.follows_a_pass or self.observations.keys() >= self.providers:
                late = ctx.winding_down()
                spent = budgets.surely_spent(late, templates, spend)
                self.nodes |= {n.id: n for n in budgets.enforce(late, templates, spent, self.nodes.values())}

    def _count(self, known: Iterable[Node] | None = None) -> Spend:
        nodes = [*(self.nodes.values() if known is None else known), *self.registered]
        spend = counting.in_pass(self.ctx, self.templates, nodes, self._may_be_alive)
        self.purses = allowances.purses(self.templates.cluster.finance, spend, self.ctx.now())
        if spend.trouble:
            self.failures += 1
            log.warning("could not count every budget: %s", spend.trouble)
        return spend

    def _may_be_alive(self, node_id: str) -> bool:
        seen = self.observations.get(node_id.partition("/")[0])
        if seen and node_id in seen.machines:
            return seen.machines[node_id].state not in GONE
        return not (seen and seen.complete)

    def recheck_templates(self) -> None:
        """Only create_request has the rights to look up what a template names."""
        ctx, known = self.ctx, self.templates.templates
        times = (self.catalog.pushed_at, self.watch.last_pass or 0.0, ctx.tick, ctx.now())
        due = {t.name for t in known.values() if images.is_lookup_due(self.pools.get(t.name), t, *times)}
        if defects.is_recheck_due(*times):
            for name, pool in self.pools.items():
                if name in known and defects.why_unusable(pool, known[name]):
                    with self.guarded(f'have template "{name}" looked up again'):
                        ctx.send(Check(sent_at=ctx.now(), check=RECHECK, templates=(name,)))
            due |= {template.name for template in known.values() if template.sizes is None}
        for provider, alike in grouped(sorted(due), lambda name: known[name].provider).items():
            with self.guarded(f'have the sizes and images of provider "{provider}" looked up'):
                ctx.send(Check(sent_at=ctx.now(), check=RECHECK, templates=tuple(alike)))

    def read_consoles(self) -> None:
        """Only of providers that this pass has read."""
        read = {name for name in self.providers if self._has_read(name)}
        nodes = (node for node in self.nodes.values() if node.provider in read)
        with self.guarded("read the consoles of machines that are not usable"):
            consoles.read(self.ctx, self.templates, nodes, self.requests)

    def finish(self) -> Health:
        ctx, now = self.ctx, self.ctx.now()
        # Before the watch forgets that its record was deleted, the pauses that this has led to are stored.
        if (cluster := read(ctx.store, Cluster())).pauses and not cluster.version:
            ctx.store.write([cluster])
        ctx.store.look_again(set(self.watch.unreadable) - set(ctx.store.met))

        def remembered(watch: Watch) -> Watch:
            runs = {
                name: max(watch.complete_since.get(name, seen.listing.at), seen.listing.complete_since)
                for name, seen in self.observations.items()
                if seen.listing.complete_since is not None
            }
            if watch.last_pass is None:  # No scheduler's silence is older than this record.
                watch = changed(
                    watch, heard_at={n.owner.value: now for n in self.nodes.values()} | watch.heard_at
                )
            unreadable = {*watch.unreadable} - {*self.watch.unreadable} | {*ctx.store.met}
            unreadable |= catalog.lacking(self.catalog, self.templates)  # So that nobody goes by a copy.
            watch = changed(watch, unreadable=tuple(sorted(unreadable)[:MOST_REMEMBERED]))
            copies = health.copies_after(watch.copies, self.copies, now)
            watch = changed(watch, has_call_in=ctx.call_in_key is not None, tick=ctx.tick, copies=copies)
            watch = changed(
                watch, uninspected=self.uninspected, lags=self.lags, takes_jobs=True, takes_packed=True
            )
            watch = changed(watch, alerts=statuses.alerts_after(watch.alerts, self.purses, now))
            most = max(len(self.nodes), len(self.requests), len(self.pools))
            if watch.notices_since is None and ctx.copies and most >= ctx.copies.fewest:
                watch = changed(watch, notices_since=ctx.now())
            watch = changed(watch, bars=bars.to_keep(self.purses, watch.bars))
            return changed(watch, last_pass=now, complete_since=runs, has_dns=ctx.dns is not None)

        watch, paused = update(ctx.store, Watch(), remembered), cluster.pauses
        stored = ctx.store.list(Pool) if self.nodes else list(self.pools.values())
        spent = spent_budgets(self.purses)
        troubles = health.troubles(self.nodes.values(), self.templates, self.agents, watch, spent, now)
        for name in (ringing := statuses.ringing(watch.alerts, now)):
            log.warning('budget "%s" has reached %g%% of its limit', name, watch.alerts[name].percent)
        for error in ctx.store.met.values():
            log.warning("%s", error)
        rolling = {pool.id: pool for pool in stored if rollouts.has_waited_long(pool, now)}
        nodes = (node for node in self.nodes.values() if node.template in rolling) if rolling else ()
        for one in replacement.of_all(nodes, self.templates, rolling, paused, now).values():
            troubles.held.extend(one.waiting)
        found = health.counted(troubles, stored, paused, self.templates)
        return changed(
            found,
            failures=self.failures,
            budget_alerts=len(ringing),
            unreadable_records=len(ctx.store.met) or len(self.templates.holds[:1]),
        )
