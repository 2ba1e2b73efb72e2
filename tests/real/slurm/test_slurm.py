"""The tests share one cluster, and each leaves the cloud empty."""

from ipaddress import IPv4Address

import pytest

from nodetide.model import hostlist
from nodetide.model.ending import EndReason
from nodetide.model.node import NodeState
from nodetide.model.request import Request
from tests.real.slurm.cluster import Cluster
from tests.real.support import template

BAD_IMAGE = "ami-0badbadbadbadbad0"
LINGERING = {"idleTimeout": "1h"}  # So that a node which was powered up waits for its job.
BRIEF = {"settleTime": "20s"}  # Which also ends the cool-down after a shortage.
TEMPLATES = {
    "plain": {},
    "aging": {"policy": LINGERING},
    "fragile": {"policy": LINGERING},
    "spot": {"policy": LINGERING, "priceType": "spot"},
    "absent": {"vmType": "i3.large", "policy": BRIEF},
    "scarce": {"vmType": "r5.large", "policy": BRIEF},
    "forgotten": {"policy": LINGERING},
    "returned": {"policy": LINGERING},
    "unsent": {},
    "stuck": {"imageId": BAD_IMAGE},
    "shrinking": {},
    "Default": {"vmType": "g4dn.xlarge", "attributes": {"ngpus": ["Numeric", "1"]}},
    "m5.Large_x": {},
}


def templates(**changed):
    entries = [template(name, 2, **keys) for name, keys in (TEMPLATES | changed).items()]
    return {"policy": {"idleTimeout": "2s"}, "templates": entries}


@pytest.fixture(scope="module")
def slurm(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("slurm"), templates(), resume_timeouts={"stuck": 12}) as cluster:
        yield cluster


def launched(slurm, name):
    return slurm.site.client.nodes(template=name, ended=True)


def test_short_jobs_on_an_empty_cluster_get_machines_that_end_afterwards(slurm):
    assert slurm.site.alive() == []
    jobs = [slurm.submit("plain", "--exclusive") for _ in range(2)]
    for job in jobs:
        slurm.until_job(job, "COMPLETED")
    slurm.until_at_rest("plain-1", "plain-2")
    nodes = launched(slurm, "plain")
    assert sorted(id for job in jobs for id in slurm.ran_on(job)) == sorted(n.machine_id for n in nodes)
    assert [node.reason for node in nodes] == [EndReason.RETURNED] * 2


def test_a_job_of_two_nodes_gets_new_machines_together(slurm):
    earlier = slurm.site.instances()  # They had the same names, if the test above has run.
    job = slurm.submit("plain", "--nodes=2")
    slurm.until_job(job, "COMPLETED")
    slurm.until_at_rest("plain-1", "plain-2")
    assert sorted(slurm.ran_on(job)) == sorted(slurm.site.instances().keys() - earlier.keys())
    request = slurm.site.client.store.get(Request, slurm.site.node(slurm.ran_on(job)[0]).request)
    assert (request.slurm_nodes, request.together) == (("plain-1", "plain-2"), True)


def test_a_busy_machine_outlasts_a_late_suspend_and_a_drain_until_its_job_is_done(slurm):
    site = slurm.site
    slurm.power_up("aging-1")
    job = slurm.submit("aging", "--nodelist=aging-1", wait=True)
    (machine,) = slurm.until(lambda: slurm.ran_on(job), "the job runs")
    for program in ("suspend", "resume-fail", "resume"):
        slurm.run(slurm.directory / f"nodetide-{program}", "aging-1")
    slurm.run("scontrol", "reconfigure")
    # The same address in another spelling, as if Slurm had seen the machine behind another interface.
    slurm.update("aging-1", f"nodeaddr={int(IPv4Address(site.node(machine).address))}")
    site.push(templates(aging={"policy": LINGERING | {"maxLifetime": "1s"}}))
    slurm.until_flags("aging-1", "drain")
    site.after_reports()
    slurm.run("scontrol", "suspend", job)
    slurm.until_flags("aging-1", "idle", "drain")
    site.after_reports()
    slurm.run("scontrol", "resume", job)
    assert (site.alive(), site.node(machine).state) == ([machine], NodeState.DRAINING)
    slurm.release(job)
    slurm.until_job(job, "COMPLETED")
    slurm.until_at_rest("aging-1")
    assert slurm.ran_on(job) == [machine]


def test_the_job_of_a_machine_that_is_killed_runs_elsewhere(slurm):
    slurm.power_up("fragile-1", "fragile-2")
    job = slurm.submit("fragile", wait=True)
    (first,) = slurm.until(lambda: slurm.ran_on(job), "the job runs")
    node = slurm.job(job, "NodeList")
    slurm.site.kill(first)
    _, second = slurm.until(lambda: slurm.ran_on(job), "the job runs again", lambda ids: len(ids) == 2)
    slurm.release(job)
    slurm.until_job(job, "COMPLETED")
    assert second != first and "terminated_outside" in slurm.marks(node)[0]
    slurm.update(slurm.job(job, "NodeList"), "state=power_down")
    slurm.until_at_rest("fragile-1", "fragile-2")


def test_a_spot_warning_drains_the_node_and_its_job_keeps_the_notice(slurm):
    slurm.power_up("spot-1")
    job = slurm.submit("spot", "--nodelist=spot-1", wait=True)
    (machine,) = slurm.until(lambda: slurm.ran_on(job), "the job runs")
    slurm.site.cloud.warn_spot(machine)
    slurm.until_flags("spot-1", "drain")
    slurm.site.after_reports()
    slurm.release(job)
    slurm.until_job(job, "COMPLETED")
    assert (slurm.job(job, "RestartCnt"), slurm.marks("spot-1")[0]) == ("0", "spot_reclaimed")
    slurm.until_at_rest("spot-1")


def test_an_administrators_return_drains_first_unless_it_is_forced(slurm):
    site, names = slurm.site, ("returned-1", "returned-2")
    slurm.power_up(*names)
    drained, forced = map(slurm.machine_of, names)
    spared, lost = jobs = [slurm.submit("returned", f"--nodelist={name}", wait=True) for name in names]
    slurm.until(lambda: all(map(slurm.ran_on, jobs)), "the jobs run")

    assert site.nodetide("return", drained).returncode == 0
    slurm.until_flags("returned-1", "drain")
    site.after_reports()
    assert drained in site.alive()
    slurm.release(spared)
    slurm.until_job(spared, "COMPLETED")
    site.until(site.alive, "it has ended", [forced].__eq__)
    assert slurm.ran_on(spared) == [drained]

    with slurm.agent_stopped():
        site.check_that_a_return_needs_force(forced)
    slurm.until_requeued(lost)
    slurm.run("scancel", lost)
    slurm.until_at_rest(*names)


def test_a_node_for_which_the_cloud_is_sold_out_goes_down_at_once_and_returns(slurm):
    slurm.site.cloud.sell_out("i3.large")
    job = slurm.submit("absent", "--nodelist=absent-1")
    slurm.until_requeued(job)
    slurm.run("scancel", job)
    slurm.until_at_rest("absent-1")
    assert "InsufficientInstanceCapacity" in slurm.marks("absent-1")[0]


def test_a_job_that_the_cloud_can_only_half_serve_is_requeued_and_its_nodes_return(slurm):
    slurm.site.cloud.sell_out("r5.large", left=1)
    job = slurm.submit("scarce", "--nodes=2")
    slurm.until_requeued(job, times=2)  # The second time shows that both nodes were in service again.
    slurm.run("scancel", job)
    slurm.until_at_rest("scarce-1", "scarce-2")
    assert all("InsufficientInstanceCapacity" in slurm.marks(node)[0] for node in ("scarce-1", "scarce-2"))
    assert launched(slurm, "scarce") == []


def test_a_machine_whose_suspend_never_ran_is_ended(slurm):
    slurm.power_up("forgotten-1")
    machine = slurm.machine_of("forgotten-1")
    with slurm.programs_run("echo suspend has crashed; exit 1"):
        slurm.update("forgotten-1", "state=power_down")
        slurm.until_at_rest("forgotten-1")
    assert "suspend has crashed" in slurm.log("power.log")
    assert slurm.site.node(machine).reason is EndReason.RETURNED


def test_a_resume_that_cannot_send_requeues_the_job_and_only_our_mark_is_lifted(slurm):
    slurm.update("unsent-2", "state=down", "reason=kept for the administrator")
    with slurm.programs_run("export NODETIDE_STACK=absent"):
        job = slurm.submit("unsent")
        slurm.until_requeued(job)
        slurm.run("scancel", job)
        slurm.until_at_rest("unsent-1")
    assert "cannot ask for a machine" in slurm.marks("unsent-1")[0]
    assert "down" in slurm.flags("unsent-2")
    assert slurm.show("unsent-2", "Reason") == "kept for the administrator"


def test_a_machine_that_misses_resume_timeout_is_ended_and_its_node_returns(slurm):
    slurm.site.cloud.never_boot(BAD_IMAGE)
    slurm.update("stuck-1", "state=power_up")
    slurm.until(slurm.site.alive, "a machine is launched")
    slurm.until_at_rest("stuck-1")
    assert "resume-fail stuck-1" in slurm.log("power.log")
    assert [node.reason for node in launched(slurm, "stuck")] == [EndReason.RETURNED]


def test_a_waiting_job_is_counted_and_is_reported_once_no_template_fits_it(slurm):
    def agent():
        return slurm.site.client.agents()[0]

    slurm.run("scontrol", "update", "partitionname=shrinking", "state=down")
    held, waiting = slurm.submit("shrinking", "--hold"), slurm.submit("shrinking", "--cpus-per-task=2")
    slurm.site.after_reports()
    slurm.until(lambda: agent().gauges["shrinking"].waiting_demand, "one job waits", lambda jobs: jobs == 1)
    # Slurm refuses a job that its node lines cannot run, so the template has to fall behind them.
    slurm.site.push(templates(shrinking={"cores": 1}))
    (unfit,) = slurm.until(lambda: agent().unfit, "the job is reported")
    slurm.run("scancel", held, waiting)
    assert (unfit.label, unfit.cores, slurm.site.alive()) == (f"job {waiting}", 2, [])


def test_slurm_takes_the_generated_lines_without_complaint(slurm):
    assert [slurm.show("default-1", field) for field in ("Partition", "Gres")] == ["default_", "gpu:t4:1"]
    assert slurm.show("m5-large-x-1", "Features") == "nodetide-m5.Large_x"
    assert slurm.run("sh", "-c", "scontrol ping 2>&1").count("\n") == 0


@pytest.mark.parametrize("names", ["a-[1-3,07,9-11],b", "r[1-2]n[08-10]", "a.b-1,c_[099-101]"])
def test_node_lists_expand_as_slurm_expands_them(slurm, names):
    assert hostlist.expand(names) == slurm.run("scontrol", "show", "hostnames", names).split()
