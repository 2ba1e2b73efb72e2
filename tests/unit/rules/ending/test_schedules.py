from datetime import UTC, datetime

import pytest

from nodetide.model.ending import Drain, EndClass, EndReason, Keeper
from nodetide.model.node import NodeState, Owner, Proposal
from nodetide.model.node_parts import Activity
from nodetide.model.record import changed
from nodetide.model.schedule import CronWindow, Starts
from nodetide.model.template import Policy, Template
from nodetide.rules.ending import marks, schedules
from nodetide.rules.ending.reasons import intent
from tests.unit.rules.ending.support import PAUSE, after, busy, draining, host, marked, warm
from tests.unit.rules.records import NOW, ONE, booting, claimed, ending

OVER = intent(EndReason.OVER_CAP, 'the schedule of template "small" has no room for it under maxNumber')
SCALED_IN = intent(EndReason.SCALED_IN, revocable=True)


def capped(cap, opens_at=NOW):
    at = datetime.fromtimestamp(opens_at, UTC)
    daily = Starts(
        minutes=1 << at.minute, hours=1 << at.hour, days=-1, months=-1, weekdays=-1, either_day=False
    )
    window = CronWindow(start="", starts=daily, duration=600, zone="UTC", max_units=cap)
    return Template(name="small", max_units=1, policy=Policy(schedule=(window,)))


def named(id, node):
    return changed(node, id=f"ec2/{id}")


def drained(template, *nodes):
    answers = schedules.reviewed("small", template, nodes, NOW)
    assert all(answer == Proposal(node, (OVER,)) for node, answer in answers)
    return [node.machine_id for node, _ in answers]


def lifted(template, *nodes):
    answers = schedules.reviewed("small", template, nodes, NOW)
    why = "its maxNumber has room for it again"
    assert all(answer == Proposal(marks.undrained(node, why, NOW)) for node, answer in answers)
    return [node.machine_id for node, _ in answers]


def test_those_beyond_the_cap_go_idle_ones_first():
    nodes = [
        named("old", busy(launched_at=1.0)),
        named("new2", busy(launched_at=2.0)),
        named("new1", busy(launched_at=2.0)),
        booting("boots", owner=Owner.HTCONDOR),
        named("idle", host(Activity.OPEN, launched_at=1.0)),
        named("going", draining(busy(), SCALED_IN)),
    ]
    order = ["going", "idle", "boots", "new1", "new2", "old"]
    assert [drained(capped(cap), *nodes) for cap in range(7)] == [order[: 6 - cap] for cap in range(7)]
    assert drained(capped(6, opens_at=NOW - 3600), *nodes) == order[:5]  # The window has ended.


def test_units_count_and_what_is_leaving_or_stopped_does_not():
    large = named("large", host(Activity.OPEN, usage=ONE * 3))
    gone = [ending(busy()), warm(), draining(busy(), intent(EndReason.MAX_LIFETIME))]
    assert drained(capped(1), large, busy(), *gone) == ["large"]


def test_a_cap_that_no_schedule_sets_drains_nothing():
    assert drained(Template(name="small", max_units=0), busy()) == drained(None, busy()) == []


@pytest.mark.parametrize(
    "node",
    [
        claimed(owner=Owner.API),
        claimed(owner=Owner.HOSTFACTORY),
        busy(kept_by=(Keeper.OPERATOR,)),
        draining(busy(kept_by=(Keeper.OPERATOR,)), intent(EndReason.WALL_TIME)),
        busy(awaits_scheduler=True),
        busy(acceptance=True),
    ],
)
def test_one_that_cannot_be_drained_stays_and_uses_the_cap(node):
    assert drained(capped(1), node, named("other", busy())) == ["other"]
    assert drained(capped(0), node) == []


def test_slurm_s_machines_go_once_they_have_joined():
    states = (host(one, owner=Owner.SLURM) for one in (Activity.OPEN, Activity.BUSY))
    assert len(drained(capped(0), *states, draining(host(Activity.NONE, owner=Owner.SLURM), SCALED_IN))) == 3


def test_a_name_that_powers_up_goes_before_a_busy_machine_but_only_once_it_has_joined():
    nodes = [
        named("busy", busy(owner=Owner.SLURM, launched_at=2.0)),
        named("old", busy(owner=Owner.SLURM, launched_at=1.0)),
        named("idle", host(Activity.OPEN, owner=Owner.SLURM)),
        booting("boots", owner=Owner.SLURM),
        named("joins", host(Activity.NONE, owner=Owner.SLURM)),
    ]
    expected = [["idle", "busy", "old"], ["idle", "busy"], ["idle"], ["idle"], ["idle"], []]
    assert [drained(capped(cap), *nodes) for cap in range(6)] == expected


def test_a_machine_from_the_warm_pool_is_as_new_as_its_restart():
    restarted = named("restarted", busy(launched_at=1.0).with_boot(restarted_at=3.0))
    assert drained(capped(1), named("old", busy(launched_at=2.0)), restarted) == ["restarted"]


def test_the_cordon_comes_at_once_and_the_jobs_finish():
    assert (OVER.end_class, OVER.drain) == (EndClass.DEADLINE, Drain.FIRST)
    assert schedules.is_draining(node := after(busy(), OVER, pauses=(PAUSE,)))
    assert node.state is NodeState.DRAINING
    assert not schedules.is_draining(busy()) and not schedules.is_draining(draining(busy(), SCALED_IN))


def test_drains_are_called_off_as_far_as_the_cap_has_room():
    one, two = (named(id, draining(busy(), OVER)) for id in ("one", "two"))
    kept = named("kept", draining(busy(kept_by=(Keeper.OPERATOR,)), OVER))
    others = draining(busy(), changed(OVER, detail="another template's"))
    assert [lifted(capped(n), busy(), one, two, others) for n in (1, 2, 3)] == [[], ["one"], ["one", "two"]]
    assert lifted(capped(1), kept, one) == ["kept"]
    assert lifted(None, one, two) == ["one", "two"]
    assert drained(capped(0), busy(), one) == ["i-1"]


def test_no_drain_is_called_off_while_another_begins():
    large, small = named("large", busy(usage=ONE * 3)), named("small", draining(busy(), OVER))
    assert drained(capped(2), large, small) == ["large"]
    assert lifted(capped(2), draining(large, OVER), small) == []
    assert lifted(capped(2), small, draining(large, OVER)) == ["small"]


def test_a_marked_machine_is_never_called_back():
    assert lifted(None, marked(busy(), OVER)) == []
