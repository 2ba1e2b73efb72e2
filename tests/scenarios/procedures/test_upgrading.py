"""The documented upgrade, from the real release 04ec6e7: hosts first, and then the functions.

Each release runs in a process of its own, on one embedded cloud, and takes a step only when it is told to.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from nodetide.local.blueprint import project_root
from nodetide.model.checkup import RELEASE
from tests.scenarios.situations.support import instances
from tests.support.cloud import cloud as cloud

pytestmark = pytest.mark.slow

COMMIT = "04ec6e7"
MACHINE = {"maxNumber": 10, "imageId": "ami-1", "vmType": "m5.large", "price": 0.1}
MACHINE |= {"attributes": {"type": ["String", "X86_64"], "ncpus": ["Numeric", "2"]}}
TEMPLATES = {
    "policy": {"requestTimeout": "4m", "historyRetention": "4m", "idleTimeout": "2m"},
    "templates": [
        {"templateId": "plain", **MACHINE, "policy": {"maxLifetime": "4m", "warmPool": {"maxCount": 1}}},
        {"templateId": "paused", **MACHINE},
        {"templateId": "condor", **MACHINE},
        {"templateId": "later", **MACHINE},
    ],
}


class Release:
    def __init__(self, site, root, folder):
        self.site = site
        self.process = subprocess.Popen(
            [sys.executable, Path(__file__).with_name("release.py"), site.cloud.endpoint, folder / "log"],
            env=os.environ | {"PYTHONPATH": str(root / "shared")},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    def __call__(self, step, *arguments):
        print(json.dumps([self.site.ahead, step, *arguments]), file=self.process.stdin, flush=True)
        answer = self.process.stdout.readline()
        assert answer, f"{step} {arguments} failed, and the captured stderr says why"
        return json.loads(answer)


class Site:
    """`host` is the release on the schedulers' hosts, and `functions` are those that are running."""

    def __init__(self, cloud):
        self.cloud, self.ahead = cloud, 0.0
        self.host, self.functions = None, []
        self.held, self.asked = set(), []  # HostFactory's machines, and its open requests.
        self.hosts, self.waiting = {}, 0  # The agent's scheduler's.

    def command(self, line):
        return self.host("command", *line.split())

    def ask(self, template, count):
        demand = {"template": {"templateId": template, "machineCount": count}}
        self.asked.append(self.host("script", "requestMachines", demand)["requestId"])

    def give_back(self, machine):
        self.held.remove(machine)
        self.host("script", "requestReturnMachines", {"machines": [{"machineId": machine}]})

    def wait(self, minutes):
        for _ in range(minutes):
            self.ahead += 60
            self._hostfactory()
            self._agent()
            for release in self.functions:
                release("deliver")
                self.answers = release("tick")
            self.functions[-1]("deliver")
            states = self.states()
            working = {*self.held, *(id for id, host in self.hosts.items() if host["busy_cores"])}
            assert {states[id] for id in working} <= {"running"}

    def _hostfactory(self):
        for id in list(self.asked):
            (status,) = self.host("script", "getRequestStatus", {"requests": [{"requestId": id}]})["requests"]
            self.held |= {one["machineId"] for one in status["machines"] if one["result"] == "succeed"}
            if status["status"] != "running":
                assert status["status"] == "complete", status
                self.asked.remove(id)
        listed = {"machines": [{"machineId": id} for id in sorted(self.held)]}
        lost = self.host("script", "getReturnRequests", listed)["requests"]
        assert self.held.isdisjoint(one["machineId"] for one in lost)

    def _agent(self):
        for id, machine in instances(self.cloud).items():
            is_ours = {"Key": "nodetide:template", "Value": "condor"} in machine["Tags"]
            if machine["State"]["Name"] != "running":
                self.hosts.pop(id, None)
            elif is_ours and id not in self.hosts:
                name = machine["PrivateDnsName"]
                self.hosts[id] = {"id": id, "name": name, "state": "up", "cores": 2, "busy_cores": 2}
                self.waiting -= 1
        self.hosts = self.host("agent", self.hosts, self.waiting)

    def states(self):
        return {id: machine["State"]["Name"] for id, machine in instances(self.cloud).items()}


@pytest.fixture
def releases(cloud, tmp_path):
    command = ["git", "-C", project_root(), "archive", COMMIT, "shared", "functions", "template.yaml"]
    if (archive := subprocess.run(command, capture_output=True)).returncode:
        pytest.skip(f"the commit {COMMIT} is not in this checkout's history; run git fetch --unshallow")
    (tmp_path / "released").mkdir()
    subprocess.run(["tar", "-xC", tmp_path / "released"], input=archive.stdout, check=True)
    site, started = Site(cloud), []

    def start(root):
        started.append(Release(site, root, tmp_path))
        return started[-1]

    yield site, lambda: start(tmp_path / "released"), lambda: start(project_root())
    for release in started:
        release.process.kill()
        release.process.communicate()


def test_a_stack_with_running_machines_keeps_every_machine_and_all_its_history(releases, tmp_path):
    site, start_old, start_new = releases
    site.host, site.functions = (old := start_old()), [old]
    assert old("release") == "0.1.0"
    (file := tmp_path / "templates.json").write_text(json.dumps(TEMPLATES))
    site.command(f"templates push {file}")
    site.wait(1)
    site.ask("plain", 4)
    site.waiting = 3
    for line in ("plain 1", "paused 1 --ttl 6m", "plain 1 --ttl 6m --id kept"):
        site.command(f"request {line}")
    site.wait(4)
    (kept,) = (node["machine_id"] for node in site.command("status key-kept")["nodes"])
    site.command(f"keep-alive {kept}")
    site.command("pause paused --terminations")
    site.give_back(warm := min(site.held))
    site.wait(1)
    site.give_back(archived := min(site.held))
    site.wait(6)
    before, history = site.states(), site.command("history")
    assert (before[warm], before[archived], len(before), len(site.hosts)) == ("stopped", "terminated", 10, 3)
    assert archived not in {node["machine_id"] for node in site.command("nodes --all")}

    def past_costs():
        """Not of "later": the cloud's clock is behind, and dates its launch within this time."""
        past = f"report --since 2020-01-01 --until {history[-1]['began_at']} --template"
        return [site.command(f"{past} {name}")["total"] for name in ("plain", "paused", "condor")]

    costs = past_costs()
    assert all(total["cost"] > 0 for total in costs)

    # The hosts. The released functions serve them, and one host's job ends meanwhile.
    site.host = new = start_new()
    assert new("release") == RELEASE
    # A release may add keys.
    assert all(now.items() >= was.items() for now, was in zip(site.command("history"), history, strict=True))
    idle, *busy = site.hosts
    site.hosts[idle]["busy_cores"] = 0
    site.wait(3)
    assert site.states() == before and site.hosts[idle]["state"] == "up"

    # The deployment, during which both releases run, with a drain, a restart and a launch under way.
    site.ask("plain", 1)
    site.ask("later", 1)
    site.wait(1)
    assert site.hosts[idle]["state"] == "closed"
    site.functions = [new, old]
    site.wait(3)
    assert "cannot read a stored node" in old("tick")["reconcile_status"]  # It fails, and does not misread.
    site.functions = [new]
    site.wait(5)
    site.command("redrive --replay")
    site.wait(3)

    after = site.states()
    assert {id: after[id] for id in before} == before | {warm: "running", idle: "terminated"}
    assert len(after) == len(before) + 1 and len(site.held) == 4 and not site.asked
    now = {(entry["kind"], entry["id"]): entry for entry in site.command("history")}
    assert all((entry["kind"], entry["id"]) in now for entry in history)
    assert all(
        now[entry["kind"], entry["id"]].items() >= entry.items() for entry in history if entry["ended_at"]
    )
    file.write_text(json.dumps(TEMPLATES).replace('"price": 0.1', '"price": 0.7'))
    site.command(f"templates push {file}")
    site.wait(1)
    assert {node["price"] for node in site.command("nodes")} == {0.7}
    for total, earlier in zip(past_costs(), costs, strict=True):
        assert (total["cost"], total["hours"]) == (earlier["cost"], earlier["hours"])
        assert {name: total[name] for name in earlier} == pytest.approx(
            earlier, abs=1 / 3600
        )  # A busy interval that ends is rounded to seconds.
    assert {name for name, count in site.answers["reconcile_status"].items() if count} <= {
        "paused_terminations"
    }

    # What held the machines with a time to live was the pause and the mark, and all can still be ended.
    site.command(f"keep-alive --off {kept}")
    site.command("resume paused --terminations")
    site.wait(2)
    assert list(site.states().values()).count("terminated") == 4
    site.held.clear()
    for id in busy:
        site.hosts[id]["busy_cores"] = 0
    site.command("return --all --yes")
    site.wait(4)
    assert set(site.states().values()) == {"terminated"}
    assert site.command("redrive") == []
