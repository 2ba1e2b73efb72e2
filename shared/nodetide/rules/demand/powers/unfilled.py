"""Power-ups that have no machine. Their jobs have not begun, so they wait on, and do not fail."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence

from nodetide.model.agent import HostState, PowerState
from nodetide.model.machine import GONE, HALTED
from nodetide.model.names import Name, PlacedJob
from nodetide.model.node import IN_SERVICE, Node
from nodetide.model.request import Request
from nodetide.model.sequences import grouped
from nodetide.rules.demand.powers.headroom import SharedHeadroom

MOST_CAUSES = 4  # In one round. For each, the scheduler lists all its hosts and jobs.
OTHER_CAUSE = "its machine did not come"
FIRST_ASKED_WITHIN = 60.0  # Of when a job was given a name. A later power-up follows a failure.


def requests_of(states: Mapping[str, PowerState], requests: Mapping[str, Request]) -> dict[str, Request]:
    """By name."""
    return {id: requests[state.request] for id, state in states.items() if state.request in requests}


def counted(asked: Mapping[str, Request], nodes: Sequence[Node]) -> set[str]:
    """The names for which the caps count a machine."""
    launching = (id for id, one in asked.items() if one.attempts > 0 and not (one.message or one.ended_at))
    return {*launching, *(node.power.name for node in nodes if node.state in IN_SERVICE)}


def uncounted(names: Sequence[Name], asked: Mapping[str, Request], nodes: Sequence[Node]) -> Counter[str]:
    """By template: the other power-ups, but for those that their own accounts cannot have."""
    known = counted(asked, nodes) | {id for id, request in asked.items() if request.halted_by_account}
    return Counter(name.template for name in names if name.is_coming and name.id not in known)


def by_cause(causes: Mapping[str, str]) -> dict[str, list[str]]:
    """The names that have each of the commonest causes. The rest share one, since each may have its own."""
    commonest = dict(Counter(causes.values()).most_common(MOST_CAUSES))
    return grouped(causes, lambda name: causes[name] if causes[name] in commonest else OTHER_CAUSE)


def dead_since(names: Sequence[Name], nodes: Sequence[Node]) -> dict[str, float]:
    """Hosts that the scheduler takes for up, each with when its machine was seen stopped or gone."""
    up = {(n.id, n.host.address) for n in names if n.host.state not in (HostState.OFF, HostState.STARTING)}
    latest = {node.power.name: node for node in sorted(nodes, key=lambda node: node.power.at)}
    return {
        name: at
        for name, node in latest.items()
        if (name, node.address) in up and node.machine.state in (*HALTED, *GONE)
        if (at := node.machine.down_since or node.ended_at)
    }


def to_shield(
    jobs: Sequence[PlacedJob],
    hosts: Collection[str],
    dead: Mapping[str, float],
    shielded: Collection[str] = (),
) -> list[PlacedJob]:
    """Batch jobs that have not begun: they wait for one of `hosts`, or were given only dead ones.

    One that is `shielded` already stays so for as long as it waits, whatever is known of its hosts.
    """

    def got_dead_hosts(job: PlacedJob) -> bool:
        return bool(job.names) and all(dead.get(name, job.since) < job.since for name in job.names)

    def waits(job: PlacedJob) -> bool:
        return job.can_go_back and (job.id in shielded or any(n in hosts or n in dead for n in job.names))

    return [job for job in jobs if waits(job) or (job.is_batch and got_dead_hosts(job))]


def pinned(jobs: Sequence[PlacedJob]) -> dict[str, float]:
    """The names whose failure would end a job, each with when that job was given it."""
    return {name: job.since for job in jobs if not job.can_go_back for name in job.names}


def held_up(
    names: Sequence[Name], jobs: Sequence[PlacedJob], states: Mapping[str, PowerState]
) -> dict[str, str]:
    """The names that only wait, for a job that cannot go back and whose other name had to be asked for again.

    Each comes with the cause. To free one would end the job, and the asking may go on for hours.
    """
    asked_at = {
        name.id: max(name.touched_at, states[name.id].at if name.id in states else 0.0)
        for name in names
        if name.host.state is HostState.STARTING
    }
    working = {name for job in jobs if job.is_launched for name in job.names}
    found: dict[str, str] = {}
    for job in (job for job in jobs if not (job.can_go_back or job.is_launched)):
        if late := [name for name in job.names if asked_at.get(name, 0.0) > job.since + FIRST_ASKED_WITHIN]:
            why = f"job {job.id} cannot be requeued, and waits for a working machine for {late[0]}"
            found |= {name: why for name in job.names if name not in asked_at and name not in working}
    return found


def to_ask_again(
    names: Sequence[Name],
    failed: Collection[str],
    jobs: Sequence[PlacedJob],
    states: Mapping[str, PowerState],
    requests: Mapping[str, Request],
    headroom: SharedHeadroom,
) -> Iterator[Name]:
    """The names to power up again, because their jobs cannot go back to the queue.

    Each is due when there is headroom, and anyway after settleTime, so that the scheduler does not give up.
    """
    since, now = pinned(jobs), headroom.now
    waiting = (name for name in names if name.id in since and name.host.state is HostState.STARTING)

    def asked(name: Name) -> PowerState:
        """Without a request if the table has not heard of the latest power-up."""
        state = states.get(name.id)
        if state and state.request and state.at >= name.touched_at:
            return state
        return PowerState(id=name.id, at=max(since[name.id], name.touched_at))

    for (template, request), alike in grouped(waiting, lambda n: (n.template, asked(n).request)).items():
        alike = [name for name in alike if name.id in failed or not request]
        has_room = bool(request) and headroom.room(template, len(alike)) >= len(alike)
        if has_room and request in requests:  # Another account's job may have joined it, and can pay.
            accounts = {requests[request].account, *(one for name in alike for one in name.host.accounts)}
            has_room = any(headroom.own_room(account, template) >= len(alike) for account in accounts)
        rest = headroom.templates.policy_of(template).settle_time
        if has_room or any(now - asked(name).at > rest for name in alike):
            yield from alike
