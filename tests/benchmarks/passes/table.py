"""A large stack, made of renamed copies of the records that one request of 100 really left."""

import re
import uuid
from collections import Counter, defaultdict
from dataclasses import replace
from functools import cache
from types import SimpleNamespace

import msgspec

from nodetide.backends import records
from nodetide.client import Client
from nodetide.model import ids, messages
from nodetide.model.agent import HostReport, PowerState
from nodetide.model.change_notice import ChangeNotice
from nodetide.model.errors import Conflict
from nodetide.model.machine import Machine, Rate, Traits
from nodetide.model.names import Name
from nodetide.model.node import Node
from nodetide.model.pool import Pool
from nodetide.model.record import changed, decode, encode
from nodetide.model.request import Attempt, Request, Return
from nodetide.model.template import MINUTE
from nodetide.ports import readable
from nodetide.schedulers.agent import run_once
from nodetide.wiring import Backend
from nodetide.workflows import reconcile, terminate
from nodetide.workflows.context import Context
from tests.benchmarks.passes.lives import COUNT, ID_PREFIX, LIVES, POLL, TEMPLATE
from tests.simulation.host import TICK
from tests.simulation.memory import MemoryArchive, MemoryQueue
from tests.support.meters import MeteredStore

ENDED = 10  # Of each hundred. They await archival, and the cloud still shows them.
COPIED = (Node, Request, Attempt, Return, PowerState)


class BytesStore:
    """It keeps the stored form, and decodes it at every read, as a real store does."""

    def __init__(self):
        self.bodies = defaultdict(dict)

    def get(self, kind, id):
        body = self.bodies[kind].get(id)
        return body and decode(kind, body)

    def get_many(self, kind, ids, *, skip=None):
        return {record.id: record for record in self._read(kind, filter(self.bodies[kind].get, ids), skip)}

    def list(self, kind, prefix="", *, skip=None):
        bodies = self.bodies[kind]
        found = [id for id in bodies if id.startswith(prefix)] if prefix else bodies
        return list(self._read(kind, sorted(found), skip))

    def scan(self, kind, *, skip=None):
        return self._read(kind, sorted(self.bodies[kind]), skip)

    def _read(self, kind, ids, skip):
        bodies = self.bodies[kind]
        return readable((records.read(kind, id, bodies[id]) for id in ids), skip)

    def write(self, put=(), delete=()):
        for record in (*put, *delete):
            stored = self.get(type(record), record.id)
            if record.version != (stored.version if stored else 0):
                raise Conflict(f"{record.kind} {record.id} has changed")
        for record in put:
            self.bodies[type(record)][record.id] = encode(changed(record, version=record.version + 1))
        for record in delete:
            del self.bodies[type(record)][record.id]


class ReadyCloud:
    """Its listing is made beforehand, so that none of a pass's time is the provider's."""

    traits = Traits(labels=True)
    terminate_rate = Rate(batch=1000, burst=10**6, per_second=10**6)

    def __init__(self):
        self.machines, self.calls, self.ended = [], Counter(), 0

    def list(self):
        self.calls["list"] += 1
        return self.machines

    def describe(self, ids):
        self.calls["describe"] += 1
        wanted = set(ids)
        return [machine for machine in self.machines if machine.id in wanted]

    def terminate(self, ids):
        self.calls["terminate"] += 1
        self.ended += len(ids)


@cache
def _original(scheduler):
    with LIVES[scheduler]() as life:
        life.start()
        life.end(ENDED)
        life.wait(3 * MINUTE)
        records = {kind: list(table.values()) for kind, table in life.store.tables.items()}
        records.pop(ChangeNotice, None)  # As in a stack that has been quiet for some minutes more.
        return records, life.cloud.list(), life.hosts(), life.kernel.time


def _renamer(copy, request_ids):
    """Every id, name and address becomes another of about its length."""
    network = (127, 1 + copy // 250, copy % 250)
    names = {
        "127.1.0.": "{}.{}.{}.".format(*network),
        "-127-1-0-": "-{}-{}-{}-".format(*network),
        '"host-': f'"host-{copy}-',
        f'"{TEMPLATE}-': f'"{TEMPLATE}-{copy}-',
    }
    names |= {id: ids.timed_id(id[:3], ids.created_at(id), f"{copy:05x}{id[-9:-4]}") for id in request_ids}

    def renamed(values, kind):
        # An id ends with the copy's number, so that the last digits are as evenly spread as EC2's.
        text = re.sub(rf"{ID_PREFIX}(\w+)", rf"i-\g<1>{copy:08x}", msgspec.json.encode(values).decode())
        for old, new in names.items():
            text = text.replace(old, new)
        return msgspec.json.decode(text, type=list[kind])

    return renamed


class Stack:
    def __init__(self, scheduler, nodes, image=""):
        records, machines, hosts, self.time = _original(scheduler)
        records = records | {Node: [node.with_machine(image=image) for node in records[Node]]}
        self.owner, self.store, self.cloud, self.hosts = (
            LIVES[scheduler].owner,
            BytesStore(),
            ReadyCloud(),
            [],
        )
        self.queues = {name: MemoryQueue(self.now) for name in ("requests", "events", "terminations")}
        copies = nodes // COUNT
        request_ids = {r.id.partition("/")[0] for kind in (Request, Return) for r in records.get(kind, ())}
        for copy in range(copies):
            renamed = _renamer(copy, request_ids)
            self._put(record for kind in COPIED for record in renamed(records.get(kind, []), kind))
            self.cloud.machines += renamed(machines, Machine)
            self.hosts += renamed(hosts, HostReport)
        self._put(record for kind in records.keys() - {*COPIED} for record in records[kind])
        self._put(changed(pool, used=pool.used * copies) for pool in records[Pool])
        assert len(self.store.bodies[Node]) == len(self.cloud.machines) == nodes

    def _put(self, records):
        for record in records:
            self.store.bodies[type(record)][record.id] = encode(record)

    def now(self):
        return self.time

    def context(self):
        return Context(
            stack="lab",
            store=self.store,
            queues=self.queues,
            archive=MemoryArchive(),
            provider=lambda name: self.cloud,
            dns=None,
            now=self.now,
            token=lambda: uuid.uuid4().hex,
            deadline=self.time + 120,
            tick=TICK,
        )

    def run_pass(self, ctx=None):
        """All that the handler does on a timer, but for printing the metrics."""
        self.time += TICK
        ctx = ctx or self.context()
        health = reconcile.run_pass(ctx)
        list(reconcile.gauges(ctx))
        assert not health.failures

    def next_report(self):
        """The messages that the real agent sends."""
        self.time += POLL
        backend = Backend(store=self.store, queues=self.queues, archive=MemoryArchive())
        scheduler = SimpleNamespace(
            owner=self.owner,
            hosts=lambda: self.hosts,
            names=lambda: [Name(host, TEMPLATE) for host in self.hosts],
            demand=lambda _: [],
            waiting_jobs=list,
            **dict.fromkeys(("shield", "open", "power_up", "keep_up", "restore"), lambda _: None),
            shielded=lambda: (),
            rationing=SimpleNamespace(withhold=lambda _: ()),
        )
        run_once(Client(owner=self.owner, backend=backend, now=self.now), scheduler, POLL)
        letters, self.queues["events"].letters = self.queues["events"].letters, []
        return [letter.body for letter in letters]

    def take(self, bodies, ctx=None):
        errors = reconcile.handle_events(ctx or self.context(), [messages.decode(body) for body in bodies])
        assert not any(errors), errors

    def counted(self, work):
        """What `work(ctx)` asks of the table and the provider."""
        meter, before = MeteredStore(self.store), self.cloud.calls.copy()
        work(replace(self.context(), store=meter))
        return meter.counts + (self.cloud.calls - before)


def quiet_pass(scheduler, nodes):
    stack = Stack(scheduler, nodes)
    return stack.counted(stack.run_pass)


def quiet_sweep(scheduler, nodes):
    return Stack(scheduler, nodes).counted(terminate.sweep)


def quiet_report(scheduler, nodes):
    stack = Stack(scheduler, nodes)
    stack.run_pass()
    bodies, before = stack.next_report(), dict(stack.store.bodies[Node])
    counts = stack.counted(lambda ctx: stack.take(bodies, ctx))
    assert stack.store.bodies[Node] == before
    return counts + Counter(parts=len(bodies))
