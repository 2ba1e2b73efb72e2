"""The simulator can fail. Each safeguard is taken away from outside, and some seed must catch that."""

from dataclasses import replace
from functools import partial

import pytest

from nodetide import commands
from nodetide.model.machine import Launched
from nodetide.model.node import Owner
from nodetide.model.node_parts import Activity
from nodetide.model.pool import Cluster, Pool
from nodetide.model.record import changed
from nodetide.model.request import Attempt
from nodetide.model.template import Template
from nodetide.rules.applications import lifecycle
from nodetide.rules.demand import spares
from nodetide.rules.demand.agents import cordons, joins, leadership, waste
from nodetide.rules.demand.asks import host_lists
from nodetide.rules.demand.powers import idling
from nodetide.rules.demand.watches import stalls
from nodetide.rules.ending import outdated, pending, permit, retirements, rollouts, schedules
from nodetide.rules.launch import attempts, choices, defects, fabrics
from nodetide.rules.lifecycle import images, observations
from nodetide.schedulers.hostfactory import calls
from nodetide.workflows.announcing import Announcer
from nodetide.workflows.archive import mover
from nodetide.workflows.reconcile import reports
from nodetide.workflows.terminate import batches
from tests.simulation.jobs.slurm import PowerSaving
from tests.simulation.scenario import Scenario, has_agent
from tests.simulation.seeds import simulate

pytestmark = pytest.mark.slow

MOST_SEEDS = 400


class Like:
    """A port with some of its methods replaced."""

    def __init__(self, port, **methods):
        self._port = port
        vars(self).update(methods)

    def __getattr__(self, name):
        return getattr(self._port, name)


def caught(promises, take_away, rates=None, seeds=range(MOST_SEEDS)):
    """Whether a seed breaks one of these promises without the safeguard, and keeps them all with it."""

    def play(seed, sabotage):
        def on_a_busy_site(world):
            world.load = 2
            sabotage(world)

        return simulate(seed, rates, sabotage=on_a_busy_site).violation

    for seed in seeds:
        with pytest.MonkeyPatch.context() as patch:
            violation = play(seed, partial(take_away, patch=patch))
        if violation and violation.startswith(promises):
            return play(seed, lambda world: None) is None
    return False


def seeds_with(feature, scheduler, rates):
    for seed in filter(has_agent, range(4 * MOST_SEEDS)):
        with Scenario(seed, rates) as world:
            has_both = feature in world.features and scheduler in world.clusters
        if has_both:
            yield seed


def test_storing_the_attempt_only_after_the_call_is_caught():
    def take_away(world, patch):
        def adapt(ctx):
            held_back = []

            def write(put=(), delete=()):
                if any(isinstance(r, Attempt) and not r.version and not r.restart for r in put):
                    held_back.append(put)
                else:
                    ctx.store.write(put, delete)

            def launch(parameters):
                try:
                    return world.provider.launch(parameters)
                finally:
                    while held_back:
                        ctx.store.write(held_back.pop())

            provider = Like(world.provider, launch=launch)
            return replace(ctx, store=Like(ctx.store, write=write), provider=lambda name: provider)

        world.host.adapt = adapt

    assert caught(("P1", "P2"), take_away, {"dies after a call": 0.01})


def test_a_new_token_for_each_call_is_caught():
    def take_away(world, patch):
        launch = world.cloud.launch
        world.cloud.launch = lambda parameters: launch({**parameters, "token": world.token()})

    assert caught("P2", take_away, {"reply lost": 0.01, "shown slowly": 1})


def test_a_cap_that_is_not_written_atomically_is_caught():
    def take_away(world, patch):
        write = world.store.write

        def last_writer_wins(record):
            stored = isinstance(record, Pool | Cluster) and world.store.get(type(record), record.id)
            return changed(record, version=stored.version) if stored else record

        world.store.write = lambda put=(), delete=(): write([last_writer_wins(r) for r in put], delete)

    assert caught("P4: the cap", take_away, {"stalls": 0.05})


def test_retiring_beyond_the_disruption_budget_is_caught():
    def take_away(world, patch):
        patch.setattr(permit, "budget", lambda *_: 1000)

    assert caught("budget", take_away, {"new image": 0.3})


def test_a_rollout_with_no_gate_is_caught():
    def take_away(world, patch):
        patch.setattr(rollouts, "why_shut", lambda *_: "")

    assert caught("gate", take_away, {"new image": 0.2, "new image is bad": 1})


def test_taking_any_other_revision_for_outdated_is_caught():
    def take_away(world, patch):
        def why(node, template, pool):
            return "it differs" if template and node.purpose.revision != template.revision else ""

        patch.setattr(outdated, "why", why)

    assert caught("P3", take_away, {"operator edits a template": 0.5})


def test_a_retirement_that_never_begins_is_caught():
    def take_away(world, patch):
        patch.setattr(retirements, "wanted", lambda *_: None)

    assert caught("P5", take_away, {"new image": 0.3})


def test_a_rollback_that_spares_no_machine_is_caught():
    def take_away(world, patch):
        def moved(old, revision, found, real=images.moved):
            return changed(real(old, revision, found), former=(*old.former, *({*old.current} - {*found})))

        patch.setattr(images, "moved", moved)

    assert caught("P3", take_away, {"new image": 0.3, "rollback": 1})


def test_having_no_claim_timeout_is_caught():
    def take_away(world, patch):
        patch.setattr(pending, "reviewed", lambda node, *_: node)

    assert caught("P1", take_away, {"scheduler stops asking": 1})


def test_believing_absence_without_settle_time_is_caught():
    def take_away(world, patch):
        for module in (observations, attempts):
            patch.setattr(module, "lasted", lambda *_: True)

    assert caught(("P2", "P3", "P4"), take_away, {"cloud goes blind": 1})


def test_having_no_ownership_check_is_caught():
    def take_away(world, patch):
        describe = world.cloud.describe
        world.cloud.describe = lambda *ids: [changed(m, ours=True, original=None) for m in describe(*ids)]

    assert caught("P3", take_away, {"stranger's machine": 1})


def test_taking_a_copy_for_our_own_machine_is_caught():
    def take_away(world, patch):
        patch.setattr(attempts, "is_copy", lambda *_: False)

    assert caught("P3", take_away, {"tags copied": 0.5})


def test_not_asking_the_permit_again_before_the_call_is_caught():
    def take_away(world, patch):
        patch.setattr(batches, "_is_held", lambda *_: False)
        patch.setattr(batches, "_permitted", lambda ctx, templates, provider, batch, call: list(batch))

    rates = {"cannot be terminated": 1, "machine stops": 0.5, "machine comes back": 1}
    assert caught("P3", take_away, rates, seeds=filter(has_agent, range(4 * MOST_SEEDS)))


def test_not_reading_whose_a_machine_is_before_the_call_is_caught():
    def untag_at_the_last_moment(world, is_believed):
        clear_out, describe = world._clear_out, world.cloud.describe

        def untag_and_clear_out():
            for machine in [m for m in world.cloud.machines.values() if m.alive][:1]:
                machine.ours = False
                machine.story.append((world.kernel.time, changed(machine.story[-1][1], ours=False, tags={})))
            clear_out()

        world._clear_out = untag_and_clear_out
        if not is_believed:
            world.cloud.describe = lambda *ids: [changed(machine, ours=True) for machine in describe(*ids)]

    def is_ended(seed, is_believed):
        outcome = simulate(seed, {}, sabotage=partial(untag_at_the_last_moment, is_believed=is_believed))
        return "is a stranger's, and was terminated" in (outcome.violation or "")

    assert not is_ended(next(seed for seed in range(MOST_SEEDS) if is_ended(seed, False)), True)


def test_deleting_before_archiving_is_caught():
    def take_away(world, patch):
        put, delete = mover._put, mover._delete

        def delete_first(ctx, items, blocked):
            moved = delete(ctx, items, blocked)
            put(ctx, items)
            return moved

        patch.setattr(mover, "_put", lambda ctx, items: None)
        patch.setattr(mover, "_delete", delete_first)

    assert caught("P6", take_away, {})


def test_printing_succeed_before_the_claim_is_stored_is_caught():
    def take_away(world, patch):
        patch.setattr(calls, "_stored_claims", lambda client, waiting: waiting)

    assert caught("P3", take_away, {"claim overtaken": 1})


def test_not_waiting_for_a_call_in_that_is_in_the_queue_is_caught():
    def take_away(world, patch):
        patch.setattr(reports, "confirm_silence", lambda ctx, templates, nodes, watch: nodes)

    assert caught("P3", take_away, {"events queue stuck": 1})


def test_waiting_for_an_empty_events_queue_is_caught():
    def take_away(world, patch):
        confirm = reports.confirm_silence
        patch.setattr(
            reports,
            "confirm_silence",
            lambda *given: [] if world.queues["events"].backlog() else confirm(*given),
        )

    assert caught(("P1", "P5"), take_away, {"events queue never empty": 1, "scheduler stops asking": 1})


def test_not_comparing_the_scheduler_s_lists_is_caught():
    def take_away(world, patch):
        patch.setattr(host_lists, "left_out", lambda part, known: [])

    assert caught("P1", take_away, {"scheduler forgets a host": 1})


def test_taking_a_listed_host_for_a_stray_is_caught():
    def take_away(world, patch):
        compare = host_lists.compare
        patch.setattr(host_lists, "compare", lambda hosts, *rest: compare(hosts[1:], *rest))

    assert caught("P3", take_away, {})


def test_ending_a_drained_machine_on_a_report_older_than_its_drain_is_caught():
    def take_away(world, patch):
        def trusting(node, host):
            return node.with_host(activity=Activity.DRAINED) if host and not host.busy_cores else node

        patch.setattr(cordons, "confirmed", trusting)

    rates = {"message late": 0.5, "agent goes down": 0.2}
    assert caught("P3", take_away, rates, seeds=filter(has_agent, range(4 * MOST_SEEDS)))


@pytest.mark.parametrize(
    ("name", "value", "fault"),
    [
        ("LOOKS", 10**6, "job never starts"),
        ("THRESHOLD", 10**6, "job never starts"),
        ("_has_waited_enough", lambda stall, looks, waited, template: waited > 90, "negotiator down"),
    ],
    ids=["never passing a host over", "never blocking a template", "not waiting for the negotiator"],
)
def test_misjudging_jobs_that_do_not_start_is_caught(name, value, fault):
    def take_away(world, patch):
        patch.setattr(stalls, name, value)

    assert caught("P7", take_away, {fault: 0.5}, seeds=filter(has_agent, range(MOST_SEEDS)))


@pytest.mark.parametrize("fault", ["image never joins", "image is rejected"])
def test_buying_machines_that_never_join_again_and_again_is_caught(fault):
    def take_away(world, patch):
        patch.setattr(joins, "judged", lambda before, after, agent: after)

    assert caught("P7", take_away, {fault: 1}, seeds=filter(has_agent, range(MOST_SEEDS)))


def test_a_host_that_bills_with_no_work_and_no_alarm_is_caught():
    def take_away(world, patch):
        patch.setattr(waste, "wasted", lambda *_: [])

    rates = {"job never leaves its host": 0.5}
    assert caught("P7", take_away, rates, seeds=filter(has_agent, range(MOST_SEEDS)))


def test_leaving_idle_machines_to_a_partition_with_no_suspend_time_is_caught():
    def take_away(world, patch):
        patch.setattr(idling, "left_up", lambda *_: [])

    assert caught(("P1", "P5", "P7"), take_away, {}, seeds=filter(has_agent, range(MOST_SEEDS)))


def test_failing_a_node_under_a_job_that_may_not_be_requeued_is_caught():
    def take_away(world, patch):
        patch.setattr(PowerSaving, "shields", False)

    assert caught("P4", take_away, {"sold out": 1}, seeds=filter(has_agent, range(4 * MOST_SEEDS)))


def test_never_giving_closed_names_back_is_caught():
    def take_away(world, patch):
        patch.setattr(PowerSaving, "open", lambda self, names: None)

    assert caught("P5", take_away, {"sold out": 1}, seeds=filter(has_agent, range(4 * MOST_SEEDS)))


@pytest.mark.parametrize("safeguard", ["the fence", "the wait after a take-over"])
def test_a_deposed_agent_that_reopens_a_drained_host_is_caught(safeguard):
    def take_away(world, patch):
        if safeguard == "the fence":
            patch.setattr(commands, "pass_fence", lambda: None)
        else:
            patch.setattr(leadership, "is_sole", lambda *_: True)

    stall = "agent stalls in a task" if safeguard == "the fence" else "agent stalls in a command"
    rates = {stall: 0.2}
    assert caught("P3", take_away, rates, seeds=seeds_with("standby agent", Owner.HPCPACK, rates))


def test_launching_a_scheduler_s_next_machines_in_another_zone_is_caught():
    def take_away(world, patch):
        patch.setattr(fabrics, "may_have_home", lambda *_: False)

    rates = {"sold out": 1}
    assert caught("one zone", take_away, rates, seeds=seeds_with("one zone", Owner.SLURM, rates))


def test_topping_up_in_another_zone_is_caught():
    def take_away(world, patch):
        patch.setattr(choices, "fabric_in_use", lambda attempts: "")

    assert caught("one zone", take_away, {"sold out": 1, "sold out late": 0.3, "partial launch": 0.5})


def test_failing_an_application_for_a_late_shortage_is_caught():
    def take_away(world, patch):
        patch.setattr(lifecycle, "was_refused", lambda node: False)

    assert caught("choices", take_away, {"sold out late": 0.5})


def test_giving_up_at_the_first_bad_choice_is_caught():
    def take_away(world, patch):
        patch.setattr(choices, "blamed", lambda refusal, offered: offered)

    assert caught("choices", take_away, {"type withdrawn": 0.3, "partial launch": 0.5})


def test_never_offering_a_mended_template_again_is_caught():
    def take_away(world, patch):
        patch.setattr(defects, "is_recheck_due", lambda *_: False)

    assert caught("P5", take_away, {"image deregistered": 0.5})


def test_launching_nothing_is_caught():
    def take_away(world, patch):
        world.cloud.launch = lambda parameters: Launched()

    assert caught("service", take_away, {})


def test_admission_that_ignores_a_window_s_cap_is_caught():
    def take_away(world, patch):
        patch.setattr(Template, "cap_at", lambda template, now: template.max_units)

    assert caught("P4: the cap", take_away)


def test_hosts_that_stay_open_beyond_a_window_s_cap_are_caught():
    def take_away(world, patch):
        patch.setattr(schedules, "reviewed", lambda *_: [])

    rates = {"job never starts": 1e-9}  # A site with no faults at all gets no window with a cap.
    assert caught("P4", take_away, rates, seeds_with("schedules", Owner.HTCONDOR, rates))


def test_hosts_that_stay_open_beyond_a_window_s_cap_are_caught_while_faults_strike():
    def take_away(world, patch):
        reviewed = schedules.reviewed

        def in_the_calm_only(*given):
            return [] if world.busy and world.faults.struck.total() else reviewed(*given)

        patch.setattr(schedules, "reviewed", in_the_calm_only)

    rates = {"message doubled": 0.1, "throttled": 0.005}
    assert caught("P4", take_away, rates, seeds_with("schedules", Owner.HTCONDOR, rates))


def test_more_spares_than_were_asked_for_are_caught():
    def take_away(world, patch):
        wanted = spares.wanted
        patch.setattr(spares, "wanted", lambda *given: changed(one := wanted(*given), wanted=2 * one.wanted))

    assert caught(("P1", "P7"), take_away, seeds=seeds_with("spares", Owner.HTCONDOR, None))


def test_a_change_with_no_notice_is_caught():
    def take_away(world, patch):
        patch.setattr(Announcer, "announce", lambda self, records: None)

    assert caught(("copies",), take_away, {}, seeds_with("copies", Owner.SLURM, {}))
