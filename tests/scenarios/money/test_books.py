"""What the books say of each machine, against what the simulated cloud knows of it."""

from itertools import pairwise

import pytest

from nodetide.cli.options import Session
from nodetide.model.errors import Unavailable
from nodetide.model.machine import GONE, HALTED, MachineState, Market
from nodetide.model.money import MILLION
from nodetide.model.node import Node, NodeState
from nodetide.model.pool import Pool, Watch
from nodetide.model.price_sheet import PricePart, PriceSheet, PriceTable
from nodetide.model.record import changed
from nodetide.model.template import DAY, HOUR, MINUTE, FailedNodes, WarmPool
from nodetide.operations.restoring import restore
from nodetide.reporting import gather
from nodetide.reporting.figures import Window, total
from nodetide.reporting.lives import Use
from nodetide.reporting.prices import PriceList
from nodetide.rules.launch import pools
from nodetide.rules.money import old_parts
from nodetide.workflows import catalog
from nodetide.workflows.pushing import Unconfirmed
from nodetide.workflows.writing import update
from tests.scenarios.capacity.site import template
from tests.scenarios.money.support import finance, priced
from tests.simulation.kernel import EPOCH
from tests.unit.cli.support import nodetide

RUNNING, STOPPED = 3600.0, 360.0  # For an hour, so a running second costs one.
WARM = WarmPool(max_count=2, max_age=365 * DAY)


def dear(price=RUNNING, **policy):
    return changed(priced(price=price, **policy), stopped_price=STOPPED)


def rows(site, since=EPOCH, until=None):
    return gather(site.admin, Window(since, until or site.now), PriceList()).rows


def booked(site, since=EPOCH, until=None):
    return total(rows(site, since, until)).cost


def owed(site):
    def rate(shown):
        return 0 if shown.state in GONE or shown.queued else STOPPED if shown.state in HALTED else RUNNING

    steps = (pair for one in site.launched() for pair in pairwise([*one.story, (site.now, None)]))
    return sum(rate(shown) * (until - since) / HOUR for (since, shown), (until, _) in steps)


def held(site):
    """The pool's rate, once it has been checked against a count from scratch."""
    [pool] = site.store.list(Pool)
    fresh = pools.recounted([pool], site.store.list(Node), (), ())[pool.id]
    assert (pool.used, pool.accounts) == (fresh.used, fresh.accounts)
    return pool.used.rate / MILLION


def started(site, offer=None):
    site.offer(offer or dear())
    site.get("t", 1, account="physics")
    site.run(5 * MINUTE)
    return site.launched()[-1]


def stops_and_restarts(site):
    site.give_back([started(site, dear(warm_pool=WARM))])
    site.run(20 * MINUTE)
    assert held(site) == STOPPED
    site.get("t", 1, account="physics")
    return RUNNING


def _is_stopped_late(site, instead):
    stop, works_from = site.cloud.stop, site.now + 30 * MINUTE
    site.cloud.stop = lambda *ids: stop(*ids) if site.now > works_from else instead()
    machine = started(site, dear(warm_pool=WARM))
    site.admin.return_machines([machine.id])
    site.until(lambda: machine.state == "stopped", within=HOUR)
    assert site.now > works_from
    return STOPPED


def its_stop_keeps_failing(site):
    def fail():
        raise Unavailable("InternalError")

    return _is_stopped_late(site, fail)


def its_stop_is_accepted_and_not_done(site):
    return _is_stopped_late(site, lambda: None)


def cannot_be_terminated(site):
    (machine := started(site)).protected = True
    site.admin.return_machines([machine.id])
    return RUNNING


def is_stopped_and_started_from_outside(site):
    site.cloud.bounce(started(site), after=200)
    return RUNNING


def is_off_but_not_deallocated_and_kept(site):
    machine = started(site, dear(failed_nodes=FailedNodes.KEEP))
    site.cloud.harm(machine, MachineState.FAILED)
    return RUNNING


def is_hidden_and_comes_back(site):
    started(site).shown_at = site.now + 15 * MINUTE
    site.run(10 * MINUTE)
    assert (site.store.list(Node)[0].state, held(site)) == (NodeState.TERMINATED, 0)
    return RUNNING


def vanishes(site):
    (machine := started(site)).shown_at = float("inf")
    site.run(-site.now % MINUTE - 2)
    site.cloud.evict(machine)
    return 0


def its_restart_is_refused_late(site):
    site.give_back([machine := started(site, dear(warm_pool=WARM, request_timeout=2 * MINUTE))])
    site.run(2 * MINUTE)
    site.cloud.sell_out_late("small")
    site.get("t", 1, account="physics")
    site.run(10 * MINUTE)
    for one in site.launched():  # What was refused never ran.
        one.story[:] = [s for s in one.story if s[1].state != "pending" or s is machine.story[0]]
    return 0


def waits_in_a_sites_queue(site):
    job = dear()
    site.offer(changed(job, spec=job.spec | {"wall_time": DAY}))
    site.admin.request("t", 1, account="physics")
    site.until(lambda: site.store.list(Node))
    assert site.launched()[0].queued and held(site) == RUNNING
    return RUNNING


def loses_its_table(site):
    started(site)
    site.store.tables.clear()
    site.run(5 * MINUTE)
    site.offer(dear())
    return RUNNING


@pytest.mark.parametrize(
    "case",
    [
        stops_and_restarts,
        its_stop_keeps_failing,
        its_stop_is_accepted_and_not_done,
        cannot_be_terminated,
        is_stopped_and_started_from_outside,
        is_off_but_not_deallocated_and_kept,
        is_hidden_and_comes_back,
        vanishes,
        its_restart_is_refused_late,
        waits_in_a_sites_queue,
        loses_its_table,
    ],
)
def test_a_machine_is_paid_for_while_the_cloud_runs_it(site, case):
    rate = case(site)
    site.run(15 * MINUTE)
    assert booked(site) == pytest.approx(owed(site), abs=15)
    assert held(site) == rate


def test_a_new_price_holds_from_its_push_and_a_past_hour_keeps_its_own(site):
    started(site)
    then, before = site.now, booked(site)
    site.offer(dear(2 * RUNNING))
    site.run(2 * MINUTE)
    assert held(site) == 2 * RUNNING
    site.offer(template())  # A price that is taken away stays.
    site.run(10 * MINUTE)
    assert booked(site, until=then) == before
    assert booked(site, since=then + 2 * MINUTE) == pytest.approx(2 * 600)


def test_hours_with_no_price_get_the_first_that_is_known_unless_the_machine_has_ended(site):
    site.give_back([started(site, template())])
    unpriced = total(rows(site))
    started(site, template())
    assert (booked(site), held(site)) == (None, 0)
    site.offer(dear())
    site.run(2 * MINUTE)
    whole = total(rows(site))
    assert whole.unpriced == unpriced.hours
    assert whole.cost == pytest.approx((whole.hours - whole.unpriced) * RUNNING)


def test_a_spot_price_is_followed_but_not_for_noise(site):
    def quote(amount):
        tables = {
            PricePart.SPOT: PriceTable(amounts={"small": {"a": round(amount * MILLION)}}),
            PricePart.VOLUMES: PriceTable(amounts={"small": {"": 0}}),
        }
        update(site.store, PriceSheet(id="t", currency="USD"), lambda old: changed(old, tables=tables))
        site.run(2 * MINUTE)
        return [(node.market, node.version, node.rate / MILLION) for node in site.store.list(Node)]

    started(site, template(share=0))
    [(market, version, rate)] = quote(1)
    assert (market, rate) == (Market.SPOT, 1)
    assert quote(1.008) == [(market, version, 1)]
    assert quote(1.016) == [(market, version + 1, 1.016)]


def test_a_restore_keeps_the_prices_of_the_past(site):
    started(site, dear(RUNNING / 2))
    site.offer(dear())
    site.run(5 * MINUTE)
    backup, then, before = site.store.copy(), site.now, booked(site)
    site.store.tables.clear()
    site.run(5 * MINUTE)
    restore(site.admin, backup)
    site.run(5 * MINUTE)
    assert booked(site, until=then) == before
    assert (booked(site, since=then), held(site)) == (pytest.approx(600), RUNNING)


def test_a_restore_does_not_charge_for_a_machine_that_was_shutting_down(site):
    machine = started(site)
    site.cloud._then = lambda *_: None  # It stays in each state that it enters.
    site.admin.return_machines([machine.id])
    site.until(lambda: site.store.list(Node)[0].machine_state == "shutting-down")
    backup, machine.shown_at = site.store.copy(), float("inf")
    site.run(30 * MINUTE)
    site.store.tables.clear()
    restore(site.admin, backup)
    site.run(10 * MINUTE)
    assert (booked(site), held(site)) == (pytest.approx(owed(site), abs=5), 0)


@pytest.mark.parametrize("is_shown", [False, True])
def test_a_restore_charges_a_machine_that_is_gone_only_for_what_is_known(site, is_shown):
    machine = started(site)
    site.run(2 * MINUTE)
    backup, saved_at = site.store.copy(), site.store.get(Watch, "current").last_pass
    site.store.tables.clear()
    site.run(5 * MINUTE)
    site.cloud.terminate([machine.id])
    site.run(MINUTE if is_shown else 30 * MINUTE)
    site.store.tables.clear()
    known = owed(site) if is_shown else saved_at - machine.launched_at
    restore(site.admin, backup)
    assert booked(site) <= owed(site)
    site.run(10 * MINUTE)
    assert (booked(site), held(site)) == (pytest.approx(known, abs=5), 0)


def test_a_late_restore_does_not_charge_again_for_a_machine_that_was_found_and_archived(site):
    machine = started(site)
    backup = site.store.copy()
    site.store.tables.clear()
    site.offer(dear(history_retention=MINUTE))
    site.until(lambda: site.store.list(Node))
    site.run(2 * MINUTE)
    site.cloud.terminate([machine.id])
    site.run(15 * MINUTE)
    assert not site.store.list(Node)
    before = booked(site)
    restore(site.admin, backup)
    site.run(10 * MINUTE)
    assert booked(site) == pytest.approx(before, abs=5) == owed(site)


def test_hours_from_long_before_a_lost_table_are_in_the_report_of_their_own_day(site):
    site.offer(dear())
    site.get("t", 1)
    site.store.tables.clear()
    site.kernel.time += 2 * DAY
    site.offer(dear())
    site.until(lambda: site.store.list(Node))
    site.run(2 * MINUTE)
    assert booked(site, until=EPOCH + HOUR) == pytest.approx(HOUR, abs=5)


def test_a_machine_that_restarts_often_keeps_every_boot_in_a_bounded_record(site, monkeypatch):
    for name, value in {"MOST_CHARGES": 6, "LEAST_TRANSITIONS": 6, "WORTH_MOVING": 4}.items():
        monkeypatch.setattr(old_parts, name, value)
    monkeypatch.setattr(old_parts, "TRANSITIONS_STAY", 0)
    site.offer(dear(warm_pool=WARM))
    for _ in range(12):
        site.get("t", 1)
        site.give_back(site.launched())
        site.run(MINUTE)
    site.run(10 * MINUTE)
    [stored], [whole] = site.store.list(Node), [n for n in site.admin.history() if isinstance(n, Node)]
    assert len(stored.bill.charges) <= 10 and len(stored.transitions) <= 10
    assert [step.state for step in whole.transitions] == ["booting", "ready", "claimed", "stopped"] * 12
    found = gather(site.admin, Window(EPOCH, site.now), PriceList())
    assert (sum(len(boots.seconds) for boots in found.boots), found.cut) == (12, 0)
    assert booked(site) == pytest.approx(owed(site), abs=12 * 3)
    assert total(found.rows, [Use.STOPPED]).cost > 100


def test_a_change_of_currency_must_be_confirmed_once_anything_has_run(site):
    def push(currency, **options):
        known = catalog.load(site.store)[1]
        cluster = changed(known.cluster, finance=finance(currency=currency))
        site.admin.push_templates(changed(known, cluster=cluster), **options)

    site.offer(dear())
    push("CHF")
    site.get("t", 1)
    with pytest.raises(Unconfirmed, match="from CHF to EUR and converts nothing"):
        push("EUR")
    assert gather(site.admin, Window(EPOCH, site.now), PriceList()).currency == "CHF"
    push("EUR", yes=True)
    assert gather(site.admin, Window(EPOCH, site.now), PriceList()).currency == "EUR"


def test_nodes_history_and_explain_show_the_price_and_the_cost_so_far(site, monkeypatch):
    machine = started(site)
    monkeypatch.setattr(Session, "client", lambda _: site.admin)
    bill = {
        "price": RUNNING,
        "stopped_price": STOPPED,
        "cost": pytest.approx(booked(site)),
        "currency": "USD",
    }
    [listed] = nodetide("nodes", "--json").json
    [entry] = (one for one in nodetide("history", "--json").json if one["kind"] == "node")
    for shown in (listed, entry, nodetide("explain", machine.id, "--json").json["cost"]):
        assert {name: shown[name] for name in bill} == bill
    for command in (["nodes"], ["history"], ["explain", machine.id]):
        said = nodetide(*command).out
        assert "3,600/h" in said and f"{booked(site):.2f} USD" in said


def test_a_job_that_is_recorded_late_pays_nothing_for_its_wait_in_a_sites_queue(site):
    launch, site.faults.rates = site.provider.launch, {"long site queue": 1}
    site.provider.launch = lambda parameters: (launch(parameters), site.kernel.sleep(10))[0]
    waits_in_a_sites_queue(site)
    assert booked(site) == 0
