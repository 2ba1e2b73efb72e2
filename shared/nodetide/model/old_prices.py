"""The prices of the hours from before nodes had charges."""

from typing import ClassVar

from nodetide.model.record import Record
from nodetide.model.template import Template


class OldPrices(Record, frozen=True, kw_only=True):
    """The first prices that the stack knew. It is stored once, and the archive's copy outlives the table."""

    kind: ClassVar[str] = "old_prices"

    id: str = "current"
    templates: dict[str, Template] = {}  # With nothing but their prices.
    is_archived: bool = False
