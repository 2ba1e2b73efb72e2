"""Commands that run the stack on this machine, and steer its cloud."""

import contextlib
import os
import shlex
import sys
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from nodetide.cli import output, pushing, shapes, templates
from nodetide.cli.options import JSON_FLAG, PATH, Duration, Session, root
from nodetide.cli.output import Styled
from nodetide.model.errors import BadInput, NodetideError
from nodetide.model.machine import Market
from nodetide.model.words import span
from nodetide.templates import values
from nodetide.templates.documents import read_bytes, read_json

if TYPE_CHECKING:
    from nodetide.client import Client
    from nodetide.local.cloud import CloudControl

_FOR_FUNCTIONS = ("aws_lambda_powertools", "boto3")
_FOR_THE_CLOUD = ("moto", "flask", "flask_cors")
_FOR_AZURE = ("azure.functions", "azure.data.tables", "azure.storage.queue", "azure.storage.blob")


def _require(*modules: str, extra: str = "local") -> None:
    for module in modules:
        with contextlib.suppress(ModuleNotFoundError):  # Of a package above it.
            if find_spec(module):
                continue
        raise NodetideError(
            f"this command needs the extra [{extra}], and {module} is not installed; "
            f'in a clone, run: pip install ".[{extra}]"'
        )


@root.group()
def local() -> None:
    """Run a stack on this machine, and steer its cloud.

    \b
    Examples:
      nodetide local up --templates awsprov_templates.json
      . .nodetide/env && nodetide local sell-out --type c5.large
    """


@local.command(shared=[JSON_FLAG])
@click.option("--dir", "directory", type=PATH, default=".nodetide", show_default=True, help="For its files.")
@click.option("--templates", "file", type=PATH, metavar="FILE", help="Push these templates.")
@click.option("--tick", type=Duration(), default="2", metavar="SECONDS", help="Every timer's period (2).")
@click.option("--aws-endpoint", metavar="URL", help="Use this emulator, and keep what is in it.")
@click.option("--backend", type=click.Choice(["aws", "azure"]), help="The host to play (aws).")
@click.option("--azurite", metavar="URL", help="Use this Azurite's blob port, and keep what is in it.")
@click.option("--dns-zone", metavar="NAME", help="Name applications' members in this private domain.")
@click.option("--call-in", is_flag=True, help="Serve the endpoint that callIn needs, on loopback.")
@click.option("--quiet", is_flag=True, help="Leave the functions' log in DIR/log only.")
@templates.push_options
def up(
    session: Session, /, directory: Path, file: Path | None, quiet: bool, yes: bool, **options: Any
) -> None:
    """Run the stack in the foreground, until Ctrl-C.

    Once it is usable it writes DIR/hostfactory/*.sh, then DIR/env, which points any client at it.
    It never uses your AWS credentials. While another provider has machines, the first Ctrl-C is refused.

    \b
    Examples:
      nodetide local up --templates awsprov_templates.json
      nodetide local up --dir /tmp/tide --tick 1 --dns-zone hpc.internal
      nodetide local up --aws-endpoint http://127.0.0.1:5000
      nodetide local up --backend azure
    """
    backend = options["backend"] = options["backend"] or session.flags.pop("backend", "aws")
    if session.flags:
        flag = next(iter(session.flags)).replace("_", "-")
        raise BadInput(f"--{flag} does not apply to a new local stack; for an emulator, give --aws-endpoint")
    _require(*_FOR_FUNCTIONS, *(() if options["aws_endpoint"] else _FOR_THE_CLOUD))
    if backend == "azure":
        _require(*_FOR_AZURE, extra="azure")
    file_options = {name: options.pop(name) for name in ("cluster_name", "provider_name", "user_data_script")}
    forget = options.pop("forget")
    from nodetide.templates.reader import load_templates
    from nodetide.workflows.pushing import from_file

    def push(client: "Client") -> None:
        if file:  # It is read again, since an emulator that is kept may have an earlier push's flags.
            pushing.push(client, from_file(client.store, file, forget=forget, **file_options), yes=yes)

    found = load_templates(file, **file_options).templates if file else None
    if options["dns_zone"] is not None:
        options["dns_zone"] = _domain(options["dns_zone"])
    from nodetide.local.stack import LocalStack

    output.note("Starting the local stack...")
    with LocalStack(directory, templates=found, push=push, verbose=not quiet, **options) as stack:
        paths = {name: str(stack.directory / name) for name in ("env", "hostfactory", "log")}
        settings = stack.settings
        lines: list[output.Line] = [
            Styled(f"The stack is up at {settings.azurite or settings.endpoint}. Ctrl-C stops it.", "green"),
            f"  In another shell:    . {shlex.quote(paths['env'])}",
            f"  HostFactory scripts: {paths['hostfactory']}",
            f"  Log:                 {paths['log']}",
            *([f"  Machines call in at: {settings.call_in_url}"] if options["call_in"] else []),
        ]
        session.answer(shapes.pick(settings, "stack endpoint azurite") | paths, lines)
        stack.wait()


def _domain(text: str) -> str:
    domain = text.strip().lower().removesuffix(".")
    labels = domain.split(".")
    if len(domain) > 120 or not all(
        0 < len(label) < 64 and label.isascii() and label.replace("-", "").isalnum() for label in labels
    ):
        raise values.wrong(text, "--dns-zone", "a domain, such as hpc.internal")
    return domain


def _cloud(session: Session) -> "CloudControl":
    from nodetide.local.cloud import CloudControl
    from nodetide.settings import Settings

    if given := session.flags.get("endpoint") or os.environ.get("NODETIDE_ENDPOINT"):
        settings: Settings | None = Settings(stack="local", endpoint=given)
    else:
        settings = session.settings_if_named()
    if settings is None or settings.endpoint is None:
        raise BadInput(
            "no local stack is named; source the env file of `nodetide local up`, or give --endpoint"
        )
    return CloudControl(settings.endpoint)


def _machine_id(session: Session, machine: str) -> str:
    """The cloud knows only ids, and a name needs the stack."""
    if machine.startswith("i-") or session.settings_if_named() is None:
        return machine
    first, *others = session.client().machine_ids(machine)
    if others:
        raise BadInput(f"{machine} names {len(others) + 1} machines; give one")
    return first


@local.command("sell-out")
@click.option("--type", "machine_type", metavar="TYPE", help="By default, every type.")
@click.option("--zone", metavar="ZONE", help="By default, every zone.")
@click.option("--market", type=click.Choice([market.value for market in Market]), help="By default, both.")
@click.option("--left", type=click.IntRange(min=0), default=0, metavar="N", help="Leave room for N more.")
@click.option("--late", is_flag=True, help="Accept further launches, and fail them afterwards.")
def sell_out(
    session: Session, machine_type: str | None, zone: str | None, market: str | None, left: int, late: bool
) -> None:
    """Make the local cloud run out of capacity.

    \b
    Examples:
      nodetide local sell-out --type c5.2xlarge --market spot
      nodetide local sell-out --zone us-east-1a --left 2
    """
    _cloud(session).sell_out(machine_type, zone, market, left, late)
    what = f"{machine_type or 'any type'}, {zone or 'any zone'}, {market or 'any market'}"
    shape = {"machine_type": machine_type, "zone": zone, "market": market, "left": left}
    session.answer(shape, [f"{left} left of: {what}"])


@local.command()
def restock(session: Session) -> None:
    """Undo every sell-out.

    \b
    Examples:
      nodetide local restock
    """
    _cloud(session).restock()
    session.answer({"restocked": True}, ["Everything is in stock"])


@local.command()
@click.argument("name")
@click.option("--zone", metavar="ZONE", help="NAME is a machine type that only this zone lacks.")
@click.option("--off", is_flag=True, help="Bring it back.")
def forget(session: Session, name: str, zone: str | None, off: bool) -> None:
    """Make an image, subnet, machine type or the like not exist.

    \b
    Examples:
      nodetide local forget ami-0a1b2c3d4e5f60718
      nodetide local forget c5.large --zone us-east-1a
    """
    _cloud(session).forget(name, zone, not off)
    said = f"{name} {'exists' if off else 'does not exist'}" + (f" in {zone}" if zone else "")
    session.answer({"name": name, "zone": zone, "exists": off}, [said])


@local.command("fail-boot")
@click.argument("image")
@click.option("--step", default="mounts", show_default=True, help="The step that fails.")
@click.option("--cause", default="no answer from the server", show_default=True, help="What it says.")
@click.option("--off", is_flag=True, help="Let new machines of this image boot again.")
def fail_boot(session: Session, image: str, step: str, cause: str, off: bool) -> None:
    """Make new machines of an image fail a boot step, and power off.

    \b
    Examples:
      nodetide local fail-boot ami-0a1b2c3d4e5f60718 --step auth --cause "the key was rejected"
    """
    _cloud(session).fail_boot(image, step, cause, not off)
    said = "boot" if off else f"fail at the step {step}"
    session.answer({"image": image, "boots": off}, [f"New machines of {image} {said}"])


@local.command("never-boot")
@click.argument("image")
@click.option("--off", is_flag=True, help="Let new machines of this image boot again.")
def never_boot(session: Session, image: str, off: bool) -> None:
    """Make new machines of an image stay pending.

    \b
    Examples:
      nodetide local never-boot ami-0a1b2c3d4e5f60718
    """
    _cloud(session).never_boot(image, not off)
    session.answer(
        {"image": image, "boots": off}, [f"New machines of {image} {'boot' if off else 'never boot'}"]
    )


@local.command("warn-spot")
@click.argument("machine")
@click.option("--now", is_flag=True, help="Take it back at once, with no warning.")
def warn_spot(session: Session, machine: str, now: bool) -> None:
    """Send a spot warning, and reclaim two minutes later.

    \b
    Examples:
      nodetide local warn-spot i-0a1b2c3d4e5f60718
    """
    cloud, machine = _cloud(session), _machine_id(session, machine)
    (cloud.reclaim if now else cloud.warn_spot)(machine)
    when = "now" if now else "in two minutes"
    session.answer({"machine_id": machine, "reclaimed": now}, [f"{machine} is taken back {when}"])


@local.command()
@click.argument("machine")
def kill(session: Session, machine: str) -> None:
    """Terminate a machine behind nodetide's back.

    \b
    Examples:
      nodetide local kill i-0a1b2c3d4e5f60718
    """
    machine = _machine_id(session, machine)
    _cloud(session).kill(machine)
    session.answer({"machine_id": machine}, [f"{machine} is being terminated"])


@local.command("fail-check")
@click.argument("machine")
@click.option(
    "--check",
    type=click.Choice(["system", "instance", "attached-ebs"]),
    default="system",
    help="Which one; by default system, which is the host's.",
)
@click.option("--off", is_flag=True, help="Let it pass that check again.")
def fail_check(session: Session, machine: str, check: str, off: bool) -> None:
    """Make a running machine fail a status check.

    \b
    Examples:
      nodetide local fail-check i-0a1b2c3d4e5f60718
      nodetide local fail-check i-0a1b2c3d4e5f60718 --check instance
    """
    machine = _machine_id(session, machine)
    _cloud(session).set_check(machine, check, "ok" if off else "impaired")
    text = f"{machine} {'passes' if off else 'fails'} its {check} status check"
    session.answer({"machine_id": machine, "check": check, "passes": off}, [text])


@local.command()
@click.argument("machine")
@click.option(
    "--in", "seconds", type=Duration(), default="10m", help="When it is stopped; by default in 10m."
)
@click.option("--off", is_flag=True, help="Call its retirement off.")
def retire(session: Session, machine: str, seconds: float, off: bool) -> None:
    """Schedule a machine's retirement, or move it.

    \b
    Examples:
      nodetide local retire i-0a1b2c3d4e5f60718 --in 2h
    """
    machine = _machine_id(session, machine)
    if off:
        _cloud(session).cancel_event(machine)
    else:
        _cloud(session).schedule_event(machine, seconds)
    text = f"{machine} is not retired" if off else f"{machine} is retired in {span(seconds)}"
    session.answer({"machine_id": machine, "retires_in": None if off else seconds}, [text])


@local.command()
@click.argument("zone")
@click.option("--off", is_flag=True, help="End the outage.")
def outage(session: Session, zone: str, off: bool) -> None:
    """Fail listings, and calls about a zone's machines.

    \b
    Examples:
      nodetide local outage us-east-1a
    """
    _cloud(session).zone_outage(zone, not off)
    session.answer({"zone": zone, "out": not off}, [f"{zone} is {'back' if off else 'out'}"])


@local.command("spot-price")
@click.argument("machine_type", metavar="TYPE")
@click.argument("amount", type=float)
@click.option("--zone", help="Only in this zone.")
def spot_price(session: Session, machine_type: str, amount: float, zone: str | None) -> None:
    """Move a type's spot price, in dollars an hour.

    \b
    Examples:
      nodetide local spot-price c5.large 0.07
    """
    _cloud(session).set_price(machine_type, amount, "spot", zone)
    answer = {"type": machine_type, "zone": zone, "price": amount}
    session.answer(answer, [f"{machine_type} costs {amount:g} an hour as spot in {zone or 'every zone'}"])


@local.command("price-outage")
@click.option("--off", is_flag=True, help="End the outage.")
def price_outage(session: Session, off: bool) -> None:
    """Fail the price list and the spot history.

    \b
    Examples:
      nodetide local price-outage
    """
    _cloud(session).price_outage(not off)
    session.answer({"out": not off}, [f"the price services are {'back' if off else 'out'}"])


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
    _require(*_FOR_FUNCTIONS, *_FOR_THE_CLOUD)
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


@root.command()
@click.argument("function")
@click.option("-e", "--event", "file", type=PATH, required=True, metavar="FILE", help="JSON; - for stdin.")
def invoke(session: Session, function: str, file: Path) -> None:
    """Run one function on one event, with no Docker.

    FUNCTION is create_request, reconcile_status, terminate_nodes, archive_history or call_in. It prints what
    the handler returns, and exits 1 if a message of the event failed. With a stack named, it acts on that
    stack; with none, on a new local one that is then thrown away.

    \b
    Examples:
      nodetide invoke reconcile_status -e events/reconcile_status/timer.json
    """
    event = read_json(read_bytes(Path("/dev/stdin") if str(file) == "-" else file), str(file))
    settings = session.settings_if_named()
    _require(*_FOR_FUNCTIONS, *(() if settings else _FOR_THE_CLOUD))
    from nodetide.local.invoke import invoke as run

    result = run(function, event, settings)
    session.json = True
    session.answer(result, ())
    if isinstance(result, dict) and result.get("batchItemFailures"):
        raise click.exceptions.Exit(1)
