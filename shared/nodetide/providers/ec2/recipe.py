"""A template's settings, completed from its launch template and fleet configuration."""

from dataclasses import dataclass

import msgspec

from nodetide.model.ec2 import Ec2Spec
from nodetide.model.machine import Choice, Market, Placement
from nodetide.model.template import Template
from nodetide.providers.aws import refused
from nodetide.providers.ec2.lookups import Data, Lookups


@dataclass(frozen=True, kw_only=True)
class Recipe:
    spec: Ec2Spec
    inherited: Data  # The data of the user's launch template.
    reference: Data  # Its id and version number, if there is one.
    root_device: str
    types: dict[Market, tuple[str, ...]]
    subnets: tuple[str, ...]


def resolve(template: Template, placement: Placement, lookups: Lookups) -> Recipe:
    try:
        spec = msgspec.convert(template.spec, Ec2Spec)
    except msgspec.ValidationError as error:
        raise refused(f"template {template.name!r} has EC2 settings that cannot be read: {error}") from error
    inherited: Data = {}
    reference: Data = {}
    if spec.launch_template_id:
        version = lookups.launch_template(spec.launch_template_id, spec.launch_template_version or "$Default")
        inherited = version.get("LaunchTemplateData", {})
        # The number, because $Latest may mean something else by the time of a replay.
        reference = {"LaunchTemplateId": spec.launch_template_id, "Version": str(version["VersionNumber"])}

    image = spec.image_id or inherited.get("ImageId", "")
    types = spec.types or spec.on_demand_types or _some(inherited.get("InstanceType"))
    for what, value in (("an image", image), ("a machine type", types)):
        if not value:
            raise refused(f"template {template.name!r} needs {what}, of its own or from a launch template")
    subnets = _some(placement.subnet) or spec.subnets or _some(primary(inherited).get("SubnetId"))
    return Recipe(
        spec=spec,
        inherited=inherited,
        reference=reference,
        root_device="" if image.startswith("resolve:ssm:") else lookups.root_device(image),
        types={Market.ON_DEMAND: _unique(spec.on_demand_types or types), Market.SPOT: _unique(types)},
        subnets=_unique(subnets),
    )


def choices(template: Template, placement: Placement, lookups: Lookups) -> list[Choice]:
    recipe = resolve(template, placement, lookups)
    sizes = lookups.sizes(_unique(recipe.types[Market.SPOT] + recipe.types[Market.ON_DEMAND]))
    places = _places(recipe, placement, lookups)

    def choice(machine_type: str, market: Market, subnet: str, zone: str, reservation: str = "") -> Choice:
        cpus = recipe.inherited.get("CpuOptions", {})
        return Choice(
            machine_type=machine_type,
            zone=zone,
            market=market,
            subnet=subnet,
            reservation=reservation,
            weight=template.weights.get(machine_type, 1),
            vcpus=cpus.get("CoreCount", 0) * cpus.get("ThreadsPerCore", 0) or sizes[machine_type].vcpus,
            memory_mb=sizes[machine_type].memory_mb,
        )

    reserved = []
    if recipe.spec.capacity_reservations and not placement.host:
        zones = _unique(tuple(zone for _, zone in places if zone))
        reserved = [
            choice(one.machine_type, Market.ON_DEMAND, subnet, one.zone, one.id)
            for one in lookups.reservations(
                recipe.spec.capacity_reservations, recipe.types[Market.ON_DEMAND], zones
            )
            for subnet, zone in places
            if zone in ("", one.zone)
        ]
    markets = [Market.ON_DEMAND, Market.SPOT]
    if placement.host:
        markets = [Market.ON_DEMAND]  # A dedicated host has no spot market.
    elif template.on_demand_share == 0:
        markets.reverse()
    return reserved + [
        choice(machine_type, market, subnet, zone)
        for market in markets
        for machine_type in recipe.types[market]
        for subnet, zone in places
    ]


def _places(recipe: Recipe, placement: Placement, lookups: Lookups) -> list[tuple[str, str]]:
    """Subnets with their zones. With no subnet EC2 uses the default VPC, and with no zone it picks one."""
    if recipe.subnets:
        places = list(lookups.zones(recipe.subnets).items())
    else:
        pinned = [one.get("AvailabilityZone", "") for one in fleet_overrides(recipe.spec)]
        inherited = recipe.inherited.get("Placement", {}).get("AvailabilityZone", "")
        places = [("", zone) for zone in _unique(tuple(filter(None, pinned))) or (inherited,)]
    if not placement.host:
        return places
    host_zone = lookups.host_zone(placement.host, _unique(tuple(zone for _, zone in places if zone)))
    return [(subnet, host_zone) for subnet, zone in places if zone in ("", host_zone)]


def fleet_overrides(spec: Ec2Spec) -> list[Data]:
    configs = spec.fleet_config.get("LaunchTemplateConfigs", [])
    return [override for config in configs for override in config.get("Overrides", [])]


def primary(data: Data) -> Data:
    """The primary network interface in launch data, or an empty one."""
    return next((one for one in data.get("NetworkInterfaces", []) if is_primary(one)), {})


def is_primary(interface: Data) -> bool:
    return not interface.get("DeviceIndex") and not interface.get("NetworkCardIndex")


def _some(value: str | None) -> tuple[str, ...]:
    return (value,) if value else ()


def _unique(values: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(values))
