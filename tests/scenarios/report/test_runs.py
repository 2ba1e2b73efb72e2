"""The report of a simulated run, against what the cloud and the scheduler know of it."""

from itertools import pairwise

import pytest

from nodetide.model import history
from nodetide.model.machine import GONE, HALTED
from nodetide.model.node import Node
from nodetide.model.template import HOUR, MINUTE, WarmPool
from nodetide.reporting import gather
from nodetide.reporting.figures import Window, total
from nodetide.reporting.lives import Use
from nodetide.reporting.prices import PriceList
from nodetide.rules.demand.agents import busy_intervals
from tests.scenarios.agents.site import INTERVAL, Site
from tests.scenarios.capacity import site as capacity
from tests.scenarios.report.support import T0, at, node
from tests.simulation.jobs.schedulers import SelfJoining
from tests.simulation.jobs.slurm import PowerSaving
from tests.simulation.kernel import EPOCH

OFF = (*HALTED, *GONE)


def seconds(world, *uses):
    rows = gather(world.admin, Window(EPOCH, world.kernel.time), PriceList()).rows
    return (total(rows, uses) if uses else total(rows)).hours * HOUR


def ran_for(machine, now):
    steps = pairwise([*machine.story, (now, None)])
    return sum(until - since for (since, shown), (until, _) in steps if shown.state not in OFF)


def test_hours_are_the_clouds_own_through_restarts_failures_and_archival():
    with capacity.Site() as site:
        site.offer(
            capacity.template(warm_pool=WarmPool(max_count=2), history_retention=MINUTE),
            capacity.template("broken", boot_timeout=10 * MINUTE),
        )
        site.cloud.bad_images.add("broken")
        broken = site.admin.request("broken", 1)
        for count in (4, 3):
            request = site.get("t", count)
            site.run(20 * MINUTE)
            site.give_back([site.cloud.machines[one.machine_id] for one in request.nodes])
            site.run(20 * MINUTE)
        site.get("t", 1)
        site.run(5 * MINUTE)

        assert len(list(site.store.list(Node))) < len(site.launched())
        boots = sum(machine.boots for machine in site.launched())
        truth = sum(ran_for(machine, site.now) for machine in site.launched())
        assert boots == 9
        assert seconds(site) == pytest.approx(truth, abs=5 * boots)
        assert seconds(site, Use.FAILED_BOOT) == pytest.approx(
            ran_for(*site.launched(broken), site.now), abs=5
        )


def test_a_record_in_both_table_and_archive_counts_once_and_from_before_it_was_seen():
    record = node("3 booting, 4 terminating, 5 terminated", launched_at=at(1))
    with capacity.Site() as site:
        site.store.write(put=[record])
        for token in ("first", "again"):
            site.direct.archive.put(history.object_key([record], at(6), token), history.pack([record]))
        found = [gather(site.admin, Window(at(0), at(until)), PriceList()) for until in (2, 9)]
    assert [(one.machines, total(one.rows).hours) for one in found] == [(1, 1), (1, 4)]


@pytest.mark.parametrize("kind", [SelfJoining, PowerSaving])
def test_busy_time_is_the_jobs_own_and_a_quiet_report_writes_nothing(kind):
    with Site(kind) as site:
        site.define(warm_pool=WarmPool(max_count=1), idle_timeout=2 * MINUTE)
        first, _ = site.working(2, 6)
        before = site.node(first)
        site.wait(3)
        assert before.host.busy_since and site.node(first).version == before.version
        site.wait(12)
        site.working(1, 4)
        site.wait(5)

        assert sum(machine.boots for machine in site.cloud.machines.values()) == 3
        assert seconds(site, Use.BUSY) == pytest.approx(16 * MINUTE, abs=3 * INTERVAL)


def test_many_jobs_keep_their_sum_and_the_long_pause_in_a_bounded_record():
    record = node("0 claimed")
    for start in (*range(0, 5000, 100), *range(90_000, 95_000, 100)):
        record = busy_intervals.ended(record.with_host(busy_since=T0 + start), T0 + start + 70)
    assert len(record.host.busy_intervals) == busy_intervals.MOST_INTERVALS
    assert sum(interval.busy for interval in record.host.busy_intervals) == 7000
    assert not any(interval.since < T0 + 50_000 < interval.until for interval in record.host.busy_intervals)
