"""The idle jobs of every schedd, in groups that are alike."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from nodetide import commands
from nodetide.model.errors import Unavailable
from nodetide.schedulers.htcondor import ads

# Jobs of the scheduler, grid and local universes take no slot.
IDLE = "JobStatus == 1 && !member(JobUniverse, {7, 9, 12})"
# What matchmaking starts from, and what that usually refers to.
USUAL = frozenset(
    (
        *("globaljobid", "jobuniverse", "requirements", "requestcpus", "requestmemory", "requestgpus"),
        *("requestdisk", "diskusage", "imagesize", "memoryusage", "residentsetsize", "filesystemdomain"),
    )
)
MOST_QUERIES = 10
QUERY_TIMEOUT = 60.0

_STRING = r'"(?:[^"\\]|\\.)*"'
# Strings and function calls are matched only to be passed over.
_NAMES = re.compile(rf"{_STRING}|\w+\(|\b(?:(my|target)\.)?([a-z_]\w*)", re.IGNORECASE | re.ASCII)
_JOB_ID = re.compile(rf"(?:\[|;) GlobalJobId = ({_STRING})|{_STRING}", re.IGNORECASE)
_KEYWORDS = frozenset(("true", "false", "undefined", "error", "is", "isnt"))


class Jobs(NamedTuple):
    ad: str  # As condor_q wrote it, in the new ClassAd syntax. Only HTCondor evaluates it.
    label: str
    size: int


def idle() -> list[Jobs]:
    # Not `condor_q -global`: it passes over a schedd whose ad, which lags, shows no jobs.
    names = [schedd.get("name") for schedd in ads.status("-schedd", attributes=["Name"])]
    if not names:
        raise Unavailable("the collector lists no schedd; it may have just restarted")
    sizes: Counter[str] = Counter()
    labels: dict[str, str] = {}
    for name in sorted(set(map(str, names))):
        for jobs in _idle_at(name):
            sizes[jobs.ad] += jobs.size
            labels.setdefault(jobs.ad, jobs.label)
    return [Jobs(ad, labels[ad], size) for ad, size in sizes.items()]


def references(ad: str) -> Iterator[tuple[str, str]]:
    """Each name in an ad, in lower case, after its scope: "my", "target" or ""."""
    for scope, name in _NAMES.findall(ad):
        if name and name.lower() not in _KEYWORDS:
            yield scope.lower(), name.lower()


def _idle_at(schedd: str) -> list[Jobs]:
    """Whole job ads are large and all differ, so ask for a few attributes, and then for what they name."""
    wanted = set(USUAL)
    for _ in range(MOST_QUERIES):
        found = _grouped(_query(schedd, wanted))
        named = {name for jobs in found for scope, name in references(jobs.ad) if scope != "target"}
        if named <= wanted:
            break
        wanted |= named
    return found


def _query(schedd: str, attributes: Iterable[str]) -> list[str]:
    command = ["condor_q", "-name", schedd, "-allusers", "-constraint", IDLE]
    try:
        output = commands.run(
            [*command, "-long:new", "-attributes", ",".join(sorted(attributes))], timeout=QUERY_TIMEOUT
        )
    except Unavailable as error:
        raise Unavailable(f"cannot read the jobs of the schedd {schedd}: {error}") from error
    lines = [line for line in map(str.strip, output.split("\n")) if line not in ("", ",")]
    if not lines:
        return []
    if (lines[0], lines[-1]) != ("{", "}") or any(line[0] + line[-1] != "[]" for line in lines[1:-1]):
        raise Unavailable(f"condor_q did not print a whole list of ads for {schedd}: {output[:100]!r}")
    return lines[1:-1]


def _grouped(lines: Iterable[str]) -> list[Jobs]:
    groups: dict[str, Jobs] = {}
    for line in lines:
        ad, label = line, ""
        if found := next((match for match in _JOB_ID.finditer(line) if match[1]), None):
            ad = f'{line[: found.start(1)]}""{line[found.end(1) :]}'
            label = found[1][1:-1].rpartition("#")[0]  # It is SCHEDD#CLUSTER.PROC#TIME.
        first = groups.get(ad) or Jobs(ad, label[-255:], 0)
        groups[ad] = first._replace(size=first.size + 1)
    return list(groups.values())
