"""The control plane's monthly bill, from counted calls and list prices. See docs/performance.md."""

import math
from collections import Counter
from statistics import median
from unittest import mock

from nodetide.model.node import Node
from nodetide.model.template import HOUR
from nodetide.workflows.copies import Copies
from tests.benchmarks.bill import sdk
from tests.benchmarks.bill.prices import C5_XLARGE_HOUR
from tests.benchmarks.bill.schedulers import SCHEDULERS, Slurm
from tests.benchmarks.bill.usage import MONTH, dollars, measure
from tests.benchmarks.rows import Row, Spread

FLEET = 1000
MOST_IDLE, MOST_UNDER_SLURM, MOST_SHARE = 5.0, 25.0, 0.001
SMALL = 0.05  # A service with less than this share of a bill is not named.


def rows():
    idle, busy = ({kind.name: measure(kind, size) for kind in SCHEDULERS} for size in (0, FLEET))
    rounds = sdk.costs(busy["Slurm"].site.store.list(Node))
    work = "The monthly bill, idle, with one template and no dashboard"
    yield _row(work, f"Under ${MOST_IDLE:.0f}", idle, rounds, MOST_IDLE)
    fleet = FLEET * C5_XLARGE_HOUR * MONTH / HOUR
    work = f"The monthly bill, with {FLEET:,} c5.xlarge running"
    yield _row(work, f"Under {MOST_SHARE:.1%}", busy, rounds, MOST_SHARE * fleet, fleet)
    yield _against_rereading(busy["Slurm"], rounds)


def _against_rereading(usage, rounds):
    with mock.patch.object(Copies, "fewest", math.inf):
        rereading = measure(Slurm, FLEET)
    ours, theirs = (median(sum(dollars(one, cpu).values()) for cpu in rounds) for one in (usage, rereading))
    return Row(
        f"A month with {FLEET:,} machines and a million jobs under Slurm",
        f"Under ${MOST_UNDER_SLURM:.0f}",
        f"${ours:.2f}",
        ours < MOST_UNDER_SLURM,
        baseline=f"With no copies ${theirs:.2f}",
        ratio=f"{ours / theirs:.2f}",
    )


def _row(work, target, usages, rounds, limit, fleet=None):
    """The dearest scheduler's bill is the one that is judged."""
    bills = {
        name: sorted((dollars(usage, costs) for costs in rounds), key=lambda lines: sum(lines.values()))
        for name, usage in usages.items()
    }
    totals = {name: Spread(tuple(sum(lines.values()) for lines in bills[name])) for name in bills}
    dearest, *others = sorted(totals, key=lambda name: -totals[name].median)
    total, lines = totals[dearest], bills[dearest][len(rounds) // 2]
    rest = ", ".join(f"{name} ${totals[name].median:.2f}" for name in others)
    figure = f"{dearest} ${total.median:.2f} ({_by_service(lines)}); {rest}"
    beside = (
        {"baseline": f"The machines ${fleet:,.0f}", "ratio": f"{total.median / fleet:.3%}"} if fleet else {}
    )
    return Row(work, target, figure, total.median < limit, data={"lines": lines}, **beside)


def _by_service(lines):
    services, total = Counter(), sum(lines.values())
    for line, cost in lines.items():
        services[line.split()[0]] += cost
    named = {name: cost for name, cost in services.most_common() if cost >= SMALL * total}
    named["the rest"] = total - sum(named.values())
    return ", ".join(f"{name} ${cost:.2f}" for name, cost in named.items())
