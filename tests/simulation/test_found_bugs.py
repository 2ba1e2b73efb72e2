"""Bugs that a seed once showed, each cut down to its cause."""

import pytest

from nodetide.client import Client
from nodetide.model import messages
from nodetide.model.agent import HostReport, HostState
from nodetide.model.application import Application, Group
from nodetide.model.ending import Keeper
from nodetide.model.errors import Unavailable
from nodetide.model.machine import MachineState
from nodetide.model.node import Node, NodeState, Owner
from nodetide.model.pool import Watch
from nodetide.model.record import changed
from nodetide.model.template import (
    DAY,
    MINUTE,
    Catalog,
    FailedNodes,
    Policy,
    Template,
    TemplateSet,
    WarmPool,
)
from nodetide.operations import pausing
from nodetide.operations.restoring import restore
from nodetide.rules.demand.agents.matching import match
from nodetide.schedulers.agent import run_once
from tests.scenarios.agents.site import Site
from tests.scenarios.situations.support import Scheduler
from tests.simulation.cloud import Elsewhere
from tests.simulation.jobs.schedulers import Approving, SelfJoining
from tests.simulation.jobs.slurm import PowerSaving
from tests.simulation.staging import before_the_first_call, fail_calls, offer_a_job
from tests.simulation.world import World


def only(template):
    return TemplateSet(templates={template.name: template})


def test_a_client_whose_clock_is_ahead_does_not_call_a_launch_lost_that_will_be_accepted():
    with World(rates={}) as world:
        world.push(only(Template(name="t", policy=Policy(request_timeout=300))))
        client = Client(backend=world.direct, now=lambda: world.kernel.time + 400)
        world.queues["requests"].held_until = world.kernel.time + 600
        request = client.request("t", 1)
        world.kernel.run(590)
        assert client.status(request).state == "running"
        world.kernel.run(120)
        assert client.status(request).counts.active == 1


def test_a_heavy_machine_seen_first_does_not_free_the_room_of_a_light_one_still_unseen():
    with World(rates={}) as world:
        weights = {"small": 1, "large": 4}
        world.push(only(Template(name="t", max_units=7, weights=weights, spec={"types": list(weights)})))
        world.cloud.sell_out("small", left=1)
        launch = world.cloud.launch

        def lose_the_reply_and_hide_the_light_one(parameters):
            launch(parameters)
            world.cloud.machines["i-0001"].shown_at = world.kernel.time + 200
            raise Unavailable("500")

        world.cloud.launch = lose_the_reply_and_hide_the_light_one
        world.admin.request("t", 4)
        world.kernel.run(100)
        assert [machine.choice.weight for machine in world.cloud.machines.values()] == [1, 4]
        assert world.admin.templates()[0].available <= 2


def test_a_machine_that_was_seen_running_and_then_stays_pending_is_ended():
    with World(rates={}) as world:
        world.push(only(Template(name="t", policy=Policy(boot_timeout=600))))
        world.admin.request("t", 1)
        world.kernel.run(120)
        machine = world.cloud.machines["i-0001"]
        world.cloud.enter(machine, MachineState.PENDING)
        world.kernel.run(590)
        assert machine.alive
        world.kernel.run(180)
        assert not machine.alive


def test_a_dead_machine_that_was_never_seen_does_not_block_a_return_of_its_name():
    with World(rates={}) as world:
        world.push(only(Template(name="t")))
        world.admin.request("t", 1)
        world.kernel.run(1)
        dead = world.cloud.machines["i-0001"]
        dead.shown_at = float("inf")
        world.cloud.enter(dead, MachineState.TERMINATED)
        world.faults.rates["address reused"] = 1
        world.admin.request("t", 1)
        world.kernel.run(120)
        heir = world.cloud.machines["i-0002"]
        assert heir.name == dead.name
        world.admin.return_machines([heir.name])
        world.kernel.run(30)
        assert not heir.alive


def test_a_machine_that_is_renamed_before_its_first_report_is_not_ended_as_unclaimed():
    with Site(SelfJoining) as site:
        site.submit(1, minutes=90)
        site.round()
        site.agent_runs = False
        site.wait_until(lambda: site.batch.running)
        site.wait(1)
        [machine] = site.alive()
        machine.alias = "other.sim.test"
        site.agent_runs = True
        site.cloud.enter(machine, MachineState.RUNNING)
        site.kernel.run(10)
        site.wait(60)
        assert (site.node(machine).state, site.killed) == ("claimed", [])


def test_a_stranger_that_takes_the_name_of_a_machine_that_never_joined_keeps_its_host():
    with Site(SelfJoining) as site:
        site.submit(1, minutes=1)
        site.round()
        site.batch.waiting.clear()
        site.cloud.harm(site.alive()[0], MachineState.TERMINATED)
        site.faults.rates["address reused"] = 1
        stranger = site.cloud.add_stranger()
        site.agent_runs = False
        site.wait_until(lambda: site.host_of(stranger))
        host, site.agent_runs = site.host_of(stranger), True
        site.wait(5)
        assert site.host_of(stranger) is host


def test_a_report_from_before_a_machine_died_does_not_let_go_of_its_host():
    with Site(Approving) as site:
        site.submit(1, minutes=1)
        site.cloud.bad_images.add(None)
        site.round()
        [machine] = site.alive()
        site.cloud.enter(machine, MachineState.RUNNING)
        while not site.batch.table:
            site.batch.step()
        site.batch.waiting.clear()
        site.queues["events"].held_until = site.kernel.time + 100
        site.cloud.enter(machine, MachineState.TERMINATED)
        site.round()
        site.kernel.run(100)
        site.wait(5)
        assert site.batch.table == {}


def test_a_scheduler_that_repeats_a_return_ends_nobody_else_s_machine():
    with World(rates={}) as world:
        world.push(only(Template(name="t", policy=Policy(warm_pool=WarmPool(max_count=1)))))
        scheduler = Scheduler(world.direct, world.kernel.now, world.kernel.wait)
        request = scheduler.request(1, "t")
        world.kernel.run(120)
        [id] = scheduler.handed(request)
        world.kernel.run(10)
        scheduler.give_back([id])
        world.kernel.run(120)
        world.admin.request("t", 1)
        world.kernel.run(120)
        scheduler.give_back([id])
        world.kernel.run(120)
        assert [node.state for node in world.admin.nodes() if node.owner == "api"] == ["claimed"]


@pytest.mark.parametrize("ttl", [None, 900])
def test_after_a_lost_table_a_restarted_machine_is_not_ended_for_its_first_request(ttl):
    with World(rates={}) as world:
        world.push(only(Template(name="t", policy=Policy(warm_pool=WarmPool(max_count=1)))))
        first = world.admin.request("t", 1, ttl=ttl)
        world.kernel.run(120)
        world.admin.return_machines(["i-0001"])
        world.kernel.run(120)
        second = world.admin.request("t", 1)
        world.kernel.run(120)
        [node] = world.admin.status(second).nodes
        world.store.tables.clear()
        world.admin.cancel(first)
        world.kernel.run(1200)
        assert world.cloud.machines[node.machine_id].alive


def test_a_cluster_with_only_multi_node_jobs_can_close_an_open_breaker():
    with Site(PowerSaving) as site:
        site.define(boot_timeout=120, breaker_cooldown=120)
        site.cloud.bad_images.add(None)
        site.submit(1, minutes=1, machines=3)
        site.wait_until(lambda: site.admin.templates()[0].breaker)
        site.cloud.bad_images.clear()
        site.wait(20)
        assert site.batch.finished == 1


def test_a_read_from_before_a_restart_does_not_call_a_working_machine_stopped():
    with World(rates={}) as world:
        world.push(only(Template(name="t", policy=Policy(warm_pool=WarmPool(max_count=1)))))
        world.admin.request("t", 1)
        world.kernel.run(120)
        world.admin.return_machines(["i-0001"])
        world.kernel.run(120)
        stopped = world.cloud.list()
        request = world.admin.request("t", 1)
        world.kernel.run(60)
        world.cloud.list = lambda: stopped
        world.kernel.run(65)
        assert world.admin.status(request).counts.active == 1


def test_a_boot_that_one_function_spares_and_another_cancels_is_not_replaced():
    with Site(SelfJoining) as site:
        site.define(failed_nodes=FailedNodes.REPLACE)
        site.cloud.bad_images.add(None)
        site.submit(1, minutes=1)
        site.round()
        site.batch.waiting.clear()
        [machine], describe = site.alive(), site.cloud.describe
        site.provider.describe = lambda ids: [changed(m, state=MachineState.RUNNING) for m in describe(ids)]
        run_once(site.client, site.batch, 20)
        site.kernel.run(4)
        site.provider.describe = describe
        assert (site.node(machine).state, site.node(machine).host.cordons) == ("booting", 1)
        site.cloud.terminate([machine.id])
        site.kernel.run(120)
        assert (site.node(machine).reason, len(site.cloud.machines)) == ("scaled_in", 1)


def test_a_dead_host_whose_claim_is_still_queued_is_returned_and_not_the_next_holder_of_its_name():
    with World(rates={}) as world:
        world.push(only(Template(name="t")))
        world.queues["events"].held_until = world.kernel.time + 900
        scheduler = Scheduler(world.direct, world.kernel.now, world.kernel.wait)
        request = scheduler.request(1, "t")
        world.kernel.run(130)
        [dead] = world.cloud.machines.values()
        assert scheduler.status(request)["machines"][0]["name"] == dead.name
        world.cloud.enter(dead, MachineState.TERMINATED)
        world.faults.rates["address reused"] = 1
        world.admin.request("t", 1)
        world.kernel.run(130)
        scheduler.give_back([dead.name], key="name")
        world.kernel.run(60)
        heir = world.cloud.machines["i-0002"]
        assert heir.name == dead.name and heir.alive


@pytest.mark.parametrize("was_bound", [False, True], ids=["busy and never reported", "under a new id"])
def test_a_dead_machine_s_host_is_removed_though_no_report_had_shown_it(was_bound):
    with Site(Approving) as site:
        site.submit(1, minutes=60)
        site.round()
        site.agent_runs = was_bound
        site.wait(4)
        [machine], site.agent_runs = site.alive(), False
        if was_bound:
            site.batch.lose(site.host_of(machine))
            site.wait_until(lambda: site.host_of(machine))
        host = site.host_of(machine)
        host.state = HostState.UP
        site.wait_until(lambda: host.jobs)
        site.cloud.enter(machine, MachineState.TERMINATED)
        site.kernel.run(130)
        site.round()  # The scheduler has not noticed yet, and shows the host busy.
        site.agent_runs = True
        site.wait(5)
        assert host.id not in site.batch.table


def test_an_adopted_machine_whose_host_is_not_found_is_a_stray_and_not_ended():
    with Site(SelfJoining) as site:
        [machine] = site.working(1, minutes=600)
        site.host_of(machine).name, site.batch.gives_addresses = "earlier.sim.test", False
        site.store.tables.clear()
        site.define()
        site.wait(60)
        assert (site.killed, site.node(machine).stray) == ([], True)


def test_a_host_that_is_closed_under_a_job_belongs_to_the_machine_that_took_it_over():
    with Site(Approving) as site:
        site.define(claim_timeout=300)
        [dead] = site.working(1, minutes=1)
        host_id, site.agent_runs = site.host_of(dead).id, False
        site.cloud.harm(dead, MachineState.TERMINATED)
        site.faults.rates["address reused"] = 1
        site.client.request("small", 1)
        site.submit(1, minutes=30)
        site.wait_until(lambda: not site.batch.waiting and site.alive() and site.host_of(site.alive()[0]))
        [heir] = site.alive()
        assert site.host_of(heir).id == host_id
        site.host_of(heir).state, site.agent_runs = HostState.CORDONED, True
        site.wait(20)
        assert (site.killed, site.node(heir).host.binding.host) == ([], host_id)


@pytest.mark.parametrize("is_returned", [False, True], ids=["left alone", "returned meanwhile"])
def test_a_machine_that_vanishes_before_it_is_ready_and_shows_again_keeps_its_job(is_returned):
    with Site(SelfJoining) as site:
        site.submit(1, minutes=90)
        site.round()
        [machine] = site.alive()
        machine.shown_at = site.kernel.time + 30 * MINUTE
        site.wait_until(lambda: site.batch.jobs_on(machine))
        if is_returned:
            site.admin.return_machines([machine.id])
        site.wait(110)
        assert (site.killed, site.batch.finished, machine.alive) == ([], 1, False)


@pytest.mark.parametrize("down", [MachineState.PENDING, MachineState.FAILED], ids=str)
def test_a_marked_machine_that_has_just_come_to_run_is_not_ended_on_reports_from_before(down):
    with Site(SelfJoining) as site:
        site.cloud.bad_images |= {None} if down is MachineState.PENDING else set()
        site.submit(1, minutes=1)
        site.round()
        [machine] = site.alive()
        if down is MachineState.FAILED:
            site.wait_until(lambda: site.batch.finished)
            site.cloud.enter(machine, down)
        site.batch.waiting.clear()
        recover = fail_calls(site)
        site.wait(40)
        recover()
        site.cloud.enter(machine, MachineState.RUNNING)
        before_the_first_call(site, lambda _: offer_a_job(site, machine))
        site.kernel.run(2 * MINUTE)
        site.wait(20)
        assert (site.killed, machine.alive) == ([], False)


def test_a_machine_that_comes_back_after_its_mark_has_the_whole_of_drain_timeout():
    with Site(SelfJoining) as site:
        site.define(drain_timeout=20 * MINUTE)
        [machine] = site.working(1, minutes=1)
        site.cloud.enter(machine, MachineState.STOPPED)
        recover = fail_calls(site)
        site.wait(25)
        offer_a_job(site, machine, minutes=15)
        recover()
        site.wait(30)
        assert (site.killed, site.batch.finished, machine.alive) == ([], 2, False)


def test_a_copy_that_a_read_shows_without_its_tags_does_not_join_an_open_attempt():
    with World(rates={}) as world:
        world.push(only(Template(name="t")))
        launch, find = world.cloud.launch, world.cloud.find

        def lose_the_reply_and_hide_the_machine(parameters):
            launch(parameters)
            world.cloud.machines["i-0001"].shown_at = float("inf")
            raise Unavailable("500")

        world.provider.launch = lose_the_reply_and_hide_the_machine
        world.provider.find = lambda token: [
            changed(m, tags={}, ours=False, original=None) for m in find(token)
        ]
        world.admin.request("t", 1, ttl=10 * MINUTE)
        world.kernel.run(5)
        copy = world.cloud.add_copy(world.cloud.machines["i-0001"])
        world.kernel.run(30 * MINUTE)
        assert copy.alive


def test_an_application_that_arrives_while_the_catalog_is_unreadable_ends_and_says_why():
    with World(rates={}) as world:
        world.push(only(Template(name="t")))
        request = world.admin.submit(
            Application(name="app"), [Group(name="a", template="t", total=1, essential=1)]
        )
        catalog = world.store.garble(Catalog, "current")
        world.kernel.run(MINUTE)
        world.store.repair(catalog)
        world.kernel.run(10 * MINUTE)
        status = world.admin.status(request)
        assert status.state == "complete_with_error" and "catalog" in status.message


def test_a_return_by_name_does_not_take_a_dead_namesake_for_a_machine_whose_record_is_unreadable():
    with World(rates={}) as world:
        world.push(only(Template(name="t")))
        world.faults.rates["address reused"] = 1
        world.admin.request("t", 1, ttl=2 * MINUTE)
        world.kernel.run(5 * MINUTE)
        world.admin.request("t", 1)
        world.kernel.run(2 * MINUTE)
        dead, heir = world.cloud.machines.values()
        assert heir.name == dead.name
        world.store.garble(Node, heir.node_id)
        request = world.admin.return_machines([heir.name])
        world.kernel.run(MINUTE)
        status = world.admin.status(request)
        assert status.state == "complete_with_error" and heir.id in status.message


def test_a_launch_is_not_called_done_while_the_record_of_one_of_its_machines_is_unreadable():
    with World(rates={}) as world:
        world.push(only(Template(name="t")))
        request = world.admin.request("t", 2)
        world.kernel.run(2 * MINUTE)
        node = world.store.garble(Node, "ec2/i-0001")
        assert not world.admin.status(request).done
        world.store.repair(node)
        assert world.admin.status(request).done


def test_a_retired_host_that_its_scheduler_has_forgotten_does_not_use_up_the_disruption_budget():
    with World(rates={}) as world:
        world.push(
            only(Template(name="t", policy=Policy(max_lifetime=10 * MINUTE, claim_timeout=5 * MINUTE)))
        )
        scheduler = Scheduler(world.direct, world.kernel.now, world.kernel.wait)
        request = scheduler.request(2, "t")
        world.kernel.run(2 * MINUTE)
        _forgotten, listed = scheduler.handed(request)
        for _ in range(20):
            world.kernel.run(MINUTE)
            wanted_back = scheduler.lost([listed])
        assert wanted_back == [listed]


def test_a_cancel_that_no_administrator_sent_while_the_table_was_lost_ends_nothing_after_a_restore():
    with World(rates={}) as world:
        world.push(only(Template(name="t")))
        request = world.admin.request("t", 1)
        world.kernel.run(2 * MINUTE)
        backup = world.store.copy()
        world.store.clear()
        forged = messages.Cancel(sent_at=world.kernel.time, request=request, by="root@admin")
        world.queues["requests"].put(messages.encode(forged))
        world.kernel.run(2 * MINUTE)
        restore(world.admin, backup)
        pausing.resume(world.admin, terminations=True)
        world.queues["requests"].put(messages.encode(forged))
        world.kernel.run(5 * MINUTE)
        assert world.cloud.machines["i-0001"].alive
        world.admin.cancel(request)
        world.kernel.run(5 * MINUTE)
        assert not world.cloud.machines["i-0001"].alive


def test_a_forced_return_ends_a_machine_whose_stop_its_scheduler_s_keep_alive_holds():
    with Site(Approving) as site:
        site.define(warm_pool=WarmPool(max_count=1))
        [machine] = site.working(1, minutes=1)
        recover = fail_calls(site, "stop")
        site.wait_until(lambda: site.node(machine).state == "stopped")
        site.host_of(machine).keep_alive = True
        site.wait(2)
        recover()
        site.wait(10)
        assert machine.state is MachineState.RUNNING
        site.admin.return_machines([machine.id], force=True)
        site.wait(5)
        assert not machine.alive


def test_a_marked_machine_that_its_scheduler_s_keep_alive_holds_counts_as_held_and_not_as_stuck():
    """Seed 45183. The cloud has refused nothing."""
    with Site(SelfJoining) as site:
        [machine] = site.working(1, minutes=1)
        recover = fail_calls(site)
        site.wait_until(lambda: site.node(machine).state == "terminating")
        site.host_of(machine).keep_alive = True
        site.wait(2)
        recover()
        site.wait(30)
        health = site.host.health
        assert (machine.alive, health.held_machines, health.stuck_terminations) == (True, 1, 0)


def test_a_returned_host_that_the_site_opens_again_keeps_the_job_that_a_report_then_shows():
    with Site(SelfJoining) as site:
        [machine] = site.working(1, minutes=2)
        host = site.host_of(machine)
        site.batch.cordon_for_repair(host)
        recover = fail_calls(site)
        site.admin.return_machines([machine.id])
        site.wait_until(lambda: site.node(machine).reason)
        del site.batch.cordons[machine.id]
        host.state = HostState.UP
        offer_a_job(site, machine, minutes=10)
        site.round()
        recover()
        site.wait(20)
        assert (site.killed, site.batch.finished, machine.alive) == ([], 2, False)


def test_a_machine_that_comes_and_goes_while_its_provider_is_down_is_in_the_history():
    with World(rates={}) as world:
        world.push(only(Template(name="t", provider="west")))
        west = world.other_providers["west"] = Elsewhere(world.cloud, "west")
        launch = world.cloud.launch

        def lose_the_reply_and_go_down(parameters):
            world.cloud.launch, west.down_until = launch, world.kernel.time + 12 * MINUTE
            launch(parameters)
            world.cloud.enter(world.cloud.machines["i-0001"], MachineState.TERMINATED)
            raise Unavailable("500")

        world.cloud.launch = lose_the_reply_and_go_down
        world.admin.request("t", 1)
        world.kernel.run(20 * MINUTE)
        assert "west/i-0001" in [entry.id for entry in world.admin.history()]


def test_a_keep_alive_mark_that_a_return_lifted_does_not_hold_the_machine_s_next_boot():
    with World(rates={}) as world:
        world.push(only(Template(name="t", policy=Policy(warm_pool=WarmPool(max_count=1)))))
        world.admin.request("t", 1)
        world.kernel.run(2 * MINUTE)
        pausing.keep_alive(world.admin, ["i-0001"])
        world.admin.return_machines(["i-0001"])
        world.kernel.run(3 * MINUTE)
        world.admin.request("t", 1, ttl=5 * MINUTE)
        world.kernel.run(10 * MINUTE)
        [machine] = world.cloud.machines.values()
        assert (machine.boots, machine.alive) == (2, False)


def mark_as_broken_and_recover(world, hidden_for=0):
    machine, recover = world.cloud.machines["i-0001"], fail_calls(world)
    world.cloud.enter(machine, MachineState.FAILED)
    world.kernel.run(8 * MINUTE)
    machine.shown_at = world.kernel.time + hidden_for
    world.cloud.enter(machine, MachineState.RUNNING)
    world.kernel.run(5)
    recover()
    return machine


@pytest.mark.parametrize("hidden_for", [0, 15 * MINUTE])
def test_a_failed_application_s_broken_member_ends_though_it_has_recovered(hidden_for):
    with World(rates={}) as world:
        world.push(only(Template(name="t")))
        world.admin.submit(Application(name="app"), [Group(name="a", template="t", total=1, essential=1)])
        world.kernel.run(2 * MINUTE)
        machine = mark_as_broken_and_recover(world, hidden_for)
        world.kernel.run(25 * MINUTE)
        assert not machine.alive


def test_a_marked_machine_that_has_recovered_is_held_with_an_alarm_until_a_cancel_ends_it():
    with World(rates={}) as world:
        world.push(only(Template(name="t")))
        request = world.admin.request("t", 1)
        world.kernel.run(2 * MINUTE)
        machine = mark_as_broken_and_recover(world)
        world.kernel.run(20 * MINUTE)
        assert machine.alive and world.host.health.stuck_terminations == 1
        world.admin.cancel(request)
        world.kernel.run(5 * MINUTE)
        assert not machine.alive


def test_a_marked_host_that_has_recovered_is_asked_back_only_once_it_has_its_grace():
    with World(rates={}) as world:
        world.push(only(Template(name="t")))
        scheduler = Scheduler(world.direct, world.kernel.now, world.kernel.wait)
        request = scheduler.request(1, "t")
        world.kernel.run(2 * MINUTE)
        ids = scheduler.handed(request)
        machine = mark_as_broken_and_recover(world)
        assert scheduler.lost(ids) == []
        world.kernel.run(3 * MINUTE)
        assert (scheduler.lost(ids), machine.alive) == (ids, True)


def test_a_surplus_machine_that_called_in_before_it_had_a_node_is_not_blamed_for_not_calling():
    with Site(SelfJoining) as site:
        site.host.has_call_in = True
        site.wait(2)
        site.define(call_in=True)
        site.batch.dead_daemons.add("i-0001")
        launch = site.cloud.launch

        def lose_the_reply(parameters):
            launch(parameters)
            site.cloud.machines["i-0001"].shown_at = site.kernel.time + 20 * MINUTE
            raise Unavailable("500")

        site.provider.launch = lose_the_reply
        site.submit(1, minutes=1)
        site.round()
        site.batch.waiting.clear()
        site.wait(15)
        machine = site.cloud.machines["i-0001"]
        site.kernel.spawn("machine", lambda: site.host.call_in(machine))
        site.wait(90)
        assert machine.called_in_at and not machine.alive
        assert "call in" not in site.node(machine).detail


def test_a_kept_host_that_cannot_finish_its_drain_rings_an_alarm_and_ends_once_it_is_let_go():
    with Site(SelfJoining) as site:
        [machine] = site.working(1, minutes=10)
        site.cloud.on_event(machine, site.kernel.time + 120)  # A warning that comes to nothing.
        site.host_of(machine).keep_alive = True
        site.wait(30)
        assert (site.alive(), site.host.health.held_machines) == ([machine], 1)
        site.host_of(machine).keep_alive = False
        site.wait(5)
        assert (site.killed, site.alive()) == ([], [])


def hide_until_archived(world, machine):
    machine.shown_at = world.kernel.time + DAY + 40 * MINUTE
    world.kernel.run(15 * MINUTE)
    ticking, world.host.ticking = world.host.ticking, set()
    world.kernel.run(DAY)
    world.host.ticking = ticking
    world.kernel.run(20 * MINUTE)
    assert world.node_of(machine) is None


def test_a_short_history_retention_does_not_forget_whose_a_hidden_machine_is():
    """Seed 38381. Its request has failed, so nobody has it."""
    with World(rates={}) as world:
        world.push(only(Template(name="t", policy=Policy(history_retention=10 * MINUTE))))
        world.admin.request("t", 1)
        world.kernel.run(5)
        machine = world.cloud.machines["i-0001"]
        machine.shown_at = world.kernel.time + 40 * MINUTE
        world.kernel.run(50 * MINUTE)
        assert not machine.alive


def test_a_machine_that_is_hidden_until_its_node_is_archived_gets_a_node_again_and_can_be_returned():
    with World(rates={}) as world:
        world.push(only(Template(name="t", policy=Policy(history_retention=10 * MINUTE))))
        world.admin.request("t", 1)
        world.kernel.run(2 * MINUTE)
        machine = world.cloud.machines["i-0001"]
        hide_until_archived(world, machine)
        world.kernel.run(10 * MINUTE)
        world.admin.return_machines([machine.id])
        world.kernel.run(2 * MINUTE)
        assert not machine.alive


@pytest.mark.parametrize("unseen", ["the cloud does not show it", "its record is unreadable"])
def test_a_machine_that_may_have_died_unseen_is_not_matched_to_the_next_holder_of_its_name(unseen):
    with Site(SelfJoining) as site:
        [dead] = site.working(1, minutes=1)
        record = site.store.garble(Node, f"ec2/{dead.id}") if "record" in unseen else None
        dead.shown_at = float("inf")
        site.cloud.harm(dead, MachineState.TERMINATED)
        site.wait(2)
        site.faults.rates["address reused"] = 1
        stranger = site.cloud.add_stranger()
        site.wait_until(lambda: site.host_of(stranger))
        host, last_pass = site.host_of(stranger), site.store.get(Watch, "current").last_pass
        if record:
            site.wait_until(lambda: site.store.get(Watch, "current").last_pass > last_pass)
            site.store.repair(record)
        site.wait(15)
        assert (stranger.name, site.node(dead).reason) == (dead.name, "vanished")
        assert (site.host_of(stranger), host.state) == (host, HostState.UP)


def test_the_agent_leaves_a_stranger_s_host_alone_while_its_namesake_s_record_is_out_of_date():
    """Seed 2151."""
    with Site(SelfJoining) as site:
        site.faults.rates["machine never joins"] = 1
        site.submit(1, minutes=1)
        site.wait_until(lambda: site.alive() and site.node(site.alive()[0]).state == "ready")
        [dead] = site.alive()
        site.batch.waiting.clear()
        site.wait_until(lambda: site.node(dead).drain)
        record = site.store.garble(Node, dead.node_id)
        site.cloud.harm(dead, MachineState.TERMINATED)
        site.wait(2)
        site.faults.rates = {"address reused": 1}
        stranger = site.cloud.add_stranger()
        site.wait_until(lambda: site.host_of(stranger))
        site.store.repair(record)
        site.round()
        assert (stranger.name, site.host_of(stranger).state) == (dead.name, HostState.UP)


@pytest.mark.parametrize("kind", [SelfJoining, Approving])
def test_a_drain_that_begins_before_a_host_is_reported_waits_for_its_job(kind):
    """Seed 2167, but for the site's opening of the host, which P3 assumes away."""
    with Site(kind) as site:
        site.submit(1, minutes=30)
        site.wait_until(site.alive)
        [machine], site.agent_runs = site.alive(), False
        site.cloud.enter(machine, MachineState.RUNNING)
        while not site.host_of(machine):  # At once, or the agent would count as silent.
            site.batch.admit()
        site.host_of(machine).state = HostState.UP
        site.wait(1)
        site.batch.cordon_for_repair(site.host_of(machine))
        site.agent_runs = True
        site.admin.return_machines([machine.id])
        site.wait(45)
        assert (site.killed, site.batch.finished, site.alive()) == ([], 1, [])


def test_a_host_that_the_site_cordons_before_its_first_report_is_kept():
    """Seed 2311."""
    with Site(SelfJoining) as site:
        site.submit(1, minutes=10)
        site.wait_until(site.alive)
        [machine], site.agent_runs = site.alive(), False
        site.wait_until(lambda: site.batch.jobs_on(machine))
        site.batch.cordon_for_repair(site.host_of(machine))
        site.agent_runs = True
        site.wait(60)
        assert (site.batch.finished, site.alive()) == (1, [machine])
        assert site.host.health.held_machines


def test_a_stopped_machine_that_is_started_while_its_zone_is_out_keeps_its_host_and_job():
    """Seed 2739."""
    with Site(SelfJoining) as site:
        site.define(max_lifetime=20 * MINUTE, idle_timeout=60 * MINUTE)
        [machine] = site.working(1, minutes=1)
        pausing.pause(site.admin, terminations=True)
        site.cloud.harm(machine, MachineState.STOPPED)
        site.wait(10)
        site.cloud.zone_out = (machine.choice.zone, site.kernel.time + 20 * MINUTE)
        site.cloud.revive(machine, 0)
        site.kernel.run(1)
        offer_a_job(site, machine, minutes=40)
        [job] = site.batch.running
        site.wait(10)
        pausing.resume(site.admin, terminations=True)
        site.wait(45)
        assert (job.kills, site.batch.finished, site.killed, machine.alive) == (0, 2, [], False)


def test_a_kept_machine_whose_host_stays_closed_keeps_no_job_waiting():
    """Seed 4507."""
    with Site(Approving) as site:
        site.submit(1, minutes=1)
        site.wait_until(lambda: site.alive() and site.node(site.alive()[0]))
        [kept] = site.alive()
        pausing.keep_alive(site.admin, [kept.id])
        site.wait(20)
        assert (site.batch.finished, site.alive()) == (1, [kept])


def test_a_slurm_machine_that_comes_back_with_no_record_and_no_host_runs_on_with_an_alarm():
    """Seed 5447."""
    with Site(PowerSaving) as site:
        site.submit(1, minutes=1)
        site.wait_until(site.alive)
        [machine] = site.alive()
        machine.shown_at = site.kernel.time + 60 * MINUTE
        site.batch.waiting.clear()
        site.wait(40)
        site.store.write(delete=[site.node(machine)])  # As the archive does.
        site.wait(60)
        assert (machine.alive, site.host_of(machine), site.host.health.strays) == (True, None, 1)
        site.admin.return_machines([machine.id], force=True)
        site.wait(3)
        assert not machine.alive


def test_an_operator_s_mark_is_all_that_holds_a_node_which_no_report_has_shown_online():
    """Seed 5087. HPC Pack shows a new node and one that the site took offline alike."""
    with Site(Approving) as site:
        site.submit(1, minutes=1)
        site.wait_until(lambda: site.alive() and site.node(site.alive()[0]))
        [machine] = site.alive()
        pausing.keep_alive(site.admin, [machine.id])
        site.wait_until(lambda: site.host_of(machine))
        site.batch.cordon_for_repair(site.host_of(machine))
        site.wait(30)
        assert (machine.alive, site.node(machine).kept_by) == (True, (Keeper.OPERATOR,))


def test_a_return_that_was_draining_when_its_record_became_unreadable_still_waits_for_the_job():
    """Seed 12259. No report has told of the host, and no pass has seen the record since its repair."""
    with Site(SelfJoining) as site:
        site.define(claim_timeout=5 * MINUTE, rejoin_timeout=5 * MINUTE)
        site.submit(1, minutes=40)
        site.wait_until(site.alive)
        [machine], site.agent_runs = site.alive(), False
        site.wait_until(lambda: site.batch.jobs_on(machine) and site.node(machine).state == "ready")
        site.admin.return_machines([machine.id])
        site.kernel.run(5)
        record, site.agent_runs = site.store.garble(Node, machine.node_id), True
        site.wait(15)
        ticking, site.host.ticking = site.host.ticking, site.host.ticking - {"pass"}
        site.store.repair(record)
        site.kernel.run(70)
        site.host.ticking = ticking
        site.wait(40)
        assert (site.killed, site.batch.finished, site.alive()) == ([], 1, [])


def test_a_host_that_was_matched_to_a_machine_which_had_died_unseen_goes_to_its_own_machine():
    """Seed 34823."""
    live = HostReport(id="host-7", name="ip-127-1-0-4", state=HostState.UP, cores=2, busy_cores=2)
    with Site(SelfJoining) as site:
        [machine] = site.working(1, minutes=1)
        node = site.node(machine).with_machine(name="ip-127-1-0-4", address="127.1.0.4")
    heir = changed(node, id="ec2/i-heir").with_host(binding=None)
    dead = changed(node, state=NodeState.TERMINATED).with_host(
        binding=changed(node.host.binding, host=live.id)
    )
    bound_at = dead.host.binding.since
    assert match([live], [dead, heir.with_machine(launched_at=bound_at - 1)]).current == {heir.id: live}
    assert match([live], [dead, heir.with_machine(launched_at=bound_at + 1)]).leftover == [(live, dead)]


def test_a_scheduler_s_machine_that_is_hidden_until_its_node_is_archived_rings_an_alarm():
    """Seeds 17344 and 31561. Nobody knows any more whether it was handed out."""
    with World(rates={}) as world:
        world.push(only(Template(name="t", policy=Policy(history_retention=10 * MINUTE))))
        Client(owner=Owner.HOSTFACTORY, backend=world.direct, now=world.kernel.now).request("t", 1)
        world.kernel.run(2 * MINUTE)
        machine = world.cloud.machines["i-0001"]
        hide_until_archived(world, machine)
        world.kernel.run(85 * MINUTE)
        assert (machine.alive, world.host.health.unattended_machines) == (True, 1)


def test_a_retiring_host_that_the_cloud_does_not_show_is_not_named_since_that_may_be_called_off():
    """Seed 37202."""
    with World(rates={}) as world:
        world.set_traits(inspects=True)
        world.push(only(Template(name="t")))
        scheduler = Scheduler(world.direct, world.kernel.now, world.kernel.wait)
        request = scheduler.request(1, "t")
        world.kernel.run(2 * MINUTE)
        [id] = scheduler.handed(request)
        machine = world.cloud.machines[id]
        world.cloud.retire(machine, 30 * MINUTE)
        world.kernel.run(MINUTE)
        assert scheduler.lost([id]) == [id]
        world.cloud.retire(machine, None)
        machine.shown_at = world.kernel.time + 3 * MINUTE
        world.kernel.run(2 * MINUTE)
        assert scheduler.lost([id]) == []
