"""Adding up a history as it streams past. No record is kept."""

import math
import re
from collections.abc import Callable, Iterable, Sequence

from nodetide.model.ending import EndReason
from nodetide.model.history import Historic
from nodetide.model.machine import Refusal
from nodetide.model.money import MILLION, SOURCES, Charge
from nodetide.model.node import Node, NodeState
from nodetide.model.request import Attempt
from nodetide.model.template import HOUR
from nodetide.reporting import accounts, lives
from nodetide.reporting.figures import Boots, Failure, Figures, Row, Rows, Window
from nodetide.reporting.lives import Stretch, Use
from nodetide.reporting.prices import ListedPrice, PriceList, price_of
from nodetide.reporting.timeline import Timeline
from nodetide.rules.ending.reasons import is_failure
from nodetide.rules.money.lives import Life, is_cut, lives_of
from nodetide.rules.money.shares import Share

UNANSWERED = "unanswered"
_CODE = re.compile(r"[A-Z][\w.]{2,60}(?=:|$)")

Failures = dict[tuple[str, str], Failure]
Paid = Sequence[tuple[Stretch, Charge]]
Divide = Callable[[Node], Iterable[Share]]


def tally(
    history: Iterable[Historic],
    live: Iterable[Node],
    window: Window,
    now: float,
    currency: str,
    prices: PriceList,
    divide: Divide,
    template: str | None = None,
) -> Figures:
    """`history` has each record once. `live` are the nodes of now, whatever the window. All have bills."""
    counts = _Counts(window, currency, prices)
    for item in history:
        if isinstance(item, Node):
            counts.add_node(item, divide)
        elif isinstance(item, Attempt):
            counts.add_refusals(item)
    for node in live:
        counts.add_present(node)
    return Figures(
        window=window,
        made_at=now,
        template=template,
        currency=prices.currency or currency,
        rows=[row for _, row in sorted(counts.rows.items())],
        accounts=[row for _, row in sorted(counts.accounts.items())],
        present=[row for _, row in sorted(counts.present.items())],
        fleet=counts.timeline.fleet(),
        boots=[Boots(*key, sorted(seconds)) for key, seconds in sorted(counts.boots.items())],
        failed=_commonest_first(counts.failed),
        refused=_commonest_first(counts.refused),
        cut=counts.cut,
        is_what_if=bool(prices.prices),
    )


class _Counts:
    def __init__(self, window: Window, currency: str, prices: PriceList) -> None:
        self.window, self.prices, self.is_foreign = window, prices, prices.is_foreign_to(currency)
        self.rows: Rows = {}
        self.accounts: dict[str, Row] = {}
        self.present: Rows = {}
        self.timeline = Timeline(window)
        self.boots: dict[tuple[str, bool], list[float]] = {}
        self.failed: Failures = {}
        self.refused: Failures = {}
        self.cut = 0

    def add_node(self, node: Node, divide: Divide) -> None:
        runs = lives_of(node)
        parts = list(lives.charged(node, lives.uses(node, runs), *self.window))
        self._add_hours(self.rows, node, parts)
        alone: Rows = {}
        self._add_hours(alone, node, parts)
        for row in alone.values():
            listed = self._listed(node)
            accounts.add(self.accounts, row, divide(accounts.at_price(node, listed) if listed else node))
        for part, _ in parts:
            if part.use is not Use.STOPPED:
                self.timeline.add(part)
        if is_failure(node.reason):
            self._add_failure(node, runs, parts)
        for life in runs:
            if life.asked_at is not None and life.ready_at is not None and self._holds(life.ready_at):
                waits = self.boots.setdefault((node.template, life.is_restart), [])
                waits.append(life.ready_at - life.asked_at)
        if is_cut(node) and node.bill.charges[0].at > node.transitions[0].at + 1:
            self.cut += node.transitions[1].at > self.window.since

    def add_present(self, node: Node) -> None:
        parts = lives.charged(node, lives.uses(node, lives_of(node)), node.bill.charges[-1].at, math.inf)
        hour = [(Stretch(0, HOUR, part.use), charge) for part, charge in parts if part.until == math.inf]
        self._add_hours(self.present, node, hour)

    def _add_hours(self, rows: Rows, node: Node, parts: Paid) -> None:
        if not parts:
            return
        key = (node.template, node.account, node.machine_type, node.market)
        row = rows.get(key) or rows.setdefault(key, Row(*key))
        row.machines += 1
        listed = self._listed(node)
        for part, charge in parts:
            price = listed if listed and part.use is not Use.STOPPED else self._price(charge)
            row.add(part.use, (part.until - part.since) * part.share / HOUR, price)

    def _listed(self, node: Node) -> ListedPrice | None:
        listed = self.prices
        return price_of(node.template, node.machine_type, node.market, listed) if listed.prices else None

    def _price(self, charge: Charge) -> ListedPrice | None:
        if charge.price is None or (rate := charge.rate) is None or self.is_foreign:
            return None
        return ListedPrice(rate / MILLION, SOURCES[charge.price.source])

    def _add_failure(self, node: Node, runs: Sequence[Life], parts: Paid) -> None:
        marks = (step.at for step in node.transitions if step.state is NodeState.TERMINATING)
        at = max(marks, default=node.since)
        if node.reason is EndReason.REFUSED and node.machine.refusal:
            self._note(self.refused, _cause(node.machine.refusal), node.template, at, node.detail)
        elif failure := self._note(self.failed, (str(node.reason), ""), node.template, at, node.detail):
            began = runs[-1].since if runs else 0
            last = [one for one in parts if one[0].use is not Use.STOPPED and one[0].until > began]
            self._add_hours(failure.rows, node, last)

    def add_refusals(self, attempt: Attempt) -> None:
        """A call counts once for each cause, however many types and zones it was refused in."""
        causes = {_cause(refusal): refusal.message for refusal in attempt.refusals}
        if attempt.error and not (attempt.open or attempt.nodes or causes):
            causes[UNANSWERED, ""] = attempt.error
        for cause, message in causes.items():
            self._note(self.refused, cause, attempt.template, attempt.ended_at or attempt.called_at, message)

    def _holds(self, moment: float) -> bool:
        return self.window.since <= moment <= self.window.until

    def _note(
        self, known: Failures, cause: tuple[str, str], template: str, at: float, message: str
    ) -> Failure | None:
        if not self._holds(at):
            return None
        failure = known.get(cause) or known.setdefault(cause, Failure(*cause))
        failure.templates[template] += 1
        failure.last_at, failure.last_message = max((failure.last_at, failure.last_message), (at, message))
        return failure


def _cause(refusal: Refusal) -> tuple[str, str]:
    code = _CODE.match(refusal.message)
    return refusal.kind.value, code[0] if code else ""


def _commonest_first(failures: Failures) -> list[Failure]:
    return sorted(failures.values(), key=lambda failure: (-failure.count, failure.reason, failure.code))
