"""What one embedded cloud knows beyond moto's state, and the controls that change it."""

import inspect
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Annotated, Any, Literal

import msgspec

from nodetide.model.errors import BadInput
from nodetide.model.machine import Market

if TYPE_CHECKING:
    from nodetide.local.cloud.region import Region

CONTROLS = (
    "sell_out",
    "restock",
    "never_boot",
    "fail_boot",
    "write_console",
    "warn_spot",
    "reclaim",
    "kill",
    "power_off",
    "forget",
    "set_check",
    "schedule_event",
    "cancel_event",
    "zone_outage",
    "set_price",
    "price_outage",
)

Name = Annotated[str, msgspec.Meta(min_length=1)]
Step = Annotated[str, msgspec.Meta(pattern=r"^[A-Za-z0-9_.-]{1,40}$")]
Count = Annotated[int, msgspec.Meta(ge=0)]
Seconds = Annotated[float, msgspec.Meta(ge=0, le=366 * 86400)]
Amount = Annotated[float, msgspec.Meta(ge=0, le=1e6)]
Check = Literal["system", "instance", "attached-ebs"]
Status = Literal["ok", "impaired", "initializing", "insufficient-data"]
EventCode = Literal[
    "instance-retirement", "instance-stop", "instance-reboot", "system-reboot", "system-maintenance"
]
Stock = dict[tuple[str | None, str | None, str | None], int]


@dataclass
class World:
    account: str
    boot_seconds: Callable[[], float]
    regions: dict[str, "Region"] = field(default_factory=dict)
    stock: Stock = field(default_factory=dict)
    late_stock: Stock = field(default_factory=dict)  # Past it, a launch is accepted and then fails.
    dead_images: set[str] = field(default_factory=set)
    failing_images: dict[str, str] = field(default_factory=dict)  # With what their machines print.
    forgotten: set[str] = field(default_factory=set)
    not_offered: set[tuple[str, str]] = field(default_factory=set)  # Machine types, each with a zone.
    zones_out: set[str] = field(default_factory=set)
    prices: dict[tuple[str, str, str | None], float] = field(default_factory=dict)  # By type, market, zone.
    prices_out: bool = False

    def advance(self) -> None:
        for region in self.regions.values():
            region.advance()

    def take(self, machine_type: str, zone: str, market: Market, count: int = 1, late: bool = False) -> bool:
        """Take room for machines, if every limit that covers them has it."""
        wanted, stock = (machine_type, zone, market), self.late_stock if late else self.stock
        limits = [
            limit
            for limit in stock
            if all(part in (None, actual) for part, actual in zip(limit, wanted, strict=True))
        ]
        if any(stock[limit] < count for limit in limits):
            return False
        for limit in limits:
            stock[limit] -= count
        return True

    def control(self, name: str, arguments: Any) -> None:
        """Run one of CONTROLS, with arguments that are checked against its annotations."""
        if name not in CONTROLS:
            raise BadInput(f"there is no control {name!r}; expected one of {', '.join(CONTROLS)}")
        method = getattr(self, name)
        signature = inspect.signature(method)
        try:
            given = signature.bind(**arguments).arguments
        except TypeError as error:
            raise BadInput(f"{name}: {error}") from error
        for key, value in given.items():
            try:
                given[key] = msgspec.convert(value, signature.parameters[key].annotation)
            except msgspec.ValidationError as error:
                raise BadInput(f"{name}: {key} is {value!r}: {error}") from error
        self.advance()
        method(**given)

    def sell_out(
        self,
        machine_type: Name | None = None,
        zone: Name | None = None,
        market: Market | None = None,
        left: Count = 0,
        late: bool = False,
    ) -> None:
        (self.late_stock if late else self.stock)[machine_type, zone, market] = left

    def restock(self) -> None:
        self.stock.clear()
        self.late_stock.clear()

    def never_boot(self, image_id: Name, on: bool = True) -> None:
        (self.dead_images.add if on else self.dead_images.discard)(image_id)

    def fail_boot(self, image_id: Name, step: Step, cause: str, on: bool = True) -> None:
        self.failing_images.pop(image_id, None)
        if on:
            said = f"nodetide-boot: {step}:"
            self.failing_images[image_id] = f"{said} started\r\n{said} failed: {cause}\r\n"

    def write_console(self, instance_id: Name, text: str) -> None:
        self._region_of(instance_id).instances[instance_id].console += text

    def warn_spot(self, instance_id: Name) -> None:
        self._region_of(instance_id).warn(instance_id)

    def reclaim(self, instance_id: Name) -> None:
        self._region_of(instance_id).reclaim(instance_id)

    def kill(self, instance_id: Name) -> None:
        region = self._region_of(instance_id)
        region.terminate(region.instances[instance_id])

    def power_off(self, instance_id: Name) -> None:
        region = self._region_of(instance_id)
        region.shut_down(region.instances[instance_id])

    def set_check(self, instance_id: Name, check: Check, status: Status) -> None:
        self._region_of(instance_id).checks.setdefault(instance_id, {})[check] = status

    def schedule_event(self, instance_id: Name, seconds: Seconds, code: EventCode) -> None:
        self._region_of(instance_id).schedule(instance_id, code, seconds)

    def cancel_event(self, instance_id: Name) -> None:
        self._region_of(instance_id).close_event(instance_id, "[Canceled]")

    def zone_outage(self, zone: Name, on: bool = True) -> None:
        (self.zones_out.add if on else self.zones_out.discard)(_zone(zone))

    def set_price(self, machine_type: Name, amount: Amount, market: Market, zone: Name | None = None) -> None:
        if zone and market is not Market.SPOT:
            raise BadInput("only a spot price differs by zone; leave the zone out")
        if not zone:
            self.prices = {key: old for key, old in self.prices.items() if key[:2] != (machine_type, market)}
        self.prices[machine_type, market, zone and _zone(zone)] = amount

    def price_outage(self, on: bool = True) -> None:
        self.prices_out = on

    def forget(self, id: Name, zone: Name | None = None, on: bool = True) -> None:
        if zone:
            (self.not_offered.add if on else self.not_offered.discard)((id, _zone(zone)))
            return
        (self.forgotten.add if on else self.forgotten.discard)(id)
        for region in self.regions.values() if on else ():
            region.remove(id)

    def _region_of(self, instance_id: str) -> "Region":
        for region in self.regions.values():
            if instance_id in region.instances:
                return region
        raise BadInput(f"the local cloud has no machine {instance_id!r}")


def _zone(name: str) -> str:
    if not re.fullmatch(r"[a-z]+(-[a-z]+)+-\d+[a-z]", name):
        raise BadInput(f"{name!r} is not a zone; expected a name such as us-east-1a")
    return name
