"""Commands that show and return machines, and read their history."""

import time
from collections.abc import Sequence

import click

from nodetide.cli import output, shapes, times, views, waiting
from nodetide.cli.emptying import return_all
from nodetide.cli.options import Session, machine_names, root, wait_options, yes_option
from nodetide.cli.spool import Spool
from nodetide.model.errors import BadInput
from nodetide.model.node import Node
from nodetide.model.words import iso
from nodetide.rules.launch.requests import unknown_template
from nodetide.templates import values


@root.command()
@click.argument("machines", metavar="[MACHINE]...", nargs=-1)
@click.option("--template", metavar="NAME", help="Only those of this template.")
@click.option("--all", "ended", is_flag=True, help="Also those that have ended, until they are archived.")
def nodes(session: Session, machines: Sequence[str], template: str | None, ended: bool) -> None:
    """List the machines, or those with these ids, host names or addresses.

    \b
    Examples:
      nodetide nodes --template small --all
      nodetide nodes 'small-[1-4]'
      nodetide nodes --json | jq -r '.[].address'
    """
    from nodetide.operations.retiring import standings
    from nodetide.workflows import books

    client = session.client()
    found = client.nodes(template=template, ended=ended, machines=machine_names(machines) or None)
    if template is not None and not found:
        known = [item.template.name for item in client.templates()]
        if template not in known:
            output.warn([unknown_template(template, known)])
    clocks, standing = client.clocks(found), standings(client, found)
    billed, currency = books.reader(client.store, None), books.currency(client.store)
    items = Spool(
        shapes.node(node)
        | shapes.charged(billed(node), currency, client.now())
        | shapes.clocks(clocks[node.id])
        | shapes.pick(standing[node.id], "outdated retiring")
        for node in found
    )
    session.answer(items, views.nodes(items) if items else ["No machines."])


@root.command("return")
@click.argument("machines", metavar="MACHINE...", nargs=-1)
@click.option("--all", "everything", is_flag=True, help="Cancel every request, and end every machine.")
@click.option("--template", metavar="NAME", help="With --all, only those of this template.")
@click.option("--for-good", is_flag=True, help="Keep none in a warm pool, and end those that are in one.")
@click.option("--force", is_flag=True, help="End an agent's machines without waiting for their jobs.")
@yes_option
@wait_options
def give_back(
    session: Session,
    machines: Sequence[str],
    everything: bool,
    template: str | None,
    for_good: bool,
    force: bool,
    yes: bool,
    wait: bool,
    timeout: float | None,
) -> None:
    """End machines, given by id, host name, Slurm node name or address, or all of them.

    Prints the return's id. An agent's machine is drained first, so its jobs finish. A machine that is not
    this stack's, or that no live agent could drain, is left alone and named at once. The others
    are still returned, and the exit code is 1; if there are no others, it is 2.

    \b
    Examples:
      nodetide return i-0a1b2c3d4e5f60718 ip-10-0-3-17 --wait
      nodetide return 'small-[1-4]'
      nodetide return --all --template small --wait
    """
    if everything == bool(machines) or (template is not None and not everything):
        raise BadInput("give either machines, or --all; --template goes with --all")
    if everything:
        name = "" if template is None else values.word(template, "--template")
        return_all(session, name, force, yes, wait or bool(timeout), timeout)
        return

    from nodetide.operations import emptying

    client = session.client()
    sent = client.send_return(machine_names(machines), for_good=for_good, force=force)
    session.request_id, refusals = sent.id, emptying.refusals(sent)
    if not sent.counts.active:
        raise BadInput(*refusals)
    output.warn(refusals)
    if wait or timeout:
        output.note(f"Sent {sent.id}")
        waiting.follow(session, client, sent.id, timeout)
        return
    session.answer(shapes.status(sent), [sent.id])
    raise click.exceptions.Exit(1 if refusals else 0)


@root.command()
@click.option("--since", metavar="WHEN", help="Only what had not ended by then.")
@click.option("--until", metavar="WHEN", help="Only what had begun by then.")
@click.option("--template", metavar="NAME", help="Only of this template.")
@click.option("--request", metavar="ID", help="Only of this request.")
@click.option("--machine", metavar="MACHINE", help="Only of this id, host name, host list or address.")
def history(session: Session, /, since: str | None, until: str | None, **only: str | None) -> None:
    """Read the table and the archive as one history.

    WHEN is a date, a date and time, an age such as 2h, today, yesterday, or seconds since 1970.
    A time with no zone is in UTC. A date given to --until includes that day.

    \b
    Examples:
      nodetide history --since 2h --template small
      nodetide history --since 2026-01-01 --until 2026-01-31 --json
      nodetide history --machine i-0a1b2c3d4e5f60718
    """
    from nodetide.workflows import books
    from nodetide.workflows.archive.history import Query

    now = time.time()
    start = None if since is None else times.moment(since, "--since", now)
    end = None if until is None else times.moment(until, "--until", now, end_of_day=True)
    if start is not None and end is not None and start > end:
        raise BadInput(f"--since ({iso(start)}) is later than --until ({iso(end)})")
    currency = books.currency((client := session.client()).store)
    items = Spool(
        shapes.entry(item) | (shapes.charged(item, currency, client.now()) if isinstance(item, Node) else {})
        for item in client.each_of_history(Query(start, end, **only))
    )
    session.answer(items, views.history(items) if items else ["Nothing matches."])
