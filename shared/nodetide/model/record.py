"""What every stored record has in common, and its stored form."""

import binascii
import zlib
from typing import Any, ClassVar, TypeVar

import msgspec

from nodetide.model import format_1, short_names
from nodetide.model.errors import NewerFormat, NodetideError

FORMAT = 2
# With its keys, a longer record would take a second kilobyte, and cost twice as much to write.
LONGEST_PLAIN = 900
_CURRENT = b'{"format":%d,' % FORMAT
_GZIP = 31  # zlib's name for that format.


class Value(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True, gc=False):
    """Immutable data. Defaults are left out of the stored form, so changing one changes the format.

    None is ever in a cycle, and tracking a large table's would make the garbage collector most of a pass.
    """


class Record(Value, frozen=True, kw_only=True, tag_field="format", tag=FORMAT):
    kind: ClassVar[str]

    id: str
    version: int = 0  # As read from the table; 0 for a record that is not stored yet.


R = TypeVar("R", bound=Record)
V = TypeVar("V", bound=msgspec.Struct)

changed = msgspec.structs.replace  # A copy of a value, with the fields that are named.


def as_data(value: object) -> Any:
    """Plain JSON data, as it reads back from the table."""
    return msgspec.json.decode(msgspec.json.encode(value))


def encode(record: Record) -> bytes:
    """JSON, or for a long record that JSON through gzip and base64."""
    plain = msgspec.json.encode(record)
    if len(plain) <= LONGEST_PLAIN:
        return plain
    if len(packed := _packed(plain)) > LONGEST_PLAIN and record.kind == "node":  # It is written most often.
        packed = _packed(short_names.shortened(plain))
    return min(plain, packed, key=len)


def _packed(text: bytes) -> bytes:
    return binascii.b2a_base64(zlib.compress(text, wbits=_GZIP), newline=False)


def unpacked(data: bytes | str) -> bytes:
    """The JSON in a stored form."""
    data = data.encode() if isinstance(data, str) else data
    if not data.startswith(b"H4sI"):  # That is how gzip begins, in base64.
        return data
    return short_names.spelt_out(zlib.decompress(binascii.a2b_base64(data, strict_mode=True), wbits=_GZIP))


def decode(kind: type[R], data: bytes | str) -> R:
    """Read a record, and migrate one of format 1. Raises NewerFormat for a later release's."""
    try:
        if (text := unpacked(data)).startswith(_CURRENT):
            return msgspec.json.decode(text, type=kind)
        fields = msgspec.json.decode(text, type=dict)
        if (format := fields.pop("format", 1)) > FORMAT:
            raise NewerFormat(f"it has format {format}, and this release reads {FORMAT}; upgrade")
        return msgspec.convert(fields if format == FORMAT else format_1.migrated(kind.kind, fields), kind)
    except (msgspec.DecodeError, ValueError, TypeError, LookupError, RecursionError, zlib.error) as error:
        raise NodetideError(f"cannot read a stored {kind.kind}: {error}") from error
