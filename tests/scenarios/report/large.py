"""Makes the page for a month of 100,000 made-up machines, read from an archive on disk, and measures that.

python -m tests.scenarios.report.large report.html
"""

import random
import resource
import sys
import tempfile
import time
from pathlib import Path
from types import SimpleNamespace

from nodetide.model import history
from nodetide.model.ending import EndReason
from nodetide.reporting import gather
from nodetide.reporting.figures import Window
from nodetide.reporting.page import as_html
from nodetide.reporting.prices import ListedPrice, PriceList, Scope
from tests.benchmarks.archive.records import FolderArchive
from tests.scenarios.report.support import at, node
from tests.simulation.memory import MemoryStore

MACHINES, HOURS, TEMPLATES, ACCOUNTS = 100_000, 30 * 24, 40, 200
ENDS = {
    EndReason.SCALED_IN: 94,
    EndReason.SPOT_RECLAIMED: 3,
    EndReason.BOOT_TIMEOUT: 2,
    EndReason.VANISHED: 1,
}


def machine(rng, number):
    began = number * HOURS / MACHINES
    began -= began % 24 / 2  # Nights are quiet.
    ready, (reason,) = began + rng.lognormvariate(-3.8, 0.6), rng.choices([*ENDS], [*ENDS.values()])
    marks = sorted(ready + rng.uniform(0, 8) for _ in range(2 * rng.randrange(5)))
    end = max(marks, default=ready) + 0.4
    used = "" if reason is EndReason.BOOT_TIMEOUT else f"{ready} ready, {ready} claimed, "
    return node(
        f"{began} booting, {used}{end} terminating, {end + 0.02} terminated",
        zip(marks[::2], marks[1::2], strict=True) if used else (),
        id=f"ec2/i-{number:017x}",
        template=f"queue-{int(TEMPLATES * rng.random() ** 3)}",
        account=f"project-{int(ACCOUNTS * rng.random() ** 3)}",
        reason=reason,
        detail=reason.replace("_", " "),
    )


def measure(page, folder):
    rng, archive, store = random.Random(1), FolderArchive(folder), MemoryStore()
    for first in range(0, MACHINES, 200):
        nodes = [machine(rng, number) for number in range(first, first + 200)]
        archive.put(history.object_key(nodes, at(HOURS), str(first)), history.pack(nodes))
    client = SimpleNamespace(
        store=store, backend=SimpleNamespace(archive=archive), nodes=lambda **_: [], now=lambda: at(HOURS)
    )
    prices = {Scope(f"queue-{n}"): ListedPrice(0.1 + n / 50, f"prices.csv, line {n + 2}") for n in range(30)}
    began = time.process_time()
    found = gather(client, Window(at(0), at(HOURS)), PriceList(prices, "USD"))
    size = page.write_bytes(as_html(found, "large"))
    seconds, peak = time.process_time() - began, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    print(
        f"{found.machines:,} machines: {seconds:.1f} s of CPU, {peak / 1024:.0f} MB, a page of {size:,} bytes"
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        measure(Path(sys.argv[1]), scratch)
