"""What the shared rules know of HTCondor."""

from nodetide.model.node import SchedulerTraits, Way

TRAITS = SchedulerTraits(title="HTCondor", way=Way.WATCHES, shows_jobs=True)
