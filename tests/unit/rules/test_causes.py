"""Why a job waits."""

import random
import re

import pytest

from nodetide import plugins
from nodetide.model.agent import Demand, Stall
from nodetide.model.budget import Budget, Period
from nodetide.model.job import Job, JobState
from nodetide.model.node import Owner
from nodetide.model.template import Template
from nodetide.rules.demand import causes
from nodetide.rules.demand.causes import CauseInputs, WaitKind
from nodetide.rules.launch.caps import Limit
from nodetide.rules.launch.outlook import Outlook

SIZE = {"ncpus": ("Numeric", "4"), "nram": ("Numeric", "8000")}
SECRET = "arn:aws:iam::111122223333:role/burst"


def job(cores=1, *, count=1, templates=None, memory_mb=0, gpus=0, **fields):
    need = Demand(count=0, cores=cores, memory_mb=memory_mb, gpus=gpus, templates=templates)
    return Job("1", JobState.WAITING, count, need=need)._replace(**fields)


def found(jobs, owner=Owner.HTCONDOR, stalls=(), launching=0, **outlooks):
    templates = [Template(name=name, max_units=5, attributes=SIZE) for name in outlooks]
    return list(
        causes.of_jobs(
            jobs, CauseInputs(plugins.traits(owner), templates, outlooks, [], stalls, 0, {"small": launching})
        )
    )


def kinds(*arguments, **outlooks):
    return [(one.tasks, cause.kind) for one, cause in found(*arguments, **outlooks)]


def capped(machines):
    return Outlook(machines, Limit.MAX_NUMBER, "limited by maxNumber (5)")


def test_a_cap_is_the_cause_only_for_the_jobs_beyond_it():
    assert kinds([job(2, count=7)], small=capped(2)) == [(4, WaitKind.BOOT), (3, Limit.MAX_NUMBER)]
    assert kinds([job(2, count=7)], small=capped(2), other=Outlook(None)) == [(7, WaitKind.BOOT)]


def test_a_job_of_several_machines_that_does_not_fit_leaves_the_room_to_the_next():
    jobs = [job(machines=3), job(machines=2), job(id="3")]
    assert [kind for _, kind in kinds(jobs, Owner.SLURM, small=capped(2))] == [
        Limit.MAX_NUMBER,
        WaitKind.TURN,
        Limit.MAX_NUMBER,
    ]


@pytest.mark.parametrize("limit", Limit)
def test_only_an_administrator_is_told_the_clouds_and_the_operators_words(limit):
    [(_, cause)] = found([job()], small=Outlook(0, limit, SECRET, 99.0))
    assert (cause.kind, cause.why, cause.until) == (limit, SECRET, 99.0)
    assert cause.note and not re.search("[0-9]", cause.note)


@pytest.mark.parametrize("held", [{"need": None}, {"is_blocked": True}])
def test_the_schedulers_own_reason_comes_before_ours(held):
    [(_, cause)] = found([job(reason="Dependency", **held)], Owner.SLURM, small=capped(0))
    assert cause[:3] == (WaitKind.SCHEDULER, "Slurm says: Dependency", "")


@pytest.mark.parametrize(
    ("asked", "lack"),
    [
        ({"cores": 8}, "small has 4 cores, and it needs 8"),
        ({"memory_mb": 9000}, "small has 8000 MB, and it needs 9000"),
        ({"gpus": 1}, "small has 0 GPUs, and it needs 1"),
        ({"machines": 6, "is_refused": True}, "small has 5 machines, and it needs 6"),
        ({"templates": ()}, "small does not meet its requirements"),
    ],
)
def test_a_job_that_fits_no_template_is_told_what_each_lacks(asked, lack):
    [(_, cause)] = found([job(**asked)], small=capped(0))
    assert (cause.kind, cause.note) == (WaitKind.UNFIT, f"no template fits it: {lack}")


def test_a_stall_is_the_cause_only_for_its_kind_of_job_and_where_no_other_template_serves():
    stall = Stall(template="small", kind="a", why=SECRET, retry_at=60.0, held=1, strikes=2)
    jobs = [job()._replace(need=Demand(count=0, kind=kind)) for kind in "ab"]
    free = Outlook(None)
    assert kinds(jobs, stalls=[stall], small=free) == [(1, WaitKind.STALLED), (1, WaitKind.BOOT)]
    assert kinds(jobs, stalls=[stall], small=free, other=free) == [(1, WaitKind.BOOT)] * 2
    assert SECRET not in found(jobs, stalls=[stall], small=free)[0][1].note


def test_a_job_whose_nodes_have_no_machine_waits_for_the_limit_if_there_is_one():
    starting = job(state=JobState.STARTING, hosts=("small-1", "small-2"), machines=2)
    assert kinds([starting], Owner.SLURM, small=capped(2)) == [(1, WaitKind.BOOT)]
    assert kinds([starting], Owner.SLURM, small=capped(1)) == [(1, Limit.MAX_NUMBER)]


def test_a_launch_under_way_is_no_cap_on_the_jobs_that_it_is_for():
    starting = job(state=JobState.STARTING, hosts=("small-1", "small-2"), machines=2)
    assert kinds([starting], Owner.SLURM, launching=2, small=capped(0)) == [(1, WaitKind.BOOT)]
    assert kinds([job(4, count=3)], launching=2, small=capped(0)) == [
        (2, WaitKind.BOOT),
        (1, Limit.MAX_NUMBER),
    ]


@pytest.mark.parametrize("owner", [Owner.SLURM, Owner.HTCONDOR])
def test_every_waiting_job_is_counted_once_and_no_more_are_served_than_fit(owner):
    for seed in range(100):
        rng = random.Random(seed)
        jobs = [
            job(rng.randint(1, 4), count=rng.randint(1, 9), machines=rng.randint(1, 2), id=str(number))
            for number in range(rng.randint(1, 8))
        ]
        room = rng.randint(0, 6)
        parts = found(jobs, owner, small=capped(room))
        assert sum(one.count for one in causes.counted(parts)) == sum(one.tasks for one in jobs)
        served = (one for one, cause in parts if cause.kind is not Limit.MAX_NUMBER)
        assert sum(one.tasks * one.machines * one.need.cores for one in served) <= 4 * room


def of_accounts(jobs, own, spent=(), **outlooks):
    """`jobs` are counts by account, and `own` the outlooks of those that have a limit."""
    templates = [Template(name=name, attributes=SIZE) for name in outlooks]
    inputs = CauseInputs(plugins.traits(Owner.HTCONDOR), templates, outlooks, [], spent=spent)
    inputs = inputs._replace(own_outlook=lambda name, account: own.get(account, outlooks[name]))
    waiting = [job(count=count, need=Demand(count=0, account=account)) for account, count in jobs.items()]
    return [(one.need.account, one.tasks, cause) for one, cause in causes.of_jobs(waiting, inputs)]


def test_an_accounts_cap_holds_back_only_its_own_jobs_and_they_may_use_what_another_launches():
    own = {"a": Outlook(1, Limit.ACCOUNT_CAP, "a's cap"), "c": Outlook(0, Limit.ACCOUNT_CAP, "c's cap")}
    told = of_accounts({"a": 6, "b": 5, "c": 4}, own, small=Outlook(None))
    assert [(account, count, cause.kind) for account, count, cause in told] == [
        *(("a", 4, WaitKind.BOOT), ("a", 2, Limit.ACCOUNT_CAP), ("b", 5, WaitKind.BOOT)),
        *(("c", 3, WaitKind.BOOT), ("c", 1, Limit.ACCOUNT_CAP)),
    ]


def test_a_spent_budget_is_the_cause_only_where_it_counts_every_template_that_fits():
    everywhere = Budget(name="grant", limit=1, period=Period.MONTH, account="a")
    on_small = Budget(name="other", limit=1, period=Period.MONTH, account="b", template="small")
    free = Outlook(None)
    told = of_accounts({"b": 1, "A.sub": 1, "": 1}, {}, (everywhere, on_small), small=free, large=free)
    assert {account: cause.note for account, _, cause in told} == {
        "A.sub": "the budget grant is spent",
        **dict.fromkeys(("b", ""), "waiting for a machine to start"),
    }
