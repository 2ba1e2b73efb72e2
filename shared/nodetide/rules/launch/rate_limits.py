"""Keeping within a provider's token buckets, and backing off."""

import math
import random
from collections.abc import Container, Iterable, Sequence

from nodetide.model.machine import Rate
from nodetide.model.pool import Bucket, Cluster
from nodetide.model.record import changed
from nodetide.model.request import Attempt
from nodetide.model.template import LaunchRate

FIRST_BACKOFF = 2.0
LONGEST_BACKOFF = 60.0
RESERVE = 100  # Tokens that large jobs leave, so that a small one behind them need not wait.
LONGEST_TURN = 4.0  # A function sleeps this long for its turn to call. A longer wait is stored.
USUAL = LaunchRate(burst=1000, per_second=2.0)  # EC2's. No other cloud that can serve Slurm is slower.
CONFLICT_PAUSES = (4.0, 16.0)
MOST_HOPS = 10  # Lambda's own loop detection is off, so this is what ends a chain of follow-ups.


class RateWithCalls(Rate, frozen=True, kw_only=True):
    """The rate of a cloud that counts launch calls as well as machines."""

    calls: Rate


def as_set(usual: Rate, given: LaunchRate | None) -> Rate:
    """A provider's rate under its launchRate. A call takes half the bucket at most, or it would overflow."""
    if given is None:
        return usual
    batch = min(usual.batch, max(1, given.burst // 2))
    return changed(usual, batch=batch, burst=given.burst, per_second=given.per_second)


def longest_pacing(machines: int, given: Iterable[LaunchRate]) -> float:
    """Seconds until the last of so many is launched. A raised rate is not relied on: calls have one too."""
    return max(max(0, machines - rate.burst) / rate.per_second for rate in (USUAL, *given))


def backoff(failures: int, longest: float = LONGEST_BACKOFF) -> float:
    return min(longest, FIRST_BACKOFF * 2.0 ** min(max(failures - 1, 0), 10))


def _scattered(longest: float, now: float) -> float:
    """A share of `longest` that differs between rivals, since no two read the same microsecond."""
    return random.Random(now).uniform(0, longest)


def conflict_pause(conflicts: int, now: float) -> float:
    """After this many conflicts in a row. It grows steeply, because a second one means a crowd."""
    return _scattered(CONFLICT_PAUSES[min(conflicts, len(CONFLICT_PAUSES)) - 1], now)


def look_again(waiting_since: float, now: float) -> float:
    """When to check on something that may change at any moment: soon at first, then less often."""
    return now + min(LONGEST_BACKOFF, max(FIRST_BACKOFF, (now - waiting_since) / 2))


def left_to_pass(wait: float, hops: int, tick: float) -> bool:
    """Whether a chain of follow-ups ends here, for a pass to start the next.

    A pass comes in time for a long wait, which leaves a whole chain for the short ones that may follow.
    """
    return hops >= MOST_HOPS or math.ceil(wait) >= tick


def keeps_pace(attempts: Sequence[Attempt], rates: Container[str], now: float, tick: float) -> bool:
    """Whether a request has just got machines under a launchRate. Its chain of follow-ups then goes on.

    Such a bucket may be full long before the next pass, and the request's count bounds the chain.
    """
    answered = (one for one in attempts[-1:] if one.gave and not one.open)
    return any(one.provider in rates and now - one.created_at < tick for one in answered)


def launches(provider: str) -> str:
    return f"{provider}/launch"


def _calls(provider: str) -> str:
    return f"{provider}/launch-calls"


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


def launched(cluster: Cluster, provider: str, rate: Rate, machines: int, now: float) -> Cluster:
    """The cluster after a launch call was admitted. The calls that wait for their turns are a debt."""
    cluster = spent(cluster, launches(provider), rate, machines, now)
    return (
        spent(cluster, _calls(provider), rate.calls, 1, now) if isinstance(rate, RateWithCalls) else cluster
    )


def call_delay(cluster: Cluster, provider: str, rate: Rate, now: float) -> float:
    """How long it is until the next launch call's turn."""
    if not isinstance(rate, RateWithCalls):
        return 0.0
    return max(0.0, 1 - tokens(cluster, _calls(provider), rate.calls, now)) / rate.calls.per_second


def after_the_crowd(now: float) -> float:
    """When to ask for a turn again. Nobody knows how many others wait, so all spread out."""
    return now + LONGEST_TURN + _scattered(LONGEST_BACKOFF / 2, now)


def after_a_full_house(waiting_since: float, now: float) -> float:
    """When to ask for a seat again. Those who have waited long are many, so they spread out further."""
    return now + FIRST_BACKOFF + _scattered(min(LONGEST_BACKOFF / 2, now - waiting_since), now)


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
    count = min(machines, max(0, int(level) - _reserve(rate)))
    return count if count >= _worth_a_call(rate, machines) else 0


def _worth_a_call(rate: Rate, machines: int) -> int:
    """A few at a time would end them no sooner, and take many calls."""
    return min(machines, rate.batch, (rate.burst - _reserve(rate)) * 3 // 4)


def ending_delay(level: float, rate: Rate, machines: int) -> float:
    """How long it is until a call for these machines is affordable, and leaves the reserve."""
    return max(0.0, _worth_a_call(rate, machines) + _reserve(rate) - level) / rate.per_second
