import pytest

from tests.unit.cli.conftest import plain_shell  # noqa: F401
from tests.unit.schedulers.slurm.support import Captured


@pytest.fixture(params=["22.05", "24.11"])
def captured(request):
    return Captured(request.param)
