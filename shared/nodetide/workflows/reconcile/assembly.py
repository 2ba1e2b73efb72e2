"""Putting a report's parts together. A small tally says which have come, so each part is read only once."""

import contextlib
from collections.abc import Iterator, Sequence

from nodetide.model import report_parts
from nodetide.model.agent import ReportPart
from nodetide.model.errors import Conflict
from nodetide.model.messages import Report
from nodetide.model.record import changed
from nodetide.workflows.context import Context
from nodetide.workflows.writing import drop, read, update


class _Taken(Exception):
    """Another invocation has put the same parts together, or they were too old to keep."""


def whole(ctx: Context, part: Report) -> Report | None:
    """None while a part has yet to come."""
    blank = ReportPart(id=f"{part.scheduler}/{part.report}", stored_at=ctx.now())
    own = report_parts.as_record(part, f"{blank.id}/{part.part:05d}", ctx.now())
    if part.parts == 1:
        return report_parts.joined(part, [own])
    tally, numbers = read(ctx.store, blank), range(part.parts)
    if not {*tally.arrived, part.part}.issuperset(numbers):  # The last to come need not be stored.
        with contextlib.suppress(Conflict):  # It has come before.
            ctx.store.write([own])
        tally = update(ctx.store, blank, lambda old: changed(old, arrived=old.arrived | {part.part}))
        if not tally.arrived.issuperset(numbers):
            return None
    stored: list[ReportPart] = []

    def each() -> Iterator[ReportPart]:
        for number in numbers:
            ctx.check_time()
            if number not in tally.arrived:
                yield own
            elif found := ctx.store.get_many(ReportPart, [f"{blank.id}/{number:05d}"]):
                stored.extend(found.values())
                yield stored[-1]
            else:
                raise _Taken

    try:
        report = report_parts.joined(part, each())
    except _Taken:
        return None
    _drop(ctx, [*stored, *ctx.store.get_many(ReportPart, [blank.id]).values()])
    return report


def drop_old_parts(ctx: Context, last_pass: float) -> None:
    """Those of reports that never became whole. They do no harm, so few passes look for them."""
    now, life = ctx.now(), 10 * max(ctx.tick, 6)
    if now // life != last_pass // life:
        _drop(ctx, [part for part in ctx.store.list(ReportPart) if now - part.stored_at > life])


def _drop(ctx: Context, parts: Sequence[ReportPart]) -> None:
    drop(ctx.store, parts, 1)  # They are large, and a transaction costs double.
