"""Which templates can run which jobs. HTCondor does the evaluating: condor_status reads ads that we write."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from nodetide import commands
from nodetide.model.agent import Demand
from nodetide.model.errors import Unavailable
from nodetide.model.template import Template
from nodetide.schedulers.htcondor import groups
from nodetide.schedulers.htcondor.ads import record
from nodetide.schedulers.htcondor.jobs import LIMITS, Jobs, references
from nodetide.schedulers.htcondor.offers import Offer, offer
from nodetide.schedulers.htcondor.slots import LARGEST

PAIRS_A_CALL = 2000
PARALLEL_UNIVERSE = 11

_RESOURCES = (("Cpus", 1), ("Memory", 0), ("GPUs", 0))  # With what a job needs if it does not say.
_ROW = re.compile(r"([0-9]+) (true|false) (true|false) ([0-9]+) ([0-9]+) ([0-9]+) ([0-9]+)( .*)?")


def _need(resource: str, default: int) -> str:
    return _amount(f"NodetideJob.Request{resource}", default)


def _amount(request: str, default: int) -> str:
    amount = f"max({{{default}, ceiling(min({{{request}, {LARGEST}}}))}})"
    return f"ifThenElse(isInteger({request}) || isReal({request}), {amount}, {default})"


_FITS = " && ".join(
    (
        "NodetideJob.Requirements",
        f"NodetideJob.JobUniverse =!= {PARALLEL_UNIVERSE}",  # Only machines dedicated to its schedd run one.
        *(f"{_need(resource, default)} <= TARGET.{resource}" for resource, default in _RESOURCES),
    )
)
_LIMITS = [
    f"ifThenElse({limit} > 0, {limit}, {LARGEST})"
    for limit in (_amount(f"NodetideJob.{name}", 0) for name in LIMITS)
]
# Each but the last is a number or a boolean whatever the job holds, so that no job can spoil another's row.
_COLUMNS = (
    "NodetideRow",
    f"({_FITS}) =?= true",
    f"({_need('Cpus', 1)} >= TARGET.TotalCpus) =?= true",
    *(_need(resource, default) for resource, default in _RESOURCES),
    f"min({{{', '.join(_LIMITS)}}}) % {LARGEST}",
    groups.column("NodetideJob."),
)


class _Fit(NamedTuple):
    """Of one job on one template. What a job requests may depend on the machine."""

    template: str
    fits: bool
    takes_all: bool
    cores: int
    memory_mb: int
    gpus: int
    seconds: int
    account: str


def fits(waiting: Sequence[Jobs], templates: Sequence[Template]) -> Iterator[Demand]:
    """For each group in turn, what one of its jobs needs, and the templates that meet its requirements."""
    # With no template, the jobs are still to be sized and reported.
    offers = [offer(template) for template in templates] or [Offer("", {}, "{}")]
    step = max(1, PAIRS_A_CALL // len(offers))
    for start in range(0, len(waiting), step):
        yield from map(_needs, _evaluate(waiting[start : start + step], offers))


def _needs(fits: Sequence[_Fit]) -> Demand:
    fitting = [fit for fit in fits if fit.fits]
    sizes = fitting or fits
    return Demand(
        count=0,
        cores=min(size.cores for size in sizes),
        memory_mb=min(size.memory_mb for size in sizes),
        gpus=min(size.gpus for size in sizes),
        seconds=min(size.seconds for size in sizes),
        whole_machine=len({size.cores for size in fitting}) > 1 and all(size.takes_all for size in fitting),
        templates=tuple(fit.template for fit in fitting),
        account=fits[0].account,
    )


def _evaluate(batch: Sequence[Jobs], offers: Sequence[Offer]) -> list[list[_Fit]]:
    """For each group of jobs, how it fits each offer."""
    pairs: list[str] = []
    for jobs in batch:
        bare = {name for scope, name in references(jobs.ad) if not scope}
        for one in offers:
            pairs.append(_pair(len(pairs), jobs.ad, bare, one))
    output = commands.run(["condor_status", "-ads:new", "-", "-af", *_COLUMNS], input="\n".join(pairs) + "\n")
    rows = {}
    for line in output.split("\n"):
        if row := _ROW.fullmatch(line.strip()):
            number, cores, memory_mb, gpus, seconds = map(int, row.group(1, 4, 5, 6, 7))
            template = offers[number % len(offers)].template
            fit, takes_all, account = row[2] == "true", row[3] == "true", groups.cleaned(row[8] or "")
            rows[number] = _Fit(template, fit, takes_all, cores, memory_mb, gpus, seconds, account)
    if missing := [number for number in range(len(pairs)) if number not in rows]:
        label, template = batch[missing[0] // len(offers)].label, offers[missing[0] % len(offers)].template
        raise Unavailable(f'condor_status did not evaluate the job {label} for the template "{template}"')
    return [[rows[first + n] for n in range(len(offers))] for first in range(0, len(pairs), len(offers))]


def _pair(number: int, job: str, bare: set[str], offer: Offer) -> str:
    """One ad that holds a job and a slot, so that names resolve as they do in a match.

    `condor_status -target` would do this, but 23.9 ignores it. A name that an ad lacks is sought in the ad
    around it. So the slot's names that the job uses bare go around the job, and the GPUs go inside the job,
    whose attributes RequireGPUs may use.
    """
    return record(
        {
            **{name: f"TARGET.{name}" for name in sorted(bare & offer.slot.keys())},
            "NodetideRow": str(number),
            "TARGET": record({**offer.slot, "AvailableGPUs": "NodetideJob.NodetideGPUs"}),
            "NodetideJob": f"[ NodetideGPUs = {offer.gpus};{job[1:]}",
        }
    )
