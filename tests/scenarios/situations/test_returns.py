"""Returns that arrive late, and terminate calls that fail."""

import pytest

from nodetide.model.machine import MachineState
from nodetide.model.template import HOUR
from tests.scenarios.situations.support import SETTLE_TIME, record_calls


def successor_of(site, old):
    """End a machine behind everybody's back, and rent one that gets its address and name."""
    site.cloud.harm(site.cloud.machines[old], MachineState.SHUTTING_DOWN)
    site.wait(1)
    site.faults.rates = {"address reused": 1.0}
    [new] = site.rent(1)
    assert (site.node(new).name, site.node(new).address) == (site.node(old).name, site.node(old).address)
    return new


def test_a_return_that_is_late_in_the_queue_spares_the_next_holder_of_the_name(site):
    [old] = site.rent(1)
    site.queues["terminations"].held_until = site.kernel.time + HOUR
    request = site.scheduler.give_back([site.node(old).name], key="name")
    new = successor_of(site, old)
    site.wait(65)
    assert site.scheduler.status(request)["status"] == "complete"
    assert site.alive() == [new]


@pytest.mark.parametrize("field", ["name", "address"])
def test_a_return_that_the_scheduler_makes_late_spares_the_next_holder_of_the_name(site, field):
    [old] = site.rent(1)
    new = successor_of(site, old)
    request = site.scheduler.give_back([getattr(site.node(old), field)], key="name")
    site.wait(2)
    [refused] = site.scheduler.status(request)["machines"]
    assert (refused["result"], refused["message"]) == ("fail", f"the name fits {new} and {old}; give the id")
    assert site.alive() == [new]

    site.scheduler.give_back([old])
    site.wait(2)
    site.scheduler.give_back([getattr(site.node(new), field)], key="name")
    site.wait(2)
    assert site.alive() == []


def protect(ec2, machine_id, on=True):
    ec2.cloud.client("ec2").modify_instance_attribute(
        InstanceId=machine_id, DisableApiTermination={"Value": on}
    )


def test_one_protected_machine_holds_back_no_other_and_is_retried_each_tick_with_an_alarm(ec2):
    ids = ec2.rent(7)
    protect(ec2, bad := ids[3])
    request = ec2.scheduler.give_back(ids)
    ec2.deliver()
    assert ec2.alive() == [bad]

    calls = record_calls(ec2.cloud, "TerminateInstances")
    assert [ec2.later(61)["stuck_terminations"] for _ in range(3)] == [1, 1, 1]
    assert [call["InstanceIds"] for call in calls] == [[bad]] * 3
    answer = ec2.scheduler.status(request)
    [waiting] = [machine for machine in answer["machines"] if machine["result"] == "executing"]
    assert answer["status"] == "running" and "OperationNotPermitted" in waiting["message"]

    protect(ec2, bad, on=False)
    ec2.later(61)
    assert ec2.alive() == []
    assert ec2.later(61)["stuck_terminations"] == 0
    assert ec2.scheduler.status(request)["status"] == "complete"


def test_one_id_that_the_cloud_does_not_know_holds_back_no_other(ec2):
    ids = ec2.rent(5)
    ec2.cloud.forget(ids[0])
    request = ec2.scheduler.give_back(ids)
    ec2.deliver()
    assert ec2.alive() == []
    ec2.later(61)
    assert ec2.scheduler.status(request)["status"] == "running"
    assert ec2.later(SETTLE_TIME + 1)["stuck_terminations"] == 0
    assert ec2.scheduler.status(request)["status"] == "complete"


def test_one_id_that_makes_the_call_fail_with_a_500_holds_back_no_other(ec2):
    ids = ec2.rent(7)
    bad = ids[3]
    calls = record_calls(ec2.cloud, "TerminateInstances")
    ec2.cloud.inject(
        "TerminateInstances",
        status=500,
        code="InternalError",
        times=None,
        when=lambda c: bad in c["InstanceIds"],
    )
    ec2.scheduler.give_back(ids)
    ec2.deliver()
    assert ec2.alive() == [bad]
    calls.clear()
    assert [ec2.later(61)["stuck_terminations"] for _ in range(2)] == [1, 1]
    assert [call["InstanceIds"] for call in calls] == [[bad]] * 2


@pytest.mark.parametrize(
    ("status", "code", "most_calls"), [(503, "RequestLimitExceeded", 1), (500, "InternalError", 3)]
)
@pytest.mark.slow
def test_a_cloud_that_fails_every_terminate_call_is_not_hammered(ec2, status, code, most_calls):
    ids = ec2.rent(8)
    calls = record_calls(ec2.cloud, "TerminateInstances")
    ec2.cloud.inject("TerminateInstances", status=status, code=code, times=None)
    ec2.scheduler.give_back(ids)
    ec2.deliver()
    assert 1 <= len(calls) <= most_calls and ec2.alive() == ids
    ec2.cloud.clear_faults()
    assert ec2.later(61)["stuck_terminations"] == 0
    assert ec2.alive() == []
