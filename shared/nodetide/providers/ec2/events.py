"""EC2's events, as EventBridge delivers them."""

from datetime import datetime
from typing import Annotated, Any, Literal

import msgspec

from nodetide.model.errors import BadInput
from nodetide.model.messages import MachineEvent
from nodetide.model.template import DEFAULT_PROVIDER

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


def machine_event(event: dict[str, Any]) -> MachineEvent:
    try:
        read = msgspec.convert(event, _Event)
        if read.detail_type not in (STATE_CHANGE, SPOT_WARNING):
            raise ValueError(f"its detail-type is {read.detail_type!r}")
        at = read.time.timestamp()
        fields = {
            "sent_at": at,
            "provider": DEFAULT_PROVIDER,
            "machine": read.detail.instance_id,
            "reclaim_at": at + SPOT_NOTICE if read.detail_type == SPOT_WARNING else None,
        }
        return msgspec.convert(fields, MachineEvent)  # Unlike the constructor, this checks the bounds.
    except (ValueError, msgspec.ValidationError) as error:
        raise BadInput(f"not an EC2 state change or spot warning: {error}") from error
