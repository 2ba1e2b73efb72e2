"""The platform: it delivers messages and fires timers, and so runs the product's four functions."""

import random
from functools import partial
from http import HTTPStatus
from urllib.parse import urlencode

from nodetide.model import messages
from nodetide.model.errors import NodetideError
from nodetide.model.health import Health
from nodetide.model.messages import MachineEvent
from nodetide.rules.launch.call_secrets import SECRET_VARIABLE
from nodetide.workflows import call_in, reconcile, terminate
from nodetide.workflows.archive import mover
from nodetide.workflows.context import Context
from nodetide.workflows.copies import Copies
from nodetide.workflows.kept_templates import KeptTemplates
from nodetide.workflows.launch import create
from tests.simulation.kernel import NEVER, Violation
from tests.simulation.memory import Letter, MemoryQueue

TICK = 60.0
ARCHIVE_EVERY = 300.0
HIDE_FOR = 130.0
LONGEST_HIDDEN = 720.0  # For a message whose delivery has failed, on the real events queue.
COUNTS_LAG = 60.0  # SQS says that its approximate counts may take a minute to become consistent.
TIMEOUTS = {"requests": 90, "events": 120, "terminations": 90, "archive": 300}
FUNCTIONS = {
    "pass": "events",
    "sweep": "terminations",
}  # A timer shares the instances of its queue's function.
COLD_STARTS = 0.05  # Of all invocations.


class SimQueue(MemoryQueue):
    """A queue that is late, repeats itself and gives up, and that wakes its function."""

    def __init__(self, name, world):
        super().__init__(world.kernel.now, most_receives=3)
        self.name, self.world = name, world
        self.held_until = 0.0  # Nothing is delivered before then.
        self.strangers = 0  # Events of others' machines, of which a busy account always has some waiting.
        self.sent = []
        self.on_send = lambda body: None
        self._counts = [(0.0, 0, 0)]  # From when, how many letters there were, and how many dead ones.

    def backlog(self):
        return self._approximate()[1] + self.strangers

    def given_up(self):
        return self._approximate()[2]

    def _approximate(self):
        now, faults = self.world.kernel.time, self.world.faults
        if not faults.strikes("queue counts lag"):
            return now, len(self.letters), len(self.dead)
        as_of = now - faults.rng.random() * COUNTS_LAG
        return next(entry for entry in reversed(self._counts) if entry[0] <= as_of)

    def _count(self):
        self._counts.append((self.world.kernel.time, len(self.letters), len(self.dead)))

    def delete(self, letter):
        super().delete(letter)
        self._count()

    def send(self, bodies, delay=0.0):
        faults = self.world.faults
        for body in bodies:
            self.sent.append(body)
            self.on_send(body)
            if faults.strikes("message dead-lettered"):
                self.dead.append(body)
                self._count()
                continue
            for _ in range(1 + faults.strikes("message doubled")):
                late = faults.rng.random() ** 2 * 500 if faults.strikes("message late") else 0
                if '"type":"claim"' in body and faults.strikes("claim overtaken"):
                    late = LONGEST_HIDDEN
                self.put(body, delay + late + faults.rng.random() * 0.5)

    def put(self, body, delay=0.0):
        kernel = self.world.kernel
        self.letters.append(Letter(body, kernel.time + delay))
        self._count()
        # An event waits a moment for others, which makes a seed cheaper.
        kernel.after(delay + (2 if self.name == "events" else 0), self._poll)

    def redrive(self):
        while self.dead:
            self.put(self.dead.pop(0))

    def _poll(self):
        kernel = self.world.kernel
        if kernel.time < self.held_until:
            kernel.after(self.held_until - kernel.time, self._poll)
        elif batch := self.receive(10, HIDE_FOR):
            kernel.spawn(self.name, partial(self.world.host.deliver, self, batch), TIMEOUTS[self.name])
            kernel.after(HIDE_FOR, lambda: any(letter in self.letters for letter in batch) and self._again())

    def _again(self):
        for _ in range(0, len(self.letters), 10):
            self._poll()


class Host:
    def __init__(self, world):
        self.world = world
        self.health = Health()
        self.has_call_in = False
        self.gathering = 0.0
        self.sound_pass_began = 0.0  # The last that met no fault.
        self.sound_passes = []  # When each began and ended that met no fault, nor any unreadable record.
        self.on_sound_pass = lambda began: None
        self.adapt = lambda ctx: ctx  # Tests replace this to take a safeguard away.
        self.ticking = {"pass", "sweep", "archive"}
        self.cold_starts, self.new_copies = COLD_STARTS, Copies
        self._kept, self._recycling = {}, random.Random(0)
        world.cloud.on_event = self._event
        self._every(TICK, "pass", TIMEOUTS["events"], self._pass)
        self._every(TICK, "sweep", TIMEOUTS["terminations"], terminate.sweep)
        self._every(ARCHIVE_EVERY, "archive", TIMEOUTS["archive"], mover.run)

    def _every(self, period, name, timeout, work):
        kernel, rng = self.world.kernel, self.world.rng

        def fire():
            if name in self.ticking:
                kernel.spawn(name, lambda: self._tolerating(lambda: work(self.context(name))), timeout)
            kernel.after(period + rng.uniform(-1, 1), fire)

        kernel.after(rng.random() * period, fire)

    def _kept_by(self, function):
        if function not in self._kept or self._recycling.random() < self.cold_starts:
            self._kept[function] = KeptTemplates(now := self.world.kernel.now), self.new_copies(now)
        return self._kept[function]

    def context(self, name=None):
        """For an invocation by this queue or timer. With no name it is a command's, which keeps nothing."""
        world = self.world
        templates, copies = self._kept_by(FUNCTIONS.get(name, name)) if name else (None, None)
        return self.adapt(
            Context(
                stack="lab",
                store=world.backend.store,
                queues=world.backend.queues,
                archive=world.backend.archive,
                provider=lambda name: world.other_providers.get(name, world.provider),
                dns=world.faulty_dns,
                now=world.kernel.now,
                token=world.token,
                deadline=world.kernel.deadline,
                tick=TICK,
                gathering=self.gathering,
                sleep=world.kernel.sleep,
                call_in_url="https://call-in.sim.test/" if self.has_call_in else None,
                call_in_key=(lambda: "k" * 40) if self.has_call_in else None,
                kept_templates=templates,
                copies=copies,
            )
        )

    def call_in(self, machine):
        """A machine's call, and the status that it gets. Only a process of the kernel can make it."""
        form = urlencode({"secret": machine.environment[SECRET_VARIABLE], "machine": machine.id})
        status = call_in.answer(self.context(), "POST", form.encode()).status
        if status is HTTPStatus.ACCEPTED:
            machine.called_in_at = machine.called_in_at or self.world.kernel.time
        return status

    def _pass(self, ctx):
        began, struck = ctx.now(), self.world.faults.struck.total()
        self.health = reconcile.run_pass(ctx)
        if not self.health.failures and struck == self.world.faults.struck.total():
            self.sound_pass_began = max(began, self.sound_pass_began)
            if not self.world.set_aside:
                self.sound_passes.append((began, ctx.now()))
                self.on_sound_pass(began)

    def next_sound_pass(self, after):
        """When the first ended that began after this."""
        return next((ended for began, ended in self.sound_passes if began > after), NEVER)

    def _event(self, machine, reclaim_at=None):
        if not self.world.faults.strikes("event lost"):
            now = self.world.kernel.time
            event = MachineEvent(
                sent_at=now, provider=machine.provider, machine=machine.id, reclaim_at=reclaim_at
            )
            self.world.queues["events"].send([messages.encode(event)])

    def deliver(self, queue, batch):
        ctx, decoded = self.context(queue.name), [messages.decode(letter.body) for letter in batch]
        if queue.name == "events":
            errors = []
            if self._tolerating(lambda: errors.extend(reconcile.handle_events(ctx, decoded))):
                return
            for error in errors:
                self.expected(error)
        else:
            handle = create.handle if queue.name == "requests" else terminate.handle
            errors = [self._tolerating(partial(handle, ctx, message)) for message in decoded]
        for letter, error in zip(batch, errors, strict=True):
            if error is None:
                queue.delete(letter)

    def _tolerating(self, work):
        try:
            work()
        except NodetideError as error:
            self.world.kernel.note(f"fails: {error}")
            return error
        return None

    @staticmethod
    def expected(error):
        """The product catches some errors to go on with other work. A bug must not hide among them."""
        if error is not None and not isinstance(error, NodetideError):
            raise Violation(f"bug: {error!r}") from error
