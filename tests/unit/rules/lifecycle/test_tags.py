import pytest

from nodetide.model.machine import Choice, Tag
from nodetide.model.node import NodeState, Owner
from nodetide.model.template import Policy
from nodetide.rules.demand.asks import claims
from nodetide.rules.lifecycle import tags
from tests.unit.rules.records import NOW, attempt, machine, request


def adopted(written, machine_type=""):
    return tags.adopted("ec2", machine(tags=written, machine_type=machine_type), NOW)


def weighted(weights):
    choices = tuple(Choice(machine_type=name, weight=weight) for name, weight in weights.items())
    return tags.for_launch(request(), attempt(choices=choices), Policy())


def test_a_node_is_rebuilt_from_its_tags_and_does_not_expire_early():
    asked = request(owner=Owner.API, account="eda", expires_at=NOW + 0.1)
    node = adopted(tags.for_launch(asked, attempt(), Policy()))
    assert (node.template, node.request, node.owner, node.account) == ("small", "req", Owner.API, "eda")
    assert (node.state, node.expires_at, node.usage.vcpus) == (NodeState.CLAIMED, NOW + 1, 2)


@pytest.mark.parametrize(
    ("machine_type", "units"), [("c5.large", 1), ("c5.xlarge", 2), ("c5.2xl", 4), ("", 4)]
)
def test_a_machine_s_weight_is_found_by_its_type(machine_type, units):
    assert adopted(weighted({"c5.large": 1, "c5.xlarge": 2, "c5.2xl": 4}), machine_type).usage.units == units


def test_weights_that_do_not_fit_in_a_tag_are_never_counted_short():
    weights = {f"type{n}.large": n for n in range(1, 60)}
    written = weighted(weights)
    assert len(written[Tag.UNITS]) <= 256
    assert all(adopted(written, name).usage.units in (weight, 59) for name, weight in weights.items())


@pytest.mark.parametrize("text", ["", "soon", "-1", "1.5", "٣", "9" * 5000, " = "], ids=lambda text: text[:5])
def test_a_machine_with_garbled_tags_is_adopted_as_working_and_never_expires(text):
    node = adopted(dict.fromkeys(Tag, text))
    assert (node.state, node.expires_at, node.usage.units) == (NodeState.CLAIMED, None, 1)
    assert claims.is_held(node)


def test_no_message_from_before_the_table_was_lost_fits_an_adopted_node():
    assert adopted({}).generation < 0
