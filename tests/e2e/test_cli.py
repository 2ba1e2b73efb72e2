"""The commands, against a running stack."""

import json
import os
import pty
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from nodetide.local.demo.stage import DemoStage
from nodetide.model.errors import NodetideError
from nodetide.model.pool import Brake, Pool
from nodetide.model.record import changed
from nodetide.workflows.writing import update
from tests.e2e.support import PATIENCE, TEMPLATES, image, instances, launch_stranger, state, states, until
from tests.unit.cli.support import nodetide

ROOT = Path(__file__).parents[2]
PROGRAM = [sys.executable, "-m", "nodetide.cli"]


@pytest.fixture(autouse=True)
def shell(stack, monkeypatch):
    for name, value in stack.environment.items():
        monkeypatch.setenv(name, value)


def test_request_wait_status_nodes_and_return(stack):
    made = nodetide("request", "plain", "2", "--wait", "--json")
    request_id, nodes = made.json["id"], made.json["nodes"]
    assert (made.code, made.json["state"]) == (0, "complete")
    assert made.json["counts"] == {
        "active": 2,
        "building": 0,
        "requested": 0,
        "failed": 0,
        "unknown": 0,
        "ended": 0,
    }
    assert {(node["provider"], node["machine_id"]) for node in nodes} == {
        ("ec2", id) for id in instances(stack, request_id)
    }
    assert "2 active" in made.err and "\x1b" not in made.err
    assert (
        "2 active, 0 building, 0 still requested, 0 failed, 0 unknown" in nodetide("status", request_id).out
    )
    assert request_id in nodetide("requests").out
    assert nodes[0]["address"] in nodetide("nodes", "--template", "plain").out

    stranger = launch_stranger(stack)
    partly = nodetide("return", nodes[0]["machine_id"], stranger, "--json")
    assert (partly.code, [item["machine"] for item in partly.json["rejected"]]) == (1, [stranger])
    assert nodetide("return", stranger).code == 2
    assert nodetide("return", nodes[1]["name"], "--wait").code == 0
    assert nodetide("status", partly.json["id"], "--wait").code == 1
    assert (states(stack, request_id), state(stack, stranger)) == (["terminated"] * 2, "running")
    assert nodes[1]["machine_id"] not in nodetide("nodes").out
    assert nodes[1]["machine_id"] in nodetide("nodes", "--all").out


def test_a_key_makes_a_repeat_the_same_request_and_cancel_ends_it(stack):
    first, second = (nodetide("request", "plain", "1", "--id", "nightly").out for _ in range(2))
    assert first == second == "key-nightly\n"
    assert nodetide("status", "key-nightly", "--wait").code == 0
    assert nodetide("request", "plain", "2", "--id", "nightly").code == 2
    assert nodetide("cancel", "key-nightly", "--reason", "[/red]\x1b[2J").code == 0
    until(lambda: states(stack, "key-nightly") == ["terminated"])
    assert "cancelled: [/red]\\x1b[2J" in nodetide("status", "key-nightly").out


def test_a_wait_that_ends_in_error_exits_1_with_the_status():
    result = nodetide("request", "closed", "1", "--wait", "--json")
    assert (result.code, result.json["state"]) == (1, "complete_with_error")
    assert "maxNumber (0)" in result.json["message"]
    assert nodetide("status", result.json["id"]).code == 0


@pytest.mark.parametrize(
    "line", ["status nonsense", "status key-typo", "cancel key-typo", "release x", "request x 1"]
)
def test_what_the_stack_does_not_know_is_bad_input(line):
    result = nodetide(*line.split(), "--json")
    assert (result.code, result.json["error"]["kind"]) == (2, "bad_input")


def test_stack_flags_work_at_every_level_and_the_last_wins(stack, monkeypatch, tmp_path):
    monkeypatch.delenv("NODETIDE_STACK")
    (config := tmp_path / "config.json").write_text(json.dumps({"stack": stack.settings.stack}))
    name = stack.settings.stack
    for line in (
        f"--stack {name} --json templates list",
        f"templates --stack {name} list --json",
        f"--stack other templates list --stack {name} --json",
        f"templates list --config {config} --json",
    ):
        assert len(nodetide(*line.split()).json) == len(TEMPLATES["templates"])
    missing = nodetide("nodes", "--stack", "other", "--json")
    assert (missing.code, "is the stack other deployed" in missing.json["error"]["message"]) == (1, True)


def test_push_is_all_or_nothing(tmp_path):
    def push(cap):
        extra = {**TEMPLATES["templates"][0], "templateId": "extra", "maxNumber": cap}
        templates = TEMPLATES["templates"] + ([extra] if cap else [])
        (file := tmp_path / "t.json").write_text(json.dumps({**TEMPLATES, "templates": templates}))
        return nodetide("templates", "push", file).code, "extra" in nodetide("templates", "list").out

    assert [push("ten"), push(10), push(None)] == [(2, False), (0, True), (0, False)]


def test_release_frees_a_brake(client):
    update(client.store, Pool(id="closed"), lambda pool: changed(pool, brake=Brake(latched_at=client.now())))
    result = nodetide("release", "closed", "--json")
    assert (result.code, result.json["template"]["brake_latched"]) == (0, False)


def test_the_cloud_can_be_steered(stack, client):
    assert nodetide("local", "sell-out", "--type", "c5.large").code == 0
    assert nodetide("local", "never-boot", image("steered")).code == 0
    short = nodetide("request", "steered", "1", "--timeout", "0.1", "--json")
    request_id = short.json["error"]["request_id"]
    assert (short.code, short.json["error"]["kind"]) == (1, "timeout")
    until(lambda: "InsufficientInstanceCapacity" in client.status(request_id).message)
    assert nodetide("local", "restock").code == 0
    [node] = until(lambda: client.status(request_id).nodes)
    assert nodetide("local", "warn-spot", node.machine_id).code == 0
    until(lambda: "will be reclaimed" in nodetide("status", request_id).out)
    assert states(stack, request_id) == ["pending"]


@pytest.mark.slow
def test_an_application_s_status_shows_its_place_then_its_members(stack, client, tmp_path):
    def application(name, total):
        groups = {
            "master": {"template": "pair", "total": 1, "ports": [7077]},
            "worker": {"template": "pair", "total": total, "environment": {"M": "{dns_name#master0}"}},
        }
        (file := tmp_path / f"{name}.json").write_text(json.dumps({"name": name, "groups": groups}))
        return file

    assert "never fit" in nodetide("request", "-f", application("huge", 5)).err
    running = nodetide("request", "-f", application("first", 1), "--wait", "--json")
    master, worker = running.json["application"]["members"]
    assert (running.code, running.json["application"]["state"]) == (0, "running")
    assert (master["endpoints"], worker["name"]) == ([f"tcp://{master['dns_name']}:7077"], "worker0")
    assert master["endpoints"][0] in nodetide("status", running.json["id"]).out

    queued = nodetide("request", "-f", application("second", 1)).out.strip()
    until(lambda: client.status(queued).application)
    lines = [line.split() for line in nodetide("status", queued).out.splitlines()]
    assert ["Stage", "queued"] in lines and ["Place", "in", "queue", "1"] in lines
    for request_id in (queued, running.json["id"]):
        nodetide("cancel", request_id)
    until(lambda: states(stack, running.json["id"]) == ["terminated"] * 2)


def test_invoke_prints_the_handler_s_answer_and_fails_with_a_message(tmp_path):
    timer = nodetide("invoke", "reconcile_status", "-e", ROOT / "events/reconcile_status/timer.json")
    assert (timer.code, timer.json["stuck_terminations"]) == (0, 0)
    event = json.loads((ROOT / "events/create_request/launch.json").read_text())
    event["Records"][0]["body"] = "poison"
    (file := tmp_path / "event.json").write_text(json.dumps(event))
    poison = nodetide("invoke", "create_request", "-e", file)
    assert (poison.code, len(poison.json["batchItemFailures"])) == (1, 1)


def test_on_a_terminal_wait_draws_progress_and_ctrl_c_leaves_the_request_running(stack, client):
    stack.cloud.never_boot(image("slow"))
    screen, terminal = pty.openpty()
    command = [*PROGRAM, "request", "slow", "1", "--wait", "--json"]
    with subprocess.Popen(
        command,
        stdout=subprocess.PIPE,
        stderr=terminal,
        env={**os.environ, "TERM": "xterm", "COLUMNS": "200"},
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        os.close(terminal)
        seen = b""
        while b"1 building" not in seen:
            seen += os.read(screen, 65536)
        process.send_signal(signal.SIGINT)
        error = json.loads(process.communicate(timeout=PATIENCE)[0])["error"]
    seen += os.read(screen, 65536)
    os.close(screen)
    assert (process.returncode, error["kind"], b"Traceback" in seen) == (1, "interrupted", False)
    assert b"\x1b[" in seen
    assert not client.status(error["request_id"]).done


@pytest.mark.slow
def test_local_up_serves_the_user_s_file_until_it_is_stopped(tmp_path):
    file = ROOT / "docs/examples/lsf/awsprov_templates.json"
    command = [*PROGRAM, "local", "up", "--dir", tmp_path, "--templates", file, "--tick", "1", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            until(lambda: (tmp_path / "env").exists() or process.poll() is not None)
            line = '. "$0" && exec "$@" request regress 1 --wait --json'
            words = ["sh", "-c", line, tmp_path / "env", *PROGRAM]
            made = subprocess.run(words, env={}, capture_output=True, timeout=PATIENCE)
            process.send_signal(signal.SIGINT)
            out, err = process.communicate(timeout=PATIENCE)
        finally:
            process.kill()  # So that a stack which does not stop fails the test, and does not hang it.
    assert json.loads(made.stdout)["state"] == "complete"
    assert (process.returncode, json.loads(out)["env"], "Traceback" in err) == (
        0,
        str(tmp_path / "env"),
        False,
    )


def test_the_demo_fails_if_the_cloud_still_runs_anything(stack):
    stranger = launch_stranger(stack)
    with pytest.raises(NodetideError, match=stranger):
        DemoStage(stack, print).confirm_nothing_runs()
