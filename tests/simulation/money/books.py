"""The judge's own books: what each machine has cost, at the least and at the most.

A machine costs what the cloud did with it. The stack cannot charge for what it has not seen, so the two
figures differ just while the table shows the machine otherwise, or a price has changed and no sound pass
has run since. No charge, count or rule of the product's is read.
"""

import bisect
from dataclasses import dataclass, field
from itertools import groupby, pairwise
from typing import NamedTuple

from nodetide.model.machine import MachineState, Tag
from nodetide.model.node import NodeState
from nodetide.model.template import HOUR
from tests.simulation.cloud import GONE, LONGEST_LAG
from tests.simulation.kernel import NEVER
from tests.simulation.oracle import STALL

RUNS, IS_STOPPED, IS_FREE = "runs", "is stopped", "is free"
ROUNDING = 0.5  # A charge begins at a whole second.


class Range(NamedTuple):
    least: float = 0.0
    most: float = 0.0

    def __add__(self, other):
        return Range(self.least + other.least, self.most + other.most)

    def holds(self, amount, rounding=1e-4):
        return self.least - rounding <= amount <= self.most + rounding

    def __str__(self):
        return f"{self.least:.2f} to {self.most:.2f}"


def billing(shown):
    """As on EC2, from its launch until it begins to stop or to end."""
    if shown.state in GONE or shown.queued:
        return IS_FREE
    return IS_STOPPED if shown.state in (MachineState.STOPPING, MachineState.STOPPED) else RUNS


@dataclass
class Shown:
    """What the table has shown of a machine. It begins when its writer did, which may have stalled."""

    billings: frozenset
    is_in_use: bool
    since: float
    stored_at: float
    until: float = NEVER


@dataclass
class Entry:
    machine: object
    admitted_at: float  # When the function that admitted its launch began.
    started_at: float  # By us, the last time.
    offered: tuple  # The choices of its launch.
    accounts: set  # Of the requests that it has served.
    placed: set = field(default_factory=set)  # The accounts of jobs that were given its host to wait for.
    recorded_at: float = NEVER
    guessed_at: float | None = None  # When the table last lacked its type or its zone.
    shown: list = field(default_factory=list)
    stored_at: list = field(default_factory=list)  # When the table learned of each of its starts.
    basis: tuple = ()  # What its spans were worked out from.
    spans: tuple = ()  # Of billings and of prices.
    steps: tuple = ()  # Times; and from each on its rate, and if it ran.


class Books:
    def __init__(self, world, tariffs):
        self.world, self.kernel, self.tariffs = world, world.kernel, tariffs
        self.entries = {}  # By node id.

    def started(self, machine, account, admitted_at, offered):
        now = self.kernel.time
        entry = self.entries.setdefault(machine.node_id, Entry(machine, admitted_at, now, offered, set()))
        entry.started_at = now
        entry.accounts.add(account)

    def stored(self, node, began):
        if (entry := self.entries.get(node.id)) is None:
            return
        now, last = self.kernel.time, (entry.shown or [None])[-1]
        entry.recorded_at = min(entry.recorded_at, now)
        if len(entry.stored_at) <= max(0, node.generation):
            entry.stored_at.append(now)
        if node.generation > 0:
            entry.accounts.add(node.purpose.account)  # A restart changes hands before the cloud is called.
        is_in_use = node.state not in (NodeState.STOPPED, NodeState.TERMINATED)
        new = Shown(_billings(node, last), is_in_use, began, now)
        if last is None and node.machine.state not in GONE:  # One look cannot tell what came before it.
            new.since = 0.0
        if node.reason == "refused" and self.world.oracle.looks_refused(entry.machine):
            new.since = 0.0
        if node.state is not NodeState.TERMINATED and node.machine.state not in GONE:
            read = new.billings & {billing(node.machine)}
            new.since = min(new.since, _outdated_at(entry.machine, read, began))
        if not (node.machine.type and node.machine.zone):
            entry.guessed_at = now
        if node.state is NodeState.TERMINATED and node.machine.missing_since:
            new.since = min(began, node.machine.missing_since)
        if last is None or (last.billings, last.is_in_use) != (new.billings, new.is_in_use):
            if last:
                last.until = now
            entry.shown.append(new)

    def note_placed(self, job, hosts):
        for entry in self.entries.values() if hosts else ():
            node = self.world.node_of(entry.machine)
            if node and node.ended_at is None and any(node.power.name == host.id for host in hosts):
                entry.placed.add(job.account or "default")

    def cost(self, entry, since, until):
        least, most = _integral(*self._steps(entry)[:2], since, until)
        return Range(least / HOUR if entry.shown else 0.0, most / HOUR)

    def running_time(self, entry, since, until):
        times, _, runs = self._steps(entry)
        return _integral(times, runs, since, until)

    def price_spread(self, entry):
        prices = [
            rates.running or 0.0 for *_, rates in self.tariffs.changes(entry.machine, entry.admitted_at)
        ]
        return max(prices) - min(prices)

    def rate(self, entry, since, until):
        """The lowest and the highest that it may have been charged for an hour between the two."""
        times, rates, _ = self._steps(entry)
        during = rates[max(0, bisect.bisect_right(times, since) - 1) : bisect.bisect_right(times, until)]
        return Range(min(r.least for r in during), max(r.most for r in during)) if during else Range()

    def reserved(self, entry, since):
        """The most that may have been kept for it since then. One that waits or ends is not yet let go of."""
        node = self.world.node_of(entry.machine)
        if entry.shown and (node is None or (node.ended_at or NEVER) < since - STALL):
            return 0.0
        return max(amount for *_, known in self._prices(entry) for amount in known[0])

    def was_in_use(self, entry, since):
        """Whether it has surely counted against its account's caps from then until now."""
        story = entry.machine.story
        first = max((n for n, (at, _) in enumerate(story) if at <= since), default=0)
        is_alive = all(billing(shown) == RUNS or shown.queued for _, shown in story[first:])
        return is_alive and all(one.is_in_use for one in entry.shown if one.until > since)

    def is_settled(self, entry):
        """Whether the table has all that the cloud has done with it, and each hour so far has a price."""
        machine, node = entry.machine, self.world.node_of(entry.machine)
        if not (node and entry.shown) or machine.refused or node.machine.missing_since:
            return False
        last, changed_at = entry.shown[-1], _last_change(machine)
        is_seen = last.billings == {billing(machine.story[-1][1])} and changed_at <= last.stored_at
        return is_seen and not any(None in one[2] for one in self.tariffs.changes(machine, entry.admitted_at))

    def payers(self, entry):
        """Every account that it may ever have been booked to. The site's is the empty one."""
        cluster = self.world.clusters.get(entry.machine.tags[Tag.OWNER])
        if cluster is None:
            return entry.accounts
        jobs = {stay.job.account or "default" for stay in self.stays(entry)}
        return jobs | {"" if account == "default" else account for account in entry.accounts}

    def holders(self, entry):
        """Every account whose caps and reserve it may ever have counted against."""
        return entry.accounts | self.payers(entry) | entry.placed

    def stays(self, entry):
        cluster = self.world.clusters.get(entry.machine.tags[Tag.OWNER])
        return [one for one in cluster.batch.job_log.stays if one.machine is entry.machine] if cluster else []

    def _steps(self, entry):
        machine, told = entry.machine, self.tariffs.told[entry.machine.template]
        passes = len(self.world.host.sound_passes) if len(told) > 1 or entry.guessed_at else 0
        basis = (
            len(machine.story),
            len(entry.shown),
            len(entry.stored_at),
            len(told),
            passes,
            entry.guessed_at,
        )
        if entry.basis != basis:
            entry.basis, spans = basis, (self._billings(entry), self._prices(entry))
            if entry.spans != spans:
                entry.spans, entry.steps = spans, _steps_of(*spans)
        return entry.steps

    def _billings(self, entry):
        machine = entry.machine
        found = []
        for (at, shown), (until, _) in pairwise((*machine.story, (NEVER, None))):
            is_unmade = machine.refused and shown.state in (MachineState.PENDING, MachineState.FAILED)
            # The cloud charges nothing for a machine that it never made, but only says so later.
            unmade = (IS_FREE, IS_STOPPED) if is_unmade else ()
            found += [(at, until, one) for one in (billing(shown), *unmade)]
        found += [(one.since, one.until, each) for one in entry.shown for each in one.billings]
        found += [(at, until, RUNS) for at, until in _unseen_stops(entry)]
        launched = machine.story[0][0]
        if machine.late and entry.recorded_at > _last_change(machine) and not machine.alive:
            found += [(launched, _last_change(machine), one) for one in (RUNS, IS_FREE)]  # It went unseen.
        found = [(max(at, launched), until, one) for at, until, one in found] + [
            (launched, launched, IS_FREE)
        ]
        return [(at - ROUNDING, until + ROUNDING, one) for at, until, one in found]

    def _prices(self, entry):
        """A price may be charged until a sound pass has met the next, and the machine's latest start."""
        changes, found = self.tariffs.changes(entry.machine, entry.admitted_at), []
        for number, (at, replaced_at, rates) in enumerate(changes):
            until = self.world.host.next_sound_pass(max(replaced_at, entry.recorded_at))
            for stored_at in entry.stored_at[1:]:  # A restart's admission may have read the older one.
                if stored_at - STALL < replaced_at < NEVER:
                    until = max(until, self.world.host.next_sound_pass(max(stored_at, replaced_at)))
            for gone, back in pairwise(entry.shown):  # No pass charges one that it takes to be gone.
                if gone.billings == {IS_FREE} and gone.since < until and replaced_at < back.stored_at:
                    until = max(until, self.world.host.next_sound_pass(back.stored_at))
            # Hours that had no price may be given the first that becomes known.
            later = [one[2] for one in changes[number:]] if None in rates else [rates]
            known = [
                [own] if own is not None else [0.0, *(one[side] or 0.0 for one in later)]
                for side, own in enumerate(rates)
            ]
            found.append((at - ROUNDING if number else 0.0, until + ROUNDING, known))
        if entry.guessed_at:  # It counts as the dearest that it could be.
            template, since = entry.machine.template, entry.admitted_at
            quotes = (self.tariffs.quoted(template, one, since, entry.guessed_at) for one in entry.offered)
            dearest = max((price or 0.0 for some in quotes for price in some), default=0.0)
            until = self.world.host.next_sound_pass(entry.guessed_at + LONGEST_LAG)
            found.append((0.0, until + ROUNDING, [[dearest], []]))
        return found


def _steps_of(billings, prices):
    edges = {at for span in (*billings, *prices) for at in span[:2]}
    first = min(span[0] for span in billings)
    times = sorted(at for at in edges if first <= at < NEVER)
    possible = [{one for since, until, one in billings if since <= at < until} for at in times]
    rates = [_rate(at, found, prices) for at, found in zip(times, possible, strict=True)]
    return times, rates, [Range(found == {RUNS}, RUNS in found) for found in possible]


def _integral(times, amounts, since, until):
    least = most = 0.0
    for began, ended, (low, high) in zip(times, (*times[1:], NEVER), amounts, strict=True):
        if (
            high
            and (seconds := (ended if ended < until else until) - (began if began > since else since)) > 0
        ):
            least, most = least + low * seconds, most + high * seconds
    return Range(least, most)


def _last_change(machine):
    changes = [at for (_, old), (at, new) in pairwise(machine.story) if billing(old) != billing(new)]
    return max(changes, default=0.0)


def _stretches(machine):
    """From when until when it was billed in one way, and in which."""
    starts = [(next(some)[0], one) for one, some in groupby(machine.story, lambda step: billing(step[1]))]
    return [(at, until, one) for (at, one), (until, _) in pairwise((*starts, (NEVER, None)))]


def _outdated_at(machine, billings, began):
    """A lagging read shows what has just ceased to be so, and nothing says that it has ceased."""
    ends = (until for _, until, one in _stretches(machine) if one in billings)
    return next((until for until in ends if until >= began - LONGEST_LAG), NEVER)


def _unseen_stops(entry):
    """The cloud dates only the last halt. So a run that is learned of later seems to last until then."""
    for (ran_at, _, before), (at, until, one) in pairwise(_stretches(entry.machine)):
        # A stalled writer may store, during the run, that the machine is still in its queue.
        is_seen = any(ran_at <= s.stored_at < until and s.billings != {IS_FREE} for s in entry.shown)
        if (before, one) == (RUNS, IS_STOPPED) and until < NEVER and not is_seen:
            yield at, until


def _billings(node, last):
    facts = node.machine
    if node.state is NodeState.TERMINATED:
        return frozenset({IS_FREE})
    if facts.state is MachineState.UNKNOWN and last:
        return last.billings
    starts = {RUNS} if node.state is NodeState.BOOTING and not facts.queued else set()
    if facts.state is MachineState.STOPPING:  # If it is next seen running, it may never have stopped.
        starts = {RUNS}
    return frozenset({billing(facts)} | starts | ({IS_FREE} if facts.refusal else set()))


def _rate(at, billings, prices):
    in_force = [known for since, until, known in prices if since <= at < until]
    rates = [
        amount
        for one in billings
        for running, stopped in in_force
        for amount in {RUNS: running, IS_STOPPED: stopped, IS_FREE: (0.0,)}[one]
    ]
    return Range(min(rates, default=0.0), max(rates, default=0.0))
