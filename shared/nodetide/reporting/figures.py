"""The figures of a report, which the page, the CSV, the JSON and the summary all show."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from nodetide.model.machine import Market
from nodetide.model.sequences import grouped
from nodetide.model.status import BudgetStatus
from nodetide.model.template import DAY
from nodetide.reporting.lives import RUNNING, Use
from nodetide.reporting.prices import ListedPrice

FORECAST_DAYS = 30


class Window(NamedTuple):
    since: float
    until: float


def _by_use() -> dict[Use, float]:
    return dict.fromkeys(Use, 0.0)


@dataclass
class Row:
    """The machines of one template, account, type and market."""

    template: str
    account: str
    machine_type: str
    market: Market
    machines: int = 0
    hours: dict[Use, float] = field(default_factory=_by_use)
    unpriced: dict[Use, float] = field(default_factory=_by_use)  # Those of the hours that have no price.
    costs: dict[Use, float] = field(default_factory=_by_use)
    sources: set[str] = field(default_factory=set)  # Of the prices of its running hours.

    def add(self, use: Use, hours: float, price: ListedPrice | None) -> None:
        self.hours[use] += hours
        if price is None:
            self.unpriced[use] += hours
        else:
            self.costs[use] += hours * price.amount
            if use is not Use.STOPPED:
                self.sources.add(price.source)


Rows = dict[tuple[str, str, str, Market], Row]


class Sum(NamedTuple):
    """Hours, and the cost of those that have a price."""

    hours: float
    unpriced: float
    cost: float | None  # None if there are hours, and none has a price.


def total(rows: Iterable[Row], uses: Sequence[Use] = ()) -> Sum:
    """With no uses, the hours are those of running machines, and the cost has stopped ones' volumes too."""
    hours = unpriced = cost = 0.0
    for row in rows:
        hours += sum(row.hours[use] for use in uses or RUNNING)
        unpriced += sum(row.unpriced[use] for use in uses or RUNNING)
        cost += sum(row.costs[use] for use in uses or Use)
    return Sum(hours, unpriced, None if unpriced and unpriced == hours and not cost else cost)


def mean_price(rows: Sequence[Row]) -> ListedPrice | None:
    """Of a running hour."""
    hours, unpriced, cost = total(rows, RUNNING)
    if cost is None or hours <= unpriced:
        return None
    sources = sorted({source for row in rows for source in row.sources})
    return ListedPrice(round(cost / (hours - unpriced), 6), "; ".join(sources))


def ranked(rows: Iterable[Row], key: Callable[[Row], str]) -> list[tuple[str, list[Row]]]:
    """In groups, dearest first, and by hours where no cost is known."""

    def rank(group: tuple[str, list[Row]]) -> tuple[float, float, str]:
        whole = total(group[1])
        return -(whole.cost or 0), -whole.hours, group[0]

    return sorted(grouped(rows, key).items(), key=rank)


class FleetSize(NamedTuple):
    """The mean number of machines in each step. The first and last steps may be shorter."""

    edges: list[float]
    step: float
    machines: dict[Use, list[float]]
    peak: int


class Boots(NamedTuple):
    """Seconds from asking the cloud to ready."""

    template: str
    is_restart: bool
    seconds: list[float]  # In order.

    def percentile(self, percent: int) -> float:
        return self.seconds[max(0, -(-len(self.seconds) * percent // 100) - 1)]


@dataclass
class Failure:
    reason: str
    code: str = ""  # The cloud's, for a refusal.
    templates: Counter[str] = field(default_factory=Counter)
    last_at: float = 0.0
    last_message: str = ""
    rows: Rows = field(default_factory=dict)  # The runs that ended this way, within the window.

    @property
    def count(self) -> int:
        return self.templates.total()

    @property
    def spent(self) -> Sum:
        return total(self.rows.values())


class UnmatchedPrice(NamedTuple):
    """A row of the price list that is for no template, and for no machine of the report."""

    source: str
    template: str
    machine_type: str
    suggestion: str


class Figures(NamedTuple):
    window: Window
    made_at: float
    template: str | None
    currency: str
    rows: list[Row]
    accounts: list[Row]  # By who pays, where `rows` go by who asked. Only the account of each is set.
    present: list[Row]  # The next hour, if nothing changed: so hours are machines, and cost is a rate.
    fleet: FleetSize
    boots: list[Boots]
    failed: list[Failure]
    refused: list[Failure]
    cut: int  # Machines whose earliest hours are no longer on record.
    is_what_if: bool = False  # A price list stands in for what was charged.
    unmatched_prices: Sequence[UnmatchedPrice] = ()
    zone: str = "UTC"
    budgets: Sequence[BudgetStatus] = ()  # As they are now, whatever the window.

    @property
    def forecast(self) -> Sum:
        """Of FORECAST_DAYS at the pace of the window."""
        hours, unpriced, cost = total(self.rows)
        times = FORECAST_DAYS * DAY / (self.window.until - self.window.since)
        return Sum(hours * times, unpriced * times, cost and cost * times)

    @property
    def machines(self) -> int:
        return sum(row.machines for row in self.rows)
