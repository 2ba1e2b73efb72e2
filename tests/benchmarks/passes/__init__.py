"""What a pass asks of the table and the cloud, what a machine's life writes, and how a pass grows."""

import json
import os
import subprocess
import sys

from nodetide import plugins
from tests.benchmarks.floor import ROOT
from tests.benchmarks.passes.lives import LIVES, POLL, write_units
from tests.benchmarks.passes.table import quiet_pass
from tests.benchmarks.rows import Row, Spread

HEADLINE = 10_000
SIZES = (1000, HEADLINE, 100_000)
GROWN = ("HostFactory", "Slurm")  # A pass does all for Slurm's nodes that it does for HTCondor's.
HOSTS, SLOWER = 50_000, 1769 / 512  # A function of 512 MB has that much less than a core.
SEEDS = 5
LINEAR = 1.5  # A node may cost this much more at one size than at a tenth of it.
MOST_UNITS, MOST_DECODINGS, MOST_MEGABYTES = 30, 5, 512


def _quiet():
    counts = [quiet_pass(scheduler, nodes) for scheduler in LIVES for nodes in SIZES[:2]]
    listings, writes = ({count[name] for count in counts} for name in ("list", "items_written"))
    return Row(
        "A pass with no change, over 1,000 or 10,000 nodes",
        "One paged listing for each provider, and a constant number of writes",
        f"{_either(listings)} listing, {_either(writes)} write",
        listings == {1} and len(writes) == 1,
    )


def _either(numbers):
    return " or ".join(map(str, sorted(numbers)))


def _life(scheduler):
    together, singly = (
        Spread(tuple(write_units(scheduler, singly, seed) for seed in range(SEEDS)))
        for singly in (False, True)
    )
    return Row(
        f"A machine's life, in a request of 100: {scheduler}",
        f"At most {MOST_UNITS} write units",
        f"{together.median:.1f}; with unbatched messages, at most {max(singly.values):.1f}",
        max(*together.values, *singly.values) <= MOST_UNITS,
    )


def _timed(scheduler, nodes):
    command = [sys.executable, "-m", "tests.benchmarks.passes.timed", scheduler, str(nodes)]
    # It makes SDK clients, as the function does, and calls none.
    keys = dict.fromkeys(("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"), "testing")
    result = json.loads(subprocess.check_output(command, cwd=ROOT, env=os.environ | keys))
    return result | {name: Spread(tuple(result[name])) for name in ("seconds", "decoding", "yardstick")}


def _is_linear(costs):
    """What the last 90,000 nodes add, each, against what the 9,000 before them do."""
    early, late = ((costs[n + 1] - costs[n]) / (SIZES[n + 1] - SIZES[n]) for n in (0, 1))
    return late <= LINEAR * early


def _growth(scheduler, runs):
    data = {
        "nodes": list(SIZES),
        "seconds": [run["seconds"].median for run in runs],
        "decoding": [run["decoding"].median for run in runs],
        "megabytes": [run["megabytes"] for run in runs],
    }
    # Each size has its own process, and a shared machine's speed drifts between them.
    steadied = [run["seconds"].over(run["yardstick"]).median for run in runs]
    times = ", ".join(f"{run['seconds'].median:.2f}" for run in runs)
    return Row(
        f"A pass over 1,000, 10,000 and 100,000 nodes: {scheduler}",
        "Time and memory grow linearly",
        f"{times} s; {', '.join(f'{size:.0f}' for size in data['megabytes'])} MB",
        _is_linear(steadied) and _is_linear(data["megabytes"]),
        baseline="The size before",
        ratio=f"{steadied[1] / steadied[0]:.1f}, {steadied[2] / steadied[1]:.1f}",
        data=data,
    )


def _headline(scheduler, run):
    ratio = run["seconds"].over(run["decoding"])
    busy = "full report" if plugins.traits(LIVES[scheduler].owner).has_agent else "all gone"
    return Row(
        f"A pass over 10,000 nodes: {scheduler}",
        f"Ratio under {MOST_DECODINGS}, in {MOST_MEGABYTES} MB",
        f"{run['seconds'].median:.2f} s, {run['megabytes']:.0f} MB; "
        f"{busy}: {run['busy']:.1f} s, {run['most']:.0f} MB",
        ratio.median < MOST_DECODINGS and run["most"] <= MOST_MEGABYTES,
        baseline=f"Decoding them {run['decoding'].median:.2f} s",
        ratio=f"{ratio.median:.1f}",
    )


def _reports(scheduler):
    from tests.benchmarks.passes import reports

    agent, function = reports.measure(scheduler, HOSTS)
    (cold, *_, warm), one_round = (one * SLOWER for one in function["reports"]), agent["seconds"][-1]
    return Row(
        f"A report of {HOSTS:,} busy hosts: {scheduler}",
        f"Made, and taken in {MOST_MEGABYTES} MB, within the {POLL} s of a round",
        f"{function['messages']} messages. Taking: {warm:.0f} s, cold {cold:.0f}, "
        f"{function['megabytes']:.0f} MB. Agent: {one_round:.0f} s, {agent['megabytes']:.0f} MB",
        max(cold, warm, one_round) < POLL
        and function["megabytes"] <= MOST_MEGABYTES
        and function["working"] >= HOSTS,
    )


def rows():
    yield _quiet()
    yield from map(_life, LIVES)
    for scheduler in GROWN:
        runs = {nodes: _timed(scheduler, nodes) for nodes in SIZES}
        yield _growth(scheduler, list(runs.values()))
        yield _headline(scheduler, runs[HEADLINE])
    yield from map(_reports, ("Slurm", "HTCondor"))
