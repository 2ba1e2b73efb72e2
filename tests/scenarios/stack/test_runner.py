import json
import logging
import os
import signal
import subprocess
import sys
import time

import pytest

from nodetide.client import Client
from nodetide.local import poller
from nodetide.local.blueprint import QueueSource
from nodetide.local.deployment import STACK
from nodetide.local.runtime import readable
from nodetide.local.sandbox import sandbox
from nodetide.local.stack import LocalStack
from nodetide.model.errors import BadInput, NodetideError, Unavailable
from nodetide.model.node import NodeState
from nodetide.model.record import changed
from nodetide.settings import Settings
from tests.scenarios.stack.samples import TEMPLATES
from tests.support.cloud import cloud as cloud

RUNNER = """
import pathlib, sys
from nodetide.local.stack import LocalStack
with LocalStack(pathlib.Path(sys.argv[1]), tick=0.5, aws_endpoint=sys.argv[2]) as stack:
    stack.wait()
"""


def eventually(condition):
    give_up = time.monotonic() + 90
    while not condition():
        assert time.monotonic() < give_up, "it never happened"
        time.sleep(0.2)


def states(ec2):
    return [
        m["State"]["Name"] for found in ec2.describe_instances()["Reservations"] for m in found["Instances"]
    ]


@pytest.mark.slow
def test_a_local_stack_serves_a_life_cycle_and_leaves_nothing_behind(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "the-users-own")
    monkeypatch.setenv("AWS_PROFILE", "production")
    before = dict(os.environ)
    with LocalStack(tmp_path, templates=TEMPLATES, tick=1, boot_seconds=0.2, verbose=True) as stack:
        with pytest.raises(NodetideError, match="already running"), LocalStack(tmp_path):
            pass
        shell = ["/bin/sh", "-c", '. "$0" && echo "$NODETIDE_ENDPOINT"', tmp_path / "env"]
        assert subprocess.check_output(shell, env={}, text=True).strip() == stack.cloud.endpoint
        assert len(list((tmp_path / "hostfactory").glob("*.sh"))) == 5

        client = Client(stack.settings)
        request = client.request("small", 2)
        eventually(lambda: [node.state for node in client.nodes()] == [NodeState.CLAIMED] * 2)
        client.return_machines([node.machine_id for node in client.nodes()])
        eventually(lambda: states(stack.client("ec2")) == ["terminated"] * 2)
        assert "the-users-own" not in {call.access_key for call in stack.cloud.calls}
    assert dict(os.environ) == before
    assert not (tmp_path / "env").exists()
    assert request in {
        json.loads(line).get("request_id") for line in (tmp_path / "log").read_text().splitlines()
    }
    output = capsys.readouterr()
    assert output.out == "" and request in output.err


@pytest.mark.slow
def test_a_runner_takes_over_what_a_killed_one_left(tmp_path, cloud):
    runner = subprocess.Popen([sys.executable, "-c", RUNNER, tmp_path, cloud.endpoint])
    try:
        eventually(lambda: (tmp_path / "env").exists() or runner.poll() is not None)
    finally:
        runner.kill()
    assert runner.wait() == -signal.SIGKILL
    client = Client(Settings(stack=STACK, endpoint=cloud.endpoint))
    client.push_templates(TEMPLATES)
    client.request("small", 1)
    with LocalStack(tmp_path, tick=1, aws_endpoint=cloud.endpoint) as stack:
        eventually(lambda: states(stack.client("ec2")) == ["running"])


@pytest.mark.slow
def test_a_signal_stops_the_runner_cleanly(tmp_path, cloud):
    runner = subprocess.Popen([sys.executable, "-c", RUNNER, tmp_path, cloud.endpoint])
    try:
        eventually(lambda: (tmp_path / "env").exists() or runner.poll() is not None)
        runner.terminate()
        assert runner.wait(60) != -signal.SIGTERM
    finally:
        runner.kill()
    assert not (tmp_path / "env").exists()


@pytest.mark.slow
def test_the_first_signal_is_refused_while_a_real_provider_has_machines(tmp_path, cloud):
    command = [sys.executable, "-c", RUNNER.replace("tick=0.5", "tick=3600"), tmp_path, cloud.endpoint]
    said = tmp_path / "said"
    with said.open("w") as output:
        runner = subprocess.Popen(command, stderr=output)
    try:
        eventually(lambda: (tmp_path / "env").exists() or runner.poll() is not None)
        client = Client(Settings(stack=STACK, endpoint=cloud.endpoint))
        client.push_templates(TEMPLATES)
        client.request("small", 1)
        eventually(client.nodes)
        [emulated] = client.nodes()
        client.store.write([changed(emulated, id="site/vm-7", version=0)])
        runner.terminate()
        eventually(lambda: "stop it again" in said.read_text())
        assert "site/vm-7" in said.read_text() and emulated.id not in said.read_text()
        client.request("small", 1)
        eventually(lambda: len(states(cloud.client("ec2"))) == 2)  # It still serves.
        runner.send_signal(signal.SIGINT)
        assert runner.wait(60) == 0
    finally:
        runner.kill()
    assert "nothing will end these machines: site/vm-7" in said.read_text()
    assert "terminated" not in states(cloud.client("ec2"))


def test_a_runner_that_cannot_start_says_why_and_removes_a_stale_env(tmp_path):
    (tmp_path / "env").write_text("stale")
    before = dict(os.environ)
    runner = LocalStack(tmp_path, aws_endpoint="http://127.0.0.1:9")
    with pytest.raises(Unavailable, match=r"127\.0\.0\.1:9"), runner:
        pass
    assert not (tmp_path / "env").exists()
    assert dict(os.environ) == before
    with pytest.raises(BadInput, match="tick is 0"):
        LocalStack(tmp_path, tick=0)


def test_overlapping_stacks_keep_dummy_credentials_until_the_last_ends():
    before = dict(os.environ)
    first, second = sandbox(), sandbox()
    first.__enter__()
    with second:
        first.__exit__(None, None, None)
        assert os.environ["AWS_ACCESS_KEY_ID"] == "local"
    assert dict(os.environ) == before


def test_a_batch_stays_hidden_while_it_is_handled_and_returns_if_the_handler_raises(cloud, monkeypatch):
    heartbeat = poller.heartbeat
    monkeypatch.setattr(poller, "VISIBILITY", 3600)
    monkeypatch.setattr(poller, "heartbeat", lambda every, *rest: heartbeat(every / 36000, *rest))
    sqs = cloud.client("sqs")
    url = sqs.create_queue(QueueName="q")["QueueUrl"]
    sqs.send_message(QueueUrl=url, MessageBody="slow")
    source = QueueSource(arn="arn:aws:sqs:us-east-1:0:q", batch_size=10, window=0, partial_failures=True)
    seen_meanwhile = []

    def is_hidden():
        counts = sqs.get_queue_attributes(QueueUrl=url, AttributeNames=["All"])["Attributes"]
        return counts["ApproximateNumberOfMessagesNotVisible"] == "1"

    def handler(event):
        for _ in range(2):  # Its time runs out, and a heartbeat hides it again.
            handle = event["Records"][0]["receiptHandle"]
            sqs.change_message_visibility(QueueUrl=url, ReceiptHandle=handle, VisibilityTimeout=0)
            eventually(is_hidden)
        seen_meanwhile.append(sqs.receive_message(QueueUrl=url).get("Messages", []))
        raise RuntimeError

    poller.Poller(sqs, source, handler).poll(retry_after=0)
    assert seen_meanwhile == [[]]
    assert [message["Body"] for message in sqs.receive_message(QueueUrl=url)["Messages"]] == ["slow"]


def test_a_readable_line_is_one_line_and_cannot_steer_the_terminal():
    record = logging.makeLogRecord({"msg": "a\nb\x1b[2J", "levelno": logging.INFO, "request_id": "r"})
    assert readable(record).endswith(r"a\nb\x1b[2J request_id=r")
