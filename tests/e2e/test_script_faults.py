"""The scripts with bad input, a bad network, and no rights to EC2."""

import base64
import http.client
import json
import socket
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import pytest

from nodetide.model import ids, messages
from nodetide.model.application import Group
from nodetide.model.node import Owner
from nodetide.schedulers.hostfactory.__main__ import PATIENCE, answer
from nodetide.templates.limits import MAX_BYTES
from tests.e2e.support import SCRIPTS_KEY, asking, demand, instances, run_script, until

BAD = {
    "broken": ("requestMachines", b'{"template": {', "not valid JSON"),
    "empty": ("getRequestStatus", b"", "empty"),
    "deep": ("requestReturnMachines", b"[" * 100_000, "nested too deeply"),
    "a list": ("getReturnRequests", [], "expected an object"),
    "unknown template": ("requestMachines", demand("nope", 1), 'template "nope" does not exist'),
    "zero": ("requestMachines", demand("plain", 0), "zero"),
    "negative": ("requestMachines", demand("plain", -1), "negative"),
    "fractional": ("requestMachines", demand("plain", 1.5), "fractional"),
    "boolean": ("requestMachines", demand("plain", True), "boolean"),
    "missing": ("requestMachines", {"template": {"templateId": "plain"}}, "machineCount is missing"),
}


def scripts_calls(stack):
    return [call for call in stack.cloud.calls if call.access_key == SCRIPTS_KEY]


def sent(stack):
    return sum(call.service == "sqs" for call in scripts_calls(stack))


@pytest.mark.parametrize("case", BAD)
def test_bad_input_gets_its_cause_and_exit_1_and_sends_nothing(stack, scheduler, case):
    script, document, cause = BAD[case]
    before = sent(stack)
    reply, code = run_script(scheduler.directory, script, document)
    assert (code, "requestId" in reply, sent(stack)) == (1, False, before)
    assert cause in reply["message"]


def test_an_oversized_input_is_refused(scheduler):
    reply, code = run_script(scheduler.directory, "requestMachines", b" " * (MAX_BYTES + 1))
    assert (code, "too large" in reply["message"]) == (1, True)


def test_while_the_table_cannot_be_read_a_request_is_running(stack, scheduler, client):
    request_id = scheduler.request("closed", 1)
    assert client.wait(request_id, interval=0.2).done
    stack.cloud.inject(
        "BatchGetItem",
        status=400,
        code="AccessDeniedException",
        times=None,
        when=lambda p: request_id in str(p),
    )
    try:
        blind = scheduler.status(request_id)
    finally:
        stack.cloud.clear_faults()
    assert (blind["status"], "AccessDenied" in blind["message"]) == ("running", True)
    assert scheduler.status(request_id)["status"] == "complete_with_error"


def test_a_hanging_endpoint_still_gets_an_answer(stack, monkeypatch, tmp_path):
    (file := tmp_path / "in.json").write_text(json.dumps(asking(ids.timed_id("req", 1e9, "0" * 10))))
    with socket.create_server(("127.0.0.1", 0)) as silent:
        for name, value in stack.environment.items():
            monkeypatch.setenv(name, value)
        monkeypatch.setenv("NODETIDE_ENDPOINT", f"http://127.0.0.1:{silent.getsockname()[1]}")
        status, status_code = answer("getRequestStatus", ["-f", str(file)], patience=0.5)
        templates, templates_code = answer("getAvailableTemplates", [], patience=0.5)
    assert (status["status"], status_code, templates_code) == ("running", 0, 1)
    assert "did not answer" in status["requests"][0]["message"] and "did not answer" in templates["message"]
    assert PATIENCE < 60


@pytest.fixture
def proxy(stack):
    """The URL of a proxy that wants a password, and takes every request to the local cloud."""

    class Forward(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            if self.headers["Proxy-Authorization"] != f"Basic {base64.b64encode(b'me:s3cret').decode()}":
                return self.send_error(407)
            cloud = http.client.HTTPConnection(urlsplit(stack.settings.endpoint).netloc)
            cloud.request("POST", urlsplit(self.path).path or "/", body, dict(self.headers))
            reply = cloud.getresponse()
            self.send_response(reply.status)
            self.end_headers()
            self.wfile.write(reply.read())
            return cloud.close()

    with ThreadingHTTPServer(("127.0.0.1", 0), Forward) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        yield f"http://me:s3cret@127.0.0.1:{server.server_port}"
        server.shutdown()


def test_installed_scripts_work_behind_the_installing_shell_s_proxy(stack, client, proxy, tmp_path):
    with socket.socket() as closed:  # Nothing listens here, so only the proxy leads to the stack.
        closed.bind(("127.0.0.1", 0))
        shell = {name: value for name, value in stack.environment.items() if name.lower() != "no_proxy"}
        shell |= {"http_proxy": proxy, "NODETIDE_ACCOUNT": "", "HOME": str(tmp_path)}
        command = [sys.executable, "-m", "nodetide.cli", "hostfactory", "install", tmp_path, "--json"]
        command += ["--endpoint", f"http://127.0.0.1:{closed.getsockname()[1]}"]
        installed = subprocess.run(command, env=shell, capture_output=True, check=True)
        look_ups = sum(call.action == "GetQueueUrl" for call in stack.cloud.calls)
        reply, code = run_script(tmp_path, "requestMachines", demand("closed", 1))
    assert (json.loads(installed.stdout)["account"], code) == (stack.cloud.account, 0)
    assert sum(call.action == "GetQueueUrl" for call in stack.cloud.calls) == look_ups
    until(lambda: client.status(reply["requestId"]).found)


def test_the_five_calls_import_little_and_never_call_ec2(stack, scheduler, tmp_path):
    [machine] = scheduler.rent("plain", 1)
    inputs = {
        "getAvailableTemplates": {},
        "requestMachines": demand("closed", 1),
        "getRequestStatus": asking(machine["reqId"]),
        "getReturnRequests": {"machines": [machine]},
        "requestReturnMachines": {"machines": [machine]},
    }
    loaded = set()
    (config := tmp_path / "config.json").write_text(json.dumps({"stack": stack.settings.stack}))
    for call, document in inputs.items():
        (file := tmp_path / "in.json").write_text(json.dumps(document))
        command = [
            sys.executable,
            "-X",
            "importtime",
            "-m",
            "nodetide.schedulers.hostfactory",
            call,
            "-f",
            file,
        ]
        shell = {**stack.environment, "AWS_ACCESS_KEY_ID": SCRIPTS_KEY, "NODETIDE_CONFIG": str(config)}
        log = subprocess.run(command, env=shell, capture_output=True, text=True, check=True).stderr
        loaded |= {line.rpartition("|")[2].strip() for line in log.splitlines()}
    assert "botocore" in loaded
    assert not loaded & {
        "boto3",
        "chardet",
        "prometheus_client",
        "click",
        "rich",
        "yaml",
        "pydantic",
        "aws_lambda_powertools",
        "cronsim",
        "nodetide.providers",
        "nodetide.rules.demand.agents.spare_nodes",
        "nodetide.templates.boot",
    }
    assert {call.service for call in scripts_calls(stack)} == {"dynamodb", "sqs"}


def test_a_poison_message_reaches_the_dead_letters_and_holds_back_no_other(stack, client):
    groups = (Group(template="plain", total=1),)
    launch = messages.LaunchCommand(
        sent_at=client.now(), request="key-beside-poison", groups=groups, owner=Owner.API
    )
    queue = client.backend.queues["requests"]
    queue.send(["poison", messages.encode(launch)])
    url = f"{stack.settings.endpoint}/{stack.cloud.account}/{stack.settings.stack}-requests-dead"
    letters = until(lambda: stack.client("sqs").receive_message(QueueUrl=url).get("Messages"))
    assert [letter["Body"] for letter in letters] == ["poison"]
    assert len(until(lambda: instances(stack, launch.request))) == 1
