"""What the agent tells Slurm, and what it leaves alone."""

from types import SimpleNamespace

import pytest

from nodetide.model.agent import HostState
from nodetide.model.errors import BadInput, Unavailable
from nodetide.schedulers.slurm.adapter import Slurm


@pytest.fixture
def slurm(captured):
    return Slurm(captured.controller)


def host(slurm, name):
    return next(host for host in slurm.hosts() if host.id == name)


def machine(address="10.0.0.7", name="ip-10-0-0-7.ec2.internal"):
    return SimpleNamespace(machine_id="i-1", address=address, name=name)


@pytest.mark.parametrize(
    ("name", "given"), [("ip-7.ec2.internal",) * 2, ("", "small-10"), ("a,b", "small-10")]
)
def test_joining_sets_the_address_and_the_host_name(captured, slurm, name, given):
    slurm.join(host(slurm, "small-10"), machine(name=name), None)
    assert captured.updates == [f"nodename=small-10 nodeaddr=10.0.0.7 nodehostname={given}"]


def test_a_machine_without_an_address_cannot_join(captured, slurm):
    with pytest.raises(BadInput, match="address of i-1"):
        slurm.join(host(slurm, "small-10"), machine(address=""), None)
    assert captured.updates == []


def test_a_drain_lets_jobs_finish_and_then_powers_down(captured, slurm):
    slurm.drain(host(slurm, "small-3"), "max_lifetime")
    assert captured.updates == ["nodename=small-3 state=power_down_asap reason=nodetide: max_lifetime"]


def test_a_spent_budget_s_drain_can_be_lifted_when_money_is_back(captured, slurm):
    slurm.drain(host(slurm, "small-3"), "budget_spent")
    assert captured.updates == ["nodename=small-3 state=drain reason=nodetide: budget_spent"]


def test_only_our_own_drain_is_lifted(captured, slurm):
    slurm.undrain(host(slurm, "small-4"))
    slurm.undrain(host(slurm, "small-7"))
    assert captured.updates == ["nodename=small-4 state=resume"]


def test_removing_marks_the_node_down_with_one_line_and_powers_it_down(captured, slurm):
    slurm.remove(host(slurm, "small-9"), 'no "r5"\nleft\0')
    assert captured.updates == [
        "nodename=small-9 state=down reason=nodetide: no 'r5' left",
        "nodename=small-9 state=power_down_force",
    ]


def test_removing_keeps_an_administrator_s_drain_and_reason(captured, slurm):
    slurm.remove(host(slurm, "small-7"), "vanished")
    assert captured.updates == ['nodename=small-7 state=down reason=bad disk, State=IDLE; see "ticket" 7']


@pytest.mark.parametrize("verb", ["drain", "remove"])
@pytest.mark.parametrize("since", [{"State": "IDLE+CLOUD+POWERING_DOWN"}, {"NodeAddr": "10.0.0.99"}])
def test_a_node_that_has_moved_on_since_it_was_read_is_left_alone(captured, slurm, verb, since):
    seen = host(slurm, "small-3")
    captured.change("small-3", **since)
    getattr(slurm, verb)(seen, "why")
    assert captured.updates == []


def test_a_node_that_can_no_longer_be_understood_is_not_removed(captured, slurm):
    seen = host(slurm, "small-3")
    captured.change("small-3", State="")
    with pytest.raises(Unavailable, match="small-3"):
        slurm.remove(seen, "why")
    assert captured.updates == []


def test_restoring_clears_only_the_addresses_of_our_own_nodes(captured, slurm):
    off = [host for host in slurm.hosts() if host.state is HostState.OFF]
    captured.commands.clear()
    for name in off:
        slurm.restore(name)
    assert captured.updates == [
        "nodename=small-8 nodeaddr=255.255.255.255 nodehostname=small-8",  # Still powering down.
        "nodename=small-13 nodeaddr=255.255.255.255 nodehostname=small-13",
    ]
    # No command at all for rack-1, which is not ours, small-11, which is an administrator's, or the rest.
    assert len(captured.commands) == 2 * len(captured.updates)


def test_an_address_that_has_been_cleared_is_not_cleared_again(captured, slurm):
    captured.change("small-13", NodeAddr="255.255.255.255")
    slurm.restore(seen := host(slurm, "small-13"))
    assert (seen.address, captured.updates) == ("", [])
