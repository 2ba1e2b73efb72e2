"""Node names that the scheduler powers up and down itself."""

import pytest

from nodetide.model.agent import HostState, PowerState
from nodetide.model.template import HOUR
from nodetide.operations.pausing import keep_alive
from nodetide.schedulers.slurm import power


def test_power_saving_alone_asks_and_returns_with_one_launch_call(slurm):
    slurm.submit(1, minutes=3, machines=3)
    slurm.wait(4)
    assert sorted(slurm.node(machine).power.name for machine in slurm.alive()) == [
        "small-0",
        "small-1",
        "small-2",
    ]
    assert len({slurm.node(machine).purpose.attempt for machine in slurm.alive()}) == 1
    slurm.wait(6)
    assert (slurm.batch.finished, slurm.alive(), len(slurm.cloud.machines)) == (1, [], 3)
    assert not any(host.address for host in slurm.batch.table.values())


@pytest.mark.parametrize(("takes_minimum", "bought"), [(True, 0), (False, 2)])
def test_a_multi_node_job_gets_all_its_machines_or_none(slurm, takes_minimum, bought):
    slurm.cloud.takes_minimum = takes_minimum
    slurm.cloud.sell_out("small", left=2)
    joined = []
    slurm.batch.before_change = lambda host, verb: joined.append(verb)
    slurm.submit(1, minutes=3, machines=3)
    slurm.batch.step()
    slurm.batch.waiting.clear()
    slurm.wait(2)
    assert (len(slurm.cloud.machines), slurm.alive(), joined) == (bought, [], ["removed"] * 3)
    slurm.wait(2)  # The cool-down.
    assert not slurm.batch.marked


def test_a_late_suspend_spares_the_next_machine_of_that_name(slurm):
    long_ago = slurm.kernel.time
    slurm.wait(1)
    [machine] = slurm.working(1, minutes=10)
    power.suspend(slurm.client, [slurm.node(machine).power.name], long_ago)
    slurm.wait(3)
    assert machine.alive


def test_a_resume_that_its_suspend_has_overtaken_launches_nothing(slurm):
    now = slurm.kernel.time
    power.suspend(slurm.client, ["small-0"], now + 1)
    slurm.kernel.run(5)
    power.resume(slurm.client, "small", ["small-0"], now)
    slurm.kernel.run(60)
    assert not slurm.cloud.machines


def test_a_machine_whose_suspend_never_ran_is_still_ended(slurm):
    slurm.faults.rates["suspend never runs"] = 1
    slurm.working(1, minutes=2)
    slurm.wait(6)
    assert slurm.faults.struck["suspend never runs"] and slurm.alive() == []


def test_a_spot_warning_cordons_the_node_at_once_and_its_job_keeps_the_notice(slurm):
    [machine] = slurm.working(1, minutes=10)
    host = slurm.host_of(machine)
    slurm.cloud.reclaim(machine)
    slurm.kernel.run(5)
    slurm.round()
    assert (host.state, len(host.jobs)) == (HostState.CORDONED, 1)
    slurm.wait(1)
    assert (len(host.jobs), slurm.killed) == (1, [])
    slurm.wait(16)
    assert slurm.batch.finished == 1


def slots_left_after(slurm, seconds):
    slurm.kernel.run(seconds)
    return [slurm_node.id for slurm_node in slurm.store.list(PowerState)]


def test_a_name_that_has_long_been_powered_down_leaves_the_table_and_can_be_used_again(slurm):
    slurm.define(history_retention=HOUR)
    slurm.working(1, minutes=2)
    slurm.wait(20)  # Its node stays until the agent has looked at its last jobs.
    assert slots_left_after(slurm, HOUR / 2) == ["small-0"]
    assert slots_left_after(slurm, 2 * HOUR) == []
    assert [slurm.node(machine).power.name for machine in slurm.working(1, minutes=10)] == ["small-0"]


def test_a_resume_from_before_a_forgotten_suspend_launches_nothing(slurm):
    slurm.define(history_retention=HOUR)
    now = slurm.kernel.time
    power.suspend(slurm.client, ["small-0"], now + 1)
    assert slots_left_after(slurm, 3 * HOUR) == []
    power.resume(slurm.client, "small", ["small-0"], now)
    slurm.kernel.run(60)
    assert not slurm.cloud.machines


def test_a_name_stays_while_it_is_powered_up_or_its_machine_is_in_the_table(slurm):
    slurm.define(history_retention=HOUR)
    kept, _ = slurm.working(2, minutes=10)
    keep_alive(slurm.admin, [kept.id])
    power.suspend(slurm.client, [slurm.node(kept).power.name], slurm.kernel.time)
    assert slots_left_after(slurm, 3 * HOUR) == ["small-0", "small-1"]
