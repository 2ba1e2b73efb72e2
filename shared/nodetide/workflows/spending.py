"""Reading the last count of what has been spent of the budgets. counting.py makes it."""

from nodetide.model.budget import Spend
from nodetide.model.template import TemplateSet
from nodetide.ports import Store
from nodetide.rules.money import allowances
from nodetide.rules.money.allowances import Purse
from nodetide.workflows.writing import read


def stored(store: Store, templates: TemplateSet) -> Spend:
    return read(store, Spend()) if templates.cluster.finance.budgets else Spend()


def purses(store: Store, templates: TemplateSet, now: float) -> tuple[Purse, ...]:
    return allowances.purses(templates.cluster.finance, stored(store, templates), now)
