"""Which account's caps and reserve a shared machine counts against."""

from collections import Counter
from collections.abc import Container, Iterable

from nodetide.model.agent import HostReport
from nodetide.model.budget import Finance
from nodetide.model.node import IN_SERVICE, Node
from nodetide.model.record import changed
from nodetide.model.template import MINUTE

# A change writes the node and its pool, so short jobs of two accounts must not each make one.
SHORTEST_TURN = 5 * MINUTE


def matter(finance: Finance) -> bool:
    return bool(finance.accounts) or any(budget.account for budget in finance.budgets.values())


def reused_addresses(nodes: Iterable[Node]) -> set[str]:
    return {address for address, count in Counter(node.address for node in nodes).items() if count > 1}


def _may_be_another(node: Node, reused: Container[str], now: float) -> bool:
    """A dead machine's host lingers with its jobs, and is taken for the next machine at its address."""
    if node.power.name:  # Its name's jobs wait for it.
        return False
    return node.ready_at is None or (node.address in reused and now < node.ready_at + SHORTEST_TURN)


def followed(node: Node, host: HostReport | None, reused: Container[str], now: float) -> Node:
    """It stays its payer's until only other accounts' jobs run on it, and then passes to the largest."""
    if (
        host is None
        or not host.accounts
        or node.state not in IN_SERVICE
        or _may_be_another(node, reused, now)
    ):
        return node
    if now < node.bill.payer_since + SHORTEST_TURN or node.payer.casefold() in map(
        str.casefold, host.accounts
    ):
        return node
    payer = "" if host.accounts[0] == node.account else host.accounts[0]
    return changed(node, bill=changed(node.bill, payer=payer, payer_since=round(now)))
