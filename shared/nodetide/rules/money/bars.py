"""Whose jobs must not start on which of our machines, because a budget is spent."""

from collections.abc import Collection, Iterable

from nodetide.model.budget import Budget
from nodetide.model.money import NO_ACCOUNT
from nodetide.rules.money.allowances import Purse


def in_force(purses: Iterable[Purse]) -> tuple[Budget, ...]:
    """The budgets that keep the jobs which they count off the machines which they count."""
    return tuple(purse.budget for purse in purses if purse.budget.refuses and purse.is_spent)


def to_keep(purses: Collection[Purse], last: Iterable[Budget]) -> tuple[Budget, ...]:
    """Those in force, and those of the `last` that may still be, since they are being counted anew.

    A push may have renamed such a budget, so it is also known by its account.
    """
    counted = {purse.budget.name for purse in purses if purse.standing}
    unsure = [purse.budget for purse in purses if purse.budget.refuses and purse.standing is None]

    def may_stand(old: Budget) -> bool:
        heirs = (one.name == old.name or one.account.casefold() == old.account.casefold() for one in unsure)
        return old.name not in counted and any(heirs)

    return (*in_force(purses), *filter(may_stand, last))


def against(bars: Iterable[Budget], template: str, account: str) -> Budget | None:
    """`account` is a job's, and empty if it has none."""
    return next((budget for budget in bars if budget.covers(template, account or NO_ACCOUNT)), None)
