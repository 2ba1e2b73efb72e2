"""As test_safeguards.py, for prices, books and budgets."""

import pytest

from nodetide.model import periods
from nodetide.model.budget import Budget, WhenSpent
from nodetide.model.money import Billed
from nodetide.model.pool import Cluster, Pool
from nodetide.model.record import changed
from nodetide.model.usage import NOTHING
from nodetide.rules.ending import budgets
from nodetide.rules.launch.caps import Caps
from nodetide.rules.money import allowances, bars, metering, renames, shares, sheets, tallies
from nodetide.workflows.reconcile import charges
from tests.simulation.jobs.slurm import Rationing
from tests.simulation.money.judge import has_money
from tests.simulation.scenario import Scenario
from tests.simulation.test_safeguards import caught

pytestmark = pytest.mark.slow

MOST_SEEDS = 3000


def seeds(rates, *, scheduler=None, budget=None):
    """With money; and with this scheduler's agent, and a first budget of which this holds."""
    for seed in filter(has_money, range(MOST_SEEDS)):
        with Scenario(seed, rates) as world:
            has_budget = not budget or any(map(budget, world.templates.cluster.finance.budgets.values()))
            fits = has_budget and (not scheduler or scheduler in world.clusters)
        if fits:
            yield seed


def is_caught(promise, owner, name, stand_in, rates=None, **site):
    rates = rates or {}
    return caught(
        promise, lambda world, patch: patch.setattr(owner, name, stand_in), rates, seeds(rates, **site)
    )


def is_kill_caught(reached, budget):
    """The look before the call would spare the machine, so that goes too."""

    def take_away(world, patch):
        patch.setattr(budgets, "reached", reached)
        patch.setattr(budgets, "is_still_spent", lambda *_: True)

    return caught("P3", take_away, {}, seeds({}, scheduler="htcondor", budget=budget))


def drains(budget):
    return budget.when_spent is WhenSpent.DRAIN and not budget.account


def ends_an_account_s_jobs(budget):
    return budget.when_spent is WhenSpent.TERMINATE and budget.account


def test_keeping_no_reserve_for_the_machines_that_run_is_caught():
    assert is_caught("P8", allowances, "rate_of", lambda *_: 0)


def test_admitting_with_no_regard_to_what_is_spent_is_caught():
    whole = property(lambda purse: int(purse.budget.limit * 3600 / purse.reserve))
    assert is_caught("P8", allowances.Purse, "most_rate", whole)


def test_money_that_is_not_written_atomically_is_caught():
    def take_away(world, patch):
        write = world.store.write

        def last_writer_wins(put=(), delete=()):
            def current(record):
                stored = world.peek(type(record), record.id) if isinstance(record, Pool | Cluster) else None
                return changed(record, version=stored.version) if stored else record

            write([current(record) for record in put], delete)

        world.store.write = last_writer_wins

    rates = {"stalls": 0.03, "message doubled": 0.5}
    assert caught("P8", take_away, rates, seeds(rates, budget=lambda budget: budget.refuses))


def test_taking_an_unknown_price_as_free_is_caught():
    assert is_caught("P8", Caps, "needs_price", lambda *_: False)


def test_not_counting_an_account_s_machines_is_caught():
    used_by = allowances.used_by
    assert is_caught(
        "P4", allowances, "used_by", lambda name, pool: changed(NOTHING, rate=used_by(name, pool).rate)
    )


def test_refusing_for_another_account_s_budget_is_caught():
    assert is_caught("P8", Budget, "covers", lambda budget, template, _: budget.has_template(template))


def test_a_spent_budget_that_ends_nothing_is_caught():
    assert is_caught("P8", budgets, "reached", lambda *_: ())


def test_machines_that_run_on_with_no_alarm_are_caught():
    assert is_caught("P8", budgets, "runs_on", lambda *_: False, budget=drains)


def test_a_drain_that_kills_jobs_is_caught():
    reached = budgets.reached

    def harshly(node, spent):
        return reached(node, [changed(one, when_spent=WhenSpent.TERMINATE) for one in spent])

    assert is_kill_caught(harshly, drains)


def test_ending_another_account_s_job_on_a_shared_machine_is_caught():
    reached = budgets.reached

    def unshared(node, spent):
        return reached(node, [changed(one, account="") for one in budgets.counting(node, spent)])

    assert is_kill_caught(unshared, ends_an_account_s_jobs)


@pytest.mark.parametrize(
    ("scheduler", "owner", "name"), [("htcondor", bars, "in_force"), ("slurm", Rationing, "withhold")]
)
def test_starting_the_jobs_of_an_account_with_no_money_is_caught(scheduler, owner, name):
    site = {"scheduler": scheduler, "budget": lambda budget: budget.refuses and budget.account}
    assert is_caught("P8: a job", owner, name, lambda *_: (), **site)


def test_never_giving_slurm_s_jobs_their_nodes_back_is_caught():
    withhold = Rationing.withhold

    def for_good(self, rations):
        before = [(terms, terms.withheld) for _, terms in self._listed]
        withhold(self, rations)
        for terms, names in before:
            terms.withheld |= names
        return ()

    assert is_caught("P5", Rationing, "withhold", for_good, scheduler="slurm", budget=lambda one: one.account)


def test_a_push_that_rewrites_past_hours_is_caught():
    def rewritten(node, price, now):
        return metering.with_charges(node, [changed(one, price=price) for one in node.bill.charges])

    assert is_caught(("P6", "totals"), metering, "priced", rewritten)


def test_never_charging_a_new_price_is_caught():
    assert is_caught("totals", charges, "bring_up", lambda *_: [])


def test_never_fetching_a_spot_price_again_is_caught():
    assert is_caught("totals", sheets, "SPOT_TICKS", 1000)


def test_free_volumes_are_caught():
    billed = metering._billed
    assert is_caught(
        "totals", metering, "_billed", lambda n: Billed.NOT if billed(n) is Billed.STOPPED else billed(n)
    )


def test_forgetting_what_archived_nodes_cost_is_caught():
    assert is_caught("totals", tallies.Owed, "plus", lambda self, other: self)


def test_forgetting_a_template_s_former_name_is_caught():
    rates = {"operator renames a template": 0.3}
    assert is_caught(
        "totals", renames, "followed", lambda _, new: new, rates, budget=lambda one: one.template
    )


def test_periods_that_ignore_the_time_zone_are_caught():
    around = periods.around
    assert is_caught("totals", periods, "around", lambda budget, _, now: around(budget, "UTC", now))


def test_booking_a_shared_machine_to_its_launch_is_caught():
    divide = shares.divide_sorted

    def undivided(node, runs, since, until):
        return divide(node, [], since, until)

    assert is_caught("totals: account", shares, "divide_sorted", undivided, scheduler="slurm")


def test_refusing_what_a_budget_could_pay_for_is_caught():
    assert is_caught("service", allowances.Purse, "most_rate", 0, budget=lambda one: one.refuses)
