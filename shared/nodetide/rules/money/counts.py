"""From the ledger and the table's nodes to each budget's standing."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from nodetide.model.budget import Spend, Standing
from nodetide.model.node import Node
from nodetide.model.periods import Span
from nodetide.model.record import changed
from nodetide.model.template import MINUTE
from nodetide.rules.money import standings, tallies
from nodetide.rules.money.ledgers import BudgetScope
from nodetide.rules.money.tallies import Owed, Tally

# For so long after a push, a function may still be at work with the budgets from before it.
PUSH_GRACE = 5 * MINUTE


class Count(NamedTuple):
    at: float
    scopes: Sequence[BudgetScope]
    nodes: Collection[Node]  # The table's, as far as they could be read.
    owed: Mapping[str, Owed]  # By basis, where it could be worked out.
    unread: tuple[str, ...] = ()  # The ids of the other nodes,
    unread_alive: int | None = None  # and how many of their machines the cloud has, if it was asked.
    trouble: str = ""  # Why `owed` is not whole.


def applied(old: Spend, count: Count) -> Spend:
    now, current = count.at, {scope.basis for scope in count.scopes}
    last = {
        scope.basis: standings.in_period(old.budgets[scope.basis], scope.span)
        for scope in count.scopes
        if scope.basis in old.budgets
    }
    is_newly_unread = bool(count.unread) and count.unread != old.unread
    shown = len(count.unread) if count.unread_alive is None else count.unread_alive
    alive = shown if is_newly_unread else old.unread_alive
    is_whole = len(count.owed) == len(current) and not count.unread
    guessed = {} if is_whole else _guessed(last, old.at, count)
    rates = tallies.rates(count.nodes, now)
    earlier_rates = tallies.rates(count.nodes if is_newly_unread else (), old.at)
    found = {}
    for basis, budget, span in count.scopes:
        if (owed := count.owed.get(basis) or guessed.get(basis)) is None:
            continue
        unread, unread_rate, is_estimate = 0.0, 0.0, basis not in count.owed
        # What an unreadable node has cost, and is charged, is what the last count had and this one lacks.
        if count.unread and (before := last.get(basis)):
            unread, unread_rate = before.unread, before.unread_rate
            if (is_newly_unread or before.is_estimate) and not is_estimate:
                unread = max(0.0, guessed[basis].cost + unread - owed.cost)
            if is_newly_unread:
                # The difference also has machines that had stopped by then, unknown to that count.
                most = unread_rate + old.dearest * len({*count.unread} - {*old.unread})
                unread_rate = min(most, max(0.0, before.rate - earlier_rates.of(budget).cost))
            unread_rate *= min(alive, shown) / max(alive, 1)
            unread += unread_rate * standings.hours_since(before, old.at, now)
        elif is_estimate:
            owed = owed.plus(Owed(last[basis].unread))
        rate, spent = rates.of(budget), round(owed.cost) + round(unread)
        began = last[basis].began if spent and basis in last else None
        found[basis] = Standing(
            since=span.since,
            until=span.until,
            spent=spent,
            rate=round(rate.cost + unread_rate),
            unpriced=round(rate.unpriced),
            unpriced_hours=round(owed.unpriced, 4),
            unread=round(unread),
            unread_rate=round(unread_rate),
            is_estimate=is_estimate,
            began=began or (round(now), spent),
        )
    if now < old.pushed_at + PUSH_GRACE:
        found |= {
            b: standings.carried(one, old.at, now) for b, one in old.budgets.items() if b not in current
        }
    return changed(
        old,
        at=now,
        budgets=found,
        dearest=rates.dearest,
        unread=count.unread,
        unread_alive=min(alive, shown),
        trouble=count.trouble,
    )


def _guessed(last: Mapping[str, Standing], counted_at: float, count: Count) -> dict[str, Owed]:
    """The last count of the readable nodes, and what they have cost their payers since."""
    known = [scope for scope in count.scopes if scope.basis in last]
    spans = [Span(max(counted_at, s.span.since), s.span.until) for s in known]
    tally = Tally(tallies.lives(count.nodes, counted_at), spans, tallies.by_payer, count.at)
    found = {}
    for (basis, budget, _), span in zip(known, spans, strict=True):
        found[basis] = Owed(last[basis].spent - last[basis].unread, last[basis].unpriced_hours)
        if span.holds(span.since):
            found[basis] = found[basis].plus(tally.of(budget, span))
    return found
