"""How each budget stands, for people, and when it rings the alarm."""

from collections.abc import Iterable, Mapping

from nodetide.model.budget import Alert, Budget, Spend, Standing
from nodetide.model.periods import Span
from nodetide.model.status import BudgetState, BudgetStatus
from nodetide.model.template import HOUR, MINUTE, TemplateSet
from nodetide.rules.launch.caps import Caps
from nodetide.rules.money import allowances, standings
from nodetide.rules.money.allowances import Purse

# An alarm tells of its beginning only, so it must clear before it can tell of the next threshold.
RINGS_FOR = 10 * MINUTE


def of_all(templates: TemplateSet, caps: Caps, spend: Spend, now: float) -> list[BudgetStatus]:
    finance = templates.cluster.finance
    in_force = {purse.budget.name: purse for purse in caps.purses}
    found = []
    for budget in finance.budgets.values():
        standing, purse = standings.at(budget, finance, spend, now), in_force.get(budget.name)
        rate = allowances.rate_of(budget, caps.pools.values()) if purse else 0
        reserved = round(rate * budget.reserve / HOUR)
        found.append(
            BudgetStatus(
                budget=budget,
                currency=finance.currency,
                state=_state(purse, rate, templates, caps) if purse else _out_of_force(budget, now),
                standing=standing,
                rate=rate,
                reserved=reserved,
                forecast=forecast(standing, rate, budget.reserve, now) if standing else None,
            )
        )
    return found


def _out_of_force(budget: Budget, now: float) -> BudgetState:
    return BudgetState.NOT_BEGUN if now < (budget.since or 0) else BudgetState.OVER


def _state(purse: Purse, rate: int, templates: TemplateSet, caps: Caps) -> BudgetState:
    if purse.standing is None:
        return BudgetState.UNCOUNTED
    if purse.is_spent:
        return BudgetState.SPENT
    own = (one for name, one in templates.templates.items() if purse.budget.has_template(name))
    cheapest = min((price.running for one in own if (price := caps.price(one))), default=0)
    if purse.budget.refuses and rate + cheapest > purse.most_rate:
        return BudgetState.FULL
    return BudgetState.ALERT if reached(purse) else BudgetState.OK


def forecast(standing: Standing, rate: int, reserve: float, now: float) -> int | None:
    """What the period would cost at its pace so far, with no limit. None if it has no end.

    Today's machines are taken to run for the reserve at least. Their rate says little of the weeks ahead.
    """
    if standing.until is None:
        return None
    if not Span(standing.since, standing.until).holds(now):
        return standing.spent
    left, pace = standing.until - now, standing.spent / max(now - standing.since, 1.0)
    if standing.began:  # Spending may have begun in the middle of the period.
        at, spent = standing.began
        pace = max(pace, (standing.spent - spent) / max(now - at, MINUTE))
    return standing.spent + round(max(pace * left, rate * min(reserve, left) / HOUR))


def reached(purse: Purse) -> float:
    """The highest percentage of its alertAt that has been spent, or 0."""
    if purse.standing is None:
        return 0.0
    spent, limit = purse.standing.spent, purse.budget.limit
    return max((percent for percent in purse.budget.alert_at if spent * 100 >= limit * percent), default=0.0)


def alerts_after(known: Mapping[str, Alert], purses: Iterable[Purse], now: float) -> dict[str, Alert]:
    """Each threshold rings once in a period, and again if a higher limit has taken the budget below it."""
    found: dict[str, Alert] = {}
    for purse in purses:
        name, last = purse.budget.name, known.get(purse.budget.name)
        if purse.standing is None:
            found |= {name: last} if last else {}
        elif percent := reached(purse):
            is_news = last is None or last.since != purse.standing.since or percent > last.percent
            found[name] = Alert(purse.standing.since, percent, now if is_news or not last else last.at)
    return found


def ringing(alerts: Mapping[str, Alert], now: float) -> list[str]:
    return [name for name, alert in alerts.items() if now - alert.at < RINGS_FOR]
