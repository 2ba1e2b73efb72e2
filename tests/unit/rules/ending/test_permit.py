import pytest

from nodetide.model.ending import Drain, EndClass, EndReason, Keeper
from nodetide.model.machine import MachineState, Market
from nodetide.model.node import Owner
from nodetide.model.node_parts import Activity
from nodetide.model.pause import Paused
from nodetide.model.pool import Brake, Pool
from nodetide.model.record import changed
from nodetide.model.template import Policy
from nodetide.rules.ending.permit import Answer, Decision, Guard, budget, is_braked, permit
from nodetide.rules.ending.reasons import intent
from tests.unit.rules.ending.support import (
    AGENT,
    LATCHED,
    PAUSE,
    SETTLED,
    SPENT,
    WARM,
    busy,
    draining,
    empty,
    host,
    lost,
    marked,
    warm,
)
from tests.unit.rules.records import NOW, ONE, T0, altered, booting, claimed, guards, ready

CLASSES = {
    "gone": intent(EndReason.TERMINATED_OUTSIDE),
    "asked": intent(EndReason.RETURNED, drain=Drain.FIRST),
    "forced": intent(EndReason.RETURNED),
    "limit": intent(EndReason.EXPIRED),
    "failure": intent(EndReason.SURPLUS),
    "planned": intent(EndReason.MAX_LIFETIME),
    "deadline": intent(EndReason.SPOT_RECLAIMED),
}
RETURN, IDLE = intent(EndReason.RETURNED, may_stop=True), intent(EndReason.SCALED_IN, may_stop=True)
# What each does to the node, and to the rest.
OBSTACLES = {
    "nothing": ({}, {}),
    "paused": ({}, {"pauses": [PAUSE]}),
    "kept-by-us": ({"kept_by": (Keeper.OPERATOR,)}, {}),
    "kept-by-cloud": ({"kept_by": (Keeper.CLOUD,)}, {}),
    "kept-by-scheduler": ({"kept_by": (Keeper.SCHEDULER,)}, {}),
    "cordoned-by-site": ({"kept_by": (Keeper.SITE,)}, {}),
    "adopted": ({"awaits_scheduler": True}, {}),
    "brake-latched": ({}, {"pool": LATCHED}),
    "budget-spent": ({}, {"pool": SPENT}),
    "agent-silent": ({}, {"agent": None}),
    "untagged": ({"untagged_since": NOW}, {}),
    "not-shown": ({"missing_since": NOW}, {}),
}
# A hold is shown as its guard.
WITH_A_JOB = """
                   gone    asked  forced      limit       failure     planned     deadline
nothing            RECORD  DRAIN  TERMINATE   TERMINATE   DRAIN       DRAIN       DRAIN
paused             RECORD  DRAIN  TERMINATE   PAUSE       PAUSE       PAUSE       DRAIN
kept-by-us         RECORD  DRAIN  KEEP_ALIVE  KEEP_ALIVE  KEEP_ALIVE  KEEP_ALIVE  DRAIN
kept-by-cloud      RECORD  DRAIN  KEEP_ALIVE  KEEP_ALIVE  KEEP_ALIVE  KEEP_ALIVE  DRAIN
kept-by-scheduler  RECORD  DRAIN  TERMINATE   KEEP_ALIVE  KEEP_ALIVE  KEEP_ALIVE  DRAIN
cordoned-by-site   RECORD  DRAIN  TERMINATE   KEEP_ALIVE  KEEP_ALIVE  KEEP_ALIVE  DRAIN
adopted            RECORD  DRAIN  TERMINATE   ADOPTION    ADOPTION    ADOPTION    DRAIN
brake-latched      RECORD  DRAIN  TERMINATE   TERMINATE   BRAKE       DRAIN       DRAIN
budget-spent       RECORD  DRAIN  TERMINATE   TERMINATE   DRAIN       BUDGET      DRAIN
agent-silent       RECORD  DRAIN  TERMINATE   TERMINATE   DRAIN       DRAIN       DRAIN
untagged           RECORD  DRAIN  OWNERSHIP   OWNERSHIP   DRAIN       DRAIN       DRAIN
not-shown          RECORD  DRAIN  OWNERSHIP   OWNERSHIP   DRAIN       DRAIN       DRAIN
"""
SHOWN_EMPTY = """
                   gone    asked       forced      limit       failure     planned     deadline
nothing            RECORD  TERMINATE   TERMINATE   TERMINATE   TERMINATE   TERMINATE   TERMINATE
paused             RECORD  TERMINATE   TERMINATE   PAUSE       PAUSE       PAUSE       PAUSE
kept-by-us         RECORD  KEEP_ALIVE  KEEP_ALIVE  KEEP_ALIVE  KEEP_ALIVE  KEEP_ALIVE  KEEP_ALIVE
kept-by-cloud      RECORD  KEEP_ALIVE  KEEP_ALIVE  KEEP_ALIVE  KEEP_ALIVE  KEEP_ALIVE  KEEP_ALIVE
kept-by-scheduler  RECORD  TERMINATE   TERMINATE   KEEP_ALIVE  KEEP_ALIVE  KEEP_ALIVE  KEEP_ALIVE
cordoned-by-site   RECORD  TERMINATE   TERMINATE   KEEP_ALIVE  KEEP_ALIVE  KEEP_ALIVE  KEEP_ALIVE
adopted            RECORD  TERMINATE   TERMINATE   ADOPTION    ADOPTION    ADOPTION    ADOPTION
brake-latched      RECORD  TERMINATE   TERMINATE   TERMINATE   TERMINATE   TERMINATE   TERMINATE
budget-spent       RECORD  TERMINATE   TERMINATE   TERMINATE   TERMINATE   TERMINATE   TERMINATE
agent-silent       RECORD  DRAIN       TERMINATE   TERMINATE   DRAIN       DRAIN       DRAIN
untagged           RECORD  OWNERSHIP   OWNERSHIP   OWNERSHIP   OWNERSHIP   OWNERSHIP   OWNERSHIP
not-shown          RECORD  OWNERSHIP   OWNERSHIP   OWNERSHIP   OWNERSHIP   OWNERSHIP   OWNERSHIP
"""


def ask(node, why, **given):
    return permit(node, why, guards(**{"agent": AGENT, **given}))


def answer(node, why, **given):
    decision = ask(node, why, **given)
    assert (decision.answer is Answer.HOLD) == (decision.guard is not None) == bool(decision.why)
    return decision.guard or decision.answer


def rows(node, table):
    columns, *lines = (line.split() for line in table.strip().splitlines())
    for obstacle, *cells in lines:
        expected = dict(zip(columns, cells, strict=True))
        yield pytest.param(node, obstacle, expected, id=f"{node.host.activity}, {obstacle}")


@pytest.mark.parametrize(
    ("node", "obstacle", "expected"), [*rows(busy(), WITH_A_JOB), *rows(empty(), SHOWN_EMPTY)]
)
def test_each_class_against_each_guard(node, obstacle, expected):
    facts, given = OBSTACLES[obstacle]
    assert {
        name: answer(altered(node, **facts), why, **given).name for name, why in CLASSES.items()
    } == expected


@pytest.mark.parametrize(
    ("node", "reason", "given", "why", "marks"),
    [
        (busy(), "expired", {"pauses": [PAUSE]}, "the terminations of the stack are paused by ada", False),
        (busy(kept_by=(Keeper.OPERATOR,)), "expired", {}, "it is marked keep-alive", False),
        (busy(kept_by=(Keeper.CLOUD,)), "returned", {}, "it is marked keep-alive in the cloud", True),
        (busy(), "unhealthy", {"pool": LATCHED}, 'the brake of template "small" holds', False),
        (busy(), "max_lifetime", {"pool": SPENT}, "disruptionBudget allows only 1 to drain at once", False),
        (busy(), "host_lost", {}, "HTCondor shows a host that may be it, and may have a job", False),
        (lost(), "host_lost", {"agent": None}, "the HTCondor agent is silent", False),
        (claimed(owner=Owner.API), "unhealthy", {}, "it runs again, and nobody can drain it", False),
        (
            claimed(awaits_scheduler=True),
            "stray",
            {},
            "it was adopted, and its scheduler has yet to report it",
            False,
        ),
        (claimed(keep_until=NOW + 1), "returned", {}, "failedNodes is keep", True),
        (claimed(untagged_since=NOW), "returned", {}, "it lacks this stack's tag", True),
        (claimed(missing_since=NOW), "returned", {}, "the cloud does not show it", True),
    ],
)
def test_a_hold_says_why_and_whether_only_the_call_waits(node, reason, given, why, marks):
    decision = ask(node, intent(EndReason(reason)), **given)
    assert (decision.answer, decision.why, decision.marks) == (Answer.HOLD, why, marks)
    assert decision.guard in Guard


def test_a_pause_holds_only_the_terminations_of_its_own_template():
    def under(**fields):
        return answer(claimed(), CLASSES["limit"], pauses=[changed(PAUSE, **fields)])

    assert under(template="small") is Guard.PAUSE
    assert under(template="large") is under(what=Paused.LAUNCHES) is Answer.TERMINATE


def test_under_a_pause_only_a_surplus_machine_that_cannot_be_working_is_marked():
    def marks(node, reason):
        return ask(node, intent(reason), pauses=[PAUSE]).marks

    assert marks(booting(), EndReason.SURPLUS)
    assert not marks(busy(), EndReason.SURPLUS) and not marks(booting(), EndReason.BOOT_TIMEOUT)


@pytest.mark.parametrize(
    ("node", "marks"),
    [
        (booting(), True),
        (ready(), True),
        (ready(owner=Owner.HTCONDOR), False),
        (empty(), False),
        (warm(), False),
    ],
)
def test_a_kept_machine_is_marked_only_if_nobody_has_had_it_or_could_have(node, marks):
    decision = ask(altered(node, kept_by=(Keeper.CLOUD,)), intent(EndReason.BOOT_TIMEOUT))
    assert (decision.guard, decision.marks) == (Guard.KEEP_ALIVE, marks)


def test_our_mark_holds_a_return_whoever_else_has_marked_the_machine():
    node = empty(kept_by=(Keeper.OPERATOR, Keeper.SCHEDULER))
    assert ask(node, RETURN) == Decision(Answer.HOLD, Guard.KEEP_ALIVE, "it is marked keep-alive", True)


def test_a_machine_is_kept_for_debugging_until_its_time():
    node = marked(booting(), intent(EndReason.BOOT_TIMEOUT), keep_until=NOW + 1)
    assert answer(node, node.exit.intent) is Guard.DEBUGGING
    assert answer(node, node.exit.intent, now=NOW + 1) is Answer.TERMINATE


@pytest.mark.parametrize(
    ("node", "reason"),
    [
        (claimed(), EndReason.VANISHED),
        (claimed(), EndReason.STRAY),
        (claimed(machine_state=MachineState.STOPPED, down_since=SETTLED), EndReason.STOPPED_OUTSIDE),
        (claimed(machine_state=MachineState.FAILED, down_since=SETTLED), EndReason.UNHEALTHY),
        (lost(), EndReason.HOST_LOST),
    ],
)
def test_the_brake_holds_our_judgement_of_a_machine_in_use(node, reason):
    assert answer(node, intent(reason)) in (Answer.RECORD, Answer.TERMINATE)
    assert answer(node, intent(reason), pool=LATCHED) is Guard.BRAKE
    assert is_braked(node, intent(reason), guards(agent=AGENT, pauses=[PAUSE]))


@pytest.mark.parametrize("reason", [EndReason.BOOT_TIMEOUT, EndReason.UNHEALTHY, EndReason.VANISHED])
def test_the_brake_leaves_no_bad_image_billing(reason):
    assert answer(booting(), intent(reason), pool=LATCHED) in (Answer.RECORD, Answer.TERMINATE)
    assert not is_braked(booting(), intent(reason), guards())


def test_the_brake_lets_the_fifth_through_and_not_the_sixth():
    def after_so_many(count):
        return answer(
            lost(), intent(EndReason.HOST_LOST), pool=Pool(id="small", brake=Brake(endings=((NOW, count),)))
        )

    assert (after_so_many(4), after_so_many(5)) == (Answer.TERMINATE, Guard.BRAKE)


def test_a_machine_is_a_suspect_while_the_brake_is_waived_too_and_not_while_it_is_kept():
    waived = guards(agent=AGENT, pool=Pool(id="small", brake=Brake(waived_until=NOW + 1)))
    assert is_braked(lost(), intent(EndReason.HOST_LOST), waived)
    assert not is_braked(lost(kept_by=(Keeper.SCHEDULER,)), intent(EndReason.HOST_LOST), waived)


@pytest.mark.parametrize("reason", [EndReason.UNCLAIMED, EndReason.NEVER_JOINED, EndReason.HOST_LOST])
def test_a_host_that_is_there_refutes_its_absence_and_is_neither_drained_nor_a_suspect(reason):
    assert answer(busy(), intent(reason), pool=LATCHED) is Guard.JOB
    assert answer(lost(), intent(reason), agent=None) is Guard.AGENT


def test_a_host_that_comes_back_between_the_mark_and_the_call_is_drained():
    node = marked(busy(), intent(EndReason.HOST_LOST))
    assert answer(node, node.exit.intent, pool=LATCHED) is Answer.DRAIN


def test_a_host_whose_claim_comes_after_the_mark_waits_for_its_return_and_not_for_an_agent():
    unclaimed = intent(EndReason.UNCLAIMED)
    for node in (marked(claimed(), unclaimed), draining(claimed(), unclaimed)):
        assert answer(node, unclaimed, agent=None) is Answer.DRAIN


def test_the_command_line_s_machine_that_runs_again_is_left_to_its_job():
    assert answer(claimed(owner=Owner.API), intent(EndReason.STOPPED_OUTSIDE)) is Guard.JOB


@pytest.mark.parametrize(
    ("facts", "policy"), [({"expires_at": NOW}, Policy()), ({}, Policy(max_lifetime=NOW - T0))]
)
def test_a_marked_machine_that_runs_again_and_cannot_be_drained_still_ends_at_its_limit(facts, policy):
    why, node = intent(EndReason.STOPPED_OUTSIDE), claimed(owner=Owner.API, **facts)
    assert answer(marked(node, why), why, policy=policy) is Guard.JOB
    assert answer(marked(node, why), why, policy=policy, now=NOW + 1) is Answer.TERMINATE
    assert answer(node, why, policy=policy, now=NOW + 1) is Guard.JOB  # The limit's own intent ends this one.
    assert answer(marked(busy(**facts), why), why, policy=policy, now=NOW + 1) is Answer.DRAIN


def test_only_a_failure_or_a_return_takes_a_long_absence_for_an_empty_host():
    ended = {name for name, why in CLASSES.items() if answer(lost(), why) is Answer.TERMINATE}
    assert ended == {"asked", "forced", "limit", "failure"}


@pytest.mark.parametrize(
    ("reason", "activity", "agent", "expected"),
    [
        (EndReason.RETURNED, Activity.BUSY, AGENT, Answer.DRAIN),
        (EndReason.RETURNED, Activity.OPEN, AGENT, Answer.TERMINATE),
        (EndReason.RETURNED, Activity.BUSY, None, Answer.TERMINATE),
        (EndReason.SCHEDULER_LOST, Activity.BUSY, None, Answer.DRAIN),
        (EndReason.SCHEDULER_LOST, Activity.OPEN, None, Answer.TERMINATE),
    ],
)
def test_a_job_that_was_last_seen_yields_only_to_its_owner_s_newer_word(reason, activity, agent, expected):
    assert answer(host(activity), intent(reason, drain=Drain.IF_BUSY), agent=agent) is expected


@pytest.mark.parametrize(
    ("node", "expected"),
    [
        (busy(), Guard.BUDGET),
        (claimed(), Guard.BUDGET),
        (host(Activity.OPEN), Answer.DRAIN),
        (draining(busy(), IDLE), Answer.DRAIN),
    ],
    ids=["busy", "its jobs cannot be seen", "idle", "draining already"],
)
def test_the_budget_holds_only_the_start_of_a_drain_that_may_disrupt_work(node, expected):
    assert answer(node, CLASSES["planned"], pool=SPENT) is expected


@pytest.mark.parametrize(
    ("given", "machines", "stopped", "most"),
    [
        ("10%", 9, 0, 1),
        ("10%", 29, 0, 2),
        ("10%", 30, 0, 3),
        ("10%", 30, 1, 2),
        ("2.5%", 200, 0, 5),
        (7, 1, 0, 7),
        (0, 9, 0, 0),
    ],
)
def test_the_budget_is_a_number_or_a_share_of_the_running_machines(given, machines, stopped, most):
    pool = Pool(id="small", used=ONE * machines, warm=ONE * stopped)
    assert budget(pool, Policy(disruption_budget=given)) == most


def test_a_sound_machine_stays_warm_while_its_template_has_a_place_for_it():
    assert answer(claimed(), RETURN, policy=WARM) is Answer.STOP
    assert answer(draining(empty(), IDLE), IDLE, policy=WARM) is Answer.STOP
    assert answer(claimed(), RETURN, policy=WARM, pool=Pool(id="small", warm=ONE)) is Answer.TERMINATE
    assert answer(claimed(), RETURN, policy=WARM, template=None) is Answer.TERMINATE
    assert answer(claimed(), RETURN) is answer(claimed(), CLASSES["forced"], policy=WARM) is Answer.TERMINATE


@pytest.mark.parametrize(
    "node",
    [
        claimed(market=Market.SPOT),
        claimed(revision="r0"),
        claimed(machine_state=MachineState.FAILED),
        claimed(expires_at=NOW + 3600),
        claimed(member="web-0"),
        lost(),
        draining(claimed(), CLASSES["planned"]),
        booting(),
        ready(),
    ],
    ids=["spot", "outdated", "broken", "ttl", "member", "lost", "retired", "booting", "unclaimed"],
)
def test_a_machine_that_is_unfit_for_another_user_never_goes_warm(node):
    assert answer(node, RETURN, policy=WARM) is Answer.TERMINATE


def test_a_machine_in_the_warm_pool_keeps_its_place_until_an_intent_evicts_it():
    full = Pool(id="small", warm=ONE)
    assert answer(warm(), RETURN, policy=WARM, pool=full) is Answer.STOP
    evicted = intent(EndReason.PREEMPTED, end_class=EndClass.PLANNED)
    assert answer(warm(), evicted, policy=WARM) is Answer.TERMINATE
