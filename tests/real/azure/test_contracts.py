"""The tests that every backend passes, on Azurite."""

import pytest

from tests.contract.test_archive import *  # noqa: F403
from tests.contract.test_queue import *  # noqa: F403
from tests.contract.test_store import *  # noqa: F403
from tests.real.azure.support import azure_harness


@pytest.fixture
def harness(settings):
    return azure_harness(settings)
