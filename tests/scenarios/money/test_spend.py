"""What has been spent of a budget survives whatever happens to the records that it was counted from."""

import pytest

from nodetide.client import Client
from nodetide.model import history
from nodetide.model.budget import LedgerPart, Period, Spend, WhenSpent
from nodetide.model.job_run import JobRun
from nodetide.model.money import MILLION, Billed, Price
from nodetide.model.node import Node, NodeState, Owner
from nodetide.model.record import changed
from nodetide.model.template import DAY, Catalog, ClusterPolicy
from nodetide.operations import overview, rollback
from nodetide.operations.restoring import restore
from nodetide.rules.money import metering
from nodetide.workflows import counting, pushing, settling, spending
from nodetide.workflows.archive import archive_index, mover
from nodetide.workflows.pushing import Unconfirmed
from tests.scenarios.money.history import MARCH, History, refuse
from tests.scenarios.money.support import budget, finance

SITE = budget(1000)
PHYSICS, BIOLOGY = (budget(1000, name, account=name) for name in ("physics", "biology"))


@pytest.fixture
def past():
    return History()


def archived(past, *budgets, **options):
    """Machines of the template "a" have cost physics 10, and have left the table."""
    past.push(*budgets, **options)
    past.used(5, 2.0, account="physics")
    past.wait(3)
    past.archive_history()
    assert not past.store.list(Node)


def test_a_node_is_counted_once_at_every_step_of_its_way_to_the_archive(past):
    past.push(SITE, PHYSICS)
    past.used(5, 2.0, account="physics")
    past.wait(3)
    nodes, write, seen = past.store.list(Node), past.store.write, []

    def counting_after_each(*records):
        write(*records)
        past.store.write = write
        seen.append(past.count())
        counting.in_pass(past.context(), past.templates, nodes)  # It had read the node before.
        seen.append(past.spent())
        past.store.write = counting_after_each

    past.store.write = counting_after_each
    past.archive_history()
    assert not past.store.list(Node) and len(seen) >= 4
    assert seen == [{"site": 10, "physics": 10}] * len(seen)


def test_a_node_that_cannot_be_settled_stays_in_the_table(past):
    past.push(SITE)
    past.used(5)
    past.wait(2.5)
    keys, past.archive.keys = (
        past.archive.keys,
        lambda prefix="", start_after="": refuse() if start_after else (),
    )
    past.archive_history()
    past.archive.keys = keys
    assert past.store.list(Node) and past.count() == {"site": 5}


def test_a_new_budget_has_its_periods_cost_as_it_takes_effect(past):
    archived(past)
    past.launch()
    past.wait(1)
    since_1971 = budget(5, "grant", Period.TOTAL, since=365 * DAY)
    past.push(SITE, PHYSICS, BIOLOGY, since_1971, retention=7 * DAY)
    assert past.spent() == past.count() == {"site": 11, "physics": 10, "biology": 0, "grant": 11}


def test_a_push_reviews_once_and_the_budgets_are_shown_from_one_read(past, monkeypatch):
    archived(past, SITE)
    calls = []
    for module, name in ((pushing, "review"), (spending, "stored")):
        real = getattr(module, name)
        monkeypatch.setattr(module, name, lambda *a, real=real, name=name: calls.append(name) or real(*a))
    past.push(SITE, PHYSICS)
    assert calls.count("review") == 1
    for show in (Client.budgets, overview.overview):
        calls.clear()
        show(past.admin)
        assert calls == ["stored"]


def test_a_new_limit_or_name_needs_no_archive(past):
    archived(past, SITE)
    past.count()
    past.archive.get = past.archive.keys = refuse
    past.push(budget(5000, "renamed"))
    assert past.spent() == past.count() == {"renamed": 10}


def test_a_pass_counts_what_a_push_could_not(past):
    archived(past)
    past.archive.get = refuse
    past.push(SITE, PHYSICS)
    assert past.count() == {"site": None, "physics": None}
    assert past.store.get(Spend, "current").trouble == "access denied"
    del past.archive.get
    assert past.count() == {"site": 10, "physics": 10}
    assert not past.store.get(Spend, "current").trouble


def test_a_pass_that_began_before_a_push_leaves_the_new_budget_counted(past):
    archived(past, SITE)
    before = past.templates
    past.push(SITE, PHYSICS)
    counting.in_pass(past.context(), before, [])
    assert past.spent() == {"site": 10, "physics": 10}
    past.wait(1)
    past.push(SITE)
    past.wait(1)
    past.count()
    assert len(past.store.get(Spend, "current").budgets) == 1


def test_a_push_that_is_refused_leaves_the_budgets_in_force_counted(past):
    archived(past, PHYSICS)
    past.launch()
    other = changed(
        past.templates, cluster=ClusterPolicy(finance=finance(budget(1, when_spent=WhenSpent.TERMINATE)))
    )
    with pytest.raises(Unconfirmed):
        past.admin.push_templates(other)
    past.archive.get = past.archive.keys = refuse
    assert past.count() == {"physics": 10} and not past.standings()["physics"].is_estimate


@pytest.mark.parametrize("kind", [Spend, LedgerPart])
@pytest.mark.parametrize("harm", ["garble", "make_newer", "delete"])
def test_a_record_that_is_lost_or_unreadable_is_made_again(past, kind, harm):
    archived(past, SITE, PHYSICS)
    (record,) = past.store.list(kind)
    past.store.write(delete=[record]) if harm == "delete" else getattr(past.store, harm)(kind, record.id)
    assert past.count() == {"site": 10, "physics": 10}
    assert not past.store.damaged[kind] and settling.read(past.admin.store).ledger


def test_a_long_count_goes_on_in_steps_while_the_last_is_carried_on(past):
    past.push(SITE, PHYSICS)
    for _ in range(20):
        past.used(1, account="physics")
        past.wait(23)
        past.archive_history()
    past.count()
    past.store.tables[LedgerPart].clear()
    get, passes = past.archive.get, 0

    def slow(key):
        past.now += 3
        return get(key)

    past.archive.get = slow
    while passes < 1 or any(one.is_estimate for one in past.standings().values()):
        passes += 1
        assert past.count() == {"site": 20, "physics": 20} and passes < 30
    assert passes > 1


def test_a_count_goes_on_though_no_run_can_read_a_week_of_the_archive(past):
    past.push(SITE, PHYSICS)
    for _ in range(30):
        past.used(1, account="physics")
        past.wait(3)
        past.archive_history()
    past.store.tables[LedgerPart].clear()
    past.store.tables[Spend].clear()
    get = past.archive.get

    def slow(key):
        past.now += 20
        return get(key)

    past.archive.get = slow
    for _ in range(10):
        counting.ahead_of_archive(past.context(), past.templates)
    assert past.count() == {"site": 30, "physics": 30}


def test_a_large_fleets_long_lives_are_archived_apart_so_that_a_moment_needs_few_objects(past, monkeypatch):
    monkeypatch.setattr(mover, "RECORDS_A_ROUND", 4)
    past.push(SITE)
    long, began = [past.launch() for _ in range(3)], past.now
    for id in long:
        past.wait(24)
        for _ in range(3):
            past.used(0.1)
        past.end(id)
        past.wait(3)
        past.archive_history()
    keys = [key for key in archive_index.objects(past.archive) if history.span(key)[0] <= began + 1]
    read = [one for key in keys for one in history.unpack(past.archive.get(key)) if isinstance(one, Node)]
    assert sorted(node.id for node in read) == long


def test_a_slow_archive_leaves_a_pass_the_time_to_end_machines(past):
    past.push(SITE)
    for _ in range(30):
        past.used(1)
        past.wait(3)
        past.archive_history()
    past.count()
    past.store.tables[LedgerPart].clear()
    get, began = past.archive.get, past.now

    def slow(key):
        past.now += 5
        return get(key)

    past.archive.get = slow
    assert past.count() == {"site": 30} and past.now - began < 45
    past.archive_history()
    assert past.count() == {"site": 30} and not past.standings()["site"].is_estimate


def test_an_unreadable_node_stays_counted_and_goes_on_being_charged(past):
    past.push(SITE, PHYSICS, BIOLOGY)
    ended, running = past.used(3, account="physics"), past.launch(2.0, account="physics")
    past.launch(1.0, account="biology")
    past.wait(1)
    assert past.count() == {"site": 6, "physics": 5, "biology": 1}
    saved = [past.store.garble(Node, id) for id in (ended, running)]
    for hours in (1, 2, 3):
        past.wait(1)
        past.archive_history()
        expected = {"site": 6 + 3 * hours, "physics": 5 + 2 * hours, "biology": 1 + hours}
        assert past.count(is_alive=running.__eq__) == expected
    for node in saved:
        past.store.repair(node)
        assert past.count(is_alive=running.__eq__) == expected
    past.archive_history()
    assert past.count() == expected and not past.store.get(Node, ended)


def test_an_unreadable_node_is_not_charged_once_its_machine_is_gone(past):
    past.push(SITE)
    id = past.launch()
    past.wait(1)
    past.count()
    past.store.garble(Node, id)
    past.count()
    past.wait(5)
    assert past.count(is_alive=lambda id: False) == {"site": 1}


def test_a_machine_that_comes_back_after_it_was_settled_is_not_paid_for_twice(past):
    past.push(SITE)
    id = past.used(4)
    past.wait(3)
    counting.ahead_of_archive(past.context(), past.templates)
    past.move(past.charge(id, 1.0), NodeState.CLAIMED)
    past.wait(2)
    assert past.count() == {"site": 6}
    past.end(id)
    past.wait(3)
    past.archive_history()
    assert past.count() == {"site": 6} and not past.store.list(Node)
    past.store.tables[LedgerPart].clear()
    assert past.count() == {"site": 6}


@pytest.mark.parametrize("is_settled", [False, True])
def test_a_machine_that_was_only_hidden_is_counted_for_the_time_that_it_was_missed(past, is_settled):
    past.push(SITE)
    id = past.launch()
    past.wait(4)
    past.charge(id, 1.0, Billed.NOT)
    past.wait(1)
    past.move(id, NodeState.TERMINATING, NodeState.TERMINATED)
    past.wait(3)
    if is_settled:
        counting.ahead_of_archive(past.context(), past.templates)
        assert past.count() == {"site": 4}
    past.move(id, NodeState.CLAIMED)
    past.put(metering.followed(past.nodes[id], past.now))
    assert past.count() == {"site": 8}
    counting.ahead_of_archive(past.context(), past.templates)
    assert past.count() == {"site": 8}


def test_a_machine_that_comes_back_and_gets_its_first_price_is_counted_from_its_launch(past):
    past.push(SITE)
    id = past.used(4, None)
    past.wait(3)
    counting.ahead_of_archive(past.context(), past.templates)
    past.move(id, NodeState.CLAIMED)
    past.put(metering.priced(metering.followed(past.nodes[id], past.now), Price(MILLION), past.now))
    assert past.count() == {"site": 7}


def test_charges_that_a_live_node_has_given_to_the_archive_are_read_once(past):
    past.push(SITE, budget(9999, "grant", Period.TOTAL, since=MARCH + 10 * DAY))
    id = past.launch()
    for day in range(200):
        past.wait(12)
        past.charge(id, 3.0 if day % 2 == 0 else 1.0)
    past.archive_history()
    assert past.store.get(Node, id).bill.moved_until > MARCH + 60 * DAY
    assert past.count() == {"site": 8 * 48, "grant": 90 * 48}
    past.archive.get = refuse
    past.wait(1)
    assert past.count() == {"site": 8 * 48 + 1, "grant": 90 * 48 + 1}
    assert not past.standings()["grant"].is_estimate


def test_a_restore_brings_back_what_only_the_backup_has(past):
    archived(past, SITE)
    past.used(2)
    backup = past.store.copy()
    past.wait(9)
    past.store.clear()
    past.push(SITE)
    assert past.spent() == {"site": 10}
    restore(past.admin, backup)
    assert past.spent() == past.count() == {"site": 12}
    past.store.clear()
    restore(past.admin, backup)
    assert past.spent() == {"site": 12}


def test_a_restore_after_a_push_brings_back_a_renamed_templates_spending(past):
    archived(past, budget(100, template="a"))
    past.push(budget(100, template="c"), templates=("c",))
    backup = past.store.copy()
    past.store.clear()
    past.push(budget(100, template="c"), templates=("c",))
    restore(past.admin, backup)
    assert past.spent() == past.count() == {"site": 10}


@pytest.mark.parametrize("name", ["gpu", "renamed too"])
def test_a_budget_follows_its_template_through_renamings_and_a_rollback(past, name):
    archived(past, budget(100, "gpu", template="a"))
    past.launch(template="a")
    past.push(budget(100, name, template="c"), templates=("b", "c"))
    past.used(1, template="c")
    past.used(1, template="b")
    assert past.count() == {name: 13}
    assert not past.push(budget(100, name, template="c"), templates=("b", "c"))
    past.push(budget(100, name, template="d"), templates=("b", "d"))
    assert past.spent() == {name: 13}
    past.used(1, template="d")
    past.admin.push_templates(rollback.proposal(past.admin.store)[0], yes=True)
    assert past.count() == {name: 15}


@pytest.mark.parametrize("is_restored", [False, True])
@pytest.mark.parametrize("template", ["c", "renamed-again"])
def test_a_push_that_replaces_an_unreadable_catalog_keeps_a_renamed_templates_spending(
    past, template, is_restored
):
    archived(past, budget(100, template="a"))
    past.push(budget(100, template="c"), templates=("c",))
    if is_restored:
        backup = past.store.copy()
        past.store.clear()
        past.push(budget(100, template="c"), templates=("c",))
        restore(past.admin, backup)
    past.store.garble(Catalog, "current")
    past.push(budget(100, template=template), templates=(template,))
    assert past.count() == {"site": 10}


def test_a_budget_that_passes_to_a_template_which_was_there_before_counts_only_that(past):
    archived(past, budget(100, template="a"))
    past.push(budget(100, template="b"), templates=("b",))
    assert past.spent() == {"site": 0}


def test_a_period_turns_with_no_pass_by_the_stacks_clocks(past):
    past.push(budget(100, period=Period.DAY), time_zone="Asia/Kathmandu")
    past.launch(4.0)
    past.wait(18)
    assert past.count() == {"site": 72}
    past.wait(0.75)
    assert past.spent() == past.count() == {"site": 2}


def test_hours_with_no_price_are_kept_count_of(past):
    past.push(SITE)
    past.used(2, None)
    past.launch(None)
    past.wait(3)
    past.archive_history()
    past.count()
    standing = past.standings()["site"]
    assert (standing.spent, standing.unpriced, standing.unpriced_hours) == (0, 1, 5)


def test_a_shared_machine_is_divided_by_its_jobs_and_an_idle_day_goes_to_the_last(past):
    daily = budget(100, "daily", Period.DAY, account="biology")
    past.push(PHYSICS, BIOLOGY, daily)
    id = past.launch(account="physics", owner=Owner.SLURM)
    runs = past.start(id, "physics.higgs", 0.25), past.start(id, "Biology", 0.75)
    past.wait(2)
    past.finish(runs[0])
    past.wait(2)
    past.finish(runs[1])
    past.wait(3)
    assert past.count() == {"physics": 1, "biology": 6, "daily": 6}
    past.wait(70)
    past.archive_history()
    assert past.count() == {"physics": 11, "biology": 66, "daily": 5}
    past.push()
    past.push(daily)
    assert past.spent() == {"daily": 5}


def test_jobs_that_an_agent_reports_hours_late_still_count(past):
    past.push(PHYSICS, BIOLOGY, retention=DAY)
    id = past.launch(account="physics", owner=Owner.SLURM)
    past.finish(past.start(id, "physics"))
    began = past.now
    past.wait(5)
    past.archive_history()
    past.now, now = began, past.now
    run = past.start(id, "biology")
    past.now = now
    past.finish(run)
    assert past.count() == {"physics": 0, "biology": 5}


@pytest.mark.parametrize("has_ended", [False, True])
def test_jobs_from_before_an_agents_first_look_count_as_cost_has_them(past, has_ended):
    """Seed 2143, with names."""
    past.push(PHYSICS, BIOLOGY)
    id, began = past.launch(account="physics", owner=Owner.SLURM), past.now
    past.wait(1)
    if has_ended:
        past.end(id)
    past.wait(4)
    past.archive_history()
    past.report(JobRun(Owner.SLURM, "1", "ann", "biology", id, began, began + 600, 1.0))
    assert past.count() == {"physics": 0, "biology": 1 if has_ended else 5}


def test_an_admission_counts_for_itself_when_passes_have_stopped_and_never_tries_twice(past):
    archived(past, SITE, PHYSICS)
    past.count()
    past.used(1, account="physics")
    past.archive.get = past.archive.keys = refuse
    write, writes = past.store.write, []

    def overtaken(put, delete=()):
        writes.append(put)
        write(put, delete)
        write(put, delete)

    past.store.write = overtaken
    found = [counting.fresh(past.context(), past.templates) for _ in range(8)]
    assert {one.spent for spend in found for one in spend.budgets.values()} == {11 * MILLION}
    assert len(writes) == 1


def test_the_records_go_with_the_last_budget(past):
    archived(past, SITE)
    before = past.templates
    past.push()
    assert not past.store.list(Spend) and not past.store.list(LedgerPart)
    counting.in_pass(past.context(), before, [])  # It had begun before the push.
    past.archive_history()
    assert not past.store.list(Spend) and not past.store.list(LedgerPart)


def test_a_ledger_that_outgrows_an_item_is_stored_in_parts(past, monkeypatch):
    monkeypatch.setattr(settling, "PART_BYTES", 10)
    archived(past, SITE, PHYSICS)
    many = len(past.store.list(LedgerPart))
    past.push(SITE)
    past.wait(3)
    past.archive_history()
    assert settling.PARTS_A_WRITE < len(past.store.list(LedgerPart)) < many
    assert past.count() == {"site": 10}


def test_a_stopped_machine_is_charged_for_its_volumes(past):
    past.push(SITE)
    past.charge(past.launch(), 1.0, Billed.STOPPED)
    past.wait(10)
    assert past.count() == {"site": 0.7}
