"""The variables by which Azure's SDK finds its credentials. This needs no SDK."""

import os
from collections.abc import Mapping

_PLAIN = (
    "AZURE_CLIENT_ID",
    "AZURE_TENANT_ID",
    "AZURE_AUTHORITY_HOST",
    "AZURE_TOKEN_CREDENTIALS",
    "AZURE_CLIENT_SEND_CERTIFICATE_CHAIN",
    "IDENTITY_ENDPOINT",  # With the next, the identity of a server under Azure Arc.
    "IMDS_ENDPOINT",
)
_PATHS = ("AZURE_CLIENT_CERTIFICATE_PATH", "AZURE_FEDERATED_TOKEN_FILE", "AZURE_CONFIG_DIR")
_SECRETS = ("AZURE_CLIENT_SECRET", "AZURE_CLIENT_CERTIFICATE_PASSWORD")


def carried(environ: Mapping[str, str], common: Mapping[str, str]) -> tuple[dict[str, str], list[str]]:
    """What scripts need of the installing shell, given what those for AWS would, and warnings."""
    found = {name: value for name, value in common.items() if not name.startswith("AWS_")}
    if "AWS_CA_BUNDLE" in common:  # What --ca-bundle sets.
        found["REQUESTS_CA_BUNDLE"] = common["AWS_CA_BUNDLE"]
    found |= {name: environ[name] for name in _PLAIN if environ.get(name)}
    found |= {
        name: os.path.abspath(os.path.expanduser(environ[name])) for name in _PATHS if environ.get(name)
    }
    return found, [
        f"{name} is not written to the scripts; they need the host's managed identity, "
        "or AZURE_CLIENT_CERTIFICATE_PATH with no password"
        for name in _SECRETS
        if environ.get(name)
    ]
