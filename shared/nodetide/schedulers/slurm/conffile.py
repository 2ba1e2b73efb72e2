"""The syntax of slurm.conf and gres.conf."""

import itertools
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from nodetide.model import hostlist
from nodetide.model.errors import BadInput
from nodetide.schedulers.slurm.nodes import template_of

HEADER = "# Written by nodetide.\n"
NODE, PARTITION, NODE_SET, DOWN_NODES, INCLUDE = (
    "NodeName",
    "PartitionName",
    "NodeSet",
    "DownNodes",
    "Include",
)

# Each of these takes the rest of its line. Name is gres.conf's.
_HEADS = {key.lower() for key in (NODE, PARTITION, NODE_SET, DOWN_NODES, "FrontendName", "Name")}
_SETTING = re.compile(r'\s*([\w.]+)\s*=\s*(?:"([^"]*)"(?!\S)|(\S*))')
_COMMENT = re.compile(r"(?<!\\)#.*")


class Line(NamedTuple):
    """One setting of the cluster, or all those of one node, partition or the like. Keys have no case."""

    settings: dict[str, str]
    where: str = ""
    note: str = ""  # A comment to write above it.

    @property
    def key(self) -> str:
        return next(iter(self.settings))

    @property
    def value(self) -> str:
        return self.settings[self.key]

    def is_a(self, *keys: str) -> bool:
        return self.key.lower() in map(str.lower, keys)

    @property
    def sets_defaults(self) -> bool:
        return self.is_a(NODE, PARTITION) and self.value.lower() == "default"

    def get(self, key: str) -> str:
        return next((v for k, v in reversed(self.settings.items()) if k.lower() == key.lower()), "")

    def is_on(self, key: str) -> bool:
        return self.get(key).lower() in ("yes", "true", "up", "1")

    def names(self, key: str = NODE) -> list[str]:
        try:
            return hostlist.expand(self.get(key)) if self.get(key).strip(", ") else []
        except BadInput as error:
            raise BadInput(f"{self.where}: {key}: {error}") from error

    @property
    def features(self) -> list[str]:
        return (self.get("Features") or self.get("Feature")).split(",")

    @property
    def template(self) -> str:
        return template_of(self.features)

    def changed(self, **settings: str) -> "Line":
        """An empty value takes a key away."""
        spelt = {key.lower(): key for key in self.settings}
        merged = self.settings | {spelt.get(key.lower(), key): value for key, value in settings.items()}
        return self._replace(settings={key: value for key, value in merged.items() if value})

    def __str__(self) -> str:
        return " ".join(f"{key}={_quoted(value)}" for key, value in self.settings.items())


def _quoted(value: str) -> str:
    value = value.replace("#", r"\#")
    return value if re.fullmatch(r"\S+", value) else f'"{value}"'


def parse(text: str, source: str) -> Iterator[Line]:
    pending, first = "", 0
    for number, physical in enumerate((*text.split("\n"), ""), 1):
        first = first if pending else number
        pending += _COMMENT.sub("", physical).rstrip()
        if pending.endswith("\\"):
            pending = pending[:-1]
        else:
            yield from _lines(pending.replace(r"\#", "#").strip(), f"{source}, line {first}")
            pending = ""


def _lines(text: str, where: str) -> Iterator[Line]:
    if included := re.fullmatch(r"include\s+(\S+)", text, re.IGNORECASE):
        yield Line({INCLUDE: included[1]}, where)
        return
    settings, at = [], 0
    while found := _SETTING.match(text, at):
        settings.append((found[1], found[3] if found[2] is None else found[2]))
        at = found.end()
    if rest := text[at:].strip():
        raise BadInput(f"{where}: Slurm cannot read {rest[:60]!r}; expected Key=Value, or # before a comment")
    for index, (key, value) in enumerate(settings):
        if key.lower() in _HEADS:
            yield Line(dict(settings[index:]), where)
            return
        yield Line({key: value}, where)


def text_of(lines: Iterable[Line]) -> str:
    return HEADER + "".join(f"\n# {line.note}\n" * bool(line.note) + f"{line}\n" for line in lines)


def by_name(lines: Iterable[Line]) -> dict[str, Line]:
    """The line of each node."""
    return {
        name: line for line in lines if line.is_a(NODE) and not line.sets_defaults for name in line.names()
    }


def partitions(lines: Iterable[Line]) -> dict[str, Line]:
    return {line.value: line for line in lines if line.is_a(PARTITION) and not line.sets_defaults}


def compressed(names: Iterable[str]) -> str:
    """As a host list, such as `small-[1-3,7],login`."""
    numbers: dict[str, set[int]] = {}
    plain = []
    for name in dict.fromkeys(names):
        if found := re.fullmatch(r"(.*[^0-9])([1-9][0-9]{0,8})", name):
            numbers.setdefault(found[1], set()).add(int(found[2]))
        else:
            plain.append(name)
    items = []
    for stem, own in numbers.items():
        runs = itertools.groupby(enumerate(sorted(own)), lambda pair: pair[1] - pair[0])
        spans = ([number for _, number in run] for _, run in runs)
        ranges = ",".join(f"{span[0]}-{span[-1]}" if span[1:] else str(span[0]) for span in spans)
        items.append(f"{stem}[{ranges}]" if len(own) > 1 else stem + ranges)
    return ",".join((*items, *plain))
