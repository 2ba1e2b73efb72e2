"""Commands for templates."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from nodetide import plugins
from nodetide.cli import output, pushing, shapes, views
from nodetide.cli.options import PATH, Duration, F, Session, root, yes_option
from nodetide.model.errors import BadInput
from nodetide.model.template import TemplateSet
from nodetide.model.words import iso, plural

DIFFERS = 3  # The exit code of a drift check.
_TIMEOUT = click.option(
    "--timeout",
    type=Duration(),
    help="How long the stack may take to check the templates against the cloud: 15s by default.",
)


def file_options(command: F) -> F:
    for option in (
        click.option("--cluster-name", metavar="NAME", help="What the user data gets as clustername."),
        click.option("--provider-name", metavar="NAME", help="What the user data gets as providerName."),
        click.option("--user-data-script", type=PATH, metavar="FILE", help="LSF's user_data.sh."),
    ):
        command = option(command)
    return command


def push_options(command: F) -> F:
    forget = click.option(
        "--forget",
        type=click.Choice(["user-data-script", "provider-name", "cluster-name"]),
        multiple=True,
        help="Drop what an earlier push stored for this flag.",
    )
    return file_options(forget(yes_option(command)))


def load(file: Path, **options: Any) -> tuple[TemplateSet, Sequence[str]]:
    from nodetide.templates.reader import load_templates

    loaded = load_templates(file, **options)
    output.warn(loaded.warnings)
    return loaded.templates, loaded.warnings


@root.group()
def templates() -> None:
    """Check, store, list and export templates.

    \b
    Examples:
      nodetide templates validate awsprov_templates.json
      nodetide templates push awsprov_templates.json
      nodetide templates list
    """


@templates.command()
@click.argument("file", type=PATH)
@file_options
def validate(session: Session, /, file: Path, **options: Any) -> None:
    """Report every problem of a file. Needs no cloud.

    \b
    Examples:
      nodetide templates validate awsprov_templates.json
    """
    found, warnings = load(file, **options)
    # Only a push gives a revision that tells nothing of the template's passwords.
    items = [shapes.template(template) | {"revision": None} for template in found.templates.values()]
    answer = {"file": str(file), "templates": items, "warnings": warnings}
    session.answer(answer, [*views.templates(items), "", f"{file}: {plural(len(items), 'template')}, valid"])


@templates.command()
@click.argument("file", type=PATH)
@click.option("--dry-run", is_flag=True, help="Only show what would change.")
@click.option(
    "--exit-code", is_flag=True, help=f"With --dry-run, exit with {DIFFERS} if anything would change."
)
@_TIMEOUT
@push_options
def push(
    session: Session, /, file: Path, dry_run: bool, exit_code: bool, yes: bool, timeout: float, **options: Any
) -> None:
    """Replace the stack's templates, all or nothing.

    The files that they name, such as user data, are stored with them, and so are the flags for the user data,
    which stay until they are changed. It asks before it removes a template that is in use.

    \b
    Examples:
      nodetide templates push awsprov_templates.json --dry-run --exit-code
      nodetide templates push awsprov_templates.json --user-data-script user_data.sh --cluster-name eda
      nodetide templates push awsprov_templates.json --forget user-data-script
    """
    from nodetide.workflows.pushing import from_file

    if exit_code and not dry_run:
        raise BadInput("--exit-code is for a check that pushes nothing; give --dry-run too")
    client = session.client()
    proposal = from_file(client.store, file, **options)
    answer, lines, summary = pushing.push(client, proposal, dry_run=dry_run, yes=yes, timeout=timeout)
    session.answer({"file": str(file), **answer}, [*lines, f"{file}: {summary}"])
    if exit_code and answer["changes"]:
        raise click.exceptions.Exit(DIFFERS)


@templates.command()
@click.option("--dry-run", is_flag=True, help="Only show what would change.")
@_TIMEOUT
@yes_option
def rollback(session: Session, dry_run: bool, yes: bool, timeout: float) -> None:
    """Go back to the templates and flags from before the last push that changed anything.

    It is checked as a push is, and counts as one, so a second rollback undoes the first.

    \b
    Examples:
      nodetide templates rollback --dry-run
    """
    from nodetide.operations import rollback

    client = session.client()
    proposal, pushed_at = rollback.proposal(client.store)
    answer, lines, summary = pushing.push(client, proposal, dry_run=dry_run, yes=yes, timeout=timeout)
    session.answer({"back_to": iso(pushed_at), **answer}, [*lines, f"Back to {iso(pushed_at)}: {summary}"])


@templates.command()
@click.argument("file", type=PATH)
@click.option("--force", is_flag=True, help="Replace FILE, and the files that it names, if they exist.")
def export(session: Session, file: Path, force: bool) -> None:
    """Write the stack's templates as a JSON file, a push of which changes nothing.

    The files that they name go in the folder FILE.files. Only you can read what is written, since it has the
    scripts and the values of userData.

    \b
    Examples:
      nodetide templates export stored.json
    """
    from nodetide.operations import exporting

    done = exporting.export(session.client().store, file, force=force)
    output.warn(done.warnings)
    files = [str(path) for path in done.files]
    answer = {"file": str(file), "files": files, "templates": done.names, "warnings": done.warnings}
    session.answer(
        answer, [*(f"Wrote {path}" for path in files), f"{file}: {plural(len(done.names), 'template')}"]
    )


@templates.command("list")
def list_templates(session: Session) -> None:
    """List the templates, the price of a machine of each, and the headroom under their caps.

    \b
    Examples:
      nodetide templates list --json
    """
    from nodetide.workflows import catalog, pricing

    client = session.client()
    prices = pricing.read(client.store, catalog.load(client.store)[1])
    items = [
        shapes.template_status(item) | {"price": shapes.price(prices.likely(item.template), prices.finance)}
        for item in client.templates()
    ]
    session.answer(items, views.template_statuses(items) if items else [views.NO_TEMPLATES])


@templates.group()
def generate() -> None:
    """Print a templates file for what a provider offers.

    \b
    Examples:
      nodetide templates generate cyclecloud
    """


for module in plugins.commands():
    generate.add_command(module.generate)
