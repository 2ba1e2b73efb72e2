"""What a pool counts."""

from collections import Counter
from collections.abc import Collection, Iterable
from typing import NamedTuple

from nodetide import plugins
from nodetide.model.ending import EndReason
from nodetide.model.money import NO_ACCOUNT
from nodetide.model.node import IN_SERVICE, Node, NodeState
from nodetide.model.pool import Pool
from nodetide.model.record import changed
from nodetide.model.request import Attempt, Request
from nodetide.model.template import Template
from nodetide.model.usage import NOTHING, Usage
from nodetide.rules.ending import brake, rollouts
from nodetide.rules.ending.calls import is_ending
from nodetide.rules.launch import breaker
from nodetide.rules.money import allowances

EVICTIONS = (
    EndReason.PREEMPTED,
    EndReason.BUDGET_SPENT,
    EndReason.TEMPLATE_CHANGED,
    EndReason.WARM_EXPIRED,
    EndReason.RETIRED,
)


def accounted(pool: Pool, before: Node | None, after: Node, template: Template | None, now: float) -> Pool:
    """The pool as it must be stored together with this change to one of its nodes."""
    if before and not (
        is_counted(before, after) or breaker.proves(before, after) or breaker.has_news(before, after)
    ):
        return pool
    if before:
        pool = standing_in(pool, before.purpose.stands_in_for, -_stand_in_units(before))
        pool = allowances.booked(pool, before.payer, warm_part(before) - before.counted)
    pool = allowances.booked(pool, after.payer, after.counted - warm_part(after))
    pool = standing_in(pool, after.purpose.stands_in_for, _stand_in_units(after))
    state = pool.breaker
    if before is None or (after.state is NodeState.BOOTING and before.state is not after.state):
        state = breaker.before_boot(state) if after.purpose.attempt else state
    return changed(
        pool,
        used=pool.used + after.counted - (before.counted if before else NOTHING),
        warm=pool.warm + warm_part(after) - (warm_part(before) if before else NOTHING),
        ending=pool.ending + is_ending(after) - (is_ending(before) if before else 0),
        disrupted=pool.disrupted + _is_disrupted(after) - (_is_disrupted(before) if before else 0),
        brake=brake.counted(pool.brake, now) if before and brake.has_passed(before, after) else pool.brake,
        rollout=rollouts.counted(pool, rollouts.passage(before, after), now) if before else pool.rollout,
        breaker=breaker.after_boot(state, before, after, template, now) if template else state,
    )


def recounted(
    pools: Collection[Pool], nodes: Iterable[Node], attempts: Iterable[Attempt], requests: Iterable[Request]
) -> dict[str, Pool]:
    """The pools with their counts worked out from scratch."""
    found = {
        pool.id: Pool(
            id=pool.id,
            version=pool.version,
            sample=pool.sample,
            unusable=pool.unusable,
            exhausted=pool.exhausted,
            bad_choices=pool.bad_choices,
            shortages=pool.shortages,
            brake=pool.brake,
            images=pool.images,
            rollout=pool.rollout,
        )
        for pool in pools
    }
    for node in nodes:
        found[node.template] = accounted(
            found.get(node.template) or Pool(id=node.template), None, node, None, 0
        )
    for held in held_by(attempts, requests):
        pool = found.get(held.template) or Pool(id=held.template)
        found[held.template] = holding(pool, held.usage, held.account, held.stands_in_for)
    return found | {pool.id: changed(found[pool.id], breaker=pool.breaker) for pool in pools}


class Held(NamedTuple):
    """What is counted and has no node yet."""

    template: str
    usage: Usage
    account: str
    stands_in_for: str = ""


def held_by(attempts: Iterable[Attempt], requests: Iterable[Request]) -> list[Held]:
    kept = [Held(*item, r.account) for r in requests if r.execution for item in r.execution.held.items()]
    return [*kept, *(Held(one.template, one.held, one.account, one.stands_in_for) for one in attempts)]


def holding(pool: Pool, more: Usage, account: str, stands_in_for: str = "") -> Pool:
    """The pool, holding that much more for machines that have no node yet, or less."""
    pool = allowances.booked(standing_in(pool, stands_in_for, more.units), account, more)
    return changed(pool, used=pool.used + more)


def miscounted(pools: Iterable[Pool], nodes: Iterable[Node], held: Iterable[Held]) -> set[str]:
    """The templates whose counts do not add up. It is quicker than `recounted`."""
    unusual: list[Node] = []
    off: Counter[tuple[str, str | None]] = Counter()  # Under "" the machines, and under None their rate.
    for node in nodes:
        if node.state is not NodeState.TERMINATED:
            off[node.template, ""] += 1
            off[node.template, None] += node.rate
            if (payer := node.payer) != NO_ACCOUNT and not is_warm(node):
                off[node.template, payer] += 1
            if node.state not in IN_SERVICE or node.exit.budgeted:
                unusual.append(node)
    states: Counter[tuple[str, str]] = Counter()
    for node in unusual:
        states[node.template, "ending"] += is_ending(node)
        states[node.template, "warm"] += warm_part(node).machines
        states[node.template, "disrupted"] += _is_disrupted(node)
    for name, usage, account, _ in held:
        off.update({(name, ""): usage.machines, (name, None): usage.rate})
        off[name, account] += 0 if account == NO_ACCOUNT else usage.machines
    for pool in pools:
        off.subtract({(pool.id, ""): pool.used.machines, (pool.id, None): pool.used.rate})
        off.subtract({(pool.id, account): usage.machines for account, usage in pool.accounts.items()})
        states[pool.id, "ending"] -= pool.ending
        states[pool.id, "warm"] -= pool.warm.machines
        states[pool.id, "disrupted"] -= pool.disrupted
    return {name for (name, _), by in (*off.items(), *states.items()) if by}


def is_counted(before: Node, after: Node) -> bool:
    """Whether this change to a node can change its pool, other than by being the first host to join."""
    alike = IN_SERVICE if plugins.traits(after.owner).has_agent else IN_SERVICE - {NodeState.BOOTING}
    has_moved = before.state is not after.state and not {before.state, after.state} <= alike
    return (
        has_moved
        or is_ending(before) != is_ending(after)
        or _is_disrupted(before) != _is_disrupted(after)
        or before.purpose.stands_in_for != after.purpose.stands_in_for
        or (before.rate, before.payer) != (after.rate, after.payer)
        or brake.has_passed(before, after)
        or breaker.is_blamed_late(before, after)
        or rollouts.passage(before, after) != 0
    )


def _is_disrupted(node: Node) -> bool:
    # A scheduler never returns a host that it does not list, and that must not hold up the others.
    return node.exit.budgeted and node.state in IN_SERVICE and not node.claim.stray


def standing_in(pool: Pool, first: str, more: int) -> Pool:
    """The pool, with that many more of its units in place of template `first`, or fewer."""
    if not (first and more):
        return pool
    counts = pool.standing_in | {first: pool.standing_in.get(first, 0) + more}
    return changed(pool, standing_in={name: units for name, units in counts.items() if units})


def _stand_in_units(node: Node) -> int:
    """Once it has been seen stopped only its own template can use it."""
    is_parked = is_warm(node) and not (node.state is NodeState.STOPPED and is_ending(node))
    return node.counted.units if node.purpose.stands_in_for and not is_parked else 0


def is_warm(node: Node) -> bool:
    """A stopped machine's room is there for the asking, and stays so while the machine is being ended."""
    if node.state is NodeState.TERMINATING and node.reason in EVICTIONS:
        return node.transitions[-2].state is NodeState.STOPPED
    return node.state is NodeState.STOPPED


def warm_part(node: Node) -> Usage:
    return node.usage if is_warm(node) else NOTHING
