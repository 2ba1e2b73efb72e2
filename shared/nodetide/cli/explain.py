"""The command that tells the story of a request, a machine or a job."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import click

from nodetide.cli import output, shapes, views
from nodetide.cli.options import Session, root
from nodetide.cli.output import Line, Styled
from nodetide.cli.shapes import Json
from nodetide.model.money import MILLION
from nodetide.model.words import about, iso

if TYPE_CHECKING:
    from nodetide.operations.explain import Story
    from nodetide.operations.explain.story import JobCost, JobFacts
    from nodetide.ports import JobQueue


@root.command()
@click.argument("subject", metavar="ID")
@click.option(
    "--scheduler", type=click.Choice(["slurm", "htcondor"]), help="Whose job it is, if both have it."
)
def explain(session: Session, subject: str, scheduler: str | None) -> None:
    """Tell the story of a request, a machine or a job, and what it waits for now.

    ID is the id of a request, a return or a machine, a host name, a Slurm host list or an address. It may
    be live or archived. Where several machines have had a name, this tells of the last and lists the others.

    job:ID tells why a job of Slurm or HTCondor waits, or where it ran and what it cost. It asks
    the scheduler's own commands.

    \b
    Examples:
      nodetide explain key-nightly-0131
      nodetide explain ip-10-0-3-17
      nodetide explain job:4711
    """
    from nodetide.operations.explain import explain
    from nodetide.schedulers.htcondor.queue import CondorQueue
    from nodetide.schedulers.slurm.queue import SlurmQueue
    from nodetide.workflows import books

    client = session.client()
    queues: list[JobQueue] = [SlurmQueue(), CondorQueue()]
    story = explain(client, subject.strip(), [one for one in queues if scheduler in (None, one.owner)])
    answer = _shape(story, client.now())
    if node := answer.pop("machine"):
        answer["cost"] = shapes.charged(node, books.currency(client.store), client.now())
    session.answer(answer, _view(answer))
    output.warn(story.warnings)


def _shape(story: "Story", now: float) -> Json:
    return story._asdict() | {
        "events": [{"at": iso(at), "text": text} for at, text in story.events],
        "waits": [
            {
                "what": wait.what,
                "until": iso(wait.until),
                "seconds_left": None if wait.until is None else round(wait.until - now),
                "then": wait.then or None,
            }
            for wait in story.waits
        ],
        "see_also": [pointer._asdict() for pointer in story.see_also],
        "jobs": [_job(one) for one in story.jobs],
        "console": story.console and shapes.console(story.console),
        "cost": story.cost and _cost(story.cost),
    }


def _cost(found: "JobCost") -> Json:
    def whole(amount: float | None) -> float | None:
        return None if amount is None else round(amount) / MILLION

    amounts = {"cost": whole(found.cost), "overhead_cost": whole(found.overhead_cost)}
    return amounts | {"unpriced_hours": round(found.unpriced_hours, 6), "currency": found.currency}


def _job(facts: "JobFacts") -> Json:
    job, cause, machines = facts
    return {
        **shapes.pick(job, "id queue state tasks reason started_at ended_at"),
        "cause": cause and cause.kind,
        "why": cause and cause.why,
        "hosts": [{"name": name, "machine": node and shapes.node(node)} for name, node in machines],
    }


def _view(story: Json) -> Iterator[Line]:
    yield Styled(story["summary"], "bold")
    if story["kind"] == "machine":
        yield views.bill(story["cost"])
    if story["events"]:
        yield ""
        yield from output.table((), ((Styled(one["at"], "dim"), one["text"]) for one in story["events"]))
    if story["waits"]:
        yield ""
        yield from map(_wait, story["waits"])
    if story["console"]:
        yield from _console(story["console"])
    if story["see_also"]:
        yield ""
        yield from (f"See also {pointer['id']}, {pointer['why']}." for pointer in story["see_also"])


def _console(console: Json) -> Iterator[Line]:
    yield ""
    if console["error"]:
        yield f"The console of {console['machine_id']} could not be read: {console['error']}"
    if console["tail"]:
        until = f', up to the failure of step "{console["step"]}"' if console["failed"] else ""
        yield f"The console of {console['machine_id']} at {console['read_at']}{until}:"
        yield from ([Styled("  | ", "dim"), Styled(line)] for line in console["tail"])


def _wait(wait: Json) -> str:
    text, left = f"It waits for {wait['what'].removesuffix('.')}.", wait["seconds_left"]
    if left is None:
        return text
    when = f"in {about(left)}" if left >= 0 else f"{about(-left)} ago"
    return f"{text} After {wait['until']} ({when}), {wait['then']}."
