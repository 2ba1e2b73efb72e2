"""What a function answers when `doctor` or a push asks."""

from typing import ClassVar

from nodetide.model.machine import Choice
from nodetide.model.node_parts import BootLog
from nodetide.model.price_sheet import PriceSheet
from nodetide.model.record import Record, Value
from nodetide.model.template import Connection, Template

RELEASE = "0.2.0"  # A function's package has no metadata to read this from.
RECHECK = "recheck"  # The id of a check by a pass, of templates to look up again. It gets no answer.


class Trial(Value, frozen=True, kw_only=True):
    """How a try at a template or a provider went."""

    error: str = ""
    passing: bool = False  # The error may be gone at the next try.
    dry_run: bool = False  # The cloud itself was asked whether it would launch.
    missing: tuple[str, ...] = ()  # What a template names that the cloud does not have.
    sizes: tuple[Choice, ...] = ()  # For a push.
    images: tuple[str, ...] = ()  # Likewise, unless the look-up missed something.


class Drafts(Value, frozen=True, kw_only=True):
    """Templates of one provider that a push is about to store."""

    templates: tuple[Template, ...]
    connection: Connection | None = None
    new: tuple[str, ...] = ()  # Those whose machines would differ from the stored template's.
    currency: str = ""  # In which the push wants their prices, if it does.


class Recipients(Value, frozen=True, kw_only=True):
    """Who hears of the stack's alarms."""

    target: str = ""  # The topic or action group.
    active: int = 0
    inactive: int = 0  # Not confirmed, unsubscribed or turned off.
    error: str = ""  # Why they could not be counted.


class Checkup(Record, frozen=True, kw_only=True):
    """Its id is that of the message which asked for it."""

    kind: ClassVar[str] = "checkup"

    at: float  # When the function took the message, by its own clock.
    release: str
    trials: dict[str, Trial] = {}
    recipients: Recipients | None = None  # None unless it was asked for, and the stack has alarms.
    console: BootLog | None = None
    sheets: tuple[PriceSheet, ...] | None = ()  # For a push to store. None while they are being fetched.
    drafts: Drafts | None = None  # With these it is no answer, but a push's question.
