"""Bars and job records, where real HTCondor is not needed."""

import json
import random
import re

import pytest

from nodetide.model.budget import Budget, Period, is_within
from nodetide.model.errors import Unavailable
from nodetide.schedulers.htcondor import groups
from nodetide.schedulers.htcondor.adapter import HTCondor

SPENT = [Budget(name="grant", limit=0, period=Period.MONTH, account="physics")]
HOST = "gone.test.invalid"


def test_without_a_spent_budget_no_command_is_run(pool):
    adapter = HTCondor()
    hosts = adapter.hosts()
    adapter.demand([])
    pool.calls.clear()
    assert (adapter.bar([], [(host, "small") for host in hosts]), pool.calls) == ([], [])


def test_an_agent_that_runs_one_round_at_a_time_lifts_the_jobs_bars(pool):
    pool.answers["condor_q"] = json.dumps([{"ClusterId": 1, "ProcId": 0}])
    pool.answers["condor_qedit"] = ""
    assert HTCondor().bar([], []) == []
    [edit] = [input for kind, _, input in pool.calls if kind == "condor_qedit"]
    assert "NodetideBarred = false" in edit


def test_one_job_that_cannot_be_edited_holds_up_no_other(pool):
    requirements = ["/Expr(TARGET.A)/", "/Expr(TARGET.B)/", True, "/Expr(X && MY.NodetideBarred isnt true)/"]
    found = [{"ClusterId": 1, "ProcId": n, "Requirements": one} for n, one in enumerate(requirements)]
    pool.answers["condor_q"] = json.dumps(found)
    pool.answers["condor_qedit"] = lambda command: Unavailable("refused") if "1.0" in command else ""
    [problem] = HTCondor().bar(SPENT, [])
    assert "QUEUE_SUPER_USERS: refused" in problem
    edits = {command[3]: input for kind, command, input in pool.calls if kind == "condor_qedit"}
    assert [re.findall(r"Requirements = \((.*)\) && MY", edits[f"1.{n}"]) for n in range(4)] == [
        *(["TARGET.A"], ["TARGET.B"], ["true"], [])
    ]


def test_an_accounts_name_stays_text_and_matches_as_budgets_do():
    rng = random.Random(1)
    for _ in range(300):
        name = "".join(rng.choices('aB1._-$()"\\| é*', k=rng.randint(1, 5)))
        pattern = re.match(r'regexp\("([^"$\\]*)", strcat', groups.is_within([name]))[1].encode()
        for account in (
            name.swapcase() if name.isascii() else name,
            f"{name}.sub",
            f"{name}x",
            "zoology",
            "",
        ):
            matches = re.match(pattern, f"{account}.".encode(), re.IGNORECASE)
            assert bool(matches) == is_within(account, name), (name, account)


def ended(**fields):
    job = {"ClusterId": 1, "ProcId": 0, "Owner": "ada", "JobStatus": 4, "LastRemoteHost": f"slot1@{HOST}"}
    return job | {"JobCurrentStartDate": 100, "EnteredCurrentStatus": 190} | fields


@pytest.mark.parametrize(
    ("fields", "until"),
    [
        ({"LastRemoteWallClockTime": 20.0, "JobStatus": 3}, 120),
        ({"LastRemoteWallClockTime": 1e9}, 190),
        ({"LastVacateTime": 50, "CompletionDate": 150}, 150),
        ({"LastVacateTime": "soon"}, 190),
    ],
)
def test_a_run_ends_when_it_left_its_slot_whatever_became_of_the_job(pool, fields, until):
    pool.answers["condor_history"] = json.dumps([ended(**fields)])
    pool.answers["restarting"] = lambda command: pool.answers[command[0]]
    runs = HTCondor().runs([HOST], 110).runs
    assert {(run.since, run.until, run.share) for run in runs} == {(100, until, 1.0)}


def test_a_history_that_cannot_be_read_is_a_problem_and_the_queue_still_counts(pool):
    parallel = ended(JobStatus=2, RemoteHosts=f"slot1@{HOST},slot2@{HOST},slot1@other", LastRemoteHost=None)
    answers = {"condor_q": json.dumps([parallel]), "condor_history": Unavailable("no answer")}
    pool.answers["restarting"] = lambda command: answers[command[0]]
    found = HTCondor().runs([HOST], 110)
    assert ({(run.host, run.until) for run in found.runs}, "no answer" in found.problem) == (
        {(HOST, None)},
        True,
    )
