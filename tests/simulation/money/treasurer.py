"""Who draws a seed's prices, accounts and budgets, and changes them while they are in use."""

import contextlib

from nodetide.model.budget import AccountCaps, Budget, Finance, Period, WhenSpent
from nodetide.model.errors import Unreadable
from nodetide.model.machine import Market
from nodetide.model.record import changed
from nodetide.model.template import HOUR
from tests.simulation.cloud import VCPUS
from tests.simulation.money.tariffs import A_SMALL_MACHINE, MILLION, VOLUMES, list_price

ACCOUNTS = ("default", "physics", "physics", "physics.theory", "Chemistry")
AMPLE = 10**9 * MILLION


class Treasurer:
    def __init__(self, world, tariffs, zone):
        self.world, self.rng, self.kernel, self.tariffs = world, world.rng, world.kernel, tariffs
        self.zone, self.retired = zone, False
        if self.rng.random() < 0.8:
            world.cloud.prices = tariffs.prices
            world.set_traits(quotes=True)
            tariffs.unlisted = set(self.rng.sample(sorted(VCPUS), self.rng.choice((0, 0, 0, 1))))

    def account(self):
        return self.rng.choice(ACCOUNTS)

    def priced(self, template):
        rng, can_fetch = self.rng, self.world.cloud.traits.quotes
        how = rng.choice(("by type", "by type", "by type", "flat", "in part", *["not"] * (1 + 4 * can_fetch)))
        types = {"by type": VCPUS, "in part": ("small", "large")}.get(how, ())
        prices = {name: {market: list_price(name, market) * 1.25 for market in Market} for name in types}
        prices = {"": dict.fromkeys(Market, A_SMALL_MACHINE)} if how == "flat" else prices
        return changed(template, prices=prices, stopped_price=rng.choice((None, 2 * VOLUMES)))

    def finance(self, names):
        rng = self.rng
        count = rng.choice((1, 2, 2, 3) if self.world.clusters else (0, 1, 1, 2, 2, 3))
        budgets = [self._budget(f"b{number}", names) for number in range(count)]
        # A job may need two machines, of any type.
        caps = {
            name: AccountCaps(**rng.choice(({"max_machines": rng.choice((2, 4))}, {"max_vcpus": 16})))
            for name in ("physics", "physics.theory", "chemistry")
            if rng.random() < 0.25
        }
        return Finance(
            time_zone=self.zone,
            discount=rng.choice((0, 12)),
            accounts=caps,
            budgets={budget.name: budget for budget in budgets},
        )

    def _budget(self, name, templates):
        """It pays for a few machines through its reserve, and for a few of their minutes."""
        rng, now = self.rng, self.kernel.time
        reserve, period = rng.choice((60, 60, 60, 120, 300, HOUR)), rng.choice(list(Period))
        limit = A_SMALL_MACHINE * (reserve * rng.choice((2, 4, 8)) + rng.choice((0, 200, 600, 2000))) / HOUR
        dates = {
            "since": round(now + rng.choice((-HOUR, -HOUR, 200))),
            "until": rng.choice((None, round(now + 500), round(now + 100 * HOUR))),
        }
        # Under an agent the hard part is one account's budget, on machines that all accounts share.
        accounts = ("", "physics", "physics", "chemistry", "default", *["", ""] * (not self.world.clusters))
        return Budget(
            name=name,
            limit=round(limit * MILLION),
            period=period,
            account=rng.choice(accounts),
            template=rng.choice(("", "", rng.choice(list(templates)))),
            reserve=reserve,
            when_spent=rng.choice((*WhenSpent, WhenSpent.DRAIN, WhenSpent.TERMINATE)),
            **(dates if period is Period.TOTAL else {}),
        )

    def live(self):
        world, rng = self.world, self.rng
        while world.busy:
            self._move_the_market()
            self.kernel.sleep(rng.uniform(40, 160))
            if world.busy and rng.random() < 0.4 and not world.oracle.table_lost:
                with contextlib.suppress(Unreadable) if world.set_aside else contextlib.nullcontext():
                    rng.choice((self._move_a_limit, self._move_a_limit, self._add_a_budget, self._reprice))()

    def _move_the_market(self):
        rng, tariffs = self.rng, self.tariffs
        for key in tariffs.spot if rng.random() < 0.4 else ():
            tariffs.spot[key] = round(tariffs.spot[key] * rng.choice((0.7, 1.3, 2)), 2)
        if rng.random() < 0.1 and not self.world.calm:
            tariffs.down_until = self.kernel.time + rng.uniform(60, 300)

    def _push(self, what, templates=(), **fields):
        finance = changed(self.world.templates.cluster.finance, **fields)
        self.world.site_templates.refinance(finance, templates)
        self.kernel.note(f"{what.upper()}: {finance}")
        self.world.oracle.tally[f"money: {what}"] += 1

    def _move_a_limit(self):
        if budgets := self.world.templates.cluster.finance.budgets:
            old, factor = self.rng.choice(list(budgets.values())), self.rng.choice((0.2, 0.5, 2, 5))
            new = changed(old, limit=round(old.limit * factor))
            self._push(f"limits {'raised' if factor > 1 else 'lowered'}", budgets=budgets | {new.name: new})

    def _add_a_budget(self):
        templates = self.world.templates
        new = self._budget(f"b{self.world.token()[:4]}", templates.templates)
        self._push("budgets added midway", budgets=templates.cluster.finance.budgets | {new.name: new})

    def _reprice(self):
        old, factor = (
            self.rng.choice(list(self.world.templates.templates.values())),
            self.rng.choice((0.5, 2)),
        )
        if not old.prices:
            self._push("discounts changed", discount=self.rng.choice((0, 12, 40)))
            return
        prices = {name: {key: a * factor for key, a in one.items()} for name, one in old.prices.items()}
        self._push("prices changed by a push", [changed(old, prices=prices)])

    def pay_for_everything(self):
        """The limits are raised, and a template whose price may be unknown is given one."""
        templates, flat = self.world.templates, {"": dict.fromkeys(Market, A_SMALL_MACHINE)}
        budgets = {name: changed(one, limit=AMPLE) for name, one in templates.cluster.finance.budgets.items()}
        priced = [changed(one, prices=flat | one.prices) for one in templates.templates.values()]
        finance = changed(templates.cluster.finance, budgets=budgets)
        if len(self.world.site_templates.shares) > 1:  # One user's machines could fill a cap for ever.
            finance = changed(finance, accounts={})
        self.world.site_templates.refinance(finance, priced)
