"""Which powered-down names are left open."""

from collections import Counter

from hypothesis import given
from hypothesis import strategies as st

from nodetide.model.agent import HostReport, HostState
from nodetide.model.machine import MachineState
from nodetide.model.names import Name, Needs, PlacedJob, WaitingJob
from nodetide.model.node_parts import PowerUp
from nodetide.model.pool import Breaker, Pool
from nodetide.model.template import ClusterPolicy, Template, TemplateSet
from nodetide.rules.demand.powers import gate, unfilled
from nodetide.rules.demand.powers.headroom import SharedHeadroom
from nodetide.rules.launch.caps import Caps
from tests.unit.rules.records import NOW, claimed


def name(id, state=HostState.OFF, address="", **fields):
    return Name(HostReport(id=id, name=id, state=state, address=address), id[0], (id[0],), **fields)


def closed(*ids):
    return [name(id, closed=True) for id in ids]


def job(partitions, machines=1, **needs):
    return WaitingJob(Needs(machines, tuple(partitions), **needs), NOW)


def decide(names, jobs=(), cap=None, pools=(), minimums=None, with_spares=(), **cluster):
    templates = {id: Template(name=id, max_units=cap) for id in "ab"}
    file = TemplateSet(templates=templates, cluster=ClusterPolicy(**cluster))
    headroom = SharedHeadroom(file, Caps(file.cluster, {pool.id: pool for pool in pools}), (), NOW)
    return gate.decide(names, headroom, set(), minimums or {}, lambda: jobs, with_spares)


def carried_out(names, plan):
    marks = {one.id: why for why, alike in plan.close.items() for one in alike}
    return [
        one._replace(closed=False, why="", touched_at=NOW)
        if one in plan.open
        else one._replace(closed=one.closed or one.id in marks, why=marks.get(one.id, one.why))
        for one in names
    ]


def left_open(names, *arguments, **options):
    return [one.id for one in carried_out(names, decide(names, *arguments, **options)) if not one.closed]


def test_headroom_that_no_job_wants_is_open_to_every_template():
    assert left_open(closed("a1", "a2", "b1", "b2"), max_machines=1) == ["a1", "b1"]


def test_the_first_job_gets_the_headroom_and_the_very_name_that_it_asks_for():
    jobs = [job("b", required=frozenset({"b2"})), job("a")]
    assert left_open(closed("a1", "a2", "b1", "b2"), jobs, max_machines=1) == ["b2"]
    assert left_open(closed("a1", "b1", "b2"), [job("b", excluded=frozenset({"b1"}))], max_machines=1) == [
        "b2"
    ]


def test_a_job_that_the_caps_could_never_hold_keeps_nothing_from_the_next():
    assert left_open(closed("a1", "b1", "b2", "b3"), [job("b", 3), job("a")], max_machines=1) == ["a1"]


def test_a_name_that_the_scheduler_leaves_unused_holds_up_no_other():
    names = [name("a1", touched_at=NOW - 5), *closed("b1")]
    assert left_open(names, [job("ab")], max_machines=1) == ["a1"]
    assert left_open([name("a1"), *closed("b1")], [job("ab")], max_machines=1) == ["a1", "b1"]


def test_a_breakers_probe_is_one_whole_job():
    pools = [Pool(id="a", breaker=Breaker(failures=3, probe_at=NOW))]
    assert left_open(closed("a1", "a2", "a3", "a4"), [job("a", 2), job("a")], pools=pools) == ["a1", "a2"]


def test_the_names_of_a_template_that_is_gone_are_closed():
    (why,) = decide([name("a1"), name("c1")]).close
    assert why.startswith('template "c" does not exist')


def test_a_job_is_shielded_on_a_dead_host_only_if_it_came_later():
    node = claimed(power=PowerUp(name="a1", at=1), machine_state=MachineState.STOPPED, down_since=NOW)
    dead = unfilled.dead_since([name("a1", HostState.UP, node.address)], [node])
    jobs = [PlacedJob(str(at), ("a1",), at, is_batch=True, is_launched=True) for at in (NOW - 1, NOW + 1)]
    assert unfilled.to_shield(jobs, (), dead) == jobs[1:]


def test_the_headroom_goes_to_a_name_of_the_jobs_reservation():
    assert left_open(closed("a1", "a2"), [job("a", within=frozenset({"a2"}))], max_machines=1) == ["a2"]


def test_names_that_each_failed_in_words_of_their_own_are_sent_back_in_a_few_calls():
    causes = {f"a{n}": f"i-{n} did not boot" for n in range(1000)} | {"b1": "sold out", "b2": "sold out"}
    calls = unfilled.by_cause(causes)
    assert (len(calls), calls["sold out"]) == (unfilled.MOST_CAUSES + 1, ["b1", "b2"])
    assert sorted(name for names in calls.values() for name in names) == sorted(causes)


MARKS = st.sampled_from([{}, {"closed": True}, {"closed": True, "held": True}, {"chosen": True}])
JOBS = st.builds(job, st.sampled_from(["a", "b", "ab"]), st.integers(1, 4))


@given(st.lists(MARKS, max_size=10), st.lists(JOBS, max_size=4), st.integers(0, 4), st.integers(0, 6))
def test_no_more_names_are_open_than_can_be_filled_and_the_next_round_changes_nothing(marks, jobs, cap, most):
    names = [name(f"{'ab'[n % 2]}{n}", touched_at=NOW, **mark) for n, mark in enumerate(marks)]
    options = {"cap": cap, "max_machines": most}
    plan = decide(names, jobs, **options)
    assert all(one.is_vacant for alike in (plan.open, *plan.close.values()) for one in alike)
    after = carried_out(names, plan)
    opened = Counter(one.template for one in after if one.is_vacant and not one.closed)
    assert all(count <= min(cap, most) for count in opened.values())
    assert bool(opened) == bool(min(cap, most) and any(one.is_vacant for one in names))
    assert decide(after, jobs, **options)[:2] == ({}, [])


def test_a_new_spare_gets_a_name_behind_those_that_are_ready_while_there_is_one():
    names = [name("a1"), name("a2", HostState.UP), name("a3")]
    assert [one.id for one in decide(names, minimums={"a": 2}, with_spares="a").power_up] == ["a3"]
    assert [one.id for one in decide(names[:2], minimums={"a": 2}, with_spares="a").power_up] == ["a1"]
