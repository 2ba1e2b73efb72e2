import os

import pytest


@pytest.fixture(autouse=True)
def plain_shell(monkeypatch, tmp_path):
    """No test may find the developer's own stack, scheduler or proxy."""
    for name in list(os.environ):
        if name.startswith(("HF_", "LSF_", "EGO_", "NODETIDE_")) or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("NODETIDE_CONFIG", os.devnull)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
