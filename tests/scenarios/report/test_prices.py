import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nodetide.model.errors import BadInput
from nodetide.model.machine import Market
from nodetide.model.template import Template
from nodetide.reporting.figures import mean_price
from nodetide.reporting.price_file import read_prices
from nodetide.reporting.prices import price_of
from nodetide.reporting.unmatched import unmatched_prices
from tests.scenarios.report.support import NO_PRICES, node, priced, report
from tests.unit.templates.support import SEEDED

PLAIN = "type,market,price\nm5.large,ondemand,0.096\nm5.large,spot,1.035\n"
INFO = "price:0.1,billingTimeUnitType:prorated_hour,billingTimeUnitNumber:1,billingRoundoffType:unit"


@pytest.fixture
def read(tmp_path):
    def read(content):
        (tmp_path / "prices.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_prices(tmp_path / "prices.csv")

    return read


@pytest.mark.parametrize(
    ("content", "currency"),
    [
        (PLAIN, ""),
        (PLAIN.replace("\n", "\r\n").encode("utf-8-sig"), ""),
        (PLAIN.replace(",", "\t").encode("utf-16"), ""),
        (
            "Our prices\n\nPrice; Instance Type ;Market;\n"
            "0,096 €;M5.Large;On-Demand;\n;;;\n1,035 €;m5.large;SPOT",
            "EUR",
        ),
        ('# Ireland\nvmType, On demand, Spot, Note\nm5.large, "$0.096", $1.035, new\nm5.metal,,,\n', "$"),
        ("type,ondemand (USD),spot (USD)\nm5.large,0.096,1.035", "USD"),
        ("type;ondemand;spot\r\nm5.large;0,096 €;1,035 €\r\n".encode("cp1252"), "EUR"),
        ("type,market,price (cents)\nm5.large,ondemand,9.6\nm5.large,spot,103.5", ""),
        ("type,ondemand [US cents/hr],spot (USD per hour)\nm5.large,9.6,1.035", "USD"),
        ("type;ondemand in ct (excl. VAT);spot\nm5.large;9,6;103,5¢", ""),
        ("type,ondemand,spot,currency,unit\nm5.large,9.6,103.5,GBp,1 Hour", "GBP"),
    ],
)
def test_a_file_gives_the_same_prices_however_it_was_saved(read, content, currency):
    listed = read(content)
    assert [price_of("t", "m5.large", market, listed).amount for market in Market] == [0.096, 1.035]
    assert price_of("t", "m5.metal", Market.SPOT, listed) is None
    assert listed.currency == currency


@pytest.mark.parametrize(
    ("content", "said"),
    [
        ("", "no header with a price column"),
        ("type,price\n", "has no prices"),
        ("type,price\na,1\nA,2", "line 3: these machines have another price at prices.csv, line 2"),
        ("type,price\na,0,5", "line 2: has more cells than the header"),
        ("type;price\na;1,250", "ambiguous; expected 1.250 or 1250"),
        ("type,market,price\na,ondemand,2\n,spot,1", "line 3: names no type or template"),
        ("type,price\na,-1", 'line 2: price is "-1"'),
        ("type,price\na,nan", 'line 2: price is "nan"'),
        ("type,market,price\na,sopt,1", "expected ondemand or spot"),
        ("type,markte,price\na,spot,1", 'did you mean "market"'),
        ("flavour,price\na,1", "no column is named type or template"),
        ("type,price,Price\na,1,2", "price is given twice"),
        ("type,price (per month)\na,70", "for one hour"),
        ("type,price (per vCPU)\na,1", 'line 1: the column "price (per vCPU)" says "vCPU"'),
        ("type,price (USD per 1000 hours)\na,1", 'says "1000"'),
        ("type,price,unit\na,70,USD/month", 'line 2: unit says "month"'),
        ("type,price\na,70/mo", 'line 2: price "70/mo" says "mo"'),
        ("All in cents\ntype,price\na,19", 'says "cents"; say so in the header'),
        (
            "type;price\na;0,5\nb;1.098",
            'line 3: price is "1.098", which is ambiguous; expected 1,098 or 1098',
        ),
        ("type;price\na;1.09.8", 'line 2: price is "1.09.8"'),
        ("type,ondemand (USD),spot (EUR)\na,1,2", "use one currency"),
        ("type,price\na,$1\nb,£1", "use one currency"),
        ('type,price,note\na,1,"new\nb,2,\n', "line 3: unexpected end of data"),
        ('{"type": "a", "price": 1}', "expected CSV"),
    ],
)
def test_a_file_that_is_wrong_or_ambiguous_is_refused_with_the_place(read, content, said):
    with pytest.raises(BadInput, match=r"prices\.csv") as caught:
        read(content)
    assert said in str(caught.value)


@settings(SEEDED, max_examples=60)
@given(st.integers(1, 10**9), st.sampled_from([".,", ",.", " ,", "\u202f,", "'.", " ."]))
def test_a_price_with_two_decimals_is_read_in_any_countrys_form(read, cents, marks):
    written = f"{cents / 100:,.2f}".translate(str.maketrans(",.", marks))
    assert price_of("t", "a", Market.SPOT, read(f"type;price\na;{written} €")).amount == cents / 100


def charged(template, machine_type="a", market=Market.ON_DEMAND, listed=NO_PRICES):
    record = node("0 claimed", template="t", machine_type=machine_type, market=market)
    return mean_price(report(record, templates=[template], prices=listed).rows)


def test_the_file_comes_before_the_templates_price_and_that_before_price_info(read):
    listed = read("template,type,market,price\n,a,,1\nt,a,spot,2\nother,*,,3")
    template = Template(
        name="t",
        prices={"a": {Market.SPOT: 9}, "b": {Market.SPOT: 0}},
        weights={"b": 4},
        attributes={"priceInfo": ("String", INFO)},
    )
    assert [charged(template, name, market, listed) for name in "aB" for market in Market] == [
        (1, "prices.csv, line 2"),
        (2, "prices.csv, line 3"),
        (0.1, "the template's priceInfo"),
        (0, "the template's price"),
    ]
    assert charged(template, "b", listed=listed) == (0.4, "the template's priceInfo")


def test_a_list_in_another_currency_is_not_added_to_what_was_charged(read):
    listed, template = read("type,price\na,1 €"), priced(2, "t")
    assert [charged(template, name, listed=listed) for name in "ab"] == [(1, "prices.csv, line 2"), None]


@pytest.mark.parametrize(
    ("info", "amount"),
    [
        ("price: 0.5, billingTimeUnitType: minute, billingTimeUnitNumber: 10", 3),
        ("price:2", 2),
        ("price:0,125,billingTimeUnitType:hour", 0.125),
        ("price:30,5; billingTimeUnitNumber:2", 15.25),
        ("price:1,250", None),
        ("price:2,billingTimeUnitType:fortnight", None),
        ("price:2,billingTimeUnitNumber:0", None),
        ("cheap", None),
    ],
)
def test_price_info_is_turned_into_an_hours_price_or_not_used(info, amount):
    template = Template(name="t", extras={"priceInfo": ["String", info]})
    price = charged(template)
    assert (price and price.amount) == amount


def test_only_a_row_that_is_nearly_right_gets_a_suggestion(read):
    listed = read("type,price\nm5.24xlarge,4\nc6i.large,1\nm6.xlarge,1\nm6i.xlarg,1")
    template = Template(name="t", spec={"types": ["m6i.xlarge", "c6i.large"]})
    assert [(row.machine_type, row.suggestion) for row in unmatched_prices(listed, [], [template])] == [
        ("m6.xlarge", "m6i.xlarge"),
        ("m6i.xlarg", "m6i.xlarge"),
        ("m5.24xlarge", ""),
    ]


def test_a_spot_bid_is_not_a_price():
    template = Template(name="t", spec={"max_spot_price": "0.06"}, extras={"maxSpotPrice": 0.06})
    assert charged(template, market=Market.SPOT) is None
