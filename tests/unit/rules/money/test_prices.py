"""Which price is in force, and what no answer of a price service may do to it."""

from hypothesis import given, settings
from hypothesis import strategies as st

from nodetide.model.budget import Finance
from nodetide.model.machine import Choice, Market
from nodetide.model.money import Price, PriceSource
from nodetide.model.price_sheet import PricePart, PriceSheet, PriceTable, Quote
from nodetide.model.record import changed
from nodetide.model.template import Template
from nodetide.rules.money import price_info, sheets
from nodetide.rules.money.prices import Prices

SEEDED = settings(max_examples=60, derandomize=True, deadline=None, database=None)
TYPES = st.sampled_from(["a", "B", "c"])
ZONES = st.dictionaries(st.sampled_from(["", "x", "y"]), st.integers(-2, 3))
SPOT = Template(name="t", on_demand_share=0.0, sizes=(Choice(machine_type="A"),))


def prices(**amounts):
    tables = {PricePart(part): PriceTable(amounts={"a": by_zone}) for part, by_zone in amounts.items()}
    return Prices(Finance(), {"t": PriceSheet(id="t", currency="USD", tables=tables)})


@SEEDED
@given(st.lists(st.dictionaries(TYPES, ZONES), max_size=5), st.booleans())
def test_no_run_of_answers_makes_a_machine_free_or_loses_its_price(answers, prunes):
    table = PriceTable()
    for now, amounts in enumerate(answers, 1):
        before = table
        table = sheets.answered(table, PricePart.SPOT, ["a", "B"], Quote(amounts=amounts), now, prunes=prunes)
        assert table.amounts.keys() == {"a", "b"}
        for name, by_zone in table.amounts.items():
            assert (
                by_zone.keys() >= before.amounts.get(name, {}).keys() and min(by_zone.values(), default=1) > 0
            )
        is_whole = all(max(amounts.get(name, {}).values(), default=0) > 0 for name in "aB")
        assert is_whole == (not table.problem) == (table.failing_since is None)


@SEEDED
@given(st.lists(st.sampled_from(["1", "0", "99999999999", ".", ",", "-", "e", ";billingTimeUnitNumber:"])))
def test_any_price_info_is_a_price_or_is_none(pieces):
    amount = price_info.of_unit(Template(name="t", extras={"priceInfo": "".join(["price:", *pieces])}))
    assert amount is None or 0 <= amount < float("inf")


def test_a_zone_that_is_not_known_has_the_price_of_the_dearest():
    known = prices(spot={"x": 30, "y": 50}, volumes={"": 1})
    assert [known.of(SPOT, "A", zone, Market.SPOT).running for zone in ("x", "", "z")] == [31, 51, 51]


def test_a_machine_has_no_price_while_its_volumes_have_none():
    known = prices(spot={"": 30})
    assert known.of(SPOT, "A", "", Market.SPOT) is None
    assert known.likely(changed(SPOT, stopped_price=0.000002)) == Price(32, 2, PriceSource.FETCHED)


def test_the_likely_price_is_of_the_templates_market_whatever_its_last_launch_listed_first():
    known = prices(ondemand={"": 90}, spot={"x": 30, "y": 50}, volumes={"": 0})
    assert known.likely(SPOT).running == 50
    assert known.likely(SPOT, Choice(machine_type="A", zone="x")).running == 30
    on_demand = changed(SPOT, on_demand_share=1.0)
    assert known.likely(on_demand, Choice(machine_type="A", market=Market.SPOT)).running == 90
