"""The work that is measured. Run as a module, it does one piece in its own process, and adds its peak."""

import itertools
import json
import re
import secrets
import sys
from pathlib import Path

from nodetide.model import history as stored
from nodetide.model.node import Node
from nodetide.model.template import DAY, HOUR
from nodetide.workflows.archive import archive_index, hindsight, history, mover
from nodetide.workflows.context import Context
from tests.benchmarks.archive import TIMEOUT
from tests.benchmarks.archive.records import START, Backlog, FolderArchive, History
from tests.simulation.memory import MemoryStore

YEAR = 365 * DAY


def context(store, bucket, now, timeout=TIMEOUT):
    return Context(
        stack="bench",
        store=store,
        queues={},
        archive=bucket,
        provider=lambda name: None,
        dns=None,
        now=now,
        token=lambda: secrets.token_hex(16),
        deadline=now() + timeout,
        tick=60,
        home_providers=(),
    )


def drain(folder, records, timeout=TIMEOUT):
    """Hourly runs, on a table in which three days' records are all overdue."""
    table, bucket = Backlog(History(records, 3 * DAY), START + 5 * DAY), FolderArchive(folder)
    moved, longest = [], 0
    while len(table) and all(moved):
        began = table.now = table.now + HOUR
        moved.append(mover.run(context(table, bucket, lambda: table.now, timeout)))
        longest = max(longest, table.now - began)
    return {"moved": moved, "left": len(table), "longest": longest}


def fill(folder, records, seconds=YEAR):
    """The objects that hourly runs leave, and their index."""
    made, bucket = History(records, seconds), FolderArchive(folder)
    for hour, launches in itertools.groupby(range(made.launches), lambda n: made.began(n) // HOUR):
        items = [item for number in launches for item in made.launch(number)]
        mover._put(context(None, bucket, lambda hour=hour: hour * HOUR + DAY), items)
    keys = list(archive_index.objects(bucket))
    for month in set(map(stored.month, keys)):
        archive_index.catch_up(context(None, bucket, lambda: 0), month)
    return {"objects": len(keys), "bytes": sum((bucket.folder / key).stat().st_size for key in keys)}


def queries(records, seconds=YEAR):
    made = History(records, seconds)
    node, middle = made.node(made.sizes[Node] // 2 + made.launches // 2), START + seconds // 2 // DAY * DAY
    return {
        "id": history.Query(machine=node.machine_id),
        "name": history.Query(machine=node.name.partition(".")[0]),
        "request": history.Query(request=node.request),
        "day": history.Query(since=middle, until=middle + DAY),
        "until": history.Query(until=START + DAY),
    }


def look_up(folder, records, seconds=YEAR):
    results = {}
    for name, query in queries(records, seconds).items():
        bucket = FolderArchive(folder)
        found = sum(1 for _ in hindsight.read(MemoryStore(), bucket, query))
        results[name] = {"found": found} | {
            n: bucket.counts[n] for n in ("objects", "indexes", "lists", "bytes")
        }
    return results


def stream(folder, records):
    return {"found": sum(1 for _ in history.stream(MemoryStore(), FolderArchive(folder), history.Query()))}


if __name__ == "__main__":
    work, folder, records = sys.argv[1:]
    result = {piece.__name__: piece for piece in (drain, fill, look_up, stream)}[work](folder, int(records))
    # Not ru_maxrss, which a process inherits from its parent.
    peak = re.search(r"VmHWM:\s*(\d+) kB", Path("/proc/self/status").read_text())
    print(json.dumps(result | {"peak_mb": int(peak[1]) / 1024}))
