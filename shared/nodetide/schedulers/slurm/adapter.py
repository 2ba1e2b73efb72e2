"""Slurm as the agent sees it. A host is a node name, which outlasts the machines that bear it."""

import logging
import re
from collections.abc import Mapping, Sequence

from nodetide.model.agent import Demand, HostReport, HostState, Review
from nodetide.model.ending import EndReason
from nodetide.model.errors import BadInput
from nodetide.model.node import Node, Owner
from nodetide.model.record import changed
from nodetide.model.template import Template, TemplateSet
from nodetide.rules.ending.retirements import REASONS
from nodetide.schedulers.slurm import drift, jobs, reboots, runs
from nodetide.schedulers.slurm.controller import Controller, reason
from nodetide.schedulers.slurm.names import SlurmNames
from nodetide.schedulers.slurm.nodes import MARK, SlurmNode
from nodetide.schedulers.slurm.outgoing import CLOSED
from nodetide.schedulers.slurm.queue import SlurmQueue
from nodetide.schedulers.slurm.rationing import Rationing

log = logging.getLogger(__name__)

MAY_BE_CALLED_OFF = (*REASONS, EndReason.BUDGET_SPENT, EndReason.OVER_CAP)
_ONE_HOST = re.compile(r"[A-Za-z0-9_.:-]+")  # scontrol reads commas and brackets as a list.


class Slurm(SlurmNames):
    """A node is read again before its state is changed: Slurm, or an administrator, may have moved it."""

    owner = Owner.SLURM

    def __init__(self, controller: Controller | None = None) -> None:
        super().__init__(controller)
        self._logged: tuple[str, ...] = ()
        self.queue = SlurmQueue(self._slurm, self._last_seen)
        self.rationing = Rationing(self._slurm, self.queue, self._last_seen)
        self.runs = runs.SlurmJobLog(self._slurm, self._last_seen)

    def hosts(self) -> Sequence[HostReport]:
        self._seen = self._slurm.nodes()
        self._closed = {name for name, node in self._seen.items() if self._is_closed_by_us(node)}
        # A node whose job is suspended shows as idle, and ending its machine would lose that job.
        accounts = runs.accounts(self._slurm.holding_jobs(), self._seen)
        return [
            changed(node.report(name in accounts), accounts=accounts.get(name, ()))
            for name, node in self._seen.items()
        ]

    def demand(self, templates: Sequence[Template]) -> Sequence[Demand]:
        self.queue.read(templates)
        return jobs.demand(self.queue.jobs())

    def glance(self) -> Mapping[str, int]:
        seen = self._last_seen()
        return {name: 1 for name in self._slurm.powering_up() if name in seen and seen[name].template}

    def review(self, templates: TemplateSet) -> Review:
        found = drift.review(self._slurm, self._last_seen(), templates)
        for problem in found.problems:
            if problem not in self._logged:
                log.warning("%s", problem)
        self._logged = found.problems
        return found

    def join(self, host: HostReport, node: Node, template: Template | None) -> None:
        if not _ONE_HOST.fullmatch(node.address):
            raise BadInput(f"the address of {node.machine_id} is {node.address!r}, which Slurm cannot use")
        name = node.name if _ONE_HOST.fullmatch(node.name) else host.id
        # Somebody may have powered up a name that we had closed. It has a machine after all.
        # This comes first, since a name that has its address is not joined again.
        if host.id in self._closed and self._is_closed_by_us(self._slurm.node(host.id)):
            self._slurm.update([host.id], state="undrain")
        self._slurm.update([host.id], nodeaddr=node.address, nodehostname=name)

    def _is_closed_by_us(self, node: SlurmNode) -> bool:
        """A power-up keeps a node's drain and erases its reason, so then only the last look can tell."""
        is_ours = node.reason.startswith((MARK, CLOSED)) if node.reason else node.name in self._closed
        return "DRAIN" in node.flags and node.state in (HostState.OFF, HostState.STARTING) and is_ours

    def drain(self, host: HostReport, why: str) -> None:
        now = self._slurm.node(host.id)
        if now.state is HostState.UP and now.address == host.address:
            # Slurm never takes a power_down_asap back.
            state = "drain" if why in MAY_BE_CALLED_OFF else "power_down_asap"
            self._slurm.update([host.id], state=state, reason=reason(why))

    def undrain(self, host: HostReport) -> None:
        now = self._slurm.node(host.id)
        if now.state is HostState.CORDONED and now.reason.startswith(MARK):
            self._slurm.update([host.id], state="resume")

    def remove(self, host: HostReport, why: str) -> None:
        now = self._slurm.node(host.id)
        if now.state is HostState.OFF or now.address != host.address:
            return
        if not now.is_held:
            self._slurm.fail([host.id], why)
        elif "DOWN" not in now.flags:
            # Told to power down, Slurm would drop the administrator's drain. SuspendTime does it without.
            self._slurm.update([host.id], state="down", reason=now.reason or "drained")

    def restore(self, host: HostReport) -> None:
        seen = self._last_seen().get(host.id)
        if seen and host.state is HostState.DOWN:
            reboots.take_back(self._slurm, seen)
        if seen and _has_old_address(seen) and _has_old_address(self._slurm.node(host.id)):
            self._slurm.clear_addresses([host.id])


def _has_old_address(node: SlurmNode) -> bool:
    return bool(node.template and node.address) and node.state is HostState.OFF
