import pytest

from tests.unit.templates.support import Folder


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.delenv("PROVIDER_NAME", raising=False)
    monkeypatch.delenv("SCRIPT_OPTIONS", raising=False)
    return Folder(tmp_path / "conf")
