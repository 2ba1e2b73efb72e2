"""The clients of one EC2 provider: in its region, and under its role if it has one.

The role is assumed at the STS endpoint of the stack's own region, whose credentials hold in every region.
They are kept, and renewed from 15 minutes before they expire. A call that cannot have them is never sent.
The session is named after the function, and infra/aws/provider-role.yaml gives each name its own rights.
"""

from functools import cached_property
from typing import Any

from botocore.exceptions import CredentialRetrievalError

from nodetide import aws_clients
from nodetide.model.machine import RefusalKind, refused
from nodetide.model.template import DEFAULT_PROVIDER, AwsPlace
from nodetide.ports import Setup
from nodetide.providers import aws
from nodetide.providers.ec2 import places

STS_TIMEOUT = 2


class Access:
    """As the functions themselves."""

    def __init__(self, region: str | None, endpoint: str | None, profile: str | None) -> None:
        self._region, self._endpoint, self._profile = region, endpoint, profile

    def client(self, service: str, region: str | None = None, **limits: Any) -> Any:
        return aws.client(service, region or self._region, self._endpoint, profile=self._profile, **limits)

    def check(self) -> None:
        """Raises Refused, as permanent, if no call can work until somebody changes a setting."""


class RemoteAccess(Access):
    """To another region or account."""

    def __init__(self, setup: Setup) -> None:
        region = setup.settings.get("region") or setup.aws_region
        super().__init__(region, setup.aws_endpoint, setup.aws_profile)
        self._setup, self._role_arn = setup, setup.settings.get("role_arn")
        self._role = aws_clients.AssumedRole(self._assume) if self._role_arn else None

    def client(self, service: str, region: str | None = None, **limits: Any) -> Any:
        if self._ambiguity:
            raise refused(f'provider "{self._setup.name}" {self._ambiguity}')
        return super().client(service, region, role=self._role, **limits)

    def check(self) -> None:
        try:
            if self._role:
                self._role.credentials.get_frozen_credentials()
        except CredentialRetrievalError as error:
            is_denied = aws.code_of(error.__cause__) == "AccessDenied"
            raise refused(
                str(error), RefusalKind.PERMANENT if is_denied else RefusalKind.TRANSIENT
            ) from error

    @cached_property
    def _sts(self) -> Any:
        return super().client("sts", self._setup.aws_region, attempts=1, timeout=STS_TIMEOUT)

    def _assume(self) -> dict[str, str]:
        try:
            session = f"nodetide-{self._setup.function}"
            given = self._sts.assume_role(RoleArn=self._role_arn, RoleSessionName=session)["Credentials"]
            return {
                "access_key": given["AccessKeyId"],
                "secret_key": given["SecretAccessKey"],
                "token": given["SessionToken"],
                "expiry_time": given["Expiration"].isoformat(),
            }
        except Exception as error:  # As it is, it would be taken for EC2's answer to the call.
            why = aws.words_of(error)
            if aws.code_of(error) == "AccessDenied":
                why = (
                    f"check that the stack's ProviderRoleArns lists it, and that it trusts the caller. {why}"
                )
            raise CredentialRetrievalError(provider=str(self._role_arn), error_msg=why) from error

    @cached_property
    def _ambiguity(self) -> str:
        """A push to a stack on Azure cannot tell where its AWS keys lead, so a place has one spelling."""
        setup = self._setup
        if setup.aws_account or setup.as_user:
            return ""
        with aws.available("asking STS for the stack's account"):
            home = AwsPlace(self._sts.get_caller_identity()["Account"], setup.aws_region or "")
        place = places.of(setup.settings, home)
        if place == home:
            return f'is the same place as "{DEFAULT_PROVIDER}"; name that in its templates instead'
        if self._role and place.account == home.account:
            return "has a role in the stack's own account; leave out roleArn"
        return "" if "region" in setup.settings else "needs a region, since this stack is not on AWS"
