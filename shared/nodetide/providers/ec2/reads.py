"""Reading instances and their health. While a zone is out, only a call that names ids elsewhere works."""

import logging
import re
import threading
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import cache, partial
from typing import Any

from nodetide.model.errors import Unavailable
from nodetide.model.machine import Condition, Machine, MachineState, PartialRead
from nodetide.model.sequences import chunks
from nodetide.providers import aws
from nodetide.providers.ec2 import chains, replies, skimming, statuses
from nodetide.providers.ec2.chains import Found
from nodetide.providers.ec2.lookups import BLOCK, Data
from nodetide.providers.ec2.replies import BlockEnds

log = logging.getLogger(__name__)

Filters = Mapping[str, Sequence[str]]

MAX_FILTER_VALUES = 200
PAGE, PAGE_OF_A_PART = 1000, 250  # A page of each part may be in memory at once.
LONG_LISTING = 2000  # Machines.
# An id ends in a hexadecimal digit and never changes, so each machine is always in exactly one of these.
PARTS = tuple(f"*{digit}" for digit in "0123456789abcdef")
# EC2 may cut a page first and match a pattern afterwards. Each part then takes as many calls as the whole.
LEAST_FILLED, SHORT_PAGES = 1 / 8, 2 * len(PARTS)  # Of the parts' pages on average, leaving out so many.
# Filters narrow each other, so each takes a call. Only machines in trouble come back, of the whole account.
_TROUBLES = {
    "system-status.status": ["impaired"],
    "instance-status.status": ["impaired"],
    "event.code": list(statuses.RETIREMENTS),
}
_NEWER_TROUBLES = {"attached-ebs-status.status": ["impaired"], "performance-status.status": ["impaired"]}


def skim_listings(client: Any, stack: str) -> None:
    """The client then gives most instances as machines. One in a Capacity Block needs more than its reply."""

    def convert(instance: Data) -> Machine | Data:
        return instance if instance.get("InstanceLifecycle") == BLOCK else replies.machine(stack, instance)

    client.meta.events.register(skimming.EVENT, partial(skimming.skim, convert))


def filtered(
    client: Any, stack: str, filters: Filters, block_ends: BlockEnds = dict, expected: int = 0
) -> list[Machine]:
    """`block_ends` is called only if a machine is in a Capacity Block. `expected` only saves time.

    Each page needs the token of the one before, so a long listing is begun again, in parts that are read at
    once. The parts must show all that its beginning did, or else the one chain is followed to its end.
    """
    pages = partial(_pages, client, stack, chains.Pace(), cache(block_ends))
    size, enough = (PAGE, LONG_LISTING) if expected < LONG_LISTING else (PAGE_OF_A_PART, PAGE_OF_A_PART)
    chain = pages(Filters=_listed(filters), MaxResults=size)
    found: dict[str, Machine] = {}
    for page in chain:
        found |= page
        if len(found) >= enough:
            if (whole := _in_parts(pages, filters, found)) is not None:
                return [*whole.values()]
            if size < PAGE:
                chain = pages(Filters=_listed(filters), MaxResults=PAGE)
            break
    for page in chain:
        found |= page
    return [*found.values()]


def _in_parts(pages: Callable[..., Iterator[Found]], filters: Filters, known: Found) -> Found | None:
    """None unless EC2 takes the patterns and fills their pages, and the parts have the `known` machines."""
    sizes, too_thin = list[int](), threading.Event()

    def of_part(pattern: str) -> Iterator[Found]:
        chain = pages(Filters=_listed({**filters, "instance-id": [pattern]}), MaxResults=PAGE_OF_A_PART)
        while not too_thin.is_set() and (page := next(chain, None)) is not None:
            sizes.append(len(page))
            if (len(sizes) - SHORT_PAGES) * PAGE_OF_A_PART * LEAST_FILLED > sum(sizes):
                too_thin.set()
            yield page

    try:
        found = chains.together(of_part, PARTS)
    except PartialRead as error:
        if not aws.code_of(error.__cause__).startswith("Invalid"):
            raise
        log.warning("EC2 refuses to list machines in parts, so the listing is slow: %s", error)
        return None
    if too_thin.is_set():
        log.warning("EC2 leaves the pages of a listing in parts nearly empty, so it is read as one")
        return None
    # One that has ended may stop being shown at any moment.
    expected = [id for id, one in known.items() if one.state is not MachineState.TERMINATED] or known
    if lacking := [id for id in expected if id not in found]:
        log.warning("the parts of EC2's listing lack %s, so it is read as one, which is slow", lacking[0])
    return None if lacking else found


def _listed(filters: Filters) -> list[dict[str, Any]]:
    return [{"Name": name, "Values": values} for name, values in filters.items()]


def described(client: Any, stack: str, ids: Collection[str]) -> list[Machine]:
    wanted = sorted(one for one in set(ids) if 0 < len(one) <= 255 and not set(one) & set("*?"))
    named = partial(_named, partial(_pages, client, stack, chains.Pace(), dict))
    return [*chains.together(named, [*chunks(wanted, MAX_FILTER_VALUES)]).values()]


def _named(pages: Callable[..., Iterator[Found]], ids: Sequence[str]) -> Iterator[Found]:
    """An id that EC2 does not know fails the whole call. The error names it, and a filter would ignore it."""
    for _ in range(2):
        try:
            yield from pages(InstanceIds=ids) if ids else ()
            return
        except Unavailable as error:
            if not _is_for_an_id(error):
                raise
            unknown = set(re.findall(r"i-\w+", str(error)))
            ids = [id for id in ids if id not in unknown]
    yield from pages(Filters=_listed({"instance-id": ids}), MaxResults=PAGE) if ids else ()


def _pages(client: Any, stack: str, pace: chains.Pace, block_ends: BlockEnds, **call: Any) -> Iterator[Found]:
    with aws.available("DescribeInstances"):
        pace.wait()
        for page in client.get_paginator("describe_instances").paginate(**call):
            machines = (
                one if isinstance(one, Machine) else replies.machine(stack, one, block_ends)
                for reservation in page["Reservations"]  # A reply without it is not an empty listing.
                for one in reservation["Instances"]
            )
            yield {machine.id: machine for machine in machines}
            if page.get("NextToken"):
                pace.wait()


def conditions(client: Any, ids: Collection[str]) -> dict[str, Condition]:
    """By id while that takes no more calls than the filters do, which is up to 500 machines."""
    found: dict[str, Condition] = {}
    filters = _TROUBLES | _NEWER_TROUBLES
    if len(parts := list(chunks(sorted(ids), statuses.MAX_IDS))) <= len(filters):
        try:
            for some in parts:
                found |= _statuses(client, InstanceIds=some)
            return found
        except Unavailable as error:
            if not _is_for_an_id(error):
                raise
    for name, values in filters.items():
        try:
            found |= _statuses(client, Filters=[{"Name": name, "Values": values}], MaxResults=PAGE)
        except Unavailable as error:
            # A region that lacks a newer check does not know its filter either.
            if name in _TROUBLES or aws.code_of(error.__cause__) != "InvalidParameterValue":
                raise
    return found


def _statuses(client: Any, **call: Any) -> dict[str, Condition]:
    with aws.available("DescribeInstanceStatus"):
        pages = client.get_paginator("describe_instance_status").paginate(**call)
        return {
            one["InstanceId"]: statuses.condition(one) for page in pages for one in page["InstanceStatuses"]
        }


def console(client: Any, id: str) -> str:
    """A Nitro machine gives its latest output. Any other has only what was posted as it changed state."""
    with aws.refusable("GetConsoleOutput", harmless="UnsupportedOperation"):
        if latest := client.get_console_output(InstanceId=id, Latest=True).get("Output"):
            return str(latest)
    return str(client.get_console_output(InstanceId=id).get("Output") or "")


def _is_for_an_id(error: Unavailable) -> bool:
    return aws.code_of(error.__cause__).startswith("InvalidInstanceID")
