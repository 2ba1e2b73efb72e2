"""Budgets and accounts' caps are checked in the write that admits a launch."""

import pytest

from nodetide.model.budget import WhenSpent
from nodetide.model.pool import Pool
from nodetide.model.template import Fallback, WarmPool
from tests.scenarios.capacity.site import group, tally, template
from tests.scenarios.money.support import budget, finance, priced


@pytest.mark.parametrize("limit", [3, 3.9])
def test_eight_requests_at_once_with_money_for_three_machines_launch_three(site, limit):
    site.offer(priced(), finance=finance(budget(limit)))
    ids = [site.admin.request("t", 1) for _ in range(8)]
    states = [site.outcome(id).state for id in ids]
    assert len(site.launched()) == states.count("complete") == 3


def test_a_request_beyond_the_money_ends_at_once_with_what_fitted(site):
    site.offer(priced(), finance=finance(budget(3.5)))
    status = site.outcome(site.admin.request("t", 5), within=120)
    assert status.message == (
        'got 3 of 5: reached budget "site" (3.50 USD), which cannot pay for one more machine for 1h'
    )


@pytest.mark.parametrize(
    ("money", "words"),
    [
        (finance(budget(2.5, "grant", account="Physics")), 'budget "grant"'),
        (finance(accounts={"physics": {"max_machines": 2}}), 'maxMachines (2) of account "physics"'),
        (finance(accounts={"physics": {"max_vcpus": 5}}), 'maxVcpus (5) of account "physics"'),
    ],
)
def test_an_account_is_held_to_its_own_limit_across_templates_and_no_other_is(site, money, words):
    site.offer(priced("one"), priced("two"), finance=money)
    ids = [site.admin.request(name, 2, account="physics") for name in ("one", "two", "one")]
    assert any(words in site.outcome(id).message for id in ids)
    assert words in site.get("two", 1, account="physics.higgs").message
    assert len(site.launched()) == 2
    assert site.get("one", 4, account="biology").state == site.get("one", 4).state == "complete"
    site.give_back([machine for id in ids for machine in site.alive(id)])
    assert site.get("two", 1, account="physics").state == "complete"


def test_the_default_account_can_have_a_cap(site):
    site.offer(priced(), finance=finance(accounts={"default": {"max_machines": 1}}))
    site.get("t", 3, account="physics")
    assert site.get("t", 3).message.startswith("got 1 of 3")


def test_a_budget_for_one_template_leaves_the_others_alone(site):
    site.offer(priced("gpu", 10), template("cpu"), finance=finance(budget(15, template="gpu")))
    assert site.available() == {"gpu": 1, "cpu": site.available()["cpu"]} and site.available()["cpu"] > 100
    assert site.get("gpu", 2).message.startswith("got 1 of 2")
    assert site.get("cpu", 20).state == "complete"


def test_a_fallback_is_paid_for_at_its_own_price(site):
    cheap = priced("cheap", 1, fallback=Fallback(templates=("dear",)))
    site.offer(cheap, priced("dear", 4, types=("medium",)), finance=finance(budget(9)))
    site.refuse("capacity", "sold out", lambda order: order.choices[0].machine_type == "small")
    site.admin.request("cheap", 5)
    site.run(120)
    assert tally(site.launched(), "machine_type") == {"medium": 2}


def test_a_budget_that_only_warns_refuses_nothing_and_needs_no_price(site):
    site.offer(priced(), template("free"), finance=finance(budget(1, when_spent=WhenSpent.WARN)))
    assert site.get("t", 5).state == site.get("free", 1).state == "complete"


def test_a_template_with_no_price_does_not_launch_under_a_budget(site):
    site.offer(template(), finance=finance(budget(1000)))
    assert 'cannot count template "t" without its price' in site.get("t", 1).message
    assert not site.launched()
    assert site.available() == {"t": 0}


def test_a_type_with_no_price_is_passed_over_under_a_budget(site):
    site.offer(priced(price={"medium": 1}, types=("small", "medium")), finance=finance(budget(1000)))
    assert site.get("t", 2).state == "complete"
    assert tally(site.launched(), "machine_type") == {"medium": 2}


def test_what_ended_machines_cost_stays_spent(site):
    site.offer(priced(price=6), finance=finance(budget(6.9)))
    site.get("t", 1)
    site.run(600)
    site.give_back(site.alive())
    assert "reached budget" in site.get("t", 1).message


def test_a_restart_from_the_warm_pool_needs_the_money_too(site):
    warm = priced(warm_pool=WarmPool(max_count=3))
    site.offer(warm)
    site.get("t", 3, account="physics")
    site.give_back(site.alive())
    site.run(300)
    site.offer(warm, finance=finance(budget(2.9, account="physics")))
    assert site.get("t", 3, account="physics").message.startswith("got 2 of 3")
    assert site.states() == {"running": 2, "stopped": 1}


def test_an_application_beyond_its_money_ends_and_holds_up_no_other_account(site):
    site.offer(priced("a"), priced("b"), finance=finance(budget(3.5, account="physics")))
    poor = site.submit(group("x", 2, template="a"), group("y", 2, template="b"), account="physics")
    assert 'no room for the essential members under budget "site"' in site.outcome(poor).message
    assert not site.launched()
    site.start(group("x", 2, template="a"), group("y", 1, template="b"), account="physics")
    site.start(group("x", 5, template="a"), account="biology")
    assert len(site.alive()) == 8


def test_a_member_that_waits_for_its_account_s_cap_says_so(site):
    site.offer(priced(), finance=finance(accounts={"physics": {"max_machines": 2}}))
    id = site.submit(group("x", 3, essential=1), account="physics")
    site.run(300)
    assert site.admin.status(id).message == 'x2 waits for room under maxMachines (2) of account "physics"'


@pytest.mark.parametrize("money", [budget(100, account="physics"), budget(100, when_spent=WhenSpent.WARN)])
def test_an_unreadable_pool_holds_back_no_launch_that_the_money_does_not_bind(site, money):
    site.offer(priced(), priced("other"), finance=finance(money))
    site.get("other", 1, account="physics")
    site.store.garble(Pool, "other")
    assert site.get("t", 1, account="biology").state == "complete"
