"""The templates that a long-lived process keeps, so that it does not read them again for every message.

A stored template never changes but for gaining its `sizes`, and every push or restore writes the catalog.
So the copies are good for as long as the catalog, which is always read, is the very one that they came with.

Only damage gets past that. Each pass therefore reads a few templates again, and all within an hour. It notes
one that is garbled or gone in the watch, and while that note stands no process uses its copies.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import msgspec

from nodetide.model.pool import Watch
from nodetide.model.template import HOUR, Catalog, StoredTemplate, Template
from nodetide.ports import Store

AUDIT_PERIOD = HOUR
FEWEST_AUDITED = 4  # In one pass.


class _Copies(NamedTuple):
    catalog: bytes
    # By id, the longest unread first. Each reader decodes its own, so none can change another's.
    templates: dict[str, bytes]
    audited_at: float


class KeptTemplates:
    """Of one stack. Threads may share it, since its copies are replaced whole and never changed."""

    def __init__(self, now: Callable[[], float]) -> None:
        self._now = now
        self._copies: _Copies | None = None

    def keep(self, catalog: Catalog, found: dict[str, Template]) -> None:
        """`found` is by id, and has just been read. Unless it is whole, nothing is kept."""
        is_whole = found.keys() >= catalog.stored_ids().keys()
        copies = _Copies(msgspec.json.encode(catalog), _encoded(found), self._now())
        self._copies = copies if is_whole else None

    def recall(
        self, store: Store, catalog: Catalog, watch: Callable[[], Watch], audit: bool
    ) -> dict[str, Template] | None:
        """The catalog's templates by id, or None if they must be read."""
        copies = self._copies
        if copies is None or copies.catalog != msgspec.json.encode(catalog):
            return None
        if copies.templates and _tells_of_damage(watch(), catalog):
            return None
        found = {id: msgspec.json.decode(text, type=Template) for id, text in copies.templates.items()}
        due = {id for id, template in found.items() if template.sizes is None}
        if audit:
            share = (self._now() - copies.audited_at) / AUDIT_PERIOD
            due.update([*found][: max(FEWEST_AUDITED, math.ceil(share * len(found)))])
            copies = copies._replace(audited_at=self._now())
        if not due:
            return found
        read = store.get_many(StoredTemplate, sorted(due), skip=lambda _: None)
        if len(fresh := catalog.templates_in(read[id] for id in found if id in read)) < len(due):
            return None
        others = {id: text for id, text in copies.templates.items() if id not in due}
        self._copies = copies._replace(templates=others | _encoded(fresh))
        return found | fresh


def _encoded(templates: dict[str, Template]) -> dict[str, bytes]:
    return {id: msgspec.json.encode(template) for id, template in templates.items()}


def _tells_of_damage(watch: Watch, catalog: Catalog) -> bool:
    return any(id.startswith(catalog.catalog_version) for id in watch.unreadable_of(StoredTemplate))
