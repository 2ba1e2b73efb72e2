"""Archival and history over a million records: peak memory, and how much a look-up reads."""

import json
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor

from nodetide.model.words import plural
from tests.benchmarks.rows import Row

SMALL, LARGE = 100_000, 1_000_000
TIMEOUT = 300  # Of archive_history.
MACHINES, MOST_MB = 50_000, 150
FLAT = 1.25  # Ten times the records may take this much more memory.


def _measure(*pieces):
    """By piece of work and size, its result. The pieces of one size share a folder."""
    results = {piece: {} for piece in pieces}
    for size in (SMALL, LARGE):
        with tempfile.TemporaryDirectory() as folder:
            for piece in pieces:
                command = [sys.executable, "-m", "tests.benchmarks.archive.work", piece, folder, str(size)]
                results[piece][size] = json.loads(subprocess.check_output(command))
    return results


def _memory(work, results, correct, note=""):
    small, large = results[SMALL]["peak_mb"], results[LARGE]["peak_mb"]
    return Row(
        f"{work}, a million records",
        "Flat memory",
        f"{large:.0f} MB{note}",
        correct and large <= small * FLAT,
        baseline=f"A tenth {small:.0f} MB",
        ratio=f"{large / small:.2f}",
        data={"small_mb": small, "large_mb": large},
    )


def _reads(work, found, whole):
    figure = f"{plural(found['objects'], 'object')}, {found['bytes'] / 1e6:.1f} MB"
    met = (
        found["found"] > 0
        and found["objects"] < whole["objects"] / 10
        and found["bytes"] < whole["bytes"] / 2
    )
    baseline = f"All {whole['objects']:,}, {whole['bytes'] / 1e6:.0f} MB"
    ratio = f"{found['bytes'] / whole['bytes']:.3f}"
    return Row(work, "Reads only a part", figure, met, baseline=baseline, ratio=ratio, data=found)


def _command(*arguments):
    command = [sys.executable, "-m", "tests.benchmarks.archive.commands", *map(str, arguments)]
    return json.loads(subprocess.check_output(command))


def history_rows():
    with tempfile.TemporaryDirectory() as few, tempfile.TemporaryDirectory() as many:
        _command(few, MACHINES // 10)
        _command(many, MACHINES)
        for line in ("history --json", "history"):
            small, large = (_command(folder, 0, *line.split()) for folder in (few, many))
            held = _command(many, 0, *line.split(), "--baseline")
            peak, is_whole = large["peak_mb"], large["found"] == held["found"] > MACHINES
            yield Row(
                f"`{line}`, {MACHINES:,} machines",
                f"Flat, under {MOST_MB} MB",
                f"{peak:.0f} MB; {small['peak_mb']:.0f} for a tenth",
                is_whole and peak < min(MOST_MB, small["peak_mb"] * FLAT),
                baseline=f"Unstreamed {held['peak_mb']:.0f} MB",
                ratio=f"{peak / held['peak_mb']:.2f}",
            )


def rows():
    yield from history_rows()
    with ThreadPoolExecutor() as pool:  # Nothing here is timed.
        backlog, year = pool.map(lambda pieces: _measure(*pieces), [["drain"], ["fill", "look_up", "stream"]])
    runs, found, whole = backlog["drain"][LARGE], year["look_up"][LARGE], year["fill"][LARGE]
    drained = sum(runs["moved"]) == LARGE and runs["longest"] < TIMEOUT
    yield _memory("Archival of a backlog", backlog["drain"], drained, f", in {len(runs['moved'])} runs")
    yield _memory("`history` for one machine", year["look_up"], found["id"]["found"] == 3)
    yield _memory("Streaming the history", year["stream"], year["stream"][LARGE]["found"] == LARGE)
    for name, words in (("id", "machine id"), ("name", "a reused host name"), ("day", "date")):
        yield _reads(f"A look-up by {words}, a million records", found[name], whole)
