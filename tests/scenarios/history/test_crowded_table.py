"""A table with many nodes lets go of what is over early, and is spared work that a pass has no time for."""

import json

import pytest

from nodetide.backends.sharing import share
from nodetide.model import scale
from nodetide.model.node import Node
from nodetide.model.pool import Pool
from nodetide.model.record import changed, decode, encode
from nodetide.model.request import Request
from nodetide.model.template import DAY, HOUR, Policy, Template, TemplateSet
from nodetide.model.usage import NOTHING
from nodetide.operations.doctor import State, size
from nodetide.rules.lifecycle import retention
from nodetide.rules.lifecycle.directory import Host
from nodetide.templates.reader import load_templates
from nodetide.workflows import lookups
from nodetide.workflows.archive import history
from nodetide.workflows.reconcile.pools import TICKS_A_CROWDED_COUNT
from tests.benchmarks.passes.table import Stack
from tests.scenarios.money.history import History
from tests.scenarios.money.support import budget
from tests.scenarios.situations.support import site  # noqa: F401
from tests.unit.rules import records


@pytest.fixture(autouse=True)
def crowded_at_three(monkeypatch):
    monkeypatch.setattr(scale, "CROWDED", 2)


def ids(store, kind=Node):
    return [record.id for record in store.list(kind)]


def test_only_a_crowded_table_archives_early_and_its_history_and_spend_stay_whole():
    past = History()
    past.push(budget(1000), budget(1000, "physics", account="physics"), retention=DAY)
    early, live = past.used(5, 2.0, account="physics"), past.launch(0.0)
    past.wait(3)
    past.archive_history()
    assert ids(past.store) == [early, live]
    recent = past.used(1, 2.0, account="physics")
    past.wait(1)
    spent = past.count()
    past.archive_history()
    assert ids(past.store) == [live, recent]
    assert past.count() == spent
    found = history.read(past.store, past.archive, history.Query())
    assert early in {record.id for record in found}


def test_a_key_still_stops_a_repeated_launch_for_the_whole_retention():
    past = History()
    past.push(retention=DAY)
    over = dict.fromkeys(("sent_at", "created_at", "ended_at"), past.now)
    past.store.write([changed(records.request(), id=id, version=0, **over) for id in ("key-a", "req-1")])
    for _ in range(3):
        past.launch()
    past.wait(3)
    past.archive_history()
    assert ids(past.store, Request) == ["key-a"]


def test_a_crowded_retention_is_never_longer_than_was_set_nor_shorter_than_a_request_may_take():
    brief, patient = Policy(history_retention=HOUR), Policy(request_timeout=5 * HOUR)
    templates = {"a": Template(name="a", policy=brief), "b": Template(name="b", policy=patient)}
    short = retention.when_crowded(TemplateSet(templates=templates, former={"c": Template(name="c")}))
    assert short.policy_of("a") == brief
    assert all(5 * HOUR <= short.policy_of(name).history_retention < 6 * HOUR for name in "bcd")


def test_a_wrong_count_is_still_put_right(site):  # noqa: F811
    site.rent(3)
    site.store.write([changed(site.store.get(Pool, "small"), used=NOTHING)])
    site.wait(TICKS_A_CROWDED_COUNT + 1)
    assert site.store.get(Pool, "small").used.machines == 3


def test_a_long_list_of_hosts_means_the_nodes_that_a_short_one_would(site, monkeypatch):  # noqa: F811
    hosts = [Host(machine_id=id) for id in (*site.rent(3)[:2], "i-unknown")]
    by_id = lookups.known_of(site.store, ["ec2"], hosts)
    monkeypatch.setattr(lookups, "MOST_BY_ID", 2)
    assert sorted(lookups.known_of(site.store, ["ec2"], hosts), key=lambda node: node.id) == by_id
    assert len(by_id) == 2


@pytest.mark.parametrize(
    ("machines", "nodes", "states"),
    [(30_000, 39_000, []), (41_000, 41_000, [State.WARNING]), (9000, 55_000, [State.WARNING])],
)
def test_doctor_warns_well_before_the_largest_size(machines, nodes, states):
    assert [finding.state for finding in size.of_stack(machines, nodes)] == states


def test_nodes_that_share_their_texts_are_stored_as_they_were():
    bodies, held = [*Stack("Slurm", 100).store.bodies[Node].values()], {}
    nodes = [decode(Node, body) for body in bodies]
    for node in nodes:
        share(node, held)
    assert [*map(encode, nodes)] == bodies
    assert len({id(node.template) for node in nodes}) == 1


def test_a_cap_above_what_a_stack_carries_is_warned_about(tmp_path):
    template = {"templateId": "a", "maxNumber": 1, "imageId": "ami-1", "vmType": "c5.large"}
    for cap, is_warned in ((50_000, False), (50_001, True)):
        file = tmp_path / "templates.json"
        file.write_text(json.dumps({"templates": [template], "policy": {"maxMachines": cap}}))
        assert any("scaling.md" in warning for warning in load_templates(file).warnings) == is_warned
