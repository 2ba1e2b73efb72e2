"""The launch keys of Symphony's and LSF's AWS templates."""

import re
from collections.abc import Mapping
from typing import Any

from nodetide.model.errors import BadInput
from nodetide.providers import keys as shared
from nodetide.providers import safety
from nodetide.providers.ec2 import hardware_keys
from nodetide.providers.ec2.fleet_config import FleetConfig, load_fleet
from nodetide.providers.ec2.places import CONNECTION_KEYS, destination, read_connection
from nodetide.providers.ec2.settings import Ec2Spec
from nodetide.providers.ec2.values import ON_DEMAND_STRATEGIES, SPOT_STRATEGIES, price_text, version
from nodetide.templates import keys, pairs
from nodetide.templates.boot_key import MachineRole
from nodetide.templates.dialects import Launch, Source
from nodetide.templates.keys import BOOLEAN, LIST, RATIO, TEXT, Given, Key, choice, number, whole
from nodetide.templates.section import Section
from nodetide.templates.user_data import SCRIPT_KEYS
from nodetide.templates.values import as_number, shown, wrong

__all__ = ["CONNECTION_KEYS", "LAUNCH_KEYS", "destination", "read_connection", "read_launch"]

_UNSUPPORTED_KEYS = (
    "abisInstanceRequirements",
    "launchTemplateSpec",
    "launchTemplateSpecFile",
    "providerApiSpec",
    "providerApiSpecFile",
)
# Another cloud's template can have all the right keys. Whether EC2 has these, only a push can tell.
_IDS = {
    "imageId": (
        r"ami-[\w-]+$|resolve:ssm:|/|arn:[\w-]+:ssm:",
        "ami-..., or a parameter such as resolve:ssm:NAME",
    ),
    "a machine type": (r"[\w-]+\.[\w-]+$", "such as c5.large"),
    "a subnet": (r"subnet-[\w-]+$", "subnet-..."),
    "a security group": (r"sg-[\w-]+$", "sg-..., since a name will not do"),
    "launchTemplateId": (r"lt-[\w-]+$", "lt-..."),
    "a capacity reservation": (r"cr-[\w-]+$", "cr-..."),
}
_PRICE = number(0, 100_000).by(shared.price)

LAUNCH_KEYS = {
    "region": Key(TEXT, "If it is given, it must be the region in which the provider launches."),
    "imageId": Key(TEXT, "An AMI, or the Systems Manager parameter that names one."),
    **shared.TYPE_KEYS,
    "vmTypesOnDemand": Key(shared.WEIGHTS, "Types and weights for the on-demand share."),
    "vmTypesPriority": Key(shared.by_type(0, 10**9), "Orders the types: lowest number first."),
    "subnetId": Key(LIST, "The ids of subnets."),
    "subnetIds": Key(LIST, "The same as subnetId."),
    "securityGroupIds": Key(LIST, "The ids of security groups.", "security_groups"),
    "keyName": Key(TEXT, "A key pair that the cloud has."),
    "instanceProfile": Key(
        TEXT, "An instance profile's name or ARN. Its role must be in the stack's InstanceRoleArns."
    ),
    "instanceTags": shared.INSTANCE_TAGS,
    **SCRIPT_KEYS,
    **shared.MARKET_KEYS,
    "onDemandTargetCapacityRatio": Key(RATIO, "LSF's percentOnDemand, from 0 to 1.", "ratio"),
    "maxSpotPrice": Key(_PRICE, "The most to pay for spot, in dollars an hour; 0 for no limit."),
    "spotPrice": Key(_PRICE, "LSF's maxSpotPrice. With no priceType, it asks for spot."),
    "allocationStrategy": Key(choice(*SPOT_STRATEGIES | ON_DEMAND_STRATEGIES), "How spot pools are picked."),
    "allocationStrategyOnDemand": Key(choice(*ON_DEMAND_STRATEGIES), "How on-demand types are picked."),
    "poolsCount": Key(whole(1, 10_000), "Spot pools to spread over. Only with lowestPrice."),
    "spotFleetRequestExpiry": Key(
        whole(1, 525_600), "A spot template's requestTimeout in minutes, if no policy gives one."
    ),
    "ec2FleetConfig": Key(TEXT, "The path of a file of CreateFleet parameters."),
    "launchTemplateId": Key(TEXT, "A launch template, which gives what this template does not."),
    "launchTemplateVersion": Key(TEXT.by(version), "A number, $Latest or $Default."),
    **hardware_keys.KEYS,
    "ebsOptimized": Key(BOOLEAN, "Whether the machine is optimized for EBS."),
    "placementGroupName": Key(TEXT, "The placement group.", "placement_group"),
    "tenancy": Key(choice("default", "dedicated", "host"), "Whether the hardware is shared."),
    "interfaceType": Key(choice("interface", "efa"), "The kind of network interface."),
    "efaCount": Key(whole(1, 64), "How many network cards get an EFA interface; 1 by default."),
    "capacityReservationIds": Key(
        LIST, "Capacity reservations or Capacity Blocks, which are used first.", "capacity_reservations"
    ),
    **safety.KEYS,
    "fleetRole": Key(TEXT.by(None), "The role is not used. With no priceType, it asks for spot."),
    "fleetType": Key(
        choice("instant", "request"), "Both values launch alike. A maintain fleet must be converted."
    ),
    "providerApi": Key(
        choice("EC2Fleet", "SpotFleet", "RunInstances"),
        "All values launch alike. An ASG template must be converted.",
    ),
}


def read_launch(template: Section, source: Source) -> Launch:
    given = keys.read(template, LAUNCH_KEYS)
    if (region := source.settings.get("region")) and given.get("region", region).lower() != region:
        template.problem(f"region is {shown(given['region'])}, and its provider's is {region}; correct one")
    fleet = _fleet(template, given, source)
    share = _on_demand_share(template, given, fleet)
    types, on_demand_types, weights = _types(template, given, share, fleet)
    has_role = any(map(template.has, ("instanceProfile", "launchTemplateId", "ec2FleetConfig")))
    role = MachineRole("aws", "" if has_role else "they have no role; give the template an instanceProfile")
    script, exports = source.user_data.of(template, source.name, most=16 * 1024, role=role)
    spec = keys.fill(
        Ec2Spec,
        given,
        region=given.get("region", "").lower(),
        types=tuple(dict.fromkeys(fleet.types + (types if fleet.leaves_type_open else ()))),
        on_demand_types=on_demand_types,
        subnets=tuple(dict.fromkeys(given.get("subnet_id", ()) + given.get("subnet_ids", ()))),
        tags=fleet.tags | given["tags"],
        user_data=script,
        exports=exports,
        fleet_config=fleet.config,
        efa=given.get("interface_type") == "efa" or "efa_count" in given,
        safe_defaults=True,
        **_allocation(template, given, share),
    )
    _check(template, given, spec)
    _check_ids(template, spec, types)
    minutes = given.get("spot_fleet_request_expiry")
    expiry = 60.0 * minutes if minutes and share < 1 else None
    return Launch(spec, weights, share, expiry, spec.types, _cap_factor(source, fleet), fleet.maintains)


def _cap_factor(source: Source, fleet: FleetConfig) -> int:
    """To LSF, a fleet's weights count slots, and maxNumber counts machines of ncpus slots each."""
    cpus = as_number(source.attributes.get("ncpus", ("", ""))[1]) or 1
    return max(1, int(cpus)) if any(weight > 1 for weight in fleet.weights.values()) else 1


def _check_ids(template: Section, spec: Ec2Spec, types: tuple[str, ...]) -> None:
    given = (
        [spec.image_id],
        types + spec.on_demand_types,
        spec.subnets,
        spec.security_groups,
        [spec.launch_template_id],
        spec.capacity_reservations,
    )
    for (what, (pattern, expected)), ids in zip(_IDS.items(), given, strict=True):
        for id in ids:
            if id and not re.match(pattern, id):
                template.problem(str(wrong(id, what, expected, "not EC2's")))


def _check(template: Section, given: Given, spec: Ec2Spec) -> None:
    for name in _UNSUPPORTED_KEYS:
        template.refuse(name, "is not supported yet; remove it")
    inherits = template.has("launchTemplateId") or template.has("ec2FleetConfig")
    if not inherits:
        if not template.has("imageId"):
            template.problem("imageId is missing; give it, a launchTemplateId or an ec2FleetConfig")
        if shared.says_nothing(template, "vmType", "vmTypes"):
            template.problem("vmType is missing; give it, vmTypes, a launchTemplateId or an ec2FleetConfig")
    if spec.efa and given.get("interface_type") == "interface":
        template.problem("efaCount is given, and interfaceType is not efa; remove one")
    if spec.public_address and spec.efa_count > 1:
        template.problem("EC2 gives no public address to a machine with several EFAs; remove publicAddress")
    hardware_keys.check(template, spec)
    shared.limit_tags(template, spec.tags, pairs.MAX_TAGS)
    safety.check(template, spec, spec.user_data, inherits=inherits)


def _fleet(template: Section, given: Given, source: Source) -> FleetConfig:
    if not (path := given.get("ec2_fleet_config")):
        return FleetConfig()
    try:
        return load_fleet(source.folder / path, template)
    except BadInput as error:
        template.problem(f"ec2FleetConfig: {error}")
        return FleetConfig()


def _either(template: Section, what: str, **given: float | None) -> float | None:
    """The value that the two dialects give under different keys."""
    found = {value for value in given.values() if value is not None}
    if len(found) > 1:
        template.problem(f"{' and '.join(given)} give different {what}; keep one")
    return min(found, default=None)


def _on_demand_share(template: Section, given: Given, fleet: FleetConfig) -> float:
    price_type, percent, ratio = map(given.get, ("price_type", "percent_on_demand", "ratio"))
    share = None if percent is None else round(percent / 100, 9)
    stated = _either(template, "shares", percentOnDemand=share, onDemandTargetCapacityRatio=ratio)
    # LSF has no priceType: either of these keys asks for spot.
    lsf_spot = template.has("fleetRole") or given.get("spot_price")
    if price_type == "ondemand":
        return 1.0
    if not price_type and not lsf_spot and not fleet.config and ratio is None:
        if stated == 1 or (stated is None and not given.get("max_spot_price")):
            return 1.0
        template.warn("priceType is missing, so its spot settings make it spot; write spot or ondemand")
        return stated or 0.0
    if stated is not None:
        return stated
    if price_type != "spot" and fleet.on_demand_share is not None:
        return fleet.on_demand_share
    return 0.0 if price_type or lsf_spot or "SpotOptions" in fleet.config else 1.0


def _types(
    template: Section, given: Given, share: float, fleet: FleetConfig
) -> tuple[tuple[str, ...], tuple[str, ...], dict[str, int]]:
    """The types, those of the on-demand share, and the weights."""
    plain = dict.fromkeys((name.lower() for name in given.get("vm_type", ())), 1)
    weighted, on_demand = given.get("vm_types", {}), given.get("vm_types_on_demand", {})
    priority = given.get("vm_types_priority", {})
    for key, table in (("vmTypes", weighted), ("vmTypesOnDemand", on_demand), ("vmTypesPriority", priority)):
        if table and isinstance(template.raw(key), Mapping):
            template.tidied[key] = table
    if strangers := [name for name in priority if name not in plain | weighted | on_demand]:
        template.warn(
            f"vmTypesPriority names {shown(strangers[0])}, which is not one of the template's types"
            + template.hint(strangers[0], (plain | weighted | on_demand).keys() - priority.keys())
        )
    # Symphony reads vmType for on demand, and vmTypes for the rest, so a template may hold both.
    if plain and (share == 1 or not weighted):
        weighted = {}
    if given.get("price_type") == "ondemand":
        on_demand = {}
    weights: dict[str, int] = {}
    for table in (weighted or dict.fromkeys(plain.keys() - fleet.weights, 1), on_demand, fleet.weights):
        for name, weight in table.items():
            if weights.setdefault(name, weight) != weight:
                template.problem(f"{shown(name)} has the weights {weights[name]} and {weight}; give it one")

    def best_first(names: Mapping[str, int]) -> tuple[str, ...]:
        return tuple(sorted(names, key=lambda name: priority.get(name, float("inf"))))

    return best_first(weighted or plain), best_first(on_demand), weighted | on_demand | fleet.weights


def _allocation(template: Section, given: Given, share: float) -> dict[str, Any]:
    strategy, on_demand = given.get("allocation_strategy", ""), given.get("allocation_strategy_on_demand", "")
    if strategy == "prioritized":  # Only on demand has this one.
        strategy, on_demand = "", on_demand or strategy
    elif strategy == "lowestPrice" and share == 1:  # With no spot, it can be meant for nothing else.
        on_demand = on_demand or strategy
    most, lsf_most = given.get("max_spot_price") or None, given.get("spot_price") or None
    return {
        "max_spot_price": price_text(_either(template, "prices", maxSpotPrice=most, spotPrice=lsf_most)),
        "spot_strategy": SPOT_STRATEGIES.get(strategy, ""),
        "on_demand_strategy": ON_DEMAND_STRATEGIES.get(on_demand, ""),
        "spot_pools": given.get("pools_count") if strategy == "lowestPrice" else None,  # EC2's own rule.
    }
