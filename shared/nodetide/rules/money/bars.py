"""Whose jobs must not start on which of our machines, because a budget is spent."""

from collections.abc import Iterable

from nodetide.model.budget import Budget
from nodetide.model.money import NO_ACCOUNT
from nodetide.rules.money.allowances import Purse


def in_force(purses: Iterable[Purse]) -> tuple[Budget, ...]:
    """The budgets that keep the jobs which they count off the machines which they count."""
    return tuple(purse.budget for purse in purses if purse.budget.refuses and purse.is_spent)


def against(bars: Iterable[Budget], template: str, account: str) -> Budget | None:
    """`account` is a job's, and empty if it has none."""
    return next((budget for budget in bars if budget.covers(template, account or NO_ACCOUNT)), None)
