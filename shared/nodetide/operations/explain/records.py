"""Finding the records of a story, in the table and the archive."""

from collections.abc import Collection, Iterable
from functools import cached_property

from nodetide.client import Client
from nodetide.model import history, ids
from nodetide.model.action import Action
from nodetide.model.agent import PowerState
from nodetide.model.errors import Unavailable
from nodetide.model.history import Historic
from nodetide.model.node import Node
from nodetide.model.pool import Pool, Watch
from nodetide.model.request import Attempt, Request, Return
from nodetide.model.template import DAY
from nodetide.operations.explain.story import Present, Records
from nodetide.rules.launch.outlook import Outlook
from nodetide.workflows import books, catalog, spending, writing
from nodetide.workflows.archive.history import Query, latest, of_machines, read


class Reader:
    """Where the archive cannot be read, as on a scheduler's host, it makes do with the table, and warns."""

    def __init__(self, client: Client) -> None:
        self.client = client
        self.warnings: list[str] = []  # About the archive.
        self.remarks: list[str] = []  # About anything else that could not be read.

    @cached_property
    def present(self) -> Present:
        store, now = self.client.store, self.client.now()
        _, templates = catalog.load(store)
        return Present(
            now=now,
            templates=templates,
            purses=spending.purses(store, templates, now),
            watch=writing.read(store, Watch()),
            pauses=self.client.pauses(),
            pools={pool.id: pool for pool in store.list(Pool)},
            agents={agent.id: agent for agent in self.client.agents()},
        )

    @cached_property
    def outlooks(self) -> dict[str, Outlook]:
        return catalog.outlooks(self.client.store, self.present.templates, self.present.now)

    @cached_property
    def power_states(self) -> dict[str, PowerState]:
        return {state.id: state for state in self.client.store.list(PowerState)}

    def of_hosts(self, names: Collection[str], since: float | None = None) -> list[Node]:
        """The machines that have had any of these names."""
        found = self._read(Query(since=since, machine=tuple(names))) if names else []
        return [item for item in found if isinstance(item, Node)]

    def of_request(self, id: str) -> Records:
        sent_at = ids.created_at(id)  # By its sender's clock.
        since = sent_at and sent_at - DAY
        items = self._read(Query(request=id, since=since))
        # A key can be used again, once all that belonged to its last request has ended.
        began = max((item.created_at for item in items if isinstance(item, Request)), default=0.0)
        items = [item for item in items if item.ended_at is None or item.ended_at >= began]
        if returned := {id for item in items if isinstance(item, Return) for id in history.machines_of(item)}:
            archive = None if self.warnings else self.client.backend.archive
            found = of_machines(self.client.store, archive, Query(), returned)
            items += [item for item in found if isinstance(item, Node)]
        return _sorted(latest(items))

    def of_machine(self, subject: str) -> Records:
        return _sorted(self._read(Query(machine=subject)))

    def whole(self, node: Node) -> Node:
        """With its bill, and what has been moved out of its record."""
        archive = None if self.warnings else self.client.backend.archive
        return books.reader(self.client.store, archive, boots=True)(node)

    def launches_of(self, node: Node) -> list[Request]:
        """The requests that it has served. One that had the same key at another time is left out."""
        wanted = [id for id in history.requests_of(node) if id]
        found = list(self.client.store.get_many(Request, wanted).values())
        found = [request for request in found if request.created_at <= node.since]
        for id in set(wanted) - {request.id for request in found}:
            earlier = self._read(Query(request=id, since=history.began(node) - DAY, until=node.since))
            found += _sorted(earlier).requests[-1:]
        return sorted(found, key=lambda request: request.created_at)

    def place_in_queue(self, id: str) -> int | None:
        application = self.client.status(id).application
        return application.queue_position if application else None

    def _read(self, query: Query) -> list[Historic]:
        if not self.warnings:
            try:
                return read(self.client.store, self.client.backend.archive, query)
            except Unavailable as error:
                items = read(self.client.store, None, query)  # It fails too if the table was the trouble.
                self.warnings.append(f"what is in the archive is left out: {error}")
                return items
        return read(self.client.store, None, query)


def _sorted(items: Iterable[Historic]) -> Records:
    listed = list(items)
    return Records(
        [item for item in listed if isinstance(item, Request)],
        [item for item in listed if isinstance(item, Attempt)],
        [item for item in listed if isinstance(item, Node)],
        [item for item in listed if isinstance(item, Return)],
        [item for item in listed if isinstance(item, Action)],
    )
