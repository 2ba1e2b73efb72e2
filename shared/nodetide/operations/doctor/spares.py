"""Whether the templates get the spares and the minimum that they ask for. Pure."""

from collections.abc import Iterator

from nodetide.model.words import plural
from nodetide.operations.doctor.findings import Finding, State
from nodetide.operations.overview import Overview

_NEEDS_AGENT = (
    "run the agent of Slurm, HTCondor or HPC Pack; under HostFactory, only a window's maxNumber holds"
)


def of_stack(seen: Overview) -> Iterator[Finding]:
    for name, template in seen.pushed.templates.items():
        policy = template.policy
        if not (policy.spare or any(window.spare or window.min_units for window in policy.schedule)):
            continue
        if not any(name in agent.gauges for agent in seen.agents):
            found = "its spare and its windows' minNumber do nothing, since no agent has reported for it"
            yield Finding(f"spares {name}", State.WARNING, found, _NEEDS_AGENT)
    for name, scheduler, spares in seen.spares():
        found = f"{spares.ready} of {plural(spares.wanted, 'spare')} ready under {scheduler}"
        if spares.allowed < spares.wanted:
            fix = "nothing, if that limit is meant; or raise it, or lower policy.spare"
            yield Finding(f"spares {name}", State.WARNING, f"{found}: {spares.why}", fix)
        else:
            yield Finding(f"spares {name}", State.OK, found)
