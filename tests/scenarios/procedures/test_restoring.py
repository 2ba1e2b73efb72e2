"""A backup is old. Each test lets the site move on after it, loses the table, and restores."""

import pytest

from nodetide.model.errors import BadInput
from nodetide.model.node import Node
from nodetide.model.template import HOUR, MINUTE, WarmPool
from nodetide.operations import emptying, pausing
from nodetide.operations.restoring import restore
from nodetide.rules.money.lives import lives_of
from tests.scenarios.acting.support import stack as stack
from tests.scenarios.capacity.site import BOOT, template
from tests.scenarios.capacity.site import site as site
from tests.simulation.memory import MemoryStore
from tests.support.cloud import cloud as cloud
from tests.unit.cli.support import nodetide


@pytest.fixture(params=[0, 6 * MINUTE], ids=["at once", "after passes have adopted"])
def lose_and_restore(site, request):
    def act(backup):
        site.store.tables.clear()
        site.run(request.param)
        done = restore(site.admin, backup)
        site.run(3 * HOUR)
        return done

    return act


def ready_and_then_claimed(site):
    site.offer(template())
    demand = {"template": {"templateId": "t", "machineCount": 2}}
    request_id = site.hostfactory("requestMachines", demand)["requestId"]
    site.run(BOOT)
    backup = site.store.copy()
    site.hostfactory("getRequestStatus", {"requests": [{"requestId": request_id}]})
    site.run(5)
    return backup


def warm_and_then_restarted(site):
    site.offer(template(warm_pool=WarmPool(max_count=2, max_age=HOUR)))
    site.get("t", 2)
    site.give_back(site.launched())
    backup = site.store.copy()
    site.get("t", 2)
    return backup


def launching_and_then_served(site):
    site.offer(template())
    site.cloud.sell_out("small", left=1)
    request_id = site.admin.request("t", 2)
    site.run(BOOT)
    backup = site.store.copy()
    site.cloud.stock.clear()
    site.outcome(request_id)
    return backup


CASES = [ready_and_then_claimed, warm_and_then_restarted, launching_and_then_served]


@pytest.mark.parametrize("case", CASES)
def test_no_working_machine_ends_and_none_is_launched_again(site, lose_and_restore, case):
    assert lose_and_restore(case(site)).templates == ("t",)
    assert site.states() == {"running": 2}
    assert site.admin.templates()[0].used.machines == 2
    site.admin.return_machines([machine.id for machine in site.launched()], for_good=True)
    site.until(lambda: site.states() == {"terminated": 2})


@pytest.mark.parametrize("case", CASES)
def test_the_backup_put_back_as_it_is_would_do_harm(site, case):
    backup = case(site)
    site.store.tables.clear()
    site.store.tables.update(backup.tables)
    if case is launching_and_then_served:  # Its new machine shows under a token that the backup lacks.
        site.run(10 * MINUTE)
        assert len(site.launched()) == 3
    else:
        site.run(3 * HOUR)
        assert site.states() == {"terminated": 2}


def test_history_pauses_and_marks_come_back_and_a_machine_that_ended_since_is_closed(site, lose_and_restore):
    site.offer(template())
    request_id = site.get("t", 3).id
    early, late, kept = site.launched()
    site.give_back([early])
    pausing.keep_alive(site.admin, [kept.id])
    pausing.pause(site.admin, "t", reason="bad image")
    backup = site.store.copy()
    site.give_back([late])
    lose_and_restore(backup)
    nodes = {node.machine_id: node for node in site.admin.nodes(ended=True)}
    assert (nodes[early.id].reason, nodes[late.id].state, nodes[kept.id].keep_alive) == (
        "returned",
        "terminated",
        True,
    )
    assert [pause.reason for pause in site.admin.pauses() if not pause.lost_table] == ["bad image"]
    assert site.host.health.lost_table == 1
    assert site.admin.status(request_id).state == "complete"
    assert site.admin.templates()[0].used.machines == 1
    assert not restore(site.admin, backup).records


def test_what_was_archived_since_is_not_brought_back(site, lose_and_restore):
    site.offer(template(history_retention=HOUR))
    site.get("t", 1)
    backup = site.store.copy()
    site.give_back(site.launched())
    site.until(lambda: not site.store.list(Node), within=3 * HOUR, step=MINUTE)
    assert "node" not in lose_and_restore(backup).records
    assert [item.reason for item in site.admin.history() if isinstance(item, Node)] == ["returned"]


def test_a_machine_that_was_being_ended_is_left_running_and_named(site, lose_and_restore):
    site.offer(template())
    site.get("t", 1)
    [machine] = site.launched()
    machine.protected = True
    site.admin.return_machines([machine.id])
    site.run(MINUTE)
    assert lose_and_restore(site.store.copy()).were_ending == [machine.id]


def test_an_empty_backup_is_refused(site):
    with pytest.raises(BadInput, match="no templates"):
        restore(site.admin, MemoryStore())


def test_the_command_reads_a_restored_dynamodb_table(stack):
    request_id = stack.client.request("small", 2)
    stack.settle(lambda: stack.client.status(request_id).done)
    dynamodb, name = stack.cloud.client("dynamodb"), stack.settings.stack
    backup = dynamodb.create_backup(TableName=f"{name}-state", BackupName="nightly")["BackupDetails"]
    dynamodb.restore_table_from_backup(TargetTableName="old-state", BackupArn=backup["BackupArn"])
    for item in dynamodb.scan(TableName=f"{name}-state")["Items"]:
        dynamodb.delete_item(TableName=f"{name}-state", Key={key: item[key] for key in ("pk", "sk")})

    assert nodetide("restore", "old").out == "Restored 1 template, 2 nodes, 1 request, 1 attempt, 1 action.\n"
    stack.tick()
    assert [(node.state, node.machine_state) for node in stack.client.nodes()] == [("claimed", "running")] * 2
    assert nodetide("restore", "old-state").out == "The table lacks nothing that the backup has.\n"
    assert [nodetide("restore", other).code for other in (name, "nowhere", "Bad Name")] == [2, 1, 2]


def test_a_time_to_live_comes_back(site, lose_and_restore):
    site.offer(template(warm_pool=WarmPool(max_count=1)))
    site.get("t", 1)
    site.give_back(site.alive())
    site.get("t", 1, ttl="5h")  # On a restarted machine, whose tags know nothing of it.
    lose_and_restore(site.store.copy())
    pausing.resume(site.admin, terminations=True)
    site.run(HOUR)
    assert len(site.alive()) == 1
    site.run(HOUR + 10 * MINUTE)
    assert site.alive() == []


def test_a_running_machine_keeps_its_hours_and_a_cancel_still_ends_it(site, lose_and_restore):
    site.offer(template())
    status = site.get("t", 2)
    site.run(2 * HOUR)
    backup = site.store.copy()
    lose_and_restore(backup)
    restore(site.admin, backup)
    site.admin.cancel(status.id)
    site.run(2 * MINUTE)
    assert site.alive() == []
    nodes = [entry for entry in site.admin.history() if isinstance(entry, Node)]
    hours = [sum(life.until - life.since for life in lives_of(node)) / HOUR for node in nodes]
    assert hours == pytest.approx([5.1, 5.1], abs=0.1)


@pytest.mark.parametrize("tags", [{}, {"nodetide:stack": "other"}], ids=["no tag", "another stack's tag"])
def test_the_machines_of_another_stack_s_backup_are_never_ended(site, tags):
    site.offer(template())
    site.get("t", 2, ttl="10m")
    backup = site.store.copy()
    for machine in site.alive():
        machine.ours, machine.tags = False, tags
        site.cloud.enter(machine, machine.state)
    site.store.tables.clear()
    restore(site.admin, backup)
    pausing.resume(site.admin, terminations=True)
    emptying.empty(site.admin, emptying.contents(site.admin), force=True)
    site.run(HOUR)
    assert [machine.state for machine in site.cloud.machines.values()] == ["running", "running"]
    assert len(site.admin.nodes()) == site.host.health.stuck_terminations == (0 if tags else 2)
