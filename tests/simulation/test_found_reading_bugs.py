"""Bugs that a seed once showed while a record was unreadable, or a host was not understood."""

import pytest

from nodetide.model.agent import HostState, PowerState
from nodetide.model.budget import Spend, WhenSpent
from nodetide.model.machine import MachineState
from nodetide.model.money import MILLION
from nodetide.model.node import Node, NodeState
from nodetide.model.pool import Pool
from nodetide.model.record import changed
from nodetide.model.template import MINUTE
from nodetide.model.usage import Usage
from nodetide.rules.money import counts, ledgers
from nodetide.schedulers.agent import run_once
from tests.scenarios.agents import site as agents
from tests.scenarios.capacity.site import Site
from tests.scenarios.money.support import budget, finance, priced
from tests.simulation.jobs.slurm import PowerSaving
from tests.simulation.staging import fail_calls


def test_machines_that_a_count_wrongly_took_for_running_are_not_charged_to_an_unreadable_node():
    """Seed 7481."""
    with Site() as site:
        site.offer(priced(price=60), finance=(money := finance(budget(1000))))
        site.get("t", 3)
        site.run(2 * MINUTE)
        unread, *ended = site.alive()
        late = site.store.get(Spend, "current")
        for machine in ended:
            site.cloud.harm(machine, MachineState.TERMINATED)
        site.run(2 * MINUTE)
        nodes = [site.node_of(machine) for machine in ended]
        count = counts.Count(site.now + MINUTE, ledgers.scopes(money, site.now), nodes, {}, (unread.node_id,))
        [standing] = counts.applied(changed(late, at=site.now), count).budgets.values()
        assert standing.rate == 60 * MILLION


def test_no_job_is_ended_for_what_an_unreadable_node_is_guessed_to_cost():
    """Seed 7481."""
    with Site() as site:
        money = finance(budget(10, reserve=MINUTE, when_spent=WhenSpent.TERMINATE))
        site.offer(priced(price=60), finance=money)
        site.get("t", 2)
        site.run(2 * MINUTE)
        unread, working = site.alive()
        site.store.garble(Node, unread.node_id)
        site.run(working.launched_at + 9 * MINUTE - site.now)
        assert working.alive and [status.state for status in site.admin.budgets()] == ["spent"]
        site.run(4 * MINUTE)
        assert not working.alive


def test_a_pool_that_is_put_back_between_two_passes_counts_what_was_marked_meanwhile():
    """Seed 12321."""
    with Site() as site:
        site.offer(priced())
        site.get("t", 1)
        [machine], mend = site.alive(), fail_calls(site)
        pool = site.store.garble(Pool, "t")
        site.admin.return_machines([machine.id])
        site.until(lambda: site.node_of(machine).state is NodeState.TERMINATING)
        site.store.repair(pool)
        mend()
        site.run(5 * MINUTE)
        assert not machine.alive and site.store.get(Pool, "t").ending == 0


@pytest.mark.parametrize("wrong", [{"ending": -1}, {"disrupted": 1}, {"warm": Usage(machines=1)}])
def test_a_pass_mends_each_count_of_a_pool(wrong):
    """Seed 12321, and the other counts that change while the number of machines does not."""
    with Site() as site:
        site.offer(priced())
        site.get("t", 1)
        site.run(MINUTE)
        pool = site.store.get(Pool, "t")
        site.store.write([changed(pool, **wrong)])
        site.run(2 * MINUTE)
        assert changed(site.store.get(Pool, "t"), version=pool.version) == pool


def waiting_for_a_name(site):
    """A job that may not be requeued, whose name is powering up."""
    site.cloud.bad_images.add(None)
    site.submit(1, minutes=1)
    site.wait(1)
    [terms] = map(site.batch.terms, site.batch.waiting)
    assert terms.shielded and terms.placed[0].state is HostState.STARTING
    return terms


def test_a_job_stays_shielded_while_its_name_is_neither_understood_nor_in_the_table():
    """Seed 15103."""
    with agents.Site(PowerSaving) as site:
        terms, report = waiting_for_a_name(site), site.batch._report
        site.store.tables[PowerState].clear()
        site.batch._report = lambda host: (
            changed(report(host), state=HostState.UNKNOWN) if host in terms.placed else report(host)
        )
        run_once(site.client, site.batch, agents.INTERVAL)
        assert terms.shielded


def test_the_simulated_slurm_gives_each_agent_the_names_that_it_saw_itself():
    """Seed 9667."""
    with agents.Site(PowerSaving) as site:
        seen = [host.id for host in site.batch.hosts()]
        site.faults.rates["host not understood"] = 1
        site.kernel.spawn("standby", site.batch.hosts)
        site.kernel.run(1)
        assert [name.id for name in site.batch.names()] == seen
