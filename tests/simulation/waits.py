"""How long jobs and machines wait for the agent, on a deployed site whose agent runs as the service does."""

from collections import Counter
from typing import NamedTuple

from nodetide.client import Client
from nodetide.model.agent import HostState
from nodetide.model.lead import Sender
from nodetide.model.machine import MachineState
from nodetide.model.template import DAY, MINUTE, Template, TemplateSet
from nodetide.schedulers.standby import Candidate
from tests.simulation.deployed import Deployed
from tests.simulation.jobs.schedulers import CORES_A_UNIT, Approving, Host, Job
from tests.simulation.jobs.slurm import PowerSaving

INTERVAL = 20  # The default of `nodetide agent --interval`.
CYCLE = 0.5  # Of the scheduler, whose own delays are not ours.
QUERY = 0.1  # The seconds that each of its queries and commands is assumed to take.
WINDOWS_BOOT = 20  # From running to its daemon's start. The others' daemons start at once.
COMMANDS = ("hosts", "demand", "glance", "join", "placed_jobs")


class Timed:
    """A port whose calls are counted, and take time."""

    def __init__(self, port, kernel, methods, seconds=0.0):
        self.calls, self.seconds = Counter(), seconds
        self._port, self._kernel, self._methods = port, kernel, methods

    def __getattr__(self, name):
        found = getattr(self._port, name)

        def call(*arguments, **options):
            self.calls[name] += 1
            self._kernel.sleep(self.seconds)
            return found(*arguments, **options)

        return call if name in self._methods else found


class AgentSite(Deployed):
    """`glances=False` is an agent that only does its rounds."""

    def __init__(self, kind, seed=0, *, glances=True, names=20):
        super().__init__(seed)
        size = {"ncpus": ("Numeric", str(CORES_A_UNIT))}
        self.push(TemplateSet(templates={"t": Template(name="t", revision="1", attributes=size)}))
        self.batch, self.glances = kind(self), glances
        if kind is PowerSaving:
            self.batch.table = {f"t-{n}": Host(f"t-{n}", f"t-{n}", HostState.OFF) for n in range(names)}
        self.daemon_boot = WINDOWS_BOOT if kind is Approving else 0
        self.batch._dawdles = lambda machine: self.kernel.time < self._daemon_at(machine)
        self.usable_after = {}  # By machine id: seconds since its daemon started.
        self.kernel.run(MINUTE + 1)  # A report counts only after a pass.
        self.kernel.spawn("scheduler", self._schedule)
        self.scheduler, self.table = self.start_agent("head")
        self.kernel.run(2 * INTERVAL)

    def start_agent(self, host):
        """Returns its ports to the scheduler and the table."""
        scheduler = Timed(self.batch, self.kernel, COMMANDS, QUERY)
        table = Timed(self.backend.store, self.kernel, ("get", "get_many", "list"))
        backend = type(self.backend)(store=table, queues=self.backend.queues, archive=self.archive)
        client = Client(owner=self.batch.owner, backend=backend, now=self.kernel.now, token=self.token)
        client.keep_copies()
        me = Sender(id=host, host=host, first=True)
        candidate = Candidate(client, scheduler, me, INTERVAL, clock=self.kernel.now)

        def serve():
            while True:
                due = self.kernel.time + INTERVAL
                candidate.round()
                left = max(0, due - self.kernel.time)
                candidate.rest(left, self.kernel.sleep) if self.glances else self.kernel.sleep(left)

        self.kernel.spawn("agent", serve)
        return scheduler, table

    def submit(self, count=1, cores=CORES_A_UNIT, machines=1):
        self.batch.waiting += [Job(cores, DAY, machines) for _ in range(count)]

    def _daemon_at(self, machine):
        return next(at for at, seen in machine.story if seen.state is MachineState.RUNNING) + self.daemon_boot

    def _schedule(self):
        while True:
            self.batch.step()
            for host in self.batch.table.values():
                if host.state is HostState.UP and host.machine.id not in self.usable_after:
                    self.usable_after[host.machine.id] = self.kernel.time - self._daemon_at(host.machine)
            self.kernel.sleep(CYCLE)


class Waits(NamedTuple):
    to_launch: list  # For each submission, seconds until the first launch call.
    to_usable: list  # For each machine.


def waits(kind, sizes, seed=0, *, glances=True):
    """Submissions of so many jobs, 30 to 120 seconds apart. Each job needs a machine."""
    with AgentSite(kind, seed, glances=glances, names=sum(sizes)) as site:
        to_launch, machines = [], site.cloud.machines
        for size in sizes:
            before, at = len(machines), site.kernel.time
            site.submit(size)
            site.kernel.run(site.rng.uniform(30, 120))
            to_launch.append(list(machines.values())[before].launched_at - at)
        site.kernel.run(MINUTE + INTERVAL)
        assert len(machines) == len(site.usable_after) == sum(sizes), (len(machines), len(site.usable_after))
        return Waits(to_launch, list(site.usable_after.values()))
