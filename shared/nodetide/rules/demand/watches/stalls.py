"""Jobs that do not start on a template's machines, though the machines have headroom for them.

Each kind of job is watched on each template. A watch begins when a host has headroom for a waiting job. If
the scheduler then looks at the job several times and does not start it, it has passed that host over, and the
host no longer counts as headroom for the kind. Each empty host that is passed over, or that joins with less
than the job needs, is a strike. Two strikes block the template for that kind, and for no other. Jobs that
have outgrown the machines are watched apart from the rest of their kind. The agent's record keeps
what the reports have shown, for up to MOST_STALLS pairs of kind and template.
"""

import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from nodetide.model.agent import Agent, Demand, Stall
from nodetide.model.node import Node
from nodetide.model.record import changed
from nodetide.model.sequences import grouped
from nodetide.model.template import Template
from nodetide.model.words import about, plural
from nodetide.rules.demand.watches.packing import Headroom

THRESHOLD = 2  # Empty machines. One may be at fault by itself.
LOOKS = 3  # At the jobs, by the scheduler. The first may be old, and the second may have begun too early.
WAITS = (6, 24, 96, 144)  # Before each further try, in units of breakerCooldown.
GROWTH = 4  # After a try that has worked, the next is for this many times as many jobs.
MOST_STALLS = 500
OVERSIZED = "+"  # After a kind: those of its jobs that need more than an empty machine has had.

Size = tuple[int, int, int]  # Cores, MB of memory and GPUs.


class OpenHost(NamedTuple):
    """A machine that takes jobs, and what is free on it."""

    node: Node
    free: Headroom


def of(job: Demand, by_kind: Mapping[str, Stall]) -> Stall | None:
    """Of one template's stalls, the one that these jobs come under."""
    oversized = by_kind.get(job.kind + OVERSIZED)
    return oversized if oversized and _exceeds(job, oversized.above) else by_kind.get(job.kind)


def parts(
    jobs: Sequence[Demand], by_kind: Mapping[str, Stall], template: Template, hosts: Sequence[OpenHost]
) -> Iterator[tuple[Demand, Size | None]]:
    """Of one kind: the jobs that fit the machines, and those that do not, with the size that they exceed.

    The smallest of each part speaks for the rest, so that no large one has them all blocked.
    """
    kind = jobs[0].kind
    empty = {_size(host.free) for host in hosts if host.free.empty and _is_current(host, template)}
    known = [size for size in empty if any(_exceeds(job, size) for job in jobs)]
    if (before := by_kind.get(kind + OVERSIZED)) and before.above and before.digest == _digest(template):
        known.append(before.above)
    size = max(known, default=None)
    for is_over, part in grouped(jobs, lambda job: _exceeds(job, size)).items():
        least = min(part, key=lambda job: (job.gpus, job.cores, job.memory_mb, job.seconds, job.oldest))
        whole = changed(least, count=sum(job.count for job in part))
        yield (changed(whole, kind=kind + OVERSIZED), size) if is_over else (whole, None)


def _size(one: Demand | Headroom) -> Size:
    return one.cores, one.memory_mb, one.gpus


def _exceeds(job: Demand, size: Size | None) -> bool:
    return size is not None and any(needs > has for needs, has in zip(_size(job), size, strict=True))


def has_passed_over(stall: Stall, node: Node) -> bool:
    """Whether the scheduler has had this host as it is now, and has not started the jobs there."""
    joined = node.claimed_at
    return joined is not None and max(joined, node.idle_since or 0) <= stall.passed_over_at


def allowed(stall: Stall | None, job: Demand, now: float) -> int:
    """How many of these jobs the stall's template may serve."""
    if stall is None or stall.retry_at is None:
        return job.count
    return max(0, job.count - stall.held) + (stall.allowance if now >= stall.retry_at else 0)


def blocked(stalls: Iterable[Stall]) -> list[Stall]:
    return [stall for stall in stalls if stall.retry_at is not None and stall.held and stall.allowance == 1]


def is_unanswered(stall: Stall, patience: float, now: float) -> bool:
    """Machines have long had room for the jobs, and the scheduler has not been seen to look at them."""
    return stall.since is not None and stall.looks < LOOKS and now - stall.since > patience


def describe(stall: Stall, now: float) -> str:
    left = (stall.retry_at or now) - now
    retry = f"one machine is tried in {about(left)}" if left > 0 else "one machine is being tried"
    return (
        f"{plural(stall.held, 'job')} such as {stall.label} did not start on "
        f'{plural(stall.strikes, "empty machine")} of template "{stall.template}" ({stall.why}), '
        f"so it launches no more for such jobs; {retry}"
    )


def describe_unanswered(stall: Stall, now: float) -> str:
    return (
        f'jobs such as {stall.label} have had room on template "{stall.template}" for '
        f"{about(now - (stall.since or now))}, and the scheduler has not been seen to try them"
    )


def released(agent: Agent, template: str) -> Agent:
    stays = (stall for stall in agent.stalls if stall.template != template or not stall.is_proven)
    return changed(agent, stalls=tuple(stays))


def to_store(reviews: Sequence[Stall], before: Sequence[Stall], keep_for: float, now: float) -> list[Stall]:
    """Those of jobs that have left the queue stay a while, so that one odd report undoes nothing."""
    waiting = {(stall.template, stall.kind) for stall in reviews}
    gone = [
        changed(stall, count=0, held=0, since=None)
        for stall in before
        if (stall.template, stall.kind) not in waiting and now - stall.seen_at < keep_for
    ]
    known = (stall for stall in (*reviews, *gone) if stall.is_proven or stall.since or stall.is_net)
    return sorted(known, key=lambda stall: not stall.strikes)[:MOST_STALLS]


def reviewed(
    before: Stall | None,
    job: Demand,
    template: Template,
    hosts: Sequence[OpenHost],
    stand_ins: Sequence[OpenHost],
    agent: Agent,
    now: float,
) -> Stall:
    """After one more report. `stand_ins` were launched in the template's place, and cannot run the job."""
    stall = _current(before, job, template)
    stall = changed(stall, no_fallback=True, is_proven=True) if stand_ins else stall
    stall = changed(stall, fell_at=now) if job.count < stall.count else stall
    if job.net and job.count != stall.count:  # The scheduler has counted its hosts afresh.
        stall = changed(stall, since=None, passed_over_at=now - agent.interval / 2)
    fitting = [
        host
        for host in hosts
        if host.free.holds(job) and not has_passed_over(stall, host.node) and (host.free.empty or not job.net)
    ]
    if stall.strikes and _has_started(stall, job, hosts, fitting):
        stall = _widened(stall, job, now)
    stall = _hastened(stall, job, template, now)
    held = min(stall.held, job.count) if job.net else job.count
    stall = changed(stall, count=job.count, held=held, label=job.label, seen_at=now)
    looks, stall = stall.looks, _watched(stall, job, fitting, agent, now)
    if stall.since and _has_waited_enough(stall, looks, now - stall.since, template):
        by = (stall.since + now) / 2  # Machines of one launch join at different times.
        empty = [host for host in fitting if _is_idle_by(host, by) and _is_current(host, template)]
        stall = changed(stall, passed_over_at=by, since=None, is_proven=True)
        stall = changed(stall, rivals=0 if job.refused else job.rivals) if empty else stall
        return _with_strikes(stall, len(empty), job.why_waiting, template, now)
    lacks = [why for host in hosts if _is_new(host, stall) and (why := _lack(host, job, template))]
    return _with_strikes(stall, len(lacks), lacks[0], template, now) if lacks else stall


def _digest(template: Template) -> int:
    return zlib.crc32(repr((template.revision, sorted(template.attributes.items()))).encode())


def _current(before: Stall | None, job: Demand, template: Template) -> Stall:
    """Pushing a changed template is the usual repair, so it starts afresh."""
    digest = _digest(template)
    fresh = Stall(template=template.name, kind=job.kind, digest=digest, is_net=job.net)
    if before is None or before.digest == digest:
        return before or fresh
    return changed(fresh, passed_over_at=before.passed_over_at, is_proven=before.is_proven)


def _has_started(stall: Stall, job: Demand, hosts: Sequence[OpenHost], fitting: Sequence[OpenHost]) -> bool:
    """Whether the jobs that have left the queue seem to have gone to a machine that came as a new try."""
    tried_from = stall.struck_at if stall.retry_at is None else stall.retry_at
    tried = [host for host in hosts if min(host.node.claimed_at or 0, stall.fell_at) > tried_from]
    if job.net:  # A job for several machines leaves each idle until it has them all.
        return bool(tried)
    return any(not host.free.empty for host in tried) and not any(host.free.empty for host in fitting)


def _widened(stall: Stall, job: Demand, now: float) -> Stall:
    """Tries grow by steps, since a limit that has let one job start may hold back the rest."""
    if stall.retry_at is None or stall.allowance * GROWTH >= job.count:
        return changed(stall, strikes=0, tries=0, retry_at=None, allowance=1)
    return changed(stall, tries=0, retry_at=now, allowance=stall.allowance * GROWTH)


def _hastened(stall: Stall, job: Demand, template: Template, now: float) -> Stall:
    """The next try comes early once a limit that the jobs share has had room for a while."""
    if stall.retry_at is None or now >= stall.retry_at or job.rivals >= stall.rivals:
        return changed(stall, eased_since=None)
    if now - (since := stall.eased_since or now) < template.policy.settle_time:
        return changed(stall, eased_since=since)
    return changed(stall, eased_since=None, retry_at=now)


def _watched(stall: Stall, job: Demand, fitting: Sequence[OpenHost], agent: Agent, now: float) -> Stall:
    """The watch goes on while one job and one host wait for each other, and no empty host is filled."""
    if not fitting:
        return changed(stall, since=None)
    empty = sum(host.free.empty for host in fitting)
    if (
        stall.since is not None
        and stall.since >= agent.unbroken_since
        and job.oldest <= stall.newest
        and empty >= stall.empty
        and any(host.node.id == stall.node or _is_idle_by(host, stall.since) for host in fitting)
    ):
        has_looked = job.looked_at is None or job.looked_at > stall.looked_at
        looked_at = max(stall.looked_at, job.looked_at or 0)
        return changed(stall, looks=stall.looks + has_looked, looked_at=looked_at)
    first = min(fitting, key=lambda host: host.node.idle_since or now + 1).node.id
    return changed(
        stall, since=now, node=first, empty=empty, newest=job.newest, looks=0, looked_at=job.looked_at or 0
    )


def _has_waited_enough(stall: Stall, looks_before: int, waited: float, template: Template) -> bool:
    """Only a scheduler that has just looked at the jobs again is known to be at work."""
    return stall.looks > max(looks_before, LOOKS - 1) and waited >= template.policy.settle_time


def _is_idle_by(host: OpenHost, then: float) -> bool:
    return host.node.idle_since is not None and host.node.idle_since <= then


def _is_current(host: OpenHost, template: Template) -> bool:
    return host.node.purpose.revision == template.revision


def _is_new(host: OpenHost, stall: Stall) -> bool:
    return host.free.empty and (host.node.claimed_at or 0) > stall.struck_at


def _lack(host: OpenHost, job: Demand, template: Template) -> str:
    """What an empty machine has less of than the job needs and the template promised."""
    if not _is_current(host, template):
        return ""
    free, node = host.free, host.node
    for has, needs, words in (
        (free.cores, job.cores, "cores"),
        (free.memory_mb, job.memory_mb, "MB of memory"),
        (free.gpus, job.gpus, "GPUs"),
    ):
        if has < needs:
            return f"they need {needs} {words}, and its machines have {has}"
    if node.machine.ends_at is None or node.claimed_at is None:
        return ""
    life = node.machine.ends_at - node.claimed_at
    if free.seconds < job.seconds and life - template.policy.settle_time < job.seconds:
        return f"they may run for {about(job.seconds)}, and its machines join with {about(life)} left"
    return ""


def _with_strikes(stall: Stall, machines: int, why: str, template: Template, now: float) -> Stall:
    if not machines:
        return stall
    stall = changed(stall, strikes=stall.strikes + machines, struck_at=now, why=why, is_proven=True)
    if stall.strikes < THRESHOLD:
        return stall
    tries = stall.tries + (stall.retry_at is None or now >= stall.retry_at)
    wait = WAITS[min(tries, len(WAITS)) - 1] * template.policy.breaker_cooldown
    return changed(stall, held=stall.count, tries=tries, retry_at=now + wait, allowance=1)
