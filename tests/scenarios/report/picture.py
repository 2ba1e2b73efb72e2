"""Makes docs/report.png: the real functions and agent run a simulated week, and Chromium shows its report.

    python -m tests.scenarios.report.picture docs/report.png

It takes a few minutes, and needs `chromium` on the PATH.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

from nodetide.client import Client
from nodetide.model.agent import Demand
from nodetide.model.budget import Period
from nodetide.model.machine import MachineState, Market, Tag
from nodetide.model.node import Owner
from nodetide.model.record import changed
from nodetide.model.template import DAY, HOUR, MINUTE, ClusterPolicy, TemplateSet
from nodetide.reporting import gather
from nodetide.reporting.figures import Window
from nodetide.reporting.page import as_html
from nodetide.reporting.prices import PriceList
from nodetide.schedulers.agent import run_once
from tests.scenarios.capacity.site import template
from tests.scenarios.money.support import budget, finance
from tests.simulation.jobs.schedulers import Job, SelfJoining
from tests.simulation.world import World

ROUND = 2 * MINUTE
QUEUES = {2: "batch-spot", 4: "batch-large"}  # By a job's cores.
PRICES = {"batch-spot": 0.41, "batch-large": 1.53, "risk-grid": 0.77, "gpu-render": 3.06}


class Pool(SelfJoining):
    """Each size of job has a template of its own, and other templates' machines do not join."""

    def _add(self, machine):
        for cores, name in QUEUES.items():
            if machine.tags[Tag.TEMPLATE] == name:
                super()._add(machine)
                list(self.table.values())[-1].cores = cores

    def takes(self, host, job):
        return host.cores == job.cores and super().takes(host, job)

    def demand(self, templates):
        kinds = Counter((job.cores, job.account) for job in self.waiting)
        return [
            Demand(count=n, cores=cores, templates=(QUEUES[cores],), account=account)
            for (cores, account), n in kinds.items()
        ]


def offer(world):
    templates = [
        template("batch-spot", share=0.0, cap=30, idle_timeout=45 * MINUTE),
        template("batch-large", types=("medium",), cap=10, idle_timeout=HOUR),
        template("risk-grid", claim_timeout=2 * HOUR),
        template("gpu-render", types=("large",), boot_timeout=HOUR),
    ]
    priced = {
        item.name: changed(
            item,
            prices={"": dict.fromkeys(Market, PRICES[item.name])},
            attributes={"ncpus": ("Numeric", "4" if item.name == "batch-large" else "2")},
        )
        for item in templates
    }
    budgets = finance(
        budget(2500, "cluster"),
        budget(1100, "physics-grant", account="physics", alert_at=(80.0,)),
        budget(300, "gpus", template="gpu-render", period=Period.WEEK),
    )
    world.push(TemplateSet(templates=priced, cluster=ClusterPolicy(finance=budgets)))


def an_hour_begins(world, pool, day, hour):
    rng, cloud = world.rng, world.cloud
    load = (0.3 if day in (1, 2) else 1) * (1 if 8 <= hour < 18 else 0.15)
    for cores, most in ((2, 11), (4, 4)):
        count = round(most * load * rng.uniform(0.3, 1.2))
        accounts = rng.choices(("physics", "genomics", "climate"), (5, 3, 1), k=count)
        pool.waiting += [Job(cores, rng.uniform(0.7, 4) * HOUR, account=name) for name in accounts]
    if hour == 21 and day not in (1, 2):
        world.admin.request("risk-grid", rng.randint(8, 12), ttl="6h", account="risk")
    if hour == 10 and day in (0, 4, 5):
        cloud.bad_images = {"gpu-render"} if day == 4 else set()
        world.admin.request("gpu-render", 9 if day == 4 else 3, ttl="5h", account="imaging")
    if (day, hour) == (2, 13):  # A scheduler asks, and never comes back.
        forgetful = Client(owner=Owner.HOSTFACTORY, backend=world.direct, now=world.kernel.now)
        forgetful.request("risk-grid", 14, account="risk")
    cloud.stock = {("medium", "a", Market.ON_DEMAND): 0} if day == 3 and hour in (9, 10) else {}
    running = [machine for machine in cloud.machines.values() if machine.state is MachineState.RUNNING]
    for machine in running:
        if machine.choice.market is Market.SPOT and rng.random() < 0.01:
            cloud.reclaim(machine)
        elif rng.random() < 0.001:
            cloud.harm(machine, MachineState.SHUTTING_DOWN)


def week():
    with World(seed=7, rates={}) as world:
        offer(world)
        pool = Pool(world)
        agent = Client(owner=pool.owner, backend=world.direct, now=world.kernel.now, token=world.token)
        since = world.kernel.time
        for hour in range(7 * 24):
            now = world.kernel.time
            an_hour_begins(world, pool, int(now // DAY - since // DAY), int(now % DAY // HOUR))
            while world.kernel.time < since + (hour + 1) * HOUR:
                pool.step()
                run_once(agent, pool, ROUND)
                world.kernel.run(ROUND)
        return gather(world.admin, Window(since, world.kernel.time), PriceList(currency="USD"))


def screenshot(page, picture, width=1120, height=1190):
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking disable-sync"
    flags += " disable-component-update hide-scrollbars disable-lcd-text" + " no-sandbox" * (
        os.geteuid() == 0
    )
    with tempfile.TemporaryDirectory() as scratch:
        (Path(scratch) / "report.html").write_bytes(page)
        command = [
            shutil.which("chromium") or sys.exit("chromium is not on the PATH"),
            *(f"--{flag}" for flag in flags.split()),
            f"--user-data-dir={scratch}/profile",
            f"--window-size={width},{height}",
            f"--screenshot={picture.resolve()}",
            f"file://{scratch}/report.html",
        ]
        subprocess.run(command, check=True, capture_output=True, timeout=120)


if __name__ == "__main__":
    screenshot(as_html(week(), "simulated-cluster"), Path(sys.argv[1]))
