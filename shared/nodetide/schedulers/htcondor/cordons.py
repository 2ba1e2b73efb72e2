"""Cordoning one startd: a drain, which acts at once, and a stored START, which outlives a restart.

The START is stored after the drain and removed before it, so a cordon that is half set or half lifted
still shows as ours.
"""

import logging

from nodetide import commands
from nodetide.model.errors import Unavailable
from nodetide.schedulers.htcondor.ads import Ad

log = logging.getLogger(__name__)

STARTD_TIMEOUT = 10.0
YEAR = 365 * 24 * 3600
MARK = "nodetide:"  # The reason of each drain of ours starts with this.
SETTING = "STARTD.START"  # 50-nodetide.config lets the agent store this one.
START = "false && NodetideCordon"  # The name is undefined. It only tells our false from anybody else's.

# A graceful drain evicts each job when its retirement time is up, which by default is at once. The startd
# evaluates this on every slot as it takes the command, so no job can start between the check and the drain.
EVICTS_NOTHING = (
    '(Activity == "Idle" || Activity == "Benchmarking" || State == "Backfill"'
    f" || RetirementTimeRemaining > {YEAR}) && (isUndefined(NumCODClaims) || NumCODClaims == 0)"
)


def is_cordoned(slot: Ad) -> bool:
    """By anybody. Draining is not enough: a drain with a START expression of its own still takes jobs."""
    takes_no_job = slot.get("start") is False or slot.get("requirements") is False
    return (slot.get("draining") is True and takes_no_job) or _has_our_start(slot)


def is_ours(slot: Ad) -> bool:
    return _has_our_start(slot) or _has_our_drain(slot)


def can_store(slot: Ad) -> bool:
    return slot.get("nodetidestorescordon") is True


def _has_our_start(slot: Ad) -> bool:
    # On a machine that knows its end, 50-nodetide.config adds a condition to it.
    return str(slot.get("start")).startswith((f"/Expr({START})/", f"/Expr(({START}) && "))


def _has_our_drain(slot: Ad) -> bool:
    return slot.get("draining") is True and str(slot.get("drainreason")).startswith(MARK)


def cordon(slot: Ad, name: str, why: str) -> None:
    """Cordon the startd that has this slot, on the machine of this name."""
    # By now another machine may have the address. And the site's default START for drains may take jobs.
    check = f'Machine == "{name}" && {EVICTS_NOTHING}'
    options = ("-graceful", "-reason", f"{MARK} {why}", "-start", "false", "-check", check)
    try:
        _run("condor_drain", *options, slot["myaddress"])
    except Unavailable as error:
        # condor_drain exits with 1 for every failure, and gives the startd's reason only as text.
        if "check expression is false" in str(error):
            raise Unavailable(
                "a drain would evict one of its jobs, so it stays open until they end; to drain busy "
                "machines, set MAXJOBRETIREMENTTIME on them to several years"
            ) from error
        if "already in progress" not in str(error):
            raise
    else:
        if can_store(slot):
            store(slot)
        else:
            fix = "put the current 50-nodetide.config in its image"
            log.warning("%s is drained, but would take jobs again if its startd restarted; %s", name, fix)


def store(slot: Ad, start: str = START) -> None:
    _run("condor_config_val", "-address", slot["myaddress"], "-startd", "-set", f"{SETTING} = {start}")


def replace_stored(slot: Ad, start: str) -> None:
    """With effect at once. An empty one leaves the machine's own START."""
    if start:
        store(slot, start)
    else:
        _run("condor_config_val", "-address", slot["myaddress"], "-startd", "-unset", SETTING)
    _run("condor_reconfig", "-addr", slot["myaddress"])


def lift(slot: Ad, start: str = "") -> None:
    """Lift our cordon, if this slot's startd has it, and leave anybody else's. `start` takes its place."""
    if is_ours(slot) and can_store(slot):
        replace_stored(slot, start)
    if _has_our_drain(slot):
        _run("condor_drain", "-cancel", slot["myaddress"])


def _run(*command: object) -> None:
    commands.run(list(map(str, command)), timeout=STARTD_TIMEOUT)
