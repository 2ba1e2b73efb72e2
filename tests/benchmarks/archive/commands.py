"""A command over a made-up site, in a process of its own: `commands FOLDER MACHINES ARGUMENT...`."""

import contextlib
import json
import re
import sys
from pathlib import Path
from unittest import mock

from nodetide.cli import machines, output
from nodetide.cli.app import run
from nodetide.cli.options import Session
from nodetide.client import Client
from nodetide.model.template import DAY
from nodetide.wiring import Backend
from tests.benchmarks.archive.records import MACHINES, START, FolderArchive
from tests.benchmarks.archive.work import YEAR, fill
from tests.simulation.memory import MemoryStore

IN_MEMORY = "--baseline"


def records_of(count):
    """How many a history with at least this many machines has."""
    return -(-count // MACHINES) * (MACHINES + 3)


def answer(archive, out, *arguments, in_memory=False):
    """Returns the exit code. `in_memory` holds the answer in lists, and prints it as one piece."""
    backend = Backend(store=MemoryStore(), queues={}, archive=archive)
    client = Client(backend=backend, now=lambda: START + YEAR + DAY)
    with contextlib.ExitStack() as stack:
        stack.enter_context(mock.patch.object(Session, "client", lambda _: client))
        stack.enter_context(contextlib.redirect_stdout(out))
        if in_memory:
            stack.enter_context(mock.patch.object(machines, "Spool", list))
            stack.enter_context(mock.patch.object(output, "Spool", type("Held", (list,), {})))
        return run(arguments)


def _measure(folder, arguments):
    path = Path(folder, "out.txt")
    with path.open("w") as out:
        own = [one for one in arguments if one != IN_MEMORY]
        assert answer(FolderArchive(folder), out, *own, in_memory=IN_MEMORY in arguments) == 0
    # Not ru_maxrss, which a process inherits from its parent.
    peak = re.search(r"VmHWM:\s*(\d+) kB", Path("/proc/self/status").read_text())
    with path.open() as lines:
        found = sum(line == "  {\n" for line in lines) if "--json" in own else sum(1 for _ in lines) - 1
    return {"peak_mb": int(peak[1]) / 1024, "found": found}


if __name__ == "__main__":
    folder, count, *arguments = sys.argv[1:]
    print(json.dumps(_measure(folder, arguments) if arguments else fill(folder, records_of(int(count)))))
