"""Finding the code for a kind of provider: ours, or another package's."""

import importlib
from types import ModuleType

from nodetide.model.errors import BadInput

GROUP = "nodetide.providers"
BUILT_IN = ("ec2", "azure_vm", "cyclecloud", "libcloud", "batch_site")


def dialect(kind: str) -> ModuleType:
    """A module with `read_connection` and `read_launch`. It needs no SDK."""
    return _load(kind, "templates")


def driver(kind: str) -> ModuleType:
    """A module with `connect`."""
    return _load(kind, "providers")


def _load(kind: str, package: str) -> ModuleType:
    try:
        if kind in BUILT_IN:
            return importlib.import_module(f"nodetide.{package}.{kind}")
        from importlib.metadata import entry_points

        others = entry_points(group=GROUP)
        if kind in others.names:
            module: ModuleType = others[kind].load()
            return module
    except ImportError as error:
        raise BadInput(f'provider type "{kind}" needs a package that is not installed: {error}') from error
    known = ", ".join((*BUILT_IN, *sorted(others.names)))
    raise BadInput(f'there is no provider type "{kind}"; the types are {known}')
