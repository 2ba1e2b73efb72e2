"""The steps that bring a node into an HPC Pack cluster, and take it out.

HPC Pack changes a node in the background, so each verb reads the node afresh, takes the steps that its
state allows, and leaves the rest to a later round.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from urllib.parse import quote

from nodetide.commands import TIMEOUT
from nodetide.model.agent import Demand, HostReport, HostState
from nodetide.model.errors import BadInput, Unavailable
from nodetide.model.node import Node, Owner
from nodetide.model.template import Template
from nodetide.schedulers.hpcpack import growth, names, nodes, tls
from nodetide.schedulers.hpcpack.api import Api
from nodetide.schedulers.hpcpack.keys import node_groups, node_template
from nodetide.schedulers.hpcpack.nodes import Status


class HpcPack:
    owner = Owner.HPCPACK

    def __init__(
        self, url: str, *, cert: Path, key: Path | None, ca: Path | None, timeout: float = TIMEOUT
    ) -> None:
        self._api = Api(url, tls.context(cert, key, ca), timeout)

    def hosts(self) -> Sequence[HostReport]:
        return nodes.hosts(self._api)

    def demand(self, templates: Sequence[Template]) -> Sequence[Demand]:
        return list(growth.demand(self._api, templates))

    def glance(self) -> Mapping[str, int]:
        return {lack.kind: lack.count for lack in growth.demand(self._api, (), quiet=True)}

    def join(self, host: HostReport, node: Node, template: Template | None) -> None:
        if names.may_be_cut(host.name):
            raise BadInput(
                f"its name may be another machine's, cut to {names.LONGEST} characters; "
                "name each machine IP- and its address in 8 hexadecimal digits"
            )
        status = self._status(host)
        if status is None or status.host_state in (HostState.STARTING, HostState.UP):
            return
        if status.host_state is HostState.DOWN:
            raise Unavailable(f"HPC Pack shows it as {status.state}, with health {status.health}")
        template = template or Template(name=node.template)
        # Groups first: once it is online, it is never asked to join again.
        self._add_to_groups(host, status, (growth.OUR_GROUP, *node_groups(template)))
        if status.state == "unknown" or not status.has_template:
            body = {"nodeNames": [host.name], "templateName": node_template(template)}
            self._api.change("nodes/assignTemplate", body)
        else:
            self._open(host, status)

    def drain(self, host: HostReport, why: str) -> None:
        if (status := self._status(host)) and status.state == "online":
            self._api.change("nodes/takeOffline", [host.name])

    def undrain(self, host: HostReport) -> None:
        """No call cancels a drain, so a node that still has jobs is opened once they have finished."""
        if status := self._status(host):
            self._open(host, status)

    def remove(self, host: HostReport, why: str) -> None:
        status = self._status(host)
        if status and status.state == "online":
            self._api.change("nodes/takeOffline", [host.name])
            status = self._status(host)
        # One that cannot be reached may never finish what it has begun.
        if status and (status.state in ("offline", "unknown") or status.host_state is HostState.DOWN):
            self._api.change("nodes/remove", [host.name])

    def restore(self, host: HostReport) -> None:
        """HPC Pack keeps no powered-down names, so there is nothing to undo."""

    def _status(self, host: HostReport) -> Status | None:
        """None if the node has gone, or is going."""
        status = nodes.status_of(self._api, host.name)
        if status is None or status.state == "removing":
            return None
        if status.host_state is HostState.UNKNOWN:
            raise Unavailable("what HPC Pack says of it cannot be understood, so it is left alone")
        return status

    def _open(self, host: HostReport, status: Status) -> None:
        if status.state == "offline" and status.host_state is HostState.CORDONED:
            self._api.change("nodes/bringOnline", [host.name])

    def _add_to_groups(self, host: HostReport, status: Status, groups: Sequence[str]) -> None:
        wanted = {group.lower(): group for group in groups}
        missing = sorted(wanted.keys() - status.groups - growth.IMPLICIT_GROUPS)
        if not missing:
            return
        existing = {group.lower(): group for group in self._api.read("GET", "node-groups", list[str])}
        for key in missing:
            if key not in existing:
                self._api.change("node-groups", {"name": wanted[key], "description": "Made by nodetide"})
            self._api.change(f"node-groups/{quote(existing.get(key, wanted[key]), safe='')}", [host.name])
