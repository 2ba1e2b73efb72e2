"""Which account's caps and reserve a shared machine counts against."""

from nodetide.model.agent import HostReport
from nodetide.model.budget import Finance
from nodetide.model.node import IN_SERVICE, Node
from nodetide.model.record import changed
from nodetide.model.template import MINUTE

# A change writes the node and its pool, so short jobs of two accounts must not each make one.
SHORTEST_TURN = 5 * MINUTE


def matter(finance: Finance) -> bool:
    return bool(finance.accounts) or any(budget.account for budget in finance.budgets.values())


def followed(node: Node, host: HostReport | None, now: float) -> Node:
    """It stays its payer's until only other accounts' jobs run on it, and then passes to the largest."""
    if host is None or not host.accounts or node.state not in IN_SERVICE:
        return node
    if now < node.bill.payer_since + SHORTEST_TURN or node.payer.casefold() in map(
        str.casefold, host.accounts
    ):
        return node
    payer = "" if host.accounts[0] == node.account else host.accounts[0]
    return changed(node, bill=changed(node.bill, payer=payer, payer_since=round(now)))
