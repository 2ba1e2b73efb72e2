"""A month of jobs. As a module, it fills a folder, or with options runs `cost` on it and measures that."""

import contextlib
import itertools
import json
import re
import sys
import time
from decimal import Decimal
from pathlib import Path
from unittest import mock

from nodetide.cli.app import run
from nodetide.cli.options import Session
from nodetide.client import Client
from nodetide.model import history
from nodetide.model.job_run import JobRun
from nodetide.model.money import MILLION, Bill, Billed, Charge, Price
from nodetide.model.node import NodeState, Owner, Transition
from nodetide.model.record import changed
from nodetide.model.template import DAY, HOUR
from nodetide.wiring import Backend
from tests.benchmarks.archive.records import START, FolderArchive, History
from tests.simulation.memory import MemoryStore
from tests.support import job_runs

HOURS = 720
JOBS_A_MACHINE = 45
PRICE = Price(170_000)


class Month:
    """Nine jobs in ten run on machines that live for an hour, and the tenth on one that runs all month."""

    def __init__(self, jobs):
        self.jobs, self.machines = jobs, jobs * 9 // 10 // JOBS_A_MACHINE
        self._usual = History(25, HOUR).node(0)

    @property
    def cost(self):
        return Decimal((self.machines + HOURS) * PRICE.running) / MILLION

    def node(self, name, since, until):
        steps = (Transition(since, NodeState.BOOTING, ""), Transition(until, NodeState.TERMINATED, ""))
        bill = Bill(charges=(Charge(since, Billed.RUNNING, PRICE), Charge(until, Billed.NOT, PRICE)))
        node = changed(self._usual, id=f"ec2/i-{name:017x}", owner=Owner.SLURM, transitions=steps, bill=bill)
        return node.with_machine(launched_at=since)

    def fill(self, archive):
        numbers, steady = itertools.count(), self.node(self.machines, START, START + HOURS * HOUR)

        def runs(node, count, since):
            for place, number in zip(range(count), numbers, strict=False):
                at = since + 120 + place * 2400 // count
                owners = f"user{number % 200}", f"account{number % 20}"
                yield JobRun(
                    Owner.SLURM, str(number), *owners, node.id, at, at + 600, 0.125, submitted=at - 60
                )

        for hour in range(HOURS):
            since = START + hour * HOUR
            nodes = [self.node(name, since, since + HOUR) for name in range(hour, self.machines, HOURS)]
            ran = [one for node in nodes for one in runs(node, JOBS_A_MACHINE, since)]
            ran += runs(steady, len(range(hour, self.jobs - self.machines * JOBS_A_MACHINE, HOURS)), since)
            job_runs.put_in_archive(archive, ran)
            if nodes := nodes + [steady] * (hour == HOURS - 1):
                archive.put(history.object_key(nodes, since, "0" * 12), history.pack(nodes))


def cost(archive, out, *options, since=START, until=START + HOURS * HOUR):
    client = Client(backend=Backend(store=MemoryStore(), queues={}, archive=archive), now=lambda: until + DAY)
    with mock.patch.object(Session, "client", lambda _: client), contextlib.redirect_stdout(out):
        assert run(["cost", "--since", f"{since:.0f}", "--until", f"{until:.0f}", *options]) == 0


def _measure(folder, month, options):
    began, path = time.process_time(), Path(folder, "out.txt")
    with path.open("w") as out:
        cost(FolderArchive(folder), out, *options)
    seconds = time.process_time() - began
    # Not ru_maxrss, which a process inherits from its parent.
    peak = re.search(r"VmHWM:\s*(\d+) kB", Path("/proc/self/status").read_text())
    pattern, count = (
        (r'"cost": ?([^,]+)', month.jobs) if "--json" in options else (r"^account\d+ +\S+ +(\S+)", 20)
    )
    with path.open() as lines:
        amounts = [
            Decimal(found[1].replace(",", "")) for line in lines if (found := re.search(pattern, line))
        ]
    adds_up = (len(amounts), sum(amounts)) == (count, month.cost)
    return {"seconds": seconds, "peak_mb": int(peak[1]) / 1024, "adds_up": adds_up}


if __name__ == "__main__":
    folder, jobs, *options = sys.argv[1:]
    month = Month(int(jobs))
    print(json.dumps(_measure(folder, month, options) if options else month.fill(FolderArchive(folder))))
