"""An agent's place among those of its scheduler: it does a round while it leads, and otherwise stands by."""

import logging
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager

from nodetide import commands
from nodetide.client import Client
from nodetide.model.agent import Agent
from nodetide.model.errors import Unavailable
from nodetide.model.lead import Lead, Sender
from nodetide.model.messages import Bid
from nodetide.model.pool import Watch
from nodetide.model.record import changed
from nodetide.ports import Scheduler
from nodetide.rules.demand.agents import leadership
from nodetide.schedulers.agent import Round, run_once
from nodetide.schedulers.lookout import Lookout
from nodetide.workflows.set_aside import STAND_IN
from nodetide.workflows.writing import read

log = logging.getLogger(__name__)

MOST_READS = 3
WAIT_FOR_ANSWER = 15  # Seconds, for a single round whose bid may win.


class Deposed(Exception):
    """It ends the round. It is no NodetideError, which would only end one task."""


class Candidate:
    def __init__(
        self,
        client: Client,
        scheduler: Scheduler,
        me: Sender,
        interval: float,
        only: Sequence[str] = (),
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._client, self._scheduler, self._me = client, scheduler, me
        self._interval, self._only = interval, only
        self._read_at = 0.0  # When the last read that showed it leading began.
        self.leader: Sender | None = None  # As last read.
        self._clock, self._lookout = clock, Lookout(scheduler, interval, clock)

    def round(self) -> Round | None:
        """None if it stands by."""
        return self._lookout.round(self._round)

    def rest(self, seconds: float, wait: Callable[[float], object]) -> None:
        """Until the next round is due, or has a reason to come early. `wait` returns true to end the rest."""
        until, sender, step = self._clock() + seconds, self._me, self._lookout.step
        while (left := until - self._clock()) > step:
            try:
                if wait(step) or self._lookout.glance(self._client, lambda: self._fence(sender)):
                    return
            except Deposed:
                self._lookout.stop()
        wait(max(0.0, left))

    def _round(self) -> Round | None:
        if not self._leads(agent := self._read()):
            self._bid(agent, read(self._client.store, Watch()), stays=True)
            return None
        return self._lead(agent)

    def only_round(self) -> Round | None:
        """For a process that has no next round in which to learn what came of its bid."""
        if not self._leads(agent := self._read()):
            watch = read(self._client.store, Watch())
            self._bid(agent, watch, stays=False)
            by_now = (watch.last_pass or 0.0) + watch.tick
            may_win = leadership.may_take_over(self._me, agent, self._interval, watch.tick, by_now)
            for _ in range(WAIT_FOR_ANSWER if may_win else 0):
                self._client.sleep(1)
                if self._leads(agent := self._read()):
                    break
        return self._lead(agent) if self._leads(agent) else None

    def leave(self) -> None:
        """So that no other agent has to wait for its silence."""
        if self.leader is not None and self._read().lead.leader.id:
            self._send(0.0, stays=False, leaving=True)

    def _read(self) -> Agent:
        owner, began = self._scheduler.owner, self._client.now()
        agent = read(self._client.store, Agent(id=owner))
        if agent.version == STAND_IN:  # Nobody can take over, and no report counts, until it is repaired.
            agent = changed(agent, lead=Lead(leader=self.leader or Sender()))
        leader = agent.lead.leader
        if leader.id and leader != self.leader and (self.leader or leader.id != self._me.id):
            log.info("this agent leads" if leader.id == self._me.id else f"standing by: {leader} leads")
        self.leader, self._me, self._read_at = leader, changed(self._me, term=leader.term), began
        return agent

    def _leads(self, agent: Agent) -> bool:
        """An agent that has just started on this host may have yet to report."""
        return agent.lead.is_with(self._me) and bool(agent.lead.leader.id or self._me.first)

    def _lead(self, agent: Agent) -> Round | None:
        sender = self._me
        try:
            with self._fence(sender):
                return run_once(self._client, self._scheduler, self._interval, self._only, sender, agent)
        except Deposed:
            return None

    def _fence(self, sender: Sender) -> AbstractContextManager[None]:
        return commands.fenced(lambda: self._confirm(sender))

    def _confirm(self, sender: Sender) -> None:
        """The read is timed too, since a stall while it is under way leaves an answer that is old."""
        for reads in range(MOST_READS + 1):
            if self._me != sender or (self.leader and self.leader.id not in ("", sender.id)):
                raise Deposed
            if 0 <= self._client.now() - self._read_at <= leadership.FRESH_FOR:
                return
            if reads < MOST_READS:
                self._read()
        raise Unavailable("the table answers too slowly to tell whether this agent still leads")

    def _bid(self, agent: Agent, watch: Watch, *, stays: bool) -> None:
        if leadership.has_news(self._me, agent, self._interval, watch):
            self._send(watch.last_pass or 0.0, stays=stays)

    def _send(self, after: float, *, stays: bool, leaving: bool = False) -> None:
        bid = Bid(
            sent_at=self._client.now(),
            scheduler=self._scheduler.owner,
            sender=self._me,
            after=after,
            interval=self._interval,
        )
        self._client.send(changed(bid, stays=stays, leaving=leaving))
