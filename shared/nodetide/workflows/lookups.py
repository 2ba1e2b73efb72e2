"""Reading the records that a scheduler or a person has named, and no others."""

from collections.abc import Iterable, Sequence, Set

from nodetide import plugins
from nodetide.model.agent import Agent
from nodetide.model.errors import Unreadable
from nodetide.model.node import Node, Owner, Tombstone, Way, node_id
from nodetide.model.request import Attempt, Request, attempt_id
from nodetide.ports import Skip, Store
from nodetide.rules.lifecycle.directory import Host, Known

MOST_BY_ID = 5000  # Each costs a read unit, for which a listing gives about four nodes.


def all_known(store: Store, prefix: str = "", skip: Skip = None) -> list[Known]:
    # In this order, a node that is archived meanwhile is not missed.
    return [*store.list(Node, prefix, skip=skip), *store.list(Tombstone, prefix)]


def known_of(store: Store, providers: Sequence[str], hosts: Sequence[Host], skip: Skip = None) -> list[Known]:
    """All that these hosts could mean. Given ids, this reads what was asked for; a name needs every node."""
    keys = {node_id(provider, host.machine_id or host.name) for host in hosts for provider in providers}
    nodes = _by_id(store, keys, skip)
    found = {node.machine_id for node in nodes.values()}
    if any(not host.machine_id and host.name not in found for host in hosts):
        return all_known(store, skip=skip)
    return [*nodes.values(), *store.get_many(Tombstone, sorted(keys - nodes.keys())).values()]


def _by_id(store: Store, ids: Set[str], skip: Skip) -> dict[str, Node]:
    """So many reads by id would take a large share of the table's throughput, and one of all nodes less."""
    if len(ids) <= MOST_BY_ID:
        return store.get_many(Node, sorted(ids), skip=skip)
    unread: list[Unreadable] = []
    nodes = {node.id: node for node in store.scan(Node, skip=unread.append) if node.id in ids}
    return nodes | store.get_many(Node, (error.id for error in unread if error.id in ids), skip=skip)


def hint_for_unknown_names(store: Store) -> str:
    """To follow "not a machine of this stack". A name that is powered down may have no record at all."""
    reporting = {agent.id for agent in store.list(Agent)}
    for traits in (plugins.traits(owner) for owner in Owner if owner in reporting):
        if traits.way is Way.POWERS:
            return f"; a {traits.title} node that is powered down has none"
    return ""


def attempts_of(store: Store, requests: Iterable[Request], skip: Skip = None) -> list[Attempt]:
    """Each request's, in order. They are numbered from 1, so one call serves many requests."""
    attempts: list[Attempt] = []
    ids: list[str] = []
    for request in requests:
        if request.application:  # It may have made any number, and its spent ones are archived.
            attempts += store.list(Attempt, f"{request.id}/", skip=skip)
        else:
            ids += [attempt_id(request.id, number) for number in range(1, request.attempts + 1)]
    found = store.get_many(Attempt, ids, skip=skip)
    return [*attempts, *(found[id] for id in ids if id in found)]
