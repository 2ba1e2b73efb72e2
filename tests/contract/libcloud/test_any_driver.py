"""Backoff, finding a machine by its name, and hooks, with a driver for which we have no hooks."""

import socket

import pytest
from libcloud.common.exceptions import BaseHTTPError
from libcloud.common.types import LibcloudError

from nodetide.model.errors import BadInput, Unavailable
from nodetide.model.machine import MachineState, Placement, RefusalKind, Refused, Tag
from tests.contract.libcloud import plain

PASSING = [Exception("it broke"), LibcloudError("it broke"), socket.gaierror("it broke")]


@pytest.fixture
def site(tmp_path):
    return plain.PlainHarness(tmp_path)


def pauses(site, call, count):
    """The seconds between the driver's calls, when a listing is asked for every second."""
    times = []
    while len(times) <= count:
        before = site.cloud.calls.count(call)
        with pytest.raises(Unavailable, match="it broke"):
            site.provider.list()
        if site.cloud.calls.count(call) > before:
            times.append(site.now)
        site.now += 1
    return [later - times[n] for n, later in enumerate(times[1:])]


def test_nothing_is_called_until_it_is_needed(site):
    assert site.provider.traits.replay_recreates
    assert not site.cloud.calls


@pytest.mark.parametrize("call", ["connect", "list"])
@pytest.mark.parametrize("error", PASSING, ids=lambda error: type(error).__name__)
def test_a_failing_driver_is_tried_again_after_1_s_and_then_ever_later_up_to_180_s(site, call, error):
    site.cloud.errors[call] = [error] * 100
    assert pauses(site, call, 10) == [1, 2, 4, 8, 16, 32, 64, 128, 180, 180]


def test_the_backoff_can_be_set_and_starts_afresh_after_a_success(site):
    site.connect(firstRetry="5s", longestRetry=12)
    for _ in range(2):
        site.cloud.errors["list"] = [Exception("it broke")] * 100
        assert pauses(site, "list", 3) == [5, 10, 12]
        site.cloud.errors.clear()
        site.boot()
        assert site.provider.list() == []


def test_a_read_that_fails_once_is_repeated_at_once(site):
    site.cloud.errors["list"] = [ConnectionResetError()]
    assert site.provider.list() == []


@pytest.mark.parametrize("error", [TypeError("a bug"), KeyError("a bug"), AttributeError("a bug")], ids=repr)
def test_a_programming_error_is_not_retried_and_holds_nothing_back(site, error):
    site.cloud.errors["list"] = [error]
    with pytest.raises(Unavailable, match=f"{type(error).__name__}.*a bug"):
        site.provider.list()
    assert site.cloud.calls.count("list") == 1
    site.cloud.errors["create"] = [error]
    assert [one.kind for one in site.launch().refusals] == [RefusalKind.PERMANENT]
    assert site.cloud.calls.count("create") == 1


def test_an_argument_that_the_driver_does_not_take_is_refused_by_name(site):
    [refusal] = site.launch(createArgs={"ex_colour": "red"}).refusals
    assert (refusal.kind, "ex_colour" in refusal.message) == (RefusalKind.PERMANENT, True)
    site.connect(auth={"key": "env:KEY", "realm": "x"})
    with pytest.raises(Refused, match="realm"):
        site.launch()


def test_failing_launches_wait_their_turn_while_machines_are_still_read_and_ended(site):
    [machine] = site.running()
    site.cloud.errors["create"] = [Exception("it broke")]
    with pytest.raises(Unavailable, match="it broke"):
        site.launch()
    assert [one.kind for one in site.launch().refusals] == [RefusalKind.TRANSIENT]
    assert site.cloud.calls.count("create") == 2
    site.provider.terminate([machine])
    assert site.provider.list() == []


@pytest.mark.parametrize(
    "error",
    [*PASSING, KeyError("id"), BaseHTTPError(409, "the name already exists"), BaseHTTPError(400, "bad tag")],
    ids=lambda error: type(error).__name__,
)
def test_a_create_that_raised_is_a_success_if_its_machine_is_there(site, error):
    site.cloud.errors["after create"] = [error]
    launched = site.launch(3)
    assert not launched.refusals
    assert [one.id for one in launched.machines] == list(site.cloud.nodes) == ["1", "2", "3"]


def test_a_collision_whose_machine_does_not_show_leaves_the_outcome_unknown(site):
    site.cloud.errors["create"] = [BaseHTTPError(409, "the name already exists")]
    with pytest.raises(Unavailable, match="the name already exists"):
        site.launch()


def test_a_refusal_is_not_believed_until_the_machine_was_looked_for(site):
    parameters = site.prepare()
    site.cloud.errors["after create"] = [BaseHTTPError(400, "bad tag")]
    called = site.cloud.called

    def fail_once_made(name):
        if name == "list" and site.cloud.nodes:
            raise OSError("no route")
        called(name)

    with pytest.MonkeyPatch.context() as patch, pytest.raises(Unavailable, match=r"bad tag.*no route"):
        patch.setattr(site.cloud, "called", fail_once_made)
        site.provider.launch(parameters)


def test_a_launch_that_cannot_see_what_exists_creates_nothing(site):
    parameters = site.prepare()
    site.cloud.errors["list"] = [Exception("it broke")] * 2
    assert [one.kind for one in site.provider.launch(parameters).refusals] == [RefusalKind.TRANSIENT]
    assert not site.cloud.nodes


def test_a_slow_launch_stops_early_with_what_it_has(site, monkeypatch):
    monkeypatch.setattr(
        site.cloud, "called", lambda name: setattr(site, "now", site.now + 7 * (name == "create"))
    )
    launched = site.launch(10)
    assert (len(launched.machines), len(site.cloud.nodes), launched.refusals) == (2, 2, ())


def test_the_name_alone_makes_a_machine_ours_and_ties_it_to_its_attempt(site):
    parameters = site.prepare()
    site.provider.launch(parameters)
    [machine] = site.provider.list()
    assert (machine.ours, machine.tags[Tag.TOKEN], machine.machine_type) == (
        True,
        parameters["token"],
        "small",
    )
    assert site.connect(name="another").list() == []
    site.cloud.nodes[machine.id].name += "-copy"
    assert site.connect().list() == []


def test_a_machine_that_a_listing_leaves_out_is_found_by_id_and_can_be_ended(site):
    ids = site.running(8)
    site.cloud.unlisted = {ids[0]}
    assert [one.id for one in site.provider.describe([*ids, "99"])] == ids
    assert site.cloud.calls.count("read") == 2
    site.provider.terminate([ids[0], "99"])
    assert list(site.cloud.nodes) == ids[1:]


def test_a_driver_that_cannot_read_by_id_is_never_trusted_to_have_forgotten_a_machine(site):
    site.connect(driver=f"{plain.__name__}:ListingDriver")
    shown, hidden = site.running(2)
    site.cloud.unlisted = {hidden}
    assert [one.id for one in site.provider.describe([shown, hidden])] == [shown]
    assert not site.provider.traits.forgets_ended
    site.provider.terminate([hidden])
    assert list(site.cloud.nodes) == [shown]


def test_a_description_that_runs_out_of_time_fails_and_the_next_gets_further(site, monkeypatch):
    [alive] = site.running()
    site.cloud.unlisted = {alive}
    monkeypatch.setattr(site.cloud, "called", lambda name: setattr(site, "now", site.now + (name == "read")))
    ids = [alive, *(f"gone-{n}" for n in range(25))]
    with pytest.raises(Unavailable, match="only 16 of 26"):
        site.provider.describe(ids)
    assert [one.id for one in site.provider.describe(ids)] == [alive]


def test_listing_and_creation_arguments_reach_the_driver_and_a_credential_is_not_stored(site):
    site.secrets["env:ROOT"] = "the-root-password"
    site.connect(listArgs={"ex_project": "far"})
    parameters = site.prepare(createArgs={"ex_project": "far", "root_pass": "env:ROOT"})
    site.provider.launch(parameters)
    assert [one.id for one in site.provider.list()] == ["1"]
    assert site.cloud.nodes["1"].extra["root_pass"] == "the-root-password"
    assert "the-root-password" not in str(parameters)


def test_an_error_repeats_neither_a_credential_nor_user_data(site):
    parameters = site.prepare(environment={"SECRET": "hush-hush"})
    said = f"GET /make?key=abc failed for the-api-key with {parameters['user_data']!r}"
    site.cloud.errors["create"] = [Exception(said)]
    with pytest.raises(Unavailable) as raised:
        site.provider.launch(parameters)
    assert str(raised.value) == 'creating a machine failed: Exception: GET /make... failed for *** with "***"'
    assert raised.value.__suppress_context__


@pytest.mark.parametrize(
    ("keys", "why"),
    [
        ({"spot": True}, "no spot market"),
        ({"network": "lan"}, "cannot look up a network"),
        ({"instanceTags": {"a": "b"}}, "cannot write instanceTags"),
    ],
)
def test_a_setting_that_the_driver_cannot_honour_is_refused_and_not_dropped(site, keys, why):
    try:
        [refusal] = site.launch(**keys).refusals
    except Refused as error:
        refusal = error.refusal
    assert (refusal.kind, why in refusal.message, site.cloud.nodes) == (RefusalKind.PERMANENT, True, {})


def test_a_placement_group_is_refused(site):
    with pytest.raises(Refused, match="placement group"):
        site.provider.choices(site.template(), Placement(placement_group="g"))


def test_each_hook_has_its_effect(site):
    site.connect(hooks=f"{plain.__name__}:SiteHooks")
    sound, faulty = site.running(2)
    site.cloud.nodes[faulty].extra["alarm"] = "the disk is on fire"
    site.provider.label(sound, "c-1")
    first, second = site.provider.list()
    made = [(node.extra["user_data"], node.extra["root_pass"]) for node in site.cloud.nodes.values()]
    assert made == [("on i1", "0"), ("on i1", "1")]
    assert (first.name, first.launched_at, first.state) == (
        "host-1.example.org",
        1234.0,
        MachineState.RUNNING,
    )
    assert (first.tags[Tag.TEMPLATE], first.tags[Tag.HOST]) == ("t", "c-1")
    assert (second.state, second.detail) == (MachineState.FAILED, "the disk is on fire")


def test_a_machine_whose_tagging_failed_is_still_ours_and_a_replay_tags_it(site):
    site.connect(hooks=f"{plain.__name__}:SiteHooks")
    site.cloud.errors["tag"] = [Exception("it broke")]
    parameters = site.prepare()
    assert len(site.provider.launch(parameters).machines) == 1
    assert [(one.ours, Tag.TEMPLATE in one.tags) for one in site.provider.list()] == [(True, False)]
    site.provider.launch(parameters)
    assert [one.tags[Tag.TEMPLATE] for one in site.provider.list()] == ["t"]


@pytest.mark.parametrize(
    ("keys", "why"),
    [
        ({"driver": "openstak"}, 'no usable driver "openstak"'),
        ({"hooks": "nowhere:Hooks"}, "is it packaged with the functions"),
        ({"hooks": "json:JSONDecoder"}, "is not a subclass of"),
    ],
)
def test_a_driver_or_hooks_that_cannot_be_loaded_are_named(site, keys, why):
    with pytest.raises(BadInput, match=why):
        site.connect(**keys)
