"""Why a job waits."""

import random
import re

import pytest

from nodetide import plugins
from nodetide.model.agent import Demand, Stall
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
