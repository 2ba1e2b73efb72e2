"""What an administrator pushes: templates, their policy, and the cluster's own settings."""

import math
from collections.abc import Iterable
from enum import StrEnum
from typing import Any, ClassVar, NamedTuple

from nodetide.model.boot_plan import BootPlan
from nodetide.model.budget import Finance
from nodetide.model.machine import Choice, Market
from nodetide.model.pause import Pause
from nodetide.model.record import Record, Value, changed
from nodetide.model.rollout import Makeup
from nodetide.model.schedule import NO_CAP, CronWindow
from nodetide.model.spares import AUTO, AUTO_IDLE_TIMEOUT

MINUTE = 60.0
HOUR = 60 * MINUTE
DAY = 24 * HOUR
DEFAULT_PROVIDER = "ec2"


class FailedNodes(StrEnum):
    TERMINATE = "terminate"
    REPLACE = "replace"
    KEEP = "keep"


class StrayNodes(StrEnum):
    REPORT = "report"
    TERMINATE = "terminate"


class Outdated(StrEnum):
    KEEP = "keep"
    RETIRE = "retire"


class Fallback(Value, frozen=True, kw_only=True):
    on_demand_after: float | None = None
    templates: tuple[str, ...] = ()


class WarmPool(Value, frozen=True, kw_only=True):
    max_count: int = 0
    max_age: float = DAY


class Policy(Value, frozen=True, kw_only=True):
    request_timeout: float = 30 * MINUTE
    boot_timeout: float = 25 * MINUTE
    call_in: bool = False
    claim_timeout: float = 40 * MINUTE
    settle_time: float = 5 * MINUTE
    failed_nodes: FailedNodes = FailedNodes.TERMINATE
    keep_failed_for: float = HOUR
    stray_nodes: StrayNodes = StrayNodes.REPORT
    scheduler_lost_timeout: float | None = None
    history_retention: float = DAY
    breaker_cooldown: float = 10 * MINUTE
    min_units: int = 0
    spare: int | str = 0  # A number of machines, or AUTO.
    schedule: tuple[CronWindow, ...] = ()
    idle_timeout: float = 15 * MINUTE
    idle_follows_spare: bool = False  # The user gave no idleTimeout, so it is short while `spare` is AUTO.
    drain_timeout: float | None = None
    max_lifetime: float | None = None
    outdated: Outdated = Outdated.KEEP
    disruption_budget: int | str = "10%"  # A number of machines, or a percentage of the template's.
    retire_grace: float = HOUR
    rejoin_timeout: float = 15 * MINUTE
    drain_busy: bool = False
    discount_drained: bool = True
    site_queue_timeout: float = DAY
    drain_ahead: float = 30 * MINUTE
    fallback: Fallback = Fallback()
    warm_pool: WarmPool = WarmPool()

    @property
    def uses_auto(self) -> bool:
        return self.spare == AUTO or any(window.spare == AUTO for window in self.schedule)

    @property
    def may_keep_idle(self) -> bool:
        """Whether at any time it keeps machines that no job needs."""
        return bool(self.min_units or self.spare or any(one.min_units or one.spare for one in self.schedule))

    def at(self, now: float) -> "Policy":
        """With the windows that are open. Where they disagree, the last in the list wins."""
        found = self
        for window in (window for window in self.schedule if window.is_open(now)):
            given = {"min_units": window.min_units, "spare": window.spare}
            found = changed(found, **{name: value for name, value in given.items() if value is not None})
        if self.idle_follows_spare and found.spare == AUTO:
            return changed(found, idle_timeout=AUTO_IDLE_TIMEOUT)
        return found


class Template(Value, frozen=True, kw_only=True):
    name: str
    provider: str = DEFAULT_PROVIDER
    max_units: int | None = None  # maxNumber; None for no limit.
    cap_factor: int = (
        1  # LSF multiplies a weighted fleet's maxNumber by this, and `max_units` is the product.
    )
    weights: dict[str, int] = {}  # Units by machine type; a type that is not here counts 1.
    on_demand_share: float = 1.0  # Of each request's units. The rest is spot.
    spec: dict[str, Any] = {}  # The provider's own settings, such as an Ec2Spec.
    revision: str = ""  # It changes when the machines would.
    makeup: Makeup = Makeup()
    images: tuple[str, ...] = ()  # As its push found them, if it did. Its pool has them as they are now.
    prices: dict[str, dict[Market, float]] = {}  # For one machine-hour, by machine type; "" is any type.
    stopped_price: float | None = None  # Of one machine's volumes, for an hour.
    policy: Policy = Policy()
    attributes: dict[str, tuple[str, str]] = {}  # As written. `model/sizes.py` adds what they lack.
    # Its types, as its push found them. None if that got no answer: a pass then has them looked up.
    sizes: tuple[Choice, ...] | None = ()
    slurm: dict[str, Any] = {}  # Its `slurm` key, each value as the text for slurm.conf.
    boot: BootPlan | None = None
    extras: dict[str, Any] = {}  # The file's other keys, which the scheduler gets as they were written.

    @property
    def has_scheduled_cap(self) -> bool:
        return any(window.max_units is not None for window in self.policy.schedule)

    def cap_at(self, now: float | None) -> int | None:
        """Its maxNumber in units, with the windows that are open. With no time, the largest that it has."""
        if not self.policy.schedule:
            return self.max_units
        caps = [self.max_units] + [
            None if window.max_units == NO_CAP else window.max_units * self.cap_factor
            for window in self.policy.schedule
            if window.max_units is not None and (now is None or window.is_open(now))
        ]
        return max(caps, key=lambda cap: math.inf if cap is None else cap) if now is None else caps[-1]

    @property
    def largest_cap(self) -> int | None:
        return self.cap_at(None)

    def at(self, now: float) -> "Template":
        """For showing what is in force. It must never be stored."""
        return changed(self, max_units=self.cap_at(now), policy=self.policy.at(now))

    def price(self, machine_type: str, market: Market) -> float | None:
        """Of one machine for an hour. Clouds differ in how they spell a type, so `prices` has lower case."""
        return self.prices.get(machine_type.lower(), {}).get(market, self.prices.get("", {}).get(market))


class Connection(Value, frozen=True, kw_only=True):
    """How to reach one provider. A credential in it is a reference, never a value."""

    kind: str
    settings: dict[str, Any] = {}


class AwsPlace(NamedTuple):
    """Either part is empty if it is not known."""

    account: str = ""
    region: str = ""


class LaunchRate(Value, frozen=True, kw_only=True):
    """A provider's bucket of machines, where it is not the cloud's usual one."""

    burst: int
    per_second: float


class Admission(StrEnum):
    FIFO = "fifo"
    SMALLEST = "smallest"


class ClusterPolicy(Value, frozen=True, kw_only=True):
    max_machines: int | None = None
    max_vcpus: int | None = None
    admission: Admission = Admission.FIFO
    ageing: float = 30 * MINUTE  # An application that has waited this long is no longer overtaken.
    queue_timeout: float = DAY  # How long an application may wait to start.
    finance: Finance = Finance()
    launch_rates: dict[str, LaunchRate] = {}  # By provider.


class TemplateSet(Value, frozen=True, kw_only=True):
    """One templates file, read."""

    templates: dict[str, Template] = {}
    policy: Policy = Policy()  # The file's own.
    cluster: ClusterPolicy = ClusterPolicy()
    connections: dict[str, Connection] = {}  # By provider. One that is not here needs no settings.
    former: dict[str, Template] = {}  # Removed templates that may still have machines, as they last were.
    holds: tuple[Pause, ...] = ()  # For what could not be read of it.

    def last_known(self, name: str) -> Template | None:
        return self.templates.get(name) or self.former.get(name)

    def policy_of(self, name: str) -> Policy:
        """If nothing is known of the template, nobody has set a limit for its machines, so none holds."""
        if template := self.last_known(name):
            return template.policy
        waits = ("boot_timeout", "claim_timeout", "rejoin_timeout", "settle_time", "site_queue_timeout")
        return changed(
            self.policy,
            **{key: max(getattr(self.policy, key), getattr(Policy(), key)) for key in waits},
            max_lifetime=None,
            drain_timeout=None,
            scheduler_lost_timeout=None,
            stray_nodes=StrayNodes.REPORT,
            drain_busy=False,
            spare=0,
            schedule=(),
        )

    @property
    def launch_horizon(self) -> float:
        """The age past which no launch command is accepted and stored, whichever template it names."""
        timeouts = (template.policy.request_timeout for template in self.templates.values())
        longest = max(timeouts, default=self.policy.request_timeout)
        return longest + min(longest, MINUTE)  # A function may accept one just in time, and then stall.


class StoredTemplate(Record, frozen=True, kw_only=True):
    """A template of one push. Its id is `<catalog version>/<name>`, and only `sizes` may be added."""

    kind: ClassVar[str] = "template"

    template: Template
    connection: Connection | None = None  # A copy, so that returns go on while the catalog is unreadable.


class Catalog(Record, frozen=True, kw_only=True):
    """Names the version in force. Writing it is what makes a push take effect, all at once."""

    kind: ClassVar[str] = "catalog"

    id: str = "current"
    catalog_version: str = ""
    names: tuple[str, ...] = ()
    former: tuple[str, ...] = ()  # Removed templates, stored as `<catalog version>-former/<name>`.
    providers: tuple[str, ...] = (DEFAULT_PROVIDER,)  # Every provider that any push has named.
    connections: dict[str, Connection] = {}  # Theirs, so that their machines can still be ended.
    retired: dict[str, float] = {}  # Since when no template has named each of these.
    policy: Policy = Policy()
    cluster: ClusterPolicy = ClusterPolicy()
    launch_horizon: float = TemplateSet().launch_horizon
    pushed_at: float = 0.0
    prices_frozen: bool = False  # Until then, the templates' own are the prices of format 1's nodes.

    def stored_ids(self) -> dict[str, str]:
        """The name of each template, former ones too, by the id of its record."""
        ids = {f"{self.catalog_version}/{name}": name for name in self.names}
        return ids | {f"{self.catalog_version}-former/{name}": name for name in self.former}

    def templates_in(self, items: Iterable[StoredTemplate]) -> dict[str, Template]:
        """Its own, by id. The blank that a push leaves in place of a garbled record is none of them."""
        names = self.stored_ids()
        return {item.id: item.template for item in items if names.get(item.id) == item.template.name}

    def watched(self, now: float) -> tuple[str, ...]:
        """The providers that may have machines of which there is no record."""
        return tuple(name for name in self.providers if now - self.retired.get(name, now) < DAY)
