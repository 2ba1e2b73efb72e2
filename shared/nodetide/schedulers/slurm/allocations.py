"""What each job was given, from `squeue`, `sacct` and `scontrol`, and its share of each of its nodes."""

import logging
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import lru_cache
from typing import NamedTuple, TypeVar

from nodetide.model.errors import BadInput, Unavailable
from nodetide.schedulers.slurm.nodes import SlurmNode, names_in

log = logging.getLogger(__name__)

_SIZE = "NodeList:|,tres-alloc:|@,tres-per-node:@|@,tres-per-job:@|@,tres-per-task:@|,NumTasks:|"
HOLDING = f"{_SIZE}@,Account:@|"
BEGUN = (
    f"{_SIZE},JobID:|,JobArrayID:|,State:|,SubmitTime:|,StartTime:|,EndTime:|,TimeUsed:|,RestartCnt:|,"
    "UserName:|@,Account:@|"
)
RESTARTS = "RestartCnt:|,JobArrayID:|,UserName:|@,Account:@|"
ACCOUNTED = "NodeList,AllocTRES,JobID,Submit,Start,End,ElapsedRaw,User,Account"
RUNNING = ("RUNNING", "STOPPED", "SIGNALING", "RESIZING")
ENDED = "BOOT_FAIL,CANCELLED,COMPLETED,DEADLINE,FAILED,NODE_FAIL,OUT_OF_MEMORY,PREEMPTED,TIMEOUT"
MISSHAPEN = (ValueError, KeyError, ArithmeticError, BadInput)
_MEGABYTES = {"K": 2**-10, "": 1, "M": 1, "G": 2**10, "T": 2**20, "P": 2**30}
_DETAIL = re.compile(r"^ +Nodes=(\S+) CPU_IDs=([0-9,-]+) Mem=([0-9]+) GRES=(\S*)", re.MULTILINE)
T = TypeVar("T")


class Amounts(NamedTuple):
    cpus: float = 0
    memory_mb: float = 0
    gpus: float = 0

    def share_of(self, whole: "Amounts") -> float:
        """All of it, if its size is not known."""
        return min(1.0, max((a / b for a, b in zip(self, whole, strict=True) if b), default=1.0))


class Allocation(NamedTuple):
    """One run of one job, on all its nodes."""

    hosts: tuple[str, ...]
    total: Amounts
    account: str
    user: str = ""
    job: str = ""
    record: str = ""  # Its plain number, while slurmctld has it.
    submitted: float = 0.0
    since: float = 0.0
    until: float | None = None
    paused: float = 0.0

    def shares(self, size_of: Callable[[str], Amounts]) -> dict[str, float]:
        """As if it had the same part of each node."""
        whole = Amounts(*map(sum, zip(*map(size_of, self.hosts), strict=True)))
        return dict.fromkeys(self.hosts, self.total.share_of(whole))


def sizes(nodes: Mapping[str, SlurmNode], counts_memory: bool = True) -> Callable[[str], Amounts]:
    @lru_cache(None)
    def size_of(name: str) -> Amounts:
        node = nodes.get(name) or SlurmNode(name)
        return Amounts(node.cores, node.memory_mb * counts_memory, gpus(node.gres))

    return size_of


def gpus(text: str) -> int:
    """From such as `gres:gpu:2` (22.05), `gres/gpu:a100:2`, `gres/gpu=2`, `gres/gpu` or `gpu:t4:1(IDX:0)`."""
    items = (re.split("[:/=]", item) for item in re.sub(r"\([^)]*\)|\bgres[:/]", "", text).split(","))
    return sum(int(parts[-1]) if parts[-1].isdecimal() else 1 for parts in items if parts[0] == "gpu")


def amounts(tres: str) -> Amounts:
    """From such as `cpu=2,mem=1.5G,node=1`. GPUs are there only if AccountingStorageTRES names them."""
    found = dict(item.split("=", 1) for item in tres.split(","))
    memory = found.get("mem", "0")
    number = memory.rstrip("KMGTP")
    megabytes = float(number) * _MEGABYTES[memory[len(number) :]]
    return Amounts(int(found["cpu"]), megabytes, int(found.get("gres/gpu", 0)))


@lru_cache(4096)
def _total(tres: str, per_node: str, per_job: str, per_task: str, tasks: str, nodes: int) -> Amounts:
    total, each_task = amounts(tres), gpus(per_task)
    asked = max(gpus(per_node) * nodes, gpus(per_job), each_task and each_task * int(tasks))
    return total._replace(gpus=total.gpus or asked)


def account(text: str) -> str:
    """Without slurmdbd it is any text. This fits in a line of fields, and is the same from each source."""
    return "" if text == "(null)" else "".join(c if c.isprintable() and c != "|" else "?" for c in text[:255])


def holding(output: str) -> Iterator[Allocation]:
    """From `HOLDING`. Whole, or Unavailable, since a node that it leaves out may be ended."""
    for record in output.splitlines():
        try:
            listed, tres, per_node, per_job, per_task, tasks, name, _ = record.split("|")
            hosts = names_in(listed)
        except MISSHAPEN as error:
            raise Unavailable(f"cannot understand squeue: {error}") from error
        try:
            total = _total(tres, per_node, per_job, per_task, tasks, len(hosts))
        except MISSHAPEN:
            total = Amounts()
        if hosts:
            yield Allocation(hosts, total, name)


def understood(records: Iterable[str], parse: Callable[[str], T | None]) -> Iterator[T]:
    """One job is not worth the records of all the others."""
    for record in records:
        try:
            if found := parse(record):
                yield found
        except MISSHAPEN:
            log.warning("cannot understand this record of a job: %r", record[:200])


def begun(output: str, asked_at: float, now: float) -> Iterator[Allocation]:
    """From `BEGUN`. `asked_at` is by this host's clock, by which squeue counts, and `now` by slurmctld's."""

    def parse(record: str) -> Allocation | None:
        listed, tres, per_node, per_job, per_task, tasks, number, job, state, *rest = record.split("|")
        submit, start, end, used, restarts, user, name, _ = rest
        if not (hosts := names_in(listed)) or not start.isdecimal() or state == "CONFIGURING":
            return None
        since = float(start)
        until = None if state in RUNNING else int(now) if state == "SUSPENDED" else float(end)
        if until is not None and not since <= until <= now + 1:  # It is on its way back to the queue.
            return None
        return Allocation(
            hosts=hosts,
            total=_total(tres, per_node, per_job, per_task, tasks, len(hosts)),
            account=name,
            user=user,
            job=job,
            record=number,
            submitted=0.0 if int(restarts) else float(submit),
            since=since,
            until=until,
            paused=0 if used == "INVALID" else max(0, (until or int(asked_at)) - since - _seconds(used)),
        )

    return understood(output.splitlines(), parse)


def _seconds(text: str) -> int:
    """From such as `0:05` or `2-03:04:05`."""
    numbers = reversed(re.split("[-:]", text))
    return sum(int(number) * unit for number, unit in zip(numbers, (1, 60, 3600, 86400), strict=False))


def accounted(output: str) -> Iterator[Allocation]:
    """From `ACCOUNTED`."""

    def parse(line: str) -> Allocation | None:
        listed, tres, job, submit, start, end, used, user, name = line.split("|", 8)
        if listed == "None assigned" or not (tres and start.isdecimal() and end.isdecimal()):
            return None
        since, until = float(start), float(end)
        paused = max(0.0, until - since - int(used))
        return Allocation(
            names_in(listed), amounts(tres), name, user, job, "", float(submit), since, until, paused
        )

    return understood(output.splitlines(), parse)


def joined(past: Iterable[Allocation]) -> Iterator[Allocation]:
    """Slurm submits a job anew when it is requeued or resized, and it is still the same job."""
    past = list(past)
    ends = defaultdict(list)
    for one in past:
        ends[one.job].append((one.since, one.until or 0))
    for one in past:
        is_again = any(since < one.since and one.submitted <= until + 60 for since, until in ends[one.job])
        yield one._replace(submitted=0.0) if is_again else one


def on_each_node(details: str, whole: Allocation) -> dict[str, Amounts] | None:
    """From `scontrol --details show job`. None unless it adds up, since a job's name can look like it."""
    found: dict[str, Amounts] = {}
    try:
        for listed, cpus, memory, gres in _DETAIL.findall(details):
            spans = (span.split("-") for span in cpus.split(","))
            own = Amounts(sum(int(span[-1]) - int(span[0]) + 1 for span in spans), int(memory), gpus(gres))
            found |= dict.fromkeys(names_in(listed), own)
    except MISSHAPEN:
        return None
    if found.keys() != set(whole.hosts) or sum(one.cpus for one in found.values()) != whole.total.cpus:
        return None
    if any(one.gpus for one in found.values()):
        return found
    # Once the job has ended, its GPUs are no longer shown.
    return {name: one._replace(gpus=whole.total.gpus / len(found)) for name, one in found.items()}
