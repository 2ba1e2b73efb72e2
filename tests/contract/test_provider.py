"""What every Provider does.

A harness has `provider`, two machine types `small` and `large`, and these methods:
`template(types={type: weight}, spot=False)`, `boot()` (completes every change under way),
`stranger()` (the id of a machine that is not ours), `sell_out(type, left)` and `lose_next_reply()`.
"""

import json
import uuid

import pytest

from nodetide.model.errors import Unavailable
from nodetide.model.machine import MachineState, Market, Order, Placement, RefusalKind, Refused, Tag
from tests.contract.ec2.harness import Ec2Harness
from tests.contract.simulated import SimulatedHarness
from tests.support.cloud import cloud  # noqa: F401

HARNESSES = [
    pytest.param(lambda request: Ec2Harness(request.getfixturevalue("cloud")), id="ec2"),
    pytest.param(lambda request: SimulatedHarness(), id="simulated"),
]
UNKNOWN_ID = "i-0123456789abcdef0"


@pytest.fixture(params=HARNESSES)
def site(request):
    return request.param(request)


@pytest.fixture(params=[Market.ON_DEMAND, Market.SPOT])
def market(request):
    return request.param


def prepare(site, units, market=Market.ON_DEMAND, types=None):
    """A launch's token, and its parameters as they come back from the table."""
    template = site.template(types=types or {site.small: 1}, spot=market is Market.SPOT)
    choices = tuple(one for one in site.provider.choices(template, Placement()) if one.market is market)
    token = uuid.uuid4().hex
    order = Order(token=token, units=units, choices=choices, tags={Tag.TOKEN: token, Tag.REQUEST: "r1"})
    return token, json.loads(json.dumps(site.provider.prepare(template, order)))


def launch(site, *arguments, **options):
    return site.provider.launch(prepare(site, *arguments, **options)[1])


def ids(machines):
    return sorted(machine.id for machine in machines)


def states(site, machine_ids):
    site.boot()
    return {machine.state for machine in site.provider.describe(machine_ids)}


def test_choices_cover_both_markets_in_the_order_of_the_types(site, market):
    template = site.template(types={site.large: 4, site.small: 1})
    choices = [one for one in site.provider.choices(template, Placement()) if one.market is market]
    offered = dict.fromkeys((one.machine_type, one.weight) for one in choices)
    assert list(offered) == [(site.large, 4), (site.small, 1)]
    assert all(one.vcpus > 0 and one.memory_mb > 0 for one in choices)


def test_preparing_launches_nothing(site, market):
    prepare(site, 2, market)
    assert not site.provider.list()


def test_launched_machines_come_to_run_with_our_tags_and_an_address(site, market):
    launched = launch(site, 3, market)
    site.boot()
    listed = site.provider.list()
    assert not launched.refusals
    assert ids(listed) == ids(launched.machines)
    assert len({machine.address for machine in listed} - {""}) == 3
    assert {machine.state for machine in listed} == {MachineState.RUNNING}
    for machine in (*launched.machines, *listed):
        assert (machine.ours, machine.machine_type, machine.market) == (True, site.small, market)
        assert machine.tags[Tag.REQUEST] == "r1"


def test_the_same_parameters_twice_launch_nothing_more(site, market):
    _, parameters = prepare(site, 2, market)
    first, second = site.provider.launch(parameters), site.provider.launch(parameters)
    site.boot()
    assert len(first.machines) == 2
    assert ids(first.machines) == ids(second.machines) == ids(site.provider.list())


def test_machines_whose_reply_was_lost_are_found_by_their_token(site, market):
    other = launch(site, 1, market)
    token, parameters = prepare(site, 2, market)
    site.lose_next_reply()
    with pytest.raises(Unavailable):
        site.provider.launch(parameters)
    site.boot()
    found = site.provider.find(token)
    assert len(found) == 2
    assert ids([*found, *other.machines]) == ids(site.provider.list())
    assert ids(site.provider.launch(parameters).machines) == ids(found)


@pytest.mark.parametrize("left", [0, 2])
def test_a_short_cloud_gives_what_it_has_and_names_what_ran_out(site, market, left):
    site.sell_out(site.small, left)
    launched = launch(site, 5, market)
    site.boot()
    assert len(launched.machines) == len(site.provider.list()) == left
    refusals = launched.refusals or launch(site, 3, market).refusals  # A short reply need not say why.
    assert {(one.kind, one.machine_type) for one in refusals} == {(RefusalKind.CAPACITY, site.small)}


def test_units_are_counted_by_weight_and_rounded_up(site, market):
    assert len(launch(site, 9, market, types={site.large: 4}).machines) == 3


def test_the_next_type_fills_what_the_first_cannot(site, market):
    site.sell_out(site.large, 1)
    launched = launch(site, 6, market, types={site.large: 4, site.small: 1})
    assert sorted(one.machine_type for one in launched.machines) == sorted([site.large, *[site.small] * 2])


def test_a_listing_of_several_pages_is_whole(site):
    launched = [machine for _ in range(3) for machine in launch(site, 70).machines]
    site.boot()
    assert len(launched) == 210
    assert ids(site.provider.list()) == ids(site.provider.describe(ids(launched))) == ids(launched)


def test_a_strangers_machine_is_described_as_not_ours_and_never_listed(site):
    stranger = site.stranger()
    site.boot()
    assert [(one.id, one.ours) for one in site.provider.describe([stranger])] == [(stranger, False)]
    assert not site.provider.list()


def test_terminating_twice_ends_only_those_machines_and_they_still_show(site):
    token, parameters = prepare(site, 3)
    kept, *ended = ids(site.provider.launch(parameters).machines)
    for _ in range(2):
        site.boot()
        site.provider.terminate(ended)
    assert states(site, ended) == {MachineState.TERMINATED}
    assert states(site, [kept]) == {MachineState.RUNNING}
    assert ids(site.provider.list()) == ids(site.provider.find(token)) == [kept, *ended]


def test_an_unknown_id_is_left_out_of_a_description(site):
    known = ids(launch(site, 1).machines)
    site.boot()
    assert ids(site.provider.describe([UNKNOWN_ID, *known])) == known
    assert not site.provider.describe([])
    assert not site.provider.find(uuid.uuid4().hex)


def test_an_unknown_id_is_blamed_for_a_failed_terminate(site):
    known = ids(launch(site, 1).machines)
    site.boot()
    with pytest.raises(Refused) as raised:
        site.provider.terminate([UNKNOWN_ID, *known])
    assert raised.value.refusal.kind is RefusalKind.PERMANENT


def test_a_stopped_machine_can_be_started_again(site):
    machines = ids(launch(site, 2).machines)
    site.boot()
    for _ in range(2):
        site.provider.stop(machines)
        assert states(site, machines) == {MachineState.STOPPED}
    site.provider.start(machines)
    assert states(site, machines) == {MachineState.RUNNING}


def test_a_start_with_no_capacity_is_refused(site):
    machines = ids(launch(site, 1).machines)
    site.boot()
    site.provider.stop(machines)
    site.boot()
    site.sell_out(site.small, 0)
    with pytest.raises(Refused) as raised:
        site.provider.start(machines)
    assert raised.value.refusal.kind is RefusalKind.CAPACITY
    assert states(site, machines) == {MachineState.STOPPED}


def test_tidying_harms_neither_machines_nor_a_replay(site, market):
    _, parameters = prepare(site, 1, market)
    machines = ids(site.provider.launch(parameters).machines)
    site.provider.tidy([parameters])
    assert ids(site.provider.launch(parameters).machines) == machines
    assert states(site, machines) == {MachineState.RUNNING}
