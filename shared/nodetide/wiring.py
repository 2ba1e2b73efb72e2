"""From settings to a backend and providers. Each SDK is imported only when it is needed."""

import os
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, lru_cache, partial
from typing import TYPE_CHECKING, get_args

import msgspec

from nodetide import plugins
from nodetide.model.checkup import Recipients
from nodetide.model.errors import BadInput, NoCredentials, Unavailable
from nodetide.model.messages import QueueName
from nodetide.model.template import DEFAULT_PROVIDER, AwsPlace, Connection, Template
from nodetide.ports import Archive, Dns, Provider, Queue, Setup, Store
from nodetide.settings import Settings

if TYPE_CHECKING:
    from nodetide.workflows.context import Context
    from nodetide.workflows.copies import Copies
    from nodetide.workflows.kept_templates import KeptTemplates


@dataclass(frozen=True, kw_only=True)
class Backend:
    store: Store
    queues: Mapping[QueueName, Queue]
    archive: Archive
    aws_home: Callable[[], AwsPlace] = AwsPlace  # It may take a call.


def backend(settings: Settings, *, patient: bool = True, checks_account: bool = True) -> Backend:
    """Makes no call and no SDK client. An impatient backend gives up on a call within seconds."""
    if settings.backend == "azure":
        return _azure(settings, patient)
    return _aws(settings, patient, checks_account)


def check_account(settings: Settings) -> None:
    """For a command that runs a workflow, or reaches a provider, with its user's credentials."""
    if settings.account:
        from nodetide.backends.aws.session import Aws

        with suppress(NoCredentials):  # Then it reaches no account, and on Azure it may need none.
            Aws(settings, checks_account=True).check_account()


def _aws(settings: Settings, patient: bool, checks_account: bool) -> Backend:
    from nodetide.backends.aws.archive import S3Archive
    from nodetide.backends.aws.queue import SqsQueue
    from nodetide.backends.aws.session import Aws
    from nodetide.backends.aws.store import DynamoStore

    aws = Aws(settings, patient=patient, checks_account=checks_account)
    queues = {name: SqsQueue(aws, name) for name in get_args(QueueName)}
    return Backend(store=DynamoStore(aws), queues=queues, archive=S3Archive(aws), aws_home=aws.home)


def _azure(settings: Settings, patient: bool) -> Backend:
    try:
        from nodetide.backends.azure.account import StorageAccount
    except ImportError as error:
        raise Unavailable(f"a stack on Azure needs the extra [azure]: {error}") from error
    from nodetide.backends.azure.archive import BlobArchive
    from nodetide.backends.azure.queue import StorageQueue
    from nodetide.backends.azure.store import TableStore

    account = StorageAccount(settings, patient=patient)
    queues = {name: StorageQueue(account, name) for name in get_args(QueueName)}
    return Backend(store=TableStore(account), queues=queues, archive=BlobArchive(account))


def backup(settings: Settings, name: str) -> Store:
    """One of the hourly copies on Azure. On AWS, the table that a stack of this name would have."""
    if settings.backend == "azure":
        from nodetide.backends.azure import account, backups

        return backups.read(account.StorageAccount(settings), name)
    if (name := name.removesuffix("-state")) == settings.stack:
        raise BadInput(f'"{name}" is this stack itself; restore the backup to a table of another name first')
    return backend(replace(settings, stack=name)).store


def backups(settings: Settings) -> dict[str, float]:
    """When each was taken, by name."""
    if settings.backend != "azure":
        raise BadInput("on AWS, DynamoDB keeps the backups; restore the table to a point in time first")
    backend(settings)  # It says so if the SDK is missing.
    from nodetide.backends.azure import account, backups

    return backups.listed(account.StorageAccount(settings))


def context(settings: Settings, deadline: float, as_user: bool = False, function: str = "stack") -> "Context":
    """For one invocation of a function. Warm invocations share their clients, providers and copies."""
    from nodetide.workflows.context import Context
    from nodetide.workflows.set_aside import TolerantStore

    state, dns = _kept_warm(settings)

    def connect(name: str, connection: Connection) -> Provider:
        # Only a role tells the functions apart, so those in one process share any other provider.
        caller = (
            "stack" if "role_arn" not in connection.settings else "administrator" if as_user else function
        )
        return _connected(settings, name, msgspec.json.encode(connection), as_user, caller)

    return Context(
        stack=settings.stack,
        store=TolerantStore(state.store),
        queues=state.queues,
        archive=state.archive,
        provider=_providers(state.store, connect),
        connect=connect,
        dns=dns,
        now=time.time,
        token=lambda: os.urandom(16).hex(),
        deadline=deadline,
        tick=settings.tick,
        gathering=min(3.0, settings.tick / 20) if settings.backend == "aws" else 0.0,
        aws_home=AwsPlace(settings.account or "", settings.region or ""),
        call_in_url=settings.call_in_url,
        call_in_key=_call_in_key(settings),
        recipients=partial(_recipients, settings, settings.alarms) if settings.alarms else None,
        home_providers=(DEFAULT_PROVIDER,) if settings.backend == "aws" else (),
        kept_templates=None if as_user else _kept_templates(settings),
        copies=None if as_user else _copies(settings),
    )


@lru_cache(maxsize=4)
def _kept_templates(settings: Settings) -> "KeptTemplates":
    from nodetide.workflows.kept_templates import KeptTemplates

    return KeptTemplates(time.time)


@lru_cache(maxsize=4)
def _copies(settings: Settings) -> "Copies":
    from nodetide.workflows.copies import Copies

    return Copies(time.time)


@lru_cache(maxsize=4)
def _kept_warm(settings: Settings) -> tuple[Backend, Dns | None]:
    state = backend(settings, checks_account=False)  # A function's role is the stack's own.
    if settings.dns_zone is None:
        return state, None
    from nodetide.providers.route53 import Route53Dns

    return state, Route53Dns(
        settings.stack, settings.dns_zone, endpoint=settings.endpoint, profile=settings.profile
    )


@lru_cache(maxsize=4)
def _call_in_key(settings: Settings) -> Callable[[], str] | None:
    if (reference := settings.call_in_key) is None:
        return None
    from nodetide.providers.secrets import Secrets

    secrets = Secrets(settings)
    return lambda: secrets.value(reference)


def _recipients(settings: Settings, target: str) -> Recipients:
    if settings.backend == "azure":
        from nodetide.backends.azure import alarms as action_group

        return action_group.recipients(target)
    from nodetide.backends.aws import alarms, session

    return alarms.recipients(session.Aws(settings, patient=False), target)


def _providers(store: Store, connect: Callable[[str, Connection], Provider]) -> Callable[[str], Provider]:
    """For one invocation, which sees a push that has changed a provider's settings."""
    from nodetide.workflows import catalog

    pushed = cache(lambda: catalog.read(store))

    def provider(name: str) -> Provider:
        connection = None if name == DEFAULT_PROVIDER else pushed().connections.get(name)
        if name != DEFAULT_PROVIDER and connection is None and pushed().version < 0:
            raise Unavailable(f'provider "{name}": the catalog, which has its settings, is unreadable')
        return connect(name, connection or Connection(kind=name))

    return provider


@lru_cache(maxsize=32)
def _connected(settings: Settings, name: str, encoded: bytes, as_user: bool, function: str) -> Provider:
    from nodetide.providers.guard import guarded
    from nodetide.providers.secrets import Secrets
    from nodetide.workflows import catalog
    from nodetide.workflows.set_aside import TolerantStore

    def templates() -> list[Template]:
        kept = None if as_user else _kept_templates(settings)
        _, pushed = catalog.load(TolerantStore(_kept_warm(settings)[0].store, kept))
        return [template for template in pushed.templates.values() if template.provider == name]

    connection = msgspec.json.decode(encoded, type=Connection)
    setup = Setup(
        stack=settings.stack,
        name=name,
        settings=connection.settings,
        secret=Secrets(settings).value,
        templates=templates,
        as_user=as_user,
        function=function,
        aws_account=settings.account if settings.backend == "aws" else None,
        aws_region=settings.region,
        aws_endpoint=settings.endpoint,
        aws_profile=settings.profile,
    )
    try:
        return guarded(name, lambda: plugins.driver(connection.kind).connect(setup))
    except BadInput as error:
        raise Unavailable(f'provider "{name}": {error}') from error
