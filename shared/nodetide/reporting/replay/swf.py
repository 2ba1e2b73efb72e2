"""The Standard Workload Format: 18 numbers for each job, of which -1 is unknown."""

import math
import re

from nodetide.reporting.replay.jobs import Omission, Omitted, TracedJob

FIELDS = 18
PARTS_OF_A_JOB = (2, 3, 4)  # The statuses of a preempted job's runs. Another line has the whole job.
_START = re.compile(r"[;\s]*UnixStartTime:\s*([0-9]{1,10})\b", re.IGNORECASE)
_LARGEST = 10**10


def is_job(line: str) -> bool:
    fields = line.partition(";")[0].split()
    return len(fields) >= FIELDS and all(re.fullmatch(r"[-+.0-9eE]+", field) for field in fields[:FIELDS])


class SwfReader:
    def __init__(self) -> None:
        self._start = 0

    def job(self, line: str, number: int) -> TracedJob | None:
        """None for a comment. Raises Omitted."""
        if line.lstrip().startswith((";", "#")):
            if found := _START.match(line):
                self._start = int(found[1])
            return None
        if len(fields := line.partition(";")[0].split()) < FIELDS:
            raise Omitted(Omission.UNREADABLE, f"expected {FIELDS} fields, not {len(fields)}")
        submitted, seconds, given, used_kb, asked, asked_kb, status = (
            _number(fields, place) for place in (2, 4, 5, 7, 8, 10, 11)
        )
        if status in PARTS_OF_A_JOB:
            raise Omitted(Omission.STEP)
        if seconds <= 0:
            raise Omitted(Omission.NEVER_RAN)
        if submitted < 0:
            raise Omitted(Omission.UNREADABLE, "it has no submit time")
        if (cores := math.ceil(given if given > 0 else asked)) <= 0:
            raise Omitted(Omission.UNREADABLE, "it has no number of processors")
        each_kb = asked_kb if asked_kb > 0 else max(0, used_kb)
        memory_mb = math.ceil(cores * each_kb / 1024)
        return TracedJob(self._start + submitted, seconds, cores, memory_mb, line=number)


def _number(fields: list[str], place: int) -> float:
    try:
        if abs(found := float(fields[place - 1])) < _LARGEST:
            return found
    except ValueError:
        pass
    raise Omitted(Omission.UNREADABLE, f'field {place} is "{fields[place - 1][:30]}"')
