"""The sender's side of a return: from the names that it is given to the messages that it queues."""

from collections.abc import Iterable, Sequence
from functools import cache
from itertools import chain

from nodetide.model import hostlist
from nodetide.model.agent import Agent
from nodetide.model.errors import BadInput, Unreadable
from nodetide.model.messages import MAX_REFS, GiveBack
from nodetide.model.node import Node, NodeRef, Owner
from nodetide.model.pool import Watch
from nodetide.model.record import changed
from nodetide.model.request import Rejected, RequestState
from nodetide.model.sequences import chunks
from nodetide.model.status import Counts, RequestStatus
from nodetide.ports import Store
from nodetide.rules.demand.agents.reports import is_silent
from nodetide.rules.ending import returns
from nodetide.rules.lifecycle.directory import Directory, Host, Known, NoSuchMachine, is_live
from nodetide.workflows import catalog, lookups
from nodetide.workflows.writing import read

# Each machine that is meant, with its record, and each name that is left alone.
Resolved = dict[NodeRef | Rejected, Known | None]


def resolve(store: Store, machines: Iterable[str | Host], owner: Owner, force: bool, now: float) -> Resolved:
    """Names become ids here, so that a return that arrives late cannot hit a name's next holder."""
    hosts = _hosts(machines)
    unread: list[Unreadable] = []
    directory = Directory(lookups.known_of(store, catalog.read(store).providers, hosts, unread.append))
    tick = cache(lambda: read(store, Watch()).tick)
    silent = cache(lambda scheduler: is_silent(read(store, Agent(id=scheduler)), tick(), now))
    hint = cache(lambda: lookups.hint_for_unknown_names(store) if owner is Owner.API else "")
    resolved: Resolved = {}
    for host in hosts:
        try:
            _check_readable(host, directory, unread)
            known = directory.resolve(host, owner)
            if why := returns.why_not(known, owner, by_administrator=owner is Owner.API):
                raise BadInput(why)
            if (
                not force
                and isinstance(known, Node)
                and returns.waits_for_agent(known)
                and silent(known.owner)
            ):
                raise BadInput(returns.no_agent(known))
            resolved[known.ref] = known
        except BadInput as error:
            why = f"{error}{hint() if isinstance(error, NoSuchMachine) else ''}"
            resolved[Rejected(host.name[:255], host.machine_id[:255], why[:200])] = None
    return resolved


def _hosts(machines: Iterable[str | Host]) -> list[Host]:
    """Once each, with host lists spelt out."""
    given = [machines] if isinstance(machines, str | Host) else machines
    each = (map(Host, hostlist.spelt_out(one)) if isinstance(one, str) else [one] for one in given)
    return list(dict.fromkeys(chain.from_iterable(each)))


def _check_readable(host: Host, directory: Directory, unread: Sequence[Unreadable]) -> None:
    """Raises BadInput if the host may be a node whose record cannot be read."""
    for error in unread:
        if error.id.partition("/")[2] == (host.machine_id or host.name):
            raise BadInput(str(error))
        if not (host.machine_id or any(map(is_live, directory.matches(host)))):
            raise BadInput(f"no readable node has that name, and {error}")


def in_parts(message: GiveBack, resolved: Resolved) -> list[GiveBack]:
    """Copies of a message that has no machines, with as many in each as a queue takes."""
    refs = list(chunks([item for item in resolved if isinstance(item, NodeRef)], MAX_REFS))
    rejected = list(chunks([item for item in resolved if isinstance(item, Rejected)], MAX_REFS // 10))
    count = max(1, len(refs), len(rejected))
    return [
        changed(
            message,
            nodes=tuple(refs[n]) if n < len(refs) else (),
            rejected=tuple(rejected[n]) if n < len(rejected) else (),
            part=n,
            parts=count,
        )
        for n in range(count)
    ]


def queued_status(message: GiveBack, resolved: Resolved, by_administrator: bool) -> RequestStatus:
    """The status of a return that has just been sent."""
    rejected = [item for item in resolved if isinstance(item, Rejected)]
    if not by_administrator:  # The function, too, will find that no administrator sent it.
        whys = ((known, returns.why_not(known, message.owner, False)) for known in resolved.values() if known)
        rejected += [Rejected(known.name, known.machine_id, why) for known, why in whys if why]
    return RequestStatus(
        id=message.request,
        state=RequestState.RUNNING,
        message="in the queue",
        total=len(resolved),
        created_at=message.sent_at,
        counts=Counts(active=len(resolved) - len(rejected), failed=len(rejected)),
        rejected=tuple(rejected),
    )
