"""Waiting against cost for several policies, as a page in the report's style."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from nodetide.model.words import about, span
from nodetide.reporting import charts, page, words
from nodetide.reporting.markup import Markup, tag
from nodetide.reporting.replay.outcomes import ReplayOutcome, TraceReplay
from nodetide.reporting.replay.policies import FAMILIES, Tried


def as_html(replay: TraceReplay, tried: Sequence[Tried]) -> bytes:
    """The first of `tried` is the file's own policy."""
    name, timing = words.short(Path(replay.source).name), replay.timing
    length = about(replay.jobs[-1][0].submitted_at - replay.jobs[0][0].submitted_at)
    lead = (
        f"{words.counted(len(replay.jobs), 'job')} submitted in {length}, with boots of {span(timing.boot)}"
    )
    header = tag("header", tag("p.brand", "nodetide replay"), tag("h1", name), tag("p", lead))
    main = tag("main", _sections(replay, tried))
    return page.document(f"nodetide replay: {name}", header, main, tag("footer", "Made by nodetide replay."))


def cost(outcome: ReplayOutcome, currency: str) -> str:
    return "no price" if outcome.cost is None else words.money(outcome.cost, currency)


def _sections(replay: TraceReplay, tried: Sequence[Tried]) -> Iterator[Markup]:
    own = tried[0].outcome
    machines = f"{words.counted(own.machines, 'machine')}, at most {own.peak_machines:,} at once"
    busy = f"{words.percent(own.busy_hours, own.paid_hours)} of the paid time"
    yield tag(
        "div.figures",
        page.figure("Cost", cost(own, replay.currency), "under the file's own policy"),
        page.figure("Paid time", words.hours(own.paid_hours), machines),
        page.figure("Busy time", words.hours(own.busy_hours), busy),
        page.figure("Mean wait", about(own.mean_wait), "from submission to start"),
        page.figure("95% of waits", about(own.p95_wait), "or less"),
    )
    for warning in replay.warnings(own):
        yield tag("p.notice", words.short(warning[0].upper() + warning[1:], 300) + ".")
    is_priced = all(one.outcome.cost is not None for one in tried)
    points = [
        charts.Point(
            x=(one.outcome.cost or 0) if is_priced else one.outcome.paid_hours,
            y=one.outcome.mean_wait,
            label=one.name,
            kind=one.family,
            is_below=one.family != "timeouts",
        )
        for one in tried
    ]
    across = f"Cost in {words.short(replay.currency)}" if is_priced else "Paid hours"
    legend = (tag("li", charts.swatch(kind), name) for kind, name in FAMILIES.items())
    yield page.section(
        "Waiting against cost",
        "The mean wait in seconds. Lower and further left is better.",
        tag("ul.legend", legend),
        charts.scatter(points, across),
    )
    yield page.section("Policies", "", page.table(COLUMNS, rows(tried, replay.currency)))


COLUMNS = ("Policy", "Cost", "Paid time", "Against the file's", "Mean wait", "95% of waits", "Machines")


def rows(tried: Sequence[Tried], currency: str) -> Iterator[tuple[str, ...]]:
    for name, _, outcome in tried:
        yield (
            name,
            cost(outcome, currency),
            words.hours(outcome.paid_hours),
            f"{outcome.paid_hours / tried[0].outcome.paid_hours - 1:+.1%}",
            about(outcome.mean_wait),
            about(outcome.p95_wait),
            f"{outcome.machines:,}",
        )
