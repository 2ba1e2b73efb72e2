"""What a leading agent does between its rounds, so that neither a job nor a machine waits for the next one.

It glances at the scheduler alone for new demand, which begins the next round early. Where the scheduler asks
for its own machines, it only finds out their nodes instead. It reads the nodes that are on their way, and
joins each host with no round and no report, since a round reads the whole table.

All of this only makes things happen sooner. Whatever it misses or forgets, the next round does.
"""

import logging
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from itertools import islice

from nodetide.client import Client
from nodetide.model.agent import HostState, PowerState
from nodetide.model.errors import NodetideError
from nodetide.model.node import IN_SERVICE, Node, NodeState
from nodetide.model.request import Attempt
from nodetide.ports import Glance, Scheduler
from nodetide.rules.demand.agents import glances
from nodetide.rules.demand.agents.orders import Step, Task
from nodetide.schedulers import agent
from nodetide.schedulers.agent import Round, TableView

log = logging.getLogger(__name__)

PAUSE = 5  # After a glance that has joined no host, at least this many times as long as it took.
MOST_READ = 100  # Records of a kind in one glance. More take turns.
MOST_REQUESTS = 5
LONGEST_WATCH = 600.0  # Of one machine.
TIME_TO_ACT = 3.0  # For the scheduler, before a join is repeated on a host that looks the same.

Fence = Callable[[], AbstractContextManager[None]]


class Lookout:
    def __init__(self, scheduler: Scheduler, interval: float, clock: Callable[[], float]) -> None:
        self._scheduler, self._interval, self._clock = scheduler, interval, clock
        self.step = glances.step(interval)
        self._table: TableView | None = None  # The last round's. Without one, it does not glance.
        self._began = self._ended = self._demand_due = self._machines_due = -math.inf
        self._credit, self._share = glances.SAVED_ROUNDS * interval, 0.0
        self._wanted: Mapping[str, int] = {}
        self._has_news = self._has_warned = False
        self._names: dict[str, float] = {}  # Powered up, with no node yet: until when one is looked for.
        self._until: dict[str, float] = {}  # By node id: when its watch ends.
        self._tried: dict[str, tuple[HostState, float]] = {}  # By node id: its last join.

    def round(self, run: Callable[[], Round | None]) -> Round | None:
        began, self._table, self._has_news = self._clock(), None, False
        if (result := run()) is None:
            return None
        table, self._ended = result.table, self._clock()
        has_machines = any(node.state in IN_SERVICE for node in table.nodes.values())
        self._share = glances.extra_share(len(table.all_nodes), has_machines=has_machines)
        self._credit = glances.saved(self._credit, began - self._began, self._share, self._interval)
        self._table, self._began = table, began
        awaited = [id for id, node in table.nodes.items() if glances.is_awaited(node)]
        self._until = {id: self._until.get(id, began + LONGEST_WATCH) for id in awaited}
        self._tried = {id: tried for id, tried in self._tried.items() if id in self._until}
        self._note(result.done, result.failed)
        return result

    def glance(self, client: Client, fence: Fence = nullcontext) -> bool:
        """Call it after each `step`. True if the next round is to begin now."""
        if (table := self._table) is None:
            return False
        try:
            if (began := self._clock()) >= self._demand_due:
                self._at_demand()
                # A job that starts hides one that is submitted before the same glance.
                expects_starts = any(until > began for until in self._until.values())
                self._demand_due = self._after(began, 1 if expects_starts else glances.STEPS_APART, PAUSE)
            if self._spends_credit():
                return True
            if (began := self._clock()) >= self._machines_due:
                self._find_nodes(client)
                has_joined = self._join(client, table, fence)
                self._machines_due = self._after(began, 1, 1 if has_joined else PAUSE)
        except NodetideError as error:
            if not self._has_warned:
                log.warning("a glance failed, so jobs and machines may wait for the next round: %s", error)
            self._has_warned = True
            self.stop()
        return False

    def stop(self) -> None:
        """Until the next round."""
        self._table = None

    def _after(self, began: float, steps: int, pause: int) -> float:
        """Half a step short, so that the caller's own pace decides."""
        return began + max((steps - 0.5) * self.step, (1 + pause) * (self._clock() - began))

    def _at_demand(self) -> None:
        glance: Glance | None = getattr(self._scheduler, "glance", None)
        before, self._wanted = self._wanted, glance() if glance else {}
        if agent.is_powered(self._scheduler.owner):
            self._names |= dict.fromkeys(sorted(self._wanted.keys() - before), self._clock() + self._interval)
        else:
            self._has_news |= glances.has_risen(before, self._wanted)

    def _spends_credit(self) -> bool:
        now, took = self._clock(), self._ended - self._began
        credit = glances.saved(self._credit, now - self._began, self._share, self._interval)
        if not (self._has_news and glances.may_begin_early(credit, took, now - self._ended, self._interval)):
            return False
        self._credit -= max(0.0, self._began + self._interval - now)
        return True

    def _find_nodes(self, client: Client) -> None:
        now = self._clock()
        self._names = {name: until for name, until in self._names.items() if until > now}
        if not (names := _in_turn(self._names, now)):
            return
        states = client.store.get_many(PowerState, names).values()
        for request in islice(dict.fromkeys(one.request for one in states if one.request), MOST_REQUESTS):
            for attempt in client.store.list(Attempt, f"{request}/"):
                self._until = dict.fromkeys(attempt.nodes, now + LONGEST_WATCH) | self._until
                for name in attempt.slurm_nodes[: len(attempt.nodes)]:
                    self._names.pop(name, None)

    def _join(self, client: Client, table: TableView, fence: Fence) -> bool:
        if not (ids := _in_turn(self._until, self._clock())):
            return False
        nodes = {
            id: node for id, node in client.store.get_many(Node, ids).items() if glances.is_awaited(node)
        }
        self._drop(id for id in ids if id not in nodes)
        if not (ready := [node for node in nodes.values() if node.state is not NodeState.BOOTING]):
            return False
        with fence():
            left = self._began + self._interval - self._clock()
            joined = agent.join_early(client, self._scheduler, table, ready, self._is_due, left)
        self._drop(joined.settled)
        self._note(joined.done, joined.failed)
        return bool(joined.done)

    def _is_due(self, task: Task) -> bool:
        tried = self._tried.get(task.node.id) if task.node else None
        return tried is None or tried[0] is not task.host.state or self._clock() >= tried[1] + TIME_TO_ACT

    def _note(self, done: Sequence[Task], failed: Sequence[tuple[Task, str]]) -> None:
        """A join that has failed is left to the rounds, which report why."""
        joined = {t.node.id: t.host.state for t in done if t.node and t.verb is Step.JOIN}
        self._tried |= {id: (state, self._clock()) for id, state in joined.items()}
        self._drop(task.node.id for task, _ in failed if task.node)
        if agent.is_powered(self._scheduler.owner):  # There, a join is one step.
            self._drop(joined)

    def _drop(self, ids: Iterable[str]) -> None:
        self._until |= dict.fromkeys(ids, -math.inf)


def _in_turn(until: dict[str, float], now: float) -> list[str]:
    """The first keys whose time is not up, which go to the back."""
    chosen = list(islice((key for key, end in until.items() if end > now), MOST_READ))
    for key in chosen:
        until[key] = until.pop(key)
    return chosen
