"""Keeps the user's own AWS account out of a local stack's reach."""

import os
import threading
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from urllib.parse import urlsplit

from nodetide.settings import Settings

REGION = "us-east-1"

_KEPT = ("AWS_CA_BUNDLE", "AWS_ENDPOINT_URL")  # Neither names an account.
_MOTO_IMAGES = "MOTO_EC2_LOAD_DEFAULT_AMIS"  # The embedded cloud sets it, and we put it back.

_lock = threading.Lock()
_users = 0
_undo = ExitStack()


def client_environment(settings: Settings) -> dict[str, str]:
    """All that a client's process needs. An empty value undoes one that its shell has."""
    unset = {f"NODETIDE_{name}": "" for name in ("PROFILE", "BACKEND", "STORAGE_ACCOUNT", "AZURITE")}
    return {**unset, **settings.environment(), **dummy_credentials(settings.endpoint, settings.azurite)}


def dummy_credentials(*endpoints: str | None) -> dict[str, str]:
    """These win over any profile or instance role, and keep a proxy out of the emulator's way."""
    direct = (os.environ.get("no_proxy") or os.environ.get("NO_PROXY") or "").split(",")
    direct += ["127.0.0.1", "localhost", *(urlsplit(url or "").hostname or "" for url in endpoints)]
    no_proxy = ",".join(dict.fromkeys(filter(None, direct)))
    return {
        "AWS_ACCESS_KEY_ID": "local",
        "AWS_SECRET_ACCESS_KEY": "local",
        "AWS_SESSION_TOKEN": "",
        "AWS_DEFAULT_REGION": REGION,
        "AWS_EC2_METADATA_DISABLED": "true",
        "NO_PROXY": no_proxy,
        "no_proxy": no_proxy,
    }


@contextmanager
def patched_environ(changes: Mapping[str, str | None]) -> Iterator[None]:
    """None removes a variable."""
    before = {name: os.environ.get(name) for name in changes}
    _apply(changes)
    try:
        yield
    finally:
        _apply(before)


def _apply(changes: Mapping[str, str | None]) -> None:
    for name, value in changes.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value


@contextmanager
def sandbox(endpoint: str | None = None) -> Iterator[None]:
    """Give this process dummy credentials. Stacks may overlap, and the last to leave puts things back."""
    global _users
    with _lock:
        changes: dict[str, str | None] = {
            name: None for name in os.environ if name.startswith("AWS_") and name not in _KEPT
        }
        changes |= dummy_credentials(endpoint)
        changes |= {"AWS_CONFIG_FILE": os.devnull, "AWS_SHARED_CREDENTIALS_FILE": os.devnull}
        changes[_MOTO_IMAGES] = os.environ.get(_MOTO_IMAGES)
        _undo.enter_context(patched_environ(changes))
        _users += 1
    try:
        yield
    finally:
        with _lock:
            _users -= 1
            if not _users:
                _undo.close()
