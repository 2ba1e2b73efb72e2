"""Reading from `squeue` which nodes jobs have been given, and which they could have."""

import math
import re
from collections.abc import Callable, Iterator, Sequence
from functools import cache, lru_cache
from typing import NamedTuple

from nodetide.model.errors import BadInput, Unavailable
from nodetide.model.money import NO_ACCOUNT
from nodetide.model.names import Needs, PlacedJob, WaitingJob
from nodetide.schedulers.slurm.nodes import moment, names_in, templates_in

PLACED = "JobArrayID:|,State:|,BatchFlag:|,Requeue:|,StartTime:|,NodeList:"
# The constraint comes last, since it may hold a bar. 22.05 shows excluded nodes only in this short form.
WAITING = "%V|%r|%v|%D|%P|%n|%x|%f"
EXCLUSIONS = "%A|%v|%x"
ACCOUNTS = "JobID:|,JobArrayID:|@,Account:@"

FENCE = "nodetide-fence-"  # The names of our own reservations start with this.
TRIAL = "nodetide-doctor-"  # But for that of `doctor --boot`, whose name goes on with the test's deadline.

FOR_NODES = re.compile(r"None|Resources|Priority|ReqNodeNotAvail|NodeDown|Nodes.required")


class Reservation(NamedTuple):
    name: str
    nodes: frozenset[str]
    is_active: bool


def reservations(output: str) -> list[Reservation]:
    """The site's own, from `scontrol show reservation`."""
    found = []
    for record in re.split(r"(?m)^ReservationName=(?=\S)", output)[1:]:
        listed = "".join(re.findall(r"(?m)^ +Nodes=(\S+)", record)[:1])
        try:
            nodes = frozenset(names_in(listed))
        except BadInput as error:
            raise Unavailable(f"cannot understand scontrol's reservations: {error}") from error
        if not record.startswith(FENCE):
            found.append(Reservation(record.split()[0], nodes, "State=ACTIVE" in record.split()))
    return found


def trial_name(until: float, token: str) -> str:
    return f"{TRIAL}{math.ceil(until)}-{token[:8]}"


def trials(reserved: Sequence[Reservation]) -> dict[str, float]:
    """The nodes that are reserved for acceptance tests, each with its test's deadline."""
    named = (
        (re.fullmatch(rf"{TRIAL}([0-9]{{1,11}})-\w+", one.name), one) for one in reserved if one.is_active
    )
    return {node: float(name[1]) for name, one in named if name for node in one.nodes}


def placed(output: str) -> list[PlacedJob]:
    """Whole, or Unavailable: a job that was left out could be ended with its node."""
    try:
        rows = (line.strip().split("|") for line in output.splitlines() if line.strip())
        return [
            PlacedJob(
                id, names_in(nodes), moment(start), batch != "0", state != "CONFIGURING", requeue != "0"
            )
            for id, state, batch, requeue, start, nodes in rows
        ]
    except (ValueError, BadInput) as error:
        raise Unavailable(f"cannot understand squeue: {error}") from error


def accounts(output: str) -> dict[str, str]:
    """By both of a job's ids."""
    rows = (line.strip().split("|") for line in output.splitlines() if line.count("|") == 2)
    return {id: account or NO_ACCOUNT for *ids, account in rows for id in ids}


def exclusions(output: str) -> dict[str, tuple[str, str]]:
    """By record: its reservation, and the nodes that it excludes."""
    rows = (line.strip().split("|") for line in output.splitlines() if line.count("|") == 2)
    return {record: (reservation, excluded) for record, reservation, excluded in rows}


def reserved_for(reserved: Sequence[Reservation]) -> Callable[[str], tuple[frozenset[str], frozenset[str]]]:
    """From a job's reservations to their nodes, on which alone it runs, and those of all others."""
    active = {one.name: one.nodes for one in reserved if one.is_active}
    taken = frozenset[str]().union(*active.values())

    @cache  # Jobs then share these sets, which are slow to compare.
    def own_and_others(asked: str) -> tuple[frozenset[str], frozenset[str]]:
        own = frozenset[str]().union(*(active.get(name, ()) for name in asked.split(",")))
        return own, taken - own

    return own_and_others


def waiting(output: str, reserved: Sequence[Reservation] = ()) -> Iterator[WaitingJob]:
    """Those that wait only for nodes. One that is not understood gets the names that no other wants."""
    own_and_others = reserved_for(reserved)
    for line in output.splitlines():
        if len(fields := line.strip().split("|", 3)) < 4:
            continue
        submitted, reason, asked, rest = fields
        own, others = own_and_others(asked)
        is_for_nodes = FOR_NODES.match(reason) or (own and reason == "Reservation")
        if is_for_nodes and (needs := _needs(rest)):
            yield WaitingJob(needs._replace(within=own, reserved=others), moment(submitted))


@lru_cache(maxsize=256)
def _needs(text: str) -> Needs | None:
    try:
        count, partitions, required, excluded, constraint = text.split("|", 4)
        return Needs(
            machines=max(1, int(count.partition("-")[0])),
            partitions=tuple(partitions.split(",")),
            templates=templates_in(constraint),
            required=frozenset(names_in(required)),
            excluded=frozenset(names_in(excluded)),
        )
    except (ValueError, BadInput):
        return None
