"""Loads on a deployed site: a large request's whole life, many small ones at once, and one with no timer."""

import contextlib
from collections import Counter
from typing import NamedTuple

from nodetide.model.errors import Unavailable
from nodetide.model.machine import MachineState
from nodetide.model.node import Node
from nodetide.model.request import Request
from tests.simulation.deployed import Deployed

POLL = 30  # Seconds between a scheduler's calls.


class Phase(NamedTuple):
    seconds: float  # From the scheduler's call to our last call to EC2.
    ideal: float  # What EC2's buckets alone would take.
    told: float  # Until the scheduler was told that it is complete.


class Burst(NamedTuple):
    launch: Phase
    ending: Phase
    handed_out: int
    left: int  # Machines that are not terminated.
    cloud: Counter
    table: Counter
    peak_reads: int  # Units in the busiest second.
    peak_writes: int
    launched: list  # Each launch call's seconds since the request, and the machines until then.


def burst(count, raised=1, seed=0, bucket=None):
    """A scheduler asks for machines, polls until it has them all, and gives them all back."""
    with Deployed(seed, raised=raised, bucket=bucket) as site:
        return site.play(lambda: _life(site, count), within=count + 3600)


def _life(site, count):
    cloud, kernel, launched, ended = site.cloud, site.kernel, [], []
    kernel.sleep(60 + site.rng.random() * 60)  # The stack has had its first pass.
    asked_at = kernel.time
    cloud.on_launch = lambda _: launched.append((kernel.time - asked_at, len(cloud.machines)))
    cloud.on_end = lambda *_: ended.append(kernel.time)
    machines = _completed(site, "requestMachines", {"template": {"templateId": "t", "machineCount": count}})
    hosts = [{"name": m["name"], "machineId": m["machineId"]} for m in machines if m["result"] == "succeed"]
    launch = Phase(launched[-1][0], cloud.launches.seconds_for(count), kernel.time - asked_at)
    kernel.sleep(2 * POLL)
    returned_at = kernel.time
    _completed(site, "requestReturnMachines", {"machines": hosts})
    return Burst(
        launch=launch,
        ending=Phase(ended[-1] - returned_at, cloud.endings.seconds_for(count), kernel.time - returned_at),
        handed_out=len(hosts),
        left=sum(machine.state is not MachineState.TERMINATED for machine in cloud.machines.values()),
        cloud=cloud.counts,
        table=site.partition.counts,
        peak_reads=max(site.partition.reads.spent.values()),
        peak_writes=max(site.partition.writes.spent.values()),
        launched=launched,
    )


def _completed(site, script, document):
    """Make a request, and return the machines of its last status."""
    asking = None
    while asking is None:
        with contextlib.suppress(Unavailable):
            asking = {"requests": [{"requestId": site.script(script, document)["requestId"]}]}
        site.kernel.sleep(POLL)
    while (answer := site.script("getRequestStatus", asking))["status"] == "running":
        site.kernel.sleep(POLL)
    return answer["requests"][0]["machines"]


class Crowd(NamedTuple):
    finished: int
    launched: int
    tries: float  # For each request: 1, and its share of every function's conflicts and throttled calls.
    throttled: int  # Calls that EC2 refused.
    seconds: float  # Until the last launch.


def crowd(requests, cap, seed=0, **options):
    """Requests for one machine each, all sent in the same instant."""
    with Deployed(seed, cap=cap, **options) as site:
        site.kernel.run(60)
        began, cloud, table = site.kernel.time, site.cloud, site.partition.counts
        for _ in range(requests):
            site.admin.request("t", 1)

        def finished():
            return sum(request.ended_at is not None for request in site.store.list(Request))

        while finished() < requests and site.kernel.time < began + 3600:
            site.kernel.run(5)
        return Crowd(
            finished=finished(),
            launched=len(cloud.machines),
            tries=1 + (table["conflicts"] + table["given_up"]) / requests,
            throttled=cloud.counts["throttled"],
            seconds=max(machine.launched_at for machine in cloud.machines.values()) - began,
        )


class Untimed(NamedTuple):
    to_launch: float  # Seconds from requestMachines to the first launch call.
    to_ready: list  # For each machine, seconds from its coming to run until its node is ready.
    reads: int  # Of the cloud.


def untimed(count, seed=0):
    """One request, on a stack whose timers have stopped."""
    with Deployed(seed) as site:
        site.kernel.run(61)
        site.host.ticking = set()
        site.kernel.run(10)
        cloud, began = site.cloud, site.kernel.time
        cloud.counts.clear()
        demand = {"template": {"templateId": "t", "machineCount": count}}
        site.play(lambda: site.script("requestMachines", demand), within=10)
        site.kernel.run(120)
        nodes = {node.machine_id: node for node in site.store.list(Node)}
        assert len(nodes) == count
        return Untimed(
            to_launch=min(machine.launched_at for machine in cloud.machines.values()) - began,
            to_ready=[nodes[id].ready_at - machine.story[-1][0] for id, machine in cloud.machines.items()],
            reads=cloud.counts["describe"] + cloud.counts["list"],
        )
