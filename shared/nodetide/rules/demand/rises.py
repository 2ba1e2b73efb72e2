"""How `spare: auto` learns: spares should cover the rise in demand that comes while a machine boots.

A rise is how far demand stands above its lowest point within one boot time. The largest rise of each slice
of time is kept for two hours, and the spares are twice the mean of those, without the largest. So one burst
buys no spares, and a quiet cluster falls to none. Any other buys about ten idle minutes for each of its
machines, where the default idleTimeout would have spent fifteen after their jobs. Demand is taken to have
stood still between two calls, however far apart.
"""

from nodetide.model.spares import Rises

USUAL_BOOT = 300  # Until one has been measured.
SLICE = 300
SLICES = 24
MARGIN = 2
MOST_LOWS = 10


def learned(before: Rises, level: int, boot: float, now: float) -> Rises:
    """`level` is the machines that running and waiting jobs need now."""
    lows = [(low, left) for low, left in before.lows if low < level and now - left < boot]
    # A low that follows another closely adds little, and would let the memory grow.
    if before.level < level and not (lows and now - lows[-1][1] < boot / MOST_LOWS):
        lows.append((before.level, int(now)))
    number = max(before.slice, int(now // SLICE))
    peaks = [*[0] * min(SLICES, number - before.slice), *before.peaks][:SLICES] or [0]
    if before.level < level:
        peaks[0] = max(peaks[0], level - lows[0][0])
    while peaks and not peaks[-1]:
        peaks.pop()
    return Rises(level=level, lows=tuple(lows[:MOST_LOWS]), peaks=tuple(peaks), slice=number if peaks else 0)


def spares(rises: Rises) -> int:
    return round(MARGIN * (sum(rises.peaks) - max(rises.peaks, default=0)) / (SLICES - 1))
