"""The events queue: each kind of message goes to the workflow that takes it."""

from collections.abc import Callable, Sequence
from functools import partial

from nodetide.model.errors import BadInput
from nodetide.model.messages import (
    Bid,
    CallIn,
    Check,
    Claim,
    JobNews,
    Listed,
    MachineEvent,
    Message,
    PackedReport,
    QueueBarrier,
    Report,
)
from nodetide.model.pool import Watch
from nodetide.model.sequences import grouped
from nodetide.model.template import TemplateSet
from nodetide.workflows import catalog, checkups
from nodetide.workflows.context import Context
from nodetide.workflows.reconcile import (
    agents,
    call_in,
    consoles,
    job_news,
    leadership,
    names,
    refresh,
    reports,
)
from nodetide.workflows.writing import read

FULL_BATCH = 10  # More are waiting already.


def handle_events(ctx: Context, batch: Sequence[Message]) -> list[Exception | None]:
    """One result for each message, so that a failure holds back no other."""
    began, watch, templates = ctx.now(), Watch(), TemplateSet()
    if not all(isinstance(message, JobNews | Bid | QueueBarrier) for message in batch):  # They need neither.
        watch = read(ctx.store, Watch())
        _, templates = catalog.load(ctx.store, watch=watch)
    results = [
        None
        if isinstance(message, MachineEvent | CallIn | Report)
        else _caught(ctx, partial(_take, ctx, templates, message))
        for message in batch
    ]

    def take_reports(*, large: bool) -> None:
        """An agent's newest goes first, and overtakes its others."""
        found = ((place, one) for place, one in enumerate(batch) if isinstance(one, Report))
        due = ((place, one) for place, one in found if large == (one.parts > 1 or type(one) is PackedReport))
        for own in grouped(due, lambda pair: pair[1].sender.id).values():
            for place, part in sorted(own, key=lambda pair: (pair[1].after, pair[1].sent_at), reverse=True):
                results[place] = _caught(ctx, partial(agents.take_report, ctx, templates, watch, part))

    take_reports(large=False)
    calls = [message for message in batch if isinstance(message, CallIn)]
    untaken = {
        token: _caught(ctx, partial(call_in.take_calls, ctx, templates, alike))
        for token, alike in grouped(calls, lambda call: call.token).items()
    }
    events = [message for message in batch if isinstance(message, MachineEvent)]
    moved: list[refresh.Moved] = []

    def take_events(provider: str, alike: Sequence[MachineEvent]) -> None:
        moved.append(refresh.take_events(ctx, templates, watch, provider, alike))

    failures = {
        provider: _caught(ctx, partial(take_events, provider, alike))
        for provider, alike in grouped(events, lambda event: event.provider).items()
    }
    for place, message in enumerate(batch):
        if isinstance(message, CallIn):
            results[place] = untaken[message.token]
        elif isinstance(message, MachineEvent):
            results[place] = failures[message.provider]
    # Last, and once, so that no event waits for Route 53.
    if any(node.dns_name for some in moved for node in some.nodes):
        names.publish(ctx)
    if any(error and isinstance(one, Claim | CallIn) for one, error in zip(batch, results, strict=True)):
        reports.note_failure(ctx)
    take_reports(large=True)  # They can take long, so nothing waits behind them.
    # The rest of a burst gathers, and then shares reads. A batching window could take 20 s.
    if any(some.in_burst for some in moved) and len(batch) < FULL_BATCH:
        ctx.pause(began + ctx.gathering - ctx.now())
    return results


def _caught(ctx: Context, step: Callable[[], None]) -> Exception | None:
    try:
        ctx.check_time()
        step()
    except Exception as error:
        return error
    return None


def _take(ctx: Context, templates: TemplateSet, message: Message) -> None:
    match message:
        case Claim():
            reports.take_claim(ctx, templates, message)
        case Listed():
            reports.take_list(ctx, templates, message)
        case JobNews():
            job_news.take_news(ctx, message)
        case Bid():
            leadership.take_bid(ctx, message)
        case QueueBarrier():
            reports.take_barrier(ctx, message)
        case Check() if message.console:
            consoles.answer(ctx, message)
        case Check():
            checkups.answer(ctx, message)
        case _:
            raise BadInput(f"a {type(message).__name__} message does not belong on the events queue")
