"""A job, its script, and what is needed of a site's scheduler."""

import re
import shlex
import sys
from collections.abc import Mapping, Sequence
from enum import Enum, auto
from typing import NamedTuple, Protocol

from nodetide.model.machine import Order, RefusalKind
from nodetide.providers.batch_site.settings import JobSpec
from nodetide.templates.boot import shell
from nodetide.templates.boot.composing import compose, with_first


class Phase(Enum):
    QUEUED = auto()
    STARTING = auto()
    RUNNING = auto()
    UNCLEAR = auto()  # Suspended, on its way out with no outcome yet, or in a state that is new to us.
    FINISHED = auto()  # By itself, or at its wall time.
    CANCELLED = auto()
    PREEMPTED = auto()

    @property
    def is_over(self) -> bool:
        return self in (Phase.FINISHED, Phase.CANCELLED, Phase.PREEMPTED)


class SiteJob(NamedTuple):
    id: str
    name: str
    phase: Phase
    detail: str = ""  # The site's own words.
    cores: int = 0
    wall_time: int = 0
    submitted_at: float | None = None
    started_at: float | None = None
    ended_at: float | None = None
    ends_at: float | None = None
    exit_code: int | None = None


class SiteScheduler(Protocol):
    """Any call may raise Unavailable."""

    id_in_job: str  # What a job's shell expands to its id.
    # What a failed submission says when it certainly made no job. The first that matches counts.
    refusals: Mapping[RefusalKind, re.Pattern[str]]

    def jobs(self) -> Sequence[SiteJob]:
        """All of our user's, finished ones too while they show. Whole, or it raises."""

    def options(self, name: str, spec: JobSpec) -> list[str]: ...

    def submit(self, options: Sequence[str], script: str) -> str:
        """The new job's id."""

    def cancel(self, ids: Sequence[str]) -> None: ...


def whole(text: str | None) -> int:
    """0 for what is not a number, such as N/A."""
    return int(text) if text and text.isascii() and text.isdecimal() and len(text) < 20 else 0


def job_script(spec: JobSpec, order: Order, id_in_job: str, host_prefix: str) -> str:
    """The template's, with its variables. A job is not root and shares its host, so no file holds them."""
    exports = order.exports(spec.exports) | order.environment
    script = compose(spec.script.encode(), exports, {}, most=sys.maxsize).decode()
    ours = (
        f'export NODETIDE_MACHINE_ID="{id_in_job}"\n'
        f'export NODETIDE_HOST_NAME={shlex.quote(host_prefix)}"${{NODETIDE_MACHINE_ID##*.}}"\n'
        f'export NODETIDE_ENDS_AT="$(($(date +%s) + {spec.wall_time}))"\n'
    )
    return with_first(script, ours + shell.exports(order.environment))
