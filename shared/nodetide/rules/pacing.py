"""Keeping within a provider's token buckets, and backing off."""

from nodetide.model.machine import Rate
from nodetide.model.pool import Bucket, Cluster
from nodetide.model.record import changed

FIRST_BACKOFF = 2.0
LONGEST_BACKOFF = 60.0
RESERVE = 100  # Tokens that large jobs leave, so that a small one behind them need not wait.


def backoff(failures: int, longest: float = LONGEST_BACKOFF) -> float:
    return min(longest, FIRST_BACKOFF * 2.0 ** min(max(failures - 1, 0), 10))


def look_again(waiting_since: float, now: float) -> float:
    """When to check on something that may change at any moment: soon at first, then less often."""
    return now + min(LONGEST_BACKOFF, max(FIRST_BACKOFF, (now - waiting_since) / 2))


def launches(provider: str) -> str:
    return f"{provider}/launch"


def terminations(provider: str) -> str:
    return f"{provider}/terminate"


def tokens(cluster: Cluster, bucket: str, rate: Rate, now: float) -> float:
    level = cluster.buckets.get(bucket)
    if level is None:
        return rate.burst
    return min(rate.burst, level.tokens + max(0.0, now - level.at) * rate.per_second)


def spent(cluster: Cluster, bucket: str, rate: Rate, count: int, now: float) -> Cluster:
    level = Bucket(tokens=tokens(cluster, bucket, rate, now) - count, at=now)
    return changed(cluster, buckets={**cluster.buckets, bucket: level})


def refunded(cluster: Cluster, bucket: str, count: int) -> Cluster:
    level = cluster.buckets.get(bucket)
    if level is None or count <= 0:
        return cluster
    return changed(cluster, buckets={**cluster.buckets, bucket: changed(level, tokens=level.tokens + count)})


def _reserve(rate: Rate) -> int:
    return min(RESERVE, rate.burst // 10)


def launch_delay(level: float, rate: Rate, machines: int, served: int) -> float:
    """How long a call must wait, for a request that has `served` machines already."""
    needed = min(rate.burst, machines + (_reserve(rate) if served >= _reserve(rate) else 0))
    return max(0.0, needed - level) / rate.per_second


def affordable(level: float, rate: Rate, machines: int) -> int:
    """How many of these machines can be ended now."""
    if machines <= min(level, _reserve(rate)):
        return machines
    return min(machines, max(0, int(level) - _reserve(rate)))
