"""A scheduler's agents: one, or one and a standby on another host. Either may stall in a task."""

from functools import partial

from nodetide import commands
from nodetide.model.agent import Agent, HostState
from nodetide.model.lead import Sender
from nodetide.model.node import Owner
from nodetide.model.node_parts import Activity
from nodetide.schedulers.standby import Candidate
from tests.simulation.faults import Faulty
from tests.simulation.oracle import require
from tests.simulation.users import SCRIPT_TIMEOUT, User

INTERVAL = 40
CHANGES = ("join", "drain", "undrain", "remove", "restore")
STEP = 5
LONGEST_STALL = 1500
LONGEST_UNDER_WAY = 500  # For a command that has begun. It is less than a silence and the wait after it.


class Commanding:
    """A scheduler behind its adapter, whose every change is a command that first passes the fence."""

    def __init__(self, batch, world):
        self._batch, self._world = batch, world

    def __getattr__(self, name):
        found = getattr(self._batch, name)
        return partial(self._change, name, found) if name in CHANGES else found

    def _change(self, verb, act, report, *rest):
        if verb == "restore":  # It seldom takes a command.
            return act(report, *rest)
        host = self._batch.table.get(report.id)
        self._stall("agent stalls in a task", LONGEST_STALL, host)
        commands.pass_fence()
        opens = verb == "undrain" or (verb == "join" and self._batch.owner is not Owner.SLURM)
        if opens:
            self._stall("agent stalls in a command", LONGEST_UNDER_WAY, host)
        was_drained = opens and self._is_reported_drained(host)
        act(report, *rest)
        is_reopened = was_drained and host.state is HostState.UP
        require(not is_reopened, "P3", f"{report.id} was reported drained, and is reopened")
        return None

    def _is_reported_drained(self, host):
        is_cordoned = host and host.state is HostState.CORDONED and not self._world.set_aside
        node = is_cordoned and self._world.node_of(host.machine)
        return bool(node) and node.host.activity is Activity.DRAINED

    def _stall(self, fault, longest, host):
        """It wakes at the worst moment, if that comes."""
        world = self._world
        if world.faults.strikes(fault):
            for _ in range(int(world.rng.uniform(0.3, 1) * longest / STEP)):
                world.kernel.deadline += STEP
                world.kernel.sleep(STEP)
                if self._is_reported_drained(host):
                    break


def start(cluster):
    world, owner = cluster.world, cluster.batch.owner
    users = [cluster.user, *([User(world, owner)] if "standby agent" in world.features else [])]
    for number, user in enumerate(users):
        world.kernel.spawn(f"{owner} agent {number}", partial(_run, cluster, user, f"head{number}"))


def _run(cluster, user, host):
    world, batch, boots, candidate = cluster.world, cluster.batch, 0, None
    port = Faulty(Commanding(batch, world), "scheduler", world.faults)
    only, term = [], None
    while not cluster.retired:
        if cluster.head_node.is_down:
            world.kernel.sleep(INTERVAL)
            continue
        only[:] = () if len(world.site_templates.shares) == 1 else cluster.share.values()
        me = Sender(id=f"{host}-{boots}", host=host, first=True)
        if candidate is None:
            user.client.keep_copies()
            user.client.store.copies = world.host.new_copies(user.client.now)
            candidate = Candidate(user.client, port, me, INTERVAL, only, world.kernel.now)
        began, struck = world.kernel.time, world.faults.struck.total()
        if user.run(candidate.round) and struck == world.faults.struck.total():
            cluster.cap_oracle.sound_rounds.append((began, world.kernel.time))
        leader = (world.peek(Agent, batch.owner) or Agent(id="")).lead.leader
        if leader.id == me.id and leader.term and leader.term != term:
            term = leader.term
            world.oracle.tally["take-overs by an agent"] += 1
        if not world.faults.strikes("agent goes down"):
            _rest(cluster, user, candidate)
            continue
        how = world.rng.choice(("crashes", "is stopped", "loses its host"))
        if how == "is stopped":
            user.run(candidate.leave)
        boots, candidate = boots + (how == "loses its host"), None
        world.kernel.sleep(world.rng.uniform(200, 900))


def _rest(cluster, user, candidate):
    kernel = cluster.world.kernel

    def wait(seconds):
        """Only a glance can time out."""
        kernel.deadline = kernel.time + seconds + SCRIPT_TIMEOUT
        kernel.sleep(seconds)
        return cluster.retired or cluster.head_node.is_down

    user.run(partial(candidate.rest, INTERVAL, wait))
