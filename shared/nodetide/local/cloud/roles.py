"""Any role can be assumed. Its key names its account, whose machines are its own, and its session."""

import re
from datetime import UTC, datetime, timedelta
from html import escape

from werkzeug import Response

from nodetide.local.cloud.wire import Data


def assume(parameters: Data) -> Response:
    key = f"role-{parameters['RoleArn'].split(':')[4]}-{parameters['RoleSessionName']}"
    return Response(
        f"<AssumeRoleResponse><AssumeRoleResult><Credentials><AccessKeyId>{escape(key)}</AccessKeyId>"
        "<SecretAccessKey>local</SecretAccessKey><SessionToken>local</SessionToken>"
        f"<Expiration>{(datetime.now(UTC) + timedelta(hours=1)).isoformat()}</Expiration>"
        "</Credentials></AssumeRoleResult></AssumeRoleResponse>"
    )


def account_of(access_key: str) -> str | None:
    found = re.match(r"role-([0-9]{12})-", access_key)
    return found[1] if found else None
