"""What a story is made of."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from nodetide.model.action import Action
from nodetide.model.agent import Agent
from nodetide.model.job import Job
from nodetide.model.node import Node
from nodetide.model.pause import Pause
from nodetide.model.pool import Pool, Watch
from nodetide.model.request import Attempt, Request, Return
from nodetide.model.template import TemplateSet
from nodetide.rules.demand.causes import Cause
from nodetide.rules.money.allowances import Purse


class Event(NamedTuple):
    at: float
    text: str


class Awaited(NamedTuple):
    what: str  # It follows "It waits for".
    until: float | None = None
    then: str = ""  # What happens at `until`.


class Pointer(NamedTuple):
    id: str
    why: str


class JobFacts(NamedTuple):
    job: Job
    cause: Cause | None  # If it waits.
    machines: Sequence[tuple[str, Node | None]]  # By the name of each host that it was given.


class JobCost(NamedTuple):
    """In millionths. The costs are None if none of its hours has a price."""

    cost: float | None
    overhead_cost: float | None
    unpriced_hours: float
    currency: str


class Story(NamedTuple):
    kind: str  # request, return, machine, host, hosts or job.
    id: str
    state: str
    summary: str
    events: Sequence[Event] = ()
    waits: Sequence[Awaited] = ()
    warnings: Sequence[str] = ()
    see_also: Sequence[Pointer] = ()
    jobs: Sequence[JobFacts] = ()
    console: Node | None = None  # The machine whose console output belongs to the story.
    cost: JobCost | None = None
    machine: Node | None = None  # The one that the story is of, with its bill.


class Records(NamedTuple):
    """Each kind oldest first."""

    requests: Sequence[Request] = ()
    attempts: Sequence[Attempt] = ()
    nodes: Sequence[Node] = ()
    returns: Sequence[Return] = ()
    actions: Sequence[Action] = ()


class Present(NamedTuple):
    """The stack as it is now, which says what a wait can lead to."""

    now: float
    templates: TemplateSet
    watch: Watch
    pauses: Sequence[Pause]
    pools: Mapping[str, Pool]
    agents: Mapping[str, Agent]
    purses: Sequence[Purse] = ()
