"""A spare is a ready, idle machine that is kept ahead of demand."""

from nodetide.model.record import Value

AUTO = "auto"
AUTO_IDLE_TIMEOUT = 60.0


class Rises(Value, frozen=True, kw_only=True):
    """What `spare: auto` remembers of one template. rules/demand/rises.py owns it."""

    level: int = 0  # Demand in machines, as last seen.
    lows: tuple[tuple[int, int], ...] = ()  # Lower levels within one boot time, each with when it was left.
    peaks: tuple[int, ...] = ()  # The largest rise in each slice of time, the newest first.
    slice: int = 0  # The number of the newest.


class Spares(Value, frozen=True, kw_only=True):
    """Of one template under one scheduler, as of its last report. The counts are in machines."""

    wanted: int = 0
    allowed: int = 0  # Those of them that the limits and other templates' jobs leave room for.
    ready: int = 0
    last: tuple[float, str] | None = None  # Of those, the last to go idle: since when, and its node's id.
    why: str = ""  # What allows no more.
    since: float = 0.0  # Since when any have been allowed.
    boot: int = 0  # Seconds from a launch until a host joins, as measured for `auto`.
    timed: str = ""  # The node whose boot is being measured.
    rises: Rises = Rises()
