"""Slurm's power-saving programs, the command that writes its configuration, and its agent."""

import os
import signal
import time
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from nodetide.cli import output
from nodetide.cli.agent import agent_options, serve
from nodetide.cli.options import PATH, Command, Duration, Session, root
from nodetide.cli.templates import load
from nodetide.model.errors import BadInput
from nodetide.model.node import Owner
from nodetide.model.words import plural

if TYPE_CHECKING:
    from nodetide.schedulers.slurm.programs import Outcome


@root.group()
def slurm() -> None:
    """Connect Slurm's power saving. `nodetide agent slurm` must run too.

    \b
    Examples:
      nodetide slurm config --dir /etc/slurm --stack hpc
      nodetide slurm resume 'small-[1-4]'
    """


@slurm.command()
@click.argument("nodes")
def resume(session: Session, nodes: str) -> None:
    """Slurm's ResumeProgram: ask for a machine for each node that is powering up.

    A machine is asked for under its job's account, and those of one job come all or nothing. If the stack
    cannot be asked, the nodes are marked down, so that their jobs requeue.

    \b
    Examples:
      nodetide slurm resume 'small-[1-4],gpu-2'
    """
    at = _begin()
    from nodetide.model import hostlist
    from nodetide.schedulers.slurm import programs
    from nodetide.schedulers.slurm.controller import Controller

    names, jobs = hostlist.expand(nodes), []
    try:
        if file := os.environ.get("SLURM_RESUME_FILE"):
            jobs = programs.read_jobs(Path(file))
    except BadInput as error:
        output.warn([f"{error}; going by squeue alone"])
    outcome = programs.resume(partial(session.client, Owner.SLURM), Controller(), names, jobs, at)
    _finish(session, outcome, "Asked for", "powering up")


@slurm.command()
@click.argument("nodes")
def suspend(session: Session, nodes: str) -> None:
    """Slurm's SuspendProgram: end the machine of each node that is powering down.

    A node in any other state is left alone.

    \b
    Examples:
      nodetide slurm suspend 'small-[1-4]'
    """
    _give_back(session, nodes)


@slurm.command("resume-fail")
@click.argument("nodes")
def resume_fail(session: Session, nodes: str) -> None:
    """Slurm's ResumeFailProgram: end the machines of nodes that missed ResumeTimeout.

    The agent then returns those nodes to service.

    \b
    Examples:
      nodetide slurm resume-fail small-3
    """
    _give_back(session, nodes, timed_out=True)


@slurm.command()
def release(session: Session) -> None:
    """Undo what the agent has changed on waiting jobs for budgets and accounts' caps.

    It is for removing nodetide, and needs no stack. Stop the agent first, or it changes the jobs again.
    Holds stay as they are.

    \b
    Examples:
      nodetide slurm release
    """
    from nodetide.schedulers.slurm.adapter import Slurm

    restored, problems = Slurm().rationing.release()
    for problem in problems:
        output.note(f"error: {problem}", "red")
    lines = [f"Restored {plural(restored, 'waiting job')}."]
    session.answer({"restored": restored, "problems": problems}, lines)
    raise click.exceptions.Exit(1 if problems else 0)


def _give_back(session: Session, nodes: str, *, timed_out: bool = False) -> None:
    at = _begin()
    from nodetide.model import hostlist
    from nodetide.schedulers.slurm import programs
    from nodetide.schedulers.slurm.controller import Controller

    connect = partial(session.client, Owner.SLURM)
    outcome = programs.suspend(connect, Controller(), hostlist.expand(nodes), at, timed_out=timed_out)
    _finish(session, outcome, "Gave back", "powered down")


def _begin() -> float:
    """The time of the intent, which must be taken before Slurm is asked."""
    # slurmctld leaves its blocked signals to us, and we would leave them to scontrol.
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    return time.time()


def _finish(session: Session, outcome: "Outcome", verb: str, state: str) -> None:
    for problem in outcome.problems:
        output.note(f"error: {problem}", "red")
    lines = [" ".join([f"{verb} the machines of {plural(len(outcome.sent), 'node')}.", *outcome.requests])]
    if outcome.skipped:
        lines.append(f"Left alone, since they are not {state}: {','.join(outcome.skipped)}")
    session.answer(outcome._asdict(), lines)
    raise click.exceptions.Exit(1 if outcome.problems else 0)


@slurm.command()
@click.argument("file", type=PATH, required=False)
@click.option("--dir", "directory", type=PATH, metavar="DIR", help="Write the lines and the programs here.")
@click.option("--default", metavar="TEMPLATE", help="Make this template's partition the default one.")
@click.option(
    "--max-nodes",
    type=click.IntRange(1, 65533),
    default=1000,
    show_default=True,
    help="The most node names for one template.",
)
@click.option(
    "--suspend-timeout",
    type=Duration(),
    default="2m",
    show_default=True,
    help="How long a name rests while its machine ends.",
)
@click.option(
    "--log",
    type=PATH,
    metavar="FILE",
    default="/var/log/slurm/nodetide.log",
    show_default=True,
    help="Where the programs write.",
)
@click.option("--overwrite", is_flag=True, help="Replace files that were edited by hand, and keep backups.")
def config(
    session: Session,
    file: Path | None,
    directory: Path | None,
    default: str | None,
    max_nodes: int,
    suspend_timeout: float,
    log: Path,
    overwrite: bool,
) -> None:
    """Print a node line and a partition line for each template of the stack, or of FILE.

    With --dir they go to DIR/nodetide.conf, beside the three power-saving programs. Those carry the stack's
    settings and this shell's proxy, certificate and AWS profile variables, but never its keys.

    Lines that conflict with slurm.conf are refused. Nodes and partitions that are in use stay as they were,
    and with --dir, the others that change are drained until slurmctld restarts.

    \b
    Examples:
      nodetide slurm config awsprov_templates.json
      nodetide slurm config --dir /etc/slurm --default small --stack hpc
    """
    from nodetide.schedulers.slurm import regenerate
    from nodetide.schedulers.slurm.config import ConfigOptions
    from nodetide.workflows import catalog

    templates = load(file)[0] if file else catalog.load(session.client().store)[1]
    options = ConfigOptions(default=default, max_nodes=max_nodes, suspend_timeout=suspend_timeout)
    target = None
    if directory:
        directory, log = (Path(os.path.abspath(path)) for path in (directory, log))
        target = regenerate.Target(directory, session.settings(), log, overwrite)
    done = regenerate.run(templates, options, target)
    if target:
        lines = [f"Wrote {path}" for path in done.files]
        lines += ["", "slurm.conf needs each of these once. Your own values are merged in:"]
        lines += [f"  {line}" for line in done.site_settings]
        lines += [f"It lacks {', '.join(done.missing)}." if done.missing else "It has them all."]
        lines += [
            'Then restart slurmctld: "scontrol reconfigure" does not add, drop or resize nodes in 22.05.'
        ]
    else:
        lines = [*done.config.splitlines(), "", f"# slurm.conf itself needs: {' '.join(done.site_settings)}"]
        lines += [f"# gres.conf needs: {line}" for line in done.gres_config.splitlines()[1:] if "=" in line]
    output.warn(done.warnings)
    session.answer(done._asdict(), lines)


@click.command("slurm", cls=Command)
@agent_options
def agent(session: Session, /, **options: Any) -> None:
    """Give Slurm's nodes their addresses, and mark those whose machines fail.

    \b
    Examples:
      nodetide agent slurm --interval 5s
    """
    from nodetide.schedulers.slurm.adapter import Slurm

    serve(session, Slurm(), **options)
