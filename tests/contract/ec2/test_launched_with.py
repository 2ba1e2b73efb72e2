"""What a machine is launched with, and what is left of it, by RunInstances and by a fleet alike."""

import base64
import time

import pytest
from moto.ec2.models import ec2_backends

from nodetide.local.cloud import actions
from nodetide.model.machine import Market, Order, Placement, Refused, Tag
from nodetide.model.record import changed
from nodetide.providers import safety
from nodetide.providers.ec2.settings import Ec2Spec
from tests.contract.ec2.harness import HPC, IMAGE, LARGE, SMALL, STACK, tags_of

FOUR_CARDS = [
    {"NetworkCardIndex": card, "DeviceIndex": min(card, 1), "InterfaceType": "efa"} for card in range(4)
]
TOKENLESS = "#!/bin/sh\ncurl http://169.254.169.254/latest/meta-data/instance-id\n"


@pytest.fixture
def pushed(template):
    return lambda **settings: template(safe_defaults=True, **settings)


def sticky_image(aws):
    mappings = [
        {"DeviceName": device, "Ebs": {"VolumeSize": 30, "DeleteOnTermination": False, "Encrypted": False}}
        for device in ("/dev/sda1", "/dev/sdb")
    ]
    mappings.append({"DeviceName": "/dev/sdz", "VirtualName": "ephemeral0"})
    made = aws.ec2.register_image(Name="sticky", RootDeviceName="/dev/sda1", BlockDeviceMappings=mappings)
    return made["ImageId"]


def left_after_ending(aws, instance):
    aws.provider.terminate([instance["InstanceId"]])
    assert [one["State"]["Name"] for one in aws.instances()] == ["terminated"]
    return aws.ec2.describe_volumes()["Volumes"] + aws.ec2.describe_network_interfaces()["NetworkInterfaces"]


def public_subnet(aws):
    aws.ec2.modify_subnet_attribute(SubnetId="subnet-a", MapPublicIpOnLaunch={"Value": True})


def cards(instance):
    return sorted(instance["NetworkInterfaces"], key=lambda one: one["Attachment"]["NetworkCardIndex"])


def groups(interface):
    return [group["GroupId"] for group in interface["Groups"]]


def test_the_cloud_leaves_what_an_image_marks_to_stay(aws):
    left = left_after_ending(aws, {"InstanceId": aws.stranger(ImageId=sticky_image(aws))})
    assert [volume["Size"] for volume in left] == [30, 30]


def test_nothing_that_an_image_or_a_launch_template_passes_down_stays_or_protects(aws, template):
    theirs = aws.launch_template(
        DisableApiTermination=True,
        DisableApiStop=True,
        InstanceMarketOptions={"MarketType": "spot", "SpotOptions": {"SpotInstanceType": "persistent"}},
        BlockDeviceMappings=[
            {"DeviceName": "/dev/sdc", "Ebs": {"VolumeSize": 9, "DeleteOnTermination": False}}
        ],
        NetworkInterfaces=[card | {"DeleteOnTermination": False} for card in FOUR_CARDS],
    )
    instance = aws.one(template(HPC, image_id=sticky_image(aws), launch_template_id=theirs))
    assert sorted(aws.volumes(instance)) == ["/dev/sda1", "/dev/sdb", "/dev/sdc"]
    assert left_after_ending(aws, instance) == []


def test_a_launch_template_that_is_named_in_the_call_protects_nothing(aws):
    theirs = aws.launch_template(
        DisableApiStop=True, BlockDeviceMappings=[{"DeviceName": "/dev/sdb", "NoDevice": ""}]
    )
    instance = aws.one(aws.template(image_id=sticky_image(aws), launch_template_id=theirs))
    assert (tags_of(instance)["aws:ec2launchtemplate:id"], [*aws.volumes(instance)]) == (
        theirs,
        ["/dev/sda1"],
    )
    assert left_after_ending(aws, instance) == []


@pytest.mark.slow
def test_a_spot_machine_inherits_no_way_to_stop_and_come_back(aws):
    theirs = aws.launch_template(
        HibernationOptions={"Configured": True}, InstanceInitiatedShutdownBehavior="stop"
    )
    aws.one(aws.template(spot=True, launch_template_id=theirs))
    (ours,) = {one["LaunchTemplateId"] for one in aws.ec2.describe_launch_templates()["LaunchTemplates"]} - {
        theirs
    }
    (version,) = aws.ec2.describe_launch_template_versions(LaunchTemplateId=ours)["LaunchTemplateVersions"]
    assert not version["LaunchTemplateData"].keys() & {
        "HibernationOptions",
        "InstanceInitiatedShutdownBehavior",
    }


@pytest.mark.slow
def test_keep_volumes_keeps_only_those_that_are_marked(aws, pushed):
    theirs = aws.launch_template(
        BlockDeviceMappings=[
            {"DeviceName": "/dev/sdb", "Ebs": {"DeleteOnTermination": True}},
            {"DeviceName": "/dev/sdc", "Ebs": {"VolumeSize": 9}},
        ]
    )
    chosen = pushed(
        image_id=sticky_image(aws), launch_template_id=theirs, keep_volumes=True, root_volume_size=50
    )
    (kept,) = left_after_ending(aws, aws.one(chosen))
    assert (kept["Size"], tags_of(kept)[Tag.STACK]) == (50, STACK)


@pytest.mark.slow
def test_an_interface_that_existed_before_is_left_as_it_was(aws, pushed):
    own = aws.ec2.create_network_interface(SubnetId="subnet-a")["NetworkInterface"]["NetworkInterfaceId"]
    theirs = aws.launch_template(NetworkInterfaces=[{"DeviceIndex": 0, "NetworkInterfaceId": own}])
    (left,) = left_after_ending(aws, aws.one(pushed(launch_template_id=theirs, security_groups=["sg-1"])))
    assert (left["NetworkInterfaceId"], left["TagSet"]) == (own, [])


@pytest.mark.slow
def test_an_image_that_a_parameter_names_is_treated_like_any_other(aws, pushed):
    aws.cloud.client("ssm").put_parameter(Name="/site/image", Type="String", Value=sticky_image(aws))
    instance = aws.one(pushed(image_id="resolve:ssm:/site/image", root_volume_size=100))
    assert [(one["Size"], one["Encrypted"]) for one in aws.volumes(instance).values()] == [
        (100, True),
        (30, True),
    ]
    assert left_after_ending(aws, instance) == []
    aws.cloud.forget("/site/gone")
    with pytest.raises(Refused, match="no parameter /site/gone"):
        aws.prepare(pushed(image_id="resolve:ssm:/site/gone"))


def exposure(aws, instance):
    keys = {one.get("KmsKeyId") for one in aws.volumes(instance).values()}
    return keys, instance["MetadataOptions"]["HttpTokens"], "PublicIpAddress" in instance


SAFE, OPEN = ({"alias/aws/ebs"}, "required", False), ({None}, "optional", True)
OPEN_LAUNCH_TEMPLATE = {
    "BlockDeviceMappings": [{"DeviceName": "/dev/xvda", "Ebs": {"Encrypted": False}}],
    "MetadataOptions": {"HttpTokens": "optional"},
    "NetworkInterfaces": [{"DeviceIndex": 0, "AssociatePublicIpAddress": True}],
}


@pytest.mark.parametrize(
    ("settings", "inherited", "expected"),
    [
        ({}, None, SAFE),
        ({"subnets": []}, None, SAFE),
        ({}, {"SecurityGroupIds": ["sg-x"], "MetadataOptions": {"HttpPutResponseHopLimit": 2}}, SAFE),
        ({}, OPEN_LAUNCH_TEMPLATE, OPEN),
        (
            {"encrypted": False, "public_address": True, "metadata_options": {"HttpTokens": "optional"}},
            None,
            OPEN,
        ),
        (
            {
                "kms_key_id": "alias/grid",
                "public_address": False,
                "metadata_options": {"HttpTokens": "required"},
            },
            OPEN_LAUNCH_TEMPLATE,
            ({"alias/grid"}, "required", False),
        ),
    ],
)
def test_a_launch_is_safe_unless_something_says_otherwise(aws, pushed, settings, inherited, expected):
    public_subnet(aws)
    named = {"launch_template_id": aws.launch_template(**inherited)} if inherited else {}
    assert exposure(aws, aws.one(pushed(**settings, **named))) == expected


@pytest.mark.slow
def test_a_template_that_was_stored_before_those_defaults_keeps_its_settings(aws, template):
    public_subnet(aws)
    theirs = aws.launch_template(UserData=base64.b64encode(TOKENLESS.encode()).decode())
    assert exposure(aws, aws.one(template(launch_template_id=theirs))) == OPEN


@pytest.mark.slow
def test_a_script_that_needs_no_token_launches_only_if_its_launch_template_allows_that(aws, pushed):
    script = base64.b64encode(TOKENLESS.encode()).decode()
    lax = aws.launch_template("lax", UserData=script, MetadataOptions={"HttpTokens": "optional"})
    assert aws.user_data(aws.one(pushed(launch_template_id=lax))).decode() == TOKENLESS
    with pytest.raises(Refused, match="line 2 of the user data reads the metadata service with no token"):
        aws.prepare(pushed(launch_template_id=aws.launch_template("silent", UserData=script)))


@pytest.mark.parametrize(
    ("inherited", "settings", "way_out"),
    [
        ({"SecurityGroups": ["web"]}, {}, "give the template securityGroupIds"),
        ({"NetworkInterfaces": FOUR_CARDS}, {"public_address": True}, "set publicAddress to false"),
    ],
)
def test_a_network_that_ec2_cannot_make_is_refused_with_the_way_out(aws, inherited, settings, way_out):
    theirs = aws.launch_template(**inherited)
    with pytest.raises(Refused, match=way_out):
        aws.prepare(aws.template({HPC[0]: 1}, safe_defaults=True, launch_template_id=theirs, **settings))


def test_every_card_gets_the_templates_subnet_groups_and_tags(aws, pushed):
    public_subnet(aws)
    theirs = aws.launch_template(NetworkInterfaces=FOUR_CARDS)
    instance = aws.one(
        pushed(sizes=HPC, launch_template_id=theirs, security_groups=["sg-1"], tags={"team": "hpc"})
    )
    assert [(one["InterfaceType"], one["SubnetId"], groups(one)) for one in cards(instance)] == [
        ("efa", "subnet-a", ["sg-1"])
    ] * 4
    made = aws.ec2.describe_network_interfaces()["NetworkInterfaces"]
    assert [tags_of({"Tags": one["TagSet"]})["team"] for one in made] == ["hpc"] * 4
    assert "PublicIpAddress" not in instance
    (machine,), (first, *others) = aws.provider.list(), [one["PrivateIpAddress"] for one in cards(instance)]
    assert (machine.address, sorted(machine.other_addresses)) == (first, sorted(others))


@pytest.mark.slow
def test_an_interface_in_a_network_of_its_own_keeps_its_groups(aws, pushed):
    storage = {"NetworkCardIndex": 1, "DeviceIndex": 1, "SubnetId": "subnet-s", "Groups": ["sg-s"]}
    theirs = aws.launch_template(NetworkInterfaces=[storage, {"DeviceIndex": 0, "Groups": ["sg-x"]}])
    instance = aws.one(
        pushed(sizes=HPC, launch_template_id=theirs, security_groups=["sg-1"], subnets=["subnet-a"])
    )
    assert [(one["SubnetId"], groups(one)) for one in cards(instance)] == [
        ("subnet-a", ["sg-1"]),
        ("subnet-s", ["sg-s"]),
    ]


@pytest.mark.slow
def test_efa_count_puts_one_on_each_card(aws, pushed):
    instance = aws.one(pushed(sizes=HPC, efa=True, efa_count=3, security_groups=["sg-1"]))
    places = [
        (one["Attachment"]["NetworkCardIndex"], one["Attachment"]["DeviceIndex"]) for one in cards(instance)
    ]
    assert places == [(0, 0), (1, 1), (2, 1)]
    assert [(one["InterfaceType"], groups(one)) for one in cards(instance)] == [("efa", ["sg-1"])] * 3


@pytest.mark.parametrize(
    ("settings", "interfaces", "why"),
    [
        ({"efa": True}, [], "c5.large takes 0 EFAs, and the template asks for 1"),
        ({"efa": True, "efa_count": 5}, [], "p4d.24xlarge takes 4 EFAs, and the template asks for 5"),
        ({}, FOUR_CARDS, "c5n.18xlarge takes 1 EFA, and the template asks for 4"),
        (
            {},
            [{"NetworkCardIndex": 1, "DeviceIndex": 1}],
            "c5.large has 1 network card, and the template uses 2",
        ),
    ],
)
def test_a_type_with_too_few_cards_or_efas_is_passed_over(aws, settings, interfaces, why):
    small, theirs = why.split()[0], aws.launch_template(ImageId=IMAGE, NetworkInterfaces=interfaces)
    both = aws.template({small: 1, HPC[1]: 1}, launch_template_id=theirs, **settings)
    found = aws.provider.choices(both, Placement())
    assert {one.machine_type or one.missing for one in found} == {HPC[1], why}
    with pytest.raises(Refused, match=why):
        aws.prepare(aws.template({small: 1}, launch_template_id=theirs, **settings))
    assert not aws.launch(both, choices=(changed(found[0], machine_type=small),)).machines


def test_a_launch_template_with_secondary_interfaces_can_be_launched(aws, template):
    secondary = [{"InterfaceType": "secondary", "SecondarySubnetId": "ss-1", "NetworkCardIndex": 1}]
    assert aws.one(template(HPC, launch_template_id=aws.launch_template(SecondaryInterfaces=secondary)))


def test_a_machine_with_no_ipv4_address_is_known_by_its_ipv6_one(aws, pushed):
    instance = aws.one(pushed(subnets=[aws.ipv6_only_subnet()]))
    assert "PrivateIpAddress" not in instance
    assert instance["MetadataOptions"]["HttpProtocolIpv6"] == "enabled"
    assert [(one.address, one.name) for one in aws.provider.list()] == [
        (instance["Ipv6Address"], f"{instance['InstanceId']}.ec2.internal")
    ]


def test_all_that_a_spot_fleet_makes_gets_the_templates_tags(aws):
    parameters = aws.prepare(aws.template(spot=True, tags={"team": "hpc"}))
    (ours,) = parameters["launch_templates"]
    calls = (parameters["call"], ours, ours["LaunchTemplateData"])
    tagged = {
        one["ResourceType"] for call in calls for one in call["TagSpecifications"] if "team" in tags_of(one)
    }
    assert tagged == {
        "instance",
        "volume",
        "network-interface",
        "spot-instances-request",
        "fleet",
        "launch-template",
    }


@pytest.mark.slow
def test_a_fleet_configurations_tags_go_on_what_they_are_for(aws):
    config = {"Tags": {"volume": {"backup": "daily"}}}
    instance = aws.one(aws.template(spot=True, fleet_config=config))
    volume = instance["BlockDeviceMappings"][0]["Ebs"]["VolumeId"]
    assert tags_of(aws.ec2.describe_volumes(VolumeIds=[volume])["Volumes"][0])["backup"] == "daily"
    assert "backup" not in tags_of(instance)


def test_a_template_for_another_region_launches_nothing(aws, template):
    assert aws.prepare(template(region=aws.ec2.meta.region_name))
    with pytest.raises(Refused, match="region is eu-north-1, and its provider launches in"):
        aws.prepare(template(region="eu-north-1"))


def test_a_windows_image_with_no_script_gets_its_variables_in_powershell(aws):
    image = sticky_image(aws)
    ec2_backends[aws.cloud.account]["us-east-1"].amis[image].platform = "windows"
    script = aws.user_data(aws.one(aws.template(image_id=image), environment={"RANK": "7"}))
    assert script.startswith(b"<powershell>") and b"RANK" in script


def test_a_dry_run_works_for_a_type_that_the_template_has_only_for_spot(aws):
    chosen = aws.template({LARGE: 1}, spot=True, on_demand_types=[SMALL], safe_defaults=True)
    first = aws.provider.choices(chosen, Placement())[0]
    aws.provider.dry_run(chosen, Order(token="t", units=1, choices=(first,)))
    assert (first.machine_type, aws.count("RunInstances"), aws.instances()) == (LARGE, 1, [])


def capacity_block(aws, minutes=1440, machine_type=LARGE):
    offering = f"{machine_type}/us-east-1b/2/{minutes}"
    made = aws.ec2.purchase_capacity_block(CapacityBlockOfferingId=offering, InstancePlatform="Linux/UNIX")
    return made["CapacityReservation"]["CapacityReservationId"]


def test_a_launch_template_for_a_capacity_block_launches_into_it(aws):
    block = capacity_block(aws)
    theirs = aws.launch_template(
        ImageId=IMAGE,
        InstanceMarketOptions={"MarketType": "capacity-block"},
        CapacityReservationSpecification={"CapacityReservationTarget": {"CapacityReservationId": block}},
    )
    chosen = aws.template({SMALL: 1, LARGE: 1}, subnets=["subnet-a", "subnet-b"], launch_template_id=theirs)
    assert [one.market for one in aws.launch(chosen, 3).machines] == [Market.ON_DEMAND] * 2
    assert {(one["InstanceLifecycle"], one["CapacityReservationId"]) for one in aws.instances()} == {
        ("capacity-block", block)
    }


def test_a_fleet_leaves_a_capacity_block_to_a_call_of_its_own(aws):
    target = {"CapacityReservationTarget": {"CapacityReservationId": capacity_block(aws)}}
    market = {"MarketType": "capacity-block"}
    aws.launch_template("plain", InstanceType=SMALL)
    aws.launch_template(
        "block", InstanceType=LARGE, InstanceMarketOptions=market, CapacityReservationSpecification=target
    )
    configs = [{"LaunchTemplateSpecification": {"LaunchTemplateName": name}} for name in ("plain", "block")]
    chosen = aws.template({}, subnets=[], fleet_config={"LaunchTemplateConfigs": configs})
    aws.cloud.sell_out(SMALL)
    assert [one.machine_type for one in aws.launch(chosen).refusals] == [SMALL]
    block = aws.provider.choices(chosen, Placement())[1]
    assert aws.one(chosen, choices=(block,))["InstanceLifecycle"] == "capacity-block"


def test_a_capacity_block_may_be_named_as_a_reservation(aws):
    chosen = aws.template(
        {LARGE: 1}, subnets=["subnet-a", "subnet-b"], capacity_reservations=[capacity_block(aws)]
    )
    reserved, plain, *_ = aws.provider.choices(chosen, Placement())
    assert aws.one(chosen, choices=(reserved,))["InstanceLifecycle"] == "capacity-block"
    assert "InstanceLifecycle" not in aws.one(chosen, choices=(plain,))


@pytest.mark.parametrize(("machine_type", "early"), [(LARGE, 30), ("trn2u.48xlarge", 60)])
def test_a_machine_of_a_block_ends_when_ec2_begins_to_empty_it(aws, machine_type, early):
    block = capacity_block(aws, 100, machine_type)
    chosen = aws.template({machine_type: 1}, subnets=[], capacity_reservations=[block])
    aws.one(chosen, choices=aws.provider.choices(chosen, Placement())[:1])
    assert round((aws.provider.list()[0].ends_at - time.time()) / 60) == 100 - early
    aws.cloud.inject("DescribeCapacityReservations", status=403, code="UnauthorizedOperation")
    assert [one.ends_at for one in aws.provider.list()] == [None]


def test_nothing_is_launched_into_a_block_that_is_about_to_end(aws):
    block = capacity_block(aws, 59)
    found = aws.provider.choices(
        aws.template({LARGE: 1}, subnets=[], capacity_reservations=[block]), Placement()
    )
    why = f"the Capacity Block {block} is about to end"
    assert ({one.reservation for one in found}, found[-1].missing) == ({""}, why)
    theirs = aws.launch_template(
        InstanceMarketOptions={"MarketType": "capacity-block"},
        CapacityReservationSpecification={"CapacityReservationTarget": {"CapacityReservationId": block}},
    )
    with pytest.raises(Refused, match=why):
        aws.prepare(aws.template({LARGE: 1}, subnets=[], launch_template_id=theirs))


def test_fleets_with_user_data_of_their_own_share_one_launch_template(aws, monkeypatch):
    monkeypatch.setattr(actions, "MAX_LAUNCH_TEMPLATES", 2)
    chosen = aws.template(spot=True, user_data="#!/bin/sh\n%EXPORT_USER_DATA%\necho é\n")
    for name in "abc":
        assert f"export RANK='{name}'" in aws.user_data(aws.one(chosen, environment={"RANK": name})).decode()
        assert aws.user_data(aws.one(chosen, account=name)).decode().endswith(f"rc_account={name}\necho é\n")
    assert len(aws.ec2.describe_launch_templates()["LaunchTemplates"]) == 1


def test_each_volume_states_its_size_or_snapshot_as_stock_moto_demands():
    of_image = [{"DeviceName": device, "Ebs": {"VolumeSize": 30}} for device in "abc"]
    given = [{"DeviceName": "b", "Ebs": {"VolumeSize": 50}}, {"DeviceName": "c", "Ebs": {"SnapshotId": "s"}}]
    mappings = safety.block_devices(Ec2Spec(), of_image, given)
    assert [one["Ebs"].get("VolumeSize") for one in mappings] == [30, 50, None]
