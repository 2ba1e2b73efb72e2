"""Budgets and accounts' caps under the schedulers whose queues we watch."""

from collections import Counter

import pytest

from nodetide.model.budget import Period
from nodetide.model.machine import Market, Tag
from nodetide.model.request import Request
from nodetide.model.template import MINUTE, Catalog, ClusterPolicy, Policy, Template, TemplateSet, WarmPool
from nodetide.schedulers.agent import run_once
from nodetide.workflows import counting, settling
from tests.scenarios.agents.site import INTERVAL, Site
from tests.scenarios.money.history import refuse
from tests.scenarios.money.support import budget, finance
from tests.simulation.jobs.schedulers import CORES_A_UNIT, Approving, Job, SelfJoining


class Funded(Site):
    def fund(self, *budgets, accounts=None, cores=None, **policy):
        """A machine costs 1 an hour. `cores` are by template."""
        policy = Policy(**{"idle_timeout": 2 * MINUTE, **policy})
        templates = {
            name: Template(
                name=name,
                policy=policy,
                revision="1",
                attributes={"ncpus": ("Numeric", str(count))},
                prices={"": dict.fromkeys(Market, 1.0)},
            )
            for name, count in (cores or {"small": CORES_A_UNIT}).items()
        }
        cluster = ClusterPolicy(finance=finance(*budgets, accounts=accounts))
        self.push(TemplateSet(templates=templates, policy=policy, cluster=cluster))

    def queue(self, account, count, minutes, cores=CORES_A_UNIT):
        self.batch.waiting += [Job(cores, minutes * MINUTE, account=account) for _ in range(count)]

    def running(self):
        return Counter(job.account for job in self.batch.running)

    def asked(self):
        """Each request's account and machines. None of them was refused."""
        found = sorted(self.store.list(Request), key=lambda one: one.account)
        assert not [one.message for one in found if one.halted and not one.withdrawn]
        return [(one.account, one.groups[0].total) for one in found]


@pytest.fixture
def pool():
    with Funded(SelfJoining) as made:
        yield made


def grant(limit, **fields):
    return budget(limit, "grant", account="physics", **fields)


def test_accounts_share_a_machine_while_it_boots_and_once_it_runs(pool):
    pool.fund(grant(100), accounts={"a": {"max_machines": 1}})
    for account in ("a", "b", "physics", ""):
        pool.queue(account, 1, minutes=20, cores=1)
    pool.wait(6)
    assert (len(pool.cloud.machines), len(pool.batch.running)) == (2, 4)


@pytest.mark.parametrize(
    "limits",
    [{"accounts": {"physics": {"max_machines": 2}}}, {"budgets": [grant(2.9)]}],
    ids=["cap", "budget"],
)
def test_a_flood_beyond_its_accounts_means_makes_no_other_account_launch_for_it(pool, limits):
    pool.fund(*limits.get("budgets", ()), accounts=limits.get("accounts"))
    pool.cloud.bad_images.add(None)  # Every machine stays on its way.
    pool.queue("zoology", 3, minutes=30, cores=1)
    pool.wait(2)
    pool.queue("physics.higgs", 20, minutes=30)
    pool.queue("physics.top", 20, minutes=30)
    pool.wait(4)
    assert pool.asked() == [("physics.higgs", 2), ("zoology", 2)]


def test_a_spent_accounts_jobs_keep_no_machine_and_are_no_stall_and_go_on_with_more_money(pool):
    pool.fund(grant(0))
    pool.queue("physics", 3, minutes=2)
    pool.queue("zoology", 2, minutes=2)
    pool.wait(14)
    [agent] = pool.admin.agents()
    assert (pool.batch.finished, pool.alive(), pool.asked()) == (2, [], [("zoology", 2)])
    assert (agent.stalls, agent.unfit) == ((), ())
    assert [(one.cause, one.count) for one in agent.waiting] == [("budget", 3)]
    pool.fund(grant(10))
    pool.wait(8)
    assert pool.batch.finished == 5


def test_a_spent_accounts_jobs_do_not_start_while_its_budget_is_counted_anew(pool):
    pool.fund(grant(0))
    pool.queue("zoology", 1, minutes=30, cores=1)
    pool.queue("physics", 1, minutes=30, cores=1)
    pool.wait(5)
    pool.fund(grant(0, period=Period.WEEK))
    run_once(pool.client, pool.batch, INTERVAL)
    pool.wait(2)
    assert pool.running() == {"zoology": 1}


@pytest.mark.parametrize(("name", "limit", "running"), [("grant", 0, 0), ("renamed", 0, 0), ("grant", 9, 1)])
def test_a_budget_that_cannot_be_counted_holds_only_its_own_bar(pool, monkeypatch, name, limit, running):
    """Biology's is new, and keeps no job waiting. Physics' is either counted anew, or raised."""
    pool.fund(grant(0))
    pool.queue("zoology", 1, minutes=30, cores=1)
    pool.queue("physics", 1, minutes=30, cores=1)
    pool.wait(5)
    monkeypatch.setattr(counting, "ahead_of_push", refuse)
    monkeypatch.setattr(settling, "steps", refuse)
    own = budget(limit, name, Period.MONTH if limit else Period.WEEK, account="physics")
    pool.fund(own, budget(5, "new", account="biology"))
    pool.wait(3)
    assert (pool.admin.budgets()[1].state, pool.running()["physics"]) == ("uncounted", running)


def test_no_bar_is_lifted_while_the_budgets_cannot_be_read(pool):
    pool.fund(grant(0))
    pool.queue("zoology", 1, minutes=30, cores=1)
    pool.queue("physics", 1, minutes=30, cores=1)
    pool.wait(5)
    pool.store.garble(Catalog, "current")
    pool.wait(2)
    assert pool.running() == {"zoology": 1}


def test_a_spent_accounts_jobs_run_on_a_template_that_the_budget_does_not_count(pool):
    pool.fund(grant(0, template="dear"), cores={"dear": CORES_A_UNIT, "cheap": CORES_A_UNIT})
    pool.queue("physics", 1, minutes=20)
    pool.wait(5)
    assert ([one.template for one in pool.alive()], pool.running()) == (["cheap"], {"physics": 1})


def test_the_largest_jobs_do_not_take_all_of_a_shared_budget(pool):
    pool.fund(budget(3.5), cores={"small": 1, "large": 2})
    pool.queue("physics", 20, minutes=30)
    pool.queue("zoology", 1, minutes=30, cores=1)
    pool.wait(2)
    assert pool.asked() == [("physics", 2), ("zoology", 1)]


def test_a_request_that_its_own_account_stops_rests_no_other_account(pool):
    pool.fund(accounts={"physics": {"max_machines": 5}})
    pool.queue("physics", 1, minutes=30)
    pool.queues["requests"].held_until = pool.kernel.time + 25
    pool.round()
    pool.fund(accounts={"physics": {"max_machines": 0}})
    pool.wait(1)
    assert [one.halted for one in pool.store.list(Request)] == [True]
    pool.queue("zoology", 1, minutes=30)
    pool.wait(2)
    assert {pool.node(machine).account for machine in pool.alive()} == {"zoology"}


def test_the_minimum_is_kept_only_as_far_as_a_budget_for_all_accounts_pays(pool):
    pool.fund(budget(2.9), grant(0), min_units=4)
    pool.wait(5)
    assert pool.asked() == [("default", 2)]


@pytest.mark.parametrize(("warm", "tag"), [(1, "default"), (0, "physics")])
def test_a_warm_machine_serves_any_account_and_no_boot_script_is_told_of_one(pool, warm, tag):
    told, prepare = [], pool.cloud.prepare
    pool.cloud.prepare = lambda template, order: told.append(order.account) or prepare(template, order)
    pool.fund(warm_pool=WarmPool(max_count=warm))
    pool.queue("physics", 1, minutes=1)
    pool.wait(10)
    pool.queue("zoology", 1, minutes=20)
    pool.wait(4)
    [machine], first = pool.alive(), pool.cloud.machines["i-0001"]
    assert (machine is first, first.tags[Tag.ACCOUNT]) == (bool(warm), tag)
    assert pool.node(machine).account == "zoology"
    assert set(told) == {"default"}


@pytest.mark.parametrize("scope", [{}, {"template": "small"}], ids=str)
def test_hpc_pack_grows_no_further_than_a_budget_pays_and_again_when_it_is_raised(scope):
    with Funded(Approving) as site:
        site.fund(budget(0.2, reserve=5 * MINUTE, **scope))
        site.queue("physics", 6, minutes=10)
        site.wait(18)
        assert (site.asked(), site.alive(), site.killed) == ([("default", 2)], [], [])
        assert site.batch.finished == 2
        site.fund(budget(10, reserve=5 * MINUTE, **scope))
        site.wait(5)
        assert len(site.batch.running) == 4
