"""What a writer stores before it changes records of which other processes keep copies."""

from typing import ClassVar

from nodetide.model.record import Record


class ChangeNotice(Record, frozen=True, kw_only=True):
    """workflows/copies.py explains its use."""

    kind: ClassVar[str] = "change"

    # By kind and id: the last digits of the version that is about to be replaced, or 0 for a new record.
    versions: dict[str, dict[str, int]]
    at: float | None = None  # By the functions' clock. A command leaves it to the next pass.
