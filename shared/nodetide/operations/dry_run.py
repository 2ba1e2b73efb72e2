"""Ports for a pass that must change nothing: they read the real ones, and keep every write to themselves."""

import builtins
import dataclasses
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import cache
from typing import Any, cast

from nodetide.model import messages
from nodetide.model.errors import NodetideError, Unreadable
from nodetide.model.machine import Machine, Rate, Traits
from nodetide.model.messages import Message
from nodetide.model.node import Node, NodeState
from nodetide.model.record import R, Record, changed
from nodetide.ports import Inspector, Provider, Queue, Skip, Store, readable
from nodetide.rules.lifecycle.observations import last_seen
from nodetide.workflows.context import Context
from nodetide.workflows.set_aside import TolerantStore


class DraftStore:
    """It reads each kind of record once. Nobody else writes to it, so it has no conflicts."""

    def __init__(self, store: Store) -> None:
        self.original: Callable[..., dict[str, Any]] = cache(
            lambda kind: {record.id: record for record in store.list(kind, skip=self.unreadable.append)}
        )
        self._table: Callable[..., dict[str, Any]] = cache(
            lambda kind: (
                self.original(kind) | {one.id: one for one in self.unreadable if one.kind == kind.kind}
            )
        )
        self.unreadable: builtins.list[Unreadable] = []

    def get(self, kind: type[R], id: str) -> R | None:
        return self.get_many(kind, [id]).get(id)

    def get_many(self, kind: type[R], ids: Iterable[str], *, skip: Skip = None) -> dict[str, R]:
        table = self._table(kind)
        return {
            each.id: each for each in readable((table[id] for id in dict.fromkeys(ids) if id in table), skip)
        }

    def list(self, kind: type[R], prefix: str = "", *, skip: Skip = None) -> Sequence[R]:
        ids = sorted(id for id in self._table(kind) if id.startswith(prefix))
        return [*self.get_many(kind, ids, skip=skip).values()]

    def scan(self, kind: type[R], *, skip: Skip = None) -> Iterator[R]:
        return iter(self.list(kind, skip=skip))

    def write(self, put: Sequence[Record] = (), delete: Sequence[Record] = ()) -> None:
        for record in put:
            self._table(type(record))[record.id] = changed(record, version=record.version + 1)
        for record in delete:
            self._table(type(record)).pop(record.id, None)


class DraftQueue:
    def __init__(self, queue: Queue, sent: list[Message]) -> None:
        self._sent = sent
        self.backlog, self.dead_letters = queue.backlog, queue.dead_letters

    def send(self, bodies: Sequence[str], delay: float = 0.0) -> None:
        self._sent += map(messages.decode, bodies)


class ReadOnlyProvider:
    """One provider, listed once. It has no way to launch, end or tag, so no dry run can."""

    def __init__(self, connect: Callable[[], Provider], nodes: Sequence[Node]) -> None:
        self.unread = ""  # Why the cloud could not be read, if the table stands in for it.
        self.traits = Traits()
        self.launch_rate = self.terminate_rate = Rate(batch=1, burst=1, per_second=1)
        self.describe: Callable[[Collection[str]], Sequence[Machine]] = lambda ids: ()
        try:
            provider = connect()
            self._machines = provider.list()
        except NodetideError as error:
            self.unread = str(error)
            shown = (
                n for n in nodes if n.state is not NodeState.TERMINATED and n.machine.missing_since is None
            )
            self._machines = [last_seen(node) for node in shown]
        else:
            self.traits, self.describe = (
                changed(provider.traits, labels=False, reads_consoles=False, quotes=False),
                provider.describe,
            )
            self.conditions = lambda ids: cast(Inspector, provider).conditions(ids)

    def list(self) -> Sequence[Machine]:
        return self._machines


class DryRun:
    """`ctx` is for a workflow that is to change nothing. What it would have sent is in `sent`."""

    def __init__(self, real: Context) -> None:
        self._real, self.store = real, DraftStore(real.store.strict)
        self.sent: list[Message] = []
        self.providers: dict[str, ReadOnlyProvider] = {}
        queues = {name: cast(Queue, DraftQueue(queue, self.sent)) for name, queue in real.queues.items()}
        self.ctx = dataclasses.replace(
            real,
            store=TolerantStore(self.store),
            queues=queues,
            provider=self._provider,
            dns=None,
            kept_templates=None,
            copies=None,
        )

    def _provider(self, name: str) -> Provider:
        if name not in self.providers:
            nodes = [node for node in self.store.original(Node).values() if node.provider == name]
            self.providers[name] = ReadOnlyProvider(lambda: self._real.provider(name), nodes)
        return cast(Provider, self.providers[name])
