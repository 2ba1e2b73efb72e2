"""When the agent's rounds come: after each interval, or early if a glance shows more waiting jobs."""

import math
from collections import deque

from nodetide.rules.demand.agents import glances


class RoundTimes:
    def __init__(self, began: float, interval: float) -> None:
        self._interval, self._anchor = interval, began  # Rounds come at whole intervals after the anchor.
        self._credit, self._saved_at = glances.SAVED_ROUNDS * interval, began
        self._early = math.inf
        self._machines = 0
        self._ended: deque[float] = deque()  # When each leaves the table, which every round reads.

    def round_at(self, moment: float) -> float:
        """The first that is not before it, unless one comes early."""
        if moment == math.inf:
            return moment
        rounds = math.ceil((moment - self._anchor) / self._interval - 1e-6)
        return max(moment, self._anchor + rounds * self._interval)

    def hurried(self, now: float) -> float:
        """The round that will see a job which has begun to wait now."""
        self._save(now)
        due, every = self.round_at(now), glances.STEPS_APART * glances.step(self._interval)
        last = due - self._interval
        for number in range(math.ceil((now - last) / every - 1e-6), math.ceil(self._interval / every)):
            rested = number * every
            credit = glances.saved(self._credit, last + rested - now, self._share(), self._interval)
            if glances.may_begin_early(credit, 0, rested, self._interval):
                self._early = min(self._early, max(now, last + rested))
                break
        return min(due, self._early)

    def begin_round(self, now: float) -> None:
        if now >= self._early:
            self._save(now)
            self._credit -= self.round_at(now) - now
            self._anchor, self._early = now, math.inf

    def launched(self, now: float) -> None:
        self._save(now)
        self._machines += 1

    def ended(self, now: float, retention: float) -> None:
        self._save(now)
        self._machines -= 1
        self._ended.append(now + retention)

    def _share(self) -> float:
        return glances.extra_share(self._machines + len(self._ended), has_machines=self._machines > 0)

    def _save(self, now: float) -> None:
        while self._ended and self._ended[0] <= now:
            self._ended.popleft()
        self._credit = glances.saved(self._credit, now - self._saved_at, self._share(), self._interval)
        self._saved_at = now
