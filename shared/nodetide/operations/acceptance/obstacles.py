"""What would keep the test's machine from coming, found before anything is launched. Pure."""

from collections.abc import Iterator, Sequence

from nodetide import plugins
from nodetide.model import sizes
from nodetide.model.agent import Agent
from nodetide.model.errors import BadInput
from nodetide.model.node import Owner
from nodetide.model.pool import Watch
from nodetide.model.template import Template
from nodetide.model.words import about
from nodetide.operations.acceptance.machine import ACCOUNT
from nodetide.operations.doctor import findings
from nodetide.operations.doctor.findings import Finding, State
from nodetide.rules.demand.agents import reports
from nodetide.rules.launch import breaker
from nodetide.rules.launch.caps import Caps, Limit, available, typical
from nodetide.templates import flags


def scheduler_of(
    template: Template, given: str | None, agents: Sequence[Agent], watch: Watch, installed: Sequence[Owner]
) -> Owner | None:
    """The one that its machines will join. `installed` are those whose commands this host has."""
    if template.boot and given not in (None, template.boot.scheduler):
        raise BadInput(
            f'--scheduler is {given}, and template "{template.name}" joins {template.boot.scheduler}'
        )
    if named := template.boot.scheduler if template.boot else given:
        return Owner(named)
    heard = {*watch.heard_at, *(agent.id for agent in agents)} - {Owner.API}
    known = [owner for owner in Owner if owner in heard]
    scaling = [Owner(agent.id) for agent in agents if template.name in agent.gauges]
    found = scaling or known or installed
    if len(found) > 1:
        titles = " and ".join(plugins.traits(owner).title for owner in found)
        raise BadInput(f'template "{template.name}" may be for {titles}; say which with --scheduler')
    return found[0] if found else None


def of_stack(template: Template, caps: Caps, watch: Watch, now: float) -> Iterator[Finding]:
    if (passes := findings.of_pass(watch, now)).state is State.FAILED:
        yield passes
    units, limit, why, _ = available(template, caps.without_breaker(template.name), now)
    if limit and units is not None and units < typical(template, caps.pool(template.name)).weight:
        yield Finding("headroom", State.FAILED, why, _way_round(limit))
    elif breaker.is_open(state := caps.pool(template.name).breaker, template):
        then = "the test goes ahead; if its machine is usable, the breaker closes and waiting jobs launch"
        yield Finding("breaker", State.WARNING, breaker.describe(state, template), then)


def _way_round(limit: Limit) -> str:
    match limit:
        case Limit.PAUSE:
            return 'run "nodetide resume"'
        case Limit.MAX_NUMBER | Limit.MAX_MACHINES | Limit.MAX_VCPUS | Limit.ACCOUNT_CAP | Limit.BUDGET:
            return "the test needs one new machine, so raise that cap or wait until a machine has ended"
        case _:
            return 'run "nodetide doctor"'


def of_script(template: Template, scheduler: Owner | None) -> Iterator[Finding]:
    """With no agent, the machine is ended without a drain, so it must not join a cluster."""
    script = flags.script_of(template)
    if (scheduler or script) and ACCOUNT not in script:
        found = f"it does not mention {ACCOUNT}, so the machine could take a job and be ended under it"
        fix = (
            f"have the template's userDataScript join no cluster when rc_account is {ACCOUNT}; "
            "if it never joins one, say so in a comment that has that name"
        )
        yield Finding("boot script", State.FAILED, found, fix)


def of_agent(template: Template, agent: Agent, tick: float, now: float) -> Iterator[Finding]:
    start = f'start "nodetide agent {agent.id}" on the head node, and see its log'
    if not agent.heard_at:
        yield Finding(
            "agent", State.FAILED, f"no {plugins.traits(Owner(agent.id)).title} agent has reported", start
        )
    elif reports.is_silent(agent, tick, now):
        yield Finding("agent", State.FAILED, f"it has been silent for {about(now - agent.heard_at)}", start)
    elif template.name not in agent.gauges:
        found = f'its last report left out template "{template.name}"'
        yield Finding("agent", State.WARNING, found, "unless that has just been pushed, add it to --template")
    for problem in agent.misconfigured:
        found, _, fix = problem.partition("; ")
        yield Finding("configuration", State.WARNING, found, fix)
    if sizes.has_only_small_types(template):
        fix = "lower its attributes, or give it a larger type"
        yield Finding("size", State.FAILED, "; ".join(sizes.small_types(template)), fix)
