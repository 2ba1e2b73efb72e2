"""Three schedulers that poll at their default rates. Each can `grow` by some machines, and `shrink`."""

import itertools
import zlib
from contextlib import contextmanager

from nodetide.model.agent import Agent, Demand, HostReport, HostState
from nodetide.model.job_run import HostRun, Runs
from nodetide.model.machine import MachineState
from nodetide.model.names import Name
from nodetide.model.node import Owner
from nodetide.model.record import changed
from nodetide.model.template import HOUR
from nodetide.rules.demand.agents.leadership import FRESH_FOR
from nodetide.schedulers.agent import run_once
from nodetide.schedulers.hostfactory.calls import CALLS
from nodetide.schedulers.lookout import Lookout
from nodetide.schedulers.slurm import power
from tests.benchmarks.bill.site import TEMPLATE

AGENT_INTERVAL = 20  # The default of `nodetide agent --interval`.
JOB = 0.73 * HOUR  # So that a thousand machines run a million jobs in a month.


def jobs_on(working, since, now):
    """Each working host, by when it began, runs one job after another."""
    runs = []
    for host, began in working.items():
        own = zlib.crc32(host.encode())
        first = began - own % JOB  # They do not all end at once.
        for number in range(int((max(since, began) - first) // JOB), int((now - first) // JOB) + 1):
            start, end = int(max(began, first + number * JOB)), int(first + (number + 1) * JOB)
            who = (str(own % 10**7 + number), f"user{own % 50}", f"group{own % 10}")
            runs.append(HostRun(*who, host, start, end if end <= now else None, 1.0, 0, start - own % 900))
    return Runs(runs)


class HostFactory:
    name = "HostFactory"
    interval = 30  # LSF's LSB_RC_QUERY_INTERVAL.
    owner = Owner.HOSTFACTORY

    def __init__(self, site):
        self.site = site
        self.working = {}  # Names by machine id, the oldest first.
        self._open = []

    def grow(self, count):
        template = {"templateId": TEMPLATE, "machineCount": count}
        self._open.append(self._call("requestMachines", template=template)["requestId"])

    def shrink(self, count):
        leaving = self._listed()[:count]
        self._open.append(self._call("requestReturnMachines", machines=leaving)["requestId"])
        for host in leaving:
            del self.working[host["machineId"]]

    def each_second(self, second):
        if second % self.interval == 5:
            self.poll()

    def poll(self):
        self._call("getAvailableTemplates")
        if self._open:
            asked = [{"requestId": id} for id in self._open]
            for request in self._call("getRequestStatus", requests=asked)["requests"]:
                if request["status"] != "running":
                    self._open.remove(request["requestId"])
                    running = (one for one in request["machines"] if one["status"] == "running")
                    self.working |= {one["machineId"]: one["name"] for one in running}
        self._call("getReturnRequests", machines=self._listed())

    def _listed(self):
        return [{"name": name, "machineId": id} for id, name in self.working.items()]

    def _call(self, script, **document):
        return CALLS[script](self.site.client(owner=self.owner), document)


class WithAgent:
    """Its agent does a round after each interval, and glances in between."""

    interval = AGENT_INTERVAL

    def __init__(self, site):
        self.site = site
        self._lookout = Lookout(self, self.interval, site.kernel.now)
        self._client, self._left, self._read_at = None, 0, 0

    def each_second(self, second):
        """It counts the calls, as a stretch does. The clock also runs while a function waits."""
        self._left -= 1
        if self._left <= 0 or self._lookout.glance(self._client, self._fence):
            self._left = self.interval
            self.poll()

    def poll(self):
        self._client, self._read_at = self.site.agent_client(self.owner), self.site.kernel.time
        self._lookout.round(lambda: run_once(self._client, self, self.interval))

    @contextmanager
    def _fence(self):
        if self.site.kernel.time - self._read_at > FRESH_FOR:
            self._client.store.get(Agent, self.owner)
            self._read_at = self.site.kernel.time
        yield


class HtCondor(WithAgent):
    """The real agent, before a scheduler whose machines join by themselves and run one job each."""

    name = "HTCondor"
    owner = Owner.HTCONDOR

    def __init__(self, site):
        super().__init__(site)
        self.working = {}  # Its keys are machine ids, the oldest first.
        self._waiting, self._spent, self._closed = 0, set(), set()

    def grow(self, count):
        self._waiting += count

    def shrink(self, count):
        for id in list(self.working)[:count]:
            del self.working[id]
            self._spent.add(id)

    def poll(self):
        for machine in self._running():
            if self._waiting and machine.id not in self.working and machine.id not in self._spent:
                self.working[machine.id] = self.site.kernel.time
                self._waiting -= 1
        super().poll()

    def glance(self):
        return {"": self._waiting}

    def _running(self):
        return [one for one in self.site.cloud.machines.values() if one.state is MachineState.RUNNING]

    def hosts(self):
        return [
            HostReport(
                id=machine.name,
                name=machine.name,
                state=HostState.CORDONED if machine.name in self._closed else HostState.UP,
                cores=2,
                busy_cores=2 * (machine.id in self.working),
                accounts=("group0",) * (machine.id in self.working),
            )
            for machine in self._running()
        ]

    def demand(self, templates):
        return [Demand(count=self._waiting, cores=2, net=True)] if self._waiting else []

    def runs(self, hosts, since):
        machines = self.site.cloud.machines
        return jobs_on(
            {machines[id].name: at for id, at in self.working.items()}, since, self.site.kernel.time
        )

    def drain(self, host, why):
        self._closed.add(host.name)

    def undrain(self, host):
        self._closed.discard(host.name)

    def join(self, host, node, template):
        """A host takes jobs as soon as its machine runs."""

    def remove(self, host, why):
        """A host goes with its machine."""


class Slurm(WithAgent):
    """The real agent, before a scheduler that powers named nodes up and down itself."""

    name = "Slurm"
    owner = Owner.SLURM

    def __init__(self, site):
        super().__init__(site)
        self.working = {}  # Its keys are node names, the oldest first.
        self._hosts = {}
        self.rationing = self

    def grow(self, count):
        on = {host.id for host in self._hosts.values() if host.state is not HostState.OFF}
        names = (f"{TEMPLATE}-{number}" for number in itertools.count())
        chosen = list(itertools.islice((name for name in names if name not in on), count))
        self._set(chosen, HostState.STARTING)
        power.resume(self.site.client(owner=self.owner), TEMPLATE, chosen, self.site.kernel.time)

    def shrink(self, count):
        leaving = list(self.working)[:count]
        for name in leaving:
            del self.working[name]
        self._set(leaving, HostState.OFF)
        power.suspend(self.site.client(owner=self.owner), leaving, self.site.kernel.time)

    def glance(self):
        return {host.id: 1 for host in self._hosts.values() if host.state is HostState.STARTING}

    def _set(self, names, state):
        self._hosts |= {name: HostReport(id=name, name=name, state=state, cores=2) for name in names}

    def hosts(self):
        return list(self._hosts.values())

    def demand(self, templates):
        return []

    def join(self, host, node, template):
        self._hosts[host.id] = changed(
            host, state=HostState.UP, address=node.address, busy_cores=2, accounts=("group0",)
        )
        self.working[host.id] = self.site.kernel.time

    def runs(self, hosts, since):
        return jobs_on(self.working, since, self.site.kernel.time)

    def names(self):
        """Those that are off are left out, so none is closed when the cap is reached."""
        return [Name(host, TEMPLATE) for host in self._hosts.values() if host.state is not HostState.OFF]

    def waiting_jobs(self):
        return []

    def placed_jobs(self):
        return []

    def restore(self, host):
        """No name is ever marked down, and there is no minNumber."""

    shield = open = power_up = keep_up = restore

    def withhold(self, rations):
        return ()

    def shielded(self):
        return ()


SCHEDULERS = (HostFactory, HtCondor, Slurm)
