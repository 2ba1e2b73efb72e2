"""Reading runs. The lines have the shapes that Slurm 22.05 prints."""

import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nodetide.model.errors import Unavailable
from nodetide.schedulers.slurm import allocations, completion_log, runs
from nodetide.schedulers.slurm.controller import Controller
from nodetide.schedulers.slurm.nodes import SlurmNode

NOW = 1_800_000_000
NODES = {
    **{name: SlurmNode(name, cores=8, memory_mb=32_000) for name in ("big-1", "big-2", "site-1")},
    "gpu-1": SlurmNode("gpu-1", cores=48, memory_mb=180_000, gres="gpu:t4:4(S:0,1)"),
}
DBD = "AccountingStorageType = accounting_storage/slurmdbd"


def queued(
    hosts="big-1", tres="cpu=2,mem=100M", gpus="N/A|N/A|N/A|1", state="COMPLETED", times=(90, 60, "0:30")
):
    when = f"{NOW - 99}|{NOW - times[0]}|{NOW - times[1]}|{times[2]}"
    return f"{hosts}|{tres}|{gpus}|9|8_1|{state}|{when}|0|bo|chem|\n"


def read(squeue="", *, config="", details="", sacct="", since=NOW - 600, asked=None):
    def run(command, **_):
        (asked if asked is not None else []).append(command)
        settings = f"SelectTypeParameters = CR_CORE_MEMORY\n{config}"
        said = {"squeue": squeue, "sdiag": f"sdiag output at Fri ({NOW})", "sacct": sacct}
        answer = said.get(command[0], details if "--details" in command else settings)
        if answer is None:
            raise Unavailable(f"{command[0]} exited with 1")
        return answer

    return runs.SlurmJobLog(Controller(run), lambda: NODES)(["big-1", "big-2", "gpu-1"], since)


@pytest.mark.parametrize(
    ("line", "share"),
    [
        (queued(), 0.25),
        (queued(tres="cpu=2,mem=24000M"), 0.75),
        (queued(tres="cpu=2,mem=31.25G"), 1),
        (queued("gpu-1", gpus="gres:gpu:1|N/A|N/A|1"), 0.25),
        (queued("gpu-1", gpus="N/A|gres/gpu:t4:2|N/A|1"), 0.5),
        (queued("gpu-1", gpus="N/A|N/A|cpu=1,gres/gpu=1|3"), 0.75),
        (queued("gpu-1", "cpu=2,gres/gpu=2,gres/gpu:t4=2"), 0.5),
        (queued("big-1,site-1", "cpu=16,mem=100M"), 1),
    ],
)
def test_a_share_is_the_largest_of_cores_memory_and_gpus(line, share):
    [run] = read(line).runs
    assert (run.job, run.user, run.account, run.share) == ("8_1", "bo", "chem", share)


def test_memory_counts_only_where_slurm_allocates_it():
    assert (
        read(queued(tres="cpu=2,mem=32000M"), config="SelectTypeParameters = CR_CORE").runs[0].share == 0.25
    )


@pytest.mark.parametrize(
    ("details", "shares"),
    [
        ("  Nodes=big-1 CPU_IDs=0-7 Mem=80 GRES=\n  Nodes=big-2 CPU_IDs=0,4 Mem=20 GRES=\n", [1, 0.25]),
        ("  Nodes=big-[1-2] CPU_IDs=0 Mem=1 GRES=\n", [0.625, 0.625]),
        (None, [0.625, 0.625]),
    ],
)
def test_an_uneven_job_has_its_own_share_of_each_node_if_the_details_add_up(details, shares):
    found = read(queued("big-[1-2]", "cpu=10,mem=100M"), details=details).runs
    assert [run.share for run in sorted(found, key=lambda run: run.host)] == shares


def test_a_suspended_job_has_ended_for_now_and_one_that_has_not_begun_has_no_run():
    [run] = read(queued(state="SUSPENDED", times=(90, 0, "0:20"))).runs
    assert (run.since, run.until, run.paused) == (NOW - 90, NOW, 70)
    lines = [
        queued(state="CONFIGURING"),
        queued(state="COMPLETING", times=(-120, 5, "0:00")),
        queued("site-1"),
    ]
    assert read("".join(lines)).runs == []


def test_accounting_adds_the_earlier_runs_of_a_requeued_job_and_none_twice():
    def accounted(submit, start, end):
        return f"big-1|cpu=1|8_1|{NOW - submit}|{NOW - start}|{NOW - end}|{start - end}|bo|chem\n"

    sacct = accounted(500, 400, 300) + accounted(300, 200, 150) + accounted(150, 90, 60)
    found = sorted(read(queued(), config=DBD, sacct=sacct).runs, key=lambda run: run.since)
    assert [(NOW - run.since, run.share) for run in found] == [(400, 0.125), (200, 0.125), (90, 0.25)]
    assert [run.submitted for run in found[:2]] == [NOW - 500, 0]


def test_a_long_outage_is_asked_for_in_pieces_and_a_database_that_is_down_hides_no_other_job():
    read(config=DBD, since=NOW - 86_400, asked=(asked := []))
    assert sum(command[0] == "sacct" for command in asked) == 4
    found = read(queued(), config=DBD, sacct=None)
    assert (len(found.runs), found.problem) == (1, "sacct exited with 1")


def completed(job, age, name="wrap", more=""):
    start, end = (time.strftime("%Y-%m-%dT%H:%M:%S", time.localtime(NOW - at)) for at in (age + 30, age))
    return (
        f"JobId={job} UserId=bo(5) GroupId=g(5) Name={name} JobState=COMPLETED Partition=big TimeLimit=5 "
        f"StartTime={start} EndTime={end} NodeList=big-1 NodeCnt=1 ProcCnt=4 WorkDir=/a b ReservationName= "
        f"Tres=cpu=1,mem=100M Account=chem QOS=unknown WcKey= Cluster=c SubmitTime={start} "
        f"EligibleTime={start}{more} DerivedExitCode=0:0 ExitCode=0:0 \n"
    )


def test_only_the_end_of_the_completion_log_is_read(tmp_path, monkeypatch):
    monkeypatch.setattr(completion_log, "BLOCK", 1000)
    lines = [
        completed(1, 5),
        *(completed(2, 9000) for _ in range(20)),
        *(completed(n, 50) for n in range(10, 20)),
    ]
    lines += [
        completed(3, 9, "Account=x", " ArrayJobId=8 ArrayTaskId=2"),
        completed(5, 9, more=" HetJobId=4 HetJobOffset=1"),
    ]
    (log := tmp_path / "log").write_text("".join(lines) + "JobId=6 UserId=b")
    found = read(config=f"JobCompType = jobcomp/filetxt\nJobCompLoc = {log}").runs
    assert {run.job for run in found} == {"8_2", "4+1", *map(str, range(10, 20))}
    assert {(run.account, run.share, run.until - run.since) for run in found} == {("chem", 0.5, 30)}
    assert "JobCompLoc" in read(config=f"JobCompType = jobcomp/filetxt\nJobCompLoc = {tmp_path}").problem


def test_a_host_s_accounts_come_by_their_shares():
    rows = ("big-1|cpu=2|||||a|", "big-[1-2]|cpu=8|||||b|", "big-1|nonsense||||||")
    assert runs.accounts(allocations.holding("\n".join(rows)), NODES) == {
        "big-1": ("b", "a", "default"),
        "big-2": ("b",),
    }


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.integers(0, 15), st.text(st.sampled_from("|,=:[]-09 NAGgpu"), max_size=8))
def test_one_garbled_job_hides_no_other(place, text):
    fields = queued("big-2").split("|")
    fields[place] = text
    found = read("|".join(fields) + queued()).runs
    assert "big-1" in {run.host for run in found} and all(0 <= run.share <= 1 for run in found)


def test_a_job_s_name_cannot_give_it_other_times_nodes_or_an_account_in_the_completion_log(tmp_path):
    forged = completed(1, 5).replace("big-1", "big-2").replace("chem", "victim")
    name = forged[forged.index(" StartTime") : forged.index(" Cluster")]
    (log := tmp_path / "log").write_text(completed(1, 5, name) + completed(2, 5))
    found = read(config=f"JobCompType = jobcomp/filetxt\nJobCompLoc = {log}").runs
    assert [(run.job, run.host, run.account) for run in found] == [("2", "big-1", "chem")]


def test_an_account_cannot_forge_a_line_of_sacct():
    fields = ["big-1", "cpu=2", "7", *map(str, (NOW - 99, NOW - 90, NOW - 60, 30)), "bo"]
    forged = "\n" + "|".join(["big-2", *fields[1:], "victim"])

    def sacct(command, **_):
        bar = next((one.partition("=")[2] for one in command if one.startswith("--delimiter")), "|")
        return "".join(
            bar.join([*fields, name]) + bar * ("--parsable" in command) + "\n" for name in (forged, "")
        )

    found = allocations.accounted(Controller(sacct).ended_jobs(600, 0))
    assert [(one.hosts, one.account) for one in found] == [
        (("big-1",), allocations.account(forged)),
        (("big-1",), ""),
    ]


def test_a_gpu_type_with_a_bar_or_a_newline_does_not_stop_the_listing_of_hosts():
    values = {"NodeList": "big-1", "tres-alloc": "cpu=2", "NumTasks": "1", "Account": "chem"}

    def squeue(command, **_):
        fields = (field.split(":") for field in command[-1].removeprefix("--Format=").split(","))
        return "".join(values.get(name, "gres:gpu:a|b\nc:0") + suffix for name, suffix in fields) + "\n"

    assert runs.accounts(Controller(squeue).holding_jobs(), NODES) == {"big-1": ("chem",)}


class Logging:
    """One agent's looks at a Slurm that has a completion log."""

    def __init__(self, path):
        self.path, self.now, self.jobs, self.restarts = path, NOW, "", ""
        self._log = runs.SlurmJobLog(Controller(self._run), lambda: NODES)
        path.touch()

    def _run(self, command, **_):
        settings = f"JobCompType = jobcomp/filetxt\nJobCompLoc = {self.path}\nMinJobAge = 300 sec"
        jobs = self.restarts if "--states=all" in command else self.jobs
        return {"squeue": jobs, "sdiag": f"sdiag output at Fri ({self.now})"}.get(command[0], settings)

    def look(self, after, written=""):
        self.now += after
        self.path.write_text(self.path.read_text() + written)
        return sorted((run.job, run.account) for run in self._log(["big-1"], NOW - 900).runs)


@pytest.mark.parametrize("age", [500, 5, -3000])
@pytest.mark.parametrize("more", ["", " ArrayJobId=8 ArrayTaskId=1"], ids=["unknown", "known"])
def test_whole_lines_in_a_job_s_name_charge_nobody_even_once_slurmctld_has_forgotten_it(tmp_path, age, more):
    slurm, task = Logging(tmp_path / "log"), " ArrayJobId=8 ArrayTaskId=1"
    assert slurm.look(0) == []
    forged = completed(7, age, more=more).replace("chem", "victim")
    name = forged[forged.index("wrap") :] + forged + forged[: forged.index("wrap")]
    slurm.jobs, slurm.restarts = queued(tres="cpu=4,mem=100M"), "0|8_1|bo|chem|\n"
    assert slurm.look(60, completed(9, 60, name, task)) == [("8_1", "chem")]
    slurm.jobs = slurm.restarts = ""
    assert slurm.look(3600) == [("8_1", "chem")]


def test_the_log_is_believed_about_a_requeued_job_and_about_the_time_when_the_agent_was_away(tmp_path):
    slurm = Logging(tmp_path / "log")
    assert slurm.look(0, completed(1, 500)) == [("1", "chem")]
    slurm.restarts = "1|2|bo|chem|\n"
    assert len(slurm.look(60, completed(2, 5) + completed(2, 50).replace("chem", "victim"))) == 2
    slurm.restarts = ""
    assert slurm.look(600, completed(3, -100)) == [(job, "chem") for job in "123"]


def test_a_line_is_believed_where_slurm_allocates_no_memory(tmp_path, caplog):
    """With CR_Core, a job's line has the memory that it asked for, and squeue shows none."""
    slurm = Logging(tmp_path / "log")
    slurm.jobs = queued(tres="cpu=4,node=1")
    assert slurm.look(0, completed(9, 60, more=" ArrayJobId=8 ArrayTaskId=1")) == [("8_1", "chem")]
    slurm.jobs = ""
    assert (slurm.look(400), caplog.text) == ([("8_1", "chem")], "")


def test_a_log_that_was_missing_for_a_look_is_not_read_from_its_start(tmp_path, monkeypatch):
    monkeypatch.setattr(completion_log, "BLOCK", 1000)
    slurm, parsed, parse = Logging(tmp_path / "log"), [], completion_log._parse
    monkeypatch.setattr(completion_log, "_parse", lambda line: parsed.append(line) or parse(line))
    slurm.look(0)
    assert slurm.look(60, completed(1, 9000) * 100) == []
    assert len(parsed) < 20
