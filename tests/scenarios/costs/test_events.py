"""Waiting for more events is paid for by the second, so it is only for bursts."""

from dataclasses import replace

import pytest

from nodetide.model.node import Node
from tests.simulation.deployed import Deployed


@pytest.mark.parametrize(("requests", "machines", "waits"), [(5, 1, False), (1, 3, False), (1, 60, True)])
def test_only_the_events_of_a_burst_are_waited_for(requests, machines, waits):
    with Deployed() as site:
        site.kernel.run(61)
        site.host.ticking, slept = set(), []

        def sleep(seconds):
            slept.append(seconds)
            site.kernel.sleep(seconds)

        site.host.adapt = lambda ctx: replace(ctx, sleep=sleep)
        for _ in range(requests):
            site.admin.request("t", machines)
            site.kernel.run(120)
        assert sum(node.ready_at is not None for node in site.store.list(Node)) == requests * machines
        assert (max(slept, default=0) > 1) == waits
