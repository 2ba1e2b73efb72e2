"""A look at the waiting jobs and then at the hosts, which no scheduler can show at one moment.

In that order, a job that starts in between never makes its host look idle. But it counts both as waiting and
as running, and would be launched a second machine. So the look is repeated, if the scheduler answers quickly.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from nodetide.model.agent import Demand, HostReport
from nodetide.model.template import Template
from nodetide.ports import Scheduler
from nodetide.rules.demand.agents import matching
from nodetide.rules.lifecycle.directory import Known

MOST_REPEATS = 2
SHARE_OF_A_ROUND = 0.1  # For the look, before a repeat may begin.


class Sighting(NamedTuple):
    demand: Sequence[Demand]
    at: float  # Just before the hosts were read.
    hosts: Sequence[HostReport]


def settled(
    look: Sighting,
    earlier: Sequence[HostReport],
    scheduler: Scheduler,
    templates: Sequence[Template],
    known: Sequence[Known],
    until: float,
    now: Callable[[], float],
) -> Sighting:
    """`earlier` are the hosts as they were before the look. No repeat begins after `until`."""
    for _ in range(MOST_REPEATS):
        if not (look.demand and now() < until and _has_job_started(earlier, look.hosts, known)):
            break
        earlier, look = look.hosts, Sighting(scheduler.demand(templates), now(), scheduler.hosts())
    return look


def _has_job_started(
    before: Sequence[HostReport], after: Sequence[HostReport], known: Sequence[Known]
) -> bool:
    """On a host of ours."""
    busy = {host.id: host.busy_cores for host in before}
    busier = [host for host in after if host.busy_cores > busy.get(host.id, 0)]
    return bool(busier and matching.match(busier, known).current)
