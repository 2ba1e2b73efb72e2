"""Reading `scontrol show node`. Unlike the JSON, whose shape changes, this text is alike in every release."""

import re
from collections.abc import Iterable
from datetime import datetime
from functools import cache
from typing import NamedTuple

from nodetide.model import hostlist
from nodetide.model.agent import HostReport, HostState, one_line
from nodetide.model.errors import Unavailable

FEATURE = "nodetide-"  # With a template's name after it, the feature that makes a node name ours.
MARK = "nodetide:"  # Every reason that we give starts with this.
# The address of a node that has none. A connection to it fails at once, and sends nothing. Slurm's own, the
# node's name, does not resolve, and Debian's 22.05 then stalls for ten seconds at each message to that node.
NO_ADDRESS = "255.255.255.255"

_NO_NODES = "No nodes in the system"
# What Slurm itself says of a node, if anything. Each is about a machine, and not about the name.
_SLURMS_REASONS = re.compile(
    r"$|Low (RealMemory|CPUs|TmpDisk|socket\*core\*thread count)|gres/|Could not unpack gres data"
    r"|CoreSpec differ|RestrictedCoresPerGPU|Reported active features|Node silently failed|reboot timed out"
    r"|POWER_DOWN_ASAP|batch job complete failure|SlurmdSpoolDir is full|switch_g_job_postfini failed"
    # An administrator may begin a reason with one of these too. Slurm adds only a job's id or a reason.
    r"|(ResumeTimeout reached|Not responding|Node unexpectedly rebooted|Kill task failed|Duplicate jobid"
    r"|(Prolog|Epilog|Job env setup) error|Prolog/Epilog failure)($| \(JobId=| : )"
)
_BUSY = {"ALLOCATED", "MIXED", "COMPLETING"}
_CORDONED = {"DRAIN", "FAIL"}
_DEAD = {"DOWN", "NOT_RESPONDING", "INVALID_REG"}
_HARMLESS = {"IDLE", "CLOUD", "MAINTENANCE", "RESERVED", "PLANNED", "BLOCKED", "PERFCTRS", "DYNAMIC_NORM"}
_RESERVED = {"MAINTENANCE", "RESERVED"}
_PENDING = {"POWER_DOWN", "POWER_UP", "REBOOT_REQUESTED", "REBOOT_ISSUED"}


class SlurmNode(NamedTuple):
    name: str
    flags: frozenset[str] = frozenset()  # The base state is one of them. Empty if the node is not understood.
    address: str = ""  # Empty unless somebody has set one.
    cores: int = 0
    allocated: int = 0
    template: str = ""
    partitions: tuple[str, ...] = ()
    reason: str = ""
    marked_at: str = ""  # When it got that reason, as Slurm writes a time.
    memory_mb: int = 0
    gres: str = ""
    last_busy: float = 0.0
    release: str = ""  # Its slurmd's.

    @property
    def state(self) -> HostState:
        if "POWERING_UP" in self.flags:
            return HostState.STARTING
        if self.flags & {"POWERING_DOWN", "POWERED_DOWN"}:
            return HostState.OFF
        if not self.flags or self.flags - _BUSY - _CORDONED - _DEAD - _HARMLESS - _PENDING:
            return HostState.UNKNOWN
        if self.flags & _DEAD:
            return HostState.DOWN
        return HostState.CORDONED if self.flags & _CORDONED else HostState.UP

    @property
    def is_barred(self) -> bool:
        """Whether it has been marked, so that it gets no job until it is returned to service."""
        return bool(self.flags & {"DOWN", *_CORDONED})

    @property
    def is_held(self) -> bool:
        """Whether that mark is an administrator's, and so not ours to replace or lift."""
        return self.is_barred and not (self.reason.startswith(MARK) or _SLURMS_REASONS.match(self.reason))

    @property
    def is_resting(self) -> bool:
        """Whether it is off, and has yet to sit out SuspendTimeout."""
        return self.state is HostState.OFF and bool(self.flags & {"POWERING_DOWN", "POWER_DOWN"})

    @property
    def is_chosen(self) -> bool:
        """Whether it is off, and Slurm's next look at power saving will power it up."""
        return self.state is HostState.OFF and bool(self.flags & {"ALLOCATED", "MIXED", "POWER_UP"})

    @property
    def is_vacant(self) -> bool:
        """Whether it is off, and neither Slurm nor an administrator has taken it."""
        return self.state is HostState.OFF and not (self.is_chosen or self.is_held)

    def _complaint(self, is_busy: bool) -> str:
        """Why it takes no job. A reason can outlast the mark that it was given for."""
        if self.state is HostState.OFF or (self.reason.startswith(MARK) and self.is_barred):
            return ""
        if self.is_barred and self.reason:
            return self.reason
        is_reserved = self.state is HostState.UP and not is_busy and self.flags & _RESERVED
        if (
            is_reserved
            or (is_busy and not self.allocated)
            or self.state not in (HostState.UP, HostState.STARTING)
        ):
            return "+".join(sorted(self.flags - {"CLOUD"}))
        return ""

    def report(self, has_job: bool) -> HostReport:
        is_busy = has_job or bool(self.flags & _BUSY)
        return HostReport(
            id=self.name,
            name=self.name,
            state=self.state,
            address=self.address,
            cores=self.cores,
            busy_cores=max(self.allocated, int(is_busy)),
            reason=one_line(self._complaint(is_busy)),
            rejected=self.state is HostState.DOWN and "INVALID_REG" in self.flags,
            stalled=is_busy and not self.allocated,
        )


def parse(output: str) -> dict[str, SlurmNode]:
    """The nodes by name."""
    if output.strip() == _NO_NODES:
        return {}
    records = re.split(r"^NodeName=(?=\S)", output, flags=re.MULTILINE)[1:]
    if not records:
        raise Unavailable(f"scontrol listed no node, and said {output.strip()[:200]!r}")
    nodes: dict[str, SlurmNode] = {}
    for record in records:
        name = record.split(maxsplit=1)[0]
        if len(name) <= 255:
            # A comment of several lines can look like a record, and then neither is believed.
            nodes[name] = SlurmNode(name) if name in nodes else _node(name, record)
    return nodes


@cache
def _line(start: str) -> re.Pattern[str]:
    """With a newline in the place of `^`, a search is several times as fast."""
    return re.compile(rf"\n +{start}")


def _node(name: str, record: str) -> SlurmNode:
    def field(key: str, value: str = r"\S*") -> str:
        # Each of these starts a line, and comes before any text that people write.
        found = _line(f"{key}=({value})").search(record)
        return found[1] if found else ""

    cpus = _line(r"CPUAlloc=([0-9]{1,9}) .*?\bCPUTot=([0-9]{1,9})\b").search(record)
    said = field("Reason", ".*")
    address, state = field("NodeAddr"), field("State")
    if cpus is None or not state or len(address) > 255:
        return SlurmNode(name)
    return SlurmNode(
        name=name,
        flags=frozenset(state.split("+")),
        address="" if address in (name, NO_ADDRESS) else address,
        cores=int(cpus[2]),
        allocated=int(cpus[1]),
        template=template_of(field("AvailableFeatures").split(",")),
        partitions=tuple(filter(None, field("Partitions").split(","))),
        last_busy=moment(field("LastBusyTime")),
        reason=re.sub(r" \[[^\[\]]*@[^\[\]]*\]\s*$", "", said),  # Without who and when.
        marked_at="".join(re.findall(r"@([^\[\]@]*)\]\s*$", said)),
        memory_mb=int(field("RealMemory", "[0-9]{1,18}") or 0),
        gres=field("Gres"),
        release=found[1] if (found := _line(r"NodeAddr=.* Version=([0-9]\S*)").search(record)) else "",
    )


def moment(text: str) -> float:
    """From Slurm's local time, or 0 from such as `Unknown`."""
    try:
        return datetime.fromisoformat(text).timestamp()
    except (ValueError, OverflowError, OSError):
        return 0.0


def names_in(text: str) -> tuple[str, ...]:
    """From a host list as Slurm prints it, which may be none."""
    return () if text in ("", "(null)") else tuple(hostlist.expand(text))


def templates_in(constraint: str) -> tuple[str, ...]:
    """Those whose features a job's constraint names."""
    return tuple(re.findall(rf"{FEATURE}([\w.-]+)", constraint))


def template_of(features: Iterable[str]) -> str:
    named = {feature.removeprefix(FEATURE) for feature in features if feature.startswith(FEATURE)}
    return named.pop() if len(named) == 1 else ""
