"""Comparing the hosts that a scheduler believes it holds with our nodes.

getReturnRequests reads only the hosts that it is given, and claims those that are ready or in question. Once
for each pass it also queues the list, stamped with the time of that pass, and reconcile_status finds what the
list leaves out. A list says nothing of a node that was claimed after its stamp, and a repeated or overtaken
one is ignored. A node is a stray when a list stamped claimTimeout after the first omission leaves it out too,
with no claim in between. So neither one late list nor the scheduler's clock can make a stray.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from nodetide.model.host_list import HostListState
from nodetide.model.machine import HALTED
from nodetide.model.messages import Listed
from nodetide.model.node import IN_USE, Node, NodeRef, NodeState, Tombstone, node_id
from nodetide.model.record import changed
from nodetide.rules.demand.asks.claims import is_askers, is_owed
from nodetide.rules.lifecycle.directory import Directory, Host, Known, is_live
from nodetide.rules.lifecycle.retention import TOMBSTONE_LIFE

PART_BYTES = 200_000  # About 9,000 of EC2's ids. Each part costs the function a reading of the nodes.


class Comparison(NamedTuple):
    lost: list[tuple[Known, str]]  # What the scheduler should give back, with its name for each.
    to_claim: list[NodeRef]
    listed: list[str]  # The id of every record that the list could mean.


def compare(hosts: Sequence[Host], known: Sequence[Known], may_retire: Callable[[Node], bool]) -> Comparison:
    directory = Directory(known)
    if not hosts:  # An empty list proves nothing, so go by what we know the scheduler to hold.
        held = [item for item in known if isinstance(item, Node) and is_owed(item)]
        wanted = (n for n in held if _is_wanted_back(n, may_retire) and _is_alone(n, Host(n.name), directory))
        return Comparison([(node, node.name) for node in wanted], [], [])
    listed: dict[str, Known] = {}
    lost: dict[str, tuple[Known, str]] = {}
    for host in hosts:
        for item in filter(is_askers, directory.matches(host)):
            listed[item.id] = item
            if _is_wanted_back(item, may_retire) and _is_alone(item, host, directory):
                lost[item.id] = (item, host.name or item.name)
    return Comparison(
        list(lost.values()),
        [item.ref for item in listed.values() if isinstance(item, Node) and _needs_claim(item)],
        list(listed),
    )


def _is_wanted_back(item: Known, may_retire: Callable[[Node], bool]) -> bool:
    """The scheduler may kill the jobs of a host that we name, so no mere doubt names one."""
    if isinstance(item, Tombstone):
        return True
    if item.has_recovered:  # It goes back into service, to be retired with its grace.
        return False
    if item.state not in IN_USE:
        return not is_live(item) and item.ready_at is not None and not item.claim.returned
    # One that only looks broken may be working. The scheduler would return it, past the brake.
    if item.machine.state in HALTED or item.reclaim_at is not None:
        return True
    is_shown = item.machine.missing_since is None  # Or the cause of its drain may have passed unseen.
    return item.drain is not None and is_shown and not item.keep_alive and may_retire(item)


def _is_alone(item: Known, host: Host, directory: Directory) -> bool:
    """Whether the scheduler can be told this name. It would close a working host that now bears it."""
    others = (other for other in directory.matches(host) if other.id != item.id and is_askers(other))
    return not any(isinstance(other, Node) and other.state in (NodeState.READY, *IN_USE) for other in others)


def _needs_claim(node: Node) -> bool:
    return (
        node.state is NodeState.READY
        or node.boot.awaits_scheduler
        or node.claim.unlisted_since is not None
        or node.exit.pending is not None
    )


def parts(listed: Sequence[str], providers: Sequence[str], after: float, now: float) -> Iterator[Listed]:
    """A list as messages. Each speaks for a range of ids, so that none has to wait for another."""
    for provider in providers:
        prefix = node_id(provider, "")
        runs = _runs(sorted(id.removeprefix(prefix) for id in listed if id.startswith(prefix)))
        bounds = [run[0] for run in runs[1:]]
        for run, start, end in zip(runs, ["", *bounds], [*bounds, None], strict=True):
            yield Listed(
                sent_at=now, after=after, provider=provider, machines=tuple(run), start=start, end=end
            )


def _runs(ids: Iterable[str]) -> list[list[str]]:
    runs: list[list[str]] = [[]]
    size = 0
    for id in ids:
        length = len(id.encode()) + len('"",')
        if size + length > PART_BYTES:
            runs.append([])
            size = 0
        runs[-1].append(id)
        size += length
    return runs


def compared(call: HostListState, part: Listed) -> HostListState:
    """The record once this part is compared. It is unchanged by a part that is a repeat, or outdated."""
    start = node_id(part.provider, part.start)
    if part.after > call.after:
        return changed(call, after=part.after, parts=(start,))
    if part.after < call.after or start in call.parts:
        return call
    return changed(call, parts=(*call.parts, start))


def left_out(part: Listed, known: Iterable[Known]) -> list[Known]:
    """Those of its provider's records that this part would have named, had the scheduler listed them."""
    named = set(part.machines)
    return [
        item
        for item in known
        if item.machine_id not in named
        and part.start <= item.machine_id
        and (part.end is None or item.machine_id < part.end)
        and is_askers(item)
        and not _was_archived_since(item, part.after)
    ]


def _was_archived_since(item: Known, after: float) -> bool:
    """A tombstone does not say when its node was claimed, so it may be of a host newer than the list."""
    return isinstance(item, Tombstone) and (item.expires_at or math.inf) - TOMBSTONE_LIFE > after
