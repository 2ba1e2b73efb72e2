"""Commands that come late, twice, out of order, all at once, or not at all."""

import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from nodetide.client import Client
from nodetide.model import messages
from nodetide.model.action import Verb
from nodetide.model.machine import MachineState
from nodetide.model.messages import Continue, LaunchCommand, MachineEvent, Terminate
from nodetide.model.request import Request
from nodetide.model.template import ClusterPolicy, FailedNodes, StoredTemplate, Template, TemplateSet
from nodetide.operations import rollback
from nodetide.workflows import catalog, pushing
from nodetide.workflows.settling import Sources
from tests.scenarios.situations.support import SETTLE_TIME, Died, Mortal, Site
from tests.scenarios.stack.samples import batch, template


@pytest.mark.parametrize("key", [None, "nightly"])
def test_a_launch_that_is_redelivered_after_its_archival_launches_nothing(site, key):
    site.define(request_timeout=600, history_retention=600)
    request = site.admin.request("small", 2, key=key)
    site.wait(2)
    site.admin.return_machines(site.alive())
    site.wait(20)
    assert site.store.list(Request) == []

    site.admin.send(*site.sent(LaunchCommand))
    site.wait(2)
    assert (len(site.cloud.machines), site.alive()) == (2, [])
    assert "longer than requestTimeout" in site.admin.status(request).message


def test_a_launch_that_is_redelivered_every_minute_for_an_hour_launches_once(site):
    site.define(request_timeout=600, history_retention=600)
    site.admin.request("small", 2, ttl=120)
    [launch] = site.sent(LaunchCommand)
    site.wait(60, lambda: site.admin.send(launch))
    assert (len(site.cloud.machines), site.alive()) == (2, [])


@pytest.mark.parametrize("key", [None, "nightly"])
@pytest.mark.parametrize("minutes_late", [1, 9, 30])
def test_a_cancel_that_overtakes_its_launch_launches_nothing(site, key, minutes_late):
    site.define(request_timeout=600, history_retention=600)
    request = site.admin.request("small", 2, key=key)
    launch = site.queues["requests"].letters.pop().body
    site.admin.cancel(request, "wrong template")
    site.kernel.run(5)
    assert site.admin.status(request).message == "cancelled: wrong template"

    site.queues["requests"].put(launch, delay=60 * minutes_late)
    site.wait(minutes_late + 5)
    assert site.queues["requests"].letters == []
    assert site.cloud.machines == {}


def test_an_unanswered_launch_is_not_replayed_after_a_cancel(ec2):
    ec2.cloud.drop("RunInstances")
    request = ec2.client.request("small", 2)
    ec2.client.cancel(request)
    ec2.deliver()
    ec2.later(61)
    ec2.later(SETTLE_TIME + 1)
    assert len(ec2.attempts()) == 1 and ec2.launched() == []
    assert ec2.client.status(request).message == "got 0 of 2: cancelled"


def a_day_with_troubles(site):
    """A shortage, a boot that fails, a machine that dies, a request that is forgotten, and a return."""
    site.define(boot_timeout=300, failed_nodes=FailedNodes.REPLACE)
    site.cloud.sell_out("small", left=1)
    site.cloud.bad_images.add("stock")
    request = site.scheduler.request(4)
    site.wait(2)
    site.cloud.bad_images.clear()
    site.cloud.stock.clear()
    site.wait(12)
    held = site.scheduler.handed(request)
    site.scheduler.request(1)
    site.wait(1)
    site.cloud.harm(site.cloud.machines[held[0]], MachineState.SHUTTING_DOWN)
    site.wait(3)
    lost = site.scheduler.lost(held)
    site.scheduler.give_back(held[:2])
    site.wait(45)
    nodes = [(node.machine_id, node.state, node.reason) for node in site.admin.nodes(ended=True)]
    return held, lost, site.alive(), nodes, [(one.state, one.message) for one in site.admin.requests()]


def test_the_timers_alone_reach_the_same_result_as_with_every_event_and_follow_up(site):
    expected = a_day_with_troubles(site)
    reasons = [reason for _, _, reason in expected[3]]
    assert reasons == ["boot_timeout", "terminated_outside", "returned", None, None, "unclaimed"]
    dropped = set()

    def lossy(put):
        def maybe(body, delay=0.0):
            kind = type(messages.decode(body))
            # A pass sends the first link of a chain: it is how the timer reaches create_request.
            if kind in (MachineEvent, Terminate) or (kind is Continue and '"hops"' in body):
                dropped.add(kind)
            else:
                put(body, delay)

        return maybe

    with Site() as deaf:
        for queue in deaf.queues.values():
            queue.put = lossy(queue.put)
        assert a_day_with_troubles(deaf) == expected
    assert dropped == {MachineEvent, Terminate, Continue}


class Lockstep:
    """A store that holds each thread's first reservation until all have read the same room."""

    def __init__(self, store, barrier):
        self._store, self._barrier = store, barrier

    def __getattr__(self, name):
        return getattr(self._store, name)

    def write(self, put=(), delete=()):
        if self._barrier and any(record.kind == "attempt" for record in put):
            barrier, self._barrier = self._barrier, None
            barrier.wait(timeout=60)
        self._store.write(put, delete)


@pytest.mark.parametrize(
    ("caps", "cluster", "named"),
    [({"a": 7}, ClusterPolicy(), "maxNumber (7)"), ({"a": 9, "b": 9}, ClusterPolicy(max_machines=7), "(7)")],
    ids=["maxNumber", "maxMachines"],
)
def test_concurrent_functions_that_all_saw_the_same_room_fill_a_cap_and_no_more(ec2, caps, cluster, named):
    templates = {name: template(name, max_units=cap) for name, cap in caps.items()}
    ec2.client.push_templates(TemplateSet(templates=templates, cluster=cluster))
    launches, client = [], Client(backend=ec2.backend)
    client.send = launches.append
    ids = [client.request(name, 3) for name in (list(caps) * 4)[:4]]
    barrier = threading.Barrier(len(ids))
    ec2.adapt = lambda ctx: replace(ctx, store=Lockstep(ctx.store, barrier))
    with ThreadPoolExecutor(len(ids)) as threads:
        answers = list(
            threads.map(lambda m: ec2.invoke("create_request", batch(messages.encode(m))), launches)
        )
    assert answers == [{"batchItemFailures": []}] * 4
    ec2.revive()
    ec2.later(0)
    assert len(ec2.launched()) == 7
    statuses = sorted(ec2.client.statuses(ids), key=lambda status: len(status.nodes))
    assert [len(status.nodes) for status in statuses] == [0, 1, 3, 3]
    assert all(named in status.message for status in statuses[:2])


def many_templates(cap):
    return TemplateSet(templates={f"t{n}": Template(name=f"t{n}", max_units=cap) for n in range(60)})


@pytest.mark.parametrize(("writes", "in_force"), [(1, 1), (2, 1), (3, 1), (4, 2), (5, 2)])
def test_a_push_that_dies_after_any_write_leaves_all_the_old_templates_or_all_the_new(site, writes, in_force):
    for _ in range(2):  # The second push forgets the template that the first removes.
        site.push(many_templates(cap=1))
    with pytest.raises(Died):
        pushing.push(
            Sources(Mortal(site.store, "write", writes - 1), site.archive),
            pushing.ProposedPush(many_templates(cap=2)),
            site.token(),
            site.admin.action(Verb.PUSH),
        )
    assert catalog.load(site.store)[1] == many_templates(cap=in_force)

    site.push(many_templates(cap=3))
    kept = [stored.template.max_units for stored in site.store.list(StoredTemplate)]
    assert kept == [in_force] * 60 + [3] * 60
    assert rollback.proposal(site.store)[0].templates == many_templates(cap=in_force)
