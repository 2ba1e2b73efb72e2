"""The scheduler of a replay. It only starts and ends jobs, and decides nothing about machines.

Jobs start in the order of their submission as soon as there is room, on the fullest machine and then the
oldest. A job that waits for several machines keeps later jobs off its template's empty ones.
"""

import heapq
import itertools
import math
from collections import defaultdict, deque
from collections.abc import Iterable
from dataclasses import dataclass

from nodetide.model.agent import Demand, HostReport, HostState
from nodetide.model.record import changed
from nodetide.reporting.replay.jobs import TracedJob
from nodetide.rules.demand.watches.packing import Shape


@dataclass(eq=False, slots=True)
class ReplayedHost:
    id: str
    number: int  # In the order of launch.
    template: str
    shape: Shape
    cores: int  # These three are what is free.
    memory_mb: int
    gpus: int
    state: HostState = HostState.STARTING
    busy_since: float = 0.0

    @property
    def is_empty(self) -> bool:
        return self.cores == self.shape.cores

    def holds(self, need: Demand) -> bool:
        return self.cores >= need.cores and self.memory_mb >= need.memory_mb and self.gpus >= need.gpus

    def report(self, cordon: int) -> HostReport:
        return HostReport(
            id=self.id,
            name=self.id,
            state=self.state,
            cores=self.shape.cores,
            busy_cores=self.shape.cores - self.cores,
            free_memory_mb=self.memory_mb,
            free_gpus=self.gpus,
            cordon=cordon,
        )


Hosts = dict[int, ReplayedHost]  # By number.


class ReplayedScheduler:
    def __init__(self, jobs: Iterable[tuple[TracedJob, Demand]]) -> None:
        self._coming = deque(jobs)
        self._waiting: dict[Demand, deque[tuple[int, TracedJob]]] = {}
        self._running: list[tuple[float, int, Demand, list[ReplayedHost]]] = []
        self._turns = itertools.count()
        # Of the hosts that take jobs, by template.
        self._empty: dict[str, Hosts] = defaultdict(dict)
        self._shared: dict[str, Hosts] = defaultdict(dict)
        self._freed: Hosts = {}  # Those that have opened, or ended a job, since jobs were last tried.
        self.touched: Hosts = {}  # Those that have changed since the caller last cleared it.
        self.waiting = 0  # Jobs.
        self.waits: list[float] = []
        self.busy_seconds = self.last_end = 0.0

    @property
    def next_event(self) -> float:
        """When a job is next submitted, or ends."""
        submission = self._coming[0][0].submitted_at if self._coming else math.inf
        return min(submission, self._running[0][0]) if self._running else submission

    @property
    def is_done(self) -> bool:
        return not (self._coming or self._waiting or self._running)

    def demand(self, without: set[str]) -> list[Demand]:
        """It leaves out the jobs that only those templates can run."""
        kinds = (kind for kind in self._waiting.items() if not without.issuperset(kind[0].templates or ()))
        return [changed(need, count=need.count * len(jobs)) for need, jobs in kinds]

    def set_state(self, host: ReplayedHost, state: HostState) -> None:
        host.state = state
        self._freed[host.number] = host
        self._file(host)

    def step(self, now: float) -> None:
        while self._running and self._running[0][0] <= now:
            self.last_end, _, need, hosts = heapq.heappop(self._running)
            for host in hosts:
                self._change(host, need, 1, now)
                self._freed[host.number] = host
        new = set()
        while self._coming and self._coming[0][0].submitted_at <= now:
            job, need = self._coming.popleft()
            new.add(need)
            self.waiting += 1
            self._waiting.setdefault(need, deque()).append((next(self._turns), job))
        if any(self._empty.values()) and (new or self._freed):
            self._start_jobs(self._waiting, now)
        elif new or self._freed:  # Trying a long queue on every host would take most of the time.
            freed = [host for host in self._freed.values() if host.cores]
            fitting = (need for need in self._waiting if any(host.holds(need) for host in freed))
            self._start_jobs(new.union(fitting if freed else ()), now)
        self._freed.clear()

    def _start_jobs(self, needs: Iterable[Demand], now: float) -> None:
        held: set[str] = set()
        firsts = sorted((self._waiting[need][0][0], need) for need in needs)
        while firsts:
            turn, need = heapq.heappop(firsts)
            if not (hosts := self._hosts_for(need, held)):
                held.update(need.templates or () if need.whole_machine else ())
                continue
            _, job = (jobs := self._waiting[need]).popleft()
            for host in hosts:
                self._change(host, need, -1, now)
            heapq.heappush(self._running, (now + job.seconds, turn, need, hosts))
            self.waiting -= 1
            self.waits.append(now - job.submitted_at)
            if jobs:
                heapq.heappush(firsts, (jobs[0][0], need))
            else:
                del self._waiting[need]

    def _hosts_for(self, need: Demand, held: set[str]) -> list[ReplayedHost]:
        names = need.templates or ()
        if not need.whole_machine:
            shared = (host for name in names for host in self._shared[name].values() if host.holds(need))
            if host := min(shared, key=lambda one: (one.cores / one.shape.cores, one.number), default=None):
                return [host]
        ways = (
            [empty[number] for number in heapq.nsmallest(need.count, empty)]
            for name in names
            if name not in held and len(empty := self._empty[name]) >= need.count
        )
        return min(ways, key=lambda hosts: (hosts[0].shape.gpus > need.gpus, hosts[0].number), default=[])

    def _change(self, host: ReplayedHost, need: Demand, sign: int, now: float) -> None:
        if host.is_empty:
            host.busy_since = now
        host.cores += sign * (host.shape.cores if need.whole_machine else need.cores)
        host.memory_mb += sign * need.memory_mb
        host.gpus += sign * need.gpus
        if host.is_empty:
            self.busy_seconds += now - host.busy_since
        self._file(host)

    def _file(self, host: ReplayedHost) -> None:
        empty, shared = self._empty[host.template], self._shared[host.template]
        empty.pop(host.number, None)
        shared.pop(host.number, None)
        if host.state is HostState.UP and host.cores:
            (empty if host.is_empty else shared)[host.number] = host
        self.touched[host.number] = host
