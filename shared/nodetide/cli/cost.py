"""The cost command: what each job, user, account, template or tag has cost."""

import io
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import click

from nodetide.cli import output, windows
from nodetide.cli.options import PATH, Session, root
from nodetide.cli.output import Styled
from nodetide.model.errors import BadInput
from nodetide.templates import values

if TYPE_CHECKING:
    from nodetide.client import Client
    from nodetide.reporting.costs import By, CostQuery, CostRow, Costs
    from nodetide.reporting.launch_tags import TagReader

_KINDS = "job, user, account, template or tag:KEY"


@root.command()
@click.option("--by", metavar="WHAT", default="account", help=f"A row for each {_KINDS} [account].")
@windows.window_options
@click.option("--account", metavar="NAME", help="Only this account, with its subgroups.")
@click.option("--user", metavar="NAME", help="Only this user.")
@click.option("--top", metavar="N", type=click.IntRange(1), default=50, help="Rows in the table [50].")
@click.option("-o", "--output", "paths", metavar="FILE", type=PATH, multiple=True, help="A .csv of all rows.")
@click.option("--csv", "as_csv", is_flag=True, help="Print all rows as CSV.")
def cost(
    session: Session,
    by: str,
    since: str | None,
    until: str | None,
    template: str | None,
    account: str | None,
    user: str | None,
    top: int,
    paths: tuple[Path, ...],
    as_csv: bool,
) -> None:
    """Show what each job, user, account, template or tag has cost.

    A job pays for its share of a machine while it runs, and for a part of that machine's overhead: its boot,
    idle time and unused cores. The rows add up to the report's total. WHEN is as for report.

    \b
    Examples:
      nodetide cost
      nodetide cost --by job --user ann --since yesterday
      nodetide cost --by tag:Project --since 2026-01-01 --until 2026-01-31 -o january.csv
    """
    from nodetide.reporting import check_template, cost_data, costs

    kind, tag = _read_by(by)
    for flag, name in (("--account", account), ("--user", user)):
        if name is not None and not name.strip():
            raise BadInput(f"{flag} is empty")
    windows.check_outputs(session, paths, as_csv, [".csv"])
    client, templates, window = windows.opened(session, since, until)
    query = costs.CostQuery(window, kind, tag, template, account, user)
    with costs.gather(client, query) as found:
        if not len(found):
            check_template(template, templates)
        for path in paths:
            with path.open("w", encoding="utf-8", newline="") as file:
                cost_data.write_csv(found, query, file)
            output.note(f"Wrote {path}")
        session.answered = True
        if as_csv:
            if isinstance(sys.stdout, io.TextIOWrapper):
                sys.stdout.reconfigure(encoding="utf-8", newline="")
            cost_data.write_csv(found, query, sys.stdout)
        elif session.json:
            cost_data.write_json(found, query, sys.stdout)
        else:
            found.merge_beyond(top)
            output.show(_table(found, query, templates.cluster.finance.time_zone))
        sys.stdout.flush()
        output.warn(_warnings(client, found, query))


def _read_by(text: str) -> tuple["By", "TagReader | None"]:
    from nodetide.reporting.costs import By
    from nodetide.reporting.launch_tags import TagReader

    word, colon, key = (part.strip() for part in text.partition(":"))
    kind = next((kind for kind in By if word.lower() in (kind, f"{kind}s")), None)
    if kind is None or (not key if kind is By.TAG else colon):
        raise values.wrong(text, "--by", _KINDS + (values.did_you_mean(word, list(By)) if not kind else ""))
    return kind, TagReader(key) if key else None


def _table(found: "Costs", query: "CostQuery", zone: str) -> Iterator[output.Line]:
    from nodetide.reporting import words
    from nodetide.reporting.costs import By

    def amounts(row: "CostRow") -> list[str]:
        if row.cost is None:
            return [f"{row.hours:,.2f}", "no price", ""]
        return [f"{row.hours:,.2f}", f"{row.cost:,.2f}" + "+" * row.lacks_prices, f"{row.overhead_cost:,.2f}"]

    def of_job(row: "CostRow") -> list[str | None]:
        started = words.when(row.started_at, zone) if row.started_at else None
        return [row.user, row.account, started] if query.by is By.JOB else []

    period = words.period(query.window, zone)
    if not len(found):
        yield f"{period}: nothing {'of theirs ' * bool(query.account or query.user)}ran"
        return
    total, rows = found.rounded(2)
    header = [
        query.title,
        "hours",
        f"cost ({found.currency})" if found.currency else "cost",
        "of it overhead",
    ]
    lines: list[list[object]] = [[row.name, *amounts(row), *of_job(row)] for row in rows]
    lines.append([*(Styled(text, "bold") for text in ("Total", *amounts(total))), *of_job(total)])
    yield Styled(period, "bold")
    yield from output.table(header + ["user", "account", "started"] * (query.by is By.JOB), lines)


def _warnings(client: "Client", found: "Costs", query: "CostQuery") -> Iterator[str]:
    from nodetide import plugins
    from nodetide.reporting import words
    from nodetide.workflows import job_records

    for owner, journal in job_records.journals(client.store).items():
        if (progress := journal.progress).problem and progress.through < query.window.until:
            title = plugins.traits(owner).title
            yield f"some of {title}'s jobs may be missing, so that others pay for them: {progress.problem}"
    if hours := found.unpriced_hours:
        yield f'costs leave out {words.hours(hours)} with no price; "nodetide report" names the templates'
    if hours := found.unpriced_stopped_hours:
        yield words.lacking_volume_prices(hours)
    if (tag := query.tag) and len(found) and not tag.was_seen:
        hint = values.did_you_mean(tag.key, tag.keys_seen)
        yield f"no machine of this time was launched with the tag {values.shown(tag.key)}{hint}"
