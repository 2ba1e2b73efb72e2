"""What `top` reads, as Prometheus's metrics. Pure.

All are gauges, since any count of records falls when they are archived. A label's value is the name of a
template, provider, scheduler or budget, or a word from a fixed list, and each has its series even at zero.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from prometheus_client.core import GaugeMetricFamily, Metric

from nodetide.model.agent import Agent, Gauges
from nodetide.model.ending import EndReason
from nodetide.model.money import MILLION, Billed, Charge
from nodetide.model.node import Node, NodeState
from nodetide.model.pause import Paused
from nodetide.model.sequences import grouped
from nodetide.model.status import BudgetState, BudgetStatus, RequestStatus
from nodetide.model.template import DAY
from nodetide.model.usage import NOTHING
from nodetide.operations.overview import LOSSES, Overview
from nodetide.reporting.prices import PriceList, price_of
from nodetide.rules.demand.causes import WaitKind
from nodetide.rules.launch.caps import Limit

_STATES = [state for state in NodeState if state is not NodeState.TERMINATED]


def gauge(name: str, text: str, values: float | Mapping[Any, float], *labels: str) -> Metric:
    """With labels, `values` is keyed by the label's value, or by a tuple if there are several."""
    metric = GaugeMetricFamily(f"nodetide_{name}", text, labels=labels)
    for key, value in values.items() if isinstance(values, Mapping) else [((), values)]:
        metric.add_metric([*map(str, key if isinstance(key, tuple) else [key])], float(value))
    return metric


def of(seen: Overview, prices: PriceList) -> list[Metric]:
    """A removed template keeps its series while it has machines, or has just lost some."""
    names = sorted({*seen.pushed.templates, *(node.template for node in (*seen.live, *seen.lost_nodes))})
    return [
        *_machines(seen, names),
        *_rollouts(seen, names),
        *_caps(seen, names),
        *_costs(seen, names, prices),
        *_budgets(seen),
        *_requests(seen, names),
        *_obstacles(seen),
        *_agents(seen),
        *_stack(seen),
    ]


def _count(name: str, text: str, names: Sequence[str], found: Iterable[Node]) -> Metric:
    counts = Counter(node.template for node in found)
    return gauge(name, text, {one: counts[one] for one in names}, "template")


def _count_by(
    label: str, name: str, text: str, names: Sequence[str], found: Mapping[Any, Iterable[Node]]
) -> Metric:
    counts = Counter((node.template, kind) for kind, nodes in found.items() for node in nodes)
    return gauge(name, text, {(t, kind): counts[t, kind] for t in names for kind in found}, "template", label)


def _machines(seen: Overview, names: Sequence[str]) -> Iterator[Metric]:
    states = dict.fromkeys(_STATES, ()) | grouped(seen.live, lambda node: node.state)
    yield _count_by("state", "machines", "Machines that have not been seen gone.", names, states)
    idle = (node for node in seen.live if node.state is NodeState.CLAIMED and node.idle_since)
    yield _count("idle_machines", "Claimed machines on which an agent sees no job.", names, idle)
    ready, wanted = dict.fromkeys(names, 0), dict.fromkeys(names, 0)
    for name, _, spares in (one for one in seen.spares() if one[0] in ready):
        ready[name] += spares.ready
        wanted[name] += spares.wanted
    yield gauge("spare_machines", "Idle machines that are kept ahead of demand.", ready, "template")
    yield gauge("wanted_spare_machines", "How many of those policy.spare asks for now.", wanted, "template")
    kept = (node for node in seen.live if node.keep_alive)
    yield _count("kept_machines", "Machines that are marked keep-alive.", names, kept)
    found = seen.troubles
    yield _count_by(
        "trouble",
        "troubled_machines",
        "Machines that need a person. stuck: the cloud has not ended it. held: it takes no work, and is kept "
        "from ending. stray: its scheduler does not list it. untagged: it has lost the stack's tag. "
        "unattended: it has no limit, and no word of a user. blocked: it is overdue, and its end is put off. "
        "over_budget: its budget is spent, and it is not drained. "
        "impaired: it fails the cloud's checks. cloud_retirement: the cloud will stop it. "
        "slow_boot and slow_join: it is late, and not yet given up.",
        names,
        {
            "stuck": found.stuck,
            "held": found.held,
            "stray": found.strays,
            "untagged": found.untagged,
            "unattended": found.unattended,
            "over_budget": found.over_budget,
            "blocked": found.blocked,
            "impaired": found.impaired,
            "cloud_retirement": found.retiring,
            "slow_boot": seen.slow_boots,
            "slow_join": seen.slow_joins,
        },
    )
    lost = grouped(seen.lost_nodes, lambda n: n.reason if n.reason in LOSSES else EndReason.NEVER_JOINED)
    text = "Machines that failed, or were taken away, in the last hour."
    yield _count_by("reason", "recently_lost_machines", text, names, dict.fromkeys(LOSSES, ()) | lost)


def _rollouts(seen: Overview, names: Sequence[str]) -> Iterator[Metric]:
    found = seen.rollouts.values()
    outdated = (node for one in found for node in one.outdated)
    yield _count("outdated_machines", "Machines that today's template would not launch.", names, outdated)
    retiring = (node for one in found for node in one.retiring)
    yield _count("retiring_machines", "Machines that drain to be replaced, or wait to.", names, retiring)
    stalled = {name: name in seen.rollouts and seen.rollouts[name].is_stalled for name in names}
    yield gauge("rollout_stalled", "1 if its rollout has been held back for a day.", stalled, "template")


def _limit(cap: int | None) -> float:
    return math.inf if cap is None else cap


def _caps(seen: Overview, names: Sequence[str]) -> Iterator[Metric]:
    for field, cap in (("units", "maxNumber"), ("machines", "maxMachines"), ("vcpus", "maxVcpus")):
        used = {name: getattr(seen.usage.get(name, NOTHING), field) for name in names}
        yield gauge(f"used_{field}", f"What counts against {cap}, with launches under way.", used, "template")
    caps = {status.template.name: _limit(status.template.max_units) for status in seen.templates}
    yield gauge("max_units", "The template's maxNumber, or +Inf.", caps, "template")
    yield gauge("max_machines", "The cluster's maxMachines, or +Inf.", _limit(seen.caps.max_machines))
    yield gauge("max_vcpus", "The cluster's maxVcpus, or +Inf.", _limit(seen.caps.max_vcpus))
    left = {status.template.name: _limit(status.available) for status in seen.templates}
    yield gauge("available_units", "What a request would be admitted for now, or +Inf.", left, "template")


def _costs(seen: Overview, names: Sequence[str], prices: PriceList) -> Iterator[Metric]:
    costs, unpriced = dict.fromkeys(names, 0.0), []
    is_foreign = prices.is_foreign_to(seen.pushed.cluster.finance.currency)
    for node in seen.live:
        last = node.bill.charges[-1] if node.bill.charges else Charge(0, Billed.RUNNING)
        runs = last.billed is Billed.RUNNING
        if runs and (listed := price_of(node.template, node.machine_type, node.market, prices)):
            costs[node.template] += listed.amount
        elif last.rate is not None and not is_foreign:
            costs[node.template] += last.rate / MILLION
        elif runs:
            unpriced.append(node)
    text = "What the machines that have a price cost for an hour, with the volumes of stopped ones."
    yield gauge("cost_per_hour", text, {name: round(cost, 6) for name, cost in costs.items()}, "template")
    yield _count("unpriced_machines", "Running machines that the cost leaves out.", names, unpriced)


def _budgets(seen: Overview) -> Iterator[Metric]:
    """Amounts are in the stack's currency."""
    found = {one.budget.name: one for one in seen.budgets}

    def money(name: str, text: str, amount: Callable[[BudgetStatus], int | None]) -> Metric:
        known = {key: value / MILLION for key, one in found.items() if (value := amount(one)) is not None}
        return gauge(f"budget_{name}", text, known, "budget")

    yield money("limit", "The money for one period.", lambda one: one.budget.limit)
    text = "What its period has cost. Absent until it has been counted."
    yield money("spent", text, lambda one: one.standing.spent if one.standing else None)
    yield money("reserved", "What its machines would cost through its reserve.", lambda one: one.reserved)
    yield money("forecast", "What its period would cost at its pace so far.", lambda one: one.forecast)
    states = {(one.budget.name, state): one.state is state for one in seen.budgets for state in BudgetState}
    yield gauge("budget_state", "1 for the state that it is in.", states, "budget", "state")
    percents = {name: alert.percent if (alert := seen.watch.alerts.get(name)) else 0 for name in found}
    yield gauge("budget_alert_percent", "The highest of its alertAt so far, or 0.", percents, "budget")


def _requests(seen: Overview, names: Sequence[str]) -> Iterator[Metric]:
    def by_template(requests: Iterable[RequestStatus]) -> Mapping[str, Sequence[RequestStatus]]:
        # A request can name anything, and must not make a series of its own.
        found = grouped(requests, lambda request: request.template if request.template in names else "")
        return {name: found.get(name, ()) for name in (*names, "")}

    waiting = by_template(request for request in seen.open_requests if not request.done)
    yield gauge(
        "open_requests",
        "Requests that wait for machines. The template is empty if they name several, or an unknown one.",
        {name: len(own) for name, own in waiting.items()},
        "template",
    )
    units = {name: sum(request.counts.requested for request in own) for name, own in waiting.items()}
    yield gauge("unfilled_units", "What open requests have yet to launch.", units, "template")
    began = {
        name: min((r.created_at or seen.at for r in own), default=seen.at) for name, own in waiting.items()
    }
    ages = {name: max(0, round(seen.at - at)) for name, at in began.items()}
    yield gauge("oldest_request_age_seconds", "How long the oldest has been open, or 0.", ages, "template")
    failed = {name: len(own) for name, own in by_template(seen.failed_requests).items()}
    yield gauge("recently_failed_requests", "Requests that ended short in the last hour.", failed, "template")


def _obstacles(seen: Overview) -> Iterator[Metric]:
    statuses = {status.template.name: status for status in seen.templates}
    for name, field, text in (
        ("breaker_open", "breaker", "1 if launches have stopped, since machines did not boot or join."),
        ("brake_latched", "brake_latched", "1 if too many machines look dead at once, so none is ended."),
        ("template_unusable", "unusable", "1 if it has no way to get a machine, as when its image has gone."),
    ):
        yield gauge(name, text, {t: bool(getattr(one, field)) for t, one in statuses.items()}, "template")
    short = {name: outlook.limit is Limit.SOLD_OUT for name, outlook in seen.outlooks.items()}
    yield gauge("shortage", "1 if the cloud has lately had too few machines, or quota.", short, "template")
    paused = {
        (name, what): any(pause.what is what for pause in status.pauses)
        for name, status in statuses.items()
        for what in Paused
    }
    yield gauge("paused", "1 if these are paused for the template, or the stack.", paused, "template", "what")


def _agents(seen: Overview) -> Iterator[Metric]:
    expected = seen.troubles.silent_agents
    agents = {str(name): Agent(id=name) for name in expected} | {agent.id: agent for agent in seen.agents}
    heard = {name: agent.heard_at for name, agent in agents.items()}
    yield gauge("agent_last_report_timestamp_seconds", "When it last reported, or 0.", heard, "scheduler")
    missed = {*expected, *(name for name in seen.silent_agents if seen.at - heard[name] < DAY)}
    text = "1 if its reports have stopped, and it has machines or did report in the last day."
    yield gauge("agent_silent", text, {name: name in missed for name in agents}, "scheduler")
    # What a silent agent last said of its queue may be days old.
    fresh = [agent for agent in seen.agents if agent.id not in seen.silent_agents]
    jobs = {
        (name, agent.id): agent.gauges.get(name, Gauges()).waiting_demand
        for name in seen.pushed.templates
        for agent in fresh
    }
    text = "Jobs that wait for a machine. Absent while the agent is silent."
    yield gauge("waiting_jobs", text, jobs, "template", "scheduler")
    unfit = {agent.id: sum(job.count for job in agent.unfit) for agent in fresh}
    yield gauge("unfit_jobs", "Waiting jobs that no template can run.", unfit, "scheduler")
    causes = {
        (agent.id, cause): sum(one.count for one in agent.waiting if one.cause == cause)
        for agent in fresh
        for cause in (*WaitKind, *Limit)
    }
    text = "Waiting jobs, of the commonest causes that top lists."
    yield gauge("waiting_jobs_by_cause", text, causes, "scheduler", "cause")


def _stack(seen: Overview) -> Iterator[Metric]:
    yield gauge("last_pass_timestamp_seconds", "When the last pass ran, or 0.", seen.last_pass or 0)
    yield gauge("pass_late", "1 if passes have stopped, so that no deadline is enforced.", seen.pass_is_late)
    failing = {name for name, lag in seen.watch.lags.items() if lag.error}
    text = "1 if the last pass could not list all of its machines."
    yield gauge("provider_unreachable", text, {name: name in failing for name in seen.providers}, "provider")
    text = "Choices of market, type and place that launches avoid, since the cloud refused them."
    yield gauge("cooldowns", text, len(seen.cooling))
    text = "Records that are garbled or too new, and that the other metrics leave out."
    yield gauge("unreadable_records", text, seen.unreadable)
    text = "1 if the stack has paused its terminations, since its table was lost."
    yield gauge("table_lost", text, any(pause.lost_table for pause in seen.pauses))
