"""From a waiting job to an empty cloud. Every test also checks that we killed no job."""

import pytest

from nodetide.model.agent import Agent
from nodetide.model.ending import EndReason
from nodetide.model.errors import Unavailable
from nodetide.model.machine import MachineState
from nodetide.model.messages import Report
from nodetide.model.node import NodeState
from nodetide.model.template import MINUTE, WarmPool
from nodetide.schedulers.agent import run_once
from nodetide.schedulers.hpcpack import growth
from nodetide.schedulers.lookout import Lookout
from tests.scenarios.hpcpack.cluster import CORES
from tests.scenarios.hpcpack.site import INTERVAL, Site, hex_name


@pytest.fixture
def site(hpc, cluster):
    with Site(hpc, cluster) as made:
        yield made
    assert (made.killed, made.failed) == ([], [])


def test_machines_grow_join_run_idle_go_offline_and_are_removed(site, cluster):
    jobs = site.run_jobs(7, cores=1)
    site.wait(5)
    assert [site.node(machine).state for machine in site.alive()] == [NodeState.CLAIMED] * 2
    name = jobs[0].node.name
    cluster.finish(*jobs)
    site.wait(2)
    assert len(site.alive()) == 2
    site.until_empty()
    assert [site.node(m).reason for m in site.cloud.machines.values()] == [EndReason.SCALED_IN] * 2
    story = [verb for verb, node in cluster.changes if node == name]
    assert story == ["addToGroup", "addToGroup", "assignTemplate", "bringOnline", "takeOffline", "remove"]


def test_a_job_is_seen_and_its_machine_takes_both_steps_to_join_between_rounds(site, cluster, hpc):
    lookout = Lookout(hpc, INTERVAL, site.kernel.now)

    def round():
        lookout.round(lambda: run_once(site.agent, hpc, INTERVAL))

    def glance():
        cluster.step()
        site.kernel.run(2 * lookout.step)
        return lookout.glance(site.agent)

    round()
    assert not glance()
    job = cluster.submit()
    assert glance()
    round()
    site.kernel.run(MINUTE)
    round()
    [machine] = site.alive()
    cluster.add(site.computer_name(machine))
    assert not any(glance() for _ in range(4))
    assert job.node
    assert [verb for verb, _ in cluster.changes] == [
        "addToGroup",
        "addToGroup",
        "assignTemplate",
        "bringOnline",
    ]


def test_a_machine_may_be_named_by_its_address_in_hexadecimal(site, cluster):
    site.computer_name = lambda machine: hex_name(machine.address)
    [job] = site.run_jobs(1)
    assert job.node.name == "IP-7F010002"
    cluster.finish(job)
    site.until_empty()


def test_a_name_that_may_have_been_cut_gets_no_job(site, cluster):
    jobs = cluster.submit(), cluster.submit()
    site.name_next("ip-127-31-100-2", "ip-127-31-100-200")
    site.computer_name = lambda machine: machine.name if machine.name.endswith("200") else None
    site.wait(5)
    assert (cluster.nodes["IP-127-31-100-2"].state, jobs[0].node) == ("Unknown", None)
    assert "cut to 15 characters" in site.failed[0][1]
    site.failed.clear()


def test_a_group_gets_machines_of_its_own_template_and_an_unknown_one_gets_none(site, cluster):
    site.define({"small": {}, "gpu": {"nodeGroups": ["CUDA"], "nodeTemplate": "GPU nodes"}})
    cluster.submit(group="OnPremises")
    [job] = site.run_jobs(1, group="CUDA")
    assert ([site.node(m).template for m in site.alive()], job.node.template) == (["gpu"], "GPU nodes")
    assert [unfit.label for unfit in site.store.get(Agent, "hpcpack").unfit] == ["OnPremises"]


def test_a_busy_node_survives_scale_in(site, cluster):
    short, long = site.run_jobs(2)
    cluster.finish(short)
    site.wait(15)
    assert (site.alive(), long.node.state, long.starts) == ([site.machine_of(long)], "Online", 1)
    cluster.finish(long)
    site.until_empty()


def test_a_node_past_its_lifetime_drains_until_its_job_is_done(site, cluster):
    site.define(max_lifetime=6 * MINUTE)
    [job] = site.run_jobs(1)
    machine = site.machine_of(job)
    site.wait(15)
    assert (job.node.state, site.node(machine).state) == ("Draining", NodeState.DRAINING)
    cluster.finish(job)
    site.until_empty()
    assert site.node(machine).reason is EndReason.MAX_LIFETIME


def test_a_job_that_starts_just_before_the_drain_is_safe(site, cluster):
    [first] = site.run_jobs(1)
    machine = site.machine_of(first)
    cluster.finish(first)
    site.until(lambda: site.node(machine).drain)
    late = cluster.submit()
    late.node = first.node
    site.wait(10)
    assert (site.alive(), late.node.state) == ([machine], "Draining")


def test_draining_busy_nodes_keeps_as_many_as_have_jobs_to_fill_them(site, cluster):
    site.define(drain_busy=True)
    short, *long = site.run_jobs(3)
    cluster.finish(short)
    site.wait(8)
    assert ([job.node.state for job in long], len(site.alive())) == (["Online", "Online"], 2)


def test_a_node_that_is_being_opened_again_serves_a_waiting_job(site, cluster):
    [first] = site.run_jobs(1)
    machine = site.machine_of(first)
    cluster.finish(first)
    site.until(lambda: site.node(machine).drain)
    [late] = site.run_jobs(1)
    late.node.groups.append("KeepAlive")
    site.wait(2)
    assert (late.node.state, site.node(machine).state) == ("Draining", NodeState.CLAIMED)
    cluster.finish(late)
    [last] = site.run_jobs(1)
    assert list(site.cloud.machines.values()) == [site.machine_of(last)] == [machine]


def test_a_machine_that_no_job_needs_by_the_time_it_calls_is_ended_and_has_not_failed(site, cluster):
    job, named = cluster.submit(), site.computer_name
    site.computer_name = lambda machine: None
    site.wait(3)
    [machine] = site.alive()
    cluster.finish(job)
    site.wait(1)
    site.computer_name = named
    site.until_empty()
    assert site.node(machine).reason is EndReason.SCALED_IN


def test_a_kept_node_stays_until_it_leaves_the_group(site, cluster):
    [job] = site.run_jobs(1)
    job.node.groups.append("KeepAlive")
    cluster.finish(job)
    site.wait(10)
    assert (len(site.alive()), job.node.state) == (1, "Online")
    job.node.groups.remove("KeepAlive")
    site.until_empty()


def test_a_node_that_an_administrator_took_offline_is_neither_ended_nor_opened_again(site, cluster):
    [job] = site.run_jobs(1)
    site.wait(1)
    job.node.state = "Draining"
    site.wait(8)
    assert len(site.alive()) == 1
    computer = job.node
    cluster.finish(job)
    site.wait(15)
    assert (len(site.alive()), computer.state) == (1, "Offline")
    computer.state = "Online"
    site.until_empty()
    assert [verb for verb, _ in cluster.changes].count("bringOnline") == 1


def test_the_job_of_a_killed_machine_runs_elsewhere_and_its_node_is_removed(site, cluster):
    [job] = site.run_jobs(1)
    machine, name = site.machine_of(job), job.node.name
    site.cloud.harm(machine, MachineState.SHUTTING_DOWN)
    site.until(lambda: job.starts == 2)
    assert (name in cluster.nodes, site.node(machine).reason) == (False, EndReason.TERMINATED_OUTSIDE)
    cluster.finish(job)
    site.until_empty()


def test_a_machine_that_runs_while_its_node_is_unreachable_is_ended(site, cluster):
    [job] = site.run_jobs(1)
    machine = site.machine_of(job)
    cluster.finish(job)
    site.computer_name = lambda machine: None
    site.until_empty()
    assert site.node(machine).reason is EndReason.HOST_LOST


def test_a_grow_decision_that_never_falls_buys_a_few_machines_and_holds_up_no_other_job(site, cluster):
    site.define(settle_time=2 * MINUTE)
    cluster.submit(cores=2 * CORES)  # It needs them on one node.
    site.wait(1)
    site.until_empty()
    site.wait(2)
    assert len(site.cloud.machines) == 2
    [stall] = site.store.get(Agent, "hpcpack").stalls
    assert (stall.label, stall.held, stall.why) == ("Default", 2 * CORES, growth.WHY_WAITING)

    site.run_jobs(1)
    assert len(site.cloud.machines) == 3


def test_a_node_that_was_deleted_joins_again(site, cluster):
    site.define(min_units=1)
    [job] = site.run_jobs(1)
    cluster.finish(job)
    site.wait(1)
    del cluster.nodes[job.node.name]
    site.wait(8)
    [machine], again = site.cloud.machines.values(), cluster.nodes[job.node.name]
    assert (again.state, site.node(machine).host.binding.host) == ("Online", again.id)


def test_a_renamed_machine_joins_again_and_its_old_node_is_removed(site, cluster):
    site.define(min_units=1)
    [job] = site.run_jobs(1)
    machine, old = site.machine_of(job), job.node
    cluster.finish(job)
    site.wait(1)
    launched_at = site.node(machine).launched_at
    machine.alias = "ip-renamed.sim.test"
    site.cloud.enter(machine, machine.state)
    site.wait(8)
    node, new = site.node(machine), cluster.nodes["IP-RENAMED"]
    assert (set(cluster.nodes), new.state) == ({"HEAD", new.name}, "Online")
    assert (node.host.binding.host, [past.host for past in node.host.old_bindings]) == (new.id, [old.id])
    assert (site.alive(), node.launched_at) == ([machine], launched_at)


@pytest.mark.parametrize("inherits", [False, True], ids=["once its node is removed", "before that"])
def test_a_new_machine_with_a_dead_ones_name_joins_as_itself(site, cluster, inherits):
    site.name_next("ip-127-1-9-9", "ip-127-1-9-9")
    [job] = site.run_jobs(1)
    old, computer_name = job.node, site.computer_name
    site.cloud.harm(site.machine_of(job), MachineState.SHUTTING_DOWN)
    site.computer_name = lambda machine: None
    site.until(site.alive)
    if inherits:
        site.kernel.run(MINUTE)  # It boots between two of the agent's rounds.
    else:
        site.until(lambda: old.name not in cluster.nodes)
    site.computer_name = computer_name
    site.until(lambda: job.starts == 2)
    site.wait(8)
    assert (job.node.name, job.starts) == (old.name, 2)
    assert site.node(site.machine_of(job)).host.binding.host == job.node.id
    assert (job.node.id == old.id) == inherits


def test_a_warm_machine_leaves_the_cluster_and_joins_again(site, cluster):
    site.define(warm_pool=WarmPool(max_count=1))
    [first] = site.run_jobs(1)
    machine = site.machine_of(first)
    cluster.finish(first)
    site.until(lambda: machine.state is MachineState.STOPPED and list(cluster.nodes) == ["HEAD"])
    [second] = site.run_jobs(1)
    assert list(site.cloud.machines.values()) == [site.machine_of(second)] == [machine]


def test_a_strangers_node_is_never_touched(site, cluster):
    strangers = {
        "IDLE": cluster.add("IDLE", "Online", groups=["ComputeNodes", "NodetideNodes"]),
        "OFF": cluster.add("OFF", "Offline"),
        "DEAD": cluster.add("DEAD", "Online", reachable=False),
        "ODD": cluster.add("ODD", "Hibernating"),
    }
    neighbour = site.cloud.add_stranger()  # It calls the head node, and waits for approval.
    name = site.computer_name(neighbour).upper()
    cluster.finish(*site.run_jobs(2))
    site.until_empty(*strangers, name)
    assert {node for _, node in cluster.changes}.isdisjoint({"HEAD", *strangers, name})
    assert (neighbour.alive, len(site.cloud.machines)) == (True, 2)


def test_a_node_of_ours_that_is_not_understood_is_kept_and_holds_up_no_other(site, cluster):
    odd, plain = site.run_jobs(2)
    kept = site.machine_of(odd)
    odd.node.health = "Poorly"
    cluster.finish(plain)
    site.wait(12)
    assert (site.alive(), set(cluster.nodes)) == ([kept], {"HEAD", odd.node.name})


def test_while_the_head_node_fails_nothing_is_reported_and_nothing_ends(site, head, cluster):
    [job] = site.run_jobs(1)
    site.wait(1)
    head.instead["nodes"], reports = [], len(site.sent(Report))
    for _ in range(int(20 * MINUTE / INTERVAL)):
        with pytest.raises(Unavailable):
            site.round()
    assert len(site.sent(Report)) == reports
    head.instead.clear()
    site.wait(2)
    assert site.node(site.machine_of(job)).state is NodeState.CLAIMED
