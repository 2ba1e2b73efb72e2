"""An agent's reports through the real queues, handlers and table, and what people are then shown."""

import json
import time

import pytest

from nodetide.cli.app import run
from nodetide.model.agent import Demand, HostReport, HostState, ReportPart
from nodetide.model.messages import Report
from nodetide.model.node import Owner
from nodetide.model.report_parts import in_parts
from tests.scenarios.stack.samples import TEMPLATES
from tests.support.cloud import cloud as cloud
from tests.support.stack import stack as stack


def report(stack, hosts=(), demand=()):
    now = time.time()
    blank = Report(
        sent_at=now, after=now, scheduler=Owner.HTCONDOR, report=str(now), interval=60, templates=("small",)
    )
    stack.client.send(*in_parts(blank, hosts, demand))
    stack.deliver()


def host(name):
    return HostReport(id=name, name=name, state=HostState.UP, cores=1)


@pytest.mark.slow
def test_a_report_of_10000_hosts_gets_through_the_queue_and_the_table(stack):
    stack.client.push_templates(TEMPLATES)
    hosts = [host(f"ip-10-0-{n // 250}-{n % 250}.eu-west-1.compute.internal") for n in range(10_000)]
    report(stack, hosts, [Demand(count=1)])
    assert len(stack.client.nodes()) == 1 and not stack.backend.store.list(ReportPart)


def test_gauges_unfit_jobs_and_clocks_are_shown(stack, capsys, monkeypatch):
    for name, value in stack.settings.environment().items():
        monkeypatch.setenv(name, value)

    def shown(*command):
        assert run(command) == 0
        return capsys.readouterr().out

    stack.client.push_templates(TEMPLATES)
    report(stack, demand=[Demand(count=1)])
    stack.settle(lambda: [node.state for node in stack.client.nodes()] == ["ready"])
    assert "left to boot and join" in shown("nodes")
    assert run(["nodes", "--template", "smal"]) == 0 and '"smal" does not exist' in capsys.readouterr().err
    report(stack, [host(stack.client.nodes()[0].name)], [Demand(count=3, cores=64, label="17.0")])
    [node] = json.loads(shown("nodes", "--json"))
    assert node["boot_left"] is None and 0 < node["idle_left"] <= 900
    assert ["17.0", "3", "64", "0", "0"] in map(str.split, shown("agent", "status").splitlines())

    stack.tick("reconcile_status")
    [gauges] = [line for line in stack.log() if line.get("Template") == "small"][-1:]
    assert (gauges["Scheduler"], gauges["Working"], gauges["WaitingDemand"]) == ("htcondor", 1, 0)
