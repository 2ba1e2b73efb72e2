"""Times a large stack's agent, and the taking of what it sends, each in a process of its own."""

import gc
import json
import math
import os
import pickle
import subprocess
import sys
import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path
from unittest import mock

from nodetide import commands
from nodetide.client import Client
from nodetide.model import messages
from nodetide.model.agent import Agent, HostState
from nodetide.model.job_run import JobBatch, JobRun, JournalProgress
from nodetide.model.node import Node
from nodetide.model.pool import Watch
from nodetide.model.record import changed, encode
from nodetide.model.sequences import grouped
from nodetide.model.template import DAY, HOUR
from nodetide.rules.demand.agents import matching
from nodetide.rules.jobs.journal import batch_id, in_batches
from nodetide.schedulers.agent import run_once
from nodetide.schedulers.htcondor.adapter import HTCondor
from nodetide.schedulers.slurm.adapter import Slurm
from nodetide.wiring import Backend
from nodetide.workflows.copies import Copies
from tests.benchmarks.floor import ROOT
from tests.benchmarks.passes import outputs
from tests.benchmarks.passes.lives import POLL, TEMPLATE
from tests.benchmarks.passes.table import Stack
from tests.benchmarks.rows import cpu_time
from tests.simulation.memory import MemoryArchive

ADAPTERS = {"Slurm": (Slurm, outputs.slurm), "HTCondor": (HTCondor, outputs.htcondor)}
JOB, EARLIER_JOBS = 0.73 * HOUR, 3  # As in the bill. The journal holds two to three hours.
STARTS = 44  # One job in so many has started since the last look.
STARTED = 1798185660  # Each startd, as in the captured ads.


def _built(scheduler, hosts, folder):
    """A stack with about so many hosts at work, and what its scheduler's commands print."""
    stack = Stack(scheduler, math.ceil(hosts / 90) * 100)
    now, nodes = stack.time, {node.id: node for node in stack.store.list(Node)}
    working = {
        id: host
        for id, host in matching.match(stack.hosts, nodes.values()).current.items()
        if host.state is HostState.UP
    }
    began, runs = [int(now - 100)] * len(working), []
    for job, (id, host) in enumerate(working.items(), outputs.FIRST_JOB):
        node, name = nodes[id], f"{outputs.SCHEDD}#{job}.0" if scheduler == "HTCondor" else str(job)
        if scheduler == "HTCondor":
            node = node.with_host(binding=changed(node.host.binding, host=f"{host.name}@{STARTED}"))
            stack.store.bodies[Node][id] = encode(node)
        run = JobRun(stack.owner, name, f"u{job % 50}", f"g{job % 10}", id, began[0], None, 1.0, 0, began[0])
        for back in range(EARLIER_JOBS, 0, -1):
            start = changed(run, job=f"{name}{back}", since=run.since - back * JOB - job % 97)
            runs += [start, changed(start, until=start.since + JOB)]
        runs += [run] * bool(job % STARTS)
    stack.store.bodies[JobBatch].clear()
    progress = JournalProgress(newest=(now - 60, now - 60), seen_at=now - 60, through=now - 60)
    for number, some in enumerate(in_batches(runs), 1):
        stack.store.write(
            [JobBatch(id=batch_id(stack.owner, number), stored_at=now, runs=some, progress=progress)]
        )
    stack.store.write([changed(stack.store.get(Watch, "current"), notices_since=now - DAY, last_pass=now)])
    printed = ADAPTERS[scheduler][1](list(working.values()), TEMPLATE, began, now, folder)
    stack.hosts, stack.cloud = [], None
    return stack, printed


def _rounds(scheduler, stack, printed):
    """Each looks at the jobs too, as one a minute does."""
    backend = Backend(store=stack.store, queues=stack.queues, archive=MemoryArchive())
    client, adapter = Client(owner=stack.owner, backend=backend, now=stack.now), ADAPTERS[scheduler][0]()
    client.keep_copies()
    seconds, sent = [], []
    with mock.patch.object(commands, "run", outputs.player(printed)):
        for _ in range(2):
            stack.time += POLL
            seconds.append(cpu_time(lambda: run_once(client, adapter, POLL)))
            letters, stack.queues["events"].letters = stack.queues["events"].letters, []
            sent.append([letter.body for letter in letters])
    return {"seconds": seconds}, sent


def _takes(scheduler, stack, sent):
    """The first round's messages find a cold function. The second's come twice, until it has its copies."""
    from tests.benchmarks.passes.timed import load_function

    _clients, copies, result = load_function(), Copies(stack.now), {"reports": [], "jobs": []}

    def take(own):
        for message in own:
            body = messages.encode(changed(message, sent_at=stack.time))
            stack.take([body], replace(stack.context(), copies=copies))

    for bodies in (*sent, sent[-1]):
        stack.time += POLL
        kinds = grouped(map(messages.decode, bodies), lambda one: isinstance(one, messages.Report))
        result["reports"].append(cpu_time(partial(take, kinds[True])))
        result["jobs"].append(cpu_time(partial(take, kinds[False])))
    agent = stack.store.get(Agent, stack.owner)
    assert agent.heard_at == stack.time
    return result | {"messages": len(kinds[True]), "working": agent.gauges[TEMPLATE].working}, None


def measure(scheduler, hosts):
    """The figures of the agent, and those of the function. Each process also holds the table, as bytes."""
    keys = dict.fromkeys(("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"), "testing")
    with tempfile.TemporaryDirectory() as folder:
        stack, given = _built(scheduler, hosts, folder)
        file = Path(folder, "work")
        for work in ("rounds", "takes"):
            file.write_bytes(pickle.dumps((scheduler, stack, given)))
            command = [sys.executable, "-m", __spec__.name, work, str(file)]
            yield json.loads(subprocess.check_output(command, cwd=ROOT, env=os.environ | keys))
            given = pickle.loads(file.read_bytes())


def _main(work, file):
    from tests.benchmarks.passes.timed import peak_megabytes

    with file.open("rb") as stream:
        arguments = pickle.load(stream)
    gc.collect()
    gc.freeze()
    result, made = {"rounds": _rounds, "takes": _takes}[work](*arguments)
    file.write_bytes(pickle.dumps(made))
    print(json.dumps(result | {"megabytes": peak_megabytes()}))


if __name__ == "__main__":
    _main(sys.argv[1], Path(sys.argv[2]))
