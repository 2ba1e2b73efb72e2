"""How long jobs and machines wait for the agent, by the simulator's clock."""

import statistics

from tests.benchmarks.rows import Row
from tests.simulation.jobs.schedulers import Approving, SelfJoining
from tests.simulation.jobs.slurm import PowerSaving
from tests.simulation.waits import waits

SEEDS = 5
SIZES = (1, 1, 3, 1, 10, 1, 2, 1, 25, 1, 1, 5)
MOST_SECONDS = 5
KINDS = {"Slurm": PowerSaving, "HTCondor": SelfJoining, "HPC Pack": Approving}
WORKS = {
    "to_launch": "From a job's submission to the launch call",
    "to_usable": "From a machine's daemon starting to its being usable",
}


def _percentile(runs, field):
    return statistics.quantiles([wait for run in runs for wait in getattr(run, field)], n=20)[-1]


def rows():
    ours, plain = (
        {
            name: [waits(kind, SIZES, seed, glances=on) for seed in range(SEEDS)]
            for name, kind in KINDS.items()
        }
        for on in (True, False)
    )
    for field, work in WORKS.items():
        figures, baselines = (
            {name: _percentile(runs[name], field) for name in KINDS} for runs in (ours, plain)
        )
        yield Row(
            work,
            f"At most {MOST_SECONDS} s at the 95th percentile",
            ", ".join(f"{name} {seconds:.1f} s" for name, seconds in figures.items()),
            max(figures.values()) <= MOST_SECONDS,
            baseline="Rounds alone: " + ", ".join(f"{seconds:.1f}" for seconds in baselines.values()) + " s",
            ratio=", ".join(f"{figures[name] / baselines[name]:.2f}" for name in KINDS),
        )
