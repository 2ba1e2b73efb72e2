"""What a traced job asks of the templates."""

import math
from collections.abc import Iterator, Sequence
from functools import cache

from nodetide.model.agent import Demand
from nodetide.model.record import changed
from nodetide.model.template import Template
from nodetide.reporting.replay.jobs import TracedJob
from nodetide.rules.demand.watches.packing import Headroom, Shape


class JobSizer:
    """A need's `count` is its machines. A job of several has them to itself, and all of one template."""

    def __init__(self, templates: Sequence[Template]) -> None:
        self._shapes = {template.name: Shape.of(template) for template in templates}
        self._most = {
            one.name: math.inf if (cap := one.largest_cap) is None else cap // self._shapes[one.name].units
            for one in templates
        }
        self._of_size = cache(self._need)

    def of(self, job: TracedJob) -> Demand | None:
        """None if no template could ever run it."""
        return self._of_size(job.cores, job.memory_mb, job.gpus, job.machines)

    def _need(self, cores: int, memory_mb: int, gpus: int, machines: int | None) -> Demand | None:
        ways = list(self._ways(Demand(count=1, cores=cores, memory_mb=memory_mb, gpus=gpus), machines))
        if alone := {name: need for name, need in ways if need.count == 1}:
            return changed(next(iter(alone.values())), templates=tuple(alone))
        if not ways:
            return None

        def waste(way: tuple[str, Demand]) -> tuple[bool, int]:
            shape, need = self._shapes[way[0]], way[1]
            return shape.gpus > need.gpus, need.count * shape.cores

        name, need = min(ways, key=waste)
        return changed(need, whole_machine=True, templates=(name,))

    def _ways(self, whole: Demand, machines: int | None) -> Iterator[tuple[str, Demand]]:
        for name, shape in self._shapes.items():
            count = machines or _fewest(whole, shape)
            cores, memory_mb, gpus = (-(-n // count) for n in (whole.cores, whole.memory_mb, whole.gpus))
            need = Demand(count=count, cores=cores, memory_mb=memory_mb, gpus=gpus)
            if count <= self._most[name] and Headroom.new(shape).holds(need):
                yield name, need


def _fewest(whole: Demand, shape: Shape) -> int:
    """Each processor comes with its share of the memory, and of the GPUs."""
    shares = ((shape.memory_mb, whole.memory_mb), (shape.gpus, whole.gpus))
    each = min([shape.cores, *(has * whole.cores // needs for has, needs in shares if needs)])
    return math.ceil(whole.cores / max(1, each))
