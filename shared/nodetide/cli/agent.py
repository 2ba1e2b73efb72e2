"""Commands that run the agent beside a scheduler."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from nodetide.cli import output, shapes, views
from nodetide.cli.options import PATH, Duration, F, Group, Session, stack_options
from nodetide.model.errors import BadInput
from nodetide.model.words import plural

if TYPE_CHECKING:
    from nodetide.ports import Scheduler

LONGEST_INTERVAL = 600


@click.group(cls=Group)
@stack_options
def agent() -> None:
    """Watch a scheduler, and do what the stack asks of it. Run this on the scheduler's host.

    \b
    Examples:
      nodetide agent htcondor
      nodetide agent slurm --once --json
      nodetide agent status
    """


def _agent_options(command: F) -> F:
    options: tuple[Callable[[F], F], ...] = (
        click.option("--template", "only", metavar="NAME", multiple=True, help="Scale only these templates."),
        click.option("--interval", type=Duration(), default="20s", show_default=True, help="Between rounds."),
        click.option("--once", is_flag=True, help="One round; exit 1 if any part of it fails."),
    )
    command = stack_options(command)
    for option in options:
        command = option(command)
    return command


@agent.command()
@_agent_options
@click.pass_obj
def slurm(session: Session, /, **options: Any) -> None:
    """Give Slurm's nodes their addresses, and mark those whose machines fail.

    \b
    Examples:
      nodetide agent slurm --interval 5s
    """
    from nodetide.schedulers.slurm import Slurm

    _serve(session, Slurm(), **options)


@agent.command()
@_agent_options
@click.pass_obj
def htcondor(session: Session, /, **options: Any) -> None:
    """Scale an HTCondor pool with its idle jobs.

    \b
    Examples:
      nodetide agent htcondor --template small --template gpu
    """
    from nodetide.schedulers.htcondor import HTCondor

    _serve(session, HTCondor(), **options)


@agent.command()
@click.option("--url", required=True, envvar="NODETIDE_HPCPACK_URL", help="The head node: https://NAME.")
@click.option("--cert", type=PATH, required=True, envvar="NODETIDE_HPCPACK_CERT", help="Ours, as PEM.")
@click.option("--key", type=PATH, envvar="NODETIDE_HPCPACK_KEY", help="Its key, if not in the same file.")
@click.option("--ca", type=PATH, envvar="NODETIDE_HPCPACK_CA", help="Trust this, not the system's roots.")
@_agent_options
@click.pass_obj
def hpcpack(
    session: Session, /, url: str, cert: Path, key: Path | None, ca: Path | None, **options: Any
) -> None:
    """Scale an HPC Pack cluster with its grow decisions.

    --url, --cert, --key and --ca can also be set as NODETIDE_HPCPACK_URL and so on.

    \b
    Examples:
      nodetide agent hpcpack --url https://head.hpc.example --cert client.pem --ca head.pem
    """
    from nodetide.schedulers.hpcpack import HpcPack

    _serve(session, HpcPack(url, cert=cert, key=key, ca=ca), **options)


@agent.command()
@stack_options
@click.pass_obj
def status(session: Session) -> None:
    """Show each agent's last report: machines by template, and jobs that fit none.

    \b
    Examples:
      nodetide agent status --json
    """
    items = [shapes.agent(item) for item in session.client().agents()]
    session.answer(items, views.agents(items) if items else ["No agent has reported."])


def _serve(
    session: Session, scheduler: "Scheduler", *, once: bool, interval: float, only: Sequence[str]
) -> None:
    from nodetide.client import Client
    from nodetide.schedulers import service
    from nodetide.schedulers.agent import run_once

    if interval > LONGEST_INTERVAL:
        raise BadInput(f"--interval is {interval:g}s; expected at most {LONGEST_INTERVAL}s")
    settings = session.settings()
    with _logging(), service.only_agent(settings, scheduler.owner):
        client = Client(settings, owner=scheduler.owner)
        if not once:
            service.serve(lambda: run_once(client, scheduler, interval, only), interval)
            return
        result = run_once(client, scheduler, interval, only)
    data = {
        "hosts": result.hosts,
        "waiting": result.waiting,
        "done": [{"action": task.verb.value, "host": task.host.name} for task in result.done],
        "failed": [{"action": t.verb.value, "host": t.host.name, "error": why} for t, why in result.failed],
    }
    reported = f"Reported {plural(result.hosts, 'host')} and {plural(result.waiting, 'waiting job')}."
    session.answer(data, [reported])
    raise click.exceptions.Exit(1 if result.failed else 0)


class _Notes(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        for line in self.format(record).splitlines():
            output.note(f"{record.levelname.lower()}: {line}")


@contextmanager
def _logging() -> Iterator[None]:
    log, handler = logging.getLogger("nodetide"), _Notes()
    level = log.level
    log.setLevel(logging.INFO)
    log.addHandler(handler)
    try:
        yield
    finally:
        log.removeHandler(handler)
        log.setLevel(level)


COMMANDS = (agent,)
