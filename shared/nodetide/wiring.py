"""From settings to a backend and providers. Each SDK is imported only when it is needed."""

import os
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import TYPE_CHECKING, get_args

from nodetide.model.errors import Unavailable
from nodetide.model.messages import QueueName
from nodetide.ports import Archive, Dns, Provider, Queue, Store
from nodetide.settings import Settings

if TYPE_CHECKING:
    from nodetide.workflows.context import Context


@dataclass(frozen=True, kw_only=True)
class Backend:
    store: Store
    queues: Mapping[QueueName, Queue]
    archive: Archive


def backend(settings: Settings, *, patient: bool = True) -> Backend:
    """Makes no call and no SDK client. An impatient backend gives up on a call within seconds."""
    from nodetide.backends.aws.archive import S3Archive
    from nodetide.backends.aws.queue import SqsQueue
    from nodetide.backends.aws.session import Aws
    from nodetide.backends.aws.store import DynamoStore

    aws = Aws(settings, patient=patient)
    return Backend(
        store=DynamoStore(aws),
        queues={name: SqsQueue(aws, name) for name in get_args(QueueName)},
        archive=S3Archive(aws),
    )


def context(settings: Settings, deadline: float) -> "Context":
    """For one invocation of a function. Warm invocations share their clients and providers."""
    from nodetide.workflows.context import Context

    state, provider, dns = _kept_warm(settings)
    return Context(
        stack=settings.stack,
        store=state.store,
        queues=state.queues,
        archive=state.archive,
        provider=provider,
        dns=dns,
        now=time.time,
        token=lambda: os.urandom(16).hex(),
        deadline=deadline,
        tick=settings.tick,
    )


@lru_cache(maxsize=4)
def _kept_warm(settings: Settings) -> tuple[Backend, Callable[[str], Provider], Dns | None]:
    return backend(settings), cache(lambda name: _provider(settings, name)), _dns(settings)


def _provider(settings: Settings, name: str) -> Provider:
    if name != "ec2":
        raise Unavailable(f"this release has no provider {name!r}; it has ec2")
    from nodetide.providers.ec2 import Ec2Provider

    return Ec2Provider(settings.stack, region=settings.region, endpoint=settings.endpoint)


def _dns(settings: Settings) -> Dns | None:
    if settings.dns_zone is None:
        return None
    from nodetide.providers.route53 import Route53Dns

    return Route53Dns(settings.stack, settings.dns_zone, endpoint=settings.endpoint)
