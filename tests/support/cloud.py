"""One embedded cloud for each test process. Import the fixture: `from tests.support.cloud import cloud`."""

import atexit
from functools import cache

import pytest

from nodetide.local.cloud import EmbeddedCloud


@cache
def shared_cloud():
    """Not a session fixture, because each module that imported one would get its own."""
    started = EmbeddedCloud(boot_seconds=0).start()
    atexit.register(started.stop)
    return started


@pytest.fixture
def cloud():
    """An empty cloud, whose machines run by the next call unless a test sets `boot_seconds`."""
    shared = shared_cloud()
    shared.reset()
    shared.boot_seconds = 0
    return shared
