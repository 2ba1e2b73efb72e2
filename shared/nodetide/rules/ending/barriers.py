"""When a pending termination has waited long enough for the message that would save its node.

The events queue keeps no order, is never empty on a busy account, and has counts that lag. So each pass sends
a barrier through it, and a wait is measured in the time for which those have kept coming back, each
within three ticks.

A node that is unclaimed, or ready and cancelled, waits for one barrier. A stray, a node of a silent scheduler
and one that has not called in wait for HIDDEN_TICKS, or until three passes in a row count no message. A claim
or a call-in that fails starts the wait again, and each pass applies those among the dead letters.
"""

from nodetide.model.ending import EndReason
from nodetide.model.node import Node
from nodetide.model.pool import Watch
from nodetide.model.record import changed
from nodetide.rules.lifecycle.observations import longest_gap

HIDDEN_TICKS = 13  # Longer than the events queue hides a message whose delivery has failed.
LAGGING_TICKS = 1.5  # The counts lag by about a minute. This takes three passes that all read zero.


def came_back(watch: Watch, sent_at: float, now: float) -> Watch:
    """A barrier that comes long after the one before it was sent begins a new run."""
    if sent_at <= watch.barrier_back:
        return watch
    watch = watch if is_moving(watch, now) else changed(watch, queue_moving_since=now)
    return changed(watch, barrier_back=sent_at)


def is_moving(watch: Watch, now: float) -> bool:
    return now - watch.barrier_back <= longest_gap(watch.tick)


def rests_on_the_queue(node: Node) -> bool:
    """A scheduler is told only of a node whose claim is stored, so no message can matter to a ready one."""
    pending = node.exit.pending
    is_untold = pending is not None and pending.reason in (EndReason.UNCLAIMED, EndReason.CANCELLED)
    return node.claim.maybe_told or not is_untold


def longest_wait(node: Node, tick: float) -> float:
    """While the queue moves."""
    return HIDDEN_TICKS * tick if rests_on_the_queue(node) else 0


def has_waited(node: Node, watch: Watch, now: float) -> bool:
    """Whether any message that could save it has been applied by now, or is among the dead letters."""
    if node.exit.pending is None or watch.barrier_back < node.exit.pending.since:
        return False
    if not rests_on_the_queue(node):  # It waits only so that a stuck queue rings an alarm, and ends nothing.
        return True
    began = max(node.exit.pending.since, watch.queue_moving_since)
    is_drained = watch.barrier_back - max(began, watch.queue_busy_at) >= LAGGING_TICKS * watch.tick
    return is_moving(watch, now) and (is_drained or watch.barrier_back - began >= HIDDEN_TICKS * watch.tick)
