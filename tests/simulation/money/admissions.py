"""P8, and P4 for accounts: what was launched fitted what was left when it was admitted."""

import re
from dataclasses import dataclass, field

from nodetide.model.machine import Tag
from nodetide.model.request import Request
from nodetide.model.template import HOUR
from tests.simulation.host import TICK
from tests.simulation.kernel import NEVER
from tests.simulation.money.budgets import is_under
from tests.simulation.oracle import STALL, require

OLDEST_COUNT = 3 * TICK + STALL  # The manual's three passes, and the life of the function that counted.
SLACK = 1e-3


@dataclass
class Room:
    """What one limit had left, at the most. `measure` is what a machine takes of it, from its price."""

    promise: str
    what: str
    left: float
    counts: object
    measure: object


@dataclass(eq=False)
class Admitted:
    attempt: object
    account: str
    began: float
    at: float
    rooms: list  # For each push that the function may have read, the rooms under it.
    settled_at: float = NEVER
    taken: list = field(default_factory=list)


class Admissions:
    def __init__(self, world, money):
        self.world, self.kernel, self.tally = world, world.kernel, world.oracle.tally
        self.books, self.budgets, self.tariffs = money.books, money.budgets, money.tariffs
        self.counted_at = []  # When each count was stored, and when its function began.
        self._all = {}  # By token, in order.
        self._restarts = {}  # By node id.

    def admitted(self, attempt, account, began):
        """An attempt is stored for the first time."""
        pushes = self.budgets.since(began)
        rooms = [[*self._rooms(push, attempt.template, account, began)] for push in pushes]
        self._all[attempt.token] = admitted = Admitted(attempt, account, began, self.kernel.time, rooms)
        self._restarts |= dict.fromkeys(attempt.nodes, admitted)

    def settled(self, attempt):
        if admitted := self._all.get(attempt.token):
            admitted.settled_at = min(admitted.settled_at, self.kernel.time)

    def _rooms(self, push, template, account, began):
        now, entries = self.kernel.time, self.books.entries.values()
        for pot in push.pots.values():
            if pot.refuses and pot.covers(template, account) and all(map(pot.is_in_force, (began, now))):
                spent = min(self.budgets.least_spent(pot, at, self._count_at(began)) for at in (began, now))
                rate = sum(self._rate(one, began) for one in self.budgets.surely(pot) if _is_held(one, began))
                left = max(0, pot.limit - spent) * HOUR / pot.budget.reserve - rate
                what = f'budget "{pot.budget.name}", with {spent:.2f} of {pot.limit:.2f} spent'
                yield Room("P8", what, left, pot.covers, lambda machine, price: price)
        for name, caps in push.accounts.items():
            if not is_under(account, name):
                continue
            own = [
                entry.machine
                for entry in entries
                if _is_held(entry, began) and all(is_under(one, name) for one in self.books.holders(entry))
                if self.books.was_in_use(entry, max(began, entry.started_at))
            ]
            for cap, most, measure in (
                ("maxMachines", caps.max_machines, lambda machine, _: 1),
                ("maxVcpus", caps.max_vcpus, lambda machine, _: machine.choice.vcpus),
            ):
                if most is not None:
                    left = most - sum(measure(machine, 0) for machine in own)
                    yield Room("P4", f"{cap} of {name}", left, lambda _, a, n=name: is_under(a, n), measure)

    def _count_at(self, began):
        """A time before the reads of any count that a function, which began then, may go by."""
        last = max((n for n, (at, _) in enumerate(self.counted_at) if at <= began), default=0)
        oldest = min((since for _, since in self.counted_at[last:]), default=0.0)
        return max(min(oldest, began), began - OLDEST_COUNT)

    def _rate(self, entry, began):
        """Its room was held from its admission, which came before this one."""
        now = self.kernel.time
        return self.books.rate(entry, min(now, max(began, entry.started_at + 1)), now).least

    def launched(self, machine):
        self._take(self._all[machine.tags[Tag.TOKEN]], machine, 0.0)

    def restarted(self, machine):
        if admitted := self._restarts.get(machine.node_id):
            entry = self.books.entries[machine.node_id]
            stopped = self.books.rate(entry, admitted.at, self.kernel.time).least
            self._take(admitted, machine, stopped)
            self.tally["money: restarts under a limit"] += any(admitted.rooms)

    def _take(self, admitted, machine, charged_already):
        """It takes room from its own admission, and from each that came while its call was on its way."""
        self.books.started(machine, admitted.account, admitted.began, admitted.attempt.choices)
        if machine in admitted.taken or self.world.oracle.table_lost:
            return
        admitted.taken.append(machine)
        prices = self.tariffs.quoted(machine.template, machine.choice, admitted.began, admitted.at)
        is_budgeted = all(any(room.promise == "P8" for room in rooms) for rooms in admitted.rooms)
        is_priced = any(price is not None for price in prices)
        require(is_priced or not is_budgeted, "P8", f"{machine.id} has no known price, under a budget")
        self.tally["money: launches under a budget"] += is_budgeted
        price = max(0.0, min(price or 0.0 for price in prices) - charged_already)
        order = list(self._all.values())
        for other in order[order.index(admitted) :][: 1 if machine.late else None]:
            for room in (room for rooms in other.rooms for room in rooms):
                if room.counts(machine.template, admitted.account):
                    room.left -= room.measure(machine, price)
            short = [next((room for room in rooms if room.left < -SLACK), None) for rooms in other.rooms]
            if all(short):
                over = f"{-short[0].left:.2f} too much for {short[0].what}"
                require(False, short[0].promise, f"{other.attempt.id} was admitted, and is {over}")

    def refused(self, request, began):
        """Whatever limit a request is told of must be its own."""
        pushes = self.budgets.since(0)
        if named := re.search(r'budget "([^"]+)"', request.message):
            pots = [push.pots[named[1]] for push in pushes if named[1] in push.pots]
            is_own = any(pot.refuses and pot.has_account(request.account) for pot in pots)
            require(is_own, "P8", f"{request.id} of {request.account} is refused: {request.message}")
            why = "an unknown price" if "without its price" in request.message else "a budget"
            self.tally[f"money: requests cut short by {why}"] += 1
            is_excused = request.application or self.world.set_aside or self._waited_for_count(request, began)
            if why == "a budget" and not is_excused:
                self._check_need(request, named[1], began)
        elif named := re.search(r'of account "([^"]+)"', request.message):
            is_own = is_under(request.account, named[1])
            require(is_own, "P4", f"{request.id} of {request.account} is refused: {request.message}")
            self.tally["money: requests cut short by an account's cap"] += 1

    def _waited_for_count(self, request, began):
        """One that runs out of time is told what its last try met, which may be a pass ago."""
        has_waited = re.search("ran out: .* is yet to be counted", request.message)
        return has_waited and began < self.world.money.overshoot.surely_counted_at() + 2 * TICK

    def _check_need(self, request, name, began):
        """The budget must be short of the least that would do, if all it may count is at its dearest."""
        world, now = self.world, self.kernel.time
        is_starting = any(
            one.execution and one.execution.held for one in world.store.tables[Request].values()
        )
        if is_starting or world.oracle.table_lost:
            return
        dearest, short = self.tariffs.dearest(), False
        needed = request.groups[0].total if request.together and not request.attempts else 1
        age = now - self._count_at(began)  # It stands in for a shorter reserve.
        for pot in (push.pots[name] for push in self.budgets.since(began) if name in push.pots):
            held = sum(
                one.attempt.held.machines
                for one in self._all.values()
                if one.settled_at >= began and pot.covers(one.attempt.template, one.account)
            )
            rate = dearest * (held + needed) + sum(
                self.books.reserved(one, began) for one in self.budgets.maybe(pot)
            )
            spent = max(self.budgets.most_spent(pot, at) for at in (began, now))
            carried = self.budgets.most_rate(pot, began - OLDEST_COUNT) * OLDEST_COUNT
            short |= spent + (carried + rate * max(pot.budget.reserve, age)) / HOUR >= pot.limit
        require(short, "service", f"{request.id} could be paid for, and is refused: {request.message}")
        self.tally["money: refusals checked"] += 1

    def may_bind(self, ask):
        """Whether any limit has ever been this request's own. Its fallback may be of any template."""
        return any(
            any(pot.refuses and pot.has_account(ask.account) for pot in push.pots.values())
            or any(is_under(ask.account, name) for name in push.accounts)
            for push in self.budgets.pushes
        )


def _is_held(entry, began):
    """An attempt is given up if its machine stays hidden for too long, and then nothing holds its room."""
    return not entry.machine.late or entry.recorded_at <= began
