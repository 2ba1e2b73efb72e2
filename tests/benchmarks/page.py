"""Writing a run's figures into docs/performance.md."""

import os
import platform
import re
from pathlib import Path

from tests.benchmarks import chart
from tests.benchmarks.floor import ROOT

PAGE = ROOT / "docs/performance.md"
FIGURES = re.compile(r"(?<=<!-- figures -->\n).*(?=<!-- end of figures -->)", re.DOTALL)


def _machine():
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    cores = f"{os.cpu_count()} cores of {model[1] if model else platform.machine()}"
    return f"{cores}, with Python {platform.python_version()}"


def _line(row):
    figure = row.figure if row.met else f"**Missed:** {row.figure}"
    return f"| {row.work} | {row.target} | {figure} | {row.baseline} | {row.ratio} |"


def figures(rows, seconds):
    met = sum(row.met for row in rows)
    lines = [
        f"{met} of {len(rows)} targets are met, in a run of {seconds / 60:.0f} minutes on {_machine()}.",
        "",
        "| Work | Target | nodetide | Baseline | Ratio |",
        "|---|---|---|---|---|",
        *map(_line, rows),
    ]
    return "\n".join(lines) + "\n"


def record(rows, seconds):
    PAGE.write_text(FIGURES.sub(lambda _: figures(rows, seconds), PAGE.read_text()))
    PAGE.with_suffix(".svg").write_text(chart.drawn([row.data for row in rows]))
