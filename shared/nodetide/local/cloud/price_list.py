"""Made-up prices that follow a type's size, in the shapes of the Price List API and of the spot history."""

import json
import zlib
from collections.abc import Iterator
from datetime import datetime

from moto.ec2.models.instance_types import INSTANCE_TYPES

from nodetide.local.cloud.region import Region
from nodetide.local.cloud.wire import AwsError, Data
from nodetide.local.cloud.world import World

PAGE = 100
LIST_REGIONS = ("us-east-1", "eu-central-1", "ap-south-1", "cn-northwest-1")
YUAN = 7
# By operation: the list's system, the spot history's product, and the licence's price for each vCPU.
_SYSTEMS = {
    "RunInstances": ("Linux", "Linux/UNIX", 0.0),
    "RunInstances:0002": ("Windows", "Windows", 0.046),
    "RunInstances:0010": ("RHEL", "Red Hat Enterprise Linux", 0.0144),
}
_TENANCIES = {"Shared": 1.0, "Dedicated": 1.1, "Host": 0.0}
_STATUSES = {"Used": 1.0, "UnusedCapacityReservation": 1.0, "AllocatedCapacityReservation": 0.0}
_VOLUMES = (
    ("gp2", "VolumeUsage.gp2", "GB-Mo", 0.1),
    ("gp3", "VolumeUsage.gp3", "GB-Mo", 0.08),
    ("gp3", "VolumeP-IOPS.gp3", "IOPS-Mo", 0.005),
    ("gp3", "VolumeP-Throughput.gp3", "GiBps-mo", 40.96),
    ("io1", "VolumeUsage.piops", "GB-Mo", 0.125),
    ("io1", "VolumeP-IOPS.piops", "IOPS-Mo", 0.065),
    ("io2", "VolumeUsage.io2", "GB-month", 0.125),
    ("io2", "VolumeP-IOPS.io2", "IOPS-Mo", 0.065),
    ("io2", "VolumeP-IOPS.io2.tier2", "IOPS-Mo", 0.0455),
    ("io2", "VolumeP-IOPS.io2.tier3", "IOPS-Mo", 0.032),
    ("st1", "VolumeUsage.st1", "GB-Mo", 0.045),
    ("sc1", "VolumeUsage.sc1", "GB-Mo", 0.015),
    ("standard", "VolumeUsage", "GB-Mo", 0.05),
    ("standard", "VolumeIOUsage", "IOs", 0.00000005),
)


def get_products(world: World, endpoint_region: str, parameters: Data) -> Data:
    if world.prices_out:
        raise AwsError("InternalErrorException", "The price service is out.", 500)
    if endpoint_region not in LIST_REGIONS or parameters.get("ServiceCode") != "AmazonEC2":
        raise AwsError("NotFoundException", "There is no such price list here.")
    wanted = {
        one["Field"]: one["Value"].split(",") if one["Type"] == "ANY_OF" else [one["Value"]]
        for one in parameters.get("Filters", [])
    }
    region = wanted.get("regionCode", [endpoint_region])[0]
    found = [
        _listed(attributes, unit, amount)
        for attributes, unit, amount in _charges(world, region, wanted.get("instanceType", []))
        if all(attributes.get(field) in values for field, values in wanted.items())
        and region.startswith("cn-") == endpoint_region.startswith("cn-")
    ]
    start = int(parameters.get("NextToken", 0))
    end = start + parameters.get("MaxResults", PAGE)
    more = {"NextToken": str(end)} if found[end:] else {}
    return {"FormatVersion": "aws_v1", "PriceList": found[start:end], **more}


def spot_history(region: Region, parameters: Data) -> Data:
    """Only the price in force, in each zone."""
    world = region.world
    if world.prices_out:
        raise AwsError("InternalError", "The price service is out.", 500)
    filters = {one["Name"]: one.get("Values", []) for one in parameters.get("Filters", [])}
    products = filters.get("product-description") or parameters.get("ProductDescriptions")
    history = []
    for name in filter(INSTANCE_TYPES.__contains__, parameters.get("InstanceTypes", [])):
        for zone in (one.name for one in region.backend.describe_availability_zones()):
            moved = world.prices.get((name, "spot", zone), world.prices.get((name, "spot", None)))
            usual = _by_size(name) * (0.3 + zlib.crc32(f"{name}/{zone}".encode()) % 100 / 1000)
            history += [
                {
                    "InstanceType": name,
                    "AvailabilityZone": zone,
                    "ProductDescription": product,
                    "SpotPrice": f"{_local(region.name, _licensed(name, moved, usual, licence)):.6f}",
                    "Timestamp": datetime(2026, 1, 1),
                }
                for _, product, licence in _SYSTEMS.values()
                if not products or product in products
            ]
    return {"SpotPriceHistory": history, "NextToken": ""}


def _by_size(name: str) -> float:
    size = INSTANCE_TYPES[name]
    gpus = sum(one.get("Count", 0) for one in size.get("GpuInfo", {}).get("Gpus", []))
    vcpus, gigabytes = size["VCpuInfo"]["DefaultVCpus"], size["MemoryInfo"]["SizeInMiB"] / 1024
    return float(0.037 * vcpus + 0.00275 * gigabytes + 0.9 * gpus)


def _licensed(name: str, moved: float | None, usual: float, licence: float) -> float:
    vcpus: int = INSTANCE_TYPES[name]["VCpuInfo"]["DefaultVCpus"]
    return (usual if moved is None else moved) + licence * vcpus


def _local(region: str, dollars: float) -> float:
    return dollars * YUAN if region.startswith("cn-") else dollars


def _charges(world: World, region: str, types: list[str]) -> Iterator[tuple[Data, str, float]]:
    place = {"regionCode": region, "locationType": "AWS Region"}
    prefix = "" if region == "us-east-1" else "XYZ1-"
    for kind, charge, unit, amount in _VOLUMES:
        yield place | {"volumeApiName": kind, "usagetype": f"{prefix}EBS:{charge}"}, unit, amount
    for name in filter(INSTANCE_TYPES.__contains__, types):
        for operation, (system, _, licence) in _SYSTEMS.items():
            amount = _licensed(name, world.prices.get((name, "ondemand", None)), _by_size(name), licence)
            kind_of = place | {"instanceType": name, "operation": operation, "operatingSystem": system}
            for tenancy, factor in _TENANCIES.items():
                for status, share in _STATUSES.items():
                    terms = {"tenancy": tenancy, "capacitystatus": status, "marketoption": "OnDemand"}
                    yield kind_of | terms, "Hrs", amount * factor * share


def _listed(attributes: Data, unit: str, dollars: float) -> str:
    region, sku = attributes["regionCode"], f"{zlib.crc32(repr(attributes).encode()):016X}"
    price = {"CNY" if region.startswith("cn-") else "USD": f"{_local(region, dollars):.10f}"}
    term = {"sku": sku, "priceDimensions": {f"{sku}.1.1": {"unit": unit, "pricePerUnit": price}}}
    product = {"sku": sku, "attributes": attributes}
    return json.dumps({"product": product, "terms": {"OnDemand": {f"{sku}.1": term}}})
