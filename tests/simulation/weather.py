"""What happens to the cloud, the queues and the table, whoever uses the stack."""

from http import HTTPStatus

from nodetide.model.machine import MachineState, Market
from nodetide.model.node import Node
from nodetide.model.price_sheet import PriceSheet
from nodetide.model.template import DAY
from nodetide.operations.pausing import resume
from nodetide.operations.restoring import restore
from nodetide.ports import LONGEST_CALL
from nodetide.rules.launch.call_secrets import SECRET_VARIABLE
from tests.simulation.cloud import VCPUS, ZONES
from tests.simulation.host import TIMEOUTS
from tests.simulation.kernel import Killed

BUSY_FOR = 600
HARMS = {
    "machine dies": MachineState.SHUTTING_DOWN,
    "machine breaks": MachineState.FAILED,
    "machine impaired": MachineState.FAILED,
    "machine stops": MachineState.STOPPING,
}


class Weather:
    def __init__(self, world):
        self.world, self.rng, self.kernel = world, world.rng, world.kernel
        self.cloud, self.strikes = world.cloud, world.faults.strikes
        self.cloud.on_running = self._came_up
        if world.faults.rates.keys() & {"check fails under load", "machine retired"}:
            world.set_traits(inspects=True)

    def live(self):
        if self.strikes("events queue never empty"):  # It stays so when the faults stop.
            self.world.queues["events"].strangers = 3
        if self.strikes("table lost"):
            self.kernel.spawn("disaster", self._lose_the_table)
        elif self.strikes("record unreadable"):
            self.kernel.after(self.rng.uniform(60, BUSY_FOR - 60), self._garble)
        while self.world.busy:
            self._harm_machines()
            self._find_faults()
            self._upset_services()
            self._add_strangers()
            self.kernel.sleep(self.rng.uniform(20, 60))

    def _harm_machines(self):
        rng, cloud, strikes = self.rng, self.cloud, self.strikes
        running = [m for m in cloud.machines.values() if m.ours and m.state is MachineState.RUNNING]
        for fault, state in HARMS.items():
            if running and strikes(fault):
                machine = running.pop(rng.randrange(len(running)))
                machine.impaired = fault == "machine impaired"
                cloud.harm(machine, state)
                if machine.alive and strikes("machine comes back"):
                    cloud.revive(machine, rng.uniform(25, 400))
        spot = [m for m in running if m.choice.market is Market.SPOT and not m.warned]
        if spot and strikes("machine reclaimed"):
            cloud.reclaim(rng.choice(spot))
        if spot and strikes("spot machines evicted"):
            for machine in spot[:: rng.choice((1, 2))]:
                cloud.evict(machine)
        if len(running) > 11 and strikes("half a pool breaks"):
            state = rng.choice((MachineState.FAILED, MachineState.STOPPING))
            for machine in running[::2]:
                machine.impaired = False
                cloud.harm(machine, state)
        applications = [ask for ask in self.world.oracle.working.values() if ask.is_application]
        if applications and strikes("application hidden"):
            # Once only, so that none is hidden for so long that its node is archived meanwhile.
            for machine in [m for m in rng.choice(applications).got.values() if not m.late]:
                machine.late = machine.harmed = True
                machine.shown_at = self.kernel.time + 3 * cloud.settle_time + 120

    def _find_faults(self):
        """Neither of these stops a job."""
        rng, cloud = self.rng, self.cloud
        running = [m for m in cloud.machines.values() if m.ours and m.state is MachineState.RUNNING]
        if running and self.strikes("check fails under load"):
            machine = rng.choice(running)
            node = self.world.node_of(machine)
            machine.fault = "it fails a check"
            machine.harmed |= node is None or node.claimed_at is None  # It fails before anybody has it.
            if rng.random() < 0.5:
                self.kernel.after(rng.uniform(25, 400), lambda: setattr(machine, "fault", ""))
        if running and self.strikes("machine retired"):
            retired, how = (
                rng.choice(running),
                rng.choice((MachineState.STOPPING, MachineState.SHUTTING_DOWN)),
            )
            cloud.retire(retired, rng.choice((150, 500, 14 * DAY)), how)
            if rng.random() < 0.4:
                later = rng.choice((None, 300, 14 * DAY))
                self.kernel.after(rng.uniform(25, 140), lambda: cloud.retire(retired, later, how))

    def _upset_services(self):
        rng, cloud, strikes, now = self.rng, self.cloud, self.strikes, self.kernel.time
        is_late = now > self.kernel.start + BUSY_FOR * 0.7
        if is_late and not self.world.oracle.table_lost and strikes("cloud goes blind"):
            cloud.go_blind()
        events = self.world.queues["events"]
        if now > events.held_until and strikes("events queue stuck"):
            events.held_until = now + rng.uniform(100, 700)
        if strikes("zone out"):
            cloud.zone_out = (rng.choice(ZONES), now + rng.uniform(60, 400))
        if self.world.elsewhere and strikes("provider down"):
            self.world.elsewhere.down_until = now + rng.uniform(60, 400)
            self.world.elsewhere.hangs_for = rng.choice((0, LONGEST_CALL))
        if rng.random() < 0.2:
            cloud.restock()
        if strikes("sold out"):
            zones, markets = rng.choice((ZONES, ZONES[:1])), rng.choice((Market, [Market.SPOT]))
            cloud.sell_out(rng.choice(list(VCPUS)), rng.choice((0, 0, 2)), zones, markets)
        if strikes("sold out late"):
            cloud.sell_out_late(rng.choice(list(VCPUS)), rng.choice((ZONES, ZONES[:1])))
        if strikes("type withdrawn"):
            name, zone = rng.choice(list(VCPUS)), rng.choice((None, *ZONES))
            cloud.lacking.add((name, zone) if zone else name)
            self.world.oracle.withdrawn |= {(name, one) for one in ZONES if zone in (None, one)}
        if self.world.templates.templates and strikes("image deregistered"):
            cloud.images_gone.add(rng.choice(list(self.world.templates.templates)))

    def _add_strangers(self):
        if self.rng.random() < 0.1 and self.strikes("stranger's machine"):
            self.cloud.add_stranger()
        ours = [machine for machine in self.cloud.machines.values() if machine.ours]
        if ours and self.strikes("tags copied"):
            self.cloud.add_copy(self.rng.choice(ours))

    def _came_up(self, machine):
        if SECRET_VARIABLE not in machine.environment or machine.called_in_at:
            return
        if self.strikes("machine never calls in"):
            machine.harmed = True
        elif self.strikes("boot step fails"):
            self.cloud.fail_boot(machine, self.rng.uniform(1, 120))
        else:
            self.kernel.spawn(machine.id, lambda: self._call_in(machine))

    def _call_in(self, machine):
        """It tries until it is answered."""
        while machine.alive:
            self.kernel.sleep(self.rng.uniform(1, 20))
            try:
                if machine.runs and self.world.host.call_in(machine) is not HTTPStatus.SERVICE_UNAVAILABLE:
                    return
            except Killed:
                continue

    def _garble(self):
        store, rng = self.world.store, self.rng
        kinds = sorted((kind for kind, table in store.tables.items() if table), key=lambda kind: kind.kind)
        kind = Node if Node in kinds and rng.random() < 0.4 else rng.choice(kinds)
        id = rng.choice(sorted(store.tables[kind]))
        self.kernel.note(f"{kind.kind} {id} IS UNREADABLE")
        self.world.set_aside[kind, id] = rng.choice((store.garble, store.make_newer))(kind, id)
        if kind is PriceSheet:
            self.world.money.tariffs.garbled(id)

    def _lose_the_table(self):
        world = self.world
        self.kernel.sleep(self.rng.uniform(60, BUSY_FOR / 3))
        backup = world.store.copy()
        self.kernel.sleep(self.rng.uniform(0, BUSY_FOR / 3))
        self.kernel.note("THE TABLE IS LOST")
        world.oracle.table_lost = True
        world.store.clear()
        # What P4 assumes: the cloud has caught up, and is honest, by the time the templates are pushed again.
        world.faults.rates.pop("listing silently short", None)
        self.kernel.sleep(TIMEOUTS["requests"] + world.policy.settle_time)
        if self.rng.random() < 0.5:
            self.kernel.note("THE TABLE IS RESTORED")
            world.oracle.tally["tables restored from a backup"] += 1
            restore(world.admin, backup)
        world.push(world.templates)
        for pause in world.admin.pauses():
            resume(world.admin, pause.template, terminations=pause.what == "terminations")
