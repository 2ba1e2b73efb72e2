"""What may be believed of a backup. What had ended is history; of all else, only that it once was so."""

from nodetide.model.ending import Keeper
from nodetide.model.history import Historic
from nodetide.model.machine import MachineState
from nodetide.model.node import Node, NodeState, Transition
from nodetide.model.node_parts import Boot, MachineFacts
from nodetide.model.record import changed
from nodetide.model.request import Request
from nodetide.model.template import Policy
from nodetide.rules.demand.agents import busy_intervals
from nodetide.rules.launch import requests
from nodetide.rules.lifecycle.tags import ADOPTED_GENERATION
from nodetide.rules.money import metering

WHY = "restored from a backup"
_LASTING = ("launched_at", "name", "address", "type", "zone", "market")


def restored(item: Historic, now: float) -> Historic | None:
    """Not for nodes. None for an open attempt or return, which would act on machines as they were."""
    if item.ended_at is not None:
        return item
    if isinstance(item, Request):
        return changed(requests.refused(item, "it was open when the table was lost", now), execution=None)
    return None


def restored_node(saved: Node, current: Node | None, policy: Policy, saved_at: float, now: float) -> Node:
    """`current` is the table's. A pass may have made it from the machine's tags, with none of its past."""
    if saved.ended_at is not None:
        return current or changed(saved, version=0)
    saved = busy_intervals.ended(saved, max(saved_at, saved.since))
    node = current or _as_if_adopted(saved, now)
    if node.generation != ADOPTED_GENERATION or node.transitions[0] == saved.transitions[0]:
        return node
    found_at = node.transitions[0].at
    # A warm machine may have passed to another request since, and cancelling the first must not end it.
    may_be_reused = policy.warm_pool.max_count > 0 and saved.can_be_reused
    node = changed(
        node,
        transitions=(*saved.transitions, *node.transitions),
        purpose=changed(saved.purpose, attempt="" if may_be_reused else saved.purpose.attempt, revision=""),
    )
    known_until = max(saved_at, *(one.at for one in saved.bill.charges), 0)
    node = _with_saved_bill(node, saved, known_until, found_at)
    if current is None:  # It may be long gone. If the cloud shows it after all, the gap is charged then.
        node = metering.over_by(node, round(known_until))
    node = node.with_machine(launched_at=saved.launched_at, dequeued_at=saved.machine.dequeued_at)
    node = node.with_host(busy_intervals=(*saved.host.busy_intervals, *node.host.busy_intervals))
    return node.with_keeper(Keeper.OPERATOR, True) if Keeper.OPERATOR in saved.kept_by else node


def _with_saved_bill(node: Node, saved: Node, known_until: float, found_at: float) -> Node:
    """The backup's last charge lasts until the machine was found, or until a start that the cloud showed."""
    since = (one if one.at > known_until else changed(one, at=round(found_at)) for one in node.bill.charges)
    last = saved.bill.charges[-1].price if saved.bill.charges else None
    charges = (*saved.bill.charges, *(changed(one, price=one.price or last) for one in since))
    node = metering.with_charges(changed(node, bill=changed(saved.bill, payer=node.bill.payer)), charges)
    return metering.priced(node, charges[-1].price, found_at) if charges else node


def _as_if_adopted(saved: Node, now: float) -> Node:
    """Whatever it was, it may have been claimed, spared or restarted since. So no deadline is kept."""
    facts = {name: getattr(saved.machine, name) for name in _LASTING}
    return Node(
        id=saved.id,
        template=saved.template,
        owner=saved.owner,
        state=NodeState.CLAIMED,
        transitions=(Transition(now, NodeState.CLAIMED, WHY),),
        usage=saved.usage,
        generation=ADOPTED_GENERATION,
        machine=MachineFacts(state=MachineState.UNKNOWN, from_backup=True, **facts),
        boot=Boot(ready_at=now, claimed_at=now, awaits_scheduler=saved.boot.awaits_scheduler),
    )
