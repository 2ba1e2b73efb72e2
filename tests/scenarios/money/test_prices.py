"""Prices are fetched ahead of launches, kept fresh, and kept when a price service fails."""

from dataclasses import replace

import pytest

from nodetide.model.errors import Unavailable
from nodetide.model.machine import Market, refused
from nodetide.model.money import Price, PriceSource
from nodetide.model.node import Node
from nodetide.model.price_sheet import PricePart, PriceSheet, Quote
from nodetide.model.record import changed
from nodetide.model.template import DAY, HOUR, MINUTE, WarmPool
from nodetide.operations import restoring
from nodetide.operations.doctor import prices as findings
from nodetide.workflows import catalog, price_fetching, pricing
from tests.scenarios.capacity.site import Site, group, template
from tests.scenarios.money.history import History
from tests.scenarios.money.support import budget, finance, priced

FETCHED = PriceSource.FETCHED


class Service:
    def __init__(self, site):
        self.amounts = {PricePart.ON_DEMAND: 1_000_000, PricePart.SPOT: 300_000, PricePart.VOLUMES: 100_000}
        self.calls, self.failure, self.unlisted = [], None, set()
        site.cloud.traits, site.cloud.prices = changed(site.cloud.traits, quotes=True), self.prices

    def prices(self, template, part, types, currency):
        self.calls.append((template.name, part))
        if isinstance(self.failure, Exception):
            raise self.failure
        listed = {name: {"": self.amounts[part]} for name in types if name not in self.unlisted}
        return self.failure or Quote(amounts=listed)


@pytest.fixture
def service(site):
    return Service(site)


def in_force(site):
    templates = catalog.load(site.admin.store)[1]
    return templates, pricing.read(site.admin.store, templates)


def price(site, name="t", kind="small", market=Market.ON_DEMAND):
    templates, prices = in_force(site)
    return prices.of(templates.templates[name], kind, "a", market)


def doctor(site):
    return [(one.state, one.found, one.fix) for one in findings.of_templates(*in_force(site), site.now)]


def age(site, seconds):
    """As if every price had been asked for that much earlier, and then a pass had come."""
    for sheet in site.admin.store.list(PriceSheet):
        older = {part: changed(one, tried_at=one.tried_at - seconds) for part, one in sheet.tables.items()}
        site.admin.store.write([changed(sheet, tables=older)])
    site.run(MINUTE + 10)


def test_a_pass_fetches_what_no_push_did_and_a_budget_counts_it_with_the_discount(site, service):
    site.offer(template(), template("s", share=0.0), finance=finance(budget(3), discount=10))
    site.until(lambda: price(site))
    assert price(site) == Price(990_000, 90_000, FETCHED)
    assert site.available() == {"t": 3, "s": 8}
    assert not doctor(site)


@pytest.mark.parametrize("machines", [0, 1])
def test_a_stack_that_was_upgraded_with_no_push_gets_its_prices(site, service, machines):
    service.failure = Quote()
    site.offer(template())
    site.run(3 * MINUTE)
    if machines:
        site.get("t", machines)
    service.failure = None
    site.admin.store.write(delete=site.admin.store.list(PriceSheet))
    site.until(lambda: price(site), within=2 * MINUTE if machines else HOUR + MINUTE, step=30)
    site.run(MINUTE)
    charges = [charge.rate for node in site.admin.store.list(Node) for charge in node.bill.charges]
    assert charges == [1_100_000] * machines


def test_the_templates_price_wins_whole_and_only_its_stopped_machines_go_by_a_fetched_one(site, service):
    info = changed(template("i", types={"small": 2}), extras={"priceInfo": "price:0.25"})
    site.offer(
        priced(price=2.0), info, changed(priced("own"), stopped_price=0.5), finance=finance(discount=10)
    )
    site.run(2 * MINUTE)
    assert price(site) == Price(2_000_000, 90_000)
    assert price(site, "i") == Price(500_000, 90_000, PriceSource.PRICE_INFO)
    assert price(site, "own") == Price(1_000_000, 500_000)
    assert sorted(service.calls) == [("i", "volumes"), ("t", "volumes")]


def test_spot_is_fetched_every_few_minutes_only_while_such_machines_run_and_lists_daily(site, service):
    site.offer(template(share=0.0))
    site.run(15 * MINUTE)
    assert sorted(service.calls) == [("t", "spot"), ("t", "volumes")]
    site.get("t", 1)
    service.amounts[PricePart.SPOT], service.calls = 400_000, []
    site.until(lambda: price(site, market=Market.SPOT).running == 500_000, within=6 * MINUTE + 10)
    assert {part for _, part in service.calls} == {"spot"}
    site.run(MINUTE + 5)  # Passes are up to a second late.
    [node] = site.admin.store.list(Node)
    assert [charge.rate for charge in node.bill.charges] == [400_000, 500_000]
    age(site, DAY)
    assert ("t", "volumes") in service.calls


@pytest.mark.parametrize(
    "failure",
    [Unavailable("no route"), refused("denied"), Quote(), Quote(amounts={"small": {"": 0}})],
    ids=["outage", "refusal", "empty", "zero"],
)
def test_a_failure_keeps_the_last_good_price_and_fails_no_pass(site, service, failure, caplog):
    site.offer(changed(template(), stopped_price=0.1))
    site.get("t", 1)
    site.until(lambda: price(site))
    service.failure = failure
    age(site, DAY)
    assert price(site) == Price(1_100_000, 100_000, FETCHED)
    [(state, found, _)] = doctor(site)
    assert state == "warning" and found.startswith("it goes by the last good prices")
    assert not [one for one in caplog.records if one.levelname == "ERROR"]
    service.failure = None
    site.until(lambda: not doctor(site), within=4 * MINUTE)


def test_with_no_price_a_budget_launches_nothing_until_there_is_one_and_doctor_says_why(site, service):
    service.failure = Unavailable("no route")
    site.offer(template(), template("other"), finance=finance(budget(100, template="t")))
    site.run(MINUTE + 10)
    assert len(service.calls) == 2  # Once for each part, and not for each template.
    assert "no on-demand price could be fetched for small: no route" in site.get("t", 1).message
    assert not site.launched() and site.get("other", 1).state == "complete"
    assert [(state, "no route" in found) for state, found, _ in doctor(site)] == [
        ("failed", True),
        ("warning", True),
    ]
    service.failure = None
    site.until(lambda: site.available()["t"])
    assert site.get("t", 1).state == "complete"


def test_a_service_that_stays_out_is_asked_less_and_less_often(site, service):
    service.failure = Unavailable("no route")
    site.offer(changed(template(), stopped_price=0.1), finance=finance(budget(100)))
    site.run(HOUR / 2)
    assert 4 <= len(service.calls) <= 6


def test_a_type_with_no_price_is_passed_over_under_a_budget(site, service):
    service.unlisted = {"small"}
    site.offer(template(types=("small", "large")), finance=finance(budget(100)))
    site.until(lambda: site.available()["t"])
    site.get("t", 2)
    assert {machine.choice.machine_type for machine in site.launched()} == {"large"}
    [(state, found, _)] = doctor(site)
    assert state == "warning" and "no price is known for small (ondemand)" in found


def test_a_machine_of_a_type_that_is_no_longer_named_keeps_a_fresh_price_and_its_own_volumes(site, service):
    site.offer(template())
    site.get("t", 1)
    site.until(lambda: price(site))
    service.amounts |= {PricePart.ON_DEMAND: 2_000_000, PricePart.VOLUMES: 900_000}
    site.offer(template(types=("large",), revision="2"))
    site.until(lambda: price(site, kind="large"))
    site.run(MINUTE)
    [node] = site.admin.store.list(Node)
    assert node.bill.charges[-1].price == Price(2_100_000, 100_000, FETCHED)
    site.give_back(site.launched())
    site.offer(template("new"))
    site.offer(template("new"))
    site.run(MINUTE + 10)
    assert in_force(site)[1].sheets.keys() == {"new"}


def test_a_restore_brings_back_the_last_good_prices(site, service):
    site.offer(template())
    site.until(lambda: price(site))
    with Site() as new:
        restoring.restore(new.admin, site.admin.store)
        assert price(new) == price(site)


def test_prices_in_one_currency_are_not_used_in_another(site, service):
    site.offer(template())
    site.until(lambda: price(site))
    service.failure = refused("they are in USD")
    site.offer(template(), finance=finance(currency="EUR"))
    assert price(site) is None
    site.run(MINUTE + 10)
    assert price(site) is None and "they are in USD" in doctor(site)[0][1]


def test_a_provider_with_no_price_list_is_no_trouble_without_a_budget(site):
    site.offer(template())
    site.run(2 * MINUTE)
    assert not doctor(site) and not site.admin.store.list(PriceSheet)
    site.offer(template(), finance=finance(budget(1)))
    assert doctor(site) == [
        (
            "failed",
            'its price is not known, so budget "site" lets it launch nothing',
            'give the template a "price"',
        )
    ]


@pytest.mark.parametrize(
    ("money", "stopped_price", "state"),
    [
        (finance(), None, "stopped"),
        (finance(budget(9)), None, "terminated"),
        (finance(budget(9)), 0, "stopped"),
    ],
)
def test_under_a_budget_no_machine_is_kept_stopped_at_an_unknown_price(site, money, stopped_price, state):
    warm = changed(priced(warm_pool=WarmPool(max_count=1)), stopped_price=stopped_price)
    site.offer(warm, finance=money)
    site.get("t", 1)
    site.give_back(site.launched())
    site.until(lambda: site.states() == {state: 1})
    assert ["stoppedPrice" in fix for *_, fix in doctor(site)] == [True] * (state == "terminated")


def test_an_application_s_machine_that_no_pass_ever_sees_is_charged_its_fetched_price(site, service):
    site.offer(template())
    site.until(lambda: price(site))
    site.submit(group("worker", 1))
    site.run(5)
    [node] = site.admin.store.list(Node)
    assert node.bill.charges[0].price == price(site)


def test_a_slow_service_keeps_a_push_from_holding_the_workers_that_launch(site, service):
    site.host.ticking.clear()
    ctx = History().context(90)
    ctx = replace(
        ctx, store=site.admin.store, provider=lambda _: site.cloud, now=lambda: len(service.calls) * 5.0
    )
    parts = [[template(f"t{part}{n}") for n in range(3)] for part in range(4)]
    for part in parts:
        price_fetching.of_drafts(replace(ctx, deadline=ctx.now() + 90), "first", part, "USD")
    assert len(service.calls) == 2
    assert price_fetching.of_drafts(replace(ctx, deadline=ctx.now() + 90), "second", parts[0], "USD")
