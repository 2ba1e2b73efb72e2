import base64

import pytest

from nodetide.model.errors import Unavailable
from nodetide.model.machine import RefusalKind, Refused
from nodetide.providers.ec2.provider import Ec2Provider
from tests.contract.ec2.harness import Ec2Harness, tags_of
from tests.contract.libcloud.support import STACK


def test_a_subnet_group_and_key_may_be_given_by_name(ec2):
    client = ec2.cloud.client("ec2")
    subnet = client.describe_subnets(SubnetIds=["subnet-0000000b"])["Subnets"][0]
    client.create_tags(Resources=["subnet-0000000b"], Tags=[{"Key": "Name", "Value": "cluster"}])
    group = client.create_security_group(GroupName="mpi", Description="x", VpcId=subnet["VpcId"])["GroupId"]
    client.create_key_pair(KeyName="admin", KeyType="ed25519")
    keys = {"network": "cluster", "securityGroups": "mpi", "keyName": "admin"}
    [id] = ec2.running(environment={"A": "b&c=d é"}, **keys)
    [instance] = client.describe_instances(InstanceIds=[id])["Reservations"][0]["Instances"]
    data = client.describe_instance_attribute(InstanceId=id, Attribute="userData")["UserData"]["Value"]
    assert (instance["SubnetId"], instance["KeyName"]) == ("subnet-0000000b", "admin")
    assert [one["GroupId"] for one in instance["SecurityGroups"]] == [group]
    assert "export A='b&c=d é'" in base64.b64decode(data).decode()
    assert [one.name for one in ec2.provider.list()] == [instance["PrivateDnsName"]]


@pytest.mark.parametrize("key", ["size", "image", "network"])
def test_a_name_that_matches_nothing_is_refused(ec2, key):
    with pytest.raises(Refused, match="0 were found"):
        ec2.prepare(**{key: "nothing"})


def test_the_stack_s_own_ec2_provider_does_not_take_these_machines_for_its_own(ec2):
    ids = ec2.running()
    own = Ec2Provider(STACK, endpoint=ec2.cloud.endpoint)
    assert (own.list(), [one.ours for one in own.describe(ids)]) == ([], [False])


@pytest.mark.parametrize("body", ["", "<html>Sign in</html>", "<DescribeInstancesResponse/>"])
def test_a_reply_that_the_driver_would_take_for_an_empty_listing_is_a_failure(ec2, body):
    ec2.cloud.garble("DescribeInstances", body, times=2)
    with pytest.raises(Unavailable):
        ec2.provider.list()


@pytest.mark.parametrize(
    ("status", "code", "kind"),
    [
        (503, "RequestLimitExceeded", RefusalKind.TRANSIENT),
        (400, "VcpuLimitExceeded", RefusalKind.QUOTA),
        (400, "InvalidParameterValue", RefusalKind.PERMANENT),
    ],
)
def test_refusals_are_told_apart(ec2, status, code, kind):
    ec2.cloud.inject("RunInstances", status=status, code=code)
    assert [one.kind for one in ec2.launch().refusals] == [kind]


def test_a_replay_whose_listing_is_behind_launches_nothing_more(ec2):
    parameters = ec2.prepare()
    [first] = ec2.provider.launch(parameters).machines
    ec2.cloud.shorten_listing()
    assert [one.id for one in ec2.provider.launch(parameters).machines] == [first.id]


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({}, ("alias/aws/ebs", "required", False, 0)),
        (
            {"network": None, "securityGroups": "default", "kmsKeyId": "alias/grid"},
            ("alias/grid", "required", False, 0),
        ),
        ({"createArgs": {"ex_assign_public_ip": True}}, ("alias/aws/ebs", "required", True, 0)),
        (
            {
                "encrypted": False,
                "metadataOptions": {"HttpTokens": "optional"},
                "publicAddress": True,
                "keepVolumes": True,
            },
            (None, "optional", True, 1),
        ),
    ],
)
def test_a_launch_is_safe_and_leaves_nothing_unless_the_template_says_otherwise(ec2, keys, expected):
    aws = Ec2Harness(ec2.cloud)
    aws.ec2.modify_subnet_attribute(SubnetId="subnet-a", MapPublicIpOnLaunch={"Value": True})
    sticky = [{"DeviceName": "/dev/xvda", "Ebs": {"VolumeSize": 8, "DeleteOnTermination": False}}]
    image = aws.ec2.register_image(Name="sticky", BlockDeviceMappings=sticky)["ImageId"]
    ids = ec2.running(image=image, instanceTags={"team": "hpc"}, **keys)
    [instance], [interface] = aws.instances(), aws.ec2.describe_network_interfaces()["NetworkInterfaces"]
    [volume] = aws.volumes(instance).values()
    assert tags_of(volume)["team"] == tags_of({"Tags": interface["TagSet"]})["team"] == "hpc"
    ec2.provider.terminate(ids)
    left = len(aws.ec2.describe_volumes()["Volumes"])
    tokens = instance["MetadataOptions"]["HttpTokens"]
    assert (volume.get("KmsKeyId"), tokens, "PublicIpAddress" in instance, left) == expected


def test_a_template_that_was_stored_before_the_safe_defaults_keeps_its_settings(ec2):
    parameters = ec2.prepare(network=None)
    del parameters["spec"]["safe_defaults"]
    ec2.provider.launch(parameters)
    [instance] = (aws := Ec2Harness(ec2.cloud)).instances()
    assert (instance["MetadataOptions"]["HttpTokens"], "PublicIpAddress" in instance) == ("optional", True)
    assert not aws.volumes(instance)["/dev/xvda"]["Encrypted"]


def test_a_machine_with_no_ipv4_address_is_known_by_its_ipv6_one(ec2):
    ec2.running(network=(aws := Ec2Harness(ec2.cloud)).ipv6_only_subnet())
    assert [one.address for one in ec2.provider.list()] == [aws.instances()[0]["Ipv6Address"]]


def test_a_shutdown_from_within_is_told_from_a_stop(ec2):
    [own], [other] = ec2.running(), ec2.running()
    ec2.cloud.power_off(own)
    ec2.provider.stop([other])
    assert {one.id: one.shutdown for one in ec2.provider.list()} == {own: "within", other: None}
