"""Keeping the archive's index, and using it to leave objects unread."""

import logging
import zlib
from collections import deque
from collections.abc import Collection, Iterable, Iterator, Sequence

from nodetide.model import archive_index as index
from nodetide.model import history
from nodetide.model.errors import NodetideError, Unavailable
from nodetide.model.history import Historic
from nodetide.ports import Archive
from nodetide.workflows.context import Context

log = logging.getLogger(__name__)

SEGMENT_BYTES = 256 * 1024  # A segment that has reached this is left alone, and the next is begun.


class Damaged(NodetideError):
    """An object in the archive is not what nodetide wrote."""


def damaged(key: str, error: Exception) -> Damaged:
    return Damaged(f"cannot read {key} in the archive ({error}); restore it, or move it away")


def objects(archive: Archive, prefix: str = history.PREFIX, start_after: str = "") -> Iterator[str]:
    return (key for key in archive.keys(prefix, start_after) if key.endswith(history.SUFFIX))


def fetched(archive: Archive, keys: Iterable[str]) -> Iterator[tuple[str, bytes]]:
    """In order. An archive that threads can share says with READ_AHEAD how many to ask for at once."""
    if not (ahead := getattr(type(archive), "READ_AHEAD", 0)):
        yield from ((key, archive.get(key)) for key in keys)
        return
    from concurrent.futures import Future, ThreadPoolExecutor

    asked: deque[tuple[str, Future[bytes]]] = deque()
    with ThreadPoolExecutor(ahead) as threads:
        for key in keys:
            asked.append((key, threads.submit(archive.get, key)))
            if len(asked) == ahead:
                first, answer = asked.popleft()
                yield first, answer.result()
        yield from ((key, answer.result()) for key, answer in asked)


def records(key: str, data: bytes) -> Iterator[Historic]:
    try:
        yield from history.unpack(data)
    except (OSError, EOFError, ValueError, zlib.error, NodetideError) as error:
        raise damaged(key, error) from error


def narrowed(archive: Archive, keys: Sequence[str], wanted: Sequence[Collection[str]]) -> list[str]:
    """Those of these objects that may hold a word from each of the collections."""
    if not (keys and wanted):
        return list(keys)
    months = set(map(history.month, keys))
    prints = [set(map(index.fingerprint, words)) for words in wanted]
    left = set(keys)
    try:
        for name in archive.keys(index.PREFIX, index.PREFIX + min(months)):
            if index.month(name) in months:
                for key, entry in index.unpack(archive.get(name)).items():
                    if not all(index.may_hold(entry, any_of) for any_of in prints):
                        left.discard(key)
    except Unavailable as error:
        log.warning("reading the archive without its index, which is slower: %s", error)
    return [key for key in keys if key in left]


def catch_up(ctx: Context, month: str) -> None:
    """Index the month's objects that have no entry, whether they are new or their entry was lost."""
    missing = set(objects(ctx.archive, f"{history.PREFIX}date={month}"))
    number = 0
    names = set(ctx.archive.keys(f"{index.PREFIX}{month}/"))
    with_room = []
    for name in sorted(names):
        ctx.check_time()
        segment = index.unpack(ctx.archive.get(name))
        missing -= segment.keys()
        if _size(segment) < SEGMENT_BYTES:
            with_room.append(name)
    waiting = sorted(missing, reverse=True)
    while waiting:
        if with_room:
            name = with_room.pop(0)
            _fill(ctx, name, index.unpack(ctx.archive.get(name)), waiting)
        elif (name := index.segment_key(month, number := number + 1)) not in names:
            _fill(ctx, name, {}, waiting)


def _size(segment: index.Segment) -> int:
    return sum(len(key) + len(entry) for key, entry in segment.items())


def _fill(ctx: Context, name: str, segment: index.Segment, waiting: list[str]) -> None:
    """If another run writes this segment too, the loser's entries are made again later."""
    size = before = _size(segment)
    try:
        while waiting and size < SEGMENT_BYTES:
            ctx.check_time()
            key = waiting.pop()
            try:
                segment[key] = index.entry(records(key, ctx.archive.get(key)))
            except Damaged as error:
                log.warning("%s", error)
            else:
                size += len(key) + len(segment[key])
    finally:
        if size > before:
            ctx.archive.put(name, index.pack(segment))
