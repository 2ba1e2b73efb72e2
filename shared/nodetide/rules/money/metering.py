"""A node's charges: it is paid for while the cloud runs it, at the price of that time."""

from nodetide.model.machine import GONE, MachineState
from nodetide.model.money import Bill, Billed, Charge, Price
from nodetide.model.node import Node, NodeState
from nodetide.model.record import changed
from nodetide.model.template import HOUR


def opened(price: Price | None, at: float) -> Bill:
    return Bill(charges=(Charge(round(at), Billed.RUNNING, price),))


def charged(node: Node, billed: Billed, price: Price | None, now: float) -> Node:
    charges = node.bill.charges
    if charges and (charges[-1].billed, charges[-1].price) == (billed, price):
        return node
    at = max(round(now), charges[-1].at) if charges else round(now)
    return changed(node, bill=changed(node.bill, charges=(*charges, Charge(at, billed, price))))


def followed(node: Node, now: float) -> Node:
    """The node, charged for what its machine is now."""
    if not (charges := node.bill.charges) or (billed := _billed(node)) is charges[-1].billed:
        return node
    price = next((one.price for one in reversed(charges) if one.billed is not Billed.NOT), None)
    return charged(node, billed, None if billed is Billed.NOT else price, now)


def _billed(node: Node) -> Billed:
    if node.state is NodeState.TERMINATED or node.machine.state in GONE or node.machine.queued:
        return Billed.NOT
    is_off = node.machine.state is MachineState.STOPPED and node.state is not NodeState.BOOTING
    return Billed.STOPPED if is_off else Billed.RUNNING


def cost(bill: Bill, since: float, until: float) -> float:
    """In millionths, of the time between the two whose price is known. `until` is not in the future."""
    ends = (*(one.at for one in bill.charges[1:]), until)
    spans = zip(bill.charges, ends, strict=False)
    return sum((one.rate or 0) * max(0, min(end, until) - max(one.at, since)) for one, end in spans) / HOUR
