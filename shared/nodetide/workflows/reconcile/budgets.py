"""What a pass and a report do about budgets that are spent."""

from collections.abc import Iterable, Sequence

from nodetide.model.budget import Budget, Spend
from nodetide.model.node import Node, Proposal
from nodetide.model.template import TemplateSet
from nodetide.rules.ending import budgets
from nodetide.rules.money import allowances
from nodetide.rules.money.allowances import Purse
from nodetide.workflows import catalog, spending
from nodetide.workflows.context import Context
from nodetide.workflows.nodes import NodeWriter


def last_counted(ctx: Context, templates: TemplateSet) -> tuple[Purse, ...]:
    return allowances.purses(templates.cluster.finance, spending.stored(ctx.store, templates), ctx.now())


def surely_spent(ctx: Context, templates: TemplateSet, spend: Spend) -> list[Budget]:
    """Both as counted and as carried on to now, when their period may have turned."""
    finance, now = templates.cluster.finance, ctx.now()
    purses = allowances.purses(finance, spend, spend.at)
    # An estimate is right in all, but may give one account what another's jobs have used.
    counted = budgets.spent(
        p for p in purses if not (p.budget.account and p.standing and p.standing.is_estimate)
    )
    found = [budget for budget in budgets.spent(allowances.purses(finance, spend, now)) if budget in counted]
    # A pass may have read the templates minutes ago, and a push may have raised the limit since.
    return found if found and catalog.read(ctx.store).cluster.finance == finance else []


def enforce(
    ctx: Context, templates: TemplateSet, spent: Sequence[Budget], nodes: Iterable[Node]
) -> list[Node]:
    """Returns the nodes that changed."""
    answers = ((node, Proposal(node, budgets.reached(node, spent))) for node in nodes) if spent else ()
    return NodeWriter(ctx, templates).store(answers)
