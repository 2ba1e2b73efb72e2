"""From a file as somebody saved it to plain JSON data, or to a BadInput that names the line and cause."""

import json
import re
from pathlib import Path

from nodetide.model.errors import BadInput
from nodetide.templates import json_syntax
from nodetide.templates.json_syntax import Place
from nodetide.templates.limits import MAX_BYTES

_STARTS_AS_JSON = re.compile(r"(?:\s++|#[^\n]*+)*+[{\[/]")


def read_bytes(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except FileNotFoundError:
        raise BadInput(f"{path}: no such file") from None
    except IsADirectoryError:
        raise BadInput(f"{path}: is a directory; expected a file") from None
    except OSError as error:
        raise BadInput(f"{path}: cannot be read: {error.strerror or error}") from None
    except ValueError:
        raise BadInput(f"{str(path)!r}: is not a possible file name") from None
    _check_size(data, str(path))
    return data


def decode(data: bytes, source: str) -> str:
    """Text from UTF-8, UTF-16 or UTF-32, with no byte-order mark, and its line ends as they were."""
    _check_size(data, source)
    encoding = json.detect_encoding(data)
    try:
        return data.decode(encoding).lstrip("\ufeff")
    except UnicodeDecodeError as error:
        line = data[: error.start].decode(encoding, "replace").count("\n") + 1
        name = "-".join(encoding.upper().split("-")[:2])
        raise BadInput(
            f"{source}: line {line}: byte 0x{error.object[error.start]:02x} is not valid {name} text; "
            "save the file as UTF-8"
        ) from None


def unix_lines(text: str) -> str:
    return text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")


def read_json(data: bytes, source: str) -> object:
    return json_syntax.parse(_text(data, source, "JSON"), source)


def read_document(path: Path) -> object:
    """Read JSON or YAML."""
    return Document(read_bytes(path), str(path)).value


class Document:
    """JSON or YAML, read, that can say where a key stands."""

    def __init__(self, data: bytes, source: str) -> None:
        suffix = Path(source).suffix.lower()
        self._text = _text(data, source, "JSON" if suffix == ".json" else "JSON or YAML")
        self._lines: dict[Place, int] | None = None
        if suffix == ".json" or _STARTS_AS_JSON.match(self._text):
            try:
                self.value = json_syntax.parse(self._text, source)
                return
            except BadInput:
                if suffix not in (".yaml", ".yml"):  # YAML's flow style starts as JSON does.
                    raise
        from nodetide.templates import yaml_syntax

        self.value, self._lines = yaml_syntax.parse(self._text, source)

    def line(self, place: Place) -> int | None:
        """None for a key that an alias brought."""
        if self._lines is None:
            self._lines = json_syntax.lines(self._text)
        return self._lines.get(place)


def _check_size(data: bytes, source: str) -> None:
    if len(data) > MAX_BYTES:
        raise BadInput(f"{source}: is too large; the limit is {MAX_BYTES >> 20} MB")


def _text(data: bytes, source: str, expected: str) -> str:
    text = unix_lines(decode(data, source))
    if not text or text.isspace():
        raise BadInput(f"{source}: is empty; expected {expected}")
    return text
