"""Accounts that share machines, under budgets and caps of their own."""

import json
import subprocess
import time

import pytest

from nodetide.schedulers.slurm.nodes import moment
from tests.real.slurm.cluster import Cluster
from tests.real.support import PATIENCE, template

PRICE = 3600  # So a machine costs 1 a second.


def templates(limit=None, account="physics", **accounts):
    budget = {"name": "grant", "template": "small", "period": "total", "reserve": "5s"}
    budget |= {"account": account} if account else {}
    return {
        "policy": {"idleTimeout": "1h"},
        "budgets": [] if limit is None else [budget | {"limit": limit, "from": "2020-01-01"}],
        "accounts": accounts,
        "templates": [
            template("small", 4, price=PRICE, slurm={"node": {"Features": ["fast"]}}),
            template("other", 1, price=0),
        ],
    }


@pytest.fixture
def slurm(tmp_path, request):
    with Cluster(tmp_path, templates(), site_lines=getattr(request, "param", ())) as cluster:
        yield cluster


def told(slurm, *arguments):
    done = slurm.nodetide(*arguments, "--json")
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def push(slurm, **limits):
    slurm.push(templates(**limits))
    slurm.until(slurm.site.client.budgets, "it is counted", lambda all: all[0].state != "uncounted")


def excluded(slurm, job):
    return set(
        slurm.run("squeue", "--noheader", "--array", "--states=all", f"--jobs={job}", "--format=[%x]").split()
    )


def until_comment(slurm, job, text):
    slurm.until(lambda: slurm.job(job, "admin_comment"), f"job {job} says {text!r}", lambda all: text in all)


def until_reason(slurm, job, reason):
    slurm.until(lambda: slurm.job(job, "Reason"), f"job {job} waits for {reason}", reason.__eq__)


def until_runs(slurm, job):
    return slurm.until(lambda: slurm.ran_on(job), f"job {job} runs")[-1]


def payers(slurm):
    return sorted(node.account for node in slurm.site.client.nodes(ended=True))


def test_the_jobs_of_an_account_that_has_run_out_of_money_wait_while_another_s_run(slurm):
    push(slurm, limit=45)
    first = slurm.submit("small", "--account=physics", wait=True)
    beside = slurm.submit("small", "--account=bio", wait=True)
    second = slurm.submit("small", "--account=physics", f"--dependency=afterok:{first}", "--exclude=small-4")
    before = slurm.submit("small", "--account=physics", "--hold")
    assert until_runs(slurm, first) == until_runs(slurm, beside)
    assert payers(slurm) == ["physics"]
    probe = slurm.submit("small", "--account=physics", "--exclusive", "--nodelist=small-1", "--comment=mine")
    until_comment(slurm, probe, "[nodetide: the budget grant is spent]")

    slurm.release(first)
    until_comment(slurm, second, "[nodetide: the budget grant is spent]")
    assert '"grant" is spent' in told(slurm, "explain", f"job:{second}")["summary"]
    with slurm.agent_stopped():  # Neither of these could start within a round of the agent.
        by_user, by_admin = (slurm.submit("small", "--account=physics", "--hold") for _ in range(2))
    for job in (by_user, by_admin):
        until_comment(slurm, job, "excluded small-[1-4]")
        slurm.run("scontrol", "release", job)
        until_reason(slurm, job, "BeginTime")
    slurm.run("scontrol", "uhold", by_user)
    slurm.run("scontrol", "hold", by_admin)
    others = [slurm.submit("small", "--account=bio", *options) for options in ((), ("--exclusive",))]
    for job in others:
        slurm.until_job(job, "COMPLETED")
    assert payers(slurm) == ["bio", "physics"]
    assert [slurm.job(job) for job in (second, probe)] == ["PENDING"] * 2

    slurm.release(beside)
    slurm.push(templates(limit=100_000))
    for job in (second, probe):
        slurm.until_job(job, "COMPLETED")
    assert (excluded(slurm, second), slurm.job(probe, "Comment")) == ({"[small-4]"}, "mine")
    assert [slurm.job(job, "RestartCnt") for job in (second, probe)] == ["0", "0"]
    held = {job: slurm.job(job, "Reason") for job in (before, by_user, by_admin)}
    assert held == {before: "JobHeldUser", by_user: "JobHeldUser", by_admin: "JobHeldAdmin"}
    assert [(excluded(slurm, job), slurm.job(job, "admin_comment")) for job in held] == [({"[]"}, "")] * 3

    ran = {first: 0.5, beside: 0.5, second: 0.5, probe: 1, others[0]: 0.5, others[1]: 1}  # Of a machine.
    slurm.until_job(beside, "COMPLETED")
    told(slurm, "return", "--all", "--yes")
    slurm.site.until_empty()

    def is_whole(cost):
        return ran.keys() <= {row["name"] for row in cost["rows"] if row["ended_at"]}

    by_job = slurm.until(lambda: told(slurm, "cost", "--by", "job"), "every job is recorded", is_whole)
    rows = {row["name"]: row for row in by_job["rows"]}
    for job, share in ran.items():
        seconds = moment(slurm.job(job, "EndTime")) - moment(slurm.job(job, "StartTime"))
        assert rows[job]["cost"] - rows[job]["overhead_cost"] == pytest.approx(share * seconds, abs=0.01), job
        assert rows[job]["account"] == slurm.job(job, "Account")
    by_account = {row["name"]: row["cost"] for row in told(slurm, "cost", "--by", "account")["rows"]}
    assert by_account.keys() == {"bio", "physics"}
    assert sum(by_account.values()) == pytest.approx(told(slurm, "report")["total"]["cost"], abs=0.01)
    agrees = pytest.approx(by_account["physics"], abs=0.01).__eq__
    slurm.until(lambda: told(slurm, "budgets")[0]["spent"], "the budget agrees", agrees)


@pytest.mark.parametrize(
    "slurm", [["PartitionName=both Nodes=small-[1-4],other-1"]], indirect=True, ids=["both"]
)
def test_every_kind_of_job_waits_through_edits_and_restarts_and_is_then_as_it_was(slurm):
    def submit(*options, partition="small"):
        return slurm.submit(partition, "--account=physics", "--hold", *options)

    def terms(jobs):
        fields = "--format=%i|%x|%k|%Q|%r"
        return slurm.run("squeue", "--noheader", "--array", "--sort=i", f"--jobs={','.join(jobs)}", fields)

    push(slurm, limit=0)
    array, own, billed, edited = submit("--array=0-5%2"), submit("--exclude=small-2"), submit(), submit()
    begin = int(time.time()) + 280
    later = submit(f"--begin={time.strftime('%FT%T', time.localtime(begin))}")
    either, fussy = submit(partition="small,other"), submit("--constraint=fast", partition="both")
    with slurm.agent_stopped():
        slurm.run("scontrol", "update", f"jobid={array}_3", "excnodelist=small-3")
        slurm.run("scontrol", "update", f"jobid={billed}", "admincomment=cost centre 7")
        part = ["--account=physics", "--partition=small", "--hold"]
        mixed = slurm.run("sbatch", "--parsable", "--output=/dev/null", *part, ":", *part, "--wrap=true")
    jobs = [array, own, billed, edited, later, mixed, fussy]
    for job in (*jobs, either):
        slurm.until(lambda job=job: excluded(slurm, job), f"{job} is kept off", {"[small-[1-4]]"}.__eq__)
        slurm.run("scontrol", "release", job)
    slurm.until_job(either, "COMPLETED")
    assert slurm.job(either, "NodeList") == "other-1"

    slurm.run("scontrol", "update", f"jobid={own}", "priority=77", "admincomment=replaced")
    slurm.run("scontrol", "update", f"jobid={edited}", "excnodelist=small-1")
    until_comment(slurm, edited, "excluded small-[2-4]")
    slurm.run("scontrol", "update", f"jobid={edited}", "starttime=now")
    until_reason(slurm, edited, "BeginTime")
    until_comment(slurm, own, "replaced (nodetide excluded small-[1,3-4] ")
    until_comment(slurm, fussy, "; unfit ")  # Only Slurm knew that the other node lacks its feature.
    with slurm.head_node_down():
        pass
    until_comment(slurm, array, "the budget grant is spent")
    assert payers(slurm) == ["physics"]
    assert "BadConstraints" not in terms(jobs)

    with slurm.agent_stopped():
        slurm.update("small-[1-4]", "state=drain", "reason=mine")
        assert told(slurm, "slurm", "release") == {"restored": 9, "problems": []}
        lists = [line.split("|")[1] for line in terms(jobs).splitlines()]
        assert sorted(filter(None, lists)) == ["small-1", "small-2", "small-3"]
        assert excluded(slurm, f"{array}_3") == {"[small-3]"}
        comments = [slurm.job(job, "admin_comment") for job in (own, billed, edited)]
        assert comments == ["replaced", "cost centre 7", ""]
        assert slurm.job(own, "PriorityLong") == "77"
        assert moment(slurm.job(later, "EligibleTime")) == begin or time.time() > begin
        assert "2099" not in slurm.run("squeue", "--Format=EligibleTime")


# With no backfill, Slurm starts no job behind one that waits for busy nodes.
@pytest.mark.parametrize("slurm", [["SchedulerType=sched/builtin"]], indirect=True, ids=["builtin"])
def test_an_account_at_its_cap_uses_what_it_has_and_holds_up_nobody(slurm):
    slurm.push(templates(bio={"maxMachines": 1}))
    with slurm.agent_stopped():  # Slurm gives both a name before the agent can tell it otherwise.
        first = slurm.submit("small", "--account=bio", "--exclusive", wait=True)
        slurm.until(lambda: payers(slurm), "the first has a machine")
        refused = slurm.submit("small", "--account=bio", "--exclusive", "--no-requeue")
        slurm.until_flags("small-2", "powering_up")
        array = slurm.submit("small", "--account=bio", "--exclusive", "--array=1-3", "--hold")
    until_comment(slurm, array, "excluded")
    slurm.run("scontrol", "release", array)
    machine = until_runs(slurm, first)
    until_comment(slurm, refused, "[nodetide: its account is at its cap in the cloud]")
    slurm.until(lambda: "Resources" in slurm.run("squeue", "--format=%r"), "one of them heads the queue")
    other = slurm.submit("small", "--account=physics", "--exclusive", "--exclude=small-1", wait=True)
    assert until_runs(slurm, other) != machine

    slurm.release(first)
    for job in (refused, f"{array}_3"):
        slurm.until_job(job, "COMPLETED")
    assert (slurm.ran_on(refused), payers(slurm)) == ([machine], ["bio", "physics"])
    restarts = slurm.run("squeue", "--noheader", "--states=all", "--sort=i", "--Format=RestartCnt").split()
    assert (sorted(restarts), slurm.job(refused, "Requeue")) == (["0"] * 5 + ["1"], "0")

    busy = slurm.submit("small", "--account=bio", "--exclusive", wait=True)
    until_runs(slurm, busy)
    command = [
        "env",
        f"SLURM_CONF={slurm.directory}/slurm.conf",
        "srun",
        "-A",
        "bio",
        "-p",
        "small",
        "hostname",
    ]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as srun:
        try:
            slurm.until(lambda: slurm.run("squeue", "--noheader", "--states=CONFIGURING"), "srun has a name")
            slurm.site.after_reports(4)
            assert (srun.poll(), payers(slurm)) == (None, ["bio", "physics"])
            slurm.push(templates(bio={"maxMachines": 2}))
            printed = srun.communicate(timeout=PATIENCE)[0]
        finally:
            srun.kill()
    assert (srun.returncode, printed.strip()) == (0, slurm.site.started[-1].id)
    assert payers(slurm) == ["bio", "bio", "physics"]


def test_a_budget_for_all_accounts_drains_the_nodes_until_there_is_money_again(slurm):
    slurm.power_up("small-1")
    running = slurm.submit("small", "--account=bio", wait=True)
    machine = until_runs(slurm, running)
    push(slurm, limit=1, account="")
    for node in ("small-1", "small-2", "small-3", "small-4"):
        slurm.until_flags(node, "drain")
    waiting = slurm.submit("small", "--account=physics", "--nodelist=small-1")
    until_comment(slurm, waiting, "[nodetide: the budget grant is spent]")
    assert excluded(slurm, waiting) == {"[]"}
    slurm.push(templates(limit=100_000, account=""))
    assert until_runs(slurm, waiting) == machine
    slurm.release(running)
    slurm.until_job(running, "COMPLETED")
