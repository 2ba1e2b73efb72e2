"""Everything that one invocation of a function may touch."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple, cast

from nodetide.model import messages
from nodetide.model.checkup import Recipients
from nodetide.model.errors import NodetideError
from nodetide.model.messages import Message, QueueName
from nodetide.model.template import DEFAULT_PROVIDER, AwsPlace
from nodetide.ports import LONGEST_CALL, LONGEST_LAUNCH, Archive, Dns, Provider, Queue
from nodetide.rules.ending.marks import Notice
from nodetide.rules.launch import rate_limits
from nodetide.workflows.set_aside import TolerantStore

if TYPE_CHECKING:
    from nodetide.workflows.copies import Copies
    from nodetide.workflows.kept_templates import KeptTemplates

WIND_DOWN = 10.0  # Seconds before its timeout at which a function starts nothing new.
# Seconds that must be left for a provider's call, and for storing what came of it.
TIME_TO_CALL = LONGEST_CALL + WIND_DOWN / 2
TIME_TO_LAUNCH = LONGEST_LAUNCH + WIND_DOWN / 2


class OutOfTime(NodetideError):
    """The function is near its timeout. What is left is in the table, for the next pass."""


class NoTimeToCall(OutOfTime):
    """A provider's call could outlast the function. There may still be time for other work."""


class _InTime(NamedTuple):
    """Gives providers that begin no call which could outlast the function."""

    providers: Callable[[str], Provider]
    now: Callable[[], float]
    deadline: float

    def __call__(self, name: str) -> Provider:
        return cast(Provider, _TimedProvider(self.providers(name), self))


class _TimedProvider:
    def __init__(self, provider: Provider, time: _InTime) -> None:
        self._provider, self._time = provider, time

    def __getattr__(self, name: str) -> Any:
        if not callable(found := getattr(self._provider, name)):
            return found

        def call(*arguments: object) -> object:
            if self._time.deadline - self._time.now() < (
                TIME_TO_LAUNCH if name == "launch" else TIME_TO_CALL
            ):
                raise NoTimeToCall(f"too little of the function's time is left for a provider's {name} call")
            return found(*arguments)

        return call


@dataclass(frozen=True, kw_only=True)
class Context:
    stack: str
    store: TolerantStore
    queues: Mapping[QueueName, Queue]
    archive: Archive
    provider: Callable[[str], Provider]
    connect: Callable[..., Provider] | None = None  # From a name and a `connection` that is not pushed yet.
    dns: Dns | None
    now: Callable[[], float]
    token: Callable[[], str]  # 32 random hex digits.
    deadline: float  # When the host ends this invocation.
    tick: float  # The period of the timers.
    sleep: Callable[[float], None] = time.sleep
    gathering: float = 0.0  # Seconds for which a burst of events may gather, if the host delivers batches.
    home_providers: tuple[str, ...] = (DEFAULT_PROVIDER,)  # Watched even if the templates are lost.
    aws_home: AwsPlace = AwsPlace()  # noqa: RUF009 (It is a tuple.)
    call_in_url: str | None = None
    call_in_key: Callable[[], str] | None = None  # None with no endpoint. Calling it may raise Unavailable.
    recipients: Callable[[], Recipients] | None = None  # None with no alarms. It may raise Unavailable.
    notice: Notice = lambda *_: None  # It is told each answer of the permit, for `plan`.
    kept_templates: "KeptTemplates | None" = None  # Warm invocations share them.
    copies: "Copies | None" = None  # And these. Only a function has any.

    def __post_init__(self) -> None:
        # Any store will do, and `met` starts empty.
        store = TolerantStore(self.store, self.kept_templates, self.copies, self.now)
        object.__setattr__(self, "store", store)
        providers = self.provider.providers if isinstance(self.provider, _InTime) else self.provider
        object.__setattr__(self, "provider", _InTime(providers, self.now, self.deadline))

    def send(self, message: Message, delay: float = 0.0) -> None:
        self.queues[message.queue].send([messages.encode(message)], delay)

    def pause(self, seconds: float) -> None:
        """Sleep, but not into the time that is kept for winding down."""
        if (seconds := min(seconds, self.deadline - WIND_DOWN - self.now())) > 0:
            self.sleep(seconds)

    def winding_down(self) -> "Context":
        """For what must be stored even in the time that is kept for winding down. It gets half of that."""
        return replace(self, deadline=self.deadline + WIND_DOWN / 2)

    def back_off(self, conflicts: int) -> None:
        """For a write that many functions may be trying at once."""
        self.pause(rate_limits.conflict_pause(conflicts, self.now()))

    def check_time(self, needed: float = WIND_DOWN) -> None:
        if self.now() > self.deadline - needed:
            raise OutOfTime("stopping before the function's timeout")
