"""Bringing back what a backup has and the table lacks. What the table has learned since stays."""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from nodetide.client import Client
from nodetide.model import history
from nodetide.model.action import Verb
from nodetide.model.errors import BadInput
from nodetide.model.history import Historic
from nodetide.model.node import Node, NodeState
from nodetide.model.pool import Cluster, Pool, Watch
from nodetide.model.price_sheet import PriceSheet
from nodetide.model.record import changed
from nodetide.model.request import Attempt, Request
from nodetide.model.sequences import chunks, grouped
from nodetide.model.template import TemplateSet
from nodetide.model.words import plural
from nodetide.ports import Store
from nodetide.rules.ending import pauses
from nodetide.rules.lifecycle import restoring
from nodetide.rules.money import metering, renames
from nodetide.workflows import books, catalog, counting, job_records, pushing, set_aside, settling
from nodetide.workflows.archive.history import Query, archived
from nodetide.workflows.nodes import NODES_A_WRITE, commit
from nodetide.workflows.set_aside import TolerantStore
from nodetide.workflows.writing import read, retrying, update

A_WRITE = 25  # Records in one write. An attempt can be large.


class Restored(NamedTuple):
    templates: Sequence[str]  # Empty if the table had some.
    records: Counter[str]  # By kind.
    were_ending: Sequence[str]  # Machines that were marked to end, and no longer are.


def restore(client: Client, backup: Store) -> Restored:
    """It can be cut off, and run again."""
    for error in set_aside.survey(client.store):
        raise BadInput(f'{error}; "nodetide doctor" gives the way out, which must come first')
    backup = TolerantStore(backup)
    stored, templates = catalog.load(backup)
    if not stored.catalog_version:
        raise BadInput("the backup has no templates, so it is not from a stack that was in use")
    items = [item for kind in history.KINDS.values() for item in backup.scan(kind)]
    nodes = [item for item in items if isinstance(item, Node)]
    _restore_pauses(client, backup)
    saved_at = read(backup, Watch()).last_pass or 0
    books.restore(client.store, backup)
    billed = books.reader(client.store, None)
    wanted = _not_archived(client, saved_at, items, billed)
    added: list[Historic] = []
    # Nodes first: a machine that has a settled attempt and no node is surplus, and is ended.
    saved = (item for item in wanted if isinstance(item, Node))
    for alike in grouped(saved, lambda node: node.template).values():
        for chunk in chunks(alike, NODES_A_WRITE):
            added += retrying(partial(_add_nodes, client, chunk, templates, saved_at))
    for some in chunks(_without_namesakes(client, [i for i in wanted if not isinstance(i, Node)]), A_WRITE):
        added += retrying(partial(_add, client, some))
    job_records.restore(client.store, client.backend.archive, backup, client.now())
    # Last, so that nothing is launched until the caps count all that may be running.
    has_templates = bool(catalog.read(client.store).catalog_version)
    sources = settling.Sources(client.store, client.backend.archive, client.now)
    in_force = _with_former_names(client.store, templates) if has_templates else templates
    counting.ahead_of_push(sources, in_force, anew=True)
    if not has_templates and not templates.holds:
        flags = pushing.last_push(backup, stored).flags
        again = changed(pushing.unvetted(templates), connections=stored.connections)
        sheets = [changed(sheet, version=0) for sheet in backup.list(PriceSheet)]
        # They were confirmed when they were first pushed.
        client.push_templates(pushing.ProposedPush(again, flags, sheets=sheets), yes=True)
    catalog.remember(client.store, templates)
    counts = Counter(item.kind for item in added)
    detail = ", ".join(plural(count, kind) for kind, count in counts.items()) or "no record was missing"
    client.store.write([client.action(Verb.RESTORE, detail)])
    marked = [node.id for node in nodes if node.state is NodeState.TERMINATING]
    unmarked = [n.machine_id for n in client.store.get_many(Node, marked).values() if n.reason is None]
    return Restored(() if has_templates else stored.names, counts, unmarked)


def _restore_pauses(client: Client, backup: Store) -> None:
    paused = read(backup, Cluster()).pauses

    def with_pauses(cluster: Cluster) -> Cluster:
        held = {(pause.what, pause.template) for pause in cluster.pauses}
        lost = (pause for pause in paused if (pause.what, pause.template) not in held)
        return changed(cluster, pauses=(*cluster.pauses, *lost))

    update(client.store, Cluster(), with_pauses)


def _with_former_names(store: Store, backup: TemplateSet) -> TemplateSet:
    """The templates in force. A file that was pushed to the new table does not say what had been renamed."""

    def once() -> TemplateSet:
        stored, templates = catalog.load(store)
        if (followed := renames.followed(backup, templates)) != templates:
            last = changed(pushing.last_push(store, stored), budgets=followed.cluster.finance.budgets)
            store.write([changed(stored, cluster=followed.cluster), *([last] if last.version else [])])
        return followed

    return retrying(once)


def _not_archived(
    client: Client, saved_at: float, items: Sequence[Historic], billed: Callable[[Node], Node]
) -> list[Historic]:
    """The archive has a later word on whatever has gone there since."""
    since = min([saved_at, *(item.ended_at for item in items if item.ended_at is not None)])
    left = {history.identity(item): item for item in items}
    live = {item.id: billed(item) for item in items if isinstance(item, Node) and item.ended_at is None}
    for item in archived(client.backend.archive, Query(since=since)):
        left.pop(history.identity(item), None)
        # A pass may have found its machine anew, and charged that record from its last start.
        saved = live.get(item.id)
        if saved and isinstance(item, Node) and item.bill.charges and item.since > saved.since:
            live[item.id] = metering.over_by(saved, item.bill.charges[0].at)
    return [live.get(item.id, item) if isinstance(item, Node) else item for item in left.values()]


def _without_namesakes(client: Client, items: Sequence[Historic]) -> list[Historic]:
    """A key may name a new request by now, which must not get the old one's attempts."""
    old = {item.id: item.created_at for item in items if isinstance(item, Request)}
    found = client.store.get_many(Request, old)
    taken = {id for id, request in found.items() if request.created_at != old[id]}
    return [item for item in items if not (isinstance(item, Attempt) and item.request in taken)]


def _missing(client: Client, items: Sequence[Historic]) -> list[Historic]:
    present = {
        (kind, id)
        for kind, alike in grouped(items, lambda item: item.kind).items()
        for id in client.store.get_many(history.KINDS[kind], (item.id for item in alike))
    }
    lacking = (
        restoring.restored(item, client.now()) for item in items if (item.kind, item.id) not in present
    )
    return [changed(item, version=0) for item in lacking if item]


def _add(client: Client, items: Sequence[Historic]) -> list[Historic]:
    client.store.write(missing := _missing(client, items))
    return missing


def _add_nodes(
    client: Client, saved: Sequence[Node], templates: TemplateSet, saved_at: float
) -> list[Historic]:
    """Of one template."""
    store, name, now = client.store, saved[0].template, client.now()
    current, policy = store.get_many(Node, (node.id for node in saved)), templates.policy_of(name)
    pairs = (
        (current.get(n.id), restoring.restored_node(n, current.get(n.id), policy, saved_at, now))
        for n in saved
    )
    changes = [(before, after) for before, after in pairs if before != after]
    cluster, is_lost = read(store, Cluster()), any(node.ended_at is None for _, node in changes)
    paused = [pauses.after_loss(cluster, now)] if is_lost and cluster.lost_at is None else []
    commit(store, changes, read(store, Pool(id=name)), None, now, *paused)
    return [node for before, node in changes if before is None]
