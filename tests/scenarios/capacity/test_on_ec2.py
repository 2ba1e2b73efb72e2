"""Templates from their files, through the real handlers and the SDK."""

import json
from collections import Counter

import pytest

from nodetide.client import Client
from nodetide.model.ending import EndReason
from nodetide.model.machine import MachineState
from nodetide.model.node import Node, Owner
from nodetide.model.pool import Pool
from nodetide.providers.ec2 import provider
from nodetide.schedulers.hostfactory.calls import CALLS
from nodetide.schedulers.slurm import power
from tests.scenarios.capacity.ec2 import instances, push
from tests.support.stack import stack as stack


def get(stack, count):
    request_id = stack.client.request("t", count)
    stack.settle(lambda: stack.client.status(request_id).done)
    assert stack.client.status(request_id).state == "complete"


def kinds(stack, *fields):
    return Counter(tuple(one.get(field) for field in fields) for one in instances(stack))


def test_a_fleet_file_launches_each_type_from_its_own_launch_template_and_subnet(stack, tmp_path):
    make = stack.cloud.client("ec2").create_launch_template
    make(LaunchTemplateName="intel", LaunchTemplateData={"ImageId": "ami-0abc"})
    arm = make(LaunchTemplateName="arm", LaunchTemplateData={"ImageId": "ami-0def"})["LaunchTemplate"]
    configs = [
        {
            "LaunchTemplateSpecification": {"LaunchTemplateName": "intel"},
            "Overrides": [{"InstanceType": "c5.2xlarge", "SubnetId": "subnet-b", "WeightedCapacity": 4}],
        },
        {
            "LaunchTemplateSpecification": {"LaunchTemplateId": arm["LaunchTemplateId"]},
            "Overrides": [{"InstanceType": "c6g.xlarge", "WeightedCapacity": 2}],
        },
    ]
    (tmp_path / "fleet.json").write_text(json.dumps({"LaunchTemplateConfigs": configs}))
    keys = {"ec2FleetConfig": "fleet.json", "onDemandTargetCapacityRatio": 0.5, "imageId": ""}
    push(stack, tmp_path, {"templateId": "t"} | keys)
    stack.cloud.sell_out("c5.2xlarge", market="spot")
    get(stack, 8)
    assert kinds(stack, "InstanceType", "ImageId", "SubnetId", "InstanceLifecycle") == {
        ("c5.2xlarge", "ami-0abc", "subnet-b", None): 1,
        ("c6g.xlarge", "ami-0def", "subnet-a", "spot"): 2,
    }


def test_a_reservation_is_filled_before_spot_and_counts_as_the_on_demand_share(stack, tmp_path):
    keys = {"priceType": "heterogeneous", "percentOnDemand": 25, "capacityReservationIds": "cr-1"}
    push(stack, tmp_path, {"templateId": "t"} | keys)
    get(stack, 6)
    assert kinds(stack, "CapacityReservationId", "InstanceLifecycle") == {
        ("cr-1", None): 4,
        (None, "spot"): 2,
    }


def test_a_launch_template_is_removed_an_hour_after_its_last_launch(stack, tmp_path, monkeypatch):
    monkeypatch.setattr(provider, "SPARE_FOR", -60)  # The cloud's clock cannot be put forward.
    push(stack, tmp_path, {"templateId": "t", "priceType": "spot"})
    get(stack, 1)
    left = []
    for seconds in (0, 3700):
        stack.ahead = seconds
        stack.tick("archive_history")
        left.append(len(stack.cloud.client("ec2").describe_launch_templates()["LaunchTemplates"]))
    assert left == [1, 0]
    assert kinds(stack, "InstanceLifecycle") == {("spot",): 1}


@pytest.mark.slow
def test_a_warm_machine_that_ec2_stops_again_was_refused(stack, tmp_path):
    push(
        stack,
        tmp_path,
        {"templateId": "t", "vmType": "c5.large, m5.large", "policy": {"warmPool": {"maxCount": 1}}},
    )
    get(stack, 1)
    stack.client.return_machines([instances(stack)[0]["InstanceId"]])
    stack.settle(lambda: stack.backend.store.list(Node)[0].machine.state is MachineState.STOPPED)
    stack.ahead = 300  # Past the stop call's lease.
    stack.cloud.sell_out("c5.large", late=True)
    stack.client.request("t", 1)
    stack.settle(lambda: instances(stack)[0]["StateReason"]["Code"] == "Server.InsufficientInstanceCapacity")
    stack.tick()
    stack.ahead += 600  # The cloud's clock stays behind, so its launch time proves nothing.
    stack.settle(lambda: any(node.reason is EndReason.REFUSED for node in stack.backend.store.list(Node)))
    assert stack.backend.store.get(Pool, "t").breaker.failures == 0


@pytest.mark.slow
def test_hostfactory_is_warned_before_a_capacity_block_ends_unless_it_is_extended(stack, tmp_path):
    ec2, scheduler = stack.cloud.client("ec2"), Client(stack.settings, owner=Owner.HOSTFACTORY)
    block = ec2.purchase_capacity_block(
        CapacityBlockOfferingId="c5.large/us-east-1a/1/120", InstancePlatform="Linux/UNIX"
    )["CapacityReservation"]["CapacityReservationId"]
    push(stack, tmp_path, {"templateId": "t", "capacityReservationIds": block})
    scheduler.request("t", 1)
    stack.settle(lambda: [node for node in stack.backend.store.list(Node) if node.ready_at])
    [node] = stack.backend.store.list(Node)
    hosts = {"machines": [{"name": node.name, "machineId": node.machine_id}]}

    def grace_minutes():
        CALLS["getReturnRequests"](scheduler, hosts)  # It claims the host.
        stack.deliver()
        stack.tick()
        return [
            round(one["gracePeriod"] / 60) for one in CALLS["getReturnRequests"](scheduler, hosts)["requests"]
        ]

    assert grace_minutes() == []
    stack.ahead = 61 * 60
    assert grace_minutes() == [90]  # By the scheduler's clock, which is not ahead.
    ec2.purchase_capacity_block_extension(
        CapacityBlockExtensionOfferingId="1440", CapacityReservationId=block
    )
    assert grace_minutes() == []


@pytest.mark.parametrize(
    "keys",
    [{}, {"subnetId": "subnet-a,subnet-b"}, {"priceType": "spot", "vmTypes": {"c5.large": 1, "m5.large": 1}}],
    ids=["RunInstances", "a fleet of one type", "a fleet in one zone"],
)
def test_a_job_of_three_nodes_buys_nothing_where_two_are_left(stack, tmp_path, keys):
    push(stack, tmp_path, {"templateId": "t"} | keys)
    stack.cloud.sell_out(left=2)
    slurm = Client(backend=stack.backend, owner=Owner.SLURM)
    for names, bought in ("abc", 0), ("de", 2):
        [request_id] = power.resume(slurm, "t", list(names), slurm.now(), together=True)
        stack.settle(lambda id=request_id: stack.client.status(id).done)
        assert len(instances(stack)) == bought
