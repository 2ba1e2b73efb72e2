"""Tests reach loopback only: whatever the developer's shell holds, they get dummy credentials."""

import os

for name in [name for name in os.environ if name.startswith(("AWS_", "AZURE_", "NODETIDE_"))]:
    del os.environ[name]
os.environ.update(
    AZURE_TOKEN_CREDENTIALS="EnvironmentCredential",  # A client that asks Azure's default chain fails here.
    AWS_ACCESS_KEY_ID="testing",
    AWS_SECRET_ACCESS_KEY="testing",
    AWS_DEFAULT_REGION="us-east-1",
    AWS_EC2_METADATA_DISABLED="true",
    AWS_CONFIG_FILE=os.devnull,
    AWS_SHARED_CREDENTIALS_FILE=os.devnull,
    AWS_ENDPOINT_URL="http://127.0.0.1:9",  # A client that forgets its endpoint fails here.
    SAM_CLI_TELEMETRY="0",
)
