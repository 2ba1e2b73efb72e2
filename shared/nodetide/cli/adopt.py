"""The command that takes over running machines."""

import sys
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import click

from nodetide.cli import output, shapes, views
from nodetide.cli.options import Session, confirm, machine_names, root, yes_option
from nodetide.cli.output import Line
from nodetide.cli.shapes import Json
from nodetide.model.errors import BadInput
from nodetide.model.node import Owner
from nodetide.model.words import plural

if TYPE_CHECKING:
    from nodetide.operations.adoption import Preview


@root.command()
@click.argument("ids", metavar="[MACHINE_ID]...", nargs=-1)
@click.option("--template", required=True, metavar="NAME", help="The template that they count under.")
@click.option("--tag", "tags", multiple=True, metavar="KEY[=VALUE]", help="Machines with every such tag.")
@click.option(
    "--owner",
    type=click.Choice([owner.value for owner in Owner], case_sensitive=False),
    default=Owner.HOSTFACTORY.value,
    show_default=True,
    help="The scheduler that uses them, or api for none.",
)
@click.option("--undo", is_flag=True, help="Let go of machines, and leave them running.")
@click.option("--dry-run", is_flag=True, help="Only show the preview.")
@yes_option
def adopt(
    session: Session,
    ids: Sequence[str],
    template: str,
    tags: Sequence[str],
    owner: str,
    undo: bool,
    dry_run: bool,
    yes: bool,
) -> None:
    """Take over machines that already run, after a preview.

    They are tagged with your own credentials. No machine is restarted, and until its scheduler has
    reported it to nodetide, only a return ends it. Exits with 1 if some that were named by id are left alone.

    \b
    Examples:
      nodetide adopt --template small --tag cluster=hpc --tag size=small --dry-run
      nodetide adopt --template small i-0a1b2c3d4e5f60718
      nodetide adopt --template small --undo i-0a1b2c3d4e5f60718
    """
    from nodetide.operations import adoption

    if not ids and not tags:
        raise BadInput("give the machines' ids, or --tag")
    # Only a machine that is ours already has a name that we know.
    given = session.client().machine_ids(machine_names(ids)) if undo else machine_names(ids)
    selection = adoption.Selection(given, dict(map(_tag, tags)))
    ctx = session.context()
    if undo:
        seen = adoption.preview_undo(ctx, template, selection)
    else:
        seen = adoption.preview(ctx, template, selection, Owner(owner))
    if not seen.machines:
        raise BadInput(*[f"{id}: {why}" for id, why in seen.refused.items()] or ["no machine has those tags"])
    answer, count = _shape(seen) | {"done": not dry_run}, plural(len(seen.machines), "machine")
    if dry_run:
        session.answer(answer, _view(answer))
        output.warn(seen.warnings)
        return
    output.show(_view(answer), sys.stderr)
    output.warn(seen.warnings)
    if not yes:
        confirm(f"Type {template} to {'let go of' if undo else 'adopt'} {count}", template)
    if undo:
        adoption.undo(ctx, session.client(), seen)
    else:
        adoption.adopt(ctx, session.client(), seen, Owner(owner))
    session.answer(answer, [f"Let go of {count}, left running." if undo else f"Adopted {count}."])
    if seen.refused.keys() & set(selection.ids):
        raise click.exceptions.Exit(1)


def _tag(text: str) -> tuple[str, str | None]:
    key, equals, value = text.partition("=")
    if not key.strip():
        raise BadInput(f'--tag "{text}" has no key; expected KEY or KEY=VALUE')
    return key.strip(), value.strip() if equals else None


def _shape(seen: "Preview") -> Json:
    keys = "name address machine_type launched_at"
    return {
        "template": seen.template.name,
        "machines": [{"machine_id": machine.id, **shapes.pick(machine, keys)} for machine in seen.machines],
        "rejected": [{"machine": id, "why": why} for id, why in seen.refused.items()],
        "warnings": list(seen.warnings),
    }


def _view(answer: Json) -> Iterator[Line]:
    yield from views.columns(answer["machines"], "machine_id name address machine_type launched_at")
    yield from (f"Left alone: {item['machine']}: {item['why']}" for item in answer["rejected"])
