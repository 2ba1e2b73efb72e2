"""What machines cost: the cloud's price list, its service, and what the stack has been told when."""

from collections import defaultdict
from typing import NamedTuple

from nodetide.model.errors import Unavailable
from nodetide.model.machine import Market
from nodetide.model.price_sheet import Quote
from tests.simulation.cloud import VCPUS, ZONES
from tests.simulation.kernel import NEVER

# For an hour. They are this high so that a second of a small machine is a cent.
A_SMALL_MACHINE = 36.0
VOLUMES = 3.6
MILLION = 10**6


def list_price(machine_type, market):
    return A_SMALL_MACHINE * VCPUS[machine_type] / 2 / (3 if market == Market.SPOT else 1)


class Rates(NamedTuple):
    """Each is None if it is not known."""

    running: float | None
    stopped: float | None


class Told(NamedTuple):
    """All that the stack could know of one template's prices, from one moment on."""

    at: float
    template: object
    discount: float
    fetched: dict  # By part, type and zone.
    is_pushed: bool  # Otherwise the template has been removed, and its machines may keep their price.

    def rates(self, choice):
        def fetched(part, zone=""):
            amount = self.fetched.get((part, choice.machine_type, zone))
            return amount and amount * (1 - self.discount / 100)

        volumes = self.template.stopped_price
        volumes = fetched("volumes") if volumes is None else volumes
        typed = self.template.prices.get(choice.machine_type) or self.template.prices.get("", {})
        if choice.market in typed:
            return Rates(typed[choice.market], volumes)
        machine = fetched(choice.market, choice.zone if choice.market is Market.SPOT else "")
        return Rates(None, None) if None in (machine, volumes) else Rates(machine + volumes, volumes)


class Tariffs:
    def __init__(self, world):
        self.world, self.kernel = world, world.kernel
        self.spot = {(name, zone): list_price(name, Market.SPOT) for name in VCPUS for zone in ZONES}
        self.unlisted = set()  # Types.
        self.down_until = 0.0
        self.told = defaultdict(list)  # By template.
        self.asked_at = {}  # By template and part.
        self._lost = {}  # By template.
        self._answers = defaultdict(dict)  # By process and template.

    def prices(self, template, part, types, currency):
        """The provider's method."""
        self.asked_at[template.name, part] = self.kernel.time
        if self.kernel.time < self.down_until:
            self.world.oracle.tally["money: calls that the price service failed"] += 1
            raise Unavailable("the price service does not answer")
        found = {name: self._listed(part, name) for name in types if name not in self.unlisted}
        self._answers[self.kernel.process, template.name] |= {
            (part, name, zone): amount for name in found for zone, amount in found[name].items()
        }
        return Quote(amounts={n: {z: round(a * MILLION) for z, a in found[n].items()} for n in found})

    def _listed(self, part, name):
        if part == Market.SPOT:
            return {zone: self.spot[name, zone] for zone in ZONES}
        return {"": VOLUMES if part == "volumes" else list_price(name, Market.ON_DEMAND)}

    def stored(self, sheet):
        """Of what the running process was told, it has kept this much: replies get lost, and types unused."""
        answers, last = self._answers.pop((self.kernel.process, sheet.id), {}), self.told[sheet.id][-1]
        answers = {
            key: amount for key, amount in answers.items() if _has(sheet, *key) == round(amount * MILLION)
        }
        kept = {(part, name) for part, table in sheet.tables.items() for name in table.amounts}
        fetched = {key: amount for key, amount in (last.fetched | answers).items() if key[:2] in kept}
        if fetched != last.fetched:
            has_moved = any(last.fetched.get(key, amount) != amount for key, amount in answers.items())
            self.world.oracle.tally["money: moves of a spot price fetched"] += has_moved
            self.told[sheet.id].append(last._replace(at=self.kernel.time, fetched=fetched))

    def garbled(self, name):
        """Until they are fetched again, or their record is repaired, it has no fetched prices."""
        last = self.told[name][-1]
        self._lost[name] = last.fetched
        self.told[name].append(last._replace(at=self.kernel.time, fetched={}))

    def repaired(self, name):
        self.told[name].append(self.told[name][-1]._replace(at=self.kernel.time, fetched=self._lost[name]))

    def pushed(self, templates):
        discount = templates.cluster.finance.discount
        for name in {*self.told, *templates.templates}:
            last, template = (self.told[name] or [None])[-1], templates.templates.get(name)
            fetched = last.fetched if last else {}
            told = Told(self.kernel.time, template or last.template, discount, fetched, bool(template))
            self.told[name].append(told)

    def quoted(self, template, choice, since, until):
        """Each price of a running machine that was in force between the two."""
        return [one.rates(choice).running for one in in_force(self.told[template], since, until)]

    def dearest(self):
        """Of all the prices that any template has had."""
        told = [one for versions in self.told.values() for one in versions]
        typed = (amount for one in told for some in one.template.prices.values() for amount in some.values())
        fetched = (amount + 2 * VOLUMES for one in told for amount in one.fetched.values())
        return max((*typed, *fetched), default=0.0)

    def changes(self, machine, since):
        """When each of its prices came into force, from `since` on, and when the next took its place."""
        found = []
        for told in in_force(self.told[machine.template], since, NEVER):
            rates = told.rates(machine.choice)
            if found and (rates == found[-1][2] or rates.running is None):  # It keeps its last price.
                continue
            if found and told.is_pushed:
                found[-1][1] = told.at
            found.append([told.at, NEVER, rates])
        return found


def _has(sheet, part, name, zone):
    return sheet.tables[part].amounts.get(name, {}).get(zone) if part in sheet.tables else None


def in_force(versions, since, until):
    """Of versions in order of their `at`, those that were the latest at any time between the two."""
    first = max((n for n, one in enumerate(versions) if one.at <= since), default=0)
    return [one for one in versions[first:] if one.at <= until]
