"""Counting what has been spent of the budgets."""

from collections.abc import Collection

from nodetide.model.budget import Spend
from nodetide.model.node import Node
from nodetide.model.record import changed
from nodetide.model.template import TemplateSet
from nodetide.ports import Store
from nodetide.rules.money import standings
from nodetide.workflows.context import Context
from nodetide.workflows.writing import read, update

TICKS_A_COUNT_LASTS = 3


def stored(store: Store, templates: TemplateSet) -> Spend:
    return read(store, Spend()) if templates.cluster.finance.budgets else Spend()


def count(ctx: Context, templates: TemplateSet, nodes: Collection[Node]) -> Spend:
    """`nodes` are all that the table has."""
    finance, now = templates.cluster.finance, ctx.now()
    if not finance.budgets:
        return Spend()
    found = {name: standings.counted(one, finance, nodes, now) for name, one in finance.budgets.items()}
    return update(ctx.store, Spend(), lambda old: changed(old, at=now, budgets=found))


def fresh(ctx: Context, templates: TemplateSet) -> Spend:
    """For an admission, which must not go by an old count, nor wait for a pass."""
    spend, finance, now = stored(ctx.store, templates), templates.cluster.finance, ctx.now()
    is_whole = all(standings.at(budget, finance, spend, now) for budget in finance.budgets.values())
    if not finance.budgets or (is_whole and now - spend.at <= TICKS_A_COUNT_LASTS * ctx.tick):
        return spend
    return count(ctx, templates, ctx.store.list(Node))
