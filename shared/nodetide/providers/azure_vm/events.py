"""Azure's resource events, as Event Grid delivers them, in its own schema or as CloudEvents."""

from collections.abc import Mapping
from typing import Any

from nodetide.model.errors import BadInput
from nodetide.model.messages import MachineEvent
from nodetide.model.template import Connection
from nodetide.providers.azure_vm import names


def machine_events(
    event: dict[str, Any], connections: Mapping[str, Connection], now: float
) -> list[MachineEvent]:
    """One for each provider whose resource group holds the VM. An event about anything else gives none."""
    subject = event.get("subject") if isinstance(event, dict) else None
    if not isinstance(subject, str):
        raise BadInput("not an Event Grid event: it has no subject")
    return [
        MachineEvent(sent_at=now, provider=name, machine=vm.id)
        for name, connection in connections.items()
        if connection.kind == "azure_vm"
        and (vm := names.from_resource_id(subject, connection.settings["subscription"]))
        and vm.group == connection.settings["resource_group"].lower()
    ]
