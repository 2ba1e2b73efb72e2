"""Every command takes the name that the scheduler has for a machine."""

import pytest

from nodetide.model.agent import Agent
from nodetide.model.errors import BadInput
from nodetide.model.node import NodeState
from nodetide.model.node_parts import Activity
from nodetide.model.record import changed
from nodetide.model.template import HOUR
from nodetide.operations.explain import records, waits
from nodetide.rules.ending.permit import Guard
from nodetide.rules.lifecycle.directory import Directory, Host
from nodetide.schedulers.slurm import power
from tests.unit.cli.support import nodetide


def by_name(site):
    return {site.node(machine).power.name: machine.id for machine in site.alive()}


def test_commands_take_a_host_list(slurm_site):
    slurm_site.working(3, minutes=30)
    ids = by_name(slurm_site)
    two = {"small-0": ids["small-0"], "small-2": ids["small-2"]}
    for command in (["nodes"], ["keep-alive"], ["keep-alive", "--off"], ["history", "--machine"]):
        listed = nodetide(*command, "small-[0,2]", "--json").json
        assert {one["host_name"]: one["machine_id"] for one in listed if "host_name" in one} == two
    assert nodetide("nodes", "small-1").out.split("\n")[1].split()[:2] == [ids["small-1"], "small-1"]
    assert slurm_site.admin.machine_ids(["small-[1-2]", "i-0"]) == [ids["small-1"], ids["small-2"], "i-0"]
    slurm_site.admin.return_machines("small-[0,2]", force=True)
    slurm_site.kernel.run(180)
    assert list(by_name(slurm_site)) == ["small-1"]


def test_a_name_means_the_machine_that_has_it_now_even_while_that_boots(slurm_site):
    [first] = slurm_site.working(1, minutes=2)
    slurm_site.wait_until(lambda: slurm_site.node(first).ended_at)
    refused = nodetide("return", "small-0")
    assert refused.code == 2 and f"the last that had it, {first.id}, has ended" in refused.err
    power.resume(slurm_site.client, "small", ["small-0"], slurm_site.kernel.time)
    while not slurm_site.admin.nodes():
        slurm_site.kernel.run(1)
    [second] = slurm_site.admin.nodes()
    assert second.state is NodeState.BOOTING
    assert slurm_site.admin.machine_ids("small-0") == [second.machine_id]


def test_a_machine_that_outlives_its_name_is_not_returned_by_it(slurm_site):
    [kept] = slurm_site.working(1, minutes=2)
    nodetide("keep-alive", "small-0")
    slurm_site.wait(10)
    assert slurm_site.host_of(kept) is None
    refused = nodetide("return", "small-0", "--force")
    assert refused.code == 2 and kept.id in refused.err and "give that id" in refused.err
    slurm_site.wait(3)
    assert kept.alive


@pytest.mark.parametrize("command", ["return", "keep-alive"])
def test_a_name_with_no_record_and_a_bad_list_are_explained(slurm_site, command):
    slurm_site.round()
    assert "a Slurm node that is powered down has none" in nodetide(command, "small-3").err
    assert "runs backwards" in nodetide(command, "small-[3-1]").err


def test_a_sites_own_name_is_taken_short_full_or_as_a_slot(agent_site):
    [machine] = agent_site.working(1, minutes=30)
    node = agent_site.node(machine)
    node = node.with_host(binding=changed(node.host.binding, known_as="Worker7.site.example"))
    directory = Directory([node])
    for name in ("worker7", "WORKER7.site.example", "slot1_2@worker7.site.example"):
        assert directory.resolve(Host(name)) == node
    with pytest.raises(BadInput):
        directory.resolve(Host("worker7.other.example"))


def test_explain_knows_that_a_report_which_missed_a_node_proves_nothing_of_it(agent_site):
    [machine] = agent_site.working(1, minutes=30)
    agent_site.wait(17)
    node, agent = agent_site.node(machine), agent_site.store.get(Agent, agent_site.batch.owner)
    lost = node.with_host(lost_since=agent_site.kernel.time - HOUR, activity=Activity.NONE)

    def guards(**fields):
        known = changed(agent, unbroken_since=agent.heard_at - HOUR, **fields)
        present = records.Reader(agent_site.admin).present._replace(agents={agent.id: known})
        return [decision.guard for _, decision in waits.answers(lost, present)]

    assert (guards(), guards(unseen=(node.id,))) == ([None], [Guard.AGENT])
