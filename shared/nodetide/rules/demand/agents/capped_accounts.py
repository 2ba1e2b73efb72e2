"""Idle machines that hold an account's cap against that account's own waiting jobs.

A machine counts against the account of its last job, and a spare or minNumber may keep it idle for ever. A
job that cannot run on it would wait as long. So it ends, and the one that replaces it is no account's.
"""

import math
from collections.abc import Iterator, Mapping, Sequence

from nodetide.model.agent import Agent, Demand, HostReport, HostState
from nodetide.model.budget import is_within
from nodetide.model.ending import EndReason
from nodetide.model.money import NO_ACCOUNT
from nodetide.model.node import Node, NodeState, Proposal
from nodetide.model.template import Template
from nodetide.rules.demand.watches.packing import Headroom, Shape
from nodetide.rules.demand.watches.sheet import Fleet
from nodetide.rules.ending.reasons import intent
from nodetide.rules.launch.caps import Caps, units_allowed


def in_the_way(
    fleets: Sequence[Fleet],
    demand: Sequence[Demand],
    hosts: Mapping[str, HostReport],
    agent: Agent,
    caps: Caps,
    now: float,
) -> list[Node]:
    """As few as leave the jobs room under their caps. `hosts` are by node id."""
    if not (demand and caps.cluster.finance.accounts):
        return []
    idle = {node.id: node for fleet in fleets for node in _left_idle(fleet, hosts, agent, now)}
    for node in (node for fleet in fleets for node in fleet.nodes) if idle else ():
        if node.state is NodeState.DRAINING and node.idle_since is not None:
            caps = caps.freed_of(node, 1)
    found = []
    for account in caps.cluster.finance.accounts:
        own = [node for node in idle.values() if is_within(node.payer, account)]
        jobs = [job for job in demand if is_within(job.account, account)] if own else []
        needs = [(fleet.template, _units(fleet.template, jobs)) for fleet in fleets if jobs]
        for node in own:
            if not any(_is_short(template, units, account, caps) for template, units in needs):
                break
            found.append(idle.pop(node.id))
            caps = caps.freed_of(node, 1)
    return found


def giving_way(node: Node) -> Proposal:
    """It cannot be called back, or minNumber or spare would do so at once."""
    detail = f'it was idle, and waiting jobs of account "{node.payer}" needed its place under their cap'
    return Proposal(node, (intent(EndReason.SCALED_IN, detail, may_stop=True),))


def _left_idle(fleet: Fleet, hosts: Mapping[str, HostReport], agent: Agent, now: float) -> Iterator[Node]:
    """Those that have outlasted idleTimeout, and on which the scheduler has had time to start a job."""
    policy = fleet.template.policy.at(now)
    for node in fleet.nodes:
        if node.idle_since is None or node.state is not NodeState.CLAIMED or node.payer == NO_ACCOUNT:
            continue
        host = hosts.get(node.id)
        is_free = host is not None and host.state is HostState.UP and not (host.busy_cores or host.exempt)
        is_overdue = (
            now - max(node.idle_since, agent.unbroken_since) > policy.idle_timeout + policy.settle_time
        )
        if is_free and is_overdue and not (node.keep_alive or node.exit.intent):
            yield node


def _units(template: Template, jobs: Sequence[Demand]) -> int:
    """What the most numerous kind of these jobs would need of this template."""
    shape = Shape.of(template)
    empty = Headroom.new(shape)
    suited = (job for job in jobs if job.templates is None or template.name in job.templates)
    machines = (math.ceil(job.count / each) for job in suited if (each := empty.holds(job)))
    return max(machines, default=0) * shape.units


def _is_short(template: Template, units: int, account: str, caps: Caps) -> bool:
    allowed = units_allowed(template, caps._replace(account=account)) if units else ()
    return any(allowance.purse is None and left < units for allowance, left in allowed)
