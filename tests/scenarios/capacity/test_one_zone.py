"""Templates whose machines must be close together, as with EFA."""

import random

import pytest

from nodetide.model.machine import Choice
from nodetide.model.record import changed
from nodetide.model.template import Fallback, WarmPool
from nodetide.rules.launch.launches import one_call
from tests.scenarios.capacity.site import SPOT, group, tally, template
from tests.simulation.cloud import Elsewhere


def close(name="t", zones="ab", **settings):
    made = template(name, zones=zones, **settings)
    return changed(made, spec=made.spec | {"one_zone": True})


def test_a_request_waits_for_the_zone_of_its_first_machines(site):
    site.offer(close(types=["small", "medium"]))
    site.cloud.sell_out("small", left=2, zones="a")
    site.cloud.sell_out("medium", left=1, zones="a")
    request_id = site.admin.request("t", 5)
    site.run(400)
    assert site.admin.status(request_id).message.endswith("(its machines must stay together, in a)")
    site.cloud.stock.clear()
    assert (site.outcome(request_id).state, tally(site.launched(), "zone")) == ("complete", {"a": 5})


def test_a_zone_that_has_given_nothing_is_exchanged(site):
    site.offer(close(zones="abcd"))
    site.cloud.sell_out("small", zones="a")
    site.cloud.lacking.add(("small", "b"))
    site.cloud.sell_out_late("small", zones="c")
    assert (site.get("t", 3).state, tally(site.alive(), "zone")) == ("complete", {"d": 3})


def test_machines_that_are_refused_one_by_one_do_not_hold_a_request_in_their_zone(site):
    site.offer(close(types=["small", "medium"]))
    site.cloud.sell_out_late("small", zones="a")
    site.cloud.sell_out_late("medium", zones="a")
    assert (site.get("t", 12).state, tally(site.alive(), "zone")) == ("complete", {"b": 12})
    assert tally(site.launched(), "zone")["a"] <= 24  # Each is tried once with each type, at most.


def test_nor_do_they_hold_elastic_members(site):
    site.offer(close(), template("head", types=["large"]))
    site.cloud.sell_out_late("small", zones="a")
    site.start(group("master", template="head"), group("worker", 6, essential=0))
    assert tally(site.launched(), "zone") == {"a": 7, "b": 6}


def test_a_fallback_stays_in_the_zone_too(site):
    fallback = Fallback(on_demand_after=10, templates=("spare",))
    site.offer(close(zones="ba", share=0, fallback=fallback), template("spare", types=["large"], zones="ab"))
    site.cloud.sell_out("small", left=1, zones="b")
    assert site.get("t", 4).state == "complete"
    assert tally(site.alive(), "zone") == {"b": 4}
    assert tally(site.alive(), "machine_type") == {"small": 2, "large": 2}


def test_so_does_that_of_a_template_whose_image_has_gone(site):
    """Seed 2404."""
    site.offer(close(fallback=Fallback(templates=("spare",))), template("spare", zones="ab"))
    site.cloud.images_gone.add("t")
    site.cloud.sell_out("small", left=1, zones="a")
    site.admin.request("t", 3)
    site.run(200)
    assert tally(site.alive(), "zone") == {"a": 1}


def test_only_the_stopped_machines_of_one_zone_are_restarted_and_new_ones_join_them(site):
    site.offer(close(warm_pool=WarmPool(max_count=5)))
    site.get("t", 1)
    site.cloud.sell_out("small", zones="a")
    site.get("t", 2)
    site.give_back(site.alive())
    site.cloud.stock.clear()
    site.run(200)
    status = site.get("t", 3)
    assert [node.zone for node in status.nodes] == ["b"] * 3
    assert site.states() == {"running": 3, "stopped": 1}


def test_an_applications_groups_share_a_zone_that_they_all_have(site):
    site.offer(close(), close("big", types=["large"], zones="cb"), template("any"))
    groups = group("master"), group("worker", 3, template="big", essential=1), group("web", template="any")
    zones = {name: machine.choice.zone for name, machine in site.members(site.start(*groups)).items()}
    assert zones == {"master0": "b", "worker0": "b", "worker1": "b", "worker2": "b", "web0": "a"}


def test_an_application_whose_zone_runs_out_moves_as_a_whole(site):
    site.offer(close(), close("big", types=["large"], share=0))
    site.cloud.sell_out("large", left=1, zones="a", markets=SPOT)
    request_id = site.start(group("master"), group("worker", 2, template="big"))
    assert tally(site.alive(request_id), "zone") == {"b": 3}


def test_groups_with_no_zone_in_common_each_keep_to_one(site):
    site.offer(close(), close("big", types=["large"], zones="cd"))
    site.cloud.sell_out("large", left=1, zones="c")
    request_id = site.submit(group("master"), group("worker", 2, template="big", essential=1))
    site.run(400)
    assert tally(site.alive(request_id), "zone") == {"a": 1, "c": 1}


def test_one_call_offers_the_best_choice_and_only_its_fabric():
    rng = random.Random(0)
    for _ in range(200):
        places = [(rng.choice("ab"), rng.choice("xy"), rng.choice("12")) for _ in range(rng.randint(1, 6))]
        usable = [Choice(machine_type=t, zone=z, subnet=z + s, fabric=z + t) for z, t, s in places]
        offered = one_call(usable)
        assert offered[0] == usable[0]
        assert {(choice.fabric, choice.subnet) for choice in offered} == {
            (usable[0].fabric, usable[0].subnet)
        }


@pytest.mark.parametrize("is_close", [False, True])
def test_another_accounts_zone_of_the_same_name_is_another_place(site, is_close):
    site.other_providers["theirs"] = Elsewhere(site.cloud, "theirs", is_remote=True)
    spare = template("spare", types=["large"], zones="a")
    spare = changed(spare, provider="theirs", spec=spare.spec | {"one_zone": is_close})
    site.offer(close(zones="a", fallback=Fallback(templates=("spare",))), spare)
    site.cloud.sell_out("small", left=1, zones="a")
    site.admin.request("t", 3)
    site.run(200)
    assert tally(site.alive(), "machine_type") == {"small": 1}


def test_no_application_has_the_same_zone_in_two_accounts(site):
    site.other_providers["theirs"] = Elsewhere(site.cloud, "theirs", is_remote=True)
    site.offer(template(), changed(template("far"), provider="theirs"))
    request_id = site.submit(group("a"), group("b", template="far"), same_zone=True)
    assert "different regions or accounts" in site.reach(request_id, "error").message
    assert not site.launched()
