"""What the shared rules know of HTCondor."""

from nodetide.model.node import SchedulerTraits, Way

TRAITS = SchedulerTraits(title="HTCondor", way=Way.WATCHES, opens_new_hosts=True, shows_jobs=True)
