"""`cancel` and `return --all` reach launches that are still on their way, and no later one."""

import pytest

from nodetide.client import Client
from nodetide.model.request import Request
from nodetide.model.template import Fallback
from tests.scenarios.capacity.site import BOOT, group, template
from tests.unit.cli.support import nodetide


def elsewhere(site, ahead=0):
    """An administrator in another process, whose clock may be wrong."""
    return Client(backend=site.direct, now=lambda: site.now + ahead, token=site.token)


def held_back(site):
    """Take the last message out of the queue, as the dead letters would."""
    return site.queues["requests"].letters.pop().body


def deliver(site, *bodies):
    for body in bodies:
        site.queues["requests"].put(body)
        site.run(2 * BOOT)


@pytest.mark.parametrize("ahead", [0, 200, -200])
@pytest.mark.parametrize("overtakes", [True, False])
def test_a_keyed_request_in_the_queue_is_seen_and_cancelled_from_another_process(site, ahead, overtakes):
    site.offer(template())
    elsewhere(site, ahead).request("t", 2, key="nightly")
    launch = held_back(site)
    assert nodetide("status", "key-nightly", "--json").json["message"] == "in the queue"
    assert nodetide("cancel", "key-nightly").code == 0
    cancel = held_back(site)
    deliver(site, *((cancel, launch) if overtakes else (launch, cancel)))
    assert (site.alive(), site.admin.status("key-nightly").cancelled) == ([], True)


@pytest.mark.parametrize("ahead", [0, 200, -200])
@pytest.mark.parametrize("overtakes", [True, False])
def test_a_cancel_does_not_reach_a_later_launch_of_its_key(site, ahead, overtakes):
    site.offer(template())
    site.admin.cancel("key-nightly")
    cancel = held_back(site)
    if overtakes:
        deliver(site, cancel)
    elsewhere(site, ahead).request("t", 2, key="nightly")
    launch = held_back(site)
    assert site.admin.status("key-nightly").message == "in the queue"
    site.run(1)
    deliver(site, launch, cancel)
    assert len(site.alive()) == 2


def test_cancelling_an_archived_key_leaves_it_free(site):
    site.offer(template(request_timeout=300, history_retention=300))
    site.get("t", 1, key="nightly", ttl=200)
    site.until(lambda: not site.store.list(Request), within=7200, step=60)
    site.run(120)
    result = nodetide("cancel", "key-nightly")
    assert (result.code, "nothing to cancel" in result.out) == (0, True)
    assert site.get("t", 2, key="nightly").state == "complete" and len(site.alive()) == 2


def test_a_mistyped_key_is_never_reported_as_cancelled(site):
    site.offer(template())
    assert nodetide("cancel", "key-typo").code == 2
    site.admin.request("t", 1)
    assert nodetide("cancel", "key-typo").code == 1


@pytest.mark.parametrize("scope", [(), ("--template", "t")])
def test_return_all_stops_everybodys_earlier_launches_and_no_later_one(site, scope):
    site.offer(template("t"), template("u"))
    senders = (
        lambda: site.admin.request("t", 1, key="nightly"),
        lambda: site.scheduler.request("t", 1),
        lambda: site.admin.submit(site.JOB, [group("a")]),
        lambda: site.admin.request("u", 1),
    )
    sent = {send(): held_back(site) for send in senders}
    assert "is empty" in nodetide("return", "--all", "--yes", *scope).out
    deliver(site, *sent.values())
    *stopped, other = sent
    assert len(site.launched()) == len(site.launched(other)) == (1 if scope else 0)
    assert all(one.cancelled and "return --all" in one.message for one in site.admin.statuses(stopped))
    assert site.get("t", 1).state == "complete"


def test_an_earlier_launch_does_not_fall_back_to_a_template_that_was_emptied(site):
    site.offer(template("t", fallback=Fallback(templates=("u",))), template("u", types=["large"]))
    site.cloud.sell_out("small")
    site.admin.request("t", 1)
    launch = held_back(site)
    nodetide("return", "--all", "--yes", "--template", "u")
    deliver(site, launch)
    assert site.launched() == []


def names_what_runs_on(site, request_id):
    result = nodetide("cancel", request_id, "--json")
    site.run(2 * BOOT)
    running = sorted(machine.id for machine in site.alive())
    assert (result.code, sorted(result.json["running_on"]), len(running)) == (1, running, 2)
    assert f"nodetide return {' '.join(result.json['running_on'])}" in result.err


def test_cancel_names_the_machines_that_a_scheduler_has_claimed(site):
    site.offer(template())
    site.run(BOOT)  # A claim that crosses the stack's very first pass is left to the next call.
    site.outcome(request_id := site.scheduler.request("t", 2))
    site.hostfactory("getRequestStatus", {"requests": [{"requestId": request_id}]})
    site.run(5)
    names_what_runs_on(site, request_id)


@pytest.mark.parametrize("key", [None, "nightly"])
@pytest.mark.parametrize("minutes", [6, 60])
def test_cancel_names_the_machines_that_were_rebuilt_from_their_tags(site, key, minutes):
    site.offer(template())
    request_id = site.get("t", 2, key=key).id
    site.store.tables.clear()
    site.offer(template())
    site.run(60 * minutes)
    names_what_runs_on(site, request_id)


def test_cancel_names_the_machines_that_are_kept_alive(site):
    site.offer(template())
    request_id = site.get("t", 3).id
    nodetide("keep-alive", *(machine.id for machine in site.alive()[:2]))
    names_what_runs_on(site, request_id)
