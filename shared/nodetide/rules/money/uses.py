"""Each account's use of a shared machine. It is added up by time, so no job's run can be added twice.

What shares.py would book to an account over a period follows from it, with no need for the runs.
"""

import math
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import pairwise

from nodetide.model.job_run import JobRun
from nodetide.model.ledger import DirectUse, JobStretch, Uses
from nodetide.model.node import Node
from nodetide.model.record import changed
from nodetide.rules.money import shares

_NO_USE = DirectUse()


def can_cut_at(uses: Uses, edges: Iterable[float]) -> bool:
    return set(uses.edges).issuperset(edge for edge in edges if edge < uses.through)


def extended(uses: Uses, nodes: Iterable[Node], runs: Mapping[str, Sequence[JobRun]], until: float) -> Uses:
    """`runs` are all those between `uses.through` and `until`, by node id."""
    if until <= uses.through:
        return uses
    cuts = (uses.through, *(edge for edge in uses.edges if uses.through < edge < until), until)
    found = dict(uses.nodes)
    for node in nodes:
        for since, end in pairwise(cuts if node.id in runs else ()):
            if stretch := _stretch(node, runs[node.id], since, end):
                found[node.id] = _joined((*found.get(node.id, ()), stretch), uses.edges)
    return changed(uses, through=until, nodes=found)


def is_contested(node: Node, uses: Uses, runs: Iterable[JobRun]) -> bool:
    """If not, its launch's account pays for all of it, and these runs need no dividing."""
    account = shares.launch_account(node)
    stretches = uses.nodes.get(node.id, ())
    return any(run.account != account for run in runs) or any(
        {one.last, *one.accounts} != {account} for one in stretches
    )


def _stretch(node: Node, runs: Sequence[JobRun], since: float, until: float) -> JobStretch | None:
    accounts: dict[str, DirectUse] = {}
    last = None
    # In the order in which they end.
    for share in shares.divide(node, runs, since, until) or _uncharged(runs, since, until):
        if share.run:
            last = share.account
            own = DirectUse(share.hours - share.overhead_hours, share.cost - share.overhead_cost, 1)
            accounts[last] = accounts[last] + own if last in accounts else own
    return None if last is None else JobStretch(since, last, accounts)


def _uncharged(runs: Sequence[JobRun], since: float, until: float) -> list[shares.Share]:
    """Runs that began in a time with no charges still divide the rest of the period's, if no other ran."""
    begun = (run for run in runs if since <= run.since < until)
    once = {run.key: run for run in sorted(begun, key=lambda run: run.until is not None)}
    by_end = sorted(once.values(), key=lambda run: (run.until or math.inf, run.since, run.job))
    return [shares.Share(run, run.account, 0.0, 0.0, 0.0, 0.0, 0.0) for run in by_end]


def _joined(stretches: Sequence[JobStretch], edges: Sequence[float]) -> tuple[JobStretch, ...]:
    """Those with no edge between them become one."""
    found = [stretches[0]]
    for one in stretches[1:]:
        if bisect_right(edges, one.since) == bisect_right(edges, found[-1].since):
            before = found.pop()
            one = JobStretch(before.since, one.last, _total((before, one)))
        found.append(one)
    return tuple(found)


def _total(stretches: Sequence[JobStretch]) -> dict[str, DirectUse]:
    found = dict(stretches[0].accounts) if stretches else {}
    for one in stretches[1:]:
        for account, use in one.accounts.items():
            found[account] = found.get(account, _NO_USE) + use
    return found


def divided(
    node: Node, stretches: Sequence[JobStretch], since: float, until: float, cost: float
) -> Iterator[tuple[str, float]]:
    """Each account, with its fraction of what the machine cost between these two edges."""
    used = _total([one for one in stretches if since <= one.since < until])
    if len(used) == 1:
        yield next(iter(used)), 1.0
    elif not used:
        before = (one.last for one in reversed(stretches) if one.since < since)
        yield next(before, None) or shares.launch_account(node), 1.0
    else:
        whole = sum(used.values(), _NO_USE)
        # Charges can be corrected afterwards, and so come to less than the jobs were thought to have cost.
        cost = max(cost, whole.cost)
        for account, use in used.items():
            part = use.hours / whole.hours if whole.hours > 0 else use.runs / whole.runs
            yield account, (use.cost + (cost - whole.cost) * part) / cost if cost else part
