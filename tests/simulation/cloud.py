"""The simulated cloud: the truth about every machine, and a Provider that shows it imperfectly."""

import itertools
from dataclasses import dataclass, field

import msgspec

from nodetide.model.errors import Unavailable
from nodetide.model.machine import (
    SOUND,
    Choice,
    Condition,
    Launched,
    Machine,
    MachineState,
    Market,
    Order,
    Rate,
    Refusal,
    RefusalKind,
    Refused,
    Shutdown,
    Tag,
    Traits,
)
from nodetide.model.record import changed
from nodetide.model.template import DEFAULT_PROVIDER
from nodetide.providers import attempts
from tests.simulation.kernel import NEVER

State = MachineState
VCPUS = {"small": 2, "medium": 4, "large": 8}
ZONES = ("a", "b")
LONGEST_LAG = 40  # Well inside any settleTime that a seed picks.
ENDED_SHOW_FOR = 1200  # As EC2's hour does, it outlasts any outage.
AT_HOME = (DEFAULT_PROVIDER, None)  # A machine's provider, and its wall time.
GONE = (State.SHUTTING_DOWN, State.TERMINATED)
CAUSE = "the server does not answer"
NO_IMAGE = Refusal(kind=RefusalKind.PERMANENT, message="InvalidAMIID.NotFound")


@dataclass(eq=False)
class Real:
    id: str
    tags: dict
    choice: Choice
    address: str
    launched_at: float
    ours: bool = True
    environment: dict = field(default_factory=dict)
    state: State = State.PENDING
    story: list = field(default_factory=list)  # When, and what it then looked like.
    shown_at: float = 0.0
    late: bool = False  # Hidden for longer than settleTime, which P2 and P4 do not cover.
    harmed: bool = False  # It has failed at some time, through no act of nodetide's.
    impaired: bool = False  # While the cloud shows it as failed, its jobs run on.
    fault: str = ""  # A check that it fails, though it works.
    retires_at: float | None = None
    notices: list = field(
        default_factory=list
    )  # Each time that was once `retires_at`, and when it ceased to be.
    reclaimed: bool = False
    shutdown: Shutdown | None = None
    protected: bool = False
    alias: str = ""  # Its host name, if somebody has changed that.
    boots: int = 0
    refused: bool = False  # After its launch was accepted.
    refusal: Refusal | None = None  # What the cloud shows of that.
    copied: bool = False  # It is a stranger's, and has all the tags of one of ours.
    provider: str = DEFAULT_PROVIDER
    warned: bool = False  # The cloud has said that it will take it back.
    wall_time: float | None = (
        None  # It is a job at a batch site, which waits in a queue and then has this long.
    )
    queued: bool = False
    ends_at: float | None = None
    running_since: float = NEVER
    started_at: float | None = None  # After a stop, or a wait in a queue.
    halted_at: float | None = None
    called_in_at: float | None = None
    script: str | None = None  # What it was launched with.
    has_joined: bool = False  # A scheduler with jobs has had a host for it.
    console: str = ""

    @property
    def node_id(self):
        return f"{self.provider}/{self.id}"

    @property
    def template(self):
        return self.tags[Tag.TEMPLATE]

    @property
    def runs(self):
        return self.state is State.RUNNING or (self.impaired and self.state is State.FAILED)

    @property
    def name(self):
        return self.alias or f"ip-{self.address.replace('.', '-')}.sim.test"

    @property
    def alive(self):
        return self.state not in GONE


class SimCloud:
    launch_rate = Rate(batch=100, burst=1000, per_second=2)
    terminate_rate = Rate(batch=1000, burst=1000, per_second=20)
    traits = Traits(reads_consoles=True)
    refuses_restarts = True  # After it has accepted them.
    tells_times = True  # Of a stop or an end, as EC2 does.
    takes_minimum = True  # As EC2 does, for one type or one zone.

    def __init__(self, kernel, faults):
        self.kernel, self.faults, self.rng = kernel, faults, faults.rng
        self.machines = {}
        self.stock = {}  # By type, zone and market. What is not here is plentiful.
        self.short_late = set()  # Likewise: what is accepted, and then cannot be made.
        self.lacking = set()  # Types that the region lacks, and pairs of a type and a zone that lacks it.
        self.images_gone = set()  # By template.
        self.bad_images = set()
        self.mute_images = set()  # Their machines run, and never join.
        self.aliases = {}  # Names that stand for an image, and may come to stand for another.
        self.other_providers = set()
        self.ran_out_at = {}  # By choice, on a cloud that deletes the machines that it has refused.
        self.zone_out = ("", 0.0)  # Which, and until when.
        self.settle_time = 0.0  # What the user has promised of this cloud.
        self._blind = (0.0, 0.0)  # Machines older than the first time are hidden until the second.
        self.on_event = lambda machine, reclaim_at=None: None
        self.on_launch = lambda machines: None
        self.on_restart = lambda machine: None
        self.on_end = lambda machine, verb: None
        self.is_recorded = lambda machine: True
        self.on_running = lambda machine: None
        self._looks = {}  # By process: what its reads by id have shown.
        self._answers = {}
        self._numbers = itertools.count(1)

    def image_of(self, template):
        return self.aliases.get(name := template.spec.get("ami", ""), name)

    def choices(self, template, placement):
        if template.name in self.images_gone:
            raise Refused(NO_IMAGE)
        types = template.spec.get("types", ["small"])
        found = [
            Choice(
                machine_type=name,
                zone=zone,
                market=market,
                image=self.image_of(template),
                fabric=zone if template.spec.get("one_zone") else "",
                weight=template.weights.get(name, 1),
                vcpus=VCPUS.get(name, 2),
                memory_mb=2048 * VCPUS.get(name, 2),
            )
            for market in Market
            for name in types
            if name not in self.lacking
            for zone in template.spec.get("zones", ZONES[:1])
        ]
        return attempts.offered(
            found, (f"Unsupported: no {name} here" for name in types if name in self.lacking)
        )

    def prepare(self, template, order):
        return {
            "token": order.token,
            "image": template.spec.get("image"),
            "script": template.spec.get("script"),
            "order": msgspec.to_builtins(order),
            "site": [template.provider, template.spec.get("wall_time")],
        }

    def launch(self, parameters):
        if parameters["token"] not in self._answers:
            order = msgspec.convert(parameters["order"], Order)
            made, refusals = self._fill(order, parameters["image"], parameters["site"])
            if not made:
                return Launched(refusals=refusals)
            for machine in made:
                machine.script = parameters["script"]
            self._answers[parameters["token"]] = made, refusals
            self.on_launch(made)
        made, refusals = self._answers[parameters["token"]]
        if any(machine.state is State.TERMINATED for machine in made):
            raise Unavailable("IdempotentInstanceTerminated")
        return Launched(machines=tuple(machine.story[0][1] for machine in made), refusals=refusals)

    def _fill(self, order, image, site):
        if order.tags.get(Tag.TEMPLATE) in self.images_gone:
            return [], (NO_IMAGE,)
        if self.faults.strikes("quota"):
            return [], (Refusal(kind=RefusalKind.QUOTA, message="VcpuLimitExceeded"),)
        made, refusals, units, offered = [], [], 0, list(order.choices)
        cut = self.rng.randrange(order.units) + 1 if self.faults.strikes("partial launch") else order.units
        late = self.faults.strikes("shown only after settleTime")
        kinds = min(len({one.machine_type for one in offered}), len({one.zone for one in offered}))
        if order.whole and self.takes_minimum and kinds == 1 and min(cut, self._left(offered)) < order.units:
            return [], tuple(unsupported(one) if self._lacks(one) else sold_out(one) for one in offered)
        while offered and units < cut:
            # A real fleet may pick by price, so any choice on offer can come up.
            choice = self.rng.choice(offered) if self.faults.rates else offered[0]
            if self._lacks(choice):
                offered.remove(choice)
                refusals.append(unsupported(choice))
            elif self._take(choice):
                made.append(self._make(choice, order, image, late, site=site))
                units += choice.weight
            else:
                offered.remove(choice)
                refusals.append(sold_out(choice))
        return made, tuple(refusals)

    def _lacks(self, choice):
        return bool(self.lacking & {choice.machine_type, (choice.machine_type, choice.zone)})

    def _left(self, offered):
        there = (one for one in offered if not self._lacks(one))
        return sum(
            one.weight * self.stock.get((one.machine_type, one.zone, one.market), NEVER) for one in there
        )

    def _take(self, choice):
        key = (choice.machine_type, choice.zone, choice.market)
        if key not in self.stock:
            return True
        if self.stock[key] <= 0:
            return False
        self.stock[key] -= 1
        return True

    def sell_out_late(self, machine_type, zones=ZONES, markets=Market):
        self.short_late |= {(machine_type, zone, market) for zone in zones for market in markets}

    def restock(self):
        for shortages in (self.stock, self.short_late, self.lacking, self.images_gone):
            shortages.clear()

    def sell_out(self, machine_type, left=0, zones=ZONES, markets=Market):
        self.stock |= {(machine_type, zone, market): left for zone in zones for market in markets}

    def _make(self, choice, order, image, late=False, ours=True, copied=False, site=AT_HOME):
        number, now = next(self._numbers), self.kernel.time
        address = f"127.1.{number // 250}.{number % 250 + 1}"
        if "address reused" in self.faults.rates:
            taken = {m.address for m in self.machines.values() if m.state is not State.TERMINATED}
            freed = [m.address for m in self.machines.values() if m.address not in taken]
            if freed and self.faults.strikes("address reused"):
                address = freed[-1]
        machine = Real(f"i-{number:04d}", dict(order.tags), choice, address, now, ours, order.environment)
        machine.late, machine.copied = late, copied
        machine.provider, machine.wall_time = site
        if late:
            machine.shown_at = now + 3 * self.settle_time + 120
        elif self.faults.strikes("shown slowly"):
            machine.shown_at = now + self.rng.random() * (self.settle_time - LONGEST_LAG)
        machine.protected = self.faults.strikes("cannot be terminated")
        self.machines[machine.id] = machine
        if machine.wall_time:
            self._queue(machine)
        else:
            self._boot(machine, bool({image, choice.image} & self.bad_images))
        return machine

    def _queue(self, machine):
        def start():
            if machine.alive:
                machine.queued, machine.ends_at = False, self.kernel.time + machine.wall_time
                machine.started_at = self.kernel.time
                self._boot(machine)
                self.kernel.after(machine.wall_time, lambda: self.harm(machine, State.SHUTTING_DOWN))

        machine.queued = True
        self.enter(machine, State.PENDING)
        self.kernel.after(self.rng.uniform(0, 400 if self.faults.strikes("long site queue") else 30), start)

    def add_stranger(self):
        order = Order(token="", units=1, choices=(), tags={Tag.TEMPLATE: "plain"})
        return self._make(Choice(machine_type="small", zone="a"), order, None, ours=False)

    def add_copy(self, machine):
        """Somebody uses the console's "Launch more like this"."""
        order = Order(token="", units=1, choices=(), tags=machine.tags)
        return self._make(machine.choice, order, None, ours=False, copied=True, site=(machine.provider, None))

    def _boot(self, machine, broken=False, is_restart=False):
        may_be_refused = machine.ours and (not machine.boots or (is_restart and self.refuses_restarts))
        machine.refused = may_be_refused and self._is_short_late(machine)
        machine.boots += 1
        machine.fault = ""
        self.retire(machine, None)  # It has moved to another host.
        self.enter(machine, State.PENDING)
        if machine.refused:
            machine.harmed = True
            self.faults.count("launch refused late")
            self.kernel.after(self.rng.uniform(5, 60), lambda: self._refuse(machine))
        elif broken or self.faults.strikes("never boots"):
            machine.harmed = True
            if not broken and self.faults.strikes("machine comes back"):
                self.revive(machine, self.rng.uniform(100, 500))
        else:
            self._then(machine, State.RUNNING, 50)

    def _is_short_late(self, machine):
        choice = machine.choice
        return not machine.wall_time and (choice.machine_type, choice.zone, choice.market) in self.short_late

    def _refuse(self, machine):
        if machine.state is State.PENDING:
            machine.refusal = changed(sold_out(machine.choice), may_be_old=machine.boots > 1)
            self.enter(machine, State.STOPPING if machine.boots > 1 else State.SHUTTING_DOWN)

    def enter(self, machine, state):
        came_up = state is State.RUNNING and machine.state is not state
        was_off = machine.state in (State.STOPPING, State.STOPPED, *GONE)
        if state in (State.STOPPING, *GONE) and (machine.state not in GONE or not machine.halted_at):
            machine.halted_at = self.kernel.time
        elif state is not State.STOPPED and state not in GONE and was_off:
            machine.started_at, machine.halted_at = self.kernel.time, None
        machine.state = state
        machine.queued &= state is State.PENDING
        machine.shutdown = None if state in (State.PENDING, State.RUNNING) else machine.shutdown
        shown = Machine(
            id=machine.id,
            state=state,
            ours=machine.ours or machine.copied,
            original=machine.ours,
            tags=machine.tags,
            name=machine.name,
            address=machine.address,
            machine_type=machine.choice.machine_type,
            image=machine.choice.image,
            zone=machine.choice.zone,
            market=machine.choice.market,
            vcpus=machine.choice.vcpus,
            launched_at=machine.launched_at,
            started_at=machine.started_at if self.tells_times or machine.wall_time else None,
            halted_at=machine.halted_at if self.tells_times else None,
            reclaimed=machine.reclaimed,
            shutdown=machine.shutdown,
            refusal=machine.refusal,
            queued=machine.queued,
            ends_at=machine.ends_at,
        )
        machine.story.append((self.kernel.time, shown))
        self.kernel.note(f"cloud: {machine.id} ({machine.address}) is {state}")
        self.on_event(machine)
        if came_up:
            machine.running_since = self.kernel.time
            self.on_running(machine)
        if follows := {State.SHUTTING_DOWN: State.TERMINATED, State.STOPPING: State.STOPPED}.get(state):
            self._then(machine, follows, 20)

    def _then(self, machine, state, within):
        steps = len(machine.story)
        self.kernel.after(
            2 + self.rng.random() * within, lambda: len(machine.story) == steps and self.enter(machine, state)
        )

    def harm(self, machine, state):
        if machine.alive:
            machine.harmed = True
            self.enter(machine, state)

    def power_off(self, machine, state, shutdown):
        """From within. Clouds differ in what they then show."""
        machine.shutdown, machine.impaired = shutdown, False
        self.harm(machine, state)

    def fail_boot(self, machine, after=30):
        """Its boot script says which step has failed, and powers it off."""
        machine.harmed, boots = True, machine.boots
        machine.console += f"nodetide-boot: mounts: started\nnodetide-boot: mounts: failed: {CAUSE}\n"
        if self.traits.forgets_ended:
            how = State.FAILED, Shutdown.UNTOLD
        else:
            how = (
                State.SHUTTING_DOWN if machine.choice.market is Market.SPOT else State.STOPPING,
                Shutdown.WITHIN,
            )
        self.kernel.after(
            after, lambda: machine.runs and machine.boots == boots and self.power_off(machine, *how)
        )

    def console(self, id):
        (machine,) = self._reach([self.machines[id]])
        if self.traits.forgets_ended and machine.state is State.TERMINATED:
            raise Refused(Refusal(kind=RefusalKind.PERMANENT, message="NotFound"))
        return machine.console

    def bounce(self, machine, after=25):
        """Somebody else stops a machine, and starts it again."""
        self.enter(machine, State.STOPPING)
        self.revive(machine, after)

    def revive(self, machine, after):
        """Somebody starts a stopped machine, a broken one recovers, or a stuck one boots after all."""
        boots = machine.boots

        def come_back():
            if machine.boots != boots or machine.refused:
                return
            if machine.state is State.STOPPED:
                self._boot(machine)
            elif machine.state in (State.FAILED, State.PENDING):
                machine.boots += machine.state is State.FAILED and not machine.impaired
                self.enter(machine, State.RUNNING)

        self.kernel.after(after, come_back)

    def reclaim(self, machine):
        machine.harmed = machine.warned = True
        self.on_event(machine, self.kernel.time + 120)

        def take():
            machine.reclaimed = machine.alive
            self.harm(machine, State.SHUTTING_DOWN)

        self.kernel.after(120, take)

    def evict(self, machine):
        """With no warning. A cloud that forgets what has ended leaves no trace of it."""
        machine.reclaimed = machine.alive
        self.harm(machine, State.TERMINATED)

    def retire(self, machine, after, state=State.STOPPING):
        """Schedule its retirement, move it, or with None call it off."""
        if machine.retires_at:
            machine.notices.append((machine.retires_at, self.kernel.time))
        machine.retires_at = due = after and self.kernel.time + after
        if after:
            self.kernel.after(after, lambda: machine.retires_at == due and self.harm(machine, state))

    def conditions(self, ids):
        found, looks = {}, self._looks.get(self.kernel.process, {})
        for machine in self._reach(self.machines[id] for id in ids):
            is_cut_off = machine.state is State.FAILED and not machine.shutdown
            fault = "its host is unreachable" if is_cut_off else machine.fault
            condition = Condition(fault=fault, unreachable=is_cut_off, retires_at=machine.retires_at)
            if condition != SOUND:
                found[machine.id] = condition
            if is_cut_off and machine.id in looks:
                looks[machine.id] = changed(looks[machine.id], state=State.FAILED)
        return found

    def _masked(self, shown):
        """As on EC2, a broken machine is shown as running where only `conditions` tells."""
        if not self.traits.inspects:
            return shown
        return [
            changed(m, state=State.RUNNING)
            if m.state is State.FAILED and not (m.refusal or m.shutdown)
            else m
            for m in shown
        ]

    def _reach(self, machines=None):
        """While a zone is out, a call fails if it names no machine, or one in that zone."""
        named = None if machines is None else list(machines)
        zone, until = self.zone_out
        if self.kernel.time < until and (named is None or any(m.choice.zone == zone for m in named)):
            raise Unavailable(f"zone {zone} is out")
        return named

    @property
    def blind_until(self):
        return self._blind[1]

    def go_blind(self):
        """Once, for just under settleTime, no read shows the older machines, and none fails."""
        if not self._blind[1]:
            self._blind = (self.kernel.time - 2 * self.settle_time, self.kernel.time + 0.9 * self.settle_time)

    def _read(self, machines):
        as_of = self.kernel.time - (
            self.rng.random() * LONGEST_LAG if self.faults.strikes("listing lags") else 0
        )
        shown = []
        for machine in machines:
            at, observation = machine.story[-1]
            if at > as_of:
                at, observation = next(
                    (entry for entry in reversed(machine.story) if entry[0] <= as_of), (0, None)
                )
            expired = machine.state is State.TERMINATED and at < as_of - ENDED_SHOW_FOR
            blind = machine.launched_at < self._blind[0] and self.kernel.time < self._blind[1]
            if observation and machine.shown_at <= as_of and not expired and not blind:
                shown.append(observation)
        if shown and self.faults.strikes("listing lacks fields"):
            shown = [changed(observation, **self.rng.choice(_BLANKS)) for observation in shown]
        return shown

    def _is_shown_by(self, provider, machine):
        """With no name, it is the first provider, which has all that no other has."""
        return machine.provider == provider if provider else machine.provider not in self.other_providers

    def list(self, provider=""):
        self._reach()
        if self.faults.strikes("listing fails midway"):
            raise Unavailable("the second page failed")
        shown = self._read(
            m for m in self.machines.values() if (m.ours or m.copied) and self._is_shown_by(provider, m)
        )
        if self.faults.strikes("listing silently short"):
            shown = shown[: self.rng.choice((0, len(shown) // 2))]
        return self._masked(shown)

    def find(self, token):
        self._reach()
        return self._masked(self._read(m for m in self.machines.values() if m.tags.get(Tag.TOKEN) == token))

    def describe(self, ids, provider=""):
        known = [
            machine
            for id in ids
            if (machine := self.machines.get(id)) and self._is_shown_by(provider, machine)
        ]
        shown = self._masked(self._read_by_id(self._reach(known)))
        self._looks.setdefault(self.kernel.process, {}).update((one.id, one) for one in shown)
        return shown

    def _read_by_id(self, machines):
        return self._read(machines)

    def last_look(self, machine):
        """What the running process was last shown of this machine, when it asked by id."""
        return self._looks.get(self.kernel.process, {}).get(machine.id)

    def _named(self, ids):
        for id in ids:
            if id not in self.machines or self.machines[id].shown_at > self.kernel.time:
                raise Refused(
                    Refusal(kind=RefusalKind.PERMANENT, message=f"InvalidInstanceID.NotFound: {id}")
                )
        return self._reach(self.machines[id] for id in ids)

    def terminate(self, ids):
        machines = self._named(ids)
        if any(machine.protected and machine.alive for machine in machines):
            raise Refused(Refusal(kind=RefusalKind.PERMANENT, message="OperationNotPermitted"))
        for machine in machines:
            if machine.alive:
                self.on_end(machine, "terminated")
                self.enter(machine, State.SHUTTING_DOWN)

    def stop(self, ids):
        machines = self._named(ids)
        if any(machine.state in (State.PENDING, *GONE) for machine in machines):
            raise Refused(Refusal(kind=RefusalKind.PERMANENT, message="IncorrectInstanceState"))
        for machine in machines:
            if machine.state in (State.RUNNING, State.FAILED):
                self.on_end(machine, "stopped")
                self.enter(machine, State.STOPPING)

    def start(self, ids):
        machines = self._named(ids)
        if any(machine.state in (State.STOPPING, *GONE) for machine in machines):
            raise Refused(Refusal(kind=RefusalKind.PERMANENT, message="IncorrectInstanceState"))
        stopped = [machine for machine in machines if machine.state is State.STOPPED]
        for machine in stopped:
            if (
                self.stock.get(
                    (machine.choice.machine_type, machine.choice.zone, machine.choice.market), NEVER
                )
                < 1
            ):
                raise Refused(sold_out(machine.choice))
        for machine in stopped:
            self.on_restart(machine)
            self._boot(machine, is_restart=True)

    def tidy(self, in_use):
        """A launch here leaves nothing behind."""


class Elsewhere:
    """A second provider. It shows only its own machines, and can be down while the first is up."""

    def __init__(self, cloud, name, is_remote=False):
        self._cloud, self._name = cloud, name
        self._is_remote = is_remote  # As another region of EC2 is.
        self.down_until = 0.0
        self.hangs_for = 0.0  # Seconds after which a call fails, while it is down.
        cloud.other_providers.add(name)

    def __getattr__(self, name):
        found = getattr(self._cloud, name)
        if name == "traits" and self._is_remote:
            return changed(found, is_remote=True)
        if name == "prepare" or not callable(found):
            return found

        def call(*arguments):
            if self._cloud.kernel.time < self.down_until:
                if self.hangs_for:
                    self._cloud.kernel.sleep(self.hangs_for)
                raise Unavailable(f"{self._name} does not answer")
            return found(*arguments, self._name) if name in ("list", "describe") else found(*arguments)

        return call


_BLANKS = (
    {},
    {"state": State.UNKNOWN},
    {"name": ""},
    {"address": "", "name": ""},
    {"machine_type": "", "image": "", "zone": "", "vcpus": 0, "launched_at": None},
    {"tags": {}, "ours": False, "original": None},
)


def unsupported(choice):
    message = f"Unsupported: no {choice.machine_type} in {choice.zone}"
    return changed(sold_out(choice), kind=RefusalKind.PERMANENT, message=message)


def sold_out(choice):
    message = f"InsufficientInstanceCapacity: no {choice.machine_type} in {choice.zone}"
    return Refusal(
        kind=RefusalKind.CAPACITY, message=message, machine_type=choice.machine_type, zone=choice.zone
    )
