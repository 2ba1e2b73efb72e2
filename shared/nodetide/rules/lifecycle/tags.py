"""Our tags on a machine, and rebuilding its node from them when the table has been lost."""

import math
from collections.abc import Mapping

from nodetide import plugins
from nodetide.model.machine import HALTED, Machine, MachineState, Market, Tag
from nodetide.model.money import NO_ACCOUNT
from nodetide.model.node import Node, NodeState, Owner, Transition, Way, node_id
from nodetide.model.node_parts import Boot, MachineFacts, Purpose
from nodetide.model.request import Attempt, Request
from nodetide.model.template import DAY, Policy, Template
from nodetide.model.usage import Usage
from nodetide.rules.money import metering

LONGEST_VALUE = 256
VANISHED_LIFE = DAY  # The node of a machine that has vanished stays in the table for at least so long.
# The true generation was lost with the table. No message that was sent before the loss can match this one.
ADOPTED_GENERATION = -1
FOUND = "adopted"  # The stored cause of the first transition, where a pass found the machine by its tags.


def told_account(request: Request) -> str:
    """What a boot script is told. An agent's machine runs every account's jobs, so it is told of none."""
    return NO_ACCOUNT if plugins.traits(request.owner).has_agent else request.account


def account(request: Request, policy: Policy) -> str:
    """A tag outlives a restart, so an agent's machine that another account may restart names none."""
    return told_account(request) if policy.warm_pool.max_count else request.account


def for_launch(request: Request, attempt: Attempt, policy: Policy) -> dict[str, str]:
    tags = {
        Tag.TEMPLATE: attempt.template,
        Tag.REQUEST: request.id,
        Tag.ATTEMPT: attempt.id,
        Tag.TOKEN: attempt.token,
        Tag.OWNER: request.owner.value,
        Tag.ACCOUNT: account(request, policy),
        Tag.UNITS: _by_type({choice.machine_type: choice.weight for choice in attempt.choices}),
        Tag.VCPUS: str(max(choice.vcpus for choice in attempt.choices)),
        Tag.EXPIRES: str(math.ceil(request.expires_at)) if request.expires_at else "",
        Tag.STANDS_IN_FOR: attempt.stands_in_for,
        Tag.MEMBER: attempt.member,
        Tag.DNS_NAME: attempt.dns_name,
    }
    return {tag.value: value for tag, value in tags.items() if value}


def for_the_books(request: Request, template: Template) -> dict[str, str]:
    """The tags of a launch that its nodes cannot tell, and that a later push would change."""
    # CycleCloud takes them as an attribute of the node.
    own = template.spec.get("tags") or template.spec.get("attributes", {}).get("Tags")
    kept = {str(key): str(value) for key, value in own.items()} if isinstance(own, dict) else {}
    kept.pop(Tag.ACCOUNT, None)  # Ours replaces it.
    tagged = account(request, template.policy)
    return kept if tagged == request.account else kept | {Tag.ACCOUNT.value: tagged}


def _by_type(weights: Mapping[str, int]) -> str:
    """Such as "4 c5.large=1": the cloud picks the type, and one that is not named counts the most."""
    most = max(weights.values())
    text = str(most)
    for machine_type, weight in weights.items():
        if weight != most and len(longer := f"{text} {machine_type}={weight}") <= LONGEST_VALUE:
            text = longer
    return text


def _units(text: str, machine_type: str) -> int:
    most, *lighter = text.split(" ")
    weights = {name: weight for name, _, weight in (entry.rpartition("=") for entry in lighter)}
    return _number(weights.get(machine_type, most)) or 1


def _number(text: str | None) -> int | None:
    return int(text) if text and text.isascii() and text.isdecimal() and len(text) < 13 else None


def is_copy(machine: Machine, was_copy: bool) -> bool:
    """For a machine with our tags and no attempt in the table. `was_copy` is what its attempt once showed."""
    if machine.original is not None:
        return not machine.original
    return was_copy or (machine.launched_at or 0) > (_number(machine.tags.get(Tag.LAUNCHED_BY)) or math.inf)


def adopted(provider: str, machine: Machine, now: float, *, is_lost: bool = False) -> Node:
    """The node for a machine of ours whose attempt is not in the table. It may be working.

    `is_lost` says that the table was. A pass gives it its price.
    """
    tags = machine.tags
    units = _units(tags.get(Tag.UNITS, ""), machine.machine_type)
    vcpus = machine.vcpus or _number(tags.get(Tag.VCPUS)) or 0
    owner = next((owner for owner in Owner if owner == tags.get(Tag.OWNER)), Owner.HOSTFACTORY)
    # Only `adopt` sets this tag. It comes with the stack's, so an adoption that is cut off is no less safe.
    awaits_scheduler = Tag.LAUNCHED_BY in tags and plugins.traits(owner).way is not Way.DIRECT
    return Node(
        id=node_id(provider, machine.id),
        template=tags.get(Tag.TEMPLATE) or "unknown",
        owner=owner,
        state=NodeState.CLAIMED,
        transitions=(Transition(now, NodeState.CLAIMED, FOUND),),
        usage=Usage(units=units, machines=1, vcpus=vcpus),
        generation=ADOPTED_GENERATION,
        purpose=Purpose(
            request=tags.get(Tag.REQUEST, ""),
            account=tags.get(Tag.ACCOUNT, "default"),
            stands_in_for=tags.get(Tag.STANDS_IN_FOR, ""),
            member=tags.get(Tag.MEMBER, ""),
            dns_name=tags.get(Tag.DNS_NAME, ""),
            expires_at=_number(tags.get(Tag.EXPIRES)),
            by_administrator=owner is Owner.API,
            # It may have been launched when only an agent enforced that limit.
            ignores_max_lifetime=not plugins.traits(owner).has_agent,
        ),
        machine=MachineFacts(
            launched_at=machine.launched_at or now,
            market=machine.market or Market.ON_DEMAND,
            state=MachineState.UNKNOWN,
            cores=machine.cores,
        ),
        boot=Boot(ready_at=now, claimed_at=now, awaits_scheduler=awaits_scheduler),
        bill=metering.opened(None, _paid_since(machine, is_lost, now), machine),
    )


def _paid_since(machine: Machine, is_lost: bool, now: float) -> float:
    """From its last start, unless those hours are somebody else's, or may be in the archive already."""
    started = min(now, machine.started_at or machine.launched_at or now)
    is_unrecorded = Tag.LAUNCHED_BY not in machine.tags and (is_lost or now - started < VANISHED_LIFE)
    return started if is_unrecorded and (machine.halted_at or machine.state not in HALTED) else now
