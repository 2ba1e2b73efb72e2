"""HPC Pack's nodes: reading its lists, and what each node's state and health mean."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import msgspec

from nodetide.model.agent import HostReport, HostState, one_line
from nodetide.model.sequences import grouped
from nodetide.schedulers.hpcpack import names
from nodetide.schedulers.hpcpack.api import Api
from nodetide.schedulers.hpcpack.keys import ROLE_GROUPS

KEEP_ALIVE_GROUP = "keepalive"

_HEALTHS = ("ok", "warning", "transitional", "unapproved", "error")
_STATES = {
    "unknown": HostState.CORDONED,  # Not approved yet, so it has no job and gets none.
    "provisioning": HostState.STARTING,
    "offline": HostState.CORDONED,
    "starting": HostState.STARTING,
    "online": HostState.UP,
    "draining": HostState.CORDONED,
    "rejected": HostState.DOWN,
}
_MAY_HAVE_JOBS = ("online", "draining")


class Status(NamedTuple):
    """State, health and groups are in lower case."""

    state: str
    health: str
    groups: frozenset[str]
    has_template: bool

    @property
    def host_state(self) -> HostState:
        if self.state not in _STATES or self.health not in _HEALTHS or self.groups & ROLE_GROUPS:
            return HostState.UNKNOWN
        if self.health == "error":
            return HostState.DOWN
        if (self.state, self.health) == ("offline", "transitional"):
            return HostState.STARTING  # The operation under way may be one that brings it online.
        return _STATES[self.state]

    @property
    def complaint(self) -> str:
        """Nothing for the states that every node passes through."""
        is_wrong = self.state and self.host_state in (HostState.DOWN, HostState.UNKNOWN)
        return f"state {self.state}, health {self.health}" if is_wrong else ""


UNREADABLE = Status("", "", frozenset(), False)


class _Status(msgspec.Struct, rename="pascal"):
    node_state: str
    node_health: str
    groups: list[str] | None
    node_template: str | None = None


def hosts(api: Api) -> list[HostReport]:
    # States before the idle check: a node that is seen cordoned, and then idle, stays idle.
    described, listed = _listing(api, "nodes/status"), _listing(api, "nodes")
    statuses = _by_name(described)
    ids = {id: _text(entry, "Name") for entry in listed if (id := _text(entry, "Id"))}
    if "" in statuses and len(ids) < len(listed):
        raise api.misshapen("nodes", "a node has neither an id nor a name, so it could be any of ours")
    # A node that only one list has is being added or removed. It is not understood, but it is not gone.
    named = {name.upper() for name in ids.values()}
    unlisted = {name: name for name in statuses if name and name not in named}
    found = {id: statuses.get(name.upper(), UNREADABLE) if name else UNREADABLE for id, name in ids.items()}
    idle = _idle(api, [ids[id] for id, status in found.items() if _may_have_jobs(status)])
    return [_report(id, name, found.get(id, UNREADABLE), idle) for id, name in (ids | unlisted).items()]


def status_of(api: Api, name: str) -> Status | None:
    """As it is now. None if HPC Pack has no such node."""
    statuses = _by_name(api.read("POST", "nodes/status/getExact", list[object], {"nodeNames": [name]}))
    return statuses.get(name.upper(), statuses.get(""))


def _listing(api: Api, path: str) -> list[object]:
    entries = api.read("GET", path, list[object])
    if not any(_text(entry, "Name") for entry in entries):
        raise api.misshapen(path, "it names no node, not even the head node")
    return entries


def _text(entry: object, key: str) -> str:
    value = entry.get(key) if isinstance(entry, dict) else None
    return str(value) if isinstance(value, str | int) and len(str(value)) <= 255 else ""


def _by_name(entries: Sequence[object]) -> dict[str, Status]:
    """Names are in upper case. An entry that has none is under the empty one."""
    found = grouped(entries, lambda entry: _text(entry, "Name").upper())
    return {name: _status(same[0]) if name and len(same) == 1 else UNREADABLE for name, same in found.items()}


def _status(entry: object) -> Status:
    try:
        given = msgspec.convert(entry, _Status)
    except msgspec.ValidationError:
        return UNREADABLE
    groups = frozenset(group.lower() for group in given.groups or ())
    return Status(given.node_state.lower(), given.node_health.lower(), groups, bool(given.node_template))


def _may_have_jobs(status: Status) -> bool:
    return status.state in _MAY_HAVE_JOBS and status.host_state is not HostState.UNKNOWN


def _idle(api: Api, among: Sequence[str]) -> set[str]:
    """The node of an entry that cannot be read counts as busy."""
    path = "auto-scale/check-nodes-idle"
    reply = api.read("POST", path, list[object], among) if among else []
    idle = {name.upper() for entry in reply if (name := _text(entry, "NodeName"))}
    if reply and not idle:
        raise api.misshapen(path, "no entry has a NodeName")
    return idle


def _report(id: str, name: str, status: Status, idle: Collection[str]) -> HostReport:
    """The API gives no count of cores, so a node is either empty or full."""
    unknown = status.host_state is HostState.UNKNOWN
    return HostReport(
        id=id,
        name=name,
        state=status.host_state,
        address=names.address_in(name),
        addresses=names.addresses_in(name),
        busy_cores=int(unknown or (_may_have_jobs(status) and name.upper() not in idle)),
        keep_alive=KEEP_ALIVE_GROUP in status.groups,
        reason=one_line(status.complaint),
        rejected=status.state == "rejected" and not unknown,
    )
