"""EC2's events, as EventBridge delivers them."""

from collections.abc import Callable, Mapping
from datetime import datetime
from typing import Annotated, Any, Literal

import msgspec

from nodetide.model.errors import BadInput
from nodetide.model.messages import MachineEvent
from nodetide.model.template import DEFAULT_PROVIDER, AwsPlace, Connection

STATE_CHANGE = "EC2 Instance State-change Notification"
SPOT_WARNING = "EC2 Spot Instance Interruption Warning"
SPOT_NOTICE = 120.0


class _Detail(msgspec.Struct, rename="kebab"):
    instance_id: str


class _Event(msgspec.Struct, rename="kebab"):
    source: Literal["aws.ec2"]
    detail_type: str
    time: Annotated[datetime, msgspec.Meta(tz=True)]
    detail: _Detail


def provider_of(
    event: dict[str, Any], home: AwsPlace, connections: Callable[[], Mapping[str, Connection]]
) -> str | None:
    """By the account and region that EventBridge has put on it. None if no provider is there."""
    place = AwsPlace(str(event.get("account", home.account)), str(event.get("region", home.region)))
    if place.region == home.region and home.account in ("", place.account):
        return DEFAULT_PROVIDER
    from nodetide.providers.ec2 import places

    return places.provider_at(place, connections(), home)


def machine_event(event: dict[str, Any], provider: str = DEFAULT_PROVIDER) -> MachineEvent:
    try:
        read = msgspec.convert(event, _Event)
        if read.detail_type not in (STATE_CHANGE, SPOT_WARNING):
            raise ValueError(f"its detail-type is {read.detail_type!r}")
        at = read.time.timestamp()
        fields = {
            "sent_at": at,
            "provider": provider,
            "machine": read.detail.instance_id,
            "reclaim_at": at + SPOT_NOTICE if read.detail_type == SPOT_WARNING else None,
        }
        return msgspec.convert(fields, MachineEvent)  # Unlike the constructor, this checks the bounds.
    except (ValueError, msgspec.ValidationError) as error:
        raise BadInput(f"not an EC2 state change or spot warning: {error}") from error
