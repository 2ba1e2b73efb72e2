"""Where a site's commands run."""

import os
import posixpath
from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Protocol

from nodetide import commands

TIMEOUT = 20.0
# A job inherits the environment of its submission, and ours holds credentials.
_PASSED_ON = ("PATH", "HOME", "USER", "LOGNAME", "LD_LIBRARY_PATH", "SLURM_CONF", "MOABHOMEDIR")

Variables = Mapping[str, str | None]  # None for one that must not be set.
AS_THEY_ARE: Variables = MappingProxyType({})


class Shell(Protocol):
    def run(self, command: Sequence[str], input: str = "", variables: Variables = AS_THEY_ARE) -> str:
        """The whole output of a command that worked. Else Unavailable, with what the command said."""


class Local:
    def __init__(self, directory: str) -> None:
        self._directory = directory

    def run(self, command: Sequence[str], input: str = "", variables: Variables = AS_THEY_ARE) -> str:
        wanted = {**{name: os.environ.get(name) for name in _PASSED_ON}, **variables}
        return commands.run(
            [posixpath.join(self._directory, command[0]), *command[1:]],
            input=input,
            timeout=TIMEOUT,
            env={name: value for name, value in wanted.items() if value is not None},
        )
