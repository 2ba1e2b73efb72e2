"""Bugs with money that a seed once showed, each cut down to its cause."""

from nodetide.model.budget import WhenSpent
from nodetide.model.template import MINUTE, FailedNodes
from nodetide.operations.restoring import restore
from tests.scenarios.capacity.site import Site, group, template
from tests.scenarios.money.support import budget, finance, priced


def test_an_admitted_application_launches_nothing_at_an_unknown_price_under_a_new_budget():
    """Seed 1700."""
    with Site() as site:
        site.offer(priced("a"), template("b"))
        site.submit(group("first", 1, template="a"), group("second", 1, template="b", start_order=1))
        site.until(site.launched)
        site.offer(priced("a"), template("b"), finance=finance(budget(100)))
        site.run(10 * MINUTE)
        assert [machine.template for machine in site.launched()] == ["a"]


def test_a_restore_brings_back_a_budget_that_ends_jobs_though_it_is_spent():
    """Seed 1596."""
    with Site() as site:
        site.offer(priced(), finance=finance(budget(0.1, reserve=MINUTE, when_spent=WhenSpent.TERMINATE)))
        site.get("t", 1)
        backup = site.store.copy()
        site.store.clear()
        site.run(10 * MINUTE)
        restore(site.admin, backup)
        assert [status.state for status in site.admin.budgets()] == ["spent"]


def test_a_failed_machine_is_kept_for_debugging_only_until_its_budget_is_spent():
    """Seed 5655."""
    with Site() as site:
        kept = priced(boot_timeout=2 * MINUTE, failed_nodes=FailedNodes.KEEP)
        site.offer(kept, finance=finance(budget(0.2, reserve=MINUTE)))
        site.cloud.bad_images.add("t")
        site.get("t", 1)
        [machine] = site.launched()
        site.run(machine.launched_at + 11 * MINUTE - site.now)
        assert machine.alive and site.node_of(machine).keep_until
        site.run(4 * MINUTE)
        assert not machine.alive
