"""Budgets stay counted while passes are in trouble, and people are told what a count lacks."""

import pytest

from nodetide.model.budget import LedgerPart, Spend, WhenSpent
from nodetide.model.money import MILLION
from nodetide.model.node import Node
from nodetide.model.template import MINUTE
from nodetide.operations import overview
from nodetide.operations.doctor import budgets
from nodetide.workflows.context import OutOfTime
from tests.scenarios.capacity.site import template
from tests.scenarios.money.history import refuse
from tests.scenarios.money.support import budget, finance, priced


def spent(site):
    [standing] = site.store.get(Spend, "current").budgets.values()
    return standing.spent / MILLION


def findings(site):
    return [one.found for one in budgets.of_stack(overview.overview(site.admin))]


def test_a_new_stack_offers_what_its_budget_pays_for_before_any_pass(site):
    site.host.ticking.clear()
    site.offer(priced(), finance=finance(budget(3.5)))
    assert site.available() == {"t": 3}


def run_out_of_time():
    raise OutOfTime("stopping")


@pytest.mark.parametrize("listing", [refuse, run_out_of_time])
def test_a_pass_that_cannot_read_the_cloud_still_counts(site, listing):
    site.offer(priced(price=60), finance=finance(budget(1000)))
    site.get("t", 1)
    site.provider.list = site.provider.describe = lambda *_: listing()
    site.store.tables[Spend].clear()
    site.store.tables[LedgerPart].clear()
    site.run(5 * MINUTE)
    assert 4 < spent(site) < 6


def test_an_unreadable_node_is_charged_for_as_long_as_the_cloud_has_its_machine(site):
    site.offer(priced(price=60), finance=finance(budget(1000)))
    site.get("t", 1)
    site.run(2 * MINUTE)
    [machine] = site.alive()
    site.store.garble(Node, machine.node_id)
    site.run(5 * MINUTE)
    site.cloud.terminate([machine.id])
    site.run(10 * MINUTE)
    assert 6.5 < spent(site) < 8.5


def test_doctor_tells_of_hours_that_had_no_price_and_of_a_count_that_is_an_estimate(site):
    site.offer(template(history_retention=MINUTE), finance=finance(budget(9, when_spent=WhenSpent.WARN)))
    site.get("t", 1)
    site.run(6 * MINUTE)
    site.give_back(site.alive())
    site.run(12 * MINUTE)
    assert not site.store.list(Node) and "machine hours that had no known price" in findings(site)[1]
    site.store.tables[LedgerPart].clear()
    site.backend.archive.get = refuse
    site.run(2 * MINUTE)
    assert "estimated: access denied" in findings(site)[2] and site.host.health.failures
