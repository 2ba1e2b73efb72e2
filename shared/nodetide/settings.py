"""Which stack to talk to, and how to reach it. Credentials are left to the SDK's own chain."""

import json
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from nodetide.model.errors import BadInput

SYSTEM_CONFIG = Path("/etc/nodetide/config.json")

_SHAPES = {
    # The stack's name starts the name of its bucket, which S3 limits to 63 characters in lower case.
    "stack": (r"[a-z][a-z0-9-]{0,31}", "up to 32 lower-case letters, digits or dashes, a letter first"),
    "region": (r"[a-z]+(-[a-z0-9]+)+", "a region, such as eu-west-1"),
    "endpoint": (r"https?://[^\s/]+\S*", "a URL that starts with http:// or https://"),
    "profile": (r"[^\x00-\x1f]+", "the name of an AWS profile"),
    "account": (r"[0-9]{12}", "an AWS account's 12 digits, as text"),
    "dns_zone": (r"[A-Z0-9]{1,32}", "the id of a Route 53 hosted zone"),
}


@dataclass(frozen=True, kw_only=True)
class Settings:
    stack: str
    region: str | None = None  # None leaves it to the AWS profile.
    endpoint: str | None = None  # An emulator that serves every AWS service.
    profile: str | None = None
    account: str | None = None  # Saves the call that would look it up.
    dns_zone: str | None = None  # For the functions only, as is `tick`.
    tick: float = 60.0

    def __post_init__(self) -> None:
        problems = [
            f"{name} is {value!r}; expected {expected}"
            for name, (pattern, expected) in _SHAPES.items()
            if (value := getattr(self, name)) is not None
            and not (isinstance(value, str) and re.fullmatch(pattern, value))
        ]
        if type(self.tick) not in (int, float) or not 0 < self.tick <= 86400:
            problems.append(f"tick is {self.tick!r}; expected seconds, above 0 and up to 86400")
        if problems:
            raise BadInput(*problems)

    @classmethod
    def load(
        cls,
        *,
        stack: str | None = None,
        region: str | None = None,
        endpoint: str | None = None,
        profile: str | None = None,
        config: Path | None = None,
        environ: Mapping[str, str] = os.environ,
    ) -> "Settings":
        """Each setting comes from its argument, else its NODETIDE_* variable, else the config file."""
        path = config or _find_config(environ)
        sources: list[Mapping[str, Any]] = [
            {"region": environ.get("AWS_REGION") or environ.get("AWS_DEFAULT_REGION")},
            _read_config(path) if path else {},
            {field.name: environ.get(_variable(field.name)) for field in fields(cls)},
            {"stack": stack, "region": region, "endpoint": endpoint, "profile": profile},
        ]
        values = {k: v for source in sources for k, v in source.items() if v not in (None, "")}
        if "stack" not in values:
            raise BadInput(
                'no stack is named; give --stack, set NODETIDE_STACK, or put {"stack": "NAME"} in '
                f"~/.config/nodetide/config.json or {SYSTEM_CONFIG}"
            )
        if isinstance(tick := values.get("tick"), str):
            try:
                values["tick"] = float(tick)
            except ValueError:
                raise BadInput(f"tick is {tick!r}; expected a number of seconds") from None
        return cls(**values)

    def environment(self) -> dict[str, str]:
        """The variables from which `load` makes these same settings, whatever config files there are."""
        chosen = {
            _variable(field.name): str(value)
            for field in fields(self)
            if (value := getattr(self, field.name)) != field.default
        }
        return {**chosen, "NODETIDE_CONFIG": os.devnull}


def _variable(name: str) -> str:
    return f"NODETIDE_{name.upper()}"


def _find_config(environ: Mapping[str, str]) -> Path | None:
    if named := environ.get("NODETIDE_CONFIG"):
        return Path(named)
    home = environ.get("HOME") or os.path.expanduser("~")
    places = (Path(home, ".config/nodetide/config.json"), SYSTEM_CONFIG)
    return next((place for place in places if os.path.isfile(place)), None)


def _read_config(path: Path) -> dict[str, Any]:
    try:
        values = json.loads(path.read_bytes().strip() or "{}")
    except OSError as error:
        raise BadInput(f"{path}: cannot read the config file: {error.strerror}") from error
    except (ValueError, RecursionError) as error:
        raise BadInput(f"{path}: the config file is not JSON: {error}") from error
    if not isinstance(values, dict):
        raise BadInput(f'{path}: expected an object, such as {{"stack": "NAME"}}')
    known = [field.name for field in fields(Settings)]
    if unknown := [key for key in values if key not in known]:
        raise BadInput(*(f"{path}: {key!r} is not a setting; expected {', '.join(known)}" for key in unknown))
    return values
