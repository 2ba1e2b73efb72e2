"""Keeping the number of accounts in a report small, whatever names users give their jobs."""

from collections import Counter
from collections.abc import Sequence

from nodetide.model.agent import Demand
from nodetide.model.budget import Finance, is_within
from nodetide.model.record import changed
from nodetide.model.sequences import grouped

MOST_ACCOUNTS = 100  # Besides those that a budget or a cap names.


def folded(demand: Sequence[Demand], finance: Finance) -> Sequence[Demand]:
    """The accounts with the fewest jobs stand under the nearest that has a limit, so the same limits bind."""
    counts: Counter[str] = Counter()
    for need in demand:
        counts[need.account] += need.count
    if len(counts) <= MOST_ACCOUNTS:
        return demand
    limited = {*finance.accounts, *(budget.account for budget in finance.budgets.values())}
    nearest = {
        account: max((name for name in limited if is_within(account, name)), key=len, default="")
        for account, _ in counts.most_common()[MOST_ACCOUNTS:]
    }
    renamed = (changed(need, account=nearest.get(need.account, need.account)) for need in demand)
    alike = grouped(
        renamed, lambda need: changed(need, count=0, no_launch=0, label="", oldest=0.0, newest=0.0)
    )
    return [
        changed(
            same[0],
            count=min(10**9, sum(need.count for need in same)),
            no_launch=min(10**9, sum(need.no_launch for need in same)),
            oldest=min(need.oldest for need in same),
            newest=max(need.newest for need in same),
        )
        for same in alike.values()
    ]
