import gzip
import json
import socket
from urllib.parse import quote

import pytest

from nodetide.model.ending import EndReason
from nodetide.model.node import NodeState
from nodetide.model.record import unpacked
from nodetide.model.template import DAY
from tests.contract.libcloud_openstack import harness
from tests.contract.libcloud_openstack.mock import PASSWORD, OpenStack
from tests.support.cloud import cloud as cloud
from tests.support.stack import stack as stack

CREDENTIALS = {
    "OS_PASSWORD": PASSWORD,
    "FAR_ID": "far-away-id",
    "FAR_KEY": "far-away-key",
    "FAR_TOKEN": "far/away+token",
}


@pytest.fixture
def dead_port():
    """Ours, and not listening."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield held.getsockname()[1]


def templates_file(folder, openstack, dead_port):
    # This driver puts its session token into each URL, and so into the errors of a failed connection.
    far = {"key": "env:FAR_ID", "secret": "env:FAR_KEY", "token": "env:FAR_TOKEN"}
    far |= {"host": "127.0.0.1", "port": dead_port, "secure": False}
    providers = {
        "campus": {"type": "libcloud", **harness.connection(openstack)},
        "far": {"type": "libcloud", "driver": "ec2", "auth": far},
    }
    templates = [
        {"templateId": "on-ec2", "imageId": "ami-0abc", "vmType": "c5.large", "subnetId": "subnet-a"},
        {"templateId": "on-campus", "provider": "campus", "size": "m1.large, m1.small", **harness.KEYS},
        {"templateId": "far-away", "provider": "far", "size": "c5.large", "image": "ami-0abc"},
    ]
    path = folder / "templates.json"
    path.write_text(
        json.dumps({"providers": providers, "templates": [t | {"maxNumber": 5} for t in templates]})
    )
    return path


def table_of(stack):
    dynamodb = stack.deployment.client("dynamodb")
    items = [
        item
        for name in dynamodb.list_tables()["TableNames"]
        for item in dynamodb.scan(TableName=name)["Items"]
    ]
    values = [unpacked(value) for item in items for typed in item.values() for value in typed.values()]
    return "\n".join(
        value.decode(errors="replace") if isinstance(value, bytes) else str(value) for value in values
    )


@pytest.mark.slow
def test_one_stack_serves_ec2_and_libcloud_while_a_third_provider_is_down(
    stack, tmp_path, dead_port, monkeypatch
):
    for name, value in CREDENTIALS.items():
        monkeypatch.setenv(name, value)
    openstack, client = OpenStack(), stack.client
    openstack.stock["m1.large"] = 1
    client.push_templates(templates_file(tmp_path, openstack, dead_port))

    def settle(until):
        def a_step_later():
            openstack.advance()
            stack.ahead += 20
            return until()

        stack.settle(a_step_later)

    def claimed():
        return sorted((n.template, n.machine_type) for n in client.nodes() if n.state is NodeState.CLAIMED)

    waiting = client.request("far-away", 1)
    client.request("on-ec2", 2)
    client.request("on-campus", 2)
    settle(lambda: len(claimed()) == len(client.nodes()) == 4)
    assert claimed() == [("on-campus", "m1.large"), ("on-campus", "m1.small"), *[("on-ec2", "c5.large")] * 2]
    assert [node.reason for node in client.nodes(ended=True) if node.reason] == [EndReason.REFUSED]
    assert "ConnectionError" in client.status(waiting).message
    table = table_of(stack)

    client.return_machines([node.machine_id for node in client.nodes()])
    settle(lambda: not client.nodes())
    reservations = stack.cloud.client("ec2").describe_instances()["Reservations"]
    assert [one["State"]["Name"] for r in reservations for one in r["Instances"]] == ["terminated"] * 2
    assert not openstack.servers

    for _ in range(2):  # The third request times out, and then is archived too.
        stack.ahead += 2 * DAY
        stack.tick()
        stack.deliver()
    objects = stack.backend.archive
    archive = "".join(gzip.decompress(objects.get(key)).decode() for key in objects.keys())  # noqa: SIM118
    log = json.dumps(stack.log())
    assert "env:OS_PASSWORD" in table and "could not read far" in log
    assert "m1.small" in archive and waiting in archive
    for value in (*CREDENTIALS.values(), *openstack.tokens):
        assert not [text for text in (table, log, archive) if value in text or quote(value, safe="") in text]


@pytest.mark.slow
def test_returns_reach_every_provider_while_the_catalog_is_garbled_and_a_push_repairs_it(
    stack, tmp_path, dead_port, monkeypatch
):
    for name, value in CREDENTIALS.items():
        monkeypatch.setenv(name, value)
    openstack, client = OpenStack(), stack.client
    client.push_templates(file := templates_file(tmp_path, openstack, dead_port))
    asked = client.request("on-campus", 1)
    stack.settle(lambda: openstack.advance() or client.status(asked).done)
    stack.deployment.client("dynamodb").update_item(
        TableName=f"{stack.settings.stack}-state",
        Key={"pk": {"S": "cluster"}, "sk": {"S": "catalog#current"}},
        AttributeUpdates={"body": {"Value": {"S": "{"}}},
    )
    assert openstack.servers
    client.return_machines(node.machine_id for node in client.nodes())
    stack.settle(lambda: openstack.advance() or not openstack.servers)
    assert stack.tick()["reconcile_status"]["unreadable_records"] == 1
    client.push_templates(file)
    assert stack.tick()["reconcile_status"]["unreadable_records"] == 0
