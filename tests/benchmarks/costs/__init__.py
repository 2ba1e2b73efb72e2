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
    for command, (small, large) in results.items():
        figure = (
            f"{small['seconds']:.1f} s of CPU and {small['peak_mb']:.0f} MB at 100,000 jobs; "
            f"{large['seconds']:.0f} s and {large['peak_mb']:.0f} MB at a million"
        )
        is_flat = large["peak_mb"] <= small["peak_mb"] * FLAT
        met = small["adds_up"] and large["adds_up"] and is_flat and large["seconds"] < MOST_SECONDS
        yield Row(f"`cost {command}` for a month", "A million jobs in a minute, in flat memory", figure, met)
