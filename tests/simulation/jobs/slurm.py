"""A scheduler that powers named nodes up and down itself, as Slurm does."""

import math
from collections import Counter
from dataclasses import dataclass, field
from functools import partial

from nodetide.model.agent import Demand, HostState, Review, accounts_by_share
from nodetide.model.machine import MachineState
from nodetide.model.money import NO_ACCOUNT
from nodetide.model.names import Claims, Name, Needs, PlacedJob, QueuedJob, Readiness, WaitingJob
from nodetide.model.node import Owner
from nodetide.model.record import changed
from nodetide.model.sequences import grouped
from nodetide.rules.demand.powers.gate import SHORTEST_SUSPEND_TIME
from nodetide.schedulers.slurm import power
from nodetide.schedulers.slurm.adapter import MAY_BE_CALLED_OFF
from tests.simulation.jobs.schedulers import Batch, Host
from tests.simulation.oracle import require
from tests.simulation.users import User

NAMES_A_TEMPLATE = 4
RESUME_TIMEOUT = 420
SUSPEND_TIME = 90
SUSPEND_TIMEOUT = 20


@dataclass
class Terms:
    """What Slurm knows of a job that has not begun."""

    id: str
    since: float
    partitions: tuple
    is_batch: bool = True
    reruns: bool = False  # As its user asked.
    shielded: bool = False
    placed: list = field(default_factory=list)  # The hosts that it has been given, and waits for.
    placed_at: float = 0.0
    sent_back: int = 0
    not_before: float = 0.0
    withheld: frozenset = frozenset()  # It can be changed only while the job has no hosts.
    is_unseen: bool = False  # Its names were powering up already, and no agent has looked since.

    def admits(self, host):
        return _partition(host) in self.partitions and host.id not in self.withheld


class Rationing:
    """Exclusions on single jobs. A job that is submitted later has none until the agent's next round."""

    def __init__(self, batch):
        self._batch, self._listed, self._placed = batch, [], {}

    def read(self):
        jobs = [(job, self._batch.terms(job)) for job in self._batch.waiting]
        self._listed = [(job, terms) for job, terms in jobs if not terms.placed]
        self._placed = {host.id: job.account for job, terms in jobs for host in terms.placed}

    def claims(self):
        wanted = Counter()
        for job, _ in self._listed:
            wanted[job.account] += job.machines
        return Claims(wanted, self._placed)

    def queued_jobs(self):
        now = self._batch.kernel.time
        return [
            QueuedJob(
                terms.id,
                job.account,
                Needs(job.machines, terms.partitions),
                Readiness.LATER if now < terms.not_before else Readiness.READY,
            )
            for job, terms in self._listed
            if job.cores <= Host.cores
        ]

    def withhold(self, rations):
        for job, terms in self._listed:
            if job in self._batch.waiting and not terms.placed:
                ration = rations.get(job.account)
                terms.withheld = ration.withheld_from(terms.id) if ration else frozenset()
        return ()


class PowerSaving(Batch):
    owner = Owner.SLURM
    shields = True

    def __init__(self, world, templates=None):
        """`templates` gives the name that each of its partitions' templates has now."""
        super().__init__(world)
        # The programs and the agent share one clock. One that lags by requestTimeout gets no machine.
        self.user = User(world, Owner.SLURM, most_skew=200)
        self.templates = templates or {name: name for name in world.templates.templates}
        names = [f"{name}-{n}" for name in self.templates for n in range(NAMES_A_TEMPLATE)]
        self.table = {name: Host(name, name, HostState.OFF) for name in names}
        self.marked = {}  # By name: why it is out of service.
        self.suspend_time = math.inf if world.has_own_partition else SUSPEND_TIME
        self.excluded = frozenset()  # SuspendExcNodes.
        self._stays_up = set()  # Names that are drained, and not to power down as soon as they are empty.
        self.reserved = {}  # By name: its acceptance test's deadline, and when the reservation ends.
        self._meant = {}  # By name: the machine whose address it was given.
        self._terms, self._touched = {}, {}
        self._seen, self._looked_at = {}, 0.0  # The first is by process, as each has its own adapter.
        self.rationing = Rationing(self)

    def terms(self, job):
        if job not in self._terms:
            terms = self._terms[job] = Terms(str(len(self._terms)), self.kernel.time, tuple(self.templates))
            if self.learns:  # In a seed.
                terms.is_batch, terms.reruns = self.rng.choice(((True, True), (True, False), (False, False)))
        return self._terms[job]

    def _placed_on(self, host):
        return [job for job in self.waiting if host in self.terms(job).placed]

    def _suspend_time(self, host):
        if host.id in self.excluded or self.suspend_time == math.inf:
            return math.inf
        template = self.world.templates.templates.get(self.templates[_partition(host)])
        # Short, so that a seed has many power-downs. The agent keeps a minimum up by the real one.
        has_minimum = template and template.policy.may_keep_idle
        return max(template.policy.idle_timeout, SHORTEST_SUSPEND_TIME) if has_minimum else self.suspend_time

    def admit(self):
        now = self.kernel.time
        for host in self.table.values():
            if host.state is HostState.STARTING:
                self._register(host)
            if host.state is HostState.STARTING and now - host.since > RESUME_TIMEOUT:
                # It is far shorter than the one that nodetide writes, so a terminal need not outlast it.
                self._drop([job for job in self._placed_on(host) if not self.terms(job).is_batch])
                self.lose(host, "ResumeTimeout reached", timed_out=True)
            elif host.state in (HostState.UP, HostState.CORDONED) and not host.jobs:
                if self._placed_on(host):
                    host.since = now
                elif self._goes_when_empty(host) or now - host.since > self._suspend_time(host):
                    self._power_down(host)
        self._place()

    def _goes_when_empty(self, host):
        return host.state is HostState.CORDONED and host.id not in self._stays_up

    def drain(self, report, why):
        (self._stays_up.add if why in MAY_BE_CALLED_OFF else self._stays_up.discard)(report.id)
        super().drain(report, why)

    def _place(self):
        """A job is given its names before they have machines. Slurm takes those that are up first."""
        free = [
            host
            for state in (HostState.UP, HostState.STARTING)
            for host in self.table.values()
            if host.state is state and not host.jobs and not self._placed_on(host)
            if not (host.machine and host.machine.id in self.rejections) and not self.test_until(host.id)
        ]
        alone = []
        for job in self.waiting:
            if (
                (terms := self.terms(job)).placed
                or job.cores > Host.cores
                or self.kernel.time < terms.not_before
            ):
                continue
            hosts = [host for host in free if terms.admits(host)][: job.machines]
            off = self._choose(terms, job.machines - len(hosts))
            if len(hosts) + len(off) < job.machines:
                continue
            free = [host for host in free if host not in hosts]
            for host in off:
                host.state, host.since = HostState.STARTING, self.kernel.time
            if any(host.state is HostState.STARTING for host in hosts + off):
                terms.placed, terms.placed_at, terms.is_unseen = hosts + off, self.kernel.time, not off
            if len(off) > 1:
                self._power_up(off, together=True)
            else:
                alone += off
        self._power_up(alone)

    def _choose(self, terms, count):
        for partition in self.rng.sample(terms.partitions, len(terms.partitions)) if count else ():
            own = (host for host in self.table.values() if _partition(host) == partition)
            off = [host for host in own if terms.admits(host) and self._can_be_chosen(host)]
            if len(off) >= count:
                return off[:count]
        return []

    def _can_be_chosen(self, host):
        is_taken = host.id in self.marked or self.test_until(host.id)
        return host.state is HostState.OFF and not is_taken and not self._rests(host)

    def test_until(self, name):
        until, ends_at = self.reserved.get(name, (None, 0))
        return until if self.kernel.time < ends_at else None

    def can_be_reserved(self, host):
        return host.state is HostState.OFF and not (self._rests(host) or self.test_until(host.id))

    def power_up_reserved(self, host):
        self.marked.pop(host.id, None)
        self._power_up([host])

    def _rests(self, host):
        return host.state is HostState.OFF and self.kernel.time - host.since <= SUSPEND_TIMEOUT

    def takes(self, host, job):
        if placed := self.terms(job).placed:
            return host in placed and host.state in (HostState.UP, HostState.CORDONED) and self.can_work(host)
        terms = self.terms(job)
        is_its = terms.admits(host) and self.kernel.time >= terms.not_before and not self._placed_on(host)
        return is_its and not self.test_until(host.id) and super().takes(host, job)

    def start(self, job, hosts):
        self.terms(job).placed = []
        super().start(job, hosts)

    def _report(self, host):
        report = super()._report(host)
        is_allocated = report.state is not HostState.UNKNOWN and self._placed_on(host)
        if not is_allocated:
            return report
        accounts = accounts_by_share((job.account, job.cores) for job in (*host.jobs, *is_allocated))
        return changed(report, busy_cores=host.cores, accounts=accounts)

    def requeue(self, host):
        super().requeue(host)
        for job in self._placed_on(host):
            terms = self.terms(job)
            terms.placed, terms.sent_back = [], terms.sent_back + 1
            if not (terms.is_batch and (terms.reruns or terms.shielded)):
                # A machine's own death may end a terminal's job. Nothing can shield one that it never saw.
                has_died = host.state is not HostState.STARTING and not terms.is_batch
                require(has_died or terms.is_unseen, "P4", f"a job failed while it waited for {host.id}")
                if self.learns and not has_died:
                    self.world.oracle.tally["jobs failed before an agent looked"] += 1
                self._drop([job])

    def _drop(self, jobs):
        self.waiting[:] = [job for job in self.waiting if job not in jobs]

    def _register(self, host):
        machine = self._meant.get(host.id)
        if machine and machine.state is MachineState.RUNNING and machine.id not in self.dead_daemons:
            host.state, host.machine, host.boot = HostState.UP, machine, machine.boots
            host.since, host.dead_since = self.kernel.time, None
            self.kernel.note(f"{machine.id} is {host.id}")
            if machine.id in self.rejections:
                self.requeue(host)

    def _power_up(self, hosts, together=False):
        for host in hosts:
            host.state, host.since, host.address = HostState.STARTING, self.kernel.time, ""
            self._meant.pop(host.id, None)
            for job in self._placed_on(host):  # The program does this before it calls the stack.
                self.terms(job).shielded = self.shields
        for (partition, account), alike in grouped(hosts, lambda h: (_partition(h), self._payer(h))).items():
            names = [host.id for host in alike]
            self.kernel.spawn("resume", partial(self._resume, partition, names, together, account))

    def _payer(self, host):
        return next((job.account for job in self._placed_on(host)), "") or NO_ACCOUNT

    def _resume(self, template, names, together, account):
        client, terms = self.user.client, {"together": together, "test_until": self.test_until(names[0])}
        terms["account"] = "" if self.world.faults.strikes("account unread") else account
        self.user.run(lambda: power.resume(client, self.templates[template], names, client.now(), **terms))

    def _power_down(self, host, timed_out=False):
        self.kernel.note(f"{host.id} is powered down")
        host.state, host.machine, host.since = HostState.OFF, None, self.kernel.time
        if not self.world.faults.strikes("suspend never runs"):
            self.kernel.spawn("suspend", partial(self._suspend, host, timed_out))

    def _suspend(self, host, timed_out):
        if self.world.faults.strikes("suspend late"):
            self.kernel.sleep(self.rng.uniform(0, 400))
        at = self.user.client.now()
        if host.state is HostState.OFF:
            self.user.run(lambda: power.suspend(self.user.client, [host.id], at, timed_out=timed_out))

    def lose(self, host, why="Not responding", timed_out=False):
        self.requeue(host)
        self.marked[host.id] = why
        self._power_down(host, timed_out)

    def glance(self):
        return {host.id: 1 for host in self.table.values() if host.state is HostState.STARTING}

    def review(self, templates):
        return Review(exempt=self.excluded)

    def join(self, report, node, template):
        host = self._find(report, "joined")
        host.address, self._meant[host.id] = node.address, self.world.cloud.machines[node.machine_id]

    def remove(self, report, why):
        if (host := self._find(report, "removed")).state is not HostState.OFF:
            self.lose(host, why)

    def restore(self, report):
        if (host := self.table[report.id]).state is HostState.OFF:
            host.address = ""

    def _local(self, time):
        """By the clock of Slurm's host."""
        return time + self.user.client.now() - self.kernel.time

    def hosts(self):
        reports, self._looked_at = super().hosts(), self.kernel.time
        self._seen[self.kernel.process] = [self._name(self.table[report.id], report) for report in reports]
        return reports

    def _name(self, host, report):
        return Name(
            host=report,
            template=self.templates[_partition(host)],
            partitions=(_partition(host),),
            closed=host.id in self.marked,
            why=self.marked.get(host.id, ""),
            resting=self._rests(host),
            idle_since=self._local(host.since),
            touched_at=self._touched.get(host.id, 0.0),
        )

    def names(self):
        seen = self._seen.get(self.kernel.process, ())
        return [name for name in seen if name.host.state is not HostState.UNKNOWN]

    def demand(self, templates):
        self.rationing.read()
        kinds = Counter((job.cores, job.account) for job in self.waiting)
        placed = Counter((job.cores, job.account) for job in self.waiting if self.terms(job).placed)
        return [
            Demand(count=n, cores=cores, account=account, no_launch=placed[cores, account])
            for (cores, account), n in sorted(kinds.items())
        ]

    def waiting_jobs(self):
        waiting = ((job, self.terms(job)) for job in self.waiting if job.cores <= Host.cores)
        return [
            WaitingJob(
                Needs(job.machines, terms.partitions, excluded=terms.withheld), self._local(terms.since)
            )
            for job, terms in waiting
            if not terms.placed and self.kernel.time >= terms.not_before
        ]

    def placed_jobs(self):
        return [
            PlacedJob(
                terms.id, tuple(h.id for h in terms.placed), self._local(terms.placed_at), terms.is_batch
            )
            for terms in map(self.terms, self.waiting)
            if terms.placed
        ]

    def shield(self, jobs):
        for terms in self._terms.values():
            is_new = terms.placed_at >= self._looked_at and terms.shielded and terms.placed
            terms.is_unseen &= terms.placed_at >= self._looked_at
            terms.shielded = self.shields and (bool(is_new) or any(job.id == terms.id for job in jobs))

    def shielded(self):
        return {terms.id for terms in self._terms.values() if terms.shielded and not terms.reruns}

    def close(self, names, why):
        self.marked |= {name: why for name in names if self.table[name].state is HostState.OFF}

    def open(self, names):
        for host in map(self.table.get, names):
            if (
                host.state is HostState.OFF
                and not self._rests(host)
                and self.marked.pop(host.id, None) is not None
            ):
                self._touched[host.id] = self.user.client.now()

    def send_back(self, names, why, pause=0.0):
        for host in map(self.table.get, names):
            if host.state is HostState.STARTING and all(
                self.terms(j).is_batch for j in self._placed_on(host)
            ):
                for job in self._placed_on(host):
                    self.terms(job).shielded, self.terms(job).is_unseen = self.shields, False
                    self.terms(job).not_before = self.kernel.time + pause
                self.before_change(host, "removed")
                self.lose(host, why)

    def power_up(self, names):
        hosts = [
            h for h in map(self.table.get, names) if h.state is HostState.STARTING or self._can_be_chosen(h)
        ]
        self._touched |= {host.id: self.user.client.now() for host in hosts}
        for jobs, alike in grouped(hosts, lambda host: tuple(self._placed_on(host))).items():
            self._power_up(alike, together=bool(jobs) and len(alike) > 1)

    def keep_up(self, names):
        for host in map(self.table.get, names):
            if host.state is HostState.UP:
                host.since = self.kernel.time


def _partition(host):
    return host.id.rpartition("-")[0]
