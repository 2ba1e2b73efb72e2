"""The running jobs with which a waiting one shares a concurrency limit or a group's quota."""

import re
from collections import Counter
from collections.abc import Collection, Sequence

from nodetide.schedulers.htcondor import jobs
from nodetide.schedulers.htcondor.ads import Ad

_SHARING = f"{jobs.RUNNING} && (ConcurrencyLimits =!= undefined || AccountingGroup =!= undefined)"
_STATED = re.compile(r'[\[;] (concurrencylimits|accountinggroup) = "([^"]*)"', re.IGNORECASE)


def counted(schedds: Sequence[str], waiting: Collection[str]) -> dict[str, int]:
    """For each of these ads that names a limit or a group."""
    shares = {ad: _shares({name.lower(): value for name, value in _STATED.findall(ad)}) for ad in waiting}
    running: Counter[frozenset[str]] = Counter()
    for schedd in schedds if any(shares.values()) else ():
        running.update(map(_shares, jobs.matching(schedd, _SHARING, "ConcurrencyLimits", "AccountingGroup")))
    return {ad: sum(n for other, n in running.items() if own & other) for ad, own in shares.items() if own}


def _shares(job: Ad) -> frozenset[str]:
    """A limit is NAME or NAME:WEIGHT, and the group comes before its user's name."""
    limits = re.findall(r"([^,\s:]+)(?::[^,\s]*)?", str(job.get("concurrencylimits", "")).lower())
    group = str(job.get("accountinggroup", "")).lower().rpartition(".")[0]
    return frozenset((*limits, f"group {group}") if group else limits)
