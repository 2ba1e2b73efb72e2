"""What `sacct` prints, with bars or in columns, and a CSV of the same fields."""

import csv
import math
import re
from collections.abc import Callable, Mapping
from datetime import datetime, tzinfo
from typing import TypeVar

from nodetide.model.errors import BadInput
from nodetide.reporting.replay.jobs import Omission, Omitted, TracedJob

COMMAND = (
    "SLURM_TIME_FORMAT=%s sacct --allusers --allocations --parsable2 --starttime now-30days "
    "--format JobID,Submit,Eligible,Start,End,ElapsedRaw,NNodes,NCPUS,AllocTRES"
)
# For each fact, the columns that may hold it, the best first.
_COLUMNS = {
    "id": ("jobid", "jobidraw"),
    "submit": ("eligible", "submit", "submittime"),  # A job that is held back is no demand yet.
    "start": ("start", "starttime"),
    "end": ("end", "endtime"),
    "elapsed": ("elapsedraw", "elapsed", "runtime"),
    "cores": ("alloccpus", "ncpus", "reqcpus", "processorsreq"),
    "machines": ("allocnodes", "nnodes", "reqnodes", "nodesreq"),
    "memory": ("reqmem", "memreq"),
    "gpus": ("gpusreq",),
    "tres": ("alloctres", "reqtres"),
    "gres": ("allocgres", "reqgres"),  # For each machine, before Slurm 20.11.
    "state": ("state",),
    "owner": ("partition", "user"),  # A step has neither.
}
_KNOWN = {name for names in _COLUMNS.values() for name in names}
_ABSENT = ("", "unknown", "none", "n/a", "invalid")
_UNFINISHED = ("RUNNING", "SUSPENDED")
_AMOUNT = re.compile(r"([0-9]{1,12}(?:\.[0-9]+)?)([KMGTP]?)([cn?]?)")
_ELAPSED = re.compile(r"(?:(?:([0-9]{1,4})-)?([0-9]{1,5}):)?([0-9]{1,2}):([0-9]{2}(?:\.[0-9]+)?)")
_THOUSANDS = re.compile(r"[0-9]{1,3}\.[0-9]{3}")  # As a spreadsheet may write a whole number.
_WIDE = re.compile("[^\0-\x7f\ufffd]")
_POWERS = "KMGTP"
_LATEST = 10**10
T = TypeVar("T")


def _names(line: str, delimiter: str | None) -> list[str]:
    return [re.sub("[^a-z]", "", name.lower()) for name in line.split(delimiter)]


def _delimiter(header: str) -> str | None:
    return next((mark for mark in "|\t;," if mark in header), None)


def is_header(line: str) -> bool:
    return not line.lstrip().startswith(";") and len(_KNOWN.intersection(_names(line, _delimiter(line)))) > 1


class SacctReader:
    def __init__(self, source: str, zone: tzinfo) -> None:
        """`zone` is that of times that name none."""
        self._source, self._zone = source, zone
        self._names: list[str] = []
        self._delimiter: str | None = None
        self._columns: list[slice] = []
        self._seen: set[tuple[str, ...]] = set()
        self._has_own_ids = False
        self.cut: set[str] = set()  # The columns that were too narrow for some job.

    def job(self, line: str, number: int) -> TracedJob | None:
        """None for a header, which may come again where files were joined. Raises Omitted."""
        if not any(map(str.isdigit, line)):
            if is_header(line):
                self._take_header(line)
                return None
            if not line.strip("- "):
                self._columns = [slice(*rule.span()) for rule in re.finditer("-+", line)]
                return None
        if not self._names:
            raise Omitted(Omission.UNREADABLE, "it comes before the header")
        row = self._row(line)
        id = self._first(row, "id", str) or ""
        if "." in id:
            raise Omitted(Omission.STEP)
        if id.endswith("+"):  # The dot of a step may have been cut off.
            if row.keys().isdisjoint(_COLUMNS["owner"]):
                raise Omitted(Omission.UNREADABLE, "its JobID is cut short; use --parsable2")
            if not self._first(row, "owner", str):
                raise Omitted(Omission.STEP)
        job = self._job(row, number)
        if self._has_own_ids and id and not id.endswith("+"):
            if (
                key := (id, row.get("cluster", ""), row.get("start", ""), str(job.submitted_at))
            ) in self._seen:
                raise Omitted(Omission.REPEATED)
            self._seen.add(key)
        return job

    def _take_header(self, line: str) -> None:
        self._delimiter, self._columns = _delimiter(line), []
        self._names = _names(line, self._delimiter)
        self._has_own_ids = "jobid" in line.lower()  # An export's job_id is the same for an array's tasks.
        has = {fact for fact, names in _COLUMNS.items() if set(names) & set(self._names)}
        needs = {
            "Submit": "submit" in has,
            "Elapsed": "elapsed" in has or {"start", "end"} <= has,
            "NCPUS": bool(has & {"cores", "tres"}),
        }
        if lacks := [name for name, is_there in needs.items() if not is_there]:
            raise BadInput(f"{self._source}: has no column {' or '.join(lacks)}; make it with: {COMMAND}")

    def _row(self, line: str) -> dict[str, str]:
        if self._delimiter is None:
            line = _WIDE.sub(lambda wide: "?" * len(wide[0].encode()), line)  # sacct pads by bytes.
            cells = [line[column] for column in self._columns] or line.split()
            if any(line[column.stop : column.stop + 1].strip() for column in self._columns):
                raise Omitted(Omission.UNREADABLE, "it is out of line with the header; use --parsable2")
        elif self._delimiter == "|":
            cells = line.split("|")
            if (extra := len(cells) - len(self._names)) > 0 and "jobname" in self._names:
                name = self._names.index("jobname")
                del cells[name : name + extra]  # sacct does not quote a bar in a name.
        else:
            try:
                cells = next(csv.reader([line], delimiter=self._delimiter))
            except csv.Error as error:
                raise Omitted(Omission.UNREADABLE, str(error)) from None
        if len(cells) != len(self._names):
            raise Omitted(Omission.UNREADABLE, f"expected {len(self._names)} fields, not {len(cells)}")
        return dict(zip(self._names, (cell.strip(' \t"') for cell in cells), strict=True))

    def _first(self, row: Mapping[str, str], fact: str, read: Callable[[str], T]) -> T | None:
        """From the best column that has a value."""
        for name in _COLUMNS[fact]:
            if (text := row.get(name, "")).lower() in _ABSENT:
                continue
            if text.endswith("+") and fact in ("tres", "gres"):
                self.cut.add(name)
                continue
            try:
                if (name == "elapsedraw" or fact in ("cores", "machines")) and _THOUSANDS.fullmatch(text):
                    raise ValueError(text)
                return read(text)
            except (ValueError, OverflowError):
                raise Omitted(Omission.UNREADABLE, f'its {name} is "{text[:40]}"') from None
        return None

    def _job(self, row: Mapping[str, str], number: int) -> TracedJob:
        seconds = self._run_time(row)
        if (submitted := self._first(row, "submit", self._moment)) is None:
            raise Omitted(Omission.UNREADABLE, "it has no submit time")
        tres = self._first(row, "tres", _tres) or {}
        machines = self._first(row, "machines", _count) or tres.get("node")
        if not (cores := self._first(row, "cores", _count) or tres.get("cpu")):
            raise Omitted(Omission.UNREADABLE, "it has no number of CPUs")
        each = {"c": cores, "n": machines or 1}
        memory_mb = tres.get("mem") or self._first(row, "memory", lambda text: _megabytes(text, each))
        typed = sum(count for name, count in tres.items() if name.startswith("gres/gpu:"))
        gpus = tres.get("gres/gpu") or typed or self._first(row, "gpus", _count)
        gpus = gpus or (self._first(row, "gres", _gpus) or 0) * (machines or 1)
        return TracedJob(submitted, seconds, cores, memory_mb or 0, gpus, machines or None, number)

    def _run_time(self, row: Mapping[str, str]) -> float:
        start, end = self._first(row, "start", self._moment), self._first(row, "end", self._moment)
        if start is None and not row.keys().isdisjoint(_COLUMNS["start"]):
            raise Omitted(Omission.NEVER_RAN)
        has_no_end = end is None and not row.keys().isdisjoint(_COLUMNS["end"])
        if has_no_end or row.get("state", "").upper() in _UNFINISHED:
            raise Omitted(Omission.UNFINISHED)
        seconds = self._first(row, "elapsed", _seconds)
        if seconds is None and start is not None and end is not None:
            seconds = end - start
        if seconds is None or seconds <= 0:
            raise Omitted(Omission.NEVER_RAN)
        return seconds

    def _moment(self, text: str) -> float:
        if text.isdigit():
            return _bounded(int(text))
        moment = datetime.fromisoformat(text)
        return _bounded((moment if moment.tzinfo else moment.replace(tzinfo=self._zone)).timestamp())


def _bounded(seconds: float) -> float:
    if not 0 <= seconds < _LATEST:
        raise ValueError(seconds)
    return seconds


def _seconds(text: str) -> float:
    if found := _ELAPSED.fullmatch(text):
        days, hours, minutes, seconds = (float(part or 0) for part in found.groups())
        return ((days * 24 + hours) * 60 + minutes) * 60 + seconds
    return _bounded(float(text))


def _amount(text: str) -> tuple[float, int, str]:
    """The number, its power of 1,024, and what it is for."""
    if not (found := _AMOUNT.fullmatch(text)):
        raise ValueError(text)
    return float(found[1]), _POWERS.index(found[2]) + 1 if found[2] else 0, found[3]


def _count(text: str) -> int:
    """sacct writes 2,048 nodes as 2K."""
    number, power, _ = _amount(text)
    return round(number * (1 << 10 * power))


def _megabytes(text: str, each: Mapping[str, int]) -> int:
    """Before Slurm 21.08, ReqMem is for each core or node, and ends in c or n."""
    number, power, per = _amount(text)
    return math.ceil(number * 1024.0 ** ((power or 2) - 2) * each.get(per, 1))


def _tres(text: str) -> dict[str, int]:
    pairs = dict(pair.split("=") for pair in text.split(","))
    return {
        name: _megabytes(amount, {}) if name == "mem" else _count(amount)
        for name, amount in pairs.items()
        if name in ("cpu", "node", "mem", "gres/gpu") or name.startswith("gres/gpu:")
    }


def _gpus(gres: str) -> int:
    return sum(int(count) for count in re.findall(r"(?:^|,)gpu(?::[^:,]+)?:([0-9]{1,6})\b", gres))
