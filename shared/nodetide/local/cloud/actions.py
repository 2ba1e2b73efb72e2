"""The EC2 actions that we serve ourselves. moto serves the rest."""

import base64
import uuid
from collections.abc import Callable
from datetime import timedelta
from typing import Any

from moto.core.utils import utcnow
from moto.ec2.models.instance_types import INSTANCE_TYPES

from nodetide.local.cloud import checks, launches, listing, placement, price_list, stand_ins
from nodetide.local.cloud.region import ENDED, Region
from nodetide.local.cloud.wire import AwsError, Data
from nodetide.local.cloud.world import World

MAX_IDS = 1000
MAX_CONSOLE = 64 * 1024
MAX_LAUNCH_TEMPLATES = 5000


def serve(
    world: World, account: str, region_name: str, action: str, parameters: Data, keep: int | None
) -> Data | None:
    """The result of an action, or None if it is moto's to serve."""
    place = region_name if account == world.account else f"{account}/{region_name}"
    if place not in world.regions:
        try:
            world.regions[place] = Region(world, account, region_name)
        except KeyError:
            raise AwsError("InvalidParameterValue", f"There is no region '{region_name}'.") from None
    region = world.regions[place]
    if action != "DescribePlacementGroups" or "GroupIds" not in parameters:  # Those are no security groups.
        stand_ins.provide(region, parameters)
    names_template = parameters.keys() & {"LaunchTemplateId", "LaunchTemplateName"}
    if action == "DescribeLaunchTemplateVersions" and names_template:
        if "LaunchTemplateName" in parameters:
            stand_ins.named_launch_template(region, parameters["LaunchTemplateName"])
        for version in parameters.get("Versions", []):
            stand_ins.launch_template(region, parameters | {"Version": version})
    if action == "CreateLaunchTemplate" and len(region.backend.launch_templates) >= MAX_LAUNCH_TEMPLATES:
        raise AwsError(
            "LaunchTemplateLimitExceeded", f"A region holds {MAX_LAUNCH_TEMPLATES} launch templates."
        )
    for one in parameters.get("LaunchTemplateData", {}).get("TagSpecifications", []):
        if one["ResourceType"] not in ("instance", "volume", "network-interface", "spot-instances-request"):
            raise AwsError("InvalidParameterValue", f"A launch template cannot tag a {one['ResourceType']}.")
    if action not in _ACTIONS:
        return None
    if parameters.get("DryRun"):
        raise AwsError("DryRunOperation", "The request would have succeeded.", 412)
    if keep is not None:
        return listing.describe_instances(region, parameters, keep)
    return _ACTIONS[action](region, parameters)


def _named(region: Region, parameters: Data) -> list[Any]:
    ids = parameters.get("InstanceIds", [])
    if not 1 <= len(ids) <= MAX_IDS:
        raise AwsError("InvalidParameterCombination", f"Name between 1 and {MAX_IDS} instances.")
    return region.named(ids)


def _change(instances: list[Any], step: Callable[[Any], None]) -> list[Data]:
    changes = []
    for instance in instances:
        before = listing.state_data(instance)
        step(instance)
        after = listing.state_data(instance)
        changes.append({"InstanceId": instance.id, "PreviousState": before, "CurrentState": after})
    return changes


def _wrong_state(instance: Any) -> AwsError:
    return AwsError("IncorrectInstanceState", f"The instance '{instance.id}' is {instance.state}.")


def _terminate(region: Region, parameters: Data) -> Data:
    instances = _named(region, parameters)
    protected = [one for one in instances if True in (one.disable_api_termination, one.disable_api_stop)]
    spared_zones = {one.spec.zone for one in protected}
    changes = _change([one for one in instances if one.spec.zone not in spared_zones], region.terminate)
    if protected:
        raise AwsError("OperationNotPermitted", f"The instance '{protected[0].id}' may not be terminated.")
    return {"TerminatingInstances": changes}


def _stop(region: Region, parameters: Data) -> Data:
    instances = _named(region, parameters)
    for instance in instances:
        if instance.state in ("pending", *ENDED):
            raise _wrong_state(instance)
        if instance.lifecycle == "spot":
            raise AwsError("UnsupportedOperation", f"The one-time spot instance '{instance.id}' cannot stop.")
        if instance.disable_api_stop is True:
            raise AwsError("OperationNotPermitted", f"The instance '{instance.id}' may not be stopped.")
    return {"StoppingInstances": _change(instances, region.stop)}


def _start(region: Region, parameters: Data) -> Data:
    instances = _named(region, parameters)
    for instance in instances:
        if instance.state in ("stopping", *ENDED):
            raise _wrong_state(instance)
    stock = dict(region.world.stock)
    for spec in [instance.spec for instance in instances if instance.state == "stopped"]:
        if not region.world.take(spec.machine_type, spec.zone, spec.market):
            region.world.stock = stock
            raise launches.sold_out(spec)
    return {"StartingInstances": _change(instances, region.start)}


def _console(region: Region, parameters: Data) -> Data:
    (instance,) = region.named([parameters.get("InstanceId", "")])
    text = instance.posted
    if parameters.get("Latest"):
        if INSTANCE_TYPES.get(instance.spec.machine_type, {}).get("Hypervisor") == "xen":
            raise AwsError("UnsupportedOperation", "This instance type does not support the latest output.")
        text = instance.console if instance.state == "running" else ""
    output = base64.b64encode(text.encode(errors="replace")[-MAX_CONSOLE:]).decode()
    return {"InstanceId": instance.id, "Timestamp": utcnow(), "Output": output or None}


def _reserve(region: Region, parameters: Data) -> Data:
    name, zone = f"cr-{uuid.uuid4().hex[:17]}", parameters.get("AvailabilityZone", f"{region.name}a")
    made = stand_ins.reserve(region, name, parameters["InstanceType"], zone, parameters["InstanceCount"])
    return {"CapacityReservation": made}


def _cancel_reservation(region: Region, parameters: Data) -> Data:
    region.capacity_reservations[parameters["CapacityReservationId"]]["State"] = "cancelled"
    return {"Return": True}


def _purchase_block(region: Region, parameters: Data) -> Data:
    """There are no offerings to list here: one's id is TYPE/ZONE/COUNT/MINUTES, and it is active at once."""
    machine_type, zone, count, minutes = parameters["CapacityBlockOfferingId"].split("/")
    made = _reserve(
        region, {"InstanceType": machine_type, "AvailabilityZone": zone, "InstanceCount": int(count)}
    )
    ends = utcnow() + timedelta(minutes=float(minutes))
    made["CapacityReservation"] |= {"ReservationType": launches.BLOCK, "EndDate": ends}
    return made


def _extend_block(region: Region, parameters: Data) -> Data:
    """The offering's id is a number of minutes."""
    more = timedelta(minutes=float(parameters["CapacityBlockExtensionOfferingId"]))
    region.capacity_reservations[parameters["CapacityReservationId"]]["EndDate"] += more
    return {}


def _register_image(region: Region, parameters: Data) -> Data:
    stand_ins.register_image(region, image_id := f"ami-{uuid.uuid4().hex[:17]}", parameters)
    return {"ImageId": image_id}


def _describe_reservations(region: Region, parameters: Data) -> Data:
    fields = {"instance-type": "InstanceType", "availability-zone": "AvailabilityZone", "state": "State"}
    names = parameters.get("CapacityReservationIds") or region.capacity_reservations
    found = [region.capacity_reservations[name] for name in names]
    for one in parameters.get("Filters", []):
        if one["Name"] not in fields:
            raise AwsError("InvalidParameterValue", f"The filter '{one['Name']}' is invalid")
        found = [reserved for reserved in found if reserved[fields[one["Name"]]] in one.get("Values", [])]
    return {"CapacityReservations": found}


_ACTIONS: dict[str, Callable[[Region, Data], Data]] = {
    "RunInstances": launches.run_instances,
    "CreateFleet": launches.create_fleet,
    "DescribeInstances": listing.describe_instances,
    "DescribeInstanceStatus": checks.describe_instance_status,
    "DescribeSpotPriceHistory": price_list.spot_history,
    "GetConsoleOutput": _console,
    "TerminateInstances": _terminate,
    "StopInstances": _stop,
    "StartInstances": _start,
    "CreateCapacityReservation": _reserve,
    "CancelCapacityReservation": _cancel_reservation,
    "CreatePlacementGroup": placement.create_group,
    "DescribePlacementGroups": placement.describe_groups,
    "PurchaseCapacityBlock": _purchase_block,
    "PurchaseCapacityBlockExtension": _extend_block,
    "RegisterImage": _register_image,
    "DescribeCapacityReservations": _describe_reservations,
}
