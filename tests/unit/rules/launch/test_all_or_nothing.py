"""Shortages of any size, in any zone and order."""

import random

import pytest

from nodetide.model.machine import Choice
from nodetide.model.pool import Pool
from nodetide.model.record import changed
from nodetide.model.template import MINUTE, Template
from nodetide.rules.launch.all_or_nothing import Miss, after_miss, barring

TEMPLATE = Template(name="t", revision="1")


@pytest.mark.parametrize("seed", range(20))
def test_a_rollback_is_counted_once_and_bars_only_its_size_and_place_for_a_bounded_time(seed):
    rng, pool, now = random.Random(seed), Pool(id="t"), 0.0
    for _ in range(30):
        now += rng.expovariate(1 / (10 * MINUTE)) + 1
        miss = Miss("t", rng.choice("ab"), rng.randint(2, 9), rng.random() < 0.7, now - 1, "sold out")
        pool, there = after_miss(pool, TEMPLATE, miss, now), Choice(machine_type="x", fabric=miss.place)
        assert after_miss(pool, TEMPLATE, miss, now + 1) == pool
        assert barring(miss.machines, there, pool, TEMPLATE, now + 2 * MINUTE) or not miss.rolled_back
        assert not barring(miss.machines - 1, there, pool, TEMPLATE, now)
        assert not barring(9, changed(there, fabric="c"), pool, TEMPLATE, now)
        assert not barring(9, there, pool, TEMPLATE, now + 24 * MINUTE)
        assert not barring(9, there, pool, changed(TEMPLATE, revision="2"), now)
