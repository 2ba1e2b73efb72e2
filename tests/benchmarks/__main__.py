"""`make bench`: every target beside its figure. Exits with 1 if any is missed."""

import argparse
import sys
import time
from concurrent.futures import ProcessPoolExecutor, wait
from multiprocessing import get_context

from tests.benchmarks import page
from tests.benchmarks.rows import listed, rows_of

# Each is a module or package here, whose `rows()` yields a Row for each target.
NAMES = (
    "scripts",
    "bursts",
    "latency",
    "passes",
    "scale",
    "templates",
    "archive",
    "costs",
    "cold_starts",
    "bill",
    "install",
    "waiting",
)

# These mostly count, or go by a virtual clock. So they run beside `scripts`.
BESIDE = ("bursts", "latency", "templates", "archive", "costs", "bill", "install", "waiting")


def _all_rows(names):
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        beside = {name: pool.submit(listed, name) for name in names if name in BESIDE}
        for name in names:
            if name != "scripts":
                wait(beside.values())
            yield from beside[name].result() if name in beside else rows_of(name)


def main():
    parser = argparse.ArgumentParser(prog="make bench", description=__doc__)
    parser.add_argument("only", nargs="*", metavar="NAME", help=f"any of {', '.join(NAMES)}")
    parser.add_argument("--record", action="store_true", help="rewrite the figures in docs/performance.md")
    options = parser.parse_args()
    if options.record and options.only:
        parser.error("the page holds one whole run, so RECORD cannot go with ONLY")
    if unknown := [name for name in options.only if name not in NAMES]:
        parser.error(f"no benchmark is called {unknown[0]}; there are {', '.join(NAMES)}")
    began, rows = time.monotonic(), []
    for row in _all_rows(options.only or NAMES):
        rows.append(row)
        print(f"{'ok  ' if row.met else 'MISS'}  {row.work}")
        cells = {"target": row.target, "nodetide": row.figure, "baseline": row.baseline, "ratio": row.ratio}
        for label, text in cells.items():
            if text:
                print(f"        {label:<9}{text}", flush=True)
    missed = sum(not row.met for row in rows)
    print(f"\n{len(rows) - missed} of {len(rows)} targets met, in {time.monotonic() - began:.0f} s")
    if options.record:
        page.record(rows, time.monotonic() - began)
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
