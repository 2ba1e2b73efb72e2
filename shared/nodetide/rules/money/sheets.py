"""Which prices are due to be fetched, and what an answer or a failure makes of a template's sheet."""

import zlib
from collections.abc import Collection, Iterable, Mapping, Sequence

from nodetide.model.machine import Market
from nodetide.model.messages import LONGEST_TYPE, MAX_TYPES
from nodetide.model.node import Node
from nodetide.model.price_sheet import PricePart, PriceSheet, PriceTable, Quote
from nodetide.model.record import changed
from nodetide.model.template import DAY, HOUR, Template
from nodetide.model.words import some
from nodetide.rules.money import price_info, prices

SPOT_TICKS = 5  # How long a spot price lasts while such machines run.
RETRY_TICKS = 2
LONGEST_PROBLEM = 300
DEAREST = 10**15
NAMES = {PricePart.ON_DEMAND: "on-demand", PricePart.SPOT: "spot", PricePart.VOLUMES: "volume"}

Types = Mapping[Market, Sequence[str]]


def in_use(nodes: Iterable[Node]) -> dict[str, dict[Market, tuple[str, ...]]]:
    """The types of each template's live machines."""
    found: dict[str, dict[Market, tuple[str, ...]]] = {}
    kinds = {(n.template, n.machine.market, n.machine.type) for n in nodes if n.ended_at is None}
    for template, market, name in sorted(kinds):
        types = found.setdefault(template, {})
        types[market] = (*types.get(market, ()), *filter(None, [name[:LONGEST_TYPE]]))[:MAX_TYPES]
    return found


def basis(template: Template) -> str:
    given = sorted((name, sorted(map(str, by_market))) for name, by_market in template.prices.items())
    facts = (template.provider, template.revision, given, price_info.of_unit(template) is None)
    more = (template.stopped_price is None, [str(market) for market in prices.markets(template)])
    return f"{zlib.crc32(repr((facts, more)).encode()):08x}"


def wanted(template: Template, *sources: Types) -> dict[PricePart, list[str]]:
    """The types to ask for. The template's own prices spare the call."""
    kinds = [(market, name) for types in sources for market, names in types.items() for name in names]
    found: dict[PricePart, dict[str, str]] = {part: {} for part in PricePart}
    for market, name in kinds:
        if prices.written(template, name, market) is None:
            found[PricePart(market)].setdefault(name.lower(), name)
        if template.stopped_price is None:
            found[PricePart.VOLUMES].setdefault(name.lower(), name)
    return {part: list(names.values()) for part, names in found.items() if names}


def due(
    template: Template, sheet: PriceSheet | None, running: Types, currency: str, tick: float, now: float
) -> set[PricePart]:
    if sheet is None or (sheet.basis, sheet.currency) != (basis(template), currency):
        return set(PricePart)
    found = {
        part
        for part, names in wanted(template, running).items()
        if part not in sheet.tables or not {*map(str.lower, names)} <= sheet.tables[part].amounts.keys()
    }
    for part, table in sheet.tables.items():
        lasts = (SPOT_TICKS * tick if running.get(Market.SPOT) else HOUR) if part is PricePart.SPOT else DAY
        if table.failing_since is not None:  # Each wait is twice the last.
            lasts = min(HOUR, max(RETRY_TICKS * tick, table.tried_at - table.failing_since))
        if now - table.tried_at >= lasts - tick / 2:
            found.add(part)
    return found


def is_look_due(pushed_at: float, last_pass: float, tick: float, now: float) -> bool:
    """Whether a pass reads the sheets of templates that have no machines, with no budget to ask for it."""
    return pushed_at >= last_pass - tick or now // HOUR != last_pass // HOUR


def begun(template: Template, sheet: PriceSheet | None, currency: str) -> PriceSheet:
    sheet = sheet or PriceSheet(id=template.name)
    tables = sheet.tables if sheet.currency == currency else {}
    return changed(sheet, basis=basis(template), currency=currency, tables=tables)


def answered(
    old: PriceTable, part: PricePart, asked: Collection[str], quote: Quote, now: float, *, prunes: bool
) -> PriceTable:
    """A failure is a Quote with no amounts. It takes no price away, and no answer makes a machine free.

    With `prunes`, `asked` are all the types that are needed.
    """
    least = 0 if part is PricePart.VOLUMES else 1  # A machine may have no volumes.
    given = {
        name.lower(): {zone: amount for zone, amount in by_zone.items() if least <= amount <= DEAREST}
        for name, by_zone in quote.amounts.items()
    }
    amounts = {} if prunes else dict(list(old.amounts.items())[-2 * MAX_TYPES :])
    for name in map(str.lower, asked):
        amounts[name] = old.amounts.get(name, {}) | given.get(name, {})
    amounts |= {name.lower(): {} for name in quote.unlisted}
    lacking = [name for name in asked if not given.get(name.lower())]
    if asked and not lacking:
        return PriceTable(amounts=amounts, tried_at=round(now))
    why = quote.why_not[:LONGEST_PROBLEM].rstrip(".") or "the provider lists none"
    return PriceTable(
        amounts=amounts,
        tried_at=round(now),
        problem=f"no {NAMES[part]} price could be fetched{f' for {some(lacking)}' * bool(lacking)}: {why}",
        failing_since=round(now) if old.failing_since is None else old.failing_since,
    )
