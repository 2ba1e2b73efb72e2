"""Dividing what one machine cost over a window among the jobs that ran on it."""

import heapq
import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from nodetide import plugins
from nodetide.model.job_run import JobRun
from nodetide.model.money import NO_ACCOUNT, Bill, Billed
from nodetide.model.node import Node
from nodetide.model.template import HOUR
from nodetide.rules.money import metering

SITE = ""  # In place of an account.
MOST_KEPT = 2000  # With more runs than this, a machine's are read twice rather than held.


class Share(NamedTuple):
    """What one run pays, or with no run an account. Hours are those of a whole running machine."""

    run: JobRun | None
    account: str
    hours: float
    cost: float  # In millionths, of the time whose price is known.
    overhead_hours: float  # These three are parts of the two above.
    overhead_cost: float
    unpriced_hours: float


def divide(node: Node, runs: Iterable[JobRun], since: float, until: float) -> list[Share]:
    """The shares add up to what the machine cost between the two. `until` is not in the future.

    `runs` are the node's, in any order and with any copies. Of those before the window, only the last counts.
    """
    copies = sorted(runs, key=lambda run: -math.inf if run.until is None else run.until)
    once = {run.key: run for run in copies}
    return list(divide_sorted(node, sorted(once.values(), key=lambda run: run.since), since, until))


def divide_sorted(node: Node, runs: Iterable[JobRun], since: float, until: float) -> Iterator[Share]:
    """As `divide`, in flat memory. It may read `runs` twice: each must come once, by its start."""
    bill = node.bill
    if not any(one.billed for _, _, one in metering.spans(bill, since, until)):
        return
    whole = _Meter(bill, since, until)
    whole.advance(until, 1.0)
    hours, cost, unpriced = whole.hours, metering.cost(bill, since, until), whole.unpriced
    count, used_hours, used_cost, used_unpriced = 0, 0.0, 0.0, 0.0
    kept = []
    for own in _direct(bill, runs, since, until):
        count += 1
        used_hours += own[1]
        used_cost += own[2]
        used_unpriced += own[3]
        if count <= MOST_KEPT:
            kept.append(own)
    if not count:
        before = (run for run in runs if run.since < since)
        last = max(before, key=lambda run: (_end(run, bill), run.since, run.job), default=None)
        yield Share(None, last.account if last else launch_account(node), hours, cost, hours, cost, unpriced)
        return
    hours, cost = max(0.0, hours - used_hours), max(0.0, cost - used_cost)
    unpriced = max(0.0, unpriced - used_unpriced)
    for run, own_hours, own_cost, own_unpriced in (
        kept if count <= MOST_KEPT else _direct(bill, runs, since, until)
    ):
        part = own_hours / used_hours if used_hours else 1 / count
        yield Share(
            run,
            run.account,
            own_hours + hours * part,
            own_cost + cost * part,
            hours * part,
            cost * part,
            own_unpriced + unpriced * part,
        )


def launch_account(node: Node) -> str:
    """Who pays for a machine that has run no job."""
    account = node.purpose.launched_for or node.account
    would_name_one = plugins.traits(node.owner).has_agent and not node.purpose.predates_accounts
    return SITE if account == NO_ACCOUNT and would_name_one else account


def _direct(
    bill: Bill, runs: Iterable[JobRun], since: float, until: float
) -> Iterator[tuple[JobRun, float, float, float]]:
    """Each run of the window, as it ends, with the hours, cost and unpriced hours of its own share."""
    meter, load = _Meter(bill, since, until), 0.0
    running: list[tuple[float, int, JobRun, float, float, float]] = []

    def ended_by(moment: float) -> Iterator[tuple[JobRun, float, float, float]]:
        nonlocal load
        while running and running[0][0] <= moment:
            end, _, run, hours, cost, unpriced = heapq.heappop(running)
            meter.advance(end, load)
            share = run.share
            load -= share
            hours, cost, unpriced = meter.hours - hours, meter.cost - cost, meter.unpriced - unpriced
            yield run, share * hours, share * cost, share * unpriced

    for number, run in enumerate(runs):
        end = _end(run, bill)
        if run.since < until and (end > since or run.since >= since):
            yield from ended_by(run.since)
            meter.advance(run.since, load)
            load += run.share
            heapq.heappush(running, (end, number, run, meter.hours, meter.cost, meter.unpriced))
    yield from ended_by(math.inf)


def _end(run: JobRun, bill: Bill) -> float:
    """A run whose end was never reported does not outlive the boot in which it began."""
    if run.until is not None:
        return max(run.since, run.until)
    stops = (one.at for one in bill.charges if one.at > run.since and one.billed is not Billed.RUNNING)
    return next(stops, math.inf)


class _Meter:
    """What a job with a share of 1 would have run up in the window so far, while the machine ran."""

    def __init__(self, bill: Bill, since: float, until: float) -> None:
        spans = metering.spans(bill, since, until)
        self._ahead = [(start, end, one.rate) for start, end, one in spans if one.billed is Billed.RUNNING]
        self._ahead.reverse()
        self.hours = self.cost = self.unpriced = 0.0

    def advance(self, moment: float, load: float) -> None:
        """`load` is the sum of the jobs' shares until then."""
        ahead = self._ahead
        while ahead and ahead[-1][0] < moment:
            start, end, rate = ahead.pop()
            if moment < end:
                ahead.append((moment, end, rate))
                end = moment
            hours = (end - start) / (HOUR * load if load > 1 else HOUR)
            self.hours += hours
            if rate is None:
                self.unpriced += hours
            else:
                self.cost += hours * rate
