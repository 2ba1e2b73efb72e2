"""What a pass and a report do about budgets that are spent."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from nodetide.model.budget import Budget, Spend
from nodetide.model.machine import GONE, HALTED, Machine
from nodetide.model.node import Node, Proposal
from nodetide.model.template import TemplateSet
from nodetide.rules.ending import budgets
from nodetide.rules.lifecycle import observations
from nodetide.rules.money import allowances
from nodetide.workflows import catalog
from nodetide.workflows.context import Context
from nodetide.workflows.nodes import NodeWriter


def as_seen(
    nodes: Iterable[Node], machines: Mapping[str, Machine], templates: TemplateSet, now: float
) -> Iterator[Node]:
    """For a count in a pass that had no time to store which machines have stopped or gone."""
    off = {id: one for id, one in machines.items() if one.state in GONE or one.state in HALTED}
    for node in nodes:
        if (machine := off.get(node.id)) and machine.state is not node.machine.state:
            node = observations.noted(node, machine, templates.policy_of(node.template), now)
        yield node


def surely_spent(ctx: Context, templates: TemplateSet, spend: Spend) -> list[Budget]:
    """Both as counted and as carried on to now, when their period may have turned."""
    finance, now = templates.cluster.finance, ctx.now()
    purses = allowances.purses(finance, spend, spend.at)
    counted = budgets.spent(purse for purse in purses if purse.is_sure)
    found = [budget for budget in budgets.spent(allowances.purses(finance, spend, now)) if budget in counted]
    # A pass may have read the templates minutes ago, and a push may have raised the limit since.
    return found if found and catalog.read(ctx.store).cluster.finance == finance else []


def enforce(
    ctx: Context, templates: TemplateSet, spent: Sequence[Budget], nodes: Iterable[Node]
) -> list[Node]:
    """Returns the nodes that changed."""
    now = ctx.now()
    answers = (
        (node, Proposal(budgets.kept_no_longer(node, spent, now), budgets.reached(node, spent)))
        for node in (nodes if spent else ())
    )
    return NodeWriter(ctx, templates).store(answers)
