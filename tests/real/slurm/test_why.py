"""What users and administrators are told of a job."""

import json

import pytest

from tests.real.slurm.cluster import Cluster
from tests.real.support import template

TEMPLATES = {"policy": {"idleTimeout": "1h"}, "templates": [template("small", 2), template("other", 1)]}


@pytest.fixture(scope="module")
def slurm(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("why"), TEMPLATES) as cluster:
        yield cluster


def told(slurm, *arguments):
    done = slurm.nodetide(*arguments, "--json")
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def until_comment(slurm, job, text):
    slurm.until(lambda: slurm.job(job, "admin_comment"), f"job {job} says {text!r}", text.__eq__)


def test_a_job_says_why_it_waits_and_later_where_it_ran(slurm):
    told(slurm, "pause", "--reason", "account 111122223333 is closed")
    slurm.site.after_reports()
    pair = slurm.submit("small", "--nodes=2", "--exclusive", "--comment=mine", wait=True)
    array, billed = slurm.submit("small", "--array=1-30:3"), slurm.submit("small", "--hold")
    slurm.run("scontrol", "update", f"jobid={billed}", "admincomment=cost centre 7")
    assert told(slurm, "explain", f"job:{billed}")["summary"].endswith("Slurm says: JobHeldUser.")
    slurm.run("scontrol", "release", billed)
    for job in (pair, array):
        until_comment(slurm, job, "[nodetide: launches of small are paused]")
    assert (slurm.job(pair, "Comment"), slurm.job(billed, "admin_comment")) == ("mine", "cost centre 7")
    assert "111122223333" in told(slurm, "explain", f"job:{array}_4")["summary"]
    assert "paused" in told(slurm, "explain", "other-1")["summary"]
    slurm.site.after_reports()
    [agent] = told(slurm, "top")["agents"]
    assert (agent["waiting_jobs"], [(c["cause"], c["count"]) for c in agent["causes"]]) == (
        12,
        [("pause", 12)],
    )

    slurm.run("scancel", billed)
    slurm.run("scontrol", "hold", array)
    until_comment(slurm, array, "")
    told(slurm, "resume")
    until_comment(slurm, pair, "[nodetide: waiting for a machine to start]")
    machines = slurm.until(lambda: slurm.ran_on(pair), "the job runs", lambda found: len(found) == 2)
    until_comment(slurm, pair, "")
    slurm.run("scontrol", "release", array)
    until_comment(slurm, array, "[nodetide: small is at its cap on machines]")
    slurm.run("scancel", array)

    slurm.release(pair)
    slurm.until_job(pair, "COMPLETED")
    told(slurm, "return", "small-[1-2]")
    slurm.until_at_rest("small-1", "small-2")
    slurm.power_up("small-1")  # The name has another machine now.
    [job] = told(slurm, "explain", f"job:{pair}")["jobs"]
    assert sorted(host["machine"]["machine_id"] for host in job["hosts"]) == sorted(machines)
    assert {host["machine"]["reason"] for host in job["hosts"]} == {"returned"}
    assert "no machine has that name now" in slurm.nodetide("return", "small-2").stderr
    told(slurm, "return", "small-1")
    slurm.until_at_rest("small-1")
