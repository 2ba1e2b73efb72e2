"""The templates' outlooks, while machines are promised to one name after another."""

from collections import Counter
from collections.abc import Sequence

from nodetide.model.money import NO_ACCOUNT
from nodetide.model.node import IN_SERVICE, Node
from nodetide.model.record import changed
from nodetide.model.template import TemplateSet
from nodetide.model.usage import NOTHING, UNLIMITED, Usage
from nodetide.rules.launch import outlook, pools
from nodetide.rules.launch.caps import Caps, Limit, typical, units_allowed
from nodetide.rules.launch.outlook import Outlook


class SharedHeadroom:
    def __init__(self, templates: TemplateSet, caps: Caps, nodes: Sequence[Node], now: float) -> None:
        """`nodes` are the scheduler's."""
        self.templates, self.caps, self.nodes, self.now = templates, caps, nodes, now
        self._taken: Counter[str] = Counter()
        self._known: dict[tuple[str, bool], Outlook] = {}

    def copy(self) -> "SharedHeadroom":
        other = SharedHeadroom(self.templates, self.caps, self.nodes, self.now)
        other._taken = self._taken.copy()
        return other

    def take(self, template: str, machines: int) -> None:
        """Or, with fewer than none, count on so many of its machines to end."""
        self._taken[template] += machines
        self._known = {key: found for key, found in self._known.items() if not key[1]}

    def with_endings_over(self) -> "SharedHeadroom":
        other = self.copy()
        for node in self.nodes:
            if node.state not in IN_SERVICE and node.counted.machines and not pools.is_warm(node):
                other.take(node.template, -1)
        return other

    def room(self, template: str, together: int = 1) -> int:
        """In machines. The probe of an open breaker is one job's, however many it needs `together`."""
        left, at_first = self._outlook(template, True), self._outlook(template, False)
        room = UNLIMITED if left.machines is None else left.machines
        if self._taken[template] > 0 and at_first.machines is not None:  # Not only caps have a number.
            room = max(0, min(room, at_first.machines - self._taken[template]))
        if room and together > 1 and left.limit is Limit.BREAKER:
            other = self.copy()
            other.caps = self.caps.without_breaker(template)
            return min(together, other.room(template))
        return room

    def own_room(self, account: str, template: str) -> int:
        """In machines: what this account's own budgets and caps leave it, whatever the others leave."""
        found = self.templates.templates.get(template)
        allowed = units_allowed(found, self.caps._replace(account=account or NO_ACCOUNT)) if found else ()
        return min((units for allowance, units in allowed if allowance.is_own), default=UNLIMITED)

    def charge(self, account: str, template: str, machines: int) -> None:
        """As `take`, and against that account's own limits too."""
        own = self.caps._replace(account=account or NO_ACCOUNT)
        shifted = own.shifted({template: self._size(template) * machines}, 1)
        self.caps, self._known = self.caps._replace(pools=shifted.pools), {}

    def limit(self, template: str) -> Limit | None:
        return self._outlook(template, True).limit

    def why(self, template: str) -> str:
        return self._outlook(template, True).why

    def _outlook(self, template: str, promised: bool) -> Outlook:
        if (template, promised) not in self._known:
            shift = {name: self._size(name) * count for name, count in self._taken.items() if promised}
            caps = self.caps.shifted(shift, 1)
            self._known[template, promised] = outlook.of(template, self.templates, caps, self.now)
        return self._known[template, promised]

    def _size(self, name: str) -> Usage:
        template = self.templates.last_known(name)
        if template is None:
            return NOTHING
        return changed(typical(template, self.caps.pool(name)), price=self.caps.price(template)).usage
