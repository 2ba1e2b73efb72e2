"""The limit on ending working machines by our own judgement, in case that judgement is what is broken."""

from collections import Counter
from collections.abc import Iterable

from nodetide.model.ending import EndClass, EndReason, Intent
from nodetide.model.node import IN_SERVICE, IN_USE, Node
from nodetide.model.pool import Brake, Pool
from nodetide.model.record import changed
from nodetide.model.template import MINUTE
from nodetide.rules.demand.agents.joins import has_yet_to_join

WINDOW = 10 * MINUTE
ALWAYS_ALLOWED = 5
FEWEST_IN_AN_OUTAGE = 3
JUDGEMENTS = (
    EndReason.UNHEALTHY,
    EndReason.VANISHED,
    EndReason.STRAY,
    EndReason.HOST_LOST,
    EndReason.STOPPED_OUTSIDE,
)


def covers(node: Node, intent: Intent, needs_drain: bool) -> bool:
    """A node passes the brake once: when its drain begins, or else when it is marked."""
    if node.state not in IN_SERVICE or (node.drain and node.drain.reason is intent.reason):
        return False
    is_judgement = node.state in IN_USE and intent.reason in JUDGEMENTS
    return is_judgement or (needs_drain and intent.end_class is EndClass.FAILURE)


def has_passed(before: Node, after: Node) -> bool:
    return after.exit.intent is not None and covers(before, after.exit.intent, after.state in IN_SERVICE)


def outages(nodes: Iterable[Node]) -> set[str]:
    """The schedulers that have lost most of their hosts at once. Then it is the scheduler that is suspect."""
    in_use = [node for node in nodes if node.state in IN_USE and not has_yet_to_join(node)]
    lost = Counter(node.owner for node in in_use if node.host.lost_since is not None)
    everyone = Counter(node.owner for node in in_use) if lost else lost
    return {
        owner for owner, count in lost.items() if count >= FEWEST_IN_AN_OUTAGE and 2 * count > everyone[owner]
    }


def _recent(brake: Brake, now: float) -> tuple[tuple[float, int], ...]:
    return tuple(entry for entry in brake.endings if now - entry[0] < WINDOW)


def allows(pool: Pool, count: int, now: float) -> bool:
    if now < pool.brake.waived_until:
        return True
    ended = sum(number for _, number in _recent(pool.brake, now))
    return pool.brake.latched_at is None and ended + count <= max(ALWAYS_ALLOWED, pool.used.machines // 5)


def counted(brake: Brake, now: float) -> Brake:
    endings = dict(_recent(brake, now))
    endings[now] = endings.get(now, 0) + 1
    return changed(brake, endings=tuple(endings.items()))


def reviewed(pool: Pool, suspects: int, now: float, *, is_outage: bool = False) -> Brake:
    """Latch if the suspects are too many, and then none of them is ended; let go when there are none."""
    if pool.brake.released:  # Without a waiver, the same suspects would latch it again.
        return Brake(waived_until=now + WINDOW)
    if not suspects:
        return changed(pool.brake, latched_at=None)
    is_allowed = now < pool.brake.waived_until or (allows(pool, suspects, now) and not is_outage)
    return pool.brake if is_allowed else changed(pool.brake, latched_at=pool.brake.latched_at or now)


def released(brake: Brake) -> Brake:
    """An operator agrees with the judgement."""
    return brake if brake.latched_at is None else changed(brake, released=True)
