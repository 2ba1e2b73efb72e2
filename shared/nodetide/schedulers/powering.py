"""The part of the agent's round that is for a scheduler which powers named hosts up and down."""

import logging
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import partial

from nodetide.model.agent import HostState, PowerState
from nodetide.model.errors import NodetideError, Unavailable
from nodetide.model.names import Name, PlacedJob, WaitingJob
from nodetide.model.request import Request
from nodetide.model.spares import Spares
from nodetide.model.template import Template
from nodetide.model.words import some
from nodetide.ports import PoweredScheduler
from nodetide.rules.demand.agents.orders import Step, Task
from nodetide.rules.demand.powers import gate, making_way, rations, unfilled
from nodetide.rules.demand.powers.headroom import SharedHeadroom
from nodetide.rules.demand.spares import still_allowed

log = logging.getLogger(__name__)

PAUSE = 20.0  # Of a job that its account has sent back, so that it is kept from the next name in time.


class Powering:
    """Each step is one call for all its names, and its failure holds up no other."""

    def __init__(self, scheduler: PoweredScheduler, headroom: SharedHeadroom, interval: float) -> None:
        self._scheduler, self._headroom, self._interval = scheduler, headroom, interval
        self.done: list[Task] = []
        self.failed: list[tuple[Task, str]] = []
        self.held_up: Mapping[str, str] = {}  # By name: why its job does not begin.
        self._asked: Mapping[str, Request] = {}  # By name.
        self._unfilled: Collection[str] = ()

    def run(
        self,
        tasks: Sequence[Task],
        states: Mapping[str, PowerState],
        requests: Mapping[str, Request],
        scaled: Sequence[Template],
        spares: Mapping[str, Spares],
    ) -> list[Task]:
        """Takes over the removals of names that are powering up. Returns the tasks that are left to do."""
        scheduler, names = self._scheduler, self._scheduler.names()
        starting = {
            name.id: name for name in names if name.host.state is HostState.STARTING and not name.held
        }
        failed = {t.host.id: t.why for t in tasks if t.verb is Step.REMOVE and t.host.id in starting}
        self._asked, self._unfilled = unfilled.requests_of(states, requests), failed.keys()
        # Before any name is joined: the scheduler itself ends the jobs of a machine that it rejects.
        jobs = self.shield(states)
        pinned, self.held_up = unfilled.pinned(jobs), unfilled.held_up(names, jobs, states)
        lost = {id: why for id, why in failed.items() if id not in pinned}
        policies = {t.name: t.policy.at(self._headroom.now) for t in scaled if t.policy.may_keep_idle}
        kept = {name: (one.min_units, still_allowed(spares.get(name), one)) for name, one in policies.items()}
        plan = self._decide([name for name in names if name.id not in lost], states, kept)

        # Closed first, so that a job which goes back is not given the next name that cannot be filled.
        for why, alike in plan.close.items():
            self._step(Step.CLOSE, alike, partial(scheduler.close, why=why), why)
        for why, ids in unfilled.by_cause(lost).items():
            is_short = any(id in self._asked and self._asked[id].halted_by_account for id in ids)
            send_back = partial(scheduler.send_back, why=why, pause=PAUSE * is_short)
            self._step(Step.SEND_BACK, [starting[id] for id in ids], send_back, why)
        self._step(Step.OPEN, plan.open, scheduler.open)
        again = list(unfilled.to_ask_again(names, failed, jobs, states, requests, self._headroom))
        self._step(Step.POWER_UP, again, scheduler.power_up, "its job cannot be requeued")
        self._step(
            Step.POWER_UP,
            plan.power_up,
            scheduler.power_up,
            "minNumber or spare" if any(spare for _, spare in kept.values()) else "minNumber",
        )
        self._step(Step.KEEP_UP, self._to_keep_up(names, kept), scheduler.keep_up, quiet=True)
        rest = [task for task in tasks if not (task.verb is Step.REMOVE and task.host.id in failed)]
        return rest + [Task(Step.DRAIN, name.host, making_way.WHY) for name in plan.drain]

    def ration(self) -> Sequence[str]:
        """After `run` and the scheduler's `demand`: keep names from jobs. Returns what is wrong."""
        headroom, queue = self._headroom, self._scheduler.rationing
        if any(not hold.template for hold in headroom.templates.holds):
            return ()  # The budgets cannot be read, so the jobs stay as they are.
        try:
            if not headroom.templates.cluster.finance.limits_accounts:
                return queue.withhold({})
            names, counted = self._scheduler.names(), unfilled.counted(self._asked, headroom.nodes)
            return queue.withhold(
                rations.decide(names, headroom, queue.claims(), counted, self._unfilled, queue.queued_jobs)
            )
        except Unavailable as error:  # The report must still go, or no machine would end.
            log.warning("could not make the jobs follow their accounts' budgets and caps: %s", error)
            return (f"the agent cannot make the jobs follow their accounts' budgets and caps: {error}",)

    def shield(self, states: Mapping[str, PowerState]) -> Sequence[PlacedJob]:
        """Let the jobs that have not begun be requeued. Returns the placed jobs, if any may be such."""
        names = self._scheduler.names()
        dead = unfilled.dead_since(names, self._headroom.nodes)
        before = self._scheduler.shielded()
        is_due = any(name.is_coming for name in names) or dead or before
        jobs = self._scheduler.placed_jobs() if is_due else ()
        # A name that is not understood is not among `names`. The table has its power-up, unless that is lost.
        shielded = unfilled.to_shield(jobs, {name.id for name in names} | states.keys(), dead, before)
        # It is about jobs, and is due even with none. A task needs a host, so any name will do.
        self._step(Step.SHIELD, names[:1], lambda _: self._scheduler.shield(shielded), quiet=True)
        return jobs

    def _decide(
        self,
        names: Sequence[Name],
        states: Mapping[str, PowerState],
        kept: Mapping[str, tuple[int, int]],
    ) -> gate.Gate:
        """`kept` has each template's minNumber and spares."""
        left = self._headroom.copy()
        for template, count in unfilled.uncounted(names, self._asked, left.nodes).items():
            left.take(template, count)
        unsettled = {id for id, state in states.items() if state.request}
        minimums = {template: gate.least_up(names, template, *kept[template]) for template in kept}
        with_spares = [template for template, (_, spare) in kept.items() if spare]
        return gate.decide(names, left, unsettled, minimums, self._waiting_jobs, with_spares)

    def _waiting_jobs(self) -> Iterable[WaitingJob]:
        """They only say who gets the headroom, so a queue too long to list must not stop the round."""
        try:
            return self._scheduler.waiting_jobs()
        except NodetideError as error:
            log.warning("cannot list the waiting jobs, so headroom is open to every template: %s", error)
            return ()

    def _to_keep_up(self, names: Sequence[Name], counts: Mapping[str, tuple[int, int]]) -> list[Name]:
        kept = []
        for template, (least, spare) in counts.items():
            policy = self._headroom.templates.policy_of(template)
            timeout = gate.SHORTEST_SUSPEND_TIME if spare else policy.idle_timeout
            after = min(timeout, gate.SHORTEST_SUSPEND_TIME) - 3 * self._interval
            kept += gate.to_keep_up(names, template, least, after, self._headroom.now, spare)
        return kept

    def _step(
        self,
        verb: Step,
        names: Sequence[Name],
        do: Callable[[list[str]], object],
        why: str = "",
        *,
        quiet: bool = False,
    ) -> None:
        if not (ids := [name.id for name in names]):
            return
        try:
            do(ids)
        except NodetideError as error:
            log.warning("could not %s %s: %s", verb, some(ids, 5), error)
            self.failed.append((Task(verb, names[0].host, why), str(error)))
        else:
            if not quiet:
                log.info("%s %s%s", verb, some(ids, 5), f": {why}" if why else "")
                self.done += [Task(verb, name.host, why) for name in names]
