"""Where each provider's machines are, and which changes of that a push must refuse.

A node is keyed by its provider's name. If the name leads elsewhere, its machines count as vanished and run
on. If two names lead to one place, one machine can get two nodes.
"""

import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any

import msgspec

from nodetide import plugins
from nodetide.model.errors import BadInput
from nodetide.model.record import changed
from nodetide.model.template import DEFAULT_PROVIDER, AwsPlace, Connection, TemplateSet
from nodetide.templates.dialects import Destination, is_reference

UNKNOWN = AwsPlace()


def of(connection: Connection, home: AwsPlace = UNKNOWN) -> Destination:
    """For a provider that declares none, or is no longer installed, every setting but its credentials."""
    with suppress(BadInput, msgspec.ValidationError):
        if declared := getattr(plugins.dialect(connection.kind), "destination", None):
            from_home = (home,) if connection.kind == DEFAULT_PROVIDER else ()
            return Destination(*declared(connection.settings, *from_home))
    where = json.dumps(_without_credentials(connection.settings), sort_keys=True)
    return Destination(f"{connection.kind} {where}", connection.settings)


def _without_credentials(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    return {key: _without_credentials(item) for key, item in value.items() if not is_reference(item)}


def shared(connections: Mapping[str, Connection], home: AwsPlace = UNKNOWN) -> Iterator[str]:
    """A problem for each provider of a file that reaches the same place as an earlier one."""
    everyone = {DEFAULT_PROVIDER: Connection(kind=DEFAULT_PROVIDER), **connections}
    found = {name: of(connection, home) for name, connection in everyone.items()}
    for name, destination in found.items():
        if (first := next(other for other in found if found[other] == destination)) != name:
            yield (
                f'providers "{first}" and "{name}" are the same, since both reach {destination.where}; '
                "keep one, and name it in the templates of both"
            )


def unmoved(old: TemplateSet, new: TemplateSet) -> TemplateSet:
    """The old templates, less those that go to another region or account of EC2.

    The same keys can hold in both places, but neither warm machines nor prices carry over.
    """

    def place(file: TemplateSet, name: str) -> str:
        provider = file.templates[name].provider
        connection = file.connections.get(provider, Connection(kind=provider))
        return of(connection).where if connection.kind == DEFAULT_PROVIDER else ""

    both = (name for name in old.templates if name in new.templates)
    return changed(old, templates={n: old.templates[n] for n in both if place(old, n) == place(new, n)})


def changed_unsafely(
    known: Mapping[str, Connection],
    pushed: Mapping[str, Connection],
    in_use: Callable[[str], str],
    home: AwsPlace = UNKNOWN,
) -> Iterator[str]:
    """A problem for each provider that may not change so. `in_use` tells what one still has, if anything."""
    left_out = {name: of(connection, home) for name, connection in known.items() if name not in pushed}
    for name, connection in pushed.items():
        new, old = of(connection, home), of(known[name], home) if name in known else None
        if old and known[name].kind != connection.kind:
            yield f'provider "{name}" has been of type {known[name].kind}; use another name'
        elif old and old.where != new.where and (has := in_use(name)):
            yield (
                f'provider "{name}" has {has} at {old.where}, and this push points it at {new.where}, so '
                "they would run on unseen; give the new place a provider of another name, or first return "
                "the machines and let the launches end"
            )
        elif old != new and (other := next((one for one in left_out if left_out[one] == new), None)):
            yield (
                f'provider "{name}" reaches {new.where}, which is known to this stack as "{other}"; '
                "keep that name, so that no machine is counted twice"
            )
