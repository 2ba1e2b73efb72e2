"""What a budget does once it is spent, and what an administrator sees of it."""

from dataclasses import replace

import pytest

from nodetide.model.budget import Period, WhenSpent
from nodetide.model.errors import BadInput
from nodetide.model.health import Health
from nodetide.model.machine import MachineState, Market
from nodetide.model.node import Node
from nodetide.model.record import changed
from nodetide.model.template import DAY, HOUR, MINUTE, WarmPool
from nodetide.operations.doctor import examine
from nodetide.rules.ending import budgets
from nodetide.workflows import catalog, reconcile, terminate
from nodetide.workflows.context import WIND_DOWN, OutOfTime
from nodetide.workflows.reconcile import timer
from tests.scenarios.money.support import budget, finance, priced
from tests.support.metrics import Series
from tests.unit.cli.support import nodetide

SHORT = {"reserve": MINUTE}  # With a price of 60, a machine costs 1 a minute, and needs 1 to be admitted.


def set_budgets(site, *budgets):
    _, stored = catalog.load(site.store)
    prices = {"": dict.fromkeys(Market, 60.0)}
    templates = {name: changed(one, prices=prices) for name, one in stored.templates.items()}
    site.push(
        changed(stored, templates=templates, cluster=changed(stored.cluster, finance=finance(*budgets)))
    )


def listed():
    return {one["name"]: one for one in nodetide("budgets", "--json").json}


def findings(site):
    return {one.check: f"{one.state}: {one.found}" for one in examine(site.admin, 30, site.run)}


@pytest.fixture
def passes(site, monkeypatch):
    """What each pass has found."""
    found, finish = [], timer._Pass.finish
    monkeypatch.setattr(timer._Pass, "finish", lambda self: found.append(finish(self)) or found[-1])
    return found


def test_budgets_top_and_metrics_agree(site):
    site.offer(priced(price=6), finance=finance(budget(100), budget(20, "grant", account="physics")))
    site.get("t", 3, account="physics")
    site.get("t", 1)
    site.run(10 * MINUTE)
    site_wide, grant = listed().values()
    paid = sum(site.now - machine.launched_at for machine in site.alive()) * 6 / 3600
    assert (site_wide["spent"], site_wide["reserved"]) == (pytest.approx(paid, abs=0.02), 24)
    assert (grant["limit"], grant["reserved"], grant["cost_per_hour"]) == (20, 18, 18)
    assert (site_wide["state"], grant["state"]) == ("ok", "full")
    assert grant["forecast"] >= grant["spent"] + 18
    assert nodetide("top", "--json").json["budgets"] == [site_wide, grant]
    assert "account physics" in nodetide("top").out and "full" in nodetide("budgets").out
    seen = Series(nodetide("metrics").out)
    assert seen.of("budget_spent") == {"site": site_wide["spent"], "grant": grant["spent"]}
    assert seen.above_zero("budget_state") == {("site", "ok"): 1, ("grant", "full"): 1}
    assert "cannot pay for one more machine for 1h" in findings(site)["budget grant"]


def test_with_no_budgets_the_list_is_empty_and_says_how_to_add_one(site):
    site.offer(priced())
    assert listed() == {} and "There are no budgets" in nodetide("budgets").out


def test_a_total_limits_nothing_outside_its_dates_and_doctor_says_so(site):
    over = budget(0, "old", Period.TOTAL, since=site.now - 2 * DAY, until=site.now - DAY)
    site.offer(priced(), finance=finance(over, budget(0, "next", Period.TOTAL, since=site.now + DAY)))
    assert site.get("t", 1).state == "complete"
    assert [one["state"] for one in listed().values()] == ["over", "not_begun"]
    assert findings(site)["budget old"].startswith("warning: it has limited nothing since")


def test_each_threshold_rings_the_alarm_once(site, passes):
    money = budget(60, when_spent=WhenSpent.WARN, alert_at=(10.0, 50.0))
    site.offer(priced(price=60), finance=finance(money))
    site.get("t", 1)
    site.run(70 * MINUTE)
    rung = [n for n, health in enumerate(passes) if health.budget_alerts and not passes[n - 1].budget_alerts]
    assert len(rung) == 2 and rung[1] - rung[0] == 24 and not passes[-1].budget_alerts
    assert site.alive() and not any(health.unattended_machines for health in passes)


def test_machines_that_cannot_be_drained_run_on_with_an_alarm(site, passes):
    site.offer(priced(price=60), finance=finance(budget(5, **SHORT)))
    site.get("t", 1)
    site.run(30 * MINUTE)
    (machine,) = site.alive()
    assert passes[-1].unattended_machines == 1 and site.available() == {"t": 0}
    assert machine.id in findings(site)["overshoot"]
    assert 'budget "site" is spent' in nodetide("explain", machine.id).err
    assert 'budget "site" (5.00 USD), which is spent' in nodetide("top").out


def test_terminate_ends_only_that_accounts_machines_within_two_ticks_and_a_pause_holds_it(site):
    money = budget(10, account="physics", when_spent=WhenSpent.TERMINATE, **SHORT)
    site.offer(priced(price=60), priced("paused", 60), finance=finance(money))
    nodetide("pause", "paused", "--terminations")
    ended, held, other = (
        site.get(name, 1, account=account).id
        for name, account in (("t", "physics"), ("paused", "physics"), ("t", "biology"))
    )
    site.until(lambda: not site.alive(ended))
    assert 10 <= listed()["site"]["spent"] <= 10 + 2 * 2
    assert site.admin.status(ended).nodes[0].reason == "budget_spent"
    site.run(5 * MINUTE)
    assert site.alive(held) and site.alive(other)
    assert 'budget "site" is spent' in nodetide("plan").out


@pytest.mark.parametrize("short_of", [None, "observe", "advance_nodes"])
def test_a_machine_that_ended_while_passes_were_down_costs_no_other_its_job(site, monkeypatch, short_of):
    def run_out_of_time(*_):
        raise OutOfTime("stopping")

    money = budget(100, when_spent=WhenSpent.TERMINATE, **SHORT)
    site.offer(priced("dear", 600), priced("cheap", 1), finance=finance(money))
    cheap, dear = site.get("cheap", 1).id, site.get("dear", 1).id
    site.run(MINUTE)
    with monkeypatch.context() as outage:
        outage.setattr(reconcile, "run_pass", lambda _: Health(failures=1))
        site.cloud.harm(site.alive(dear)[0], MachineState.SHUTTING_DOWN)
        site.run(30 * MINUTE)
    if short_of:
        with monkeypatch.context() as haste:
            haste.setattr(timer._Pass, short_of, run_out_of_time)
            site.run(MINUTE)
    site.run(3 * MINUTE)
    assert site.alive(cheap) and listed()["site"]["state"] == "ok"


def test_a_spent_budget_ends_stopped_machines(site):
    warm = priced(price=60, warm_pool=WarmPool(max_count=1))
    site.offer(warm)
    site.get("t", 1)
    site.give_back(site.alive())
    site.offer(warm, finance=finance(budget(0.1)))
    site.run(4 * MINUTE)
    assert site.states() == {"terminated": 1}


@pytest.mark.parametrize("kind", ["agent_site", "slurm_site"])
def test_a_drain_lets_jobs_finish_and_waiting_ones_go_on_when_the_limit_is_raised(kind, request):
    site = request.getfixturevalue(kind)
    set_budgets(site, budget(8, **SHORT))
    site.wait(1)
    machines = site.working(2, 20)
    site.wait(6)
    assert {site.node(machine).drain.reason for machine in machines} == {"budget_spent"}
    assert "its budget was spent" in nodetide("explain", machines[0].id).out
    site.submit(2, 1)
    site.wait(20)
    assert (site.alive(), site.killed, len(site.batch.waiting)) == ([], [], 2)
    set_budgets(site, budget(1000, **SHORT))
    site.wait_until(lambda: not site.batch.waiting)


@pytest.mark.parametrize("kind", ["agent_site", "slurm_site"])
def test_a_drain_is_called_off_when_the_limit_is_raised(kind, request):
    site = request.getfixturevalue(kind)
    set_budgets(site, budget(5, **SHORT))
    site.wait(1)
    (machine,) = site.working(1, 30)
    site.wait_until(lambda: site.node(machine).drain)
    site.wait(1)
    set_budgets(site, budget(1000, **SHORT))
    site.wait(2)
    assert (site.node(machine).state, site.host_of(machine).state) == ("claimed", "up")


def test_a_push_asks_before_a_budget_that_is_already_spent_ends_jobs(site):
    def pushed(limit, when_spent, **options):
        _, stored = catalog.load(site.store)
        money = finance(budget(limit, when_spent=when_spent))
        found = site.admin.push_templates(
            changed(stored, cluster=changed(stored.cluster, finance=money)), **options
        )
        return [effect for change in found for effect in change.effects]

    site.offer(priced(price=60))
    site.get("t", 1)
    site.run(10 * MINUTE)
    assert "may be spent already" in pushed(5, WhenSpent.TERMINATE, dry_run=True)[0]
    with pytest.raises(
        BadInput, match='"site" is already spent, so it ends up to 1 machine, with their jobs'
    ):
        pushed(5, WhenSpent.TERMINATE)
    assert "launches nothing, and drains" in pushed(5, WhenSpent.DRAIN)[0]
    assert pushed(500, WhenSpent.TERMINATE) == []
    site.run(5 * MINUTE)
    assert site.alive()
    pushed(5, WhenSpent.TERMINATE, yes=True)
    site.until(lambda: not site.alive(), within=3 * MINUTE)


def test_a_limit_that_is_raised_during_a_pass_ends_no_job(site, monkeypatch):
    site.offer(priced(price=60), finance=finance(budget(5, when_spent=WhenSpent.TERMINATE, **SHORT)))
    site.get("t", 1)
    count, raised = timer._Pass._count, []

    def count_and_raise(self):
        spend = count(self)
        if self.purses[0].is_spent and not raised:
            raised.append(set_budgets(site, budget(1000, when_spent=WhenSpent.TERMINATE, **SHORT)))
        return spend

    monkeypatch.setattr(timer._Pass, "_count", count_and_raise)
    site.run(10 * MINUTE)
    assert raised and site.alive()


def hard(limit, **fields):
    return budget(limit, when_spent=WhenSpent.TERMINATE, **SHORT, **fields)


@pytest.mark.parametrize("kind", ["agent_site", "slurm_site"])
def test_a_limit_that_is_raised_between_the_mark_and_the_call_ends_no_job(kind, request, monkeypatch):
    site = request.getfixturevalue(kind)
    set_budgets(site, hard(5))
    site.wait(1)
    (machine,) = site.working(1, 30)
    with monkeypatch.context() as delay:
        delay.setattr(terminate, "end_machines", lambda *_, **__: None)
        site.wait_until(lambda: site.node(machine).state == "terminating")
        site.wait(1)
        set_budgets(site, hard(1000))
    site.wait(3)
    assert (site.node(machine).state, site.host_of(machine).state) == ("claimed", "up")
    assert (site.killed, len(site.batch.running)) == ([], 1)


def test_a_machine_is_not_put_back_to_work_while_a_call_may_yet_end_it(site):
    site.offer(priced(price=60), finance=finance(hard(3)))
    site.get("t", 1)
    real, seen = site.cloud.terminate, []

    def overtaken(ids):
        site.cloud.terminate = real
        set_budgets(site, hard(1000))
        seen.append(budgets.spared(site.store.list(Node)[0], site.now).state)
        real(ids)

    site.cloud.terminate = overtaken
    site.until(lambda: not site.alive())
    assert seen == ["terminating"]


@pytest.mark.parametrize("step", ["observe", "advance_nodes"])
def test_passes_that_all_run_out_of_time_still_end_a_spent_budgets_machines(site, monkeypatch, step):
    site.offer(priced(price=60), finance=finance(hard(5)))
    site.get("t", 1)

    def dawdle(self, *_):
        self.ctx = replace(self.ctx, deadline=site.now + WIND_DOWN - 1)
        self.ctx.check_time()

    monkeypatch.setattr(timer._Pass, step, dawdle)
    site.until(lambda: not site.alive(), within=7 * MINUTE)


@pytest.mark.parametrize("is_added_later", [False, True])
def test_the_forecast_leaves_out_the_time_before_spending_began(site, is_added_later):
    total = budget(10**6, period=Period.TOTAL, since=site.now - 20 * DAY, until=site.now + 10 * DAY)
    site.offer(priced(price=60), finance=finance(*[total] * (not is_added_later)))
    site.run(10 * MINUTE)
    site.get("t", 1)
    if is_added_later:
        site.run(5 * MINUTE)
        set_budgets(site, total)
    site.run(30 * MINUTE)
    assert listed()["site"]["forecast"] == pytest.approx(60 * 10 * DAY / HOUR, rel=0.05)
