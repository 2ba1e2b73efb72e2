"""The hours of format 1 keep the prices that were stored then, whatever is pushed or lost afterwards."""

import json

import pytest

from nodetide.model import history
from nodetide.model.machine import Market
from nodetide.model.node import Node
from nodetide.model.record import changed, decode
from nodetide.model.template import DAY, HOUR
from nodetide.operations.restoring import restore
from nodetide.reporting import gather
from nodetide.reporting.figures import Window, total
from nodetide.reporting.prices import PriceList
from nodetide.workflows import catalog
from nodetide.workflows.set_aside import KINDS
from tests.compatibility.test_format_1 import SIMULATED
from tests.scenarios.capacity.site import site as site

SAMPLE = next(one for one in SIMULATED["tables"] if one["seed"] == 5)
PAST = Window(SAMPLE["now"] - DAY, SAMPLE["now"])


def cost(site):
    return total(gather(site.admin, PAST, PriceList()).rows).cost


def push(site, templates, price):
    prices = {"": dict.fromkeys(Market, price)}
    dearer = {name: changed(one, prices=prices) for name, one in templates.templates.items()}
    site.admin.push_templates(changed(templates, templates=dearer), yes=True)


@pytest.fixture
def old(site):
    """The sample's templates, each at 2 an hour, and its ended nodes: half of them are in the archive."""
    site.run(SAMPLE["now"] - site.now)
    site.store.tables.clear()
    records = [decode(KINDS[kind], json.dumps(body)) for kind, body in SAMPLE["table"]]
    nodes = [one for one in records if isinstance(one, Node) and one.ended_at]
    for one in (*nodes[::2], *(one for one in records if one.kind in ("catalog", "template"))):
        if one.kind == "template":
            one = changed(one, template=changed(one.template, prices={"": dict.fromkeys(Market, 2.0)}))
        site.store.write([changed(one, version=0)])
    site.direct.archive.put(history.object_key(nodes[1::2], site.now, "old"), history.pack(nodes[1::2]))
    hours = total(gather(site.admin, PAST, PriceList()).rows).hours
    assert len(nodes) > 1 and cost(site) == pytest.approx(2 * hours) and hours
    return catalog.load(site.store)[1], pytest.approx(cost(site))


def test_pushes_and_archival_change_nothing_and_the_archive_outlives_the_table(site, old):
    templates, before = old
    for price in (5, 9):
        push(site, templates, price)
        assert cost(site) == before
    site.until(lambda: not [n for n in site.store.list(Node) if n.since < PAST.until], 2 * DAY, 600)
    site.store.tables.clear()
    push(site, templates, 11)
    assert cost(site) == before
    site.run(HOUR)
    assert cost(site) == before


@pytest.mark.parametrize("pushed", [False, True], ids=["from before the first push", "from after it"])
def test_a_backup_brings_them_back_before_the_archive_has_them(site, old, pushed):
    templates, before = old
    if pushed:
        push(site, templates, 5)
    backup = site.store.copy()
    site.store.tables.clear()
    push(site, templates, 9)
    restore(site.admin, backup)
    assert cost(site) == before
