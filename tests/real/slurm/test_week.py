"""An administrator's week on one cluster. The days run in order, and each leaves the cloud empty.

No job may be requeued, so Slurm fails any job to which we promise a machine and then give none.
"""

from functools import partial

import pytest

from nodetide.model.ending import EndReason
from tests.real.slurm import hardware
from tests.real.slurm.cluster import Cluster
from tests.real.support import template

pytestmark = pytest.mark.week

POLICY = {"idleTimeout": "3s", "settleTime": "20s"}
TEMPLATES = {
    "cpu": {"cap": 4, "vmType": "m5.xlarge"},  # Two cores of two threads.
    "bigmem": {"cap": 2, "vmType": "r5.xlarge"},
    "spot": {"cap": 1, "vmType": "c5.xlarge", "priceType": "spot"},
    "gpu": {"cap": 2, "vmType": "g4dn.xlarge"},
}
NAMES = [f"{name}-{n + 1}" for name, keys in TEMPLATES.items() for n in range(keys["cap"])]
A_FEW = 4  # Three open the breaker, and another may be on its way.
PATIENCE = 300  # One wait can span several machines' lives.
WATCHDOG = 20  # Seconds, and longer than a restart of slurmctld.


def templates(policy=None, **edits):
    """They have no attributes, so each has the size of its type."""
    entries = [
        template(name, **keys | edits.get(name, {})) | {"attributes": {}} for name, keys in TEMPLATES.items()
    ]
    return {"policy": POLICY | (policy or {}), "templates": entries}


class Week(Cluster):
    def submit(self, partition, *options, wait=False):
        return super().submit(partition, "--no-requeue", *options, wait=wait)

    def do(self, *arguments):
        """Run a nodetide command, and return what it prints."""
        done = self.nodetide(*arguments)
        assert done.returncode == 0, f"{arguments}: {done.stdout}{done.stderr}"
        return done.stdout

    def jobs(self):
        """The state of each job of the week, and of each task of an array."""
        listed = self.run("squeue", "--noheader", "--states=all", "--array", "--format=%i %T")
        return dict(line.split() for line in listed.splitlines())

    def unfinished(self):
        """Of today."""
        today = self.jobs().items() - self.earlier_jobs.items()
        jobs = {id: state for id, state in today if state != "COMPLETED"}
        alive = {"PENDING", "CONFIGURING", "RUNNING", "COMPLETING"}
        assert alive.issuperset(jobs.values()), f"a job has failed: {jobs}\n{self.site.story()}"
        return jobs

    def until_running(self, job, nodes=1):
        """Returns its machines."""
        return self.until(
            lambda: self.unfinished() and self.ran_on(job), f"job {job} runs", lambda ids: len(ids) == nodes
        )

    def until_done(self, *jobs):
        """With none given, all of them."""
        self.until(self.unfinished, "the jobs are done", lambda left: not left.keys() & (jobs or left))

    def until_told(self, job, words):
        """Wait until a user, who has only Slurm's commands, can read why the job waits."""
        self.until(
            lambda: self.unfinished() and self.run("scontrol", "show", "job", job),
            f"job {job} is told of {words}",
            lambda shown: words in shown,
        )

    def launched_today(self, name=None):
        nodes = self.site.client.nodes(template=name, ended=True)
        return [node.machine_id for node in nodes if node.machine_id not in self.earlier_machines]


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with Week(tmp_path_factory.mktemp("week"), templates(), watchdog=WATCHDOG) as week:
        week.until = partial(week.until, patience=PATIENCE)
        yield week


@pytest.fixture
def slurm(cluster):
    cluster.earlier_machines, cluster.earlier_jobs = cluster.site.instances(), cluster.jobs()
    yield cluster
    cluster.run("scancel", "--user=root")  # What a day that failed has left.
    cluster.site.until_empty()


def test_monday_an_array_shares_machines_and_a_job_of_three_nodes_gets_them_together(slurm):
    slurm.submit("bigmem", "--array=1-2")
    wide = slurm.submit("cpu", "--nodes=3")
    slurm.until_done()
    assert len(slurm.launched_today("bigmem")) == 1
    assert sorted(slurm.ran_on(wide)) == sorted(slurm.launched_today("cpu"))


def test_tuesday_jobs_wait_under_a_cap(slurm):
    slurm.push(templates({"maxMachines": 2}))
    slurm.site.after_reports(2)
    wide = slurm.submit("cpu", "--nodes=2", "--exclusive", wait=True)
    slurm.submit("cpu", "--array=1-3", "--exclusive")
    machines = slurm.until_running(wide, nodes=2)
    slurm.until_told(slurm.submit("bigmem"), "the cluster is at its cap")
    assert slurm.site.alive() == sorted(machines)
    slurm.release(wide)

    def all_are_done():
        assert len(slurm.site.running) <= 2
        return not slurm.unfinished()

    slurm.until(all_are_done, "every job has had its turn")
    slurm.push(templates())


def test_wednesday_jobs_wait_through_a_pause_and_a_shortage(slurm):
    slurm.do("pause", "--reason", "the budget is under review")
    patient = slurm.submit("bigmem")
    slurm.until_told(patient, "paused")
    assert "the budget is under review" in slurm.do("explain", f"job:{patient}")
    assert not slurm.launched_today()

    slurm.site.cloud.sell_out("r5.xlarge")
    slurm.do("resume")
    slurm.until_told(patient, "the cloud has no machine for bigmem")
    flexible = slurm.submit("bigmem,cpu")
    slurm.until_done(flexible)
    assert slurm.ran_on(flexible) == slurm.launched_today("cpu")

    slurm.site.cloud.restock()
    slurm.until_done(patient)
    assert slurm.ran_on(patient) == slurm.launched_today("bigmem")


def test_thursday_a_job_keeps_its_spot_notice_and_the_next_gets_another_machine(slurm):
    first = slurm.submit("spot", "--exclusive", wait=True)
    second = slurm.submit("spot", "--exclusive")
    (warned,) = slurm.until_running(first)
    slurm.site.cloud.warn_spot(warned)
    slurm.until_flags("spot-1", "drain")
    slurm.site.after_reports()
    slurm.release(first)
    slurm.until_done()
    assert [slurm.ran_on(second)] == [[id] for id in slurm.launched_today() if id != warned]


def test_friday_launches_of_a_bad_image_stop_and_its_jobs_run_on_the_next(slurm):
    hasty = {"claimTimeout": "5s", "rejoinTimeout": "5s"}
    slurm.push(templates(gpu={"imageId": hardware.NO_SLURMD, "policy": hasty}))
    job, _ = (slurm.submit("gpu", "--gpus=1") for _ in range(2))
    slurm.until_told(job, "its machines fail to start")
    slurm.site.until_empty()
    wasted = slurm.launched_today()
    slurm.site.after_reports(5)
    assert slurm.launched_today() == wasted and len(wasted) <= A_FEW
    assert "breaker" in slurm.nodetide("doctor").stdout

    slurm.push(templates())
    slurm.until_done()
    assert slurm.ran_on(job)[0] not in wasted


def test_saturday_a_template_shrinks_under_a_running_job(slurm):
    job = slurm.submit("cpu", "--nodelist=cpu-4", wait=True)
    machines = slurm.until_running(job)
    slurm.regenerate(templates(cpu={"cap": 2}))
    slurm.site.after_reports()
    assert (slurm.job(job), slurm.site.alive()) == ("RUNNING", machines)
    slurm.release(job)
    slurm.until_done()
    slurm.site.until_empty()
    slurm.until_flags("cpu-4", "powered_down")  # A node that is still powering down keeps its line.
    slurm.regenerate()
    assert slurm.run("sinfo", "--noheader", "--partition=cpu", "--format=%N") == "cpu-[1-2]"
    slurm.regenerate(templates())


def test_sunday_with_the_head_node_down_an_idle_machine_ends_and_a_busy_one_works_on(slurm):
    slurm.regenerate(templates(bigmem={"policy": {"idleTimeout": "1h"}}))
    job, next_job = slurm.submit("cpu", wait=True), slurm.submit("bigmem", "--hold")
    slurm.power_up("bigmem-1")
    idle, busy = slurm.machine_of("bigmem-1"), slurm.until_running(job)
    slurm.site.after_reports(2)
    with slurm.agent_stopped():
        with slurm.controller_stopped():
            slurm.until(slurm.site.alive, "only the busy machine is left", busy.__eq__)
        # slurmctld is back before the agent, and gives a job the node whose machine has gone.
        slurm.run("scontrol", "release", next_job)
        slurm.until(lambda: slurm.job(next_job), "Slurm starts the job", "PENDING".__ne__)
    slurm.release(job)
    slurm.until_done()
    assert slurm.ran_on(job) == busy and slurm.ran_on(next_job) != [idle]
    assert slurm.site.node(idle).reason is EndReason.POWERED_OFF
    slurm.regenerate(templates())


def test_the_week_ends_with_no_failed_job_an_empty_cloud_and_every_name_in_service(slurm):
    slurm.until_at_rest(*NAMES)
    assert set(slurm.jobs().values()) == {"COMPLETED"}
