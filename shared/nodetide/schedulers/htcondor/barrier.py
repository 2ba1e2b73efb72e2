"""Keeping a spent budget's jobs off our workers, from both sides. No job is held.

A worker's START cannot cover a worker that the agent has yet to see, nor a job's Requirements such a job.
"""

import random
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from functools import partial

from nodetide.model.budget import Budget
from nodetide.model.errors import Unavailable
from nodetide.model.words import plural, some
from nodetide.schedulers.htcondor import ads, cordons, host_bars, job_bars, jobs, slots
from nodetide.schedulers.htcondor.ads import Ad
from nodetide.schedulers.htcondor.slots import ExecuteHost

TIME_FOR_HOSTS = 10.0  # After this, no further startd is asked in the same round.
HOSTS_AT_ONCE = 8


class Barrier:
    def __init__(self) -> None:
        self.starts: dict[str, str] = {}  # By name: what each of our hosts should have stored in this round.

    def update(
        self,
        spent: Sequence[Budget],
        ours: Mapping[str, str],
        listed: Sequence[ExecuteHost],
        waiting: Iterable[str] | None,
    ) -> list[str]:
        """`ours` has the templates of our hosts, and `waiting` the idle jobs' ads as they were last read.

        That is None in a process's first round, which may be its only one.
        """
        by_template = {template: host_bars.start(spent, template) for template in set(ours.values())}
        self.starts = {name: by_template[template] for name, template in ours.items()}
        # Nothing is launched under a budget of all accounts, so no job needs a bar for one.
        own = [budget for budget in spent if budget.account]
        has_work = own or waiting is None or any(ads.MARK in ad for ad in waiting)
        problems = list(_bar_jobs(own, ours, listed)) if has_work else []
        return [*problems, *self._bar_hosts([host for host in listed if host.name in ours])]

    def _bar_hosts(self, hosts: Sequence[ExecuteHost]) -> Iterator[str]:
        startds = [(slot, self.starts[host.name]) for host in hosts for slot in host.startds]
        due = [(slot, start) for slot, start in startds if host_bars.is_due(slot, start)]
        if unable := [slots.machine_of(slot) for slot, _ in due if not cordons.can_store(slot)]:
            yield (
                f"a spent budget's jobs can start on {some(unable)} within a round of being submitted; "
                "put the current 50-nodetide.config in the image"
            )
        due = [(slot, start) for slot, start in due if cordons.can_store(slot)]
        random.shuffle(due)  # Dead hosts, which use up the time, must not always come first.
        until = time.monotonic() + TIME_FOR_HOSTS
        with ThreadPoolExecutor(HOSTS_AT_ONCE) as threads:
            # The context has the fence.
            calls = [threads.submit(copy_context().run, partial(_bar_host, *one, until)) for one in due]
        if failures := sorted(filter(None, (call.result() for call in calls))):
            yield f"START does not follow the budgets on {plural(len(failures), 'worker')}: {failures[0]}"


def _bar_host(slot: Ad, start: str, until: float) -> str:
    """Returns what failed. The collector's ad may be from before a cordon, which this must not replace."""
    try:
        if time.monotonic() < until and host_bars.is_due(fresh := slots.ask_startd(slot)[0], start):
            host_bars.change(fresh, start)
    except Unavailable as error:
        return f"{slots.machine_of(slot)}: {error}"
    return ""


def _bar_jobs(
    spent: Sequence[Budget], ours: Mapping[str, str], listed: Sequence[ExecuteHost]
) -> Iterator[str]:
    sign = job_bars.SIGN.lower()
    signed = {host.name: host.started for host in listed if any(sign in slot for slot in host.slots)}
    wanted = job_bars.expression(spent, ours, signed)
    try:
        failures = list(job_bars.update(jobs.schedds(), {budget.account for budget in spent}, wanted))
    except Unavailable as error:
        failures = [str(error)]
    if failures:
        yield (
            "the Requirements of some jobs do not follow the budgets; if that lasts, make the agent "
            f"one of QUEUE_SUPER_USERS: {failures[0]}"
        )
