"""The jobs of every schedd: those that are idle, in groups that are alike, and where the others run."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain, repeat
from typing import NamedTuple

from nodetide import commands
from nodetide.model.errors import Unavailable
from nodetide.model.sequences import grouped
from nodetide.schedulers.htcondor import ads, groups

TRIAL = "NodetideDoctor"  # The attribute that marks the job of `doctor --boot`.
# Jobs of the scheduler, grid and local universes take no slot.
IDLE = "JobStatus == 1 && !member(JobUniverse, {7, 9, 12})"
# A job that goes idle again as soon as it starts is still waiting, even in the moments when it runs.
RESTARTING = (
    "NumShadowStarts >= 3 && (LastRemoteWallClockTime ?: 0) < 60 && !member(JobUniverse, {7, 9, 12})"
    " && (JobStatus == 1 || JobStatus == 2 && time() - ShadowBday < 60)"
)
WAITING = f"({IDLE}) || ({RESTARTING})"
RUNNING = "member(JobStatus, {2, 6, 7})"  # Or sending its output, or suspended.
# Where a job states a limit on its time, in seconds. 50-nodetide.config has the same list.
LIMITS = ("allowedjobduration", "allowedexecuteduration", "maxruntime")
# What matchmaking starts from, and what that usually refers to.
USUAL = frozenset(
    (
        *("globaljobid", "jobuniverse", "requirements", "requestcpus", "requestmemory", "requestgpus"),
        *("requestdisk", "diskusage", "imagesize", "memoryusage", "residentsetsize", "filesystemdomain"),
        *("owner", "acctgroup", "accountinggroup", "concurrencylimits", "rank"),
        *LIMITS,
    )
)
MOST_QUERIES = 10
QUERY_TIMEOUT = 60.0
GLANCE_TIMEOUT = 5.0

_STRING = r'"(?:[^"\\]|\\.)*"'
# Strings and function calls are matched only to be passed over.
_NAMES = re.compile(rf"{_STRING}|\w+\(|\b(?:(my|target)\.)?([a-z_]\w*)", re.IGNORECASE | re.ASCII)
_JOB_ID = re.compile(rf"(?:\[|;) GlobalJobId = ({_STRING})|{_STRING}", re.IGNORECASE)
_ID_END = re.compile(r"#([0-9]{1,9}\.[0-9]{1,9})(?:#([0-9]{1,12}))?\Z")
_CLAIM = re.compile(r"(<[^>]*>)#([0-9]{1,18})#")  # Its startd's address, and about when that started.
_TOTAL = re.compile(r"^(?:Total for query: )?([0-9]{1,12}) jobs;", re.MULTILINE)
_KEYWORDS = frozenset(("true", "false", "undefined", "error", "is", "isnt"))


class Jobs(NamedTuple):
    ad: str  # As condor_q wrote it, in the new ClassAd syntax. Only HTCondor evaluates it.
    ids: Sequence[str]  # Each is SCHEDD#CLUSTER.PROC#TIME.

    @property
    def label(self) -> str:
        return self.ids[0].rpartition("#")[0][-255:]


def schedds() -> list[str]:
    # Not `condor_q -global`: it passes over a schedd whose ad, which lags, shows no jobs.
    names = {str(schedd.get("name")) for schedd in ads.status("-schedd", attributes=["Name"])}
    if not names:
        raise Unavailable("the collector lists no schedd; it may have just restarted")
    return sorted(names)


def id_at(schedd: str, global_id: str) -> str:
    """Under the schedd that lists the job. Its GlobalJobId may name another, as after a rename."""
    found = _ID_END.search(global_id)
    return f"{schedd}#{found[1]}#{found[2] or 0}" if found else ""


def matching(schedd: str, constraint: str, *attributes: str) -> list[ads.Ad]:
    with _reading(schedd):
        query = ("-name", schedd, "-allusers", "-constraint", constraint)
        return ads.read("condor_q", *query, attributes=("GlobalJobId", *attributes), timeout=QUERY_TIMEOUT)


def count_idle(schedd: str) -> int:
    """The schedd sends only the totals."""
    command = ["condor_q", "-name", schedd, "-allusers", "-constraint", IDLE, "-totals"]
    output = commands.run(command, timeout=GLANCE_TIMEOUT)
    if not (found := _TOTAL.search(output)):
        raise Unavailable(f"condor_q did not print the totals of {schedd}: {output[:100]!r}")
    return int(found[1])


def with_accounts(schedd: str, constraint: str, *attributes: str) -> list[ads.Ad]:
    with _reading(schedd):
        query = ("-name", schedd, "-allusers", "-constraint", constraint)
        return groups.read("condor_q", *query, attributes=("GlobalJobId", *attributes), timeout=QUERY_TIMEOUT)


def claimed_slots(names: Iterable[str], *of_jobs: str) -> Iterator[ads.Ad]:
    """The slots that have a job, with as much of their ads as the jobs tell, and each job's own `ad`."""
    attributes = ("RemoteHost", "RemoteHosts", "PublicClaimId", "PublicClaimIds", *of_jobs)
    for schedd in names:
        for job in with_accounts(schedd, RUNNING, *attributes):
            # A parallel job lists all its slots. A job of the local universe has none.
            slots = str(job.get("remotehosts") or job.get("remotehost") or "").split(",")
            claims = _CLAIM.findall(str(job.get("publicclaimids") or job.get("publicclaimid")))
            for name, (address, started) in zip(slots, chain(claims, repeat(("", 0))), strict=False):
                yield {
                    "name": name,
                    "myaddress": address,
                    "daemonstarttime": int(started),
                    "job": job.get("globaljobid"),
                    "ad": job,
                }


@contextmanager
def _reading(schedd: str) -> Iterator[None]:
    try:
        yield
    except Unavailable as error:
        raise Unavailable(f"cannot read the jobs of the schedd {schedd}: {error}") from error


def idle(names: Iterable[str], significant: Iterable[str] = ()) -> list[Jobs]:
    """At these schedds. Jobs that differ in a `significant` attribute are not alike."""
    return _merged(jobs for name in names for jobs in _idle_at(name, {*USUAL, *significant}))


def _merged(found: Iterable[Jobs]) -> list[Jobs]:
    """One for each ad."""
    alike = grouped(found, lambda jobs: jobs.ad).values()
    return [Jobs(same[0].ad, [id for jobs in same for id in jobs.ids]) for same in alike]


def references(ad: str) -> Iterator[tuple[str, str]]:
    """Each name in an ad, in lower case, after its scope: "my", "target" or ""."""
    for scope, name in _NAMES.findall(ad):
        if name and name.lower() not in _KEYWORDS:
            yield scope.lower(), name.lower()


def _idle_at(schedd: str, wanted: set[str]) -> list[Jobs]:
    """Whole job ads are large and all differ, so ask for a few attributes, and then for what they name."""
    for _ in range(MOST_QUERIES):
        found = _merged(_job(schedd, line) for line in _query(schedd, wanted))
        named = {name for jobs in found for scope, name in references(jobs.ad) if scope != "target"}
        if named <= wanted:
            break
        wanted |= named
    return found


def _query(schedd: str, attributes: Iterable[str]) -> list[str]:
    command = ["condor_q", "-name", schedd, "-allusers", "-constraint", WAITING]
    with _reading(schedd):
        output = commands.run(
            [*command, "-long:new", "-attributes", ",".join(sorted(attributes))], timeout=QUERY_TIMEOUT
        )
    lines = [line for line in map(str.strip, output.split("\n")) if line not in ("", ",")]
    if not lines:
        return []
    if (lines[0], lines[-1]) != ("{", "}") or any(line[0] + line[-1] != "[]" for line in lines[1:-1]):
        raise Unavailable(f"condor_q did not print a whole list of ads for {schedd}: {output[:100]!r}")
    return lines[1:-1]


def _job(schedd: str, line: str) -> Jobs:
    """Without its id, so that jobs that are alike have the same ad."""
    if not (found := next((match for match in _JOB_ID.finditer(line) if match[1]), None)):
        return Jobs(line, [""])
    return Jobs(f'{line[: found.start(1)]}""{line[found.end(1) :]}', [id_at(schedd, found[1][1:-1])])
