"""Under its default ReturnToService, Slurm keeps a node down whose machine rebooted or was out of touch."""

from nodetide.schedulers.slurm.controller import Controller
from nodetide.schedulers.slurm.nodes import SlurmNode

_MARKS = ("Node unexpectedly rebooted", "Not responding")
_HARMLESS = {"CLOUD", "MAINTENANCE", "RESERVED", "PLANNED"}


def is_back(node: SlurmNode) -> bool:
    """Its slurmd answers again, and only Slurm's own mark keeps it down."""
    return node.flags - _HARMLESS == {"DOWN"} and node.reason in _MARKS


def take_back(slurm: Controller, seen: SlurmNode) -> None:
    if is_back(seen) and is_back(now := slurm.node(seen.name)) and now.address == seen.address:
        slurm.update([seen.name], state="resume")
