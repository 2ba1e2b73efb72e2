"""Following several chains of DescribeInstances pages at once, within EC2's request rate."""

import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from time import monotonic, sleep
from typing import TypeVar

from nodetide.model.errors import Unavailable
from nodetide.model.machine import Machine, PartialRead
from nodetide.providers.aws import CALLS_AT_ONCE

# EC2 allows an account 100 such calls at once, and then 20 a second. The rest is left to other callers.
BURST, PER_SECOND = 60, 15.0

T = TypeVar("T")
Found = Mapping[str, Machine]  # By id.


class Pace:
    """A token bucket for the calls of one read, which its threads share."""

    def __init__(self) -> None:
        self._lock, self._due = threading.Lock(), float("-inf")

    def wait(self) -> None:
        with self._lock:
            now = monotonic()
            due = self._due = max(self._due, now - BURST / PER_SECOND) + 1 / PER_SECOND
        if due > now:
            sleep(due - now)


def together(pages: Callable[[T], Iterator[Found]], parts: Sequence[T]) -> dict[str, Machine]:
    """Every page of every part. After a failure no call is begun, and PartialRead has what was read."""
    found: dict[str, Machine] = {}
    failures: list[Unavailable] = []

    def follow(part: T) -> None:
        chain = pages(part)
        try:
            while not failures and (page := next(chain, None)) is not None:
                found.update(page)
        except Unavailable as error:
            failures.append(error)

    if len(parts) == 1:
        follow(parts[0])
    else:
        with ThreadPoolExecutor(CALLS_AT_ONCE) as pool:
            # The context says which invocation a line of the log belongs to.
            for work in [pool.submit(copy_context().run, follow, part) for part in parts]:
                work.result()
    if failures:
        raise PartialRead(str(failures[0]), found.values()) from failures[0].__cause__
    return found
