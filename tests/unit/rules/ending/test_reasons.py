import pytest

from nodetide.model.ending import Drain, EndClass, EndReason, Intent
from nodetide.rules.ending import reasons

TABLE = """
returned            asked     .        it was returned
cancelled           asked     .        its request was cancelled
rolled_back         asked     .        its application could not start whole
expired             limit     .        its time to live ran out
drain_timeout       limit     .        its jobs outlasted its drain
stray               limit     .        the scheduler no longer lists it
scheduler_lost      limit     .        the scheduler was silent
preempted           limit     .        another application needed its room
boot_timeout        failure   failed   it did not boot in time
boot_failed         failure   failed   its boot failed
queue_timeout       failure   failed   it never left the other site's queue
refused             failure   failed   the cloud refused it after all
unclaimed           failure   .        its scheduler never took it
host_lost           failure   failed   its scheduler lost touch with it
never_joined        failure   failed   its scheduler could never use it
unhealthy           failure   failed   it was broken
impaired            failure   failed   it failed the cloud's checks
stopped_outside     failure   failed   something other than nodetide stopped it
powered_off         failure   .        it powered itself off, as it does with no job and no controller
surplus             failure   .        no request had a use for it
scaled_in           planned   .        no job needed it
max_lifetime        planned   .        it reached maxLifetime
outdated            planned   .        it was outdated
retired             planned   .        an administrator retired it
warm_expired        planned   .        it was in the warm pool for too long
template_changed    planned   .        its template has changed
spot_reclaimed      deadline  failed   the cloud took it back
retired_by_cloud    deadline  failed   the cloud scheduled its retirement
wall_time           deadline  .        its wall time ran out
budget_spent        deadline  .        its budget was spent
over_cap        deadline  .        its schedule lowered maxNumber
terminated_outside  gone      failed   something other than nodetide terminated it
vanished            gone      failed   it vanished
never_booted        gone      failed   its job ended before it had booted
died                gone      failed   its job failed
exited              gone      .        its job ended
disowned            gone      .        this stack let go of it
"""
ROWS = {row[0]: row[1:] for row in (line.split(maxsplit=3) for line in TABLE.strip().splitlines())}


@pytest.mark.parametrize("reason", EndReason)
def test_each_reason_has_its_class_and_wording_and_only_our_own_decisions_wait_for_a_drain(reason):
    end_class, failed, wording = ROWS[reason]
    drain = Drain.FIRST if end_class in ("failure", "planned", "deadline") else Drain.NO
    assert reasons.intent(reason) == Intent(
        reason=reason, end_class=EndClass(end_class), drain=drain, detail=wording
    )
    assert reasons.is_failure(reason) is (failed == "failed")


def test_a_node_with_no_reason_has_not_failed():
    assert not reasons.is_failure(None)


def test_a_reason_with_no_meaning_is_named():
    with pytest.raises(AssertionError, match="bored"):
        reasons.meaning("bored")


def test_the_drain_follows_the_class_that_a_rule_gives():
    assert reasons.intent(EndReason.MAX_LIFETIME, end_class=EndClass.LIMIT).drain is Drain.NO
    assert reasons.intent(EndReason.PREEMPTED, end_class=EndClass.PLANNED).drain is Drain.FIRST


def test_what_a_rule_gives_is_kept():
    given = {
        "detail": "so",
        "end_class": EndClass.ASKED,
        "drain": Drain.IF_BUSY,
        "may_stop": True,
        "revocable": True,
    }
    assert reasons.intent(EndReason.SCALED_IN, **given) == Intent(reason=EndReason.SCALED_IN, **given)
