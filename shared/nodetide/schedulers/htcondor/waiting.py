"""The waiting jobs as demand: which are of one kind, and what the pool has done about them."""

import hashlib
import re
from collections.abc import Collection, Iterator, Mapping, Sequence

from nodetide.model.agent import Demand
from nodetide.model.record import changed
from nodetide.model.sequences import grouped
from nodetide.model.template import Template
from nodetide.rules.lifecycle.directory import without_slot
from nodetide.schedulers.htcondor import ads, jobs, matchmaking, refusals, rivals
from nodetide.schedulers.htcondor.ads import Ad
from nodetide.schedulers.htcondor.jobs import Jobs
from nodetide.schedulers.htcondor.slots import ExecuteHost

MOST_KINDS = 50  # For each owner. The jobs of one who has more are told apart less finely.

Stated = frozenset[str]  # What a job says of itself, as "name = value".

_TRIED = f"({jobs.IDLE} && LastRejMatchTime =!= undefined) || ({jobs.RESTARTING})"
_TRIAL = ("AutoClusterAttrs", "LastRejMatchTime", "LastRejMatchReason", "NumShadowStarts", "JobStatus")
_CYCLE = "LastNegotiationCycleTime0"
_LEFT_OUT = tuple(
    f"LastNegotiationCycle{who}0" for who in ("SubmittersFailed", "SubmittersOutOfTime", "ScheddsOutOfTime")
)
_ATTRIBUTE = re.compile(r'(?:"(?:[^"\\]|\\.)*"|[^;"])+')
_AMOUNT = re.compile(r'"(?:[^"\\]|\\.)*"|\b([0-9]{1,18})\b')
# HTCondor and the agent change these, which is no edit of the job.
_RECORDED = re.compile(
    r"(diskusage|imagesize|memoryusage|\w*setsize\w*|\w+_raw|jobstatus|jobruncount|servertime|qdate"
    r"|deferraltime|nodetidebarred|num(job|shadow|restarts|holds|system)\w*"
    r"|(last|remote|entered|jobcurrent|machineattr)\w+) ="
)


def demand(templates: Sequence[Template], significant: set[str]) -> list[tuple[Demand, list[Jobs]]]:
    """Each kind, with its jobs. While any waits, `significant` gathers the names that matchmaking uses."""
    schedds = jobs.schedds()
    tried = {
        jobs.id_at(name, str(ad.get("globaljobid"))): ad
        for name in schedds
        for ad in jobs.matching(name, _TRIED, *_TRIAL)
    }
    for names in {str(ad.get("autoclusterattrs", "")) for ad in tried.values()}:
        significant |= set(re.findall("[a-z_][a-z0-9_]*", names.lower()))
    if not (waiting := jobs.idle(schedds, significant)):
        significant.clear()  # A name such as ProcId makes every job a group of its own.
        return []
    found = zip(waiting, matchmaking.fits(waiting, templates), kinds(waiting), strict=True)
    alike = grouped(((changed(needs, kind=kind), one) for one, needs, kind in found), lambda pair: pair[0])
    cycle = _last_cycle()
    members = {needs: [one for _, one in same] for needs, same in alike.items()}
    firsts = [groups[0] for groups in members.values()]
    causes = refusals.explained([one for one in firsts if not tried.keys().isdisjoint(one.ids)], templates)
    sharing = rivals.counted(schedds, [one.ad for one in firsts])
    return [
        (
            _described(changed(needs, rivals=sharing.get(groups[0].ad, 0)), groups, tried, cycle, causes),
            groups,
        )
        for needs, groups in members.items()
    ]


def kinds(waiting: Sequence[Jobs]) -> list[str]:
    """For each group, a key that is the same in every round until its jobs are edited."""
    stated = [frozenset(_stated(one.ad)) for one in waiting]
    by_owner = grouped(set(stated), lambda ad: frozenset(filter(_is_owner, ad)))
    keys = {ad: key for own in by_owner.values() for ad, key in _few_keys(own).items()}
    return [hashlib.sha256(repr(sorted(keys[ad])).encode()).hexdigest()[:12] for ad in stated]


def _few_keys(own: Sequence[Stated]) -> dict[Stated, Stated]:
    """A sweep becomes a few kinds, and its owner's other jobs stay apart from it.

    Numbers count only by their magnitude. If that is not enough, what varies most is left out.
    """
    if len(own) <= MOST_KINDS:
        return {ad: ad for ad in own}
    rounded = {part: _rounded(part) for part in frozenset().union(*own)}
    keys = {ad: frozenset(map(rounded.__getitem__, ad)) for ad in own}
    left, ignored = set(keys.values()), set[str]()
    for parts in _most_varied_first(left):
        if len(left) <= MOST_KINDS:
            break
        ignored |= parts
        left = {key - parts for key in left}
    return {ad: key - ignored for ad, key in keys.items()}


def _is_owner(part: str) -> bool:
    return part.startswith("owner =")


def _rounded(part: str) -> str:
    """A number within a name or a string is no amount, so it stays."""
    return _AMOUNT.sub(lambda found: f"2^{int(found[1]).bit_length()}" if found[1] else found[0], part)


def _most_varied_first(keys: Collection[Stated]) -> list[set[str]]:
    """The values of each attribute in which these differ."""
    varying = frozenset().union(*keys) - frozenset.intersection(*keys)
    by_name = grouped(sorted(varying), lambda part: part.partition(" =")[0])
    return sorted(map(set, by_name.values()), key=len, reverse=True)


def _stated(ad: str) -> Iterator[str]:
    parts = (part.strip().lower() for part in _ATTRIBUTE.findall(ad[1:-1]))
    return (part for part in parts if not _RECORDED.match(part))


def _described(
    needs: Demand, groups: Sequence[Jobs], tried: Mapping[str, Ad], cycle: float, causes: Mapping[str, str]
) -> Demand:
    ids = [id for group in groups for id in group.ids]
    times = [int(time) if re.fullmatch("[0-9]{1,12}", time := id.rpartition("#")[2]) else 0 for id in ids]
    last = max((tried[id] for id in ids if id in tried), key=_rejected_at, default={})
    starts = max((_number(tried[id].get("numshadowstarts")) for id in ids if id in tried), default=0)
    if starts >= 3:
        why = f"one has been started {starts:.0f} times, and went idle again at once; its log says why"
    elif groups[0].label in causes:
        why = causes[groups[0].label]
    elif reason := " ".join(str(last.get("lastrejmatchreason", "")).split()):
        why = f'the negotiator says "{reason[:100]}"; condor_q -better-analyze says more'
    else:
        why = "the negotiator gives no reason; check their group's quota, and the schedd's limits"
    return changed(
        needs,
        count=len(ids),
        label=groups[0].label,
        oldest=min(times),
        newest=max(times),
        looked_at=max(cycle, _rejected_at(last)),
        why_waiting=why.encode(errors="replace").decode()[:255],
        refused=starts >= 3 or groups[0].label in causes,
    )


def _rejected_at(job: Ad) -> float:
    return _number(job.get("lastrejmatchtime"))


def _last_cycle() -> float:
    """When the last cycle began, if it served every submitter. A job over its quota is never rejected."""
    found = ads.status("-negotiator", attributes=(_CYCLE, *_LEFT_OUT))
    whole = (0 if any(ad.get(who.lower()) for who in _LEFT_OUT) else ad.get(_CYCLE.lower()) for ad in found)
    return min(map(_number, whole), default=0)


def _number(value: object) -> float:
    return value if isinstance(value, int) and 0 < value < 10**12 else 0


def spinning_hosts(schedds: Sequence[str], claimed: Sequence[ExecuteHost]) -> set[str]:
    """Those that have just had a job which goes idle again at once, and have no other."""
    where = ("RemoteHost", "LastRemoteHost")
    found = [ad for name in schedds for ad in jobs.matching(name, jobs.RESTARTING, *where)]
    ids = {ad.get("globaljobid") for ad in found}
    hosts = {without_slot(str(ad.get(name.lower(), ""))) for ad in found for name in where}
    return hosts - {host.name for host in claimed if any(slot["job"] not in ids for slot in host.slots)}
