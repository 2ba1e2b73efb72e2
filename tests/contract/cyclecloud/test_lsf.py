"""The files of LSF's plug-in, from the scheduler's call to what CycleCloud has for the node."""

import json
import subprocess

import msgspec
import pytest

from nodetide.model.errors import BadInput
from nodetide.rules.lifecycle.tags import for_the_books
from nodetide.templates.reader import load_templates
from tests.contract.cyclecloud.cluster import LARGE, SMALL
from tests.contract.cyclecloud.grid import results
from tests.unit.rules import records

SECRET = "hunter2-dummy"
CONFIG = {
    "LogLevel": "WARN",
    "AZURE_CC_SERVER": "https://127.0.0.1:9",
    "AZURE_CC_CLUSTER": "farm",
    "AZURE_CC_USER": "lsfadmin",
    "AZURE_CC_PASSWORD": SECRET,
    "AZURE_CC_REGION": "norwayeast",
}
HOST = '"cyclecloudhost": ["Boolean", "1"], "mem": ["Numeric", 2048.0]'


@pytest.fixture
def load(tmp_path):
    def read(keys='"nodeArray": "execute"', attributes=HOST, name="cyclecloudprov_templates.json", **flags):
        (folder := tmp_path / "conf").mkdir(exist_ok=True)
        (folder / "cyclecloudprov_config.json").write_text(json.dumps(CONFIG))
        text = f'{{"templates": [{{"templateId": "batch", {keys},\n"attributes": {{{attributes}}}}}]}}'
        (folder / name).write_text(text)
        return load_templates(folder / name, **flags)

    return read


def launched(grid, loaded):
    """CycleCloud's record of the one node."""
    grid.push(loaded.templates)
    assert results(grid.outcome(grid.ask(1, "batch"))) == ("complete", ["succeed"])
    return grid.cluster.nodes[grid.ours[0]]


def test_the_files_are_read_as_they_are_and_their_password_is_left_behind(load):
    loaded = load(attributes=f'{HOST}, "cyclecloudhost": ["Boolean", 1]')
    assert loaded.templates.templates["batch"].max_units is None
    assert loaded.templates.connections["cyclecloud"].settings == {
        "url": "https://127.0.0.1:9",
        "cluster": "farm",
        "username": "lsfadmin",
        "password": "env:CYCLECLOUD_PASSWORD",
        "region": "norwayeast",
    }
    assert ["never stored" in warning for warning in loaded.warnings] == [True]
    assert SECRET.encode() not in msgspec.json.encode([loaded.templates, loaded.warnings])


def test_only_in_that_file_the_last_of_two_nodearray_attributes_counts(load):
    twice = f'"nodearray": ["String", "spot"], {HOST},\n"nodearray": ["String", "execute"]'
    loaded = load(attributes=twice)
    assert loaded.templates.templates["batch"].attributes["nodearray"] == ("String", "execute")
    assert any("line 3: nodearray is given again" in warning for warning in loaded.warnings)
    for options in (
        {"attributes": twice, "name": "t.json"},
        {"attributes": f'{HOST}, "mem": ["Numeric", 1]'},
    ):
        with pytest.raises(BadInput, match="duplicate key"):
            load(**options)


def test_two_config_files_in_one_folder_are_refused(load, tmp_path):
    load()
    (tmp_path / "conf/azureccprov_config.json").write_text("{}")
    with pytest.raises(BadInput, match="both say how CycleCloud is reached"):
        load()


def test_a_host_gets_the_variables_by_which_lsf_knows_it(grid, load, monkeypatch):
    monkeypatch.setenv("PROVIDER_NAME", "burst")
    keys = '"nodeArray": "execute", "userData": "rack=r7", "customScriptUri": "file:///site/boot.sh"'
    assert launched(grid, load(keys, cluster_name="chips"))["Configuration"]["lsf"] == {
        "custom_env": {
            "rack": "r7",
            "rc_account": "default",
            "template_id": "batch",
            "providerName": "burst",
            "clustername": "chips",
        },
        "custom_env_names": "clustername providerName rack rc_account template_id",
        "custom_script_uri": "file:///site/boot.sh",
    }


@pytest.mark.parametrize(("attributes", "scheduler"), [({}, "lsf"), ({"nram": 1024}, "symphony")])
def test_an_account_stays_text_in_the_cluster_s_profile(site, attributes, scheduler):
    account = "R&D's $(echo x) `echo y`"
    [machine] = site.launch(1, site.read(attributes=attributes), account=account).machines
    value = site.cluster.nodes[machine.id]["Configuration"][scheduler]["custom_env"]["rc_account"]
    script = f'export rc_account={value}\nprintf %s "$rc_account"'
    assert subprocess.run(["/bin/sh", "-c", script], capture_output=True, text=True).stdout == account


@pytest.mark.parametrize("value", ["short long", "${ClusterName} $HOME $", "a;echo b\n'`echo c`"])
def test_a_variable_stays_text_in_the_cluster_s_profile_and_is_no_expression(site, value):
    [machine] = site.launch(1, site.read(attributes={}, userData={"ours": value})).machines
    word = site.cluster.nodes[machine.id]["Configuration"]["lsf"]["custom_env"]["ours"]
    script = f'export ours={word}\nprintf %s "$ours"'
    assert subprocess.run(["/bin/sh", "-c", script], capture_output=True, text=True).stdout == value
    assert "$" not in word.replace("$'", "")


@pytest.mark.parametrize(("label", "size"), [("f8sv2", SMALL), (LARGE, LARGE)])
def test_only_a_whole_name_in_the_attribute_machinetype_is_the_size(grid, load, label, size):
    assert launched(grid, load(attributes=f'"machinetype": ["String", "{label}"]'))["MachineType"] == size


def test_a_nodes_tags_are_kept_for_the_books(load):
    [template] = load('"nodeArray": "execute", "instanceTags": "team=cad"').templates.templates.values()
    assert for_the_books(records.request(), template) == {"team": "cad"}


def test_what_the_plug_in_sets_on_a_node_is_set(grid, load):
    keys = {
        "nodeArray": "execute",
        "imageName": "site.lsf.rocky9",
        "subnetId": "net/hpc/compute",
        "keyPairLocation": "/keys/farm.pem",
        "instanceTags": "team=cad",
        "interruptible": True,
        "maxPrice": 0.4,
        "lsfTop": "/site/lsf",
        "skipModifyLocalResources": False,
    }
    node = launched(grid, load(json.dumps(keys)[1:-1]))
    expected = {
        "ImageName": "site.lsf.rocky9",
        "SubnetId": "net/hpc/compute",
        "KeyPairLocation": "/keys/farm.pem",
        "Tags": {"team": "cad"},
        "Interruptible": True,
        "MaxPrice": 0.4,
        "Region": "norwayeast",
    }
    assert {name: node[name] for name in expected} == expected
    assert (
        node["Configuration"]["lsf"].items()
        >= {"lsf_top": "/site/lsf", "skip_modify_local_resources": False}.items()
    )
    assert grid.node(node["NodeId"]).market == "spot"


def test_a_template_that_names_no_node_array_gets_the_cluster_s_only_one(grid, load):
    del grid.cluster.arrays["spot"]
    assert launched(grid, load('"priority": 1'))["Template"] == "execute"


def test_a_template_that_names_no_node_array_gets_none_of_several(grid, load):
    grid.push(load('"priority": 1').templates)
    assert ('no node array "batch"' in grid.outcome(grid.ask(1, "batch"))["message"], grid.ours) == (True, [])
