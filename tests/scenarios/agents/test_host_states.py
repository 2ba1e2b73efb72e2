"""No state of a host keeps a machine billing with no work past its timeout, unless an alarm rings.

Each state is read by the scheduler's real adapter. The scheduler is at its worst: it keeps the host as it is,
whatever the agent asks, and powers nothing down.
"""

import pytest

from nodetide import commands
from nodetide.model.agent import HostState
from nodetide.model.record import changed
from nodetide.model.template import MINUTE
from nodetide.operations.doctor import fleet
from nodetide.operations.overview import overview
from nodetide.schedulers.agent import run_once
from nodetide.schedulers.hpcpack import nodes as hpcpack_nodes
from nodetide.schedulers.htcondor.adapter import HTCondor
from nodetide.schedulers.slurm.adapter import Slurm
from tests.scenarios.agents.site import Site
from tests.scenarios.hpcpack.cluster import Cluster
from tests.simulation.jobs.schedulers import Approving, SelfJoining
from tests.simulation.jobs.slurm import PowerSaving
from tests.unit.schedulers.htcondor.support import Replay
from tests.unit.schedulers.slurm.support import Captured

REJOIN, IDLE, SETTLE, TO_ACT = 2, 6, 1, 3  # Minutes.
# What must come of it, and within how many minutes.
LOST, HELD, STRAY = ("host_lost", REJOIN), ("held", REJOIN), ("strays", 0)
IDLE_TOO_LONG = ("held", IDLE + max(SETTLE, 1 + REJOIN))


def slurm(state, reason=""):
    def read(_):
        captured = Captured("22.05")
        captured.nodes, captured.running = captured.record("small-2"), ""
        captured.change("small-2", State=f"{state}+CLOUD")
        captured.nodes += f"   Reason={reason} [root@2030-01-01T00:00:00]\n" * bool(reason)
        return Slurm(captured.controller).hosts()

    return PowerSaving, read


def htcondor(**attributes):
    def read(patch):
        pool = Replay()
        patch.setattr(commands, "run", pool.run)
        pool.list_only(
            pool.slots("idle")[0] | {"SlotType": "Static", "NodetideKeepAlive": False} | attributes
        )
        pool.answers["direct"] = pool.answers["slots"]
        return HTCondor().hosts()

    return SelfJoining, read


def hpcpack(state, health=""):
    def read(_):
        cluster = Cluster()
        cluster.add("NODE", state, health=health)
        cluster.read = lambda method, path, _, body=None: cluster.answer(method, path, body)
        return [host for host in hpcpack_nodes.hosts(cluster) if host.name == "NODE"]

    return Approving, read


DRAINED = {"State": "Drained", "Draining": True, "START": False, "DrainReason": "new disks"}
# By scheduler and state: how it is shown, what must come of it, and the words that `doctor` must give.
STATES = {
    "slurm down": (slurm("DOWN", "bad fan"), LOST, "bad fan"),
    "slurm not responding": (slurm("IDLE+NOT_RESPONDING"), LOST, "NOT_RESPONDING"),
    "slurm invalid after a reboot": (
        slurm("IDLE+DRAIN+INVALID_REG", "Low RealMemory"),
        LOST,
        "Low RealMemory",
    ),
    "slurm reboot issued": (slurm("DOWN+REBOOT_ISSUED", "reboot issued"), LOST, "reboot issued"),
    "slurm powering up for ever": (slurm("IDLE+NOT_RESPONDING+POWERING_UP"), LOST, ""),
    "slurm left the configuration": ((PowerSaving, lambda _: []), LOST, ""),
    "slurm drained by an administrator": (slurm("IDLE+DRAIN", "new disks"), HELD, "new disks"),
    "slurm drained by itself": (slurm("IDLE+DRAIN", "Prolog error"), HELD, "Prolog error"),
    "slurm fail": (slurm("IDLE+FAIL", "dying"), HELD, "dying"),
    "slurm reboot asap": (slurm("IDLE+DRAIN+REBOOT_REQUESTED", "Reboot ASAP"), HELD, "Reboot ASAP"),
    "slurm maintenance": (slurm("IDLE+MAINTENANCE+RESERVED"), HELD, "MAINTENANCE"),
    "slurm reserved": (slurm("IDLE+RESERVED"), HELD, "RESERVED"),
    "slurm completing for ever": (slurm("IDLE+COMPLETING"), HELD, "COMPLETING"),
    "slurm unknown flag": (slurm("IDLE+MIGRATING"), STRAY, "MIGRATING"),
    "slurm idle, as in a partition that is down": (slurm("IDLE"), IDLE_TOO_LONG, ""),
    "slurm reboot requested": (slurm("IDLE+REBOOT_REQUESTED"), IDLE_TOO_LONG, ""),
    "htcondor owner": (htcondor(State="Owner"), LOST, "Owner"),
    "htcondor start false": (htcondor(START=False), LOST, "START is false"),
    "htcondor offline": (htcondor(Offline=True), LOST, "offline"),
    "htcondor absent": ((SelfJoining, lambda _: []), LOST, ""),
    "htcondor owner, kept alive": (htcondor(State="Owner", NodetideKeepAlive=True), HELD, "Owner"),
    "htcondor drained by somebody": (htcondor(**DRAINED), HELD, "new disks"),
    "htcondor matched": (htcondor(State="Matched"), HELD, "Matched/Idle"),
    "htcondor claimed and idle": (htcondor(State="Claimed"), HELD, "Claimed/Idle"),
    "htcondor suspended": (htcondor(State="Claimed", Activity="Suspended"), HELD, "Claimed/Suspended"),
    "htcondor preempting": (htcondor(State="Preempting", Activity="Killing"), HELD, "Preempting/Killing"),
    "htcondor unknown state": (htcondor(State="Dreaming"), STRAY, ""),
    "htcondor backfill": (htcondor(State="Backfill", Activity="Busy"), IDLE_TOO_LONG, ""),
    "hpcpack error": (hpcpack("Online", "Error"), LOST, "health error"),
    "hpcpack rejected": (hpcpack("Rejected"), LOST, "state rejected"),
    "hpcpack provisioning": (hpcpack("Provisioning"), LOST, ""),
    "hpcpack starting": (hpcpack("Starting"), LOST, ""),
    "hpcpack offline": (hpcpack("Offline"), HELD, ""),
    "hpcpack draining": (hpcpack("Draining"), HELD, ""),
    "hpcpack unapproved": (hpcpack("Unknown"), HELD, ""),
    "hpcpack removing": (hpcpack("Removing"), STRAY, "state removing"),
    "hpcpack warning": (hpcpack("Online", "Warning"), IDLE_TOO_LONG, ""),
}


def minutes_pass(site, minutes, shown=None):
    """With a round in each, in which the scheduler shows its one host as `shown` has it for that minute."""
    for minute in range(minutes):
        if shown:
            site.batch.hosts = lambda minute=minute: shown(minute)
        else:
            site.batch.step()
        run_once(site.client, site.batch, MINUTE)
        site.kernel.run(MINUTE)


def with_one_host(site, **policy):
    """Returns the report of a host that has joined, and has just run a job."""
    minutes = {"rejoin_timeout": REJOIN, "idle_timeout": IDLE, "settle_time": SETTLE}
    site.define(1, **{key: value * MINUTE for key, value in minutes.items()}, **policy)
    site.submit(1, minutes=1.5)
    while not site.batch.finished:
        minutes_pass(site, 1)
    for verb in ("join", "drain", "undrain", "remove"):
        setattr(site.batch, verb, lambda *_: None)
    return next(host for host in site.batch.hosts() if host.state is HostState.UP)


def findings(site):
    seen = overview(site.admin)
    return {one.check: one.found for one in (*fleet.of_templates(seen, {}), *fleet.of_stack(seen))}


@pytest.mark.parametrize("name", STATES)
def test_a_host_in_this_state_is_ended_or_rings_an_alarm_and_doctor_says_why(name, monkeypatch):
    (kind, read), (outcome, within), words = STATES[name]
    with Site(kind) as site:
        own = with_one_host(site)
        names = {key: getattr(own, key) for key in ("id", "name", "address", "addresses")}
        shown = [changed(host, **names) for host in read(monkeypatch)]
        (machine,) = site.alive()
        minutes_pass(site, within + TO_ACT, lambda _: shown)
        if outcome == "host_lost":
            assert (site.alive(), site.node(machine).reason) == ([], outcome)
            assert words in findings(site)["template small"]
        else:
            assert site.alive() == [machine]
            assert (site.host.health.held_machines, site.host.health.strays) == (
                outcome == "held",
                outcome == "strays",
            )
            assert words in findings(site)[outcome]


def test_a_host_that_comes_and_goes_too_fast_for_any_timeout_rings_the_alarm():
    with Site(SelfJoining) as site:
        up = with_one_host(site)
        minutes_pass(site, REJOIN + IDLE + SETTLE + TO_ACT, lambda minute: [up] * (minute % 2))
        assert (len(site.alive()), site.host.health.held_machines) == (1, 1)


@pytest.mark.parametrize("kind", [SelfJoining, PowerSaving])
def test_an_idle_host_that_the_minimum_keeps_rings_no_alarm(kind):
    with Site(kind) as site:
        up = with_one_host(site, min_units=1)
        minutes_pass(site, REJOIN + IDLE + SETTLE + TO_ACT, lambda _: [up])
        assert (len(site.alive()), site.host.health.held_machines) == (1, 0)
