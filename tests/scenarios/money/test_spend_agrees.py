"""Whatever has happened, a budget has spent what the rule of `cost` books to it over its period."""

import contextlib
import random
from functools import partial

import pytest

from nodetide.model import periods
from nodetide.model.budget import LedgerPart, Period, Spend
from nodetide.model.errors import Unavailable
from nodetide.model.money import Billed
from nodetide.model.node import Owner
from nodetide.model.template import DAY, HOUR
from nodetide.reporting import costs
from nodetide.reporting.figures import Window
from nodetide.rules.money import shares
from tests.scenarios.money.history import MARCH, History, refuse
from tests.scenarios.money.support import budget

ACCOUNTS = ("default", "physics", "Physics.higgs", "biology")
ZONES = ("UTC", "Europe/Zurich", "America/Havana", "Australia/Lord_Howe")


def some_budgets(rng):
    found = []
    for number in range(rng.randrange(5)):
        period, since = rng.choice(list(Period)), MARCH + rng.randrange(20, 32) * DAY
        dates = {"since": since, "until": rng.choice([None, since + 2 * DAY])} if period == "total" else {}
        scope = {"account": rng.choice(("", *ACCOUNTS)), "template": rng.choice(["", "", "a"])}
        found.append(budget(1, f"b{number}", period, **dates, **scope))
    return found


def booked(past, one, zone):
    since, until = periods.around(one, zone, past.now)
    return sum(
        share.cost
        for node in past.nodes.values()
        for runs in [[run for run in past.runs.values() if run.node == node.id]]
        for share in shares.divide(node, runs, since, min(until or past.now, past.now))
        if one.covers(node.template, share.account)
    )


def step(past, rng):
    alive, dice = past.alive(), rng.random()
    running = [run for run in past.runs.values() if run.until is None]
    shared = [id for id in alive if past.nodes[id].owner is Owner.SLURM and past.nodes[id].bill.rate > 70_000]
    if dice < 0.12 or not alive:
        owner = rng.choice([Owner.SLURM, Owner.SLURM, Owner.API])
        past.launch(rng.uniform(0.1, 5), rng.choice("ab"), rng.choice(ACCOUNTS), owner)
    elif dice < 0.2:
        past.end(rng.choice(alive))
    elif dice < 0.3:
        id = rng.choice(alive)
        is_idle = all(run.node != id for run in running)
        past.charge(id, rng.uniform(0.1, 5), Billed.STOPPED if is_idle and dice < 0.23 else Billed.RUNNING)
    elif dice < 0.55 and shared:
        past.start(rng.choice(shared), rng.choice(ACCOUNTS), rng.choice([0.1, 0.5, 1.0]))
    elif dice < 0.8 and running:
        past.finish(rng.choice(running))
    elif dice > 0.97:
        past.store.tables[LedgerPart].clear()


class Meddler:
    """Before any call to the table or the archive, another process may run whole, or the call may fail."""

    def __init__(self, past, rng):
        self.past, self.rng, self.is_on = past, rng, False
        for port, names in ((past.store, ("list", "scan", "write")), (past.archive, ("get", "keys", "put"))):
            for name in names:
                setattr(port, name, partial(self._call, getattr(port, name)))

    def _call(self, method, *arguments, **options):
        if self.is_on and self.rng.random() < 0.03:
            self.is_on = False
            self.rng.choice([self.past.count, self.past.archive_history, refuse])()
            self.is_on = True
        return method(*arguments, **options)

    def during(self, work):
        self.is_on = True
        with contextlib.suppress(Unavailable):
            work()
        self.is_on = False


def assert_agrees(past, exactly=True):
    money = past.templates.cluster.finance
    for one, standing in zip(money.budgets.values(), past.standings().values(), strict=True):
        if exactly or (standing and not standing.is_estimate):
            assert standing.spent == pytest.approx(booked(past, one, money.time_zone), abs=2), one


def push(past, rng):
    past.push(*some_budgets(rng), time_zone=rng.choice(ZONES), retention=rng.choice([60, 2 * HOUR, DAY]))


@pytest.mark.parametrize("seed", range(4))
def test_each_budget_has_spent_what_is_booked_to_it(seed):
    rng, past = random.Random(seed), History(MARCH + 24 * DAY)
    meddler = Meddler(past, rng)
    for number in range(120):
        if number == 0 or rng.random() < 0.06:
            meddler.during(partial(push, past, rng)) if number % 2 else push(past, rng)
            assert_agrees(past, exactly=not number % 2)
        past.wait(rng.choice([0.01, 0.3, 1, 9]))
        step(past, rng)
        if rng.random() < 0.2:
            meddler.during(past.archive_history)
        past.store.tables[Spend].clear() if number % 7 == 0 else past.count()
        meddler.during(past.count)
        assert_agrees(past, exactly=False)
        past.count()
        assert_agrees(past)
    past.push(*(budget(1, name, account=name) for name in ("default", "biology")))
    past.count()
    window = Window(periods.around(budget(1), "UTC", past.now).since, past.now)
    with costs.gather(past.admin, costs.CostQuery(window, costs.By.ACCOUNT)) as found:
        rows = {row.name: row.cost for row in found.rounded(6)[1]}
    assert past.spent() == pytest.approx(
        {name: rows.get(name, 0) for name in ("default", "biology")}, abs=0.01
    )
