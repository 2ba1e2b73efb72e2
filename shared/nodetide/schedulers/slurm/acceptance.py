"""An acceptance test under Slurm: reserve a powered-down node, power it up, and run a batch job there.

The reservation keeps other jobs and other tests off the node, and ends by itself. Its name tells the resume
program when the test is over, so the stack has the deadline before it has the machine.
"""

import base64
import contextlib
import gzip
import math
import os
import re
import zlib

from nodetide import commands
from nodetide.client import Client
from nodetide.model.acceptance import (
    JOB_TIME,
    RESERVED_FOR,
    Account,
    Installation,
    Obstacle,
    TrialHost,
    TrialJob,
)
from nodetide.model.agent import HostState, PowerState
from nodetide.model.errors import Unavailable
from nodetide.model.node import Node, Owner
from nodetide.model.request import Request
from nodetide.model.sizes import Size
from nodetide.model.template import Template
from nodetide.schedulers.slurm import allocations, config, controller, placement
from nodetide.schedulers.slurm.nodes import MARK, SlurmNode
from nodetide.schedulers.slurm.refused_keys import RefusedKeys

MOST_TRIES = 10  # Names. Each may be taken just before we reserve it.
JOB_NAME = "nodetide-doctor"

_CONFIGURE = 'run "nodetide slurm config --dir DIR", add the lines that it prints, and restart slurmctld'
_LIVE = ("PENDING", "CONFIGURING", "RUNNING", "COMPLETING", "SUSPENDED")
# The answer goes into the job's own comment, so it needs no shared files and no open port on this host.
_JOB = """#!/bin/sh
[ -r "${{SLURM_CONF-}}" ] || unset SLURM_CONF
answer=$({{ {script}
}} | gzip -9 | base64 | tr -d '\\n')
scontrol update "jobid=$SLURM_JOB_ID" "comment=$answer"
"""


class SlurmTrial:
    owner = Owner.SLURM

    def __init__(self, client: Client) -> None:
        self._client, self._run, self._slurm = client, controller.run, controller.Controller()
        self._name = self._reservation = self._job = self._waited = ""
        self._before = PowerState(id="")

    def prepare(self, template: Template, user: Account) -> Installation:
        self._template, self._user = template, user
        settings = self._slurm.settings()
        self._keys = RefusedKeys(settings.get("SlurmctldLogFile", ""))
        if not settings.get("ResumeProgram"):
            raise Obstacle("Slurm has no ResumeProgram", _CONFIGURE)
        self._vacant()
        slurm_user = settings.get("SlurmUser", "").partition("(")[0]
        return Installation(settings.get("SLURM_VERSION", ""), (slurm_user,), ("munge",))

    def _vacant(self) -> list[SlurmNode]:
        """Those in service come first. Of them, Slurm gives jobs the first, so we take the last."""
        nodes = [node for node in self._slurm.nodes().values() if node.template == self._template.name]
        if not nodes:
            raise Obstacle(f'Slurm lists no node of template "{self._template.name}"', _CONFIGURE)
        reserved = {name for one in self._slurm.reservations() if one.is_active for name in one.nodes}
        if vacant := [node for node in reversed(nodes) if _is_vacant(node) and node.name not in reserved]:
            return sorted(vacant, key=lambda node: node.is_barred)
        marks = {node.reason for node in nodes if node.is_barred and node.reason}
        found = f'no node of template "{self._template.name}" is powered down, in service and unreserved'
        fix = 'wait until "sinfo" shows one as idle~, or raise maxNumber'
        raise Obstacle(found + "".join(f" ({mark})" for mark in sorted(marks)[:2]), fix)

    def power_up(self, until: float) -> bool:
        refusal = ""
        for node in self._vacant()[:MOST_TRIES]:
            self._name, self._reservation = node.name, placement.trial_name(until, self._client.token())
            minutes = math.ceil((until + RESERVED_FOR - self._client.now()) / 60)
            terms = [f"duration={minutes}", f"users={self._user.name}", f"nodes={node.name}", "starttime=now"]
            terms.append("flags=no_hold_jobs_after")  # Or a job that still waited would be held for ever.
            try:  # Slurm refuses a node that has a job, or another reservation.
                self._run(["scontrol", "create", f"reservationname={self._reservation}", *terms])
            except Unavailable as error:
                refusal = str(error)
            else:
                if _is_vacant(node := self._slurm.node(node.name)):
                    break
            self.clean_up()
        else:
            found = f"cannot reserve a node for the test: {refusal or 'jobs took each one first'}"
            raise Obstacle(found, "run this as root or SlurmUser, while the template has a powered-down node")
        if node.is_barred:
            self._slurm.update([node.name], state="resume")
        self._partition = _partition(node, self._template)
        try:
            self._sbatch(node, "#!/bin/sh\n", "--test-only")
        except Unavailable as error:
            fix = "give --user one who may use that partition, or set SBATCH_ACCOUNT and SBATCH_QOS"
            raise Obstacle(f"Slurm would refuse a job of {self._user.name}: {error}", fix) from error
        self._before = self._client.store.get(PowerState, node.name) or PowerState(id=node.name)
        self._slurm.update([node.name], state="power_up")
        return True

    def request(self) -> str:
        """A power-down clears the request from the name's power state. Only then are all requests read."""
        store = self._client.store
        state = store.get(PowerState, self._name) if self._before.id else None
        if state is None or state.at <= self._before.at:
            return ""
        asked = store.get_many(Request, [state.request]).values() if state.request else store.list(Request)
        ours = (one for one in asked if self._name in one.slurm_nodes and one.sent_at > self._before.at)
        return next((one.id for one in ours), "")

    def host(self, node: Node | None) -> TrialHost:
        seen = self._slurm.node(self._name)
        if node is None and seen.state is HostState.OFF and seen.is_barred and not seen.is_chosen:
            fix = 'see the log that "nodetide slurm config" was given, /var/log/slurm/nodetide.log by default'
            raise Obstacle(f"{seen.name} is down: {seen.reason.removeprefix(MARK).strip()}", fix)
        report = seen.report(has_job=False)
        return TrialHost(
            name=seen.name,
            is_open=seen.state is HostState.UP,
            is_rejected=report.rejected,
            reason=report.reason,
            bad_credentials=self._keys.of(node.address if node and node.ready_at else "", self._client.now()),
            release=seen.release,
            promised=Size(seen.cores, seen.memory_mb, allocations.gpus(seen.gres)),
        )

    def submit(self, script: str, host: TrialHost) -> None:
        printed = self._sbatch(self._slurm.node(self._name), _JOB.format(script=script), "--parsable")
        self._job = printed.strip().rpartition("\n")[2].partition(";")[0]

    def _sbatch(self, node: SlurmNode, script: str, *options: str) -> str:
        """The reservation keeps others off, so it asks for little: sites limit CPUs and whole nodes."""
        minutes, gpus = math.ceil(JOB_TIME / 60), allocations.gpus(node.gres)
        command = [
            *("sbatch", f"--job-name={JOB_NAME}", f"--reservation={self._reservation}", "--nodes=1"),
            *(f"--partition={self._partition}", f"--nodelist={node.name}", "--no-requeue"),
            *("--chdir=/", "--output=/dev/null", "--export=ALL", f"--time={minutes}", "--time-min=1"),
            f"--deadline=now+{minutes}minutes",
            *([f"--gres=gpu:{gpus}"] if gpus else []),
        ]
        # The job gets these too, so none is a credential.
        kept = ("PATH", "SLURM_CONF", "SLURM_CONF_SERVER", "SBATCH_ACCOUNT", "SBATCH_QOS", "SBATCH_WCKEY")
        variables = {name: os.environ[name] for name in kept if name in os.environ}
        return commands.run([*command, *options], input=script, env=variables, user=self._user)

    def job(self) -> TrialJob:
        fields = "--Format=State:|,Reason:|,Comment:"
        listed = self._run(["squeue", "--all", "--noheader", "--states=all", f"--jobs={self._job}", fields])
        state, reason, comment = [*listed.strip().split("|", 2), "", ""][:3]
        if state == "PENDING":
            self._waited = reason
        elif state == "DEADLINE":  # Slurm then forgets why it waited.
            reason = self._waited or reason
        words = state + (f" ({reason})" if reason not in ("", "None") else "")
        return TrialJob(self._job, state not in ("", *_LIVE), _unpacked(comment), words)

    def end(self) -> bool:
        if not self._before.id:
            return True
        jobs = self._jobs()
        if ours := [id for id, reservation in jobs if reservation == self._reservation]:
            self._run(["scancel", f"--name={JOB_NAME}", *ours])
        seen = self._slurm.node(self._name)
        if seen.is_held or (seen.state is HostState.OFF and not seen.is_chosen):
            return True
        if not self._is_reserved():
            return True  # The name may be somebody else's by now. The stack has the deadline.
        if seen.state is HostState.UP:
            self._slurm.update([self._name], state="power_down_asap", reason=controller.reason("tested"))
        elif seen.state is not HostState.CORDONED and not jobs:
            self._slurm.fail([self._name], "it did not pass doctor --boot")
        return False

    def _jobs(self) -> list[list[str]]:
        """The id and the reservation of each job that is on the node, or waits in our reservation."""
        squeue = ["squeue", "--all", "--noheader", "--format=%i %v"]
        listed = self._run([*squeue, f"--nodelist={self._name}"])
        listed += self._run([*squeue, f"--reservation={self._reservation}", "--states=PENDING"])
        return [line.split(maxsplit=1) for line in listed.splitlines() if len(line.split()) > 1]

    def _is_reserved(self) -> bool:
        return any(one.name == self._reservation for one in self._slurm.reservations())

    def clean_up(self) -> None:
        if self._reservation and self._is_reserved():
            self._run(["scontrol", "delete", f"reservationname={self._reservation}"])


def _is_vacant(node: SlurmNode) -> bool:
    """The agent may have closed it, as it does all of them while the breaker is open."""
    is_usable = not node.is_barred or (node.reason.startswith(MARK) and "INVALID_REG" not in node.flags)
    return node.state is HostState.OFF and is_usable and not (node.is_resting or node.is_chosen)


def _partition(node: SlurmNode, template: Template) -> str:
    own = config.partition_name(template)
    return own if own in node.partitions else ",".join(node.partitions)


def _unpacked(comment: str) -> str:
    with contextlib.suppress(ValueError, OSError, EOFError, zlib.error):
        return gzip.decompress(base64.b64decode(re.sub(r"\s", "", comment))).decode(errors="replace")
    return ""
