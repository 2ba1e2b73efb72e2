"""What has been spent of each budget."""

from collections.abc import Iterable

from nodetide.model import periods
from nodetide.model.budget import Budget, Finance, Spend, Standing
from nodetide.model.node import Node
from nodetide.model.record import changed
from nodetide.model.template import HOUR
from nodetide.rules.money import metering


def basis(budget: Budget, finance: Finance) -> str:
    """It changes when the budget comes to count other machines or other times."""
    scope = (budget.account.casefold(), budget.template, *budget.former_templates)
    return "|".join(map(str, (budget.period, budget.since, budget.until, finance.time_zone, *scope)))


def counted(budget: Budget, finance: Finance, nodes: Iterable[Node], now: float) -> Standing:
    span = periods.around(budget, finance.time_zone, now)
    own = [node for node in nodes if budget.covers(node.template, node.payer)]
    return Standing(
        basis=basis(budget, finance),
        since=span.since,
        until=span.until,
        spent=round(sum(metering.cost(n.bill, span.since, min(now, span.until or now)) for n in own)),
        rate=sum(node.counted.rate for node in own),
    )


def at(budget: Budget, finance: Finance, spend: Spend, now: float) -> Standing | None:
    """As last counted, and carried on to now at the rate of that time. None if it is yet to be counted."""
    last = spend.budgets.get(budget.name)
    if last is None or last.basis != basis(budget, finance):
        return None
    if last.until is not None and now >= last.until:
        span = periods.around(budget, finance.time_zone, now)
        if span.since != last.since:
            last = changed(last, since=span.since, until=span.until, spent=0)
    seconds = max(0.0, min(now, last.until or now) - max(spend.at, last.since))
    return changed(last, spent=last.spent + round(last.rate * seconds / HOUR))
