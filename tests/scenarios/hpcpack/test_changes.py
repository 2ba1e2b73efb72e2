"""Joining, draining and removing one node. The mock fails a test that asks for an illegal change."""

import pytest

from nodetide import commands
from nodetide.model.agent import HostReport, HostState
from nodetide.model.errors import BadInput, Unavailable
from nodetide.model.node import Owner
from nodetide.model.template import Template
from tests.scenarios.hpcpack.cluster import Refused
from tests.unit.rules.records import ready

HOST = HostReport(id="1", name="N1", state=HostState.CORDONED)
NODE = ready(owner=Owner.HPCPACK)


def join(hpc, **extras):
    hpc.join(HOST, NODE, Template(name="small", extras=extras))


def twice_each_step(cluster, verb, steps=3):
    for _ in range(steps):
        verb()
        verb()
        cluster.step()


def verbs(cluster):
    return [verb for verb, _ in cluster.changes]


def test_an_agent_that_is_deposed_between_reading_a_node_and_opening_it_leaves_it(cluster, hpc):
    cluster.add("N1", "Offline")
    answers = iter([None])  # It leads for one call.
    with pytest.raises(StopIteration), commands.fenced(lambda: next(answers)):
        hpc.undrain(HOST)
    assert not verbs(cluster)
    hpc.undrain(HOST)
    assert verbs(cluster)


def test_a_node_gets_its_groups_then_its_template_and_then_goes_online(hpc, cluster):
    node = cluster.add("N1")
    twice_each_step(cluster, lambda: join(hpc))
    assert verbs(cluster) == ["addToGroup", "addToGroup", "assignTemplate", "bringOnline"]
    assert (node.state, node.template) == ("Online", "Default ComputeNode Template")
    assert node.groups == ["ComputeNodes", "NodetideNodes", "small"]


def test_a_template_names_its_own_groups_and_they_stay_text(hpc, cluster):
    node, odd = cluster.add("N1"), 'R&D #1? 100%41 "é"'
    cluster.groups.append("Render")
    join(hpc, nodeGroups=["render", "RENDER", "ComputeNodes", "Default", odd], nodeTemplate="GPU nodes")
    assert (node.groups, node.template) == (["ComputeNodes", "NodetideNodes", odd, "Render"], "GPU nodes")


def test_a_node_keeps_the_node_template_that_it_has(hpc, cluster):
    node = cluster.add("N1", "Offline", template="GPU nodes")
    join(hpc)
    assert (node.state, node.template) == ("Starting", "GPU nodes")


def test_a_machine_whose_template_was_removed_still_joins(hpc, cluster):
    node = cluster.add("N1")
    twice_each_step(cluster, lambda: hpc.join(HOST, NODE, None))
    assert (node.state, node.groups[-1]) == ("Online", "small")


def test_a_node_is_not_opened_until_it_is_in_its_groups(head, hpc, cluster):
    node = cluster.add("N1", "Offline")
    head.instead["node-groups/small"] = lambda call: call.reply(503)
    with pytest.raises(Unavailable, match="node-groups/small: HTTP 503"):
        join(hpc)
    assert node.state == "Offline"
    head.instead.clear()
    join(hpc)
    assert node.state == "Starting"


def test_a_node_template_that_does_not_exist_is_named(head, hpc, cluster):
    cluster.add("N1")
    with pytest.raises(Unavailable, match="no node template is named Typo"):
        join(hpc, nodeTemplate="Typo")
    head.refused.clear()


def test_a_group_that_would_change_the_path_is_never_sent(hpc, cluster):
    cluster.add("N1", "Offline")
    with pytest.raises(BadInput, match='template "small": nodeGroups'):
        join(hpc, nodeGroups="../nodes/remove")
    assert cluster.changes == []


@pytest.mark.parametrize(("state", "reachable"), [("Offline", False), ("Rejected", True)])
def test_a_node_that_is_broken_or_rejected_is_not_opened(hpc, cluster, state, reachable):
    cluster.add("N1", state, reachable=reachable)
    with pytest.raises(Unavailable, match=f"shows it as {state.lower()}"):
        join(hpc)
    hpc.undrain(HOST)
    assert cluster.changes == []


def test_a_drain_lets_the_job_finish_and_an_undrain_waits_for_that(hpc, cluster):
    node, job = cluster.add("N1", "Online"), cluster.submit()
    cluster.step()
    twice_each_step(cluster, lambda: hpc.drain(HOST, "scaled_in"))
    twice_each_step(cluster, lambda: hpc.undrain(HOST))
    assert (node.state, job.node, job.starts) == ("Draining", node, 1)
    cluster.finish(job)
    twice_each_step(cluster, lambda: hpc.undrain(HOST))
    assert (node.state, verbs(cluster)) == ("Online", ["takeOffline", "bringOnline"])


@pytest.mark.parametrize("reachable", [True, False])
@pytest.mark.parametrize(
    "state", ["Unknown", "Provisioning", "Offline", "Starting", "Online", "Draining", "Rejected", "Removing"]
)
def test_a_node_is_removed_from_any_state(hpc, cluster, state, reachable):
    cluster.add("N1", state, reachable=reachable)
    twice_each_step(cluster, lambda: hpc.remove(HOST, "its machine has ended"), steps=4)
    assert list(cluster.nodes) == ["HEAD"]


def test_a_node_that_has_gone_needs_nothing(hpc, cluster):
    join(hpc)
    hpc.drain(HOST, "scaled_in")
    hpc.undrain(HOST)
    hpc.remove(HOST, "its machine has ended")
    hpc.restore(HOST)
    assert cluster.changes == []


@pytest.mark.parametrize("fields", [{"health": "Poorly"}, {"groups": ["HeadNodes"]}])
def test_a_node_that_is_not_understood_is_not_changed(hpc, cluster, fields):
    cluster.add("N1", "Online", **fields)
    for verb in (hpc.drain, hpc.remove):
        with pytest.raises(Unavailable, match="left alone"):
            verb(HOST, "its machine has ended")
    assert cluster.changes == []


@pytest.mark.parametrize(
    ("method", "path", "body"),
    [
        ("POST", "nodes", None),
        ("GET", "auto-scale/grow-decision", None),
        ("POST", "nodes/reboot", ["N1"]),
        ("POST", "nodes/takeOffline", {"nodeNames": ["N1"]}),
        ("POST", "nodes/takeOffline", []),
        ("POST", "nodes/takeOffline", ["N2"]),
        ("POST", "nodes/bringOnline", ["N1"]),
        ("POST", "nodes/remove", ["N1"]),
        ("POST", "nodes/assignTemplate", {"nodeNames": ["N1"], "templateName": "GPU nodes"}),
        ("POST", "node-groups/Absent", ["N1"]),
        ("POST", "node-groups", {"name": "computenodes", "description": ""}),
    ],
)
def test_the_mock_refuses_a_wrong_call(cluster, method, path, body):
    cluster.add("N1", "Online")
    with pytest.raises(Refused):
        cluster.answer(method, path, body)
