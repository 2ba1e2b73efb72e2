"""A node's charges: it is paid for while the cloud runs it, at the price of that time.

What is learned late of when it ran corrects them. A price that was known is never changed.
A node of format 1 has none until a pass opens its bill, and until then its transitions tell its hours.
"""

import math
from collections.abc import Iterable, Iterator

from nodetide.model.machine import GONE, HALTED, Machine, MachineState, Market
from nodetide.model.money import Bill, Billed, Charge, Price, PriceSource
from nodetide.model.node import Node, NodeState
from nodetide.model.record import changed
from nodetide.model.template import HOUR

SKEW = 5.0  # Between the cloud's clock and ours.
SPOT_NOISE = 0.01  # A smaller move is not worth writing every node of a fleet. Such moves add up.


def opened(price: Price | None, at: float, machine: Machine) -> Bill:
    """For a machine that is ours from `at`. One that is off by now was not so from the start."""
    return Bill(charges=(Charge(round(at), Billed.NOT if machine.queued else Billed.RUNNING, price),))


def first_start(machine: Machine) -> float | None:
    """A job waits in a queue first. Any other machine has run from its launch, whatever came since."""
    is_job = machine.ends_at is not None or not machine.needs_address
    return (machine.started_at if is_job else None) or machine.launched_at


def with_charges(node: Node, charges: Iterable[Charge]) -> Node:
    """They are in order of time. Those that last no time, or say nothing new, are left out."""
    kept: list[Charge] = []
    for charge in charges:
        if kept and kept[-1].at >= charge.at:
            charge = changed(charge, at=kept.pop().at)
        if not kept or (kept[-1].billed, kept[-1].price) != (charge.billed, charge.price):
            kept.append(charge)
    is_same = tuple(kept) == node.bill.charges
    return node if is_same else changed(node, bill=changed(node.bill, charges=tuple(kept)))


def priced(node: Node, price: Price | None, now: float) -> Node:
    """At this price from now on, and for any hours that had none. With no price it keeps its last."""
    if price is None or not node.bill.charges:
        return node
    charges = [changed(one, price=_completed(one.price, price)) for one in node.bill.charges]
    last = charges[-1]
    price = _completed(price, last.price or price)
    if last.price and is_news(last.price, price, node.market):
        charges.append(Charge(max(round(now), last.at), last.billed, price))
    return with_charges(node, charges)


def _completed(price: Price | None, other: Price) -> Price:
    if price is None:
        return other
    return price if price.stopped is not None else changed(price, stopped=other.stopped)


def is_news(last: Price | None, price: Price, market: Market) -> bool:
    if last is None or price.stopped not in (None, last.stopped):
        return True
    is_noisy = market is Market.SPOT and last.source is price.source is PriceSource.FETCHED
    return abs(price.running - last.running) > (SPOT_NOISE * last.running if is_noisy else 0)


def observed(before: Node, node: Node, machine: Machine, now: float) -> Node:
    """`node` is `before` with the facts of this observation. The cloud's own times count where it has any."""
    if not node.bill.charges:
        return node
    started, halted = machine.started_at or machine.launched_at or 0, machine.halted_at
    node = _not_before(node, first_start(machine) or 0)
    billed, was, since = _billed(node), node.bill.charges[-1].billed, _unchanged_since(node)
    if billed is Billed.RUNNING and was is not billed:
        return _billed_from(node, billed, started if round(started) > since else _resumed(before, now), now)
    # A restore ends the charges of a machine that nobody has seen since the backup.
    last_paid = _last_paid(node) if before.machine.state is MachineState.UNKNOWN else None
    is_restored = last_paid is not None and was is Billed.NOT
    ran_on = is_restored and round(started) < since and last_paid is Billed.RUNNING
    has_run = not machine.refusal and (since < round(started) or ran_on)
    if was is not Billed.RUNNING and has_run and max(since, round(started)) < (halted or 0):
        node, was = _billed_from(node, Billed.RUNNING, started, now), Billed.RUNNING  # Between two reads.
    if billed is was:
        return node
    # A stopped machine that is terminated may still show the time of its stop.
    undated = since if is_restored else now
    return _billed_from(node, billed, halted if halted and round(halted) > since else undated, now)


def _not_before(node: Node, started: float) -> Node:
    """If the cloud at first gave no time, the bill began with the attempt, whose call may have come later."""
    first, recorded_at = node.bill.charges[0], node.transitions[0].at
    is_first_start = started <= recorded_at + SKEW and node.restarted_at is None
    at = round(min(started, recorded_at))
    if at <= first.at or not is_first_start or first.billed is not Billed.RUNNING or node.ended_at:
        return node
    return with_charges(node, (changed(first, at=at), *node.bill.charges[1:]))


def _last_paid(node: Node) -> Billed | None:
    return next((one.billed for one in reversed(node.bill.charges) if one.billed is not Billed.NOT), None)


def _resumed(before: Node, now: float) -> float:
    """When a machine that runs again began to, if the cloud does not say."""
    if before.machine.queued:
        return now
    if before.state is NodeState.BOOTING and before.restarted_at:
        return before.restarted_at
    return now if before.machine.state is MachineState.STOPPED else 0.0  # It never did stop, or go.


def refused(node: Node, now: float) -> Node:
    """For a node whose launch or restart the cloud has refused after all."""
    if node.boot.up_at or not node.bill.charges:  # It did run, as a spot machine may before its eviction.
        return followed(node, now)
    began = (node.restarted_at or 0) - SKEW
    starts = (one.at for one in node.bill.charges if one.billed is Billed.RUNNING and one.at >= began)
    return _rebilled(node, _billed(node), next(starts, round(now)))


def followed(node: Node, now: float) -> Node:
    """After a change that no observation made: our own stop, or the node's end, or its coming back."""
    if not (charges := node.bill.charges):
        return node
    if node.state is NodeState.TERMINATED:
        # One that vanished was gone when it was first missed, not when that was believed.
        billed, at = Billed.NOT, node.machine.missing_since or now
    else:
        billed, at = _billed(node), 0.0 if charges[-1].billed is Billed.NOT else now
    return node if billed is charges[-1].billed else _billed_from(node, billed, at, now)


def _billed(node: Node) -> Billed:
    """One that is broken still has its host, like an Azure machine that is off but not deallocated."""
    facts = node.machine
    if facts.state in HALTED:
        return Billed.STOPPED
    if facts.state in GONE or facts.queued or (facts.refusal and facts.state is not MachineState.RUNNING):
        return Billed.NOT
    return node.bill.charges[-1].billed if facts.state is MachineState.UNKNOWN else Billed.RUNNING


def _unchanged_since(node: Node) -> float:
    """Since when it has been billed as it is now, at whatever prices."""
    charges = node.bill.charges
    first = len(charges) - 1
    while first and charges[first - 1].billed is charges[-1].billed:
        first -= 1
    return charges[first].at


def _billed_from(node: Node, billed: Billed, at: float, now: float) -> Node:
    since, bill = _unchanged_since(node), node.bill
    if bill.charges[-1].billed is Billed.NOT:
        ends = (step.at for step in node.transitions if step.state is NodeState.TERMINATED)
        # Hours with no price may now get one, so they too have yet to be counted.
        paid_until = since if any(one.price for one in bill.charges) else bill.charges[0].at
        if back := tuple((end, paid_until) for end in ends if round(end) >= since):
            node = changed(node, bill=changed(bill, comebacks=bill.comebacks + back))
    return _rebilled(node, billed, max(round(min(at, now)), since))


def over_by(node: Node, moment: float) -> Node:
    """For a machine whose later hours are on another record, or are not known."""
    return _rebilled(node, Billed.NOT, moment) if node.bill.charges else node


def _rebilled(node: Node, billed: Billed, at: float) -> Node:
    charges = node.bill.charges
    earlier = [one for one in charges if one.at <= at] or [charges[0]]
    later = (changed(one, billed=billed) for one in charges[len(earlier) :])
    return with_charges(node, (*earlier, Charge(at, billed, earlier[-1].price), *later))


def spans(bill: Bill, since: float, until: float) -> Iterator[tuple[float, float, Charge]]:
    """Each charge with its start and end, as far as they are between the two times."""
    ends = (*(one.at for one in bill.charges[1:]), math.inf)
    for one, end in zip(bill.charges, ends, strict=False):
        if (began := max(one.at, since)) < (ended := min(end, until)):
            yield began, ended, one


def cost(bill: Bill, since: float, until: float) -> float:
    """In millionths, of the time between the two whose price is known. `until` is not in the future."""
    return sum((one.rate or 0) * (ended - began) for began, ended, one in spans(bill, since, until)) / HOUR


def so_far(bill: Bill, now: float) -> tuple[float | None, float]:
    """Its whole cost, or None if no price was ever known, and the hours that have none."""
    unpriced = sum(end - at for at, end, one in spans(bill, 0, now) if one.billed and not one.price) / HOUR
    is_known = not unpriced or any(one.price for one in bill.charges)
    return bill.moved_cost + cost(bill, 0, now) if is_known else None, unpriced
