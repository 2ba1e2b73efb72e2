"""Working out which machine a scheduler or a person means by an id, a host name or an address."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from nodetide import plugins
from nodetide.model.ending import EndReason
from nodetide.model.errors import BadInput
from nodetide.model.node import IN_SERVICE, Node, NodeState, Owner, Tombstone, Way
from nodetide.rules.demand.asks.claims import is_held, is_owed

Known = Node | Tombstone


class Host(NamedTuple):
    """A machine as somebody names it. The id wins where both are given."""

    name: str = ""
    machine_id: str = ""


def short_name(name: str) -> str:
    return name.lower().partition(".")[0]


def is_live(known: Known) -> bool:
    return isinstance(known, Node) and known.state in IN_SERVICE


def is_disowned(known: Known) -> bool:
    return isinstance(known, Node) and known.reason is EndReason.DISOWNED


def without_slot(name: str) -> str:
    """HTCondor shows where a job runs as slot1_2@host."""
    return name.rpartition("@")[2]


def holds_power_name(node: Node) -> bool:
    """Whether the named host that it was launched for is still this machine."""
    if node.exit.replaced or node.state in (NodeState.STOPPED, NodeState.TERMINATED):
        return False
    was_let_go = node.power.superseded_at is not None or node.host.dropped or not is_live(node)
    return node.host.binding is not None or not was_let_go


class NoSuchMachine(BadInput):
    """No record has that id, name or address."""


class Directory:
    def __init__(self, known: Iterable[Known]) -> None:
        self._by_id: dict[str, dict[str, Known]] = defaultdict(dict)  # Two sites can both have a job 101.
        self._by_name: dict[str, list[Known]] = defaultdict(list)
        self._by_power_name: dict[str, list[Node]] = defaultdict(list)
        for item in known:
            self._by_id[item.machine_id][item.id] = item
            if isinstance(item, Node) and item.power.name:
                self._by_power_name[item.power.name.lower()].append(item)
            names = (item.name.lower(), _site_name(item))
            for key in {*names, *map(short_name, names), item.address} - {""}:
                self._by_name[key].append(item)

    def matches(self, host: Host) -> list[Known]:
        """Every machine that this could mean. Names match short or full, in any letter case."""
        if not self._is_by_id(host):
            return self._named(host.name)
        found = self._by_id.get(host.machine_id or host.name, {})
        return [item for item in self._named(host.name) if item.id in found] or list(found.values())

    def _is_by_id(self, host: Host) -> bool:
        return bool(host.machine_id) or host.name in self._by_id

    def _named(self, name: str) -> list[Known]:
        name = without_slot(name).lower().rstrip(".")
        stem = short_name(name)
        # A full name matches a node known by its short one, and never a node of another domain.
        by_short = [one for one in self._by_name.get(stem, []) if stem in (one.name.lower(), _site_name(one))]
        return list({item.id: item for item in (*self._by_name.get(name, []), *by_short)}.values())

    def resolve(self, host: Host, by: Owner = Owner.API) -> Known:
        """The one machine that is meant. Raises BadInput with the reason to leave all of them alone."""
        matches = [item for item in self.matches(host) if not is_disowned(item)]
        is_scheduler = plugins.traits(by).way is not Way.DIRECT
        served = [node for node in self._by_power_name.get(host.name.lower(), ()) if not is_disowned(node)]
        if served and not self._is_by_id(host) and plugins.traits(by).way is not Way.ASKS:
            holders = [node for node in served if holds_power_name(node)]
            if not (matches := [*holders, *(one for one in matches if is_live(one) and one not in served)]):
                raise BadInput(_why_unheld(served))
            # A machine that still boots may be the one that is meant, so it is not passed over.
            if len(in_service := [one.machine_id for one in matches if is_live(one)]) > 1:
                raise BadInput(f"the name fits {' and '.join(in_service)}; give the id")
        if not matches:
            raise NoSuchMachine("not a machine of this stack")
        if is_scheduler:  # It means a host of its own, whoever else has had the name since.
            matches = [item for item in matches if item.owner is by] or matches
        live = [item for item in matches if isinstance(item, Node) and is_live(item)]
        if len(live) > 1 and self._is_by_id(host):
            names = " and ".join(item.name or item.id for item in live)
            raise BadInput(f"the id fits {names}; give the host name")
        # Nobody has been given a machine that is still booting, and it may be a dead one that we never saw.
        booted = [node for node in live if node.state is not NodeState.BOOTING]
        dead = [item for item in matches if not is_live(item)]
        owed = _owed(dead, booted) if is_scheduler else []
        if len(alike := [*booted, *owed[:1]] if booted else live) > 1:
            raise BadInput(f"the name fits {' and '.join(item.machine_id for item in alike)}; give the id")
        return (booted or owed or (served and live) or dead or live)[0]


def _site_name(known: Known) -> str:
    binding = known.host.binding if isinstance(known, Node) and not known.power.name else None
    return binding.known_as.lower() if binding else ""


def _why_unheld(served: Sequence[Node]) -> str:
    last = max(served, key=lambda node: node.power.at)
    fate = "has ended" if last.ended_at else f"is {last.state}; give that id if you mean it"
    return f"no machine has that name now; the last that had it, {last.machine_id}, {fate}"


def _owed(dead: Sequence[Known], booted: Sequence[Node]) -> list[Known]:
    """Host names get reused. These are the dead machines that a scheduler could still mean by one."""
    if (owed := [item for item in dead if is_owed(item)]) or any(map(is_held, booted)):
        return owed
    # Its claim of a dead one may still be in the queue.
    return [item for item in dead if isinstance(item, Node) and item.ready_at and not item.claim.returned]


def same_name(one: str, other: str) -> bool:
    """Short or full, and in any letter case."""
    one, other = one.lower(), other.lower()
    return one in (other, short_name(other)) or other == short_name(one)
