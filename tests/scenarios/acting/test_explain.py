"""Stories, held against what the simulated cloud did, and their deadlines against what happens next."""

from datetime import datetime

import pytest

from nodetide.model.errors import Forbidden
from nodetide.model.machine import MachineState, RefusalKind
from nodetide.model.node import Node
from nodetide.model.request import Request
from nodetide.model.template import HOUR, MINUTE, FailedNodes, WarmPool
from nodetide.operations.explain import explain
from tests.scenarios.acting.test_pausing import ask, give_back
from tests.scenarios.capacity.site import BOOT, group, template
from tests.simulation.seeds import simulate
from tests.unit.cli.support import nodetide

TICK = 60


def told(subject):
    result = nodetide("explain", subject)
    assert result.code == 0, result.err
    return result.out


def in_order(text, *phrases):
    for phrase in phrases:
        assert phrase in text, text
        text = text.partition(phrase)[2]


def first_deadline(subject):
    return datetime.fromisoformat(
        nodetide("explain", subject, "--json").json["waits"][0]["until"]
    ).timestamp()


def archive_all(site):
    site.until(lambda: not site.store.list(Node) and not site.store.list(Request), 4 * HOUR, step=10 * MINUTE)


def test_a_request_for_a_sold_out_type_tells_of_each_attempt_and_its_deadline(site):
    site.offer(template(request_timeout=10 * MINUTE))
    site.cloud.sell_out("small", left=1)
    request_id = site.admin.request("t", 3)
    site.run(6 * MINUTE)
    in_order(
        told(request_id),
        "is still running",
        'ada@head asked for 3 of template "t".',
        "Attempt 1 asked ec2 for 3 on-demand units of small in a, and got 1.",
        "The cloud said: ",
        "1 machine (",
        "It waits for 2 more units",
        "it ends with what it has, by requestTimeout",
    )
    deadline = first_deadline(request_id)
    assert 0 <= site.outcome(request_id).ended_at - deadline <= TICK + 1
    in_order(told(request_id), "ended with an error: got 1 of 3: requestTimeout ran out", "It ended with an")
    assert nodetide("explain", request_id, "--json").json["waits"] == []


def test_attempts_that_went_alike_are_told_once(site):
    site.offer(template())
    site.refuse(RefusalKind.TRANSIENT, "RequestLimitExceeded: slow down")
    request_id = site.admin.request("t", 1)
    site.run(5 * MINUTE)
    story = told(request_id)
    assert f"Each of attempts 1 to {len(site.calls)}, over " in story
    assert story.count("The cloud said: RequestLimitExceeded: slow down.") == 1


def test_a_machine_that_never_boots_says_when_it_will_be_given_up_and_then_why_it_was(site):
    site.offer(template(boot_timeout=10 * MINUTE))
    site.cloud.bad_images.add("t")
    request_id = site.admin.request("t", 1)
    site.run(3 * MINUTE)
    [machine] = site.launched()
    in_order(told(machine.id), "booting for ", "(it shows pending)", "it is ended, by bootTimeout (10m)")
    assert f"See also {machine.id}, a machine that is booting." in told(request_id)
    deadline = first_deadline(machine.id)
    site.until(lambda: not machine.alive)
    assert 0 <= site.now - deadline <= 2 * TICK
    site.run(BOOT)
    in_order(told(machine.id), "because it did not boot in time (boot_timeout)", "The cloud showed it gone")


@pytest.mark.parametrize("archived", [False, True])
def test_a_machine_killed_from_outside_is_found_by_any_name_live_or_archived(site, archived):
    site.offer(template(history_retention=HOUR))
    [machine] = ask(site)
    name, address = machine.name, machine.address
    site.cloud.harm(machine, MachineState.TERMINATED)
    site.run(3 * MINUTE)
    assert "It waits for HostFactory to give its host back" in told(machine.id)
    return_id = give_back(site, machine)
    site.run(MINUTE)
    if archived:
        archive_all(site)
    story = told(machine.id)
    in_order(
        story,
        "because something other than nodetide terminated it (terminated_outside)",
        'asked for 1 of template "t"',
        "Attempt 1 ",
        "It was launched.",
        "It was ready, ",
        "HostFactory took it.",
        "It was lost, because",
        f"returned it, in {return_id}.",
    )
    assert "It waits" not in story
    assert {told(alias) for alias in (name, name.upper(), f" {address} ")} == {story}
    in_order(told(return_id), "is complete. Of its machines: 1 gone", f"returned 1 machine: {machine.id}.")
    assert f"1 machine ({machine.id}) ended, because something other" in told(
        machine.tags["nodetide:request"]
    )


def test_a_reused_address_means_its_last_holder_and_the_others_are_listed(site):
    site.offer(template())
    site.get("t", 1)
    [old] = site.launched()
    address = old.address
    site.give_back([old])
    request_id = site.admin.request("t", 1)
    site.until(lambda: site.launched(request_id))
    [new] = site.launched(request_id)
    new.address = address
    site.outcome(request_id)
    story = nodetide("explain", address, "--json").json
    assert story["id"] == new.id
    assert {"id": old.id, "why": f"another machine that had {address}"} in story["see_also"]


def test_a_key_that_was_used_again_tells_of_its_last_request_and_each_machine_of_its_own(site):
    site.offer(template(history_retention=HOUR))
    site.get("t", 1, key="nightly")
    [old] = site.launched()
    site.give_back([old])
    archive_all(site)
    site.get("t", 2, key="nightly")
    story = told("key-nightly")
    assert ("asked for 2 of" in story, old.id in story, story.count("Attempt")) == (True, False, 1)
    assert ("asked for 1 of" in told(old.id), "asked for 2 of" in told(old.id)) == (True, False)


def test_an_unclaimed_machine_says_how_long_the_scheduler_has(site):
    site.offer(template(claim_timeout=10 * MINUTE))
    site.hostfactory("requestMachines", {"template": {"templateId": "t", "machineCount": 1}})
    site.run(BOOT)
    [machine] = site.launched()
    assert "It waits for HostFactory to take it. After " in told(machine.id)
    deadline = first_deadline(machine.id)
    site.until(lambda: not machine.alive)
    assert 0 <= site.now - deadline <= 4 * TICK


def test_operators_deeds_are_in_the_story_and_so_is_what_they_hold_back(site):
    site.offer(template())
    request_id = site.get("t", 1).id
    [machine] = site.launched()
    nodetide("keep-alive", machine.id)
    site.run(1)
    nodetide("cancel", request_id, "--reason", "wrong input")
    site.run(2 * MINUTE)
    nodetide("pause", "--terminations")
    result = nodetide("explain", machine.id)
    in_order(result.out, "It is ending", "ada@head marked it keep-alive.", "its keep-alive mark to be lifted")
    assert "the terminations of the stack are paused by ada@head" in result.err
    assert "ada@head cancelled the request: wrong input." in told(request_id)


def test_a_failed_machine_that_is_kept_says_until_when(site):
    site.offer(template(boot_timeout=5 * MINUTE, failed_nodes=FailedNodes.KEEP))
    site.cloud.bad_images.add("t")
    site.get("t", 1)
    [machine] = site.launched()
    deadline = first_deadline(machine.id)
    site.until(lambda: not machine.alive, within=2 * HOUR)
    assert 0 <= site.now - deadline <= 2 * TICK


def test_a_restarted_machine_tells_of_both_its_requests(site):
    site.offer(template(warm_pool=WarmPool(max_count=1)))
    first = site.get("t", 1).id
    [machine] = site.launched()
    site.give_back([machine])
    assert "It waits for a request to restart it" in told(machine.id)
    second = site.get("t", 1).id
    in_order(
        told(machine.id),
        "It went to the warm pool, because it was returned.",
        "asked ec2 to restart 1 warm machine",
        f"It was restarted for {second}.",
        f"See also {second}",
        f"See also {first}",
    )


@pytest.mark.slow
def test_a_queued_application_has_its_place(site):
    site.offer(template(cap=2))
    site.start(group("worker", 2))
    request_id = site.submit(group("worker", 2))
    in_order(told(request_id), 'for the application "job"', "its turn (it is number 1 in the queue)")
    deadline = first_deadline(request_id)
    assert 0 <= site.outcome(request_id, within=25 * HOUR).ended_at - deadline <= TICK + 1


def test_an_idle_machine_of_an_agent_says_when_it_may_go_and_that_the_agent_is_silent(agent_site):
    [machine] = agent_site.working(1, minutes=3)
    assert "It waits for its jobs to finish." in told(machine.id)
    agent_site.wait(4)
    in_order(told(machine.id), "HTCondor knew it as the host", "It waits for a job.", "idleTimeout (5m)")
    agent_site.agent_runs = False
    agent_site.wait(5)
    assert "the HTCondor agent is silent" in nodetide("explain", machine.id).err


def test_a_request_in_the_queue_says_so(site):
    site.offer(template())
    site.run(2 * MINUTE)
    assert "is in the queue" in told(site.admin.request("t", 1))


def test_with_no_right_to_the_archive_it_tells_what_the_table_knows(site):
    def refuse(*_, **__):
        raise Forbidden("cannot list the archive")

    site.offer(template())
    request_id = site.get("t", 1).id
    site.run(2 * MINUTE)
    site.archive.keys = refuse
    result = nodetide("explain", request_id)
    assert (result.code, result.err) == (
        0,
        "warning: what is in the archive is left out: cannot list the archive\n",
    )
    assert "is complete" in result.out


@pytest.mark.parametrize(
    ("subject", "cause"),
    [
        ("i-0123", 'no request, machine, host name or address in the table or the archive is "i-0123"'),
        ("req-19b", "check that it is whole"),
        ("key-never", "in the table or the archive"),
        ("t", "is a template"),
        (" ", "the id is blank"),
    ],
)
def test_what_is_not_known_is_bad_input(site, subject, cause):
    site.offer(template())
    result = nodetide("explain", subject)
    assert (result.code, cause in result.err) == (2, True)


def test_the_permit_s_answer_is_in_the_story(site):
    site.offer(template("t"))
    [node] = site.get("t", 1, ttl=300).nodes
    nodetide("pause", "--terminations", "--reason", "audit")
    site.run(400)
    said = nodetide("explain", node.machine_id).out
    in_order(said, "terminations to be resumed", "its time to live ran out", "paused by ada@head: audit")


@pytest.mark.parametrize("seed", range(16))
def test_whatever_a_simulated_site_goes_through_has_a_story(seed):
    stories = []

    def listen(world):
        def ask_about_everything():
            for _ in range(8):
                world.kernel.sleep(150)
                entries = [entry for entry in world.admin.history() if entry.kind in ("node", "request")]
                stories.extend(explain(world.admin, e.id.rpartition("/")[2]) for e in entries[-12:])

        world.kernel.spawn("asker", ask_about_everything)

    assert simulate(seed, sabotage=listen).violation is None
    for story in stories:
        assert story.events
        assert story.waits or story.state != "booting"
        assert "None" not in f"{story.summary} {[event.text for event in story.events]}"
