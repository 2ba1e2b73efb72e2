"""The command that plays the demo."""

import sys

import click

from nodetide.cli import output
from nodetide.cli.local import FOR_FUNCTIONS, FOR_THE_CLOUD, require
from nodetide.cli.options import JSON_FLAG, Session, root
from nodetide.cli.output import Styled


@root.command(shared=[JSON_FLAG])
@click.option(
    "--scenario",
    "chosen",
    type=click.Choice(["hostfactory", "spot", "application", "budget"]),
    multiple=True,
    help="By default, all of them.",
)
def demo(session: Session, chosen: tuple[str, ...]) -> None:
    """Run the whole life cycle on a local stack.

    It needs no AWS account, and ignores yours. It checks each step, and fails unless the cloud itself says
    at the end that nothing runs.

    \b
    Examples:
      nodetide demo
      nodetide demo --scenario spot
    """
    require(*FOR_FUNCTIONS, *FOR_THE_CLOUD)
    from nodetide.local import demo as scenarios

    steps: list[scenarios.DemoStep] = []

    def tell(step: scenarios.DemoStep) -> None:
        first = not steps or steps[-1].scenario != step.scenario
        steps.append(step)
        lines: list[output.Line] = ["", Styled(scenarios.TITLES[step.scenario], "bold")] if first else []
        lines.append([Styled(f"{step.seconds:5.1f}s ", "dim"), Styled("ok ", "green"), Styled(step.text)])
        lines += [Styled(f"{'':12}{detail}", "dim") for detail in step.details]
        output.show(lines, sys.stderr if session.json else None)

    output.note("Starting a local stack: the four real functions on an emulated AWS...")
    scenarios.run(chosen or list(scenarios.TITLES), tell)
    summary = Styled("Every step passed, and the cloud says that nothing is running.", "bold green")
    session.answer({"passed": True, "steps": [step._asdict() for step in steps]}, ["", summary])
