"""What a push learns from EC2, through the real handlers on the embedded cloud."""

import json

import pytest

from nodetide.client import Client
from nodetide.model.checkup import Checkup
from nodetide.model.errors import BadInput
from nodetide.model.node import Owner
from nodetide.schedulers.hostfactory.calls import CALLS
from tests.scenarios.acting.support import stack as stack
from tests.scenarios.capacity.ec2 import PLAIN, instances
from tests.support.cloud import cloud as cloud
from tests.unit.cli.support import nodetide


@pytest.fixture
def file(tmp_path):
    def write(**templates):
        listed = [PLAIN | {"templateId": name} | own for name, own in templates.items()]
        (path := tmp_path / "templates.json").write_text(json.dumps({"templates": listed}))
        return path

    return write


def hostfactory(stack, call, **document):
    return CALLS[call](Client(stack.settings, owner=Owner.HOSTFACTORY), document)


def test_schedulers_are_told_the_size_of_the_type_where_the_attributes_are_silent(stack, file):
    path = file(
        gpu={"vmType": "g4dn.12xlarge"},
        arm={"vmType": "c6g.xlarge", "attributes": {"ncpus": 1, "mem": 2000}},
        cores={"vmType": "c5.2xlarge, m5.4xlarge", "cpuOptions": {"ThreadsPerCore": 1}},
    )
    refusal = nodetide("slurm", "config", path)
    assert (refusal.code, refusal.out) == (2, "")
    assert 'template "gpu" has no attribute ncpus' in refusal.err

    assert nodetide("templates", "push", path, "--json").json["warnings"] == []
    offered = hostfactory(stack, "getAvailableTemplates")["templates"]
    assert [{name: value for name, (_, value) in one["attributes"].items()} for one in offered] == [
        {"type": "X86_64", "ncpus": "48", "ncores": "24", "nram": "196608", "mem": "196608", "ngpus": "4"},
        {"type": "ARM64", "ncpus": "1", "nram": "2000", "mem": "2000"},
        {"type": "X86_64", "ncpus": "4", "ncores": "4", "nram": "16384", "mem": "16384"},
    ]
    lines = nodetide("slurm", "config").out
    assert "CPUs=48 Sockets=1 CoresPerSocket=24 ThreadsPerCore=2 RealMemory=181735 Gres=gpu:t4:4 " in lines
    assert (
        "NodeName=arm-[1-20] State=CLOUD CPUs=1 Sockets=1 CoresPerSocket=1 ThreadsPerCore=1 RealMemory=2000 F"
        in lines
    )
    assert (stack.client.push_templates(path, dry_run=True), stack.backend.store.list(Checkup)) == ([], [])

    asked = hostfactory(stack, "requestMachines", template={"templateId": "gpu", "machineCount": 1})
    stack.deliver()
    stack.settle(stack.client.nodes)
    [host] = hostfactory(stack, "getRequestStatus", requests=[asked])["requests"][0]["machines"]
    assert (host["ncores"], host["nthreads"]) == (24, 48)


def test_a_push_refuses_all_that_no_launch_could_do_and_changes_nothing(stack, file):
    for name in ("ami-0dead", "lost-key"):
        stack.cloud.forget(name)
    path = file(
        small={"imageId": "ami-0dead"},
        efa={"interfaceType": "efa"},
        key={"keyName": "lost-key"},
        disk={"rootDeviceVolumeSize": 1},
        away={"region": "eu-north-1"},
        big={"vmType": "c5.4xlarge", "policy": {"fallback": {"templates": ["little"]}}},
        little={},
    )
    before = stack.client.templates()
    with pytest.raises(BadInput) as caught:
        stack.client.push_templates(path)
    causes = (
        "ami-0dead",
        "takes 0 EFAs",
        "lost-key",
        "the image needs 8",
        "region is eu-north-1",
        "a unit has 2 CPUs, not 16",
    )
    for cause, problem in zip(causes, caught.value.problems, strict=True):
        assert cause in problem
    assert (stack.client.templates(), instances(stack)) == (before, [])


def test_a_bad_choice_beside_a_good_one_is_reported_and_so_is_a_template_that_is_turned_off(stack, file):
    stack.cloud.forget("m5.large")
    path = file(wide={"vmType": "m5.large, c5.large"}, off={"vmType": "m5.large", "maxNumber": 0})
    pushed = nodetide("templates", "push", path, "--json").json
    assert [warning.split(": ")[0] for warning in pushed["warnings"]] == ['template "wide"', 'template "off"']
    assert all("no machine type m5.large" in warning for warning in pushed["warnings"])
    assert pushed["templates"][0]["attributes"]["ncpus"] == ["Numeric", "2"]


def test_a_push_repeats_no_user_data_that_the_cloud_quotes(stack, file):
    line = "export PASSWORD=hunter2"
    stack.cloud.inject("RunInstances", status=400, code="InvalidParameterValue", message=line, times=None)
    result = nodetide("templates", "push", file(one={"userDataScript": f"#!/bin/sh\n{line}\n"}))
    assert "[secret]" in result.err and "hunter2" not in result.out + result.err
