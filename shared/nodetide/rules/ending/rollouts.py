"""The gate before a template's outdated machines: one disruption budget's worth, until a new one has joined.

A second push gives no second allowance. The room that the first machines left is still there for its own.

A machine is outdated only by a change that was seen. A push stores a digest of the settings that shape a
machine, with those of earlier revisions and the types that it dropped. Digests of two schemes are never
compared, so raise `SCHEME` in `templates/makeup.py` when an unchanged file gets another digest. The pool
keeps the images that look-ups have found, and those that the template has moved on from. It also counts the
machines that went first, in the write that begins each drain, until a pass finds a new machine that has
joined.
"""

import zlib
from collections.abc import Sequence

from nodetide import plugins
from nodetide.model.ending import EndReason
from nodetide.model.node import IN_SERVICE, Node, Way
from nodetide.model.pause import Pause, Paused
from nodetide.model.pool import Pool
from nodetide.model.record import changed
from nodetide.model.rollout import Rollout
from nodetide.model.template import DAY, Policy, Template
from nodetide.model.words import plural
from nodetide.rules.demand.agents import joins
from nodetide.rules.ending import outdated, pauses
from nodetide.rules.launch import breaker, defects
from nodetide.rules.lifecycle import images

STALLED_AFTER = DAY


def in_service(pool: Pool) -> int:
    return pool.used.machines - pool.warm.machines


def allowance(machines: int, policy: Policy) -> int:
    if isinstance(given := policy.disruption_budget, int):
        return given
    return max(1, int(machines * float(given.removesuffix("%")) / 100))


def target(template: Template, pool: Pool) -> str:
    kind = (template.makeup.digest, template.makeup.dropped_types, images.of(pool, template).current)
    return f"{zlib.crc32(repr(kind).encode()):08x}"


def _is_proven(pool: Pool, template: Template) -> bool:
    return pool.rollout.proven and pool.rollout.target == target(template, pool)


def why_shut(pool: Pool, template: Template, paused: Sequence[Pause]) -> str:
    """Why no more outdated machines may go, if none may. None goes while nothing could replace it."""
    rollout = pool.rollout
    if pause := pauses.in_force(paused, Paused.LAUNCHES, template.name):
        return str(pause)
    if breaker.is_open(pool.breaker, template):
        return breaker.describe(pool.breaker, template)
    if unusable := defects.why_unusable(pool, template):
        return f"no machine could replace it: {unusable}"
    if _is_proven(pool, template):
        return ""
    if rollout.proven or not rollout.target:
        return "the next pass has yet to begin the rollout"
    if rollout.went < allowance(rollout.machines, template.policy):
        return ""
    return f"{plural(rollout.went, 'outdated machine')} went first, and no new one has joined since"


def has_waited_long(pool: Pool, now: float) -> bool:
    """The first machines went long ago, and nothing has asked for a new one, or none could be had."""
    return pool.rollout.went > 0 and not pool.disrupted and now - pool.rollout.since > STALLED_AFTER


def is_going(node: Node) -> bool:
    return node.exit.intent is not None and node.exit.intent.reason is EndReason.OUTDATED


def passage(before: Node, after: Node) -> int:
    """1 if this change takes a node through the gate, and -1 if it brings it back."""
    return (before.exit.intent is None and is_going(after)) - (is_going(before) and after.exit.intent is None)


def counted(pool: Pool, passed: int, now: float) -> Rollout:
    rollout = pool.rollout
    if rollout.proven or not (passed and rollout.target):
        return rollout
    if not rollout.went:
        rollout = changed(rollout, machines=in_service(pool), since=now)
    return changed(rollout, went=max(0, rollout.went + passed))


def _has_joined(node: Node) -> bool:
    traits = plugins.traits(node.owner)
    if traits.has_agent:
        return joins.has_joined(node)
    return traits.way is Way.ASKS and node.claimed_at is not None


def reviewed(pool: Pool, template: Template, nodes: Sequence[Node], now: float) -> Rollout:
    """The rollout after a pass over all of a template's nodes, ended ones too."""
    rollout = pool.rollout
    if not images.is_settled(pool, template):
        return rollout
    serving = [node for node in nodes if node.state in IN_SERVICE]
    if not any(outdated.why(node, template, pool) for node in serving):
        return Rollout()
    kind = target(template, pool)
    known = images.of(pool, template)
    if known.newest and any(node.machine.image in known.former for node in serving):
        nodes = [node for node in nodes if node.machine.image in known.newest]  # The others have not moved.
    if _is_proven(pool, template) or any(
        _has_joined(node) and outdated.is_current(node, template, pool) for node in nodes
    ):
        return Rollout(target=kind, proven=True)
    if rollout.target and not rollout.proven:
        return changed(rollout, target=kind)
    # Those that still drain for the rollout before go first in this one.
    return Rollout(target=kind, went=sum(map(is_going, serving)), machines=in_service(pool), since=now)
