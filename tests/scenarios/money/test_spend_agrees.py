"""Whatever has happened, a budget has spent what the rule of `cost` books to it over its period."""

import random

import pytest

from nodetide.model import periods
from nodetide.model.budget import LedgerPart, Period
from nodetide.model.money import Billed
from nodetide.model.node import Owner
from nodetide.model.template import DAY, HOUR
from nodetide.rules.money import shares
from tests.scenarios.money.history import MARCH, History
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
    elif dice < 0.97:
        past.archive_history()
    else:
        past.store.tables[LedgerPart].clear()


@pytest.mark.parametrize("seed", range(12))
def test_each_budget_has_spent_what_is_booked_to_it(seed):
    rng, past = random.Random(seed), History(MARCH + 24 * DAY)
    for number in range(120):
        if number == 0 or rng.random() < 0.06:
            zone, retention = rng.choice(ZONES), rng.choice([60, 2 * HOUR, DAY])
            past.push(*(budgets := some_budgets(rng)), time_zone=zone, retention=retention)
        else:
            past.wait(rng.choice([0.01, 0.3, 1, 9]))
            step(past, rng)
            past.count()
        for one, standing in zip(budgets, past.standings().values(), strict=True):
            assert standing.spent == pytest.approx(booked(past, one, zone), abs=2), (number, one)
