"""A trace, played against the templates of a file, and what came of it."""

import math
import statistics
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from nodetide.model import sizes
from nodetide.model.agent import Demand
from nodetide.model.errors import BadInput
from nodetide.model.machine import Market
from nodetide.model.money import MILLION
from nodetide.model.template import HOUR, Fallback, Template, TemplateSet
from nodetide.model.words import plural, some
from nodetide.reporting.replay.jobs import Omission, Omissions, TracedJob
from nodetide.reporting.replay.needs import JobSizer
from nodetide.reporting.replay.rounds import ReplayTiming, Rounds
from nodetide.reporting.replay.traces import Trace
from nodetide.rules.money import prices

_GIVE_A_SIZE = 'since a replay asks no cloud; give it "ncpus" in its attributes, and "mem" and "ngpus" too'


class ReplayOutcome(NamedTuple):
    """Waits are in seconds, and hours are machines'."""

    jobs: int
    paid_hours: float
    busy_hours: float  # With at least one job.
    cost: float | None  # None unless every paid hour has a price.
    mean_wait: float
    p95_wait: float
    machines: int
    peak_machines: int
    hours_by_template: Mapping[str, float]


class TraceReplay:
    def __init__(self, trace: Trace, file: TemplateSet, timing: ReplayTiming) -> None:
        self.source, self.timing, self.currency = trace.source, timing, file.cluster.finance.currency
        self.templates = [one for one in file.templates.values() if sizes.told(one).cpus is not None]
        unsized = [name for name, one in file.templates.items() if one not in self.templates]
        if not self.templates:
            raise BadInput(f"no template's size is known, {_GIVE_A_SIZE}")
        unfit = Omissions()
        self.jobs: list[tuple[TracedJob, Demand]] = []
        sizer = JobSizer(self.templates)
        for job in trace.jobs:
            if need := sizer.of(job):
                self.jobs.append((job, need))
            else:
                unfit.add(Omission.UNFIT, job.line, _size(job))
        self.omissions = Omissions(trace.omissions | unfit)
        if not self.jobs:
            raise BadInput(
                f"{trace.source}: has no job to replay, but {'; '.join(self.omissions.in_words())}; "
                "give a template larger attributes, or a higher maxNumber"
            )
        self._warnings = [
            *trace.warnings,
            *(f'template "{name}" is left out, {_GIVE_A_SIZE}' for name in unsized),
            *(
                f"left out{' of the whole trace:' * trace.is_part} {one}"
                for one in trace.omissions.in_words()
            ),
            *(f"left out {one}" for one in unfit.in_words()),
        ]
        if ignored := list(_not_replayed(file)):
            self._warnings.append(f"a replay does not apply {some(ignored, most=len(ignored))}")
        self._prices = {one.name: _price(one, prices.Prices(file.cluster.finance)) for one in self.templates}

    def play(
        self, templates: list[Template] | None = None, progress: Callable[[int], None] = lambda _: None
    ) -> ReplayOutcome:
        """`templates` are the file's, with other policies. `progress` is told how many jobs have started."""
        played = Rounds(self.jobs, templates or self.templates, self.timing).play(progress)
        hours = {name: seconds / HOUR for name, seconds in played.paid_seconds.items()}
        costs = [hours[name] * price for name in hours if (price := self._prices[name]) is not None]
        return ReplayOutcome(
            jobs=len(played.waits),
            paid_hours=sum(hours.values()),
            busy_hours=played.busy_seconds / HOUR,
            cost=sum(costs) if len(costs) == len(hours) else None,
            mean_wait=statistics.fmean(played.waits),
            p95_wait=sorted(played.waits)[math.ceil(0.95 * len(played.waits)) - 1],
            machines=played.machines,
            peak_machines=played.peak,
            hours_by_template=hours,
        )

    def warnings(self, outcome: ReplayOutcome) -> list[str]:
        unpriced = (name for name in outcome.hours_by_template if self._prices[name] is None)
        said = (f'the cost is not known, since template "{name}" has no "price"' for name in unpriced)
        return [*self._warnings, *said]


def _size(job: TracedJob) -> str:
    size = [plural(job.cores, "core"), f"{job.memory_mb:,} MB" * bool(job.memory_mb)]
    size.append(plural(job.gpus, "GPU") * bool(job.gpus))
    return ", ".join(filter(None, size)) + (f" on {plural(job.machines, 'machine')}" if job.machines else "")


def _price(template: Template, known: prices.Prices) -> float | None:
    """For an hour of its first type among the smallest, which is the machine that the plan counts on."""
    types = [*template.spec.get("types", ()), *known.types(template)]
    smallest = min(types, key=lambda name: template.weights.get(name, 1 if name else math.inf))
    shares = {Market.ON_DEMAND: template.on_demand_share, Market.SPOT: 1 - template.on_demand_share}
    parts = [(prices.written(template, smallest, market), share) for market, share in shares.items() if share]
    amounts = [price[0] * share for price, share in parts if price]
    return sum(amounts) / MILLION if len(amounts) == len(parts) else None


def _not_replayed(file: TemplateSet) -> Iterator[str]:
    """The keys that are set, and would change the figures."""
    cluster, policies = file.cluster, [template.policy for template in file.templates.values()]
    used = {
        "maxMachines": cluster.max_machines is not None,
        "maxVcpus": cluster.max_vcpus is not None,
        "budgets": cluster.finance.budgets,
        "accounts": cluster.finance.accounts,
        "launchRate": cluster.launch_rates,
        "fallback": any(policy.fallback != Fallback() for policy in policies),
        "warmPool": any(policy.warm_pool.max_count for policy in policies),
        "maxLifetime": any(policy.max_lifetime for policy in policies),
        "drainTimeout": any(policy.drain_timeout for policy in policies),
    }
    return (key for key, is_set in used.items() if is_set)
