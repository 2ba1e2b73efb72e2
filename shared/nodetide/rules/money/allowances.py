"""How much more an account's caps and the budgets allow. Like the other caps, they go by the pools."""

from collections.abc import Collection, Iterator
from typing import NamedTuple

from nodetide.model import periods
from nodetide.model.budget import Budget, Finance, Spend, Standing, WhenSpent, is_within
from nodetide.model.money import NO_ACCOUNT, in_words
from nodetide.model.pool import Pool
from nodetide.model.record import changed
from nodetide.model.template import HOUR
from nodetide.model.usage import ANY_AMOUNT, NOTHING, Usage
from nodetide.model.words import span
from nodetide.rules.money import standings


class Purse(NamedTuple):
    """A budget that is in force, as of one moment."""

    budget: Budget
    standing: Standing | None  # None while it is yet to be counted, and then it pays for nothing.
    reserve: float  # The budget's own, or the age of the count, which machines launched since may have.

    @property
    def is_spent(self) -> bool:
        return self.standing is not None and self.standing.spent >= self.budget.limit

    @property
    def is_sure(self) -> bool:
        """Whether machines may be ended by its count, if that shows it spent."""
        budget, standing = self.budget, self.standing
        # An estimate is right in all, but may give one account what another's jobs have used.
        if standing is None or (budget.account and standing.is_estimate):
            return False
        # What unreadable nodes have cost is a guess, and no job is ended for that.
        return (
            budget.when_spent is not WhenSpent.TERMINATE or standing.spent - standing.unread >= budget.limit
        )

    @property
    def most_rate(self) -> int:
        """The charge for an hour that what is left can pay through the reserve."""
        left = max(0, self.budget.limit - self.standing.spent) if self.standing else 0
        return int(left * HOUR / self.reserve)


class Allowance(NamedTuple):
    room: Usage
    what: str  # The cap or the budget, in words.
    purse: Purse | None = None  # None for an account's cap.
    is_unpriced: bool = False  # It has no room only because the template's price is not known.

    @property
    def is_own(self) -> bool:
        """Whether another account may have room where this one has none."""
        return self.purse is None or bool(self.purse.budget.account)


def purses(finance: Finance, spend: Spend, now: float) -> tuple[Purse, ...]:
    """A total is in force only between its two dates."""
    return tuple(
        Purse(budget, standings.at(budget, finance, spend, now), max(budget.reserve, now - spend.at))
        for budget in finance.budgets.values()
        if periods.Span(budget.since or 0.0, budget.until).holds(now)
    )


def booked(pool: Pool, account: str, more: Usage) -> Pool:
    """The pool, with that much more of its `used` on this account, or less."""
    if account in ("", NO_ACCOUNT) or (more := changed(more, units=0)) == NOTHING:
        return pool
    counts = pool.accounts | {account: pool.accounts.get(account, NOTHING) + more}
    return changed(pool, accounts={name: usage for name, usage in counts.items() if usage != NOTHING})


def used_by(account: str, pool: Pool) -> Usage:
    """All accounts' if it is empty. A stopped machine counts only with what it is charged."""
    everything = pool.used - pool.warm
    if not account:
        return everything
    unnamed = everything - sum(pool.accounts.values(), NOTHING)
    parts = (*pool.accounts.items(), (NO_ACCOUNT, unnamed))
    return sum((usage for name, usage in parts if is_within(name, account)), NOTHING)


def rate_of(budget: Budget, pools: Collection[Pool]) -> int:
    """What its machines, and those that are being launched, are charged for an hour."""
    return sum(used_by(budget.account, pool).rate for pool in pools if budget.has_template(pool.id))


def of(
    template: str, account: str, finance: Finance, in_force: Collection[Purse], pools: Collection[Pool]
) -> Iterator[Allowance]:
    """Each that a launch must keep within. Its room is less than nothing where it has been passed."""
    for purse in in_force:
        if purse.budget.refuses and purse.budget.covers(template, account):
            room = changed(ANY_AMOUNT, rate=purse.most_rate - (rate := rate_of(purse.budget, pools)))
            if purse.standing is None or purse.is_spent:  # Not even for a machine that is free.
                room = changed(room, machines=0)
            yield Allowance(room, _in_words(purse, rate, finance.currency), purse)
    for name, caps in finance.accounts.items():
        if is_within(account, name):
            used = sum((used_by(name, pool) for pool in pools), NOTHING)
            if (most := caps.max_machines) is not None:
                room = changed(ANY_AMOUNT, machines=most - used.machines)
                yield Allowance(room, f'maxMachines ({most}) of account "{name}"')
            if (most := caps.max_vcpus) is not None:
                room = changed(ANY_AMOUNT, vcpus=most - used.vcpus)
                yield Allowance(room, f'maxVcpus ({most}) of account "{name}"')


def _in_words(purse: Purse, rate: int, currency: str) -> str:
    """They change only when the cause does, since a scheduler's jobs and hosts are marked with them."""
    budget = purse.budget
    what = f'budget "{budget.name}" ({in_words(budget.limit, currency)})'
    if purse.standing is None:
        return f"{what}, whose spending is yet to be counted"
    if purse.is_spent:
        return f"{what}, which is spent"
    return f"{what}, which cannot pay for {'one more' if rate else 'a'} machine for {span(budget.reserve)}"
