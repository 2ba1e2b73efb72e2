"""Reading from `squeue` which nodes jobs have been given, and which they could have."""

import re
from collections.abc import Iterator
from functools import lru_cache

from nodetide.model import hostlist
from nodetide.model.errors import BadInput, Unavailable
from nodetide.model.names import Needs, PlacedJob, WaitingJob
from nodetide.schedulers.slurm.nodes import FEATURE, moment

PLACED = "JobArrayID:|,State:|,BatchFlag:|,Requeue:|,StartTime:|,NodeList:"
# The constraint comes last, since it may hold a bar.
WAITING = "SubmitTime:|,Reason:|,NumNodes:|,Partition:|,ReqNodes:|,ExcNodes:|,Feature:"

_FOR_NODES = re.compile(r"None|Resources|Priority|ReqNodeNotAvail|NodeDown|Nodes.required")


def placed(output: str) -> list[PlacedJob]:
    """Whole, or Unavailable: a job that was left out could be ended with its node."""
    try:
        rows = (line.strip().split("|") for line in output.splitlines() if line.strip())
        return [
            PlacedJob(id, _names(nodes), moment(start), batch != "0", state != "CONFIGURING", requeue != "0")
            for id, state, batch, requeue, start, nodes in rows
        ]
    except (ValueError, BadInput) as error:
        raise Unavailable(f"cannot understand squeue: {error}") from error


def waiting(output: str) -> Iterator[WaitingJob]:
    """Those that wait only for nodes. One that is not understood gets the names that no other wants."""
    for line in output.splitlines():
        fields = line.strip().split("|", 2)
        if len(fields) == 3 and _FOR_NODES.match(fields[1]) and (needs := _needs(fields[2])):
            yield WaitingJob(needs, moment(fields[0]))


@lru_cache(maxsize=256)
def _needs(text: str) -> Needs | None:
    try:
        count, partitions, required, excluded, constraint = text.split("|", 4)
        return Needs(
            machines=max(1, int(count.partition("-")[0])),
            partitions=tuple(partitions.split(",")),
            templates=tuple(re.findall(rf"{FEATURE}([\w.-]+)", constraint)),
            required=frozenset(_names(required)),
            excluded=frozenset(_names(excluded)),
        )
    except (ValueError, BadInput):
        return None


def _names(text: str) -> tuple[str, ...]:
    return () if text in ("", "(null)") else tuple(hostlist.expand(text))
