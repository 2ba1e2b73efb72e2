"""Placing waiting jobs on machines, on paper, to learn which machines are needed and how many more."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace

from nodetide.model import sizes
from nodetide.model.agent import Demand, HostReport
from nodetide.model.template import Template

PLENTY = 10**12


@dataclass(frozen=True)
class Shape:
    """A template's smallest machine. Its attributes describe one unit."""

    units: int
    cores: int
    memory_mb: int
    gpus: int
    seconds: float = math.inf  # The longest job that a new one has time for.

    @classmethod
    def of(cls, template: Template) -> "Shape":
        size, memory_mb = sizes.told(template), sizes.memory_for_jobs(template)
        units = min(template.weights.values(), default=1)
        return cls(
            units=units,
            cores=units * (size.cpus or 1),
            memory_mb=units * (PLENTY if memory_mb is None else memory_mb),
            gpus=units * (size.gpus or 0),
            seconds=_longest_job(template),
        )


def _longest_job(template: Template) -> float:
    """Its wall time, less some time to boot and to be matched."""
    wall_time = min((one.wall_time or math.inf for one in template.sizes or ()), default=math.inf)
    return wall_time - min(template.policy.settle_time, wall_time / 4)


@dataclass
class Headroom:
    """What is free on `machines` machines that are alike."""

    cores: int
    memory_mb: int
    gpus: int
    empty: bool = True
    machines: int = 1
    taken: int = 0  # Jobs placed on each of them.
    seconds: float = math.inf  # Until they end.

    @classmethod
    def new(cls, shape: Shape, machines: int = 1) -> "Headroom":
        return cls(shape.cores, shape.memory_mb, shape.gpus, machines=machines, seconds=shape.seconds)

    @classmethod
    def on(cls, host: HostReport, shape: Shape) -> "Headroom":
        memory_mb = shape.memory_mb if host.free_memory_mb is None else host.free_memory_mb
        gpus = shape.gpus if host.free_gpus is None else host.free_gpus
        return cls(host.free_cores, memory_mb, gpus, empty=not host.busy_cores)

    def holds(self, job: Demand) -> int:
        """How many such jobs fit on one of these machines."""
        if job.seconds and job.seconds > self.seconds:
            return 0
        needs = ((self.cores, max(1, job.cores)), (self.memory_mb, job.memory_mb), (self.gpus, job.gpus))
        count = min(free // need for free, need in needs if need)
        return min(count, self.empty) if job.whole_machine else count

    def _with(self, job: Demand, count: int, machines: int) -> "Headroom":
        cores = 0 if job.whole_machine else self.cores - count * max(1, job.cores)
        memory_mb, gpus = self.memory_mb - count * job.memory_mb, self.gpus - count * job.gpus
        return Headroom(cores, memory_mb, gpus, False, machines, self.taken + count, self.seconds)

    def place(self, job: Demand, count: int) -> tuple[list["Headroom"], int]:
        """These machines after taking what they can of `count` jobs, and how many jobs are left."""
        each = self.holds(job)
        if not each or not count:
            return [self], count
        full = min(self.machines, count // each)
        rest = count - full * each if full < self.machines else 0
        untouched = self.machines - full - bool(rest)
        parts = [
            self._with(job, each, full),
            self._with(job, rest, int(rest > 0)),
            replace(self, machines=untouched),
        ]
        return [part for part in parts if part.machines], count - full * each - rest


def fill(headrooms: Iterable[Headroom], job: Demand, count: int) -> tuple[list[Headroom], int]:
    """First fit."""
    after: list[Headroom] = []
    for headroom in headrooms:
        parts, count = headroom.place(job, count)
        after += parts
    return after, count


def used(headrooms: Iterable[Headroom]) -> int:
    return sum(headroom.machines for headroom in headrooms if headroom.taken)
