"""`history` holds few of its entries at a time, and prints all of them or none."""

import io
import json
import tempfile

import pytest

from nodetide.cli import spool
from nodetide.model import record
from nodetide.model.errors import Unavailable
from nodetide.model.node import Node
from nodetide.model.template import DAY
from nodetide.workflows import books
from nodetide.workflows.archive import hindsight, history
from tests.benchmarks.archive import commands, work
from tests.benchmarks.archive.records import FolderArchive
from tests.simulation.memory import MemoryStore

RECORDS = 250
either_form = pytest.mark.parametrize("flags", [["--json"], []], ids=["json", "table"])


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    folder = tmp_path_factory.mktemp("archive")
    work.fill(folder, RECORDS, 3 * DAY)
    return FolderArchive(folder)


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    monkeypatch.setattr(spool, "BATCH", 7)
    monkeypatch.setattr(spool, "IN_MEMORY", 1000)


def printed(archive, *flags, **options):
    return commands.answer(archive, out := io.StringIO(), "history", *flags, **options), out.getvalue()


def test_the_order_is_that_of_a_sort_in_memory(archive):
    arguments = MemoryStore(), archive, history.Query()
    assert list(hindsight.read(*arguments)) == history.read(*arguments)


def test_a_record_is_decoded_from_the_file_only_when_its_turn_comes(archive, monkeypatch):
    items = hindsight.read(MemoryStore(), archive, history.Query())
    next(items)
    decoded, decode = [], record.decode
    monkeypatch.setattr(record, "decode", lambda *given: decoded.append(1) or decode(*given))
    assert [len(decoded) for _ in items] == list(range(1, RECORDS))


@either_form
@pytest.mark.parametrize("query", [[], ["--template", "none"]])
def test_it_prints_what_it_would_from_memory(archive, flags, query):
    assert printed(archive, *flags, *query) == printed(archive, *flags, *query, in_memory=True)


@either_form
def test_an_error_at_the_last_machine_prints_no_entry(archive, monkeypatch, flags):
    last = [item for item in history.read(MemoryStore(), archive, history.Query()) if isinstance(item, Node)][
        -1
    ]

    real = books.reader(MemoryStore(), archive)

    def whole(node):
        if node.id == last.id:
            raise Unavailable("the archive is out")
        return real(node)

    monkeypatch.setattr(books, "reader", lambda *_, **__: whole)
    code, out = printed(archive, *flags)
    assert code == 1 and (json.loads(out)["error"]["message"] == "the archive is out" if flags else out == "")


def test_with_nowhere_to_hold_the_answer_it_says_what_to_do(archive, monkeypatch, tmp_path):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "missing"))
    code, out = printed(archive, "--json")
    assert code == 1 and "set TMPDIR" in json.loads(out)["error"]["message"]
