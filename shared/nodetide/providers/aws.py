"""Clients for AWS, and what a failed call means."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from botocore import exceptions
from botocore.config import Config

from nodetide import aws_clients
from nodetide.model.errors import NodetideError, Unavailable
from nodetide.model.machine import RefusalKind, refused

# A fleet makes two calls, and both must end within LONGEST_LAUNCH.
CONNECT_TIMEOUT = 3
READ_TIMEOUT = 20
CALLS_AT_ONCE = 16  # Of one client.

_CODES = {
    RefusalKind.CAPACITY: """
        InsufficientInstanceCapacity InsufficientCapacity UnfulfillableCapacity InsufficientHostCapacity
        InsufficientCapacityOnHost InsufficientReservedInstanceCapacity ReservationCapacityExceeded
        InsufficientVolumeCapacity InsufficientFreeAddressesInSubnet SpotMaxPriceTooLow
    """,
    RefusalKind.QUOTA: """
        VcpuLimitExceeded InstanceLimitExceeded MaxSpotInstanceCountExceeded MaxFleetCountExceeded
        VolumeLimitExceeded MaxIOPSLimitExceeded NetworkInterfaceLimitExceeded LaunchTemplateLimitExceeded
    """,
    RefusalKind.TRANSIENT: """
        RequestLimitExceeded RequestResourceCountExceeded Throttling ThrottlingException RequestThrottled
        EC2ThrottledException PriorRequestNotComplete ExpiredToken ExpiredTokenException RequestExpired
        PendingVerification
    """,
}
KINDS = {code: kind for kind, codes in _CODES.items() for code in codes.split()}

# An earlier call with this token did something.
_TOKEN_USED = ("IdempotentInstanceTerminated", "IdempotentParameterMismatch")
_NEVER_SENT = (
    exceptions.EndpointConnectionError,
    exceptions.ConnectTimeoutError,
    exceptions.ProxyConnectionError,
    exceptions.NoCredentialsError,
    exceptions.CredentialRetrievalError,
)
_CANNOT_BE_SENT = (
    exceptions.ParamValidationError,
    exceptions.NoRegionError,
    exceptions.PartialCredentialsError,
    exceptions.ProfileNotFound,
)


def client(
    service: str,
    region: str | None,
    endpoint: str | None,
    *,
    profile: str | None,
    attempts: int,
    timeout: float = 0,
    role: aws_clients.AssumedRole | None = None,
) -> Any:
    config = Config(
        connect_timeout=CONNECT_TIMEOUT,
        read_timeout=timeout or READ_TIMEOUT,
        retries={"mode": "standard", "total_max_attempts": attempts},
        max_pool_connections=CALLS_AT_ONCE,
    )
    made = aws_clients.client(service, profile, region, endpoint, config, role)
    made.meta.events.register_first("needs-retry.*.*", _give_up_if_hung)
    return made


def _give_up_if_hung(caught_exception: Exception | None, **_: object) -> None:
    """A second try would take a call past LONGEST_CALL."""
    if isinstance(caught_exception, exceptions.ReadTimeoutError):
        raise caught_exception


def code_of(error: BaseException | None) -> str:
    if isinstance(error, exceptions.ClientError):
        return error.response.get("Error", {}).get("Code") or ""
    return ""


def words_of(error: Exception) -> str:
    if isinstance(error, exceptions.ClientError):
        return f"{code_of(error)}: {error.response.get('Error', {}).get('Message', '')}"
    return f"{type(error).__name__}: {error}"


def refusal_kind(error: Exception) -> RefusalKind | None:
    """What kind of refusal an error is, or None if the call may have taken effect."""
    if isinstance(error, _NEVER_SENT):
        return RefusalKind.TRANSIENT
    if isinstance(error, _CANNOT_BE_SENT):
        return RefusalKind.PERMANENT
    if not isinstance(error, exceptions.ClientError):
        return None
    code = code_of(error)
    if code in KINDS:  # Before the status: EC2 sends capacity errors as 500, and throttling as 503.
        return KINDS[code]
    status = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)
    from_aws = code and not code.isdigit()
    return RefusalKind.PERMANENT if from_aws and 400 <= status < 500 and code not in _TOKEN_USED else None


@contextmanager
def refusable(action: str, harmless: str | None = None) -> Iterator[None]:
    """Raise Refused for what certainly did not happen, and Unavailable for any other code but `harmless`."""
    try:
        yield
    except NodetideError:
        raise
    except Exception as error:  # A garbled reply can raise nearly anything inside the SDK.
        if code_of(error) == harmless:
            return
        if kind := refusal_kind(error):
            raise refused(words_of(error), kind) from error
        raise Unavailable(f"{action} failed: {words_of(error)}") from error


@contextmanager
def available(action: str) -> Iterator[None]:
    """Raise Unavailable for any failure."""
    try:
        yield
    except NodetideError:
        raise
    except Exception as error:
        raise Unavailable(f"{action} failed: {words_of(error)}") from error
