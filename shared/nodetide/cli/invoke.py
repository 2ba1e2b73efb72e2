"""The command that runs one function on one event."""

from pathlib import Path

import click

from nodetide.cli.local import FOR_FUNCTIONS, FOR_THE_CLOUD, require
from nodetide.cli.options import PATH, Session, root
from nodetide.templates.documents import read_bytes, read_json


@root.command()
@click.argument("function")
@click.option("-e", "--event", "file", type=PATH, required=True, metavar="FILE", help="JSON; - for stdin.")
def invoke(session: Session, function: str, file: Path) -> None:
    """Run one function on one event, with no Docker.

    FUNCTION is create_request, reconcile_status, terminate_nodes, archive_history or call_in. It prints what
    the handler returns, and exits 1 if a message of the event failed. With a stack named, it acts on that
    stack; with none, on a new local one that is then thrown away.

    \b
    Examples:
      nodetide invoke reconcile_status -e events/reconcile_status/timer.json
    """
    event = read_json(read_bytes(Path("/dev/stdin") if str(file) == "-" else file), str(file))
    settings = session.settings_if_named()
    require(*FOR_FUNCTIONS, *(() if settings else FOR_THE_CLOUD))
    from nodetide.local.invoke import invoke as run

    result = run(function, event, settings)
    session.json = True
    session.answer(result, ())
    if isinstance(result, dict) and result.get("batchItemFailures"):
        raise click.exceptions.Exit(1)
