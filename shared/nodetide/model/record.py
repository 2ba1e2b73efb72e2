"""What every stored record has in common, and its stored form."""

from typing import Any, ClassVar, TypeVar

import msgspec

from nodetide.model.errors import NewerFormat, NodetideError

FORMAT = 1


class Value(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """Immutable data. Defaults are left out of the stored form, so changing one changes the format."""


class Record(Value, frozen=True, kw_only=True):
    kind: ClassVar[str]

    id: str
    version: int = 0  # As read from the table; 0 for a record that is not stored yet.
    format: int = 1


R = TypeVar("R", bound=Record)
V = TypeVar("V", bound=msgspec.Struct)


def changed(value: V, /, **fields: Any) -> V:
    return msgspec.structs.replace(value, **fields)


def encode(record: Record) -> bytes:
    return msgspec.json.encode(record)


def decode(kind: type[R], data: bytes | str) -> R:
    """Read a record. One of a newer format is read as far as it is understood, and cannot be written."""
    try:
        return msgspec.json.decode(data, type=kind)
    except msgspec.DecodeError as error:
        raise NodetideError(f"cannot read a stored {kind.kind}: {error}; is this release too old?") from error


def check_writable(record: Record) -> None:
    if record.format > FORMAT:
        raise NewerFormat(
            f"{record.kind} {record.id} has format {record.format}, and this release writes {FORMAT}; upgrade"
        )
