import pytest

from nodetide import commands
from tests.unit.schedulers.htcondor.support import Replay


@pytest.fixture
def pool(monkeypatch):
    replay = Replay()
    monkeypatch.setattr(commands, "run", replay.run)
    return replay
