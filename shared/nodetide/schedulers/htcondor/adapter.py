"""The Scheduler port, on HTCondor's command-line tools."""

import logging
import random
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from nodetide import commands
from nodetide.model.agent import Demand, HostReport, HostState
from nodetide.model.budget import Budget
from nodetide.model.errors import Unavailable
from nodetide.model.job_run import Runs
from nodetide.model.node import Node, Owner
from nodetide.model.record import changed
from nodetide.model.template import Template
from nodetide.schedulers.htcondor import ads, cordons, jobs, runs, slots, waiting
from nodetide.schedulers.htcondor.ads import Ad
from nodetide.schedulers.htcondor.barrier import Barrier
from nodetide.schedulers.htcondor.queue import CondorQueue
from nodetide.schedulers.htcondor.runs import Capacity
from nodetide.schedulers.htcondor.slots import ExecuteHost

log = logging.getLogger(__name__)

TIME_TO_CONFIRM = 10.0  # After this, no further startd is asked in the same listing.
CONFIRMED_AT_ONCE = 32
MOST_REMEMBERED = 20_000


class HTCondor:
    """The pool that the commands on PATH are configured for."""

    owner = Owner.HTCONDOR

    def __init__(self) -> None:
        self._ids: dict[str, str] = {}  # Of the last listing, by name. A claim's time can be a second off.
        self._listed: Sequence[ExecuteHost] = ()
        self._capacities: dict[str, Capacity] = {}  # By name. A job's record outlives its host's ads.
        self._schedds: Sequence[str] = ()
        self._barrier, self._has_read_queue = Barrier(), False
        self.queue = CondorQueue()

    def hosts(self) -> Sequence[HostReport]:
        self._listed = listed = slots.by_host(ads.status(attributes=slots.ATTRIBUTES))
        sized = {host.name: size for host in listed if (size := runs.capacity_of(host))}
        earlier = [item for item in self._capacities.items() if item[0] not in sized]
        self._capacities = dict(earlier[-MOST_REMEMBERED:]) | sized
        reports = {host.name: slots.report(host) for host in listed}
        # A report of cordoned and empty ends a machine, and the collector's ad may be from an earlier drain.
        unconfirmed = [host for host in listed if _looks_finished(reports[host.name])]
        random.shuffle(unconfirmed)  # Dead hosts, which use up the time, must not always come first.
        confirm = partial(_confirmed, until=time.monotonic() + TIME_TO_CONFIRM)
        with ThreadPoolExecutor(CONFIRMED_AT_ONCE) as threads:
            reports |= {report.name: report for report in threads.map(confirm, unconfirmed)}
        # A job runs on when its startd cannot reach the collector, whose ads then grow stale and expire.
        self._schedds = schedds = jobs.schedds()
        claimed = slots.by_host(jobs.claimed_slots(schedds, *runs.SHARE_ATTRIBUTES))
        for host in claimed:
            report = reports.get(host.name) or slots.unlisted(host, self._ids.get(host.name))
            accounts = runs.accounts_on(host, self._capacities.get(host.name))
            reports[host.name] = changed(report, busy_cores=max(1, report.busy_cores), accounts=accounts)
        if any(report.busy_cores for report in reports.values()):
            spinning = waiting.spinning_hosts(schedds, claimed) & reports.keys()
            reports |= {name: changed(reports[name], spinning=True) for name in spinning}
        self._ids = {name: report.id for name, report in reports.items()}
        return list(reports.values())

    def demand(self, templates: Sequence[Template]) -> Sequence[Demand]:
        self.queue.read(templates)
        self._has_read_queue = True
        return [need for need, _ in self.queue.kinds]

    def glance(self) -> Mapping[str, int]:
        return {schedd: jobs.count_idle(schedd) for schedd in self._schedds}

    def bar(self, spent: Sequence[Budget], hosts: Sequence[tuple[HostReport, str]]) -> Sequence[str]:
        ours = {host.name: template for host, template in hosts}
        waiting = (one.ad for _, same in self.queue.kinds for one in same)
        return self._barrier.update(spent, ours, self._listed, waiting if self._has_read_queue else None)

    def runs(self, hosts: Collection[str], since: float) -> Runs:
        return runs.since(since, hosts, self._capacities)

    def join(self, host: HostReport, node: Node, template: Template | None) -> None:
        """A startd joins by itself, but one that was stopped for a warm pool still has our cordon."""
        if host.state is HostState.CORDONED:
            self.undrain(host)

    def drain(self, host: HostReport, why: str) -> None:
        name, _ = slots.identity(host)
        _for_each_startd(host, lambda slot: cordons.cordon(slot, name, why))

    def undrain(self, host: HostReport) -> None:
        start = self._barrier.starts.get(host.name, "")
        _for_each_startd(host, lambda slot: cordons.lift(slots.ask_startd(slot)[0], start))

    def remove(self, host: HostReport, why: str) -> None:
        # The start time spares a new machine that has been given the same name.
        dead = f"Requirements = {_ads_of(host)}\n"
        for command, kinds in (("MASTER", ["DaemonMaster"]), ("STARTD", ["StartD", "Machine"])):
            queries = "\n".join(f'MyType = "Query"\nTargetType = "{kind}"\n{dead}' for kind in kinds)
            commands.run(["condor_advertise", "-multiple", f"INVALIDATE_{command}_ADS", "-"], input=queries)

    def restore(self, host: HostReport) -> None:
        """HTCondor keeps no name for a machine that is gone."""


def _looks_finished(report: HostReport) -> bool:
    return report.state is HostState.CORDONED and not report.busy_cores


def _confirmed(host: ExecuteHost, until: float) -> HostReport:
    """The host as its own startds tell it, once any cordon of ours is sure to outlive a restart."""
    if time.monotonic() > until:
        return changed(slots.report(host), busy_cores=1)  # It counts as busy until a later listing asks.
    fresh: list[Ad] = []
    try:
        for slot in host.startds:
            found = slots.ask_startd(slot)
            if cordons.is_ours(found[0]) and cordons.can_store(found[0]):
                cordons.store(slot)  # No ad shows whether an earlier round got this far.
                found = slots.ask_startd(slot)
            fresh += found
    except Unavailable as error:
        log.warning("%s is drained, and does not confirm that it will stay empty: %s", host.name, error)
        return changed(slots.report(host), state=HostState.DOWN)
    return slots.report(host._replace(slots=fresh))


def _ads_of(host: HostReport) -> str:
    name, started = slots.identity(host)
    return f'Machine =?= "{name}" && DaemonStartTime <= {started}'


def _for_each_startd(host: HostReport, act: Callable[[Ad], None]) -> None:
    """A command goes to a startd's address: by the machine's name it would reach only one of them."""
    listed = slots.by_host(ads.status("-constraint", _ads_of(host), attributes=slots.ATTRIBUTES))
    if not (startds := [slot for found in listed for slot in found.startds]):
        raise Unavailable(f"the collector no longer lists {host.name}")
    problems = []
    for slot in startds:
        try:
            act(slot)
        except Unavailable as error:
            problems.append(str(error))
    if problems:
        raise Unavailable("; ".join(dict.fromkeys(problems)))
