"""A long listing is read in parts, and is still whole or raises."""

from types import SimpleNamespace

import pytest

from nodetide.model.machine import Machine, MachineState, PartialRead
from nodetide.providers.ec2 import chains, reads

COUNT = 12


@pytest.fixture
def ids(aws, monkeypatch):
    for name, value in {"PAGE": 5, "PAGE_OF_A_PART": 1, "LONG_LISTING": 5, "MAX_FILTER_VALUES": 2}.items():
        monkeypatch.setattr(reads, name, value)
    aws.stranger()
    return sorted(one.id for one in aws.launch(aws.template(), COUNT).machines)


def pattern(call):
    return next((one["Values"][0] for one in call.get("Filters", ()) if one["Name"] == "instance-id"), "")


def listed(aws):
    return sorted(one.id for one in aws.provider.list())


def test_the_parts_have_every_machine_and_the_first_chain_is_not_followed(aws, ids):
    first_chain = {"status": 500, "code": "InternalError", "times": None}
    aws.cloud.inject("DescribeInstances", **first_chain, when=lambda p: "NextToken" in p and not pattern(p))
    assert listed(aws) == listed(aws) == ids  # The second knows that it will be long.


def test_a_part_that_fails_makes_the_whole_read_partial(aws, ids):
    bad = f"*{ids[0][-1]}"
    aws.cloud.inject("DescribeInstances", status=403, code="Denied", when=lambda p: pattern(p) == bad)
    with pytest.raises(PartialRead, match="Denied") as raised:
        aws.provider.list()
    assert not raised.value.lacks_none and {one.id for one in raised.value.machines} <= set(ids[1:])


def test_a_cloud_that_refuses_patterns_is_listed_as_one_chain(aws, ids):
    aws.cloud.inject("DescribeInstances", status=400, code="InvalidParameterValue", times=None, when=pattern)
    assert listed(aws) == ids


def test_a_cloud_in_which_patterns_match_nothing_is_listed_as_one_chain(aws, ids):
    aws.cloud.shorten_listing(times=None, when=pattern)
    assert listed(aws) == ids


@pytest.mark.parametrize("expected", [0, 10_000])
@pytest.mark.parametrize(("cuts_first", "most_calls", "most_in_one_chain"), [(True, 120, 11), (False, 50, 2)])
def test_parts_are_given_up_only_if_pages_are_cut_before_they_are_filtered(
    monkeypatch, expected, cuts_first, most_calls, most_in_one_chain
):
    monkeypatch.setattr(chains, "sleep", lambda _: None)
    fleet = [
        Machine(id=f"i-{number:017x}", state=MachineState.RUNNING, ours=True) for number in range(10_000)
    ]
    calls = []

    def paginate(**call):
        end, size = pattern(call).removeprefix("*"), call["MaxResults"]
        source = fleet if cuts_first else [one for one in fleet if one.id.endswith(end)]
        for at in range(0, len(source), size):
            calls.append(end)
            page = [one for one in source[at : at + size] if one.id.endswith(end)]
            yield {"Reservations": [{"Instances": page}]}

    client = SimpleNamespace(get_paginator=lambda _: SimpleNamespace(paginate=paginate))
    found = reads.filtered(client, "lab", {}, expected=expected)
    assert sorted(found, key=lambda one: one.id) == fleet
    assert len(calls) <= most_calls and calls.count("") <= most_in_one_chain


def test_many_ids_are_read_together_and_those_that_are_unknown_left_out(aws, ids):
    assert sorted(one.id for one in aws.provider.describe([*ids, "i-0123456789abcdef0"])) == ids


def test_the_calls_of_one_read_stay_within_the_rate_limit(monkeypatch):
    clock = [0.0]
    monkeypatch.setattr(chains, "monotonic", lambda: clock[0])
    monkeypatch.setattr(chains, "sleep", lambda seconds: clock.__setitem__(0, clock[0] + seconds))
    pace = chains.Pace()
    for calls in range(1, 300):
        pace.wait()
        assert calls <= 100 + 20 * clock[0]
    assert clock[0] < 17
