"""The migration from format 1, which is applied whenever such a record is read."""

from typing import Any

Json = dict[str, Any]

_RENAMED = {
    "request": {"slots": "slurm_nodes", "paced_since": "rate_limited_since", "paced_for": "rate_limited_for"},
    "attempt": {"slots": "slurm_nodes"},
    "catalog": {"edition": "catalog_version"},
    "watch": {"marker_back": "barrier_back"},
}
# By part of a node: its fields, with the old name before a colon where that differs.
_PARTS = {
    "purpose": "request earlier_requests attempt revision account member dns_name expires_at",
    "machine": "launched_at machine_state:state name address former_names public_name public_address "
    "machine_type:type zone market missing_since down_since pending_since stopped_at reclaim_at ends_at "
    "queued dequeued_at refusal label",
    "boot": "restarted_at awaits_call up_at ready_at claim_by claimed_at",
    "claim": "unlisted_since",
    "host": "binding old_bindings lost_since idle_since busy_since "
    "spells:busy_intervals drains:cordons reopen",
    "power": "slot:name slot_at:at",
    "exit": "doubt:pending replaced keep_until stop_lease call_error",
}
_CLASSES = {
    "gone": "terminated_outside vanished never_booted died exited disowned",
    "asked": "returned cancelled rolled_back",
    "limit": "expired stray scheduler_lost drain_timeout preempted",
    "planned": "scaled_in max_lifetime warm_expired template_changed",
    "deadline": "spot_reclaimed wall_time",
}
_WITH_AGENTS = ("slurm", "htcondor", "hpcpack")


def migrated(kind: str, old: Json) -> Json:
    new = {_RENAMED.get(kind, {}).get(name, name): value for name, value in old.items()}
    match kind:
        case "node":
            return _node(old)
        case "request":
            new["withdrawn"] = "no job needs the rest any more" in old.get("message", "")
        case "attempt":
            new["complete"] = "ended_at" in old and "error" not in old
        case "return" if old["owner"] == "api":  # It was accepted as an administrator's, and did not drain.
            new |= {"by_administrator": True, "force": True}
        case "watch" if "scheduler_seen" in old:
            new["heard_at"] = dict.fromkeys(("hostfactory", *_WITH_AGENTS), old["scheduler_seen"])
    return new


def _node(old: Json) -> Json:
    new = dict(old)
    for part, fields in _PARTS.items():
        names = (field.partition(":") for field in fields.split())
        new[part] = {renamed or name: old[name] for name, _, renamed in names if name in old}
    has_agent = old["owner"] in _WITH_AGENTS
    if has_agent:
        new["host"] |= {"dropped": old.get("released", False), "activity": _activity(old)}
        new["purpose"]["predates_accounts"] = True
    else:
        new["claim"] |= {"returned": old.get("released", False), "stray": old.get("stray", False)}
        new["claim"]["maybe_told"] = old["state"] == "ready"
        # It is not an administrator's, since its return may be in the queue already, with no approval.
        new["purpose"]["ignores_max_lifetime"] = True
    if "binding" in old:
        new["host"]["binding"] = {"opened": "joined" in old["binding"], **old["binding"]}
    ours = [keeper for flag, keeper in (("pinned", "cloud"), ("kept", "operator")) if old.get(flag)]
    new["kept_by"] = ours or ["scheduler"] * old.get("keep_alive", False)
    new["exit"] |= _intent(old, is_returned=old.get("dismissed") or (old.get("released") and not has_agent))
    return new


def _activity(old: Json) -> str:
    # A drain that was cut short, as by a broken machine, has not shown its host empty.
    (*_, (_, state, why)), drain = old["transitions"], old.get("drain", {})
    is_finished = why == drain.get("reason") and "claimed_at" in old and "lost_since" not in old
    if state in ("stopped", "terminating") and is_finished and "busy_since" not in old:
        return "drained"
    if old.get("stray"):
        return "unknown"
    if "busy_since" in old:
        return "busy"
    return "open" if "binding" in old and "lost_since" not in old else "none"


def _intent(old: Json, is_returned: object) -> Json:
    (at, state, why), drain = old["transitions"][-1], old.get("drain", {})
    if state == "stopped":
        reason = "scaled_in" if why == "scaled_in" else "returned"
    elif not (reason := old.get("reason") or drain.get("reason")):
        return {}
    end_class = next((name for name, reasons in _CLASSES.items() if reason in reasons.split()), "failure")
    end_class = "asked" if is_returned and reason != "disowned" else end_class
    waits = end_class in ("failure", "planned", "deadline") and state != "stopped"
    intent = {
        "reason": reason,
        "end_class": end_class,
        "drain": "first" if waits else "if_busy" if reason == "scheduler_lost" and not is_returned else "no",
        "detail": old.get("detail", ""),
        "may_stop": state == "stopped" or (reason == "scaled_in" and "reason" not in old),
        "revocable": drain.get("revocable", False),
    }
    drained_for = drain.get("reason") if "reason" in old or state == "stopped" else None
    return {"intent": intent, "since": drain.get("since", at), "drained_for": drained_for}
