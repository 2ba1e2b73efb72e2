"""Commands that hold nodetide back, or let it go on."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import click

from nodetide.cli import output, shapes, views
from nodetide.cli.options import Session, machine_names, root
from nodetide.model.node import NodeState
from nodetide.model.pause import Paused
from nodetide.templates import values

if TYPE_CHECKING:
    from nodetide.client import Client

_terminations = click.option(
    "--terminations", is_flag=True, help="In place of launches, the endings that nodetide decides itself."
)
_reason = click.option("--reason", default="", metavar="TEXT", help="For whoever finds it, and the history.")


def _name(template: str | None) -> str:
    return "" if template is None else values.word(template, "the template")


def _answer(session: Session, client: "Client", changed: bool, outcome: str) -> None:
    items = [shapes.pause(item) for item in client.pauses()]
    lines = [outcome, "", *views.pauses(items)] if items else [outcome, "Nothing is paused."]
    session.answer({"changed": changed, "pauses": items}, lines)


def _subject(template: str | None, terminations: bool) -> str:
    scope = f'template "{template}"' if template else "the stack"
    return f"The {Paused.TERMINATIONS if terminations else Paused.LAUNCHES} of {scope}"


@root.command()
@click.argument("template", required=False)
@_terminations
@_reason
def pause(session: Session, template: str | None, terminations: bool, reason: str) -> None:
    """Stop the launches of a template, or of the stack.

    Schedulers are offered nothing, and open requests wait until their requestTimeout. With --terminations,
    machines end only when they are returned or cancelled: not for timeouts, health, idleness or age.

    \b
    Examples:
      nodetide pause --reason "the image is broken"
      nodetide pause small --terminations
    """
    from nodetide.operations import pausing

    client = session.client()
    changed = pausing.pause(client, _name(template), terminations=terminations, reason=reason)
    outcome = "are paused" if changed else "were paused already"
    _answer(session, client, changed, f"{_subject(template, terminations)} {outcome}.")


@root.command()
@click.argument("template", required=False)
@_terminations
def resume(session: Session, template: str | None, terminations: bool) -> None:
    """Undo the pause that had the same arguments.

    Before you resume terminations, "nodetide plan" shows what they have held back.

    \b
    Examples:
      nodetide resume
      nodetide resume small --terminations
    """
    from nodetide.operations import pausing

    client = session.client()
    changed = pausing.resume(client, _name(template), terminations=terminations)
    outcome = "are resumed" if changed else "had no pause of their own"
    _answer(session, client, changed, f"{_subject(template, terminations)} {outcome}.")


@root.command("keep-alive")
@click.argument("machines", metavar="MACHINE...", nargs=-1, required=True)
@click.option("--off", is_flag=True, help="Take the mark away.")
@_reason
def keep_alive(session: Session, machines: Sequence[str], off: bool, reason: str) -> None:
    """Mark machines, given by id, host name, Slurm node name or address, as not to be ended.

    Only "nodetide return" ends a marked machine. One that its scheduler gives back runs on until the mark
    is taken away.

    \b
    Examples:
      nodetide keep-alive ip-10-0-3-17 --reason "the week-long job"
      nodetide keep-alive ip-10-0-3-17 --off
    """
    from nodetide.operations import pausing

    nodes = pausing.keep_alive(session.client(), machine_names(machines), on=not off, reason=reason)
    output.warn(
        f"{node.machine_id} was already marked to end; the mark cannot take back a call that has been made"
        for node in nodes
        if node.keep_alive and node.state is NodeState.TERMINATING
    )
    items = [shapes.node(node) for node in nodes]
    session.answer(items, views.nodes(items))


@root.command()
@click.argument("template")
def release(session: Session, template: str) -> None:
    """Free a template's brake, close its breaker, and try its blocked jobs again.

    Launches start again, also after a shortage, and the machines that the brake was protecting are ended.

    \b
    Examples:
      nodetide release small
    """
    status = session.client().release(template)
    shape = shapes.template_status(status) if status else None
    session.answer({"released": template, "template": shape}, [f"Released {template}"])
