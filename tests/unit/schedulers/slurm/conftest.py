import pytest

from tests.unit.cli.conftest import plain_shell  # noqa: F401
from tests.unit.schedulers.slurm.support import Captured


@pytest.fixture(params=["22.05", "24.11"])
def captured(request):
    return Captured(request.param)


@pytest.fixture(autouse=True)
def no_slurm_conf(tmp_path, monkeypatch):
    """Until a test writes one. That of the host which runs the tests is never read."""
    monkeypatch.setenv("SLURM_CONF", str(tmp_path / "slurm.conf"))
