"""The real handlers, as template.yaml deploys them, on metered ports in memory and a virtual clock."""

import logging
import math
import random
import time
from collections import Counter, defaultdict
from dataclasses import replace

from nodetide.client import Client
from nodetide.local.blueprint import Blueprint
from nodetide.local.runtime import Runtime
from nodetide.model import messages
from nodetide.model.machine import MachineState, Rate
from nodetide.model.messages import MachineEvent
from nodetide.model.price_sheet import PricePart, Quote
from nodetide.model.record import changed, encode
from nodetide.model.template import MINUTE, Policy, Template, TemplateSet
from nodetide.providers.ec2.provider import Ec2Provider
from nodetide.settings import Settings
from nodetide.wiring import Backend
from nodetide.workflows.copies import Copies
from nodetide.workflows.kept_templates import KeptTemplates
from tests.simulation.cloud import SimCloud
from tests.simulation.faults import Faults
from tests.simulation.kernel import Kernel
from tests.simulation.memory import MemoryArchive, MemoryQueue, MemoryStore
from tests.support.meters import KB, MeteredQueue, MeteredStore, metrics_in

STACK, REGION, ACCOUNT = "nodetide", "us-east-1", "123456789012"
TEMPLATE = "c5-xlarge"
SCHEDULER = "scheduler"  # Beside the functions' names, in `counts`.
LOG_LINE = 26  # The bytes that CloudWatch adds to each line.
USER_DATA = random.Random(0).randbytes(1024).hex()  # 2 KB, which packs no better than a script.


class Cloud(SimCloud):
    """Its ids and names are as long as EC2's, since units go by bytes."""

    launch_rate = Rate(batch=Ec2Provider.launch_rate.batch, burst=10_000, per_second=100)
    traits = Ec2Provider.traits

    def _make(self, *arguments, **options):
        publish, self.on_event = self.on_event, lambda machine: None  # No rule matches a pending machine.
        machine = super()._make(*arguments, **options)
        self.on_event = publish
        del self.machines[machine.id]
        machine.id = f"i-{self.rng.getrandbits(68):017x}"
        machine.alias = f"ip-{machine.address.replace('.', '-')}.ec2.internal"
        machine.story = [(at, changed(seen, id=machine.id, name=machine.name)) for at, seen in machine.story]
        self.machines[machine.id] = machine
        return machine

    def label(self, id, name):
        """The tag is never read."""

    def forget_lookups(self):
        """It keeps none."""

    def prices(self, template, part, types, currency):
        return Quote(amounts={name: {"": 877 if part is PricePart.VOLUMES else 170_000} for name in types})


class Port:
    """Counts a port's calls by method, and the CPU that its stand-in takes, which is not ours to pay for."""

    def __init__(self, port, name, counts):
        self._port, self._name, self._counts = port, name, counts

    def __getattr__(self, method):
        if not callable(found := getattr(self._port, method)):
            return found

        def call(*arguments, **options):
            began = time.thread_time()
            try:
                result = found(*arguments, **options)
            finally:
                self._counts["cpu"] -= time.thread_time() - began
            self._counts[f"{self._name}.{method}"] += 1
            if self._name == "cloud" and method in ("list", "find", "describe", "launch"):
                self._counts["machines_read"] += len(result.machines if method == "launch" else result)
            return result

        return call


class RemoteStore(MeteredStore):
    """The table as the scheduler's host reads it. `reply_bytes` are what DynamoDB sends for the items."""

    def _read(self, calls, records, units):
        super()._read(calls, records, units)
        for record in records.values() if isinstance(records, dict) else records:
            self._sent(record)

    def scan(self, kind, *, skip=None):
        return map(self._sent, super().scan(kind, skip=skip))

    def _sent(self, record):
        body = encode(record)
        self.counts["reply_bytes"] += len(body) + body.count(b'"') + len('{"body":{"S":""}},')
        return record


class Site:
    """`counts` has a Counter for each function and for the scheduler, and `metrics` each line's values."""

    def __init__(self, parameters={}):  # noqa: B006
        self.rng, self.kernel = random.Random(0), Kernel()
        self.blueprint = Blueprint(STACK, REGION, ACCOUNT, parameters)
        self.functions = self.blueprint.functions()
        self.cloud = Cloud(self.kernel, Faults(self.rng, self.kernel, {}))
        self.cloud.on_event = self._event
        self.store, self.archive = MemoryStore(self.rng), MemoryArchive()
        self.sources = {
            source.name.rpartition("-")[2]: (function, source)
            for function in self.functions
            for source in function.queues
        }
        self.queues = {name: MemoryQueue(self.kernel.now) for name in self.sources}
        self.counts, self.metrics = defaultdict(Counter), []
        self.metered, self._agents_templates = False, KeptTemplates(self.kernel.now)
        self._running, self._copies = None, defaultdict(lambda: Copies(self.kernel.now))
        settings = Settings(stack=STACK, region=REGION, account=ACCOUNT, endpoint="http://127.0.0.1:9")
        self._runtime = Runtime(settings=settings, log=self, adapt=self._context)
        # A short idleTimeout lets a machine's whole end fall inside the stretch that is counted.
        policy = Policy(idle_timeout=3 * MINUTE)
        shape = {"ncpus": ("Numeric", "2")}
        template = Template(
            name=TEMPLATE, policy=policy, revision="1", attributes=shape, spec={"image": USER_DATA}
        )
        self.client().push_templates(TemplateSet(templates={TEMPLATE: template}, policy=policy))

    def client(self, **options):
        self.counts[SCHEDULER]["clients"] += 1
        return Client(
            backend=self._backend(SCHEDULER),
            now=self.kernel.now,
            token=self._token,
            sleep=lambda _: self.deliver(),
            **options,
        )

    def agent_client(self, owner):
        """For one round. The agent keeps its copies, but is charged for new connections."""
        client = self.client(owner=owner)
        client.store.kept, client.store.copies = self._agents_templates, self._copies[SCHEDULER]
        return client

    def start_counting(self):
        """Every process lists the whole table anew, as it does each hour, and after a cold start."""
        self._copies.clear()
        self.counts.clear()
        self.metrics.clear()
        self.metered = True

    def total(self):
        return sum(self.counts.values(), Counter())

    def run(self, seconds, scheduler):
        """Timers that come less often than every ten minutes are left to `fire`."""
        for _ in range(int(seconds)):
            self.kernel.run(1)
            second = round(self.kernel.time)
            for function in self.functions:
                if function.period and function.period <= 10 * MINUTE and second % function.period == 0:
                    self.fire(function)
            scheduler.each_second(second)
            self.deliver()

    def deliver(self):
        for name in self.queues:
            self._deliver(name)

    def fire(self, function):
        self.counts[function.name]["ticks"] += 1
        self._invoke(function, {})

    def write(self, line, record):
        """The functions' log. Nothing fails here, or the bill would be that of a broken stack."""
        assert record is None or record.levelno < logging.ERROR, line
        self.counts[self._running.name]["log_bytes"] += len(line.encode()) + LOG_LINE
        if values := metrics_in(line):
            self.metrics.append(values)

    def _deliver(self, name):
        """While counting, each message has an invocation to itself: the dearest that Lambda can do."""
        function, source = self.sources[name]
        while batch := self.queues[name].receive(1 if self.metered else source.batch_size, MINUTE):
            records = [{"messageId": str(n), "body": letter.body} for n, letter in enumerate(batch)]
            assert not self._invoke(function, {"Records": records})["batchItemFailures"]
            size = sum(len(letter.body.encode()) for letter in batch)
            self.counts[function.name]["receives_and_deletes"] += math.ceil(size / (64 * KB)) + 1
            for letter in batch:
                self.queues[name].delete(letter)

    def _invoke(self, function, event):
        self._running, began = function, time.thread_time()
        answer = self._runtime.call(function, event)
        self.counts[function.name].update(invocations=1, cpu=time.thread_time() - began)
        return answer

    def _context(self, ctx):
        name = self._running.name
        backend, cloud = self._backend(name), Port(self.cloud, "cloud", self.counts[name])

        # Any of its instances may get the call: one for each batch that it takes at once, and its timer's.
        instances = sum(source.concurrency for source in self._running.queues) + bool(self._running.period)

        def sleep(seconds):
            self.counts[name]["slept"] += seconds
            self.kernel.run(math.ceil(seconds))

        return replace(
            ctx,
            store=backend.store,
            queues=backend.queues,
            archive=backend.archive,
            provider=lambda _: cloud,
            now=self.kernel.now,
            token=self._token,
            sleep=sleep,
            copies=self._copies[name, self.rng.randrange(instances)],
            deadline=self.kernel.time + self._running.timeout,
        )

    def _backend(self, user):
        if not self.metered:
            return Backend(store=self.store, queues=self.queues, archive=self.archive)
        counts = self.counts[user]
        meter = RemoteStore if user == SCHEDULER else MeteredStore
        return Backend(
            store=Port(meter(self.store, counts), "store", counts),
            queues={name: MeteredQueue(queue, counts) for name, queue in self.queues.items()},
            archive=Port(self.archive, "archive", counts),
        )

    def _event(self, machine, reclaim_at=None):
        if machine.state is not MachineState.PENDING:
            self.counts[SCHEDULER]["cloud_events"] += 1
            event = MachineEvent(sent_at=self.kernel.time, provider="ec2", machine=machine.id)
            self.queues["events"].send([messages.encode(event)])

    def _token(self):
        return f"{self.rng.getrandbits(128):032x}"
