"""SVG charts. Widths are percentages and heights are pixels, so text keeps its size on any screen."""

import math
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from itertools import pairwise
from typing import NamedTuple
from zoneinfo import ZoneInfo

from nodetide.model.sequences import grouped
from nodetide.model.template import DAY, MINUTE
from nodetide.model.words import span
from nodetide.reporting import words
from nodetide.reporting.figures import FleetSize
from nodetide.reporting.lives import RUNNING, WASTE, Use
from nodetide.reporting.markup import Markup, tag
from nodetide.reporting.timeline import round_step

TOP = 10  # Room above a plot, and below it, for labels.
BOTTOM = 24
WAITS = (0, 15, 30, 45, 60, 90, 120, 180, 300, 600, 900, 1800, 3600)
MOST_TICKS = 8
# Waste has a texture too, so that it can be told apart with no colour at all.
_TEXTURES = {
    Use.IDLE: "M-1 1l2-2M0 6l6-6M5 7l2-2",
    Use.NEVER_USED: "M1 1.5h1M4 4.5h1",
    Use.FAILED_BOOT: "M0 0l6 6M0 6l6-6",
}


def textures() -> Markup:
    patterns = []
    for use in WASTE:
        tile = (tag(f"rect.ground-{use}", width=6, height=6), tag("path.texture", d=_TEXTURES[use]))
        patterns.append(tag("pattern", tile, id=use, width=6, height=6, patternUnits="userSpaceOnUse"))
    return tag("svg.textures", tag("defs", patterns), aria_hidden="true")


def swatch(kind: str) -> Markup:
    return tag("svg.swatch", tag(f"rect.{kind}", width=12, height=12, rx=2), aria_hidden="true")


def bar(parts: Mapping[str, float], full: float) -> Markup:
    """One bar, of parts by class. Its figures stand beside it."""
    at, shapes = 0.0, []
    for kind, amount in parts.items():
        if amount:
            shapes.append(
                tag(f"rect.{kind}", x=_share(at / full), width=_share(amount / full), height="100%")
            )
            at += amount
    return tag("svg.bar", shapes, aria_hidden="true")


def gauge(parts: Mapping[str, float], limit: float) -> Markup:
    """A bar on a track as long as the limit. What goes beyond that is cut."""
    left, within = limit, {}
    for kind, amount in parts.items():
        within[kind] = min(left, max(0.0, amount))
        left -= within[kind]
    return bar({**within, "track": left}, limit)


def fleet(series: FleetSize, zone: str) -> Markup:
    height, since, length = 210, series.edges[0], series.edges[-1] - series.edges[0]
    levels = [sum(step) for step in zip(*series.machines.values(), strict=True)]
    grid, top = _grid(max(levels), height)
    columns, form = [], "%Y-%m-%d %H:%M" + ":%S" * (series.step < MINUTE)
    for n, (start, end) in enumerate(pairwise(series.edges)):
        # Neighbours share an edge exactly, or a seam would show between them.
        left, right = (round((edge - since) / length, 4) for edge in (start, end))
        across = {"x": _share(left), "width": _share(right - left)}
        shapes, said, level = [], [], 0.0
        for use in RUNNING:
            if machines := series.machines[use][n]:
                low, high = (round(TOP + height * (1 - at / top), 1) for at in (level, level + machines))
                box = tag(f"rect.{use}", **across, y=high, height=f"{low - high:.1f}")
                shapes += [box] if low > high else []
                said.append(f"{words.USES[use]}: {words.number(machines)}")
                level += machines
        if shapes:
            columns.append(tag("g", tag("title", "\n".join([words.when(start, zone, form), *said])), shapes))
    label = f"Machines running over time. The peak is {series.peak}."
    return _plot(height, label, grid, tag("g.columns", columns), _times(since, length, height, zone))


def waits(seconds: Iterable[float]) -> Markup:
    """A histogram whose bins widen, since a few boots take far longer than the rest."""
    counts = Counter(max(0, bisect_right(WAITS, wait) - 1) for wait in seconds)
    first = max(0, min(min(counts), len(WAITS) - 6))
    bins = range(first, max(max(counts) + 1, first + 6))
    height, width = 150, 1 / len(bins)
    grid, top = _grid(max(counts.values()), height)
    shapes = []
    for place, n in enumerate(bins):
        tall = max(1.5, height * counts[n] / top) if counts[n] else 0
        limit = f"to {span(WAITS[n + 1])}" if n + 1 < len(WAITS) else "or more"
        title = tag("title", f"{span(WAITS[n])} {limit}: {words.counted(counts[n], 'boot')}")
        box = {"x": _share((place + 0.04) * width), "width": _share(0.92 * width)}
        shapes.append(tag("rect.busy", title, **box, y=f"{TOP + height - tall:.1f}", height=f"{tall:.1f}"))
        shapes.append(_tick(place * width, span(WAITS[n]), height, is_minor=len(bins) > 8 and place % 2 == 1))
    return _plot(height, "Boots by their time to ready", grid, shapes)


class Point(NamedTuple):
    x: float
    y: float
    label: str
    kind: str  # Its class. A line joins the points of one kind.
    is_below: bool  # Of its label.


def scatter(points: Sequence[Point], across: str) -> Markup:
    """The first is a ring, so that another in its place still shows. A legend names those that are alone."""
    height, low, high = 320, min(one.x for one in points), max(one.x for one in points)
    grid, top = _grid(max(one.y for one in points), height)
    step = _fifth((high - low) or high or 1)
    first, last = math.ceil(low / step - 1.2), math.floor(high / step + 1.4)
    first, decimals = max(0, first), max(0, -math.floor(math.log10(step)))
    ticks = [
        _tick((n - first) / (last - first), f"{n * step:,.{decimals}f}", height, is_minor=n % 2 == 1)
        for n in range(first, last + 1)
    ]
    places = {
        one: ((one.x / step - first) / (last - first), round(TOP + height * (1 - one.y / top), 1))
        for one in points
    }
    shapes = [
        tag(f"line.series.{kind}", x1=_share(one[0]), y1=one[1], x2=_share(two[0]), y2=two[1])
        for kind, alike in grouped(points, lambda point: point.kind).items()
        for one, two in pairwise(places[point] for point in alike)
    ]
    sizes = Counter(point.kind for point in points)
    for point, (x, y) in ((one, places[one]) for one in points if sizes[one.kind] > 1):
        dx, dy = (-6, 17) if point.is_below else (8, -10)
        kinds = f"text.label.{point.kind}" + ".level" * point.is_below
        shapes.append(tag(kinds, point.label, x=_share(x), y=y, dx=dx, dy=dy))
    for point, (x, y) in places.items():
        size, title = 9 if point == points[0] else 5, tag("title", point.label)
        shapes.append(tag(f"circle.{point.kind}", title, cx=_share(x), cy=y, r=size))
    return tag(
        "div", _plot(height, "A point for each row of the table", grid, ticks, shapes), tag("p.axis", across)
    )


def _plot(height: int, label: str, *content: Iterable[Markup] | Markup) -> Markup:
    return tag("div.plot", tag("svg", content, height=TOP + height + BOTTOM, role="img", aria_label=label))


def _fifth(length: float) -> float:
    """Five of them cover it."""
    power = 10.0 ** math.floor(math.log10(length / 5))
    return next(n * power for n in (1, 2, 5, 10) if n * power * 5 >= length)


def _grid(most: float, height: int) -> tuple[list[Markup], float]:
    """Lines at round numbers, and the number at the top."""
    most = most or 1
    step = max(_fifth(most), 1) if most >= 1 else _fifth(most)
    count = math.ceil(most / step)
    lines = []
    for n in range(count + 1):
        y = round(TOP + height * (1 - n / count))
        number = f"{n * step / 1000:g}k" if step >= 1000 and n else f"{n * step:g}"
        lines += [tag("line", x2="100%", y1=y, y2=y), tag("text.level", number, x=-8, y=y + 4)]
    return lines, count * step


def _times(since: float, length: float, height: int, zone: str) -> Iterator[Markup]:
    """At round times by the zone's clocks, which are counted here as if they were UTC's."""
    step, local = round_step(length, MOST_TICKS), ZoneInfo(zone)
    first, last = (datetime.fromtimestamp(at, local).replace(tzinfo=UTC) for at in (since, since + length))
    for n in range(math.ceil(first.timestamp() / step), math.floor(last.timestamp() / step) + 1):
        shown = datetime.fromtimestamp(n * step, UTC)
        at = shown.replace(tzinfo=local).timestamp()
        day = "%b %Y" if step > 45 * DAY else "%d %b"
        form = day if n * step % DAY == 0 else "%H:%M" if step >= MINUTE else "%H:%M:%S"
        if 0 <= (place := (at - since) / length) <= 1:
            yield _tick(place, shown.strftime(form), height, is_minor=n % 2 == 1)


def _tick(at: float, label: str, height: int, *, is_minor: bool) -> Markup:
    x, y = _share(at), TOP + height
    text = tag("text.tick" + ".minor" * is_minor, label, x=x, y=y + 19)
    return tag("g", tag("line", x1=x, x2=x, y1=y, y2=y + 5), text)


def _share(fraction: float) -> str:
    return f"{round(100 * fraction, 2):g}%"
