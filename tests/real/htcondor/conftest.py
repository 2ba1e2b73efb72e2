import os
import tempfile
from contextlib import ExitStack
from functools import partial

import pytest

from tests.e2e.support import until
from tests.real.htcondor.pool import Pool
from tests.real.htcondor.workers import LOGS, boot, host_name
from tests.real.support import Site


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


@pytest.fixture
def cluster(new_pool):
    """Starts a pool, a site and its agent."""
    with ExitStack() as cleanup:

        def start(templates, manager_config="", agent=True):
            pool = new_pool(manager_config)
            hooks = {"start": partial(boot, pool), "stop": lambda machine: pool.kill(host_name(machine))}
            site = cleanup.enter_context(Site(pool.directory, templates, logs=LOGS, **hooks))
            site.until(pool.is_up, "the schedd is up")
            if agent:
                cleanup.enter_context(site.agent("htcondor", env=pool.environment))
            return pool, site

        yield start


@pytest.fixture
def pool(new_pool, monkeypatch, request):
    pool = new_pool(getattr(request, "param", ""))
    for name, value in pool.environment.items():
        monkeypatch.setenv(name, value)
    until(pool.is_up)
    return pool
