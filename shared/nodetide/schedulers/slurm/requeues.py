"""Sending a job that has not begun back to the queue, also one that may not be requeued once it has.

Slurm counts a job as running from when it is given its nodes, and ends one with `--no-requeue` if they do not
come. So requeueing is turned on while it waits for them. An empty file among Slurm's own state says that it
has to be turned off again, whichever of our processes dies.
"""

import contextlib
import logging
from collections.abc import Collection, Iterator, Sequence
from functools import cached_property
from pathlib import Path

from nodetide.model.agent import HostState
from nodetide.model.errors import Unavailable
from nodetide.model.names import PlacedJob
from nodetide.rules.demand.powers.unfilled import pinned, to_shield
from nodetide.schedulers.slurm.controller import Controller

log = logging.getLogger(__name__)

_PREFIX = "nodetide-requeue."
# A time that has passed when the job's last node lets go of it is replaced by Slurm's two minutes.
_SOON = 3


class Requeues:
    def __init__(self, slurm: Controller) -> None:
        self._slurm = slurm

    def turn_on(self, jobs: Sequence[PlacedJob]) -> None:
        if ids := [job.id for job in jobs if not job.reruns]:
            self._note(ids)
            self._slurm.update_jobs(ids, requeue="1")
            self._note(ids)  # The agent may have just done with an earlier file of that name.

    def turn_off_except(self, jobs: Sequence[PlacedJob]) -> None:
        """One that was placed since `jobs` were read has it back in the next round."""
        self._turn_off(self.turned_on() - {job.id for job in jobs})

    def turned_on(self) -> set[str]:
        with _errors():
            names = (path.name for path in self._folder.iterdir())
            return {name.removeprefix(_PREFIX) for name in names if name.startswith(_PREFIX)}

    def send_back(self, names: Sequence[str], why: str, pause: float | None) -> None:
        """Fail those that are still powering up, unless a job would end with them.

        Their jobs may start elsewhere after `pause`, or with None after Slurm's own two minutes.
        """
        with contextlib.ExitStack() as fenced:
            try:
                fenced.enter_context(self._slurm.fence(names))
            except Unavailable as error:  # To wait would leave these jobs to fail at ResumeTimeout.
                log.warning("could not reserve the nodes whose jobs go back to the queue: %s", error)
            nodes, jobs = self._slurm.nodes(), self._slurm.placed_jobs()
            starting = {n for n in names if n in nodes and nodes[n].state is HostState.STARTING}
            lost = {name for name in starting - pinned(jobs).keys() if not nodes[name].is_held}
            self.turn_on(waiting := to_shield(jobs, lost, {}))
            ids = [job.id for job in waiting]
            # Their failure requeues the jobs. After `scontrol requeue`, 22.05 would not free their next GPUs.
            self._slurm.fail([name for name in names if name in lost], why)
        if ids:
            self._turn_off(self.turned_on().intersection(ids))
        if pause is not None:
            self._slurm.update_jobs(ids, starttime=f"now+{_SOON + round(pause)}")

    def _turn_off(self, ids: Collection[str]) -> None:
        self._slurm.update_jobs(sorted(ids), requeue="0")
        with _errors():
            for id in ids:
                (self._folder / f"{_PREFIX}{id}").unlink(missing_ok=True)

    def _note(self, ids: Sequence[str]) -> None:
        with _errors():
            for id in ids:
                if not (path := self._folder / f"{_PREFIX}{id}").exists():  # It may be root's.
                    path.touch()

    @cached_property
    def _folder(self) -> Path:
        if not (folder := self._slurm.settings().get("StateSaveLocation")):
            raise Unavailable('"scontrol show config" does not give StateSaveLocation')
        return Path(folder)


@contextlib.contextmanager
def _errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise Unavailable(
            f"cannot use {error.filename}, in Slurm's StateSaveLocation: {error.strerror}; "
            "run this on the controller's host, as SlurmUser or root; "
            "under systemd, a folder in /etc or /usr also needs ReadWritePaths"
        ) from error
