"""An export is a file that pushes back with no difference, on its own stack and on a new one."""

import json
import os
import shutil
from pathlib import Path

import pytest

from nodetide import plugins
from nodetide.model.record import changed
from nodetide.templates.documents import Document
from nodetide.workflows import catalog
from tests.scenarios.acting.test_pushing import SMALL
from tests.scenarios.capacity.site import Site
from tests.unit.cli.support import nodetide

EXAMPLES = Path(__file__).parents[3] / "docs" / "examples"
FLEET = {
    "LaunchTemplateConfigs": [
        {
            "LaunchTemplateSpecification": {"LaunchTemplateId": "lt-0123456789abcdef0"},
            "Overrides": [{"InstanceType": "c5.large", "WeightedCapacity": 2, "Priority": 1}],
        }
    ],
    "TargetCapacitySpecification": {"TotalTargetCapacity": 3, "OnDemandTargetCapacity": 1},
    "TagSpecifications": [
        {"ResourceType": "instance", "Tags": [{"Key": "from", "Value": "fleet"}]},
        {"ResourceType": "volume", "Tags": [{"Key": "backup", "Value": "daily"}]},
    ],
}
VARIED = {
    "currency": "CHF",
    "timeZone": "Europe/Zurich",
    "pricing": {"discount": "0.5%"},
    "accounts": {"physics": {"maxMachines": 0}},
    "budgets": [
        {"name": "a", "limit": 0, "period": "day", "whenSpent": "warn", "alertAt": "none"},
        {
            "name": "b",
            "limit": 0.5,
            "period": "total",
            "from": "2027-01-01",
            "account": "x",
            "template": "spot",
        },
    ],
    "policy": {"maxVcpus": 64, "maxLifetime": "1234567s", "fallback": {"templates": ["small", "spot"]}},
    "templates": [
        SMALL | {"userData": {"password": "it's $(x)"}, "schedulerKeys": {"rack": [1], "policy": "theirs"}},
        SMALL
        | {"templateId": "spot", "maxNumber": -1, "priceType": "spot", "spotFleetRequestExpiry": 90}
        | {"policy": {"requestTimeout": "30m", "maxLifetime": "never", "idleTimeout": 0, "settleTime": "5s"}},
        SMALL
        | {"templateId": "mixed", "priceType": "heterogeneous", "percentOnDemand": "0.5%"}
        | {"policy": {"fallback": {"onDemandAfter": "never", "templates": ["small"]}}},
        SMALL
        | {"templateId": "Own", "userDataScript": "../own.ps1", "price": {"t3.small": {"spot": 1}, "*": 2}}
        | {"attributes": {"ncpus": 2, "zone": ["String", "7"]}, "policy": {"warmPool": {"maxCount": 2}}},
        SMALL | {"templateId": "own", "userDataScript": "other.ps1"},
        {"templateId": "fleet", "maxNumber": 8, "ec2FleetConfig": "fleet.json", "instanceTags": "a=b"}
        | {"attributes": {"ncpus": 2}},
    ],
}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    (tmp_path / "source" / "conf").mkdir(parents=True)
    monkeypatch.chdir(tmp_path)


def check_round_trip(site, file, *flags):
    pushed = nodetide("templates", "push", file, *flags)
    assert pushed.code == 0, pushed.err
    shutil.rmtree("source")
    exported = nodetide("templates", "export", "out.json", "--json")
    assert (exported.code, exported.err) == (0, "")
    assert {os.stat(path).st_mode & 0o777 for path in exported.json["files"]} == {0o600}
    assert site.admin.push_templates("out.json") == []
    with Site() as new:
        new.admin.push_templates("out.json")
        assert [changed(t.template, revision="") for t in new.admin.templates()] == [
            changed(t.template, revision="") for t in site.admin.templates()
        ]


@pytest.mark.parametrize("kind", plugins.BUILT_IN)
def test_each_providers_starter(site, kind):
    assert nodetide("init", "source/t.yaml", "--provider", kind).code == 0
    check_round_trip(site, "source/t.yaml")


def test_small_values_keep_the_units_that_they_need(site):
    assert nodetide("init", "source/t.json", "--provider", "batch_site").code == 0
    document = Document(Path("source/t.json").read_bytes(), "t.json").value
    document["templates"][0] |= {"memory": "500M", "wallTime": "20m"}
    Path("source/t.json").write_text(json.dumps(document))
    check_round_trip(site, "source/t.json")


@pytest.mark.parametrize("scheduler", ["lsf", "symphony"])
def test_each_schedulers_example(site, scheduler):
    check_round_trip(site, EXAMPLES / scheduler / "awsprov_templates.json", "--cluster-name", "eda")


def test_scripts_fleets_prices_and_policies(site):
    for name, text in {
        "conf/t.json": json.dumps(VARIED),
        "conf/fleet.json": json.dumps(FLEET),
        "conf/other.ps1": "Start-Service other\r\n",
        "own.ps1": "Start-Service Zürich\r\n",
        "boot.sh": "#!/bin/sh\n%EXPORT_USER_DATA%\n",
    }.items():
        Path("source", name).write_bytes(text.encode())
    check_round_trip(
        site, "source/conf/t.json", "--user-data-script", "source/boot.sh", "--provider-name", "p"
    )


def test_nothing_is_replaced_unless_by_force(site):
    site.admin.push_templates(EXAMPLES / "lsf" / "awsprov_templates.json")
    Path("out.json").write_text("mine")
    assert nodetide("templates", "export", "out.json").code == 2
    assert (Path("out.json").read_text(), sorted(os.listdir())) == ("mine", ["out.json", "source"])
    assert nodetide("templates", "export", "out.json", "--force").code == 0
    assert os.stat("out.json").st_mode & 0o777 == 0o600
    for name in ("source", "nowhere/out.json"):
        assert nodetide("templates", "export", name, "--force").code == 2


def test_a_key_that_an_earlier_release_ignored_goes_to_the_scheduler_or_is_pointed_out(site):
    Path("t.json").write_text(json.dumps({"templates": [SMALL]}))
    site.admin.push_templates("t.json")
    small = catalog.load(site.store)[1].templates["small"]
    site.offer(changed(small, extras=small.extras | {"rack": "a", "kmsKeyId": "alias/hpc"}))
    [warning] = nodetide("templates", "export", "out.json", "--json").json["warnings"]
    assert warning.endswith('template "small" changed (spec.kms_key_id: null -> "alias/hpc")')
    assert json.loads(Path("out.json").read_text())["templates"][0]["schedulerKeys"] == {"rack": "a"}
