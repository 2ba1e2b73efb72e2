"""A report counts when it is whole, fresh, and newer than the last."""

import random
from dataclasses import replace

import pytest

from nodetide.model import messages
from nodetide.model.agent import Agent, Demand, HostReport, HostState, ReportPart
from nodetide.model.errors import Unavailable
from nodetide.model.messages import PackedReport, Report
from nodetide.model.node import Node, Owner
from nodetide.model.node_parts import Activity
from nodetide.model.pool import Watch
from nodetide.model.record import changed
from nodetide.model.report_parts import as_record, in_parts
from nodetide.rules.demand.agents.reports import is_silent
from nodetide.workflows import reconcile
from tests.simulation.deployed import Deployed
from tests.support.meters import MeteredStore, item_size

SQS_LIMIT = 256 * 1024


def blank(site, name="r"):
    now = site.kernel.time
    return Report(
        sent_at=now, after=now, scheduler=Owner.HTCONDOR, report=name, interval=20, templates=("small",)
    )


def hosts(count, name="h"):
    return [
        HostReport(id=f"{name}{n}", name=f"{name}{n}", state=HostState.UP, cores=96) for n in range(count)
    ]


def deliver(site, *parts):
    site.client.send(*parts)
    site.kernel.run(10)


@pytest.mark.parametrize("may_pack", [True, False])
def test_a_report_of_10000_hosts_with_the_longest_names_goes_in_parts_that_fit(site, may_pack):
    names = [random.Random(n).randbytes(20).hex().ljust(253, "h") for n in range(10_000)]
    many = [HostReport(id=name, name=name, state=HostState.UP) for name in names]
    parts = in_parts(blank(site), many, [Demand(count=2, cores=2)], may_pack=may_pack)
    assert len(parts) > 1 and max(len(messages.encode(part).encode()) for part in parts) < SQS_LIMIT
    assert max(item_size(as_record(part, "id", 0)) for part in parts) < 400_000
    deliver(site, *reversed(parts), parts[0])
    assert len(site.cloud.machines) == 2
    site.kernel.run(1300)
    assert not site.store.list(ReportPart)


def test_a_report_that_lacks_a_part_changes_nothing_and_is_cleared_away(site):
    first, _, *rest = in_parts(blank(site), hosts(1000), [Demand(count=2)], may_pack=False)
    deliver(site, first, *rest)
    assert site.store.list(ReportPart) and not site.admin.agents()
    site.kernel.run(1300)
    assert not site.store.list(ReportPart) and not site.cloud.machines


@pytest.mark.parametrize("order", [list, reversed])
def test_each_part_is_read_once_in_whatever_order_they_come(site, order):
    parts, reads = in_parts(blank(site), hosts(5000), [Demand(count=1)], may_pack=False), []

    class Counting(MeteredStore):
        def _read(self, calls, records, units):
            found = records.values() if isinstance(records, dict) else records
            reads.extend(one.id for one in found if isinstance(one, ReportPart) and not one.arrived)

    site.host.adapt = lambda ctx: replace(ctx, store=Counting(site.store))
    deliver(site, *order(parts))
    assert len(reads) == len(set(reads)) == len(parts) - 1
    assert len(site.cloud.machines) == 1 and not site.store.list(ReportPart)


def test_an_agent_packs_its_reports_only_once_the_functions_can_read_that(site):
    site.batch.demand = lambda _: [Demand(count=1, cores=1000, kind=str(n)) for n in range(300)]
    site.kernel.run(60)
    site.store.write([changed(site.store.get(Watch, "current"), takes_packed=False)])
    site.round()
    assert {type(report) for report in site.sent(Report)} == {Report}
    site.kernel.run(120)
    site.round()
    assert len(site.sent(PackedReport)) == 1


@pytest.mark.parametrize("seconds", [15, 30, 70])
def test_a_stack_that_is_slow_over_reports_hears_its_agent_and_keeps_a_worker_free(seconds):
    with Deployed() as site:
        events, waits = site.queues["events"], []

        class Slow(MeteredStore):
            def list(self, kind, prefix="", *, skip=None):
                site.kernel.sleep(seconds * (kind is Node))
                return super().list(kind, prefix, skip=skip)

        site.host.ticking = set()
        site.host.adapt = lambda ctx: replace(ctx, store=Slow(site.store))
        for number in range(60):
            site.admin.send(changed(blank(site, f"r{number}"), templates=("t",)))
            site.kernel.run(10)
            site.admin.send(messages.QueueBarrier(sent_at=(sent_at := site.kernel.time)))
            site.kernel.run(2)
            waits.append(getattr(site.store.get(Watch, "current"), "barrier_back", 0) < sent_at)
            site.kernel.run(8)
            if number >= 12:  # It has learned how slow it is.
                assert not is_silent(site.store.get(Agent, Owner.HTCONDOR), 60, site.kernel.time)
                assert len(events.letters) <= 1 and not waits[-1]


def test_of_reports_that_have_piled_up_only_the_newest_is_applied(site):
    old = changed(blank(site), demand=(Demand(count=1),))
    site.kernel.run(5)
    ctx = replace(site.host.context(), store=site.store, deadline=site.kernel.time + 120)
    assert reconcile.handle_events(ctx, [old, blank(site, "new")]) == [None, None]
    site.kernel.run(120)
    assert site.admin.agents() and not site.cloud.machines


@pytest.mark.parametrize("stalls_in", ["list", "write"])
def test_a_report_that_stalls_does_not_undo_what_a_newer_one_has_shown(site, stalls_in):
    site.working(1, minutes=30)
    [busy] = site.batch.hosts()
    ctx = replace(site.host.context(), store=site.store, deadline=site.kernel.time + 120)
    old = changed(blank(site), hosts=(changed(busy, busy_cores=0),))
    new = changed(blank(site, "new"), sent_at=old.sent_at + 1, hosts=(changed(busy, keep_alive=True),))
    due, late = [new], [0]

    def stall(where):
        if where == stalls_in and due:
            late[0] = 20
            assert reconcile.handle_events(ctx, [due.pop()]) == [None]

    class Stalling(MeteredStore):
        def list(self, kind, prefix="", *, skip=None):
            stall(kind is Node and "list")
            return super().list(kind, prefix, skip=skip)

        def write(self, put=(), delete=()):
            stall(any(isinstance(one, Node) for one in put) and "write")
            super().write(put, delete)

    stalled = replace(ctx, store=Stalling(site.store), now=lambda: site.kernel.time + late[0])
    assert reconcile.handle_events(stalled, [old]) == [None] and not due
    assert [node.host.activity for node in site.store.list(Node)] == ["busy"]


def test_a_stale_report_launches_nothing(site):
    report = changed(blank(site), demand=(Demand(count=1),))
    site.kernel.run(300)
    deliver(site, report)
    assert not site.cloud.machines


def test_a_report_that_a_newer_one_has_overtaken_launches_nothing(site):
    old = changed(blank(site), demand=(Demand(count=1),))
    site.kernel.run(5)
    deliver(site, blank(site))
    deliver(site, old)
    assert not site.cloud.machines


@pytest.mark.parametrize("command", ["hosts", "demand"])
def test_a_scheduler_command_that_fails_gives_no_report(site, command):
    def fail(*_):
        raise Unavailable("no answer")

    setattr(site.batch, command, fail)
    with pytest.raises(Unavailable):
        site.round()
    assert site.sent(Report) == []


def test_a_change_that_fails_for_one_host_holds_up_no_other_and_is_tried_again(site):
    stubborn, _ = site.working(2, minutes=2)

    def refuse(host, verb):
        if host.machine is stubborn:
            raise Unavailable("no answer")

    site.batch.before_change = refuse
    site.wait(12)
    assert site.alive() == [stubborn] and len(site.round().failed) == 1
    site.batch.before_change = lambda host, verb: None
    site.wait(2)
    assert site.alive() == []


def test_a_report_that_was_left_unapplied_finishes_no_drain(site):
    site.working(1, minutes=1)
    while not site.store.list(Node)[0].drain:
        site.round()
        site.kernel.run(20)
    [node], [host] = site.store.list(Node), site.batch.hosts()
    site.store.write([node.with_host(activity=Activity.NONE)])
    kept = changed(host, state=HostState.CORDONED, cordon=node.host.cordons, keep_alive=True)
    report, late = changed(blank(site), hosts=(kept,)), [0]

    class Stalling(MeteredStore):
        def list(self, kind, prefix="", *, skip=None):
            if kind is Node and not late[0]:  # A newer report is taken up, and has yet to write.
                late[0], agent = 20, site.store.get(Agent, Owner.HTCONDOR)
                site.store.write([changed(agent, newest=(report.after, report.sent_at + 20))])
            return super().list(kind, prefix, skip=skip)

    ctx = replace(site.host.context(), store=Stalling(site.store), deadline=site.kernel.time + 120)
    assert reconcile.handle_events(replace(ctx, now=lambda: site.kernel.time + late[0]), [report]) == [None]
    assert site.store.get(Node, node.id).state is node.state


@pytest.mark.parametrize(("took", "fails_after"), [(60, 0), (0, 60)])
def test_a_report_that_fails_gives_up_its_turn(site, took, fails_after):
    site.store.write([Agent(id=Owner.HTCONDOR, took=took)])

    class Failing(MeteredStore):
        def list(self, kind, prefix="", *, skip=None):
            if kind is Node:
                site.kernel.run(fails_after)
                raise Unavailable("throttled")
            return super().list(kind, prefix, skip=skip)

    ctx = replace(site.host.context(), store=Failing(site.store), deadline=site.kernel.time + 120)
    assert isinstance(*reconcile.handle_events(ctx, [blank(site)]), Unavailable)
    site.kernel.run(20)
    deliver(site, blank(site, "next"))
    assert not is_silent(site.store.get(Agent, Owner.HTCONDOR), 60, site.kernel.time)
