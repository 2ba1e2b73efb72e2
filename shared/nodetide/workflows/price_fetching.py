"""Fetching prices. A pass, a push or `doctor` asks, and create_request, which has the rights, calls."""

import contextlib
import logging
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import cast

from nodetide.model.checkup import RECHECK, RELEASE, Checkup
from nodetide.model.errors import Conflict, NewerFormat, NodetideError, Unavailable, Unreadable
from nodetide.model.machine import Market, Placement, RefusalKind, Refused
from nodetide.model.messages import Check
from nodetide.model.node import Node
from nodetide.model.price_sheet import PricePart, PriceSheet, PriceTable, Quote
from nodetide.model.record import changed
from nodetide.model.sequences import chunks
from nodetide.model.template import Catalog, Template, TemplateSet
from nodetide.ports import PriceReader
from nodetide.rules.money import prices, sheets
from nodetide.rules.money.sheets import Types
from nodetide.workflows import catalog, pricing, seats
from nodetide.workflows.context import TIME_TO_CALL, Context, OutOfTime

log = logging.getLogger(__name__)

TEMPLATES_A_MESSAGE = 200  # Few messages, so that a price service that hangs holds few workers.
PUSH_PATIENCE = 8.0  # Seconds, after which one part of a push begins no further call.


def ask(ctx: Context, pushed: Catalog, known: TemplateSet, nodes: Iterable[Node], last_pass: float) -> None:
    """For a pass. An idle stack with no budget reads the sheets once an hour."""
    finance, running = known.cluster.finance, sheets.in_use(nodes)
    looks = finance.budgets or sheets.is_look_due(pushed.pushed_at, last_pass, ctx.tick, ctx.now())
    named = [one for one in known.templates.values() if looks or one.name in running]
    if not (named := [one for one in named if has_price_list(ctx, one)]):
        return
    stored = pricing.read(ctx.store, known, [one.name for one in named]).sheets
    due = [
        one.name
        for one in named
        if sheets.due(
            one, stored.get(one.name), running.get(one.name, {}), finance.currency, ctx.tick, ctx.now()
        )
    ]
    for some in chunks(due, TEMPLATES_A_MESSAGE):
        types = {name: running.get(name, {}) for name in some}
        ctx.send(Check(sent_at=ctx.now(), check=RECHECK, prices=types))


def refresh(ctx: Context, running: Mapping[str, Types], *, for_pass: bool) -> None:
    """What there is no time for, or cannot be stored, a later pass asks for again."""
    known = catalog.load(ctx.store)[1]
    fetcher = Fetcher(ctx, known.cluster.finance.currency, for_pass=for_pass)
    with contextlib.suppress(OutOfTime):
        for template in filter(None, map(known.templates.get, running)):
            if sheet := fetcher.fresh(template, running[template.name]):
                with contextlib.suppress(Conflict):
                    ctx.store.write([sheet])


def of_drafts(
    ctx: Context, push: str, templates: Sequence[Template], currency: str
) -> tuple[PriceSheet, ...]:
    """For the push to store, if it is made. Launches need these workers, so once a service has been slow,
    the rest of the push goes without, and a pass asks for what it lacks.
    """
    slow = Checkup(id=f"{push}/slow-{templates[0].provider}", at=ctx.now(), release=RELEASE)
    brief = replace(ctx, deadline=min(ctx.deadline, slow.at + PUSH_PATIENCE + TIME_TO_CALL))
    fetcher, found = Fetcher(brief, currency, for_pass=False), []
    with contextlib.suppress(NodetideError):
        for template in () if ctx.store.get(Checkup, slow.id) else templates:
            found.append(fetcher.fresh(template, {}))
    if ctx.now() - slow.at >= PUSH_PATIENCE:
        with contextlib.suppress(Conflict):
            ctx.store.write([slow])
    return tuple(filter(None, found))


def has_price_list(ctx: Context, template: Template) -> bool:
    try:
        return ctx.provider(template.provider).traits.quotes
    except Unavailable:  # The pass reports that when it reads the provider.
        return False


class Fetcher:
    """A service that is out is called once, whatever the number of templates."""

    def __init__(self, ctx: Context, currency: str, *, for_pass: bool) -> None:
        self._ctx, self._currency, self._for_pass = ctx, currency, for_pass
        self._outages: dict[tuple[str, PricePart | None], Quote] = {}

    def fresh(self, template: Template, running: Types) -> PriceSheet | None:
        """None if nothing is due. For a person, whatever failed last time is due."""
        ctx = self._ctx
        if not has_price_list(ctx, template):
            return None
        old = self._stored(template.name)
        due = sheets.due(template, old, running, self._currency, ctx.tick, ctx.now())
        if old and not self._for_pass:
            due |= {part for part, table in old.tables.items() if table.problem}
        if not due:
            return None
        sheet, offered = sheets.begun(template, old, self._currency), dict[Market, list[str]]()
        failure = self._tried(template, None, partial(self._look_up, template, offered))
        if failure:
            types = [size.machine_type for size in template.sizes or ()] or [""]
            offered = dict.fromkeys(prices.markets(template), types)
        wanted = sheets.wanted(template, offered, running)
        prunes = self._for_pass and not failure
        tables = {part: table for part, table in sheet.tables.items() if part in wanted or not prunes}
        for part in sorted(due):
            if part in wanted:
                asked = list(filter(None, wanted[part]))
                quote = failure or self._tried(template, part, partial(self._quote, template, part, asked))
                before = tables.get(part, PriceTable())
                tables[part] = sheets.answered(
                    before, part, asked, quote or Quote(), ctx.now(), prunes=prunes
                )
                if tables[part].problem:
                    log.warning('template "%s": %s', template.name, tables[part].problem)
            elif part in tables:  # Only machines that run can need it, and a pass tells which do.
                tried_at = ctx.now() if self._for_pass else tables[part].tried_at
                tables[part] = PriceTable(amounts=tables[part].amounts, tried_at=tried_at)
        return changed(sheet, tables=tables)

    def _stored(self, name: str) -> PriceSheet | None:
        """A garbled sheet is replaced, since all that it held can be fetched again."""
        try:
            return self._ctx.store.get(PriceSheet, name)
        except Unreadable as error:
            is_ours = error.version and not isinstance(error.cause, NewerFormat)
            return PriceSheet(id=name, version=error.version) if is_ours else None

    def _look_up(self, template: Template, offered: dict[Market, list[str]]) -> None:
        seats.refuse_if_hung(self._ctx, template.provider)
        provider = self._ctx.provider(template.provider)
        for choice in provider.choices(template, Placement()):
            is_used = choice.market in prices.markets(template) or provider.traits.sets_market
            if not choice.missing and (is_used or choice.reservation):
                offered.setdefault(choice.market, []).append(choice.machine_type)

    def _quote(self, template: Template, part: PricePart, types: list[str]) -> Quote:
        reader = cast(PriceReader, self._ctx.provider(template.provider))
        return reader.prices(template, part, types, self._currency)

    def _tried(
        self, template: Template, part: PricePart | None, call: Callable[[], Quote | None]
    ) -> Quote | None:
        if outage := self._outages.get((template.provider, part)):
            return outage
        try:
            return call()
        except (Refused, Unavailable) as error:
            failure = Quote(why_not=str(error))
            if not isinstance(error, Refused) or error.refusal.kind is not RefusalKind.PERMANENT:
                self._outages[template.provider, part] = failure
            return failure
