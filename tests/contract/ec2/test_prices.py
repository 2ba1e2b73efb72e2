"""EC2's prices, for what a template launches."""

import json
from collections import Counter

import pytest

from nodetide.model.errors import Unavailable
from nodetide.model.machine import Refused
from nodetide.model.price_sheet import PricePart, PriceTable
from nodetide.providers.ec2 import ebs, prices
from nodetide.providers.ec2.provider import Ec2Provider
from nodetide.rules.money import sheets
from tests.contract.ec2.harness import LARGE, SMALL, STACK


def quote(aws, part, types=(SMALL,), currency="USD", **settings):
    return aws.provider.prices(aws.template(**settings), PricePart(part), types, currency)


def monthly(aws, **settings):
    return round(quote(aws, "volumes", **settings).amounts[SMALL][""] * 730 / 1e6, 2)


def image(aws, *volumes):
    mappings = [{"DeviceName": f"/dev/xvd{n}", "Ebs": one} for n, one in zip("abc", volumes, strict=False)]
    return aws.ec2.register_image(Name="theirs", RootDeviceName="/dev/xvda", BlockDeviceMappings=mappings)[
        "ImageId"
    ]


def test_a_machine_on_demand_has_the_price_of_its_system_and_tenancy(aws):
    assert quote(aws, "ondemand", (SMALL, LARGE, "c5.nothing")).amounts == {
        SMALL: {"": 85_000},
        LARGE: {"": 340_000},
    }
    assert quote(aws, "ondemand", tenancy="dedicated").amounts == {SMALL: {"": 93_500}}
    theirs = aws.launch_template(Placement={"Tenancy": "dedicated"})
    assert quote(aws, "ondemand", launch_template_id=theirs).amounts == {SMALL: {"": 93_500}}


@pytest.mark.parametrize(
    ("described", "licence"),
    [
        ({"Platform": "windows"}, 92_000),
        ({"UsageOperation": "RunInstances:0010"}, 28_800),
        ({"UsageOperation": "RunInstances:00g0"}, 0),
        ({"UsageOperation": "RunInstances:0800", "Platform": "windows"}, 0),
    ],
)
def test_the_image_decides_which_licence_is_paid_for(aws, monkeypatch, described, licence):
    plain = aws.provider._lookups.image
    monkeypatch.setattr(aws.provider._lookups, "image", lambda id: plain(id) | described)
    aws.cloud.set_price(SMALL, 0.03)
    assert quote(aws, "ondemand").amounts[SMALL] == {"": 85_000 + licence}
    assert set(quote(aws, "spot").amounts[SMALL].values()) == {30_000 + licence}


def test_spot_has_the_latest_price_of_every_zone(aws):
    aws.cloud.set_price(SMALL, 0.5, zone="us-east-1b")
    by_zone = quote(aws, "spot").amounts[SMALL]
    assert by_zone["us-east-1b"] == 500_000 and 0 < by_zone["us-east-1a"] < 85_000
    rows = "".join(
        f"<item><instanceType>{SMALL}</instanceType><availabilityZone>z</availabilityZone>"
        f"<productDescription>{product}</productDescription><spotPrice>{price}</spotPrice>"
        f"<timestamp>2026-01-0{day}T00:00:00Z</timestamp></item>"
        for day, product, price in (
            (2, "Linux/UNIX (Amazon VPC)", 0.2),
            (1, "Linux/UNIX", 0.1),
            (3, "Windows", 9),
        )
    )
    aws.cloud.garble("DescribeSpotPriceHistory", f"<R><spotPriceHistorySet>{rows}</spotPriceHistorySet></R>")
    assert quote(aws, "spot").amounts == {SMALL: {"z": 200_000}}


def test_the_volumes_are_the_images_with_the_templates_settings_on_top(aws):
    assert monthly(aws) == 0.8
    both = image(
        aws, {"VolumeSize": 10, "VolumeType": "io1", "Iops": 100}, {"VolumeSize": 200, "VolumeType": "st1"}
    )
    assert monthly(aws, image_id=both) == 1.25 + 6.5 + 9
    fast = {"root_volume_type": "gp3", "root_volume_size": 100, "root_volume_throughput": 225}
    assert monthly(aws, image_id=both, **fast) == 8 + 4 + 9
    assert monthly(aws, image_id=both, volumes=[{"DeviceName": "/dev/xvdb", "NoDevice": ""}]) == 7.75
    assert monthly(aws, volumes=[{"DeviceName": "/dev/xvda", "NoDevice": ""}]) == 0


def test_only_the_iops_beyond_what_comes_with_a_volume_count_each_in_its_tier():
    assert ebs.usage([{"VolumeSize": 1, "VolumeType": "gp3", "Iops": 3000}]) == {"VolumeUsage.gp3": 1}
    assert ebs.usage([{"VolumeSize": 5, "VolumeType": "io2", "Iops": 70_000}] * 2) == Counter(
        {
            "VolumeUsage.io2": 10,
            "VolumeP-IOPS.io2": 64_000,
            "VolumeP-IOPS.io2.tier2": 64_000,
            "VolumeP-IOPS.io2.tier3": 12_000,
        }
    )
    with pytest.raises(Refused, match="no VolumeSize"):
        ebs.usage([{"SnapshotId": "snap-1"}])


def test_a_reservation_costs_the_list_price_and_what_is_paid_in_another_way_has_none(aws):
    assert quote(aws, "ondemand", capacity_reservations=["cr-1"]).amounts == {SMALL: {"": 85_000}}
    block = aws.ec2.purchase_capacity_block(
        CapacityBlockOfferingId=f"{SMALL}/us-east-1a/1/10000", InstancePlatform="Linux/UNIX"
    )["CapacityReservation"]["CapacityReservationId"]
    for settings, why in (
        ({"capacity_reservations": [block], "subnets": []}, "Capacity Block"),
        ({"tenancy": "host"}, "dedicated host"),
    ):
        answer = quote(aws, "ondemand", **settings)
        assert not answer.amounts and why in answer.why_not
        earlier = PriceTable(amounts={SMALL: {"": 85_000}})  # From before the template was changed.
        table = sheets.answered(earlier, PricePart.ON_DEMAND, [SMALL], answer, 0, prunes=False)
        assert table.amounts == {SMALL: {}}


def test_china_has_its_own_list_in_yuan_and_govcloud_has_only_spot_prices(aws):
    with pytest.raises(Refused, match="EC2's are in USD, and the stack's currency is EUR"):
        quote(aws, "ondemand", currency="EUR")
    assert prices.list_region("eu-west-1", "aws") == "eu-central-1"
    aws.provider = Ec2Provider(STACK, region="cn-north-1", endpoint=aws.cloud.endpoint)
    assert quote(aws, "ondemand", currency="CNY", subnets=[]).amounts == {SMALL: {"": 7 * 85_000}}
    with pytest.raises(Refused, match="does not serve us-gov-west-1"):
        prices.list_region("us-gov-west-1", "aws-us-gov")


def test_a_price_list_is_read_to_its_last_page(aws, monkeypatch):
    monkeypatch.setattr("nodetide.local.cloud.price_list.PAGE", 1)
    assert quote(aws, "ondemand", (SMALL, LARGE)).amounts.keys() == {SMALL, LARGE}
    assert aws.count("GetProducts") == 2


@pytest.mark.parametrize("body", ["<html>", "{}", json.dumps({"PriceList": ["{}"]})])
def test_a_reply_that_is_no_price_list_is_a_failure(aws, body):
    aws.cloud.garble("GetProducts", body)
    with pytest.raises(Unavailable):
        quote(aws, "ondemand")


def test_an_empty_list_and_a_price_of_nothing_make_nothing_free(aws):
    aws.cloud.garble("GetProducts", json.dumps({"PriceList": []}))
    assert not quote(aws, "volumes").amounts
    for market in ("ondemand", "spot"):
        aws.cloud.set_price(SMALL, 0, market)
        assert not quote(aws, market).amounts


def test_a_missing_right_is_named(aws):
    aws.cloud.inject("GetProducts", status=400, code="AccessDeniedException")
    with pytest.raises(Refused, match="denied the right pricing:GetProducts"):
        quote(aws, "ondemand")


def test_a_service_that_does_not_answer_is_not_waited_for_again_at_once(aws, monkeypatch):
    client = aws.provider._prices._client("pricing", "us-east-1")
    sent = []

    def hang(**_):
        sent.append(True)
        raise prices.exceptions.ReadTimeoutError(endpoint_url="")

    client.meta.events.register("before-send", hang)
    for part in ("ondemand", "volumes"):
        with pytest.raises(Unavailable, match="a VPC needs a route to it"):
            quote(aws, part)
    assert len(sent) == 1 and quote(aws, "spot").amounts
