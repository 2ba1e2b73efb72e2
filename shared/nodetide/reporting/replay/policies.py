"""The policies that a replay compares with the file's own."""

import math
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from nodetide.model.record import changed
from nodetide.model.spares import AUTO, AUTO_IDLE_TIMEOUT
from nodetide.model.template import HOUR, MINUTE, Template
from nodetide.model.words import span
from nodetide.reporting.replay.outcomes import ReplayOutcome, TraceReplay

OWN = "the file's own"
TIMEOUTS = (MINUTE, 5 * MINUTE, 15 * MINUTE, HOUR)
SPARES = (0.25, 0.5, 1)  # Times the square root of a template's mean size, which is how far demand wanders.
FAMILIES = {
    "own": "The file's own policy",
    "timeouts": "An idle timeout, and no spares",
    "spares": f"Spares, and an idle timeout of {span(AUTO_IDLE_TIMEOUT)}",
    "auto": "spare: auto",
}


class Tried(NamedTuple):
    name: str
    family: str
    outcome: ReplayOutcome


def with_policy(replay: TraceReplay, idle_timeout: float, spares: Mapping[str, int | str]) -> list[Template]:
    """`spares` are by template. Minimums and caps stay, in a schedule's windows too."""

    def one(template: Template) -> Template:
        policy = changed(
            template.policy,
            idle_timeout=idle_timeout,
            idle_follows_spare=False,
            spare=spares.get(template.name, 0),
            schedule=tuple(changed(window, spare=None) for window in template.policy.schedule),
        )
        return changed(template, policy=policy)

    return [one(template) for template in replay.templates]


def compared(
    replay: TraceReplay, progress: Callable[[str, float], None], *, with_others: bool
) -> list[Tried]:
    """The file's own comes first. `progress` is told the policy, and what share of everything is done."""
    tried: list[Tried] = []
    total = 2 + len(TIMEOUTS) + len(SPARES) if with_others else 1

    def play(name: str, family: str, templates: list[Template]) -> None:
        def started(jobs: int) -> None:
            progress(name, (len(tried) + jobs / len(replay.jobs)) / total)

        tried.append(Tried(name, family, replay.play(templates, started)))

    play(OWN, "own", replay.templates)
    for other in _others(replay, tried[0].outcome) if with_others else ():
        play(*other)
    return tried


def _others(replay: TraceReplay, own: ReplayOutcome) -> Iterator[tuple[str, str, list[Template]]]:
    for timeout in TIMEOUTS:
        yield f"idle {span(timeout)}", "timeouts", with_policy(replay, timeout, {})
    length = max(job.submitted_at + job.seconds for job, _ in replay.jobs) - replay.jobs[0][0].submitted_at
    roots = {name: math.sqrt(hours * HOUR / length) for name, hours in own.hours_by_template.items()}
    for least, share in enumerate(SPARES, 1):
        spares = {name: max(least, round(share * root)) for name, root in roots.items()}
        yield f"{sum(spares.values())} spare", "spares", with_policy(replay, AUTO_IDLE_TIMEOUT, spares)
    everywhere = {template.name: AUTO for template in replay.templates}
    yield AUTO, "auto", with_policy(replay, AUTO_IDLE_TIMEOUT, everywhere)
