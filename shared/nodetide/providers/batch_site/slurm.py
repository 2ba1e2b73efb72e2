"""Slurm's commands, and what they print. None needs its accounting database."""

import posixpath
import re
from collections.abc import Mapping, Sequence

from nodetide.model.errors import Unavailable
from nodetide.model.machine import RefusalKind
from nodetide.providers.batch_site.jobs import Phase, SiteJob, whole
from nodetide.providers.batch_site.settings import JobSpec
from nodetide.providers.batch_site.shell import Shell

# The name comes last and has an end mark, because that of the user's other jobs can hold anything.
_COLUMNS = ("JobID", "State", "exit_code", "NumCPUs", "TimeLimit", "SubmitTime", "EndTime", "Reason", "Name")
_END = "|end-of-job"
FORMAT = ",".join(f"{column}:|" for column in _COLUMNS) + _END[1:]

# A login script may set these, and they would hide jobs, or redirect or stall a command.
_FILTERS = ("ACCOUNT", "NAMES", "PARTITION", "QOS")
_SQUEUE_HABITS = [f"SQUEUE_{name}" for name in (*_FILTERS, "LICENSES", "USERS", "FORMAT", "PRIORITY")]
_SCANCEL_HABITS = [f"SCANCEL_{name}" for name in (*_FILTERS, "NAME", "STATE", "BATCH", "FULL", "INTERACTIVE")]
_SBATCH_HABITS = ["SBATCH_ARRAY_INX", "SBATCH_WAIT", "SBATCH_CLUSTERS"]

_LIMIT = re.compile(r"(?:(?:([0-9]+)-)?([0-9]+):)?([0-9]+):([0-9]+)")
_FAILED = ("FAILED", "TIMEOUT", "NODE_FAIL", "BOOT_FAIL", "OUT_OF_MEMORY", "DEADLINE")
# COMPLETING is left unclear: it hides whether the job was cancelled, and its exit code may be yet to come.
_PHASES = {
    **dict.fromkeys(("PENDING", "REQUEUED", "REQUEUE_HOLD", "RESV_DEL_HOLD", "SPECIAL_EXIT"), Phase.QUEUED),
    "CONFIGURING": Phase.STARTING,
    "RUNNING": Phase.RUNNING,
    **dict.fromkeys(("COMPLETED", *_FAILED), Phase.FINISHED),
    "CANCELLED": Phase.CANCELLED,
    "PREEMPTED": Phase.PREEMPTED,
}


class SiteSlurm:
    id_in_job = "$SLURM_JOB_ID"
    refusals: Mapping[RefusalKind, re.Pattern[str]] = {
        RefusalKind.QUOTA: re.compile(r"(Max|Grp)Submit"),
        RefusalKind.CAPACITY: re.compile(r"Required partition not available|Requested nodes are busy"),
        RefusalKind.TRANSIENT: re.compile(r"\(connect failure\)|submissions (are )?disabled"),
        RefusalKind.PERMANENT: re.compile(
            r"submission failed: (Invalid (?!auth|Proto)|Requested |More processors|Node count|Memory spec"
            r"|Job violates|User's group|Access/permission|No partition|Time limit|Unspecified error)"
            r"|error: Invalid (--|generic resource|directive)|unrecognized option"
            r"|sbatch.?: No such file"
        ),
    }

    def __init__(self, shell: Shell, work_directory: str) -> None:
        self._shell = shell
        self._work_directory = work_directory

    def jobs(self) -> Sequence[SiteJob]:
        command = ["squeue", "--me", "--all", "--states=all", f"--Format={FORMAT}"]
        return parse(self._shell.run(command, "", {**_without(_SQUEUE_HABITS), "SLURM_TIME_FORMAT": "%s"}))

    def options(self, name: str, spec: JobSpec) -> list[str]:
        values = {
            "job-name": name,
            "nodes": 1,
            "ntasks": 1,
            "cpus-per-task": spec.cores,
            "mem": f"{spec.memory_mb}M",
            "time": spec.wall_time // 60,
            "gres": spec.gpus and f"gpu:{spec.gpus}",
            "partition": spec.queue,
            "account": spec.account,
            "qos": spec.qos,
            "chdir": self._work_directory,
        }
        return ["--parsable", "--no-requeue", *(f"--{key}={value}" for key, value in values.items() if value)]

    def submit(self, options: Sequence[str], script: str) -> str:
        output = self._shell.run(["sbatch", *options], script, _without(_SBATCH_HABITS))
        ids: list[str] = re.findall(r"^([0-9]+)(?:;\S+)?$", output, re.MULTILINE)
        if len(ids) != 1:
            raise Unavailable(f"sbatch gave no job id: {output[-200:]!r}")
        return ids[0]

    def cancel(self, ids: Sequence[str]) -> None:
        self._shell.run(["scancel", *ids], "", _without(_SCANCEL_HABITS))

    def output(self, id: str) -> str:
        """The end of the usual output file. Empty if there is none, as when the script names another."""
        path = posixpath.join(self._work_directory, f"slurm-{whole(id)}.out")
        return self._shell.run(["/bin/sh", "-c", 'test ! -e "$0" || tail -c 65536 -- "$0"', path])


def _without(names: Sequence[str]) -> dict[str, None]:
    return dict.fromkeys([*names, "SLURM_CLUSTERS"])


def parse(output: str) -> list[SiteJob]:
    """The heading is what tells an empty queue from no answer."""
    *rows, rest = output.split(f"{_END}\n")
    if rest.strip() or not rows or not rows[0].startswith("JOBID|"):
        raise Unavailable(f"cannot understand squeue, which ends with {output[-200:]!r}")
    return [_job(row) for row in rows[1:]]


def _job(row: str) -> SiteJob:
    fields = row.split("|", len(_COLUMNS) - 1)
    if len(fields) != len(_COLUMNS) or not whole(fields[0]):
        raise Unavailable(f"cannot understand this line of squeue: {row[:200]!r}")
    id, state, status, cores, limit, submitted, end, reason, name = fields
    phase = _PHASES.get(state, Phase.UNCLEAR)
    return SiteJob(
        id=id,
        name=name,
        phase=phase,
        detail=f"Slurm says {state}" + ("" if reason == "None" else f" ({reason})"),
        cores=whole(cores),
        wall_time=_seconds(limit),
        submitted_at=whole(submitted) or None,
        started_at=whole(end) - _seconds(limit)
        if state == "RUNNING" and whole(end) and _seconds(limit)
        else None,
        ended_at=whole(end) or None if phase.is_over else None,
        # For a job that waits it is a guess, and for one that has finished it is when it did.
        ends_at=whole(end) or None if state in ("RUNNING", "TIMEOUT") and _seconds(limit) else None,
        exit_code=_exit_code(status) or int(state in _FAILED) if phase is Phase.FINISHED else None,
    )


def _exit_code(status: str) -> int:
    """As a shell gives it. Slurm 22.05 prints a wait status, and 24.11 CODE:SIGNAL."""
    first, colon, second = status.partition(":")
    code, signal = (whole(first), whole(second)) if colon else (whole(first) >> 8 & 0xFF, whole(first) & 0x7F)
    return 128 + signal if signal else code


def _seconds(limit: str) -> int:
    found = _LIMIT.fullmatch(limit)
    days, hours, minutes, seconds = map(int, found.groups("0")) if found else (0, 0, 0, 0)
    return ((days * 24 + hours) * 60 + minutes) * 60 + seconds
