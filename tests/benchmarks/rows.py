"""What a benchmark reports, and how a time is taken."""

import importlib
import statistics
import time
from dataclasses import dataclass, field
from pathlib import Path


@dataclass(frozen=True)
class Row:
    work: str
    target: str
    figure: str  # nodetide's.
    met: bool
    baseline: str = ""  # What it is compared with: its name, and its figure in the same unit.
    data: dict = field(default_factory=dict)  # Plain numbers, for the chart.
    ratio: str = ""  # The figure divided by the baseline.


@dataclass(frozen=True)
class Spread:
    """Several measurements of one thing."""

    values: tuple[float, ...]

    @property
    def median(self):
        return statistics.median(self.values)

    def over(self, others):
        """Each against the one that was taken beside it, so that a busy spell spoils neither."""
        return Spread(tuple(a / b for a, b in zip(self.values, others.values, strict=True)))

    def __format__(self, spec):
        return f"{self.median:{spec}} ({min(self.values):{spec}} to {max(self.values):{spec}})"


def cpu_time(work):
    """The seconds of this process's CPU that a call takes."""
    began = time.process_time()
    work()
    return time.process_time() - began


def peak_megabytes():
    """Unlike getrusage's figure, this one is not inherited from the parent."""
    status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    return int(status["VmHWM"].split()[0]) / 1024


def in_turns(rounds, **measures):
    """Take each measurement once a round. Returns a Spread for each name."""
    taken = [{name: measure() for name, measure in measures.items()} for _ in range(rounds)]
    return {name: Spread(tuple(round[name] for round in taken)) for name in measures}


def rows_of(name):
    return importlib.import_module(f"tests.benchmarks.{name}").rows()


def listed(name):
    """For another process to send back."""
    return list(rows_of(name))
