"""What the agents' commands share. Each scheduler's own is in its package."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

import click

from nodetide.cli import output, shapes, views
from nodetide.cli.options import Duration, F, Session, root
from nodetide.model.errors import BadInput, NodetideError
from nodetide.model.words import plural

if TYPE_CHECKING:
    from nodetide.ports import Scheduler

LONGEST_INTERVAL = 600


@root.group()
def agent() -> None:
    """Watch a scheduler, and do what the stack asks of it. Run this on the scheduler's host.

    \b
    Examples:
      nodetide agent htcondor
      nodetide agent slurm --once --json
      nodetide agent status
    """


def agent_options(command: F) -> F:
    options: tuple[Callable[[F], F], ...] = (
        click.option("--template", "only", metavar="NAME", multiple=True, help="Scale only these templates."),
        click.option("--interval", type=Duration(), default="20s", show_default=True, help="Between rounds."),
        click.option("--once", is_flag=True, help="One round; exit 1 if any part of it fails."),
    )
    for option in options:
        command = option(command)
    return command


@agent.command()
def status(session: Session) -> None:
    """Show who leads and who stands by, and the last report: machines by template, and jobs that fit none.

    \b
    Examples:
      nodetide agent status --json
    """
    items = [shapes.agent(item) for item in session.client().agents()]
    session.answer(items, views.agents(items) if items else ["No agent has reported."])


def serve(
    session: Session, scheduler: "Scheduler", *, once: bool, interval: float, only: Sequence[str]
) -> None:
    from nodetide.client import Client
    from nodetide.schedulers import service
    from nodetide.schedulers.standby import Candidate

    if interval > LONGEST_INTERVAL:
        raise BadInput(f"--interval is {interval:g}s; expected at most {LONGEST_INTERVAL}s")
    settings = session.settings()
    client = Client(settings, owner=scheduler.owner)
    client.keep_copies()
    with _logging(), service.identity(settings, scheduler.owner) as me:
        candidate = Candidate(client, scheduler, me, interval, only)
        if not once:
            service.serve(candidate.round, interval, candidate.rest)
            with suppress(NodetideError):  # Then the others wait for its silence.
                candidate.leave()
            return
        result = candidate.only_round()
    if result is None:
        listed = plural(len(scheduler.hosts()), "host")
        leader = (
            str(candidate.leader)
            if candidate.leader and candidate.leader.id
            else "another agent on this host"
        )
        session.answer(
            {"hosts": 0, "waiting": 0, "done": [], "failed": [], "leader": leader},
            [f"Changed and reported nothing, since {leader} leads. The scheduler answers, with {listed}."],
        )
        return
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
