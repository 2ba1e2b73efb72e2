"""A long answer, held in a temporary file, so that all of it is known before any is printed."""

import itertools
import pickle
import tempfile
import weakref
from collections.abc import Iterable, Iterator
from typing import Generic, TypeVar

from nodetide.model.errors import NodetideError

T = TypeVar("T")
BATCH = 200  # Items that are in memory at once.
IN_MEMORY = 1024 * 1024  # Bytes. A shorter answer needs no file.


class Spool(Generic[T]):
    """It takes all the items at once, and can then be iterated over any number of times."""

    def __init__(self, items: Iterable[T]) -> None:
        self._file = tempfile.SpooledTemporaryFile(IN_MEMORY)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._starts: list[int] = []
        items = iter(items)
        while batch := list(itertools.islice(items, BATCH)):
            self._starts.append(self._file.tell())
            try:
                pickle.dump(batch, self._file)
                self._file.flush()
            except OSError as error:
                raise NodetideError(
                    f"cannot hold the answer in a temporary file ({error}); set TMPDIR to a folder with room"
                ) from error

    def __bool__(self) -> bool:
        return bool(self._starts)

    def __iter__(self) -> Iterator[T]:
        return itertools.chain.from_iterable(self.batches())

    def batches(self) -> Iterator[list[T]]:
        for start in self._starts:
            self._file.seek(start)
            yield pickle.load(self._file)  # The file has no name, so only this process has written it.
