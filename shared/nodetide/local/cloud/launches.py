"""RunInstances and instant fleets, with client tokens and finite capacity."""

import uuid
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from moto.ec2.models.instance_types import INSTANCE_TYPES

from nodetide.local.cloud import attachments, placement, stand_ins
from nodetide.local.cloud.listing import reservation_data
from nodetide.local.cloud.region import MachineSpec, Region, market_type, reservation_id
from nodetide.local.cloud.wire import AwsError, Data
from nodetide.model.machine import Market
from nodetide.model.sequences import grouped

MAX_TAGS = 50
MAX_MINIMUM = 1000
BLOCK = "capacity-block"
_LIFECYCLE = {Market.ON_DEMAND: "on-demand", Market.SPOT: "spot"}


def run_instances(region: Region, parameters: Data) -> Data:
    reservation, launched = _once(region, "RunInstances", parameters, _run)
    if any(instance.state == "terminated" for instance in launched):
        raise AwsError("IdempotentInstanceTerminated", "The client token belongs to a terminated instance.")
    return reservation_data(region, reservation, launched)


def create_fleet(region: Region, parameters: Data) -> Data:
    if parameters.get("Type") != "instant":
        raise AwsError("UnsupportedOperation", "The embedded cloud has only instant fleets.")
    return dict(_once(region, "CreateFleet", parameters, _fleet))


def _once(region: Region, action: str, parameters: Data, launch: Callable[[Region, Data], Any]) -> Any:
    key = (action, parameters.get("ClientToken") or uuid.uuid4().hex)
    if key not in region.replies:
        region.replies[key] = (parameters, launch(region, parameters))
    first, reply = region.replies[key]
    if parameters != first:
        raise AwsError("IdempotentParameterMismatch", "The client token was used with other parameters.")
    return reply


def _run(region: Region, parameters: Data) -> tuple[Any, list[Any]]:
    least, most = parameters.get("MinCount", 1), parameters.get("MaxCount", 1)
    if not 1 <= least <= most:
        raise AwsError("InvalidParameterValue", "MinCount must be between 1 and MaxCount.")
    data = _merged(region, parameters.get("LaunchTemplate"), parameters)
    if data.get("NetworkInterfaces") and data.get("SubnetId"):
        raise AwsError(
            "InvalidParameterCombination", "Network interfaces cannot go with an instance-level subnet."
        )
    market = Market.SPOT if market_type(data) == "spot" else Market.ON_DEMAND
    spec = _spec(region, data, market, parameters.get("ClientToken", ""))
    _check_place(region, spec, "Unsupported")
    if not _take(region, spec, least):
        raise _sold_out(spec)
    reservation = region.new_reservation()
    launched = [region.create(spec, reservation) for _ in range(least)]
    while len(launched) < most and _take(region, spec):
        launched.append(region.create(spec, reservation))
    return reservation, launched


def _merged(region: Region, launch_template: Data | None, given: Data) -> Data:
    if not launch_template:
        return given
    version = stand_ins.launch_template(region, launch_template)
    stand_ins.provide(region, version.data)
    origin = [
        {"Key": "aws:ec2launchtemplate:id", "Value": version.template.id},
        {"Key": "aws:ec2launchtemplate:version", "Value": str(version.number)},
    ]
    tags = [
        *version.data.get("TagSpecifications", []),
        *given.get("TagSpecifications", []),
        {"ResourceType": "instance", "Tags": origin},
    ]
    place = version.data.get("Placement", {}) | given.get("Placement", {})
    return {**version.data, **given, "TagSpecifications": tags, "Placement": place}


def _spec(region: Region, data: Data, market: Market, token: str) -> MachineSpec:
    if not data.get("ImageId"):
        raise AwsError("MissingParameter", "The request must contain the parameter ImageId")
    region.backend.describe_images(ami_ids=[data["ImageId"]])
    machine_type = data.get("InstanceType", "m1.small")
    if machine_type not in INSTANCE_TYPES or machine_type in region.world.forgotten:
        raise AwsError("InvalidParameterValue", f"Invalid value '{machine_type}' for InstanceType.")
    for specification in data.get("TagSpecifications", []):
        if len(specification.get("Tags", [])) > MAX_TAGS:
            raise AwsError("TagLimitExceeded", f"A resource can have {MAX_TAGS} tags.")
    attachments.check(data, INSTANCE_TYPES[machine_type]["NetworkInfo"])
    is_block = region.capacity_reservations.get(reservation_id(data), {}).get("ReservationType") == BLOCK
    if is_block != (market_type(data) == BLOCK):
        raise AwsError("InvalidParameterValue", "The market type (purchasing) option is not valid.")
    first = attachments.interfaces_of(data)[0]
    if "NetworkInterfaceId" in first:
        subnet = region.backend.get_network_interface(first["NetworkInterfaceId"]).subnet
    elif subnet_id := data.get("SubnetId") or first.get("SubnetId"):
        subnet = region.backend.get_subnet(subnet_id)
    else:
        zone = data.get("Placement", {}).get("AvailabilityZone", f"{region.name}a")
        if (subnet := region.backend.get_default_subnets().get(zone)) is None:
            raise AwsError("InvalidParameterValue", f"There is no default subnet in zone '{zone}'.")
    return MachineSpec(data=data, machine_type=machine_type, subnet=subnet, market=market, token=token)


def _check_place(region: Region, spec: MachineSpec, not_offered: str) -> None:
    if (spec.machine_type, spec.zone) in region.world.not_offered:
        where = f"in your requested Availability Zone ({spec.zone})"
        raise AwsError(
            not_offered, f"Your requested instance type ({spec.machine_type}) is not supported {where}."
        )
    reserved = region.capacity_reservations.get(reservation_id(spec.data))
    if reserved and reserved["State"] != "active":
        raise AwsError("InvalidParameterValue", f"The capacity reservation is {reserved['State']}.")
    placement.check_zone(region, spec)


def _take(region: Region, spec: MachineSpec, count: int = 1) -> bool:
    reserved = region.capacity_reservations.get(reservation_id(spec.data))
    if reserved is None:
        return region.world.take(spec.machine_type, spec.zone, spec.market, count)
    if (reserved["InstanceType"], reserved["AvailabilityZone"]) != (spec.machine_type, spec.zone):
        raise AwsError("InvalidParameterValue", "The capacity reservation is for another type or zone.")
    if reserved["AvailableInstanceCount"] < count:
        return False
    reserved["AvailableInstanceCount"] -= count
    return True


def _sold_out(spec: MachineSpec) -> AwsError:
    if reserved := reservation_id(spec.data):
        return AwsError("ReservationCapacityExceeded", f"The capacity reservation {reserved} is full.")
    return sold_out(spec)


def sold_out(spec: MachineSpec) -> AwsError:
    message = f"There is no {_LIFECYCLE[spec.market]} {spec.machine_type} left in {spec.zone}."
    return AwsError("InsufficientInstanceCapacity", message, 500)


@dataclass(kw_only=True)
class _Pool:
    """One override of a fleet, in one market."""

    template: Data
    override: Data
    market: Market
    spec: MachineSpec | None = None
    error: AwsError | None = None
    is_checked: bool = False
    launched: list[str] = field(default_factory=list)

    @property
    def weight(self) -> float:
        return float(self.override.get("WeightedCapacity", 1))

    def report(self) -> Data:
        where = {"LaunchTemplateSpecification": self.template, "Overrides": self.override}
        return {"LaunchTemplateAndOverrides": where, "Lifecycle": _LIFECYCLE[self.market]}


def _fleet(region: Region, parameters: Data) -> Data:
    fleet_id = f"fleet-{uuid.uuid4()}"
    targets = _targets(parameters["TargetCapacitySpecification"])
    pools = {market: _pools(region, parameters, market, fleet_id) for market in targets}
    for market, units in targets.items():
        options = parameters.get("SpotOptions" if market is Market.SPOT else "OnDemandOptions", {})
        _fill(region, pools[market], units, options)
    every = [pool for in_market in pools.values() for pool in in_market]
    return {
        "FleetId": fleet_id,
        "Instances": [
            pool.report() | {"InstanceIds": pool.launched, "InstanceType": pool.spec.machine_type}
            for pool in every
            if pool.spec and pool.launched
        ],
        "Errors": [
            pool.report() | {"ErrorCode": pool.error.code, "ErrorMessage": pool.error.message}
            for pool in every
            if pool.error
        ],
    }


def _targets(capacity: Data) -> dict[Market, int]:
    targets = {
        Market.ON_DEMAND: capacity.get("OnDemandTargetCapacity", 0),
        Market.SPOT: capacity.get("SpotTargetCapacity", 0),
    }
    default = Market.SPOT if capacity.get("DefaultTargetCapacityType") == "spot" else Market.ON_DEMAND
    targets[default] += max(0, capacity["TotalTargetCapacity"] - sum(targets.values()))
    return {market: units for market, units in targets.items() if units}


def _pools(region: Region, parameters: Data, market: Market, fleet_id: str) -> list[_Pool]:
    fleet_tag = {"ResourceType": "instance", "Tags": [{"Key": "aws:ec2:fleet-id", "Value": fleet_id}]}
    tags = [*parameters.get("TagSpecifications", []), fleet_tag]
    pools = []
    for config in parameters["LaunchTemplateConfigs"]:
        template = config["LaunchTemplateSpecification"]
        stand_ins.launch_template(region, template)  # One that is missing fails the whole call.
        for override in config.get("Overrides") or [{}]:
            given = override | {"TagSpecifications": tags}
            if "LaunchTemplateSpecificationUserData" in template:
                given["UserData"] = template["LaunchTemplateSpecificationUserData"]
            if zone := override.get("AvailabilityZone"):
                given["Placement"] = override.get("Placement", {}) | {"AvailabilityZone": zone}
            pool = _Pool(template=template, override=override, market=market)
            try:
                pool.spec = _spec(region, _merged(region, template, given), market, "")
            except AwsError as error:
                pool.error = error
            pools.append(pool)
    places = [(pool.spec.machine_type, pool.spec.zone) for pool in pools if pool.spec]
    if len(set(places)) < len(places):
        raise AwsError("InvalidFleetConfig", "Two overrides have the same instance type and zone.")
    return pools


def _fill(region: Region, pools: list[_Pool], units: float, options: Data) -> None:
    """There are no prices here, so a strategy that needs them takes the pools as listed."""
    strategy, least = options.get("AllocationStrategy", ""), options.get("MinTargetCapacity", 0)
    one_type, one_zone = options.get("SingleInstanceType"), options.get("SingleAvailabilityZone")
    if least and (least > MAX_MINIMUM or not (one_type or one_zone)):
        needs = f"must be at most {MAX_MINIMUM}, and needs SingleInstanceType or SingleAvailabilityZone"
        raise AwsError("InvalidParameterValue", f"MinTargetCapacity {needs}.")
    if strategy.endswith("prioritized"):
        pools = sorted(pools, key=lambda pool: pool.override.get("Priority", float("inf")))
    usable = [(pool, pool.spec) for pool in pools if pool.spec]
    reservation = region.new_reservation()
    for alike in grouped(usable, lambda p: (one_type and p[1].machine_type, one_zone and p[1].zone)).values():
        taken = _take_in_turn(region, alike, units, strategy)
        if taken and sum(pool.weight for pool, _ in taken) >= least:
            for pool, spec in taken:
                _launch(region, pool, spec, reservation)
            return
        for pool, spec in taken:
            _take(region, spec, -1)
            pool.error = AwsError("UnfulfillableCapacity", "The fleet cannot reach its MinTargetCapacity.")


def _launch(region: Region, pool: _Pool, spec: MachineSpec, reservation: Any) -> None:
    try:
        if not pool.launched:  # The fleet's first machine may have settled its placement group's zone.
            placement.check_zone(region, spec)
        pool.launched.append(region.create(spec, reservation).id)
    except AwsError as error:
        _take(region, spec, -1)
        pool.error = error


def _take_in_turn(
    region: Region, pools: list[tuple[_Pool, MachineSpec]], units: float, strategy: str
) -> list[tuple[_Pool, MachineSpec]]:
    """Takes room for each machine, and returns where."""
    waiting, taken = list(pools), []
    while units > 0 and waiting:
        pool, spec = waiting.pop(0)
        try:
            if not pool.is_checked:
                _check_place(region, spec, "InvalidFleetConfiguration")
                pool.is_checked = True
        except AwsError as error:
            pool.error = error
            continue
        if _take(region, spec):
            taken.append((pool, spec))
            units -= pool.weight
            waiting.insert(len(waiting) if strategy == "diversified" else 0, (pool, spec))
        else:
            pool.error = _sold_out(spec)
    return taken
