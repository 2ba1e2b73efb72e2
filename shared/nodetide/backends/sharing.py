"""Letting the nodes of a long listing hold one copy of what they repeat, to fit a function's memory."""

from typing import Any

from msgspec.structs import force_setattr

from nodetide.model.node import Node


def share(node: Node, held: dict[Any, Any]) -> None:
    """Changes no value. The node must be newly decoded, and `held` is the listing's own."""
    facts, binding = node.machine, node.host.binding
    _share(held, node, "template", "usage")
    _share(held, facts, "type", "image", "zone")
    _share(held, node.purpose, "revision")
    if binding:
        own = {node.power.name: node.power.name, facts.name: facts.name}
        _share(own, binding, "host", "name", "known_as")
        _share(own, facts, "label")


def _share(held: dict[Any, Any], part: Any, *fields: str) -> None:
    for field in fields:
        if value := getattr(part, field):  # An empty one may be a default, which all records have in common.
            force_setattr(part, field, held.setdefault(value, value))
