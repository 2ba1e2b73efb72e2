"""From slot ads to hosts."""

import contextlib
import math
import re
from collections.abc import Iterable, Sequence
from ipaddress import ip_address
from typing import NamedTuple
from urllib.parse import unquote

from nodetide.model.agent import HostReport, HostState, one_line
from nodetide.model.errors import BadInput, Unavailable
from nodetide.model.record import changed
from nodetide.model.sequences import grouped
from nodetide.schedulers.htcondor import ads, cordons
from nodetide.schedulers.htcondor.ads import Ad

ATTRIBUTES = (
    *("Name", "Machine", "MyAddress", "DaemonStartTime", "Offline"),
    *("NodetideKeepAlive", "NodetideStoresCordon"),
    *("State", "Activity", "Draining", "DrainReason", "Start", "Requirements", "NumCODClaims"),
    *("SlotType", "NumDynamicSlots", "TotalSlotCpus", "Cpus", "Memory", "GPUs"),
    *("TotalCpus", "TotalMemory", "TotalGPUs"),
)
LARGEST = 10**9  # What a report can hold.
MOST_ADDRESSES = 8

_WITH_JOB = ("Matched", "Claimed", "Preempting")
_WITHOUT_JOB = ("Owner", "Unclaimed", "Drained", "Backfill")
_HOST_NAME = re.compile(r"[A-Za-z0-9_.:-]{1,230}")


class ExecuteHost(NamedTuple):
    """One machine's slots. A machine may run several startds, and is empty only if they all are."""

    name: str
    started: int  # When its newest startd did.
    slots: Sequence[Ad]

    @property
    def id(self) -> str:
        return f"{self.name}@{self.started}"

    @property
    def startds(self) -> list[Ad]:
        """One slot of each."""
        return list({slot["myaddress"]: slot for slot in self.slots if _has_address(slot)}.values())

    @property
    def addresses(self) -> tuple[str, ...]:
        found = (address for slot in self.startds for address in ip_addresses(str(slot["myaddress"])))
        return tuple(dict.fromkeys(found))[:MOST_ADDRESSES]


def ip_addresses(contact: str) -> list[str]:
    """Those of the daemon at `<IP:PORT?addrs=IP-PORT+...&PrivAddr=...>`. A CCBID is its broker's."""
    primary, _, query = contact.strip("<>").partition("?")
    options = dict(option.partition("=")[::2] for option in query.split("&"))
    private = unquote(options.get("PrivAddr", "")).strip("<>").partition("?")[0]
    # In addrs, a dash stands for each colon.
    others = unquote(options.get("addrs", "")).replace("-", ":").split("+")
    found = []
    for endpoint in dict.fromkeys(filter(None, (private, primary, *others))):
        with contextlib.suppress(ValueError):
            found.append(str(ip_address(endpoint.rpartition(":")[0].strip("[]").partition("%")[0])))
    return found


def identity(host: HostReport) -> tuple[str, int]:
    """The name and start time in a host's id. Both are safe to put in an expression."""
    name, _, started = host.id.rpartition("@")
    if not (_HOST_NAME.fullmatch(name) and re.fullmatch("[0-9]{1,18}", started)):
        raise BadInput(f"{host.id!r} is not the id of an HTCondor host; expected NAME@START_TIME")
    return name, int(started)


def machine_of(slot: Ad) -> str:
    name = slot.get("machine")
    return name if isinstance(name, str) else str(slot.get("name", "")).rpartition("@")[2]


def by_host(slots: Iterable[Ad]) -> list[ExecuteHost]:
    hosts = []
    for name, own in grouped(filter(machine_of, slots), machine_of).items():
        # The ads of a startd that crashed stay until they expire. Its successor replaces all but the dynamic.
        parents = {_started(slot) for slot in own if slot.get("slottype") != "Dynamic"}
        newest = max(map(_started, own))
        current = [slot for slot in own if _started(slot) in (0, newest, *parents)]
        hosts.append(ExecuteHost(name, newest, current))
    return hosts


def ask_startd(slot: Ad) -> list[Ad]:
    """All the slots of the startd that has this one, as they are now."""
    address = str(slot["myaddress"])
    found = ads.status("-direct", address, attributes=ATTRIBUTES, timeout=cordons.STARTD_TIMEOUT)
    if {machine_of(other) for other in found} != {machine_of(slot)}:
        raise Unavailable(f"the daemon at {address} is not its startd")
    return found


def _started(slot: Ad) -> int:
    started = slot.get("daemonstarttime")
    return started if isinstance(started, int) and 0 < started < 10**18 else 0


def _has_address(slot: Ad) -> bool:
    address = slot.get("myaddress")
    return isinstance(address, str) and address.startswith("<")


def report(host: ExecuteHost) -> HostReport:
    try:
        return _understood(host)
    except ValueError:
        return _bare(host, HostState.UNKNOWN)


def unlisted(host: ExecuteHost, last_id: str | None) -> HostReport:
    """A host that only its jobs tell of."""
    report = _bare(host, HostState.DOWN if _HOST_NAME.fullmatch(host.name) else HostState.UNKNOWN)
    return changed(report, id=last_id or report.id)


def _bare(host: ExecuteHost, state: HostState) -> HostReport:
    name = host.name.encode(errors="replace").decode()[:230]
    return HostReport(id=f"{name}@{host.started}", name=name, state=state, addresses=host.addresses)


def _understood(host: ExecuteHost) -> HostReport:
    if not (_HOST_NAME.fullmatch(host.name) and host.started and all(map(_has_address, host.slots))):
        raise ValueError("it cannot be told from another")
    parents = [slot for slot in host.slots if slot.get("slottype") == "Partitionable"]
    children = [slot for slot in host.slots if slot.get("slottype") == "Dynamic"]
    static = [slot for slot in host.slots if slot.get("slottype") not in ("Partitionable", "Dynamic")]
    free = [slot for slot in (*parents, *static) if not _has_job(slot)]

    # The ads of a parent and its children arrive one by one, so believe whichever shows more work.
    whole = _total(parents, "totalslotcpus")
    carved = max(whole - _total(parents, "cpus"), _total(children, "cpus"))
    busy = carved + _total(filter(_has_job, static), "cpus")
    if any([_shows_work(slot) for slot in host.slots]):  # noqa: C419  Every slot must be understood.
        busy = max(busy, 1)

    # An expression cannot be evaluated here. Whoever set one is better served by a machine that stays.
    keep_alive = any(slot.get("nodetidekeepalive") not in (None, False, "false") for slot in host.slots)
    state = _state(host.slots, keep_alive)
    return HostReport(
        id=host.id,
        name=host.name,
        state=state,
        addresses=host.addresses,
        cores=min(LARGEST, max(busy, whole + _total(static, "cpus"))),
        busy_cores=min(LARGEST, busy),
        free_memory_mb=_total(free, "memory"),
        free_gpus=_total((slot for slot in free if "gpus" in slot), "gpus"),
        keep_alive=keep_alive,
        site_cordon=state is HostState.CORDONED and not any(map(cordons.is_ours, host.slots)),
        reason=one_line(_complaint(host.slots)),
        stalled=busy > 0 and _is_stalled(host.slots),
    )


def _total(slots: Iterable[Ad], name: str) -> int:
    total = 0.0
    for slot in slots:
        value = slot.get(name)
        if not isinstance(value, int | float) or not 0 <= value < math.inf:
            raise ValueError(f"{name} is {value!r}")
        total += min(LARGEST, value)
    return min(LARGEST, math.ceil(total))


def _has_job(slot: Ad) -> bool:
    if slot.get("state") not in (*_WITH_JOB, *_WITHOUT_JOB):
        raise ValueError(f"State is {slot.get('state')!r}")
    return slot["state"] in _WITH_JOB or bool(slot.get("numcodclaims"))


def _shows_work(slot: Ad) -> bool:
    """On this slot or on another: a drained slot is Retiring for as long as the machine has a job."""
    has_children = slot.get("slottype") == "Dynamic" or bool(slot.get("numdynamicslots"))
    return _has_job(slot) or has_children or slot.get("activity") == "Retiring"


def _state(slots: Sequence[Ad], keep_alive: bool) -> HostState:
    if all(slot.get("offline") is True for slot in slots):
        return HostState.DOWN
    if all(map(cordons.is_cordoned, slots)):
        return HostState.CORDONED
    # A host that stays STARTING is given up on, which must not befall one that works or is to be kept.
    if not keep_alive and _refuses_every_job(slots):
        return HostState.STARTING
    return HostState.UP


def _refuses_every_job(slots: Sequence[Ad]) -> bool:
    """Unless the site sets IS_OWNER, a slot whose START is false shows as Unclaimed."""
    return all((s["state"] == "Owner" or s.get("start") is False) and not _shows_work(s) for s in slots)


def _complaint(slots: Sequence[Ad]) -> str:
    if all(slot.get("offline") is True for slot in slots):
        return "its slots are offline"
    if (taken := next(filter(_has_job, slots), None)) and _is_stalled(slots):
        return f"{taken['state']}/{taken.get('activity')}"
    if any(map(cordons.is_ours, slots)):
        return ""
    if all(map(cordons.is_cordoned, slots)):
        return f"drained: {slots[0].get('drainreason', 'no reason given')}"
    if _refuses_every_job(slots):
        return "its slots are in the Owner state" if slots[0]["state"] == "Owner" else "START is false"
    return ""


def _is_stalled(slots: Sequence[Ad]) -> bool:
    """A job computes on a slot that is Claimed, and Busy or Retiring. A claim on demand shows no activity."""
    claimed = (slot for slot in slots if slot["state"] == "Claimed")
    computes = any(slot.get("activity") in ("Busy", "Retiring") for slot in claimed)
    return not computes and not any(slot.get("numcodclaims") for slot in slots)
