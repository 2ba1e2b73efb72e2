"""What has been spent of a budget, by the last count."""

from nodetide.model import periods
from nodetide.model.budget import Budget, Finance, Period, Spend, Standing
from nodetide.model.record import changed
from nodetide.model.template import HOUR


def basis(budget: Budget, finance: Finance) -> str:
    """It changes only when the budget comes to count other machines or other times."""
    times = (budget.since, budget.until) if budget.period is Period.TOTAL else (finance.time_zone,)
    templates = sorted({budget.template, *budget.former_templates})
    return "\n".join(map(str, (budget.period, *times, budget.account.casefold(), *templates)))


def at(budget: Budget, finance: Finance, spend: Spend, now: float) -> Standing | None:
    """As last counted, and carried on to now at the rate of that time. None if it is yet to be counted."""
    if (last := spend.budgets.get(basis(budget, finance))) is None:
        return None
    if last.until is not None and now >= last.until:
        last = in_period(last, periods.around(budget, finance.time_zone, now))
    return carried(last, spend.at, now)


def in_period(last: Standing, span: periods.Span) -> Standing:
    if span.since == last.since:
        return last
    return changed(
        last, since=span.since, until=span.until, spent=0, unpriced_hours=0.0, unread=0, began=None
    )


def hours_since(last: Standing, counted_at: float, now: float) -> float:
    """Only those of its period."""
    return max(0.0, min(now, last.until or now) - max(counted_at, last.since)) / HOUR


def carried(last: Standing, counted_at: float, now: float) -> Standing:
    return changed(last, spent=last.spent + round(last.rate * hours_since(last, counted_at, now)))
