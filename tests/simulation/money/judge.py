"""Money in a seed: its treasurer, its books, and what tells each check of what happens."""

from functools import partial

from nodetide.model.budget import Spend
from nodetide.model.node import Node
from nodetide.model.price_sheet import PriceSheet
from nodetide.model.request import Attempt, Request
from nodetide.model.template import MINUTE
from tests.simulation.host import TICK
from tests.simulation.money.admissions import Admissions
from tests.simulation.money.books import Books
from tests.simulation.money.budgets import Budgets
from tests.simulation.money.overshoot import TO_DRAIN, Overshoot
from tests.simulation.money.tariffs import Tariffs
from tests.simulation.money.totals import Totals
from tests.simulation.money.treasurer import Treasurer
from tests.simulation.oracle import STALL

LOOKS_EVERY = 20


def has_money(seed):
    return seed % 11 in (1, 4, 6, 9)


class Money:
    def __init__(self, world, zone):
        self.world, self.kernel = world, world.kernel
        self.tariffs = Tariffs(world)
        self.treasurer = Treasurer(world, self.tariffs, zone)
        self.books = Books(world, self.tariffs)
        self.budgets = Budgets(world, self.books)
        self.admissions = Admissions(world, self)
        self.overshoot = Overshoot(world, self)
        self.totals = Totals(world, self)
        self.retired = False
        world.host.on_sound_pass = self._counted
        self._watch(world.store, world.cloud)
        world.oracle.tally["seeds with money"] = 1

    def _watch(self, store, cloud):
        write, launched, restarted = store.write, cloud.on_launch, cloud.on_restart

        def watched(put=(), delete=()):
            before = [store.tables[type(record)].get(record.id) for record in put]
            write(put, delete)
            # A restart's attempt is judged by the books as they were before it.
            for old, new in sorted(zip(before, put, strict=True), key=lambda pair: isinstance(pair[1], Node)):
                self._stored(old, new)

        def on_launch(machines):
            for machine in machines:
                self.admissions.launched(machine)
            launched(machines)

        store.write, cloud.on_launch = watched, on_launch
        cloud.on_restart = lambda machine: self.admissions.restarted(machine) or restarted(machine)

    def _stored(self, old, new):
        began = self.kernel.began
        if isinstance(new, Node):
            self.books.stored(new, began)
        elif isinstance(new, Attempt) and old is None:
            ask = self.world.oracle.asks.get(new.request)
            self.admissions.admitted(new, ask.account if ask and not ask.by_agent else new.account, began)
        elif isinstance(new, Attempt) and new.ended_at:
            self.admissions.settled(new)
        elif isinstance(new, Request) and new.halted and not (old and old.halted):
            self.admissions.refused(new, began)
        elif isinstance(new, Spend):
            self.admissions.counted_at.append((self.kernel.time, began))
        elif isinstance(new, PriceSheet):
            self.tariffs.stored(new)

    def _counted(self, began):
        if not self.world.oracle.table_lost:
            self.overshoot.counted(self.totals.check_spent(began), began)

    def live(self):
        for cluster in self.world.clusters.values():
            cluster.batch.before_start = partial(self.overshoot.job_starts, cluster.batch)
        while not self.retired:
            self.overshoot.watch()
            self.kernel.sleep(LOOKS_EVERY)

    def outlast_the_budgets(self):
        """With no more faults, what is spent stays so for long enough to take effect. Then money comes."""
        world = self.world
        if not world.oracle.table_lost:
            self.totals.note_the_past()
        self.kernel.run(TICK)
        if any(pot.refuses for pot, _ in self.overshoot.spent_at):
            self.kernel.run(STALL + TICK + TO_DRAIN)
        if world.templates.cluster.finance.budgets or world.templates.cluster.finance.accounts:
            self.treasurer.pay_for_everything()

    def keeps_nodes_for(self):
        """An account's budget keeps an agent's nodes in the table until their jobs are sure to be known."""
        return 25 * MINUTE if any(pot.budget.account for pot in self.budgets.pushes[-1].pots.values()) else 0

    def close_the_books(self):
        self.world.host.ticking = {"pass"}
        self.kernel.run(TICK + 5)
        self.totals.check_all()

    def pushed(self, templates):
        self.tariffs.pushed(templates)
        self.budgets.pushed(templates)
