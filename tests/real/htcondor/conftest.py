import os
import tempfile
from contextlib import ExitStack

import pytest

from tests.real.htcondor.pool import Pool


@pytest.fixture
def new_pool():
    """Starts a pool that lasts for this test. It takes lines for the manager's configuration."""
    if not (root := os.environ.get("HTCONDOR_ROOT")):
        pytest.fail("these tests need a real HTCondor; run them with tests/real/htcondor/run")
    with ExitStack() as cleanup:

        def start(manager_config=""):
            folder = tempfile.TemporaryDirectory(prefix="condor-", dir="/tmp", ignore_cleanup_errors=True)
            return cleanup.enter_context(Pool(root, cleanup.enter_context(folder), manager_config))

        yield start
