"""The commands by which slurmctld is read and told."""

import os
import re
from collections.abc import Callable, Iterable, Sequence

from nodetide import commands
from nodetide.model import hostlist
from nodetide.model.errors import BadInput, Unavailable
from nodetide.model.sequences import chunks
from nodetide.schedulers.slurm import jobs, nodes
from nodetide.schedulers.slurm.nodes import MARK, NO_ADDRESS, SlurmNode

Run = Callable[[Sequence[str]], str]

NAMES_A_COMMAND = 500
LONGEST_REASON = 300


def run(command: Sequence[str], **variables: str) -> str:
    """Without the variables by which a person's shell filters or reshapes the output."""
    habits = (
        "SCONTROL_",
        "SQUEUE_",
        "SACCT_",
        "SLURM_CLUSTERS",
        "SLURM_JSON",
        "SLURM_YAML",
        "SLURM_TIME_FORMAT",
    )
    plain = {name: value for name, value in os.environ.items() if not name.startswith(habits)}
    if command[0] == "sacct" or command[-1].endswith(jobs.FORMAT):
        plain |= jobs.VARIABLES
    return commands.run(command, env=plain | variables)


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

    def jobs(self, *filters: str) -> str:
        return self._squeue(*filters, "--sort=-p,i", f"--Format={jobs.FORMAT}")

    def accounting(self, job: str, *options: str) -> str:
        shape = ["--noheader", "--parsable2", f"--format={jobs.ACCOUNTING_FORMAT}"]
        return self._run(
            ["sacct", "--allusers", "--allocations", "--duplicates", f"--jobs={job}", *shape, *options]
        )

    def set_admin_comment(self, ids: Sequence[str], text: str) -> None:
        self._run(["scontrol", "update", f"jobid={','.join(ids)}", f"admincomment={text}"])

    def nodes_with_jobs(self) -> set[str]:
        listed = self._squeue("--states=RUNNING,SUSPENDED,STOPPED,COMPLETING,CONFIGURING", "--format=%N")
        try:
            return {name for line in set(listed.split()) for name in hostlist.expand(line)}
        except BadInput as error:
            raise Unavailable(f"cannot understand squeue: {error}") from error

    def named_by_jobs(self) -> tuple[set[str], set[str], set[str]]:
        """The nodes that jobs have, those that jobs or reservations name, and the jobs' partitions."""
        rows = [line.split("|") for line in set(self._squeue("--format=%N|%n,%x|%P").split())]
        reserved = re.findall(r"^ +Nodes=(\S+)", self._run(["scontrol", "show", "reservation"]), re.MULTILINE)

        def names(lists: Iterable[str]) -> set[str]:
            filled = filter(None, (one.replace("(null)", "").strip(",") for one in lists))
            return {name for one in filled for name in hostlist.expand(one)}

        try:
            has, named, partitions = zip(*rows, strict=True) if rows else ((), (), ())
            return names(has), names((*named, *reserved)), set(",".join(partitions).split(","))
        except (BadInput, ValueError) as error:
            raise Unavailable(f"cannot understand squeue: {error}") from error

    def partitions(self) -> list[str]:
        return re.findall(
            r"^PartitionName=(\S+)", self._run(["scontrol", "--all", "show", "partition"]), re.M
        )

    def close_partition(self, name: str) -> None:
        """Until slurmctld restarts, it takes no new job."""
        self._run(["scontrol", "update", f"partitionname={name}", "state=drain"])

    def settings(self) -> dict[str, str]:
        """Those in force. READ_AT is when slurmctld read them."""
        text = self._run(["scontrol", "show", "config"]).replace("Configuration data as of", "READ_AT =")
        found = re.findall(r"^(\w+) *= (.*)", text, re.MULTILINE)
        return {key: "" if value.strip() == "(null)" else value.strip() for key, value in found}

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
