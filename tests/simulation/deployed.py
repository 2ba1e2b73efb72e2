"""A site as template.yaml deploys it: Lambda's batches and concurrency, AWS's limits, and no faults."""

from functools import partial
from typing import NamedTuple

from nodetide.client import Client
from nodetide.local.blueprint import document
from nodetide.model.machine import MachineState
from nodetide.model.node import Owner
from nodetide.model.template import ClusterPolicy, Template, TemplateSet
from nodetide.schedulers.hostfactory.calls import CALLS
from nodetide.wiring import Backend
from tests.simulation.faults import Faulty
from tests.simulation.host import TICK, SimQueue
from tests.simulation.kernel import NEVER
from tests.simulation.limits import LimitedCloud, LimitedStore, Partition
from tests.simulation.memory import Letter
from tests.simulation.world import World

FUNCTIONS = {"requests": "CreateRequest", "events": "ReconcileStatus", "terminations": "TerminateNodes"}
USER_DATA = "#" * 8192  # Half of what EC2 allows.


class Trigger(NamedTuple):
    batch: int
    window: float
    concurrency: float
    timeout: float
    hide_for: float
    delay: float


def trigger(queue):
    """How template.yaml joins a queue to its function."""
    resources = document()["Resources"]
    function = resources[f"{FUNCTIONS[queue]}Function"]["Properties"]
    [source] = (event["Properties"] for event in function["Events"].values() if event["Type"] == "SQS")
    own = resources[f"{queue.title()}Queue"]["Properties"]
    return Trigger(
        batch=source["BatchSize"],
        window=20 if source.get("MaximumBatchingWindowInSeconds") else 0,  # With little traffic, at worst.
        concurrency=source["ScalingConfig"]["MaximumConcurrency"],
        timeout=function["Timeout"],
        hide_for=own["VisibilityTimeout"],
        delay=own.get("DelaySeconds", 0),
    )


class TriggeredQueue(SimQueue):
    def __init__(self, name, world, trigger):
        super().__init__(name, world)
        self.trigger = trigger
        self._running, self._gathering = 0, False

    def put(self, body, delay=0.0):
        self.letters.append(Letter(body, self.world.kernel.time + delay))
        self.world.kernel.after(delay, self._poll)

    def _poll(self):
        if self._gathering or self._running >= self.trigger.concurrency:
            return
        if due := sum(letter.due <= self.world.kernel.time for letter in self.letters):
            self._gathering = True
            self.world.kernel.after(self.trigger.window if due < self.trigger.batch else 0, self._invoke)

    def _invoke(self):
        self._gathering = False
        if batch := self.receive(self.trigger.batch, self.trigger.hide_for):
            self._running += 1
            self.world.kernel.spawn(self.name, partial(self._run, batch), self.trigger.timeout)
            self.world.kernel.after(self.trigger.hide_for, self._poll)
            self._poll()

    def _run(self, batch):
        try:
            self.world.host.deliver(self, batch)
        finally:
            self._running -= 1
            self.world.kernel.after(0, self._poll)


class Deployed(World):
    """It has one template, "t". `scaled_out` gives every message a function of its own, at once."""

    def __init__(self, seed=0, *, cap=None, raised=1, bucket=None, partitions=1, scaled_out=False):
        super().__init__(seed, rates={}, cloud=partial(LimitedCloud, raised=raised, bucket=bucket))
        for name in self.queues:
            free = {"batch": 1, "window": 0, "concurrency": NEVER} if scaled_out else {}
            self.queues[name] = TriggeredQueue(name, self, trigger(name)._replace(**free))
        self.partition = Partition(self.kernel, partitions)
        self.backend = self._backend(tries=4)
        self._scripts = Client(
            owner=Owner.HOSTFACTORY,
            backend=self._backend(tries=2),
            now=self.kernel.now,
            token=self.token,
            sleep=self.kernel.wait,
        )
        self.host.ticking = {"pass", "sweep"}
        self.host.gathering = TICK / 20
        # The stack's rule lets no event of a pending machine through.
        publish = self.cloud.on_event
        self.cloud.on_event = lambda machine: machine.state is MachineState.PENDING or publish(machine)
        # The simulated cloud puts the image into an attempt's parameters, as EC2 does the user data.
        template = Template(name="t", max_units=cap, revision="1", spec={"image": USER_DATA})
        cluster = ClusterPolicy(launch_rates={template.provider: bucket} if bucket else {})
        self.push(TemplateSet(templates={"t": template}, cluster=cluster))

    def _backend(self, tries):
        return Backend(
            store=Faulty(LimitedStore(self.store, self.partition, self.rng, tries), "store", self.faults),
            queues={name: Faulty(queue, name, self.faults) for name, queue in self.queues.items()},
            archive=self.archive,
        )

    def script(self, name, document):
        """One of HostFactory's calls. Only a process of the kernel can make it."""
        return CALLS[name](self._scripts, document)

    def play(self, user, within):
        """Run a process to its end, and return its result."""
        results, began = [], self.kernel.time
        self.kernel.spawn("user", lambda: results.append(user()))
        while not results:
            assert self.kernel.time - began < within, f"not over within {within} s"
            self.kernel.run(1)
        return results[0]
