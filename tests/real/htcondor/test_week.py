"""An administrator's week on a real pool, in minutes. Each day brings a trouble, and no job may notice it."""

import json
import time
from contextlib import ExitStack

import pytest

from nodetide.model.ending import EndReason
from nodetide.model.node import NodeState
from nodetide.rules.demand.watches import stalls
from tests.real.htcondor.pool import MANAGER, WORKER_CONFIG
from tests.real.htcondor.workers import LOGS, is_draining, machine_of, wants
from tests.real.support import Site, template

pytestmark = pytest.mark.week

GOOD_IMAGE, BAD_IMAGE = "ami-0123456789abcdef0", "ami-0bad0000000000001"
MEMORY_SHARE = 0.94  # Of a type's. The hypervisor and the kernel keep the rest.
WATCHDOG_TIMEOUT = 20
FEW = 4
POLICY = {"idleTimeout": "5s", "settleTime": "20s", "breakerCooldown": "1h"}
TEMPLATES = {
    "cpu": {"vmType": "m5.large", "maxNumber": 2},
    "wide": {"vmType": "m5.xlarge"},
    "picky": {"vmType": "m5.large"},
    "spot": {"vmType": "c5.large", "priceType": "spot"},
    "new": {"vmType": "r5.large", "imageId": BAD_IMAGE, "policy": {"claimTimeout": "8s"}},
}


class Week:
    def __init__(self, pool, cleanup):
        self.pool, self.jobs, self.templates = pool, [], dict(TEMPLATES)
        hooks = {"start": self._boot, "stop": lambda machine: pool.kill(machine.name)}
        self.site = cleanup.enter_context(Site(pool.directory, self._file(), logs=LOGS, **hooks))
        self.until = self.site.until
        self.agent = cleanup.enter_context(ExitStack())
        self.start_agent()

    def _file(self):
        """Sizes come from the types."""
        entries = [
            template(name, **keys) | {"attributes": {"Flavor": name}} for name, keys in self.templates.items()
        ]
        return {"policy": POLICY, "templates": entries}

    def _boot(self, machine):
        instance = self.site.instances()[machine.id]
        if instance["ImageId"] == BAD_IMAGE:
            return
        (size,) = self.site.ec2.describe_instance_types(InstanceTypes=[instance["InstanceType"]])[
            "InstanceTypes"
        ]
        config = (
            f"NUM_CPUS = {size['VCpuInfo']['DefaultVCpus']}",
            f"MEMORY = {int(size['MemoryInfo']['SizeInMiB'] * MEMORY_SHARE)}",
            f'Flavor = "{machine.template}"',
            "STARTD_ATTRS = $(STARTD_ATTRS) Flavor",
            'START = TARGET.Project =!= "banned"',
            WORKER_CONFIG,
        )
        watchdog = self.site.watchdog_variables(machine.id, WATCHDOG_TIMEOUT) | {"NODETIDE_WATCHDOG_POLL": 5}
        self.pool.start(machine.name, "\n".join(config), watchdog)

    def start_agent(self):
        self.until(self.pool.is_up, "the schedd is up")
        self.agent.enter_context(self.site.agent("htcondor", env=self.pool.environment))

    def nodetide(self, *arguments):
        done = self.site.nodetide(*arguments, env=self.pool.environment)
        assert done.returncode == 0 or arguments[0] == "doctor", done
        return " ".join(f"{done.stdout} {done.stderr}".split())

    def edit(self, name, **keys):
        self.templates[name] = self.templates[name] | keys
        self.site.templates_file.write_text(json.dumps(self._file()))
        self.nodetide("templates", "push", str(self.site.templates_file))

    def submit(self, flavor, *commands, count=1):
        self.jobs += (jobs := self.pool.submit_array(count, wants(flavor), *commands))
        return jobs

    def run(self, *jobs):
        """Let jobs run to their end, and say where they did."""
        for job in jobs:
            job.finish()
        machines = [machine_of(self.site, job) for job in jobs]
        self.until(lambda: all(job.is_done() for job in jobs), "the jobs are done")
        return machines

    def launched(self, name):
        return [machine for machine in self.site.started if machine.template == name]

    def alive(self, name):
        alive = self.site.alive()
        return [machine for machine in self.launched(name) if machine.id in alive]

    def until_ended(self, *machines):
        ids = {machine.id for machine in machines}
        self.until(self.site.alive, f"{ids} have ended", ids.isdisjoint)

    def until_explained(self, job, words):
        self.until(
            lambda: self.nodetide("explain", f"job:{job.id}"),
            "its wait is explained",
            lambda text: words in text,
        )


def monday_an_array_meets_the_cap(week):
    week.on_bad_image = week.submit("new")
    (week.banned,) = week.submit("picky", 'MY.Project = "banned"')
    week.parallel = week.pool.submit("universe = parallel", "machine_count = 2")
    week.site.cloud.sell_out("m5.xlarge")
    (week.wide,) = week.submit("wide", "request_cpus = 4", "request_memory = 12G")
    week.array = week.submit("cpu", count=6)

    week.until(lambda: sum(bool(job.machines()) for job in week.array) == 4, "four jobs fill two machines")
    week.site.after_reports()
    assert len(week.launched("cpu")) == 2
    week.until_explained(next(job for job in week.array if not job.machines()), "maxNumber")


def tuesday_the_template_shrinks_under_its_jobs(week):
    before = week.alive("cpu")
    week.edit("cpu", maxNumber=1, vmType="c5.large")
    week.site.after_reports()
    assert week.alive("cpu") == before

    week.run(*week.array)
    week.until_ended(*before)
    week.run(*week.submit("cpu", count=4))
    assert len(week.launched("cpu")) == 3


def wednesday_a_bad_image_and_a_banned_job_have_stopped_costing(week):
    def is_settled():
        blocked = [stall for agent in week.site.client.agents() for stall in stalls.blocked(agent.stalls)]
        return blocked and any(one.breaker for one in week.site.client.templates())

    week.until(is_settled, "the breaker is open, and the job is blocked")
    week.site.until_empty()
    doctor, status = week.nodetide("doctor"), week.nodetide("agent", "status")
    assert 'breaker of template "new" is open' in doctor
    assert f"#{week.banned.id} did not start" in doctor and "START refuses" in status
    assert f"#{week.parallel.id}" in status.partition("No template can run")[2]
    assert "did not start" in week.nodetide("explain", week.launched("picky")[-1].id)
    week.until_explained(week.banned, "did not start")
    assert len(week.launched("picky")) <= FEW


def thursday_jobs_wait_out_a_pause_and_a_shortage(week):
    launched = len(week.site.instances())
    week.nodetide("pause", "--reason", "the month's bill")
    small = week.submit("cpu", count=2)
    week.until_explained(small[0], "paused")
    week.site.after_reports()
    assert len(week.site.instances()) == launched

    assert not week.wide.machines()
    week.site.cloud.restock()
    week.nodetide("resume")
    week.run(*small)


def friday_a_job_keeps_its_spot_warning(week):
    (job,) = week.submit("spot")
    warned = machine_of(week.site, job)
    week.site.cloud.warn_spot(warned.id)
    week.until(lambda: is_draining(week.pool, warned), "its host is cordoned")
    (later,) = week.submit("spot")
    week.site.after_reports(2)
    assert warned.id in week.site.alive()

    assert week.run(job) == [warned]
    assert week.run(later) != [warned]
    week.until_ended(warned)
    assert week.site.node(warned.id).reason is EndReason.SPOT_RECLAIMED


def saturday_the_head_node_is_down(week):
    week.run(week.wide)  # Its type has cooled down by now.
    week.edit("cpu", maxNumber=2, policy={"idleTimeout": "1h"})
    long, short = week.submit("cpu", "request_cpus = 2", count=2)
    busy, idle = machine_of(week.site, long), machine_of(week.site, short)
    week.run(short)
    week.until(lambda: {slot["State"] for slot in week.pool.slots(idle.name)} == {"Unclaimed"}, "one is idle")
    # This watchdog acts before the agent counts as silent, so the stack goes by the agent's last report.
    week.site.after_reports(2)
    week.until(
        lambda: week.site.node(idle.id),
        "the stack knows that it has joined and is idle",
        lambda node: node.state is NodeState.CLAIMED and node.idle_since,
    )

    week.agent.close()
    week.pool.kill(MANAGER)
    week.until_ended(idle)
    assert week.site.node(idle.id).reason is EndReason.POWERED_OFF
    assert busy.id in week.site.alive()

    week.pool.start_manager()
    week.start_agent()
    week.site.after_reports(2)
    week.run(long)
    week.through_outage = long
    week.edit("cpu", policy={})


def sunday_the_image_and_the_job_are_repaired(week):
    assert len(week.launched("new")) <= FEW and not week.banned.machines()
    week.edit("new", imageId=GOOD_IMAGE, policy={})
    week.pool.run("condor_qedit", week.banned.id, "Project", '"welcome"')
    week.run(*week.on_bad_image, week.banned)
    assert not week.parallel.machines()
    week.pool.run("condor_rm", week.parallel.id)


DAYS = (
    monday_an_array_meets_the_cap,
    tuesday_the_template_shrinks_under_its_jobs,
    wednesday_a_bad_image_and_a_banned_job_have_stopped_costing,
    thursday_jobs_wait_out_a_pause_and_a_shortage,
    friday_a_job_keeps_its_spot_warning,
    saturday_the_head_node_is_down,
    sunday_the_image_and_the_job_are_repaired,
)


def test_a_week_costs_no_job_and_leaves_no_machine(new_pool):
    with ExitStack() as cleanup:
        week = Week(pool := new_pool(), cleanup)
        for day in DAYS:
            print(time.strftime("%T"), day.__name__)
            day(week)

        week.until(lambda: not pool.run("condor_q", "-af", "ClusterId"), "the queue is empty")
        # A schedd that loses power may forget a running job's start, so each job also counts its own.
        columns = ('strcat(ClusterId, ".", ProcId)', "JobStatus", "ExitCode", "NumJobStarts")
        stored = pool.directory / MANAGER / "spool/history"
        history = pool.run("condor_history", "-file", stored, "-af", *columns).splitlines()
        outcomes = dict(line.split(maxsplit=1) for line in history)
        completed_at_first_start = "4 0 1"
        if outcomes[week.through_outage.id] == "4 0 0":
            outcomes[week.through_outage.id] = completed_at_first_start
        assert {job.id: (outcomes[job.id], len(job.machines())) for job in week.jobs} == {
            job.id: (completed_at_first_start, 1) for job in week.jobs
        }
        week.site.until_empty()
        week.until(pool.machines, "the machines' ads are removed", lambda names: not names)
