"""Which names the jobs of an account that is short may have."""

from hypothesis import given
from hypothesis import strategies as st

from nodetide.model.agent import HostState
from nodetide.model.budget import Standing
from nodetide.model.names import Claims, Needs, QueuedJob, Readiness
from nodetide.model.template import ClusterPolicy, Template, TemplateSet
from nodetide.rules.demand.powers import rations
from nodetide.rules.demand.powers.headroom import SharedHeadroom
from nodetide.rules.launch.caps import Caps
from nodetide.rules.money.allowances import Purse
from tests.scenarios.money.support import budget, finance
from tests.unit.rules.demand.powers.test_gate import name
from tests.unit.rules.records import NOW

NAMES = [name("a1", HostState.UP), *map(name, ("a2", "a3", "a4", "b1", "b2"))]
SPENT = Standing(since=0, until=None, spent=10**9)


def job(id, partitions="a", machines=1, account="bio", readiness=Readiness.READY, tasks=1, **needs):
    return QueuedJob(id, account, Needs(machines, tuple(partitions), **needs), readiness, tasks)


def decide(jobs, cap=None, purses=(), placed=None, names=NAMES):
    cluster = ClusterPolicy(finance=finance(accounts={"bio": {"max_machines": cap}}))
    file = TemplateSet(templates={id: Template(name=id) for id in "ab"}, cluster=cluster)
    headroom = SharedHeadroom(file, Caps(cluster, {}, purses=tuple(purses)), (), NOW)
    wanted = {
        account: sum(one.tasks * one.needs.machines for one in jobs if one.account == account)
        for account in dict.fromkeys(one.account for one in jobs)
    }
    return rations.decide(names, headroom, Claims(wanted, placed or {}), (), (), lambda: jobs)


def test_an_account_that_can_launch_all_that_its_jobs_want_is_left_alone():
    assert decide([job("1", machines=2), job("2", account="chem", tasks=9)], cap=2) == {}


def test_the_allowance_goes_to_the_jobs_in_their_order_with_the_names_that_they_need():
    jobs = [job("1", required=frozenset({"a2"})), job("2", "b"), job("3")]
    assert decide(jobs, cap=2)["bio"].allowed == {"a1", "a2", "b2"}


def test_a_job_that_is_too_large_for_the_allowance_does_not_use_it_up():
    assert decide([job("1", machines=4), job("2", "b")], cap=1)["bio"].allowed == {"a1", "b2"}


def test_a_name_that_a_job_has_just_been_given_counts_and_is_open_to_the_next():
    assert decide([job("1")], cap=1, placed={"a2": "bio"})["bio"].allowed == {"a1", "a2"}


def test_a_spent_budget_withholds_the_running_machines_of_its_template_from_its_account():
    purse = Purse(budget(1, account="bio", template="a"), SPENT, 1)
    found = decide([job("1", "ab", account="bio.cells"), job("2", account="chem")], purses=[purse])
    assert {one: ration.withheld_from("1") for one, ration in found.items()} == {
        "bio.cells": {"a1", "a2", "a3", "a4"}
    }
    assert decide([job("1")], purses=[Purse(budget(1), SPENT, 1)]) == {}
    assert decide([job("1")], purses=[purse._replace(standing=None)])["bio"].is_undecided


def test_only_the_next_jobs_follow_the_machines_and_those_for_other_nodes_take_no_place(monkeypatch):
    monkeypatch.setattr(rations, "FRONT_OF_AN_ACCOUNT", 2)
    waits = [job("held", readiness=Readiness.LATER), job("limited", readiness=Readiness.LIMITED)]
    jobs = [job("rack", "r"), job("down", "b"), *waits, *map(job, "123")]
    assert decide(jobs, cap=0)["bio"].front == {"1", "2", "limited"}


def test_a_job_that_heads_the_queue_steps_aside_only_for_one_that_could_have_a_name():
    first = job("1", readiness=Readiness.FIRST)
    assert decide([first, job("2", account="chem")], cap=0)["bio"].front == set()
    assert decide([first, job("2", "b", account="chem")], cap=0)["bio"].front == {"1"}
    closed = [one._replace(closed=one.is_vacant) for one in NAMES]
    assert decide([first, job("2", account="chem")], cap=0, names=closed)["bio"].front == {"1"}


@given(st.integers(0, 4), st.lists(st.tuples(st.sampled_from("ab"), st.integers(1, 3), st.integers(1, 3))))
def test_jobs_of_one_template_each_are_never_offered_more_new_names_than_the_cap(cap, shapes):
    jobs = [job(str(id), where, size, tasks=tasks) for id, (where, size, tasks) in enumerate(shapes)]
    for ration in decide(jobs, cap).values():
        assert len(ration.allowed - {"a1"}) <= cap
