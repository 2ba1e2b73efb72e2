"""A seed in which a scheduler has jobs, and an agent watches it."""

from nodetide.model.machine import MachineState
from nodetide.model.node import Node, Owner
from nodetide.model.record import changed
from nodetide.schedulers.agent import run_once
from tests.simulation.faults import Faulty
from tests.simulation.jobs.oracle import JobOracle
from tests.simulation.jobs.schedulers import CORES_A_UNIT, Approving, Job, SelfJoining
from tests.simulation.jobs.slurm import PowerSaving
from tests.simulation.scenario import Scenario
from tests.simulation.users import User

INTERVAL = 40
CYCLE = 15


class Agent:
    def __init__(self, world, user):
        self.world, self.user, self.retired = world, user, False
        self.port = Faulty(world.batch, "scheduler", world.faults)

    def live(self):
        world = self.world
        while not self.retired:
            self.user.run(lambda: run_once(self.user.client, self.port, INTERVAL))
            down = world.faults.strikes("agent goes down")
            world.kernel.sleep(world.rng.uniform(200, 900) if down else INTERVAL)


class Site:
    """People submit jobs, the scheduler runs them, and things happen to its hosts."""

    def __init__(self, world):
        self.world, self.batch, self.rng, self.retired = world, world.batch, world.rng, False

    def live(self):
        while not self.retired:
            if self.world.busy:
                self._submit()
                self._mishaps()
            self.batch.step()
            self.world.kernel.sleep(self.rng.uniform(0.2, 1.8) * CYCLE)

    def _submit(self):
        rng, waiting = self.rng, self.batch.waiting
        if rng.random() < 0.15:
            for _ in range(rng.randint(1, 4)):
                machines = rng.choice((1, 1, 2)) if self.batch.owner is Owner.SLURM else 1
                cores = rng.choice((1, 1, 1, CORES_A_UNIT, CORES_A_UNIT, 100))
                waiting.append(Job(cores, rng.choice((20, 100, 500)), machines))
        elif rng.random() < 0.04:
            waiting.clear()

    def _mishaps(self):
        batch, cloud, strikes = self.batch, self.world.cloud, self.world.faults.strikes
        hosts = [host for host in batch.table.values() if batch.is_working(host) and host.machine.ours]
        if not hosts:
            return
        host = self.rng.choice(hosts)
        machine = host.machine
        if batch.owner is not Owner.SLURM and host.jobs and self.rng.random() < 0.005:
            host.keep_alive = True
        elif strikes("daemon dies"):
            batch.dead_daemons.add(machine.id)
        elif strikes("host dropped"):
            batch.lose(host)
        elif strikes("machine restarted by somebody"):
            cloud.bounce(machine)
        elif batch.owner is not Owner.SLURM and self._has_known_name(machine) and strikes("host renamed"):
            machine.alias = f"renamed-{machine.id}-{len(machine.story)}.sim.test"
            cloud.enter(machine, MachineState.RUNNING)
            if self.rng.random() < 0.5:
                batch.lose(host)

    def _has_known_name(self, machine):
        """Nothing could tie a host to its machine by a name that the cloud never showed."""
        node = self.world.store.get(Node, f"ec2/{machine.id}")
        return node is not None and node.name == machine.name


class JobScenario(Scenario):
    def _draw_templates(self):
        drawn, rng = super()._draw_templates(), self.rng
        self._kind = rng.choice((SelfJoining, Approving, PowerSaving))
        scaling = {
            "idle_timeout": rng.choice((0, 60, 150)),
            "drain_timeout": rng.choice((None, None, 200)),
            "max_lifetime": rng.choice((None, None, 500)),
            "rejoin_timeout": 200,
            "drain_busy": rng.random() < 0.4,
            "discount_drained": rng.random() < 0.7,
            "scheduler_lost_timeout": None,
        }
        if scaling["max_lifetime"] and scaling["drain_timeout"]:
            scaling["max_lifetime"] = 900  # Or the longest jobs could never finish.
        templates = {
            name: changed(
                template,
                weights={} if self._kind is PowerSaving else template.weights,
                attributes={"ncpus": ("Numeric", str(CORES_A_UNIT))},
                policy=changed(template.policy, min_units=rng.choice((0, 0, 0, 2)), **scaling),
            )
            for name, template in drawn.templates.items()
        }
        return changed(drawn, templates=templates, policy=changed(drawn.policy, **scaling))

    def _cast(self):
        self.batch = self._kind(self)
        self.oracle = JobOracle(self, self.batch)
        user = self.batch.user if self._kind is PowerSaving else User(self, self.batch.owner)
        self.users = {"site": Site(self), "agent": Agent(self, user)}
        self.oracle.tally[f"seeds with an agent for {self.batch.owner}"] = 1

    def _queued(self, body):
        """The judge learns of a request when it launches."""

    def _commands_waiting(self):
        """A report is as good as a command."""
        return self.kernel.time < self.queues["events"].held_until + INTERVAL or super()._commands_waiting()

    def _clear_out(self):
        self.oracle.tally["jobs finished"] = self.batch.finished
        super()._clear_out()
