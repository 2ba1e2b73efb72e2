"""Calls, delays and conflicts under load. All but `_on_the_local_stack` go by the simulator's clock."""

import tempfile
import time
from pathlib import Path

from nodetide.client import Client
from nodetide.local.stack import LocalStack
from nodetide.model.template import HOUR, MINUTE, LaunchRate
from tests.benchmarks.rows import Row, Spread
from tests.scenarios.stack.samples import TEMPLATES
from tests.simulation.bursts import burst, crowd, untimed
from tests.simulation.deployed import trigger

SEEDS = 5
BURST, CROWD, CAP, EVENTS = 10_000, 200, 150, 500
ABOUT = 2  # "About N/100" is taken as at most this many times that.
PACE = 1.25  # A burst may take this much longer than EC2's buckets alone.
MOST_TRIES, MOST_SECONDS = 3, 5
BOOT = 0.5
SCALING, WITHIN, GRANTED = 4000, 540, LaunchRate(burst=1000, per_second=10)


def _calls(small, large):
    sizes = {1000: small, BURST: large}
    return Row(
        "Calls to launch and end N machines with the same user data",
        "About N/100 and N/1,000",
        "; ".join(f"{n:,}: {b.cloud['launch']} and {b.cloud['terminate']}" for n, b in sizes.items()),
        all(
            b.cloud["launch"] <= ABOUT * n / 100 and b.cloud["terminate"] <= ABOUT * n / 1000
            for n, b in sizes.items()
        ),
    )


def _pace(large, raised):
    is_clean = all((b.handed_out, b.left, b.cloud["throttled"]) == (BURST, 0, 0) for b in (large, raised))
    curves = {"launched": large.launched, "unhindered": raised.launched}
    for work, phase, free, data in (
        ("Launching", large.launch, raised.launch, curves),
        ("Ending", large.ending, raised.ending, {}),
    ):
        yield Row(
            f"{work} {BURST:,} machines",
            "EC2 sets the pace, and never throttles",
            f"{phase.seconds / MINUTE:.1f} min; {free.seconds / MINUTE:.1f} without EC2's limit",
            is_clean and phase.seconds <= PACE * phase.ideal,
            baseline=f"EC2 alone {phase.ideal / MINUTE:.1f} min",
            ratio=f"{phase.seconds / phase.ideal:.2f}",
            data=data,
        )


def _granted():
    granted, usual = burst(SCALING, bucket=GRANTED), burst(SCALING)
    return Row(
        f"{SCALING:,} machines, with a `launchRate` of {GRANTED.burst:,} and {GRANTED.per_second} a second",
        f"Launched within {WITHIN} s",
        f"{granted.launch.seconds:.0f} s, where EC2 alone needs {granted.launch.ideal:.0f}",
        granted.launch.seconds <= WITHIN
        and (granted.handed_out, granted.left, granted.cloud["throttled"]) == (SCALING, 0, 0),
        baseline=f"EC2's usual bucket: {usual.launch.seconds:,.0f} s",
        ratio=f"{granted.launch.seconds / usual.launch.seconds:.2f}",
    )


def _on_the_local_stack():
    """Wall-clock seconds, with moto's, to a recorded node, and to a ready one less its boot."""
    options = {"templates": TEMPLATES, "tick": HOUR, "boot_seconds": BOOT}
    with tempfile.TemporaryDirectory() as folder, LocalStack(Path(folder), **options) as stack:
        client, taken = Client(stack.settings), []
        for _ in range(1 + SEEDS):
            began = time.time()
            [node] = client.wait(client.request("small", 1), timeout=60, interval=0.2).nodes
            taken.append((node.transitions[0].at - began, node.ready_at - began - BOOT))
    return map(Spread, zip(*taken[1:], strict=True))


def _delays():
    runs = [untimed(EVENTS, seed) for seed in range(SEEDS)]
    launch, ready = (
        Spread(tuple(r.to_launch for r in runs)),
        Spread(sum((tuple(r.to_ready) for r in runs), ())),
    )
    reads, requests = Spread(tuple(run.reads for run in runs)), trigger("requests")
    local_launch, local_ready = _on_the_local_stack()
    yield Row(
        "From a machine's state event to `succeed` in the table",
        f"Under {MOST_SECONDS} s with no tick; a burst of events shares its reads",
        f"{ready.median:.1f} s, at most {max(ready.values):.1f}; "
        f"{reads.median:.0f} reads for {EVENTS} machines; local stack {local_ready.median:.1f} s",
        max(*ready.values, *local_ready.values) < MOST_SECONDS and max(reads.values) < EVENTS / 5,
    )
    yield Row(
        "From `requestMachines` to the launch call",
        "No tick and no batching window in between",
        f"{launch.median:.2f} s; local stack {local_launch.median:.2f} s",
        requests.window == requests.delay == 0 and max(launch.values) < 1,
    )


def _crowd():
    deployed, free = (
        [crowd(CROWD, CAP, seed, scaled_out=out) for seed in range(SEEDS)] for out in (False, True)
    )
    tries, most = (Spread(tuple(run.tries for run in runs)) for runs in (deployed, free))
    finished = min(run.finished for run in deployed + free)
    launched = max(run.launched for run in deployed + free)
    return Row(
        f"{CROWD} concurrent requests on one template, with a cap of {CAP}",
        f"All finish, the cap holds, under {MOST_TRIES} tries each",
        f"{finished} finished, {launched} launched, {tries.median:.2f} tries; "
        f"{most.median:.2f} with unlimited functions",
        all(
            (run.finished, run.launched) == (CROWD, CAP) and run.tries < MOST_TRIES for run in deployed + free
        ),
    )


def rows():
    large = burst(BURST)
    yield _calls(burst(1000), large)
    yield from _delays()
    yield _crowd()
    yield from _pace(large, burst(BURST, raised=100))
    yield _granted()
