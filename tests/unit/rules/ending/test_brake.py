import pytest

from nodetide.model.ending import EndReason
from nodetide.model.node import Owner
from nodetide.model.node_parts import Binding
from nodetide.model.pool import Brake, Pool
from nodetide.model.record import changed
from nodetide.rules.ending import brake
from nodetide.rules.ending.reasons import intent
from tests.unit.rules.ending.support import after, busy, draining, empty, lost
from tests.unit.rules.records import NOW, ONE, booting, claimed, ending, ready


def pool(machines=10, **fields):
    return Pool(id="small", used=ONE * machines, brake=Brake(**fields))


def reviewed(before, suspects, now):
    return changed(before, brake=brake.reviewed(before, suspects, now))


@pytest.mark.parametrize(("machines", "most"), [(1, 5), (29, 5), (30, 6), (1000, 200)])
def test_the_limit_is_five_or_a_fifth_of_the_pool(machines, most):
    assert brake.reviewed(pool(machines), most, NOW).latched_at is None
    assert brake.reviewed(pool(machines), most + 1, NOW).latched_at == NOW


def test_endings_count_for_ten_minutes():
    spent = pool()
    for at in (NOW, NOW, NOW, NOW + 1, NOW + 1):
        spent = changed(spent, brake=brake.counted(spent.brake, at))
    assert not brake.allows(spent, 1, NOW + 599)
    assert brake.allows(spent, 3, NOW + 600) and not brake.allows(spent, 4, NOW + 600)


def test_a_latch_holds_until_no_suspect_is_left_however_long_that_takes():
    latched, later = pool(latched_at=NOW), NOW + 86400
    assert not brake.allows(reviewed(latched, 1, later), 1, later)
    assert brake.allows(reviewed(latched, 0, later), 1, later)


def test_a_release_lifts_the_limit_for_ten_minutes():
    freed = reviewed(changed(pool(), brake=brake.released(Brake(latched_at=NOW))), 10, NOW)
    assert brake.allows(freed, 10, NOW + 599) and not brake.allows(freed, 10, NOW + 600)


def test_a_release_with_no_latch_waives_nothing():
    assert brake.released(Brake()) == Brake()


def test_a_latch_keeps_its_time_and_the_count_outlasts_it():
    before = pool(latched_at=NOW, endings=((NOW, 2),))
    assert brake.reviewed(before, 1, NOW + 1) == before.brake
    assert brake.reviewed(before, 0, NOW + 1) == Brake(endings=((NOW, 2),))
    assert brake.reviewed(pool(endings=((NOW, 2),)), 4, NOW) == before.brake


def test_in_an_outage_one_suspect_latches_it_unless_an_operator_has_just_released_it():
    waived = pool(waived_until=NOW + 1)
    assert brake.reviewed(waived, 1, NOW, is_outage=True) == waived.brake
    assert brake.reviewed(waived, 1, NOW + 1, is_outage=True).latched_at == NOW + 1


@pytest.mark.parametrize(
    ("missing", "sound", "is_outage"), [(0, 3, False), (2, 0, False), (3, 2, True), (3, 3, False)]
)
def test_a_scheduler_is_suspect_when_it_has_lost_three_hosts_and_most_of_its_own(missing, sound, is_outage):
    others = [busy(owner=Owner.SLURM), ready(owner=Owner.HTCONDOR), ending(lost())] * 5
    found = brake.outages([lost()] * missing + [busy()] * sound + others)
    assert found == ({Owner.HTCONDOR} if is_outage else set())


def test_hosts_that_have_yet_to_join_neither_make_an_outage_nor_hide_one():
    joining = lost(binding=Binding(host="h", name="h", since=NOW))
    assert brake.outages([joining] * 3) == set()
    assert brake.outages([joining] * 9 + [lost()] * 3) == {Owner.HTCONDOR}


def test_only_our_own_judgement_of_a_machine_in_use_is_limited():
    def limited(node):
        return {why.value for why in EndReason if brake.has_passed(node, ending(node, why))}

    assert limited(claimed()) == {"unhealthy", "vanished", "stray", "host_lost", "stopped_outside"}
    assert limited(booting()) == set()


@pytest.mark.parametrize("reason", [EndReason.UNHEALTHY, EndReason.SURPLUS])
def test_a_failure_is_counted_once_when_its_drain_begins(reason):
    why, idle = intent(reason), intent(EndReason.SCALED_IN)
    assert brake.has_passed(busy(), after(busy(), why))
    assert brake.has_passed(draining(busy(), idle), after(draining(busy(), idle), why))
    assert not brake.has_passed(draining(empty(), why), after(draining(empty(), why), why))
    assert not brake.has_passed(busy(), busy()) and not brake.has_passed(busy(), after(busy(), idle))
