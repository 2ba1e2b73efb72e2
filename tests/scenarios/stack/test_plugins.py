"""Naming providers in a templates file, and reaching them from the functions."""

import json
import os

import pytest

from nodetide import wiring
from nodetide.model.errors import BadInput, Unavailable
from nodetide.model.request import Attempt
from nodetide.model.template import DAY
from nodetide.providers.secrets import Secrets
from nodetide.settings import Settings
from nodetide.templates.dialects import secret
from nodetide.templates.reader import load_templates
from nodetide.workflows import catalog
from tests.contract.example.harness import install
from tests.simulation.world import World
from tests.support.cloud import cloud as cloud
from tests.support.stack import stack as stack

PASSWORD = "hunter2"
EC2 = {"templateId": "e", "maxNumber": 1, "imageId": "ami-0123456789abcdef0", "vmType": "c5.large"}


@pytest.fixture
def folder(monkeypatch, tmp_path):
    return install(monkeypatch, tmp_path)


@pytest.fixture
def load(tmp_path):
    def load(*templates, **top):
        (file := tmp_path / "templates.json").write_text(json.dumps({"templates": templates, **top}))
        return load_templates(file).templates

    return load


def using(provider, name="t"):
    return {"templateId": name, "maxNumber": 5, "provider": provider}


def test_another_package_s_provider_serves_a_life_cycle_even_after_its_template_is_removed(
    stack, folder, load
):
    stack.client.push_templates(
        load(using("lab"), providers={"lab": {"type": "folder", "path": str(folder)}})
    )
    request = stack.client.request("t", 2)
    stack.settle(lambda: stack.client.status(request).state == "complete")
    assert {node.provider for node in stack.client.nodes()} == {"lab"} and len(os.listdir(folder)) == 2
    stack.client.push_templates(load(EC2), yes=True)
    returned = stack.client.return_machines(os.listdir(folder))
    stack.settle(lambda: stack.client.status(returned).state == "complete", rounds=3)
    assert os.listdir(folder) == []


def test_a_provider_can_be_defined_where_it_is_used_or_for_the_whole_file(folder, load):
    inline = {"type": "folder", "path": "/a"}
    assert load(using(inline), using(inline, "u")).connections["folder"].settings["path"] == "/a"
    plain = {"templateId": "t", "maxNumber": 1}
    assert load(plain, provider=inline | {"name": "Lab"}).templates["t"].provider == "lab"


@pytest.mark.parametrize(
    ("providers", "problem"),
    [
        ([{"type": "folder", "path": "/a"}, {"type": "folder", "path": "/b"}], "has two definitions"),
        ([{"type": "folder", "path": "/a", "name": n} for n in "xy"], '"x" and "y" are the same'),
        ([{"type": "folder", "path": "/a", "plaecs": 1}], 'did you mean "places"'),
        (["folder"], "providers.folder.path is missing"),
        (["a/b"], "a letter first"),
        ([{"type": "folder", "path": "/a", "name": "ec2"}], 'named "ec2" is of that type'),
        ([{"path": "/a"}], "provider.type is missing"),
    ],
)
def test_a_provider_that_is_badly_defined_is_refused(folder, load, providers, problem):
    with pytest.raises(BadInput, match=problem):
        load(*(using(provider, f"t{n}") for n, provider in enumerate(providers)))


def test_a_provider_cannot_be_renamed_since_its_machines_would_be_adopted_twice(folder, load):
    with World(rates={}) as world:
        world.push(load(using({"type": "folder", "path": "/a", "name": "old"})))
        with pytest.raises(BadInput, match='known to this stack as "old"'):
            world.push(load(using({"type": "folder", "path": "/a", "name": "new"})))


def lab(load, path, **others):
    places = {"lab": path, **others}
    providers = {name: {"type": "folder", "path": str(place)} for name, place in places.items()}
    return load(using(list(places)[-1]), providers=providers)


def test_a_provider_can_be_pointed_elsewhere_only_once_its_machines_are_gone(stack, folder, load):
    stack.client.push_templates(lab(load, folder))
    request = stack.client.request("t", 2)
    stack.settle(lambda: stack.client.status(request).state == "complete")
    for dry_run in (True, False):
        with pytest.raises(BadInput, match=r'"lab" has 2 machines at .*another name, or first return'):
            stack.client.push_templates(lab(load, folder / "moved"), dry_run=dry_run)
    returned = stack.client.return_machines(os.listdir(folder))
    stack.settle(lambda: stack.client.status(returned).state == "complete", rounds=3)
    assert os.listdir(folder) == []
    changes = stack.client.push_templates(lab(load, folder / "moved"))
    assert [(change.name, change.change) for change in changes] == [("lab", "changed")]


def test_an_open_launch_holds_its_own_provider_in_place_and_no_other(folder, load):
    times = dict.fromkeys(("created_at", "called_at", "lease_until"), 1.0)
    with World(rates={}) as world:
        world.push(lab(load, "/a", other="/b"))
        world.store.write([Attempt(id="r/000001", template="t", provider="lab", token="x", units=1, **times)])
        with pytest.raises(BadInput, match='"lab" has 1 open launch call'):
            world.push(lab(load, "/c", other="/b"))
        world.push(lab(load, "/a", other="/c"))
        assert catalog.read(world.store).connections["other"].settings["path"] == "/c"


def test_a_provider_that_no_template_names_is_watched_for_a_day(folder, load):
    with World(rates={}) as world:
        world.push(load(using({"type": "folder", "path": "/a"})))
        assert catalog.read(world.store).watched(world.kernel.time) == ("folder",)
        world.push(load(EC2))
        watched, now = catalog.read(world.store).watched, world.kernel.time
        assert (watched(now + DAY - 1), watched(now + DAY)) == (("ec2", "folder"), ("ec2",))


def test_a_credential_that_is_written_out_is_refused_and_not_repeated():
    with pytest.raises(BadInput, match="password must say where") as raised:
        secret("hunter2", "password")
    assert "hunter2" not in str(raised.value)


def test_a_reference_is_resolved_from_the_environment_or_secrets_manager(cloud, monkeypatch):
    monkeypatch.setenv("LAB_PASSWORD", "one")
    cloud.client("secretsmanager").create_secret(Name="lab/login", SecretString='{"password": "two"}')
    value = Secrets(Settings(stack="s", region="us-east-1", endpoint=cloud.endpoint)).value
    assert (value("env:LAB_PASSWORD"), value("secretsmanager:lab/login#password")) == ("one", "two")
    for missing in (
        "env:NOT_SET",
        "secretsmanager:other",
        "secretsmanager:lab/login#user",
        "env:LAB_PASSWORD#k",
    ):
        with pytest.raises(Unavailable, match=missing.partition("#")[0]):
            value(missing)


@pytest.mark.parametrize("broken", ["__init__", "terminate", "tidy"])
def test_a_bug_in_one_provider_holds_up_no_other_and_its_words_go_nowhere(
    stack, folder, load, monkeypatch, broken
):
    from nodetide_folder import FolderProvider

    places = {name: folder / name for name in ("bad", "good")}
    providers = {name: {"type": "folder", "path": str(place)} for name, place in places.items()}
    for place in places.values():
        place.mkdir()
    stack.client.push_templates(load(*(using(name, name) for name in places), providers=providers))
    for name in places:
        stack.client.request(name, 1)
    stack.settle(lambda: len(stack.client.nodes()) == 2)
    sound, called = getattr(FolderProvider, broken), []

    def buggy(self, *arguments):
        result = sound(self, *arguments)
        called.append(self.folder)
        if self.folder == places["bad"]:
            raise KeyError(PASSWORD)
        return result

    monkeypatch.setattr(FolderProvider, broken, buggy)
    wiring._connected.cache_clear()
    stack.client.return_machines([*os.listdir(places["bad"]), *os.listdir(places["good"])])
    stack.deliver()
    assert os.listdir(places["good"]) == []
    stack.tick()
    log = json.dumps(stack.log())
    assert places["good"] in called and "has a bug: KeyError at test_plugins.py" in log
    assert PASSWORD not in log
