"""The commands by which slurmctld is read and told."""

import os
from collections.abc import Callable, Sequence

from nodetide import commands
from nodetide.model import hostlist
from nodetide.model.errors import BadInput, Unavailable
from nodetide.model.sequences import chunks
from nodetide.schedulers.slurm import jobs, nodes
from nodetide.schedulers.slurm.nodes import MARK, NO_ADDRESS, SlurmNode

Run = Callable[[Sequence[str]], str]

NAMES_A_COMMAND = 500
LONGEST_REASON = 300


def run(command: Sequence[str]) -> str:
    """Without the variables by which a person's shell filters or reshapes the output."""
    habits = ("SCONTROL_", "SQUEUE_", "SLURM_CLUSTERS", "SLURM_JSON", "SLURM_YAML")
    return commands.run(command, env={k: v for k, v in os.environ.items() if not k.startswith(habits)})


class Controller:
    def __init__(self, run: Run = run) -> None:
        self._run = run

    def nodes(self) -> dict[str, SlurmNode]:
        return nodes.parse(self._run(["scontrol", "--all", "show", "node"]))

    def node(self, name: str) -> SlurmNode:
        found = nodes.parse(self._run(["scontrol", "--all", "show", "node", name])).get(name)
        if found is None or not found.flags:
            raise Unavailable(f"cannot understand what scontrol says of {name}")
        return found

    def pending_jobs(self) -> str:
        return self._squeue("--states=PENDING", "--array", f"--Format={jobs.FORMAT}")

    def nodes_with_jobs(self) -> set[str]:
        listed = self._squeue("--states=RUNNING,SUSPENDED,STOPPED,COMPLETING,CONFIGURING", "--format=%N")
        try:
            return {name for line in set(listed.split()) for name in hostlist.expand(line)}
        except BadInput as error:
            raise Unavailable(f"cannot understand squeue: {error}") from error

    def _squeue(self, *arguments: str) -> str:
        return self._run(["squeue", "--all", "--noheader", *arguments])

    def update(self, names: Sequence[str], **settings: str) -> None:
        for chunk in chunks(names, NAMES_A_COMMAND):
            changes = (f"{key}={value}" for key, value in settings.items())
            self._run(["scontrol", "update", f"nodename={','.join(chunk)}", *changes])

    def clear_addresses(self, names: Sequence[str]) -> None:
        for chunk in chunks(names, NAMES_A_COMMAND):
            self.update(chunk, nodeaddr=",".join([NO_ADDRESS] * len(chunk)), nodehostname=",".join(chunk))

    def fail(self, names: Sequence[str], why: str) -> None:
        """Requeue their jobs and power them down. They stay down until they are restored."""
        self.update(names, state="down", reason=reason(why))
        self.update(names, state="power_down_force")


def reason(why: str) -> str:
    """One line. scontrol would drop a quote at its end."""
    text = "".join(c if c.isprintable() else " " for c in why.replace('"', "'"))
    return " ".join([MARK, *text.split()])[:LONGEST_REASON]
