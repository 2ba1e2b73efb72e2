"""Pauses and keep-alive marks, judged by what is in the cloud."""

import pytest

from nodetide.model.action import Action
from nodetide.model.machine import MachineState
from nodetide.model.node import Node
from nodetide.model.template import MINUTE, Fallback, WarmPool
from tests.scenarios.capacity.site import BOOT, group, template
from tests.unit.cli.support import nodetide


def ask(site, count=1):
    """As a scheduler does, up to the claim."""
    demand = {"template": {"templateId": "t", "machineCount": count}}
    request_id = site.hostfactory("requestMachines", demand)["requestId"]
    site.run(BOOT)
    site.hostfactory("getRequestStatus", {"requests": [{"requestId": request_id}]})
    site.run(5)
    return site.alive(request_id)


def give_back(site, machine):
    hosts = {"machines": [{"name": machine.name, "machineId": machine.id}]}
    return site.hostfactory("requestReturnMachines", hosts)["requestId"]


def test_a_paused_template_launches_nothing_and_says_why_until_it_is_resumed(site):
    site.offer(template("t", cap=9), template("u", cap=9))
    assert nodetide("pause", "t", "--reason", "bad image").code == 0
    held, free = site.admin.request("t", 2), site.admin.request("u", 1)
    site.run(5 * MINUTE)
    assert (len(site.launched(held)), len(site.launched(free))) == (0, 1)
    assert site.admin.status(held).message == 'the launches of template "t" are paused by ada@head: bad image'
    assert site.available() == {"t": 0, "u": 8}

    nodetide("resume", "t")
    assert site.outcome(held, within=60 + BOOT).state == "complete"


def test_a_request_that_outlasts_a_pause_ends_and_names_it(site):
    site.offer(template(request_timeout=5 * MINUTE))
    nodetide("pause")
    status = site.get("t", 1)
    assert "requestTimeout ran out: the launches of the stack are paused by ada@head" in status.message
    assert not site.launched()


def test_no_request_falls_back_to_a_paused_template(site):
    site.offer(template("t", fallback=Fallback(templates=("u",))), template("u", types=("large",)))
    site.cloud.sell_out("small")
    nodetide("pause", "u")
    site.admin.request("t", 1)
    site.run(5 * MINUTE)
    assert not site.launched()


def test_a_pause_stops_a_large_request_between_two_calls(site):
    site.offer(template())
    site.intercept = lambda order: nodetide("pause") and None
    site.admin.request("t", 3 * site.cloud.launch_rate.batch)
    site.run(3 * MINUTE)
    assert len(site.calls) == 1


def test_a_pause_stops_an_application_between_two_members(site):
    site.offer(template())
    site.intercept = lambda order: nodetide("pause") and None
    request_id = site.submit(group("worker", 3))
    site.run(3 * MINUTE)
    assert len(site.launched()) == 1
    site.intercept = lambda order: None
    nodetide("resume")
    site.reach(request_id, "running")


def test_a_pause_restarts_no_warm_machine(site):
    site.offer(template(warm_pool=WarmPool(max_count=1)))
    site.get("t", 1)
    site.give_back(site.alive())
    nodetide("pause")
    site.admin.request("t", 1)
    site.run(3 * MINUTE)
    assert site.states() == {"stopped": 1}


def test_an_agent_asks_for_nothing_while_launches_are_paused(agent_site):
    nodetide("pause")
    agent_site.submit(1, minutes=5)
    agent_site.wait(3)
    assert not agent_site.admin.requests()


def expired(site):
    site.admin.request("t", 1, ttl="3m")


def unclaimed(site):
    site.hostfactory("requestMachines", {"template": {"templateId": "t", "machineCount": 1}})


def broken(site):
    site.cloud.harm(ask(site)[0], MachineState.FAILED)


def stopped(site):
    site.cloud.harm(ask(site)[0], MachineState.STOPPING)


@pytest.mark.parametrize(
    ("trouble", "reason"),
    [(expired, "expired"), (unclaimed, "unclaimed"), (broken, "unhealthy"), (stopped, "stopped_outside")],
)
def test_our_own_endings_wait_for_the_resume(site, trouble, reason):
    site.offer(template(claim_timeout=4 * MINUTE))
    nodetide("pause", "--terminations")
    trouble(site)
    site.run(20 * MINUTE)
    (node,) = site.admin.nodes()
    assert site.alive() and node.reason is None
    assert (site.host.health.paused_terminations, site.host.health.blocked_claims) == (1, 0)
    lost = site.hostfactory("getReturnRequests", {"machines": []})["requests"]
    assert bool(lost) == (trouble is stopped)  # No job runs there, and the scheduler has to know.

    nodetide("resume", "--terminations")
    site.until(lambda: not site.alive(), within=4 * MINUTE)
    assert site.store.get(Node, node.id).reason == reason


def test_returns_and_cancels_go_through_a_pause(site):
    site.offer(template())
    nodetide("pause", "--terminations")
    give_back(site, ask(site)[0])
    site.admin.cancel(site.get("t", 1).id)
    site.until(lambda: not site.alive(), within=2 * BOOT)


def test_a_machine_that_was_marked_before_the_pause_is_spared_until_it_is_returned(site):
    site.offer(template())
    site.get("t", 1, ttl="3m")
    (machine,) = site.alive()
    machine.protected = True
    site.until(lambda: site.admin.nodes()[0].call_error)
    nodetide("pause", "t", "--terminations")
    machine.protected = False
    site.run(5 * MINUTE)
    assert machine.alive
    site.give_back([machine])
    assert not machine.alive


def test_a_stop_for_idleness_that_has_not_been_made_waits_for_the_resume(agent_site):
    agent_site.define(warm_pool=WarmPool(max_count=1))
    (machine,) = agent_site.working(1, minutes=2)
    agent_site.queues["terminations"].send = lambda bodies, delay=0: None  # So it is left to the timer.
    agent_site.wait_until(lambda: agent_site.node(machine).state == "stopped")
    nodetide("pause", "--terminations")
    agent_site.wait(5)
    assert machine.state == "running"
    nodetide("resume", "--terminations")
    agent_site.wait(3)
    assert machine.state == "stopped"


def test_a_vanished_machine_whose_host_was_dropped_waits_for_the_resume_when_it_shows_again(agent_site):
    (machine,) = agent_site.working(1, minutes=4)
    machine.shown_at = float("inf")
    agent_site.wait_until(lambda: agent_site.node(machine).host.dropped)
    assert agent_site.node(machine).reason == "vanished"
    nodetide("pause", "--terminations")
    machine.shown_at = 0
    agent_site.wait(5)
    assert (machine.alive, agent_site.node(machine).state) == (True, "claimed")
    nodetide("resume", "--terminations")
    agent_site.wait_until(lambda: not machine.alive)


def test_a_stop_for_idleness_waits_for_the_resume_though_the_scheduler_drops_the_host(agent_site):
    agent_site.define(warm_pool=WarmPool(max_count=1))
    (machine,) = agent_site.working(1, minutes=2)
    agent_site.queues["terminations"].send = lambda bodies, delay=0: None
    agent_site.wait_until(lambda: agent_site.node(machine).state == "stopped")
    nodetide("pause", "--terminations")
    agent_site.batch.remove(agent_site.host_of(machine), "by hand")
    agent_site.wait(5)
    assert machine.state == "running"


def test_slurm_s_suspend_stops_a_warm_machine_through_a_pause(slurm_site):
    slurm_site.define(warm_pool=WarmPool(max_count=1))
    nodetide("pause", "--terminations")
    (machine,) = slurm_site.working(1, minutes=2)
    slurm_site.wait_until(lambda: machine.state == "stopped")


def test_the_timer_spares_a_machine_that_was_kept_after_it_was_marked(site):
    site.offer(template())
    site.get("t", 1, ttl="3m")
    (machine,) = site.alive()
    site.queues["terminations"].send = lambda bodies, delay=0: None
    site.until(lambda: site.admin.nodes()[0].reason)
    nodetide("keep-alive", machine.id)
    site.run(5 * MINUTE)
    assert machine.alive
    nodetide("keep-alive", machine.id, "--off")
    site.until(lambda: not machine.alive, within=2 * MINUTE)


def test_a_machine_that_dies_during_a_pause_is_noted_and_frees_its_room(site):
    site.offer(template(cap=1))
    nodetide("pause", "--terminations")
    site.cloud.harm(ask(site)[0], MachineState.SHUTTING_DOWN)
    site.until(lambda: site.available() == {"t": 1})


def test_a_pause_keeps_idle_and_old_hosts_open(agent_site):
    agent_site.define(max_lifetime=10 * MINUTE)
    nodetide("pause", "--terminations")
    (machine,) = agent_site.working(1, minutes=2)
    agent_site.wait(15)
    assert (agent_site.node(machine).state, agent_site.host_of(machine).state) == ("claimed", "up")
    nodetide("resume", "--terminations")
    agent_site.wait_until(lambda: not machine.alive)


def test_a_kept_machine_outlives_its_time_to_live_until_it_is_unmarked(site):
    site.offer(template())
    site.get("t", 2, ttl="5m")
    kept, other = site.alive()
    assert nodetide("keep-alive", kept.name, "--json").json[0]["keep_alive"]
    site.run(10 * MINUTE)
    assert (kept.alive, other.alive, site.admin.nodes()[0].state) == (True, False, "claimed")
    nodetide("keep-alive", kept.id, "--off")
    site.until(lambda: not kept.alive, within=3 * MINUTE)


def test_a_kept_machine_that_its_scheduler_returns_runs_on_until_an_operator_returns_it(site):
    site.offer(template(warm_pool=WarmPool(max_count=1)))
    (machine,) = ask(site)
    nodetide("keep-alive", machine.id)
    return_id = give_back(site, machine)
    site.run(20 * MINUTE)
    assert (machine.state, site.admin.status(return_id).state) == ("running", "complete")
    assert (site.host.health.held_machines, site.host.health.stuck_terminations) == (1, 0)
    site.give_back([machine])
    assert not machine.alive


def test_scale_in_passes_a_kept_machine_over(agent_site):
    kept, other = agent_site.working(2, minutes=3)
    nodetide("keep-alive", kept.id)
    agent_site.wait(15)
    assert (kept.alive, other.alive) == (True, False)


def test_one_unknown_machine_leaves_all_unmarked(site):
    site.offer(template())
    result = nodetide("keep-alive", ask(site)[0].id, "nobody")
    assert (result.code, result.err) == (2, "error: nobody: not a machine of this stack\n")
    assert not site.admin.nodes()[0].keep_alive


def test_resuming_a_template_leaves_the_stack_s_pause_and_says_so(site):
    site.offer(template())
    assert nodetide("pause", "--json").json["changed"]
    site.run(1)
    assert not nodetide("pause", "--json").json["changed"]
    result = nodetide("resume", "t", "--json").json
    assert (result["changed"], [pause["template"] for pause in result["pauses"]]) == (False, [None])
    assert [nodetide(verb, "typo").code for verb in ("pause", "resume")] == [2, 2]
    assert nodetide("pause", "").code == 2


def test_every_action_is_in_the_history_with_who_did_it_also_once_archived(site):
    site.offer(template(history_retention=30 * MINUTE))
    request = site.get("t", 1)
    machine = request.nodes[0].machine_id
    lines = ("pause t --reason why", "resume t", f"keep-alive {machine}", f"keep-alive {machine} --off")
    for line in (*lines, f"cancel {request.id}"):
        assert nodetide(*line.split()).code == 0
        site.run(2)
    site.admin.return_machines([machine])
    site.host.ticking = {"archive"}
    site.run(25 * 60 * MINUTE)
    assert not site.store.list(Action)
    entries = [
        entry for entry in nodetide("history", "--json").json if entry["kind"] not in ("node", "attempt")
    ]
    done = [entry["state"] if entry["kind"] == "action" else entry["kind"] for entry in entries]
    assert done == ["push", "request", "pause", "resume", "keep_alive", "unmark", "cancel", "return"]
    assert {entry["by"] for entry in entries} == {"ada@head"}
