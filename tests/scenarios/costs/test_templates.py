"""Warm processes read the templates once, and never go by any but those that were pushed last."""

import pytest

from nodetide.model.record import changed
from nodetide.model.template import HOUR, MINUTE, Catalog, StoredTemplate, Template
from nodetide.operations.restoring import restore
from nodetide.workflows import catalog
from nodetide.workflows.kept_templates import KeptTemplates
from nodetide.workflows.set_aside import TolerantStore
from tests.benchmarks import templates
from tests.scenarios.capacity.site import Site, template
from tests.support.meters import MeteredStore


@pytest.fixture
def site():
    with Site() as made:
        made.host.cold_starts = 0
        made.offer(template("t", cap=1), template("u", cap=2))
        yield made


@pytest.fixture
def warm(site):
    store = TolerantStore(MeteredStore(site.store), KeptTemplates(site.kernel.now))
    catalog.load(store)
    store.strict.counts.clear()
    return store


def stored(site, name):
    return next(one for one in site.store.list(StoredTemplate)[::-1] if one.template.name == name)


def test_a_machine_s_life_reads_less_than_one_copy_of_the_templates():
    assert templates.bytes_read("HostFactory", count=20) < 20 * templates.STORED_BYTES


def test_a_warm_process_reads_only_the_catalog_and_the_watch(site, warm):
    assert catalog.load(warm) == catalog.load(site.store)
    assert (warm.strict.counts["calls"], warm.strict.counts["items_read"]) == (2, 1)


def test_a_script_reads_only_the_template_that_it_needs(site):
    meter = MeteredStore(site.store)
    assert [*catalog.load(meter, only=["u", "unknown"])[1].templates] == ["u"]
    assert meter.counts["items_read"] == 2
    site.store.garble(StoredTemplate, stored(site, "u").id)
    assert {hold.template for hold in catalog.load(site.store, only=["u"])[1].holds} == {"u"}


def test_a_push_takes_effect_at_once(site):
    site.get("t", 1)
    site.offer(template("t", cap=3), template("u"))
    assert len(site.get("t", 2).nodes) == 2


def test_sizes_that_are_added_after_the_push_are_seen_at_once(site, warm):
    site.offer(changed(template("t"), sizes=None))
    assert catalog.load(warm)[1].templates["t"].sizes is None
    site.until(lambda: stored(site, "t").template.sizes)
    assert catalog.load(warm)[1].templates["t"].sizes == stored(site, "t").template.sizes


def test_a_lost_table_has_no_templates_and_a_restore_brings_those_of_its_backup(site, warm):
    backup = site.store.copy()
    site.offer(template("t", cap=7))
    assert catalog.load(warm)[1].templates["t"].max_units == 7
    site.store.clear()
    assert not catalog.load(warm)[1].templates
    site.offer(template("other"))
    assert not catalog.load(warm)[1].former
    restore(site.admin, backup)  # It adds former templates under the same catalog version.
    assert catalog.load(warm)[1].former["t"].max_units == 1


def test_another_stack_s_copies_are_not_used(warm):
    with Site(seed=1) as other:
        other.offer(template("t", cap=8), template("u"))
        assert catalog.load(TolerantStore(other.store, warm.kept))[1].templates["t"].max_units == 8


def test_what_a_reader_changes_reaches_no_other(site):
    store = TolerantStore(site.store.copy(), KeptTemplates(site.kernel.now))
    for _ in range(2):
        assert catalog.load(store)[1].templates["t"].spec.pop("image") == "t"


def test_the_blank_in_place_of_a_garbled_template_is_no_template(site, warm):
    site.store.write([changed(stored(site, "t"), template=Template(name=""))])
    for found in (catalog.load(warm, audit=True), catalog.load(site.store)):
        assert [*found[1].templates] == ["u"] and found[1].holds


@pytest.mark.parametrize("is_deleted", [False, True])
def test_a_damaged_template_rings_the_alarm_and_stops_its_launches_until_a_push(site, is_deleted):
    site.get("t", 1)
    site.run(2 * MINUTE)
    record = stored(site, "u")
    site.store.write(delete=[record]) if is_deleted else site.store.garble(StoredTemplate, record.id)
    site.until(lambda: site.host.health.unreadable_records, within=MINUTE + 5)
    asked = site.admin.request("u", 1)
    site.run(3 * MINUTE)
    assert not site.launched(asked) and site.host.health.unreadable_records
    site.push(site.templates)
    assert site.outcome(asked).state == "complete"
    site.run(2 * MINUTE)
    assert not site.host.health.unreadable_records


@pytest.mark.parametrize("period", [MINUTE, 20 * MINUTE])
def test_passes_read_every_one_of_many_templates_within_an_hour(site, period):
    site.offer(*(template(f"t{number:03d}") for number in range(300)))
    clock = [0.0]
    store = TolerantStore(site.store, KeptTemplates(lambda: clock[0]))
    catalog.load(store)
    site.store.write(delete=[stored(site, site.store.get(Catalog, "current").names[-1])])
    while not catalog.load(store, audit=True)[1].holds:
        clock[0] += period
        assert clock[0] <= HOUR
    assert clock[0] > HOUR / 2
