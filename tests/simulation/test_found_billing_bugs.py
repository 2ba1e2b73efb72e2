"""Machines whose charges a seed once showed to differ from the judge's books."""

import pytest

from nodetide.model.machine import Machine, MachineState
from nodetide.model.record import changed
from nodetide.model.template import HOUR, MINUTE, Catalog
from nodetide.rules.money import metering
from tests.scenarios.capacity.site import Site, template
from tests.scenarios.money.support import finance, priced
from tests.simulation.money.books import Books
from tests.simulation.money.tariffs import MILLION, Tariffs


def test_a_machine_is_billed_from_its_launch_though_it_was_restarted_before_it_was_recorded():
    """Seeds 8311 and 18819."""
    with Site() as site:
        site.offer(priced())
        site.host.ticking, site.cloud.on_event = set(), lambda *_: None

        def bounced(parameters):
            answer = launch(parameters)
            [machine] = site.launched()
            for state in (MachineState.STOPPED, MachineState.RUNNING):
                site.kernel.sleep(5)
                site.cloud.enter(machine, state)
            return changed(answer, machines=(machine.story[-1][1],))

        launch, site.cloud.launch = site.cloud.launch, bounced
        site.admin.request("t", 1)
        site.run(30)
        [machine] = site.launched()
        assert site.node_of(machine).bill.charges[0].at == round(machine.launched_at)


@pytest.mark.parametrize("of_a_job", [{"ends_at": 900}, {"needs_address": False}])
def test_a_job_is_not_billed_for_its_wait_in_the_queue(of_a_job):
    assert metering.first_start(Machine(id="7", launched_at=100, started_at=300, **of_a_job)) == 300


def test_a_machine_keeps_its_discount_while_the_catalog_is_unreadable():
    """Seed 13674."""
    with Site() as site:
        tariffs = Tariffs(site)
        site.cloud.prices = tariffs.prices
        site.set_traits(quotes=True)
        site.offer(template(), finance=finance(discount=50))
        site.run(2 * MINUTE)
        site.get("t", 1)
        [machine] = site.launched()
        [charge] = site.node_of(machine).bill.charges
        assert charge.rate == 19.8 * MILLION
        site.store.garble(Catalog, "current")
        site.run(2 * MINUTE)
        assert site.node_of(machine).bill.charges == (charge,)


class Audited(Site):
    """It has one machine, which costs 1 a second while it runs. No event tells of it."""

    def begin(self):
        self.offer(changed(priced(price=HOUR), stopped_price=0.0))
        self.get("t", 1)
        [self.machine] = self.launched()
        self.host.ticking, self.cloud.on_event = set(), lambda *_: None
        tariffs = Tariffs(self)
        tariffs.pushed(self.templates)
        self.books = Books(self, tariffs)
        self.books.started(self.machine, "default", self.machine.launched_at, ())
        self.books.stored(self.node_of(self.machine), self.now)

    def lasts(self, state, seconds):
        self.cloud.enter(self.machine, state)
        self.run(seconds)

    def show(self, state):
        self.books.stored(self.node_of(self.machine).with_machine(state=state), self.now)

    def cost(self, since, until):
        return self.books.cost(self.books.entries[self.machine.node_id], since + 1, until - 1)


@pytest.mark.parametrize(("lag", "least"), [(22, 0), (52, 50)])
def test_a_stop_that_a_lagging_read_shows_may_be_billed_past_its_end(lag, least):
    """Seed 2149."""
    with Audited() as site:
        site.begin()
        site.lasts(MachineState.STOPPED, 30)
        site.lasts(MachineState.RUNNING, lag)
        site.show(MachineState.STOPPED)
        assert site.cost(site.now - lag, site.now) == pytest.approx((least, lag - 2))


@pytest.mark.parametrize(("is_seen", "most"), [(False, 98), (True, 0)])
def test_a_run_between_two_reads_may_be_billed_until_the_last_halt(is_seen, most):
    """Seed 15830."""
    with Audited() as site:
        site.begin()
        site.lasts(MachineState.STOPPED, MINUTE)
        site.show(MachineState.STOPPED)
        site.run(MINUTE)
        site.lasts(MachineState.RUNNING, MINUTE)
        if is_seen:
            site.show(MachineState.RUNNING)
        site.lasts(MachineState.STOPPED, 0)
        if is_seen:
            site.show(MachineState.STOPPED)
        site.run(100)
        site.lasts(MachineState.TERMINATED, 0)
        site.show(MachineState.TERMINATED)
        assert site.cost(site.now - 100, site.now) == pytest.approx((0, most))


@pytest.mark.parametrize(("queued", "most"), [(True, 98), (False, 0)])
def test_a_late_write_of_a_queued_machine_is_no_sight_of_its_run(queued, most):
    """Seed 22947."""
    with Audited() as site:
        site.begin()
        site.books.entries[site.machine.node_id].shown.clear()
        site.run(MINUTE)
        site.books.stored(site.node_of(site.machine).with_machine(queued=queued), site.now)
        site.run(MINUTE)
        site.lasts(MachineState.STOPPED, 0)
        if not queued:
            site.show(MachineState.STOPPED)
        site.run(100)
        site.lasts(MachineState.TERMINATED, 0)
        site.show(MachineState.TERMINATED)
        assert site.cost(site.now - 100, site.now) == pytest.approx((0, most))
