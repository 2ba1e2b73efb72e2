"""Which budgets and accounts' caps were in force when, and what the judge's books have on each."""

from functools import cache
from typing import NamedTuple

from nodetide.model.budget import WhenSpent
from nodetide.model.node import Node
from tests.simulation.money import calendars
from tests.simulation.money.books import Range
from tests.simulation.money.tariffs import MILLION, in_force


@cache
def is_under(account, parent):
    return f"{account}.".lower().startswith(f"{parent}.".lower())


class Pot(NamedTuple):
    """One budget, as one push has it."""

    budget: object
    zone: str
    templates: frozenset  # Every name that its template has had under a budget. Empty for all.

    @property
    def limit(self):
        return self.budget.limit / MILLION

    @property
    def refuses(self):
        return self.budget.when_spent is not WhenSpent.WARN

    def period(self, moment):
        return calendars.period(self.budget, self.zone, moment)

    def is_in_force(self, moment):
        since, until = self.period(moment)
        return since <= moment < until

    def has_template(self, name):
        return not self.templates or name in self.templates

    def has_account(self, account):
        return not self.budget.account or is_under(account, self.budget.account)

    def covers(self, template, account):
        return self.has_template(template) and self.has_account(account)


class Push(NamedTuple):
    at: float
    pots: dict
    accounts: dict


class Budgets:
    def __init__(self, world, books):
        self.world, self.kernel, self.books, self.pushes = world, world.kernel, books, []

    def pushed(self, templates):
        finance, before = templates.cluster.finance, self.pushes[-1].pots if self.pushes else {}

        def pot(budget):
            kin = [
                one for name, one in before.items() if name == budget.name or budget.template in one.templates
            ]
            names = frozenset({budget.template}).union(*(one.templates for one in kin))
            return Pot(budget, finance.time_zone, names - {""})

        pots = {name: pot(budget) for name, budget in finance.budgets.items()}
        self.pushes.append(Push(self.kernel.time, pots, finance.accounts))

    def since(self, moment):
        return in_force(self.pushes, moment, self.kernel.time)

    def surely(self, pot):
        """The machines that have been all its own, and have never waited for another's job."""
        return [
            entry
            for entry in self.books.entries.values()
            if pot.has_template(entry.machine.template)
            if not pot.budget.account or all(map(pot.has_account, self.books.holders(entry)))
        ]

    def maybe(self, pot):
        return [
            entry
            for entry in self.books.entries.values()
            if pot.has_template(entry.machine.template)
            if not pot.budget.account or any(map(pot.has_account, self.books.holders(entry)))
        ]

    def most_rate(self, pot, since):
        return sum(self.books.rate(entry, since, self.kernel.time).most for entry in self.maybe(pot))

    def spent(self, pot, moment, counted_at=None):
        """By that moment, in its period."""
        return Range(self.least_spent(pot, moment, counted_at), self.most_spent(pot, moment))

    def least_spent(self, pot, moment, counted_at=None):
        """Of the nodes that could be read at `counted_at`."""
        books, (since, until) = self.books, pot.period(moment)
        counted_at = moment if counted_at is None else counted_at
        known = [entry for entry in self.surely(pot) if entry.recorded_at <= counted_at]
        known = [entry for entry in known if (Node, entry.machine.node_id) not in self.world.set_aside]
        return sum(books.cost(entry, since, min(until, moment, counted_at)).least for entry in known)

    def most_spent(self, pot, moment):
        since, until = pot.period(moment)
        return sum(self.books.cost(entry, since, min(until, moment)).most for entry in self.maybe(pot))
