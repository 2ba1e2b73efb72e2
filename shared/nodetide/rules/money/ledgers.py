"""Settling: what a node has cost goes into the ledger before the node goes to the archive.

One time tells the two parts of a budget's spend apart. Lives that ended before it are in the ledger, and all
others are in the table, so none is in both or in neither.
"""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

from nodetide.model import periods
from nodetide.model.budget import Budget, Finance
from nodetide.model.ledger import Ledger, Settled, Summary, Uses
from nodetide.model.money import Billed, Charge, Price
from nodetide.model.node import Node
from nodetide.model.periods import Span
from nodetide.model.record import changed
from nodetide.model.sequences import grouped
from nodetide.model.template import HOUR, MINUTE, TemplateSet
from nodetide.rules.money import standings, tallies, uses
from nodetide.rules.money.tallies import Owed, Tally

# A node's end is stored within this time of when it is dated, since no function runs for longer.
LATEST_WRITE = 5 * MINUTE
# Nodes are settled this much before they may leave, so that a run which knows of no new budget takes none.
HEAD_START = 10 * MINUTE


class BudgetScope(NamedTuple):
    """What one or more budgets count now."""

    basis: str
    budget: Budget
    span: Span


def scopes(finance: Finance, now: float) -> list[BudgetScope]:
    alike = {standings.basis(one, finance): one for one in finance.budgets.values()}
    return [
        BudgetScope(basis, one, periods.around(one, finance.time_zone, now)) for basis, one in alike.items()
    ]


def edges(wanted: Iterable[BudgetScope]) -> tuple[float, ...]:
    return tallies.edges_of(scope.span for scope in wanted)


def of_accounts(wanted: Iterable[BudgetScope]) -> list[BudgetScope]:
    return [scope for scope in wanted if scope.budget.account]


def oldest_kept(templates: TemplateSet, now: float) -> float:
    """No node that ended after this is old enough for the archive."""
    known = (*templates.templates.values(), *templates.former.values())
    return now - min(policy.history_retention for policy in (templates.policy, *(t.policy for t in known)))


def due(templates: TemplateSet, now: float) -> float:
    """Nodes are settled as late as may be, since their charges and their jobs can be learned late."""
    return min(oldest_kept(templates, now) + HEAD_START, now - LATEST_WRITE)


def entry(ledger: Ledger, scope: BudgetScope) -> Settled | None:
    """A new period begins with nothing settled, and needs no write for that."""
    found = ledger.settled.get(scope.basis)
    if found is None or found.since > scope.span.since:
        return None
    if found.since < scope.span.since:
        return Settled(since=scope.span.since, through=found.through, skipped=found.skipped)
    return found


def usable(ledger: Ledger, scope: BudgetScope) -> Settled | None:
    """The entry, if the table has all the nodes that it lacks."""
    found = entry(ledger, scope)
    return found if found and max(found.through, found.since) >= ledger.floor else None


def has_uses(ledger: Ledger, wanted: Sequence[BudgetScope]) -> bool:
    """Whether they are cut at these periods, and hold every node that these have yet to settle."""
    found = [entry(ledger, scope) for scope in wanted]
    return (
        ledger.uses is not None
        and uses.can_cut_at(ledger.uses, edges(wanted))
        and all(one and max(one.through, one.since) >= ledger.uses.kept_from for one in found)
    )


def may_leave(ledger: Ledger, node: Node) -> bool:
    is_skipped = any(node.id in one.skipped for one in ledger.settled.values())
    return node.since < ledger.floor and not is_skipped


def unsettled(
    entries: Sequence[tuple[BudgetScope, Settled]],
    nodes: Collection[Node],
    used: Uses | None,
    now: float,
    until: float = math.inf,
) -> dict[str, Owed]:
    """By basis: the cost of the lives that its entry lacks, or of those of them that ended before `until`."""
    divide = tallies.by_jobs(used.nodes) if used else tallies.by_payer
    found: dict[str, Owed] = {}
    for (through, skipped), alike in grouped(
        entries, lambda e: (e[1].through, (*e[1].skipped.items(),))
    ).items():
        own = dict(skipped)
        lives = [
            *tallies.lives((node for node in nodes if node.id not in own), through, until),
            *(life for n in nodes if own and n.id in own for life in tallies.lives([n], own[n.id], until)),
        ]
        tally = Tally(lives, (scope.span for scope, _ in alike), divide, now)
        found |= {scope.basis: tally.of(scope.budget, scope.span) for scope, _ in alike}
    return found


def settled(
    ledger: Ledger,
    wanted: Sequence[BudgetScope],
    nodes: Collection[Node],
    unread: Collection[str],
    until: float,
) -> Ledger:
    """`nodes` hold all that ended between any entry's time and `until`, but for those that are `unread`.

    One that has come back is skipped too, since its jobs divide all that it has cost, and not each life.
    """
    skipped = {*unread, *(node.id for node in nodes if tallies.is_back(node, until))}
    nodes = [node for node in nodes if node.id not in skipped]
    entries = [(s, one) for s in wanted if (one := ledger.settled[s.basis]).through <= until]
    more = unsettled(entries, nodes, ledger.uses, until + 1, until)
    moved = {
        scope.basis: changed(
            one,
            through=until,
            spent=one.spent + more[scope.basis].cost,
            unpriced_hours=one.unpriced_hours + more[scope.basis].unpriced,
            skipped={id: one.skipped.get(id, one.through) for id in sorted(skipped)},
        )
        for scope, one in entries
    }
    ledger = changed(ledger, settled=ledger.settled | moved)
    if ledger.uses is None:
        return ledger
    kept_from = max(ledger.uses.kept_from, min(ledger.settled[s.basis].through for s in of_accounts(wanted)))
    needed = {*skipped, *(node.id for node in nodes if (node.ended_at or math.inf) >= kept_from)}
    kept = {id: stretches for id, stretches in ledger.uses.nodes.items() if id in needed}
    return changed(ledger, uses=changed(ledger.uses, kept_from=kept_from, nodes=kept))


def with_floor(ledger: Ledger, wanted: Sequence[BudgetScope], floor: float) -> Ledger:
    """The entry of a budget that has gone stays while it is of use, since a push may be about to bring it."""
    floor, current = max(floor, ledger.floor), {scope.basis for scope in wanted}
    kept = {basis: one for basis, one in ledger.settled.items() if basis in current or one.through >= floor}
    return changed(ledger, floor=floor, settled=kept)


def summary(whole: Node, until: float, cuts: Sequence[float]) -> Summary:
    """Of its charges from the first of the `cuts` to `until`."""
    charges = []
    for began, ended in pairwise((*(cut for cut in cuts if cut < until), until)):
        cost, unpriced = tallies.owed(whole.bill, began, ended)
        priced_from = round(began + unpriced * HOUR)
        charges += [Charge(round(began), Billed.RUNNING)] if unpriced else []
        if priced_from < ended:
            rate = round(cost * HOUR / (ended - priced_from))
            charges.append(Charge(priced_from, Billed.RUNNING, Price(rate)))
    return Summary(until=until, edges=tuple(cuts), charges=tuple(charges))


def summary_for(node: Node, summaries: Mapping[str, Summary], cuts: Sequence[float]) -> Summary | None:
    """The one that stands for all that it has given to the archive, and is cut at these edges."""
    found = summaries.get(node.id)
    is_current = found is not None and found.until == node.bill.moved_until
    return found if found and is_current and {c for c in cuts if c < found.until} <= {*found.edges} else None


def summarised(node: Node, found: Summary) -> Node:
    return changed(node, bill=changed(node.bill, charges=(*found.charges, *node.bill.charges)))
