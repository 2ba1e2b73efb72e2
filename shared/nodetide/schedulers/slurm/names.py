"""Our node names, many at a time: taking them out of Slurm's choice, giving them back, keeping them up."""

import time
from collections.abc import Collection, Iterable, Sequence

from nodetide.model.agent import HostState
from nodetide.model.errors import Unavailable
from nodetide.model.names import Name, PlacedJob, WaitingJob
from nodetide.schedulers.slurm.controller import Controller, reason
from nodetide.schedulers.slurm.nodes import MARK, SlurmNode
from nodetide.schedulers.slurm.requeues import Requeues


class SlurmNames:
    """Nodes are read again before they are changed: Slurm, or an administrator, may have moved them."""

    def __init__(self, controller: Controller | None = None) -> None:
        self._slurm = controller or Controller()
        self._requeues = Requeues(self._slurm)
        self._seen: dict[str, SlurmNode] | None = None  # Only ever saves a command.
        self._touched_at: dict[str, float] = {}  # Only ever saves a power-up.
        self._closed: set[str] = set()  # Those that are not up, and were last seen under a drain of ours.
        self._marks: dict[str, str] = {}  # By reason: the words that it was made from.

    def _last_seen(self) -> dict[str, SlurmNode]:
        return self._slurm.nodes() if self._seen is None else self._seen

    def names(self) -> Sequence[Name]:
        return [self._name(node) for node in self._last_seen().values() if node.template]

    def _name(self, node: SlurmNode) -> Name:
        return Name(
            host=node.report(has_job=False),
            template=node.template,
            partitions=node.partitions,
            closed=node.is_barred,
            held=node.is_held,
            why=self._marks.get(node.reason) or node.reason.removeprefix(f"{MARK} "),
            resting=node.is_resting,
            chosen=node.is_chosen,
            idle_since=node.last_busy,
            touched_at=self._touched_at.get(node.name, 0.0),
        )

    def waiting_jobs(self) -> Iterable[WaitingJob]:
        return self._slurm.waiting_jobs()

    def placed_jobs(self) -> Sequence[PlacedJob]:
        return self._slurm.placed_jobs()

    def shield(self, jobs: Sequence[PlacedJob]) -> None:
        self._requeues.turn_on(jobs)  # First, so that no other job's refusal leaves these to fail.
        self._requeues.turn_off_except(jobs)

    def shielded(self) -> Collection[str]:
        try:
            return self._requeues.turned_on()
        except Unavailable:  # `shield` meets the same error, and that is reported.
            return ()

    def close(self, names: Sequence[str], why: str) -> None:
        seen, self._marks[reason(why)] = self._last_seen(), why
        self._closed.update(self._slurm.drain_vacant([seen[name] for name in names], reason(why)))

    def open(self, names: Sequence[str]) -> None:
        # Not while one rests: that would cut SuspendTimeout short, which its last machine needs to end.
        barred = [
            node for node in self._now(names) if node.is_vacant and node.is_barred and not node.is_resting
        ]
        # Slurm refuses to resume a node whose registration it rejected, and forgets that at a power-down.
        self._slurm.update([n.name for n in barred if "INVALID_REG" in n.flags], state="power_down_force")
        self._touch([node.name for node in barred if "INVALID_REG" not in node.flags], "resume")

    def send_back(self, names: Sequence[str], why: str, pause: float = 0.0) -> None:
        self._requeues.send_back(names, why, pause)

    def power_up(self, names: Sequence[str]) -> None:
        """For a node that is powering up, Slurm runs ResumeProgram again, and begins ResumeTimeout anew."""
        nodes = (node for node in self._now(names) if not (node.is_barred or node.is_resting))
        self._touch([n.name for n in nodes if n.state in (HostState.OFF, HostState.STARTING)], "power_up")

    def keep_up(self, names: Sequence[str]) -> None:
        """Setting an idle node idle begins its SuspendTime anew."""
        idle = (node for node in self._now(names) if node.state is HostState.UP and "IDLE" in node.flags)
        self._slurm.update([n.name for n in idle if not n.flags & {"POWER_DOWN", "COMPLETING"}], state="idle")

    def _now(self, names: Sequence[str]) -> list[SlurmNode]:
        nodes = self._slurm.nodes()
        return [nodes[name] for name in names if name in nodes]

    def _touch(self, names: Sequence[str], state: str) -> None:
        at = time.time()
        self._slurm.update(names, state=state)
        self._touched_at |= dict.fromkeys(names, at)
