"""The command that plays a site's history of jobs against its templates."""

import math
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import click

from nodetide.cli import output, windows
from nodetide.cli.agent import LONGEST_INTERVAL
from nodetide.cli.options import PATH, Duration, Session, root
from nodetide.cli.output import Line, Styled
from nodetide.cli.shapes import Json
from nodetide.cli.templates import load
from nodetide.model.errors import BadInput
from nodetide.model.words import about
from nodetide.templates import values

if TYPE_CHECKING:
    from nodetide.reporting.replay.outcomes import ReplayOutcome
    from nodetide.reporting.replay.policies import Tried


def _boot_time(value: object, what: str) -> float:
    return 0.0 if value in ("0", "0s") else values.seconds(value, what)


@root.command()
@click.argument("trace", type=PATH)
@click.option("--templates", "file", metavar="FILE", type=PATH, required=True, help="The templates to try.")
@click.option(
    "--boot", type=Duration(_boot_time), default="5m", show_default=True, help="From a launch to a first job."
)
@click.option("--interval", type=Duration(), default="20s", show_default=True, help="Between agent rounds.")
@click.option("--skip", type=Duration(values.wait), default="0", help="Leave out this much of its start.")
@click.option("--length", type=Duration(values.duration), help="Take only this much of the trace.")
@click.option("-o", "--output", "path", metavar="FILE", type=PATH, help="A .html that compares policies.")
def replay(
    session: Session,
    trace: Path,
    file: Path,
    boot: float,
    interval: float,
    skip: float,
    length: float | None,
    path: Path | None,
) -> None:
    """Show what past jobs would have cost in the cloud, and how long they would have waited.

    TRACE is the output of sacct, or in the Standard Workload Format, and may be gzipped. It needs no cloud
    and no stack.

    \b
    Examples:
      nodetide replay jobs.txt --templates awsprov_templates.json
      nodetide replay site.swf.gz --templates awsprov_templates.json --skip 7d --length 2d -o policies.html
    """
    from zoneinfo import ZoneInfo

    from nodetide.reporting.replay import page, policies
    from nodetide.reporting.replay.outcomes import TraceReplay
    from nodetide.reporting.replay.rounds import ReplayTiming
    from nodetide.reporting.replay.traces import read_trace

    windows.check_outputs(session, [path] if path else [], False, [".html"])
    if not 1 <= interval <= LONGEST_INTERVAL:
        raise BadInput(f"--interval is {interval:g}s; expected from 1s to {LONGEST_INTERVAL}s")
    templates, _ = load(file)
    with _progress() as show:
        show("reading the trace", 0)
        found = read_trace(trace, ZoneInfo(templates.cluster.finance.time_zone)).part(
            skip, length or math.inf
        )
        played = TraceReplay(found, templates, ReplayTiming(boot, interval))
        tried = policies.compared(played, show, with_others=path is not None)
    own = tried[0].outcome
    output.warn(warnings := played.warnings(own))
    if path:
        path.write_bytes(page.as_html(played, tried))
        output.note(f"Wrote {path}")
    answer = {
        **_shape(own),
        "currency": played.currency,
        "left_out": {omission.name.lower(): one.lines for omission, one in played.omissions.items()},
        "policies": [{"name": one.name, **_shape(one.outcome)} for one in tried],
        "warnings": warnings,
    }
    session.answer(answer, _summary(tried, played.currency))


def _shape(outcome: "ReplayOutcome") -> Json:
    figures = outcome._asdict()
    del figures["hours_by_template"]
    return {name: value and round(value, 6) for name, value in figures.items()}


def _summary(tried: Sequence["Tried"], currency: str) -> Iterator[Line]:
    from nodetide.reporting import words
    from nodetide.reporting.replay import page

    own = tried[0].outcome
    machines = f"{words.counted(own.machines, 'machine')}, at most {own.peak_machines:,} at once"
    yield Styled(f"{words.counted(own.jobs, 'job')}: {page.cost(own, currency)}", "bold")
    yield f"Paid for {words.hours(own.paid_hours)} on {machines}; busy for {words.hours(own.busy_hours)}."
    yield f"The mean wait was {about(own.mean_wait)}, and 95% of jobs started within {about(own.p95_wait)}."
    if tried[1:]:
        yield from ("", *output.table(page.COLUMNS, page.rows(tried, currency)))


@contextmanager
def _progress() -> Iterator[Callable[[str, float], None]]:
    """A function that is told what is under way, and what share of everything is done."""
    if not sys.stderr.isatty():
        yield lambda *_: None
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TimeElapsedColumn

    columns = (BarColumn(), TaskProgressColumn(), TimeElapsedColumn(), "{task.description}")
    with Progress(*columns, console=Console(stderr=True), transient=True) as progress:
        task = progress.add_task("", total=1)
        yield lambda what, done: progress.update(task, description=what, completed=done)
