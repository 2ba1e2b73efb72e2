"""Jobs that cannot have machines wait, and do not fail. The tests share one cluster, and leave it empty."""

import re
import subprocess
from functools import partial

import pytest

from nodetide.rules.demand.powers.gate import SHORTEST_SUSPEND_TIME
from tests.real.slurm import hardware
from tests.real.slurm.cluster import Cluster
from tests.real.support import PATIENCE, template

TEMPLATES = {
    "one": {},
    "other": {},
    "lasting": {"policy": {"idleTimeout": "1h"}},
    "absent": {"vmType": "i3.large", "policy": {"settleTime": "20s"}},
    "forgetful": {"imageId": hardware.LOW_MEMORY},
    "late": {"imageId": hardware.NO_SLURMD},
}
# With Slurm's own two minutes, a job that sat out its BeginTime would outlast a test's patience.
SITE = ["JobRequeue=0", "AuthInfo=socket={}/munge.socket,cred_expire=600"]


def templates(**changed):
    entries = [template(name, 3, **keys) for name, keys in (TEMPLATES | changed).items()]
    return {"policy": {"idleTimeout": "2s", "maxMachines": 2}, "templates": entries}


@pytest.fixture(scope="module")
def slurm(tmp_path_factory):
    folder = tmp_path_factory.mktemp("slurm")
    lines = [line.format(folder) for line in SITE]
    with Cluster(folder, templates(), resume_timeouts={"late": 12}, site_lines=lines) as cluster:
        yield cluster


def closed(slurm, partition):
    listed = slurm.run("sinfo", "--noheader", "--Node", f"--partition={partition}", "--format=%N|%t|%E")
    rows = (line.split("|") for line in listed.splitlines())
    return {name: why for name, state, why in rows if state.startswith(("drain", "down", "inval"))}


def until_closed(slurm, partition, count, words):
    def holds(found):
        return len(found) == count and all(re.match(f"nodetide: .*{words}", why) for why in found.values())

    slurm.until(partial(closed, slurm, partition), f"{count} names of {partition} are closed", holds)


def finish(slurm, *jobs):
    for job in jobs:
        slurm.release(job)
        slurm.until_job(job, "COMPLETED")


def until_idle(slurm):
    slurm.site.until_empty()
    for partition in ("one", "other"):
        until_closed(slurm, partition, 1, "maxMachines")
    slurm.until(lambda: list(slurm.directory.glob("state/nodetide-*")), "no job is shielded", [].__eq__)


def test_jobs_beyond_the_clusters_cap_wait_and_one_of_two_nodes_keeps_its_turn(slurm):
    until_idle(slurm)
    first = [slurm.submit("one", "--exclusive", wait=True) for _ in range(2)]
    slurm.until(lambda: all(map(slurm.ran_on, first)), "the jobs run")
    until_closed(slurm, "other", 3, r"maxMachines \(2\)")
    wide, named = slurm.submit("other", "--nodes=2"), slurm.submit("absent", "--nodelist=absent-3")
    finish(slurm, first[0])
    until_closed(slurm, "other", 2, "maxMachines")
    slurm.site.after_reports()
    assert (slurm.job(wide), slurm.job(named), len(slurm.site.alive())) == ("PENDING", "PENDING", 1)
    finish(slurm, first[1], wide, named)
    assert [slurm.job(job, "RestartCnt") for job in (*first, wide, named)] == ["0"] * 4
    until_idle(slurm)


def test_a_pause_closes_the_names_and_an_administrators_drains_outlast_it(slurm):
    until_idle(slurm)
    slurm.update("one-1", "state=drain", "reason=before")
    assert slurm.nodetide("pause", "--reason", "audit").returncode == 0
    until_closed(slurm, "other", 3, "paused by .*: audit")
    slurm.update("one-2", "state=drain", "reason=during")
    job = slurm.submit("one")
    slurm.site.after_reports()
    assert (slurm.job(job), slurm.site.alive()) == ("PENDING", [])
    assert slurm.nodetide("resume").returncode == 0
    finish(slurm, job)
    slurm.site.until_empty()
    slurm.site.after_reports()
    assert {"one-1": "before", "one-2": "during"}.items() <= closed(slurm, "one").items()
    slurm.update("one-[1-2]", "state=resume")


def test_array_tasks_that_slurm_placed_while_the_agent_was_down_go_back_as_they_were(slurm):
    until_idle(slurm)
    with slurm.agent_stopped():
        assert slurm.nodetide("pause").returncode == 0
        job = slurm.submit("one", "--exclusive", "--array=1-3")
        slurm.until(
            lambda: slurm.job(job, "Requeue").split().count("1"), "two tasks are shielded", (2).__eq__
        )
    slurm.until(lambda: set(slurm.job(job).split()), "all wait again", {"PENDING"}.__eq__)
    slurm.until(lambda: set(slurm.job(job, "Requeue").split()), "none may be requeued", {"0"}.__eq__)
    assert slurm.nodetide("resume").returncode == 0
    slurm.until(lambda: slurm.job(job).split(), "all have run", (["COMPLETED"] * 3).__eq__)
    until_idle(slurm)


def test_a_sold_out_template_is_closed_and_its_job_goes_to_its_other_partition(slurm):
    until_idle(slurm)
    slurm.site.cloud.sell_out("i3.large")
    with slurm.agent_stopped():
        job = slurm.submit("absent", wait=True)
        slurm.until_job(job, "CONFIGURING")
    slurm.until_requeued(job)
    slurm.run("scontrol", "update", f"jobid={job}", "partition=absent,other")
    until_closed(slurm, "absent", 3, "InsufficientInstanceCapacity")
    slurm.until(lambda: slurm.ran_on(job), "the job runs")
    slurm.until(lambda: slurm.job(job, "Requeue"), "it is as its user had it", "0".__eq__)
    finish(slurm, job)
    assert (slurm.job(job, "RestartCnt"), slurm.job(job, "NodeList")[:5]) == ("1", "other")
    until_closed(slurm, "absent", 1, "maxMachines")
    slurm.site.cloud.restock()


def test_srun_keeps_its_node_while_its_type_is_gone(slurm):
    until_idle(slurm)
    slurm.site.cloud.sell_out("i3.large")
    command = ["env", f"SLURM_CONF={slurm.directory}/slurm.conf", "srun", "--partition=absent", "hostname"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as srun:
        try:
            until_closed(slurm, "absent", 2, "InsufficientInstanceCapacity")
            slurm.site.after_reports()
            slurm.site.cloud.restock()
            printed = srun.communicate(timeout=PATIENCE)[0]
        finally:
            srun.kill()
    assert (srun.returncode, printed.strip()) == (0, slurm.site.started[-1].id)
    until_idle(slurm)


def test_a_job_outlives_a_machine_that_slurm_rejects_and_the_name_returns(slurm):
    until_idle(slurm)
    job = slurm.submit("forgetful")
    slurm.until_requeued(job)
    slurm.until(lambda: slurm.job(job, "Requeue"), "it is as its user had it", "0".__eq__)
    assert "Low RealMemory" in slurm.log("slurmctld.out")
    slurm.run("scancel", job)
    until_closed(slurm, "forgetful", 1, "maxMachines")
    until_idle(slurm)


def test_a_job_outlives_resume_timeout_while_the_agent_is_down(slurm):
    until_idle(slurm)
    with slurm.agent_stopped():
        job = slurm.submit("late")
        slurm.until_requeued(job)
    slurm.until(lambda: slurm.job(job, "Requeue"), "it is as its user had it", "0".__eq__)
    slurm.run("scancel", job)
    until_closed(slurm, "late", 1, "maxMachines")
    until_idle(slurm)


def test_a_name_that_slurm_drained_returns_once_its_machine_has_gone(slurm):
    until_idle(slurm)
    job = slurm.submit("one", wait=True)
    slurm.until(lambda: slurm.ran_on(job), "the job runs")
    slurm.update(slurm.job(job, "NodeList"), "state=drain", "reason=Kill task failed")
    finish(slurm, job)
    until_idle(slurm)


def test_a_job_that_is_given_a_node_whose_machine_has_gone_runs_on_another(slurm):
    until_idle(slurm)
    slurm.power_up("lasting-1")
    machine = slurm.machine_of("lasting-1")
    with slurm.agent_stopped():
        slurm.site.kill(machine)
        slurm.site.until_empty()
        slurm.until(slurm.site.client.now, "a second has passed", (slurm.site.client.now() + 1).__lt__)
        job = slurm.submit("lasting")
        slurm.until_job(job, "RUNNING")
    given_up_at = slurm.site.client.now() + 35  # MessageTimeout. Until then Slurm tries to start it there.
    slurm.until_requeued(job)
    slurm.until(lambda: slurm.job(job, "Requeue"), "it is as its user had it", "0".__eq__)
    slurm.until(slurm.site.client.now, "Slurm has given up the first start", given_up_at.__lt__)
    slurm.run("scontrol", "update", f"jobid={job}", "partition=one", "starttime=now")
    finish(slurm, job)
    until_idle(slurm)


def test_min_number_keeps_the_same_machine_past_suspend_time(slurm):
    until_idle(slurm)
    slurm.options.append("--overwrite")  # The short ResumeTimeout is an edit.
    slurm.regenerate(
        templates(
            one={
                "policy": {
                    "minNumber": 1,
                }
            }
        )
    )
    (machine,) = slurm.until(slurm.site.alive, "a machine is launched")
    slurm.until(
        lambda: slurm.run("sinfo", "-h", "-p", "one", "-o", "%t").split(), "it is up", lambda s: "idle" in s
    )
    until = slurm.site.client.now() + SHORTEST_SUSPEND_TIME + 10
    slurm.until(slurm.site.client.now, "SuspendTime has passed", until.__lt__)
    job = slurm.submit("one")
    finish(slurm, job)
    assert slurm.ran_on(job) == slurm.site.alive() == [machine]
    slurm.push(templates())
    until_idle(slurm)
