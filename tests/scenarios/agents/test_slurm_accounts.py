"""Accounts' budgets and caps, where the scheduler powers names up. The fake raises if a job fails."""

from nodetide.model.machine import Market
from nodetide.model.node import Node
from nodetide.model.record import changed
from nodetide.model.request import Request
from nodetide.model.template import ClusterPolicy
from nodetide.schedulers.slurm import programs
from tests.scenarios.agents.test_waiting import submit
from tests.scenarios.money.support import budget, finance
from tests.unit.schedulers.slurm.support import Captured


def limit(slurm, *budgets, price=60.0, cap=None, **accounts):
    prices = {"": dict.fromkeys(Market, price)} if price else {}
    small = changed(slurm.templates.templates["small"], prices=prices)
    cluster = ClusterPolicy(finance=finance(*budgets, accounts=accounts), max_machines=cap)
    slurm.push(changed(slurm.templates, templates={"small": small}, cluster=cluster))


def jobs_of(slurm, account, count, minutes, **terms):
    found = submit(slurm, count, minutes, **terms)
    for job in slurm.batch.waiting[-count:]:
        job.account = account
    return found


def payers(slurm):
    return sorted(node.account for node in slurm.store.list(Node))


def test_an_account_launches_up_to_its_cap_and_its_other_jobs_take_turns_on_that(slurm):
    limit(slurm, bio={"max_machines": 2})
    jobs = jobs_of(slurm, "bio", 5, 1)
    slurm.round()
    jobs += jobs_of(slurm, "physics", 1, 30)
    slurm.wait_until(lambda: slurm.batch.finished == 5)
    assert (payers(slurm), {job.sent_back for job in jobs}) == (["bio", "bio", "physics"], {0})


def test_jobs_that_are_placed_before_the_agent_looks_go_back_once_and_close_no_name(slurm):
    limit(slurm, budget(0, account="bio"))
    jobs = jobs_of(slurm, "bio", 4, 1)
    slurm.wait(4)
    assert ([job.sent_back for job in jobs], slurm.batch.marked, slurm.alive()) == ([1] * 4, {}, [])
    jobs_of(slurm, "physics", 1, 1)
    slurm.wait_until(lambda: slurm.batch.finished)
    slurm.wait(1)
    assert (len(slurm.batch.waiting), payers(slurm)) == (4, ["physics"])
    limit(slurm)
    slurm.wait_until(lambda: slurm.batch.finished == 5)


def test_a_terminal_s_job_without_money_is_not_asked_for_in_each_round_and_takes_no_headroom(slurm):
    limit(slurm, budget(0, account="bio"), cap=1)
    [job] = jobs_of(slurm, "bio", 1, 1, is_batch=False)
    slurm.wait(2)
    assert len(slurm.store.list(Request)) == 1
    jobs_of(slurm, "physics", 1, 1)
    slurm.wait_until(lambda: slurm.batch.finished)
    limit(slurm, budget(1000, account="bio"))
    slurm.wait_until(lambda: slurm.batch.finished == 2)
    assert (job.sent_back, payers(slurm)) == (0, ["bio", "physics"])


def test_a_job_whose_account_cannot_be_read_goes_back_only_if_some_account_has_limits(slurm):
    slurm.faults.rates["account unread"] = 1
    [free] = jobs_of(slurm, "bio", 1, 30)
    slurm.wait_until(slurm.alive)
    limit(slurm, chem={"max_machines": 1})
    [job] = jobs_of(slurm, "bio", 1, 1)
    slurm.wait_until(lambda: job.sent_back)
    slurm.faults.rates.clear()
    slurm.wait_until(lambda: slurm.batch.finished)
    assert (free.sent_back, payers(slurm)) == (0, ["bio", "default"])


def test_a_name_that_is_asked_for_again_is_paid_by_a_job_on_it_whose_account_can(slurm):
    limit(slurm, bio={"max_machines": 0})
    captured = Captured("22.05")
    captured.accounts = {"1": "bio", "2": "physics"}
    captured.placed = "1|CONFIGURING|0|0|N/A|small-[9-10]\n2|CONFIGURING|1|1|N/A|small-9\n"
    programs.resume(
        lambda: slurm.client, captured.controller, ["small-9", "small-10"], [], slurm.client.now()
    )
    slurm.kernel.run(5)
    asked = {request.slurm_nodes: request.account for request in slurm.store.list(Request)}
    assert asked == {("small-9",): "physics", ("small-10",): "bio"}
