"""Which jobs have run on our nodes: those that slurmctld still has, and those that accounting remembers."""

import contextlib
import math
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping

from nodetide.model.agent import accounts_by_share
from nodetide.model.errors import Unavailable
from nodetide.model.job_run import HostRun, Runs
from nodetide.model.template import HOUR
from nodetide.schedulers.slurm import allocations
from nodetide.schedulers.slurm.allocations import Allocation, Amounts
from nodetide.schedulers.slurm.controller import Controller
from nodetide.schedulers.slurm.forgeries import CheckedLog
from nodetide.schedulers.slurm.nodes import SlurmNode

SECONDS_FOR_DETAILS = 5.0  # In one look. A job for which there is no time counts as spread evenly.
LONGEST_QUERY = 6 * HOUR  # Of accounting, so that each answers in time after a long outage.


def accounts(held: Iterable[Allocation], nodes: Mapping[str, SlurmNode]) -> dict[str, tuple[str, ...]]:
    """For each node that has a job."""
    shares, size_of = defaultdict(list), allocations.sizes(nodes)
    for one in held:
        for name, share in one.shares(size_of).items():
            shares[name].append((one.account, share))
    return {name: accounts_by_share(own) for name, own in shares.items()}


class SlurmJobLog:
    def __init__(self, controller: Controller, nodes: Callable[[], Mapping[str, SlurmNode]]) -> None:
        self._slurm, self._nodes = controller, nodes
        self._log = CheckedLog(controller)
        self._details: dict[object, dict[str, Amounts] | None] = {}  # Knowing them only saves commands.

    def __call__(self, hosts: Collection[str], since: float) -> Runs:
        settings, wanted = self._slurm.settings(), set(hosts)
        has_database = settings.get("AccountingStorageType") == "accounting_storage/slurmdbd"
        if has_log := not has_database and settings.get("JobCompType") == "jobcomp/filetxt":
            self._log.begin(settings)
        asked_at, listed = time.time(), self._slurm.begun_jobs()
        now = self._slurm.clock()

        def ours(found: Iterable[Allocation]) -> list[Allocation]:
            recent = (one for one in found if one.until is None or one.until >= since)
            return [one for one in recent if not wanted.isdisjoint(one.hosts)]

        known, past, problem = ours(allocations.begun(listed, asked_at, now)), [], ""
        try:  # These have what ended over MinJobAge ago, and the earlier runs of a job that was requeued.
            for some in self._accounted(since, now) if has_database else ():
                past += ours(some)
            past += self._log.ended_since(since, known, ours, now) if has_log else ()
        except Unavailable as error:
            problem = str(error)
        counts_memory = "MEMORY" in settings.get("SelectTypeParameters", "").upper()
        size_of = allocations.sizes(self._nodes(), counts_memory)
        details = self._look_up(known, size_of)
        runs: dict[object, HostRun] = {}
        for one in (*known, *allocations.joined(past)):  # slurmctld knows more of a job than accounting.
            shares = one.shares(size_of)
            if each := details.get(_key(one)):
                shares = {name: own.share_of(size_of(name)) for name, own in each.items()}
            for name in wanted.intersection(one.hosts):
                times = (one.since, one.until)
                run = HostRun(
                    one.job, one.user, one.account, name, *times, shares[name], one.paused, one.submitted
                )
                runs.setdefault((one.job, one.since, name), run)
        return Runs(list(runs.values()), now, problem)

    def _accounted(self, since: float, now: float) -> Iterator[Iterable[Allocation]]:
        for age in range(math.ceil(now - since), 0, -int(LONGEST_QUERY)):
            # A minute longer at each end, since the commands take time.
            yield allocations.accounted(self._slurm.ended_jobs(age + 60, int(age - LONGEST_QUERY - 60)))

    def _look_up(
        self, known: Iterable[Allocation], size_of: Callable[[str], Amounts]
    ) -> Mapping[object, dict[str, Amounts] | None]:
        """What each job has on each node, if it has several, and not the whole of them."""
        spread = {
            _key(one): one for one in known if len(one.hosts) > 1 and min(one.shares(size_of).values()) < 1
        }
        self._details = {key: found for key, found in self._details.items() if key in spread}
        until = time.monotonic() + SECONDS_FOR_DETAILS
        for key, one in sorted(spread.items(), key=lambda item: -item[1].since):
            if key not in self._details and time.monotonic() < until:
                with contextlib.suppress(Unavailable):  # slurmctld may have just forgotten it.
                    self._details[key] = allocations.on_each_node(self._slurm.details(one.record), one)
        return self._details


def _key(one: Allocation) -> object:
    return one.record, one.since, one.hosts
