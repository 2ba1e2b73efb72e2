"""Writing to the terminal. Text is never read as markup, and nothing in it can steer the terminal."""

import itertools
import json
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple, TextIO

from nodetide.cli.spool import Spool


class Styled(NamedTuple):
    text: str
    style: str = ""


Line = str | Styled | list[Styled]


def printable(text: str) -> str:
    return text if text.isprintable() else "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def show(lines: Iterable[Line], stream: TextIO | None = None) -> None:
    stream = stream or sys.stdout
    if stream.isatty():
        from rich.console import Console
        from rich.text import Text

        console = Console(file=stream, soft_wrap=True)
        for line in lines:
            console.print(Text.assemble(*_parts(line)))
    else:
        for line in lines:
            print("".join(text for text, _ in _parts(line)), file=stream)
    stream.flush()


@contextmanager
def screen() -> Iterator[Callable[[Iterable[Line]], None]]:
    """The whole terminal, and a function that redraws it. What does not fit is cut."""
    from rich.live import Live
    from rich.text import Text

    def draw(lines: Iterable[Line]) -> None:
        joined = Text("\n", no_wrap=True, overflow="ellipsis").join(Text.assemble(*_parts(x)) for x in lines)
        live.update(joined, refresh=True)

    with Live(screen=True, auto_refresh=False) as live:
        yield draw


def _parts(line: Line) -> list[Styled]:
    parts = [Styled(line)] if isinstance(line, str) else [line] if isinstance(line, Styled) else line
    return [Styled(printable(text), style) for text, style in parts]


def note(text: str, style: str = "") -> None:
    """For the person, and not part of the result."""
    show([Styled(text, style)], sys.stderr)


def warn(warnings: Iterable[str]) -> None:
    for warning in warnings:
        note(f"warning: {warning}", "yellow")


def print_json(value: object) -> None:
    if not isinstance(value, Spool):
        print(json.dumps(value, indent=2), flush=True)
        return
    before = "["
    for batch in value.batches():
        sys.stdout.write(before + json.dumps(batch, indent=2).removeprefix("[").removesuffix("\n]"))
        before = ","
    print("\n]" if value else "[]", flush=True)


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> Iterator[Line]:
    """A row is never cut or folded to fit, so that an id can be copied, and a line can be found by grep."""
    from rich.cells import cell_len

    heading = [[Styled(name.upper(), "bold") for name in header]] if header else []
    grid = Spool(itertools.chain(heading, ([_cell(value) for value in row] for row in rows)))
    widths: list[int] = []
    for row in grid:
        lengths = [cell_len(cell.text) for cell in row]
        widths = [max(pair) for pair in zip(widths or lengths, lengths, strict=True)]
    for row in grid:
        padded = [
            Styled(text + " " * (width - cell_len(text) + 2), style)
            for (text, style), width in zip(row, widths, strict=True)
        ]
        yield [*padded[:-1], row[-1]]


def _cell(value: object) -> Styled:
    text, style = value if isinstance(value, Styled) else ("" if value is None else str(value), "")
    return Styled(printable(text) or "-", style)
