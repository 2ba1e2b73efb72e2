"""The keys about money."""

from datetime import UTC, date, datetime

import jsonschema
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nodetide.model.budget import AccountCaps, Budget, Finance, Period, WhenSpent
from nodetide.model.errors import BadInput
from nodetide.templates import changes, finance, schema
from nodetide.templates.reader import load_templates
from nodetide.templates.section import Findings, Section
from nodetide.templates.writing import duration
from tests.unit.templates.support import BASE, SEEDED

SITE = {"name": "site", "limit": 100, "period": "month"}
TOTAL = SITE | {"period": "total", "from": "2027-01-01"}
WHOLE = {
    "currency": "eur",
    "timeZone": "europe/zurich",
    "pricing": {"discount": "12%"},
    "accounts": {"a_b": {"maxMachines": 50, "maxVcpus": -1}, "ab": {"maxVcpus": "2000"}},
    "budgets": [
        TOTAL
        | {"limit": "2500.50", "until": "2027-06-30", "account": "physics", "template": "a", "reserve": "2h"}
        | {"whenSpent": "terminate", "alertAt": ["100%", "80 %"]}
    ],
}


def test_every_key_is_read_and_a_total_includes_both_of_its_days(folder):
    since, until = datetime(2026, 12, 31, 23, tzinfo=UTC), datetime(2027, 6, 30, 22, tzinfo=UTC)
    assert folder.load(WHOLE).templates.cluster.finance == Finance(
        currency="EUR",
        time_zone="Europe/Zurich",
        discount=12,
        accounts={"a_b": AccountCaps(max_machines=50), "ab": AccountCaps(max_vcpus=2000)},
        budgets={
            "site": Budget(
                name="site",
                limit=2_500_500_000,
                period=Period.TOTAL,
                since=since.timestamp(),
                until=until.timestamp(),
                account="physics",
                template="a",
                reserve=7200,
                when_spent=WhenSpent.TERMINATE,
                alert_at=(80, 100),
            )
        },
    )
    jsonschema.validate({"templates": [BASE], **WHOLE}, schema.of_templates())


@pytest.mark.parametrize(
    ("written", "read"),
    [("80%, 100%", (80, 100)), ("50 % 90 %", (50, 90)), ("none", ()), ([], ()), (None, (100,))],
)
def test_thresholds_as_people_write_them(folder, written, read):
    found = folder.load({"budgets": [SITE | {"alertAt": written}]}).templates.cluster.finance
    assert found.budgets["site"].alert_at == read


@pytest.mark.parametrize(
    ("top", "words"),
    [
        ({"budgets": [SITE | {"limit": "3,000"}]}, 'budgets[0].limit is "3,000", which is ambiguous'),
        ({"budgets": [SITE | {"limit": "20.000"}]}, "which is ambiguous"),
        ({"budgets": [SITE | {"limit": "$30"}]}, "with no currency sign"),
        ({"budgets": [SITE | {"limit": -1}]}, "expected an amount of money"),
        ({"budgets": [{"name": "site", "limit": 1}]}, "budgets[0].period is missing"),
        ({"budgets": [SITE | {"period": "total"}]}, "a total needs its first day"),
        ({"budgets": [SITE | {"until": "2027-01-31"}]}, "only a total has from and until"),
        ({"budgets": [TOTAL | {"until": "2026-12-31"}]}, "is before from"),
        ({"budgets": [TOTAL | {"until": "01/02/2027"}]}, "expected a date, such as"),
        ({"budgets": [SITE | {"template": "b"}]}, "which this file does not have"),
        ({"budgets": [SITE | {"acount": "physics"}]}, 'did you mean "account"'),
        ({"budgets": [SITE | {"alertAt": [0.8]}]}, "expected percentages of the limit"),
        ({"budgets": [SITE | {"reserve": 2}]}, "ambiguous"),
        ({"budgets": [SITE, SITE]}, 'two budgets are named "site"'),
        ({"budgets": SITE}, "expected a list"),
        ({"budgets": ["site"]}, "expected an object"),
        ({"accounts": {"physics": 5}}, "accounts.physics is 5"),
        ({"accounts": {"physics": 0}}, "accounts.physics is 0"),
        ({"accounts": {"physics": {}, "Physics": {}}}, "twice"),
        ({"timeZone": "Europe/Zuerich"}, 'did you mean "Europe/Zurich"'),
        ({"currency": "$"}, "three letters"),
        ({"pricing": {"discount": 0.12}}, "ambiguous"),
    ],
)
def test_what_is_wrong_is_named(folder, top, words):
    with pytest.raises(BadInput) as error:
        folder.load(top)
    assert words in str(error.value)


def test_a_limit_that_yaml_would_read_as_a_fraction_is_ambiguous(folder):
    text = f"templates: [{BASE}]\nbudgets:\n  - {{name: site, limit: 20.000, period: month}}\n"
    with pytest.raises(BadInput, match="ambiguous"):
        load_templates(folder.write("templates.yaml", text))


def test_a_push_shows_a_changed_budget_in_the_words_of_the_file(folder):
    old, new = (folder.load({"budgets": [SITE | {"limit": limit}]}).templates for limit in (100, 250.5))
    (change,) = changes.between(old, new, {})
    assert [tuple(one) for one in change.differences] == [("budgets.site.limit", 100, 250.5)]


DAYS = st.dates(date(2000, 1, 1), date(2040, 1, 1))


@SEEDED
@given(
    st.sampled_from(["UTC", "America/Santiago", "America/Havana", "Australia/Lord_Howe", "Asia/Kathmandu"]),
    st.lists(DAYS, min_size=2, max_size=2).map(sorted),
    st.integers(0, 10**11),
    st.integers(60, 10**6),
)
def test_what_is_exported_reads_back_the_same(zone, days, cents, reserve):
    def read(document):
        found = finance.read(top := Section(document, Findings(), "file"), ())
        top.findings.check()
        return found

    one = TOTAL | {"from": str(days[0]), "until": str(days[1]), "limit": cents / 100, "reserve": reserve}
    first = read({"timeZone": zone, "budgets": [one], "accounts": WHOLE["accounts"]})
    written = {key: value for key, value in finance.written(first, duration).items() if value}
    assert read(written) == first
    assert [written["budgets"][0][key] for key in ("from", "until")] == [*map(str, days)]
