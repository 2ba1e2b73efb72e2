"""Taking over machines that somebody else launched, and letting go of them again."""

import math
from collections.abc import Iterator, Sequence

from nodetide import plugins
from nodetide.model.machine import Machine, MachineState, Tag
from nodetide.model.node import Node, NodeState, Owner, Transition, Way
from nodetide.model.record import changed
from nodetide.model.template import StrayNodes, Template
from nodetide.model.words import plural, span
from nodetide.rules.ending import returns
from nodetide.rules.ending.marks import let_go
from nodetide.rules.lifecycle import observations, tags
from nodetide.rules.lifecycle.directory import is_disowned
from nodetide.rules.money import metering

ADOPTED_BY = "adopted by"  # The stored cause of an adoption, before the name of its user.
OUR_TAGS = tuple(tag.value for tag in Tag if tag is not Tag.ACCOUNT)
# Each would replace a machine that we end, and end machines on its own account.
_KEEPERS = {
    "aws:autoscaling:groupName": "an Auto Scaling group",
    "aws:ec2spot:fleet-request-id": "a Spot Fleet",
}


def why_not(machine: Machine, node: Node | None, template: Template, owner: Owner, now: float) -> str:
    if node and not is_disowned(node):
        return "this stack has it already"
    if not machine.ours and Tag.STACK in machine.tags:
        return f'it belongs to the stack "{machine.tags[Tag.STACK]}"'
    if machine.state is not MachineState.RUNNING:
        return f"it is {machine.state}"
    if keeper := next((tag for tag in _KEEPERS if tag in machine.tags), None):
        return f"{_KEEPERS[keeper]} manages it ({machine.tags[keeper]}); detach it first"
    if plugins.traits(owner).way is Way.DIRECT and _is_too_old(machine, template, now):
        return "it is past the template's maxLifetime, and would be ended at once with any job on it"
    return ""


def _is_too_old(machine: Machine, template: Template, now: float) -> bool:
    return now - (machine.launched_at or now) > (template.policy.max_lifetime or math.inf)


def units(machine: Machine, template: Template) -> int:
    weights = template.weights  # Most providers keep them in lower case, whatever the cloud shows.
    return weights.get(machine.machine_type) or weights.get(machine.machine_type.lower(), 1)


def marks(machines: Sequence[Machine], template: Template, owner: Owner, stack: str) -> dict[str, str]:
    """For machines of equal units. With these tags alone, a pass would give them the same nodes."""
    newest = max(machine.launched_at or 0 for machine in machines)
    return {
        Tag.STACK: stack,
        Tag.TEMPLATE: template.name,
        Tag.OWNER: owner.value,
        Tag.UNITS: str(units(machines[0], template)),
        Tag.LAUNCHED_BY: str(math.ceil(newest)),
    }


def taken_over(machine: Machine, template: Template, earlier: Node | None, by: str, now: float) -> Node:
    """`machine` has its marks. `earlier` is its node from before it was disowned."""
    node = observations.noted(tags.adopted(template.provider, machine, now), machine, template.policy, now)
    story = (
        *(earlier.transitions if earlier else ()),
        Transition(now, NodeState.CLAIMED, f"{ADOPTED_BY} {by}"),
    )
    if earlier:  # Its hours in between were somebody else's.
        node = metering.with_charges(
            changed(node, bill=earlier.bill), earlier.bill.charges + node.bill.charges
        )
    return changed(under_policy(node), transitions=story, version=earlier.version if earlier else 0)


def under_policy(node: Node) -> Node:
    """A pass exempts what it finds from maxLifetime. Whoever runs `adopt` has seen the preview."""
    return changed(node, purpose=changed(node.purpose, ignores_max_lifetime=False))


def cautions(
    machines: Sequence[Machine], template: Template, owner: Owner, used: int, now: float
) -> Iterator[str]:
    """What would follow from adopting these, and may come as a surprise."""
    policy, name = template.policy, f'template "{template.name}"'
    total = used + sum(units(machine, template) for machine in machines)
    if template.max_units is not None and total > template.max_units:
        yield f"{name} would use {total} of {template.max_units}, and launch nothing until it is below that"
    if leaky := sum(machine.leaves_parts for machine in machines):
        yield f"{plural(leaky, 'machine')} would leave a disk or an interface behind; set those to be deleted"
    if (limit := policy.max_lifetime) and plugins.traits(owner).way is Way.DIRECT:
        yield f"each machine ends {span(limit)} after its launch, by maxLifetime, with any job on it"
    elif limit and (old := sum(_is_too_old(machine, template, now) for machine in machines)):
        yield f"{plural(old, 'machine')} would be drained as soon as reported, by maxLifetime ({span(limit)})"
    if plugins.traits(owner).way is Way.ASKS and policy.stray_nodes is StrayNodes.TERMINATE:
        yield "strayNodes is terminate, so a machine that the scheduler stops listing will be ended"
    if plugins.traits(owner).way is not Way.DIRECT and policy.scheduler_lost_timeout is not None:
        yield f"once reported, all end if the scheduler is silent for {span(policy.scheduler_lost_timeout)}"
    if plugins.traits(owner).has_agent:
        yield f"a machine that the {owner} agent sees idle for {span(policy.idle_timeout)} will be ended"


def why_kept(node: Node, request_is_open: bool, agent_is_live: bool) -> str:
    if node.state is not NodeState.CLAIMED and not (is_disowned(node) or returns.is_left_running(node)):
        return f"it is {node.state}"
    if request_is_open:
        return f"its request {node.request} is still open"
    if node.power.name and agent_is_live:
        return f"the agent would take {node.power.name} out of its scheduler; stop the agent first"
    return ""


def disowned(node: Node, by: str, now: float) -> Node:
    why = f"disowned by {by}; the machine runs on"
    return node if node.ended_at else metering.followed(let_go(node, why, now), now)
