"""The writers' side of `copies.py`: storing a notice before a change."""

import contextlib
import hashlib
from collections.abc import Callable, Iterable

import msgspec

from nodetide.model.change_notice import ChangeNotice
from nodetide.model.errors import Conflict, Unavailable
from nodetide.model.record import Record
from nodetide.model.sequences import chunks, grouped
from nodetide.ports import Store
from nodetide.rules import notices

RECORDS_A_NOTICE = 200

_Version = tuple[type[Record], str, int]


class Announcer:
    """Of one invocation or client. It announces every change, unless it has learned that none need be."""

    def __init__(self, store: Store, now: Callable[[], float], *, is_function: bool) -> None:
        """Only a function's clock is trusted, and only its life is short enough to remember what it reads."""
        self._store, self._now, self._is_function = store, now, is_function
        self._moving: set[_Version] = set()
        self._announced: dict[_Version, float] = {}

    def note(self, kind: type[Record], records: Iterable[Record]) -> None:
        """These have been read."""
        if self._is_function and (is_moving := notices.IS_MOVING.get(kind)):
            self._moving.update((kind, one.id, one.version) for one in filter(is_moving, records))

    def unannounced(self, records: Iterable[Record]) -> list[Record]:
        """Those that cannot be written or deleted without a new notice."""
        return [one for one in records if type(one) in notices.IS_MOVING and not self._is_known(one)]

    def _is_known(self, record: Record) -> bool:
        key = _version(record)
        return key in self._moving or (key in self._announced and self._is_fresh(self._announced[key]))

    def _is_fresh(self, at: float) -> bool:
        return 0 <= self._now() - at <= notices.FRESH_FOR

    def announce(self, records: list[Record]) -> None:
        self._announced = {key: at for key, at in self._announced.items() if self._is_fresh(at)}
        began = self._now()
        at = began if self._is_function else None
        for some in chunks(records, RECORDS_A_NOTICE):
            kinds = grouped(some, lambda record: record.kind)
            versions = {kind: {one.id: notices.digits(one) for one in kinds[kind]} for kind in kinds}
            id = hashlib.blake2b(msgspec.json.encode([began, versions]), digest_size=8).hexdigest()
            with contextlib.suppress(Conflict):  # The very same notice is there.
                self._store.write([ChangeNotice(id=id, versions=versions, at=at)])
        if not self._is_fresh(began):
            raise Unavailable("the table answers too slowly for a change to be announced")
        self._announced |= dict.fromkeys(map(_version, records), began)


def _version(record: Record) -> _Version:
    return type(record), record.id, record.version
