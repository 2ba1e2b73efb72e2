"""Adding up what nodes have cost, for any number of budgets in one walk."""

import math
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property, lru_cache
from typing import NamedTuple

from nodetide.model.budget import Budget
from nodetide.model.ledger import JobStretch
from nodetide.model.money import Bill
from nodetide.model.node import Node, NodeState
from nodetide.model.periods import Span
from nodetide.model.template import HOUR
from nodetide.rules.money import shares, uses

_TERMINATED = NodeState.TERMINATED

Life = tuple[Node, float, float]  # A node, and the part of its time that is to be counted.
# From a node, two edges and its cost between them, to each account with its fraction.
Division = Callable[[Node, float, float, float], Iterable[tuple[str, float]]]


class Owed(NamedTuple):
    cost: float = 0.0
    unpriced: float = 0.0

    def plus(self, other: "Owed") -> "Owed":
        return Owed(self.cost + other.cost, self.unpriced + other.unpriced)


def by_jobs(stretches: Mapping[str, Sequence[JobStretch]]) -> Division:
    """As `cost` divides it."""

    def divide(node: Node, since: float, until: float, cost: float) -> Iterable[tuple[str, float]]:
        if own := stretches.get(node.id):
            return uses.divided(node, own, since, until, cost)
        return ((shares.launch_account(node), 1.0),)

    return divide


def by_payer(node: Node, since: float, until: float, cost: float) -> Iterable[tuple[str, float]]:
    return ((node.payer, 1.0),)


def lives(nodes: Iterable[Node], since: float, until: float = math.inf) -> Iterator[Life]:
    """The lives that ended between the two times, and with no `until` those that go on.

    A machine that was believed gone and came back has a second life, which begins where the first's
    charges ended, since the gap was not charged when the first may have been settled.
    """
    for node in nodes:
        steps = node.transitions
        ended = steps[-1].at if node.state is _TERMINATED else math.inf
        if ended < since:
            continue
        began = -math.inf
        if steps[0].at < since or until < math.inf:
            ends = [step.at for step in steps if step.state is _TERMINATED]
            if ends and ends[0] < since:
                began = _cut(node, max(end for end in ends if end < since))
            if until < math.inf:
                ended = max((end for end in ends if since <= end < until), default=-math.inf)
        if began < ended:
            yield node, began, ended if ended == math.inf else _cut(node, ended)


def is_back(node: Node, moment: float) -> bool:
    """Whether it was believed gone before this moment, and has lived on after it."""
    if node.state is _TERMINATED and node.transitions[-1].at < moment:
        return False
    return any(step.state is _TERMINATED and step.at < moment for step in node.transitions)


def _cut(node: Node, end: float) -> float:
    comebacks = node.bill.comebacks
    return dict(comebacks).get(end, math.ceil(end)) if comebacks else math.ceil(end)


def owed(bill: Bill, since: float, until: float) -> tuple[float, float]:
    """In millionths, and the hours whose price is not known. Each pass asks it of every node."""
    cost = unpriced = 0.0
    for charge in reversed(bill.charges):
        if (began := charge.at if charge.at > since else since) < until:
            if (rate := charge.rate) is None:
                unpriced += until - began
            else:
                cost += rate * (until - began)
            until = began
    return cost / HOUR, unpriced / HOUR


class Sums:
    """Amounts by template and account, from which any budget's can be read at once."""

    def __init__(self) -> None:
        self.cost: dict[tuple[str, str], float] = defaultdict(float)
        self.unpriced: dict[tuple[str, str], float] = defaultdict(float)
        self.dearest = 0  # Of `rates`, the highest.

    @cached_property
    def _scopes(self) -> list[dict[tuple[str, str], float]]:
        """With each also under the groups of its account, and under the empty names that stand for all."""
        found: list[dict[tuple[str, str], float]] = [defaultdict(float), defaultdict(float)]
        for cells, scopes in zip((self.cost, self.unpriced), found, strict=True):
            for (template, account), amount in cells.items():
                for group in _groups(account):
                    scopes[template, group] += amount
                    scopes["", group] += amount
        return found

    def of(self, budget: Budget) -> Owed:
        keys = [(name, budget.account.casefold()) for name in {budget.template, *budget.former_templates}]
        return Owed(*(sum(scopes.get(key, 0.0) for key in keys) for scopes in self._scopes))


@lru_cache(4096)
def _groups(account: str) -> set[str]:
    words = account.casefold().split(".")
    return {".".join(words[:length]) for length in range(len(words) + 1)}


def rates(nodes: Iterable[Node], moment: float) -> Sums:
    """What each payer was being charged for an hour, and for how many machines that is not known."""
    found, moment = Sums(), moment + 1  # Charges are dated to the nearest second.
    for node in nodes:
        for charge in reversed(node.bill.charges):
            if charge.at <= moment:
                if (rate := charge.rate) is None:
                    found.unpriced[node.template, node.payer] += 1
                elif rate:
                    found.cost[node.template, node.payer] += rate
                    if rate > found.dearest:
                        found.dearest = rate
                break
    return found


def edges_of(spans: Iterable[Span]) -> tuple[float, ...]:
    return tuple(sorted({edge for span in spans for edge in span if edge is not None}))


class Tally:
    """Lives that begin and end between the same edges are alike to every period, and are added up once."""

    def __init__(self, counted: Iterable[Life], spans: Iterable[Span], divide: Division, now: float) -> None:
        self._edges, self._divide = edges_of(spans), divide
        self._alike: dict[tuple[int, int], list[Life]] = defaultdict(list)
        self._sums: dict[tuple[int, int, float, float], Sums] = {}
        for node, began, ended in counted:
            if charges := node.bill.charges:
                born, ended = min(charges[0].at, node.transitions[0].at), min(ended, now)
                if born < ended:
                    place = bisect_right(self._edges, born), bisect_left(self._edges, ended)
                    self._alike[place].append((node, began, ended))

    def of(self, budget: Budget, span: Span) -> Owed:
        """`span` is one of those that it was made for."""
        until = math.inf if span.until is None else span.until
        first, last, found = bisect_left(self._edges, span.since), bisect_left(self._edges, until), Owed()
        for start, end in self._alike:
            if first < end and last >= start:
                cuts = span.since if first >= start else -math.inf, until if last < end else math.inf
                if (key := (start, end, *cuts)) not in self._sums:
                    self._sums[key] = self._added(self._alike[start, end], *cuts)
                found = found.plus(self._sums[key].of(budget))
        return found

    def _added(self, alike: list[Life], since: float, until: float) -> Sums:
        found = Sums()
        for node, began, ended in alike:
            cost, unpriced = owed(node.bill, max(began, since), min(ended, until))
            for account, part in self._divide(node, since, until, cost):
                found.cost[node.template, account] += cost * part
                if unpriced:
                    found.unpriced[node.template, account] += unpriced * part
        return found
