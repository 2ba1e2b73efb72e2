"""Where every client for AWS comes from, so that the table, EC2 and the rest meet one identity."""

import os
import threading
from collections.abc import Callable
from functools import lru_cache
from typing import Any

from botocore.config import Config
from botocore.credentials import CredentialProvider, CredentialResolver, DeferredRefreshableCredentials
from botocore.exceptions import NoCredentialsError
from botocore.session import Session

_lock = threading.Lock()  # Threads may share a client, but not a session.


class AssumedRole(CredentialProvider):
    """Credentials that `assume` fetches at the first call, and again as they near their expiry."""

    def __init__(self, assume: Callable[[], Any]) -> None:
        super().__init__()
        self.credentials = DeferredRefreshableCredentials(assume, "assume-role")

    def load(self) -> Any:
        return self.credentials


def client(
    service: str,
    profile: str | None,
    region: str | None,
    endpoint: str | None,
    config: Config,
    role: AssumedRole | None = None,
) -> Any:
    with _lock:
        session = own = _signed_in(profile)
        if role:
            session = Session(profile=profile)
            session.register_component(
                "data_loader", own.get_component("data_loader")
            )  # EC2's model is large.
            session.register_component("credential_provider", CredentialResolver([role]))
        return session.create_client(service, region, endpoint_url=endpoint, config=config)


def credentials(profile: str | None) -> Any:
    """Its `access_key`, `secret_key` and `token`."""
    with _lock:
        return _signed_in(profile).get_credentials().get_frozen_credentials()


def _signed_in(profile: str | None) -> Any:
    session = _session(profile, frozenset(item for item in os.environ.items() if item[0].startswith("AWS_")))
    # A client made while there are no credentials would never look for them again.
    if session.get_credentials() is None:
        raise NoCredentialsError
    return session


@lru_cache(maxsize=4)
def _session(profile: str | None, _variables: object) -> Session:
    """Kept while the variables stay the same, so a role is assumed once, and an MFA code asked for once."""
    return Session(profile=profile)
