"""What a push that adds or changes a budget does to the machines that already run."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from nodetide.model.budget import Finance, Spend, WhenSpent
from nodetide.model.node import IN_SERVICE, Node
from nodetide.model.words import plural
from nodetide.rules.money import allowances


class BudgetEffect(NamedTuple):
    words: str
    ends_jobs: bool


def effects(
    old: Finance, new: Finance, spend: Spend, nodes: Sequence[Node], now: float
) -> Iterator[BudgetEffect]:
    for purse in allowances.purses(new, spend, now):
        budget = purse.budget
        is_same = budget == old.budgets.get(budget.name) and old.time_zone == new.time_zone
        if is_same or not budget.refuses or (purse.standing and not purse.is_spent):
            continue
        # Under an agent, a machine that another account launched may run this one's jobs.
        own = (node for node in nodes if node.state in IN_SERVICE and budget.has_template(node.template))
        if count := sum(budget.has_account(node.payer) or node.host.busy_since is not None for node in own):
            ends_jobs = budget.when_spent is WhenSpent.TERMINATE
            cause = "is already spent, so" if purse.standing else "may be spent already, and then"
            outcome = "ends" if ends_jobs else "launches nothing, and drains or rings the alarm for"
            machines = f"up to {plural(count, 'machine')}" + (", with their jobs" if ends_jobs else "")
            yield BudgetEffect(f'budget "{budget.name}" {cause} it {outcome} {machines}', ends_jobs)
