"""What the workflows make of providers that differ from EC2."""

from dataclasses import replace

import pytest

from nodetide.model.errors import Unavailable
from nodetide.model.machine import MachineState, Refusal, RefusalKind, Tag, Traits
from nodetide.model.pool import Cluster
from nodetide.model.record import changed
from tests.simulation.cloud import SimCloud


def show(site, machine, **facts):
    """From now on, reads of this machine give these facts."""
    machine.story.append((site.kernel.time, changed(machine.story[-1][1], **facts)))


def pending(site):
    site.cloud.bad_images.add("stock")
    request = site.scheduler.request(1)
    site.kernel.run(5)
    site.cloud.bad_images.clear()
    return request, site.cloud.machines["i-0001"]


def test_a_shortage_that_shows_only_after_the_launch_cools_that_type_down_and_is_retried(site):
    small = changed(site.templates.templates["small"], spec={"image": "stock", "types": ["small", "large"]})
    site.push(changed(site.templates, templates={"small": small}))
    request, machine = pending(site)
    show(site, machine, refusal=Refusal(kind=RefusalKind.CAPACITY, message="AllocationFailed"))
    site.wait(4)
    assert (site.scheduler.handed(request), site.alive()) == (["i-0002"], ["i-0002"])
    assert site.scheduler.status(request)["status"] == "complete"
    assert [one.message for one in site.store.get(Cluster, "current").cooldowns.values()] == [
        "AllocationFailed"
    ]


@pytest.mark.parametrize("failed_nodes", ["replace", "keep"])
def test_a_launch_that_is_refused_for_good_afterwards_fails_whatever_the_policy(site, failed_nodes):
    site.define(failed_nodes=failed_nodes)
    request, machine = pending(site)
    show(site, machine, refusal=Refusal(kind=RefusalKind.PERMANENT, message="no such image"))
    site.wait(3)
    [answer] = site.scheduler.status(request)["machines"]
    assert (answer["result"], answer["message"], site.alive()) == ("fail", "refused: no such image", [])


def test_a_machine_that_is_kept_alive_in_the_cloud_is_ended_only_when_that_is_undone(site):
    [id] = site.rent(1)
    show(site, site.cloud.machines[id], keep_alive=True)
    site.wait(2)
    returned = site.scheduler.give_back([id])
    site.wait(20)
    assert (site.alive(), site.scheduler.status(returned)["status"]) == ([id], "complete")
    assert (site.health.held_machines, site.health.stuck_terminations) == (1, 0)
    show(site, site.cloud.machines[id], keep_alive=False)
    site.wait(3)
    assert site.alive() == []


def test_where_ended_machines_disappear_a_return_does_not_wait_for_settle_time(site):
    site.cloud.traits = Traits(forgets_ended=True)
    ended, missing = site.rent(2)
    site.cloud.on_end = lambda machine, _: setattr(machine, "shown_at", float("inf"))
    site.cloud.machines[missing].shown_at = float("inf")
    site.scheduler.give_back([ended])
    site.wait(2)
    assert (site.node(ended).state, site.node(missing).state) == ("terminated", "claimed")


def test_a_launch_that_could_bring_back_a_deleted_machine_is_not_replayed(site):
    site.cloud.traits, calls, launch = Traits(replay_recreates=True), [], site.cloud.launch

    def first_machine_only(parameters):
        calls.append(parameters["token"])
        if len(calls) > 1:
            return launch(parameters)
        launch({**parameters, "order": {**parameters["order"], "units": 1}})
        raise Unavailable("500")

    site.cloud.launch = first_machine_only
    request = site.scheduler.request(2)
    site.wait(12)
    assert len(calls) == len(set(calls)) == len(site.scheduler.handed(request)) == 2


def test_a_machine_that_runs_again_after_it_was_seen_to_end_is_ended_again(site):
    [id] = site.rent(1)
    site.scheduler.give_back([id])
    site.wait(2)
    site.cloud.enter(site.cloud.machines[id], MachineState.RUNNING)
    site.wait(2)
    assert site.node(id).state == "terminated"
    site.wait(5)
    assert site.alive() == []


def test_a_launch_time_that_the_cloud_learns_late_is_the_one_recorded(site):
    _, machine = pending(site)
    site.wait(3)
    machine.launched_at = site.kernel.time
    site.cloud.enter(machine, MachineState.RUNNING)
    site.wait(1)
    assert site.node(machine.id).launched_at == machine.launched_at


def test_an_evicted_machine_that_is_only_stopped_is_ended_at_once(site):
    [id] = site.rent(1)
    show(site, site.cloud.machines[id], state=MachineState.STOPPED, reclaimed=True)
    site.wait(2)
    assert (site.node(id).reason, site.alive()) == ("spot_reclaimed", [])


def test_a_machine_that_breaks_while_it_boots_fails_at_settle_time(site):
    _, machine = pending(site)
    show(site, machine, state=MachineState.FAILED, detail="no disk")
    site.wait(8)
    assert (site.node(machine.id).reason, site.node(machine.id).detail) == ("unhealthy", "no disk")


def test_a_machine_whose_only_tag_is_its_token_joins_its_request_from_a_listing(site):
    launch = site.cloud.launch

    def unanswered(parameters):
        order = {**parameters["order"], "tags": {Tag.TOKEN.value: parameters["token"]}}
        launch({**parameters, "order": order})
        raise Unavailable("500")

    site.cloud.launch, site.cloud.find, site.cloud.on_event = unanswered, lambda _: [], lambda _: None
    request = site.scheduler.request(2)
    site.wait(4)
    assert site.scheduler.handed(request) == site.alive() == ["i-0001", "i-0002"]
    assert (site.node("i-0001").template, site.scheduler.status(request)["status"]) == ("small", "complete")


def test_a_launch_with_no_token_is_not_replayed_while_its_caller_may_be_at_work(site):
    site.cloud.traits, calls, launch = Traits(replay_recreates=True), [], site.cloud.launch

    def slowly(parameters):
        calls.append(parameters["token"])
        site.kernel.sleep(40)
        return launch(parameters)

    site.cloud.launch = slowly
    request = site.scheduler.request(1)
    site.kernel.run(30)
    site.queues["requests"].put(site.queues["requests"].sent[0])  # It is delivered twice.
    site.wait(4)
    assert len(calls) == len(site.scheduler.handed(request)) == 1


def test_a_provider_whose_calls_hang_does_not_keep_another_s_machines_from_ending(site):
    far, small = SimCloud(site.kernel, site.faults), site.templates.templates["small"]
    clouds = {"ec2": site.cloud, "far": far}
    site.host.adapt = lambda ctx: replace(ctx, provider=clouds.__getitem__)
    templates = {"small": small, "far": changed(small, name="far", provider="far")}
    site.push(changed(site.templates, templates=templates))
    site.admin.request("far", 2, ttl=300)
    site.admin.request("small", 1, ttl=420)
    site.wait(3)

    def hang(ids):
        site.kernel.sleep(20)
        raise Unavailable("no answer in time")

    far.terminate = hang
    site.queues["terminations"].held_until = float("inf")  # The timer alone must do it.
    assert site.alive() == ["i-0001"]
    site.wait(10)
    assert site.alive() == []
