"""Writing the scheduler's name for a machine back to the cloud, so that people can find it there."""

import logging
from collections.abc import Collection

from nodetide.model import scale
from nodetide.model.errors import NodetideError
from nodetide.model.node import IN_USE, Node
from nodetide.model.sequences import grouped
from nodetide.model.template import TemplateSet
from nodetide.workflows.context import WIND_DOWN, Context
from nodetide.workflows.nodes import NodeWriter

log = logging.getLogger(__name__)

MOST_A_PASS = 100
LONGEST_WHEN_CROWDED = 5.0  # Seconds. Such a pass has little of its minute to spare.


def write(ctx: Context, templates: TemplateSet, nodes: Collection[Node]) -> None:
    """Nothing depends on these tags, so a failure is only logged, and a pass spends only spare time."""
    until = ctx.deadline - 3 * WIND_DOWN
    if len(nodes) > scale.CROWDED:
        until = min(until, ctx.now() + LONGEST_WHEN_CROWDED)
    due = (n for n in nodes if n.host.binding and n.host.binding.known_as != n.machine.label and _is_ours(n))
    for name, alike in grouped(due, lambda node: node.provider).items():
        try:
            if ctx.provider(name).traits.labels:
                _label(ctx, templates, name, alike[:MOST_A_PASS], until)
        except NodetideError as error:
            log.warning("could not tag machines of %s with their host names: %s", name, error)


def _is_ours(node: Node) -> bool:
    return node.state in IN_USE and node.machine.untagged_since is None


def _label(ctx: Context, templates: TemplateSet, provider: str, nodes: list[Node], until: float) -> None:
    written: dict[str, str] = {}
    try:
        for node in nodes:
            if node.host.binding and ctx.now() < until:
                ctx.provider(provider).label(node.machine_id, node.host.binding.known_as)
                written[node.id] = node.host.binding.known_as
    finally:
        done = [node for node in nodes if node.id in written]
        NodeWriter(ctx, templates).note(done, lambda node, _: node.with_machine(label=written[node.id]))
