"""`nodetide slurm config`, and the programs that it writes."""

import json
import os
import re
import subprocess

import pytest

from tests.unit.cli.support import nodetide
from tests.unit.schedulers.slurm.support import CAPTURED, program

STACK = ("--stack", "hpc", "--region", "us-east-1", "--endpoint", "http://127.0.0.1:9")


def template(name, cap=4, attributes=None, **keys):
    attributes = {"ncpus": 2, "nram": 4096} if attributes is None else attributes
    launch = {"imageId": "ami-0123456789abcdef0"} | ({} if "vmTypes" in keys else {"vmType": "m5.large"})
    return {"templateId": name, "maxNumber": cap, "attributes": attributes, **launch, **keys}


@pytest.fixture
def config(tmp_path):
    def run(templates, *options):
        (file := tmp_path / "templates.json").write_text(json.dumps({"templates": templates}))
        return nodetide("slurm", "config", file, *options)

    return run


def settings(result):
    assert result.code == 0, result.err
    return [line for line in result.out.splitlines() if line and not line.startswith("#")]


def test_a_template_with_a_minimum_leaves_the_agent_time_to_keep_it_up(config):
    result = config([template("small", policy={"idleTimeout": "5s", "minNumber": 1})])
    assert "SuspendTime=120 " in result.out


def test_each_template_gets_nodes_and_a_partition(config):
    policy = {"idleTimeout": "5m", "bootTimeout": "2h"}
    big = template("GPU_a.100", 1, {"ncpus": 8, "mem": 60000, "ngpus": 2}, policy=policy)
    result = config([template("small"), big], "--default", "small")
    assert settings(result) == [
        "ResumeRate=0",
        "SuspendRate=0",
        "NodeName=small-[1-4] State=CLOUD CPUs=2 Sockets=1 CoresPerSocket=2 ThreadsPerCore=1"
        " RealMemory=4096 Features=nodetide-small",
        "PartitionName=small Nodes=small-[1-4] SuspendTime=900 ResumeTimeout=6000 SuspendTimeout=120"
        " DefMemPerCPU=2048 Default=YES",
        "NodeName=gpu-a-100-1 State=CLOUD CPUs=8 Sockets=1 CoresPerSocket=8 ThreadsPerCore=1"
        " RealMemory=60000 Gres=gpu:2 Features=nodetide-GPU_a.100",
        "PartitionName=gpu-a-100 Nodes=gpu-a-100-1 SuspendTime=300 ResumeTimeout=11700 SuspendTimeout=120"
        " DefMemPerCPU=7500",
    ]
    needs = "TreeWidth=65533 ResumeTimeout=11700 PrivateData=cloud SlurmctldParameters=enable_configless"
    assert f"slurm.conf itself needs: {needs} GresTypes=gpu\n" in result.out
    assert "gres.conf needs: NodeName=gpu-a-100-1 AutoDetect=off Name=gpu File=/dev/nvidia[0-1]" in result.out


def resume_timeout(result):
    """Of the first partition."""
    return int(re.search(r"ResumeTimeout=(\d+)", "\n".join(settings(result)))[1])


@pytest.mark.parametrize(
    ("own", "fallback", "minutes"),
    [
        ({"requestTimeout": "2h"}, {}, 2 * 120 + 25 + 15),
        ({}, {"bootTimeout": "1h", "rejoinTimeout": "1m"}, 2 * 30 + 60 + 15),
        ({"bootTimeout": "1h"}, {"rejoinTimeout": "40m", "requestTimeout": "5h"}, 2 * 30 + 60 + 40),
    ],
)
def test_slurm_waits_for_the_latest_resume_and_the_slowest_machine(config, own, fallback, minutes):
    first = template("a", policy=own | {"fallback": {"templates": ["b"]}})
    assert resume_timeout(config([first, template("b", policy=fallback)])) == minutes * 60


@pytest.mark.parametrize(("nodes", "seconds"), [(4600, 6000), (10_000, 2 * 4500 + 2400)])
def test_slurm_waits_for_the_last_node_of_a_burst_that_is_paced(config, nodes, seconds):
    assert resume_timeout(config([template("a", maxNumber=nodes)], "--max-nodes", nodes)) == seconds


def test_the_burst_that_is_paced_is_that_of_the_largest_window(config):
    policy = {"schedule": [{"start": "0 18 * * 5", "duration": "62h", "maxNumber": 10_000}]}
    assert resume_timeout(config([template("a", policy=policy)], "--max-nodes", 10_000)) == 2 * 4500 + 2400


def test_a_batch_sites_queue_does_not_make_the_whole_file_unusable(tmp_path):
    def config():
        site = {"type": "batch_site", "scheduler": "slurm"}
        job = {"templateId": "a", "provider": "site", "maxNumber": 1, "wallTime": "2h"}
        job |= {"cores": 1, "memory": "1G", "userDataScript": "job.sh"}
        (tmp_path / "job.sh").write_text("#!/bin/sh\n")
        (file := tmp_path / "t.json").write_text(
            json.dumps({"providers": {"site": site}, "templates": [job]})
        )
        return nodetide("slurm", "config", file)

    # Such a job has no address, so it never serves a name, however late it starts.
    assert resume_timeout(config()) == 6000


def test_a_template_named_default_does_not_set_the_other_partitions_defaults(config):
    assert settings(config([template("default")]))[-1].startswith("PartitionName=default_ ")


@pytest.mark.parametrize(
    ("entry", "nodes", "warning"),
    [
        (template("a", -1), "NodeName=a-[1-50] ", "--max-nodes gives more"),
        (template("a", 10**6), "NodeName=a-[1-50] ", "--max-nodes gives more"),
        (template("a", attributes={"ncpus": 4}), "Core=1 Features=nodetide-a", "no attribute nram"),
    ],
)
def test_what_had_to_be_assumed_is_said(config, entry, nodes, warning):
    result = config([entry], "--max-nodes", 50)
    assert nodes in result.out and warning in result.err


def test_a_closed_template_gets_no_nodes(config):
    result = config([template("open"), template("closed", 0)])
    assert "closed" not in result.out and '"closed": its maxNumber is 0' in result.err


@pytest.mark.parametrize(
    ("templates", "options", "cause"),
    [
        ([template("a", vmTypes={"c5.large": 1, "c5.xlarge": 2})], [], '"a" has weights'),
        ([template("a_b"), template("A.b")], [], "would both name their nodes a-b-1"),
        ([template("a", attributes={"nram": 512})], [], "no attribute ncpus"),
        ([template("a" * 60)], [], "cannot name nodes"),
        ([template("a", policy={"requestTimeout": "9h"})], [], "ResumeTimeout is at most 65533s; shorten"),
        ([template("a", 0)], [], "no template with a maxNumber above 0"),
        ([template("a")], ["--default", "b"], "--default"),
        ([template("a")], ["--dir", "two words", *STACK], "because of the ' '"),
        ([template("a")], ["--dir", "a\nSlurmUser=x", *STACK], "slurm.conf cannot name a program"),
        ([template("a")], ["--dir", "slurm"], "no stack is named"),
    ],
)
def test_what_slurm_cannot_use_is_refused_and_nothing_is_written(
    config, tmp_path, monkeypatch, templates, options, cause
):
    monkeypatch.chdir(tmp_path)
    result = config(templates, *options)
    assert (result.code, result.out) == (2, "") and cause in result.err
    assert os.listdir(tmp_path) == ["templates.json"]


def test_a_file_that_is_not_ours_is_kept(config, tmp_path):
    (tmp_path / "nodetide.conf").write_text("mine")
    for _ in range(2):
        assert config([template("a")], "--dir", tmp_path, *STACK).code == 0
    assert [path.read_text() for path in tmp_path.glob("*.bak*")] == ["mine"]
    assert (
        f"\nResumeFailProgram={tmp_path}/nodetide-resume-fail\n" in (tmp_path / "nodetide.conf").read_text()
    )


def test_no_secret_is_written_to_the_programs(config, tmp_path, monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", "http://ops:hunter2@127.0.0.1:9")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "hunter2")
    result = config([template("a")], "--dir", tmp_path, *STACK)
    assert "hunter2" not in (tmp_path / "nodetide-resume").read_text() + result.err
    assert "HTTPS_PROXY holds a password" in result.err


def as_slurm_runs(path, argument):
    """With no environment, and every standard file closed."""
    closed = ["/bin/sh", "-c", '"$0" "$1" <&- >&- 2>&-', path, argument]
    return subprocess.run(closed, env={}, cwd=path.parent, timeout=120).returncode


@pytest.fixture
def scontrol(tmp_path, monkeypatch):
    program(tmp_path / "it's $(bin)", "scontrol", f"cat '{CAPTURED}/22.05/nodes.txt'")
    monkeypatch.setenv("PATH", str(tmp_path / "it's $(bin)"))


def test_a_program_needs_nothing_from_slurm_and_logs_what_it_did(config, tmp_path, scontrol):
    log = tmp_path / "a log; $(touch x) 'of' ours"
    config([template("small")], "--dir", tmp_path, "--log", log, *STACK)
    assert as_slurm_runs(tmp_path / "nodetide-suspend", "small-[2-3]") == 0
    assert as_slurm_runs(tmp_path / "nodetide-resume", "$(touch x)") == 2
    assert "since they are not powered down: small-2,small-3" in log.read_text()
    assert "'$(touch x)' is not a list of node names" in log.read_text()
    assert not (tmp_path / "x").exists()


def test_a_program_runs_although_its_log_cannot_be_written(config, tmp_path, scontrol):
    config([template("small")], "--dir", tmp_path, "--log", tmp_path / "no/such/folder", *STACK)
    assert as_slurm_runs(tmp_path / "nodetide-resume-fail", "small-2") == 0
