"""A stack whose machines and jobs are written by the test, so that months pass in a few steps."""

import math
import random
from datetime import UTC, datetime

from nodetide.client import Client
from nodetide.model.errors import Unavailable
from nodetide.model.job_run import JobRun
from nodetide.model.money import MILLION, Bill, Billed, Charge, Price
from nodetide.model.node import Node, NodeState, Owner, Transition
from nodetide.model.record import changed
from nodetide.model.template import HOUR, ClusterPolicy, Policy, Template, TemplateSet
from nodetide.rules.money import standings
from nodetide.wiring import Backend
from nodetide.workflows import catalog, counting, spending
from nodetide.workflows.archive import mover
from nodetide.workflows.context import Context
from tests.scenarios.money.support import finance
from tests.simulation.memory import MemoryArchive, MemoryStore
from tests.support import job_runs
from tests.unit.rules import records

MARCH = datetime(2027, 3, 1, tzinfo=UTC).timestamp()  # A Monday.


def refuse(*_, **__):
    raise Unavailable("access denied")


class _Cloud:
    def tidy(self, in_use):
        pass


class History:
    def __init__(self, now=MARCH):
        self.now, self.store, self.archive = now, MemoryStore(), MemoryArchive()
        self.rng = random.Random(0)
        backend = Backend(store=self.store, queues={}, archive=self.archive)
        self.admin = Client(backend=backend, now=lambda: self.now, token=self.token)
        self.nodes, self.runs = {}, {}  # All that there have been, as they last were.

    def token(self):
        return f"{self.rng.getrandbits(128):032x}"

    def context(self, seconds=300):
        return Context(
            stack="lab",
            store=self.store,
            queues={},
            archive=self.archive,
            provider=lambda name: _Cloud(),
            dns=None,
            now=lambda: self.now,
            token=self.token,
            deadline=self.now + seconds,
            tick=60,
        )

    def push(self, *budgets, templates=("a", "b"), retention=2 * HOUR, **money):
        policy = Policy(history_retention=retention)
        named = {name: Template(name=name, policy=policy) for name in templates}
        cluster = ClusterPolicy(finance=finance(*budgets, **money))
        return self.admin.push_templates(
            TemplateSet(templates=named, policy=policy, cluster=cluster), yes=True
        )

    def wait(self, hours):
        self.now += round(hours * HOUR)

    def put(self, node):
        stored = self.store.get(Node, node.id)
        self.store.write([changed(node, version=stored.version if stored else 0)])
        self.nodes[node.id] = node
        return node.id

    def launch(self, price=1.0, template="a", account="default", owner=Owner.API):
        began = (Transition(self.now, NodeState.CLAIMED, ""),)
        fields = {"template": template, "account": account, "owner": owner, "transitions": began}
        node = records.claimed(f"i-{len(self.nodes)}", launched_at=self.now, request="", attempt="", **fields)
        return self.charge(self.put(changed(node, bill=Bill())), price)

    def charge(self, id, price, billed=Billed.RUNNING):
        charge = Charge(
            round(self.now), billed, None if price is None else Price(round(price * MILLION), 70_000)
        )
        self.nodes[id] = changed(self.nodes[id], bill=Bill(charges=(*self.nodes[id].bill.charges, charge)))
        whole, stored = self.nodes[id], self.store.get(Node, id)
        self.store.write([changed(stored, bill=changed(stored.bill, charges=(*stored.bill.charges, charge)))])
        return whole.id

    def move(self, id, *states):
        stored = self.store.get(Node, id)
        for state in states:
            stored, self.nodes[id] = stored.moved(state, self.now), self.nodes[id].moved(state, self.now)
        self.store.write([stored])

    def end(self, id):
        self.finish(*(run for run in self.runs.values() if run.node == id and run.until is None))
        self.move(self.charge(id, None, Billed.NOT), NodeState.TERMINATING, NodeState.TERMINATED)

    def used(self, hours, *details, **more):
        """A machine that runs for so long, and ends."""
        id = self.launch(*details, **more)
        self.wait(hours)
        self.end(id)
        return id

    def start(self, id, account, share=1.0):
        run = JobRun(Owner.SLURM, str(len(self.runs)), "ann", account, id, self.now, None, share)
        self.report(run)
        return run

    def finish(self, *runs):
        self.report(*(changed(run, until=self.now) for run in runs))

    def report(self, *runs):
        self.runs |= {run.key: run for run in runs}
        job_runs.stage(self.store, runs, self.now)

    def archive_history(self, seconds=300):
        mover.run(self.context(seconds))

    def count(self, **options):
        ctx = self.context(120)
        counting.in_pass(ctx, self.templates, ctx.store.list(Node), **options)
        return self.spent()

    @property
    def templates(self):
        return catalog.load(self.store)[1]

    def standings(self):
        money, spend = self.templates.cluster.finance, spending.stored(self.admin.store, self.templates)
        return {name: standings.at(one, money, spend, self.now) for name, one in money.budgets.items()}

    def spent(self):
        """By budget, in cents' precision. None for one that is yet to be counted."""
        return {name: one and round(one.spent / MILLION, 2) for name, one in self.standings().items()}

    def alive(self):
        return [id for id, node in self.nodes.items() if (node.ended_at or math.inf) > self.now]
