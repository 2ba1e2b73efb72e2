"""Reading `squeue`. Slurm decides what to power up, so demand only feeds the gauges."""

import logging
import math
import re
from collections import Counter
from collections.abc import Collection, Mapping

from nodetide.model.agent import Demand
from nodetide.model.record import changed
from nodetide.schedulers.slurm.nodes import FEATURE

log = logging.getLogger(__name__)

# No field has a width, so none is cut. The constraint comes last, since it may hold a bar.
FORMAT = (
    "JobArrayID:|,Partition:|,PriorityLong:|,tres-alloc:|,tres-per-node:|,tres-per-job:|,Reason:|,Feature:"
)

_NOT_FOR_MACHINES = re.compile(r"Dependency|BeginTime|JobArrayTaskLimit|Assoc|QOS|Licenses")
_MEGABYTES = {"K": 2**-10, "": 1, "M": 1, "G": 2**10, "T": 2**20, "P": 2**30}
_MOST = 10**9


def demand(output: str, partitions: Mapping[str, Collection[str]]) -> list[Demand]:
    """A job counts once for each of its nodes. `partitions` gives the templates that each one has."""
    counts: Counter[Demand] = Counter()
    labels: dict[Demand, str] = {}
    for line in filter(str.strip, output.splitlines()):
        try:
            job = _job(line, partitions)
        except (ValueError, KeyError, ArithmeticError):
            # A gauge is not worth the report on which machines are ended.
            log.warning("cannot understand this line of squeue: %s", line[:200])
            continue
        if job:
            kind = changed(job, count=0, label="")
            counts[kind] += job.count
            labels.setdefault(kind, job.label)
    return [changed(kind, count=min(count, _MOST), label=labels[kind]) for kind, count in counts.items()]


def _job(line: str, partitions: Mapping[str, Collection[str]]) -> Demand | None:
    id, wanted, priority, total, per_node, per_job, reason, constraint = line.strip().split("|", 7)
    templates = {name for partition in wanted.split(",") for name in partitions.get(partition, ())}
    is_held = int(priority) == 0 and reason != "BadConstraints"  # Slurm itself may hold what fits no node.
    if not templates or is_held or _NOT_FOR_MACHINES.match(reason):
        return None
    if named := re.findall(rf"{FEATURE}([\w.-]+)", constraint):
        templates &= set(named)
    amounts = dict(item.split("=", 1) for item in total.split(","))
    nodes = max(1, int(amounts.get("node", "1")))
    memory = amounts.get("mem", "0")
    number = memory.rstrip("KMGTP")
    return Demand(
        count=nodes,
        cores=min(_MOST, math.ceil(int(amounts["cpu"]) / nodes)),
        memory_mb=min(_MOST, math.ceil(float(number) * _MEGABYTES[memory[len(number) :]] / nodes)),
        gpus=min(_MOST, _gpus(per_node) or math.ceil(_gpus(per_job) / nodes)),
        templates=tuple(sorted(templates)),
        net=True,
        label=f"job {id}"[:255],
    )


def _gpus(tres: str) -> int:
    """From such as `gres:gpu:2` (22.05), `gres/gpu:a100:2`, `gres/gpu=2` or `gres/gpu`."""
    items = (re.split("[:/=]", item) for item in tres.split(","))
    return sum(
        int(parts[-1]) if parts[-1].isdecimal() else 1 for parts in items if parts[:2] == ["gres", "gpu"]
    )
