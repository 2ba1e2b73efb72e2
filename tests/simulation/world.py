"""One simulated site: the real functions, client and HostFactory calls, on ports that go wrong."""

import logging
import random

from nodetide.client import Client
from nodetide.model import messages
from nodetide.model.node import Node
from nodetide.model.price_sheet import PriceSheet
from nodetide.model.record import changed
from nodetide.model.template import TemplateSet
from nodetide.wiring import Backend
from tests.simulation.cloud import SimCloud
from tests.simulation.faults import Faults, Faulty
from tests.simulation.host import Host, SimQueue
from tests.simulation.kernel import EPOCH, Kernel
from tests.simulation.memory import MemoryArchive, MemoryDns, MemoryStore


class _Bugs(logging.Handler):
    def handle(self, record):
        Host.expected(record.exc_info[1] if record.exc_info else None)


class World:
    """Use it as a context manager. With `rates={}` nothing goes wrong unless a test makes it."""

    def __init__(self, seed=0, rates=None, tracing=False, has_dns=False, cloud=SimCloud, start=EPOCH):
        self.rng = random.Random(seed)
        self.has_own_partition = seed % 5 in (1, 3)  # The site's, in which Slurm powers no idle node down.
        self.kernel = Kernel(tracing, start)
        self.faults = Faults(self.rng, self.kernel, rates)
        self.templates = TemplateSet()
        self._history = None, []  # When it was read, and its entries.
        self.money = None  # Only some seeds have prices, accounts and budgets.

        # The ports themselves, for the judge and the operator.
        self.cloud = cloud(self.kernel, self.faults)
        self.set_aside = {}  # By kind and id: records as they were before they were garbled.
        self.store, self.archive = MemoryStore(self.rng), MemoryArchive()
        self.cloud.is_recorded = lambda machine: self.node_of(machine) is not None
        self.queues = {name: SimQueue(name, self) for name in ("requests", "events", "terminations")}
        self.dns = MemoryDns() if has_dns else None
        self.direct = Backend(store=self.store, queues=self.queues, archive=self.archive)
        self.admin = Client(
            backend=self.direct, now=self.kernel.now, token=self.token, sleep=self.kernel.wait
        )

        # And as the product meets them.
        self.provider = Faulty(self.cloud, "cloud", self.faults)
        self.other_providers = {}
        self.faulty_dns = self.dns and Faulty(self.dns, "dns", self.faults)
        self.backend = Backend(
            store=Faulty(self.store, "store", self.faults),
            queues={name: Faulty(queue, name, self.faults) for name, queue in self.queues.items()},
            archive=Faulty(self.archive, "archive", self.faults),
        )
        self.host = Host(self)

    def __enter__(self):
        log = logging.getLogger("nodetide")
        self._logging = log.level, log.handlers, log.propagate
        log.handlers, log.propagate = [_Bugs()], False
        log.setLevel(logging.ERROR)
        return self

    def __exit__(self, *_):
        self.kernel.close()
        log = logging.getLogger("nodetide")
        level, log.handlers, log.propagate = self._logging
        log.setLevel(level)

    def set_traits(self, **traits):
        self.provider.traits = self.cloud.traits = changed(self.cloud.traits, **traits)

    def peek(self, kind, id):
        """A record, even while the product cannot read it."""
        return self.store.tables[kind].get(id) or self.set_aside.get((kind, id))

    def repair_records(self):
        """An operator puts back what the product has not itself replaced."""
        for (kind, id), record in self.set_aside.items():
            if id in self.store.damaged[kind]:
                self.kernel.note(f"{record.kind} {id} IS REPAIRED")
                self.store.repair(record)
                if kind is PriceSheet and self.money:
                    self.money.tariffs.repaired(id)
        self.set_aside.clear()

    def final_history(self):
        """For the checks at the end, between which nothing is written unless time passes."""
        if self._history[0] != self.kernel.time:
            self._history = self.kernel.time, self.admin.history()
        return self._history[1]

    def node_of(self, machine):
        return self.peek(Node, machine.node_id)

    def token(self):
        return f"{self.rng.getrandbits(128):032x}"

    def push(self, templates):
        self.admin.push_templates(templates, yes=True)
        self.templates = templates

    def sent(self, kind):
        """Every message of this kind that was ever queued."""
        mark = f'"type":"{kind.__struct_config__.tag}"'
        return [messages.decode(body) for body in self.queues[kind.queue].sent if mark in body]
