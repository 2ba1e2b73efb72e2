"""A provider's region, roleArn and launchRate."""

import json

import pytest

from nodetide.model.errors import BadInput
from nodetide.model.template import LaunchRate
from nodetide.templates import writing
from nodetide.templates.reader import load_templates
from nodetide.workflows import pushing
from tests.simulation.world import World

ROLE = "arn:aws:iam::111122223333:role/site/burst"
RATE = {"burst": 5000, "perSecond": 10}


@pytest.fixture
def load(tmp_path):
    def load(providers, **keys):
        launch = {"maxNumber": 1, "imageId": "ami-0abc", "vmType": "c5.large", **keys}
        templates = [{"templateId": name, "provider": name, **launch} for name in providers]
        (path := tmp_path / "t.json").write_text(json.dumps({"providers": providers, "templates": templates}))
        return load_templates(path).templates

    return load


def test_they_are_read_and_exported(load):
    west = {"type": "ec2", "region": "us-west-2", "roleArn": ROLE, "launchRate": RATE}
    providers = {"west": west, "ec2": {"launchRate": RATE}}
    read = load(providers)
    assert read.connections["west"].settings == {"region": "us-west-2", "role_arn": ROLE}
    assert read.cluster.launch_rates == dict.fromkeys(providers, LaunchRate(burst=5000, per_second=10))
    written = writing.document(read, {}, save=None)
    assert (written["providers"], written.get("policy")) == (providers, None)


@pytest.mark.parametrize(
    ("west", "problem"),
    [
        ({"region": "us-west-2a"}, "a region, such as us-west-2"),
        ({"roleArn": "arn:aws:iam::111122223333:user/burst"}, "a role's ARN"),
        ({"region": "us-west-1"}, "its provider's is us-west-1"),
        ({"region": "us-west-2", "launchRate": {"burst": 10}}, "perSecond is missing"),
        ({"region": "us-west-2", "launchRate": RATE | {"perSecond": 0}}, "perSecond is 0"),
        ({"region": "us-west-2", "launchRate": 10}, "launchRate"),
        ({"launchRate": RATE}, '"ec2" and "west" are the same'),
    ],
)
def test_what_cannot_be_meant_is_refused(load, west, problem):
    with pytest.raises(BadInput, match=problem):
        load({"west": {"type": "ec2", **west}}, region="us-west-2")


@pytest.mark.parametrize(
    ("edit", "is_kept"),
    [({"launchRate": RATE}, True), ({"region": "us-west-1"}, False), ({"roleArn": ROLE}, False)],
)
def test_a_template_that_moves_is_a_new_revision_and_so_leaves_its_warm_machines(
    load, tmp_path, edit, is_kept
):
    west = {"type": "ec2", "region": "us-west-2"}
    with World(rates={}) as world:
        world.push(before := load({"west": west}))
        load({"west": west | edit})
        after = pushing.from_file(world.admin.store, tmp_path / "t.json").templates
    assert (after.templates["west"].revision == before.templates["west"].revision) == is_kept


def test_the_default_provider_stays_in_the_stacks_own_place(load):
    with pytest.raises(BadInput, match="the stack's own account and region"):
        load({"ec2": {"region": "us-west-2"}})
