"""Keeping an agent running: who it is, and round after round."""

import errno
import logging
import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from nodetide.model.errors import BadInput, NodetideError, Unavailable
from nodetide.model.ids import digest
from nodetide.model.lead import Sender
from nodetide.model.node import Owner
from nodetide.settings import Settings

log = logging.getLogger(__name__)


@contextmanager
def identity(settings: Settings, owner: Owner) -> Iterator[Sender]:
    """The first agent on a host has the id of the one before it, so a restart takes up the lead at once.

    It proves that the other has ended by holding a name in Linux's abstract socket namespace.
    """
    if sys.platform != "linux":
        raise Unavailable("the agent runs on Linux only")
    where = settings.storage_account or settings.azurite or f"{settings.endpoint} {settings.region}"
    name, host = f"nodetide-{owner}-{settings.stack}-{digest(where, 16)}", socket.gethostname()
    with socket.socket(socket.AF_UNIX) as lock:
        try:
            lock.bind(f"\0{name}")
        except OSError as error:
            if error.errno != errno.EADDRINUSE:
                raise Unavailable(f"cannot tell whether another agent runs: {error}") from error
            me = Sender(id=os.urandom(8).hex(), host=host)
        else:
            me = Sender(id=digest(f"{name} {host} {_namespace()}", 16), host=host, first=True)
        yield me


def _namespace() -> str:
    """What tells this process's socket namespace from that of any other container, host or boot."""
    try:
        return (
            f"{Path('/proc/sys/kernel/random/boot_id').read_text()} {Path('/proc/self/ns/net').stat().st_ino}"
        )
    except OSError:
        return os.urandom(8).hex()


Rest = Callable[[float, Callable[[float], object]], object]


def serve(
    one_round: Callable[[], object], interval: float, rest: Rest = lambda seconds, wait: wait(seconds)
) -> None:
    """Until SIGTERM, which lets a round finish. Only bad input, and only at the start, ends it sooner."""
    stop, has_worked = threading.Event(), False
    before = signal.signal(signal.SIGTERM, lambda *_: stop.set())
    try:
        while not stop.is_set():
            began = time.monotonic()
            try:
                one_round()
                has_worked = True
            except NodetideError as error:
                if isinstance(error, BadInput) and not has_worked:
                    raise
                log.warning("no report: %s", error)
            except Exception:
                log.exception("no report")
            try:
                rest(max(0.0, began + interval - time.monotonic()), stop.wait)
            except Exception:
                log.exception("no glances until the next round")
                stop.wait(max(0.0, began + interval - time.monotonic()))
    finally:
        signal.signal(signal.SIGTERM, before)
