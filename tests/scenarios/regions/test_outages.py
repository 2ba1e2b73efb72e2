"""Two regions under one cap, a fallback from each to the other, and an outage of one."""

import pytest

from nodetide.model.node import IN_SERVICE, Node
from nodetide.model.record import changed
from nodetide.model.request import Attempt
from nodetide.model.template import MINUTE, ClusterPolicy, Fallback, Policy, Template, TemplateSet
from nodetide.ports import LONGEST_CALL
from tests.simulation.cloud import Elsewhere
from tests.simulation.world import World


@pytest.fixture
def world():
    with World(rates={}) as world:
        world.other_providers["west"] = Elsewhere(world.cloud, "west", is_remote=True)
        templates = {
            name: Template(name=name, provider=name, policy=Policy(fallback=Fallback(templates=(other,))))
            for name, other in (("ec2", "west"), ("west", "ec2"))
        }
        world.push(TemplateSet(templates=templates, cluster=ClusterPolicy(max_machines=4)))
        yield world


def providers(world):
    return sorted(node.provider for node in world.store.list(Node) if node.state in IN_SERVICE)


@pytest.mark.parametrize("hangs_for", [0, LONGEST_CALL])
def test_a_fallback_stands_in_for_a_region_that_is_out_whose_machines_still_count(world, hangs_for):
    world.admin.request("west", 1)
    world.kernel.run(2 * MINUTE)
    west = world.other_providers["west"]
    west.down_until, west.hangs_for = world.kernel.time + 20 * MINUTE, hangs_for
    world.admin.request("west", 5)
    world.admin.request("ec2", 1)
    world.kernel.run(10)
    assert providers(world) == ["ec2", "west"]
    world.kernel.run(5 * MINUTE)
    assert providers(world) == ["ec2", "ec2", "ec2", "west"]
    world.kernel.run(20 * MINUTE)
    assert (providers(world), len(world.cloud.machines)) == (["ec2", "ec2", "ec2", "west"], 4)


def test_a_region_that_is_sold_out_falls_back_at_once(world):
    world.cloud.sell_out("medium")
    templates = world.templates.templates
    west = changed(templates["west"], spec={"types": ["medium"]})
    world.push(changed(world.templates, templates=templates | {"west": west}))
    for count in (1, 2):  # The second finds the choice cooling, and does not try it.
        world.admin.request("west", 1)
        world.kernel.run(10)
        assert providers(world) == ["ec2"] * count
    assert [one.provider for one in world.store.list(Attempt)].count("west") == 1


def test_a_short_outage_is_sat_out(world):
    world.other_providers["west"].down_until = world.kernel.time + 50
    world.admin.request("west", 1)
    world.kernel.run(4 * MINUTE)
    assert providers(world) == ["west"]


def test_a_region_that_was_never_reached_holds_up_no_fallback(world):
    world.other_providers["west"].down_until = world.kernel.time + 20 * MINUTE
    world.admin.request("west", 1)
    world.kernel.run(5 * MINUTE)
    assert providers(world) == ["ec2"]
