"""What every Provider does.

Each `tests/contract/KIND/harness.py` has `make(request)`, which gives a harness on an empty cloud. A harness
has `provider`, two machine types `small` and `large`, and these methods:
`template(types={type: weight}, spot=False)`, `boot()` (completes every change under way),
`stranger()` (the id of a machine that is not ours), `sell_out(type, left)` and `lose_next_reply()`.
It may have `unknown_id`, and `copy(machine)`, which makes another machine with the same tags, as a console
would, where the provider can tell the two apart. The module's `LACKS` names what the provider has not got:

    spot      a spot market
    types     several machine types, with weights, in one template
    stop      stopping and restarting
    address   addresses
    tags      any tag but the token
    labels    writing a host's name back
    prompt    word of a shortage in time to try the next type, or when it starts a machine
    environment  a way to give its machines variables
    images    images that it can name
    minimum   a way to ask for all of an order or none

A harness whose provider reads consoles has `write_console(id, text)`.
"""

import importlib
import json
import uuid
from pathlib import Path

import pytest

from nodetide.model.errors import Unavailable
from nodetide.model.machine import MachineState, Market, Order, Placement, RefusalKind, Refused, Tag
from nodetide.model.price_sheet import PricePart
from tests.support.cloud import cloud  # noqa: F401

HARNESSES = {
    path.parent.name: importlib.import_module(f"tests.contract.{path.parent.name}.harness")
    for path in sorted(Path(__file__).parent.glob("*/harness.py"))
}


def pytest_generate_tests(metafunc):
    """Each provider gets the tests, and the markets, that it has the means for."""
    needs = {name for mark in metafunc.definition.iter_markers("needs") for name in mark.args}
    able = [kind for kind, module in HARNESSES.items() if not needs & module.LACKS]
    if "market" not in metafunc.fixturenames:
        metafunc.parametrize("kind", able)
        return
    pairs = [(kind, market) for kind in able for market in Market]
    offered = [(k, m) for k, m in pairs if m is Market.ON_DEMAND or "spot" not in HARNESSES[k].LACKS]
    metafunc.parametrize(("kind", "market"), offered)


@pytest.fixture
def site(request, kind):
    return HARNESSES[kind].make(request)


def prepare(site, units, market=Market.ON_DEMAND, types=None, **fields):
    """A launch's token, and its parameters as they come back from the table."""
    template = site.template(types=types or {site.small: 1}, spot=market is Market.SPOT)
    choices = tuple(one for one in site.provider.choices(template, Placement()) if one.market is market)
    token = uuid.uuid4().hex
    tags = {Tag.TOKEN: token, Tag.REQUEST: "r1", Tag.TEMPLATE: template.name}
    order = Order(token=token, units=units, choices=choices, tags=tags, **fields)
    return token, json.loads(json.dumps(site.provider.prepare(template, order)))


def launch(site, *arguments, **options):
    return site.provider.launch(prepare(site, *arguments, **options)[1])


def ids(machines):
    return sorted(machine.id for machine in machines)


def states(site, machine_ids):
    site.boot()
    return {machine.state for machine in site.provider.describe(machine_ids)}


def obtained(site):
    """The machines that were not refused after all."""
    site.boot()
    return [machine for machine in site.provider.list() if not machine.refusal]


def unknown_id(site):
    return getattr(site, "unknown_id", "i-0123456789abcdef0")


@pytest.mark.needs("types")
def test_choices_cover_both_markets_in_the_order_of_the_types(site, market):
    template = site.template(types={site.large: 4, site.small: 1})
    choices = [one for one in site.provider.choices(template, Placement()) if one.market is market]
    offered = dict.fromkeys((one.machine_type, one.weight) for one in choices)
    assert list(offered) == [(site.large, 4), (site.small, 1)]
    assert all(one.vcpus > 0 and one.memory_mb > 0 for one in choices)


@pytest.mark.needs("images")
def test_a_machine_s_image_is_spelt_as_its_choice_spelt_it(site):
    [image] = {one.image for one in site.provider.choices(site.template(types={site.small: 1}), Placement())}
    shown = {one.image for one in (*launch(site, 1).machines, *obtained(site))}
    assert image and shown <= {image, ""}


def test_preparing_launches_nothing(site, market):
    prepare(site, 2, market)
    assert not site.provider.list()


@pytest.mark.needs("environment")
def test_a_variable_is_in_the_parameters_verbatim_so_that_a_secret_can_take_its_place(site, market):
    value = f"req-1/000001:{uuid.uuid4().hex}:1700000000:{'x' * 64}"
    _, parameters = prepare(site, 1, market, environment={"NODETIDE_CALL_IN_SECRET": value})
    assert value in json.dumps(parameters)
    swapped = json.loads(json.dumps(parameters).replace(value, value.replace("x", "0")))
    assert len(site.provider.launch(swapped).machines) == 1


def test_launched_machines_come_to_run_with_our_tags_and_an_address(site, kind, market):
    token, parameters = prepare(site, 3, market)
    launched, lacks = site.provider.launch(parameters), HARNESSES[kind].LACKS
    site.boot()
    listed = site.provider.list()
    assert not launched.refusals
    assert ids(listed) == ids(launched.machines)
    assert len({machine.name if "address" in lacks else machine.address for machine in listed} - {""}) == 3
    assert all(machine.needs_address == ("address" not in lacks) for machine in listed)
    assert {machine.state for machine in listed} == {MachineState.RUNNING}
    for machine in (*launched.machines, *listed):
        assert (machine.ours, machine.machine_type, machine.market) == (True, site.small, market)
        assert machine.tags[Tag.TOKEN] == token
        assert "tags" in lacks or machine.tags[Tag.REQUEST] == "r1"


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
    # Where each machine takes a call, the first lost reply may be the end of the launch.
    assert len(found) == 2 or (found and site.provider.traits.replay_recreates)
    assert ids([*found, *other.machines]) == ids(site.provider.list())
    again = ids(site.provider.launch(parameters).machines)
    assert len(again) == 2 and set(ids(found)) <= set(again)


@pytest.mark.parametrize("left", [0, 2])
def test_a_short_cloud_gives_what_it_has_and_names_what_ran_out(site, market, left):
    site.sell_out(site.small, left)
    launched = launch(site, 5, market)
    assert len(obtained(site)) == left
    # One that was refused after all may show only when it is asked for by id.
    failed = [machine for machine in site.provider.describe(ids(launched.machines)) if machine.refusal]
    assert ids(launched.machines) == sorted({*ids(site.provider.list()), *ids(failed)})
    late = [machine.refusal for machine in failed]
    # A short reply need not say why.
    refusals = launched.refusals or late or launch(site, 3, market).refusals
    assert {(one.kind, one.machine_type) for one in refusals} == {(RefusalKind.CAPACITY, site.small)}


@pytest.mark.needs("types")
def test_units_are_counted_by_weight_and_rounded_up(site, market):
    assert len(launch(site, 9, market, types={site.large: 4}).machines) == 3


@pytest.mark.needs("types", "prompt")
def test_the_next_type_fills_what_the_first_cannot(site, market):
    site.sell_out(site.large, 1)
    launched = launch(site, 6, market, types={site.large: 4, site.small: 1})
    assert sorted(one.machine_type for one in launched.machines) == sorted([site.large, *[site.small] * 2])


def test_a_listing_of_several_pages_is_whole(site):
    """A mock's pages hold fewer than 20."""
    count = min(70, max(7, site.provider.launch_rate.batch))
    launched = [machine for _ in range(3) for machine in launch(site, count).machines]
    site.boot()
    assert len(launched) == 3 * count
    assert ids(site.provider.list()) == ids(site.provider.describe(ids(launched))) == ids(launched)


def test_a_strangers_machine_is_described_as_not_ours_and_never_listed(site):
    stranger = site.stranger()
    site.boot()
    assert [(one.id, one.ours) for one in site.provider.describe([stranger])] == [(stranger, False)]
    assert not site.provider.list()


def test_a_machine_that_we_launched_is_never_taken_for_a_copy(site, market):
    token, parameters = prepare(site, 2, market)
    launched = site.provider.launch(parameters).machines
    site.boot()
    if site.provider.traits.labels:
        site.provider.label(launched[0].id, "c-17")
    shown = [*site.provider.list(), *site.provider.find(token), *site.provider.describe(ids(launched))]
    assert len(shown) == 6
    assert False not in {machine.original for machine in (*launched, *shown)}


def test_a_machine_with_copied_tags_is_told_from_the_original(site, market):
    if not hasattr(site, "copy"):
        pytest.skip("this provider cannot tell")
    token, parameters = prepare(site, 1, market)
    site.provider.launch(parameters)
    site.boot()
    [original] = site.provider.list()
    copy = site.copy(original)
    site.boot()
    for shown in (site.provider.list(), site.provider.describe([original.id, copy])):
        assert {machine.tags[Tag.TOKEN] for machine in shown} == {token}
        assert {machine.id: machine.original for machine in shown} == {original.id: True, copy: False}


def test_terminating_twice_ends_only_those_machines(site):
    token, parameters = prepare(site, 3)
    kept, *ended = ids(site.provider.launch(parameters).machines)
    for _ in range(2):
        site.boot()
        site.provider.terminate(ended)
    shown = [] if site.provider.traits.forgets_ended else ended
    assert states(site, ended) == ({MachineState.TERMINATED} if shown else set())
    assert states(site, [kept]) == {MachineState.RUNNING}
    assert ids(site.provider.list()) == ids(site.provider.find(token)) == [kept, *shown]


def test_an_unknown_id_is_left_out_of_a_description(site):
    known = ids(launch(site, 1).machines)
    site.boot()
    assert ids(site.provider.describe([unknown_id(site), *known])) == known
    assert not site.provider.describe([])
    assert not site.provider.find(uuid.uuid4().hex)


def test_an_unknown_id_is_blamed_for_a_failed_terminate_or_else_passed_over(site):
    known = ids(launch(site, 1).machines)
    site.boot()
    try:
        site.provider.terminate([unknown_id(site), *known])
    except Refused as error:
        assert error.refusal.kind is RefusalKind.PERMANENT
    else:
        assert states(site, known) <= {MachineState.TERMINATED}


@pytest.mark.needs("labels")
def test_the_scheduler_s_name_is_written_to_a_machine_s_tags_beside_the_others(site):
    known = ids(launch(site, 1).machines)
    site.boot()
    site.provider.label(known[0], "c-17")
    [machine] = site.provider.list()
    assert (machine.tags[Tag.HOST], machine.tags[Tag.REQUEST], machine.ours) == ("c-17", "r1", True)


@pytest.mark.needs("stop")
def test_a_stopped_machine_can_be_started_again(site):
    machines = ids(launch(site, 2).machines)
    site.boot()
    for _ in range(2):
        site.provider.stop(machines)
        assert states(site, machines) == {MachineState.STOPPED}
    site.provider.start(machines)
    assert states(site, machines) == {MachineState.RUNNING}


@pytest.mark.needs("stop", "prompt")
def test_a_start_with_no_capacity_is_refused(site):
    machines = ids(launch(site, 1).machines)
    site.boot()
    site.provider.stop(machines)
    site.boot()
    site.sell_out(site.small, 0)
    try:
        site.provider.start(machines)
    except Refused as error:
        refusal = error.refusal
    else:  # It may be accepted first.
        site.boot()
        refusal = site.provider.describe(machines)[0].refusal
    assert refusal.kind is RefusalKind.CAPACITY
    assert states(site, machines) == {MachineState.STOPPED}


def test_tidying_harms_neither_machines_nor_a_replay(site, market):
    _, parameters = prepare(site, 1, market)
    machines = ids(site.provider.launch(parameters).machines)
    site.provider.tidy([parameters])
    assert ids(site.provider.launch(parameters).machines) == machines
    assert states(site, machines) == {MachineState.RUNNING}


@pytest.mark.needs("minimum")
def test_an_order_for_all_or_none_gets_no_part(site, market):
    site.sell_out(site.small, 2)
    refused = launch(site, 3, market, whole=True)
    assert (refused.machines, {one.kind for one in refused.refusals}) == ((), {RefusalKind.CAPACITY})
    assert len(launch(site, 2, market, whole=True).machines) == 2


def test_a_provider_that_quotes_has_a_price_for_each_type_whether_the_template_names_it_or_not(site, market):
    if not site.provider.traits.quotes:
        pytest.skip("this provider has no price list")
    template = site.template(types={site.small: 1}, spot=market is Market.SPOT)
    types = [site.small, site.large]
    for part, least in ((PricePart(market), 1), (PricePart.VOLUMES, 0)):
        amounts = site.provider.prices(template, part, types, "USD").amounts
        assert {name.lower() for name in amounts} >= {name.lower() for name in types}
        assert all(by_zone and min(by_zone.values()) >= least for by_zone in amounts.values())
    with pytest.raises(Refused):
        site.provider.prices(template, PricePart(market), types, "XTS")
    assert not site.provider.list()


def test_a_console_is_read_as_the_machine_wrote_it_if_the_provider_says_that_it_can_be(site):
    assert site.provider.traits.reads_consoles is hasattr(site, "write_console")
    if site.provider.traits.reads_consoles:
        (machine,) = launch(site, 1).machines
        site.boot()
        assert "failed" not in site.provider.console(machine.id)
        site.write_console(machine.id, last := "\x1b[1mnodetide-boot: mounts: failed: ça\r\n")
        assert site.provider.console(machine.id).endswith(last)
