"""Moab's commands, and the XML that they print."""

import re
import time
from collections.abc import Mapping, Sequence
from xml.etree import ElementTree

from nodetide.model.errors import Unavailable
from nodetide.model.machine import RefusalKind, refused
from nodetide.providers.batch_site.jobs import Phase, SiteJob, whole
from nodetide.providers.batch_site.settings import JobSpec
from nodetide.providers.batch_site.shell import TIMEOUT, Shell

UNFINISHED = ("active", "eligible", "blocked")
FINISHED = ("completed",)

_WAITING = ("Idle", "Deferred", "Hold", "UserHold", "SystemHold", "BatchHold", "NotQueued", "Blocked")
_PHASES = {
    **dict.fromkeys((*_WAITING, "Staging", "Staged", "Migrated"), Phase.QUEUED),
    "Starting": Phase.STARTING,
    "Running": Phase.RUNNING,
    **dict.fromkeys(("Completed", "Vacated"), Phase.FINISHED),
    "Removed": Phase.CANCELLED,
}
_CONTROL = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f]")  # Moab lets these into its XML, in job names.


class Moab:
    id_in_job = "${MOAB_JOBID:-${PBS_JOBID%%.*}}"
    refusals: Mapping[RefusalKind, re.Pattern[str]] = {
        RefusalKind.QUOTA: re.compile(r"already in queue for user|MAXI?JOB|MAXSUBMITJOBS"),
        RefusalKind.CAPACITY: re.compile(r"jobs already in queue|[Qq]ueue is not enabled"),
        RefusalKind.TRANSIENT: re.compile(r"cannot (connect|establish connection)|[Cc]onnection refused"),
        RefusalKind.PERMANENT: re.compile(
            r"(invalid|unknown|cannot locate( valid)?) (class|queue|account|qos|destination)"
            r"|exceeds queue resource limits|not authorized|msub.?: No such file",
            re.IGNORECASE,
        ),
    }

    def __init__(self, shell: Shell, work_directory: str, user: str) -> None:
        self._shell = shell
        self._work_directory = work_directory
        self._user = user

    def jobs(self) -> Sequence[SiteJob]:
        # In this order, a job that finishes in between is in both lists and not in neither.
        unfinished = parse(self._showq(), UNFINISHED)
        finished = parse(self._showq("-c"), FINISHED)
        # One that is in both may also have been started again, and the next read will tell.
        return list({job.id: job for job in (*finished, *unfinished)}.values())

    def _showq(self, *options: str) -> str:
        # Without --blocking the answer comes from a cache, which may lack a job that was just submitted.
        return self._shell.run(["showq", *options, "--xml", "--blocking", "-w", f"user={self._user}"])

    def options(self, name: str, spec: JobSpec) -> list[str]:
        resources = [
            f"nodes=1:ppn={spec.cores}" + (f":gpus={spec.gpus}" if spec.gpus else ""),
            f"mem={spec.memory_mb}mb",
            f"walltime={spec.wall_time}",
            *([f"qos={spec.qos}"] if spec.qos else []),
        ]
        values = {
            "-N": name,
            "-l": ",".join(resources),
            "-j": "oe",
            "-r": "n",
            "-q": spec.queue,
            "-A": spec.account,
            "-d": self._work_directory,
        }
        # -E gives the job MOAB_JOBID.
        return ["-E", *(word for option in values.items() if option[1] for word in option)]

    def submit(self, options: Sequence[str], script: str) -> str:
        output = self._shell.run(["msub", *options], script)
        ids: list[str] = re.findall(r"^((?:[A-Za-z][\w-]*\.)?[0-9]+)(?:\.\S+)?$", output, re.MULTILINE)
        if len(ids) != 1:
            raise Unavailable(f"msub gave no job id: {output[-200:]!r}")
        return ids[0]

    def cancel(self, ids: Sequence[str]) -> None:
        began = time.monotonic()
        for id in ids:
            if time.monotonic() - began > TIMEOUT:
                raise refused("Moab took too long over the other jobs", RefusalKind.TRANSIENT)
            try:
                self._shell.run(["mjobctl", "-c", id])
            except Unavailable as error:
                if "invalid job specified" not in str(error):  # It has finished meanwhile.
                    raise


def parse(output: str, expected: Sequence[str]) -> list[SiteJob]:
    """Each of the `expected` queues must be there, with as many jobs as it says."""
    document = re.search(r"<Data\b.*</Data>", _CONTROL.sub("", output), re.DOTALL)
    try:
        data = ElementTree.fromstring(document[0] if document else "")
    except ElementTree.ParseError as error:
        raise Unavailable(f"cannot understand showq ({error}), which ends with {output[-200:]!r}") from error
    queues = {queue.get("option"): queue for queue in data.iter("queue")}
    jobs = []
    for option in expected:
        if option not in queues:
            raise Unavailable(f"showq left out the {option} jobs")
        listed = queues[option].findall("job")
        if (count := whole(queues[option].get("count"))) > len(listed):
            raise Unavailable(f"showq counts {count} {option} jobs, and lists {len(listed)}")
        jobs += [_job(job.attrib, option in FINISHED) for job in listed]
    return jobs


def _job(job: Mapping[str, str], finished: bool) -> SiteJob:
    if not job.get("JobID"):
        raise Unavailable("showq lists a job with no JobID")
    state, code = job.get("State", "nothing"), job.get("CompletionCode", "") if finished else ""
    phase = _PHASES.get(state, Phase.UNCLEAR)
    if code.startswith("CNCLD"):
        phase = Phase.CANCELLED
    elif finished and not phase.is_over:
        phase = Phase.FINISHED
    started, wall_time = whole(job.get("StartTime")), whole(job.get("ReqAWDuration"))
    has_end = started and wall_time and phase not in (Phase.QUEUED, Phase.STARTING)
    exit_code = int(code) if re.fullmatch(r"-?[0-9]{1,9}", code) else None
    return SiteJob(
        id=job["JobID"],
        name=job.get("JobName", ""),
        phase=phase,
        detail=f"Moab says {state}" + (f" ({code})" if code.startswith("CNCLD") else ""),
        cores=whole(job.get("ReqProcs")),
        wall_time=wall_time,
        submitted_at=whole(job.get("SubmissionTime")) or None,
        started_at=started if has_end else None,
        ended_at=whole(job.get("CompletionTime")) or None if phase.is_over else None,
        ends_at=started + wall_time + whole(job.get("SuspendDuration")) if has_end else None,
        exit_code=(exit_code or 1) if state == "Vacated" else exit_code,
    )
