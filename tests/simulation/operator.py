"""An administrator who pauses, keeps, returns and edits things, and a judge of whether that held."""

import contextlib
from itertools import pairwise

from nodetide.model.errors import Unreadable
from nodetide.model.machine import Tag
from nodetide.model.node import Node, Owner
from nodetide.operations import pausing
from tests.simulation.host import TICK, TIMEOUTS
from tests.simulation.oracle import require
from tests.simulation.users import User

# A function that has stored its decision may stall before its call.
GRACE = max(TIMEOUTS["requests"], TIMEOUTS["terminations"])


class Operator(User):
    def __init__(self, world):
        super().__init__(world, Owner.API)
        self.paused = {}  # By (terminations, template): since when it is sure to have been in force.
        self.kept = {}  # The same, by boot.
        self._marked = []  # Every machine that it has tried to keep.
        cloud = world.cloud
        launched, ended = cloud.on_launch, cloud.on_end
        cloud.on_launch = lambda machines: self._judge_launch(machines[0]) or launched(machines)
        cloud.on_end = lambda machine, verb: self._judge_end(machine, verb) or ended(machine, verb)

    def live(self):
        while self.world.busy:
            self._act()
            self.kernel.sleep(self.rng.uniform(30, 90))
        self.paused, self.kept = {}, {}
        while not self._undo():
            self.kernel.sleep(TICK)
        self.retired = True

    def _act(self):
        world, rng, strikes = self.world, self.rng, self.world.faults.strikes
        if strikes("operator pauses"):
            self._toggle(rng.random() < 0.7, rng.choice(("", *world.templates.templates)))
        machines = [machine for machine in world.cloud.machines.values() if machine.ours and machine.alive]
        if machines and strikes("operator keeps a machine"):
            self._keep(rng.choice(machines).id)
        if machines and strikes("operator returns a machine"):
            self._return(rng.choice(machines), force=rng.random() < 0.3)
        world.rollouts.retire(self, machines)
        if world.oracle.table_lost or not world.busy:  # The templates are pushed again once it is safe.
            return
        with contextlib.suppress(Unreadable) if world.set_aside else contextlib.nullcontext():
            if strikes("operator edits a template"):
                world.site_templates.edit()
            if strikes("operator renames a template"):
                world.site_templates.rename()
            world.rollouts.change_templates()

    def _undo(self):
        admin = self.world.admin
        try:
            for pause in admin.pauses():
                pausing.resume(admin, pause.template, terminations=pause.what == "terminations")
            readable = self.world.store.tables[Node].values()
            if kept := [node.machine_id for node in readable if node.machine_id in self._marked]:
                pausing.keep_alive(admin, kept, on=False)
        except Unreadable:
            return False
        return not self.world.set_aside

    def _toggle(self, terminations, template):
        if self.paused.pop((terminations, template), None):
            self.run(lambda: pausing.resume(self.client, template, terminations=terminations))
        elif self.run(lambda: pausing.pause(self.client, template, terminations=terminations)):
            self.paused[terminations, template] = self.kernel.time

    def _keep(self, machine_id):
        self._marked.append(machine_id)
        nodes = self.run(lambda: pausing.keep_alive(self.client, [machine_id])) or ()
        for node in nodes:
            if node.keep_alive and node.state != "stopped":
                self.kept.setdefault(node.ref, self.kernel.time)

    def _return(self, machine, force):
        before = self.world.node_of(machine)
        with self.oracle.returning([machine.id], Owner.API, force):
            sent = self.run(lambda: self.client.return_machines([machine.id], force=force))
        after = self.world.node_of(machine)
        if sent and before and after and before.ref == after.ref and not self.client.last_sent.rejected:
            self.oracle.must_end.add(before.ref)

    def _holds(self, since):
        return since is not None and self.kernel.time - since > GRACE and not self.oracle.table_lost

    def _is_paused(self, terminations, machine):
        return any(self._holds(self.paused.get((terminations, scope))) for scope in ("", machine.template))

    def _judge_launch(self, machine):
        require(not self._is_paused(False, machine), "pause", f"{machine.id} was launched")

    def _reason_for_call(self, node):
        """A node may go back to its drain while a call for it is stalled."""
        left_at = (step.at for before, step in pairwise(node.transitions) if before.state == "terminating")
        if node.drain and any(self.kernel.time - at <= GRACE for at in left_at):
            return node.drain.reason
        return node.reason or node.transitions[-1].why

    def _judge_end(self, machine, verb):
        node = self.world.node_of(machine)
        if node is None or not machine.ours or not (self.paused or self.kept):
            return
        returners = self.oracle.returners(machine)
        if self._holds(self.kept.get(node.ref)):
            require(Owner.API in returners, "keep-alive", f"{machine.id} was {verb}")
        if self._is_paused(True, machine):
            ask, reason = self.oracle.asks.get(node.request), self._reason_for_call(node)
            by_slurm = machine.tags[Tag.OWNER] == Owner.SLURM and reason in ("returned", "rolled_back")
            # A member that had been marked already is rolled back under its first reason.
            was_gone = any(step.state == "terminated" for step in node.transitions)
            is_member = ask and ask.is_application
            is_rollback = is_member and (reason == "rolled_back" or was_gone or self.oracle.has_failed(ask))
            by_request = is_rollback or (ask and ask.cancelled)
            is_asked = returners or by_slurm or by_request or self.oracle.is_test_over(machine)
            require(is_asked, "pause", f"{machine.id} was {verb}, as {reason}")
