"""Which of a scheduler's hosts is which of our machines. The agent and the functions use this one rule."""

from collections import defaultdict
from collections.abc import Container, Iterable, Sequence
from typing import NamedTuple

from nodetide import plugins
from nodetide.model.agent import HostReport, HostState
from nodetide.model.machine import GONE, HALTED
from nodetide.model.node import IN_SERVICE, Node, NodeState, Tombstone
from nodetide.model.sequences import grouped
from nodetide.rules.demand.powers.names import holder_of, is_powered
from nodetide.rules.lifecycle.boots import lacks_only_call, name_from
from nodetide.rules.lifecycle.directory import Known, same_name, short_name


class Matches(NamedTuple):
    current: dict[str, HostReport]  # By node id: the host that a machine is.
    leftover: list[tuple[HostReport, Known]]  # Hosts of machines that have ended, or have another name now.
    alike: dict[str, list[HostReport]]  # By node id: hosts that may be it, but are not surely ours to touch.

    def hosts(self) -> list[HostReport]:
        others = (host for hosts in self.alike.values() for host in hosts)
        return [*others, *self.current.values(), *(host for host, _ in self.leftover)]


def can_have_host(known: Known) -> bool:
    """A machine that is marked, and still runs, can take a job until the call."""
    if not isinstance(known, Node) or known.state is NodeState.TERMINATED:
        return False
    return known.state in IN_SERVICE or known.machine.state not in (*GONE, *HALTED)


def listed_hosts(known: Known) -> tuple[str, ...]:
    """The scheduler's ids for this machine that it has not been seen to drop."""
    if isinstance(known, Tombstone):
        return known.hosts
    if is_powered(known):  # Such a scheduler never drops a name.
        return ()
    old = tuple(binding.host for binding in known.host.old_bindings if binding.listed)
    return (*old, known.host.binding.host) if known.host.binding else old


def is_renamed(node: Node) -> bool:
    """Whether its host bears a name that the cloud has taken from it. A site's own name is unaffected."""
    binding = node.host.binding
    if binding is None or binding.name == node.name or is_powered(node):
        return False
    return not same_name(binding.name, node.name) and same_name(binding.name, binding.known_as)


def may_have_joined_unseen(known: Known) -> bool:
    """Once a report has shown no host of its name, a later one of that name is somebody else's."""
    if isinstance(known, Tombstone):
        return True
    is_over = not (can_have_host(known) or known.host.dropped)
    return is_over and plugins.traits(known.owner).has_agent and not is_powered(known)


class _Finder:
    """Finds machines by what a host shows of itself."""

    def __init__(self, known: Iterable[Known]) -> None:
        self._by_stem: dict[str, list[tuple[str, Known]]] = defaultdict(list)  # With the whole name.
        self._by_address: dict[str, list[Known]] = defaultdict(list)
        for item in known:
            facts = item.machine if isinstance(item, Node) else item
            for name in filter(None, (facts.name, *facts.former_names)):
                self._by_stem[short_name(name)].append((name, item))
            others = (item.public_address, *item.machine.other_addresses) if isinstance(item, Node) else ()
            for address in filter(None, (facts.address, name_from(facts.address), *others)):
                self._by_address[address].append(item)

    def surely(self, host: HostReport) -> list[Known]:
        """By the cloud's name for it, else its address, else a name that it had, else its short name."""
        similar = self._by_stem.get(short_name(host.name), [])
        named = [(name, item) for name, item in similar if same_name(name, host.name.rstrip("."))]
        # In another domain, a short name is enough only where no address speaks against it.
        return _once(
            ([] if host.address else [item for name, item in named if name == item.name])
            or self.by_address(host)
            or ([] if host.address else [item for _, item in (named if host.addresses else named or similar)])
        )

    def by_address(self, host: HostReport) -> list[Known]:
        """A name such as ip-10-0-0-4 is an address too, in any domain."""
        keys = (host.address, *host.addresses, short_name(host.name))
        return _once(item for key in keys for item in self._by_address.get(key, ()))

    def possibly(self, host: HostReport) -> list[Known]:
        return _once(
            [*self.by_address(host), *(item for _, item in self._by_stem.get(short_name(host.name), ()))]
        )


def _once(items: Iterable[Known]) -> list[Known]:
    return list({item.id: item for item in items}.values())


def match(hosts: Sequence[HostReport], known: Iterable[Known], stale: Container[str] = ()) -> Matches:
    """By the scheduler's id once bound, and before that by name or address. Any other host is not ours.

    `stale` are the nodes that the last pass could not bring up to date.
    """
    known = list(known)
    live = [item for item in known if isinstance(item, Node) and can_have_host(item)]
    bound = {n.host.binding.host: n for n in live if n.host.binding and not (n.power.name or is_renamed(n))}
    named = grouped((node for node in live if node.power.name), lambda node: node.power.name)
    bound |= {host.id: holder_of(host, named[host.id]) for host in hosts if host.id in named}
    current = {bound[host.id].id: host for host in hosts if host.id in bound}
    alike = {n.id: [h] for h in hosts for n in named.get(h.id, ()) if _is_contested(h, n, bound[h.id])}
    matches = Matches(current, [], defaultdict(list, alike))
    if others := [host for host in hosts if host.id not in bound and host.state is not HostState.OFF]:
        _match_by_name(others, known, live, stale, matches)
    return matches


def _is_contested(host: HostReport, node: Node, holder: Node) -> bool:
    """Of two machines for one name, either may be the one that answers, unless the address says which."""
    could_answer = node is not holder and node.ready_at is not None and host.address != holder.address
    return could_answer and host.state not in (HostState.OFF, HostState.STARTING)


def _match_by_name(
    hosts: list[HostReport], known: list[Known], live: list[Node], stale: Container[str], matches: Matches
) -> None:
    past = {id: item for item in known for id in listed_hosts(item)}
    nameless = [node for node in live if not node.power.name]
    # A machine that the cloud has not shown lately may have died, and passed its name and address on.
    shown = [
        node
        for node in nameless
        if node.machine.missing_since is None and not node.machine.from_backup and node.id not in stale
    ]
    freed = {item.address for item in known if not can_have_host(item)}
    misled = _Finder(node for node in shown if _may_be_misled(node, matches.current.get(node.id), freed))
    unbound = _Finder(node for node in shown if node.id not in matches.current)
    ended, everyone = _Finder(filter(may_have_joined_unseen, known)), _Finder(nameless)
    # One that shows life goes first, since the host of a daemon that has died can linger beside it.
    for host in sorted(hosts, key=lambda host: not host.shows_life):
        namesakes = [node for node in unbound.surely(host) if node.id not in matches.current]
        owner = past.get(host.id)
        if owner and not _is_taken_over(host, owner, namesakes):
            matches.leftover.append((host, owner))
        elif len(namesakes) == 1 and (host.shows_life or not _is_booting(namesakes[0])):
            matches.current[namesakes[0].id] = host
            if owner and _waits_for_heir(owner, namesakes[0]):
                matches.leftover.append((host, owner))
            continue
        elif not namesakes and len(heirs := misled.surely(host)) == 1 and _replaces(host, heirs[0], matches):
            matches.leftover.append((matches.current[heirs[0].id], heirs[0]))
            matches.current[heirs[0].id] = host
            continue
        elif not namesakes and (found := ended.surely(host)):
            matches.leftover.append((host, owner := found[0]))
        if host.busy_cores or host.state is HostState.UNKNOWN:
            doubtful = everyone.possibly(host)
        else:
            doubtful = [*namesakes, *everyone.by_address(host)] if host.shows_life and not owner else []
        for node in doubtful:
            if node is not owner:
                matches.alike[node.id].append(host)


def _may_be_misled(node: Node, host: HostReport | None, freed: Container[str]) -> bool:
    """Whether the dead host that it is bound to may be that of an earlier machine at its address."""
    if host is None or host.state is not HostState.DOWN or host.busy_cores or node.host.binding is None:
        return False
    return not node.host.binding.joined or node.address in freed


def _replaces(host: HostReport, heir: Known, matches: Matches) -> bool:
    is_there = host.state not in (HostState.DOWN, HostState.UNKNOWN)
    return is_there and matches.current[heir.id].state is HostState.DOWN


def _waits_for_heir(owner: Known, heir: Known) -> bool:
    """A dead host looks alive for a while, so it stays its owner's too until the heir can be bound to it."""
    return plugins.traits(owner.owner).reuses_host_ids and _is_booting(heir) and not can_have_host(owner)


def _is_taken_over(host: HostReport, owner: Known, namesakes: Sequence[Known]) -> bool:
    """A host that we had let go of is a machine's again only if it shows life."""
    if not (namesakes and host.shows_life):
        return False
    if plugins.traits(owner.owner).reuses_host_ids:
        return any(node is not owner or not _bears_former_name(host, node) for node in namesakes)
    if namesakes == [owner]:
        return not _bears_former_name(host, owner)
    return len(namesakes) == 1 and _may_have_been_mistaken(host, owner, namesakes[0])


def _may_have_been_mistaken(host: HostReport, owner: Known, heir: Known) -> bool:
    """A machine that has died unseen can be matched to the host of one that was launched with its address."""
    binding = owner.host.binding if isinstance(owner, Node) else None
    if binding is None or binding.host != host.id or not isinstance(heir, Node):
        return False
    return binding.since > heir.launched_at and not can_have_host(owner)


def _bears_former_name(host: HostReport, known: Known) -> bool:
    former = known.machine.former_names if isinstance(known, Node) else ()
    return any(same_name(name, host.name) for name in former) and not same_name(known.name, host.name)


def _is_booting(known: Known) -> bool:
    return isinstance(known, Node) and known.ready_at is None and not lacks_only_call(known)
