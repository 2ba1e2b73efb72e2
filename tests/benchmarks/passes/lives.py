"""One request of 100 machines, taken through the real workflows on the simulator's ports."""

import random
from dataclasses import replace

from nodetide.client import Client
from nodetide.model.agent import HostState
from nodetide.model.machine import Market, Traits
from nodetide.model.node import Node, NodeState, Owner
from nodetide.model.request import Attempt, Request, Return
from nodetide.model.template import HOUR, MINUTE, Policy, Template, TemplateSet
from nodetide.schedulers.agent import run_once
from nodetide.schedulers.hostfactory.calls import CALLS
from nodetide.schedulers.slurm import power
from tests.simulation.cloud import SimCloud
from tests.simulation.jobs.schedulers import CORES_A_UNIT, Host, Job, SelfJoining
from tests.simulation.jobs.slurm import PowerSaving
from tests.simulation.world import World
from tests.support.meters import MeteredStore

COUNT = 100
TEMPLATE = "c5-xlarge-ondemand"
ID_PREFIX = "i-0b7e41d9"
POLL = 20  # Seconds between a scheduler's calls, or an agent's rounds.


class LikeEc2(SimCloud):
    """Its ids, names and launch parameters are as long as EC2's and as hard to pack, since size is billed."""

    traits = Traits(labels=True)

    def prepare(self, template, order):
        return super().prepare(template, order) | {"user_data": random.Random(0).randbytes(2048).hex()}

    def _boot(self, machine, broken=False):
        if not machine.boots:
            del self.machines[machine.id]
            machine.id = f"{ID_PREFIX}{random.Random(machine.id).getrandbits(36):09x}"
            machine.alias = f"ip-{machine.address.replace('.', '-')}.eu-west-1.compute.internal"
            self.machines[machine.id] = machine
        super()._boot(machine, broken)

    def label(self, id, name):
        self.machines[id].tags["nodetide:host"] = name


class Life(World):
    def __init__(self, singly=False, retention=24 * HOUR, seed=0):
        super().__init__(seed, rates={}, cloud=LikeEc2)
        policy = Policy(history_retention=retention, idle_timeout=2 * MINUTE)
        template = Template(
            name=TEMPLATE,
            policy=policy,
            revision="9c1f5e07b3a8d264",
            spec={"zones": ["eu-west-1a"]},
            prices={"": {Market.ON_DEMAND: 0.192137}},
            stopped_price=0.012054,
            attributes={"ncpus": ("Numeric", str(CORES_A_UNIT))},
        )
        self.push(TemplateSet(templates={TEMPLATE: template}, policy=policy))
        self.kernel.run(MINUTE + 1)
        self.singly = singly
        if singly:
            receive = self.queues["events"].receive
            self.queues["events"].receive = lambda most, hide_for: receive(1, hide_for)
        self.meter = MeteredStore(self.backend.store)
        self.host.adapt = lambda ctx: replace(ctx, store=self.meter)
        backend = replace(self.direct, store=MeteredStore(self.store, self.meter.counts))
        self.client = Client(
            owner=self.owner, backend=backend, now=self.kernel.now, token=self.token, sleep=self.kernel.wait
        )

    def until(self, holds):
        for _ in range(300):
            if holds():
                return
            self.round()
            self.kernel.run(POLL)
        raise AssertionError("it never came to that")

    def wait(self, seconds):
        end = self.kernel.time + seconds
        self.until(lambda: self.kernel.time >= end)

    def count(self, state):
        return sum(node.state is state for node in self.store.list(Node))

    def is_archived(self):
        return not any(self.store.list(kind) for kind in (Node, Request, Attempt, Return))


class HostFactoryLife(Life):
    owner = Owner.HOSTFACTORY

    def start(self):
        self.held, self.open = {}, []
        self._ask("requestMachines", template={"templateId": TEMPLATE, "machineCount": COUNT})
        self.until(lambda: self.count(NodeState.CLAIMED) == COUNT)

    def work(self):
        self.wait(10 * MINUTE)

    def end(self, count):
        hosts = [self.held.pop(id) for id in list(self.held)[:count]]
        for some in [[host] for host in hosts] if self.singly else [hosts]:
            self._ask("requestReturnMachines", machines=some)
            self.kernel.run(1)
        self.until(lambda: self.count(NodeState.TERMINATED) == count)

    def _ask(self, call, **document):
        self.open.append({"requestId": CALLS[call](self.client, document)["requestId"]})

    def round(self):
        if self.open:
            answers = CALLS["getRequestStatus"](self.client, {"requests": self.open})["requests"]
            self.open = [{"requestId": one["requestId"]} for one in answers if one["status"] == "running"]
            self.held |= {
                machine["machineId"]: {"machineId": machine["machineId"], "name": machine["name"]}
                for one in answers
                for machine in one["machines"]
                if one["requestId"].startswith("req") and machine["result"] == "succeed"
            }
        CALLS["getReturnRequests"](self.client, {"machines": list(self.held.values())})

    def hosts(self):
        return []


class AgentLife(Life):
    owner = Owner.HTCONDOR
    scheduler = SelfJoining
    JOBS = 3

    def start(self):
        self.batch = self.scheduler(self)
        self._submit()

    def _submit(self):
        self.batch.waiting += [Job(CORES_A_UNIT, 24 * HOUR) for _ in range(COUNT)]
        self.until(lambda: not self.batch.waiting and self.count(NodeState.CLAIMED) == COUNT)
        self.wait(2 * MINUTE)

    def work(self):
        """Each machine is seen idle between its jobs, which costs more than if they came back to back."""
        for _ in range(self.JOBS - 1):
            self._finish(COUNT)
            self.wait(2 * POLL)
            self._submit()

    def _finish(self, count):
        for job in self.batch.running[:count]:
            job.ends_at = self.kernel.time

    def end(self, count):
        self._finish(count)
        self.until(lambda: self.count(NodeState.TERMINATED) == count)

    def round(self):
        self.batch.step()
        run_once(self.client, self.batch, POLL)

    def hosts(self):
        return self.batch.hosts()


class WholeBurst(PowerSaving):
    """Slurm with a name for each machine, which gives each program all the names that are due."""

    def __init__(self, world):
        super().__init__(world)
        self.user.client = world.client
        names = [f"{TEMPLATE}-{n}" for n in range(COUNT)]
        self.table = {name: Host(name, name, HostState.OFF) for name in names}

    def admit(self):
        self._due = []
        super().admit()
        power.suspend(self.user.client, self._due, self.kernel.time)

    def _power_down(self, host, timed_out=False):
        host.state, host.machine, host.since = HostState.OFF, None, self.kernel.time
        self._due.append(host.id)


class SlurmLife(AgentLife):
    owner = Owner.SLURM
    scheduler = WholeBurst


LIVES = {"HostFactory": HostFactoryLife, "HTCondor": AgentLife, "Slurm": SlurmLife}


def write_units(scheduler, singly, seed=0):
    """For each machine, all that the stack wrote from the request until its last record was archived."""
    with LIVES[scheduler](singly, retention=5 * MINUTE, seed=seed) as life:
        life.start()
        life.work()
        life.end(COUNT)
        life.until(life.is_archived)
        assert len(life.cloud.machines) == COUNT
        return life.meter.counts["write_units"] / COUNT
