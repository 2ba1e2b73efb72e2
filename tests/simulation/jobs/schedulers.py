"""Schedulers that run jobs on the simulated machines, behind the Scheduler port."""

import itertools
import math
from dataclasses import dataclass, field

from nodetide.model.agent import Demand, HostReport, HostState, accounts_by_share
from nodetide.model.errors import Unavailable
from nodetide.model.machine import MachineState, Tag
from nodetide.model.money import NO_ACCOUNT
from nodetide.model.node import Node, Owner
from nodetide.model.record import changed
from nodetide.model.sequences import grouped
from nodetide.rules.money import bars
from tests.simulation.jobs.job_log import JobLog

CORES_A_UNIT = 2
NOTICES_AFTER = 45  # How long a dead machine's host looks as it did.

# How a site may name a machine's host. Only the first is the cloud's own name for it.
NAMINGS = {
    "as the cloud does": lambda machine: machine.name,
    "in the site's domain": lambda machine: f"{machine.name.partition('.')[0]}.site.example",
    "by a scheme of its own": lambda machine: f"worker{machine.id[2:]}.site.example",
}


@dataclass(eq=False)
class Job:
    cores: int
    seconds: float
    machines: int = 1
    started_at: float = 0.0
    ends_at: float = 0.0
    kills: int = 0
    lingers: bool = False  # Once it has finished, its clean-up hangs, and it keeps its hosts.
    flaw: str = ""  # "refused" by the hosts, or it "restarts": it goes idle again as soon as it starts.
    flawed_on: tuple | None = None  # The templates on whose machines it has that flaw; None for all.
    limit: int = 0  # Its own, in seconds.
    queued_at: float | None = None
    hosts: list = field(default_factory=list)
    account: str = ""
    user: str = "ada"
    id: str = ""  # The job log numbers those that have none.

    def flaw_on(self, host):
        return self.flaw if self.flawed_on is None or host.machine.template in self.flawed_on else ""


@dataclass(eq=False)
class Host:
    id: str
    name: str
    state: HostState
    cores: int = CORES_A_UNIT
    machine: object = None
    boot: int = 0
    address: str = ""
    since: float = 0.0
    dead_since: float | None = None
    was: HostState | None = None  # Before it went down.
    keep_alive: bool = False
    cut_off: bool = False  # It runs on, with its jobs, and the scheduler's collector does not hear from it.
    inherited: bool = False  # It has the name of a dead machine of ours whose loss was not yet dealt with.
    jobs: list = field(default_factory=list)

    @property
    def free(self):
        return self.cores - sum(job.cores for job in self.jobs)


class Batch:
    """What the three kinds have in common. `step` is the scheduler's own cycle."""

    def __init__(self, world):
        self.world, self.kernel, self.rng = world, world.kernel, world.rng
        self.table = {}
        self.waiting, self.running = [], []
        self.finished = 0
        self.job_log = JobLog(self.kernel)
        self.dead_daemons = set()  # By machine id.
        self.rejections = {}  # By machine id: why the scheduler will not use its host.
        self.learns = False  # Whether a job that is killed again and again is made shorter by its owner.
        self.cordons = {}  # By machine id: "ours" or "the site's". One outlives its daemon, and a reboot.
        self.naming = NAMINGS["as the cloud does"]
        self.before_change = lambda host, verb: None
        self.before_start = lambda job, hosts: None

    def is_working(self, host):
        machine = host.machine
        return (
            machine is not None
            and machine.runs
            and machine.boots == host.boot
            and machine.id not in self.dead_daemons
        )

    def can_work(self, host):
        return self.is_working(host) and host.machine.id not in self.rejections

    def jobs_on(self, machine):
        hosts = [host for host in self.table.values() if host.machine is machine and self.is_working(host)]
        return [job for host in hosts for job in host.jobs if job.ends_at > self.kernel.time]

    def step(self):
        for job in list(self.running):
            if self.kernel.time >= job.ends_at and not job.lingers and all(map(self.is_working, job.hosts)):
                self._release(job)
                self.finished += 1
        for host in list(self.table.values()):
            if self.is_working(host):
                host.dead_since = None
            elif host.machine and host.state is not HostState.DOWN:
                host.dead_since = host.dead_since or self.kernel.time
                if self.kernel.time - host.dead_since >= NOTICES_AFTER:
                    self.requeue(host)
                    self.lose(host)
        self.admit()
        for job in list(self.waiting):
            fitting = [h for h in self.table.values() if self.takes(h, job)][: job.machines]
            if len(fitting) == job.machines:
                self.start(job, fitting)

    def takes(self, host, job):
        is_open = host.state is HostState.UP and not host.cut_off
        return is_open and host.free >= job.cores and self.can_work(host)

    def start(self, job, hosts):
        self.kernel.note(f"a job of {job.seconds:.0f}s starts on {[host.id for host in hosts]}")
        self.before_start(job, hosts)
        self.waiting.remove(job)
        self.running.append(job)
        job.hosts, job.started_at, job.ends_at = hosts, self.kernel.time, self.kernel.time + job.seconds
        for host in hosts:
            host.jobs.append(job)
        self.job_log.begin(job)

    def runs(self, hosts, since):
        return self.job_log.runs(since)

    def _release(self, job):
        self.job_log.end(job)
        self.running.remove(job)
        for host in job.hosts:
            host.jobs.remove(job)
            host.since = self.kernel.time

    def requeue(self, host):
        for job in list(host.jobs):
            self._release(job)
            if job.lingers and job.ends_at <= self.kernel.time:  # The scheduler already has its result.
                self.finished += 1
                continue
            self.waiting.append(job)
            job.kills += 1
            if job.kills > 2 and self.learns:
                job.seconds = 20

    def hosts(self):
        return [self._report(host) for host in self.table.values() if host.jobs or not host.cut_off]

    def _addresses(self, host):
        return ()

    def _report(self, host):
        if self.world.faults.strikes("host not understood"):
            names = {"name": host.name, "address": host.address, "addresses": self._addresses(host)}
            return HostReport(id=host.id, state=HostState.UNKNOWN, **names)
        report = HostReport(
            id=host.id,
            name=host.name,
            address=host.address,
            addresses=self._addresses(host),
            state=HostState.DOWN if host.cut_off else host.state,
            cores=host.cores,
            busy_cores=host.cores - host.free,
            keep_alive=host.keep_alive and not host.cut_off,
            site_cordon=self._shows_site_cordon(host),
            accounts=accounts_by_share((job.account, job.cores) for job in host.jobs),
            stalled=bool(host.jobs) and all(j.lingers and j.ends_at <= self.kernel.time for j in host.jobs),
        )
        why = host.machine and self.rejections.get(host.machine.id)
        if why and self.owner is Owner.HTCONDOR:  # It rejects nothing, but a startd can refuse every job.
            return changed(report, state=HostState.STARTING, reason=why) if report.state == "up" else report
        return changed(report, state=HostState.DOWN, reason=why, rejected=True) if why else report

    def _shows_site_cordon(self, host):
        """Only HTCondor's adapter says whose a cordon is."""
        is_cordoned = self.owner is Owner.HTCONDOR and host.state is HostState.CORDONED and not host.cut_off
        return is_cordoned and self.cordons.get(host.machine.id) == "the site's"

    def demand(self, templates):
        sizes = sorted(job.cores for job in self.waiting)
        return [Demand(count=len(list(alike)), cores=cores) for cores, alike in itertools.groupby(sizes)]

    def glance(self):
        return {"": len(self.waiting)}

    def _find(self, report, verb):
        if report.id not in self.table:
            raise Unavailable(f"no host {report.id}")
        if (host := self.table[report.id]).cut_off:
            raise Unavailable(f"{report.id} does not answer")
        self.before_change(host, verb)
        return host

    def drain(self, report, why):
        if (host := self._find(report, "drained")).state is HostState.UP:
            host.state = HostState.CORDONED

    def undrain(self, report):
        if (host := self._find(report, "undrained")).state is HostState.CORDONED:
            host.state = HostState.UP

    def kill_daemon(self, machine):
        self.dead_daemons.add(machine.id)
        if self.world.faults.strikes("daemon comes back"):
            after = 2 * NOTICES_AFTER + self.rng.random() * 500
            self.kernel.after(after, lambda: self.dead_daemons.discard(machine.id))

    def cordon_for_repair(self, host):
        """The site's administrator takes a host out of service."""
        host.state, self.cordons[host.machine.id] = HostState.CORDONED, "the site's"

    def restore(self, report):
        """Only Slurm keeps a name with no machine."""


class SelfJoining(Batch):
    """As HTCondor: a machine takes jobs as soon as its daemon starts, and a dead one's host goes away."""

    owner = Owner.HTCONDOR

    def __init__(self, world):
        super().__init__(world)
        self._numbers = itertools.count(1)
        self._met, self._waited = set(), {}
        self.gives_addresses = True
        self.negotiator_back_at = self.negotiated_at = 0.0
        self.host_bars = {}  # By machine id: the budgets in its START. They outlive its daemon.
        self.job_bars = {}  # By job: the hosts of ours that its requirements still allow.

    def step(self):
        for job in [job for job in self.running if job.flaw_on(job.hosts[0])]:
            self._release(job)
            self.waiting.append(job)
        super().step()
        if self.kernel.time >= self.negotiator_back_at:
            self.negotiated_at = self.kernel.time

    def takes(self, host, job):
        if self.kernel.time < self.negotiator_back_at or not super().takes(host, job):
            return False
        has_time = not job.limit or self.kernel.time + job.limit <= (host.machine.ends_at or math.inf)
        return has_time and job.flaw_on(host) != "refused" and not self._is_barred(host, job)

    def _is_barred(self, host, job):
        machine = host.machine
        if machine.ours and host.id not in self.job_bars.get(job, (host.id,)):
            return True
        return bars.against(self.host_bars.get(machine.id, ()), machine.template, job.account) is not None

    def bar(self, spent, hosts):
        """The hosts that are there refuse any such job, and the jobs that wait refuse any new host."""
        for report, _ in hosts:
            if (host := self.table.get(report.id)) and self.is_working(host) and not host.cut_off:
                self.host_bars[host.machine.id] = tuple(spent)
        self.job_bars = {
            job: {host.id for host, template in hosts if not bars.against(spent, template, job.account)}
            for job in self.waiting
            if any(budget.account and budget.has_account(job.account or NO_ACCOUNT) for budget in spent)
        }
        return ()

    def _report(self, host):
        # The claim of a job that has finished and lingers is in no schedd's list of running jobs.
        listed = [job for job in host.jobs if not job.lingers or job.ends_at > self.kernel.time]
        spinning = bool(listed) and all(job.flaw_on(host) for job in listed)
        return changed(super()._report(host), spinning=spinning)

    def demand(self, templates):
        jobs = [*self.waiting, *(job for job in self.running if job.flaw_on(job.hosts[0]))]
        for job in jobs:
            job.queued_at = job.queued_at or self.kernel.time
        kinds = grouped(jobs, self._kind)
        return [self._demand(kind, alike) for kind, alike in sorted(kinds.items())]

    def _kind(self, job):
        return f"{job.cores}/{job.flaw or 'sound'}/{job.limit}" + f"/{job.account}" * bool(job.account)

    def _demand(self, kind, jobs):
        times = [job.queued_at for job in jobs]
        return Demand(
            count=len(jobs),
            cores=jobs[0].cores,
            seconds=jobs[0].limit,
            kind=kind,
            label=kind,
            account=jobs[0].account,
            oldest=min(times),
            newest=max(times),
            looked_at=self.negotiated_at,
            why_waiting=jobs[0].flaw,
        )

    def admit(self):
        present = {
            h.machine for h in self.table.values() if self.is_working(h) and h.state is not HostState.DOWN
        }
        for machine in self.world.cloud.machines.values():
            if machine.state is not MachineState.RUNNING or machine in present:
                continue
            if machine.tags.get(Tag.OWNER, self.owner) != self.owner or self._dawdles(machine):
                continue
            is_new = machine.ours and machine.id not in self._met
            if is_new and self.world.faults.strikes("machine never joins"):
                self.kill_daemon(machine)
            self._met.add(machine.id)
            if machine.id not in self.dead_daemons:
                self._add(machine)

    def _dawdles(self, machine):
        """A daemon takes up to four cycles to start."""
        waited = self._waited.pop(machine, 0)
        if self.rng.random() < 0.5 and waited < 3:
            self._waited[machine] = waited + 1
        return machine in self._waited

    def _add(self, machine):
        full = self.naming(machine)
        short = full.partition(".")[0].upper()
        cores = CORES_A_UNIT * machine.choice.weight if machine.ours else 0
        name = self.rng.choice((full, short))
        host = Host(
            f"host-{next(self._numbers)}", name, self._arrives(machine), cores, machine, machine.boots
        )
        nodes = () if machine.ours else self.world.store.tables[Node].values()
        host.inherited = any(node.address == machine.address and node.ended_at is None for node in nodes)
        for namesake in [other for other in self.table.values() if other.name in (full, short)]:
            self.requeue(namesake)
            del self.table[namesake.id]
            self._inherit(host, namesake)
        self.table[host.id] = host
        self.kernel.note(f"{machine.id} is {host.id}")

    def _arrives(self, machine):
        return HostState.CORDONED if machine.id in self.cordons else HostState.UP

    def _addresses(self, host):
        return (host.machine.address,) if self.gives_addresses else ()

    def _inherit(self, host, namesake):
        """A new daemon is a new host."""

    def lose(self, host):
        self.requeue(host)
        del self.table[host.id]

    def join(self, report, node, template):
        self._lift_our_cordon(self._find(report, "joined"))

    def drain(self, report, why):
        host = self._find(report, "drained")
        if not self.is_working(host):
            raise Unavailable(f"{host.id} does not answer")
        host.state = HostState.CORDONED
        self.cordons.setdefault(host.machine.id, "ours")

    def undrain(self, report):
        self._lift_our_cordon(self._find(report, "undrained"))

    def _lift_our_cordon(self, host):
        if self.cordons.get(host.machine.id) == "ours" and self.is_working(host):
            del self.cordons[host.machine.id]
            host.state = HostState.UP

    def remove(self, report, why):
        host = self._find(report, "removed")
        self.requeue(host)
        del self.table[host.id]


class Approving(SelfJoining):
    """As HPC Pack: a new host waits to be brought online, and a dead one stays until it is removed."""

    owner = Owner.HPCPACK
    runs = None  # Its API shows no jobs.

    def _report(self, host):
        return changed(super()._report(host), accounts=())

    bar = None  # It cannot keep one job off a host.

    def _arrives(self, machine):
        return HostState.STARTING

    def _demand(self, kind, jobs):
        """Jobs that no host takes show as a grow decision that never falls."""
        found = changed(super()._demand(kind, jobs), account="")  # A grow decision names none.
        return changed(found, net=True, looked_at=None) if jobs[0].flaw == "refused" else found

    def lose(self, host):
        if self.is_working(host):
            super().lose(host)
        else:
            self.requeue(host)
            host.was, host.state = host.state, HostState.DOWN

    def _inherit(self, host, namesake):
        """A machine that answers to a known name is that host, and takes jobs if that host did."""
        host.id, host.state, host.inherited = namesake.id, namesake.was or namesake.state, True

    def join(self, report, node, template):
        host = self._find(report, "joined")
        # HPC Pack has one state for a node that waits to be brought online, and one that was taken offline.
        was_taken_offline = host.state is HostState.CORDONED and report.state is HostState.STARTING
        if host.state is HostState.STARTING or (was_taken_offline and host.machine.id not in self.cordons):
            host.state = HostState.UP

    def drain(self, report, why):
        if (host := self._find(report, "drained")).state is HostState.DOWN:
            host.was = HostState.CORDONED
        else:
            host.state = HostState.CORDONED

    undrain = Batch.undrain
