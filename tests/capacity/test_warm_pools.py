"""Returned machines that are stopped, to be started again."""

from nodetide.model.machine import MachineState, Market
from nodetide.model.template import WarmPool
from tests.capacity.site import BOOT, tally, template


def warm(name="t", count=5, age=86400, **settings):
    return template(name, warm_pool=WarmPool(max_count=count, max_age=age), **settings)


def stock_up(site, count, name="t", **options):
    request_id = site.get(name, count, **options).id
    site.give_back(machines := site.alive(request_id))
    return machines


def test_returned_machines_are_stopped_up_to_the_count_and_the_rest_terminated(site):
    site.offer(warm(count=2))
    stock_up(site, 5)
    assert site.states() == {"stopped": 2, "terminated": 3}


def test_without_a_warm_pool_nothing_is_stopped(site):
    site.offer(template())
    stock_up(site, 2)
    assert site.states() == {"terminated": 2}


def test_a_spot_machine_is_never_stopped(site):
    site.offer(warm(share=0.5))
    stock_up(site, 4)
    assert tally(site.alive(), "market") == {Market.ON_DEMAND: 2}


def test_a_stopped_machine_is_terminated_at_its_age(site):
    site.offer(warm(age=600))
    stock_up(site, 2)
    site.run(550)
    assert site.states() == {"stopped": 2}
    site.run(60 + BOOT)
    assert site.states() == {"terminated": 2}


def test_a_launch_restarts_stopped_machines_before_it_makes_new_ones(site):
    site.offer(warm())
    stopped = stock_up(site, 2)
    status = site.get("t", 3)
    assert status.state == "complete"
    assert site.states() == {"running": 3}
    assert {machine.id for machine in stopped} < {node.machine_id for node in status.nodes}


def test_no_more_are_restarted_than_were_asked_for(site):
    site.offer(warm(types={"medium": 2}))
    stock_up(site, 6)
    site.get("t", 3)
    assert site.states() == {"running": 2, "stopped": 1}


def test_a_restart_has_the_whole_boot_timeout_again(site):
    site.offer(warm(boot_timeout=300))
    (machine,) = stock_up(site, 1)
    site.run(1000)
    site.cloud._boot = lambda machine: site.cloud.enter(machine, MachineState.PENDING)
    site.admin.request("t", 1)
    site.run(290)
    assert machine.state is MachineState.PENDING
    site.run(80 + BOOT)
    assert machine.state is MachineState.TERMINATED


def test_a_restart_has_the_whole_claim_timeout_again_and_must_be_claimed_anew(site):
    site.offer(warm(claim_timeout=300))
    (machine,) = stock_up(site, 1)
    site.run(1000)
    site.scheduler.request("t", 1)
    site.run(290)
    assert machine.state is MachineState.RUNNING
    site.run(300)
    assert machine.state is MachineState.TERMINATED


def test_a_restart_does_not_inherit_its_last_users_time_to_live(site):
    site.offer(warm())
    (machine,) = stock_up(site, 1, ttl=300)
    site.get("t", 1)
    site.run(600)
    assert machine.state is MachineState.RUNNING


def test_a_machine_whose_template_has_changed_is_terminated_and_never_restarted(site):
    site.offer(warm())
    old = stock_up(site, 2)
    site.offer(warm(revision="2"))
    site.get("t", 1)
    site.run(60 + BOOT)
    assert [machine.state for machine in old] == ["terminated"] * 2
    assert site.states()["running"] == 1


def test_another_account_gets_new_machines_while_there_is_room(site):
    site.offer(warm())
    stock_up(site, 2, account="risk")
    site.get("t", 2, account="pricing")
    assert site.states() == {"stopped": 2, "running": 2}


def test_a_restart_that_the_cloud_refuses_is_made_up_with_new_machines(site):
    site.offer(warm(types=["small", "medium"]))
    stock_up(site, 2)
    site.cloud.sell_out("small")
    assert site.get("t", 2).state == "complete"
    assert site.states() == {"stopped": 2, "running": 2}


def test_stopped_machines_count_as_available_and_are_restarted_at_the_cap(site):
    site.offer(warm(cap=3))
    stock_up(site, 3)
    assert site.available() == {"t": 3}
    assert site.get("t", 3).state == "complete"
    assert site.states() == {"running": 3}
