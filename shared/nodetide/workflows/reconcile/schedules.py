"""What a pass does about the caps that schedules set."""

from collections.abc import Collection

from nodetide.model.node import Node
from nodetide.model.sequences import grouped
from nodetide.model.template import TemplateSet
from nodetide.rules.ending import schedules
from nodetide.workflows import catalog
from nodetide.workflows.context import Context
from nodetide.workflows.nodes import NodeWriter


def enforce(
    ctx: Context, version: str, templates: TemplateSet, nodes: Collection[Node], *, may_drain: bool
) -> list[Node]:
    """`version` is the catalog's. Returns the nodes that changed."""
    names = {name for name, one in templates.templates.items() if may_drain and one.has_scheduled_cap}
    draining = [node for node in nodes if node.exit.intent and schedules.is_draining(node)]
    names |= {name for node in draining for name in (node.template, node.purpose.stands_in_for) if name}
    names -= {hold.template for hold in templates.holds}  # Nothing is known of their caps.
    if not names:
        return []
    own, others = grouped(nodes, lambda n: n.template), grouped(nodes, lambda n: n.purpose.stands_in_for)
    answers = [
        answer
        for name in sorted(names)
        for answer in schedules.reviewed(
            name, templates.templates.get(name), [*own.get(name, ()), *others.get(name, ())], ctx.now()
        )
        if may_drain or not answer[1].intents
    ]
    # A pass may have read the templates minutes ago, and a push may have raised the cap since.
    if not answers or catalog.read(ctx.store).catalog_version != version:
        return []
    return NodeWriter(ctx, templates).store(answers)
