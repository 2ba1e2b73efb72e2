"""Reading only what `replies.machine` uses of a DescribeInstances reply.

Parsing every instance as XML would fill a large pass's minute. But a fleet's instances have few *layouts*:
the same elements in the same order, with other text between them. So each layout is parsed once, with a
number in the place of each text, and botocore's model of EC2 says which numbers are the fields in USED. An
instance is then only cut at its angle brackets. A reply with anything unusual is left whole to botocore.
"""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from functools import lru_cache
from typing import Any
from xml.etree.ElementTree import Element, ParseError, fromstring

EVENT = "before-parse.ec2.DescribeInstances"
_BEGIN, _END = "<instancesSet>", "</instancesSet>"
_ITEM = re.compile("<(/?)item>")
_PLAIN_TAG = re.compile(r"/\w+|\w+( ?/)?")  # Not a comment, CDATA, or one with attributes.

Reader = Callable[[Sequence[str]], Any]  # From the texts of an instance.


def _fields(names: str, **nested: Mapping[str, Any]) -> dict[str, Any]:
    return {name: {} for name in names.split()} | nested


USED = _fields(
    """InstanceId InstanceType InstanceLifecycle ImageId ClientToken LaunchTime StateTransitionReason
    PrivateDnsName PrivateIpAddress Ipv6Address PublicDnsName PublicIpAddress CapacityReservationId""",
    State=_fields("Name"),
    StateReason=_fields("Code Message"),
    Tags=_fields("Key Value"),
    Placement=_fields("AvailabilityZone"),
    CpuOptions=_fields("CoreCount ThreadsPerCore"),
    CapacityReservationSpecification=_fields("", CapacityReservationTarget=_fields("CapacityReservationId")),
    NetworkInterfaces=_fields(
        "PrivateIpAddress",
        Attachment=_fields("DeviceIndex NetworkCardIndex"),
        Ipv6Addresses=_fields("Ipv6Address"),
    ),
)


def skim(
    convert: Callable[[Any], Any],
    operation_model: Any,
    response_dict: dict[str, Any],
    customized_response_dict: dict[str, Any],
    **_: object,
) -> None:
    """A handler for EVENT. All the instances come as one reservation.

    Each is converted at once, since pages of dictionaries would keep the garbage collector busy.
    """
    if response_dict["status_code"] == 200:
        shape = operation_model.output_shape.members["Reservations"].member.members["Instances"].member
        with suppress(ParseError, ValueError):
            customized_response_dict.update(_page(response_dict["body"].decode(), shape, convert))
            response_dict["body"] = b"<DescribeInstancesResponse/>"


def _page(body: str, shape: Any, convert: Callable[[Any], Any]) -> dict[str, Any]:
    instances, outside, at = list[Any](), list[str](), 0
    while (begin := body.find(_BEGIN, at)) >= 0:
        outside.append(body[at:begin])
        at = body.index(_END, begin) + len(_END)
        items = _items(body, begin + len(_BEGIN), at - len(_END))
        instances += (convert(_instance(item, shape)) for item in items)
    rest = fromstring("<taken/>".join([*outside, body[at:]]))
    reservations = rest.findall("{*}reservationSet/{*}item")
    taken = rest.findall("{*}reservationSet/{*}item/{*}taken")
    if rest.find("{*}reservationSet") is None or not len(reservations) == len(taken) == len(outside):
        raise ValueError("it is not a listing in which each reservation has its instances")
    token = rest.findtext("{*}nextToken")
    return {"Reservations": [{"Instances": instances}]} | ({"NextToken": token} if token else {})


def _items(body: str, at: int, end: int) -> Iterator[str]:
    """All that lies between these places, cut after each outermost item."""
    depth = 0
    for mark in _ITEM.finditer(body, at, end):
        depth += -1 if mark[1] else 1
        if not depth:
            yield body[at : mark.end()]
            at = mark.end()
    if body[at:end].strip():
        raise ValueError("something follows the last instance")


def _instance(item: str, shape: Any) -> Any:
    texts = item.replace(">", "<").split("<")  # Every other piece is a tag.
    if len(texts) != 2 * item.count("<") + 1:
        raise ValueError("a text has an angle bracket")
    return _layout_reader("<".join(texts[1::2]), shape)(texts)


@lru_cache(maxsize=256)
def _layout_reader(layout: str, shape: Any) -> Reader:
    if not all(map(_PLAIN_TAG.fullmatch, tags := layout.split("<"))):
        raise ValueError("an instance has more than elements and text")
    return _reader(fromstring("".join(f"{2 * n or ''}<{tag}>" for n, tag in enumerate(tags))), shape, USED)


def _reader(element: Element, shape: Any, used: Mapping[str, Any]) -> Reader:
    if shape.type_name == "list":
        items = [_reader(item, shape.member, used) for item in element]
        return lambda texts: [read(texts) for read in items]
    if shape.type_name == "structure":
        members = [
            (key, _reader(child, shape.members[key], inner))
            for key, inner in used.items()
            if (child := element.find(shape.members[key].serialization["name"])) is not None
        ]
        return lambda texts: {key: read(texts) for key, read in members}
    convert, place = _SCALARS[shape.type_name], int(element.text or 0)
    return lambda texts: convert(texts[place] if place else "")


@lru_cache(maxsize=4096)
def _text(escaped: str) -> str:
    """Machines repeat most of their text, such as their tags. Through the cache they hold one copy of it."""
    return fromstring(f"<a>{escaped}</a>").text or "" if "&" in escaped or "\r" in escaped else escaped


_SCALARS: dict[str, Callable[[str], Any]] = {
    "string": _text,
    "integer": int,
    "timestamp": datetime.fromisoformat,
}
