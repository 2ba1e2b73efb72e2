"""Reading a secret from Azure Key Vault, as the function app's managed identity."""

import os

from azure.core.exceptions import AzureError
from azure.identity import ManagedIdentityCredential
from azure.keyvault.secrets import KeyVaultSecretIdentifier, SecretClient

from nodetide.model.errors import Unavailable


def read_secret(url: str) -> str | None:
    try:
        secret = KeyVaultSecretIdentifier(url)
        identity = ManagedIdentityCredential(client_id=os.environ.get("AZURE_CLIENT_ID"))
        client = SecretClient(
            secret.vault_url, identity, retry_total=1, connection_timeout=3, read_timeout=10
        )
        return client.get_secret(secret.name, secret.version).value
    except (AzureError, ValueError) as error:
        raise Unavailable(f"cannot read the secret {url}: {error}") from error
