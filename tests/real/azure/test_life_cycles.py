"""HostFactory's real scripts, the function app on Azurite, and a provider's mock, which has the last word."""

import json
from contextlib import ExitStack

import pytest

from nodetide import EndReason, NodeState
from nodetide.local.azure.azurite import running_azurite
from tests.e2e.support import demand, until
from tests.real.azure.site import AzureVms, CycleCloudNodes, Runner


@pytest.fixture(scope="module", params=[AzureVms, CycleCloudNodes], ids=["azure_vm", "cyclecloud"])
def site(request, tmp_path_factory):
    """Its tests leave no machine behind, so that they can share it."""
    folder = tmp_path_factory.mktemp("site")
    with ExitStack() as cleanup:
        cloud = request.param(folder, {"settleTime": "3s"}, cleanup)
        azurite = cleanup.enter_context(running_azurite(folder / "azurite.log"))
        arguments = ["--azurite", azurite, "--templates", cloud.file, "--tick", "1"]
        yield cloud, cleanup.enter_context(Runner(folder, *arguments, variables=cloud.variables))


def give_back(stack, machines):
    hosts = [{"name": machine["name"], "machineId": machine["machineId"]} for machine in machines]
    answer = stack.outcome(stack.script("requestReturnMachines", {"machines": hosts})["requestId"])
    assert answer["status"] == "complete"
    assert [machine["status"] for machine in answer["machines"]] == ["terminated"] * len(machines)


def test_machines_are_requested_claimed_and_returned(site):
    cloud, stack = site
    before = cloud.ever_launched()
    assert [t["templateId"] for t in stack.script("getAvailableTemplates", {})["templates"]] == [
        cloud.template
    ]

    answer = stack.outcome(stack.script("requestMachines", demand(cloud.template, 2))["requestId"])
    machines = answer["machines"]
    assert (answer["status"], [machine["result"] for machine in machines]) == ("complete", ["succeed"] * 2)
    assert len({machine["privateIpAddress"] for machine in machines}) == 2
    until(lambda: [node.state for node in stack.client.nodes()] == [NodeState.CLAIMED] * 2)
    assert (
        stack.script("getReturnRequests", {"machines": [{"name": m["name"]} for m in machines]})["requests"]
        == []
    )

    give_back(stack, machines)
    assert (cloud.billed(), cloud.ever_launched()) == ([], before + 2)
    assert [line for line in stack.log() if line.get("level") == "ERROR"] == []


def test_functions_killed_just_after_the_launch_neither_lose_a_machine_nor_launch_twice(site):
    """Azure takes a call for each VM. The rest of a launch cut short waits out its caller's minute."""
    (cloud, stack), count = site, 3
    before = cloud.ever_launched()
    cloud.after_next_launch(stack.kill)
    request_id = stack.script("requestMachines", demand(cloud.template, count))["requestId"]
    until(lambda: stack.process.poll() is not None)
    assert cloud.billed()

    answer = stack.start().outcome(request_id)
    assert (answer["status"], len(answer["machines"])) == ("complete", count)
    give_back(stack, answer["machines"])
    assert (cloud.billed(), cloud.ever_launched()) == ([], before + count)


def test_a_machine_whose_scheduler_died_just_after_the_launch_is_ended(site):
    cloud, stack = site
    document = json.loads(cloud.file.read_text())
    document["policy"]["claimTimeout"] = "2s"
    hasty = cloud.file.with_name(f"hasty_{cloud.file.name}")
    hasty.write_text(json.dumps(document))
    stack.client.push_templates(hasty)
    try:
        request_id = stack.script("requestMachines", demand(cloud.template, 1))["requestId"]
        [node] = until(
            lambda: [n for n in stack.client.nodes(ended=True) if n.request == request_id],
            lambda nodes: nodes and nodes[0].state is NodeState.TERMINATED,
        )
    finally:
        stack.client.push_templates(cloud.file)
    assert (node.reason, cloud.billed()) == (EndReason.UNCLAIMED, [])
