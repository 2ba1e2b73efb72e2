"""Run seeds on every core, or replay one with its trace."""

import argparse
import gc
import multiprocessing
import sys
import time
from collections import Counter
from functools import partial

from nodetide.model.ending import EndReason
from tests.simulation.faults import FAULTS
from tests.simulation.seeds import CLOUDS, simulate

MONEY = "money: "
FEW = 100  # A run of so many seeds also prints the end of its first failure.


def print_table(title, counts):
    print(f"\n{title}")
    for name, count in counts.items():
        print(f"  {name:<48}{count:>12,}")


def replay(seed, cloud, lines=None):
    outcome = simulate(seed, tracing=True, cloud=cloud)
    print("\n".join(outcome.trace[-lines:] if lines else outcome.trace))
    print(f"\nseed {seed}: {outcome.violation or 'no violation'}")
    return int(outcome.violation is not None)


def spare_the_collector():
    """A seed makes many short-lived objects, and the collector would walk the imported modules for each."""
    gc.freeze()
    gc.set_threshold(20_000, 20, 100)


def run(first, count, cloud):
    began, failures = time.monotonic(), {}
    faults, work = Counter(dict.fromkeys(FAULTS, 0)), Counter()
    reasons = Counter({reason.value: 0 for reason in EndReason})
    with multiprocessing.Pool(initializer=spare_the_collector) as pool:
        seeds = range(first, first + count)
        outcomes = pool.imap_unordered(partial(simulate, cloud=cloud), seeds, chunksize=4)
        for done, outcome in enumerate(outcomes, 1):
            if done % 5000 == 0:
                print(f"{done:,} done in {time.monotonic() - began:.0f} s", flush=True)
            for total, part in ((faults, outcome.faults), (reasons, outcome.reasons), (work, outcome.work)):
                total.update(part)
            if outcome.violation:
                failures[outcome.seed] = outcome.violation
                print(f"seed {outcome.seed}: {outcome.violation}", flush=True)
    money = {name: work.pop(name) for name in sorted(work) if name.startswith(MONEY)}
    print_table("Work", work)
    print_table("Money", {name.removeprefix(MONEY): count for name, count in money.items()})
    print_table("Faults that struck", faults)
    print_table("Why machines ended", reasons)
    if failures:
        seed = min(failures)
        print(f"\nFor the whole trace of seed {seed}: make simulate SEED={seed} CLOUD={cloud}")
        if count <= FEW:
            replay(seed, cloud, lines=60)
    seconds = time.monotonic() - began
    print(f"\n{count:,} seeds from {first}, {len(failures)} with a violation, in {seconds:.0f} s")
    return int(bool(failures))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=1000, help="how many to run")
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--seed", type=int, help="replay this one, and print its trace")
    parser.add_argument("--cloud", choices=CLOUDS, default="tokens", help="what makes a launch repeatable")
    options = parser.parse_args()
    if options.seed is not None:
        sys.exit(replay(options.seed, options.cloud))
    sys.exit(run(options.first, options.seeds, options.cloud))
