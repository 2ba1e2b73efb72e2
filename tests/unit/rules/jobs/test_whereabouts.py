"""Which machine a name meant when a job started."""

import pytest

from nodetide.model.node import Node, NodeState, Owner, Transition
from nodetide.model.node_parts import Binding, MachineFacts, PowerUp
from nodetide.model.record import changed
from nodetide.model.usage import NOTHING
from nodetide.rules.jobs.whereabouts import Whereabouts
from nodetide.rules.lifecycle import warm
from tests.unit.rules import records


def node(id, *story):
    steps = tuple(Transition(at, NodeState(state), "") for at, state in story)
    parts = {"machine": MachineFacts(launched_at=steps[0].at), "power": PowerUp(name="small-1")}
    made = Node(
        id=id,
        template="small",
        owner=Owner.SLURM,
        state=steps[-1].state,
        transitions=steps,
        usage=NOTHING,
        **parts,
    )
    return made.with_boot(ready_at=steps[1].at)


OLD = ((0, "booting"), (50, "ready"), (400, "terminating"), (900, "terminated"))


@pytest.mark.parametrize(("at", "likeliest"), [(100, "old"), (390, "old"), (600, "new"), (5000, "new")])
def test_of_two_machines_with_one_name_a_job_is_on_the_one_that_was_in_service(at, likeliest):
    nodes = [node("old", *OLD), node("new", (380, "booting"), (500, "ready"))]
    assert Whereabouts(nodes, {}, since=2000).nodes("small-1", at)[0] == likeliest


def test_a_later_job_is_on_no_machine_unless_the_cloud_had_only_hidden_it():
    assert Whereabouts([node("old", *OLD)], {}, 0).nodes("small-1", 1200) == []
    hidden = node("old", *OLD, (1500, "terminating"), (1600, "terminated"))
    assert Whereabouts([hidden], {}, 0).nodes("small-1", 1200) == ["old"]


def test_while_a_node_is_unreadable_no_job_is_put_on_a_machine_that_was_marked_before_it_began():
    nodes = [node("old", *OLD)]
    assert Whereabouts(nodes, {}, 0).nodes("small-1", 930) == ["old"]
    places = Whereabouts(nodes, {}, 0, is_whole=False)
    assert [places.nodes("small-1", at) for at in (400, 401, 930)] == [["old"], [], []]
    assert places.nodes("small-2", 100) == []


def test_a_machine_that_is_restarted_before_the_next_report_keeps_the_jobs_of_its_earlier_name():
    """Seed 5511."""
    stopped = node("warm", (880, "booting"), (910, "ready"), (1300, "stopped"))
    stopped = stopped.with_host(binding=Binding(host="small-1", name="ip", since=920, known_as="small-1"))
    attempt, request = records.attempt(nodes=("warm",)), records.request(owner=Owner.SLURM)
    again = changed(warm.restarted(stopped, attempt, request, None, 1330), power=PowerUp(name="small-2"))
    assert Whereabouts([node("old", *OLD), again], {}, 0).nodes("small-1", 930)[0] == "warm"


def test_while_a_node_is_unreadable_no_job_is_put_on_a_machine_that_had_only_just_come():
    """Seed 819."""
    quick, slow = ([node("new", (344, "booting"), (ready, "ready"))] for ready in (381, 600))
    assert Whereabouts(quick, {}, 0).nodes("small-1", 324) == ["new"]
    for nodes, first in ((quick, 381), (slow, 404)):
        places = Whereabouts(nodes, {}, 0, is_whole=False)
        assert [places.nodes("small-1", at) for at in (324, first - 1, first)] == [[], [], ["new"]]


@pytest.mark.parametrize("is_whole", [True, False])
def test_a_run_stays_on_the_node_on_which_it_is_recorded(is_whole):
    places = Whereabouts([node("old", *OLD), node("new", (380, "booting"), (500, "ready"))], {}, 0, is_whole)
    assert places.nodes("small-1", 390, lambda id: id == "new") == ["new"]
    assert places.nodes("small-1", 600, lambda id: id == "old") == ["old"]


def test_a_machine_whose_host_has_left_does_not_take_the_jobs_of_the_next_with_its_name():
    """Seed 22619. The cloud has yet to tell that the one has ended and that the other is up."""
    left = Binding(host="host-1", name="ip", since=230, known_as="small-1", until=640)
    old = node("old", (140, "booting"), (150, "ready"), (230, "claimed")).with_host(old_bindings=(left,))
    places = Whereabouts([old, node("new", (513, "booting"), (513, "booting"))], {}, 0)
    assert [places.nodes("small-1", at)[0] for at in (430, 600, 831)] == ["old", "old", "new"]
    assert Whereabouts([old], {}, 0).nodes("small-1", 831) == ["old"]


def test_a_host_that_left_in_an_earlier_boot_casts_no_doubt_on_this_one():
    left = Binding(host="host-1", name="ip", since=60, known_as="small-1", until=200)
    warm = node("warm", (0, "booting"), (50, "ready"), (190, "stopped"), (300, "booting"), (350, "ready"))
    places = Whereabouts([warm.with_host(old_bindings=(left,))], {}, 0, is_whole=False)
    assert places.nodes("small-1", 500) == ["warm"]
