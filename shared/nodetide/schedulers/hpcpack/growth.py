"""Grow decisions: what HPC Pack says that each node group lacks."""

import logging
import math
from collections.abc import Iterator, Sequence

import msgspec

from nodetide.model.agent import Demand
from nodetide.model.record import changed
from nodetide.model.template import Template
from nodetide.schedulers.hpcpack.api import Api
from nodetide.schedulers.hpcpack.keys import node_groups

log = logging.getLogger(__name__)

OUR_GROUP = "NodetideNodes"  # Every machine of ours joins it.
IMPLICIT_GROUPS = frozenset({"default", "computenodes"})  # A compute node is in these without joining.
MOST = 10**9
WHY_WAITING = "the group's grow decision did not fall when they came online"


class _Decision(msgspec.Struct, rename="pascal"):
    cores_to_grow: float
    nodes_to_grow: float
    sockets_to_grow: float


def demand(api: Api, templates: Sequence[Template], *, quiet: bool = False) -> Iterator[Demand]:
    groups = {template.name: {group.lower() for group in node_groups(template)} for template in templates}
    for group, lack in _decisions(api, quiet).items():
        able: tuple[str, ...] | None = None
        if group.lower() not in (*IMPLICIT_GROUPS, OUR_GROUP.lower()):
            able = tuple(name for name, joined in groups.items() if group.lower() in joined)
        # Nothing tells how many sockets a machine has, so each is taken for a machine.
        machines = _rounded_up(lack.nodes_to_grow, lack.sockets_to_grow)
        for count, whole in ((machines, True), (_rounded_up(lack.cores_to_grow), False)):
            if count:
                kind = f"{'nodes' if whole else 'cores'}/{group.lower()}"[:255]
                asked = Demand(count=count, whole_machine=whole, templates=able, net=True, label=group[:255])
                yield changed(asked, kind=kind, why_waiting=WHY_WAITING)


def _decisions(api: Api, quiet: bool) -> dict[str, _Decision]:
    """One group's that cannot be read spoils no other."""
    path, found, faults = "auto-scale/grow-decision", {}, []
    for group, entry in api.read("POST", path, dict[str, object]).items():
        try:
            found[group] = msgspec.convert(entry, _Decision)
        except msgspec.ValidationError as error:
            faults.append(f"the group {group[:100]!r}: {error}")
    if faults and not found:
        raise api.misshapen(path, faults[0])
    for fault in () if quiet else faults:
        log.warning("cannot understand the grow decision of %s", fault)
    return found


def _rounded_up(*amounts: float) -> int:
    # The server adds up fractions, and 3.0000000000000004 is not worth a fourth machine.
    return math.ceil(round(min(MOST, sum(max(0.0, amount) for amount in amounts)), 6))
