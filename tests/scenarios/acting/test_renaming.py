"""A machine whose template has gone keeps that template's last policy, and a push says what it will do."""

import msgspec
import pytest

from nodetide.model.record import changed
from nodetide.model.schedule import CronWindow, Starts
from nodetide.model.template import (
    HOUR,
    MINUTE,
    Catalog,
    Outdated,
    Policy,
    StoredTemplate,
    StrayNodes,
    TemplateSet,
    WarmPool,
)
from nodetide.operations.restoring import restore
from nodetide.workflows import catalog
from tests.scenarios.capacity.site import group, template

HARSH = Policy(
    max_lifetime=MINUTE,
    drain_timeout=MINUTE,
    scheduler_lost_timeout=MINUTE,
    stray_nodes=StrayNodes.TERMINATE,
    rejoin_timeout=MINUTE,
)


def push(site, *templates, policy=HARSH):
    return site.admin.push_templates(
        TemplateSet(templates={t.name: t for t in templates}, policy=policy), yes=True
    )


def effects(changes):
    return [effect for change in changes for effect in change.effects]


def stored(site):
    return catalog.load(site.store)[1]


@pytest.mark.parametrize("remembered", [True, False], ids=["renamed now", "renamed by an earlier release"])
def test_jobs_outlive_a_rename_under_a_harsh_top_policy(agent_site, remembered):
    site = agent_site
    site.working(8, minutes=60)
    small = stored(site).templates["small"]
    said = effects(push(site, changed(small, name="renamed")))
    assert said == ["8 machines will run on as launched, under its last policy"]
    push(site, changed(small, name="renamed again"))
    if not remembered:
        site.store.write([changed(site.store.get(Catalog, "current"), former=())])
    site.wait(20)
    assert (len(site.alive()), site.killed) == (8, [])
    assert (stored(site).last_known("small") == small) is remembered


def test_the_last_policy_still_sets_its_own_limits(agent_site):
    site = agent_site
    site.define(max_lifetime=10 * MINUTE, drain_timeout=MINUTE)
    site.working(1, minutes=60)
    push(site, policy=Policy())
    site.wait(20)
    assert site.alive() == []


@pytest.mark.parametrize("pushed_first", [False, True])
def test_a_restore_brings_back_the_last_policy(site, pushed_first):
    site.offer(old := template("old", idle_timeout=HOUR), new := template("new", idle_timeout=2 * HOUR))
    site.get("old", 1), site.get("new", 1)
    push(site, new)
    backup = site.store.copy()
    site.store.tables.clear()
    if pushed_first:
        push(site, template("newest"))
    restore(site.admin, backup)
    push(site, template("newest"))
    assert [stored(site).policy_of(t.name) for t in (old, new)] == [old.policy, new.policy]


def test_only_templates_with_machines_or_open_requests_are_remembered_for_long(site):
    site.offer(template("working"), template("asked", types=["large"]), template("idle"))
    site.get("working", 1)
    site.cloud.sell_out("large")
    site.admin.request("asked", 1)
    site.run(1)
    for number in range(30):
        push(site, template(f"t{number}"))
    assert set(stored(site).former) == {"working", "asked", "t28"}
    assert len(site.store.list(StoredTemplate)) == 5  # The last is t28, for a rollback.


# No value of these can end or drain a machine that already runs.
HARMLESS = {
    *("request_timeout", "history_retention", "breaker_cooldown", "fallback", "discount_drained"),
    *("call_in", "failed_nodes", "keep_failed_for"),  # A node notes these when it is launched or marked.
}
NEW_YEAR = Starts(minutes=1, hours=1, days=2, months=2, weekdays=127, either_day=False)
TIGHTER = {
    "stray_nodes": StrayNodes.TERMINATE,
    "outdated": Outdated.RETIRE,
    "drain_busy": True,
    "drain_ahead": 2 * HOUR,
    "min_units": 0,
    "spare": 0,
    "idle_follows_spare": True,
    "schedule": (CronWindow(start="0 0 1 1 *", starts=NEW_YEAR, duration=HOUR, zone="UTC", min_units=0),),
    "disruption_budget": "100%",
    "warm_pool": WarmPool(max_count=1, max_age=1),
}


@pytest.mark.parametrize("field", sorted({f.name for f in msgspec.structs.fields(Policy)} - HARMLESS))
def test_a_push_names_every_edit_that_can_end_or_drain_a_machine(site, field):
    site.offer(before := template(min_units=1, spare="auto", warm_pool=WarmPool(max_count=1)))
    site.get("t", 2)
    site.give_back(site.alive()[:1])
    after = changed(before, policy=changed(before.policy, **{field: TIGHTER.get(field, 1.0)}))
    [effect] = effects(push(site, after))
    keys = {"min_units": "minnumber", "idle_follows_spare": "idletimeout"}
    assert keys.get(field, field.replace("_", "")) in effect.lower()


def test_a_template_that_comes_back_is_compared_with_its_last_policy(site):
    site.offer(template())
    site.get("t", 1)
    push(site)
    [effect] = effects(push(site, template(drain_timeout=HOUR)))
    assert "drainTimeout" in effect and "with their jobs" in effect


def test_a_push_names_a_starting_application_that_it_may_undo(site):
    site.offer(template("t"), template("u"))
    request_id = site.submit(group("a", template="t"), group("b", template="u", start_order=1))
    assert any(request_id in effect for effect in effects(push(site, template("t"))))
