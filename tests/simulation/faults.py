"""Which faults a seed has, and how they strike a port call."""

from collections import Counter

from nodetide.model.errors import Conflict, Unavailable
from nodetide.model.machine import Launched, Refusal, RefusalKind, Refused
from nodetide.model.record import Record
from tests.simulation.kernel import Killed

# The usual chance of each fault, at each opportunity.
CALL_FAULTS = {
    "dies before a call": 0.002,
    "dies after a call": 0.002,
    "stalls": 0.004,
    "throttled": 0.005,
    "reply lost": 0.005,
    "torn read": 0.02,
}
FAULTS = CALL_FAULTS | {
    "message late": 0.1,
    "claim overtaken": 0.3,
    "message doubled": 0.1,
    "message dead-lettered": 0.03,
    "message redelivered after archival": 0.3,
    "events queue stuck": 0.02,
    "events queue never empty": 0.5,
    "event lost": 0.3,
    "partial launch": 0.15,
    "sold out": 0.3,
    "sold out late": 0.1,
    "type withdrawn": 0.1,
    "image deregistered": 0.03,
    "quota": 0.05,
    "listing lags": 0.2,
    "listing fails midway": 0.08,
    "listing silently short": 0.08,
    "listing lacks fields": 0.05,
    "shown slowly": 0.2,
    "cloud goes blind": 0.3,
    "shown only after settleTime": 0.1,
    "never boots": 0.08,
    "machine dies": 0.1,
    "machine breaks": 0.1,
    "machine stops": 0.05,
    "machine reclaimed": 0.25,
    "cannot be terminated": 0.05,
    "half a pool breaks": 0.3,
    "address reused": 1.0,
    "stranger's machine": 0.7,
    "scheduler stops asking": 0.2,
    "scheduler goes down": 0.3,
    "scheduler's list is short": 0.1,
    "scheduler forgets a host": 0.04,
    "skewed clock": 0.7,
    "table lost": 0.15,
    "agent goes down": 0.05,
    "agent stalls in a task": 0.05,
    "agent stalls in a command": 0.1,
    "head node goes down": 0.03,
    "machine never joins": 0.08,
    "image never joins": 0.02,
    "image is rejected": 0.02,
    "image fails a boot step": 0.03,
    "job never leaves its host": 0.03,
    "daemon dies": 0.02,
    "host dropped": 0.02,
    "host renamed": 0.02,
    "host not understood": 0.02,
    "machine restarted by somebody": 0.02,
    "suspend late": 0.3,
    "suspend never runs": 0.2,
    "account unread": 0.1,
    "operator pauses": 0.15,
    "operator keeps a machine": 0.1,
    "operator returns a machine": 0.1,
    "operator edits a template": 0.08,
    "operator renames a template": 0.04,
    "new image": 0.5,
    "new image is bad": 0.3,
    "rollback": 0.2,
    "operator retires a machine": 0.25,
    "operator retires the outdated": 0.3,
    "machine comes back": 0.4,
    "machine impaired": 0.05,
    "check fails under load": 0.2,
    "machine retired": 0.1,
    "spot machines evicted": 0.08,
    "zone out": 0.05,
    "machine never calls in": 0.08,
    "boot step fails": 0.1,
    "application hidden": 0.05,
    "long site queue": 0.2,
    "provider down": 0.05,
    "tags copied": 0.06,
    "queue counts lag": 0.5,
    "record unreadable": 0.2,
    "scheduler returns another's machine": 0.05,
    "scheduler's host poses as an administrator": 0.05,
    "daemon comes back": 0.5,
    "host cut off": 0.02,
    "job never starts": 0.1,
    "negotiator down": 0.02,
    "host cordoned by the site": 0.02,
    "scheduler keeps a host": 0.01,
}
# Calls that change the cloud are few, and are where the promises are most at risk.
RISKY = {"launch": 25, "start": 25, "stop": 25, "terminate": 10, "put": 25, "write": 2, "send": 2}


class Faults:
    """Each seed turns on its own subset, so that some faults meet without the others hiding them."""

    def __init__(self, rng, kernel, rates=None):
        self.rng, self.kernel = rng, kernel
        self.rates = self._draw() if rates is None else dict(rates)
        self.struck = Counter()
        self.pace = rng.choice((0.02, 0.02, 0.1, 0.4)) if self.rates else 0.02  # Of a port call, in seconds.
        self.call_rate = sum(self.rates.get(name, 0) for name in CALL_FAULTS)

    def _draw(self):
        share = self.rng.choice((0, 0.15, 0.3, 0.3, 0.5, 0.5, 0.7, 0.7, 1, 1))
        picked = [name for name in FAULTS if self.rng.random() < share]
        return {name: FAULTS[name] * self.rng.choice((0.5, 1, 1, 2)) for name in picked}

    def stop(self):
        self.rates, self.call_rate, self.pace = {}, 0, 0.02

    def strikes(self, name):
        if name in self.rates and self.rng.random() < self.rates[name]:
            self.count(name)
            return True
        return False

    def count(self, name):
        self.struck[name] += 1
        self.kernel.note(f"FAULT: {name}")

    def of_call(self, weight):
        if (draw := self.rng.random() / weight) >= self.call_rate:
            return None
        for name in CALL_FAULTS:
            if (draw := draw - self.rates.get(name, 0)) < 0:
                return name
        return None


class Faulty:
    """A port as a process meets it: each call takes time, lets others run, and may go wrong."""

    def __init__(self, port, label, faults):
        self._port, self._label, self._faults = port, label, faults

    def __getattr__(self, name):
        found = getattr(self._port, name)
        if callable(found) and name != "prepare":
            found = self._gated(name, found)
        setattr(self, name, found)
        return found

    def _gated(self, name, method):
        faults, kernel, weight = self._faults, self._faults.kernel, RISKY.get(name, 1)
        chance = faults.rng.random

        def traced(*arguments, **options):
            arguments = [list(a) if hasattr(a, "__next__") else a for a in arguments]
            text = f"{self._label}.{name}({_brief([*arguments, *options.items()])})"
            try:
                result = method(*arguments, **options)
            except Exception as error:
                kernel.note(f"{text} raises {error!r}")
                raise
            kernel.note(text if result is None else f"{text} -> {_brief(result)}")
            return result

        act = method if kernel.trace is None else traced

        def call(*arguments, **options):
            kernel.sleep(chance() * faults.pace)
            if not faults.call_rate or (fault := faults.of_call(weight)) is None:
                return act(*arguments, **options)
            return self._struck(fault, name, lambda: act(*arguments, **options))

        return call

    def _struck(self, fault, name, act):
        faults, kernel = self._faults, self._faults.kernel
        if fault == "torn read" and (self._label, name) != ("store", "list"):
            return act()
        faults.count(fault)
        if fault == "dies before a call":
            raise Killed
        if fault == "throttled":
            return _throttled(name)
        stall = faults.rng.random() ** 2 * 120 if fault == "stalls" else 0
        if stall and faults.rng.random() < 0.5:
            kernel.sleep(stall)
            return act()
        result = act()
        if fault == "dies after a call":
            raise Killed
        if fault == "reply lost":
            # The SDK repeats a write whose reply it lost, and meets its own first try.
            raise (
                Conflict("repeated") if name == "write" and faults.rng.random() < 0.5 else Unavailable("500")
            )
        if fault == "torn read" and result:
            kernel.sleep(faults.rng.random() * 3)
            page_end = faults.rng.choice(result).id
            return [r for r in result if r.id <= page_end] + [r for r in act() if r.id > page_end]
        kernel.sleep(stall)
        return result


def _throttled(name):
    refusal = Refusal(kind=RefusalKind.TRANSIENT, message="RequestLimitExceeded")
    if name == "launch":
        return Launched(refusals=(refusal,))
    raise Refused(refusal) if name in ("start", "stop", "terminate", "choices") else Unavailable("throttled")


def _brief(value):
    if isinstance(value, type):
        return value.kind
    if hasattr(value, "__next__") or callable(value):  # Its repr holds an address, which differs in each run.
        return "..."
    if isinstance(value, Record):
        names = ("state", "reason", "drain", "keep_alive", "used", "held", "calls", "ended_at", "message")
        facts = [f"{name}={fact}" for name in names if (fact := getattr(value, name, None))]
        return f"<{' '.join([value.kind, value.id, *facts])}>"
    if isinstance(value, Launched):
        return _brief([*value.machines, *(refusal.message for refusal in value.refusals)])
    if isinstance(value, dict):
        return value["token"][:8] if "token" in value else _brief(list(value.values()))
    if isinstance(value, list | tuple):
        return ", ".join(_brief(item) for item in value)
    return (
        f"{value.id}:{value.state}"
        if hasattr(value, "machine_type") and hasattr(value, "id")
        else str(value)[:200]
    )
