"""What the shared rules know of Slurm."""

from nodetide.model.node import SchedulerTraits, Way

TRAITS = SchedulerTraits(title="Slurm", way=Way.POWERS, shows_jobs=True)
