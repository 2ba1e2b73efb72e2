"""`spare: auto` against the default idle timeout, on real logs, as `nodetide replay` plays them.

The logs are from the Parallel Workloads Archive: LCG by Hui Li, and KTH by Lars Malinowsky, both converted
by Dror Feitelson. They are not in the project, so TRACES names their folder. `auto` was tuned on LCG's first
five days, and KTH's first hundred.

A quiet part of KTH loses on waiting when narrow jobs follow another's end by 1 to 15 minutes: too few rises
have been seen for a spare, and the default timeout still has the machine. Holding freed machines for longer
mends that, but costs more than the default on machines of several cores. A busy part can lose 0.1% on hours.
"""

import os
import sys
import time
from pathlib import Path
from typing import NamedTuple

from nodetide.model.spares import AUTO, AUTO_IDLE_TIMEOUT
from nodetide.model.template import DAY, Policy, Template, TemplateSet
from nodetide.reporting.replay.outcomes import ReplayOutcome, TraceReplay
from nodetide.reporting.replay.policies import with_policy
from nodetide.reporting.replay.rounds import ReplayTiming
from nodetide.reporting.replay.traces import read_trace
from tests.benchmarks.rows import Row, Spread

ONE_CORE = TemplateSet(templates={"one": Template(name="one", attributes={"ncpus": ("Numeric", "1")})})
LCG_DAYS = (0, 2, 4, 6, 8, 9)  # On which the parts begin.
KTH_DAYS = range(150, 250, 2)


class Pair(NamedTuple):
    auto: ReplayOutcome
    fixed: ReplayOutcome
    cpu: float  # Of the slower, with the reading of the whole trace.

    @property
    def wait(self):
        return self.auto.mean_wait / self.fixed.mean_wait

    @property
    def paid(self):
        return self.auto.paid_hours / self.fixed.paid_hours


def _timed(work, *arguments):
    began = time.process_time()
    return work(*arguments), time.process_time() - began


def _pairs(path, days):
    trace, reading = _timed(read_trace, path)
    for day in days:
        replay = TraceReplay(trace.part(day * DAY, 2 * DAY), ONE_CORE, ReplayTiming())
        auto, one = _timed(replay.play, with_policy(replay, AUTO_IDLE_TIMEOUT, {"one": AUTO}))
        fixed, two = _timed(replay.play, with_policy(replay, Policy().idle_timeout, {}))
        yield Pair(auto, fixed, reading + max(one, two))


def _sums(outcomes):
    """The mean wait of all their jobs, and their paid hours."""
    waited = sum(one.mean_wait * one.jobs for one in outcomes)
    return waited / sum(one.jobs for one in outcomes), sum(one.paid_hours for one in outcomes)


def _row(work, target, pairs, most_wait, most_paid):
    (wait, paid), (fixed_wait, fixed_paid) = _sums([p.auto for p in pairs]), _sums([p.fixed for p in pairs])
    good = sum(pair.wait <= most_wait and pair.paid <= most_paid for pair in pairs)
    waits, paids = Spread(tuple(pair.wait for pair in pairs)), Spread(tuple(pair.paid for pair in pairs))
    return Row(
        f"{work}, any two days, with `spare: auto`",
        target,
        f"Met in {good} of {len(pairs)} parts. In all, {wait:.0f} s and {paid:,.0f} h",
        good == len(pairs),
        baseline=f"15-minute timeout: {fixed_wait:.0f} s, {fixed_paid:,.0f} h",
        ratio=f"Wait {waits:.2f}, hours {paids:.3f}",
    )


def _log(name):
    folder = os.environ.get("TRACES")
    found = sorted(Path(folder).expanduser().glob(f"{name}*.swf*")) if folder else []
    if not found:
        where = f"{folder} has no {name}*.swf" if folder else "there is no TRACES=FOLDER"
        print(f"skip  {name} is not replayed, since {where}; see docs/performance.md", file=sys.stderr)
    return found[0] if found else None


def rows():
    if path := _log("LCG-2005"):
        pairs = list(_pairs(path, LCG_DAYS))
        yield _row("LCG", "Half the mean wait, for 0.5% more paid hours", pairs, 0.5, 1.005)
        cpu = Spread(tuple(pair.cpu for pair in pairs))
        yield Row("`replay` of two days of LCG", "Under 120 s", f"{cpu:.0f} s of CPU", max(cpu.values) < 120)
    if path := _log("KTH-SP2"):
        yield _row("KTH", "No worse on either", list(_pairs(path, KTH_DAYS)), 1, 1)
