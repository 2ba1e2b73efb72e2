"""Which jobs have run where, from the schedds' queues and their history."""

import logging
import math
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple, cast

from nodetide.model.agent import accounts_by_share
from nodetide.model.errors import Unavailable
from nodetide.model.job_run import HostRun, Runs
from nodetide.rules.lifecycle.directory import without_slot
from nodetide.schedulers.htcondor import ads, groups, jobs
from nodetide.schedulers.htcondor.ads import Ad
from nodetide.schedulers.htcondor.slots import ExecuteHost

log = logging.getLogger(__name__)

MOST_SCANNED = 50_000  # Of one schedd's history, in one look.
TIME_TO_LEAVE = (
    300  # History is in the order of leaving the queue, which a job may do this long after its end.
)
RESOURCES = ("Cpus", "Memory", "GPUs")
SHARE_ATTRIBUTES = tuple(name for one in RESOURCES for name in (f"{one}Provisioned", f"Request{one}"))
_ATTRIBUTES = (
    *("Owner", "QDate", "JobStatus", "EnteredCurrentStatus", "JobCurrentStartDate", "JobLastStartDate"),
    *("RemoteHost", "RemoteHosts", "LastRemoteHost", "LastRemoteHosts", "LastRemoteWallClockTime"),
    *("LastVacateTime", "CompletionDate", "NumShadowStarts", "EpochWriteDate", *SHARE_ATTRIBUTES),
)
_OVER_AT = "over at"  # Our own addition to the ad of an epoch. No attribute has such a name.
_RUNNING = (2, 6, 7)  # A suspended job keeps its slot, so it goes on paying.


class Capacity(NamedTuple):
    """All that a host has, in the order of RESOURCES."""

    cores: float
    memory_mb: float
    gpus: float


def capacity_of(host: ExecuteHost) -> Capacity | None:
    found = Capacity(*(sum(_number(slot, f"Total{one}") for slot in host.startds) for one in RESOURCES))
    return found if found.cores else None


def accounts_on(claimed: ExecuteHost, capacity: Capacity | None) -> tuple[str, ...]:
    """`claimed` has the slots of `jobs.claimed_slots`."""
    running = [cast(Ad, slot["ad"]) for slot in claimed.slots]
    return accounts_by_share((str(job["account"]), share(job, capacity)) for job in running)


def share(job: Ad, capacity: Capacity | None, slots: int = 1) -> float:
    """Of the slots that it was given. On a host that this agent never saw, all jobs count alike."""
    if capacity is None:
        return 1.0
    given = (_number(job, f"{one}Provisioned") or _number(job, f"Request{one}") for one in RESOURCES)
    parts = [slots * amount / whole for amount, whole in zip(given, capacity, strict=True) if whole]
    return min(1.0, max(parts, default=1.0))


def since(start: float, hosts: Collection[str], capacities: Mapping[str, Capacity]) -> Runs:
    """A schedd's queue is read before its history, so no job passes from one to the other unseen."""
    found: list[HostRun] = []
    problems = []
    wanted, recent = {name.lower() for name in hosts}, f"EnteredCurrentStatus >= {int(start)}"
    for schedd in jobs.schedds():
        known = jobs.with_accounts(
            schedd, f"{jobs.RUNNING} || JobCurrentStartDate > 0 && {recent}", *_ATTRIBUTES
        )
        try:
            known += _history(schedd, start)
        except Unavailable as error:
            problems.append(f"cannot read the history of the schedd {schedd}: {error}")
        if any(
            _number(ad, "NumShadowStarts") > 1 and _number(ad, "JobCurrentStartDate") >= start for ad in known
        ):
            known += _epochs(schedd, start)
        runs = (run for ad in known for run in _runs(schedd, ad, capacities))
        found += (run for run in runs if run.host.lower() in wanted and (run.until or math.inf) >= start)
    return Runs(found, problem="; ".join(problems))


def _history(schedd: str, start: float) -> list[Ad]:
    """A job that was left in the queue, as a spooled one is, says nothing of the age of those before it."""
    left_at_once = 'member(unparse(LeaveJobInQueue), {"false", ""})'
    stop = f"EnteredCurrentStatus < {int(start) - TIME_TO_LEAVE} && {left_at_once}"
    query = ("-name", schedd, "-since", stop, "-scanlimit", str(MOST_SCANNED))
    recent = ("-constraint", f"EnteredCurrentStatus >= {int(start)}")
    found = groups.read("condor_history", *query, *recent, attributes=_ATTRIBUTES, timeout=jobs.QUERY_TIMEOUT)
    if len(found) >= MOST_SCANNED:
        log.warning("of the jobs that have ended at %s, only the newest %d are recorded", schedd, len(found))
    return found


def _epochs(schedd: str, start: float) -> list[Ad]:
    """An ad for each run that has ended, at a site that has set JOB_EPOCH_HISTORY."""
    stop = f"EpochWriteDate < {int(start) - TIME_TO_LEAVE}"
    query = ("-name", schedd, "-epochs", "-since", stop, "-scanlimit", str(MOST_SCANNED))
    try:
        found = groups.read("condor_history", *query, attributes=_ATTRIBUTES, timeout=jobs.QUERY_TIMEOUT)
    except Unavailable:
        return []
    return [{**ad, _OVER_AT: end} for ad in found if (end := _number(ad, "EpochWriteDate"))]


def _runs(schedd: str, ad: Ad, capacities: Mapping[str, Capacity]) -> Iterator[HostRun]:
    """An ad tells of the run that is under way, and of the last one that has ended."""
    if not (id := ads.id_of(ad)):
        return
    is_running = ad.get("jobstatus") in _RUNNING
    current = _number(ad, "JobCurrentStartDate")
    began = _number(ad, "JobLastStartDate") if is_running else current
    stays: list[tuple[str, float, float | None]]
    stays = [("lastremotehost", began, _end(ad, began, current if is_running else None))]
    if is_running:
        stays.insert(0, ("remotehost", current, None))
    if _OVER_AT in ad:
        stays = [("remotehost", current, max(current, _number(ad, _OVER_AT)))]
    for where, start, end in stays:
        slots = str(ad.get(f"{where}s") or ad.get(where) or "").split(",")
        for host, count in Counter(map(without_slot, filter(None, slots))).items() if start else ():
            yield HostRun(
                f"{schedd[:230]}#{id[0]}.{id[1]}",
                groups.cleaned(str(ad.get("owner", ""))),
                str(ad["account"]),
                host,
                start,
                end,
                share(ad, capacities.get(host), count),
                submitted=_number(ad, "QDate"),
            )


def _end(ad: Ad, began: float, restarted: float | None) -> float:
    """Its status may have changed again since, as when a job is held after an eviction."""
    latest = max(began, restarted or _number(ad, "EnteredCurrentStatus"))
    if "lastremotewallclocktime" in ad:
        return min(latest, began + _number(ad, "LastRemoteWallClockTime"))
    ends = (_number(ad, name) for name in ("LastVacateTime", "CompletionDate"))
    return min([latest, *(end for end in ends if end >= began)])


def _number(ad: Ad, name: str) -> float:
    value = ad.get(name.lower())
    return value if isinstance(value, int | float) and 0 < value < 10**10 else 0
