"""Answering `doctor` and a push. Only a function can show that it runs, and that its rights are enough."""

import contextlib
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import cast

from nodetide.model.checkup import RECHECK, RELEASE, Checkup, Drafts, Recipients, Trial
from nodetide.model.errors import Conflict, NodetideError, Unavailable
from nodetide.model.machine import Choice, Order, RefusalKind, Refused, refused
from nodetide.model.messages import Check
from nodetide.model.pool import Pool
from nodetide.model.record import changed
from nodetide.model.request import Attempt, attempt_id
from nodetide.model.template import HOUR, StoredTemplate, Template
from nodetide.ports import DryRunner, LookupKeeper, Provider
from nodetide.rules.launch import defects, scrubbing, vetting
from nodetide.rules.launch.defects import LONGEST_MESSAGE
from nodetide.rules.launch.launches import Offering
from nodetide.rules.lifecycle import images
from nodetide.workflows import catalog, price_fetching, seats
from nodetide.workflows.context import Context, OutOfTime
from nodetide.workflows.launch import admission, call_secrets
from nodetide.workflows.writing import drop, update


def answer(ctx: Context, check: Check) -> None:
    if check.drafts:
        _answer_push(ctx, check)
        return
    if check.prices:
        price_fetching.refresh(ctx, check.prices, for_pass=check.check == RECHECK)
    if check.check == RECHECK:
        _recheck(ctx, check)
        return
    at, trials = ctx.now(), {}
    known = catalog.load(ctx.store)[1].templates if check.templates else {}
    tries = {name: partial(_launch, ctx, known[name]) for name in check.templates if name in known}
    tries |= {name: partial(_read, ctx, name) for name in check.providers}
    with contextlib.suppress(OutOfTime):  # `doctor` says which were not tried.
        for name, attempt in tries.items():
            ctx.check_time()
            trials[name] = _tried(attempt)
    heard = _recipients(ctx) if check.alarms else None
    with contextlib.suppress(Conflict):  # The message came twice.
        ctx.store.write([Checkup(id=check.check, at=at, release=RELEASE, trials=trials, recipients=heard)])
    drop_old(ctx)


def drop_old(ctx: Context) -> None:
    drop(ctx.store, [old for old in ctx.store.list(Checkup) if ctx.now() - old.at > HOUR])


def _recheck(ctx: Context, check: Check) -> None:
    """The templates are of one provider. A later pass asks again for what is left."""
    pushed, known = catalog.load(ctx.store)
    with contextlib.suppress(NodetideError):
        for number, template in enumerate(filter(None, map(known.templates.get, check.templates))):
            ctx.check_time()
            with contextlib.suppress(Refused):
                source = _look_up(ctx, template, forget=not number)
                if template.sizes is None:
                    _store_sizes(ctx, f"{pushed.catalog_version}/{template.name}", source)


def _store_sizes(ctx: Context, id: str, source: Offering) -> None:
    if stored := ctx.store.get(StoredTemplate, id):
        sized = changed(stored.template, sizes=vetting.types_of(source.choices))
        ctx.store.write([changed(stored, template=sized)])


def _recipients(ctx: Context) -> Recipients | None:
    try:
        return ctx.recipients() if ctx.recipients else None
    except NodetideError as error:
        return Recipients(error=str(error))


def _tried(attempt: Callable[[], Trial]) -> Trial:
    try:
        return attempt()
    except Refused as error:
        return Trial(error=str(error), passing=error.refusal.kind is not RefusalKind.PERMANENT)
    except NodetideError as error:
        return Trial(error=str(error))


def _forget_lookups(ctx: Context, name: str) -> None:
    if (provider := ctx.provider(name)).traits.keeps_lookups:
        cast(LookupKeeper, provider).forget_lookups()


def _look_up(ctx: Context, template: Template, *, forget: bool = True) -> Offering:
    """Ask the cloud afresh. The template is offered from now on only if it has a choice."""
    seats.refuse_if_hung(ctx, template.provider)
    if forget:
        _forget_lookups(ctx, template.provider)
    source = admission.source(ctx, template)
    if not source.choices:
        raise refused("; ".join(source.missing) or "it has no way to get a machine")

    def noted(pool: Pool) -> Pool:
        pool = images.after_lookup(pool, template, source.choices, is_whole=not source.missing)
        return defects.after_lookup(pool, template, "", ctx.now())

    update(ctx.store, Pool(id=template.name), noted)
    return source


def _prepare(ctx: Context, template: Template, choice: Choice) -> Order:
    """Every step of a launch but the call."""
    order = Order(token=ctx.token(), units=choice.weight, choices=(choice,))
    never_made = Attempt(
        id=attempt_id("trial", 1),
        template=template.name,
        provider=template.provider,
        token=order.token,
        units=order.units,
        created_at=ctx.now(),
        called_at=ctx.now(),
        lease_until=ctx.deadline,
    )
    call_secrets.prepared(ctx, template, never_made, order)
    return order


def _dry_run(provider: Provider, template: Template, order: Order) -> None:
    try:
        cast(DryRunner, provider).dry_run(template, order)
    except Refused as error:
        words = scrubbing.without_user_data(provider.prepare(template, order), str(error))
        raise Refused(changed(error.refusal, message=words)) from None


def _launch(ctx: Context, template: Template) -> Trial:
    source, provider = _look_up(ctx, template), ctx.provider(template.provider)
    order = _prepare(ctx, template, source.choices[0])
    if provider.traits.dry_runs:
        _dry_run(provider, template, order)
    return Trial(dry_run=provider.traits.dry_runs, missing=tuple(source.missing))


def _read(ctx: Context, provider: str) -> Trial:
    seats.refuse_if_hung(ctx, provider)
    ctx.provider(provider).find(ctx.token())  # It needs what a listing needs, and brings nothing back.
    return Trial()


def _answer_push(ctx: Context, check: Check) -> None:
    if (question := ctx.store.get(Checkup, check.drafts)) is None or question.drafts is None:
        return  # The push has stopped waiting, or the message came twice.
    drafts, at = question.drafts, ctx.now()
    if ctx.connect and drafts.connection:
        ctx = replace(ctx, provider=partial(ctx.connect, connection=drafts.connection))
    trials = _try_drafts(ctx, drafts)
    sound = [one for one in drafts.templates if drafts.currency and not trials[one.name].error]
    sound = [one for one in sound if price_fetching.has_price_list(ctx, one)]
    reply = Checkup(id=check.check, at=at, release=RELEASE, trials=trials, sheets=None if sound else ())
    with contextlib.suppress(Conflict):
        ctx.store.write([reply], delete=[question])  # First, since a price service may hang.
        if sound:
            found = price_fetching.of_drafts(ctx, question.id.partition("/")[0], sound, drafts.currency)
            if stored := ctx.store.get(Checkup, reply.id):
                ctx.store.write([changed(stored, sheets=found)])


def _try_drafts(ctx: Context, drafts: Drafts) -> dict[str, Trial]:
    """Nothing is noted of them, since the push may never be made."""
    provider, trials = drafts.templates[0].provider, {}
    try:
        if drafts.connection == catalog.read(ctx.store).connections.get(provider):
            seats.refuse_if_hung(ctx, provider)
        _forget_lookups(ctx, provider)
        for template in drafts.templates:
            try:
                trials[template.name] = _try_draft(ctx, template, template.name in drafts.new)
            except Refused as error:
                if error.refusal.kind is not RefusalKind.PERMANENT:
                    raise
                trials[template.name] = Trial(error=str(error)[:LONGEST_MESSAGE])
    except (Refused, Unavailable, OutOfTime) as error:  # The others would fare no better.
        untried = Trial(error=str(error)[:LONGEST_MESSAGE], passing=True)
        return {template.name: trials.get(template.name, untried) for template in drafts.templates}
    return trials


def _try_draft(ctx: Context, template: Template, is_new: bool) -> Trial:
    """It passes if one choice does."""
    source, provider = admission.offering(ctx, template), ctx.provider(template.provider)
    notes, whys = [f"{why}; that choice is passed over" for why in source.missing], []
    for choice in vetting.to_try(source):
        order = None
        try:
            order = _prepare(ctx, template, choice)
            if is_new and provider.traits.dry_runs:  # It counts against the cloud's rate of launches.
                _dry_run(provider, template, order)
            break
        except Refused as error:
            whys.append(str(error)[:LONGEST_MESSAGE])
            # A dry run is on demand, which an account may forbid while it allows spot.
            if error.refusal.kind is not RefusalKind.PERMANENT or (order and template.on_demand_share < 1):
                break
    else:
        raise refused(whys[0] if whys else "it has no machine type for its market")
    notes += [f"a try at a launch was refused: {why}" for why in dict.fromkeys(whys)]
    found = () if source.missing else images.named_by(source.choices)
    return Trial(missing=tuple(notes), sizes=vetting.types_of(source.choices), images=found)
