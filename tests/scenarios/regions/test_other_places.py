"""Providers in other regions and accounts, under the real SDK and handlers."""

import json
from datetime import UTC, datetime, timedelta

import pytest

from nodetide.model.errors import BadInput, Unavailable
from nodetide.model.machine import Machine, MachineState, PartialRead, RefusalKind, Refused, Tag
from nodetide.model.node import Node, NodeState
from nodetide.model.pool import Watch
from nodetide.ports import Setup
from nodetide.providers.ec2 import reads
from nodetide.providers.ec2.events import SPOT_WARNING
from nodetide.providers.ec2.provider import Ec2Provider, connect
from tests.support.cloud import cloud
from tests.support.stack import stack

__all__ = ["cloud", "stack"]

OTHER = "111122223333"
ROLE = f"arn:aws:iam::{OTHER}:role/burst"
PLACES = {"west": {"region": "us-west-2"}, "theirs": {"roleArn": ROLE}}


def push(stack, folder, **places):
    launch = {"maxNumber": 5, "imageId": "ami-0abc", "vmType": "c5.large"}
    document = {
        "providers": {name: {"type": "ec2", **place} for name, place in places.items()},
        "templates": [{"templateId": name, "provider": name, **launch} for name in ("ec2", *places)],
    }
    (path := folder / "templates.json").write_text(json.dumps(document))
    return stack.client.push_templates(path, yes=True)


def nodes(stack, *states):
    found = stack.backend.store.list(Node)
    return {node.provider: node for node in found if not states or node.state in states}


def provider(cloud, account="known", **settings):
    where = {"aws_account": account and cloud.account, "aws_region": "us-east-1"}
    unused = {"secret": str, "templates": list}
    return connect(
        Setup(stack="s", name="p", settings=settings, aws_endpoint=cloud.endpoint, **where, **unused)
    )


@pytest.mark.slow
def test_each_provider_keeps_to_its_own_place_and_timers_alone_see_its_machines_through(stack, tmp_path):
    push(stack, tmp_path, **PLACES)
    for name in ("ec2", *PLACES):
        stack.client.request(name, 1)
    stack.settle(lambda: len(nodes(stack, NodeState.CLAIMED)) == 3)
    stack.tick()
    found = nodes(stack)
    assert len(stack.backend.store.list(Node)) == 3
    assert (found["west"].zone[:-1], found["theirs"].zone[:-1]) == ("us-west-2", "us-east-1")
    for name, region in (("ec2", "us-east-1"), ("west", "us-west-2")):
        [shown] = stack.cloud.client("ec2", region).describe_instances()["Reservations"]
        assert [one["InstanceId"] for one in shown["Instances"]] == [found[name].machine_id]
    with pytest.raises(BadInput, match=f'"theirs" has 1 machine at EC2 in account {OTHER}, in us-east-1'):
        push(stack, tmp_path, theirs={"roleArn": ROLE, "region": "eu-west-1"})
    push(stack, tmp_path, **PLACES | {"theirs": {"roleArn": f"{ROLE}2", "region": "us-east-1"}})

    stack.cloud.inject("AssumeRole", status=403, code="AccessDenied", times=1000)
    push(stack, tmp_path, west=PLACES["west"])  # It is watched on, with no credentials in any other function.
    for stack.ahead in range(0, 900, 170):
        stack.tick("reconcile_status")
    assert nodes(stack)["theirs"].state is NodeState.CLAIMED
    assert "AccessDenied" in stack.backend.store.get(Watch, "current").lags["theirs"].error
    stack.cloud.clear_faults()

    stack.client.return_machines(node.machine_id for node in found.values())
    stack.settle(lambda: len(nodes(stack, NodeState.TERMINATED)) == 3)
    for function, calls in stack.calls.items():
        assert {c.access_key for c in calls if OTHER in c.access_key} <= {f"role-{OTHER}-nodetide-{function}"}


@pytest.mark.slow
def test_a_warning_is_believed_only_from_its_machines_own_place(stack, tmp_path):
    push(stack, tmp_path, **PLACES)
    stack.client.request("theirs", 1)
    stack.settle(lambda: nodes(stack, NodeState.CLAIMED))
    before = nodes(stack)["theirs"]

    def warned_from(account, region):
        event = {"source": "aws.ec2", "detail-type": SPOT_WARNING, "account": account, "region": region}
        event |= {"time": datetime.now(UTC).isoformat(), "detail": {"instance-id": before.machine_id}}
        record = {"messageId": "1", "body": json.dumps(event), "eventSourceARN": "arn:aws:sqs:r:a:q"}
        assert stack.invoke("reconcile_status", {"Records": [record]}) == {"batchItemFailures": []}
        return stack.backend.store.list(Node) != [before]

    own = stack.cloud.account
    for place in ((own, "us-east-1"), (own, "us-west-2"), (OTHER, "us-west-2"), ("9" * 12, "us-east-1")):
        assert not warned_from(*place), place
    assert warned_from(OTHER, "us-east-1")


@pytest.mark.slow
def test_a_push_refuses_every_second_spelling_of_a_place(stack, tmp_path):
    own = f"arn:aws:iam::{stack.cloud.account}:role/burst"
    for first, places in (
        ("ec2", {"b": {"region": "US-EAST-1"}}),
        ("ec2", {"b": {"roleArn": own}}),
        ("a", {"a": {"region": "us-west-2"}, "b": {"region": "us-west-2", "roleArn": own}}),
        ("a", {"a": {"roleArn": ROLE}, "b": {"region": "us-east-1", "roleArn": f"{ROLE}2"}}),
    ):
        with pytest.raises(BadInput, match=f'"{first}" and "b" are the same'):
            push(stack, tmp_path, **places)


@pytest.mark.parametrize(("status", "code"), [(403, "AccessDenied"), (500, "InternalFailure")])
def test_without_credentials_a_listing_fails_and_no_machine_is_to_blame(cloud, status, code):
    cloud.inject("AssumeRole", status=status, code=code, times=2)
    theirs = provider(cloud, role_arn=ROLE)
    with pytest.raises(Unavailable, match=f"{ROLE}.*{code}"):
        theirs.list()
    with pytest.raises(Refused) as raised:
        theirs.terminate(["i-0123456789abcdef0"])
    assert raised.value.refusal.kind is RefusalKind.TRANSIENT
    assert theirs.list() == []


def test_credentials_are_kept_and_renewed_and_outlast_an_outage_of_sts(cloud):
    theirs = provider(cloud, role_arn=ROLE)

    def assumed():
        theirs.list()
        return sum(call.action == "AssumeRole" for call in cloud.calls)

    assert (assumed(), assumed()) == (1, 1)
    theirs._access._role.credentials._time_fetcher = lambda: datetime.now(UTC) + timedelta(minutes=47)
    cloud.inject("AssumeRole", status=500, code="InternalFailure")
    assert (assumed(), assumed()) == (2, 3)


def test_a_guest_and_a_stack_of_its_name_that_is_at_home_there_leave_each_others_machines(cloud):
    guest = provider(cloud, region="us-west-2")
    resident = Ec2Provider("s", region="us-west-2", endpoint=cloud.endpoint)
    launched = cloud.client("ec2", "us-west-2").run_instances(ImageId="ami-0abc", MinCount=2, MaxCount=2)
    ids = [one["InstanceId"] for one in launched["Instances"]]
    for owner, id in zip((guest, resident), ids, strict=True):
        owner.retag([id], {Tag.STACK: "s"}, ())
    for owner, id in zip((guest, resident), ids, strict=True):
        assert [one.id for one in owner.list()] == [one.id for one in owner.describe(ids) if one.ours] == [id]
    guest.retag(ids[:1], {}, [Tag.STACK])
    assert guest.describe(ids[:1])[0].tags == {}


def test_on_azure_a_provider_that_might_be_another_lists_nothing(cloud):
    own = f"arn:aws:iam::{cloud.account}:role/burst"
    for why, settings in {
        'the same place as "ec2"': {"region": "us-east-1"},
        "leave out roleArn": {"region": "us-west-2", "role_arn": own},
        "needs a region": {"role_arn": ROLE},
    }.items():
        with pytest.raises(Refused, match=why):
            provider(cloud, account=None, **settings).list()
    assert provider(cloud, account=None, region="us-east-1", role_arn=ROLE).list() == []


def test_what_a_failed_read_did_show_of_a_namesake_is_not_ours_either(cloud, monkeypatch):
    def fail(*_):
        raise PartialRead("a zone is out", [Machine(id="i-1", state=MachineState.RUNNING, ours=True)])

    monkeypatch.setattr(reads, "described", fail)
    with pytest.raises(PartialRead) as raised:
        provider(cloud, region="us-west-2").describe(["i-1", "i-2"])
    assert [one.ours for one in raised.value.machines] == [False]
