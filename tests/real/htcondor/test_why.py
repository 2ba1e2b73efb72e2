"""What users and administrators are told of a job."""

import json

import pytest

from nodetide.model.errors import Unavailable
from nodetide.schedulers.htcondor.queue import CondorQueue
from tests.e2e.support import until
from tests.real.htcondor.pool import MANAGER
from tests.real.htcondor.workers import file, finish, flavored, machine_of, wants


def told(pool, site, *arguments):
    done = site.nodetide(*arguments, "--json", env=pool.environment)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def until_note(pool, site, job, text):
    def note():
        return pool.run("condor_q", job.id, "-af", "NodetideWhy").strip()

    site.until(note, f"job {job.id} says {text!r}", text.__eq__)


def test_a_job_says_why_it_waits_and_later_where_it_ran(cluster):
    pool, site = cluster(file(flavored("small", cap=1)))
    told(pool, site, "pause", "--reason", "account 111122223333 is closed")
    first, second = (pool.submit("request_cpus = 2", '+Comment = "mine"') for _ in range(2))
    large, odd, held = pool.submit("request_cpus = 8"), pool.submit(wants("odd")), pool.submit("hold = true")
    until_note(pool, site, first, "launches of small are paused")
    until_note(pool, site, large, "no template fits it: small has 2 cores, and it needs 8")
    until_note(pool, site, odd, "no template fits it: small does not meet its requirements")
    assert "111122223333" in told(pool, site, "explain", f"job:{first.id}")["summary"]
    assert "it is held: submitted on hold" in told(pool, site, "explain", f"job:{held.id[:-2]}")["summary"]
    pool.run("condor_rm", large.id, odd.id, held.id)

    told(pool, site, "resume")
    machine = machine_of(site, first)
    until_note(pool, site, first, "undefined")
    until_note(pool, site, second, "small is at its cap on machines")
    assert pool.run("condor_q", second.id, "-af", "Comment").strip() == "mine"
    site.after_reports(2)
    [agent] = told(pool, site, "top")["agents"]
    assert [(one["cause"], one["count"]) for one in agent["causes"]] == [("max_number", 1)]
    slot = pool.run("condor_q", first.id, "-af", "RemoteHost").strip()
    assert told(pool, site, "explain", slot)["id"] == machine.id

    finish(pool, site, first, second)
    [job] = told(pool, site, "explain", f"job:manager.test.invalid#{first.id}")["jobs"]
    assert (job["reason"], [host["machine"]["machine_id"] for host in job["hosts"]]) == (
        "completed",
        [machine.id],
    )


def test_an_agent_that_may_not_edit_jobs_says_so_once_and_still_scales(cluster):
    pool, site = cluster(file(flavored("small")))
    qedit = pool.directory / "bin/condor_qedit"  # As a user who is neither the jobs' owner nor a super user.
    qedit.write_text(qedit.read_text().replace("--userspec=0:0", "--userspec=1:1"))
    told(pool, site, "pause")
    jobs = [pool.submit() for _ in range(3)]
    site.after_reports()
    told(pool, site, "resume")
    finish(pool, site, *jobs)
    assert (site.directory / "agent.log").read_text().count("users will not see why their jobs wait") == 1


def test_each_schedd_has_ids_of_its_own_and_a_note_stays_text(pool):
    other, text = "submit.test.invalid", 'a", 1) || true "b'
    pool.start(other, "DAEMON_LIST = MASTER SCHEDD\nSCHEDD_HOST =")
    until(lambda: other in pool.run("condor_status", "-schedd", "-af", "Name"))
    pool.submit()
    pool.submit(schedd=other)
    queue = CondorQueue()
    assert [(job.queue, job.id) for job in queue.find("1")] == [(MANAGER, "1.0"), (other, "1.0")]
    [job] = queue.find(f"{other}#1.0")
    queue.write_note([job, job._replace(id="9.0")], "one has left the queue")
    queue.write_note([job], text)
    queue.read([])
    # condor_qedit reads the old syntax, in which an escape stays as it is written.
    escaped = text.replace('"', "\\042")
    assert {job.queue: job.note for job in queue.jobs()} == {MANAGER: "", other: escaped}

    pool.kill(other)
    with pytest.raises(Unavailable, match="give job:SCHEDD#1"):
        queue.find("1")
    assert len(queue.find(f"{MANAGER}#1")) == 1
