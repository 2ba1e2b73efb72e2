"""Copies that even a seed's few records are worth, each listing of which is compared with the table."""

from nodetide.model.pool import Watch
from nodetide.workflows.copies import Copies
from tests.simulation.kernel import Violation


class JudgedCopies(Copies):
    fewest, most_by_id, most_named = 1, 10, 1000

    def __init__(self, world, now):
        super().__init__(now)
        self._world = world

    def list(self, store, kind, prefix, watch, skip, *, whole, held=()):
        world = self._world
        before, was_damaged = dict(world.store.tables[kind]), set(world.store.damaged.get(kind, ()))
        found = super().list(store, kind, prefix, watch, skip, whole=whole, held=held)
        last, tables = self._listings.get(kind), world.store.tables
        current = tables[Watch].get("current")
        if whole or not (last and current) or last.since != current.notices_since:
            return found
        world.oracle.tally["listings from copies"] += last.listed_at < last.checked_at
        given, after = {record.id: record for record in found}, tables[kind]
        for id in {*before, *given} - was_damaged:
            if id.startswith(prefix) and given.get(id) is not before.get(id) is after.get(id):
                raise Violation(f"copies: {kind.kind} {id} was listed as it no longer was")
        return found
