"""A pass over 50,000 machines, with the real store and EC2 provider, against the function's limits.

Its CPU time is measured, and stretched by the share of a core that the function's memory buys. To that are
added the time for which it would have nothing to do but wait, by the bill's assumed times for each call.
"""

import heapq
import itertools
import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from nodetide.local.blueprint import Blueprint
from nodetide.local.sandbox import dummy_credentials
from nodetide.model.machine import GONE
from nodetide.model.node import Node, node_id
from nodetide.model.record import changed, encode
from nodetide.model.request import Request
from nodetide.model.template import DEFAULT_PROVIDER
from nodetide.providers.ec2 import chains
from tests.benchmarks.bill.site import ACCOUNT, REGION, STACK
from tests.benchmarks.bill.usage import MB_A_VCPU, WAITS
from tests.benchmarks.floor import ROOT
from tests.benchmarks.passes import GROWN
from tests.benchmarks.passes.lives import COUNT
from tests.benchmarks.passes.table import ENDED, Stack
from tests.benchmarks.rows import Row
from tests.benchmarks.scale.services import IMAGE, Cloud, Table, serving
from tests.scenarios.hpcpack.certificates import LOOPBACK, issue

MACHINES = 50_000
READ_UNITS_A_SECOND = 3000  # Of one partition.
# With ten-hour lives, a tenth of the machines end in an hour. EC2 shows them for that long, and a crowded
# table keeps them for up to three.
HOURS_KEPT = 3
MACHINES_A_REQUEST = 10


class Charged(NamedTuple):
    cpu: float  # Seconds of the function's share of a core.
    cloud: float
    table: float
    megabytes: float

    @property
    def seconds(self):
        return self.cpu + self.cloud + self.table


def site(scheduler, machines):
    """At least so many machines run."""
    stack = Stack(scheduler, -(-machines // (COUNT - ENDED)) * COUNT, IMAGE)
    gone = (node_id(DEFAULT_PROVIDER, one.id) for one in stack.cloud.machines if one.state in GONE)
    ended, requests = stack.store.get_many(Node, gone).values(), stack.store.list(Request)
    records = [changed(n, id=f"{n.id}{hour}") for n in ended for hour in range(HOURS_KEPT - 1)]
    records += [
        changed(request, id=f"{request.id}-{n}", slurm_nodes=request.slurm_nodes[:MACHINES_A_REQUEST])
        for request in requests
        for n in range((COUNT + ENDED * (HOURS_KEPT - 1)) // MACHINES_A_REQUEST - 1)
    ]
    for record in records:
        stack.store.bodies[type(record)][record.id] = encode(record)
    return stack


def _idle(page_sizes, cpu_a_machine):
    """For how long the CPU has nothing to parse, while these chains of pages are followed at once."""
    assert len(page_sizes) <= chains.CALLS_AT_ONCE
    calls, arrivals, now, idle = itertools.count(1), [], 0.0, 0.0

    def ask(sizes):
        sent = max(now, (next(calls) - chains.BURST) / chains.PER_SECOND)
        heapq.heappush(arrivals, (sent + WAITS["cloud.list"] + sizes[0] * WAITS["machines_read"], sizes))

    for sizes in page_sizes:
        ask(sizes)
    while arrivals:
        at, (size, *rest) = heapq.heappop(arrivals)
        idle += max(0.0, at - now)
        now = max(now, at) + size * cpu_a_machine
        if rest:
            ask(rest)
    return idle


def _cloud_wait(cloud, parsing):
    """The listing begins as one chain, and its parts come after that."""
    each = parsing / sum(map(sum, cloud.chains.values()))
    parts = [sizes for pattern, sizes in cloud.chains.items() if pattern != "*"]
    return _idle([cloud.chains["*"]], each) + _idle(parts, each) + cloud.other_calls * WAITS["cloud.list"]


def _table_wait(counts):
    """As if the partition earned no units while a page is decoded."""
    waited = sum(counts[name] * WAITS[name] for name in ("calls", "items_read", "items_written"))
    return max(waited, counts["read_units"] / READ_UNITS_A_SECOND)


def measure(stack, function, parsing="own"):
    """Of the second pass of one process, so that it is warm, and holds whatever the first has left."""
    table, cloud = Table(stack.store.bodies), Cloud(stack.cloud.machines)
    with tempfile.TemporaryDirectory() as folder:
        server = issue(Path(folder), "aws", host=LOOPBACK)
        with serving(table, cloud, server.cert, server.key) as endpoint:
            given = {"STACK": STACK, "REGION": REGION, "ACCOUNT": ACCOUNT, "ENDPOINT": endpoint}
            environment = dummy_credentials() | {f"NODETIDE_{name}": value for name, value in given.items()}
            environment |= {"AWS_CA_BUNDLE": str(server.cert), "PYTHONPATH": str(ROOT), "HOME": folder}
            environment["MALLOC_ARENA_MAX"] = function.variables["MALLOC_ARENA_MAX"]
            command = [sys.executable, "-P", Path(__file__).with_name("function.py"), parsing]
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
            with subprocess.Popen(command, cwd=ROOT, env=environment, **pipes) as process:
                for number in (1, 2):
                    table.counts.clear()
                    cloud.chains.clear()
                    cloud.other_calls = 0
                    print(stack.time + number * function.period, file=process.stdin, flush=True)
                    result = json.loads(process.stdout.readline())
                process.stdin.close()
    assert sum(map(sum, cloud.chains.values())) >= len(cloud.machines)
    cpu, listing = (result[name] * max(1, MB_A_VCPU / function.memory) for name in ("cpu", "listing"))
    return Charged(cpu, _cloud_wait(cloud, listing), _table_wait(table.counts), result["megabytes"])


def rows(machines=MACHINES):
    [function] = (
        f for f in Blueprint(STACK, REGION, ACCOUNT, {}).functions() if f.name == "reconcile_status"
    )
    for scheduler in GROWN:
        own = measure(site(scheduler, machines), function)
        plain = 10 * measure(site(scheduler, machines // 10), function, "plain").seconds
        yield Row(
            f"A pass over {machines:,} machines on Lambda: {scheduler}",
            f"Within {function.period:.0f} s and {function.memory} MB",
            f"{own.seconds:.0f} s (CPU {own.cpu:.0f}, EC2 {own.cloud:.0f}, table {own.table:.0f}), "
            f"{own.megabytes:.0f} MB",
            own.seconds <= function.period and own.megabytes <= function.memory,
            baseline=f"Plain botocore, from a tenth: {plain:.0f} s",
            ratio=f"{own.seconds / plain:.2f}",
        )
