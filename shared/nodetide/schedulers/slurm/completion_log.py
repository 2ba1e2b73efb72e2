"""The end of the file that `jobcomp/filetxt` writes.

`sacct --completion` reads all of it each time, and gives neither accounts nor the ids of arrays' tasks.
"""

import re
from collections.abc import Iterator
from pathlib import Path

from nodetide.model.errors import Unavailable
from nodetide.schedulers.slurm import allocations
from nodetide.schedulers.slurm.allocations import Allocation
from nodetide.schedulers.slurm.nodes import moment, names_in

BLOCK = 256 * 1024
# Between these groups of fields come the job's name, its folder and its account, which are its user's text.
_HEAD = re.compile(r"JobId=([0-9]+) UserId=(.*?)\([0-9]+\) GroupId=")
_TIMES = re.compile(r" StartTime=(\S+) EndTime=(\S+) NodeList=(\S*) NodeCnt=[0-9]+ ProcCnt=([0-9]+) WorkDir=")
_TRES = re.compile(r" ReservationName=\S* Tres=(\S*) Account=(.*?) QOS=\S* WcKey=")
_TAIL = re.compile(
    r" SubmitTime=(\S+) EligibleTime=\S+(?: ArrayJobId=([0-9]+) ArrayTaskId=([0-9]+))?"
    r"(?: HetJobId=([0-9]+) HetJobOffset=([0-9]+))? DerivedExitCode=\S+ ExitCode=\S+ *$"
)


def length(path: Path) -> int:
    """If it cannot be read, `ended_since` says why."""
    try:
        return path.stat().st_size
    except OSError:
        return 0


def ended_since(path: Path, since: float, start: int, end: int) -> Iterator[Allocation]:
    """Between two places in the file, backwards, until a whole block is older.

    A job that was cancelled while suspended is out of order.
    """
    try:
        with path.open("rb") as file:
            place, rest = end, b""
            while place > start:
                size = min(place - start, BLOCK)
                place = file.seek(place - size)
                lines = (file.read(size) + rest).split(b"\n")
                rest = lines.pop(0) if place > start else b""
                texts = (line.decode(errors="replace") for line in lines)
                found = list(allocations.understood(texts, _parse))
                yield from (recent := [one for one in found if (one.until or 0) >= since])
                if found and not recent:
                    return
    except FileNotFoundError:  # It has just been rotated.
        return
    except OSError as error:
        raise Unavailable(f"cannot read {path}, which JobCompLoc names: {error.strerror}") from error


def _parse(line: str) -> Allocation | None:
    head, times, tres, tail = _HEAD.match(line), _TIMES.search(line), _TRES.search(line), _TAIL.search(line)
    if not (head and times and tres and tail and (hosts := names_in(times[3])) and moment(times[1])):
        return None
    if _TIMES.search(line, times.start() + 1) or _TRES.search(line, tres.start() + 1):
        raise ValueError("its user's text looks like Slurm's own fields")
    job = f"{tail[2]}_{tail[3]}" if tail[2] else f"{tail[4]}+{tail[5]}" if tail[4] else head[1]
    return Allocation(
        hosts=hosts,
        total=allocations.amounts(tres[1])._replace(cpus=int(times[4])),  # Tres is what it asked for.
        account=allocations.account("" if tres[2] == "unknown" else tres[2]),
        user=head[2],
        job=job,
        submitted=moment(tail[1]),
        since=moment(times[1]),
        until=moment(times[2]),
    )
