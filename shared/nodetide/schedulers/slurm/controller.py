"""The commands by which slurmctld is read and told."""

import contextlib
import logging
import os
import re
import secrets
import time
from collections.abc import Iterable, Iterator, Sequence
from typing import Protocol

from nodetide import commands
from nodetide.model import hostlist
from nodetide.model.errors import BadInput, Unavailable
from nodetide.model.names import PlacedJob, WaitingJob
from nodetide.model.sequences import chunks
from nodetide.schedulers.slurm import allocations, jobs, nodes, placement
from nodetide.schedulers.slurm.allocations import Allocation
from nodetide.schedulers.slurm.nodes import MARK, NO_ADDRESS, SlurmNode
from nodetide.schedulers.slurm.placement import FENCE, Reservation

log = logging.getLogger(__name__)


class Run(Protocol):
    def __call__(self, command: Sequence[str], /, **variables: str) -> str: ...


NAMES_A_COMMAND = 500
NAMES_A_FENCE = 1500  # Linux allows an argument 128 KB.
LONGEST_REASON = 300
# What names an account in a cloud's error: an ARN, an Azure or Google resource, an AWS account, a GUID.
_ACCOUNT = re.compile(
    r"(?:\barn:|/subscriptions/|\bprojects/)\S+|(?<![\w-])[0-9]{12}\b"
    r"|\b[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}",
    re.IGNORECASE,
)


def run(command: Sequence[str], /, **variables: str) -> str:
    """Without the variables by which a person's shell filters or reshapes the output."""
    habits = (
        "SCONTROL_",
        "SQUEUE_",
        "SACCT_",
        "SINFO_",
        "SLURM_CLUSTERS",
        "SLURM_JSON",
        "SLURM_YAML",
        "SLURM_TIME_FORMAT",
    )
    plain = {name: value for name, value in os.environ.items() if not name.startswith(habits)}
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

    def powering_up(self) -> list[str]:
        return self._run(
            ["sinfo", "--all", "--noheader", "--Node", "--states=POWERING_UP", "--format=%N"]
        ).split()

    def jobs(self, *filters: str) -> str:
        return self._with_account(jobs.FORMAT, *filters, "--sort=-p,i", **jobs.VARIABLES)

    def exclusions(self, *, by_task: bool) -> dict[str, tuple[str, str]]:
        fields = f"--format={placement.EXCLUSIONS}"
        return placement.exclusions(self._squeue("--states=PENDING", *["--array"] * by_task, fields))

    def exclude(self, ids: Sequence[str], excluded: str, comment: str, begin: int | None) -> None:
        """Slurm changes none of the three on a job that has started. A `begin` of 0 is now."""
        changes = [f"excnodelist={excluded}", f"admincomment={comment}"]
        if begin is not None:
            changes.append(f"starttime={time.strftime('%FT%T', time.gmtime(begin)) if begin else 'now'}")
        self._run(["scontrol", "update", f"jobid={','.join(ids)}", *changes], TZ="UTC0")

    def accounting(self, job: str, *options: str) -> str:
        shape = ["--noheader", "--parsable2", f"--format={jobs.ACCOUNTING_FORMAT}"]
        return self._run(
            ["sacct", "--allusers", "--allocations", "--duplicates", f"--jobs={job}", *shape, *options],
            **jobs.VARIABLES,
        )

    def set_admin_comment(self, ids: Sequence[str], text: str) -> None:
        self._run(["scontrol", "update", f"jobid={','.join(ids)}", f"admincomment={text}"])

    def holding_jobs(self) -> list[Allocation]:
        """Those that have nodes. Whole, or Unavailable."""
        states = "--states=RUNNING,SUSPENDED,STOPPED,COMPLETING,CONFIGURING"
        return list(allocations.holding(self._with_account(allocations.HOLDING, states)))

    def begun_jobs(self) -> str:
        states = f"--states=RUNNING,SUSPENDED,STOPPED,COMPLETING,{allocations.ENDED}"
        return self._with_account(allocations.BEGUN, states, **jobs.VARIABLES)

    def requeued_jobs(self) -> set[tuple[str, str, str]]:
        """The id, user and account of each that has had an earlier run."""
        listed = self._with_account(allocations.RESTARTS, "--states=all", "--array", **jobs.VARIABLES)
        rows = (row for line in listed.splitlines() if len(row := line.split("|")) == 5)
        return {(job, user, account) for restarts, job, user, account, _ in rows if restarts != "0"}

    def ended_jobs(self, oldest: int, newest: int) -> str:
        """From the accounting database: the runs that ended between so many seconds ago."""
        which = [
            "--allusers",
            "--allocations",
            "--duplicates",
            f"--state={allocations.ENDED},REQUEUED,RESIZING",
        ]
        when = [f"--starttime=now-{oldest}seconds", f"--endtime=now-{max(0, newest)}seconds"]
        bar, width = f"x{secrets.token_hex(6)}", allocations.ACCOUNTED.count(",") + 1
        shape = ["--noheader", "--parsable", f"--delimiter={bar}", f"--format={allocations.ACCOUNTED}"]
        fields = self._run(["sacct", *which, *when, *shape], **jobs.VARIABLES).split(bar)
        # The last is the account, which is any text unless AccountingStorageEnforce is set.
        fields[width - 1 :: width] = map(allocations.account, fields[width - 1 :: width])
        return "|".join(fields).replace("|\n", "\n")

    def details(self, job: str) -> str:
        return self._run(["scontrol", "--all", "--details", "show", "job", job])

    def clock(self) -> float:
        """slurmctld's, which a standby's host may not share."""
        with contextlib.suppress(Unavailable):
            if found := re.search(r"^sdiag output at .*\(([0-9]+)\)", self._run(["sdiag"]), re.MULTILINE):
                return float(found[1])
        return time.time()

    def named_by_jobs(self) -> tuple[set[str], set[str], set[str]]:
        """The nodes that jobs have, those that jobs or reservations name, and the jobs' partitions."""
        rows = [line.split("|") for line in set(self._squeue("--format=%N|%n,%x|%P").split())]
        reserved = {name for one in self.reservations() for name in one.nodes}

        def names(lists: Iterable[str]) -> set[str]:
            filled = filter(None, (one.replace("(null)", "").strip(",") for one in lists))
            return {name for one in filled for name in hostlist.expand(one)}

        try:
            has, named, partitions = zip(*rows, strict=True) if rows else ((), (), ())
            return names(has), names(named) | reserved, set(",".join(partitions).split(","))
        except (BadInput, ValueError) as error:
            raise Unavailable(f"cannot understand squeue: {error}") from error

    def reservations(self) -> list[Reservation]:
        return placement.reservations(self._run(["scontrol", "show", "reservation"]))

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

    def waiting_jobs(self) -> Iterable[WaitingJob]:
        """In the order in which Slurm takes them."""
        listed = self._squeue("--states=PENDING", "--array", "--sort=-p,i", f"--format={placement.WAITING}")
        return placement.waiting(listed, self.reservations() if listed.strip() else ())

    def placed_jobs(self) -> list[PlacedJob]:
        fields = f"--Format={placement.PLACED}"
        return placement.placed(self._squeue("--states=CONFIGURING,RUNNING,SUSPENDED", "--array", fields))

    def accounts(self) -> dict[str, str]:
        """Of every job that Slurm remembers, by its id."""
        return placement.accounts(self._with_account(placement.ACCOUNTS, "--states=all"))

    def _with_account(self, fields: str, *arguments: str, **variables: str) -> str:
        """An account or a GPU's type can be any text, so `@` stands for a quote that none can hold."""
        quote = f"x{secrets.token_hex(6)}"
        listed = self._squeue(*arguments, f"--Format={fields.replace('@', quote)}", **variables)
        parts = listed.split(quote)
        parts[1::2] = map(allocations.account, parts[1::2])
        return "".join(parts)

    def _squeue(self, *arguments: str, **variables: str) -> str:
        return self._run(["squeue", "--all", "--noheader", *arguments], **variables)

    def update(self, names: Sequence[str], **settings: str) -> None:
        for chunk in chunks(names, NAMES_A_COMMAND):
            changes = (f"{key}={value}" for key, value in settings.items())
            self._run(["scontrol", "update", f"nodename={','.join(chunk)}", *changes])

    def update_jobs(self, ids: Sequence[str], **settings: str) -> None:
        """Those that have moved on are passed over."""
        changes = [f"{key}={value}" for key, value in settings.items()]
        for chunk in chunks(ids, NAMES_A_COMMAND):
            try:
                self._run(["scontrol", "update", f"jobid={','.join(chunk)}", *changes])
            except Unavailable:
                states = "PENDING" if "starttime" in settings else "PENDING,CONFIGURING,RUNNING,SUSPENDED"
                live = set(self._squeue(f"--states={states}", "--array", "--format=%i").split())
                if left := [id for id in chunk if id in live]:
                    self._run(["scontrol", "update", f"jobid={','.join(left)}", *changes])

    def drain_vacant(self, nodes: Sequence[SlurmNode], why: str) -> list[str]:
        """Drain those that are still vacant, and return their names.

        Slurm ends the job of a node that is drained just after it was chosen, so this needs the fence.
        """
        with self.fence([node.name for node in nodes if not node.is_barred]):
            now = self.nodes() if nodes else {}
            vacant = [node.name for node in nodes if node.name in now and now[node.name].is_vacant]
            self.update(vacant, state="drain", reason=why)
        return vacant

    @contextlib.contextmanager
    def fence(self, names: Sequence[str]) -> Iterator[None]:
        """Meanwhile Slurm gives these nodes no new job. If we die, the reservation ends by itself."""
        terms = ["starttime=now", "duration=2", "users=root", "flags=ignore_jobs,overlap"]
        with contextlib.ExitStack() as fences:
            for chunk in chunks(names, NAMES_A_FENCE):
                name = f"reservationname={FENCE}{secrets.token_hex(4)}"
                self._run(["scontrol", "create", name, *terms, f"nodes={','.join(chunk)}"])
                fences.callback(self._unfence, name)
            yield

    def _unfence(self, name: str) -> None:
        try:
            self._run(["scontrol", "delete", name])
        except Unavailable as error:
            log.warning("could not delete a reservation, which will end by itself: %s", error)

    def clear_addresses(self, names: Sequence[str]) -> None:
        for chunk in chunks(names, NAMES_A_COMMAND):
            self.update(chunk, nodeaddr=",".join([NO_ADDRESS] * len(chunk)), nodehostname=",".join(chunk))

    def fail(self, names: Sequence[str], why: str) -> None:
        """Requeue their jobs and power them down. They stay down until they are opened."""
        self.update(names, state="down", reason=reason(why))
        self.update(names, state="power_down_force")


def reason(why: str) -> str:
    """One line, which every user can read. scontrol would drop a quote at its end."""
    why = _ACCOUNT.sub("(hidden)", why)
    text = "".join(c if c.isprintable() else " " for c in why.replace('"', "'"))
    return " ".join([MARK, *text.split()])[:LONGEST_REASON]
