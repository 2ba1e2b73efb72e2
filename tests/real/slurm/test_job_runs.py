"""The runs that the stack records are those that Slurm's jobs had."""

import time

import pytest

from nodetide.workflows import job_records
from tests.real.slurm.accounting import AccountedCluster
from tests.real.slurm.cluster import Cluster

LAUNCH = {"imageId": "ami-0123456789abcdef0", "subnetId": "subnet-0a1b2c3d4e5f60001"}
TEMPLATES = {
    "policy": {"idleTimeout": "1h"},
    "templates": [
        {"templateId": "big", "maxNumber": 2, "vmType": "m5.2xlarge", **LAUNCH},  # 8 CPUs.
        {"templateId": "gpu", "maxNumber": 1, "vmType": "g4dn.12xlarge", **LAUNCH},  # 48, and 4 GPUs.
    ],
}


def submit(slurm, *options, seconds=600):
    files = ["--output=/dev/null", "--chdir=/"]
    return slurm.run("sbatch", "--parsable", *files, *options, "--wrap", f"sleep {seconds}")


def runs_of(slurm, job):
    runs = job_records.stream(slurm.site.client.store, None)
    return sorted((run for run in runs if run.job == job), key=lambda run: (run.since, -run.share))


def until_runs(slurm, job, count=1, ended=False):
    def is_all(runs):
        return len(runs) == count and (runs[-1].until is not None) == ended

    return slurm.until(lambda: runs_of(slurm, job), f"job {job} has {count} runs", is_all)


def seconds(runs):
    return sum(run.until - run.since for run in runs)


def used(slurm, job):
    minutes, rest = slurm.job(job, "TimeUsed").split(":")
    return 60 * int(minutes) + int(rest)


def test_every_kind_of_job_is_recorded_with_its_share_and_its_time(tmp_path):
    with Cluster(tmp_path, TEMPLATES) as slurm:
        account, shown = "phys|ics x\nbig-1", "phys?ics x?big-1"
        uneven = submit(
            slurm, "-pbig", "--nodes=2", "--ntasks=10", "--mem-per-cpu=100", f"--account={account}"
        )
        slurm.power_up("gpu-1")
        gpus = submit(slurm, "-pgpu", "--gpus=2", "--mem=100", "--account=chem")
        paused, requeued = submit(slurm, "-pgpu", "--mem=100"), submit(slurm, "-pgpu", "--mem=100")
        array = submit(slurm, "-pgpu", "--mem=100", "--array=4-5", "--gres=gpu:1", seconds=1)
        for option in ("--gres=gpu:a|b:0", "--gpus=a|b\nc:0", "--gpus-per-task=a|b:0"):  # Slurm takes these.
            until_runs(slurm, submit(slurm, "-pgpu", "--mem=100", "-n1", option, seconds=1), ended=True)
        [run] = until_runs(slurm, gpus)
        assert (run.share, run.user, run.account) == (0.5, "root", "chem")
        assert run.node == f"ec2/{slurm.machine_of('gpu-1')}"
        for task in (4, 5):
            [run] = until_runs(slurm, f"{array}_{task}", ended=True)
            assert (run.share, run.account, seconds([run])) == (
                0.25,
                "default",
                used(slurm, f"{array}_{task}"),
            )

        until_runs(slurm, paused), until_runs(slurm, requeued)
        slurm.run("scontrol", "suspend", paused)
        slurm.run("scontrol", "requeue", requeued)
        until_runs(slurm, paused, ended=True)
        time.sleep(6)
        slurm.run("scontrol", "resume", paused)
        until_runs(slurm, paused, 2)
        first, second = until_runs(slurm, requeued, 2)
        assert first.until <= second.since and first.submitted > second.submitted == 0

        runs = until_runs(slurm, uneven, 2)
        assert [(run.share, run.account) for run in runs] == [(1, shown), (0.25, shown)]
        slurm.run("scancel", uneven, paused, requeued, gpus)
        assert seconds(until_runs(slurm, paused, 2, ended=True)) == pytest.approx(used(slurm, paused), abs=2)
        assert seconds(until_runs(slurm, uneven, 2, ended=True)) == 2 * used(slurm, uneven)

        with slurm.agent_stopped():  # So that these are never seen running.
            whole = [submit(slurm, "-pbig", option, seconds=1) for option in ("--exclusive", "--mem=0")]
            mixed = submit(slurm, "-pgpu", "--mem=100", ":", "-pbig", "--mem=100", seconds=1)
            slurm.until(lambda: not slurm.run("squeue", "--noheader"), "they have ended")
        assert [until_runs(slurm, job, ended=True)[0].share for job in whole] == [1, 1]
        shares = [until_runs(slurm, f"{mixed}+{part}", ended=True)[0].share for part in (0, 1)]
        assert shares == pytest.approx([2 / 48, 2 / 8], abs=1e-5)


def recovers_what_slurmctld_has_forgotten(slurm):
    slurm.power_up("big-1")
    seen = submit(slurm, "-pbig", "--mem=100", "--array=1")
    until_runs(slurm, f"{seen}_1")
    with slurm.agent_stopped():
        unseen = submit(slurm, "-pbig", "--mem=100", "--array=7", "--cpus-per-task=4", seconds=3)
        time.sleep(8)
        cancelled_at = time.time()
        slurm.run("scancel", seen)
        slurm.until(lambda: not slurm.run("squeue", "--noheader", "--states=all"), "slurmctld forgets them")
    [run] = until_runs(slurm, f"{unseen}_7", ended=True)
    assert (run.share, run.user, seconds([run])) == (0.5, "root", pytest.approx(3, abs=1))
    assert until_runs(slurm, f"{seen}_1", ended=True)[0].until == pytest.approx(cancelled_at, abs=2)
    return run


def test_the_completion_log_has_the_jobs_that_ran_while_the_agent_was_down(tmp_path):
    lines = ["MinJobAge=2", "JobCompType=jobcomp/filetxt", f"JobCompLoc={tmp_path}/completed"]
    with Cluster(tmp_path, TEMPLATES, site_lines=lines) as slurm:
        assert recovers_what_slurmctld_has_forgotten(slurm).account == "default"


def test_slurmdbd_has_the_jobs_that_ran_while_the_agent_was_down(tmp_path):
    with AccountedCluster(tmp_path, TEMPLATES, site_lines=["MinJobAge=2"]) as slurm:
        assert recovers_what_slurmctld_has_forgotten(slurm).account == "root"
        with slurm.slurmdbd_stopped():
            until_runs(slurm, submit(slurm, "-pbig", "--mem=100"))
            assert "Connection refused" in slurm.nodetide("doctor").stdout


def test_lines_in_a_job_s_name_charge_nobody_and_a_requeued_job_keeps_its_first_run(tmp_path):
    log = tmp_path / "completed"
    lines = ["MinJobAge=300", "JobCompType=jobcomp/filetxt", f"JobCompLoc={log}"]
    with Cluster(tmp_path, TEMPLATES, site_lines=lines) as slurm:
        slurm.power_up("big-1")
        until_runs(
            slurm, first := submit(slurm, "-pbig", "--mem=100", "--account=chem", seconds=2), ended=True
        )
        forged = log.read_text().replace(f"JobId={first} ", "JobId=999 ").replace("chem", "victim")
        name = forged[forged.index(" JobState=") :] + forged[: forged.index(" JobState=")]
        carrier = submit(slurm, "-pbig", "--mem=100", f"--job-name={name}", seconds=1)
        until_runs(slurm, carrier, ended=True)
        assert "\nJobId=999 " in log.read_text()
        with slurm.agent_stopped():
            again = submit(slurm, "-pbig", "--mem=100", "--array=3") + "_3"
            slurm.until(lambda: slurm.job(again, "State") == "RUNNING", "it runs")
            time.sleep(2)
            slurm.run("scontrol", "requeuehold", again)
        until_runs(slurm, again, ended=True)
        runs = job_records.stream(slurm.site.client.store, None)
        assert sorted((run.job, run.account) for run in runs if run.job in (first, carrier, "999")) == sorted(
            [(first, "chem"), (carrier, "default")]
        )
