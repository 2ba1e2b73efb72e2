"""Running a command line, and what becomes of each kind of error."""

import io
import itertools
import os
import sys
import traceback
from collections.abc import Sequence

import click

from nodetide.cli import (  # noqa: F401 (each module adds its commands to the root)
    adopt,
    agent,
    budgets,
    completion,
    convert,
    cost,
    demo,
    doctor,
    explain,
    invoke,
    local_cloud,
    machines,
    metrics,
    output,
    pausing,
    plan,
    redrive,
    replay,
    report,
    requests,
    restore,
    retire,
    starter,
    templates,
    top,
)
from nodetide.cli.options import Session, root
from nodetide.model.errors import BadInput, NodetideError
from nodetide.schedulers.hostfactory import command as hostfactory  # noqa: F401
from nodetide.schedulers.hpcpack import command as hpcpack
from nodetide.schedulers.htcondor import command as htcondor
from nodetide.schedulers.slurm import command as slurm

for scheduler in (slurm, htcondor, hpcpack):
    agent.agent.add_command(scheduler.agent)


def run(arguments: Sequence[str]) -> int:
    """Run one command line, and return its exit code."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    # Known before parsing, since a line that does not parse must get its error as JSON too.
    session = Session(json="--json" in itertools.takewhile("--".__ne__, arguments))
    try:
        code = _guarded(arguments, session)
        output.warn(
            f"{error}; it is set aside" for one in session.clients for error in one.store.met.values()
        )
        return code
    except BrokenPipeError:
        # Python flushes stdout once more as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1


def _guarded(arguments: Sequence[str], session: Session) -> int:
    try:
        with root.make_context("nodetide", list(arguments), obj=session) as context:
            root.invoke(context)
    except click.exceptions.Exit as done:
        return done.exit_code
    except click.exceptions.NoArgsIsHelpError as error:
        click.echo(error.format_message(), err=True)
        return 2
    except click.UsageError as error:
        code = _fail(session, "bad_input", [error.format_message()])
        output.note(f"See: {error.ctx.command_path if error.ctx else 'nodetide'} --help")
        return code
    except BadInput as error:
        return _fail(session, "bad_input", error.problems)
    except KeyboardInterrupt:
        carries_on = f"; {session.request_id} carries on" if session.request_id else ""
        return _fail(session, "interrupted", [f"interrupted{carries_on}"])
    except BrokenPipeError:
        raise
    except (NodetideError, OSError) as error:
        return _fail(session, "timeout" if isinstance(error, TimeoutError) else "failed", [str(error)])
    except Exception as error:
        traceback.print_exc()
        return _fail(session, "failed", [f"internal error: {error!r}"])
    return 0


def _fail(session: Session, kind: str, problems: Sequence[str]) -> int:
    for problem in problems:
        output.note(f"error: {problem}", "red")
    if session.json and not session.answered:
        error = {"kind": kind, "message": "\n".join(problems), "problems": problems}
        output.print_json({"error": {**error, "request_id": session.request_id}})
    return 2 if kind == "bad_input" else 1
