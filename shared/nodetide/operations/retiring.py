"""Marking machines to be retired, and taking that back. Passes do the rest, within the disruption budget."""

import time
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import NamedTuple

from nodetide.client import Client
from nodetide.model.action import Verb
from nodetide.model.ending import EndReason
from nodetide.model.errors import Unavailable
from nodetide.model.node import IN_SERVICE, MARKED, Node, NodeState
from nodetide.model.pool import Pool
from nodetide.model.sequences import chunks, grouped
from nodetide.model.words import plural
from nodetide.operations import pausing
from nodetide.operations.explain import records, waits
from nodetide.operations.explain.story import Present
from nodetide.rules.ending import outdated, retirements
from nodetide.workflows import catalog
from nodetide.workflows.nodes import NODES_A_WRITE, commit
from nodetide.workflows.writing import read, retrying

INTERVAL = 2.0
CANNOT_DRAIN = 'it was requested directly, so nobody can drain it; end it with "nodetide return"'


class RetirementStatus(NamedTuple):
    outdated: str  # Why, if it is.
    retiring: bool  # It drains to be replaced, or waits for its turn to.


def standings(client: Client, nodes: Iterable[Node]) -> dict[str, RetirementStatus]:
    """By node id."""
    templates, pools = catalog.load(client.store)[1].templates, {p.id: p for p in client.store.list(Pool)}

    def standing(node: Node) -> RetirementStatus:
        template, pool = templates.get(node.template), pools.get(node.template) or Pool(id=node.template)
        if node.state in MARKED:
            return RetirementStatus("", False)
        return RetirementStatus(
            outdated.why(node, template, pool), bool(retirements.wanted(node, template, pool))
        )

    return {node.id: standing(node) for node in nodes}


def outdated_nodes(client: Client, template: str | None = None) -> list[Node]:
    """Those in service. A pass ends the outdated machines of a warm pool by itself."""
    if template is not None:
        client.check_template(template)
    nodes = [node for node in client.nodes(template=template) if node.state in IN_SERVICE]
    found = standings(client, nodes)
    return [node for node in nodes if found[node.id].outdated]


def retire(client: Client, machines: Iterable[str], *, reason: str = "") -> list[Node]:
    """Retire machines, given by id, host name, host list or address. If one cannot be, none is."""
    return _marked(client, pausing.named(client, machines, _not_retirable), EndReason.RETIRED, reason)


def retire_outdated(client: Client, nodes: Sequence[Node], *, reason: str = "") -> list[Node]:
    """As `policy.outdated: retire` would, for those of these that can be drained."""
    return _marked(client, list(filter(retirements.can_be_drained, nodes)), EndReason.OUTDATED, reason)


def undo(client: Client, machines: Iterable[str], *, reason: str = "") -> list[Node]:
    """Take the marks of these machines back, and lift the drains that were for them."""
    return _marked(client, pausing.named(client, machines, _not_reprievable), None, reason)


def undo_outdated(client: Client, template: str | None = None, *, reason: str = "") -> list[Node]:
    if template is not None:
        client.check_template(template)
    nodes = (node for node in client.nodes(template=template) if node.state not in MARKED)
    return _marked(client, [n for n in nodes if n.exit.retire_as is EndReason.OUTDATED], None, reason)


def _not_retirable(node: Node) -> str:
    if node.state is NodeState.TERMINATED:
        return "its machine has ended"
    return CANNOT_DRAIN if node.state in IN_SERVICE and not retirements.can_be_drained(node) else ""


def _not_reprievable(node: Node) -> str:
    return "it is too late, since it is ending or has ended" if node.state in MARKED else ""


def _marked(client: Client, nodes: Sequence[Node], mark: EndReason | None, reason: str) -> list[Node]:
    for alike in grouped(nodes, lambda node: node.template).values():
        for chunk in chunks(alike, NODES_A_WRITE):
            retrying(partial(_mark, client, chunk, mark, reason[: pausing.LONGEST_REASON]))
    fresh = client.store.get_many(Node, (node.id for node in nodes))
    return [fresh.get(node.id, node) for node in nodes]


def _mark(client: Client, known: Sequence[Node], mark: EndReason | None, reason: str) -> None:
    """The write is an administrator's proof: a scheduler's host cannot make it."""
    name, now = known[0].template, client.now()
    template, pool = catalog.load(client.store)[1].templates.get(name), read(client.store, Pool(id=name))
    fresh = client.store.get_many(Node, (node.id for node in known))
    same = (fresh[node.id] for node in known if node.id in fresh and fresh[node.id].ref == node.ref)
    marked = ((node, retirements.marked(node, mark, template, pool, now)) for node in same)
    if changes := [(before, after) for before, after in marked if after != before]:
        ids = [node.id for node, _ in changes]
        action = client.action(Verb.RETIRE if mark else Verb.UNRETIRE, reason, template=name, nodes=ids)
        commit(client.store, changes, pool, template, now, action)


def wait(
    client: Client,
    nodes: Sequence[Node],
    *,
    timeout: float | None = None,
    watch: Callable[[str], None] = lambda _: None,
) -> list[Node]:
    """Until each has ended, or is no longer to be retired. `watch` is told what the rest wait for."""
    began, failures = time.monotonic(), 0
    while True:
        try:
            fresh, present = (
                client.store.get_many(Node, (n.id for n in nodes)),
                records.Reader(client).present,
            )
        except Unavailable:
            if (failures := failures + 1) > 5:
                raise
        else:
            failures, nodes = 0, [fresh[node.id] for node in nodes if node.id in fresh]
            if not (left := [node for node in nodes if _is_on_its_way(node, present)]):
                return list(nodes)
            for awaited in waits.of_nodes(left, present):
                watch(awaited.what)
        if timeout is not None and time.monotonic() - began >= timeout:
            raise TimeoutError(
                f"not all of {plural(len(nodes), 'machine')} ended in {timeout:g}s; that goes on"
            )
        client.sleep(INTERVAL)


def _is_on_its_way(node: Node, present: Present) -> bool:
    if node.state in MARKED:
        return node.state is NodeState.TERMINATING
    pool = present.pools.get(node.template) or Pool(id=node.template)
    return retirements.wanted(node, present.templates.templates.get(node.template), pool) is not None
