"""The report command: what the machines did, and what that cost."""

import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click

from nodetide.cli import budgets, output, windows
from nodetide.cli.options import PATH, Session, root
from nodetide.cli.output import Styled
from nodetide.model.errors import BadInput
from nodetide.templates import values

if TYPE_CHECKING:
    from nodetide.reporting.figures import Figures

MOST_TEMPLATES = 10


@root.command()
@windows.window_options
@click.option("--prices", metavar="FILE", type=PATH, help="A CSV of prices: what if they had been charged?")
@click.option("--currency", metavar="CODE", help="Another name for the currency. Nothing is converted.")
@click.option("-o", "--output", "paths", metavar="FILE", type=PATH, multiple=True, help="A .html or .csv.")
@click.option("--csv", "as_csv", is_flag=True, help="Print the rows as CSV.")
def report(
    session: Session,
    since: str | None,
    until: str | None,
    template: str | None,
    prices: Path | None,
    currency: str | None,
    paths: tuple[Path, ...],
    as_csv: bool,
) -> None:
    """Show what the machines did, and what that cost.

    Prints a summary. -o also writes a page with charts, or the rows for a spreadsheet, and may be repeated.
    Each hour costs what was recorded for it at the time, unless --prices has a price for it.

    WHEN is a date, a date and time, an age such as 2h, today, yesterday, or seconds since 1970.
    With no zone it is in the stack's timeZone, UTC by default. A date given to --until includes that day.

    \b
    Examples:
      nodetide report
      nodetide report --since 7d -o report.html
      nodetide report --since 2026-01-01 --until 2026-01-31 --prices prices.csv -o january.csv
      nodetide report --json | jq .now.cost_per_hour
    """
    from nodetide.reporting import data, gather, page, words
    from nodetide.reporting.price_file import read_prices
    from nodetide.reporting.prices import PriceList

    windows.check_outputs(session, paths, as_csv, [".html", ".csv"])
    for path in paths:
        if prices and prices.resolve() == path.resolve():
            raise BadInput(f"{path}: is the prices file, and would be overwritten; give -o another name")
    listed = read_prices(prices) if prices else PriceList()
    if currency is not None:
        listed = listed._replace(currency=values.word(currency, "--currency", most=8), names_all=True)
    client, _, window = windows.opened(session, since, until)
    found = gather(client, window, listed, template)
    output.warn(words.unmatched_prices(found.unmatched_prices))
    for path in paths:
        is_csv = path.suffix.lower() == ".csv"
        path.write_bytes(data.as_csv(found) if is_csv else page.as_html(found, session.settings().stack))
        output.note(f"Wrote {path}")
    if as_csv:
        sys.stdout.buffer.write(data.as_csv(found))
    else:
        session.answer(
            data.as_json(found) | {"budgets": [*map(budgets.shape, found.budgets)]}, _summary(found)
        )


def _summary(found: "Figures") -> Iterator[output.Line]:
    from nodetide.reporting import words
    from nodetide.reporting.figures import Failure, Row, ranked, total
    from nodetide.reporting.lives import WASTE, Use

    def cost(rows: list[Row], uses: Sequence[Use] = ()) -> str:
        return words.cost(total(rows, uses), found.currency)

    def label(use: Use) -> str:
        return words.USES[use].lower() + " (waste)" * (use in WASTE)

    if found.is_what_if:
        yield Styled(words.WHAT_IF, "yellow")
    rate = "no price" if total(found.present).cost is None else f"{cost(found.present)} an hour"
    yield [Styled(f"Now: {rate}", "bold"), Styled(f" ({words.running(found.present)})")]
    period = words.period(found.window, found.zone)
    if found.rows:
        used = f"{words.hours(total(found.rows).hours)} on {words.counted(found.machines, 'machine')}"
        whole = words.cost(total(found.rows), found.currency, cents=True)
        yield [Styled(f"{period}: {whole}", "bold"), Styled(f" ({used})")]
        yield ""
        uses = (
            (label(use), words.hours(hours), cost(found.rows, [use]))
            for use in Use
            if (hours := total(found.rows, [use]).hours)
        )
        yield from output.table(("use", "time", "cost"), uses)
        groups = ranked(found.rows, lambda row: row.template)
        dearest = (
            (name, words.hours(total(rows).hours), cost(rows), cost(rows, WASTE), words.sources(rows))
            for name, rows in groups[:MOST_TEMPLATES]
        )
        yield from ("", *output.table(("template", "time", "cost", "waste", "price from"), dearest))
        if len(groups) > MOST_TEMPLATES:
            yield f"and {len(groups) - MOST_TEMPLATES} more, which --csv lists"
    else:
        yield f"{period}: no machine ran"

    def failure_row(failure: Failure) -> tuple[str, ...]:
        spent = (words.hours(failure.spent.hours), words.cost(failure.spent, found.currency))
        names = words.some([name for name, _ in failure.templates.most_common()])
        return words.reason(failure), f"{failure.count:,}", *spent, names

    if failures := [*found.failed, *found.refused]:
        yield ""
        yield from output.table(
            ("failure", "count", "ran for", "cost", "templates"), map(failure_row, failures)
        )
    if total(found.rows, [Use.HANDED_OVER]).hours:
        yield from ("", words.HANDED_OVER)
    if found.cut:
        yield Styled(words.missing_hours(found.cut), "yellow")
    if lacking := words.lacking_prices(found.rows):
        yield Styled(lacking, "yellow")
