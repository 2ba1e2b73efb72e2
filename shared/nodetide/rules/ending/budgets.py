"""What a spent budget does to the machines that it counts. One account's budget costs no other a job."""

from collections.abc import Iterable, Sequence

from nodetide import plugins
from nodetide.model.agent import MOST_ACCOUNTS, HostReport, HostState
from nodetide.model.budget import Budget, WhenSpent
from nodetide.model.ending import EndClass, EndReason, Intent
from nodetide.model.node import IN_SERVICE, Node, NodeState
from nodetide.model.record import changed
from nodetide.rules.ending import limits, marks
from nodetide.rules.ending.reasons import intent
from nodetide.rules.money import bars
from nodetide.rules.money.allowances import Purse

_MONEY_IS_BACK = "its budget has money again"


def spent(purses: Iterable[Purse]) -> list[Budget]:
    """Those that do something about it. One that ends jobs comes first."""
    return sorted(bars.in_force(purses), key=lambda budget: budget.when_spent is not WhenSpent.TERMINATE)


def counting(node: Node, budgets: Sequence[Budget]) -> list[Budget]:
    return [budget for budget in budgets if budget.covers(node.template, node.payer)]


def _detail(budget: Budget) -> str:
    return f'budget "{budget.name}" is spent'


def _at_once(budget: Budget) -> Intent:
    return intent(EndReason.BUDGET_SPENT, _detail(budget), end_class=EndClass.LIMIT)


def reached(node: Node, budgets: Sequence[Budget]) -> tuple[Intent, ...]:
    """`budgets` are spent by a count that has just been made, and not by a guess from an older one."""
    found: list[Intent] = []
    has_agent = plugins.traits(node.owner).has_agent
    for budget in counting(node, budgets):
        if node.state is NodeState.STOPPED:  # Its volumes would go on being charged.
            return (limits.eviction(node, EndReason.BUDGET_SPENT, _detail(budget)),)
        if node.state not in IN_SERVICE:
            break
        is_shared, ends_jobs = has_agent and bool(budget.account), budget.when_spent is WhenSpent.TERMINATE
        if ends_jobs and not is_shared:
            found.append(_at_once(budget))
        # Other accounts may use a shared machine for as long as it is busy. This one's jobs are kept off it.
        if has_agent and (not is_shared or node.idle_since is not None or (ends_jobs and node.host.binding)):
            found.append(intent(EndReason.BUDGET_SPENT, _detail(budget)))
    return tuple(found)


def kept_no_longer(node: Node, budgets: Sequence[Budget], now: float) -> Node:
    """failedNodes: keep gives way, unless the machine may have jobs again that nobody can drain."""
    if now >= (node.keep_until or now):
        return node
    is_safe = plugins.traits(node.owner).has_agent or node.claimed_at is None
    ends = any(is_safe or budget.when_spent is WhenSpent.TERMINATE for budget in counting(node, budgets))
    return node.with_exit(keep_until=now) if ends else node


def is_draining(node: Node) -> bool:
    return node.drain is not None and node.drain.reason is EndReason.BUDGET_SPENT


def behind_cordon(node: Node, host: HostReport | None, budgets: Sequence[Budget]) -> tuple[Intent, ...]:
    """Once no job can start on a shared machine, it ends if all its jobs are of budgets that end them."""
    if not (is_draining(node) and host and 0 < len(host.accounts) < MOST_ACCOUNTS):  # More may be cut off.
        return ()
    if host.state is not HostState.CORDONED or host.cordon != node.host.cordons:
        return ()
    ending = [budget for budget in budgets if budget.when_spent is WhenSpent.TERMINATE]
    causes = [
        next((budget for budget in ending if budget.covers(node.template, account)), None)
        for account in host.accounts
    ]
    return (changed(_at_once(causes[0]), accounts=host.accounts),) if causes[0] and all(causes) else ()


def lifted(node: Node, purses: Sequence[Purse], now: float) -> Node:
    """A drain is called off when the money is back. A budget that is yet to be counted changes nothing."""
    if not is_draining(node):
        return node
    doubtful = [purse.budget for purse in purses if purse.standing is None and purse.budget.refuses]
    if counting(node, [*spent(purses), *doubtful]):
        return node
    return marks.undrained(node, _MONEY_IS_BACK, now)


def may_be_spared(node: Node) -> bool:
    """Whether it is marked to end with its jobs for a budget. An application goes on without a member."""
    is_for_budget = node.state is NodeState.TERMINATING and node.reason is EndReason.BUDGET_SPENT
    is_in_use = node.claimed_at is not None and not node.member
    return is_for_budget and is_in_use and marks.standing(node).end_class is EndClass.LIMIT


def is_still_spent(node: Node, purses: Iterable[Purse]) -> bool:
    """For one that may be spared. If a budget is yet to be counted, its count can mark the node again."""
    accounts = marks.standing(node).accounts
    ending = [budget for budget in spent(purses) if budget.when_spent is WhenSpent.TERMINATE]
    if plugins.traits(node.owner).has_agent and not accounts:  # Anybody's jobs may be on it.
        ending = [budget for budget in ending if not budget.account]
    return all(any(one.covers(node.template, name) for one in ending) for name in accounts or [node.payer])


def spared(node: Node, now: float) -> Node:
    """Not while an earlier call may yet end its machine."""
    return node if now < (node.exit.stop_lease or 0) else marks.unmarked(node, _MONEY_IS_BACK, now)


def runs_on(node: Node, budgets: Sequence[Budget]) -> bool:
    """Whether its budget is spent, and nothing will end it but a person or its scheduler."""
    can_be_drained = plugins.traits(node.owner).has_agent and not node.kept_by
    return node.state in IN_SERVICE and not can_be_drained and bool(counting(node, budgets))
