"""Which side refuses, when a job and our empty workers do not match. The negotiator does not say."""

import logging
import re
from collections.abc import Sequence

from nodetide import commands
from nodetide.model.errors import Unavailable
from nodetide.model.sequences import grouped
from nodetide.model.template import Template
from nodetide.schedulers.htcondor import ads, jobs, offers
from nodetide.schedulers.htcondor.ads import Ad
from nodetide.schedulers.htcondor.jobs import Jobs

log = logging.getLogger(__name__)

MOST = 20  # Jobs, and workers, that are compared in a round.
_EMPTY = 'NodetideStoresCordon && State == "Unclaimed" && (NumDynamicSlots ?: 0) == 0'
# A job, its autocluster, the slots that meet its Requirements, and how many of those refuse it.
_ROW = re.compile(r"^ *([0-9]+\.[0-9]+) +\S+ +([0-9]{1,9}) +([0-9]{1,9}) ", re.MULTILINE)


def explained(rejected: Sequence[Jobs], templates: Sequence[Template]) -> dict[str, str]:
    """By label, for those of which it can be told. A cause is not worth the report."""
    try:
        return _explained(rejected[:MOST], templates) if rejected else {}
    except Unavailable as error:
        log.warning("cannot tell why the workers do not take the waiting jobs: %s", error)
        return {}


def _explained(rejected: Sequence[Jobs], templates: Sequence[Template]) -> dict[str, str]:
    named = {name for one in rejected for _, name in jobs.references(one.ad)}
    promised = sorted(named & {name for one in templates for name in offers.stated(one)})
    traits = ["cpus", "memory", "start", *promised]
    found = ads.status("-constraint", _EMPTY, attributes=["name", "disk", *traits])
    unlike = list({repr([slot.get(name) for name in traits]): slot for slot in found}.values())[:MOST]
    if not unlike:
        return {}
    names = ", ".join(ads.quoted(str(slot.get("name"))) for slot in unlike)
    causes = {}
    for schedd, own in grouped(rejected, lambda one: one.label.rpartition("#")[0]).items():
        by_id = {one.label.rpartition("#")[2]: one for one in own}
        ids = [id for id in by_id if re.fullmatch(r"[0-9]+\.[0-9]+", id)]
        query = ("-name", schedd, *ids, "-analyze:summary", "-mconstraint", f"member(Name, {{{names}}})")
        for id, matches, refusals in _ROW.findall(commands.run(["condor_q", *query]) if ids else ""):
            if id in by_id and int(matches) == int(refusals):
                one = by_id[id]
                is_start = int(matches) > 0
                causes[one.label] = (
                    "the workers' START refuses them" if is_start else _unmet(one, unlike, promised)
                )
    return causes


def _unmet(job: Jobs, slots: Sequence[Ad], promised: Sequence[str]) -> str:
    named = {name for _, name in jobs.references(job.ad)}
    facts = [f"{name} is {_values(slots, name)}" for name in promised if name in named]
    facts += [f"disk is {_values(slots, 'disk')} KB"]
    return f"no worker meets their Requirements; on the workers, {', '.join(facts)}"


def _values(slots: Sequence[Ad], name: str) -> str:
    return " or ".join(sorted({str(slot.get(name, "undefined"))[:30] for slot in slots})[:3])
