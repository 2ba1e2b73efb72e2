"""Right behaviour that the judge once called a violation."""

from contextlib import nullcontext

import pytest

from nodetide.model.application import Application, Group
from nodetide.model.ending import EndReason
from nodetide.model.machine import MachineState
from nodetide.model.messages import Terminate, encode
from nodetide.model.node import Node, NodeState
from nodetide.model.node_parts import Activity
from nodetide.model.record import changed
from nodetide.model.template import MINUTE, Policy, Template
from nodetide.rules.ending.reasons import intent
from tests.simulation import scenario
from tests.simulation.jobs.acceptance import examine
from tests.simulation.jobs.images import REJECTED
from tests.simulation.jobs.schedulers import Job, SelfJoining
from tests.simulation.jobs.slurm import PowerSaving
from tests.simulation.kernel import Killed, Violation
from tests.simulation.operator import GRACE
from tests.simulation.oracle import Ask
from tests.simulation.staging import before_the_first_call
from tests.simulation.users import User

GROUPS = (
    Group(name="master", template="plain", total=1, essential=1),
    Group(name="worker", template="fleet", total=1, essential=1),
)


@pytest.fixture
def two_regions(monkeypatch):
    monkeypatch.setattr(scenario, "FEATURES", {"second provider": 1})
    monkeypatch.setattr(scenario, "has_money", lambda seed: False)
    with scenario.Scenario(2, rates={}) as world:
        for name, zone in (("plain", "a"), ("fleet", "b")):
            provider, spec = world.templates.templates[name].provider, {"zones": [zone], "one_zone": True}
            world.site_templates.replace(Template(name=name, provider=provider, spec=spec))
        yield world


def submit(world, same_zone):
    ask = Ask(GROUPS, world.kernel.time, is_application=True, same_zone=same_zone)
    world.person.pending = ask
    world.admin.submit(Application(name="app", user="sim", same_zone=same_zone), GROUPS)
    world.kernel.run(3 * MINUTE)
    return ask


def test_an_application_that_wants_one_zone_of_two_regions_is_owed_nothing(two_regions):
    """Seeds 1521, 1696, 2133, 3112 and 3797."""
    ask = submit(two_regions, same_zone=True)
    assert "different regions" in two_regions.admin.status(ask.id).message
    two_regions.oracle.check_everything_was_served()
    two_regions.features.remove("two regions")
    with pytest.raises(Violation, match="service"):
        two_regions.oracle.check_everything_was_served()


def test_groups_in_two_regions_each_keep_to_their_own_zone(two_regions):
    """Seed 2788."""
    submit(two_regions, same_zone=False)
    assert sorted(machine.choice.zone for machine in two_regions.cloud.machines.values()) == ["a", "b"]
    two_regions.features.remove("two regions")
    with pytest.raises(Violation, match="one zone"):
        submit(two_regions, same_zone=False)


def with_agent(monkeypatch, kind):
    monkeypatch.setattr(scenario, "FEATURES", {})
    monkeypatch.setattr(scenario, "KINDS", (kind,))
    monkeypatch.setattr(scenario, "has_money", lambda seed: False)
    return scenario.Scenario(7, rates={})


def start(world, paused):
    [cluster], world.busy = world.clusters.values(), False
    attributes = world.templates.templates["plain"].attributes
    plain = Template(name="plain", attributes=attributes, policy=Policy())
    for name in cluster.share:
        world.site_templates.replace(changed(plain, name=name))
    world.kernel.spawn("cluster", cluster.live)
    if paused:
        world.kernel.spawn("operator", lambda: world.users["operator"]._toggle(True, ""))
    world.kernel.run(GRACE + 10)
    return cluster


def run_until(world, holds):
    for _ in range(20 * 60):
        if found := holds():
            return found
        world.kernel.run(1)
    raise AssertionError("it never came to that")


@pytest.mark.parametrize("held_by", ["a pause", "its scheduler"])
def test_the_machine_of_a_killed_acceptance_test_ends_at_its_deadline(monkeypatch, held_by):
    """Seed 2859, and seed 1239 of the cloud with names."""
    with with_agent(monkeypatch, SelfJoining) as world:
        cluster = start(world, paused=held_by == "a pause")
        client = User(world, cluster.batch.owner).client
        send, template = client.send, world.templates.templates["plain"]

        def die_after_the_launch(*batch):
            if world.cloud.machines:
                raise Killed
            return send(*batch)

        client.send = die_after_the_launch
        world.kernel.spawn(
            "doctor", lambda: examine(client, cluster.batch, template, 7 * MINUTE, lambda *_: None)
        )
        [host] = run_until(world, cluster.batch.table.values)
        host.keep_alive = held_by == "its scheduler"
        world.kernel.run(4 * MINUTE)
        with pytest.raises(Violation, match=r"pause|keep-alive"):
            world.cloud.on_end(host.machine, "terminated")
        run_until(world, lambda: not host.machine.alive)
        assert world.node_of(host.machine).reason == "expired"


def test_a_power_down_is_asked_for_though_its_node_goes_back_to_its_drain_during_the_call(monkeypatch):
    """Seed 3723."""
    with with_agent(monkeypatch, PowerSaving) as world:
        batch, states = start(world, paused=True).batch, []
        batch.waiting.append(Job(1, MINUTE, 1))
        [node] = run_until(world, lambda: [n for n in world.store.list(Node) if n.state is NodeState.READY])
        batch.waiting.clear()
        batch.lose(batch.table[node.power.name])

        def an_old_report_shows_a_job(_):
            world.store.write([world.store.get(Node, node.id).with_host(activity=Activity.BUSY)])
            world.queues["terminations"].put(encode(Terminate(sent_at=world.kernel.time, nodes=(node.id,))))
            world.kernel.sleep(3)
            states.append(world.store.get(Node, node.id).state)

        before_the_first_call(world, an_old_report_shows_a_job)
        run_until(world, lambda: not world.cloud.machines[node.machine_id].alive)
        assert states == [NodeState.READY]


@pytest.mark.parametrize("is_rejected", [True, False])
def test_a_machine_that_slurm_had_rejected_counts_though_it_powers_itself_off(monkeypatch, is_rejected):
    """Seeds 171 and 14627. A sound machine that counts is still a violation."""
    with with_agent(monkeypatch, PowerSaving) as world:
        cluster = start(world, paused=True)
        for name in cluster.share.values() if is_rejected else ():
            cluster.images.spoil(name, REJECTED)
        cluster.batch.waiting.append(Job(1, 1, 1))
        [node] = run_until(world, lambda: [n for n in world.store.list(Node) if n.claimed_at])
        cluster.batch.waiting.clear()
        cluster.retired = True
        machine = world.cloud.machines[node.machine_id]

        def blamed_once_off(seconds):
            if machine.state is not MachineState.RUNNING:
                blamed = node.with_exit(intent=intent(EndReason.POWERED_OFF)).with_boot(failed_to_join=True)
                blamed = blamed.moved(NodeState.TERMINATING, world.kernel.time, "")
                monkeypatch.setattr(world, "node_of", lambda _: blamed)
            world.kernel.time += seconds

        monkeypatch.setattr(world.kernel, "sleep", blamed_once_off)
        monkeypatch.setattr(cluster.oracle, "watch", lambda: None)
        monkeypatch.setattr(cluster.head_node, "_is_needed", lambda m: m.state is not MachineState.RUNNING)
        monkeypatch.setattr(world.faults, "strikes", lambda name: name == "head node goes down")
        with nullcontext() if is_rejected else pytest.raises(Violation, match="counts against its template"):
            cluster.head_node.may_go_down()
        assert world.node_of(machine).reason == "powered_off"
