"""Every condition under which nodetide ends a machine. permit.py has the safeguards that each must pass."""

from typing import NamedTuple, assert_never

from nodetide.model.ending import Drain, EndClass, EndReason, Intent

GONE, ASKED, LIMIT = EndClass.GONE, EndClass.ASKED, EndClass.LIMIT
FAILURE, PLANNED, DEADLINE = EndClass.FAILURE, EndClass.PLANNED, EndClass.DEADLINE


class Meaning(NamedTuple):
    end_class: EndClass  # The usual one. The comments below say where a rule gives another.
    wording: str  # It follows "because".
    is_failure: bool = False  # The machine let us down, as opposed to our having no more use for it.


def meaning(reason: EndReason) -> Meaning:
    match reason:
        # Its owner or an administrator returned this boot of it, or its scheduler powered its name down.
        case EndReason.RETURNED:
            return Meaning(ASKED, "it was returned")
        # Its request was cancelled, and no scheduler has it or could have it.
        case EndReason.CANCELLED:
            return Meaning(ASKED, "its request was cancelled")
        # Its application has ended or starts afresh, or its all-or-nothing request fell short.
        case EndReason.ROLLED_BACK:
            return Meaning(ASKED, "its application could not start whole")

        # Its request's --ttl ran out.
        case EndReason.EXPIRED:
            return Meaning(LIMIT, "its time to live ran out")
        # It has been draining for drainTimeout.
        case EndReason.DRAIN_TIMEOUT:
            return Meaning(LIMIT, "its jobs outlasted its drain")
        # strayNodes is terminate, and the scheduler's lists have left it out for claimTimeout.
        case EndReason.STRAY:
            return Meaning(LIMIT, "the scheduler no longer lists it")
        # Its own scheduler has been silent for schedulerLostTimeout, and no agent last saw a job on it.
        case EndReason.SCHEDULER_LOST:
            return Meaning(LIMIT, "the scheduler was silent")
        # It is a preemptible member, and an application needs its headroom. Planned, for a warm machine.
        case EndReason.PREEMPTED:
            return Meaning(LIMIT, "another application needed its room")

        # It was not running with an address within bootTimeout, or it ran and no call-in is on its way.
        case EndReason.BOOT_TIMEOUT:
            return Meaning(FAILURE, "it did not boot in time", True)
        # It is off, and was never usable or its console shows a failed step. Gone, where the cloud ends it.
        case EndReason.BOOT_FAILED:
            return Meaning(FAILURE, "its boot failed", True)
        # It has waited in another site's queue for siteQueueTimeout.
        case EndReason.QUEUE_TIMEOUT:
            return Meaning(FAILURE, "it never left the other site's queue", True)
        # The cloud accepted its launch, and then refused it.
        case EndReason.REFUSED:
            return Meaning(FAILURE, "the cloud refused it after all", True)
        # Its scheduler did not claim it, or its host did not join, within claimTimeout.
        case EndReason.UNCLAIMED:
            return Meaning(FAILURE, "its scheduler never took it")
        # Its host has never been able to take a job: for rejoinTimeout, or the scheduler has rejected it.
        case EndReason.NEVER_JOINED:
            return Meaning(FAILURE, "its scheduler could never use it", True)
        # Reports have shown its host missing or dead for rejoinTimeout.
        case EndReason.HOST_LOST:
            return Meaning(FAILURE, "its scheduler lost touch with it", True)
        # The cloud has shown it broken for settleTime, or starting again for bootTimeout.
        case EndReason.UNHEALTHY:
            return Meaning(FAILURE, "it was broken", True)
        # It runs, and has failed one of the cloud's checks for settleTime.
        case EndReason.IMPAIRED:
            return Meaning(FAILURE, "it failed the cloud's checks", True)
        # The cloud has shown it stopped for settleTime, and we did not stop it.
        case EndReason.STOPPED_OUTSIDE:
            return Meaning(FAILURE, "something other than nodetide stopped it", True)
        # It has been off for settleTime, by its watchdog's doing. Gone, where the cloud ends such a machine.
        case EndReason.POWERED_OFF:
            return Meaning(FAILURE, "it powered itself off, as it does with no job and no controller")
        # One of our launch calls made it, and it appeared only after that attempt had been given up.
        case EndReason.SURPLUS:
            return Meaning(FAILURE, "no request had a use for it")

        # No waiting job needs it, and it is booting, or idle for idleTimeout, or surplus under drainBusy.
        case EndReason.SCALED_IN:
            return Meaning(PLANNED, "no job needed it")
        # It was launched maxLifetime ago. A limit for the command line's machines, which cannot be drained.
        case EndReason.MAX_LIFETIME:
            return Meaning(PLANNED, "it reached maxLifetime")
        # Its template would no longer launch it, and policy.outdated or an administrator wants it replaced.
        case EndReason.OUTDATED:
            return Meaning(PLANNED, "it was outdated")
        # An administrator named it in `retire`.
        case EndReason.RETIRED:
            return Meaning(PLANNED, "an administrator retired it")
        # It has been in the warm pool for maxAge.
        case EndReason.WARM_EXPIRED:
            return Meaning(PLANNED, "it was in the warm pool for too long")
        # It is in the warm pool, and is outdated, or its template has changed, gone or lost its warm pool.
        case EndReason.TEMPLATE_CHANGED:
            return Meaning(PLANNED, "its template has changed")

        # The cloud has warned that it takes it back. Gone once it has, and a failure if it stopped it.
        case EndReason.SPOT_RECLAIMED:
            return Meaning(DEADLINE, "the cloud took it back", True)
        # The cloud has set a time at which it stops or ends it. Gone once it has ended it.
        case EndReason.RETIRED_BY_CLOUD:
            return Meaning(DEADLINE, "the cloud scheduled its retirement", True)
        # Its wall time ends within drainAhead. Gone once it has ended.
        case EndReason.WALL_TIME:
            return Meaning(DEADLINE, "its wall time ran out")
        # A budget that counts it is spent. A limit if it is set to terminate. Planned, for a warm machine.
        case EndReason.BUDGET_SPENT:
            return Meaning(DEADLINE, "its budget was spent")
        # Its template's schedule sets maxNumber, and it is beyond the one in force.
        case EndReason.OVER_CAP:
            return Meaning(DEADLINE, "its schedule lowered maxNumber")

        # For these only the node ends. The cloud is not called.
        case EndReason.TERMINATED_OUTSIDE:
            return Meaning(GONE, "something other than nodetide terminated it", True)
        case EndReason.VANISHED:  # Complete listings have lacked it for settleTime.
            return Meaning(GONE, "it vanished", True)
        case EndReason.NEVER_BOOTED:
            return Meaning(GONE, "its job ended before it had booted", True)
        case EndReason.DIED:
            return Meaning(GONE, "its job failed", True)
        case EndReason.EXITED:
            return Meaning(GONE, "its job ended")
        case EndReason.DISOWNED:  # By `adopt --undo`, or because it has another stack's tag. It runs on.
            return Meaning(GONE, "this stack let go of it")
    assert_never(reason)


def is_failure(reason: EndReason | None) -> bool:
    return reason is not None and meaning(reason).is_failure


def intent(
    reason: EndReason,
    detail: str = "",
    *,
    end_class: EndClass | None = None,
    drain: Drain | None = None,
    may_stop: bool = False,
    revocable: bool = False,
) -> Intent:
    """What we decide ourselves waits for a drain, unless the rule knows that there can be no job."""
    usual = meaning(reason)
    end_class = end_class or usual.end_class
    return Intent(
        reason=reason,
        end_class=end_class,
        drain=drain or (Drain.FIRST if end_class in (FAILURE, PLANNED, DEADLINE) else Drain.NO),
        detail=detail or usual.wording,
        may_stop=may_stop,
        revocable=revocable,
    )
