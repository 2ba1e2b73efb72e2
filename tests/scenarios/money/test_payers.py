"""Which account a shared machine counts against."""

import pytest

from nodetide.model.money import MILLION
from nodetide.model.node import Node
from nodetide.model.pool import Pool
from nodetide.model.template import MINUTE
from nodetide.rules.money import standings
from nodetide.workflows import spending
from tests.scenarios.money.support import budget
from tests.scenarios.money.test_watched_queues import CORES_A_UNIT, pool

__all__ = ["pool"]
CAPS = {"physics": {"max_machines": 1}, "biology": {"max_machines": 1}}


def payers(site, minutes):
    """Each that its one machine has, in turn."""
    found = []
    for _ in range(minutes * 2):
        site.wait(0.5)
        for node in site.store.list(Node):
            assert set(site.store.get(Pool, "small").accounts) == {node.payer}
            found += [node.payer] * (found[-1:] != [node.payer])
    return found


@pytest.mark.parametrize(("accounts", "expected"), [(CAPS, ["physics", "biology"]), (None, ["physics"])])
def test_a_machine_passes_to_another_account_only_when_its_own_has_left_it(pool, accounts, expected):
    pool.fund(accounts=accounts)
    pool.queue("physics", 1, 10, cores=1)
    pool.wait(5)
    pool.queue("biology", 1, 30, cores=CORES_A_UNIT - 1)
    assert payers(pool, 4) == ["physics"] and len(pool.running()) == 2
    assert payers(pool, 8) == expected


def test_short_jobs_of_two_accounts_do_not_pass_it_to_and_fro(pool):
    pool.fund(accounts=CAPS, idle_timeout=10 * MINUTE)
    pool.queue("physics", 1, 1)
    pool.wait(3)
    turns = set()
    for account in ("biology", "physics") * 5:
        pool.queue(account, 1, 1)
        pool.wait(1.5)
        turns |= {node.bill.payer_since for node in pool.store.list(Node)}
    assert len(pool.cloud.machines) == 1 and 2 <= len(turns) <= 4


def test_two_accounts_pay_for_one_machine_by_their_jobs(pool):
    pool.fund(*(budget(100, name, account=name) for name in CAPS), budget(100))
    pool.queue("physics", 1, 20, cores=1)
    pool.wait(5)
    pool.queue("biology", 1, 10, cores=1)
    pool.wait(40)
    money, spend = pool.templates.cluster.finance, spending.stored(pool.store, pool.templates)
    physics, biology, site = (standings.at(b, money, spend, spend.at).spent for b in money.budgets.values())
    assert len(pool.cloud.machines) == 1 and MILLION / 3 < site < MILLION / 2
    assert physics + biology == pytest.approx(site, abs=1) and physics == pytest.approx(2 * biology, rel=0.05)
