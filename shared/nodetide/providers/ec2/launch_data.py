"""What a machine is made of, in the shape of a launch template's data. Pure."""

import base64
from collections import defaultdict
from collections.abc import Mapping

from nodetide.model.machine import Choice, Market, Order, refused
from nodetide.providers import safety, user_data
from nodetide.providers.ec2.fit import processors
from nodetide.providers.ec2.lookups import Data, TypeSize
from nodetide.providers.ec2.network import is_new, with_network
from nodetide.providers.ec2.recipe import Origin, Recipe, placement_group
from nodetide.providers.ec2.settings import Ec2Spec
from nodetide.providers.ec2.values import present

# The order decides the market and the type, whatever a launch template says.
_NOT_INHERITED = ("InstanceMarketOptions", "InstanceRequirements")
# A spot machine is launched once, and can neither stop nor use a reservation.
_NOT_FOR_SPOT = (
    "CapacityReservationSpecification",
    "HibernationOptions",
    "InstanceInitiatedShutdownBehavior",
)
_PROTECTIONS = ("DisableApiTermination", "DisableApiStop")  # Either would keep us from ending the machine.


def launch_data(recipe: Recipe, choice: Choice, order: Order, subnet: str) -> Data:
    """The user's launch template, with the template's settings on top. A fleet passes no `subnet`."""
    spec, source = recipe.spec, recipe.source_of(choice)
    dropped = _NOT_INHERITED + (_NOT_FOR_SPOT if choice.market is Market.SPOT else ())
    data = {key: value for key, value in source.inherited.items() if key not in dropped}
    profile = "Arn" if spec.instance_profile.startswith("arn:") else "Name"
    metadata = safety.metadata_options(spec, data.get("MetadataOptions", {}))
    if recipe.has_ipv6_only:
        metadata.setdefault("HttpProtocolIpv6", "enabled")  # cloud-init may find its user data no other way.
    data |= present(
        ImageId=source.image["ImageId"],
        KeyName=spec.key_name,
        IamInstanceProfile=spec.instance_profile and {profile: spec.instance_profile},
        EbsOptimized=spec.ebs_optimized,
        MetadataOptions=metadata,
        UserData=_user_data(spec, source, order, metadata),
        BlockDeviceMappings=_volumes(spec, source),
    )
    of_fleet = [tagged(resource, tags) for resource, tags in spec.fleet_config.get("Tags", {}).items()]
    data["TagSpecifications"] = [*data.get("TagSpecifications", []), *of_fleet]
    data |= {key: False for key in _PROTECTIONS if data.get(key)}
    data["Placement"] = _placement(spec, source, order)
    if spec.cpu_options and (size := recipe.sizes.get(choice.machine_type)):
        data["CpuOptions"] = _cpu_options(spec, source, size)
    return present(**with_network(data, spec, subnet))


def resources_made(data: Data, market: Market) -> list[str]:
    """The kinds that a launch can tag. A tag for a kind that it does not make fails the launch."""
    made = {
        "instance": True,
        "volume": any("Ebs" in one for one in data.get("BlockDeviceMappings", [])),
        "network-interface": any(map(is_new, data.get("NetworkInterfaces", [{}]))),
        "secondary-interface": "SecondaryInterfaces" in data,
        "spot-instances-request": market is Market.SPOT,
    }
    return [resource for resource, is_made in made.items() if is_made]


def tag_specifications(data: Data, tags: Mapping[str, str], market: Market) -> list[Data]:
    """`tags` on all that the launch makes, over whatever tags the launch template gives."""
    theirs: dict[str, dict[str, str]] = defaultdict(dict)
    for one in data.get("TagSpecifications", []):
        theirs[one["ResourceType"]] |= {tag["Key"]: tag.get("Value", "") for tag in one.get("Tags", [])}
    return [tagged(resource, {**theirs[resource], **tags}) for resource in resources_made(data, market)]


def tagged(resource: str, tags: Mapping[str, str]) -> Data:
    listed = [{"Key": str(key), "Value": str(value)} for key, value in sorted(tags.items())]
    return {"ResourceType": resource, "Tags": listed}


def _user_data(spec: Ec2Spec, source: Origin, order: Order, metadata: Data) -> str:
    script = spec.user_data.encode() or base64.b64decode(source.inherited.get("UserData", ""))
    # A push has checked all but what a launch template gives.
    is_unchecked = spec.safe_defaults and source.reference
    if is_unchecked and (why := safety.script_problem(metadata, script.decode(errors="replace"))):
        raise refused(why)
    if not script and order.environment and source.image.get("Platform") == "windows":
        script = b"<powershell></powershell>"
    return base64.b64encode(user_data.for_order(script, spec.exports, order)).decode()


def _cpu_options(spec: Ec2Spec, source: Origin, size: TypeSize) -> Data:
    """EC2 takes both numbers or neither, and some types take neither."""
    cores, threads = processors(spec, source.inherited, size)
    both = {"CoreCount": cores, "ThreadsPerCore": threads}
    others = {key: value for key, value in source.inherited.get("CpuOptions", {}).items() if key not in both}
    return others if (cores, threads) == (size.cores, size.threads) else others | both


def _volumes(spec: Ec2Spec, source: Origin) -> list[Data]:
    mappings = {one.get("DeviceName"): one for one in source.inherited.get("BlockDeviceMappings", [])}
    of_image, own = source.image.get("BlockDeviceMappings", []), list(spec.volumes)
    ebs = present(
        VolumeSize=spec.root_volume_size,
        VolumeType=spec.root_volume_type,
        Iops=spec.root_volume_iops,
        Throughput=spec.root_volume_throughput,
    )
    if ebs:
        if not (root := source.image.get("RootDeviceName")):
            raise refused(
                f"the root volume cannot be set, since {source.image['ImageId']} has no root device"
            )
        own.append({"DeviceName": root, "Ebs": ebs})
    for one in own:
        device = one["DeviceName"]
        mappings[device] = _on_top(one, mappings.get(device, {}).get("Ebs", {}))
        in_image: Data = next((its.get("Ebs", {}) for its in of_image if its["DeviceName"] == device), {})
        if "Ebs" in one and (why := _why_no_volume(mappings[device]["Ebs"], in_image)):
            raise refused(f"the volume {device} {why}")
    return safety.block_devices(spec, of_image, mappings.values())


def ebs_volumes(spec: Ec2Spec, source: Origin) -> list[Data]:
    """Each EBS volume that a machine gets, with what it takes from the image."""
    of_image = {one["DeviceName"]: one.get("Ebs", {}) for one in source.image.get("BlockDeviceMappings", [])}
    mappings = (one for one in _volumes(spec, source) if "Ebs" in one)
    return [_on_top(one, of_image.get(one["DeviceName"], {}))["Ebs"] for one in mappings]


def _on_top(mapping: Data, theirs: Data) -> Data:
    if (ebs := mapping.get("Ebs")) is None:
        return mapping
    if ebs.get("VolumeType", theirs.get("VolumeType")) != theirs.get("VolumeType"):
        theirs = {key: value for key, value in theirs.items() if key not in ("Iops", "Throughput")}
    return mapping | {"Ebs": theirs | ebs | ({"Encrypted": True} if "KmsKeyId" in ebs else {})}


def _why_no_volume(ebs: Data, in_image: Data) -> str:
    least: int = 0 if "SnapshotId" in ebs else in_image.get("VolumeSize", 0)
    if ebs.get("VolumeSize", least) < least:
        return f"is given {ebs['VolumeSize']} GiB, and the image needs {least}; give it at least that"
    if not in_image and not ebs.keys() & {"VolumeSize", "SnapshotId"}:
        return "is not one of the image's; give it a VolumeSize or a SnapshotId"
    if ebs.get("VolumeType") in ("io1", "io2") and "Iops" not in in_image | ebs:
        return f"is {ebs['VolumeType']}, which EC2 makes only with a number of IOPS; give one"
    return ""


def _placement(spec: Ec2Spec, source: Origin, order: Order) -> Data:
    theirs = source.inherited.get("Placement", {})
    group = placement_group(spec, source, order.placement)
    # The choice has the zone, and EC2 takes a group's name or its id, but not both.
    replaced = ["AvailabilityZone", "GroupName", "GroupId"] if group else ["AvailabilityZone"]
    if any(choice.zone for choice in order.choices):
        replaced.append("AvailabilityZoneId")
    kept = {key: value for key, value in theirs.items() if key not in replaced}
    tenancy = "host" if order.placement.host else spec.tenancy
    return kept | group | present(Tenancy=tenancy, HostId=order.placement.host)
