"""Where an EC2 provider's machines are: an account and a region, each the stack's own unless it is given."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from nodetide.model.template import DEFAULT_PROVIDER, AwsPlace, Connection
from nodetide.providers.keys import matching
from nodetide.templates import keys
from nodetide.templates.dialects import Destination
from nodetide.templates.keys import TEXT, Key
from nodetide.templates.section import Section

_region = matching(r"(?i)[a-z]+(-[a-z]+)+-[0-9]+", "a region, such as us-west-2")
_role = matching(
    r"(?a)arn:aws[a-z-]*:iam::[0-9]{12}:role/([!-~]+/)?[\w+=,.@-]{1,64}",
    "a role's ARN, such as arn:aws:iam::111122223333:role/NAME",
)
CONNECTION_KEYS = {
    "region": Key(
        TEXT.by(lambda value, what: _region(value, what).lower()), "Its region. By default, the stack's."
    ),
    "roleArn": Key(TEXT.by(_role), "A role to assume, in the account in which it launches."),
}


def read_connection(section: Section, folder: Path) -> dict[str, str]:
    return keys.read(section, CONNECTION_KEYS)


def of(settings: Mapping[str, Any], home: AwsPlace) -> AwsPlace:
    account = settings["role_arn"].split(":")[4] if "role_arn" in settings else home.account
    return AwsPlace(account, settings.get("region", home.region))


def destination(settings: Mapping[str, Any], home: AwsPlace = AwsPlace()) -> Destination:  # noqa: B008
    account, region = of(settings, home)
    whose = f"account {account}" if account else "the stack's account"
    return Destination(f"EC2 in {whose}, in " + (region or "the stack's region"))


def provider_at(place: AwsPlace, connections: Mapping[str, Connection], home: AwsPlace) -> str | None:
    """Of the providers besides the default one."""
    ours = (name for name, one in connections.items() if one.kind == DEFAULT_PROVIDER)
    return next((name for name in ours if of(connections[name].settings, home) == place), None)
