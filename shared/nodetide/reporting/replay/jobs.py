"""A job of a trace, and the count of what a replay leaves out."""

from enum import Enum
from typing import NamedTuple


class TracedJob(NamedTuple):
    """Its cores, memory and GPUs are sums over its machines."""

    submitted_at: float
    seconds: float
    cores: int
    memory_mb: int = 0
    gpus: int = 0
    machines: int | None = None  # None if the trace does not say, so that any number will do.
    line: int = 0


class Omission(Enum):
    """Each value follows a number of lines."""

    UNREADABLE = "that cannot be read"
    NEVER_RAN = "of jobs that never ran, or have no run time"
    UNFINISHED = "of jobs that had not ended"
    REPEATED = "of jobs that an earlier line has"
    STEP = "of job steps, whose jobs count once"
    UNFIT = "of jobs that fit no template"


class Omitted(Exception):
    """A line is not a job to replay."""

    def __init__(self, omission: Omission, detail: str = "") -> None:
        self.omission, self.detail = omission, detail


class LeftOut(NamedTuple):
    lines: int
    first_line: int
    detail: str  # Of that line.


class Omissions(dict[Omission, LeftOut]):
    def add(self, omission: Omission, line: int, detail: str = "") -> None:
        before = self.get(omission, LeftOut(0, line, detail))
        self[omission] = before._replace(lines=before.lines + 1)

    def in_words(self) -> list[str]:
        return [
            f"{one.lines:,} line{'s' * (one.lines > 1)} {omission.value} "
            f"({'the first is ' * (one.lines > 1)}line {one.first_line}{one.detail and ': '}{one.detail})"
            for omission in Omission
            if (one := self.get(omission))
        ]
