"""The `policy` object, at the top of a file and on a template."""

from collections.abc import Collection

import msgspec

from nodetide.model.record import V, changed
from nodetide.model.spares import AUTO, AUTO_IDLE_TIMEOUT
from nodetide.model.template import (
    MINUTE,
    Admission,
    ClusterPolicy,
    FailedNodes,
    Outdated,
    Policy,
    StrayNodes,
    WarmPool,
)
from nodetide.templates import keys, schedule
from nodetide.templates.dialects import Launch
from nodetide.templates.keys import BOOLEAN, CAP, DURATION, LIST, WAIT, Form, Given, Key, choice, whole
from nodetide.templates.section import Section
from nodetide.templates.values import as_number, did_you_mean, duration, shown, wait, whole_number, wrong


def _budget(value: object, what: str) -> int | str:
    expected = 'a number of machines, at least 1, or a percentage above 0 and up to 100, such as "10%"'
    if not (isinstance(value, str) and value.strip().endswith("%")):
        return whole_number(value, what, least=1, most=100_000, expected=expected)
    percent = as_number(value.strip().removesuffix("%"))
    if percent is None or not 0 < round(percent, 4) <= 100:
        raise wrong(value, what, expected)
    return f"{round(percent, 4):g}%"


_BUDGET = Form({**whole(1, 100_000).schema, "pattern": r"^\s*([0-9]+|[0-9.]+\s*%)?\s*$"}, _budget)
_LIMIT = keys.or_never(duration)
_FALLBACK = {
    "onDemandAfter": Key(
        keys.or_never(wait),
        "How long a request waits for spot before it takes on demand. By default it never does.",
    ),
    "templates": Key(LIST, "Other templates of this file to try, in order."),
}
_WARM_POOL = {
    "maxCount": Key(whole(0, 100_000), "How many returned machines to keep stopped."),
    "maxAge": Key(DURATION, "How long a stopped machine is kept."),
}
KEYS = {
    "requestTimeout": Key(DURATION, "How long a request keeps trying for the machines that it lacks."),
    "bootTimeout": Key(
        DURATION, "How long a machine may take from its launch until it runs with an address."
    ),
    "callIn": Key(BOOLEAN, "Whether a machine is ready only once its script has called in."),
    "claimTimeout": Key(DURATION, "How long a running machine may wait for its scheduler to take it."),
    "settleTime": Key(
        DURATION, "How long a machine must be missing, stopped or broken before that is believed."
    ),
    "failedNodes": Key(
        choice(*FailedNodes),
        "Whether a machine that fails to boot is ended, replaced, or kept for debugging.",
    ),
    "keepFailedFor": Key(
        DURATION, "How long failedNodes: keep keeps a machine. A spent budget can end it sooner."
    ),
    "strayNodes": Key(choice(*StrayNodes), "What becomes of a host that the scheduler no longer lists."),
    "schedulerLostTimeout": Key(
        _LIMIT, "Ends the machines of a scheduler that has been silent this long. Off by default."
    ),
    "historyRetention": Key(
        WAIT,
        "How long a finished record stays in an uncrowded table. It must be at least requestTimeout.",
    ),
    "breakerCooldown": Key(DURATION, "How long an open breaker waits before it tries a launch."),
    "minNumber": Key(
        whole(0, 100_000), "How many units an agent keeps running even with no job.", "min_units"
    ),
    "spare": Key(schedule.SPARE, "How many ready, idle machines an agent keeps ahead of demand, or auto."),
    "schedule": Key(schedule.SCHEDULE, "Windows of time that override minNumber, maxNumber or spare."),
    "idleTimeout": Key(
        WAIT, "How long a machine is idle before an agent drains it. With spare: auto, the default is short."
    ),
    "drainTimeout": Key(
        _LIMIT, "Ends a machine that has been draining this long, with its jobs. Off by default."
    ),
    "maxLifetime": Key(
        _LIMIT, "Drains a machine this long after its launch, and then ends it. Off by default."
    ),
    "outdated": Key(choice(*Outdated), "What becomes of a machine that the template would no longer launch."),
    "disruptionBudget": Key(_BUDGET, "How many machines may be in a planned drain at once: 2, or 10%."),
    "retireGrace": Key(DURATION, "The gracePeriod with which HostFactory is asked for a retired host."),
    "rejoinTimeout": Key(DURATION, "How long a machine may run while its host is missing or dead."),
    "drainBusy": Key(BOOLEAN, "Also drain machines that have jobs, while the rest can take as many."),
    "siteQueueTimeout": Key(DURATION, "How long a machine's job may wait in a batch site's queue."),
    "drainAhead": Key(WAIT, "How long before its wall time or Capacity Block ends a machine is drained."),
    "discountDrained": Key(BOOLEAN, "Whether drained, idle cores are left out of minNumber."),
    "fallback": Key(keys.nested(_FALLBACK), "What to try when the cloud is short."),
    "warmPool": Key(keys.nested(_WARM_POOL, WarmPool()), "Stopped machines, kept to start again."),
}
CLUSTER_KEYS = {
    "maxMachines": Key(CAP, "The most machines in the whole cluster; -1 for no limit."),
    "maxVcpus": Key(CAP, "The most vCPUs in the whole cluster; -1 for no limit."),
    "admission": Key(
        choice(*Admission), "Whether the oldest or the smallest waiting application starts first."
    ),
    "ageing": Key(
        WAIT, "How long an application or a Slurm job waits under the caps before others make way."
    ),
    "queueTimeout": Key(DURATION, "An application that has not started by then ends in error."),
}
OF_A_TEMPLATE = Form(keys.schema_of(KEYS, Policy()))
AT_THE_TOP = Form(keys.schema_of(KEYS | CLUSTER_KEYS, Policy(), ClusterPolicy()))
_PAIRED = {"history_retention", "request_timeout"}


def read_top(section: Section, ids: Collection[str], zone: str) -> tuple[Given, Policy, ClusterPolicy]:
    cluster = ClusterPolicy(**keys.read(section, CLUSTER_KEYS))
    given = _read(section, ids, zone)
    return given, _retaining(section, _overlaid(Policy(), given), is_stated=given.keys() >= _PAIRED), cluster


def read_own(
    section: Section,
    top: Given,
    ids: Collection[str],
    *,
    name: str,
    zone: str,
    launch: Launch,
    heterogeneous: bool,
) -> Policy:
    """A template's policy. Where no policy says otherwise, it does what the launch keys ask for."""
    if launch.replaces_failed:
        top = {"failed_nodes": FailedNodes.REPLACE} | top
    for key in CLUSTER_KEYS:
        if section.has(key):
            section.problem(f"{section.what(key)} is for the whole cluster; move it to the policy at the top")
    own = _read(section, ids, zone)
    if name in own["fallback"].get("templates", ()):
        section.problem(f"{section.what('fallback.templates')} names the template itself; remove it")
    merged = _overlaid(_overlaid(Policy(), top), own)
    others = tuple(other for other in merged.fallback.templates if other != name)
    merged = _overlaid(merged, {"fallback": {"templates": others}})
    if launch.expiry is not None and "request_timeout" not in top | own:
        merged = changed(merged, request_timeout=launch.expiry)
    is_checked = top.keys() >= _PAIRED and not own.keys() & _PAIRED  # At the top, for all.
    policy = _retaining(section, merged, is_stated="history_retention" in top | own and not is_checked)
    is_stated = "on_demand_after" in top["fallback"] | own["fallback"]
    if heterogeneous and launch.on_demand_share == 0 and not is_stated:
        policy = _overlaid(policy, {"fallback": {"on_demand_after": shortly_before_expiry(policy)}})
    return policy if "idle_timeout" in top | own else with_auto_timeout(policy)


def with_auto_timeout(policy: Policy) -> Policy:
    """For one with no idleTimeout of the user's. It stores the longest that it ever has."""
    is_always = policy.spare == AUTO and all(window.spare in (None, AUTO) for window in policy.schedule)
    timeout = AUTO_IDLE_TIMEOUT if is_always else policy.idle_timeout
    return changed(policy, idle_timeout=timeout, idle_follows_spare=policy.uses_auto)


def shortly_before_expiry(policy: Policy) -> float:
    """When Symphony's plug-in asks for the rest of a heterogeneous request on demand."""
    return policy.request_timeout - min(5 * MINUTE, policy.request_timeout / 2)


def _read(section: Section, ids: Collection[str], zone: str) -> Given:
    given = keys.read_all(section, KEYS)
    if (windows := given.pop("schedule")) is not None:
        given["schedule"] = tuple(changed(window, zone=window.zone or zone) for window in windows)
    if missing := [other for other in given["fallback"].get("templates", ()) if other not in ids]:
        names = ", ".join(map(shown, missing[:10]))
        section.problem(
            f"{section.what('fallback.templates')} names {names}, which this file does not have"
            + did_you_mean(missing[0], ids)
        )
    return given


def _overlaid(base: V, given: Given) -> V:
    """Key by key, in nested objects too."""
    parts = {name: part for name in given if isinstance(part := getattr(base, name), msgspec.Struct)}
    return changed(base, **given | {name: _overlaid(part, given[name]) for name, part in parts.items()})


def _retaining(section: Section, policy: Policy, *, is_stated: bool) -> Policy:
    """A launch that is redelivered after its request was archived must be old enough to be refused."""
    if is_stated and policy.history_retention < policy.request_timeout:
        section.problem(
            f"{section.what('historyRetention')} ({policy.history_retention:.10g}s) is shorter than "
            f"requestTimeout ({policy.request_timeout:.10g}s); raise the one or lower the other"
        )
    return changed(policy, history_retention=max(policy.history_retention, policy.request_timeout))
