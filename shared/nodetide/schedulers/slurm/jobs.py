"""Reading `squeue` and `sacct`. Slurm decides what to power up, so its jobs only tell people what waits."""

import logging
import math
import re
import time
from bisect import bisect
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import accumulate, groupby
from typing import NamedTuple

from nodetide.model.agent import Demand
from nodetide.model.errors import BadInput
from nodetide.model.job import Job, JobState
from nodetide.model.record import changed
from nodetide.schedulers.slurm import marks
from nodetide.schedulers.slurm.allocations import amounts, gpus
from nodetide.schedulers.slurm.marks import POSTPONED, JobMark
from nodetide.schedulers.slurm.nodes import MARK, SlurmNode, names_in, templates_in

log = logging.getLogger(__name__)

# No field has a width, so none is cut. A constraint may hold a bar, and a comment anything.
FORMAT = (
    "JobID:|,JobArrayID:|,State:|,StartTime:|,EndTime:|,NodeList:|,ReqNodes:|,NumNodes:|,Partition:|,"
    "PriorityLong:|,tres-alloc:|@,tres-per-node:@|@,tres-per-job:@|,Reason:|@,Account:@|,"
    "EligibleTime:|,Feature:|comment=,admin_comment:|end"
)
ACCOUNTING_FORMAT = "JobID,State,Start,End,NodeList"
VARIABLES = {"SLURM_TIME_FORMAT": "%s", "SLURM_BITSTR_LEN": "0"}  # Times as numbers, and arrays uncut.
ID = re.compile(r"[0-9]{1,10}([_+][0-9]{1,10})?")
LONGEST_IDS = 100_000  # In one argument, for which Linux takes 128 KB.

_NOT_FOR_MACHINES = re.compile(r"Dependency|BeginTime|JobArrayTaskLimit|Assoc|QOS|Licenses")
_FOR_MACHINES = re.compile(r"None|Resources|Priority|Node|ReqNodeNotAvail(?!, Reserved)")
_FITS_NO_NODE = ("BadConstraints", "PartitionConfig", "PartitionNodeLimit")
_NOTE = re.compile(rf"\[{MARK} ([^\[\]\n]*)\]")
_STATES = {
    **dict.fromkeys(
        ("PENDING", "REQUEUE_HOLD", "REQUEUE_FED", "RESV_DEL_HOLD", "SPECIAL_EXIT"), JobState.WAITING
    ),
    **dict.fromkeys(("RUNNING", "SUSPENDED", "STOPPED", "SIGNALING", "RESIZING"), JobState.RUNNING),
    "CONFIGURING": JobState.STARTING,
}
_MOST = 10**9


class Wishes(NamedTuple):
    """What a job asks of its nodes."""

    partitions: str
    required: str
    constraint: str
    machines: int
    most_machines: int
    cores: int  # On all of them.
    gpus: int
    size: str  # All that it asks for, as squeue writes it.


class Terms(NamedTuple):
    """What only Slurm's own modules need of a job."""

    account: str
    wishes: Wishes
    reason: str
    is_held: bool  # By anybody, or by Slurm.
    begin: int  # It does not start before this.
    comment: str  # Its AdminComment, without our mark.
    mark: JobMark | None

    @property
    def is_postponed(self) -> bool:
        return self.begin == POSTPONED

    @property
    def own_begin(self) -> int:
        return (self.mark.begin if self.mark else 0) if self.is_postponed else self.begin

    @property
    def fits_no_node(self) -> bool:
        """Slurm then holds it until it is changed."""
        return self.is_held and self.reason == "BadConstraints"

    def waits_for_us(self, now: float) -> bool:
        """Whether Slurm's reason is only the effect of our own change."""
        if self.is_postponed:
            return self.reason == "BeginTime" and self.own_begin <= now
        return self.mark is not None and self.reason in _FITS_NO_NODE


class ListedJob(NamedTuple):
    job: Job
    terms: Terms


class Layout:
    """Which of these templates each node and each partition has."""

    def __init__(self, nodes: Iterable[SlurmNode] = (), templates: Collection[str] = ()) -> None:
        ours = [node for node in nodes if node.template in templates]
        self.of_node = {node.name: node.template for node in ours}
        self.of_partition: defaultdict[str, set[str]] = defaultdict(set)
        for node in ours:
            for partition in node.partitions:
                self.of_partition[partition].add(node.template)
        self.held = {node.name: node.reason for node in ours if node.is_held}
        usable = {node.template for node in ours if not node.is_held}
        self.shut: Mapping[str, str] = {
            one.template: one.reason for one in ours if one.template not in usable
        }


def comment(note: str) -> str:
    """The brackets tell it from a comment to which somebody has added."""
    return f"[{MARK} {note}]" if note else ""


def without_note(written: str) -> str:
    return "" if _NOTE.fullmatch(written) else written


def ids_of(batch: Sequence[Job]) -> list[str]:
    """For as many of the first as one command takes. An array that is too scattered is named as a whole."""
    spelt = (without_steps(job.id) for job in batch)
    ids = [id if len(id) < LONGEST_IDS else id.partition("_")[0] for id in spelt]
    return ids[: bisect(list(accumulate(len(id) + 1 for id in ids)), LONGEST_IDS)]


def without_steps(id: str) -> str:
    """squeue writes some arrays as `9_[1-400:3]`, which scontrol does not take."""

    def tasks(span: re.Match[str]) -> str:
        return ",".join(map(str, range(int(span[1]), int(span[2]) + 1, int(span[3]))))

    return re.sub(r"([0-9]+)-([0-9]+):([0-9]+)", tasks, id) if ":" in id else id


def parse(output: str, layout: Layout) -> list[Job]:
    return [one.job for one in listed(output, layout)]


def listed(output: str, layout: Layout) -> list[ListedJob]:
    found, now = [], time.time()
    for record in _records(output):
        try:
            found.append(_listed(record, layout, now))
        except (ValueError, KeyError, ArithmeticError, BadInput):
            # One job is not worth the report on which machines are ended.
            log.warning("cannot understand this line of squeue: %s", record[:200])
    return found


def _records(output: str) -> Iterator[str]:
    """With `--array`, squeue has a line for each task, and here those that share a record are one again."""
    lines = filter(str.strip, output.split("|end\n"))
    for number, alike in groupby(lines, lambda line: line.partition("|")[0]):
        first, *more = alike
        try:
            ids = [line.split("|", 2)[1].split("_") for line in (first, *more)] if more else []
            tasks = sorted(int(task) for _, task in ids)
        except (ValueError, IndexError):
            tasks = []
        if not tasks:
            yield from (first, *more)
            continue
        runs = ([task for _, task in run] for _, run in groupby(enumerate(tasks), lambda p: p[1] - p[0]))
        spans = ",".join(f"{run[0]}-{run[-1]}" if run[1:] else str(run[0]) for run in runs)
        yield f"{number}|{ids[0][0]}_[{spans}]|{first.split('|', 2)[2]}"


def demand(jobs: Iterable[Job]) -> list[Demand]:
    """A job counts once, however many nodes it needs."""
    counts: Counter[Demand] = Counter()
    no_launch: Counter[Demand] = Counter()
    labels: dict[Demand, str] = {}
    for job in jobs:
        if job.need:
            counts[job.need] += job.tasks
            if job.state is JobState.STARTING or job.is_blocked or job.is_refused:
                no_launch[job.need] += job.tasks
            labels.setdefault(job.need, f"job {job.id}"[:255])
    return [
        changed(kind, count=min(count, _MOST), no_launch=min(no_launch[kind], _MOST), label=labels[kind])
        for kind, count in counts.items()
    ]


def _listed(record: str, layout: Layout, now: float) -> ListedJob:
    fields, _, written = record.partition("|comment=")
    number, id, word, start, end, given, required, machines, *rest = fields.strip().split("|", 16)
    partitions, priority, total, per_node, per_job, reason, account, begin, constraint = rest
    state, id = _STATES.get(word, JobState.ENDED), re.sub(r"%[0-9]+", "", id)
    written, mark = marks.split("" if written == "(null)" else written)
    ours = _NOTE.fullmatch(written)
    wishes = _wishes(partitions, required, constraint, machines, f"{total}|{per_node}|{per_job}")
    terms = Terms(account, wishes, reason, int(priority) == 0, int(_time(begin) or 0), written, mark)
    job = Job(
        id=id,
        state=state,
        tasks=_tasks(id),
        record=number,
        reason=reason if state is JobState.WAITING else word,
        machines=wishes.machines,
        hosts=names_in(required if state is JobState.WAITING else given),
        started_at=None if state is JobState.WAITING else _time(start),
        ended_at=_time(end) if state is JobState.ENDED else None,
        note=ours[1] if ours else None if written else "",
    )
    if state is JobState.STARTING:
        hosts = [host for host in job.hosts if host in layout.of_node]
        templates = frozenset(layout.of_node[host] for host in hosts)
        need = _need(templates, wishes.size, job.machines, account) if hosts else None
        job = job._replace(need=need, machines=len(hosts))
    return ListedJob(_waiting(job, terms, layout, now) if state is JobState.WAITING else job, terms)


def _waiting(job: Job, terms: Terms, layout: Layout, now: float) -> Job:
    # An update wipes a job's reason until Slurm next looks at it, and would release one that it holds.
    is_too_scattered = len(without_steps(job.id)) >= LONGEST_IDS
    if job.reason == "None" or (job.reason == "BadConstraints" and not job.note) or is_too_scattered:
        job = job._replace(note=None)
    reason = "None" if terms.waits_for_us(now) else job.reason
    templates = _templates(job, terms.wishes.partitions, terms.wishes.constraint, layout)
    if not templates or (terms.is_held and not terms.fits_no_node) or _NOT_FOR_MACHINES.match(reason):
        return job
    job = job._replace(need=_need(templates, terms.wishes.size, job.machines, terms.account))
    if reason in _FITS_NO_NODE:
        return job._replace(is_refused=True)
    whys = [layout.held[host] for host in job.hosts if host in layout.held]
    if whys := whys or [layout.shut[name] for name in sorted(templates) if templates <= layout.shut.keys()]:
        return job._replace(is_blocked=True, reason=f"its nodes have been taken out of service: {whys[0]}")
    return job._replace(is_blocked=not _FOR_MACHINES.match(reason))


def _templates(job: Job, partitions: str, constraint: str, layout: Layout) -> frozenset[str]:
    found = {name for partition in partitions.split(",") for name in layout.of_partition.get(partition, ())}
    if named := templates_in(constraint):
        found &= set(named)
    if len(job.hosts) >= job.machines:
        found &= {layout.of_node.get(host) for host in job.hosts}
    return frozenset(found)


@lru_cache(4096)
def _wishes(partitions: str, required: str, constraint: str, machines: str, size: str) -> Wishes:
    least, _, most = machines.partition("-")
    total, per_node, per_job = size.split("|")
    cores = "".join(re.findall(r"\bcpu=([0-9]+)", total)[:1])
    counts = (max(1, int(least)), max(1, int(most or least)), int(cores or 1))
    return Wishes(partitions, required, constraint, *counts, gpus(per_node) or gpus(per_job), size)


@lru_cache(4096)
def _need(templates: frozenset[str], size: str, nodes: int, account: str) -> Demand:
    total, per_node, per_job = size.split("|")
    asked = amounts(total)
    return Demand(
        count=0,
        cores=min(_MOST, math.ceil(asked.cpus / nodes)),
        memory_mb=min(_MOST, math.ceil(asked.memory_mb / nodes)),
        gpus=min(_MOST, gpus(per_node) or math.ceil(gpus(per_job) / nodes)),
        templates=tuple(sorted(templates)),
        net=True,
        account=account,
    )


def _tasks(id: str) -> int:
    """From such as `9_[1-400:3]` or `9_[1,5,20-30]`."""
    spans = re.findall(r"([0-9]+)(?:-([0-9]+)(?::([0-9]+))?)?", id.partition("[")[2])
    return (
        sum(len(range(int(first), int(last or first) + 1, int(step or 1))) for first, last, step in spans)
        or 1
    )


def _time(text: str) -> float | None:
    return float(text) if text.isdecimal() else None


def past(output: str) -> Iterator[Job]:
    """The runs that accounting has, in `ACCOUNTING_FORMAT`."""
    for id, word, start, end, hosts in (
        line.split("|") for line in output.splitlines() if line.count("|") == 4
    ):
        if (ended_at := _time(end)) is not None:
            yield Job(
                id,
                JobState.ENDED,
                reason=word,
                hosts=() if hosts == "None assigned" else names_in(hosts),
                started_at=_time(start),
                ended_at=ended_at,
            )
