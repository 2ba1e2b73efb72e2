"""Every way to launch a template, from its own settings, its launch templates and its fleet configuration."""

import math
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

import msgspec

from nodetide.model import sizes
from nodetide.model.machine import Choice, Market, Placement, RefusalKind, Refused, refused
from nodetide.model.template import Template
from nodetide.providers import attempts
from nodetide.providers.ec2.fit import is_efa, processors, why_unfit
from nodetide.providers.ec2.lookups import CapacityReservation, Data, Ec2Lookups, TypeSize
from nodetide.providers.ec2.settings import Ec2Spec
from nodetide.providers.ec2.values import present

T = TypeVar("T")


@dataclass(frozen=True, kw_only=True)
class Origin:
    """What machines start from."""

    inherited: Data  # The data of the user's launch template.
    reference: Data  # Its id and version number, if there is one.
    override: Data  # One entry of the fleet configuration.
    image: Data  # Its description.

    @property
    def market_type(self) -> str:
        """The launch template's, if that is of reserved capacity, such as a Capacity Block."""
        given = self.inherited.get("InstanceMarketOptions", {}).get("MarketType", "")
        return "" if given in ("spot", "on-demand") else str(given)

    @property
    def block(self) -> str:
        """The id of that reserved capacity, if the launch template gives one."""
        target = self.inherited.get("CapacityReservationSpecification", {}).get(
            "CapacityReservationTarget", {}
        )
        return str(target.get("CapacityReservationId", "")) if self.market_type else ""


@dataclass(frozen=True, kw_only=True)
class Ec2Offer:
    source: Origin
    market: Market
    machine_type: str
    subnet: str  # Empty for the default VPC.
    zone: str  # Empty if EC2 may pick one.


@dataclass(frozen=True, kw_only=True)
class Recipe:
    spec: Ec2Spec
    offers: tuple[Ec2Offer, ...]  # Best first.
    reservations: tuple[CapacityReservation, ...]  # Those of the template that can be used and fit an offer.
    sizes: dict[str, TypeSize]  # Of the offers' types that the region has.
    has_ipv6_only: bool  # Some subnet has no IPv4.
    missing: tuple[str, ...]  # Why each thing that the template names in vain was passed over.

    def market_type(self, choice: Choice) -> str:
        if choice.reservation:
            return next((one.market_type for one in self.reservations if one.id == choice.reservation), "")
        return self.source_of(choice).market_type if choice.market is Market.ON_DEMAND else ""

    def source_of(self, choice: Choice) -> Origin:
        wanted = (choice.market, choice.machine_type, choice.subnet)
        for offer in self.offers:
            if (offer.market, offer.machine_type, offer.subnet) == wanted and offer.zone in ("", choice.zone):
                return offer.source
        raise refused(f"the template does not offer {choice.machine_type} in {choice.subnet or choice.zone}")


def resolve(template: Template, placement: Placement, lookups: Ec2Lookups) -> Recipe:
    try:
        spec = msgspec.convert(template.spec, Ec2Spec)
    except msgspec.ValidationError as error:
        raise refused(f"template {template.name!r} has EC2 settings that cannot be read: {error}") from error
    if spec.region not in ("", lookups.region):
        raise refused(
            f"region is {spec.region}, and its provider launches in {lookups.region}; "
            "name a provider that has that region, or correct it"
        )
    markets = [Market.ON_DEMAND, Market.SPOT]
    if placement.host:
        markets = [Market.ON_DEMAND]  # A dedicated host has no spot market.
    elif template.on_demand_share == 0:
        markets.reverse()

    sources, missing = _sources(template.name, spec, lookups)
    in_overrides = {override.get("InstanceType", "") for _, override in _entries(spec)}
    named = _unique(subnet for source in sources for subnet in _subnets(spec, source, placement))
    subnets = lookups.subnets(named)
    zones = {id: subnet["AvailabilityZone"] for id, subnet in subnets.items()}
    missing += [f"EC2 has no subnet {id}" for id in named if id not in subnets]
    offers = [
        Ec2Offer(source=source, market=market, machine_type=machine_type, subnet=subnet, zone=zone)
        for market in markets
        for source in sources
        for machine_type in _types(template.name, spec, source, market, in_overrides)
        for subnet, zone in _places(source, _subnets(spec, source, placement), zones)
    ]
    if not offers:
        nowhere = f"template {template.name!r} has no subnet in the zones that its fleet names"
        raise refused("; ".join(_unique(missing)) or nowhere)
    if placement.host:
        zone = lookups.host_zone(placement.host, _unique(offer.zone for offer in offers if offer.zone))
        offers = [replace(offer, zone=zone) for offer in offers if offer.zone in ("", zone)]
    wanted = () if placement.host else spec.capacity_reservations
    ids = _unique([*wanted, *(source.block for source in sources if source.block)])
    usable, unusable = _reservations(template, ids, offers, lookups)
    offers = [within for offer in offers if (within := _within_block(offer, usable))]
    return Recipe(
        spec=spec,
        offers=tuple(offers),
        reservations=tuple(usable[id] for id in wanted if id in usable),
        sizes=lookups.sizes(_unique(offer.machine_type for offer in offers)),
        has_ipv6_only=any(subnet.get("Ipv6Native") for subnet in subnets.values()),
        missing=(*missing, *unusable),
    )


def _reservations(
    template: Template, ids: Sequence[str], offers: list[Ec2Offer], lookups: Ec2Lookups
) -> tuple[dict[str, CapacityReservation], list[str]]:
    """Those that can be used, and why each other cannot."""
    on_demand = [offer for offer in offers if offer.market is Market.ON_DEMAND]
    types = _unique(offer.machine_type for offer in on_demand)
    zones = _unique(offer.zone for offer in on_demand if offer.zone)
    active = {one.id: one for one in lookups.reservations(ids, types, zones)} if ids else {}
    # With less time than this, a machine would be drained as soon as it had booted.
    needed_until = time.time() + max(template.policy.drain_ahead, template.policy.boot_timeout)
    usable = {id: one for id, one in active.items() if (one.ends_at or math.inf) > needed_until}
    return usable, [
        f"the Capacity Block {id} is about to end"
        if id in active
        else f"the capacity reservation {id} is not active, or fits none of the template's types and zones"
        for id in ids
        if id not in usable
    ]


def _fits(offer: Ec2Offer, reservation: CapacityReservation) -> bool:
    is_its_kind = (offer.market, offer.machine_type) == (Market.ON_DEMAND, reservation.machine_type)
    return is_its_kind and offer.zone in ("", reservation.zone)


def _within_block(offer: Ec2Offer, usable: dict[str, CapacityReservation]) -> Ec2Offer | None:
    """A launch template for a Capacity Block works only with the block's type and zone."""
    if not offer.source.block or offer.market is Market.SPOT:
        return offer
    block = usable.get(offer.source.block)
    return replace(offer, zone=block.zone) if block and _fits(offer, block) else None


def choices(template: Template, placement: Placement, lookups: Ec2Lookups) -> list[Choice]:
    recipe = resolve(template, placement, lookups)
    unfit = [
        why_unfit(recipe.spec, one.source.inherited, one.source.image, one.machine_type, recipe.sizes)
        for one in recipe.offers
    ]
    offers = [offer for offer, why in zip(recipe.offers, unfit, strict=True) if not why]
    sources = {id(offer.source): offer.source for offer in offers}.values()
    one_zone = any(_needs_one_zone(recipe.spec, source, placement, lookups) for source in sources)

    def zones(offer: Ec2Offer) -> list[str]:
        if offer.zone or not one_zone:
            return [offer.zone]
        # Left to itself, EC2 would pick a zone anew for each call.
        pinned = offer.source.inherited.get("Placement", {}).get("AvailabilityZoneId", "")
        return lookups.default_zones(pinned) or [""]

    def choice(offer: Ec2Offer, zone: str, reservation: str = "") -> Choice:
        size = recipe.sizes[offer.machine_type]
        cores, threads = processors(recipe.spec, offer.source.inherited, size)
        return Choice(
            machine_type=offer.machine_type,
            zone=zone,
            market=offer.market,
            subnet=offer.subnet,
            reservation=reservation,
            image=offer.source.image["ImageId"],
            fabric=zone if one_zone else "",
            weight=template.weights.get(offer.machine_type, 1),
            vcpus=cores * threads,
            memory_mb=size.memory_mb,
            cores=cores,
            gpus=size.gpus,
            gpu_model=size.gpu_model,
            platform=sizes.platform(
                min(size.architectures, default=""), windows=offer.source.image.get("Platform") == "windows"
            ),
        )

    reserved = [
        choice(offer, one.zone, one.id)
        for one in recipe.reservations
        for offer in offers
        if _fits(offer, one)
    ]
    found = _unique(reserved + [choice(offer, zone) for offer in offers for zone in zones(offer)])
    if template.on_demand_share == 1 and all(one.market is Market.SPOT for one in found):
        found = []  # It would be offered, and every request would fail.
    return attempts.offered(found, [*recipe.missing, *filter(None, unfit)])


def placement_group(spec: Ec2Spec, source: Origin, placement: Placement) -> Data:
    """What replaces the launch template's, if anything does."""
    return dict(
        present(GroupName=placement.placement_group)
        or source.override.get("Placement")
        or present(GroupName=spec.placement_group)
    )


def _needs_one_zone(spec: Ec2Spec, source: Origin, placement: Placement, lookups: Ec2Lookups) -> bool:
    """Neither EFA's traffic nor a cluster placement group reaches into another zone."""
    if spec.efa or any(map(is_efa, source.inherited.get("NetworkInterfaces", []))):
        return True
    group = placement_group(spec, source, placement) or source.inherited.get("Placement", {})
    return bool(group.get("GroupName") or group.get("GroupId")) and not lookups.spans_zones(group)


def _entries(spec: Ec2Spec) -> list[tuple[Data, Data]]:
    """Each launch template with one of its overrides, best first."""
    own = {"LaunchTemplateId": spec.launch_template_id, "Version": spec.launch_template_version}
    entries = [
        (config.get("LaunchTemplateSpecification", own), override)
        for config in spec.fleet_config.get("LaunchTemplateConfigs") or [{}]
        for override in config.get("Overrides") or [{}]
    ]
    return sorted(entries, key=lambda entry: entry[1].get("Priority", float("inf")))


def _sources(name: str, spec: Ec2Spec, lookups: Ec2Lookups) -> tuple[list[Origin], list[str]]:
    """With why the others were passed over, such as an image that has gone."""
    found = []
    missing: dict[str, str] = {}  # By what was asked, since a failure is not kept.
    for named, override in _entries(spec):
        if (asked := repr((named, override.get("ImageId")))) not in missing:
            try:
                found.append(_source(name, spec, named, override, lookups))
            except Refused as error:
                if error.refusal.kind is not RefusalKind.PERMANENT:
                    raise
                missing[asked] = str(error)
    return found, list(missing.values())


def _source(name: str, spec: Ec2Spec, named: Data, override: Data, lookups: Ec2Lookups) -> Origin:
    inherited, reference = {}, {}
    if named.get("LaunchTemplateId") or named.get("LaunchTemplateName"):
        version = lookups.launch_template(named)
        inherited = version.get("LaunchTemplateData", {})
        # The number, because $Latest may mean something else by the time of a replay.
        number = str(version["VersionNumber"])
        reference = {"LaunchTemplateId": version["LaunchTemplateId"], "Version": number}
    image = override.get("ImageId") or spec.image_id or inherited.get("ImageId")
    if not image:
        raise refused(f"template {name!r} needs an image, of its own or from a launch template")
    return Origin(inherited=inherited, reference=reference, override=override, image=lookups.image(image))


def _types(name: str, spec: Ec2Spec, source: Origin, market: Market, in_overrides: set[str]) -> list[str]:
    own = spec.types or spec.on_demand_types
    if market is Market.ON_DEMAND:
        own = spec.on_demand_types or own
    types = (
        _some(source.override.get("InstanceType"))
        or [one for one in own if one not in in_overrides]
        or _some(source.inherited.get("InstanceType"))
    )
    if not types:
        raise refused(f"template {name!r} needs a machine type, of its own or from a launch template")
    return types


def _subnets(spec: Ec2Spec, source: Origin, placement: Placement) -> list[str]:
    return (
        _some(placement.subnet)
        or source.override.get("SubnetId", "").replace(",", " ").split()
        or list(spec.subnets)
        or _some(primary(source.inherited).get("SubnetId"))
    )


def _places(source: Origin, subnets: list[str], zones: dict[str, str]) -> list[tuple[str, str]]:
    pinned = source.override.get("AvailabilityZone", "")
    if subnets:
        return [(one, zones[one]) for one in subnets if one in zones and pinned in ("", zones[one])]
    return [("", pinned or source.inherited.get("Placement", {}).get("AvailabilityZone", ""))]


def primary(data: Data) -> Data:
    """The primary network interface in launch data, or an empty one."""
    return next((one for one in data.get("NetworkInterfaces", []) if is_primary(one)), {})


def is_primary(interface: Data) -> bool:
    return not interface.get("DeviceIndex") and not interface.get("NetworkCardIndex")


def _some(value: str | None) -> list[str]:
    return [value] if value else []


def _unique(values: Iterable[T]) -> list[T]:
    return list(dict.fromkeys(values))
