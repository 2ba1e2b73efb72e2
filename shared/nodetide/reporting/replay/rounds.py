"""An agent's rounds and the rules that answer them, on a virtual clock, with a cloud that never refuses.

Every decision is that of the rules which the functions run, in the order of workflows/reconcile/agents.py.
Three short cuts change no answer. A round is skipped if nothing has changed since the last and no timer is
due. Machines with no free core reach the plan as a count. And it is not shown the jobs for which it can do
nothing, since their templates are at their caps and every machine works.
"""

import math
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from nodetide.model.agent import Agent, Demand, HostReport, HostState
from nodetide.model.errors import BadInput
from nodetide.model.machine import MachineState
from nodetide.model.messages import Report
from nodetide.model.node import IN_SERVICE, Node, NodeState, Owner, Proposal, Transition
from nodetide.model.node_parts import MachineFacts
from nodetide.model.pool import Pool
from nodetide.model.record import changed
from nodetide.model.template import DAY, MINUTE, ClusterPolicy, Template
from nodetide.model.usage import Usage
from nodetide.reporting.replay.jobs import TracedJob
from nodetide.reporting.replay.pace import RoundTimes
from nodetide.reporting.replay.scheduler import ReplayedHost, ReplayedScheduler
from nodetide.rules.demand import rises
from nodetide.rules.demand.agents import bindings, cordons, deadlines, orders
from nodetide.rules.demand.agents.matching import Matches
from nodetide.rules.demand.watches import scaling
from nodetide.rules.demand.watches.means import Means
from nodetide.rules.demand.watches.packing import Shape
from nodetide.rules.demand.watches.sheet import Fleet, Plan
from nodetide.rules.ending import marks
from nodetide.rules.ending.permit import Guards
from nodetide.rules.launch.caps import Caps, available
from nodetide.rules.lifecycle import boots

OWNER = Owner.HTCONDOR  # Any scheduler whose queue is watched has the same rules.
LONGEST_STANDSTILL = 370 * DAY  # A schedule has opened each of its windows by then.
_NO_CLUSTER_CAPS = ClusterPolicy()
_OPENS_AND_CLOSES = {orders.Step.DRAIN: HostState.CORDONED, orders.Step.UNDRAIN: HostState.UP}


class ReplayTiming(NamedTuple):
    boot: float = 300.0  # From a launch until the host takes jobs.
    interval: float = 20.0


class Played(NamedTuple):
    waits: list[float]
    busy_seconds: float
    paid_seconds: dict[str, float]  # By template.
    machines: int
    peak: int


class Rounds:
    def __init__(
        self, jobs: Sequence[tuple[TracedJob, Demand]], templates: Iterable[Template], timing: ReplayTiming
    ) -> None:
        self._scheduler, self._timing = ReplayedScheduler(jobs), timing
        self._templates = {template.name: template for template in templates}
        self._shapes = {name: Shape.of(template) for name, template in self._templates.items()}
        self._windows = [one for template in self._templates.values() for one in template.policy.schedule]
        self._began = self._now = jobs[0][0].submitted_at
        self._pace = RoundTimes(self._began, timing.interval)
        self._agent = Agent(id=OWNER, interval=timing.interval, unbroken_since=self._began)
        self._nodes: dict[str, Node] = {}
        self._hosts: dict[str, ReplayedHost] = {}
        self._reports: dict[str, HostReport] = {}
        self._booting: deque[tuple[float, ReplayedHost]] = deque()
        self._shown: dict[str, dict[str, Node]] = defaultdict(dict)  # By template: those that are not full.
        self._live: Counter[str] = Counter()
        self._paid: dict[str, float] = defaultdict(float)
        self._launched = self._peak = 0
        self._is_stirred = False  # This round has done something that the next must see.
        self._window_edge = 0.0

    def play(self, progress: Callable[[int], None] = lambda _: None) -> Played:
        """`progress` is told how many jobs have started."""
        scheduler, pace, due, last_event = self._scheduler, self._pace, self._began, self._began
        # Machines are paid for until the rules end them, which is after the last job.
        while not scheduler.is_done or self._booting or (self._nodes and due < math.inf):
            event = min(scheduler.next_event, self._booting[0][0] if self._booting else math.inf)
            if event == math.inf and due > last_event + LONGEST_STANDSTILL and not scheduler.is_done:
                raise BadInput("some jobs would wait for ever; raise maxNumber in the templates' schedules")
            if event <= due:
                waiting = scheduler.waiting
                self._advance(last_event := event)
                due = min(due, (pace.hurried if scheduler.waiting > waiting else pace.round_at)(event))
            else:
                due = self._round(due)
                progress(len(scheduler.waits))
        for node in self._nodes.values():  # The policy keeps these for good.
            self._paid[node.template] += scheduler.last_end - node.launched_at
        return Played(scheduler.waits, scheduler.busy_seconds, self._paid, self._launched, self._peak)

    def _advance(self, now: float) -> None:
        self._now = now
        while self._booting and self._booting[0][0] <= now:
            _, host = self._booting.popleft()
            node = self._nodes[host.id].with_machine(state=MachineState.RUNNING)
            self._store(boots.ready(node, self._templates[node.template].policy, now))
            self._scheduler.set_state(host, HostState.UP)
        self._scheduler.step(now)

    def _round(self, now: float) -> float:
        """Returns when the next is due, unless a job or a boot brings it forward."""
        self._now = now
        self._pace.begin_round(now)
        self._agent = changed(self._agent, heard_at=now, seen_at=now)
        reported = self._report()
        caps = Caps(_NO_CLUSTER_CAPS, {name: self._pool(name) for name in self._templates}, now=now)
        fleets = [self._fleet(template, caps) for template in self._templates.values()]
        demand = self._scheduler.demand({one.template.name for one in fleets if self._is_saturated(one)})
        plans, _ = scaling.plan(fleets, demand, self._reports, self._agent, now, Means(caps))
        self._agent = changed(self._agent, spares={name: plan.spares for name, plan in plans.items()})
        for name, plan in plans.items():
            self._follow(self._templates[name], plan)
        for node in (self._nodes[id] for id in reported):
            if node.drain:
                self._decide(Proposal(cordons.confirmed(node, self._reports[node.id]), (node.drain,)))
        soonest = now + self._timing.interval
        if self._is_stirred or self._scheduler.next_event <= soonest:
            return self._pace.round_at(soonest)
        return self._pace.round_at(max(soonest, self._next_timer(fleets)))

    def _report(self) -> list[str]:
        """The agent cordons and opens hosts, and reports. Returns those that may have changed."""
        scheduler, now, self._is_stirred = self._scheduler, self._now, False
        hosts = [host for host in scheduler.touched.values() if host.state is not HostState.STARTING]
        ordered = (h for h in hosts if (node := self._nodes[h.id]).drain or node.host.reopen)
        seen = Matches({host.id: host.report(0) for host in ordered}, [], {})
        for task in orders.for_machines(seen, self._nodes):
            if state := _OPENS_AND_CLOSES.get(task.verb):
                scheduler.set_state(self._hosts[task.host.id], state)
                self._is_stirred = True
        scheduler.step(now)
        hosts = [host for host in scheduler.touched.values() if host.state is not HostState.STARTING]
        scheduler.touched.clear()
        report = Report(sent_at=now, scheduler=OWNER, report="", after=now, interval=self._timing.interval)
        for host in hosts:
            node = self._nodes[host.id]
            self._reports[host.id] = shown = host.report(node.host.cordons)
            self._store(bindings.reported(node, shown, (), (), report, now))
        return [host.id for host in hosts]

    def _fleet(self, template: Template, caps: Caps) -> Fleet:
        shown, own = self._shown[template.name], self._agent.spares.get(template.name)
        if own and own.timed in self._nodes:  # `auto` is timing its boot.
            shown = shown | {own.timed: self._nodes[own.timed]}
        units = 0 if self._scheduler.is_done else available(template, caps, self._now).units
        return Fleet(
            template, [*shown.values()], available=units, full=self._live[template.name] - len(shown)
        )

    def _is_saturated(self, fleet: Fleet) -> bool:
        """It is at its cap, and no waiting job can change what becomes of any of its machines."""
        return fleet.available == 0 and all(
            not self._hosts[node.id].is_empty and self._is_left_alone(node) for node in fleet.nodes
        )

    def _follow(self, template: Template, plan: Plan) -> None:
        for _ in range(plan.launch // self._shapes[template.name].units):
            self._launch(template)
        for node in plan.undrain:
            self._decide(Proposal(marks.called_back(node, "", self._now)))
        for node in plan.retire:
            self._decide(scaling.scaled_in(node, self._reports.get(node.id)))

    def _launch(self, template: Template) -> None:
        self._launched += 1
        shape, now, id = self._shapes[template.name], self._now, f"replay/{self._launched:09d}"
        host = ReplayedHost(
            id, self._launched, template.name, shape, shape.cores, shape.memory_mb, shape.gpus
        )
        self._hosts[id] = host
        self._booting.append((now + self._timing.boot, host))
        self._live[template.name] += 1
        self._pace.launched(now)
        self._peak, self._is_stirred = max(self._peak, len(self._hosts)), True
        self._store(
            Node(
                id=id,
                template=template.name,
                owner=OWNER,
                state=NodeState.BOOTING,
                transitions=(Transition(now, NodeState.BOOTING, ""),),
                usage=Usage(units=shape.units, machines=1),
                machine=MachineFacts(launched_at=now),
            )
        )

    def _decide(self, proposal: Proposal) -> None:
        """The permit is shown no template, so it keeps no machine warm."""
        before = self._nodes[proposal.node.id]
        name, host = before.template, self._hosts[before.id]
        guards = Guards(self._templates[name].policy, None, self._pool(name), (), self._agent, self._now)
        if (node := marks.decided(proposal, guards)) == before:
            return
        self._is_stirred = True
        if node.state in IN_SERVICE:
            self._store(node)
            self._scheduler.touched[host.number] = host
            return
        self._scheduler.set_state(host, HostState.DOWN)
        del self._scheduler.touched[host.number], self._shown[name][node.id]
        del self._nodes[node.id], self._hosts[node.id], self._reports[node.id]
        self._live[name] -= 1
        self._pace.ended(self._now, self._templates[name].policy.history_retention)
        self._paid[name] += self._now - node.launched_at

    def _pool(self, name: str) -> Pool:
        drains_busy, live = self._templates[name].policy.drain_busy, self._live[name]
        disrupted = sum(node.exit.budgeted for node in self._shown[name].values()) if drains_busy else 0
        return Pool(
            id=name, used=Usage(units=live * self._shapes[name].units, machines=live), disrupted=disrupted
        )

    def _store(self, node: Node) -> None:
        self._nodes[node.id] = node
        host = self._reports.get(node.id)
        if host and not host.free_cores and self._is_left_alone(node):
            self._shown[node.template].pop(node.id, None)
        else:
            self._shown[node.template][node.id] = node

    def _is_left_alone(self, node: Node) -> bool:
        """Of one that has a job."""
        return not (node.drain or node.host.reopen or self._templates[node.template].policy.drain_busy)

    def _next_timer(self, fleets: Sequence[Fleet]) -> float:
        now, agent = self._now, self._agent
        left = (deadlines.idle_left(n, agent, one.template.policy, now) for one in fleets for n in one.nodes)
        timers = [now + min(filter(None, left), default=math.inf)]
        if any(one.rises.peaks for one in agent.spares.values()):
            timers.append((now // rises.SLICE + 1) * rises.SLICE)
        if self._windows and not self._scheduler.is_done:
            timers.append(self._next_window_edge())
        return min(timers)

    def _next_window_edge(self) -> float:
        """When one opens or closes, or in a day."""
        if self._window_edge <= (now := self._now):
            are_open = [window.is_open(now) for window in self._windows]
            minutes = range(int(now // MINUTE + 1) * 60, int(now + DAY), 60)
            edges = (at for at in minutes if [window.is_open(at) for window in self._windows] != are_open)
            self._window_edge = next(edges, minutes[-1])
        return self._window_edge
