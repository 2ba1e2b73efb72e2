"""How a report of any size travels: in parts that each fit a message, and an item of the table."""

import zlib
from collections.abc import Iterable, Iterator, Sequence

import msgspec
from msgspec.structs import asdict

from nodetide.model.agent import Demand, HostReport, ReportPart
from nodetide.model.errors import BadInput
from nodetide.model.messages import MOST_PACKED, PackedReport, Report
from nodetide.model.record import changed
from nodetide.model.sequences import chunks

ITEMS_A_PLAIN_PART = 250  # About 50 KB, with the longest host names that DNS allows 200 KB.
ITEMS_A_PACKED_PART = 17_000
# The scheduler's host is not trusted, and a few bytes can unpack to a thousand times as many.
BYTES_A_PART, MOST_BYTES, MOST_ITEMS = 8 * 2**20, 32 * 2**20, 200_000

Contents = tuple[tuple[HostReport, ...], tuple[Demand, ...]]


def in_parts(
    blank: Report, hosts: Sequence[HostReport], demand: Sequence[Demand], *, may_pack: bool = True
) -> list[Report]:
    # A job names the templates that can run it, so its size goes with their number.
    jobs_a_part = max(1, ITEMS_A_PLAIN_PART // max(1, len(blank.templates) // 2))
    if len(hosts) + len(demand) <= jobs_a_part:
        return [changed(blank, hosts=tuple(hosts), demand=tuple(demand))]
    parts: list[Report]
    if may_pack:
        items: list[HostReport | Demand] = [*hosts, *demand]
        packed = [one for chunk in chunks(items, ITEMS_A_PACKED_PART) for one in _packed(chunk)]
        _check(sum(size for _, size in packed), len(items))
        parts = [PackedReport(**asdict(blank), packed=data) for data, _ in packed]
    else:
        parts = [changed(blank, hosts=tuple(chunk)) for chunk in chunks(hosts, ITEMS_A_PLAIN_PART)]
        parts += [changed(blank, demand=tuple(chunk)) for chunk in chunks(demand, jobs_a_part)]
    return [changed(part, part=number, parts=len(parts)) for number, part in enumerate(parts)]


def _packed(items: Sequence[HostReport | Demand]) -> Iterator[tuple[bytes, int]]:
    """Each part, with its size when it is unpacked."""
    text = msgspec.json.encode(
        [[one for one in items if isinstance(one, kind)] for kind in (HostReport, Demand)]
    )
    if len(text) <= BYTES_A_PART and len(data := zlib.compress(text)) <= MOST_PACKED:
        yield data, len(text)
    elif half := len(items) // 2:
        yield from (*_packed(items[:half]), *_packed(items[half:]))
    else:
        raise BadInput(f"one host or kind of job takes {len(text):,} bytes, which no report can hold")


def as_record(part: Report, id: str, now: float) -> ReportPart:
    packed = part.packed if isinstance(part, PackedReport) else b""
    return ReportPart(id=id, stored_at=now, hosts=part.hosts, demand=part.demand, packed=packed)


def joined(report: Report, parts: Iterable[ReportPart]) -> Report:
    """With the contents of these parts. It takes no further part once they are over a limit."""
    hosts, demand, size = list[HostReport](), list[Demand](), 0
    for part in parts:
        text = _inflated(part.packed) if part.packed else b"[[],[]]"
        try:
            contents = msgspec.json.decode(text, type=Contents)
        except (ValueError, RecursionError) as error:
            raise BadInput(f"a part of a report holds no hosts and jobs: {error}") from error
        hosts += (*part.hosts, *contents[0])
        demand += (*part.demand, *contents[1])
        size += max(len(text), len(part.packed))
        _check(size, len(hosts) + len(demand))
    return changed(report, hosts=tuple(hosts), demand=tuple(demand))


def _inflated(data: bytes) -> bytes:
    inflater = zlib.decompressobj()
    try:
        text = inflater.decompress(data, BYTES_A_PART + 1)
    except zlib.error as error:
        raise BadInput(f"a part of a report cannot be unpacked: {error}") from error
    if not inflater.eof or len(text) > BYTES_A_PART:
        raise BadInput(f"a part of a report is cut short, or unpacks to over {BYTES_A_PART >> 20} MB")
    return text


def _check(size: int, items: int) -> None:
    if size > MOST_BYTES or items > MOST_ITEMS:
        raise BadInput(
            f"a report may hold {MOST_ITEMS:,} hosts and kinds of job in {MOST_BYTES >> 20} MB, and this one "
            "holds more; divide the templates among several stacks"
        )
