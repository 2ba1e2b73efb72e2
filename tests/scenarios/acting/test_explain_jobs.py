"""`explain job:ID`, names that no machine has, and the causes in `top`."""

from unittest import mock

import pytest

from nodetide.commands import CannotRun
from nodetide.model.agent import Demand, HostState
from nodetide.model.errors import Unavailable
from nodetide.model.job import Job, JobState, NamedHost
from nodetide.model.node import Owner
from nodetide.model.record import changed
from nodetide.model.template import HOUR, TemplateSet
from nodetide.operations.doctor import fleet
from nodetide.operations.overview import overview
from nodetide.schedulers.slurm import power, queue
from tests.scenarios.money.support import priced
from tests.unit.cli.support import nodetide

NEED = Demand(count=0, templates=("small",))


class Queue:
    owner = Owner.SLURM

    def __init__(self):
        self.listed, self.hosts = [], []

    def read(self, templates):
        pass

    def jobs(self):
        return self.listed

    def find(self, id):
        return [job for job in self.listed if job.id.partition("_")[0] == id]

    def named_hosts(self):
        return self.hosts


@pytest.fixture
def squeue(monkeypatch, slurm_site):
    made = Queue()
    monkeypatch.setattr(queue, "SlurmQueue", lambda: made)
    slurm_site.round()
    return made


def test_a_job_is_told_the_machine_that_had_its_nodes_name_then(slurm_site, squeue):
    slurm_site.define(history_retention=60)
    machines = []
    for number in "12":
        [machine] = slurm_site.working(1, minutes=3)
        now, name = slurm_site.kernel.time, slurm_site.node(machine).power.name
        squeue.listed.append(
            Job(number, JobState.ENDED, hosts=(name, "rack-1"), started_at=now - 30, ended_at=now)
        )
        machines.append((name, machine))
        slurm_site.wait(12)
    slurm_site.wait(12)  # Its agent looks for a machine's last jobs before the node leaves the table.
    slurm_site.kernel.run(1.2 * HOUR)
    assert machines[0][0] == machines[1][0] and not slurm_site.admin.nodes(ended=True)
    for number, (_, machine) in zip("12", machines, strict=True):
        story = nodetide("explain", f"job:{number}", "--json").json
        [ours, theirs] = story["jobs"][0]["hosts"]
        assert (ours["machine"]["machine_id"], theirs["machine"]) == (machine.id, None)
        assert "It ended" in story["events"][0]["text"]


def test_a_job_is_told_what_cost_shows_for_it_and_needs_no_archive_while_it_is_recent(slurm_site, squeue):
    [small] = slurm_site.admin.templates()
    slurm_site.push(TemplateSet(templates={"small": changed(small.template, prices=priced(price=6).prices)}))
    slurm_site.working(1, minutes=10)
    slurm_site.wait_until(lambda: not slurm_site.alive())
    [stay] = slurm_site.batch.job_log.stays
    id = slurm_site.batch.job_log.id_of(stay.job)
    squeue.listed = [Job(id, JobState.ENDED, hosts=(stay.host,), started_at=stay.since, ended_at=stay.until)]
    [row] = nodetide("cost", "--by", "job", "--json").json["rows"]
    assert row["cost"] - row["overhead_cost"] == pytest.approx(1, abs=0.05)

    def refuse(*_, **__):
        raise Unavailable("access denied")

    for hours in (0, 4):
        slurm_site.kernel.run(hours * HOUR)
        story = nodetide("explain", f"job:{id}", "--json").json
        assert (story["cost"]["cost"], story["cost"]["overhead_cost"]) == (row["cost"], row["overhead_cost"])
        assert f"It has cost {row['cost']:.2f} USD, of which" in story["summary"]
        with mock.patch.object(slurm_site.archive, "keys", refuse):
            denied = nodetide("explain", f"job:{id}", "--json")
        assert denied.json["cost"] == (None if hours else story["cost"])
        assert ("what it has cost is left out" in denied.err) == bool(hours)


def test_a_job_that_went_back_to_the_queue_is_shown_the_boot_step_that_failed(slurm_site, squeue):
    slurm_site.submit(1, minutes=1)
    slurm_site.wait_until(slurm_site.alive)
    [machine] = slurm_site.alive()
    slurm_site.batch.dead_daemons.add(machine.id)
    slurm_site.wait_until(lambda: machine.runs)
    slurm_site.cloud.fail_boot(machine)
    slurm_site.batch.waiting.clear()
    slurm_site.wait_until(lambda: slurm_site.node(machine).ended_at)
    squeue.listed = [Job("7", JobState.WAITING, need=NEED)]
    shown = nodetide("explain", "job:7")
    assert 'boot step "mounts" failed' in shown.err and "  | nodetide-boot: mounts: failed" in shown.out
    assert nodetide("explain", machine.id, "--json").json["console"]["step"] == "mounts"


def test_a_job_whose_node_is_powering_up_is_told_which_machine_boots(slurm_site, squeue):
    now = slurm_site.kernel.time
    squeue.listed = [Job("7", JobState.STARTING, need=NEED, hosts=("small-0",), started_at=now)]
    assert "has not heard of that power-up" in nodetide("explain", "job:7").out
    power.resume(slurm_site.client, "small", ["small-0"], now)
    while not slurm_site.admin.nodes():
        slurm_site.kernel.run(1)
    [node] = slurm_site.admin.nodes()
    assert f"small-0 ({node.machine_id}), which has been starting for" in nodetide("explain", "job:7").out


def test_an_array_is_told_in_groups_with_the_cause_of_those_that_wait(slurm_site, squeue):
    nodetide("pause", "--reason", "the bill")
    squeue.listed = [Job("7_1", JobState.ENDED), Job("7_[2-9]", JobState.WAITING, 8, need=NEED)]
    story = nodetide("explain", "job:7", "--json").json
    assert (story["state"], [job["cause"] for job in story["jobs"]]) == ("waiting", [None, "pause"])
    assert "8 tasks (7_[2-9]): waiting" in story["summary"] and "the bill" in story["summary"]


def test_a_job_that_cannot_be_looked_up_gets_the_way_out(slurm_site, squeue):
    def missing(id):
        raise CannotRun("cannot run squeue")

    unknown = nodetide("explain", "job:7")
    assert unknown.code == 2 and 'Slurm knows no job "7"' in unknown.err
    assert "give job:7" in nodetide("explain", "7").err
    squeue.find = missing
    elsewhere = nodetide("explain", "job:7")
    assert elsewhere.code == 1 and "run this where its commands work" in elsewhere.err


def test_without_an_agent_it_says_which_schedulers_show_no_jobs(site, monkeypatch):
    monkeypatch.setenv("PATH", "")
    refused = nodetide("explain", "job:7")
    assert refused.code == 2 and "HostFactory and HPC Pack do not show their jobs" in refused.err


def test_a_powered_down_name_is_told_with_its_reason_and_its_last_machine(slurm_site, squeue):
    [machine] = slurm_site.working(1, minutes=2)
    slurm_site.wait_until(lambda: slurm_site.node(machine).ended_at)
    squeue.hosts = [NamedHost(f"small-{n}", "small", HostState.OFF, "bad disk" * n) for n in range(2)]
    used, unused = (nodetide("explain", f"small-{n}", "--json").json for n in range(2))
    assert (
        used["state"] == "powered_down" and f"The last machine to have it was {machine.id}" in used["summary"]
    )
    assert unused["summary"] == "small-1 is powered down. It is out of service: bad disk."
    both = nodetide("explain", "small-[0-1]").out
    assert machine.id in both and "small-1, which is powered down" in both


def test_doctor_names_the_jobs_that_no_template_fits(agent_site):
    agent_site.submit(2, minutes=1, cores=999)
    agent_site.round()
    [finding] = [one for one in fleet.of_stack(overview(agent_site.admin)) if one.check.startswith("jobs")]
    assert "2 jobs" in finding.found and "it needs 999" in finding.found


def test_top_counts_waiting_jobs_by_cause(agent_site):
    agent_site.define(cap=2)
    agent_site.submit(5, minutes=30)
    agent_site.round()
    [agent] = nodetide("top", "--json").json["agents"]
    assert {one["cause"]: one["count"] for one in agent["causes"]} == {"boot": 2, "max_number": 3}
    assert "limited by maxNumber (2)" in nodetide("top").out
    agent_site.batch.waiting.clear()
    agent_site.round()
    assert nodetide("top", "--json").json["agents"][0]["causes"] == []
