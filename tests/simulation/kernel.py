"""A virtual clock, and processes that run one at a time and can be interrupted at any port call."""

import heapq
import itertools

from greenlet import getcurrent, greenlet

EPOCH = 1_800_000_000.0
NEVER = float("inf")


class Killed(BaseException):
    """The process is gone. No `except Exception` in the product can outlive this."""


class Violation(BaseException):
    """A promise was broken. The text starts with its number."""


class Kernel:
    def __init__(self, tracing=False, start=EPOCH):
        self.time = self.start = start
        self.trace = [] if tracing else None
        self.name = "world"  # Of the running process, as is `deadline`.
        self.deadline = NEVER
        self._agenda = []
        self._order = itertools.count()
        self._limit = start
        self._hub = None
        self._idle = []  # Greenlets whose process has ended. A new one costs more than most processes do.

    def now(self):
        return self.time

    @property
    def began(self):
        """When the running process did. It has read nothing before then."""
        return getattr(getcurrent(), "began", self.time)

    @property
    def process(self):
        """What tells the running process from every other."""
        return getattr(getcurrent(), "process", None)

    def note(self, *parts):
        if self.trace is not None:
            text = " ".join(map(str, parts))
            self.trace.append(f"{self.time - self.start:9.2f}  {self.name:<20} {text}")

    def after(self, seconds, action):
        """Run a plain function later. It must not sleep."""
        heapq.heappush(self._agenda, (self.time + seconds, next(self._order), action))

    def spawn(self, name, body, timeout=NEVER):
        def run():
            self.name, self.deadline, own = name, self.time + timeout, getcurrent()
            own.process, own.began, own.gr_context = run, self.time, None
            try:
                body()
            except Killed:
                self.note("dies")

        self.after(0, lambda: (self._idle.pop() if self._idle else greenlet(self._serve)).switch(run))

    def _serve(self, run):
        while True:
            run()
            self._idle.append(getcurrent())
            run = self._hub.switch()

    def sleep(self, seconds):
        if (wake := self.time + seconds) > self.deadline:
            wake = self.deadline
        if wake > self._limit or (self._agenda and self._agenda[0][0] <= wake):
            name, deadline = self.name, self.deadline
            heapq.heappush(self._agenda, (wake, next(self._order), getcurrent().switch))
            self._hub.switch()
            self.name, self.deadline = name, deadline
        self.time = wake
        if wake >= self.deadline:
            raise Killed

    def wait(self, seconds):
        """Let time pass, from inside a process or from the test itself."""
        (self.sleep if getcurrent().parent else self.run)(seconds)

    def run(self, seconds):
        self._hub, self._limit = getcurrent(), self.time + seconds
        while self._agenda and self._agenda[0][0] <= self._limit:
            self.time, _, action = heapq.heappop(self._agenda)
            self.name, self.deadline = "world", NEVER
            action()
        self.time, self.name, self.deadline = self._limit, "world", NEVER

    def close(self):
        """End the sleeping processes. The collector cannot free what a suspended greenlet holds."""
        self.trace, agenda, self._agenda = None, self._agenda, []
        for _, _, action in agenda:
            if isinstance(process := getattr(action, "__self__", None), greenlet):
                process.throw()
        while self._idle:
            self._idle.pop().throw()
