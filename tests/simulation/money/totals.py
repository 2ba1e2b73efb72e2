"""What the stack says that things cost, against the judge's books. And P6: a past window never changes."""

from collections import Counter, defaultdict

from nodetide.model.node import Node
from nodetide.model.template import HOUR
from nodetide.reporting import costs, data, gather
from nodetide.reporting.costs import By, CostQuery
from nodetide.reporting.figures import Window
from nodetide.reporting.prices import PriceList
from tests.simulation.money.books import Range
from tests.simulation.money.division import divided
from tests.simulation.money.tariffs import MILLION
from tests.simulation.oracle import STALL, require

SITE = "(site)"
CENT = 0.01


class Totals:
    def __init__(self, world, money):
        self.world, self.kernel, self.tally = world, world.kernel, world.oracle.tally
        self.books, self.budgets = money.books, money.budgets
        self._past = []  # Where a window ends, what it was said to cost, and how much of that was open.

    def _report(self, until):
        window = Window(self.kernel.start - 1, until)
        return data.as_json(gather(self.world.admin, window, PriceList()))

    def _spent(self):
        """What `budgets` says of each that is in force."""
        pots, now = self.budgets.pushes[-1].pots, self.kernel.time
        for status in self.world.admin.budgets() if pots else ():
            if (pot := pots[status.budget.name]).is_in_force(now):
                require(status.standing, "P8", f'a pass has not counted budget "{pot.budget.name}"')
                yield pot, status.standing.spent / MILLION

    def check_spent(self, began):
        """A sound pass, which began then, has just counted. Returns the budgets that it found spent."""
        found, now = [], self.kernel.time
        for pot, spent in self._spent() if self.budgets.pushes[-1].at < began else ():
            carried = self.budgets.most_rate(pot, began) * (now - began) / HOUR  # From the count to now.
            books = self.budgets.spent(pot, now, began) + Range(0, carried)
            _compare(f'budget "{pot.budget.name}"', spent, books)
            self.tally["money: counts of a budget checked"] += 1
            found += [pot] * (spent - carried >= pot.limit and pot.period(began) == pot.period(now))
        return found

    def note_the_past(self):
        """A function that is still at work may have taken the time as long ago as it can live."""
        until = self.kernel.time - STALL
        unsettled = [entry for entry in self.books.entries.values() if not self.books.is_settled(entry)]
        open_ = sum(self.books.cost(entry, 0, until).most for entry in unsettled)
        self._past.append((until, self._report(until)["total"]["cost"] or 0.0, open_, unsettled))

    def check_all(self):
        """When every machine has ended, and every record is in the archive."""
        now, entries = self.kernel.time, self.books.entries.values()
        for until, before, open_, unsettled in self._past:
            open_ = max(open_, sum(self.books.cost(entry, 0, until).most for entry in unsettled))
            after = self._report(until)["total"]["cost"] or 0.0
            is_same = Range(before - open_, before + open_).holds(after)
            require(is_same, "P6", f"a past window cost {before:.2f}, and now costs {after:.2f}")
            self.tally["money: past windows that had to stay just the same"] += bool(before and not open_)
        report, start = self._report(now), self.kernel.start - 1
        books = sum((self.books.cost(entry, 0, now) for entry in entries), Range())
        _compare("the report", total := report["total"]["cost"] or 0.0, books)
        self.tally["money: cost reported"] += round(total)
        self.tally["money: of that, left open by the judge"] += round(books.most - books.least)
        nodes = {one.id: one for one in self.world.final_history() if isinstance(one, Node)}
        by_template = defaultdict(Range)
        for entry in entries:
            by_template[entry.machine.template] += self.books.cost(entry, 0, now)
        for by, books in ((By.TEMPLATE, by_template), (By.ACCOUNT, self._accounts(entries, nodes, start))):
            rows = self._rows(by, start)
            _compare(f"the sum by {by}", sum(rows.values()), Range(total, total))
            for name in sorted({*rows, *books}):
                _compare(f"{by} {name}", rows.get(name, 0.0), books[name])
        _compare("the sum by job", sum(self._rows(By.JOB, start).values()), Range(total, total))
        for pot, spent in self._spent():
            self._check_budget(pot, spent, nodes)

    def _check_budget(self, pot, spent, nodes):
        what, since = (
            f'budget "{pot.budget.name}"',
            max(pot.period(self.kernel.time)[0], self.kernel.start - 1),
        )
        own = [entry for entry in self.books.entries.values() if pot.has_template(entry.machine.template)]
        books = self._accounts(own, nodes, since)
        _compare(what, spent, sum((books[name] for name in books if pot.has_account(name)), Range()))
        rows = (
            row for name in pot.templates or [None] for row in self._rows(By.ACCOUNT, since, name).items()
        )
        listed = sum(cost for name, cost in rows if pot.has_account(name))
        require(abs(spent - listed) < CENT, "totals", f"{what} has {spent:.2f}, and cost has {listed:.2f}")

    def _accounts(self, entries, nodes, since):
        found = defaultdict(Range)
        for entry in entries:
            parts = divided(self.books, entry, nodes.get(entry.machine.node_id), since, self.kernel.time)
            self.tally["money: machines divided between accounts"] += len(parts) > 1
            for account, part in parts.items():
                found[account or SITE] += part
        return found

    def _rows(self, by, since, template=None):
        query = CostQuery(Window(since, self.kernel.time), by, template=template)
        rows = Counter()
        with costs.gather(self.world.admin, query) as found:
            for row in found.rounded(6)[1]:
                rows[row.name] += row.cost or 0.0
        return rows


def _compare(what, amount, books):
    require(books.holds(amount), "totals", f"{what} has {amount:.2f}, and should have {books}")
