"""What the adapter makes of nodes and grow decisions."""

import pytest

from nodetide.model.agent import Demand, HostState
from nodetide.model.errors import BadInput, Unavailable
from nodetide.model.template import Template
from nodetide.schedulers.hpcpack import growth, names
from nodetide.schedulers.hpcpack.keys import node_groups, node_template
from tests.unit.templates.support import Folder

UP, CORDONED, STARTING = HostState.UP, HostState.CORDONED, HostState.STARTING
DOWN, UNKNOWN = HostState.DOWN, HostState.UNKNOWN

DEFAULT = {"net": True, "label": "Default", "why_waiting": growth.WHY_WAITING}
TEMPLATES = [
    Template(name="small"),
    Template(name="big", extras={"nodeGroups": ["Render", "MPI"]}),
    Template(name="gpu", extras={"nodeGroups": "render, CUDA"}),
]


def seen(hpc):
    return {host.name: host for host in hpc.hosts()}


def test_state_and_health_give_a_hosts_state(hpc, cluster):
    table = {
        ("Unknown", "Unapproved"): CORDONED,
        ("Unknown", "Error"): DOWN,
        ("Provisioning", "Transitional"): STARTING,
        ("Offline", "OK"): CORDONED,
        ("Offline", "Transitional"): STARTING,
        ("Offline", "Error"): DOWN,
        ("Starting", "Transitional"): STARTING,
        ("Online", "OK"): UP,
        ("ONLINE", "ok"): UP,
        ("Online", "Warning"): UP,
        ("Online", "Transitional"): UP,
        ("Online", "Error"): DOWN,
        ("Draining", "Transitional"): CORDONED,
        ("Rejected", "Unapproved"): DOWN,
        ("Removing", "Transitional"): UNKNOWN,
        ("NotDeployed", "Unapproved"): UNKNOWN,
        ("Stopping", "Transitional"): UNKNOWN,
        ("Hibernating", "Error"): UNKNOWN,
        ("Online", "Poorly"): UNKNOWN,
    }
    made = {key: cluster.add(f"N{n}", key[0], health=key[1]) for n, key in enumerate(table)}
    hosts = seen(hpc)
    assert {key: hosts[node.name].state for key, node in made.items()} == table
    assert all(hosts[node.name].id == node.id for node in made.values())


def test_head_and_broker_nodes_are_not_for_us_to_judge(hpc, cluster):
    cluster.add("BROKER", "Online", groups=["WCFBrokerNodes", "ComputeNodes"])
    assert [host.state for host in hpc.hosts()] == [UNKNOWN, UNKNOWN]


@pytest.mark.parametrize("state", ["Online", "Draining"])
@pytest.mark.parametrize("health", ["OK", "Warning", "Transitional", "Error"])
def test_a_node_is_busy_unless_the_idle_check_names_it(head, hpc, cluster, state, health):
    cluster.submit(1).node = cluster.add("BUSY", state, health=health)
    cluster.add("IDLE", state)
    assert (seen(hpc)["BUSY"].busy_cores, seen(hpc)["IDLE"].busy_cores) == (1, 0)
    head.instead["auto-scale/check-nodes-idle"] = []
    assert seen(hpc)["IDLE"].busy_cores == 1
    head.instead["auto-scale/check-nodes-idle"] = [None, {"NodeName": None}, {"NodeName": "idle"}]
    assert (seen(hpc)["BUSY"].busy_cores, seen(hpc)["IDLE"].busy_cores) == (1, 0)


def test_a_job_that_starts_during_the_look_is_not_missed(head, hpc, cluster):
    node = cluster.add("N1", "Online")

    def nobody_has_a_job_yet(call):
        cluster.submit().node, node.state = node, "Draining"
        call.reply(200, b'[{"NodeName": "N1"}]')

    head.instead["auto-scale/check-nodes-idle"] = nobody_has_a_job_yet
    assert seen(hpc)["N1"].state is UP  # Closed and empty would let it be terminated.


def test_a_group_keeps_a_node_alive(hpc, cluster):
    cluster.add("KEPT", "Online", groups=["ComputeNodes", "KeepAlive"])
    cluster.add("PLAIN", "Online")
    assert [host.name for host in hpc.hosts() if host.keep_alive] == ["KEPT"]


@pytest.mark.parametrize(
    "odd",
    [
        [],
        [None],
        [{"Name": "ODD"}],
        [{"Name": "ODD", "NodeState": 4, "NodeHealth": "OK", "Groups": []}],
        [{"Name": "ODD", "NodeState": "Offline", "NodeHealth": "OK", "Groups": "KeepAlive"}],
        [{"Name": "ODD", "NodeState": "Offline", "NodeHealth": "OK"}],
        [{"Name": name, "NodeState": "Offline", "NodeHealth": "OK", "Groups": []} for name in ("ODD", "odd")],
    ],
)
def test_a_status_that_cannot_be_understood_holds_up_no_other(head, hpc, cluster, odd):
    good, bad = cluster.add("GOOD", "Online"), cluster.add("ODD", "Online")
    head.instead["nodes/status"] = [*odd, good.status()]
    hosts = seen(hpc)
    assert (hosts["ODD"].id, hosts["ODD"].state, hosts["GOOD"].state) == (bad.id, UNKNOWN, UP)


@pytest.mark.parametrize("odd", [[], [{"Name": "ODD"}], [{"Id": "x" * 300, "Name": "ODD"}]])
def test_a_node_with_no_id_is_not_taken_for_gone(head, hpc, cluster, odd):
    good, _ = cluster.add("GOOD", "Online"), cluster.add("ODD", "Offline")
    head.instead["nodes"] = [*odd, {"Id": good.id, "Name": "good"}]
    hosts = seen(hpc)
    assert (hosts["ODD"].state, hosts["good"].state) == (UNKNOWN, UP)


def test_a_node_that_could_be_any_fails_the_listing(head, hpc, cluster):
    good = cluster.add("GOOD", "Online")
    head.instead |= {"nodes": [{}, {"Id": good.id, "Name": "GOOD"}], "nodes/status": [{}, good.status()]}
    with pytest.raises(Unavailable, match="neither an id nor a name"):
        hpc.hosts()


@pytest.mark.parametrize(
    ("name", "address", "may_be_cut"),
    [
        ("IP-AC1F64C8", "172.31.100.200", False),
        ("ip-0a000105", "10.0.1.5", False),
        ("IP-AC1F4E6", "", False),  # It could be 172.31.4.230 or 172.31.78.6.
        ("IP-10-0-255-25", "", False),
        ("IP-10-0-255-255", "", False),
        ("IP-172-31-10-26", "", False),
        ("IP-172-31-10-25", "", True),
        ("IP-172-31-100-2", "", True),
        ("IP-172-31-100-0", "", False),
        ("RENDERNODE-0012", "", False),
    ],
)
def test_what_a_computer_name_tells(name, address, may_be_cut):
    assert (names.address_in(name), names.may_be_cut(name)) == (address, may_be_cut)


def test_a_node_has_the_address_that_its_name_surely_spells(hpc, cluster):
    table = {
        "IP-AC1F64C8": ("172.31.100.200",),
        "IP-10-0-1-5": ("10.0.1.5",),
        "IP-172-31-100-2": (),
        "N1": (),
    }
    for name in table:
        cluster.add(name, "Online")
    assert {name: seen(hpc)[name].addresses for name in table} == table


def decide(head, hpc, group, cores=0.0, nodes=0.0, sockets=0.0):
    lack = {"CoresToGrow": cores, "NodesToGrow": nodes, "SocketsToGrow": sockets}
    head.instead["auto-scale/grow-decision"] = {group: lack}
    return hpc.demand(TEMPLATES)


def test_cores_and_machines_are_rounded_up_and_a_socket_counts_as_a_machine(head, hpc):
    assert decide(head, hpc, "Default", cores=6.1, nodes=1.25, sockets=1) == [
        Demand(count=3, whole_machine=True, kind="nodes/default", **DEFAULT),
        Demand(count=7, kind="cores/default", **DEFAULT),
    ]


@pytest.mark.parametrize(
    ("nodes", "counts"), [(0, []), (-2.0, []), (0.01, [1]), (3.0000000000000004, [3]), (1e308, [10**9])]
)
def test_odd_amounts(head, hpc, nodes, counts):
    assert [job.count for job in decide(head, hpc, "Default", nodes=nodes)] == counts


def test_a_group_means_the_templates_whose_machines_join_it(head, hpc):
    table = {
        "Default": None,
        "computenodes": None,
        "NodetideNodes": None,
        "SMALL": ("small",),
        "Render": ("big", "gpu"),
        "cuda": ("gpu",),
        "big": (),
        "AzureIaaSNodes": (),  # No machine of ours would be in it, so launching would never end the wait.
    }
    assert {group: decide(head, hpc, group, cores=1)[0].templates for group in table} == table


def test_a_decision_that_lacks_an_amount_is_not_taken_for_zero(head, hpc):
    with pytest.raises(Unavailable, match="CoresToGrow"):
        decide(head, hpc, "Default", cores=None)


def test_one_groups_bad_decision_spoils_no_other(head, hpc, caplog):
    lack = {"CoresToGrow": 2, "NodesToGrow": 0, "SocketsToGrow": 0}
    head.instead["auto-scale/grow-decision"] = {"Render": lack | {"CoresToGrow": "NaN"}, "Default": lack}
    assert hpc.demand(TEMPLATES) == [Demand(count=2, kind="cores/default", **DEFAULT)]
    assert "Render" in caplog.text


def test_a_templates_file_names_groups_and_node_template_with_no_warning(tmp_path):
    loaded = Folder(tmp_path).load(node_groups="Render, MPI", NODETEMPLATE=" GPU nodes")
    template = loaded.templates.templates["a"]
    assert (node_groups(template), node_template(template)) == (("Render", "MPI"), "GPU nodes")
    assert loaded.warnings == ()


@pytest.mark.parametrize(
    "keys",
    [
        {"nodeGroups": ["../nodes/remove"]},
        {"nodeGroups": "a\\b"},
        {"nodeGroups": ".."},
        {"nodeGroups": "headnodes"},
        {"nodeGroups": {"a": 1}},
        {"nodeTemplate": ["a", "b"]},
    ],
)
def test_a_templates_file_with_a_bad_name_is_refused(tmp_path, keys):
    with pytest.raises(BadInput, match=f'template "a": {next(iter(keys))} is '):
        Folder(tmp_path).load(**keys)
