"""For an export: a provider's place, and the fleet configuration that a stored template was read with."""

import json
from collections.abc import Mapping
from fractions import Fraction
from typing import Any

from nodetide.model.template import Template
from nodetide.providers.ec2.places import CONNECTION_KEYS
from nodetide.providers.ec2.values import present
from nodetide.templates import pairs
from nodetide.templates.section import Findings, Section
from nodetide.templates.writing import Json, Save, by_key


def write_connection(settings: Mapping[str, Any], save: Save) -> Json:
    return by_key(CONNECTION_KEYS, settings)


def write_launch(template: Template, save: Save) -> Json:
    if not (config := template.spec.get("fleet_config")):
        return {}
    share = Fraction(template.on_demand_share).limit_denominator(2**31)
    capacity = {
        "TotalTargetCapacity": share.denominator,
        "OnDemandTargetCapacity": share.numerator,
        "DefaultTargetCapacityType": "spot",
    }
    config = config | {"TargetCapacitySpecification": capacity}
    own = pairs.tags(Section(template.extras, Findings(), ""), "instanceTags")
    of_instances = {key: value for key, value in template.spec.get("tags", {}).items() if key not in own}
    if tags := present(instance=of_instances, **config.pop("Tags", {})):
        config["TagSpecifications"] = [
            {"ResourceType": resource, "Tags": [{"Key": key, "Value": value} for key, value in some.items()]}
            for resource, some in tags.items()
        ]
    return {"ec2FleetConfig": save(f"{template.name}-fleet.json", json.dumps(config, indent=2) + "\n")}
