"""Commands that make, show and cancel requests."""

import contextlib
import re
import time
from pathlib import Path
from typing import TYPE_CHECKING

import click

from nodetide.cli import output, shapes, views, waiting
from nodetide.cli.options import PATH, Command, Duration, Session, root, wait_options
from nodetide.model import ids
from nodetide.model.errors import BadInput, Unavailable
from nodetide.model.request import MAX_COUNT, RequestState
from nodetide.model.status import RequestStatus
from nodetide.model.words import plural
from nodetide.templates import values

if TYPE_CHECKING:
    from nodetide.client import Client

KEY_GRACE = 10.0  # Seconds for which a keyed request that may be in the queue is looked for.


def _count(text: str | None) -> int:
    return values.whole_number(text, "the count", least=1, most=MAX_COUNT)


class _TakesCount(Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, list(args))
        except click.NoSuchOption as error:
            if re.match(r"-[0-9.]", error.option_name):  # A negative count looks like an option.
                _count(next(argument for argument in args if argument.startswith(error.option_name)))
            raise


@root.command(cls=_TakesCount)
@click.argument("template", required=False)
@click.argument("count", required=False)
@click.option("-f", "--file", type=PATH, metavar="FILE", help="An application, in YAML or JSON.")
@click.option("--ttl", type=Duration(values.duration), help="End the machines this long after the request.")
@click.option("--id", "key", metavar="KEY", help="A repeat with the same key is the same request.")
@click.option("--account", default="default", metavar="NAME", help="The account that pays for them.")
@wait_options
def request(
    session: Session,
    template: str | None,
    count: str | None,
    file: Path | None,
    ttl: float | None,
    key: str | None,
    account: str,
    wait: bool,
    timeout: float | None,
) -> None:
    """Ask for machines, or start an application.

    Prints the request's id. COUNT is in units, and a machine is one unit unless its type has a weight.
    The machines run until you return them, cancel the request, or --ttl runs out.

    \b
    Examples:
      nodetide request small 4 --wait
      nodetide request spot-c5 200 --ttl 2h --id nightly-0131
      nodetide request -f app.yaml --wait
    """
    if (file is None) == (template is None):
        raise click.UsageError("give either TEMPLATE and COUNT, or -f FILE")
    if file is not None:
        from nodetide.templates.application import load_application

        application, groups = load_application(file)
        client = session.client()
        request_id = client.submit(application, groups, ttl=ttl, key=key, account=account)
    else:
        name, units = values.word(template, "the template"), _count(count)
        client = session.client()
        request_id = client.request(name, units, ttl=ttl, key=key, account=account)
    session.request_id = request_id
    if wait or timeout:
        output.note(f"Sent {request_id}")
        last = waiting.follow(session, client, request_id, timeout)
        # An application that is over, even without an error, is not what was waited for.
        raise click.exceptions.Exit(1 if last.application and last.ended_at else 0)
    current = RequestStatus(id=request_id, state=RequestState.RUNNING, found=False, message="in the queue")
    if session.json:
        with contextlib.suppress(Unavailable):  # It has been sent, so this command has worked.
            current = client.status(request_id)
    session.answer(shapes.status(current), [request_id])


@root.command()
@click.argument("request_id", metavar="ID")
@wait_options
def status(session: Session, request_id: str, wait: bool, timeout: float | None) -> None:
    """Show a launch, an application or a return.

    One that has left the table is read from the archive.

    \b
    Examples:
      nodetide status key-nightly-0131
      nodetide status "$(nodetide request small 2)" --wait --json
    """
    client = session.client()
    current = _find(client, request_id.strip())
    if not (wait or timeout):
        shape = shapes.status(current)
        session.answer(shape, views.status(shape))
    elif current.done:
        waiting.conclude(session, current)
    else:
        waiting.follow(session, client, current.id, timeout)


def _find(client: "Client", request_id: str) -> RequestStatus:
    current = client.status(request_id)
    # A key has no time in it, and a scheduler's host leaves no approval. So only the queue can tell.
    deadline, waiting_there = time.monotonic() + KEY_GRACE, ids.is_keyed(request_id)
    while _is_unknown(current) and waiting_there and time.monotonic() < deadline:
        waiting_there = _may_be_queued(client)
        time.sleep(0.3)
        current = client.status(request_id)
    return _archived(client, request_id) if _is_unknown(current) else current


def _is_unknown(current: RequestStatus) -> bool:
    return current.done and not current.found


def _may_be_queued(client: "Client") -> bool:
    with contextlib.suppress(Unavailable):
        return client.backend.queues["requests"].backlog() > 0
    return True


def _archived(client: "Client", request_id: str) -> RequestStatus:
    if ids.is_possible(request_id) and (archived := client.archived_status(request_id)):
        return archived
    raise BadInput(f"there is no request {values.shown(request_id)} in the table or the archive")


@root.command()
def requests(session: Session) -> None:
    """List the launches and returns in the table.

    Oldest first. For those that have been archived, see `nodetide history`.

    \b
    Examples:
      nodetide requests
      nodetide requests --json | jq -r '.[] | select(.state == "running") | .id'
    """
    items = [shapes.status(item) for item in session.client().requests()]
    session.answer(items, views.requests(items) if items else ["No requests."])


@root.command()
@click.argument("request_id", metavar="ID")
@click.option("--reason", default="", help="Kept with the request.")
def cancel(session: Session, request_id: str, reason: str) -> None:
    """Stop a request, and end its machines.

    Machines that a scheduler has taken stay with it. Any that run on are named, and the exit code is 1.

    \b
    Examples:
      nodetide cancel key-nightly-0131 --reason "wrong input data"
    """
    request_id = request_id.strip()
    client = session.client()
    why, done, warnings = values.text(reason, "--reason"), f"Cancelling {request_id}", []
    if not (ids.is_keyed(request_id) and _is_unknown(client.status(request_id))):
        left = client.cancel(request_id, why)
    elif _may_be_queued(client):
        left = client.cancel(request_id, why)
        warnings.append(
            f"there is no {request_id} in the table; if it is in the queue, it is cancelled there"
        )
    elif not (left := client.outliving(request_id)):
        done = f"{_archived(client, request_id).id} has ended and is archived, so there is nothing to cancel"
    if machine_ids := [node.machine_id for node in left]:
        warnings.append(
            f"{plural(len(left), 'machine')} of {request_id} will run on (a scheduler's, kept alive, or "
            f"recovered from a lost table); to end them, run: nodetide return {' '.join(machine_ids)}"
        )
    output.warn(warnings)
    session.answer({"id": request_id, "reason": reason or None, "running_on": machine_ids}, [done])
    raise click.exceptions.Exit(1 if warnings else 0)
