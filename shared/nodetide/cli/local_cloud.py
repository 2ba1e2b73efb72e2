"""Commands that steer the cloud of a local stack."""

import os
from typing import TYPE_CHECKING

import click

from nodetide.cli.local import local
from nodetide.cli.options import Duration, Session
from nodetide.model.errors import BadInput
from nodetide.model.machine import Market
from nodetide.model.words import span

if TYPE_CHECKING:
    from nodetide.local.cloud import CloudControl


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
