"""What `report` and `cost` share: the window of time that they cover, and where they may write."""

import time
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click

from nodetide.cli import times
from nodetide.cli.options import F, Session
from nodetide.model.errors import BadInput
from nodetide.model.template import DAY
from nodetide.model.words import iso
from nodetide.templates import values

if TYPE_CHECKING:
    from nodetide.client import Client
    from nodetide.model.template import TemplateSet
    from nodetide.reporting.figures import Window


def window_options(command: F) -> F:
    since = click.option("--since", metavar="WHEN", help="Where it starts [7 days before its end].")
    until = click.option("--until", metavar="WHEN", help="Where it ends [now].")
    template = click.option("--template", metavar="NAME", help="Only this template.")
    return since(until(template(command)))


def opened(
    session: Session, since: str | None, until: str | None
) -> tuple["Client", "TemplateSet", "Window"]:
    """Days begin where the budgets' do. A time that cannot be read is refused before the stack is asked."""
    from zoneinfo import ZoneInfo

    from nodetide.reporting.figures import Window
    from nodetide.workflows import catalog

    for flag, text in (("--since", since), ("--until", until)):
        if text is not None:
            times.moment(text, flag, time.time())
    client = session.client()
    (_, templates), now = catalog.load(client.store), client.now()
    zone = ZoneInfo(templates.cluster.finance.time_zone)
    end = now if until is None else min(now, times.moment(until, "--until", now, end_of_day=True, zone=zone))
    start = end - 7 * DAY if since is None else times.moment(since, "--since", now, zone=zone)
    if start >= end:
        limit = "now" if end == now else "--until"
        raise BadInput(f"--since ({iso(start)}) is not before {limit} ({iso(end)})")
    return client, templates, Window(start, end)


def check_outputs(session: Session, paths: Sequence[Path], as_csv: bool, suffixes: Sequence[str]) -> None:
    """Before the history is read, which may take a while."""
    if as_csv and session.json:
        raise BadInput("--csv and --json both print; give one, or write the CSV with -o FILE.csv")
    for path in paths:
        suffix = path.suffix.lower()
        if (".html" if suffix == ".htm" else suffix) not in suffixes:
            raise values.wrong(str(path), "-o", f"a name that ends in {' or '.join(suffixes)}")
        if path.is_dir():
            raise BadInput(f"{path}: is a directory; expected a file")
        if not path.parent.is_dir():
            raise BadInput(f"{path}: there is no directory {path.parent}")
