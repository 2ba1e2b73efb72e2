"""What `cost` reads of the archive."""

import io
import json
from collections import Counter

from nodetide.model.template import HOUR
from tests.benchmarks.archive.records import START
from tests.benchmarks.costs.work import PRICE, Month, cost
from tests.simulation.memory import MemoryArchive


class CountedArchive(MemoryArchive):
    def __init__(self):
        super().__init__()
        self.read = Counter()

    def get(self, key):
        self.read[key] += 1
        return super().get(key)


def test_a_window_reads_only_its_own_objects_and_each_once():
    archive, out = CountedArchive(), io.StringIO()
    Month(3000).fill(archive)
    cost(archive, out, "--by", "job", "--json", since=START + 10 * HOUR, until=START + 20 * HOUR)
    found = json.loads(out.getvalue())
    assert (len(found["rows"]), found["total"]) == (10 * 46, 20 * PRICE.running / 1e6)
    assert set(archive.read.values()) == {1}
    assert sum(key.startswith("jobs/") for key in archive.read) == 10
