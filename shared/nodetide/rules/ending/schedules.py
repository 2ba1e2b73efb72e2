"""Machines beyond the maxNumber that a template's schedule gives it now."""

from collections.abc import Sequence

from nodetide import plugins
from nodetide.model.ending import EndReason
from nodetide.model.node import IN_SERVICE, Node, NodeState, Proposal, Way
from nodetide.model.node_parts import Activity
from nodetide.model.template import Template
from nodetide.rules.ending import marks
from nodetide.rules.ending.reasons import intent


def reviewed(
    name: str, template: Template | None, nodes: Sequence[Node], now: float
) -> list[tuple[Node, Proposal]]:
    """The drains to begin and to call off. `nodes` are the template's own, and any that stand in for it."""
    cap = template.cap_at(now) if template and template.has_scheduled_cap else None
    serving = [node for node in nodes if node.state in IN_SERVICE]
    # Demand may call a revocable drain off, and a machine that is kept outlasts any drain.
    staying = [node for node in serving if not node.drain or node.drain.revocable or node.kept_by]
    units, found = sum(node.usage.units for node in staying), []
    why = intent(EndReason.OVER_CAP, _detail(name))
    for node in sorted(filter(_can_be_drained, staying), key=_order):
        if cap is not None and units > cap:
            found += [] if _is_powering_up(node) else [(node, Proposal(node, (why,)))]
            units -= node.usage.units
    for node in () if found else (node for node in serving if node.drain == why):
        units += 0 if node.kept_by else node.usage.units
        if cap is None or units <= cap:
            found.append((node, Proposal(marks.undrained(node, "its maxNumber has room for it again", now))))
    return found


def _detail(name: str) -> str:
    return f'the schedule of template "{name}" has no room for it under maxNumber'


def is_draining(node: Node) -> bool:
    return node.drain is not None and node.drain.reason is EndReason.OVER_CAP


def _can_be_drained(node: Node) -> bool:
    is_held = node.kept_by or node.boot.awaits_scheduler or node.purpose.acceptance
    return plugins.traits(node.owner).has_agent and not is_held


def _is_powering_up(node: Node) -> bool:
    """A job may already have been given its name, and would fail with it. So its drain waits for it to join.

    It keeps its place in the order meanwhile, or a machine with a job would be drained in its stead.
    """
    has_joined = node.host.activity in (Activity.OPEN, Activity.BUSY)
    return plugins.traits(node.owner).way is Way.POWERS and not (has_joined or node.drain)


def _order(node: Node) -> tuple[bool, bool, bool, float, str]:
    """Those that drain already, then the idle ones, those that boot, and the newest of the busy ones."""
    is_busy, began = node.host.activity is Activity.BUSY, node.restarted_at or node.launched_at
    return not node.drain, is_busy, node.state is not NodeState.CLAIMED, -began, node.id
