"""Slurm's way of writing many node names: `small-[1-3,07],login`."""

import itertools
import math
import re
from collections.abc import Iterable

from nodetide.model.errors import BadInput

MOST_NAMES = 200_000

_TEXT = r"[A-Za-z0-9_.+@\u00a0-\ud7ff\ue000-\U0010ffff-]"  # Another node's odd name must not spoil a list.
_RANGE = r"[0-9]{1,18}(?:-[0-9]{1,18})?"
_ITEM = re.compile(rf"(?:{_TEXT}|\[{_RANGE}(?:,{_RANGE})*\])+")


def expand(hostlist: str) -> list[str]:
    """The names, in order, each once."""
    items = re.findall(r"(?:\[[^\[\]]*\]|[^,\s])+", hostlist, re.ASCII)  # At commas outside brackets.
    if not items or not all(map(_ITEM.fullmatch, items)):
        raise BadInput(f"{hostlist[:80]!r} is not a list of node names; expected such as small-[1-3,7],gpu-1")
    names: list[str] = []
    for item in items:
        parts = re.split(r"\[(.*?)\]", item)  # Text, ranges, text, and so on.
        ranges = [[_bounds(text, item) for text in part.split(",")] for part in parts[1::2]]
        if len(names) + math.prod(sum(len(span) for span, _ in each) for each in ranges) > MOST_NAMES:
            raise BadInput(f"{hostlist[:80]!r} names more than {MOST_NAMES} nodes")
        numbers = [[f"{n:0{width}d}" for span, width in each for n in span] for each in ranges]
        names += itertools.starmap("{}".join(parts[::2]).format, itertools.product(*numbers))
    return list(dict.fromkeys(names))


def _bounds(text: str, item: str) -> tuple[range, int]:
    """The numbers, and the width to which they are padded."""
    first, _, last = text.partition("-")
    if int(last or first) < int(first):
        raise BadInput(f"the range {text} of {item[:80]} runs backwards")
    return range(int(first), int(last or first) + 1), len(first)


def spelt_out(given: str | Iterable[str]) -> list[str]:
    """The names in these host lists. Text with no bracket or comma is one name, whatever it has in it."""
    texts = [given] if isinstance(given, str) else given
    return [name for text in texts for name in (expand(text) if "[" in text or "," in text else [text])]
