"""What a push leaves for the next one: its flags, and the way back."""

import json
from enum import StrEnum
from typing import Any, ClassVar, NamedTuple

from nodetide.model.budget import Budget
from nodetide.model.record import Record, Value
from nodetide.model.template import Catalog


class FlagOrigin(StrEnum):
    GIVEN = "given"
    FOUND = "found"  # Beside the templates file, or in the environment.
    UNKNOWN = "unknown"  # Worked out from templates that were stored with no record of their flags.


class Flag(Value, frozen=True, kw_only=True):
    value: str  # Of a script, its text.
    origin: FlagOrigin = FlagOrigin.GIVEN
    path: str = ""  # Of a script, relative to the templates file.


Flags = dict[str, Flag]  # By name, such as "cluster-name".


class LastPush(Record, frozen=True, kw_only=True):
    """It is written with the catalog. It is a record of its own because only a push needs to read it."""

    kind: ClassVar[str] = "last-push"

    id: str = "current"
    catalog_version: str = ""
    flags: Flags | None = None  # None for templates that came from no file.
    previous: Catalog | None = None  # What a rollback returns to. Its templates stay in the table.
    previous_flags: Flags | None = None
    budgets: dict[str, Budget] = {}  # The catalog's, since no file has their templates' former names.


class Difference(NamedTuple):
    key: str  # Such as policy.bootTimeout.
    old: Any
    new: Any

    def __str__(self) -> str:
        old, new = (json.dumps(value, ensure_ascii=False) for value in (self.old, self.new))
        return f"{self.key}: {old} -> {new}"
