"""Following a request to its end, with its progress on stderr."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import click
import msgspec

from nodetide.cli import output, shapes, views
from nodetide.cli.options import Session
from nodetide.model.node import NodeState
from nodetide.model.request import RequestState
from nodetide.model.status import RequestStatus

if TYPE_CHECKING:
    from nodetide.client import Client

Watch = Callable[[RequestStatus], None]


def follow(session: Session, client: "Client", request_id: str, timeout: float | None) -> RequestStatus:
    session.request_id = request_id
    with (_bar if sys.stderr.isatty() else _lines)() as watch:
        last = client.wait(request_id, timeout=timeout, watch=watch)
    conclude(session, last)
    return last


def conclude(session: Session, status: RequestStatus) -> None:
    shape = shapes.status(status)
    session.answer(shape, views.status(shape))
    if status.state is RequestState.COMPLETE_WITH_ERROR:
        raise click.exceptions.Exit(1)


def summary(status: RequestStatus) -> str:
    if not status.found:
        return status.message
    text = views.counts(shapes.kind_of(status), msgspec.structs.asdict(status.counts))
    if application := status.application:
        place = f" (place {application.queue_position})" if application.queue_position else ""
        text = f"{application.state}{place}: {text}"
    return f"{text}; {status.message}" if status.message else text


@contextmanager
def _lines() -> Iterator[Watch]:
    last = ""

    def watch(status: RequestStatus) -> None:
        nonlocal last
        if (text := summary(status)) != last:
            output.note(f"{status.id}: {text}")
            last = text

    yield watch


@contextmanager
def _bar() -> Iterator[Watch]:
    from rich.console import Console
    from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn, TimeElapsedColumn
    from rich.table import Column

    words = TextColumn("{task.description}", markup=False, table_column=Column(ratio=1))
    columns = (SpinnerColumn(), BarColumn(20), TimeElapsedColumn(), words)
    with Progress(*columns, console=Console(stderr=True), transient=True, expand=True) as progress:
        task = progress.add_task("", total=None)

        def watch(status: RequestStatus) -> None:
            text = output.printable(summary(status))
            progress.update(task, description=text, total=status.total or None, completed=_done(status))

        yield watch


def _done(status: RequestStatus) -> int:
    """How much of `total` is there, which for a plain launch counts units."""
    if shapes.kind_of(status) == "return":
        return status.total - len(status.pending)
    up = [node for node in status.nodes if node.state in (NodeState.READY, NodeState.CLAIMED)]
    return len(up) if status.application else sum(node.usage.units for node in up)
