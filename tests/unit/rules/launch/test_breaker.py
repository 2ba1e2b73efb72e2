import pytest

from nodetide.model.ending import EndReason
from nodetide.model.node import Owner
from nodetide.model.node_parts import Binding
from nodetide.model.pool import Breaker
from nodetide.model.record import changed
from nodetide.model.template import DAY
from nodetide.rules.launch import breaker
from tests.unit.rules.records import NOW, POLICY, T0, booting, claimed, ending, ready, templates

SMALL = templates().templates["small"]
REPAIRED = changed(SMALL, revision="r2")


def failed(times, state=None, node=None, reason=EndReason.BOOT_TIMEOUT, template=SMALL):
    state, node = state or Breaker(), node or booting()
    for _ in range(times):
        state = breaker.after_boot(state, node, ending(node, reason), template, NOW)
    return state


def test_the_third_failure_in_a_row_opens_it_for_the_cooldown():
    assert not breaker.is_open(failed(2), SMALL)
    assert breaker.is_open(failed(3), SMALL) and failed(3).probe_at == NOW + POLICY.breaker_cooldown
    assert "3 machines in a row did not boot (boot_timeout" in breaker.describe(failed(3), SMALL)


def test_one_machine_that_boots_closes_it():
    closed = breaker.after_boot(failed(3), booting(), ready(), SMALL, NOW)
    assert closed == Breaker(booted_at=NOW, proven=True)


@pytest.mark.parametrize(
    "case",
    [
        {"reason": EndReason.SPOT_RECLAIMED},
        {"reason": EndReason.CANCELLED},
        {"node": claimed(), "reason": EndReason.UNHEALTHY},
        {"state": Breaker(booted_at=T0 + 1)},
        {"template": REPAIRED},
    ],
    ids=["reclaimed", "cancelled", "it had booted", "others of its launch booted", "an older revision"],
)
def test_an_ending_that_says_nothing_about_the_template_is_not_counted(case):
    assert failed(3, **case).failures == 0


def test_a_changed_template_starts_afresh():
    assert not breaker.is_open(failed(3), REPAIRED)
    again = failed(1, failed(3), booting(revision="r2"), template=REPAIRED)
    assert (again.failures, breaker.is_open(again, REPAIRED)) == (1, False)


def test_each_failed_probe_doubles_the_wait_up_to_six_hours():
    state, waits = failed(3), []
    for _ in range(8):
        state = failed(1, breaker.probing(state, SMALL, NOW), booting(probe=True))
        waits.append((state.probe_at - NOW) / 60)
    assert waits == [20, 40, 80, 160, 320, 360, 360, 360]
    assert breaker.cooldown(state, changed(POLICY, breaker_cooldown=DAY)) == DAY


def test_a_straggler_brings_no_second_probe_and_a_probe_that_proves_nothing_holds_none_back():
    probing = breaker.probing(failed(3), SMALL, NOW)
    assert failed(1, probing).probe_at == probing.probe_at > NOW + POLICY.boot_timeout + POLICY.claim_timeout
    reclaimed = failed(1, probing, booting(probe=True), EndReason.SPOT_RECLAIMED)
    assert (reclaimed.failures, reclaimed.probe_at) == (3, NOW + 2 * POLICY.breaker_cooldown)


def test_under_an_agent_only_a_host_that_has_joined_closes_it():
    up = ready(owner=Owner.SLURM)
    joined = claimed(owner=Owner.SLURM, binding=Binding(host="h", name="h", since=NOW, joined=True))
    assert breaker.after_boot(failed(3), booting(owner=Owner.SLURM), up, SMALL, NOW) == failed(3)
    closed = breaker.after_boot(failed(3), up, joined, SMALL, NOW)
    assert closed == Breaker(joined_at=NOW, joined=True)
    assert breaker.after_boot(closed, up, joined, SMALL, NOW + 1) == closed
    unjoined = ending(up, EndReason.UNCLAIMED, failed_to_join=True)
    counts = [breaker.after_boot(state, up, unjoined, SMALL, NOW).failures for state in (Breaker(), closed)]
    assert counts == [1, 0]
    assert breaker.after_boot(closed, up, unjoined.with_host(rejected=True), SMALL, NOW).failures == 1


def test_a_probe_holds_back_the_next_unless_it_got_no_machine():
    probing = breaker.probing(failed(3), SMALL, NOW)
    assert probing.probe_at > NOW + POLICY.boot_timeout
    assert breaker.probe_missed(probing, NOW).probe_at == NOW
    assert breaker.probe_missed(Breaker(), NOW) == Breaker()
