"""The command that shows what the next pass would do."""

from collections.abc import Iterator, Sequence

from nodetide.cli import output, views
from nodetide.cli.options import Session, root
from nodetide.cli.output import Line, Styled
from nodetide.cli.shapes import Json


@root.command()
def plan(session: Session) -> None:
    """Show what the next pass would do, and why. Changes nothing.

    It also shows what a pause, a keep-alive mark or a brake holds back. The clouds are read with your own
    credentials; where those do not reach, machines count as the last pass saw them.

    \b
    Examples:
      nodetide plan
      nodetide plan --json | jq -r '.held[].id'
    """
    from nodetide.operations.plan import plan

    found = plan(session.context())
    output.warn(found.warnings)
    steps, held = ([step._asdict() for step in part] for part in (found.steps, found.held))
    session.answer({"steps": steps, "held": held, "warnings": found.warnings}, _view(steps, held))


def _view(steps: Sequence[Json], held: Sequence[Json]) -> Iterator[Line]:
    if not steps:
        yield "The next pass has nothing to do."
    for title, items in (("The next pass would:", steps), ("Held back:", held)):
        if items:
            yield Styled(title, "bold")
            rows = (
                (item["action"], views.titled(item["id"], item["host_name"]), item["template"], item["why"])
                for item in items
            )
            yield from output.table(("do", "to", "template", "why"), rows)
