"""A bug in a provider becomes a failed call, so that no function lets it hold up another provider."""

import os
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, cast

from nodetide.model.errors import NodetideError, Unavailable
from nodetide.ports import Provider

FRAMES = 3


def guarded(name: str, connect: Callable[[], Provider]) -> Provider:
    with _bugs_as_failures(name):
        return cast(Provider, _Guarded(name, connect()))


class _Guarded:
    def __init__(self, name: str, provider: Provider) -> None:
        self._name = name
        self._provider = provider

    def __getattr__(self, attribute: str) -> Any:
        with _bugs_as_failures(self._name):
            found = getattr(self._provider, attribute)
        return _bugs_as_failures(self._name)(found) if callable(found) else found


@contextmanager
def _bugs_as_failures(name: str) -> Iterator[None]:
    """Only its type and place are told. Its words would be stored, and may quote a credential."""
    try:
        yield
    except NodetideError:
        raise
    except Exception as error:
        frames = reversed(traceback.extract_tb(error.__traceback__)[-FRAMES:])
        where = ", from ".join(f"{os.path.basename(frame.filename)}:{frame.lineno}" for frame in frames)
        raise Unavailable(f'provider "{name}" has a bug: {type(error).__name__} at {where}') from None
