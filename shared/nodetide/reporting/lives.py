"""What a machine's time went on, as far as its node can tell."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from enum import StrEnum
from itertools import pairwise
from operator import attrgetter
from typing import NamedTuple

from nodetide import plugins
from nodetide.model.ending import EndReason
from nodetide.model.money import Billed, Charge
from nodetide.model.node import Node
from nodetide.rules.ending.reasons import is_failure
from nodetide.rules.money import metering
from nodetide.rules.money.lives import Life, is_cut


class Use(StrEnum):
    BUSY = "busy"
    HANDED_OVER = "handed_over"  # To an owner with no agent, so its jobs cannot be seen.
    OVERHEAD = "overhead"
    BOOTING = "booting"  # Still, so it is not yet known what will come of it.
    SPARE = "spare"
    IDLE = "idle"
    NEVER_USED = "never_used"
    FAILED_BOOT = "failed_boot"
    STOPPED = "stopped"


RUNNING = tuple(use for use in Use if use is not Use.STOPPED)
WASTE = (Use.IDLE, Use.NEVER_USED, Use.FAILED_BOOT)


class Stretch(NamedTuple):
    since: float
    until: float  # Infinite while it goes on.
    use: Use
    share: float = 1.0  # Of the time between the two.

    def within(self, since: float, until: float) -> "Stretch":
        return Stretch(max(self.since, since), min(self.until, until), self.use, self.share)


def uses(node: Node, runs: Sequence[Life]) -> list[Stretch]:
    """What it was for at any moment at which it may have run, in order. Its charges say when it did."""
    if not runs:
        return [Stretch(-math.inf, math.inf, Use.OVERHEAD)]
    # Charges are in whole seconds. Before the first boot on record, as after a lost table, nothing is known.
    start = runs[0].since - 1 if runs[0].asked_at is None or is_cut(node) else -math.inf
    edges = [start, *(max(one.until, two.since - 1) for one, two in pairwise(runs)), math.inf]
    found, jobs = [Stretch(-math.inf, start, Use.HANDED_OVER)], list(_jobs(node, runs))
    for life, (since, until) in zip(runs, pairwise(edges), strict=True):
        found += _spent(node, life._replace(since=since, until=until), jobs, is_last=life is runs[-1])
    found = [part for part in found if part.since < part.until and part.share]
    for since, until, seconds in node.host.spare_intervals:
        found = _with_spare(found, since, until, seconds)
    return found


def _with_spare(parts: Sequence[Stretch], since: float, until: float, seconds: float) -> list[Stretch]:
    """So many of the idle seconds between the two were a spare's. They are spread evenly."""
    idle = [part.within(since, until) for part in parts if part.use is Use.IDLE]
    whole = sum(max(0.0, part.until - part.since) * part.share for part in idle)
    share, found = min(1.0, seconds / whole) if whole else 0.0, []
    for part in parts:
        # Each is cut, whatever its use, so that those which share a time keep the same edges.
        inside = part.within(since, until)
        found += [part.within(-math.inf, since), part.within(until, math.inf)]
        if part.use is Use.IDLE:
            found.append(inside._replace(use=Use.SPARE, share=part.share * share))
            inside = inside._replace(share=part.share * (1 - share))
        found.append(inside)
    return sorted((part for part in found if part.since < part.until and part.share), key=attrgetter("since"))


def charged(
    node: Node, parts: Sequence[Stretch], since: float, until: float
) -> Iterator[tuple[Stretch, Charge]]:
    """Its paid time between the two, given its uses. At any moment, the shares add up to one."""
    for began, ended, charge in metering.spans(node.bill, since, until):
        if charge.billed is Billed.STOPPED:
            yield Stretch(began, ended, Use.STOPPED), charge
        elif charge.billed is Billed.RUNNING:
            first = bisect_right(parts, began, key=attrgetter("until"))
            for part in parts[first : bisect_left(parts, ended, key=attrgetter("since"))]:
                yield part.within(began, ended), charge


def _jobs(node: Node, runs: Sequence[Life]) -> Iterator[Stretch]:
    """A busy interval that was merged from several is spread evenly over the time in use that it spans."""
    in_use = [life.use for life in runs if life.use]
    for since, until, busy in node.host.busy_intervals:
        share = 1.0
        if busy < until - since:
            spanned = sum(max(0, min(until, end) - max(since, start)) for start, end in in_use)
            share = min(1.0, busy / spanned) if spanned else 0.0
        yield Stretch(since, until, Use.BUSY, share)
    if node.host.busy_since is not None:
        yield Stretch(node.host.busy_since, math.inf, Use.BUSY)


def _spent(node: Node, life: Life, jobs: Sequence[Stretch], *, is_last: bool) -> Iterator[Stretch]:
    work = []
    if life.use:
        parts = jobs if plugins.traits(node.owner).has_agent else [Stretch(*life.use, Use.HANDED_OVER)]
        work = [part for whole in parts if (part := whole.within(*life.use)).since <= part.until]
    # One whose beginning is not on record may have worked before it.
    was_spare = any(one.since < life.until and life.since < one.until for one in node.host.spare_intervals)
    if life.is_over and not (work or was_spare) and life.asked_at is not None:
        failed = is_last and _failed_to_boot(node, life)
        yield Stretch(life.since, life.until, Use.FAILED_BOOT if failed else Use.NEVER_USED)
        return
    if not (life.is_over or life.use) and life.ready_at is None:
        yield Stretch(life.since, life.until, Use.BOOTING)
        return
    at, end = (max(life.since, moment) for moment in life.use or (life.until, life.until))
    yield Stretch(life.since, at, Use.OVERHEAD)
    for whole in work:
        part = whole.within(at, end)
        yield from (Stretch(at, part.since, Use.IDLE), part, Stretch(*part[:2], Use.IDLE, 1 - part.share))
        at = max(at, part.until)
    yield Stretch(at, end, Use.IDLE)
    yield Stretch(end, life.until, Use.OVERHEAD)


def _failed_to_boot(node: Node, life: Life) -> bool:
    if node.reason is EndReason.NEVER_JOINED:
        return True
    if node.reason is EndReason.HOST_LOST:  # It ran, but could its scheduler ever use it?
        bindings = (node.host.binding, *node.host.old_bindings)
        return not any(one and one.joined and one.since >= life.since for one in bindings)
    return is_failure(node.reason) and life.ready_at is None
