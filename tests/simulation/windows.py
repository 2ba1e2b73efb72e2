"""Spares, and daily windows that open at a moment of the virtual clock."""

import random
from datetime import UTC, datetime

from nodetide.model.record import changed
from nodetide.model.schedule import NO_CAP, CronWindow
from nodetide.model.spares import AUTO
from nodetide.model.template import DAY, HOUR, MINUTE
from nodetide.templates.policy import with_auto_timeout
from nodetide.templates.schedule import WINDOW_KEYS


def window(opens_at, minutes, **overrides):
    """It opens each day, at the start of that moment's minute."""
    at = datetime.fromtimestamp(opens_at, UTC)
    start, starts = WINDOW_KEYS["start"].form.read(f"{at.minute} {at.hour} * * *", "start")
    return CronWindow(start=start, starts=starts, duration=minutes * MINUTE, zone="UTC", **overrides)


def in_force(template, key, at):
    """The judge's own reading of such windows: "max_units", "min_units" or "spare" at that moment."""
    found = template.max_units if key == "max_units" else getattr(template.policy, key)
    for one in template.policy.schedule:
        minute, hour, *_ = one.start.split()
        is_open = (at - int(hour) * HOUR - int(minute) * MINUTE) % DAY < one.duration
        if is_open and (value := getattr(one, key)) is not None:
            found = None if value == NO_CAP else value
    return found


def caps_between(template, since, until):
    if not template.policy.schedule:
        return [template.max_units]
    minutes = range(int(max(since, until - DAY) // MINUTE), int(until // MINUTE) + 1)
    return [in_force(template, "max_units", minute * MINUTE) for minute in minutes]


class Drawer:
    """Gives some seeds' templates spares and windows. It draws apart, so the other seeds do as they would."""

    def __init__(self, world, seed):
        self._world, self._rng = world, random.Random(f"windows {seed}")
        self.features = {name for name in ("spares", "schedules") if self._rng.random() < 0.3}

    def applied(self, template, has_agent):
        rng, policy = self._rng, template.policy
        if "spares" in self.features and has_agent:
            policy = changed(policy, spare=rng.choice((0, 1, 2, AUTO)))
        if "schedules" in self.features:
            policy = changed(policy, schedule=tuple(self._window() for _ in range(rng.randint(1, 3))))
        return changed(template, policy=with_auto_timeout(policy) if rng.random() < 0.5 else policy)

    def _window(self):
        rng, choices = self._rng, [{"min_units": 2}, {"min_units": 0}, {"spare": 1}, {"spare": AUTO}]
        if not self._world.calm:  # There every request must be served whole.
            choices += [{"max_units": cap} for cap in (0, 1, 2, 4, 30, NO_CAP)]
        opens_at = self._world.kernel.time + rng.randint(-2, 8) * MINUTE
        return window(opens_at, rng.choice((2, 4, 8, 15)), **rng.choice(choices) | rng.choice(choices))
