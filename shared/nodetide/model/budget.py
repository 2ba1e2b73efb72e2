"""Budgets and accounts' caps as they are pushed, and what has been counted against the budgets."""

from enum import StrEnum
from typing import ClassVar, NamedTuple

from nodetide.model.record import Record, Value


class Period(StrEnum):
    DAY = "day"
    WEEK = "week"  # From Monday.
    MONTH = "month"
    TOTAL = "total"


class WhenSpent(StrEnum):
    WARN = "warn"
    DRAIN = "drain"
    TERMINATE = "terminate"


def is_within(account: str, parent: str) -> bool:
    """Slurm and HTCondor ignore the case of an account's name, and HTCondor names a subgroup with a dot."""
    account, parent = account.casefold(), parent.casefold()
    return account == parent or account.startswith(f"{parent}.")


class Budget(Value, frozen=True, kw_only=True):
    name: str
    limit: int  # In millionths.
    period: Period
    since: float | None = None  # These two bound a total.
    until: float | None = None
    account: str = ""  # Empty for all.
    template: str = ""
    former_templates: tuple[str, ...] = ()  # Earlier names of `template`, whose machines count too.
    reserve: float = 3600.0
    when_spent: WhenSpent = WhenSpent.DRAIN
    alert_at: tuple[float, ...] = (100.0,)  # Percentages of the limit, in rising order.

    @property
    def refuses(self) -> bool:
        return self.when_spent is not WhenSpent.WARN

    def has_template(self, template: str) -> bool:
        return self.template in ("", template) or template in self.former_templates

    def has_account(self, account: str) -> bool:
        """The empty account is the site itself, which only budgets for all accounts count."""
        return not self.account or is_within(account, self.account)

    def covers(self, template: str, account: str) -> bool:
        return self.has_template(template) and self.has_account(account)


class AccountCaps(Value, frozen=True, kw_only=True):
    max_machines: int | None = None
    max_vcpus: int | None = None


class Finance(Value, frozen=True, kw_only=True):
    """What the top of a templates file says about money."""

    currency: str = "USD"
    time_zone: str = "UTC"
    discount: float = 0.0  # A percentage off the prices that are fetched.
    accounts: dict[str, AccountCaps] = {}
    budgets: dict[str, Budget] = {}

    @property
    def limits_accounts(self) -> bool:
        """Whether one account may be refused what another is given."""
        return bool(self.accounts) or any(one.account and one.refuses for one in self.budgets.values())


class Standing(Value, frozen=True, kw_only=True):
    """One budget's period, as of its Spend's time."""

    since: float
    until: float | None
    spent: int = 0
    rate: int = 0  # What it was being charged for an hour.
    unpriced: int = 0  # Its machines that are being charged a price that is not known.
    unpriced_hours: float = 0.0  # Of the period so far. `spent` lacks what they cost.
    unread: int = 0  # The parts of `spent` and of `rate` that stand for unreadable nodes.
    unread_rate: int = 0
    is_estimate: bool = False  # It is an earlier count, with what machines have cost their payers since.
    # The time and `spent` of the period's first count, or of the last that found nothing spent.
    began: tuple[int, int] | None = None


class Alert(NamedTuple):
    """The highest of a budget's thresholds that has been reached."""

    since: float  # The start of the period.
    percent: float
    at: float


class Spend(Record, frozen=True, kw_only=True):
    """It is kept only while there are budgets."""

    kind: ClassVar[str] = "spend"

    id: str = "current"
    at: float = 0.0
    budgets: dict[str, Standing] = {}  # By basis, which rules/money/standings.py gives.
    pushed_at: float = 0.0  # When a push last counted.
    dearest: int = 0  # The most that any one node was being charged for an hour.
    unread: tuple[str, ...] = ()  # The nodes that were unreadable,
    unread_alive: int = 0  # and how many of their machines the cloud had.
    trouble: str = ""  # Why some budget is estimated, or is yet to be counted.


class LedgerPart(Record, frozen=True, kw_only=True):
    """A piece of the packed form of model/ledger.py's Ledger. Its id is its number."""

    kind: ClassVar[str] = "ledger"

    data: bytes = b""
