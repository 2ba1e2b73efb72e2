"""Entries of the history, and their form in the archive: gzip JSON Lines, partitioned by date."""

import gzip
import io
import math
import re
import time
from collections.abc import Iterable, Iterator, Sequence

import msgspec

from nodetide.model import record
from nodetide.model.action import Action
from nodetide.model.node import Node
from nodetide.model.record import changed
from nodetide.model.request import Attempt, Request, Return
from nodetide.model.words import HIDDEN

Historic = Request | Attempt | Node | Return | Action
KINDS: dict[str, type[Historic]] = {kind.kind: kind for kind in (Request, Attempt, Node, Return, Action)}
PREFIX = "history/"
SUFFIX = ".jsonl.gz"


class _Line(msgspec.Struct):
    kind: str
    record: msgspec.Raw


def began(item: Historic) -> float:
    return item.transitions[0].at if isinstance(item, Node) else item.created_at


def reaches_back_to(item: Historic) -> float:
    """A machine that was found after a lost table is charged from its launch, which may be long before."""
    if not isinstance(item, Node) or not item.bill.charges:
        return began(item)
    return min(began(item), item.launched_at if item.bill.moved_until else item.bill.charges[0].at)


def identity(item: Historic) -> tuple[str, str, float]:
    """The same for every copy of a record. The id is not enough, since a keyed one can be used again."""
    return item.kind, item.id, began(item)


def partition(ended_at: float) -> str:
    return f"{PREFIX}date={time.strftime('%Y-%m-%d', time.gmtime(ended_at))}/"


def object_key(items: Sequence[Historic], now: float, token: str) -> str:
    """For records that ended on one day. It says what time they span, so that a listing can rule it out."""
    first, last = min(map(reaches_back_to, items)), max(item.ended_at or 0 for item in items)
    return f"{partition(last)}{now:.0f}-{token[:12]}-from{math.floor(first)}-to{math.ceil(last)}{SUFFIX}"


def span(key: str) -> tuple[float, float]:
    """No record in this object began before the first time, or ended after the second."""
    found = re.search(r"-from([0-9]+)-to([0-9]+)\.", key)
    return (int(found[1]), int(found[2])) if found else (-math.inf, math.inf)


def month(key: str) -> str:
    """YYYY-MM, of a partition or of an object in it."""
    return key.removeprefix(f"{PREFIX}date=")[:7]


def templates_of(item: Historic) -> list[str]:
    if isinstance(item, Request):
        return [group.template for group in item.groups]
    if isinstance(item, Action):
        return [item.template, *(one["name"] for one in item.changes if one.get("kind") == "template")]
    return [] if isinstance(item, Return) else [item.template]


def requests_of(item: Historic) -> list[str]:
    if isinstance(item, Node):
        return [item.request, *item.purpose.earlier_requests]
    return [item.id if isinstance(item, Request) else item.request]


def machines_of(item: Historic) -> list[str]:
    """Their ids in the cloud."""
    if isinstance(item, Node):
        return [item.machine_id]
    if isinstance(item, Request):
        return []
    ids = [ref.id for ref in item.nodes] if isinstance(item, Return) else item.nodes
    return [id.partition("/")[2] for id in ids]


def names_of(node: Node) -> set[str]:
    """Every host name and address that it has had, the cloud's and the scheduler's, in lower case."""
    names = [node.name, node.address, node.public_name, node.public_address, node.dns_name, node.power.name]
    for binding in filter(None, (node.host.binding, *node.host.old_bindings)):
        names += [binding.name, binding.known_as]
    return {name.lower() for name in (*names, *node.machine.former_names) if name}


def without_secrets(item: Historic) -> Historic:
    """As history gives it and the archive keeps it. Any text in a call's parameters may be user data."""
    if isinstance(item, Attempt):
        return changed(item, parameters={})
    if isinstance(item, Request) and any(group.environment for group in item.groups):
        groups = (changed(one, environment=dict.fromkeys(one.environment, HIDDEN)) for one in item.groups)
        return changed(item, groups=tuple(groups))
    return item


def pack(items: Iterable[Historic]) -> bytes:
    lines = (msgspec.json.encode({"kind": item.kind, "record": item}) + b"\n" for item in items)
    return gzip.compress(b"".join(lines), compresslevel=6, mtime=0)


def unpack(data: bytes) -> Iterator[Historic]:
    with gzip.open(io.BytesIO(data)) as lines:
        for text in lines:
            line = msgspec.json.decode(text, type=_Line)
            if kind := KINDS.get(line.kind):
                yield record.decode(kind, bytes(line.record))
