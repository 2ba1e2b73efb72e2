"""Keeping the record of a long-lived machine small: its oldest charges and transitions go to the archive."""

from bisect import bisect_right
from collections.abc import Sequence

from nodetide.model.money import Charge
from nodetide.model.node import Node, Transition
from nodetide.model.record import Value, changed
from nodetide.model.template import DAY, HOUR
from nodetide.rules.money import metering

CHARGES_STAY = 35 * DAY  # So a month's budget is counted from the table alone,
MOST_CHARGES = 2000  # unless a machine restarts some thirty times a day.
TRANSITIONS_STAY, LEAST_TRANSITIONS = HOUR, 40
WORTH_MOVING = 60


class OldPart(Value, frozen=True, kw_only=True):
    charges: tuple[Charge, ...] = ()
    transitions: tuple[Transition, ...] = ()


def split(node: Node, now: float) -> tuple[Node, OldPart] | None:
    """None if too little would go. Its first transition stays, since that tells it from a namesake."""
    bill, story = node.bill, node.transitions
    if node.ended_at is not None or not bill.charges:
        return None
    in_force = bisect_right(bill.charges, now - CHARGES_STAY, key=lambda one: one.at) - 1
    charges = max(0, in_force, len(bill.charges) - MOST_CHARGES)
    recent = bisect_right(story, now - TRANSITIONS_STAY, key=lambda one: one.at)
    steps = max(1, min(recent, len(story) - LEAST_TRANSITIONS))
    while steps > 1 and story[steps - 1].at == story[steps].at:  # Parts are put together again by time.
        steps -= 1
    if charges + steps <= WORTH_MOVING:
        return None
    part, until = (
        OldPart(charges=bill.charges[:charges], transitions=story[1:steps]),
        bill.charges[charges].at,
    )
    if charges:
        cost = bill.moved_cost + round(metering.cost(bill, 0, until))
        bill = changed(bill, charges=bill.charges[charges:], moved_until=until, moved_cost=cost)
    bill = changed(bill, parts=bill.parts + 1)
    return changed(node, bill=bill, transitions=(story[0], *story[steps:])), part


def joined(node: Node, parts: Sequence[OldPart]) -> Node:
    """They may overlap each other and the node, since one is stored before the node lets go of it."""
    bill, (first, *rest) = node.bill, node.transitions
    charges = {one.at: one for part in parts for one in part.charges if one.at < bill.moved_until}
    steps = dict.fromkeys(one for part in parts for one in part.transitions if one.at < rest[0].at)
    whole = (*map(charges.__getitem__, sorted(charges)), *bill.charges)
    bill = changed(bill, charges=whole, parts=0, moved_until=0, moved_cost=0)
    story = (first, *sorted(steps, key=lambda one: one.at), *rest)
    return changed(node, bill=bill, transitions=story)
