"""The five scripts as whole processes, beside the floor and the peer, on the embedded cloud."""

import io
import json
import tempfile
from pathlib import Path
from typing import NamedTuple

from nodetide.client import Client
from nodetide.local.cloud import EmbeddedCloud
from nodetide.local.deployment import Deployment
from nodetide.local.runtime import Log
from nodetide.local.sandbox import sandbox
from nodetide.schedulers.hostfactory.install import write_scripts
from tests.benchmarks.floor import floor, run
from tests.benchmarks.rows import Row, Spread, in_turns
from tests.benchmarks.scripts import works
from tests.benchmarks.scripts.peer import forget, peer

ROUNDS = 5
MORE_NODES = 10_000
# With RunInstances the peer calls a request complete at once, and repeats that its machines are pending.
PEER_RESULTS = ("succeed", "executing")


class Call(NamedTuple):
    cpu: float
    ec2_calls: int
    answer: dict


class Scripts:
    """A folder of the five, whoever wrote them."""

    def __init__(self, cloud, folder, environment):
        self.cloud, self.folder, self.environment = cloud, folder, environment

    def call(self, work):
        (file := self.folder / "input.json").write_text(json.dumps(work.document))
        start = len(self.cloud.calls)
        done = run([self.folder / f"{work.script}.sh", "-f", file], self.environment, self.folder.parent)
        if not work.is_right(answer := json.loads(done.stdout)):
            raise RuntimeError(f"{self.folder / work.script}.sh gave a wrong answer: {done.stdout[:2000]}")
        return Call(done.cpu, sum(call.service == "ec2" for call in self.cloud.calls[start:]), answer)


def _hosts(call):
    return [{key: m[key] for key in ("name", "machineId")} for m in call.answer["requests"][0]["machines"]]


def _peer_return(theirs, hosts):
    """Its answer is only an id, so the cloud is asked whether the work was done."""
    call = theirs.call(works.give_back(hosts))
    reply = theirs.cloud.client("ec2").describe_instances(
        InstanceIds=[hosts[0]["machineId"], hosts[-1]["machineId"]]
    )
    states = {machine["State"]["Name"] for found in reply["Reservations"] for machine in found["Instances"]}
    if not states <= {"shutting-down", "terminated"}:
        raise RuntimeError(f"machines that the peer returned are {states}")
    return call


def _peer_life(theirs):
    """Its five calls in the order of `small_works`, each made only when it is asked for."""
    forget(theirs.folder)
    yield theirs.call(works.templates())
    yield (launch := theirs.call(works.demand(works.SMALL)))
    yield (status := theirs.call(works.status([launch.answer["requestId"]], works.SMALL, PEER_RESULTS)))
    yield theirs.call(works.losses(_hosts(status)))
    yield _peer_return(theirs, _hosts(status))


def _small_rows(ours, theirs, table):
    small = works.small_works(table)
    taken = {work.script: [] for work in small}
    for _ in range(1 + ROUNDS):
        for work, peer_call in zip(small, _peer_life(theirs), strict=True):
            taken[work.script].append((peer_call.cpu, ours.call(work).cpu, floor()))
    for script, (_warming, *rounds) in taken.items():
        others, own, floors = map(Spread, zip(*rounds, strict=True))
        of_floor, of_peer = own.over(floors), own.over(others).median
        yield Row(
            work=f"{script}, small input",
            target="CPU at most 1.3 floors, and 1/3 of ORB's",
            figure=f"{own.median:.2f} s",
            met=of_floor.median <= 1.3 and of_peer <= 1 / 3,
            baseline=f"Floor {floors.median:.2f} s; ORB {others.median:.2f} s",
            ratio=f"{of_floor.median:.2f}; {of_peer:.2f}",
            data={"script": script, "floor": floors.median, "ours": own.median, "peer": others.median},
        )


def _peer_large(theirs):
    """One run each, since these take it minutes in all."""

    def launch(count):
        return theirs.call(works.demand(count)).answer["requestId"]

    forget(theirs.folder)
    twenty = theirs.call(works.status([launch(works.SMALL) for _ in range(20)], works.SMALL, PEER_RESULTS))
    forget(theirs.folder)
    thousand = theirs.call(works.status([launch(1000)], 1000, PEER_RESULTS))
    return {
        works.TWENTY: twenty,
        works.THOUSAND: thousand,
        works.HOSTS: theirs.call(works.losses(_hosts(thousand))),
        works.RETURN: _peer_return(theirs, _hosts(thousand)[:500]),
    }


def _large_row(ours, name, work, reads, peer_call):
    calls = []

    def own():
        calls.append(ours.call(work))
        return calls[-1].cpu

    times = in_turns(ROUNDS, own=own, floor=floor)
    ratio, ec2_calls = times["own"].over(times["floor"]), sum(call.ec2_calls for call in calls)
    few, many = (counts["read_units"] for counts in reads)
    return Row(
        work=name,
        target="At most 2 floors; no EC2 call; reads follow the input",
        figure=f"{times['own'].median:.2f} s, {few:,} read units"
        + f", {many:,} with {MORE_NODES:,} more nodes" * (few != many)
        + f", {ec2_calls} EC2 calls" * bool(ec2_calls),
        met=ratio.median <= 2 and not ec2_calls and few == many,
        baseline=f"Floor {times['floor'].median:.2f} s; ORB {peer_call.cpu:.1f} s",
        ratio=f"{ratio.median:.2f}; {times['own'].median / peer_call.cpu:.2g}",
    )


def rows():
    with tempfile.TemporaryDirectory() as name, sandbox(), EmbeddedCloud(boot_seconds=0) as cloud:
        directory = Path(name)
        deployment = Deployment(cloud, Log(io.StringIO()))
        write_scripts(directory / "nodetide", deployment.settings, deployment.environment)
        ours, table = Scripts(cloud, directory / "nodetide", {}), works.Table(Client(deployment.settings))
        with peer(cloud, directory / "peer") as (folder, environment):
            theirs = Scripts(cloud, folder, environment)
            yield from _small_rows(ours, theirs, table)
            peer_calls = _peer_large(theirs)
        reads = works.reads(MORE_NODES)
        for name, work in works.large_works(table).items():
            yield _large_row(ours, name, work, reads[name], peer_calls[name])
