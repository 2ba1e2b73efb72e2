"""`nodetide local up --backend azure` with an Azurite of its own, and the clients that talk to it."""

import json
import os
import socket
import subprocess
import sys
from urllib.parse import urlsplit

import pytest

from tests.e2e.support import TEMPLATES, asking, run_script, until
from tests.real.azure.site import Runner
from tests.scenarios.hpcpack.conftest import certificates as certificates
from tests.scenarios.hpcpack.conftest import cluster as cluster
from tests.scenarios.hpcpack.conftest import head as head
from tests.scenarios.hpcpack.site import hex_name

# The command line, in a Python that has no package of AWS.
WITHOUT_AWS = """
import sys
sys.modules.update(dict.fromkeys(["boto3", "botocore", "pynamodb", "aws_lambda_powertools"]))
from nodetide.cli import main
main()
"""


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    folder = tmp_path_factory.mktemp("local")
    (file := folder / "awsprov_templates.json").write_text(json.dumps(TEMPLATES))
    with Runner(folder, "--templates", file) as running:
        yield running


def cli(stack, *arguments):
    command = [sys.executable, "-c", WITHOUT_AWS, "--json", *map(str, arguments)]
    done = subprocess.run(command, env=os.environ | stack.environment, capture_output=True, timeout=300)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def test_the_command_line_rents_and_returns_an_ec2_machine_with_no_package_of_aws(stack):
    cli(stack, "request", "plain", 1, "--wait")
    [node] = stack.client.nodes()
    assert node.machine_id.startswith("i-")
    assert cli(stack, "templates", "list")[0]["price"]["source"] == "fetched"
    machines = cli(stack, "metrics")["nodetide_machines"]["samples"]
    assert [(one["labels"]["state"], one["value"]) for one in machines if one["value"]] == [("claimed", 1)]
    cli(stack, "return", node.machine_id, "--wait")
    assert stack.client.nodes() == []
    assert node.machine_id in json.dumps(cli(stack, "history"))


def test_installed_scripts_find_the_stack_with_no_environment(stack, tmp_path):
    assert cli(stack, "hostfactory", "install", tmp_path, "--scripts-only")["warnings"] == []
    answer, code = run_script(tmp_path, "getAvailableTemplates", {})
    assert (code, answer["templates"][0]["templateId"]) == (0, "plain")


def test_the_agent_scales_out_and_joins_a_machine_with_no_package_of_aws(stack, head, cluster, certificates):
    def one_round():
        files = ["--cert", certificates.client.cert, "--key", certificates.client.key]
        options = ["--url", head.url, *files, "--ca", certificates.ca.cert, "--template", "plain"]
        cli(stack, "agent", "hpcpack", *options, "--once")
        return [node for node in stack.client.nodes() if node.owner == "hpcpack" and node.ready_at]

    cluster.submit(cores=1)
    [node] = until(one_round)
    computer = cluster.add(hex_name(node.address), "Offline")
    [node] = until(one_round, lambda nodes: nodes[0].host.binding)
    assert node.host.binding.host == computer.id and computer.state != "Offline"


def test_azurite_ends_with_a_runner_that_is_killed_and_the_scripts_still_answer(stack):
    def listening():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", urlsplit(stack.settings.azurite).port)) == 0

    assert listening()
    request_id = stack.client.request("plain", 1)
    stack.kill()
    until(lambda: not listening())
    [answer] = stack.script("getRequestStatus", asking(request_id))["requests"]
    assert answer["status"] == "running"
    assert "no answer from" in answer["message"]
