"""`nodetide cost` over a month of a million jobs: its CPU time and peak memory."""

import json
import subprocess
import sys
import tempfile

from tests.benchmarks.archive import FLAT, LARGE, SMALL
from tests.benchmarks.rows import Row

MOST_SECONDS = 60
COMMANDS = ("--by account", "--by job --json")


def _work(*arguments):
    return json.loads(
        subprocess.check_output([sys.executable, "-m", "tests.benchmarks.costs.work", *arguments])
    )


def rows(sizes=(SMALL, LARGE)):
    results = {command: [] for command in COMMANDS}
    for size in sizes:
        with tempfile.TemporaryDirectory() as folder:
            _work(folder, str(size))
            for command in COMMANDS:
                results[command].append(_work(folder, str(size), *command.split()))
    pairs = list(results.values())
    times = [f"{small['seconds']:.1f} and {large['seconds']:.0f} s" for small, large in pairs]
    peaks = [max(one["peak_mb"] for one in same_size) for same_size in zip(*pairs, strict=True)]
    figure = f"By account {times[0]}, by job {times[1]}; {peaks[0]:.0f} and {peaks[1]:.0f} MB"
    yield Row(
        "`cost` for 100,000 and a million jobs", "A minute, in flat memory", figure, all(map(_met, pairs))
    )


def _met(pair):
    small, large = pair
    is_flat = large["peak_mb"] <= small["peak_mb"] * FLAT
    return small["adds_up"] and large["adds_up"] and is_flat and large["seconds"] < MOST_SECONDS
