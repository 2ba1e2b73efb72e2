"""What the agent reports of Slurm."""

import pytest

from nodetide.model.agent import HostState
from nodetide.model.errors import Unavailable
from nodetide.model.template import Template
from nodetide.schedulers.slurm.adapter import Slurm
from tests.unit.schedulers.slurm.support import program

TEMPLATES = [Template(name=name) for name in ("small", "gpu", "slow")]


def hosts(captured):
    return {host.id: host for host in Slurm(captured.controller).hosts()}


def demand(captured, templates=TEMPLATES):
    found = Slurm(captured.controller).demand(templates)
    return {job.label: (job.count, job.cores, job.memory_mb, job.gpus, *job.templates) for job in found}


def pending(wishes):
    return f"1|1|PENDING|N/A|N/A|||1|{wishes}|N/A|Resources|(null)|N/A|(null)|comment=(null)|end\n"


def test_each_node_has_its_state_and_its_load(captured):
    assert {id: (host.state.value, host.busy_cores) for id, host in hosts(captured).items()} == {
        "gpu-1": ("starting", 4),
        "rack-1": ("off", 0),
        "slow-1": ("off", 0),  # It missed ResumeTimeout.
        "small-1": ("off", 0),
        "small-2": ("up", 0),
        "small-3": ("up", 1),
        "small-4": ("closed", 2),
        "small-5": ("closed", 1),  # Its job is suspended, and Slurm calls it idle.
        "small-6": ("up", 1),  # Its job is completing.
        "small-7": ("closed", 0),
        "small-8": ("off", 0),  # Powering down.
        "small-9": ("starting", 2),
        "small-10": ("starting", 2),
        **dict.fromkeys(("small-11", "small-12", "small-13", "small-14"), ("off", 0)),
    }


@pytest.mark.parametrize(
    "flags", ["IDLE+CLOUD", "DOWN+CLOUD", "IDLE+CLOUD+NOT_RESPONDING", "IDLE+CLOUD+POWERING_DOWN", "NEW"]
)
def test_a_suspended_job_makes_its_node_busy_in_every_state(captured, flags):
    captured.nodes = captured.record("small-5")  # So no other node is drained.
    captured.change("small-5", State=flags)
    assert hosts(captured)["small-5"].busy_cores == 1


def test_a_node_has_an_address_only_once_it_was_given_one(captured):
    found = hosts(captured)
    assert (found["small-9"].address, found["small-10"].address) == ("127.10.0.9", "")


@pytest.mark.parametrize(
    ("flags", "state"),
    [
        ("ALLOCATED+CLOUD+NOT_RESPONDING", HostState.DOWN),
        ("DOWN+CLOUD+DRAIN", HostState.DOWN),
        ("IDLE+CLOUD+DRAIN+INVALID_REG", HostState.DOWN),
        ("MIXED+CLOUD+FAIL", HostState.CORDONED),
        ("ALLOCATED+CLOUD+POWER_DOWN", HostState.UP),
        ("IDLE+CLOUD+MAINTENANCE+RESERVED", HostState.UP),
        ("IDLE+CLOUD+POWERED_DOWN+POWERING_UP", HostState.STARTING),
        ("UNKNOWN+CLOUD", HostState.UNKNOWN),
        ("IDLE+CLOUD+DRAIN+MIGRATING", HostState.UNKNOWN),
        ("", HostState.UNKNOWN),
    ],
)
def test_other_states(captured, flags, state):
    captured.change("small-2", State=flags)
    assert hosts(captured)["small-2"].state is state


def test_a_node_that_cannot_be_understood_holds_up_no_other(captured):
    before = hosts(captured)
    captured.change("small-3", CPUAlloc="many")
    after = hosts(captured)
    assert after.pop("small-3").state is HostState.UNKNOWN
    assert after == {id: host for id, host in before.items() if id != "small-3"}


def test_a_comment_that_looks_like_a_node_powers_nothing_down(captured):
    captured.nodes += "   Comment=as it was:\n" + captured.record("small-1").replace("small-1", "small-3")
    assert hosts(captured)["small-3"].state is HostState.UNKNOWN


@pytest.mark.parametrize("output", ["", "\n", "slurm_load_node error: Socket timed out", '{"nodes": []}'])
def test_output_without_a_node_is_no_empty_cluster(captured, output):
    captured.nodes = output
    with pytest.raises(Unavailable, match="listed no node"):
        hosts(captured)


def test_only_slurm_can_say_that_it_has_no_node(captured):
    captured.nodes = "No nodes in the system\n"
    assert hosts(captured) == {}


@pytest.mark.parametrize("command", ["scontrol", "squeue"])
@pytest.mark.parametrize("read", [hosts, demand])
def test_a_command_that_fails_gives_no_answer(captured, command, read):
    captured.fails = lambda arguments: arguments[0] == command
    with pytest.raises(Unavailable, match=command):
        read(captured)


def test_a_shell_s_habits_hide_no_job(captured, tmp_path, monkeypatch):
    program(tmp_path, "scontrol", f"/bin/cat '{captured.directory}/nodes.txt'")
    program(tmp_path, "squeue", "[ -n \"$SQUEUE_USERS\" ] || echo 'small-5|cpu=1||||1||'")
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("SQUEUE_USERS", "ops")
    assert {host.id: host.busy_cores for host in Slurm().hosts()}["small-5"] == 1


def test_demand_is_the_jobs_that_wait_for_our_nodes(captured):
    # Left out: 11 is held, 12 waits for a time, 13 for a job, and 16 for nodes that are not ours.
    assert demand(captured) == {
        "job 1": (2, 2, 1024, 0, "small"),  # And 10. Each has two nodes, and those of 1 are powering up.
        "job 7": (1, 1, 4096, 1, "gpu"),
        "job 2": (2, 1, 8192, 1, "gpu"),
        "job 9_[1-3]": (3, 2, 200, 0, "small"),
        "job 15": (1, 1, 1024, 0, "small"),
        "job 17": (1, 4, 1024, 0, "gpu"),
    }


def test_a_job_whose_nodes_power_up_needs_no_further_launch(captured):
    found = {one.label: one for one in Slurm(captured.controller).demand(TEMPLATES)}
    assert (found["job 1"].count, found["job 1"].no_launch) == (2, 1)


def test_a_job_for_a_template_that_the_agent_was_not_given_is_no_demand(captured):
    assert demand(captured, [Template(name="gpu")]).keys() == {"job 7", "job 2", "job 17"}


@pytest.mark.parametrize(
    ("tres", "gpus"), [("gres/gpu", 1), ("gres/gpu:a100:2", 2), ("gres:fpga:3,gres:gpu:a100", 1), ("N/A", 0)]
)
def test_gpus_are_counted_however_they_are_asked_for(captured, tres, gpus):
    captured.pending = pending(f"gpu|5|cpu=1,mem=1.50G,node=1|{tres}")
    assert demand(captured) == {"job 1": (1, 1, 1536, gpus, "gpu")}


def test_a_job_that_cannot_be_understood_costs_no_report(captured, caplog):
    before = demand(captured)
    captured.pending = pending("small|1|cpu=lots|N/A") + "noise|end\n" + captured.pending
    assert demand(captured) == before
    assert "cpu=lots" in caplog.text
