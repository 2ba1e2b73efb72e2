"""DescribeInstances: quick at hundreds of machines, and paged by machine as on AWS."""

from fnmatch import fnmatchcase
from itertools import groupby
from typing import Any

from moto.ec2.models.instance_types import INSTANCE_TYPES
from moto.ec2.utils import passes_filter_dict

from nodetide.local.cloud.attachments import interfaces_of
from nodetide.local.cloud.region import Region, reservation_id
from nodetide.local.cloud.wire import AwsError, Data

MAX_FILTER_VALUES = 200
PAGE = 200  # AWS, too, may give fewer than MaxResults.

_OWN_FILTERS = {"instance-id": "id", "client-token": "client_token", "instance-lifecycle": "lifecycle"}


def describe_instances(region: Region, parameters: Data, keep: int | None = None) -> Data:
    filters = [(one.get("Name", ""), one.get("Values", [])) for one in parameters.get("Filters", [])]
    if sum(len(values) for _, values in filters) > MAX_FILTER_VALUES:
        raise AwsError("FilterLimitExceeded", f"A call can have {MAX_FILTER_VALUES} filter values.")
    found = [
        one for one in candidates(region, parameters) if all(_passes(region, one, *each) for each in filters)
    ]
    page, token = paged(found, parameters, keep)
    return {
        "Reservations": [
            reservation_data(region, reservation, list(instances))
            for reservation, instances in groupby(page, lambda instance: instance.reservation)
        ],
        "NextToken": token,
    }


def candidates(region: Region, parameters: Data) -> list[Any]:
    if not (ids := parameters.get("InstanceIds")):
        region.check_zones({zone for zone in region.world.zones_out if zone.startswith(region.name)})
        return list(region.instances.values())
    if "MaxResults" in parameters:
        raise AwsError("InvalidParameterCombination", "InstanceIds cannot be used with MaxResults.")
    return region.named(ids)


def paged(found: list[Any], parameters: Data, keep: int | None = None) -> tuple[list[Any], str | None]:
    """The token is a machine's number, which only ever grows, so that a page never skips a machine."""
    found = [one for one in found if _position(one) > parameters.get("NextToken", "")]
    size = max(1, min(parameters["MaxResults"], PAGE)) if "MaxResults" in parameters else len(found)
    page = found[: size if keep is None else keep]
    return page, _position(page[-1]) if keep is None and len(page) < len(found) else None


def _position(instance: Any) -> str:
    return f"{instance.number:08x}"


def _passes(region: Region, instance: Any, name: str, values: list[str]) -> bool:
    tags = region.backend.tags.get(instance.id, {})
    if name in _OWN_FILTERS:
        value = getattr(instance, _OWN_FILTERS[name])
        return value in values or any(fnmatchcase(value or "", one) for one in values if "*" in one)
    if name.startswith("tag:"):
        actual = [tags[name[4:]]] if name[4:] in tags else []
    elif name == "tag-key":
        actual = list(tags)
    else:
        try:
            return passes_filter_dict(instance, {name: values})
        except NotImplementedError:
            raise AwsError("InvalidParameterValue", f"The filter '{name}' is invalid") from None
    return any(fnmatchcase(one, value.replace("[", "[[]")) for one in actual for value in values)


def reservation_data(region: Region, reservation: Any, instances: list[Any]) -> Data:
    return {
        "ReservationId": reservation.id,
        "OwnerId": region.account,
        "Instances": [_instance_data(region, instance) for instance in instances],
    }


def state_data(instance: Any) -> Data:
    return {"Code": instance.state_code, "Name": instance.state}


def _instance_data(region: Region, instance: Any) -> Data:
    given = instance.spec.data
    cpus = INSTANCE_TYPES[instance.spec.machine_type]["VCpuInfo"]
    cores = cpus.get("DefaultCores", cpus["DefaultVCpus"])
    reason, metadata = instance.state_reason, instance.metadata_options
    data = {
        "InstanceId": instance.id,
        "ImageId": instance.image_id,
        "InstanceType": instance.instance_type,
        "InstanceLifecycle": instance.lifecycle,
        "State": state_data(instance),
        "StateReason": {"Code": reason.code, "Message": reason.message} if reason.code else None,
        "LaunchTime": instance.launch_time,
        "AmiLaunchIndex": instance.ami_launch_index,
        "Architecture": instance.architecture,
        "ClientToken": instance.client_token,
        "KeyName": instance.key_name,
        "EbsOptimized": instance.ebs_optimized,
        "RootDeviceName": instance.root_device_name,
        "Placement": {"Tenancy": "default", **given.get("Placement", {})}
        | {"AvailabilityZone": instance.spec.zone},
        "CapacityReservationId": reservation_id(given) or None,
        "CpuOptions": {"CoreCount": cores, "ThreadsPerCore": cpus["DefaultVCpus"] // cores}
        | given.get("CpuOptions", {}),
        "MetadataOptions": {
            "HttpTokens": metadata.http_tokens,
            "HttpEndpoint": metadata.http_endpoint,
            "HttpPutResponseHopLimit": metadata.http_put_response_hop_limit,
            "HttpProtocolIpv6": metadata.http_protocol_ipv6,
            "InstanceMetadataTags": metadata.instance_metadata_tags,
        },
        "Tags": [{"Key": key, "Value": value} for key, value in region.backend.tags[instance.id].items()],
        "PrivateDnsName": "",
        "PublicDnsName": "",
    }
    return data if instance.state == "terminated" else data | _attachments(region, instance)


def _interface_data(nic: Any, given: Data) -> Data:
    return {
        "NetworkInterfaceId": nic.id,
        "InterfaceType": nic.interface_type,
        "SubnetId": nic.subnet.id,
        "Groups": [{"GroupId": group} for group in given.get("Groups", [])],
        "PrivateIpAddress": nic.private_ip_address,
        "Ipv6Addresses": [{"Ipv6Address": address} for address in nic.ipv6_addresses],
        "Attachment": {
            "NetworkCardIndex": given.get("NetworkCardIndex", 0),
            "DeviceIndex": given.get("DeviceIndex", 0),
            "DeleteOnTermination": nic.delete_on_termination,
        },
    }


def _attachments(region: Region, instance: Any) -> Data:
    """What a machine loses when it is terminated."""
    nic = instance.nics[0]
    data = {
        "PrivateIpAddress": nic.private_ip_address,
        "Ipv6Address": next(iter(nic.ipv6_addresses), None),
        "PrivateDnsName": instance.private_dns_name
        if nic.private_ip_address
        else f"{instance.id}.ec2.internal",
        "SubnetId": nic.subnet.id,
        "VpcId": nic.subnet.vpc_id,
        "SecurityGroups": [{"GroupId": one.id, "GroupName": one.name} for one in instance.security_groups],
        "NetworkInterfaces": [  # In no useful order, as on AWS.
            *map(_interface_data, instance.nics.values(), interfaces_of(instance.spec.data))
        ][::-1],
        "BlockDeviceMappings": [
            {
                "DeviceName": device,
                "Ebs": {"VolumeId": ebs.volume_id, "DeleteOnTermination": ebs.delete_on_termination},
            }
            for device, ebs in instance.get_block_device_mapping
        ],
    }
    if nic.public_ip and instance.state != "stopped":
        # Not moto's name, which would resolve on the internet.
        data |= {"PublicIpAddress": nic.public_ip, "PublicDnsName": f"{instance.id}.localhost"}
    if profile := instance.spec.data.get("IamInstanceProfile"):
        prefix = f"arn:{region.backend.partition}:iam::{region.account}:instance-profile/"
        data["IamInstanceProfile"] = {"Arn": profile.get("Arn") or prefix + profile.get("Name", "")}
    return data
