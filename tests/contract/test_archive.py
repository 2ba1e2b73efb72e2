import pytest

from nodetide.model.errors import Unavailable
from tests.contract.backends import harness as harness


def test_an_object_reads_back_as_it_was_last_written(harness):
    harness.archive.put("date=2026-01-01/a.jsonl.gz", b"first")
    harness.archive.put("date=2026-01-01/a.jsonl.gz", bytes(range(256)))
    assert harness.archive.get("date=2026-01-01/a.jsonl.gz") == bytes(range(256))
    with pytest.raises(Unavailable):
        harness.archive.get("date=2026-01-01/b.jsonl.gz")


def test_keys_come_in_order_under_a_prefix_and_after_a_key(harness):
    archive = harness.archive
    assert list(archive.keys()) == []
    for key in ["b/d=2", "a/d=1", "b/d=1", "b/d=3", "c"]:
        archive.put(key, b"")
    assert list(archive.keys()) == ["a/d=1", "b/d=1", "b/d=2", "b/d=3", "c"]
    assert list(archive.keys("b/")) == ["b/d=1", "b/d=2", "b/d=3"]
    assert list(archive.keys("b/", start_after="b/d=1")) == ["b/d=2", "b/d=3"]
    assert list(archive.keys(start_after="b/d=25")) == ["b/d=3", "c"]
