"""Skimming a listing gives the machines that botocore's whole parse gives, or leaves the reply to it."""

import random
from datetime import UTC, datetime
from functools import cache
from xml.sax.saxutils import escape

import pytest
from botocore.parsers import create_parser
from botocore.session import Session

from nodetide.providers.ec2 import replies, skimming

TEXTS = (
    *("", " a ", "a<b>&c", "é\r\n", "<item>", "</instancesSet>", "running", "stopped", "terminated", "spot"),
    *("capacity-block", "nodetide:stack", "nodetide:token", "lab", "Server.SpotInstanceTermination"),
    *("User initiated (2026-05-06 07:08:09 GMT)", "127.0.0.1", "127.0.0.2", "::1"),
)
ONE = "<item><instanceId>i-1</instanceId></item>"


@cache
def operation():
    return Session().get_service_model("ec2").operation_model("DescribeInstances")


def written(name, shape, rng, gap):
    """Any of the fields that EC2's model has, in any order."""
    if shape.type_name == "structure":
        members = [one for key, one in shape.members.items() if key == "InstanceId" or rng.random() < 0.7]
        rng.shuffle(members)
        inner = gap.join(written(one.serialization["name"], one, rng, gap) for one in members)
    elif shape.type_name == "list":
        inner = gap.join(written("item", shape.member, rng, gap) for _ in range(rng.randrange(3)))
    elif shape.type_name == "timestamp":
        inner = f"{datetime.fromtimestamp(rng.randrange(2**31), UTC):%Y-%m-%dT%H:%M:%S}.000Z"
    else:
        inner = escape(rng.choice(TEXTS)) if shape.type_name == "string" else str(rng.randrange(3))
    return f"<{name}>{inner}</{name}>" if inner or rng.random() < 0.5 else f"<{name}/>"


def listing(*reservations, more=""):
    items = "".join(f"<item><groupSet/><instancesSet>{one}</instancesSet></item>" for one in reservations)
    root = 'DescribeInstancesResponse xmlns="http://ec2.amazonaws.com/doc/2016-11-15/"'
    return f"<{root}><reservationSet>{items}</reservationSet>{more}</DescribeInstancesResponse>"


def skimmed(body, status=200):
    reply, found = {"status_code": status, "body": body.encode()}, {}
    skimming.skim(dict, operation(), reply, found)
    assert found or reply["body"] == body.encode()
    return found


def machines(page):
    ends = {text: float(number) for number, text in enumerate(TEXTS)}
    found = (one for reservation in page["Reservations"] for one in reservation["Instances"])
    return [replies.machine("lab", one, lambda: ends) for one in found], page.get("NextToken")


@pytest.mark.parametrize("seed", range(20))
def test_any_listing_gives_the_machines_that_botocore_gives(seed):
    rng, shape = random.Random(seed), operation().output_shape
    instance, gap = shape.members["Reservations"].member.members["Instances"].member, rng.choice(("", "\n  "))
    reservations = [gap.join(written("item", instance, rng, gap) for _ in range(n)) + gap for n in (3, 0, 1)]
    body = listing(*reservations, more=rng.choice(("", "<nextToken>a&amp;b</nextToken>")))
    whole = create_parser("ec2").parse({"status_code": 200, "headers": {}, "body": body.encode()}, shape)
    assert machines(skimmed(body)) == machines(whole)


def test_instances_of_one_layout_keep_their_own_texts():
    found, _ = machines(skimmed(listing(ONE + ONE.replace("i-1", "i-2"))))
    assert [one.id for one in found] == ["i-1", "i-2"]


@pytest.mark.parametrize(
    "odd",
    [
        "<item><instanceId>i>b/>1</instanceId></item>",
        "<item><instanceId><![CDATA[i-1]]></instanceId></item>",
        "<item><instanceId>i<!-- -->-1</instanceId></item>",
        '<item a="b"><instanceId>i-1</instanceId></item>',
        "<item><instanceId>i-1</imageId></item>",
        "<item><instanceId>&what;</instanceId></item>",
        "<item><launchTime>yesterday</launchTime></item>",
        "<item><instanceId>i-1</instanceId>",
        "<item/>",
        "</item><item>",
    ],
)
def test_a_reply_with_an_unusual_instance_is_left_to_botocore(odd):
    assert not skimmed(listing(ONE + odd))
    assert not skimmed(listing(odd + ONE))


def test_what_is_not_a_whole_listing_is_left_to_botocore():
    body = listing(ONE, ONE)
    assert not any(skimmed(body[:length]) for length in range(len(body)))
    assert not skimmed("<html/>") and not skimmed(body, status=503)
    assert not skimmed(body.replace(f"<instancesSet>{ONE}</instancesSet>", "", 1))
