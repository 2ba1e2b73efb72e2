"""An administrator who runs the real `doctor --boot` again and again, and interrupts or kills it at times."""

import contextlib

from nodetide.model.acceptance import RESERVED_FOR, Account, Installation, Obstacle, TrialHost, TrialJob
from nodetide.model.agent import HostState
from nodetide.model.errors import NodetideError, Unavailable
from nodetide.model.messages import GiveBack
from nodetide.model.node import Owner
from nodetide.model.request import Request
from nodetide.model.sizes import Size
from nodetide.operations.acceptance import AcceptanceTest, Options
from nodetide.operations.acceptance.comparisons import Resolved
from nodetide.operations.acceptance.inspection import Questions
from tests.simulation.jobs.schedulers import CORES_A_UNIT
from tests.simulation.kernel import NEVER, Killed
from tests.simulation.oracle import require
from tests.simulation.users import User

ALICE = Account("alice", 1000, 1000, (1000,))
SOUND = "ids=1000:1000\naccount=1000:1000\nhost=w\nhead_address=a\nown_address=a\nwatchdog=yes\nend=yes\n"


class SimHead:
    user = ALICE

    def questions(self, template, scheduler):
        return Questions(ALICE, "head")

    def resolve(self, name, address):
        return Resolved(frozenset([address]), name)


class JoiningTrial:
    """As under HTCondor at its worst: nothing keeps other jobs off the machine."""

    def __init__(self, client, batch, is_down=lambda: False):
        self.client, self.batch, self.owner, self.is_down = client, batch, batch.owner, is_down
        self.machine = None

    def prepare(self, template, user):
        self.template = template.name
        return Installation()

    def power_up(self, until):
        return False

    def request(self):
        return ""

    def host(self, node):
        self.machine = node and self.batch.world.cloud.machines.get(node.machine_id)
        hosts = (host for host in self.batch.table.values() if self.machine and host.machine is self.machine)
        host = next(filter(self.batch.is_working, hosts), None)
        why = self.batch.rejections.get(node.machine_id, "") if host else ""
        is_open = host is not None and host.state is HostState.UP and not why
        is_rejected, promised = bool(why) and self.owner is Owner.SLURM, Size(CORES_A_UNIT, None, None)
        return TrialHost(host.name if host else "", is_open, is_rejected, why, promised=promised)

    def submit(self, script, host):
        """The job is too short for any report to show."""

    def job(self):
        return TrialJob("1", True, f"now={self.client.now():.0f}\n{SOUND}" if self.machine.runs else "")

    def end(self):
        return True

    def clean_up(self):
        """It leaves nothing in the scheduler."""


class PoweringTrial(JoiningTrial):
    """As under Slurm."""

    name = None

    def power_up(self, until):
        batch, self._since = self.batch, self.client.now()
        ours = (h for h in batch.table.values() if batch.templates[h.id.rpartition("-")[0]] == self.template)
        if (host := next(filter(batch.can_be_reserved, ours), None)) is None or self.is_down():
            raise Obstacle("no node is spare", "")
        self.name, self._until = host.id, until
        batch.reserved[host.id] = (until, batch.kernel.time + until - self._since + RESERVED_FOR)
        batch.power_up_reserved(host)
        return True

    def request(self):
        asked = self.client.store.list(Request) if self.name else ()
        return next((r.id for r in asked if self.name in r.slurm_nodes and r.sent_at >= self._since), "")

    def end(self):
        if self.is_down():
            raise Unavailable("slurmctld does not answer")
        if not (self.name and self.batch.test_until(self.name) == self._until):
            return True
        host = self.batch.table[self.name]
        require(not host.jobs, "P3", f"a job runs on {host.id}, which is reserved")
        if host.state is HostState.UP:
            host.state = HostState.CORDONED
        elif host.state not in (HostState.OFF, HostState.CORDONED):
            self.batch.lose(host, "it did not pass doctor --boot")
        return host.state is HostState.OFF

    def clean_up(self):
        if self.name and self.batch.test_until(self.name) == self._until:
            del self.batch.reserved[self.name]


def examine(client, batch, template, timeout, tell, interruptions=lambda: 0, is_down=lambda: False):
    trial = (PoweringTrial if batch.owner is Owner.SLURM else JoiningTrial)(client, batch, is_down)
    options = Options(template, timeout, batch.owner, SimHead())
    AcceptanceTest(client, options, trial, tell, interruptions).run()


class Examiner:
    def __init__(self, cluster):
        self.cluster, self.world = cluster, cluster.world
        user = cluster.user if cluster.powers else User(self.world, cluster.batch.owner)
        self.client = user.client  # On the head node, and so with its clock.
        if not cluster.powers:
            self._send, self.client.send = self.client.send, self._note_and_send

    def _note_and_send(self, *batch):
        for message in batch:
            if isinstance(message, GiveBack):
                self.world.oracle.tested.update(message.nodes)
        return self._send(*batch)

    def live(self):
        world, rng = self.world, self.world.rng
        while world.kernel.sleep(rng.uniform(60, 400)) or world.busy:
            if template := world.templates.templates.get(rng.choice(list(self.cluster.share.values()))):
                self._run(template, rng.choice(("ends", "is killed", "is interrupted")))

    def _run(self, template, fate):
        world, cluster, kernel = self.world, self.cluster, self.world.kernel
        at = kernel.time + world.rng.uniform(0, 150)
        kernel.deadline = at if fate == "is killed" else NEVER

        def tell(finding, _):
            if finding.state == "ok" and finding.check in ("launch", "job", "end"):
                world.oracle.tally[f"acceptance tests that passed their {finding.check}"] += 1

        def interruptions():
            return fate == "is interrupted" and kernel.time > at

        timeout = world.rng.choice((100, 400))
        with contextlib.suppress(Killed, NodetideError):
            is_down = lambda: cluster.head_node.is_down  # noqa: E731
            examine(self.client, cluster.batch, template, timeout, tell, interruptions, is_down)
        kernel.deadline = NEVER
