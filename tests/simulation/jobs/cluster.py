"""A scheduler with jobs in a seed: the people who submit them, its agent, and what happens to its hosts."""

from nodetide.model.agent import HostState
from nodetide.model.machine import MachineState
from nodetide.model.node import Owner
from tests.simulation.jobs import agents
from tests.simulation.jobs.acceptance import Examiner
from tests.simulation.jobs.caps import CapOracle
from tests.simulation.jobs.images import FAILING, MUTE, REJECTED, Images, SpendOracle
from tests.simulation.jobs.oracle import JobOracle
from tests.simulation.jobs.outages import HeadNode
from tests.simulation.jobs.schedulers import CORES_A_UNIT, NAMINGS, Approving, Job, SelfJoining
from tests.simulation.jobs.slurm import PowerSaving
from tests.simulation.jobs.spares import SpareOracle
from tests.simulation.jobs.stalls import StallOracle
from tests.simulation.users import User

KINDS = (SelfJoining, Approving, PowerSaving)
CYCLE = 15


class JobCluster:
    def __init__(self, world, kind, share):
        self.world, self.rng, self.kernel, self.share = world, world.rng, world.kernel, share
        self.retired = False
        self.powers = kind is PowerSaving
        self.batch = kind(world, share) if self.powers else kind(world)
        self.batch.learns = True
        if "site host names" in world.features:
            self.batch.naming = self.rng.choice(list(NAMINGS.values())[1:])
        self.user = self.batch.user if self.powers else User(world, kind.owner)
        self.oracle = JobOracle(world, self.batch)
        self.stall_oracle = StallOracle(world, self.batch, self.oracle.machines)
        self.images = Images(world, self.batch)
        self.spend_oracle = SpendOracle(world, self.images, self.oracle.machines)
        self.spare_oracle = SpareOracle(world, self.batch, share)
        self.cap_oracle = CapOracle(world, self.batch, share)
        self.head_node = HeadNode(world, self.batch, self.oracle)
        world.oracle.tally[f"seeds with an agent for {kind.owner}"] = 1

    def live(self):
        agents.start(self)
        if "acceptance tests" in self.world.features and type(self.batch) is not Approving:
            self.kernel.spawn("examiner", Examiner(self).live)
        while not self.retired:
            if self.world.busy:
                self._submit()
                self._mishaps()
                self.head_node.may_go_down()
            else:
                self._finish_repairs()
            self.images.step()
            if self.world.money:
                self.world.money.overshoot.before_a_cycle(self.batch)
            self.batch.step()
            self.images.note_joins()
            self.oracle.watch()
            self.spend_oracle.watch()
            self.stall_oracle.watch()
            self.spare_oracle.watch()
            self.cap_oracle.watch()
            self.kernel.sleep(self.rng.uniform(0.2, 1.8) * CYCLE)
        self.world.oracle.tally["jobs finished"] += self.batch.finished

    def _submit(self):
        rng, waiting = self.rng, self.batch.waiting
        if rng.random() < (0.12 if self.world.money else 0.05) + 0.1 * self.world.load:
            for _ in range(rng.randint(1, 4)):
                machines = rng.choice((1, 1, 2)) if self.powers else 1
                cores = rng.choice((1, 1, 1, CORES_A_UNIT, CORES_A_UNIT, 100))
                waiting.append(Job(cores, rng.choice((20, 100, 500)), machines))
                waiting[-1].lingers = self.world.faults.strikes("job never leaves its host")
                if self.world.money and type(self.batch) is not Approving:
                    waiting[-1].account = self.user.account().replace("default", "")
                if not self.powers:
                    self._vary(waiting[-1])
        elif rng.random() < 0.04:
            waiting.clear()

    def _vary(self, job):
        if self.world.faults.strikes("job never starts"):
            job.flaw = (
                self.rng.choice(("refused", "restarts")) if type(self.batch) is SelfJoining else "refused"
            )
        elif "wall times" in self.world.features and self.rng.random() < 0.5:
            job.limit = job.seconds

    def _mishaps(self):
        batch, cloud, strikes = self.batch, self.world.cloud, self.world.faults.strikes
        for flaw in (MUTE, REJECTED, FAILING):
            if not self.images.bad and strikes(flaw):
                self.images.spoil(
                    self.rng.choice(list(self.share.values())), flaw, self.rng.uniform(300, 2400)
                )
        hosts = [host for host in batch.table.values() if batch.can_work(host) and host.machine.ours]
        if not hosts:
            return
        host = self.rng.choice(hosts)
        if strikes("daemon dies"):
            batch.kill_daemon(host.machine)
        elif strikes("host dropped"):
            batch.lose(host)
        elif strikes("machine restarted by somebody"):
            cloud.bounce(host.machine)
        elif not self.powers:
            self._mishap_of_a_watched_host(host)

    def _mishap_of_a_watched_host(self, host):
        batch, machine, strikes = self.batch, host.machine, self.world.faults.strikes
        if strikes("negotiator down"):
            batch.negotiator_back_at = self.kernel.time + self.rng.uniform(100, 600)
        elif strikes("scheduler keeps a host"):
            host.keep_alive = True
        elif host.state is HostState.UP and strikes("host cordoned by the site"):
            batch.cordon_for_repair(host)
        elif type(batch) is SelfJoining and not host.cut_off and strikes("host cut off"):
            host.cut_off = True
            self.kernel.after(self.rng.uniform(60, 900), lambda: setattr(host, "cut_off", False))
        elif machine.state is MachineState.RUNNING and strikes("host renamed"):
            machine.alias = f"renamed-{machine.id}-{len(machine.story)}.sim.test"
            self.world.cloud.enter(machine, MachineState.RUNNING)
            if self.rng.random() < 0.5:
                batch.lose(host)

    def _finish_repairs(self):
        """In the calm, the site opens the hosts that it cordoned, but none that nodetide is ending."""
        batch = self.batch
        if batch.waiting and self.world.host.health.held_machines:  # It answers the alarm, since jobs wait.
            for host in batch.table.values():
                host.keep_alive &= host.state not in (HostState.CORDONED, HostState.STARTING)
        if self.world.host.health.held_machines:
            self._give_up_held_machines()
            for job in batch.running:
                job.lingers = False
        if self.world.host.health.strays:
            self._give_up_nameless_machines()
        for host in batch.table.values() if batch.cordons else ():
            if batch.cordons.get(host.machine.id) != "the site's" or not batch.is_working(host):
                continue
            node = self.world.node_of(host.machine)
            is_wanted = node and node.state in ("ready", "claimed") and not node.drain
            if is_wanted and host.state is not HostState.DOWN:
                del batch.cordons[host.machine.id]
                if host.state is HostState.CORDONED:
                    host.state = HostState.UP

    def _give_up_held_machines(self):
        """The site returns one that is held by a dead namesake's mark, or is stopped while jobs wait."""
        world = self.world
        for machine in self.oracle.machines():
            node = world.node_of(machine)
            is_in_the_way = machine.state is MachineState.STOPPED and self.batch.waiting
            is_held = node and node.state == "claimed" and node.kept_by
            if is_held and (is_in_the_way or self._has_a_namesake_s_mark(machine)):
                with world.oracle.returning([machine.id], Owner.API, False):
                    world.admin.return_machines([machine.id])

    def _give_up_nameless_machines(self):
        """As the runbook says, the site ends an adopted stray that it finds in no host."""
        world, hosts = self.world, self.batch.table.values()
        for machine in self.oracle.machines():
            node = world.node_of(machine)
            is_nameless = node and node.stray and node.transitions[0].why == "adopted"
            has_waited = is_nameless and self.kernel.time - node.transitions[0].at > 600
            if has_waited and not any(host.machine is machine for host in hosts):
                with world.oracle.returning([machine.id], Owner.API, True):
                    world.admin.return_machines([machine.id], force=True)

    def _has_a_namesake_s_mark(self, machine):
        hosts = self.batch.table.values()
        return not any(host.machine is machine for host in hosts) and any(
            host.keep_alive and host.machine.address == machine.address for host in hosts
        )
