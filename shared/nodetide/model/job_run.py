"""What the books know of a scheduler's job."""

import msgspec

from nodetide.model.node import Owner


class JobRun(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """One stay of a job on one of our machines. A job has one for each machine, and each time it starts."""

    scheduler: Owner
    job: str  # As the scheduler's commands take it.
    user: str
    account: str  # NO_ACCOUNT if it has none.
    node: str  # The node's id.
    since: float
    until: float | None  # None while it runs.
    share: float  # The largest of its shares of the machine's cores, memory and GPUs, from 0 to 1.

    @property
    def key(self) -> tuple[str, str, str, float]:
        """The same for every copy. Of two copies, one that has ended counts."""
        return self.node, self.scheduler, self.job, self.since
