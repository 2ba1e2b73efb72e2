"""Writing the five scripts."""

import shlex
import sys
from collections.abc import Mapping
from pathlib import Path

from nodetide.schedulers.hostfactory.calls import CALLS
from nodetide.settings import Settings


def write_scripts(directory: Path, settings: Settings, environment: Mapping[str, str]) -> None:
    """The scripts carry all that they need, since a scheduler may start them with no environment."""
    directory.mkdir(parents=True, exist_ok=True)
    variables = {**environment, **settings.environment()}
    exports = "".join(f"export {name}={shlex.quote(value)}\n" for name, value in variables.items())
    for call in CALLS:
        run = f'exec {shlex.quote(sys.executable)} -I -m nodetide.schedulers.hostfactory {call} "$@"\n'
        draft = directory / f".{call}.sh.new"
        draft.write_text(f"#!/bin/sh\n# Written by nodetide.\n{exports}{run}")
        draft.chmod(0o755)
        draft.replace(directory / f"{call}.sh")
