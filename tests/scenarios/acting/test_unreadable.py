"""One record that is garbled, or of a newer format, holds up nothing that it does not govern."""

import json
from types import SimpleNamespace

import pytest

from nodetide.cli import doctor
from nodetide.model.agent import Agent, PowerState
from nodetide.model.machine import MachineState
from nodetide.model.node import Node
from nodetide.model.pool import Cluster, Pool, Watch
from nodetide.model.request import Attempt, Request
from nodetide.model.template import Catalog, StoredTemplate, WarmPool
from nodetide.model.usage import NOTHING
from nodetide.operations import pausing
from nodetide.workflows.set_aside import KINDS
from tests.scenarios.capacity.site import group, template
from tests.unit.cli.support import nodetide

NEWER = b'{"format":99,"id":"x"}'
GARBLED = b'{"id": '
# Those that the scenario does not make, or that have one fixed id.
IDS = {"agent": "slurm", "replay": "terminations", "roll-call": "current", "tombstone": "ec2/i-0"}
IDS |= {"prices": "t"}
OUT_OF_THE_WAY = ("checkup", "report-part", "refused_deletion", "agent", "replay", "roll-call", "last-push")
OUT_OF_THE_WAY += ("old_prices", "spend", "ledger")  # This site has no node of format 1, and no budget.
OUT_OF_THE_WAY += ("change",)  # It is too small to have notices.


def offer(site, **policy):
    site.offer(template("t", cap=4, **policy), template("u", cap=4, types=("large",)))


def of_template(site, kind, name):
    """The id of the record of this kind that has most to do with a template."""

    def is_its(record):
        names = (record.id.rpartition("/")[2], getattr(record, "template", None))
        return name in (*names, *(one.template for one in getattr(record, "groups", ())))

    table = site.store.tables[kind]
    return next((id for id in table if is_its(table[id])), next(iter(table), IDS.get(kind.kind, "x/1")))


def machines(site, name):
    return [machine for machine in site.alive() if machine.tags["nodetide:template"] == name]


def delete(site, kind, id):
    del site.store.damaged[kind][id]


@pytest.fixture
def fleet(site, monkeypatch):
    """Two machines of "t", whose records get damaged, and three of "u", one of them with a time to live."""
    monkeypatch.setattr(doctor, "time", SimpleNamespace(sleep=site.run))
    offer(site)
    site.get("t", 2)
    site.get("u", 3)
    site.give_back(machines(site, "u")[:1])
    site.get("u", 1, ttl=600)
    return site


every_kind = pytest.mark.parametrize("kind", KINDS.values(), ids=KINDS)


@every_kind
@pytest.mark.parametrize("body", [GARBLED, NEWER], ids=["garbled", "newer"])
def test_work_on_the_other_records_goes_on(fleet, kind, body):
    site, id = fleet, of_template(fleet, kind, "t")
    site.store.garble(kind, id, body)
    by_name, _, with_ttl = machines(site, "u")
    assert nodetide("return", by_name.name).code == 0
    asked = site.admin.request("u", 1)
    site.run(900)

    governs_all = kind in (Cluster, Catalog)
    assert (by_name.alive, with_ttl.alive, len(site.alive(asked))) == (False, governs_all, 1 - governs_all)
    assert len(machines(site, "t")) == 2
    if kind.kind not in OUT_OF_THE_WAY:
        assert site.host.health.unreadable_records == 1  # The others are met only where they are used.
    for line in ("nodes", "requests", "history", "plan", "top --once", "templates list", f"explain {asked}"):
        assert nodetide(*line.split()).code == 0, line
    assert site.hostfactory("getReturnRequests")["requests"] == []
    checks = json.loads(nodetide("doctor", "--json").out)["checks"]
    (finding,) = (check for check in checks if check["check"] == "record")
    way_out = "upgrade" if body is NEWER else "push" if kind in (Catalog, StoredTemplate) else "delete"
    assert repr(id) in finding["found"] and way_out in str(finding)

    result = nodetide("return", "--all", "--yes")
    site.run(300)
    assert result.code == 1 and f"{kind.kind} record {id!r}" in result.err
    assert [f"ec2/{machine.id}" for machine in site.alive()] == [id] * (kind is Node)
    assert site.store.damaged[kind] == {id: body} and not any(queue.dead for queue in site.queues.values())


@every_kind
def test_the_way_out_keeps_every_machine_and_leads_to_right_counts(fleet, kind):
    site, id = fleet, of_template(fleet, kind, "t")
    first, second = machines(site, "t")
    site.store.garble(kind, id)
    site.admin.return_machines([second.id])  # While its pool cannot count it.
    site.run(300)
    if kind in (Catalog, StoredTemplate):
        offer(site)
    else:
        delete(site, kind, id)
    asked = site.admin.request("t", 9)
    site.run(180)
    if kind is Cluster:  # Nobody knows what it had paused.
        assert not site.alive(asked) and len(site.admin.pauses()) == 2
        assert pausing.resume(site.admin) and pausing.resume(site.admin, terminations=True)
    site.run(2400)
    assert first.alive and not second.alive and len(machines(site, "t")) == 4
    assert site.store.get(Pool, "t").used.machines == 4
    assert not any(site.store.damaged.values()) and not site.host.health.unreadable_records
    assert nodetide("return", "--all", "--yes").code == 0
    site.run(300)
    assert not site.alive()
    assert {(pool.used, pool.ending) for pool in site.store.list(Pool)} == {(NOTHING, 0)}


@pytest.mark.parametrize("kind", [Pool, StoredTemplate, Catalog, Cluster])
def test_what_a_record_governs_waits_for_it(site, kind):
    offer(site, warm_pool=WarmPool(max_count=1))
    site.get("t", 2)
    site.give_back(site.alive()[:1])
    site.get("t", 2, ttl=400)
    site.give_back(site.alive()[1:2])
    before = site.states()
    record = site.store.garble(kind, of_template(site, kind, "t"))
    if kind is StoredTemplate:  # Warm functions go by their copies until a pass has met it.
        site.until(lambda: site.host.health.unreadable_records, within=65)
    asked = site.admin.request("t", 1)
    site.run(600)
    assert site.states() == before and "is unreadable" in site.admin.status(asked).message
    assert "is unreadable" in nodetide("plan").out
    site.store.repair(record)
    assert site.outcome(asked).state == "complete"
    site.run(200)
    assert site.states()["terminated"] > before["terminated"]


def test_a_push_leaves_a_newer_catalog_alone(fleet):
    fleet.store.make_newer(Catalog, "current")
    with pytest.raises(Exception, match="upgrade"):
        offer(fleet)
    assert fleet.store.damaged[Catalog]


def test_a_machine_whose_node_is_unreadable_is_not_called_ended(fleet):
    site, (machine, other) = fleet, machines(fleet, "t")
    site.queues["terminations"].held_until = site.now + 30
    returned = site.admin.return_machines([machine.id, other.id])
    node = site.store.garble(Node, f"ec2/{machine.id}")
    site.run(300)
    (answer,) = site.hostfactory("getRequestStatus", {"requests": [{"requestId": returned}]})["requests"]
    assert answer["status"] == "running" and machine.id not in str(answer["machines"])
    assert machine.alive and not other.alive
    assert "is unreadable" in nodetide("return", machine.id).err
    site.store.repair(node)
    site.run(300)
    assert not machine.alive and site.admin.status(returned).state == "complete"


def test_nodes_warns(fleet):
    fleet.store.garble(Node, id := of_template(fleet, Node, "t"))
    result = nodetide("nodes", "--json")
    assert len(json.loads(result.out)) == 4 and id in result.err


@pytest.mark.parametrize("kind", [Request, Attempt])
def test_a_request_with_an_unreadable_record_launches_no_more(site, kind):
    offer(site)
    site.cloud.sell_out("small", left=1)
    asked = site.admin.request("t", 3)
    site.run(30)
    site.store.garble(kind, id := of_template(site, kind, "t"))
    site.cloud.stock.clear()
    assert site.get("u", 2).state == "complete"
    site.run(300)
    assert "is unreadable" in site.admin.status(asked).message
    delete(site, kind, id)
    site.run(600)
    assert len(site.launched(asked)) == len(site.alive(asked)) == 1


def test_an_application_does_not_fail_for_an_unreadable_member(site):
    offer(site)
    asked = site.start(group("work", 2))
    site.store.garble(Node, id := of_template(site, Node, "t"))
    site.run(900)
    assert len(site.alive(asked)) == 2
    delete(site, Node, id)
    site.run(900)
    assert len(site.launched(asked)) == len(site.alive(asked)) == 2
    assert site.application(asked).state == "running"
    site.admin.cancel(asked)
    site.run(300)
    assert not site.alive()


def test_a_request_is_not_called_complete_without_a_machine_whose_node_is_unreadable(site):
    offer(site)
    asked = site.admin.request("t", 2)
    site.run(3)
    node = site.store.garble(Node, of_template(site, Node, "t"))
    site.run(300)
    assert not site.admin.status(asked).done
    site.store.repair(node)
    assert len(site.outcome(asked).nodes) == 2


@pytest.mark.parametrize("kind", [Node, Request, Attempt])
def test_a_request_stays_in_the_table_while_any_of_it_is_unreadable(site, kind):
    offer(site, history_retention=600)
    asked = site.get("t", 1).id
    site.give_back(site.alive())
    record = site.store.garble(kind, of_template(site, kind, "t"))
    site.run(3000)
    assert all(site.store.tables[other] for other in {Request, Attempt} - {kind})
    site.store.repair(record)
    site.run(900)
    assert not site.store.tables[Request] and site.admin.archived_status(asked).state == "complete"


@pytest.mark.parametrize("kind", [Node, Pool, Cluster, Catalog, StoredTemplate, Agent, Watch, PowerState])
def test_slurm_loses_no_job_and_its_power_downs_go_on(slurm_site, kind):
    site = slurm_site
    site.working(1, minutes=60)
    (busy,) = site.alive()
    site.working(1, minutes=3)
    (done,) = (machine for machine in site.alive() if machine is not busy)
    own = {Node: site.node(busy).id, PowerState: site.node(busy).power.name}
    site.store.garble(kind, id := own.get(kind) or of_template(site, kind, "small"))
    site.wait(25)
    assert busy.alive and not done.alive and site.host.health.unreadable_records == 1
    site.define() if kind in (Catalog, StoredTemplate) else delete(site, kind, id)
    site.wait(70)
    assert not site.killed and not site.alive() and site.store.get(Pool, "small").used == NOTHING


def test_a_claim_is_kept_for_a_node_that_is_unreadable_and_holds_up_no_other_ending(site):
    offer(site, claim_timeout=600)
    site.outcome(site.scheduler.request("t", 1))
    (machine,) = site.alive()
    # Only release 0.1.0 told the scheduler of a machine before its claim was stored.
    site.store.write([site.store.get(Node, f"ec2/{machine.id}").with_claim(maybe_told=True)])
    site.queues["events"].held_until = site.kernel.time + 10  # So that the claim comes after the damage.
    site.hostfactory("getReturnRequests", {"machines": [{"name": machine.name, "machineId": machine.id}]})
    node = site.store.garble(Node, f"ec2/{machine.id}")
    site.scheduler.request("t", 1)  # Nobody claims this one.
    site.run(1800)
    assert len(site.launched()) == 2 and site.alive() == [machine] and site.queues["events"].dead
    site.store.repair(node)
    site.run(1200)  # Its claimTimeout starts again, and the dead letter is looked at when that runs out.
    assert machine.alive and site.store.get(Node, node.id).state == "claimed"


def test_a_name_that_an_unreadable_node_may_bear_is_not_called_lost(site):
    offer(site)
    asked = site.scheduler.request("t", 2)
    site.outcome(asked)
    site.hostfactory("getRequestStatus", {"requests": [{"requestId": asked}]})
    dead, other = site.alive()
    site.run(10)
    site.cloud.harm(dead, MachineState.SHUTTING_DOWN)
    site.run(200)

    def lost(**host):
        return [
            one["machineId"]
            for one in site.hostfactory("getReturnRequests", {"machines": [host]})["requests"]
        ]

    assert lost(name=dead.name) == [dead.id]
    site.store.garble(Node, f"ec2/{other.id}")
    assert (lost(name=dead.name), lost(machineId=dead.id), lost(machineId=other.id)) == ([], [dead.id], [])


@pytest.mark.parametrize(
    "kind", [Node, Request, Attempt, Pool, Cluster, Catalog, StoredTemplate, Agent, Watch]
)
def test_an_agents_machines_keep_their_jobs_and_are_scaled_in_after_the_way_out(agent_site, kind):
    site = agent_site
    (machine,) = site.working(1, minutes=50)
    id = site.node(machine).id if kind is Node else of_template(site, kind, "small")
    site.store.garble(kind, id)
    site.wait(30)
    site.define() if kind in (Catalog, StoredTemplate) else delete(site, kind, id)
    site.wait(5)
    for pause in site.admin.pauses():
        pausing.resume(site.admin, terminations=pause.what == "terminations")
    assert site.alive() == [machine]
    site.wait(30)
    assert not site.killed and not site.alive() and site.store.get(Pool, "small").used == NOTHING


def test_no_machine_is_kept_warm_beyond_what_an_unreadable_pool_allows(site):
    offer(site, warm_pool=WarmPool(max_count=1))
    site.get("t", 2)
    first, second = site.alive()
    site.give_back([first])
    site.store.garble(Pool, "t")
    site.give_back([second])
    assert site.alive() == [first]


def test_a_host_that_joined_while_its_node_was_unreadable_is_not_called_absent(agent_site):
    site = agent_site
    site.submit(1, minutes=200)
    site.round()
    while not any(node.state == "ready" for node in site.store.list(Node)):
        site.kernel.run(5)
    node = site.store.garble(Node, site.store.list(Node)[0].id)
    site.define(cap=1)
    site.wait(60)
    site.store.repair(node)
    site.kernel.run(90)  # A pass comes before the next report.
    site.wait(10)
    assert not site.killed and len(site.batch.running) == 1
